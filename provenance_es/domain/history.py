"""What is known of every message that a window ever held, in a few dozen bytes each."""

from array import array
from collections.abc import Iterable
from struct import Struct
from typing import NamedTuple

# Traits of a message. Those in FROM_TEXT are read off its text, and are the bits of `Appended.traits`.
CALLS, NEGATIVE, COMMITMENT, REPLY, CUED, FROM_TOOL, SURROGATES = (1 << bit for bit in range(7))
SYSTEM, USER, ASSISTANT, TOOL, PRESUMED, CLASH, ATTACHED, ERASED, RETRACTED = (1 << bit for bit in range(7, 16))
# From version 2 on, a message may be a program's text in the user's role, working state, the result of a call with a
# side effect, or the user's answer to a tool that asks.
INJECTED, STANDING, EFFECT, ASKED = (1 << bit for bit in range(16, 20))
# It holds something that the provider must have in every request, or the provider's summary of all before it.
IN_FORCE, COMPACTS = 1 << 24, 1 << 25
# Its server put `reasoning_content` on it, or a signature on its calls, and will want the same on our messages.
REASONED, SIGNED = 1 << 26, 1 << 27
FROM_TEXT = (1 << 7) - 1 | INJECTED | STANDING | EFFECT | ASKED | IN_FORCE | COMPACTS | REASONED | SIGNED
# It goes on with a call that an earlier message left open; it is a system message in mid-conversation.
LATE, INTERJECTED = 1 << 28, 1 << 29
# The caller meant it for one turn, or pinned it; a view had to repair it.
ONCE, PINNED, MENDED = (1 << bit for bit in range(20, 23))

# Ranks of the user's words, for when they overflow their share. Cues and brevity add to STATEMENT.
ACKNOWLEDGEMENT = 10
QUESTION = 20
ONE_OFF = 25
PASTED = 30
STATEMENT = 40
RULE = 50
TASK = 100


class Segment(NamedTuple):
    """Messages `first` to `last`, or one message. `prev` is the message before them, or -1.

    `same` is the first message with the same content. `piece` is the evidence of message `first`.
    From version 2 on, `like` to `kilobytes` are as in `Appended`, and `exchange` counts the answers before it.
    """

    first: int
    last: int
    prev: int
    tokens: int
    thinking: int
    words: int
    rank: int
    traits: int
    same: int
    piece: int
    turn: int
    like: int = -1
    brief: int = 0
    images: int = 0
    kilobytes: int = 0
    exchange: int = 0

    @property
    def numbers(self) -> range:
        return range(self.first, self.last + 1)

    def joined(self, message: "Segment") -> "Segment":
        return Segment(
            self.first,
            message.last,
            self.prev,
            self.tokens + message.tokens,
            self.thinking + message.thinking,
            self.words + message.words,
            max(self.rank, message.rank),
            self.traits | message.traits,
            message.same,
            self.piece,
            self.turn,
            message.like,
            self.brief + message.brief,
            self.images + message.images,
            self.kilobytes + message.kilobytes,
            self.exchange,
        )


WIDTH = len(Segment._fields)
_TRAITS = Segment._fields.index("traits")
_ROW = Struct(f"{WIDTH}i")


class History:
    """A table with one row a message. A row's `first` names its segment, and its `last` is its own number."""

    def __init__(self) -> None:
        self.cells = array("i")

    def __len__(self) -> int:
        return len(self.cells) // WIDTH

    def __getitem__(self, number: int) -> Segment:
        return tuple.__new__(Segment, _ROW.unpack_from(self.cells, number * _ROW.size))

    def first(self, number: int) -> int:
        return self.cells[number * WIDTH]

    def traits(self, number: int) -> int:
        return self.cells[number * WIDTH + _TRAITS]

    def has_without(self, number: int, traits: int) -> bool:
        """Whether there is such a message, and it lacks all of some traits."""
        return 0 <= number * WIDTH < len(self.cells) and not self.cells[number * WIDTH + _TRAITS] & traits

    def lasting_before(self, segment: Segment) -> int:
        """The last message before a segment that is no note for one turn, or -1."""
        before = segment.prev
        while before >= 0 and self.traits(before) & ONCE:
            before = self[before].prev
        return before

    def segment(self, number: int) -> Segment:
        """The whole segment that a message is in."""
        cells = self.cells
        first = cells[number * WIDTH]
        segment, following = self[first], first + 1
        while following * WIDTH < len(cells) and cells[following * WIDTH] == first:
            segment, following = segment.joined(self[following]), following + 1
        return segment


def is_prose(segment: Segment) -> bool:
    """Whether the assistant speaks and calls nothing, as it does when it answers."""
    return segment.traits & (ASSISTANT | CALLS | FROM_TOOL | USER) == ASSISTANT


def spans(numbers: Iterable[int]) -> tuple[int, ...]:
    """Numbers as first-last pairs, flattened: 1, 2, 3, 7 is (1, 3, 7, 7)."""
    pairs: list[int] = []
    for number in sorted(set(numbers)):
        if pairs and pairs[-1] == number - 1:
            pairs[-1] = number
        else:
            pairs += (number, number)
    return tuple(pairs)


def unspan(pairs: tuple[int, ...]) -> list[int]:
    return [n for first, last in zip(pairs[::2], pairs[1::2], strict=True) for n in range(first, last + 1)]
