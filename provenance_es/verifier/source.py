"""All that the verifier asks of a record, and a ledger's rows as such a record. It opens nothing itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from provenance_es.errors import KeysError, LaterReleaseError
from provenance_es.evidence.texts import Fetch
from provenance_es.record.chain import Row
from provenance_es.record.sealed import Cipher, evidence_place
from provenance_es.record.streams import EVENTS, EVIDENCE

_AHEAD = 64
# Below every version, so that a row which was planted before the first is read too.
_START = -(2**62)


class Source(Protocol):
    """A ledger or a bundle. It is pickled to reach a worker process."""

    @property
    def has_text(self) -> bool:
        """Whether all of the text that was not erased can be read."""

    def windows(self) -> list[str]: ...

    def rows(self, stream: str) -> Iterator[Row]: ...

    def disclosed(self, window: str) -> Mapping[int, bytes]:
        """The salted evidence that is here in plain text, where a reader will see it."""

    def evidence(self, origin: str, window: str) -> Fetch: ...

    def check_intact(self, origin: str, window: str) -> None:
        """Raises `CorruptLedgerError` if evidence was altered, as far as that shows without the window's events."""

    def has_stray_evidence(self, window: str, version: int, pieces: int) -> bool:
        """Whether there is evidence that none of a window's first `version` events names, and no later event."""

    def close(self) -> None: ...


class Table(Protocol):
    """A ledger's rows, in order of version. Nothing that it gives is believed until it has been checked."""

    def streams(self) -> Iterator[str]: ...

    def rows(self, stream: str, after: int, /) -> Iterator[Row]: ...

    def row(self, stream: str, version: int, /) -> Row | None: ...

    def select(self, stream: str, after: int, limit: int, upto: int | None, /) -> list[Row]: ...

    def close(self) -> None: ...


class LedgerSource:
    """`connect` opens the table when it is first needed, so a worker process gets a connection of its own."""

    def __init__(
        self, connect: Callable[[], Table], data_keys: Sequence[bytes] = (), table: Table | None = None
    ) -> None:
        self._connect, self.data_keys, self._table = connect, data_keys, table

    def __reduce__(self) -> tuple[Any, ...]:
        return LedgerSource, (self._connect, self.data_keys)

    @property
    def table(self) -> Table:
        if self._table is None:
            self._table = self._connect()
        return self._table

    def close(self) -> None:
        if self._table:
            self._table.close()
            self._table = None

    @property
    def has_text(self) -> bool:
        return bool(self.data_keys)

    def windows(self) -> list[str]:
        return [name.removeprefix(EVENTS) for name in self.table.streams() if name.startswith(EVENTS)]

    def disclosed(self, window: str) -> Mapping[int, bytes]:
        return {}

    def rows(self, stream: str) -> Iterator[Row]:
        return self.table.rows(stream, _START)

    def evidence(self, origin: str, window: str) -> Fetch:
        if not self.data_keys:
            return lambda piece, count: {}
        cipher, page, start, end = Cipher(self.data_keys), dict[int, Row](), 0, 0

        def fetch(piece: int, count: int) -> Mapping[int, bytes]:
            nonlocal page, start, end
            if piece >= end:
                start, end = piece, piece + _AHEAD
                page = {row.version - 1: row for row in self.table.select(EVIDENCE + window, start, _AHEAD, end)}
            row = page.get(piece) if piece >= start else self.table.row(EVIDENCE + window, piece + 1)
            return {piece: cipher.decrypt(evidence_place(origin, window, piece), row.name, row.data)} if row else {}

        return fetch

    def check_intact(self, origin: str, window: str) -> None:
        cipher = Cipher(self.data_keys)
        for version, name, data in self.rows(EVIDENCE + window):
            with suppress(KeysError, LaterReleaseError):
                cipher.decrypt(evidence_place(origin, window, version - 1), name, data)

    def has_stray_evidence(self, window: str, version: int, pieces: int) -> bool:
        stream = EVIDENCE + window
        stray = self.table.select(stream, pieces, 1, None) or self.table.select(stream, _START, 1, 0)
        return bool(stray) and self.table.row(EVENTS + window, version + 1) is None
