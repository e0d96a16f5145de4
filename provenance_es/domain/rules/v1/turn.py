"""What happens in a turn before its prune, when a prune is due, and what it escalates."""

from provenance_es.domain import events as ev
from provenance_es.domain.changes import REASONS
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.policy import Door
from provenance_es.domain.rules.v1.recall import recall_for_new_text
from provenance_es.domain.state import RECEIPT, Line, State


def begin_turn(state: State, inputs: Inputs) -> Decision:
    if state.repeats:
        yield from _note_repeats(state, inputs)
    new_text = state.queries and state.history.first(state.queries[0]) in state.fresh
    if new_text and state.policy.recall.automatic and state.pruned_at and not state.recalled:
        yield from recall_for_new_text(state, inputs)


def _note_repeats(state: State, inputs: Inputs) -> Decision:
    for number, earlier, times in state.repeats:
        if state.left[2 * earlier] and state.known(earlier) and state.key(number) in state.slots:
            reason = REASONS[state.left[2 * earlier + 1]]
            spent = sum(slot.tokens for slot in state.slots.values() if slot.kind == RECEIPT)
            receipt = inputs.receipt([Line("repeat", number, reason, earlier, times)], state.receipt_room - spent)
            yield ev.Repeated(number=number, earlier=earlier, count=times, reason=reason, receipt=receipt)


def is_full(state: State, tokens: int) -> bool:
    return tokens > state.policy.budget


def end_turn(state: State, inputs: Inputs, stored: int, tokens: int) -> Decision:
    yield ev.TurnTaken(turn=state.turn, tokens=tokens, view=state.digest(state.slots.values()))


def escalation(state: State, doors: tuple[tuple[int, Door], ...]) -> ev.Escalated:
    return ev.Escalated(cause="door", subjects=doors)
