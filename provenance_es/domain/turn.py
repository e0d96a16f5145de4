"""One turn: receipts for repeated calls, recall, repairs, a prune if one is due, and the view."""

from provenance_es.domain import events as ev
from provenance_es.domain.apply import REASONS
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.prune import prune_to_budget
from provenance_es.domain.recall import recall_for_new_text
from provenance_es.domain.state import RECEIPT, WHOLE, Line, State
from provenance_es.errors import InputError, PluginError, RefusedError


def take_turn(state: State, inputs: Inputs, stored: int) -> Decision:
    """`stored` is how many messages came with the turn, which a refusal records so that a retry can skip them."""
    state.require_managed()
    if state.tip < 0:
        raise InputError("a turn needs a message, and the window has none")
    if state.frame.instructions != state.policy.instructions:
        raise RefusedError("the policy's instructions have not been counted")
    policy = state.policy
    if state.repeats:
        yield from _note_repeats(state, inputs)
    new_text = state.queries and state.history.first(state.queries[0]) in state.fresh
    if new_text and policy.recall.automatic and state.pruned_at and not state.held:
        yield from recall_for_new_text(state, inputs)
    for key in state.fresh:
        slot = state.slots[key]
        if slot.kind == WHOLE and (text := inputs.repair(slot)):
            yield ev.Repaired(segment=key, text=text)
    if state.edited_from is not None:
        unbound = tuple(s.key for s in state.slots.values() if s.thinking and s.key >= state.edited_from)
        if unbound:
            yield ev.Stripped(segments=unbound)
    tokens = state.tokens
    if tokens > policy.budget:
        prunes = len(state.pruned_at)
        yield from prune_to_budget(state, inputs, stored)
        if len(state.pruned_at) == prunes:
            return
        tokens = state.tokens
        if tokens > policy.budget:
            raise PluginError(f"the counter puts the smallest view at {tokens} tokens, over {policy.budget}")
    yield ev.TurnTaken(turn=state.turn, tokens=tokens, view=state.digest(state.slots.values()))


def _note_repeats(state: State, inputs: Inputs) -> Decision:
    for number, earlier, times in state.repeats:
        if state.left[2 * earlier] and state.known(earlier) and state.key(number) in state.slots:
            reason = REASONS[state.left[2 * earlier + 1]]
            spent = sum(slot.tokens for slot in state.slots.values() if slot.kind == RECEIPT)
            receipt = inputs.receipt([Line("repeat", number, reason, earlier, times)], state.receipt_room - spent)
            yield ev.Repeated(number=number, earlier=earlier, count=times, reason=reason, receipt=receipt)
