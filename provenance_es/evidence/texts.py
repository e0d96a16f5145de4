"""A window's evidence as text: what is stored, and what a commit is about to add."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from provenance_es import jsontext
from provenance_es.domain.events import Denominator, Numbers, Piece, Residues, TurnTaken, piece_of_key
from provenance_es.domain.history import ERASED, Segment
from provenance_es.domain.state import FROM_MESSAGES, State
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
# How many pieces to read ahead before anything is known of their size.
_FIRST_PAGE = 32
_WITHOUT_PIECES = {int, bool, str, type(None), Denominator, Residues, TurnTaken}
# Holds the reason, in a piece that holds something else beside it.
_REASON = "$reason"


def pieces_in(value: Any) -> list[Piece]:
    """The evidence that an event names. Long runs of numbers are passed over."""
    kind = type(value)
    if kind is Piece:
        return [value]
    if kind is tuple:
        children = value if value and not (type(value[0]) is type(value[-1]) is int) else ()
    else:
        children = () if kind in _WITHOUT_PIECES else vars(value).values()
    return [piece for child in children if type(child) not in _WITHOUT_PIECES for piece in pieces_in(child)]


class _Cached(NamedTuple):
    value: Any
    reading: Reading | None
    size: int


class MissingEvidenceError(CorruptLedgerError):
    """Evidence is gone that no erasure accounts for, as far as the state in hand knows."""


class Texts:
    """Every piece is JSON. Values that it returns are shared, and must be copied before they are changed."""

    def __init__(self, state: State, fetch: Fetch, pick: Pick | None = None) -> None:
        self.state, self._fetch, self._pick = state, fetch, pick
        self.pending: dict[int, bytes] = {}
        self._next = 0
        # Two generations: what was used since the last turnover, and before it.
        self._recent: dict[int, _Cached] = {}
        self._older: dict[int, _Cached] = {}
        self._bytes = 0
        # Evidence that was read ahead. It waits apart from the cache, where large pieces would push each other out.
        self._page: dict[int, bytes] = {}
        self._page_length = _FIRST_PAGE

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

    def put_reason(self, reason: str, **beside: Any) -> Piece:
        """A reason with more beside it. A second piece would change the numbers that version 1 shows in its views."""
        return self.put({_REASON: reason, **beside})

    def put_encoded(self, data: bytes, value: Any, reading: Reading | None, tokens: int, of: Numbers = ()) -> Piece:
        piece = self.next
        self._next = piece + 1
        salted = self.pending[piece] = self.salt(piece) + data
        self._cache(piece, _Cached(value, reading, len(data)))
        return Piece(n=piece, commitment=b64(commitment(salted)), tokens=tokens, of=of)

    def settle(self, committed: bool) -> None:
        for piece in () if committed else self.pending:
            self._recent.pop(piece, None)
            self._older.pop(piece, None)
        self.pending, self._next = {}, 0

    def _cache(self, piece: int, entry: _Cached) -> _Cached:
        self._bytes += entry.size
        if self._bytes > _CACHED_BYTES or len(self._recent) >= _CACHED_PIECES:
            self._older, self._recent, self._bytes = self._recent, {}, entry.size
        self._recent[piece] = entry
        return entry

    def _read(self, piece: int, ahead: int) -> bytes | None:
        """The first piece that is read alone brings the view along, which spares a round trip for each message."""
        if piece in self._page:
            return self._page.pop(piece)
        if ahead > 1:
            self._page = dict(self._fetch(piece, min(ahead, self._page_length)))
            self._page_length = 1 + _CACHED_BYTES * len(self._page) // (1 + sum(map(len, self._page.values())))
        elif self._pick:
            pick, self._pick = self._pick, None
            self._page = dict(pick([*sorted(self._in_view() - {piece})[-_CACHED_PIECES:], piece]))
        else:
            return self._fetch(piece, 1).get(piece)
        return self._page.pop(piece, None)

    def _in_view(self) -> set[int]:
        """The pieces that the view shows and that are not at hand."""
        slots = self.state.slots.values()
        shown = {slot.piece for slot in slots if slot.piece >= 0}
        shown.update(self.state.history[n].piece for s in slots if s.kind in FROM_MESSAGES for n in s.segment.numbers)
        return shown - {*self.pending, *self._recent}

    def _load(self, piece: int, ahead: int) -> _Cached | None:
        if entry := self._recent.get(piece) or self._older.get(piece):
            return entry
        if piece in self.state.destroyed:
            return None
        salted = self.pending[piece] if piece in self.pending else self._read(piece, ahead)
        if salted is None:
            self.missing(piece)
            return None
        if piece < self.state.pieces and commitment(salted) != self.state.commitment(piece):
            raise CorruptLedgerError(f"evidence {piece} does not match its commitment", piece=piece)
        return self._cache(piece, _Cached(jsontext.decode(salted[SALT:]), None, len(salted)))

    def missing(self, piece: int) -> None:
        raise MissingEvidenceError(f"evidence {piece} is missing, and was not erased", piece=piece)

    def get(self, piece: int) -> Any:
        """None if it was erased."""
        entry = self._load(piece, 1)
        return entry and entry.value

    def said(self, piece: int) -> Any:
        """As `get`, less anything that is beside a reason."""
        value = self.get(piece)
        return value.get(_REASON, value) if isinstance(value, dict) else value

    def beside(self, piece: int, name: str) -> Any:
        value = self.get(piece)
        return value.get(name) if isinstance(value, dict) else None

    def message(self, number: int) -> Message | None:
        row = self.state.history[number]
        return None if row.traits & ERASED else self.get(row.piece)

    def reading(self, number: int, ahead: int = 1) -> Reading | None:
        """`ahead` fetches up to so many pieces at once, for a caller that reads on from here."""
        piece = self.state.history[number].piece
        entry = self._load(piece, ahead)
        if entry is None:
            return None
        reading = entry.reading
        if reading is None:
            reading = self.format.read(entry.value)
            (self._recent if piece in self._recent else self._older)[piece] = entry._replace(reading=reading)
        return reading

    def size(self, number: int) -> int:
        """The bytes of a message that was just stored or read. Any other counts as none."""
        piece = self.state.history[number].piece
        entry = self._recent.get(piece) or self._older.get(piece)
        return entry.size if entry else 0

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
