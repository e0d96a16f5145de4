"""Where the verifier reads from: a ledger here, or a bundle through the same interface."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from os import PathLike, fspath
from typing import Any, Protocol

from provenance_es.errors import CorruptLedgerError, InputError
from provenance_es.evidence.texts import Fetch
from provenance_es.record.chain import Row
from provenance_es.record.sealed import Cipher, evidence_place
from provenance_es.record.streams import EVENTS, EVIDENCE, LEDGER
from provenance_es.record.succession import Succession
from provenance_es.store.database import Database, connect, is_url
from provenance_es.store.whereabouts import KeysGiven, whereabouts
from provenance_es.verifier.bundle import BundleSource

_AHEAD = 64


class Source(Protocol):
    """It is pickled to reach a worker process."""

    @property
    def has_text(self) -> bool:
        """Whether all of the text that was not erased can be read."""

    def windows(self) -> list[str]: ...

    def rows(self, stream: str) -> Iterator[Row]: ...

    def disclosed(self, window: str) -> Mapping[int, bytes]:
        """The salted evidence that is here in plain text, where a reader will see it."""

    def evidence(self, origin: str, window: str) -> Fetch: ...

    def has_stray_evidence(self, window: str, version: int, pieces: int) -> bool:
        """Whether there is evidence that none of a window's first `version` events names, and no later event."""

    def close(self) -> None: ...


class LedgerSource:
    """Read-only. A worker process opens a connection of its own."""

    def __init__(self, location: str, data_keys: Sequence[bytes] = (), database: Database | None = None) -> None:
        self._location, self.data_keys = location, data_keys
        self._database = database

    def __reduce__(self) -> tuple[Any, ...]:
        return LedgerSource, (self._location, self.data_keys)

    @property
    def database(self) -> Database:
        if self._database is None:
            self._database = connect(self._location, "read")
        return self._database

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    @property
    def has_text(self) -> bool:
        return bool(self.data_keys)

    def windows(self) -> list[str]:
        return self.database.windows()

    def disclosed(self, window: str) -> Mapping[int, bytes]:
        return {}

    def rows(self, stream: str) -> Iterator[Row]:
        return self.database.rows(stream, -(2**62))

    def evidence(self, origin: str, window: str) -> Fetch:
        if not self.data_keys:
            return lambda piece, count: {}
        cipher, page, start, end = Cipher(self.data_keys), dict[int, Row](), 0, 0

        def fetch(piece: int, count: int) -> Mapping[int, bytes]:
            nonlocal page, start, end
            if piece >= end:
                start, end = piece, piece + _AHEAD
                page = {row.version - 1: row for row in self.database.select(EVIDENCE + window, start, _AHEAD, end)}
            row = page.get(piece) if piece >= start else self.database.row(EVIDENCE + window, piece + 1)
            return {piece: cipher.decrypt(evidence_place(origin, window, piece), row.name, row.data)} if row else {}

        return fetch

    def has_stray_evidence(self, window: str, version: int, pieces: int) -> bool:
        stream = EVIDENCE + window
        stray = self.database.select(stream, pieces, 1) or self.database.select(stream, -(2**62), 1, 0)
        return bool(stray) and self.database.row(EVENTS + window, version + 1) is None


def source_at(location: str | PathLike[str]) -> BundleSource | LedgerSource:
    """Closing a file drops the locks that this process holds on it, so SQLite is asked before it is opened."""
    if is_url(location) or not os.path.isfile(location):
        return LedgerSource(fspath(location))
    try:
        return LedgerSource(fspath(location), database=connect(location, "read"))
    except CorruptLedgerError:
        return LedgerSource(fspath(location))
    except InputError:
        with open(location, "rb") as file:
            if file.read(2) != b"PK":
                raise InputError(f"{location} is not a ledger or a bundle") from None
    return BundleSource(os.path.abspath(location))


@contextmanager
def open_source(location: str | PathLike[str], keys: KeysGiven = None) -> Iterator[tuple[Source, str]]:
    """A ledger or a bundle, with its origin. Nothing is verified, and without the data keys a ledger gives no text."""
    with closing(source_at(location)) as source:
        if isinstance(source, LedgerSource) and (secret := whereabouts(location, keys, ())[1]):
            source.data_keys = secret.data_keys
        succession = Succession.read(source.rows(LEDGER))
        if not succession.version:
            raise CorruptLedgerError("the ledger's first event is missing")
        yield source, succession.origin
