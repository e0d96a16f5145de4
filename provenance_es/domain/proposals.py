"""A model's proposals, and what a person does with the escalations."""

from provenance_es.domain import events as ev
from provenance_es.domain.guards import tripped
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.order import proposed, replayed, residues
from provenance_es.domain.plan import Plan, doors
from provenance_es.domain.policy import part
from provenance_es.domain.prune import pruned, scene_of
from provenance_es.domain.state import POLICY_TEXT, State
from provenance_es.errors import NotFoundError, RefusedError


def propose(state: State, inputs: Inputs, request: ev.Request) -> Decision:
    state.require_managed()
    verdict = judge(state, request)
    yield verdict
    if verdict.guards:
        subjects = tuple((subject, guard) for guard, subjects in verdict.guards for subject in subjects)
        yield ev.Escalated(cause="guard", subjects=subjects, request=request)
    elif verdict.accepted:
        yield from _carry_out(state, inputs, request)
        if request.summary and request.summary.asserted and state.asserted > state.policy.provenance.assertion:
            yield ev.Escalated(cause="assertion", subjects=((request.summary.text.key, "assertion"),))


def judge(state: State, request: ev.Request) -> ev.Proposed:
    def objecting(objection: ev.Objection, *numbers: int, found: ev.Residues | None = None) -> ev.Proposed:
        return ev.Proposed(request=request, objection=(objection, numbers), residues=found)

    named = request.targets + request.keep
    if request.policy != state.policy.hash:
        return objecting("policy")
    if not state.compared_from <= request.turn < state.turn:
        return objecting("stale", state.turn - 1)
    if unknown := [key for key in named if not _exists(state, key) or named.count(key) > 1]:
        return objecting("unknown", *sorted(set(unknown)))
    if not named or bool(request.summarise) != bool(request.summary):
        return objecting("empty")
    if state.newest in request.targets and state.newest not in state.pins:
        return objecting("newest", state.newest)
    for removal in state.removals:
        if removal.turn > request.turn:
            scene, earlier = replayed(state, removal)
            seen = {slot.key for slot in scene.slots}
            then = request.model_copy(update={"keep": tuple(key for key in request.keep if key in seen)})
            found = residues(scene, earlier, proposed(state, then))
            if not found.commute:
                return objecting("order", removal.version, found=found)
    if guards := tripped(state, scene_of(state), request):
        return ev.Proposed(request=request, guards=guards)
    present = [state.slots[key] for key in request.targets if key in state.slots]
    if absent := [key for key in (request.keep if present else named) if key not in state.slots]:
        return objecting("absent", *absent)
    if summary := request.summary:
        largest, limits = part(state.policy.shares.summary, state.room), state.policy.provenance
        replaced = [slot for slot in present if slot.key in request.summarise]
        freed = sum(slot.tokens - slot.thinking for slot in replaced)
        withdrawn = sum(state.summaries[slot.key].asserted for slot in present if slot.key in state.summaries)
        if summary.text.tokens > largest:
            return objecting("too-large", summary.text.tokens, largest)
        if summary.text.tokens >= freed:
            return objecting("no-gain", summary.text.tokens, freed)
        asserted = state.asserted - withdrawn + summary.asserted
        if asserted > limits.assertion and limits.on_excess == "halt":
            return objecting("assertion", asserted, limits.assertion)
    return ev.Proposed(request=request)


def _exists(state: State, key: int) -> bool:
    is_segment = 0 <= key < len(state.history) and state.key(key) == key
    return is_segment or key in state.summaries or key == POLICY_TEXT


def _carry_out(state: State, inputs: Inputs, request: ev.Request) -> Decision:
    scene = scene_of(state)
    kept = {slot.key: slot.tokens for slot in scene.slots if slot.key not in request.targets}
    removed: tuple[tuple[int, ev.Reason], ...] = tuple(
        (slot.key, "summary" if slot.key in request.summarise else "proposal")
        for slot in scene.slots
        if slot.key not in kept
    )
    if removed:
        lost = tuple((key, door) for key, door in doors(state, scene, kept) if key >= 0 and key not in state.doors)
        yield pruned(state, inputs, scene, Plan(kept, removed, state.receipt_room, 0), lost, request)


def resolve(state: State, inputs: Inputs, event: ev.Resolved) -> Decision:
    """Approving a refused proposal carries it out. Approving a halt lets the next turn through that door."""
    if event.escalation not in state.escalations:
        raise NotFoundError(f"there is no open escalation {event.escalation}", escalation=event.escalation)
    request = state.escalations[event.escalation].request if event.approved else None
    if request:
        if pinned := [key for key in request.targets if key in state.pins or key == POLICY_TEXT]:
            raise RefusedError(
                "no approval can remove pinned text: release the message first, or amend the policy",
                segments=tuple(pinned),
            )
        if state.newest in request.targets or (request.summary and request.summary.text.n in state.destroyed):
            raise RefusedError("the conversation was rewound or erased since this proposal: dismiss it")
    yield event
    if request:
        yield from _carry_out(state, inputs, request)
