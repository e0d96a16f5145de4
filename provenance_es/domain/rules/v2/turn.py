"""What happens in a turn before its prune, and when a prune is due."""

from provenance_es.domain import events as ev
from provenance_es.domain.changes import REASONS
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.rules.v2.packer import media_of
from provenance_es.domain.rules.v2.recall import recall_for_new_words, restore_rules
from provenance_es.domain.state import ANNOTATION, NOTES, RECALL_END, RECALL_START, RECEIPT, Line, State

# The most notes of ours in a view, beside the one in an excerpt of the newest message; and the most for repeated calls.
_MOST_NOTES = 10
_MOST_ANNOTATIONS = 4


def begin_turn(state: State, inputs: Inputs) -> Decision:
    if spent := _spent_notes(state):
        yield ev.Expired(segments=spent)
    if state.policy.recall.automatic and state.pruned_at and state.fresh and not (state.recalled or state.carried):
        if state.queries and state.history.first(state.queries[0]) in state.fresh:
            yield from recall_for_new_words(state, inputs)
        elif state.doors:
            yield from restore_rules(state, inputs)
    if state.repeats:
        yield from _note_repeats(state, inputs)


def _spent_notes(state: State) -> ev.Numbers:
    """The notes that were given for the last turn, once something has come after them."""
    shown = (key for key in state.once if key in state.slots and key not in state.pins)
    return tuple(key for key in shown if state.history[key].turn < state.turn and key != state.newest)


def _note_repeats(state: State, inputs: Inputs) -> Decision:
    for number, earlier, times in state.repeats:
        if state.left[2 * earlier] and state.known(earlier) and state.key(number) in state.slots:
            reason = REASONS[state.left[2 * earlier + 1]]
            notes = [slot for slot in state.slots.values() if slot.kind == ANNOTATION]
            noted = len(notes) >= _MOST_ANNOTATIONS or any(
                state.key(s.segment.first) == state.key(number) for s in notes
            )
            note = (
                None if noted else inputs.receipt([Line("repeat", number, reason, earlier, times)], state.receipt_room)
            )
            yield ev.Repeated(number=number, earlier=earlier, count=times, reason=reason, note=note)


def is_full(state: State, tokens: int) -> bool:
    if tokens > state.budget or state.must_prune:
        return True
    if state.notes < NOTES - _MOST_NOTES // 2:
        kinds = (RECEIPT, ANNOTATION, RECALL_START, RECALL_END)
        if sum(slot.kind in kinds for slot in state.slots.values()) > _MOST_NOTES:
            return True
    if not state.has_media:
        return False
    held = {slot.key: media_of(state, slot, slot.tokens) for slot in state.slots.values()}
    if not any(count for key, (count, _) in held.items() if key not in state.pins):
        return False
    media, limits = held.values(), state.policy.limits
    return sum(count for count, _ in media) > limits.images or sum(size for _, size in media) > 1000 * limits.megabytes
