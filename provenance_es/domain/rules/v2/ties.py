"""Which segments a segment would mislead without. A view holds it only together with them."""

from collections.abc import Sequence

from provenance_es.domain import history as h
from provenance_es.domain.history import Segment, is_prose
from provenance_es.domain.state import REPAIRED, Slot, State

# A message that has come this often, with only its numbers and ids changed, is a template.
MANY = 8
# The smallest excerpt; what an excerpt may spend on marking its cuts; and the size of a question that a "yes" answers.
SMALLEST = 24
_CUTS = 16
_ASKED = 96
# A segment with the tokens that it is given.
Need = tuple[Slot, int]


def least(slot: Slot) -> int:
    """The smallest form of a segment: an answer's opening sentence, or a call with the first line of its result."""
    segment = slot.segment
    if slot.key < 0 or not segment.brief:
        return slot.tokens
    repairs = max(0, slot.tokens - segment.tokens + segment.thinking) + _CUTS if slot.kind == REPAIRED else 0
    return min(slot.tokens, segment.brief + repairs)


def with_words(slot: Slot, most: int = 2**62) -> int:
    """The size at which a segment holds the person's words, or `most` tokens of them, and little else."""
    segment = slot.segment
    around = least(slot) if segment.traits & h.FROM_TOOL else 0
    return min(slot.tokens, max(least(slot), min(segment.words, most) + around + _CUTS))


def is_template(state: State, segment: Segment) -> bool:
    return state.recurrences.get(segment.like, 0) >= MANY


def is_request(state: State, segment: Segment) -> bool:
    """Whether the person says something of substance in it."""
    own = segment.traits & (h.PRESUMED | h.USER) == h.PRESUMED | h.USER
    return own and segment.rank > h.ACKNOWLEDGEMENT and not is_template(state, segment)


def outdating(state: State, key: int) -> list[int]:
    """What lifted a rule, wrote to a path that was read, or gave a later result of the same call."""
    return [later for later in state.outdated.get(key, ()) if state.known(later)]


class Ties:
    """An exchange runs from a request to its answer, which is the next message of the assistant that calls nothing."""

    def __init__(self, state: State, slots: Sequence[Slot]) -> None:
        self._state = state
        self.slots = {slot.key: slot for slot in slots}
        spoken = [slot for slot in slots if slot.key >= 0]
        self._compacted = max((slot.key for slot in spoken if slot.segment.traits & h.COMPACTS), default=0)
        self.requests = [slot for slot in spoken if is_request(state, slot.segment)]
        asking = {slot.key for slot in self.requests}
        # For each segment, the request before it, and the next answer or request of its own exchange.
        self._request: dict[int, Slot] = {}
        self._sequel: dict[int, Slot] = {}
        request = sequel = None
        for slot in spoken:
            if request:
                self._request[slot.key] = request
            request = slot if slot.key in asking else request
        for slot in reversed(spoken):
            if sequel and sequel.segment.exchange == slot.segment.exchange:
                self._sequel[slot.key] = sequel
            sequel = slot if slot.key in asking or is_prose(slot.segment) else sequel

    def in_flight(self) -> list[Slot]:
        """The person's last request, and those before it that no answer separates from it. The newest is first."""
        return [slot for slot in reversed(self.requests) if slot.segment.exchange == self.requests[-1].segment.exchange]

    def before(self, slot: Slot) -> Slot | None:
        return self.slots.get(self._state.key(slot.segment.prev)) if slot.segment.prev >= 0 else None

    def is_compacted(self, slot: Slot) -> bool:
        """Whether the provider's own summary stands for it. It never does for what is protected, or was recalled."""
        state, traits = self._state, slot.segment.traits
        if not 0 <= slot.key < self._compacted or slot.key in state.restored or slot.key in state.cited:
            return False
        return bool(traits & h.COMPACTS) or not traits & (h.PRESUMED | h.NEGATIVE | h.STANDING | h.LATE)

    def essential(self, slot: Slot) -> list[Need] | None:
        """What it would be false without, or None if some of that has left."""
        later = [self.slots.get(key) for key in outdating(self._state, slot.key)]
        needs = [
            (each, with_words(each) if each.segment.traits & h.PRESUMED else least(each)) for each in later if each
        ]
        if len(needs) < len(later) or self.is_compacted(slot):
            return None
        calls = (self.slots.get(key) for key in self._state.needs.get(slot.key, ()))
        needs += ((each, least(each)) for each in calls if each)
        # A "yes" must never read as consent to something else.
        if slot.segment.traits & h.REPLY and (asked := self.before(slot)):
            needs.append((asked, min(asked.tokens, max(_ASKED, least(asked)))))
        return needs

    def frame(self, slot: Slot) -> list[Need]:
        """What shows a request as answered, and a step or an answer as part of its exchange."""
        segment, around = slot.segment, []
        if segment.traits & (h.ASSISTANT | h.TOOL) and not is_request(self._state, segment):
            around.append(self._request.get(slot.key))
        if segment.traits & (h.PRESUMED | h.FROM_TOOL) and not is_prose(segment):
            around.append(self._sequel.get(slot.key))
        return [(each, least(each)) for each in around if each]
