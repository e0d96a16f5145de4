"""A window's evidence as replay meets it, commit by commit, and with what was erased since left out."""

from collections.abc import Iterable
from typing import Any

from provenance_es import jsontext
from provenance_es.domain import events as ev
from provenance_es.domain.history import Segment
from provenance_es.domain.state import State
from provenance_es.evidence.texts import Fetch, Texts
from provenance_es.record.sealed import SALT


class StoredTexts(Texts):
    """Generated text is salted as the stored text was, so that equal text gives an equal commitment."""

    def __init__(self, state: State, fetch: Fetch) -> None:
        super().__init__(state, fetch)
        self.opened: dict[int, bytes] = {}
        # Evidence that is not there and that no erasure accounts for yet: its commitment, and the version naming it.
        self.gone: dict[int, tuple[str, int]] = {}
        # The messages of the newest segment that are known to have their text.
        self._readable = range(0)

    def salt(self, piece: int) -> bytes:
        return self.opened.get(piece, b"")[:SALT]

    def put(self, value: Any, tokens: int = 0, of: ev.Numbers = ()) -> ev.Piece:
        """Text that was erased without its sources, such as a tombstone, is held to all but its commitment."""
        if self.next not in self.gone:
            return super().put(value, tokens, of)
        piece = ev.Piece(n=self.next, commitment=self.gone[self.next][0], tokens=tokens, of=of)
        self.skip(piece)
        return piece

    def forget_readings(self) -> None:
        """Another policy version may read the same messages otherwise."""
        self._recent.clear()
        self._older.clear()

    def missing(self, piece: int) -> None:
        return None

    def skip(self, *pieces: ev.Piece) -> None:
        """Passes over pieces that are taken as recorded."""
        self._next = max([self._next, *(piece.n + 1 for piece in pieces)])

    def value(self, piece: ev.Piece) -> Any:
        return jsontext.decode(self.opened[piece.n][SALT:]) if piece.n in self.opened else self.get(piece.n)

    def readable(self, numbers: Iterable[int]) -> bool:
        return not self.gone or not any(self.state.history[n].piece in self.gone for n in numbers)

    def readable_so_far(self, segment: Segment) -> bool:
        """`readable` for a segment that grows, which looks at each message once."""
        start = self._readable.stop if self._readable.start == segment.first else segment.first
        if not self.readable(range(start, segment.last + 1)):
            return False
        self._readable = segment.numbers
        return True
