"""Adds up what a prune keeps. A segment is taken together with all that it is tied to, or not at all."""

from provenance_es.domain import history as h
from provenance_es.domain.rules.v2.ties import Ties
from provenance_es.domain.state import COPY, RENAMED, REPAIRED, Slot, State

# The most images that an excerpt keeps, and their most kilobytes. It keeps only the person's, or the newest message's.
EXCERPT_IMAGES, EXCERPT_KILOBYTES = 2, 2000
_LARGEST_GROUP = 64


def media_of(state: State, slot: Slot, size: int) -> tuple[int, int]:
    """The most images, and kilobytes of them, that a slot holds at a size."""
    segment = slot.segment
    if size >= slot.tokens and slot.kind in (*range(REPAIRED + 1), COPY, RENAMED):
        return segment.images, segment.kilobytes
    if segment.traits & h.PRESUMED or slot.key == state.newest:
        return min(segment.images, EXCERPT_IMAGES), min(segment.kilobytes, EXCERPT_KILOBYTES)
    return 0, 0


class Packer:
    def __init__(self, state: State, ties: Ties, used: int) -> None:
        self._state, self._ties = state, ties
        self.kept: dict[int, int] = {}
        self.used = used
        self.images = sum(slot.segment.images for slot in state.carried)
        self.kilobytes = sum(slot.segment.kilobytes for slot in state.carried)
        # The percentage of the limits on media that may be filled.
        self.media_percent = 100
        self._framed: set[int] = set()

    def force(self, slot: Slot, size: int) -> None:
        """Keeps a segment whatever it costs, and whatever it is tied to."""
        self._add({slot.key: max(size, self.kept.get(slot.key, 0))})

    def take(self, slot: Slot, size: int, limit: int, framed: bool = True) -> bool:
        """Keeps a segment at a size, unless that takes the total past the limit. `framed` brings its exchange."""
        group = self._group(slot, size, framed, limit - self.used)
        if group is None or (self._state.has_media and not self._media_fits(group)):
            return False
        self._add(group)
        self._framed.update(group if framed else ())
        return True

    def grow(self, slot: Slot, size: int, limit: int) -> None:
        """Gives a kept segment as much of a size as fits. One with too many images is left a token short."""
        now = self.kept[slot.key]
        size = min(size, now + limit - self.used)
        for each in (size, min(size, slot.tokens - 1)):
            if each > now and self._media_fits({slot.key: each}):
                self._add({slot.key: each})
                return

    def _group(self, slot: Slot, size: int, framed: bool, room: int) -> dict[int, int] | None:
        group: dict[int, int] = {}
        waiting, cost = [(slot, size)], 0
        while waiting:
            slot, size = waiting.pop()
            key, met = slot.key, slot.key in group
            had = group.get(key, self.kept.get(key, 0))
            group[key], cost = max(had, size), cost + max(0, size - had)
            if cost > max(room, 0) or len(group) > _LARGEST_GROUP:
                return None
            if not met and key not in self.kept:
                if (needs := self._ties.essential(slot)) is None:
                    return None
                waiting += needs
            if not met and framed and key not in self._framed:
                waiting += self._ties.frame(slot)
        return group

    def _more_media(self, group: dict[int, int]) -> tuple[int, int]:
        images = kilobytes = 0
        for key, size in group.items() if self._state.has_media else ():
            new = media_of(self._state, self._ties.slots[key], size)
            old = media_of(self._state, self._ties.slots[key], self.kept[key]) if key in self.kept else (0, 0)
            images, kilobytes = images + new[0] - old[0], kilobytes + new[1] - old[1]
        return images, kilobytes

    def _media_fits(self, group: dict[int, int]) -> bool:
        (images, kilobytes), limits, percent = self._more_media(group), self._state.policy.limits, self.media_percent
        return not images or (
            100 * (self.images + images) <= percent * limits.images
            and self.kilobytes + kilobytes <= 10 * percent * limits.megabytes
        )

    def _add(self, group: dict[int, int]) -> None:
        images, kilobytes = self._more_media(group)
        self.images, self.kilobytes = self.images + images, self.kilobytes + kilobytes
        for key, size in group.items():
            self.used += size - self.kept.get(key, 0)
            self.kept[key] = size
