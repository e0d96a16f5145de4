"""What became of each message, turn by turn, and which act brought that about."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from provenance_es.domain import history as h
from provenance_es.domain.state import COPY, EXCERPT, OPENING, PART, RENAMED, REPAIRED, SUMMARY, Slot, State

_WHOLE = ("kept", "pinned", "recalled")


class Step(NamedTuple):
    """A message's status from a turn on. `act` is a place in the list of acts, and `reason` is a prune's."""

    turn: int
    status: str
    act: int | None
    reason: str | None


class Lives:
    """Acts say what they take out or put in. The status is read off each view, so the two cannot disagree."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.steps: dict[int, list[Step]] = {}
        self._turn = self._known = 0
        self._last: tuple[Slot, ...] = ()
        self._present: dict[int, str] = {}
        self._touched: set[int] = set()
        self._out: dict[int, tuple[int, str | None]] = {}
        self._in: dict[int, tuple[int, str]] = {}
        self._copied: dict[int, int] = {}
        self._parts: dict[int, Sequence[int]] = {}

    def took_out(self, numbers: Iterable[int], act: int, reason: str | None = None) -> None:
        for number in numbers:
            self._out[number] = act, reason
            self._in.pop(number, None)
            self._touched.add(number)

    def put_in(self, numbers: Iterable[int], act: int, status: str = "kept") -> None:
        for number in numbers:
            self._in[number] = act, status
            self._touched.add(number)

    def put_copies(self, numbers: Sequence[int], act: int) -> None:
        """When a copy goes, its message is again what the last prune of it left."""
        self._copied.update(dict.fromkeys(numbers, act))
        self._touched.update(numbers)

    def put_part(self, numbers: Sequence[int], key: int) -> None:
        """The slot with this key holds some of the text of these messages."""
        self._parts[key] = numbers
        self._touched.update(numbers)

    def settle(self, slots: tuple[Slot, ...]) -> None:
        """Records the changes that one more view shows."""
        count, last = len(self._state.history), self._last
        changed = self._touched.union(range(self._known, count))
        if not self._touched and slots[: len(last)] == last:
            added = dict(self._statuses(slots[len(last) :]))
            self._present.update(added)
            changed.update(added)
        else:
            before, self._present = self._present, dict(self._statuses(slots))
            changed.update(number for number, _ in before.items() ^ self._present.items())
        for number in changed:
            step, steps = self._step(number), self.steps.setdefault(number, [])
            if not steps or steps[-1][1:] != step[1:]:
                steps.append(step)
        self._turn, self._known, self._last, self._touched = self._turn + 1, count, slots, set()

    def _statuses(self, slots: Sequence[Slot]) -> Iterator[tuple[int, str]]:
        """The fuller a form of a message, the later it comes."""
        state, count = self._state, len(self._state.history)
        for slot in slots:
            if slot.kind == SUMMARY:
                pairs = state.summaries[slot.key].covers
                for first, last in zip(pairs[::2], pairs[1::2], strict=True):
                    yield from ((number, "summarised") for number in range(max(first, 0), min(last + 1, count)))
        for slot in slots:
            if slot.kind == PART:
                yield from ((number, "part") for number in self._parts.get(slot.key, ()))
        for slot in slots:
            if slot.kind == OPENING:
                yield from ((number, "shortened") for number in slot.segment.numbers)
        for slot in slots:
            if slot.kind == EXCERPT:
                yield from ((number, "excerpted") for number in slot.segment.numbers)
        for slot in slots:
            if slot.kind in (COPY, RENAMED):
                yield from ((number, "copied") for number in slot.segment.numbers)
        for slot in slots:
            if slot.kind <= REPAIRED:
                pinned = state.key(slot.key) in state.pins
                for number in slot.segment.numbers:
                    yield number, "pinned" if pinned else self._in.get(number, (0, "kept"))[1]

    def _step(self, number: int) -> Step:
        traits = self._state.history.traits(number)
        status = "erased" if traits & h.ERASED else "withdrawn" if traits & h.RETRACTED else None
        status = status or self._present.get(number, "pruned")
        if status == "copied":
            return Step(self._turn, "recalled", self._copied.get(number), None)
        if status in _WHOLE:
            return Step(self._turn, status, self._in[number][0] if number in self._in else None, None)
        return Step(self._turn, status, *self._out.get(number, (None, None)))
