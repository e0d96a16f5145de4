"""Appending messages and taking turns."""

from collections.abc import Callable, Sequence
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import State
from provenance_es.domain.turn import take_turn
from provenance_es.errors import (
    InputError,
    NotFoundError,
    OneWayDoorError,
    PinnedOverflowError,
    RefusedError,
    UnstablePruneError,
)
from provenance_es.evidence import intake, observing, summaries
from provenance_es.evidence.intake import Prepared
from provenance_es.evidence.views import View, Views
from provenance_es.formats import FORMATS
from provenance_es.writer.aggregate import Aggregate, Record
from provenance_es.writer.handle import Handle, T, required
from provenance_es.writer.summariser import run_summariser


class Turns(Handle):
    def append(
        self,
        *messages: Any,
        pin: bool = False,
        label: ev.Label | None = None,
        actor: str | None = None,
        key: str | None = None,
    ) -> list[int]:
        """Stores messages and returns their numbers. `label` overrides the class that would be read off them."""
        prepared = intake.prepare(FORMATS[self.format], messages, pin, label)

        def check(aggregate: Aggregate, records: list[Record], wrote: bool) -> None:
            if not wrote:
                _require_same(aggregate, records, prepared)

        records = self._write(lambda a: intake.append(a.reader, prepared), actor, key, ev.Appended, check)
        return [record.event.number for record in records if isinstance(record.event, ev.Appended)]

    def advance(
        self, *messages: Any, system: Any = None, tools: Any = None, actor: str | None = None, key: str | None = None
    ) -> View:
        """Appends, prunes, recalls and records a turn, in one commit, and returns what to send to the model."""
        return self._advance(messages, system, tools, actor, key, Aggregate.view)

    def take_turn(
        self, *messages: Any, system: Any = None, tools: Any = None, actor: str | None = None, key: str | None = None
    ) -> int:
        """`advance` for a caller that sends nothing: it returns the turn's number, and assembles no view."""
        return self._advance(messages, system, tools, actor, key, lambda _, turn: turn)

    def _advance(
        self,
        messages: Sequence[Any],
        system: Any,
        tools: Any,
        actor: str | None,
        key: str | None,
        result: Callable[[Aggregate, int], T],
    ) -> T:
        prepared = intake.prepare(FORMATS[self.format], messages)
        outcome: list[T | RefusedError] = []

        def conclude(aggregate: Aggregate, records: list[Record], wrote: bool) -> None:
            if not wrote:
                _require_same(aggregate, records, prepared)
            if isinstance(taken := records[-1].event, ev.TurnTaken):
                outcome.append(result(aggregate, taken.turn))
            else:
                outcome.append(_error(aggregate.state, required(ev.TurnRefused, records)))

        def attempt(summary: summaries.Written | None) -> None:
            self._write(lambda a: _turn(a, prepared, system, tools, summary), actor, key, ev.TurnTaken, conclude)

        try:
            try:
                attempt(None)
            except summaries.SummaryDue as due:
                attempt(run_summariser(due.job, self._windows.plugins))
        except _RefusedAgain as again:
            outcome.append(again.error)
        if isinstance(outcome[0], RefusedError):
            raise outcome[0]
        return outcome[0]

    def preview(self, *messages: Any, system: Any = None, tools: Any = None) -> View:
        """The view that `advance` would return, short of a summariser's work. Records nothing."""
        prepared = intake.prepare(FORMATS[self.format], messages)
        aggregate = self._windows[self.id]
        events: list[ev.Event] = []
        views: list[View] = []

        def command() -> Decision:
            self._windows.plugins.require(aggregate.state.policy)
            events.clear()
            for event in _turn(aggregate, prepared, system, tools, summaries.NONE):
                events.append(event)
                yield event

        def look() -> None:
            state = aggregate.state
            if refusal := next((event for event in events if isinstance(event, ev.TurnRefused)), None):
                raise _error(state, refusal)
            views.extend(Views(aggregate.texts).view(turn) for turn in [state.last_turn] if turn)

        with aggregate.lock:
            try:
                aggregate.write(command, look=look)
            except _RefusedAgain as again:
                raise again.error from None
        return views[-1]

    def observe(
        self,
        messages: Sequence[Any],
        *,
        system: Any = None,
        tools: Any = None,
        complete: bool = False,
        actor: str | None = None,
        key: str | None = None,
    ) -> ev.Observed:
        """Records a request that another pruner sent, and returns its event, with any violations.

        What follows the messages that the window knows is taken as new conversation. If the whole conversation
        has been appended already, say `complete`, and every unknown message counts as the pruner's own.
        """
        prepared = intake.prepare(FORMATS[self.format], messages)

        def command(aggregate: Aggregate) -> Decision:
            yield from intake.reframe(aggregate.reader, system, tools)
            yield from observing.record(aggregate.reader, prepared, complete)

        return required(ev.Observed, self._write(command, actor, key, ev.Observed))

    def view(self, turn: int = -1) -> View:
        """What was handed to the model at a turn. Negative numbers count back from the last."""

        def look(aggregate: Aggregate) -> View:
            turns = aggregate.state.turn
            if not isinstance(turn, int) or not -turns <= turn < turns:
                raise NotFoundError(
                    f"the window has {turns} turns, numbered from 0: there is no turn {turn!r}", turn=turn
                )
            return aggregate.view(turn % turns)

        return self._read(look)


class _RefusedAgain(Exception):
    """A retry met the refusal that is already on the record, so there is nothing to store."""

    def __init__(self, error: RefusedError) -> None:
        self.error = error


def _turn(
    aggregate: Aggregate, prepared: Sequence[Prepared], system: Any, tools: Any, summary: summaries.Written | None
) -> Decision:
    state, reader = aggregate.state, aggregate.reader
    version, last_refusal = state.version, state.refusal
    stored = last_refusal.stored if last_refusal else 0
    if stored:
        kept = [reader.texts.message(n) for n in range(len(state.history) - stored, len(state.history))]
        retried = kept == [each.message for each in prepared[:stored]]
        prepared, stored = (prepared[stored:], stored) if retried or not prepared else (prepared, 0)
    yield from intake.append(reader, prepared)
    yield from intake.reframe(reader, system, tools)
    turn: Callable[[], Decision] = lambda: take_turn(state, reader, stored + len(prepared))  # noqa: E731
    for event in summaries.around(reader, version, summary, turn) if state.policy.summaries.summariser else turn():
        if isinstance(event, ev.TurnRefused) and state.version == version and event == last_refusal:
            raise _RefusedAgain(_error(state, event))
        yield event


def _error(state: State, refusal: ev.TurnRefused) -> RefusedError:
    if refusal.cause == "overflow":
        pins = {key: state.slots[key].tokens for key in refusal.segments}
        largest = ", ".join(f"message {key} ({pins[key]})" for key in sorted(pins, key=lambda key: -pins[key])[:10])
        return PinnedOverflowError(
            f"the smallest view takes {refusal.needed} tokens, and the budget is {state.policy.budget}: the system "
            f"prompt and tools take {state.frame.tokens}, and pins {sum(pins.values())}"
            + (f": {largest}. Release a pin" if pins else ". Shorten them")
            + ", or amend the budget",
            needed=refusal.needed,
            budget=state.policy.budget,
            pins=pins,
        )
    if refusal.cause == "door":
        return OneWayDoorError(
            f"this turn would lose protected text in messages {', '.join(map(str, refusal.segments))}: approve "
            f"escalation {refusal.escalation}, or amend the policy, and advance again",
            escalation=refusal.escalation,
            segments=refusal.segments,
        )
    return UnstablePruneError(
        f"the scorer did not settle in {len(refusal.denominator.passes)} passes: its scores depend on what is kept. "
        "Fix it, or set on_unstable to 'apply'",
        segments=refusal.segments,
    )


def _require_same(aggregate: Aggregate, records: list[Record], prepared: Sequence[Prepared]) -> None:
    """The stored messages may be the last of those given, if a refused turn had stored the others."""
    stored = [aggregate.texts.message(r.event.number) for r in records if isinstance(r.event, ev.Appended)]
    given = [each.message for each in prepared[len(prepared) - len(stored) :]]
    if len(given) != len(stored) or any(old not in (None, new) for old, new in zip(stored, given, strict=True)):
        raise InputError("this idempotency key was used for other messages")
