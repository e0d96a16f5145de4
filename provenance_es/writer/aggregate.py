"""One window in memory: loads it from its chain, and commits decisions to it."""

import hashlib
import logging
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple, TypeVar

from provenance_es.domain.apply import apply
from provenance_es.domain.events import Erased, Event, TurnRefused
from provenance_es.domain.state import State, Turn
from provenance_es.errors import ConflictError, CorruptLedgerError, ProvenanceError, RollbackError, StoreError
from provenance_es.evidence.plugins import Plugins
from provenance_es.evidence.readers import reader_of
from provenance_es.evidence.texts import MissingEvidenceError, Texts
from provenance_es.evidence.v1.reader import Reader
from provenance_es.evidence.views import View, Views
from provenance_es.record.chain import Commit, Row, Stamp, commits
from provenance_es.record.log import Leaf, salted_id
from provenance_es.record.streams import EVENTS
from provenance_es.store.store import Store, now
from provenance_es.writer import snapshot

logger = logging.getLogger("provenance_es")
T = TypeVar("T")
_CONFLICT_SECONDS = 120
# A snapshot is due after this many events, or a sixteenth of the history if that is more; on closing, sooner.
_SNAPSHOT_EVENTS = 1500
_CLOSING_SNAPSHOT_EVENTS = 150


class Record(NamedTuple):
    """An event in its place. It holds no conversation text."""

    window: str
    version: int
    event: Event
    stamp: Stamp

    @property
    def actor(self) -> str | None:
        return self.stamp.actor

    @property
    def at(self) -> datetime:
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=self.stamp.at)


def records_of(window: str, commit: Commit) -> list[Record]:
    stamp = commit.stamp()
    return [Record(window, row.version, event, stamp) for row, event in zip(commit.rows, commit.events(), strict=True)]


class Aggregate:
    """Callers hold `lock`. Whatever fails, the state afterwards is what the store held at some version."""

    def __init__(self, store: Store, window: str, plugins: Plugins) -> None:
        self.store, self.id, self.stream, self.plugins = store, window, EVENTS + window, plugins
        self.lock = threading.RLock()
        self._reset()

    def _reset(self, state: State | None = None, head: bytes | None = None) -> None:
        self.state, self.head = state or State(), head or self.store.genesis(self.stream)
        self.loaded = False
        self.anchored = 0
        self._wrote = False
        self._snapshot_at = self.state.version
        self._forget_text()

    def _forget_text(self) -> None:
        self.texts = Texts(
            self.state, partial(self.store.evidence, self.id), partial(self.store.picked_evidence, self.id)
        )
        self.views = Views(self.texts)
        self._reader: Reader | None = None
        self._past: tuple[State, bytes] | None = None

    @property
    def reader(self) -> Reader:
        if self._reader is None:
            self._reader = reader_of(self.texts, self.plugins)
        return self._reader

    def refresh(self) -> None:
        """Catches up with the store."""
        mark = None
        if not self.loaded:
            mark = self.store.log.mark(self.stream)
            self._open_snapshot()
        try:
            for commit in self.store.read(self.stream, self.state.version, self.head):
                if any(type(event) is Erased for event in _fold(self.state, commit)):
                    self._forget_text()
                self.head = commit.head
                if mark and mark.version == commit.version and mark.head != commit.head:
                    raise RollbackError(f"event {mark.version} of window {self.id!r} is not the one checkpointed")
            if mark and mark.version > self.state.version:
                raise RollbackError(
                    f"the log covers {mark.version} events of window {self.id!r} but the ledger holds "
                    f"{self.state.version}: restore the missing events"
                )
        except BaseException:
            self._reset()
            raise
        self.loaded, self.anchored = True, mark.version if mark else self.anchored

    def read(self, look: Callable[[], T]) -> T:
        """Looks at the current state, and again if another process erased text in the meantime."""
        self.refresh()
        while True:
            try:
                return look()
            except MissingEvidenceError:
                if not self._moved_on():
                    raise

    def _moved_on(self) -> bool:
        version = self.state.version
        self.refresh()
        return self.state.version > version

    def write(
        self,
        command: Callable[[], Iterable[Event]],
        actor: str | None = None,
        tag: str | None = None,
        look: Callable[[], None] | None = None,
    ) -> tuple[list[Record], bool]:
        """Runs a command and commits its events. Gives its records, and whether this call wrote them.

        With `look`, nothing is written: it is called while the state is as the command leaves it.
        """
        deadline, pause = None, 0.0005
        if not self.loaded or look:
            self.refresh()
        while True:
            if tag is not None and tag in self.state.keys:
                return self.commit_at(self.state.keys[tag]), False
            try:
                records = self._attempt(command, Stamp(at=now(), actor=actor, key=tag), look)
                if records or look or not self._moved_on():
                    return records, not look
            except ConflictError:
                deadline = deadline or time.monotonic() + _CONFLICT_SECONDS
                time.sleep(random.uniform(0, pause))
                pause = min(2 * pause, 0.02)
                if not self._moved_on():
                    raise CorruptLedgerError(f"window {self.id!r} has evidence beyond its last event") from None
                if time.monotonic() > deadline:
                    raise
            except StoreError:
                # The commit may have gone through, so deciding again could store it twice.
                raise
            except ProvenanceError:
                # The refusal may rest on a state that another writer has since moved on from.
                if not self._moved_on():
                    raise

    def _attempt(
        self, command: Callable[[], Iterable[Event]], stamp: Stamp, look: Callable[[], None] | None
    ) -> list[Record]:
        state, texts, version = self.state, self.texts, self.state.version
        if version:
            self.reader.text_index.catch_up()
        events: list[Event] = []
        head = None
        state.begin()
        try:
            for event in command():
                events.append(event)
                apply(state, event)
            if look:
                look()
            elif events:
                if stamp.key and any(type(event) is TurnRefused for event in events):
                    stamp = stamp.model_copy(update={"key": None})
                head = self._commit(version, events, stamp)
        finally:
            texts.settle(committed=head is not None)
            if head is None:
                state.rollback()
            else:
                self.head = head
                state.commit()
        if head and stamp.key:
            state.keys[stamp.key] = version + 1
        if head and type(events[-1]) is Erased:
            self._forget_text()
        return [Record(self.id, number, event, stamp) for number, event in enumerate(events, version + 1)]

    def _commit(self, version: int, events: list[Event], stamp: Stamp) -> bytes:
        if self._wrote and not self.store.is_pending(self.stream):
            self.anchored = version
        after = Leaf(salted_id(self.state.salt, self.stream), version, self.head)
        destroy = list(self.state.destroyed) if type(events[-1]) is Erased else None
        evidence = {piece: data for piece, data in self.texts.pending.items() if piece < self.state.pieces}
        head = self.store.commit(self.id, after, events, stamp, evidence, destroy)
        self._wrote = True
        return head

    @property
    def unanchored_tokens(self) -> int:
        """What prunes have removed since the last checkpoint that covers this window."""
        covered = self._wrote and not self.store.is_pending(self.stream)
        return 0 if covered else self.state.removed_after(self.anchored)

    def records(self) -> list[Record]:
        """Every event, read from the store and authenticated."""
        stored = self.store.read(self.stream, 0, self.store.genesis(self.stream), self.state.version)
        return [record for commit in stored for record in records_of(self.id, commit)]

    def commit_at(self, version: int) -> list[Record]:
        """The records from a version to the end of its commit."""
        return records_of(self.id, next(commits(self.store.database.rows(self.stream, version - 1), b"", version - 1)))

    def view(self, turn: int) -> View:
        return self.views.view(self.turn(turn))

    def turn(self, number: int) -> Turn:
        """Folds the chain up to a turn. It goes on from the last turn asked for, so reading in order is cheap."""
        if self.state.last_turn and self.state.last_turn.number == number:
            return self.state.last_turn
        past, self._past = self._past, None
        state, head = past if past and past[0].turn <= number + 1 else (State(), self.store.genesis(self.stream))
        if state.turn <= number:
            for commit in commits(self._rows_after(state.version), head, state.version):
                _fold(state, commit)
                if state.turn > number:
                    self.store.authenticate(commit)
                    head = commit.head
                    break
        if state.last_turn is None or state.last_turn.number != number:
            raise CorruptLedgerError(f"the events of turn {number} of window {self.id!r} are missing")
        self._past = state, head
        return state.last_turn

    def _rows_after(self, version: int) -> Iterator[Row]:
        near = self.store.database.select(self.stream, version, 16)
        yield from near
        yield from self.store.database.rows(self.stream, version + len(near))

    def _snapshot_place(self, version: object) -> str:
        return f"{self.store.origin}\nsnapshot {snapshot.SCHEMA} {sys.byteorder}\n{self.id}\n{version}"

    def _row_digest(self, version: int) -> bytes:
        row = self.store.database.row(self.stream, version)
        return hashlib.sha256(row.data).digest() if row else b""

    def _open_snapshot(self) -> None:
        try:
            row = self.store.database.snapshot(self.id)
            if row is None:
                return
            data = self.store.keys.cipher.decrypt(self._snapshot_place(row.version), row.name, row.data)
            head, last_row, state, text_index = snapshot.unpack(data)
            if last_row != self._row_digest(state.version):
                raise CorruptLedgerError("it is of another history")
            self._reset(state, head)
            self.reader.text_index.load(text_index)
        except (ProvenanceError, ValueError, TypeError) as error:
            logger.info("the snapshot of window %r is ignored: %s", self.id, type(error).__name__)
            self._reset()

    def snapshot_if_due(self, closing: bool = False) -> None:
        version = self.state.version
        due = _CLOSING_SNAPSHOT_EVENTS if closing else max(_SNAPSHOT_EVENTS, version // 16)
        if version - self._snapshot_at < due or not self._wrote:
            return
        self._snapshot_at = version
        try:
            self.reader.text_index.catch_up()
            data = snapshot.pack(self.head, self._row_digest(version), self.state, self.reader.text_index)
            encrypted = self.store.keys.cipher.encrypt(self._snapshot_place(version), data)
            self.store.database.put_snapshot(self.id, Row(version, *encrypted))
        except ProvenanceError as error:
            logger.warning("no snapshot of window %r was saved: %s", self.id, error)


def _fold(state: State, commit: Commit) -> list[Event]:
    """A commit's signature is checked later, so an event that does not fit means damage."""
    events = commit.events()
    try:
        for event in events:
            apply(state, event)
    except Exception as error:
        raise CorruptLedgerError(
            f"event {state.version} does not follow from those before it", version=state.version
        ) from error
    if tag := commit.stamp().key:
        state.keys[tag] = commit.rows[0].version
    return events
