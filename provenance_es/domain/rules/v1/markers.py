"""Lays out what a prune keeps, with a marker in every gap and a receipt after the last."""

from collections.abc import Mapping, Sequence

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Inputs
from provenance_es.domain.layout import excerpts, gaps
from provenance_es.domain.state import GAP, Line, Slot, State


def lay_out(
    state: State, inputs: Inputs, slots: Sequence[Slot], lines: Sequence[Line], room: int, allowances: Mapping[int, int]
) -> ev.Layout:
    """The layout of some slots, which are in order. `room` is the receipt's."""
    return ev.Layout(
        kept=tuple(slot.key for slot in slots),
        excerpts=excerpts(inputs, slots, allowances),
        gaps=inputs.markers([(GAP, first, last) for first, last in gaps(slots)]),
        receipt=inputs.receipt(lines, room) if lines else None,
    )
