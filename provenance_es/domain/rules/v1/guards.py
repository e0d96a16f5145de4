"""The guards: what a model may not remove or claim without a person's approval."""

from collections.abc import Collection

from provenance_es.domain import history as h
from provenance_es.domain.events import Guard, Numbers, Objection, Request
from provenance_es.domain.policy import part
from provenance_es.domain.scene import Scene
from provenance_es.domain.state import POLICY_TEXT, State


def tripped(
    state: State, scene: Scene, request: Request, also_gone: Collection[int]
) -> tuple[tuple[Guard, Numbers], ...]:
    """Each guard that a request trips, with the segments or claims that trip it."""
    policy, guards, named = state.policy, state.policy.guards, set(request.targets)
    targets = [slot for slot in scene.slots if slot.key in named]
    others = [slot for slot in scene.slots if slot.key not in named and slot.key not in also_gone]
    results = {result for slot in others for result in state.negatives(slot.segment)}
    texts = {slot.segment.same for slot in others}
    claims = request.summary.claims if request.summary else ()
    checks: tuple[tuple[Guard, bool, list[int]], ...] = (
        ("pinned-text", True, [key for key in request.targets if key in state.pins or key == POLICY_TEXT]),
        (
            "load-bearing",
            guards.load_bearing or "load-bearing" in policy.halt_on,
            [slot.key for slot in targets if slot.key in scene.cited],
        ),
        (
            "last-negative",
            guards.last_negative or "negative-result" in policy.halt_on,
            [slot.key for slot in targets if not results.issuperset(state.negatives(slot.segment))],
        ),
        (
            "unsupported-decision",
            guards.unsupported_decision,
            [
                place
                for place, claim in enumerate(claims)
                if claim.decision and not (claim.cites and all(map(state.known, claim.cites)))
            ],
        ),
        (
            "user-words",
            guards.user_words or "user-words" in policy.halt_on,
            [
                slot.key
                for slot in targets
                if slot.segment.traits & h.PRESUMED
                and slot.segment.same not in texts
                and (slot.segment.rank > h.ACKNOWLEDGEMENT or policy.doors == "all")
            ],
        ),
    )
    return tuple((guard, tuple(subjects)) for guard, on, subjects in checks if on and subjects)


def objection(
    state: State, scene: Scene, request: Request, also_gone: Collection[int]
) -> tuple[Objection, Numbers] | None:
    """Why a request cannot be carried out, whoever approves of it."""
    summary, sizes = request.summary, {slot.key: slot.tokens for slot in scene.slots}
    if not request.targets + request.keep or bool(request.summarise or request.said) != bool(summary):
        return "empty", ()
    if state.newest in request.targets:
        return "newest", (state.newest,)
    absent = [key for key in request.keep if key not in sizes or key in also_gone]
    if not any(key in sizes for key in request.targets):
        absent += request.targets
    # A summary must not bring erased or withdrawn text back into the view.
    absent += (key for key in request.summarise if not all(map(state.known, state.originals([key]))))
    if absent:
        return "absent", tuple(sorted(set(absent)))
    if summary is None:
        return None
    if summary.text.n in state.destroyed:
        return "empty", ()
    largest, limits = part(state.policy.shares.summary, state.room), state.policy.provenance
    if summary.text.tokens > largest:
        return "too-large", (summary.text.tokens, largest)
    if summary.text.tokens >= (freed := sum(sizes.get(key, 0) for key in request.summarise)):
        return "no-gain", (summary.text.tokens, freed)
    staying = (sizes.keys() & state.summaries.keys()).difference(request.targets, also_gone)
    asserted = summary.asserted + scene.asserted + sum(state.summaries[key].asserted for key in staying)
    if summary.asserted and asserted > limits.assertion and limits.on_excess == "halt":
        return "assertion", (asserted, limits.assertion)
    return None
