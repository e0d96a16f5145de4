"""Which of a message's links to earlier ones cannot be found again after an erasure."""

from collections.abc import Collection, Iterable
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain.apply_message import RESULTS_PER_MESSAGE
from provenance_es.domain.history import RULE
from provenance_es.verifier.stored_texts import StoredTexts


def excused_links(
    texts: StoredTexts, event: ev.Appended, again: ev.Appended, cut_off: Collection[int]
) -> dict[str, Any]:
    """The recorded links to earlier messages that erased text can account for.

    `again` is the message as read now. `cut_off` holds the first copies of messages whose segment lost its start.
    """
    state = texts.state

    def erased(numbers: Iterable[int | None]) -> bool:
        earlier = (n for n in numbers if n is not None and 0 <= n < event.number)
        return not all(texts.readable(state.history.segment(n).numbers) for n in earlier)

    latest = -1 if event.same is None else min(state.latest.get(event.same, event.same), event.number - 1)
    copies = (n for n in range(latest, -1, -1) if state.history[n].same == event.same)
    rules = (key for key, slot in state.slots.items() if slot.segment.rank >= RULE)
    calls = (outcome.call // RESULTS_PER_MESSAGE for outcome in event.outcomes + again.outcomes)
    excused = {
        # Had any copy survived, replay would have found it.
        "same": again.same in cut_off or (again.same is None and erased(copies)),
        # Only so many rules are compared, and an erased one may have taken the place of the one found now.
        "revises": erased(rules if event.revises is None and again.revises is not None else [event.revises]),
        "clash": erased([event.clash, again.clash]),
        "outcomes": erased(calls),
    }
    return {link: getattr(event, link) for link, is_excused in excused.items() if is_excused}
