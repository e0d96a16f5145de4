"""A window's evidence as text: what is stored, and what a commit is about to add."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from provenance_es import jsontext
from provenance_es.domain.events import Numbers, Piece, piece_of_key
from provenance_es.domain.history import ERASED, Segment
from provenance_es.domain.state import WHOLE, State
from provenance_es.errors import CorruptLedgerError
from provenance_es.formats import BY_VERSION
from provenance_es.formats.base import Format, Reading
from provenance_es.jsontext import Message
from provenance_es.record.sealed import SALT, commitment
from provenance_es.record.signing import b64

# Gives the salted evidence that exists among so many pieces from a number on.
Fetch = Callable[[int, int], Mapping[int, bytes]]
Pick = Callable[[Iterable[int]], Mapping[int, bytes]]
_CACHED_BYTES = 4 * 2**20
_CACHED_PIECES = 1024


class MissingEvidenceError(CorruptLedgerError):
    """Evidence is gone that no erasure accounts for, as far as the state in hand knows."""


class Texts:
    """Every piece is JSON. Values that it returns are shared, and must be copied before they are changed."""

    def __init__(self, state: State, fetch: Fetch, pick: Pick | None = None) -> None:
        self.state, self._fetch, self._pick = state, fetch, pick
        self.pending: dict[int, bytes] = {}
        self._next = 0
        # Two generations: what was used since the last turnover, and before it.
        self._recent: dict[int, tuple[Any, Reading | None]] = {}
        self._older: dict[int, tuple[Any, Reading | None]] = {}
        self._bytes = 0

    @property
    def format(self) -> Format:
        return BY_VERSION[self.state.policy.version][self.state.format]

    @property
    def next(self) -> int:
        return max(self._next, self.state.pieces)

    def salt(self, piece: int) -> bytes:
        return os.urandom(SALT)

    def put(self, value: Any, tokens: int = 0, of: Numbers = ()) -> Piece:
        data = jsontext.utf8(jsontext.dumps(value))
        return self.put_encoded(data, value, None, tokens, of)

    def put_encoded(self, data: bytes, value: Any, reading: Reading | None, tokens: int, of: Numbers = ()) -> Piece:
        piece = self.next
        self._next = piece + 1
        salted = self.pending[piece] = self.salt(piece) + data
        self._cache(piece, value, reading, len(data))
        return Piece(n=piece, commitment=b64(commitment(salted)), tokens=tokens, of=of)

    def settle(self, committed: bool) -> None:
        for piece in () if committed else self.pending:
            self._recent.pop(piece, None)
            self._older.pop(piece, None)
        self.pending, self._next = {}, 0

    def _cache(self, piece: int, value: Any, reading: Reading | None, size: int) -> None:
        self._bytes += size
        if self._bytes > _CACHED_BYTES or len(self._recent) >= _CACHED_PIECES:
            self._older, self._recent, self._bytes = self._recent, {}, size
        self._recent[piece] = value, reading

    def _read(self, piece: int, ahead: int) -> Mapping[int, bytes]:
        """The first piece that is read alone brings the view along, which spares a round trip for each message."""
        if ahead > 1 or self._pick is None:
            return self._fetch(piece, ahead)
        pick, self._pick = self._pick, None
        slots = self.state.slots.values()
        shown = {slot.piece for slot in slots if slot.piece >= 0}
        shown.update(self.state.history[n].piece for s in slots if s.kind == WHOLE for n in s.segment.numbers)
        return pick([*sorted(shown - {piece, *self.pending, *self._recent})[-_CACHED_PIECES:], piece])

    def _load(self, piece: int, ahead: int) -> tuple[Any, Reading | None] | None:
        if entry := self._recent.get(piece) or self._older.get(piece):
            return entry
        if piece in self.state.destroyed:
            return None
        found = {piece: self.pending[piece]} if piece in self.pending else self._read(piece, ahead)
        if piece not in found:
            self.missing(piece)
            return None
        for number, salted in found.items():
            if number < self.state.pieces and commitment(salted) != self.state.commitment(number):
                raise CorruptLedgerError(f"evidence {number} does not match its commitment", piece=number)
            if number == piece or number < self.state.pieces:
                self._cache(number, jsontext.decode(salted[SALT:]), None, len(salted))
        return self._recent.get(piece) or (jsontext.decode(found[piece][SALT:]), None)

    def missing(self, piece: int) -> None:
        raise MissingEvidenceError(f"evidence {piece} is missing, and was not erased", piece=piece)

    def get(self, piece: int) -> Any:
        """None if it was erased."""
        entry = self._load(piece, 1)
        return entry and entry[0]

    def message(self, number: int) -> Message | None:
        row = self.state.history[number]
        return None if row.traits & ERASED else self.get(row.piece)

    def reading(self, number: int, ahead: int = 1) -> Reading | None:
        """`ahead` fetches so many pieces at once, for a caller that reads on from here."""
        piece = self.state.history[number].piece
        entry = self._load(piece, ahead)
        if entry is None:
            return None
        reading = entry[1]
        if reading is None:
            reading = self.format.read(entry[0])
            (self._recent if piece in self._recent else self._older)[piece] = entry[0], reading
        return reading

    def readings(self, segment: Segment) -> list[Reading]:
        return [reading for number in segment.numbers if (reading := self.reading(number))]

    def tools(self, segment: Segment) -> list[str]:
        """The tools that a segment calls."""
        blocks = (block for reading in self.readings(segment) for block in reading.blocks)
        return list(dict.fromkeys(block.name for block in blocks if block.kind == "call"))

    def spoken(self, piece: int) -> str:
        """The text of generated messages, such as a summary, less any synthetic call."""
        blocks = (block for message in self.get(piece) or () for block in self.format.read(message).blocks)
        return "\n".join(block.text for block in blocks if block.kind == "text")

    def transcript(self, key: int) -> str:
        """A segment, a summary or a part as plain text."""
        if key < 0:
            return self.spoken(piece_of_key(key))
        readings = ((number, self.reading(number)) for number in self.state.history.segment(key).numbers)
        return "\n".join(f"[message {n}, {r.role}] {r.text()}" for n, r in readings if r)
