"""The catalogue: finds windows without opening them all. It is a cache, which writers and `verify` never touch.

Each search first asks the database which windows have changed since a cursor, and reads those. Their entries wait in
memory until enough have gathered to be worth saving, and are laid over what is stored.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from provenance_es.audit.catalogue.book import Book, DamagedError
from provenance_es.audit.catalogue.entry import DAY, Entry, entry_of, policy_term, tag_terms
from provenance_es.audit.catalogue.selection import Selection
from provenance_es.errors import CorruptLedgerError, KeysError, LaterReleaseError, ProvenanceError
from provenance_es.store.pages import ROOT
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.open_windows import OpenWindows
from provenance_es.writer.status import Status

logger = logging.getLogger("provenance_es")
T = TypeVar("T")
Progress = Callable[[int, int], object]
# Entries are saved once their windows hold so many events. Until then each process reads those windows for itself.
SAVE_AFTER_EVENTS = 1000
# A catalogue of another shape is rebuilt. Raise the number if an entry keeps its fields and changes its meaning.
_SHAPE = " ".join(["catalogue 1", *Entry._fields, *(field.name for field in fields(Status))])
_WINDOW = "window "


class Found(NamedTuple):
    """`entries` are in order of id. Each window in `unreadable` may match or not."""

    entries: list[Entry]
    unreadable: dict[str, ProvenanceError]

    def whole(self) -> list[Entry]:
        """The entries, if none can be missing. The error's `found` has the ids that are known to match."""
        for window, error in self.unreadable.items():
            others = f" and {len(self.unreadable) - 1:,} more" * (len(self.unreadable) > 1)
            raise type(error)(
                f"window {window!r}{others} cannot be read, so a match may be missing: {error}",
                found=[entry.window for entry in self.entries],
                unreadable=list(self.unreadable),
            )
        return self.entries


class Catalogue:
    """Safe to share between threads, and to use after a fork."""

    def __init__(self, windows: OpenWindows) -> None:
        self.store, self._plugins, self._pages = windows.store, windows.plugins, windows.store.database.pages()
        self._cursor: str | None = None
        self._distrusted: bytes | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock, self._basis, self._process = threading.RLock(), object(), os.getpid()

    def search(self, asked: Selection, progress: Progress | None = None) -> Found:
        """It covers every commit that was acknowledged before the call, whichever process made it."""
        return self._current(lambda book: self._search(book, asked), progress)

    def all_erased(self, windows: Sequence[str]) -> bool:
        """Whether each of some windows is known to be erased. It reads no further than the first that is not."""

        def look(book: Book) -> bool:
            entries = (self._recent.get(window) or _entries(book, [window]).get(window) for window in windows)
            return all(entry and entry.erased for entry in entries)

        return self._current(look, None)

    def renew(self) -> None:
        """Brings what is stored up to date now, so that it holds no hash of an erased tag and needs no retired key."""
        if self._pages.exist():
            self._current(lambda _: None, None, must_save=True)

    def _current(self, look: Callable[[Book], T], progress: Progress | None, must_save: bool = False) -> T:
        if self._process != os.getpid():
            self._start_afresh()
        with self._lock:
            while True:
                root = self._root()
                try:
                    book = self._book(None if root == self._distrusted else root)
                    self._catch_up(book, progress)
                    found = look(book)
                    self._save_if_due(book, must_save)
                    return found
                except DamagedError:
                    self._basis = object()
                    if self._root() in (root, None):
                        logger.info("the catalogue is damaged or out of date, and is built again")
                        self._distrusted = root

    def _root(self) -> bytes | None:
        return self._pages.read([ROOT]).get(ROOT) or None

    def _book(self, root: bytes | None) -> Book:
        """The stored catalogue. If it is not the one that the entries in memory add to, those are dropped."""
        self.store.keyring.follow()
        book = Book(self._pages, self.store.keys.cipher, f"{self.store.origin}\n{_SHAPE}", root)
        if (basis := (root, self._pages.epoch())) != self._basis:
            self._cursor, unreadable = book.heading or (None, [])
            self._unread: set[str] = set(unreadable)
            self._recent: dict[str, Entry] = {}
            # A damaged catalogue is replaced however small it is, since it may hold what was erased.
            self._basis, self._save_at = basis, 0 if root is None and self._pages.exist() else SAVE_AFTER_EVENTS
        return book

    def _catch_up(self, book: Book, progress: Progress | None) -> None:
        cursor, changed = self.store.database.changed(self._cursor)
        if changed is None:
            if book.root:
                raise DamagedError
            changed, self._recent = self.store.database.windows(), {}
        self._unreadable: dict[str, ProvenanceError] = {}
        windows = sorted(self._unread.union(changed))
        known = _entries(book, windows) | self._recent if windows else {}
        for done, window in enumerate(windows):
            if progress:
                progress(done, len(windows))
            earlier, aggregate = known.get(window), Aggregate(self.store, window, self._plugins)
            try:
                if not earlier or self.store.database.row(aggregate.stream, earlier.version + 1):
                    self._recent[window] = aggregate.read(lambda loaded: entry_of(loaded, earlier))  # noqa: B023
            except (CorruptLedgerError, LaterReleaseError, KeysError) as error:
                self._unreadable[window] = error
        self._cursor, self._unread = cursor, set(self._unreadable)

    def _search(self, book: Book, asked: Selection) -> Found:
        tags = tag_terms(self.store.keys, asked.tags)
        # Each way to find the matches is some index terms that list them all, and the earliest time to take from those.
        # The way with the fewest bytes to read is chosen.
        ways = [([term], 0) for term in (*tags, *["held"] * bool(asked.held), *["escalated"] * bool(asked.escalated))]
        ways += [(list(map(policy_term, asked.policies)), 0)] if asked.policies else []
        if asked.lost or asked.since > 0 or not ways:
            series = "lost" if asked.lost else "active"
            days = (day for day in book.get([series]).get(series, ()) if int(day) >= asked.since // DAY)
            ways.append(([f"{series} {day}" for day in days], asked.since))
        terms, since = min(ways, key=lambda way: book.size(way[0]))
        listed = (window for windows in book.get(terms).values() for window, at in windows.items() if at >= since)
        entries = _entries(book, listed) | self._recent
        found = (entry for window, entry in entries.items() if entry.meets(asked, tags))
        return Found(sorted(found, key=lambda entry: entry.window), self._unreadable)

    def _save_if_due(self, book: Book, forced: bool) -> None:
        events = sum(entry.version for entry in self._recent.values())
        if not (events >= self._save_at or forced) or self._cursor is None:
            return
        if not book.save(_changes(book, self._recent), (self._cursor, sorted(self._unread))):
            if forced and book.root and self._root() != book.root:
                raise DamagedError
            # A process that may not write tries again ever more rarely.
            self._save_at = 2 * events + SAVE_AFTER_EVENTS


def _entries(book: Book, windows: Iterable[str]) -> dict[str, Entry]:
    stored = book.get(_WINDOW + window for window in windows)
    return {key.removeprefix(_WINDOW): Entry(*value) for key, value in stored.items()}


def _changes(book: Book, recent: dict[str, Entry]) -> dict[str, Any]:
    """The values that differ once some entries are stored. A term lists its windows, and a series its days."""
    edits: dict[str, dict[str, int | None]] = {}
    stored = _entries(book, recent)
    for window, entry in recent.items():
        old, new = stored[window].terms() if window in stored else {}, entry.terms()
        for term in old.keys() | new.keys():
            if old.get(term) != new.get(term):
                edits.setdefault(term, {})[window] = new.get(term)
    values, days = _edited(book, edits), dict[str, dict[str, int | None]]()
    for term, windows in values.items():
        series, _, day = term.partition(" ")
        if series in ("active", "lost"):
            days.setdefault(series, {})[day] = 0 if windows else None
    return {**values, **_edited(book, days), **{_WINDOW + window: entry for window, entry in recent.items()}}


def _edited(book: Book, edits: dict[str, dict[str, int | None]]) -> dict[str, dict[str, int]]:
    stored = book.get(edits)
    return {
        key: {name: at for name, at in (stored.get(key, {}) | edit).items() if at is not None}
        for key, edit in edits.items()
    }
