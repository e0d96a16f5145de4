"""A request's conversation, read once for every window that it is compared with."""

import marshal
from collections.abc import Container
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.errors import InvalidMessageError
from provenance_es.formats import FORMATS
from provenance_es.gateway import clients
from provenance_es.gateway.dialects import Parts
from provenance_es.integrations.histories import PlainCodec
from provenance_es.integrations.mirror import Item

ACTOR = "gateway"
# Each request repeats the messages of the last. Their digests are kept by a hash that is quicker to take, with no text.
_DIGESTS: dict[int, int] = {}
_MOST_DIGESTS = 200_000


class RequestCodec(PlainCodec):
    name = ACTOR

    def owns(self, traits: int, attachment: Any) -> bool:
        """The model is shown nothing that the request did not carry, not even a pin."""
        return True


class Asked:
    """`items` are all its messages. `digests` leaves out the `lead` opening system messages, which programs reword."""

    def __init__(self, format: str, parts: Parts, owner: str) -> None:
        self.format, self.parts, self.items = format, parts, list[Item]()
        codec = RequestCodec(format)
        if len(_DIGESTS) > _MOST_DIGESTS:
            _DIGESTS.clear()
        for place, message in enumerate(parts.messages):
            # The owner is part of the key, so that a caller cannot tell from the timing what others have sent.
            quick = hash((owner, format, marshal.dumps(message, 2)))
            if (digest := _DIGESTS.get(quick)) is None:
                digest = _DIGESTS[quick] = _digest(codec, message, place)
            self.items.append(Item(message, message, digest))
        spoken = (place for place in range(len(self.items)) if self._role(place) != "system")
        self.lead = next(spoken, 0)
        self.digests = [item.digest for item in self.items[self.lead :]]
        # How many of those there are up to the end of the newest reply.
        self.answered = next((n for n in range(len(self.digests), 0, -1) if self.is_reply(n - 1)), 0)
        last = next((place for place in reversed(range(len(self.items))) if self._role(place) != "system"), -1)
        self.last = FORMATS[format].read(self.items[last].message)

    def _role(self, place: int) -> ev.Role:
        return FORMATS[self.format].read(self.items[place].message).role

    def is_reply(self, place: int) -> bool:
        return place < len(self.digests) and self._role(self.lead + place) == "assistant"

    def summary_at(self, start: int, known: Container[int | None]) -> int | None:
        """The place in `digests` of the first new message, from `start` on, that stands for a compacted history."""
        for place, item in enumerate(self.items[self.lead + start :], start):
            if item.digest not in known and (
                item.message.get("type") == "compaction" or clients.is_summary(FORMATS[self.format].read(item.message))
            ):
                return place
        return None


def _digest(codec: RequestCodec, message: Any, place: int) -> int:
    try:
        if not isinstance(message, dict):
            raise InvalidMessageError(f"expected an object, not {type(message).__name__}")
        return codec.digest(message)
    except InvalidMessageError as error:
        raise InvalidMessageError(f"message {place} after the system prompt is not {codec.format}: {error}") from None
