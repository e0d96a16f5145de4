"""Decides what a prune keeps: pins, the newest segment, the protected classes, and then the stable cut."""

from collections.abc import Mapping, Sequence

from provenance_es.domain import history as h
from provenance_es.domain.events import Reason
from provenance_es.domain.policy import Door, part
from provenance_es.domain.rules.v1.cut import Packer, cut, ranked
from provenance_es.domain.scene import Plan, Scene
from provenance_es.domain.state import SUMMARY, Slot, State

# The smallest excerpt, and what an excerpt may spend beside the user's words that it keeps.
SMALLEST = 24
WRAPPING = 96
_ONE_RECEIPT = 48


def plan(state: State, scene: Scene, scores: Mapping[int, int], marker: int) -> Plan:
    policy, shares = state.policy, state.policy.shares
    slots = {slot.key: slot for slot in scene.slots}
    newest = slots[max(slots)]
    packer = Packer(newest.segment.last, marker)
    for key in state.pins & slots.keys():
        packer.take(slots[key], slots[key].tokens, 2**62)
    base = packer.used
    packer.take(newest, min(newest.tokens, SMALLEST), 2**62)
    needed, ceiling = state.frame.tokens + packer.used, policy.budget - state.frame.tokens
    if packer.used > ceiling:
        return Plan({}, (), 0, needed)
    top = max(ceiling - state.receipt_room, packer.used)
    room = top - base
    # A system message at the end, such as a reminder, does not take the place of what the model must answer.
    last = newest
    while last.key in state.pins and last.segment.traits & h.SYSTEM and (before := _before(state, slots, last)):
        last = before
    if packer.take(last, min(last.tokens, SMALLEST), top):
        newest = last

    def within(share: float) -> int:
        return min(top, packer.used + part(share, room))

    newest_size = min(newest.tokens, part(shares.newest, room))
    from_user = newest.segment.traits & h.PRESUMED
    if from_user:
        packer.grow(newest, newest_size, top)
    if state.answered(newest.segment) in slots:
        answered = slots[state.answered(newest.segment)]
        packer.take(answered, answered.tokens, within(shares.newest))
    rest = [slot for slot in scene.slots if slot.key not in state.pins and slot is not newest]
    copies = {slot.segment.same: slot.key for slot in scene.slots}
    mark, limit = base + part(policy.low_water, room), within(shares.presumed)
    # An older "yes" keeps what it answers, but that never holds the view above the mark.
    for slot in _keep_user_words(state, packer, slots, rest, copies, limit):
        if (key := state.answered(slot.segment)) in slots:
            packer.take(slots[key], slots[key].tokens, min(limit, mark))
    for slot in ranked((slot for slot in rest if slot.key in scene.recalled), scores):
        packer.take(slot, slot.tokens, top)
    packer.grow(newest, newest_size, top)
    _keep_negatives(state, packer, scene.slots, within(shares.negative))
    if not packer.take(newest, newest.tokens, top) and from_user:
        packer.grow(newest, newest.tokens, top)

    def is_duplicate(slot: Slot) -> bool:
        return slot.key >= 0 and slot.key not in packer.kept and copies[slot.segment.same] in packer.kept

    for slot in ranked((slot for slot in rest if slot.key in scene.cited or slot.kind == SUMMARY), scores):
        packer.take(slot, slot.tokens, max(mark, min(packer.used + slot.tokens, (mark + top) // 2)))
    if from_user and (before := _before(state, slots, newest)):
        limit = within(shares.newest)
        if not packer.take(before, before.tokens, limit) and packer.take(before, min(before.tokens, WRAPPING), limit):
            packer.grow(before, before.tokens, limit)
    scored = [
        slot
        for slot in rest
        if packer.kept.get(slot.key, -1) < slot.tokens
        and not (slot.tokens > marker and is_duplicate(slot))
        and not _outlives_revision(state, slot, slots, copies, packer.kept)
    ]
    # The step after the user's words mostly acts on one earlier result, which is worth an early next prune.
    limit, stretch = (mark, top) if from_user else (max(mark, within(shares.scored)), 0)
    light = cut(packer, scored, scores, limit, part(policy.floor, 1000), stretch)

    def reason(slot: Slot) -> Reason:
        if slot.key in packer.kept:
            return "size"
        if is_duplicate(slot):
            return "duplicate"
        if slot.segment.traits & h.PRESUMED or state.negatives(slot.segment):
            return "share"
        return "floor" if slot.key in light else "score"

    removed = tuple((slot.key, reason(slot)) for slot in scene.slots if packer.kept.get(slot.key, -1) < slot.tokens)
    # Some of the room for receipts is left to those of calls that are repeated before the next prune.
    later = min(state.receipt_room // 2, 2 * _ONE_RECEIPT)
    receipt = min(ceiling - packer.used, max(state.receipt_room - later, _ONE_RECEIPT))
    return Plan(packer.kept, removed, receipt, needed)


def _before(state: State, slots: Mapping[int, Slot], slot: Slot) -> Slot | None:
    return slots.get(state.key(slot.segment.prev)) if slot.segment.prev >= 0 else None


def _standing(state: State, slot: Slot) -> int:
    """A rule gives way sooner once a later rule has been about the same thing."""
    rank, later = slot.segment.rank, state.revised.get(slot.key)
    return rank - 10 if later is not None and rank < h.TASK and state.history[later].traits & h.CUED else rank


def _outlives_revision(
    state: State, slot: Slot, slots: Mapping[int, Slot], copies: Mapping[int, int], kept: Mapping[int, int]
) -> bool:
    """A rule stays only with the later message that changed it, which ranks at least as high."""
    revision = slots.get(state.key(state.revised[slot.key])) if slot.key in state.revised else None
    return revision is not None and copies[revision.segment.same] not in kept


def _keep_user_words(
    state: State, packer: Packer, slots: Mapping[int, Slot], rest: Sequence[Slot], copies: Mapping[int, int], limit: int
) -> list[Slot]:
    """First every message, a long one as an excerpt; then long rules whole. Returns those kept, the best first."""
    longest = max((limit - packer.used) // 5, SMALLEST)
    words = [s for s in rest if s.segment.traits & h.PRESUMED and copies[s.segment.same] == s.key]
    words.sort(key=lambda slot: (_standing(state, slot), slot.key), reverse=True)
    for slot in words:
        if slot.segment.rank == h.TASK or not _outlives_revision(state, slot, slots, copies, packer.kept):
            packer.take(slot, min(slot.tokens, min(slot.segment.words, longest) + WRAPPING), limit)
    words = [slot for slot in words if slot.key in packer.kept]
    for slot in words:
        if slot.segment.rank >= h.STATEMENT:
            packer.take(slot, min(slot.tokens, slot.segment.words + WRAPPING), limit)
    return words


def _keep_negatives(state: State, packer: Packer, slots: Sequence[Slot], limit: int) -> None:
    """The last copy of each, newest first, as an excerpt if it is long."""
    longest, seen = max((limit - packer.used) // 3, WRAPPING), set[int]()
    for slot in reversed(slots):
        results = state.negatives(slot.segment)
        if results and not seen.issuperset(results) and packer.take(slot, min(slot.tokens, longest), limit):
            seen.update(results)


def doors(state: State, scene: Scene, kept: Mapping[int, int]) -> list[tuple[int, Door]]:
    """The protected text that would be lost if only `kept` remained, with those allowances."""
    lost = [slot for slot in scene.slots if kept.get(slot.key, -1) < slot.tokens]
    remaining = [slot for slot in scene.slots if slot.key in kept]
    whole = {slot.segment.same for slot in remaining if kept[slot.key] >= slot.tokens}
    results = {result for slot in remaining for result in state.negatives(slot.segment)}
    found: list[tuple[int, Door]] = []
    for slot in lost:
        segment = slot.segment
        guarded = segment.traits & h.CUED or segment.rank == h.TASK or state.policy.doors == "all"
        words_cut = kept.get(slot.key, 0) < segment.words + WRAPPING and segment.same not in whole
        if segment.traits & h.PRESUMED and guarded and words_cut:
            found.append((slot.key, "user-words"))
        if slot.key not in kept and not results.issuperset(state.negatives(segment)):
            found.append((slot.key, "negative-result"))
        if slot.key not in kept and (slot.key in scene.cited or slot.kind == SUMMARY):
            found.append((slot.key, "load-bearing"))
    return found
