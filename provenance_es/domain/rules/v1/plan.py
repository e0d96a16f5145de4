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
# No limit: pins and a stub of the newest segment are counted whatever they cost.
_ANY = 2**62


def plan(state: State, scene: Scene, scores: Mapping[int, int], marker: int) -> Plan:
    """Each phase keeps what it can of what the phases before it left room for, so their order is the priority."""
    slots = {slot.key: slot for slot in scene.slots}
    packer = Packer(slots[max(slots)].segment.last, marker)
    pinned = _keep_what_every_view_holds(state, packer, slots)
    needed = state.frame.tokens + packer.used
    if needed > state.policy.budget:
        return Plan({}, (), 0, needed)
    phases = _Phases(state, scene, scores, slots, packer, pinned)
    phases.keep_what_is_being_answered()
    phases.keep_user_words()
    phases.keep_recalled()
    phases.keep_newest_and_negatives()
    phases.keep_load_bearing()
    phases.keep_reply_before_user_words()
    light = phases.cut_by_score(marker)
    return Plan(packer.kept, phases.removed(light), phases.room_for_receipt(), needed)


def _keep_what_every_view_holds(state: State, packer: Packer, slots: Mapping[int, Slot]) -> int:
    """The pins, and the smallest excerpt of the last segment. Returns the tokens that the pins alone take."""
    for key in state.pins & slots.keys():
        packer.take(slots[key], slots[key].tokens, _ANY)
    pinned, last = packer.used, slots[max(slots)]
    packer.take(last, min(last.tokens, SMALLEST), _ANY)
    return pinned


def _keep_stub_of_newest(state: State, packer: Packer, slots: Mapping[int, Slot], top: int) -> Slot:
    """Returns what the model must answer. A system message at the end, such as a reminder, does not take its place."""
    last = newest = slots[max(slots)]
    while newest.key in state.pins and newest.segment.traits & h.SYSTEM and (before := _before(state, slots, newest)):
        newest = before
    return newest if packer.take(newest, min(newest.tokens, SMALLEST), top) else last


class _Phases:
    """The phases of one plan. Every limit is a total of tokens that the packer may reach."""

    def __init__(
        self,
        state: State,
        scene: Scene,
        scores: Mapping[int, int],
        slots: Mapping[int, Slot],
        packer: Packer,
        pinned: int,
    ) -> None:
        self.state, self.scene, self.scores, self.slots, self.packer = state, scene, scores, slots, packer
        self.shares = state.policy.shares
        # The budget less the system prompt and the tools; and that less the room for receipts.
        self.ceiling = state.policy.budget - state.frame.tokens
        self.top = max(self.ceiling - state.receipt_room, packer.used)
        # What the shares and the low-water mark are fractions of.
        self.room = self.top - pinned
        # The low-water mark: the size that a prune aims for, so that some turns pass before the next.
        self.low_water = pinned + part(state.policy.low_water, self.room)
        self.newest = _keep_stub_of_newest(state, packer, slots, self.top)
        self.newest_size = min(self.newest.tokens, part(self.shares.newest, self.room))
        self.from_user = bool(self.newest.segment.traits & h.PRESUMED)
        self.rest = [slot for slot in scene.slots if slot.key not in state.pins and slot is not self.newest]
        # The newest segment with each content.
        self.copies = {slot.segment.same: slot.key for slot in scene.slots}

    def _within(self, share: float) -> int:
        """The limit for a class that may add its share to what is kept so far."""
        return min(self.top, self.packer.used + part(share, self.room))

    def _is_duplicate(self, slot: Slot) -> bool:
        kept = self.packer.kept
        return slot.key >= 0 and slot.key not in kept and self.copies[slot.segment.same] in kept

    def keep_what_is_being_answered(self) -> None:
        """The user's newest words up to their share and, if they are a reply such as "yes", its question."""
        if self.from_user:
            self.packer.grow(self.newest, self.newest_size, self.top)
        if question := self.slots.get(self.state.answered(self.newest.segment)):
            self.packer.take(question, question.tokens, self._within(self.shares.newest))

    def keep_user_words(self) -> None:
        """An older "yes" keeps what it answers, but that never holds the view above the low-water mark."""
        limit = self._within(self.shares.presumed)
        for slot in _keep_user_words(self.state, self.packer, self.slots, self.rest, self.copies, limit):
            if question := self.slots.get(self.state.answered(slot.segment)):
                self.packer.take(question, question.tokens, min(limit, self.low_water))

    def keep_recalled(self) -> None:
        for slot in ranked((slot for slot in self.rest if slot.key in self.scene.recalled), self.scores):
            self.packer.take(slot, slot.tokens, self.top)

    def keep_newest_and_negatives(self) -> None:
        """The newest segment gets its share before the negative results get theirs, and the rest of itself after."""
        packer, newest = self.packer, self.newest
        packer.grow(newest, self.newest_size, self.top)
        _keep_negatives(self.state, packer, self.scene.slots, self._within(self.shares.negative))
        if not packer.take(newest, newest.tokens, self.top) and self.from_user:
            packer.grow(newest, newest.tokens, self.top)

    def keep_load_bearing(self) -> None:
        """What is cited, and summaries, may go halfway from the low-water mark to the top."""
        packer, halfway = self.packer, (self.low_water + self.top) // 2
        bearing = (slot for slot in self.rest if slot.key in self.scene.cited or slot.kind == SUMMARY)
        for slot in ranked(bearing, self.scores):
            packer.take(slot, slot.tokens, max(self.low_water, min(packer.used + slot.tokens, halfway)))

    def keep_reply_before_user_words(self) -> None:
        """Whole if it fits, and else as the largest excerpt that does."""
        if self.from_user and (reply := _before(self.state, self.slots, self.newest)):
            packer, limit = self.packer, self._within(self.shares.newest)
            if not packer.take(reply, reply.tokens, limit) and packer.take(reply, min(reply.tokens, WRAPPING), limit):
                packer.grow(reply, reply.tokens, limit)

    def cut_by_score(self, marker: int) -> set[int]:
        """Fills up to the low-water mark. Returns the segments that were dropped for scoring under the floor."""
        scored = [
            slot
            for slot in self.rest
            if self.packer.kept.get(slot.key, -1) < slot.tokens
            and not (slot.tokens > marker and self._is_duplicate(slot))
            and not _outlives_revision(self.state, slot, self.slots, self.copies, self.packer.kept)
        ]
        if self.from_user:
            # The step after the user's words mostly acts on one earlier result, which is worth an early next prune.
            limit, stretch = self.low_water, self.top
        else:
            limit, stretch = max(self.low_water, self._within(self.shares.scored)), 0
        return cut(self.packer, scored, self.scores, limit, part(self.state.policy.floor, 1000), stretch)

    def removed(self, light: set[int]) -> tuple[tuple[int, Reason], ...]:
        """Each segment that is not kept whole, and why."""
        kept = self.packer.kept

        def reason(slot: Slot) -> Reason:
            if slot.key in kept:
                return "size"
            if self._is_duplicate(slot):
                return "duplicate"
            if slot.segment.traits & h.PRESUMED or self.state.negatives(slot.segment):
                return "share"
            return "floor" if slot.key in light else "score"

        return tuple((slot.key, reason(slot)) for slot in self.scene.slots if kept.get(slot.key, -1) < slot.tokens)

    def room_for_receipt(self) -> int:
        """Some of the room for receipts is left to those of calls that are repeated before the next prune."""
        room = self.state.receipt_room
        later = min(room // 2, 2 * _ONE_RECEIPT)
        return min(self.ceiling - self.packer.used, max(room - later, _ONE_RECEIPT))


def _before(state: State, slots: Mapping[int, Slot], slot: Slot) -> Slot | None:
    return slots.get(state.key(slot.segment.prev)) if slot.segment.prev >= 0 else None


def _standing(state: State, slot: Slot) -> int:
    """A rule gives way sooner once a later rule has been about the same thing."""
    rank, later = slot.segment.rank, state.revised.get(slot.key)
    return rank - 10 if later is not None and rank < h.TASK and state.history.traits(later) & h.CUED else rank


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
