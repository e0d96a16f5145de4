"""The protected text that a prune loses, and the escalation that lists it."""

from collections.abc import Mapping

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.policy import Door
from provenance_es.domain.rules.v2.plan import is_standing
from provenance_es.domain.rules.v2.ties import with_words
from provenance_es.domain.scene import Scene
from provenance_es.domain.state import SUMMARY, State


def doors(state: State, scene: Scene, kept: Mapping[int, int]) -> list[tuple[int, Door]]:
    """What would be lost if only `kept` remained, with those allowances."""
    remaining = [slot for slot in scene.slots if slot.key in kept]
    whole = {slot.segment.same for slot in remaining if kept[slot.key] >= slot.tokens}
    failures = {failure for slot in remaining for failure in state.negatives(slot.segment)}
    found: list[tuple[int, Door]] = []
    for slot in (slot for slot in scene.slots if kept.get(slot.key, -1) < slot.tokens):
        segment, gone = slot.segment, slot.key not in kept
        guarded = segment.traits & (h.CUED | h.ASKED) or segment.rank == h.TASK or state.policy.doors == "all"
        words_cut = kept.get(slot.key, 0) < with_words(slot) and segment.same not in whole
        if segment.traits & (h.PRESUMED | h.SYSTEM) and not segment.traits & h.ONCE and guarded and words_cut:
            found.append((slot.key, "user-words"))
        if gone and not failures.issuperset(state.negatives(segment)):
            found.append((slot.key, "negative-result"))
        if gone and (slot.key in scene.cited or slot.kind == SUMMARY or is_standing(state, slot)):
            found.append((slot.key, "load-bearing"))
    return found


def escalation(state: State, lost: tuple[tuple[int, Door], ...]) -> ev.Escalated:
    """While one waits for a person, later losses join it."""
    waiting = (number for number, each in state.escalations.items() if each.cause == "door")
    return ev.Escalated(cause="door", subjects=lost, joins=max(waiting, default=None))
