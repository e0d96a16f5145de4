"""Folds a recall into a window's state: in place, as copies, or as version 1 does, by a move to the end."""

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain import state as st
from provenance_es.domain.changes import edit, hold, insert, lay_out, mark_left, note_key
from provenance_es.domain.layout import showing
from provenance_es.domain.state import Slot, State, blank

_RECENT_RESTORED = 8


def recalled(state: State, event: ev.Recalled) -> None:
    hold(state, event.query, event.text)
    state.recalled |= set(event.kept)
    if event.layout:
        part = part_slot(state, event.text)
        lay_out(state, event.layout, part)
        state.recalled |= set(part or event.segments)
        state.restored = (*state.restored, *(() if part else event.segments))[-_RECENT_RESTORED:]
    elif event.before is not None:
        _copy(state, event, event.before)
    elif event.markers and event.segments:
        _move_to_end(state, event)


def part_slot(state: State, text: ev.Piece | None) -> dict[int, Slot]:
    """The slot that a recalled part would take, if there is one, by its key."""
    if text is None:
        return {}
    return {
        text.key: showing(state, text.key, st.PART, blank(text.of[0], text.of[-1], 0, text.tokens, state.turn), text)
    }


def _copy(state: State, event: ev.Recalled, before: int) -> None:
    slots = [state.slot(note_key(state), st.RECALL_START, blank(-1, -1), event.markers[0])]
    for key in sorted(event.segments + event.openings):
        segment = state.history.segment(key)
        if key in event.openings:
            slots.append(state.slot(note_key(state), st.OPENING, segment, segment.brief))
        else:
            kind = st.RENAMED if segment.traits & h.CALLS and key in state.slots else st.COPY
            slots.append(state.slot(note_key(state), kind, segment, segment.tokens - segment.thinking, bare=True))
    slots.append(state.slot(note_key(state), st.RECALL_END, blank(-1, -1), event.markers[1]))
    insert(state, before, slots)
    state.carried, state.carried_before = tuple(slots), before


def _move_to_end(state: State, event: ev.Recalled) -> None:
    if event.part and event.text:
        returned = list(part_slot(state, event.text).values())
    else:
        returned = [state.whole(state.history.segment(key), bare=True) for key in event.segments]
        for slot in returned:
            if state.slots.pop(slot.key, None):
                edit(state, 0)
            mark_left(state, slot.segment, None)
        state.fresh = (*event.segments, *(key for key in state.fresh if key not in event.segments))
    slots: list[Slot] = []
    for slot, tokens in zip(returned, event.markers, strict=False):
        span = blank(slot.segment.first, slot.segment.last)
        slots += (state.slot(note_key(state), st.RECALL_START, span, tokens), slot)
    slots.append(state.slot(note_key(state), st.RECALL_END, blank(-1, -1), event.markers[-1]))
    # Nothing may come between a "yes" and what it answers.
    asking = state.key(state.queries[0]) if event.cause == "automatic" else state.newest
    answered = state.answered(state.slots[asking].segment)
    in_place = answered >= 0 and answered in state.slots and answered not in state.recalled
    insert(state, answered if in_place else asking, slots)
    state.recalled |= {slot.key for slot in returned}
