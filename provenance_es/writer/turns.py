"""Appending messages and taking turns."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from provenance_es.calls.settings import Settings, sort_settings
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.scene import scene_of
from provenance_es.domain.state import State
from provenance_es.domain.turn import messages_of_turn, take_turn
from provenance_es.errors import InputError, OneWayDoorError, PinnedOverflowError, RefusedError, UnstablePruneError
from provenance_es.evidence import intake, observing, summaries
from provenance_es.evidence.intake import Prepared
from provenance_es.evidence.views import View, Views
from provenance_es.formats import FORMATS
from provenance_es.writer import calls
from provenance_es.writer.aggregate import Aggregate, Outcome
from provenance_es.writer.arguments import stated
from provenance_es.writer.idempotency import Call
from provenance_es.writer.summariser import run_summariser
from provenance_es.writer.writer import WindowWriter

T = TypeVar("T")


class TurnInput(NamedTuple):
    """What a caller brings to a turn. None leaves the system prompt or the tools as they are."""

    messages: Sequence[Prepared]
    system: Any
    tools: Any
    settings: Settings | None = None
    # What came of the last call, if the messages hold its response.
    answer: calls.Answer | None = None
    # Runs first in the commit, and raises if the window is no longer the one that these messages were chosen for.
    check: Callable[[State], None] | None = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.system, self.tools, *filter(None, [self.settings])


def turn_input(
    writer: WindowWriter, given: Iterable[Any], system: Any, tools: Any, settings: Any = None, note: str | None = None
) -> TurnInput:
    form = FORMATS[writer.format]
    messages, reply = calls.apart(form.name, given)
    if note is not None:
        messages.append(intake.Entry(form.say("user", stated("a note", note)), label="once"))
    sorted_settings = None if settings is None else sort_settings(settings)
    answer = calls.answer_of(reply) if reply else None
    return TurnInput(intake.prepare(form, messages), system, tools, sorted_settings, answer)


def _given_by(actor: str | None, messages: Sequence[Prepared]) -> Sequence[Prepared]:
    return [each._replace(asked=True) if each.label else each for each in messages] if actor else messages


def append(
    writer: WindowWriter,
    given: Sequence[Any],
    pin: bool,
    label: ev.Label | None,
    turn: int | None,
    sent: bytes | str | None,
    actor: str | None,
    key: str | None,
) -> list[int]:
    messages, reply = calls.apart(writer.format, given)
    if reply is None and (turn is not None or sent is not None):
        raise InputError("turn= and sent= go with a whole response, a stream's chunks or a Reply, and none was given")
    answer = calls.answer_of(reply, turn, sent) if reply else None
    prepared = _given_by(actor, intake.prepare(FORMATS[writer.format], messages, pin, label))

    def command(aggregate: Aggregate) -> Decision:
        yield from intake.append(aggregate.reader, prepared)
        yield from calls.record_answer(aggregate, answer)

    return writer.write(Call((ev.Appended, ev.Answered), actor, key, answer or (), prepared), command).appended


def advance(
    writer: WindowWriter, given: TurnInput, actor: str | None, key: str | None, result: Callable[[Aggregate, int], T]
) -> T:
    """Takes a turn, and gives what `result` makes of its number.

    A turn that needs a summary stores nothing and names the job. The summariser then runs outside the lock, and
    the turn is taken with its answer.
    """
    call = Call((ev.TurnTaken,), actor, key, given.arguments, given.messages)

    given = given._replace(messages=_given_by(actor, given.messages))

    def ending(aggregate: Aggregate, outcome: Outcome) -> Any:
        if outcome.instead is not None:
            return outcome.instead
        if type(last := outcome.records[-1].event) is ev.TurnTaken:
            calls.LAST_TURN.set((aggregate.state.salt, last.turn))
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
        yield from calls.record_settings(aggregate, given.settings)
        yield from observing.record(aggregate.reader, given.messages, complete)

    call = Call((ev.Observed,), actor, key, (*given.arguments, bool(complete)), given.messages)
    salt, event = writer.write_and_read(call, command, lambda held, done: (held.state.salt, done.event(ev.Observed)))
    calls.LAST_TURN.set((salt, event.turn))
    return event


def view(aggregate: Aggregate, turn: int) -> View:
    return aggregate.view(calls.numbered(aggregate.state, turn))


def _turn(
    aggregate: Aggregate, given: TurnInput, summary: summaries.Written | None
) -> Generator[ev.Event, None, summaries.Job | RefusedError | None]:
    """In place of a commit it can end in a job for the summariser, or in the refusal that is already on record."""
    state, reader, messages = aggregate.state, aggregate.reader, given.messages
    if given.check:
        given.check(state)
    version, refusal, retried = state.version, state.refusal, False
    if refusal and refusal.stored:
        kept = [reader.texts.message(n) for n in range(len(state.history) - refusal.stored, len(state.history))]
        retried = not messages or kept == [each.message for each in messages[: refusal.stored]]
        messages = messages[refusal.stored :] if retried else messages
    yield from intake.append(reader, messages)
    yield from calls.record_answer(aggregate, given.answer)
    yield from intake.reframe(reader, given.system, given.tools)
    unchanged = state.version == version
    yield from calls.record_settings(aggregate, given.settings)
    asked = state.version
    if summary and summary.job.version == aggregate.stored_version:
        yield from summaries.propose(reader, summary)
    before = scene_of(state) if summary is None and state.policy.summaries.summariser else None
    for event in take_turn(state, reader, messages_of_turn(len(messages), refusal if retried else None)):
        if (
            before
            and type(event) is ev.Pruned
            and (job := summaries.job_before(reader, aggregate.stored_version, before, event))
        ):
            return job
        if type(event) is ev.TurnRefused and unchanged and state.version == asked and event == refusal:
            return _error(state, event)
        yield event
    return None


def _error(state: State, refusal: ev.TurnRefused) -> RefusedError:
    if refusal.cause == "overflow":
        pins = {key: state.slots[key].tokens for key in refusal.segments}
        largest = ", ".join(f"message {key} ({pins[key]})" for key in sorted(pins, key=lambda key: -pins[key])[:10])
        lowered = f", or {state.budget} by what the provider has reported" * (state.budget < state.policy.budget)
        return PinnedOverflowError(
            f"the smallest view takes {refusal.needed} tokens, and the budget is {state.policy.budget}{lowered}: "
            "the system "
            f"prompt and tools take {state.frame.tokens}, and pins {sum(pins.values())}"
            + (f": {largest}. Release a pin" if pins else ". Shorten them")
            + ", or amend the budget",
            needed=refusal.needed,
            budget=state.policy.budget,
            pins=pins,
        )
    if refusal.cause == "door":
        prompt = [key for key in refusal.segments if key < 0 and key not in state.summaries]
        numbers = ", ".join(str(key) for key in refusal.segments if key not in prompt)
        what = " and ".join(
            ["the system prompt"] * bool(prompt) + [f"protected text in messages {numbers}"] * bool(numbers)
        )
        withdrawn = prompt or any(key >= 0 and not state.known(key) for key in refusal.segments)
        return OneWayDoorError(
            f"this turn would lose {what}: approve escalation {refusal.escalation}, or "
            f"{'give that text again' if withdrawn else 'amend the policy'}, and advance again",
            escalation=refusal.escalation,
            segments=refusal.segments,
        )
    return UnstablePruneError(
        f"the scorer did not settle in {len(refusal.denominator.passes)} passes: each time that it was run on "
        "what it had chosen to keep, it chose otherwise. Fix it, or set on_unstable to 'apply'",
        segments=refusal.segments,
    )
