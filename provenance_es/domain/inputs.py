"""What a decision needs to know and cannot work out without the text."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from provenance_es.domain.events import (
    Appended,
    Denominator,
    Event,
    Layout,
    LossKind,
    Note,
    Numbers,
    Pairs,
    Piece,
    Recounted,
    Scoring,
)
from provenance_es.domain.state import Line, Slot

# A decision yields its events one at a time, and each is applied before the decision goes on.
Decision = Iterator[Event]


class Inputs(Protocol):
    """Every answer ends up in an event, so replay can give the same answers with no text at all."""

    def repair(self, slot: Slot) -> Piece | None:
        """A form of a segment that the provider accepts, if it would refuse the segment as it is."""

    def excerpt(self, slot: Slot, limit: int) -> Piece:
        """A segment cut down to at most `limit` tokens."""

    def part(self, keys: Numbers, index: int, limit: int) -> tuple[Piece, int]:
        """One part of the text of some segments, and how many parts there are."""

    def receipt(self, lines: Sequence[Line], limit: int) -> Piece | None:
        """As many of the lines as fit."""

    def notes(self, layout: Layout, lines: Sequence[Line], limit: int) -> tuple[Note, ...]:
        """What a view with no gap markers says about all that left it, in at most `limit` tokens."""

    def markers(self, markers: Sequence[tuple[int, int, int]]) -> Numbers:
        """The tokens of some markers, each given as its kind and its first and last message."""

    def marker_price(self) -> int:
        """The most that one gap marker costs."""

    def score(self, keys: Numbers, kept: frozenset[int]) -> Scoring:
        """Scores for some segments, supposing that `kept` are the ones that remain."""

    def rules_reached(self) -> Numbers:
        """The user's rules, out of the view, whose subject the newest messages have turned to."""

    def still_shown(self, doubtful: Sequence[tuple[int, LossKind]], places: Numbers) -> Pairs:
        """Of some messages that seem lost, each whose protected words stand in one of some slots, with that slot."""

    def reread(self, number: int) -> Appended:
        """A message as the pinned policy reads and counts it. Messages are asked for in order."""

    def recount(self) -> Recounted:
        """The system prompt, the tools and the summaries as the pinned policy counts them."""

    def search(self, query: Piece | None) -> Denominator | None:
        """Segments that match a query, or else the newest user text, and their scores."""
