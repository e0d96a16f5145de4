"""The protected text that a prune loses."""

from collections.abc import Mapping

from provenance_es.domain import history as h
from provenance_es.domain.policy import Door
from provenance_es.domain.rules.v2.losing import door_of
from provenance_es.domain.rules.v2.plan import is_standing
from provenance_es.domain.rules.v2.ties import with_words
from provenance_es.domain.scene import Scene
from provenance_es.domain.state import SUMMARY, Slot, State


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
        passing = segment.traits & h.ONCE or (segment.traits & h.SYSTEM and slot.key in state.replaced)
        if segment.traits & (h.PRESUMED | h.SYSTEM) and not passing and guarded and words_cut:
            found.append((slot.key, "user-words"))
        if gone and not failures.issuperset(state.negatives(segment)):
            found.append((slot.key, "negative-result"))
        if gone and (slot.key in scene.cited or slot.kind == SUMMARY or is_standing(state, slot)):
            found.append((slot.key, "load-bearing"))
        if gone and segment.same not in whole:
            found += ((slot.key, door) for door in hidden_doors(state, slot))
    return list(dict.fromkeys(found))


def hidden_doors(state: State, slot: Slot) -> list[Door]:
    """A commitment, or text that a label took the protection from, is a door where the policy halts for it."""
    found: list[Door] = []
    for number in slot.segment.numbers if state.policy.halt_on and slot.key >= 0 else ():
        kind, asked = state.demoted.get(number, (None, False))
        if state.history.traits(number) & h.COMMITMENT:
            kind = "commitment"
        door = None if asked else door_of(state.policy, kind)
        found += [door] if door and door in state.policy.halt_on else []
    return found
