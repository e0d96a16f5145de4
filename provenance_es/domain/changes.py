"""The small changes of a state that several events make."""

from binascii import a2b_base64
from collections.abc import Iterable
from typing import get_args

from provenance_es.domain import events as ev
from provenance_es.domain import state as st
from provenance_es.domain.history import Segment
from provenance_es.domain.layout import arrange
from provenance_es.domain.state import Slot, State

REASONS: tuple[ev.Reason, ...] = get_args(ev.Reason)


def hold(state: State, *pieces: ev.Piece | None) -> None:
    """Takes evidence into the state. Pieces are numbered in the order in which events first name them."""
    for piece in pieces:
        if piece is None or piece.n < state.pieces:
            if piece and a2b_base64(piece.commitment) != state.commitment(piece.n):
                raise ValueError(f"evidence {piece.n} already has another commitment")
            continue
        commitment = a2b_base64(piece.commitment)
        if piece.n != state.pieces or len(commitment) != 32:
            raise ValueError(f"expected evidence {state.pieces}, and found {piece.n}")
        state.commitments.frombytes(commitment)
        for at in range(0, len(piece.of), 2):
            state.derived.extend((piece.n, piece.of[at], piece.of[at + 1]))


def edit(state: State, number: int) -> None:
    state.edited_from = number if state.edited_from is None else min(number, state.edited_from)


def insert(state: State, before: int, slots: Iterable[Slot]) -> None:
    """Puts slots in front of another, which is at or near the end."""
    edit(state, before)
    tail = []
    while before in state.slots:
        tail.append(state.slots.popitem())
    state.slots.update((slot.key, slot) for slot in slots)
    state.slots.update(reversed(tail))


def note_key(state: State) -> int:
    state.notes -= 1
    return state.notes


def mark_left(state: State, segment: Segment, reason: ev.Reason | None) -> None:
    for number in segment.numbers:
        state.put(state.left, 2 * number, state.version if reason else 0)
        if reason:
            state.put(state.left, 2 * number + 1, REASONS.index(reason))


def lay_out(state: State, layout: ev.Layout, extra: dict[int, Slot] | None = None) -> None:
    hold(state, *(piece for _, piece in layout.excerpts), layout.receipt, *(note.text for note in layout.notes))
    slots = {slot.key: slot for slot in arrange(state, layout, extra)}
    returned = [key for key in layout.kept if key >= 0 and (key not in state.slots or key in layout.whole)]
    for key in returned:
        mark_left(state, slots[key].segment, None)
    state.fresh = (*returned, *(key for key in state.fresh if key in slots))
    state.slots, state.notes, state.edited_from = slots, min([st.NOTES - 1, *slots]), 0


def add_trait(state: State, number: int, trait: int) -> None:
    state.change_row(number, traits=state.history.traits(number) | trait)
