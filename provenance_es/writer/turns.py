"""Appending messages and taking turns."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.scene import scene_of
from provenance_es.domain.state import State
from provenance_es.domain.turn import messages_of_turn, take_turn
from provenance_es.errors import NotFoundError, OneWayDoorError, PinnedOverflowError, RefusedError, UnstablePruneError
from provenance_es.evidence import intake, observing, summaries
from provenance_es.evidence.intake import Prepared
from provenance_es.evidence.views import View, Views
from provenance_es.formats import FORMATS
from provenance_es.writer.aggregate import Aggregate, Outcome
from provenance_es.writer.arguments import whole
from provenance_es.writer.idempotency import Call
from provenance_es.writer.summariser import run_summariser
from provenance_es.writer.writer import WindowWriter

T = TypeVar("T")


class TurnInput(NamedTuple):
    """What a caller brings to a turn. None leaves the system prompt or the tools as they are."""

    messages: Sequence[Prepared]
    system: Any
    tools: Any


def turn_input(writer: WindowWriter, messages: Iterable[Any], system: Any, tools: Any) -> TurnInput:
    return TurnInput(intake.prepare(FORMATS[writer.format], messages), system, tools)


def append(
    writer: WindowWriter, messages: Sequence[Any], pin: bool, label: ev.Label | None, actor: str | None, key: str | None
) -> list[int]:
    prepared = intake.prepare(FORMATS[writer.format], messages, pin, label)
    call = Call((ev.Appended,), actor, key, messages=prepared)
    return writer.write(call, lambda aggregate: intake.append(aggregate.reader, prepared)).appended


def advance(
    writer: WindowWriter, given: TurnInput, actor: str | None, key: str | None, result: Callable[[Aggregate, int], T]
) -> T:
    """Takes a turn, and gives what `result` makes of its number.

    A turn that needs a summary stores nothing and names the job. The summariser then runs outside the lock, and
    the turn is taken with its answer.
    """
    call = Call((ev.TurnTaken,), actor, key, (given.system, given.tools), given.messages)

    def ending(aggregate: Aggregate, outcome: Outcome) -> Any:
        if outcome.instead is not None:
            return outcome.instead
        if type(last := outcome.records[-1].event) is ev.TurnTaken:
            return result(aggregate, last.turn)
        return _error(aggregate.state, outcome.event(ev.TurnRefused))

    def take(summary: summaries.Written | None) -> T | RefusedError | summaries.Job:
        return writer.write_and_read(call, lambda aggregate: _turn(aggregate, given, summary), ending)  # type: ignore[no-any-return]

    ended = take(None)
    while isinstance(ended, summaries.Job):
        ended = take(run_summariser(ended, writer.plugins))
    if isinstance(ended, RefusedError):
        raise ended
    return ended


def preview(aggregate: Aggregate, given: TurnInput) -> View:
    state = aggregate.state
    aggregate.plugins.require(state.policy)

    def command(aggregate: Aggregate) -> Generator[ev.Event, None, View | RefusedError]:
        turn = state.turn
        yield from _turn(aggregate, given, summaries.NONE)
        if state.last_turn and state.turn > turn:
            return Views(aggregate.texts).view(state.last_turn)
        assert state.refusal
        return _error(state, state.refusal)

    ended = aggregate.rehearse(command)
    if isinstance(ended, RefusedError):
        raise ended
    return ended


def observe(writer: WindowWriter, given: TurnInput, complete: bool, actor: str | None, key: str | None) -> ev.Observed:
    def command(aggregate: Aggregate) -> Decision:
        yield from intake.reframe(aggregate.reader, given.system, given.tools)
        yield from observing.record(aggregate.reader, given.messages, complete)

    call = Call((ev.Observed,), actor, key, (given.system, given.tools, bool(complete)), given.messages)
    return writer.write(call, command).event(ev.Observed)


def view(aggregate: Aggregate, turn: int) -> View:
    turns = aggregate.state.turn
    if not isinstance(turn, int) or not -turns <= turn < turns:
        shown = whole("a turn", turn) if type(turn) is int else repr(turn)
        raise NotFoundError(f"the window has {turns} turns, numbered from 0: there is no turn {shown}", turn=turn)
    return aggregate.view(turn % turns)


def _turn(
    aggregate: Aggregate, given: TurnInput, summary: summaries.Written | None
) -> Generator[ev.Event, None, summaries.Job | RefusedError | None]:
    """In place of a commit it can end in a job for the summariser, or in the refusal that is already on record."""
    state, reader, messages = aggregate.state, aggregate.reader, given.messages
    version, refusal, retried = state.version, state.refusal, False
    if refusal and refusal.stored:
        kept = [reader.texts.message(n) for n in range(len(state.history) - refusal.stored, len(state.history))]
        retried = not messages or kept == [each.message for each in messages[: refusal.stored]]
        messages = messages[refusal.stored :] if retried else messages
    yield from intake.append(reader, messages)
    yield from intake.reframe(reader, given.system, given.tools)
    if summary and summary.job.version == version:
        yield from summaries.propose(reader, summary)
    before = scene_of(state) if summary is None and state.policy.summaries.summariser else None
    for event in take_turn(state, reader, messages_of_turn(len(messages), refusal if retried else None)):
        if before and type(event) is ev.Pruned and (job := summaries.job_before(reader, version, before, event)):
            return job
        if type(event) is ev.TurnRefused and state.version == version and event == refusal:
            return _error(state, event)
        yield event
    return None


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
