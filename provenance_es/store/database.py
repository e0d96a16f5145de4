"""What the ledger needs of a database: numbered rows in named streams, written atomically."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from os import PathLike, fspath
from typing import Literal

from provenance_es.errors import InputError
from provenance_es.record.chain import Row
from provenance_es.record.streams import EVENTS
from provenance_es.store.pages import Pages

PAGE = 512
# Each with the name of its stream.
Rows = Sequence[tuple[str, Row]]

# `read` changes no byte of the ledger, `write` needs it to exist, and `create` makes a SQLite file if need be.
Mode = Literal["read", "write", "create"]
# Meant for a server: another scheme, a URL that went through `Path`, or the driver's `keyword=value` form.
_NOT_A_FILE = re.compile(r"""[\s"']*([a-z][\w+.:-]+://|postgres(ql)?:|\w+=\S*\s+\w+=)""", re.IGNORECASE)
# With a stray @, / or ?, part of a password would be taken for a host or a database, and be quoted in errors.
_URL = re.compile(r"(postgres(?:ql)?://)(?:([^@/?:]*)(?::[^@/?]*)?@)?([^@?]*)(?:\?[^@]*)?")


class Url:
    """A database's URL. It prints without its password and options: only `os.fspath` gives the whole."""

    def __init__(self, url: str | PathLike[str]) -> None:
        self._url = fspath(url)
        if not is_url(url):
            raise InputError("expected a URL that starts with postgresql://")
        if not _URL.fullmatch(self._url):
            raise InputError("the URL is ambiguous: in a user, password or option, write @ as %40, / as %2F, ? as %3F")

    def __fspath__(self) -> str:
        return self._url

    def __repr__(self) -> str:
        return shown(self._url)


class Database(ABC):
    """Safe to share between threads, and to use after a fork. Failures are `StoreError`."""

    # Safe to print, and enough to connect again.
    location: str | Url
    # Whether other writers can reach it.
    shared = False

    @abstractmethod
    def insert(self, rows: Rows) -> None:
        """Durably adds all of the rows or none. Raises `ConflictError` if one's place is taken.

        A `vacancy` may be among them.
        """

    @abstractmethod
    def select(
        self, stream: str, after: int = 0, limit: int = PAGE, upto: int | None = None, newest: bool = False
    ) -> list[Row]: ...

    @abstractmethod
    def streams(self) -> Iterator[str]:
        """The names of all streams, in a fixed order."""

    @abstractmethod
    def erase(self, rows: Rows, window: str, evidence: Sequence[int]) -> None:
        """Inserts as `insert` does, and with it destroys some rows of evidence and the window's snapshot."""

    @abstractmethod
    def replace(self, stream: str, rows: Sequence[Row]) -> None:
        """Puts rows of evidence in the place of those with their versions. One that was erased meanwhile stays gone.

        It may pass over a row that someone else is changing. With no rows, it only shows that it is allowed to.
        """

    @abstractmethod
    def drop_snapshots(self, but: str) -> None:
        """Destroys those that are not encrypted with the key of this id, and what it can of replaced rows."""

    @abstractmethod
    def snapshot(self, window: str) -> Row | None: ...

    @abstractmethod
    def put_snapshot(self, window: str, row: Row) -> None:
        """Replaces the snapshot, unless the window has moved past it: an erasure may be among what followed."""

    @abstractmethod
    def close(self) -> None: ...

    def rows(self, stream: str, after: int = 0, upto: int | None = None) -> Iterator[Row]:
        """Streams a page at a time."""
        while True:
            page = self.select(stream, after, PAGE, upto)
            yield from page
            if len(page) < PAGE or page[-1].version <= after:
                return
            after = page[-1].version

    def vacancy(self, stream: str, version: int) -> Rows:
        """What to add to an insert that must fail if a place is taken: a row without a name, which is never stored."""
        return [(stream, Row(version, "", b""))] if self.shared else []

    def all_rows(self) -> Generator[tuple[str, Row], None, None]:
        """Every row with its stream. A `shared` database gives them as they stood at one moment."""
        return ((stream, row) for stream in self.streams() for row in self.rows(stream))

    def row(self, stream: str, version: int) -> Row | None:
        return next(iter(self.select(stream, version - 1, 1, version)), None)

    def pick(self, stream: str, versions: Sequence[int]) -> list[Row]:
        """Those of some rows that exist, in any order."""
        return [row for version in versions if (row := self.row(stream, version))]

    def last(self, stream: str) -> Row | None:
        return next(iter(self.select(stream, limit=1, newest=True)), None)

    def changed(self, cursor: str | None) -> tuple[str | None, list[str] | None]:
        """A cursor for the next call, and at least those windows that have had a commit since `cursor` was given.

        The list is None if there is no cursor, or if it is of a history that the database does not hold.
        A database that cannot tell what has changed gives no cursor, and every window.
        """
        return None, self.windows()

    def pages(self) -> Pages:
        """Where the catalogue is kept."""
        return Pages()

    def windows(self) -> list[str]:
        return [name.removeprefix(EVENTS) for name in self.streams() if name.startswith(EVENTS)]


def is_url(location: str | PathLike[str]) -> bool:
    """Refuses what is neither a URL of ours nor a file's name. It may hold a password, so it is not quoted."""
    if fspath(location).startswith(("postgresql://", "postgres://")):
        return True
    if _NOT_A_FILE.match(fspath(location)):
        raise InputError("a ledger is a file's name, or a URL, given as text, that starts with postgresql://")
    return False


def shown(location: str | PathLike[str]) -> str:
    """A location as it may be printed or logged."""
    location = fspath(location)
    if url := _URL.fullmatch(location):
        return f"{url[1]}{url[2] + '@' if url[2] else ''}{url[3]}"
    return "a malformed URL" if _NOT_A_FILE.match(location) else location


def connect(location: str | PathLike[str], mode: Mode) -> Database:
    if is_url(location):
        from provenance_es.store.postgres import Postgres

        return Postgres(Url(location), mode)
    from provenance_es.store.sqlite import SQLite

    return SQLite(fspath(location), mode)
