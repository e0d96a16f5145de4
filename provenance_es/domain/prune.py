"""Prunes: for the budget, and the event that any prune ends in."""

from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain.apply import receipt_lines, summary_slot
from provenance_es.domain.halts import halt
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.layout import arrange, evidence_digest, in_order
from provenance_es.domain.policy import BUILT_IN_SCORER, Door
from provenance_es.domain.rules import rules_of
from provenance_es.domain.scene import Plan, Scene, scene_of
from provenance_es.domain.state import State

_MOST_PASSES = 8


def prune_to_budget(state: State, inputs: Inputs, stored: int) -> Decision:
    """Ends in a prune, or in a refusal of the turn."""
    policy, scene, marker = state.policy, scene_of(state), inputs.marker_price()

    def refusal(cause: Any, **details: Any) -> ev.TurnRefused:
        return ev.TurnRefused(cause=cause, policy=policy.hash, stored=stored, marker=marker, **details)

    chosen, denominator = _settle(state, inputs, scene, marker)
    if not chosen.kept:
        yield refusal("overflow", denominator=denominator, segments=tuple(sorted(state.pins)), needed=chosen.needed)
        return
    if not denominator.stable and policy.on_unstable == "halt":
        yield refusal("unstable", denominator=denominator, segments=denominator.segments)
        return
    lost = rules_of(state).doors(state, scene, chosen.kept)
    halts = tuple((key, door) for key, door in lost if door in policy.halt_on and key not in state.approved)
    if halts:
        yield from halt(state, refusal("door", denominator=denominator), halts)
        return
    first = tuple((key, door) for key, door in lost if key not in state.doors)
    yield pruned(state, inputs, scene, chosen, first, marker=marker, denominator=denominator)
    unapproved = tuple((key, door) for key, door in first if key not in state.approved)
    if unapproved:
        yield rules_of(state).escalation(state, unapproved)


def _settle(state: State, inputs: Inputs, scene: Scene, marker: int) -> tuple[Plan, ev.Denominator]:
    """Scores against the set that remains. The built-in scorer never looks at the set, so one pass does."""
    keys = tuple(slot.key for slot in scene.slots if slot.key not in state.pins)
    supposed, passes, plans = [frozenset(keys)], list[ev.Scoring](), list[Plan]()
    while True:
        passes.append(inputs.score(keys, supposed[-1]))
        plans.append(rules_of(state).plan(state, scene, dict(zip(keys, passes[-1].scores, strict=True)), marker))
        survivors = frozenset(plans[-1].kept) - state.pins
        stable = state.policy.scorer == BUILT_IN_SCORER or survivors == supposed[-1]
        if stable or survivors in supposed or len(passes) == _MOST_PASSES:
            break
        supposed.append(survivors)
    chosen, scores = plans[-1 if stable else 0], passes[-1 if stable else 0].scores
    after = sum(score for key, score in zip(keys, scores, strict=True) if key in chosen.kept)
    return chosen, ev.Denominator(segments=keys, passes=tuple(passes), stable=stable, before=sum(scores), after=after)


def pruned(
    state: State,
    inputs: Inputs,
    scene: Scene,
    chosen: Plan,
    lost: tuple[tuple[int, Door], ...],
    request: ev.Request | None = None,
    marker: int = 0,
    denominator: ev.Denominator | None = None,
) -> ev.Pruned:
    denominator = denominator or ev.Denominator()
    extra = summary_slot(state, request) if request else {}
    slots = in_order([*(slot for slot in scene.slots if slot.key in chosen.kept), *extra.values()])
    lines = receipt_lines(state, chosen.removed, lost)
    layout = rules_of(state).lay_out(state, inputs, slots, lines, min(state.receipt_room, chosen.spare), chosen.kept)
    removed = (state.slots[key] for key, _ in chosen.removed)
    return ev.Pruned(
        cause="proposal" if request else "budget",
        turn=state.turn,
        policy=state.policy.hash,
        before=state.digest(state.slots.values()),
        marker=marker,
        denominator=denominator,
        removed=chosen.removed,
        doors=lost,
        layout=layout,
        evidence=evidence_digest(state, removed, denominator.queries, request.reason if request else None),
        after=state.digest(arrange(state, layout, extra)),
    )
