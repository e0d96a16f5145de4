"""Where the verifier reads from: a ledger here, or a bundle through the same interface."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from os import PathLike, fspath
from typing import Any, Protocol

from provenance_es.engine.texts import Fetch
from provenance_es.errors import CorruptLedgerError
from provenance_es.store.chain import Row, parse
from provenance_es.store.custody import KeysGiven, custody
from provenance_es.store.database import EVENTS, EVIDENCE, LEDGER, Database, connect
from provenance_es.store.sidecar import Cipher
from provenance_es.store.store import LedgerCreated, evidence_place

_AHEAD = 64


class Source(Protocol):
    """It is pickled to reach a worker process."""

    def rows(self, stream: str) -> Iterator[Row]: ...

    def evidence(self, origin: str, window: str) -> Fetch: ...

    def has_stray_evidence(self, window: str, version: int, pieces: int) -> bool:
        """Whether there is evidence that none of a window's first `version` events names, and no later event."""

    def release(self) -> None:
        """A job is done with it. A copy that was sent to a worker closes its connection."""


class LedgerSource:
    """Read-only. A worker process opens a connection of its own."""

    def __init__(self, location: str, data_keys: Sequence[bytes], copy: bool = False) -> None:
        self._location, self._data_keys, self._copy = location, data_keys, copy
        self._database: Database | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LedgerSource, (self._location, self._data_keys, True)

    @property
    def database(self) -> Database:
        if self._database is None:
            self._database = connect(self._location, "read")
        return self._database

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def release(self) -> None:
        if self._copy:
            self.close()

    def rows(self, stream: str) -> Iterator[Row]:
        return self.database.rows(stream, -(2**62))

    def evidence(self, origin: str, window: str) -> Fetch:
        if not self._data_keys:
            return lambda piece, count: {}
        cipher, page, start, end = Cipher(self._data_keys), dict[int, Row](), 0, 0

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


@contextmanager
def open_source(location: str | PathLike[str], keys: KeysGiven = None) -> Iterator[tuple[Source, str]]:
    """A ledger or a bundle, with its origin. Nothing is verified, and without the data keys it gives no text."""
    secret = custody(location, keys, ())[1]
    with closing(LedgerSource(fspath(location), secret.data_keys if secret else ())) as source:
        first = source.database.row(LEDGER, 1)
        created = first and parse(*first)
        if not isinstance(created, LedgerCreated):
            raise CorruptLedgerError("the ledger's chain does not start with its creation")
        yield source, created.origin
