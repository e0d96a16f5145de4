"""Lays out what a prune keeps. No gap is marked: a note or two say what left."""

from collections.abc import Mapping, Sequence

from provenance_es.domain import events as ev
from provenance_es.domain.history import is_prose
from provenance_es.domain.inputs import Inputs
from provenance_es.domain.layout import excerpts
from provenance_es.domain.state import Line, Slot, State


def lay_out(
    state: State, inputs: Inputs, slots: Sequence[Slot], lines: Sequence[Line], room: int, allowances: Mapping[int, int]
) -> ev.Layout:
    """The layout of some slots, which are in order. `room` is the notes'."""
    short = [slot for slot in slots if allowances.get(slot.key, slot.tokens) < slot.tokens]
    openings = {slot.key for slot in short if is_prose(slot.segment) and allowances[slot.key] == slot.segment.brief}
    layout = ev.Layout(
        kept=tuple(slot.key for slot in slots),
        excerpts=excerpts(inputs, (slot for slot in short if slot.key not in openings), allowances),
        gaps=None,
        openings=tuple(sorted(openings)),
    )
    return layout.model_copy(update={"notes": inputs.notes(layout, lines, room)})
