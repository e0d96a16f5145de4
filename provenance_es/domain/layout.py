"""Builds the view that a layout describes, in the order of the conversation."""

import hashlib
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping

from provenance_es.domain.events import Layout, Piece
from provenance_es.domain.history import SYSTEM, Segment
from provenance_es.domain.inputs import Inputs
from provenance_es.domain.state import (
    ANNOTATION,
    COPY,
    EXCERPT,
    GAP,
    NOTES,
    OPENING,
    RECALL_END,
    RECALL_START,
    RECEIPT,
    RENAMED,
    Slot,
    State,
    blank,
)
from provenance_es.record.signing import b64


def gather(state: State, keys: Iterable[int], extra: Mapping[int, Slot] | None = None) -> list[Slot]:
    """The slots for some segments, without thinking. One that is not in the view is taken whole."""
    slots = []
    for key in keys:
        slot = state.slots.get(key) or (extra or {}).get(key)
        if slot is None or slot.thinking:
            slot = state.whole(state.history.segment(key), bare=True)
        slots.append(slot)
    return slots


def in_order(slots: Iterable[Slot]) -> list[Slot]:
    return sorted(slots, key=lambda slot: (slot.segment.last, -slot.key))


def excerpts(inputs: Inputs, slots: Iterable[Slot], allowances: Mapping[int, int]) -> tuple[tuple[int, Piece], ...]:
    """An excerpt of each slot that is larger than its allowance."""
    too_large = (slot for slot in slots if allowances.get(slot.key, slot.tokens) < slot.tokens)
    return tuple((slot.key, inputs.excerpt(slot, allowances[slot.key])) for slot in too_large)


def gaps(slots: Iterable[Slot]) -> list[tuple[int, int]]:
    """The first and last message of each run that some slots, in order, leave out."""
    found, last = [], -1
    for slot in slots:
        if slot.key >= 0:
            if slot.segment.prev != last:
                found.append((last + 1, slot.segment.prev))
            last = slot.segment.last
    return found


def arrange(state: State, layout: Layout, extra: Mapping[int, Slot] | None = None) -> list[Slot]:
    """The view that a layout describes. It need not have been applied yet."""
    shortened = dict(layout.excerpts)
    slots = [
        showing(state, slot.key, EXCERPT, slot.segment, shortened[slot.key]) if slot.key in shortened else slot
        for slot in gather(state, layout.kept, extra)
    ]
    newest = 2 * state.newest
    places = {slot.key: 2 * slot.key + 1 if slot.key >= 0 else min(2 * slot.segment.last + 1, newest) for slot in slots}
    if layout.gaps is None:
        return _with_notes(state, layout, sorted(slots, key=lambda slot: places[slot.key]))
    markers = [
        state.slot(NOTES - 1 - place, GAP, blank(first, last), tokens)
        for place, ((first, last), tokens) in enumerate(zip(gaps(slots), layout.gaps, strict=True))
    ]
    places |= {marker.key: 2 * marker.segment.first for marker in markers}
    if layout.receipt:
        places[NOTES] = places[markers[-1].key] if markers else newest
        markers.append(showing(state, NOTES, RECEIPT, blank(-1, -1), layout.receipt))
    return sorted(markers + slots, key=lambda slot: places[slot.key])


def _with_notes(state: State, layout: Layout, slots: list[Slot]) -> list[Slot]:
    """The first note follows the system messages and the task that open the view. This turn's recall stays in place."""
    openings = set(layout.openings)
    view = [state.slot(s.key, OPENING, s.segment, s.segment.brief) if s.key in openings else s for s in slots]
    view = [state.whole(slot.segment, bare=True) if slot.key in layout.whole else slot for slot in view]

    def first(wanted: Callable[[Slot], object]) -> int:
        return next((place for place, slot in enumerate(view) if wanted(slot)), len(view))

    if state.carried:
        at = first(lambda slot: slot.key >= state.carried_before)
        view[at:at] = state.carried
    for place, note in enumerate(layout.notes):
        if note.after is None:
            at, kind = first(lambda slot: not slot.segment.traits & SYSTEM), RECEIPT
            at += at + 1 < len(view) and view[at].key == state.task != state.newest
        else:
            at, kind = [slot.key for slot in view].index(note.after) + 1, ANNOTATION
        view.insert(at, showing(state, NOTES - place, kind, blank(-1, -1), note.text))
    return view


def is_of_a_recall(slot: Slot) -> bool:
    """Whether a slot is a recalled copy, or one of the notes around such copies."""
    return slot.key < NOTES and slot.kind in (RECALL_START, RECALL_END, OPENING, COPY, RENAMED)


def showing(state: State, key: int, kind: int, segment: Segment, piece: Piece) -> Slot:
    """A slot for a piece of evidence that the state may not hold yet."""
    slot = state.slot(key, kind, segment, piece.tokens)
    return slot._replace(piece=piece.n, identity=slot.identity + b64decode(piece.commitment))


def evidence_digest(state: State, removed: Iterable[Slot], queries: Iterable[int], reason: Piece | None) -> str:
    """Commits to what a prune removed, the queries that it scored for, and its justification."""
    digest = hashlib.sha256()
    for slot in removed:
        digest.update(slot.identity)
    for query in queries:
        if query >= 0:
            digest.update(state.commitment(state.history[query].piece))
    if reason:
        digest.update(b64decode(reason.commitment))
    return b64(digest.digest())
