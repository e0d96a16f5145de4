"""Answers a decision's questions from the events that recorded the answers, with no text."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain.state import GAP, Line, Slot, State
from provenance_es.verifier.findings import Kind

# Stands in where the record has no answer, so that the decision can finish and be compared with the record.
_NO_PIECE = ev.Piece(n=-1, commitment="")


class Divergence(Exception):
    """The record is not what the decision gives."""

    def __init__(self, message: str, expected: Any = None, actual: Any = None, kind: Kind = "decision") -> None:
        self.message, self.expected, self.actual, self.kind = message, expected, actual, kind


class Recorded:
    """`queue` holds the events of the commit that have not been matched yet."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.queue: deque[ev.Event] = deque()
        self._pass = 0

    @property
    def next(self) -> ev.Event | None:
        return self.queue[0] if self.queue else None

    @property
    def _layout(self) -> ev.Layout:
        return getattr(self.next, "layout", None) or ev.Layout(kept=())

    def repair(self, slot: Slot) -> ev.Piece | None:
        event = self.next
        return event.text if type(event) is ev.Repaired and event.segment == slot.key else None

    def excerpt(self, slot: Slot, limit: int) -> ev.Piece:
        return dict(self._layout.excerpts).get(slot.key, _NO_PIECE)

    def part(self, keys: ev.Numbers, index: int, limit: int) -> tuple[ev.Piece, int]:
        event = self.next
        if not (isinstance(event, ev.Recalled) and event.text and event.part):
            raise Divergence("the recall was too large to come back whole")
        return event.text, event.part[1]

    def receipt(self, lines: Sequence[Line], limit: int) -> ev.Piece | None:
        event = self.next
        piece = event.receipt or event.note if isinstance(event, ev.Repeated) else self._layout.receipt
        return piece if piece and piece.tokens <= limit else None

    def notes(self, layout: ev.Layout, lines: Sequence[Line], limit: int) -> tuple[ev.Note, ...]:
        notes = self._layout.notes
        return notes if len(notes) <= 2 and sum(note.text.tokens for note in notes) <= limit else ()

    def rules_reached(self) -> ev.Numbers:
        event = self.next
        return event.segments if type(event) is ev.Recalled and event.layout else ()

    def still_shown(self, doubtful: Sequence[tuple[int, ev.LossKind]], places: ev.Numbers) -> ev.Pairs:
        ends = (event.found for event in self.queue if type(event) is ev.TurnTaken or type(event) is ev.TurnRefused)
        found = dict(next(ends, ()))
        return tuple((number, found[number]) for number, _ in doubtful if found.get(number) in places)

    def reread(self, number: int) -> ev.Appended:
        event, piece = self.next, self._state.history[number].piece
        if not (type(event) is ev.Reread and (event.message.number, event.message.text.n) == (number, piece)):
            raise Divergence(f"message {number} was not read again under the amended policy")
        return event.message.model_copy(update={"label": self._state.labels.get(number), "pin": False})

    def recount(self) -> ev.Recounted:
        return self.next if type(self.next) is ev.Recounted else ev.Recounted(frame=0)

    def markers(self, markers: Sequence[tuple[int, int, int]]) -> ev.Numbers:
        event = self.next
        recalled = isinstance(event, ev.Recalled) and markers and markers[0][0] != GAP
        tokens = event.markers if isinstance(event, ev.Recalled) and recalled else self._layout.gaps or ()
        return tokens if len(tokens) == len(markers) else (0,) * len(markers)

    def _prune(self) -> ev.Pruned | ev.TurnRefused:
        event = self.next
        if not isinstance(event, ev.Pruned | ev.TurnRefused):
            over = f"{self._state.tokens} tokens against a budget of {self._state.policy.budget}"
            raise Divergence(f"a prune was due, at {over}, and is missing", ev.Pruned.name, event and event.name)
        return event

    def marker_price(self) -> int:
        self._pass = 0
        return self._prune().marker

    def score(self, keys: ev.Numbers, kept: frozenset[int]) -> ev.Scoring:
        denominator = self._prune().denominator
        if denominator.segments != keys:
            raise Divergence("the denominator is not the segments in the view", list(keys), list(denominator.segments))
        if self._pass >= len(denominator.passes):
            raise Divergence("the scorer had not settled when the prune was applied", kind="unstable")
        self._pass += 1
        return denominator.passes[self._pass - 1]

    def search(self, query: ev.Piece | None) -> ev.Denominator | None:
        event = self.next
        if not (type(event) is ev.Recalled and (found := event.denominator).passes):
            return None
        total = sum(found.passes[0].scores)
        if (len(found.passes), found.stable, found.before, found.after) != (1, True, total, total):
            raise Divergence("the recall's denominator is not the total of its scores", total, found.before)
        return found
