"""One turn: receipts for repeated calls, recall, repairs, a prune if one is due, and the view."""

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.prune import prune_to_budget
from provenance_es.domain.rules import rules_of
from provenance_es.domain.state import WHOLE, State
from provenance_es.errors import InputError, PluginError, RefusedError


def messages_of_turn(appended: int, retried: ev.TurnRefused | None) -> int:
    """A turn's messages are those of its own commit and, if it retries a refused turn, those that it stored."""
    return appended + (retried.stored if retried else 0)


def take_turn(state: State, inputs: Inputs, stored: int) -> Decision:
    """`stored` is how many messages came with the turn, which a refusal records so that a retry can skip them."""
    state.require_managed()
    if state.tip < 0:
        raise InputError("a turn needs a message, and the window has none")
    if state.frame.instructions != state.policy.instructions:
        raise RefusedError("the policy's instructions have not been counted")
    if state.must_reread:
        raise RefusedError("the messages have not been read again under the amended policy")
    rules = rules_of(state)
    yield from rules.begin_turn(state, inputs)
    for key in state.fresh:
        slot = state.slots[key]
        if slot.kind == WHOLE and (text := inputs.repair(slot)):
            yield ev.Repaired(segment=key, text=text)
    if state.edited_from is not None:
        unbound = tuple(s.key for s in state.slots.values() if s.thinking and s.key >= state.edited_from)
        if unbound:
            yield ev.Stripped(segments=unbound)
    tokens = state.tokens
    if rules.is_full(state, tokens):
        prunes = len(state.pruned_at)
        yield from prune_to_budget(state, inputs, stored)
        if len(state.pruned_at) == prunes:
            return
        tokens = state.tokens
        if tokens > state.budget:
            raise PluginError(
                f"the counter puts the smallest view at {tokens} tokens, over the budget of {state.budget}"
            )
    yield from rules.end_turn(state, inputs, stored, tokens)
