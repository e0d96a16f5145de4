"""The stable cut: a walk down a ranking that keeps whatever fits."""

from collections.abc import Iterable, Mapping

from provenance_es.domain.history import FROM_TOOL
from provenance_es.domain.state import Slot


class Packer:
    """What is kept so far, and what it costs with a marker in every gap.

    A segment's price depends only on what is already kept, never on what is still to be judged. So a
    second walk over the survivors meets the same prices, and keeps them all.
    """

    def __init__(self, tip: int, marker: int) -> None:
        self.kept: dict[int, int] = {}
        self.used = self._marker = marker
        self._lasts = {-1}
        self._prevs = {tip}

    def price(self, slot: Slot, size: int) -> int:
        if slot.key < 0 or slot.key in self.kept:
            return size - self.kept.get(slot.key, 0)
        segment = slot.segment
        new_gaps = (segment.prev not in self._lasts) + (segment.last not in self._prevs) - 1
        return size + self._marker * new_gaps

    def take(self, slot: Slot, size: int, limit: int) -> bool:
        """Keeps a segment at a size, unless that would take the total past the limit."""
        if self.kept.get(slot.key, -1) >= size:
            return True
        used = self.used + self.price(slot, size)
        if used > limit:
            return False
        self.used, self.kept[slot.key] = used, size
        if slot.key >= 0:
            self._lasts.add(slot.segment.last)
            self._prevs.add(slot.segment.prev)
        return True

    def grow(self, slot: Slot, size: int, limit: int) -> None:
        """Gives a kept segment as much of a size as fits."""
        self.take(slot, min(size, self.kept[slot.key] + limit - self.used), limit)


def ranked(slots: Iterable[Slot], scores: Mapping[int, int]) -> list[Slot]:
    """By score, and the newer first among equals."""
    return sorted(slots, key=lambda slot: (scores[slot.key], slot.key), reverse=True)


def cut(
    packer: Packer, slots: Iterable[Slot], scores: Mapping[int, int], limit: int, floor: int, stretch: int = 0
) -> set[int]:
    """Keeps each segment that fits and has at least `floor` thousandths of the kept total.

    Scores only fall along the walk, so every survivor meets the floor against the final total. The best tool
    result that fits under `stretch` may pass the limit. Returns the segments that were dropped for their weight.
    """
    total, light = sum(scores.get(key, 0) for key in packer.kept), set()
    for slot in ranked(slots, scores):
        score, from_tool = scores[slot.key], slot.segment.traits & FROM_TOOL
        more = 0 if slot.key in packer.kept else score
        if score * 1000 < floor * (total + more):
            light.add(slot.key)
        elif packer.take(slot, slot.tokens, max(limit, stretch) if from_tool else limit):
            total, stretch = total + more, 0 if from_tool else stretch
    return light
