"""Decides what a prune keeps. Each rule is one method, and `plan` lists them in the order of their claims."""

from collections.abc import Iterable, Mapping

from provenance_es.domain import history as h
from provenance_es.domain.events import Reason
from provenance_es.domain.history import is_prose
from provenance_es.domain.policy import part
from provenance_es.domain.rules.v1.cut import ranked
from provenance_es.domain.rules.v2.packer import Packer
from provenance_es.domain.rules.v2.ties import SMALLEST, Ties, is_template, least, outdating, with_words
from provenance_es.domain.scene import Plan, Scene
from provenance_es.domain.state import SUMMARY, Slot, State

_EXCHANGES = 3
# What a rule's rank loses once a later rule has changed it.
_CHANGED = 10
# The score from which a step is work in hand, and the percentage of the room above the low-water mark that it may take.
_IN_HAND, _STRETCH = 3000, 20
# What a result that is not kept whole is given, beyond its smallest form.
_PIECE = 100
# The part of the room that older copies of a rule which keeps recurring may take.
_TEMPLATES = 0.15
# The part that the openings of the answers to rules and statements may take beyond their share.
_ANSWERS = 0.05


def plan(state: State, scene: Scene, scores: Mapping[int, int], marker: int) -> Plan:
    """`marker` is the price of the shortest note, which every pruned view has room for."""
    planner = _Planner(state, scene, scores, marker)
    needed = state.frame.tokens + planner.packer.used
    if needed > state.budget:
        return Plan({}, (), 0, needed)
    planner.keep_the_request_in_flight()
    planner.keep_what_leads_up_to_it()
    planner.keep_what_was_recalled()
    planner.keep_working_state()
    planner.keep_rules_and_facts()
    planner.keep_failures()
    planner.keep_the_newest_whole()
    planner.keep_grounds()
    planner.keep_the_result_to_act_on()
    planner.keep_the_last_exchanges()
    planner.keep_by_score()
    kept = planner.packer.kept
    removed = tuple((slot.key, planner.reason(slot)) for slot in scene.slots if kept.get(slot.key, -1) < slot.tokens)
    return Plan(kept, removed, state.budget - state.frame.tokens - planner.packer.used + marker, needed)


def is_standing(state: State, slot: Slot) -> bool:
    """Whether a segment holds working state that nothing has replaced."""
    rows = (state.history[n] for n in slot.segment.numbers) if slot.segment.traits & h.STANDING else ()
    return any(row.traits & h.STANDING and not state.known(state.replaced.get(row.last, -1)) for row in rows)


class _Planner:
    """`top` is the most that the view may take, and `low_water` what a prune cuts to if it can.

    What is only worth having stops `halfway` between the two, so that prunes stay far apart.
    """

    def __init__(self, state: State, scene: Scene, scores: Mapping[int, int], marker: int) -> None:
        self.state, self.scene, self.scores, self.shares = state, scene, scores, state.policy.shares
        self.ties = ties = Ties(state, scene.slots)
        self.packer = packer = Packer(state, ties, marker)
        for key in sorted(state.pins & ties.slots.keys()):
            packer.force(ties.slots[key], ties.slots[key].tokens)
        base, newest = packer.used, ties.slots[max(ties.slots)]
        packer.force(newest, min(newest.tokens, SMALLEST))
        packer.used += sum(slot.tokens for slot in state.carried)
        self.top = max(state.budget - state.frame.tokens - max(state.receipt_room - marker, 0), packer.used)
        self.room = self.top - base
        self.low_water = base + part(state.policy.low_water, self.room)
        self.halfway = (self.low_water + self.top) // 2
        self.newest = self._to_be_answered(newest)
        self.rest = [slot for slot in scene.slots if slot.key not in state.pins and slot is not self.newest]
        self._last_same = {slot.segment.same: slot.key for slot in scene.slots}
        self._last_like = {slot.segment.like: slot.key for slot in scene.slots}
        self._light: set[int] = set()
        self._lasting, self._finished = self._persons_words()

    def _to_be_answered(self, newest: Slot) -> Slot:
        """A system message or a reminder at the end does not take the place of what the model must answer."""
        last = newest
        while last.segment.traits & (h.SYSTEM | h.INJECTED) and not last.segment.traits & (h.FROM_TOOL | h.PRESUMED):
            if not (before := self.ties.before(last)) or before.segment.turn < last.segment.turn:
                break
            self.packer.take(last, min(last.tokens, part(self.shares.newest, self.top)), self.top, framed=False)
            last = before
        return last if self.packer.take(last, min(last.tokens, SMALLEST), self.top, framed=False) else newest

    def _within(self, share: float) -> int:
        return min(self.top, self.packer.used + part(share, self.room))

    def _is_old_copy(self, slot: Slot) -> bool:
        segment = slot.segment
        recurs = segment.traits & (h.INJECTED | h.SYSTEM) or is_template(self.state, segment)
        return bool(recurs) and slot.key >= 0 and self._last_like[segment.like] != slot.key

    def _is_duplicate(self, slot: Slot) -> bool:
        return slot.key >= 0 and self._last_same[slot.segment.same] != slot.key

    def _take_in_part(self, slot: Slot, size: int, limit: int) -> None:
        if self.packer.take(slot, least(slot), limit):
            self.packer.grow(slot, size, limit)

    def _take_if_need_be_alone(self, slot: Slot, size: int, limit: int) -> bool:
        """With its exchange if that fits too."""
        return self.packer.take(slot, size, limit) or self.packer.take(slot, size, limit, framed=False)

    def keep_the_request_in_flight(self) -> None:
        """With the newest segment, as an excerpt if it is large, and with what the two are tied to."""
        packer, newest, limit = self.packer, self.newest, self._within(self.shares.presumed)
        requests = self.ties.in_flight()
        if requests and packer.used + least(requests[0]) <= self.top:
            packer.force(requests[0], least(requests[0]))
        packer.grow(newest, max(least(newest), min(newest.tokens, part(self.shares.newest, self.room))), self.top)
        for slot in (newest, *requests[:1]):
            for needed, size in (*(self.ties.essential(slot) or ()), *self.ties.frame(slot)):
                packer.take(needed, size, self.top, framed=False)
        limit = max(limit, self._within(self.shares.newest))
        for slot in requests:
            self._take_in_part(slot, with_words(slot), limit)

    def keep_what_leads_up_to_it(self) -> None:
        """This turn's notes, and what the person's words follow: a result that is yet unseen, or an answer."""
        packer = self.packer
        for slot in (slot for slot in reversed(self.rest) if slot.segment.traits & h.ONCE):
            if packer.take(slot, least(slot), self.top, framed=False):
                packer.grow(slot, slot.tokens, self._within(self.shares.presumed))
        before = self.ties.before(self.newest) if self.newest.segment.traits & h.PRESUMED else None
        if before and before.segment.traits & h.FROM_TOOL and before.segment.turn == self.state.turn:
            self._take_in_part(before, before.tokens, self._within(self.shares.newest))
        elif before and is_prose(before.segment):
            limit = self._within(self.shares.recent / 4)
            packer.take(before, before.tokens, self._within(self.shares.recent), framed=False)
            if packer.take(before, least(before), limit, framed=False):
                packer.grow(before, before.tokens, limit)

    def keep_what_was_recalled(self) -> None:
        for slot in ranked((slot for slot in self.rest if slot.key in self.scene.recalled), self.scores):
            if slot.segment.rank >= h.STATEMENT:
                self.packer.take(slot, slot.tokens, self.top, framed=False)
            else:
                self._take_if_need_be_alone(slot, slot.tokens, self.top)

    def keep_working_state(self) -> None:
        """All of it in its smallest form first, and then the smaller parts whole."""
        standing = [slot for slot in reversed(self.rest) if is_standing(self.state, slot)]
        limit = self._within(self.shares.state)
        kept = [slot for slot in standing if self.packer.take(slot, least(slot), limit)]
        for slot in sorted(kept, key=lambda slot: slot.tokens):
            self.packer.grow(slot, slot.tokens, limit)

    def _rank(self, slot: Slot) -> tuple[int, int]:
        """A rule that was brought back lately stays. One gives way sooner once a later one has changed it."""
        rank = h.TASK if slot.key in self.state.restored else slot.segment.rank
        return rank - _CHANGED * (
            rank < h.TASK and any(self.state.history.traits(key) & h.CUED for key in outdating(self.state, slot.key))
        ), slot.key

    def _persons_words(self) -> tuple[list[Slot], list[Slot]]:
        """Rules and statements, which last; and questions and one-off requests. The best of each come first."""
        found = (
            slot
            for slot in self.rest
            if slot.segment.traits & h.PRESUMED
            and slot.segment.rank > h.ACKNOWLEDGEMENT
            and not (self._is_duplicate(slot) or self._is_old_copy(slot))
        )
        lasting, finished = list[Slot](), list[Slot]()
        for slot in sorted(found, key=self._rank, reverse=True):
            (lasting if slot.segment.rank >= h.STATEMENT or slot.segment.traits & h.CUED else finished).append(slot)
        return lasting, finished

    def keep_rules_and_facts(self) -> None:
        """First each of them, a long one as an excerpt; then long ones whole; then the openings of their answers."""
        packer, limit = self.packer, self._within(self.shares.presumed)
        share, longest = limit, max(part(self.shares.presumed, self.room) // 5, SMALLEST)
        words = [s for s in self._lasting if packer.take(s, with_words(s, longest), limit, framed=False)]
        for slot in words:
            if slot.segment.rank >= h.STATEMENT and slot.segment.words <= 2 * longest:
                packer.take(slot, with_words(slot), limit, framed=False)
        copies = (slot for slot in reversed(self.rest) if slot.segment.traits & h.CUED and self._is_old_copy(slot))
        limit = min(limit, self._within(_TEMPLATES))
        words += (s for s in copies if not self._is_duplicate(s) and packer.take(s, s.tokens, limit, framed=False))
        limit = max(share, self._within(_ANSWERS))
        for slot in sorted(words, key=lambda slot: slot.key, reverse=True):
            packer.take(slot, 0, limit)

    def keep_failures(self) -> None:
        """The last copy of each, newest first, as an excerpt if it is long."""
        limit, seen = self._within(self.shares.negative), set[int]()
        longest = (limit - self.packer.used) // 3
        for slot in reversed(self.scene.slots):
            failures = self.state.negatives(slot.segment)
            if not seen.issuperset(failures):
                size = min(slot.tokens, max(longest, least(slot) + SMALLEST))
                if self._take_if_need_be_alone(slot, size, limit):
                    seen.update(failures)

    def keep_the_newest_whole(self) -> None:
        newest = self.newest
        if self.packer.used + newest.tokens - self.packer.kept[newest.key] <= self.top or newest.segment.words:
            self.packer.grow(newest, newest.tokens, self.top)
        self.packer.media_percent = 50

    def keep_grounds(self) -> None:
        """Summaries, what decisions cite, and the assistant's commitments. They may pass the low-water mark."""
        packer = self.packer
        for slot in ranked((s for s in self.rest if s.key in self.scene.cited or s.kind == SUMMARY), self.scores):
            limit = max(self.halfway, self._within(self.shares.negative))
            self._take_if_need_be_alone(slot, slot.tokens, limit)
        limit = min(self._within(self.shares.negative), self.halfway)
        for slot in reversed(self.rest):
            if (
                slot.segment.traits & h.COMMITMENT
                and not self._is_duplicate(slot)
                and self.state.policy.costs.commitment >= 100
            ):
                packer.take(slot, min(slot.tokens, least(slot) + _PIECE), limit)

    def keep_the_result_to_act_on(self) -> None:
        """The step after the person's words mostly acts on one earlier result, which is worth an early next prune."""
        steps = (slot for slot in self.rest if slot.segment.traits & h.FROM_TOOL and self.scores[slot.key] > 0)
        for slot in ranked(steps, self.scores)[:1] if self.newest.segment.traits & h.PRESUMED else ():
            self._take_if_need_be_alone(slot, slot.tokens, self.top)

    def keep_the_last_exchanges(self) -> None:
        """What the two parties last said to each other, without the steps between."""
        limit, answers = self._within(self.shares.recent), 0
        for slot in reversed(self.rest):
            answer = is_prose(slot.segment)
            answers += answer
            if answers > _EXCHANGES:
                break
            limit = min(limit, self.halfway) if answers > 1 else limit
            if answer or (slot.segment.traits & h.PRESUMED and not self._is_old_copy(slot)):
                size = slot.tokens if answer else with_words(slot)
                if not self.packer.take(slot, size, limit) and answers <= 1:
                    self._take_in_part(slot, size, limit)

    def _keep_finished_requests(self, limit: int) -> None:
        """The shorter first, and none while a rule or a statement has had to go."""
        if all(slot.key in self.packer.kept for slot in self._lasting):
            for slot in sorted(self._finished, key=lambda slot: with_words(slot).bit_length()):
                self.packer.take(slot, with_words(slot, _PIECE), limit)

    def keep_by_score(self) -> None:
        """The best steps whole and pieces of the next; then requests that were answered, and whatever else fits."""
        packer = self.packer
        self._keep_finished_requests(min(self._within(self.shares.finished), self.halfway))
        in_a_loop = not self.newest.segment.traits & h.PRESUMED
        limit = max(self.low_water, self._within(self.shares.scored) if in_a_loop else 0)
        wanted = self._above_the_floor(
            slot
            for slot in self.rest
            if packer.kept.get(slot.key, -1) < slot.tokens
            and self.scores[slot.key] > 0
            and not (self._is_duplicate(slot) or self._is_old_copy(slot) or slot.segment.traits & h.ONCE)
        )
        steps = [slot for slot in wanted if slot.segment.traits & h.FROM_TOOL]
        self._keep_the_work_in_hand(steps)
        for slot in wanted if steps else ():
            packer.take(slot, slot.tokens, limit)
        for slot in steps:
            packer.take(slot, min(slot.tokens, least(slot) + _PIECE), limit)
        # In a plain chat they have all of the person's share. This turn's copies are gone by the next prune.
        copies = sum(slot.tokens for slot in self.state.carried)
        share = min(self.top, self.top - self.room + part(self.shares.presumed, self.room) + copies)
        self._keep_finished_requests(self.low_water if steps else max(self.low_water, share))
        for slot in wanted:
            packer.take(slot, slot.tokens, limit)
        for slot in (slot for slot in steps if slot.key in packer.kept):
            packer.grow(slot, slot.tokens, limit)

    def _keep_the_work_in_hand(self, steps: list[Slot]) -> None:
        """Steps on the files that the agent is working on may pass the low-water mark."""
        limit = self.low_water + (self.top - self.low_water) * _STRETCH // 100
        in_hand = [slot for slot in steps if self.scores[slot.key] >= _IN_HAND]
        for slot in in_hand:
            self.packer.take(slot, slot.tokens, limit)
        for slot in in_hand:
            self._take_in_part(slot, slot.tokens, limit)

    def _above_the_floor(self, slots: Iterable[Slot]) -> list[Slot]:
        """By score. Each has at least the policy's floor of the total down to itself, so a second pass agrees."""
        floor, total, found = part(self.state.policy.floor, 1000), 0, []
        for slot in ranked(slots, self.scores):
            score = self.scores[slot.key]
            if score * 1000 < floor * (total + score):
                self._light.add(slot.key)
            else:
                found.append(slot)
                total += score
        return found

    def reason(self, slot: Slot) -> Reason:
        if slot.key in self.packer.kept:
            return "size"
        if self._is_duplicate(slot) or (self._is_old_copy(slot) and not slot.segment.traits & h.CUED):
            return "duplicate"
        if slot.segment.traits & h.PRESUMED or self.state.negatives(slot.segment) or is_standing(self.state, slot):
            return "share"
        return "floor" if slot.key in self._light else "outdated" if outdating(self.state, slot.key) else "score"
