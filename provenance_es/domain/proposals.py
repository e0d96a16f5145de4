"""A model's proposals, and what a person does with the escalations."""

from collections import Counter

from provenance_es.domain import events as ev
from provenance_es.domain.commands import with_reason
from provenance_es.domain.halts import require_signature
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.order import builds_on, met_by, proposed, replayed, residues
from provenance_es.domain.prune import pruned
from provenance_es.domain.rules import rules_of
from provenance_es.domain.scene import Plan, Scene, scene_of
from provenance_es.domain.state import POLICY_TEXT, SUMMARY, State
from provenance_es.errors import InputError, NotFoundError, RefusedError


def propose(state: State, inputs: Inputs, request: ev.Request) -> Decision:
    state.require_managed()
    if request.cites and state.policy.version < 2:
        raise InputError(
            "policy version 1 has no cites in a proposal: list those messages in keep, or move the window to version 2"
        )
    verdict = judge(state, request)
    yield verdict
    if verdict.guards and verdict.pending is None:
        yield ev.Escalated(cause="guard", subjects=_subjects(verdict.guards), request=request)
    elif verdict.accepted:
        yield from _carry_out(state, inputs, request)


def judge(state: State, request: ev.Request) -> ev.Proposed:
    """The guards come before the lesser objections, so that no attempt on protected text goes unescalated."""
    if request.policy != state.policy.hash:
        return ev.Proposed(request=request, objection=("policy", ()))
    if not state.compared_from <= request.turn < state.turn:
        return ev.Proposed(request=request, objection=("stale", (state.turn - 1,)))
    if unknown := misnamed(state, request):
        return ev.Proposed(request=request, objection=("unknown", unknown))
    now = scene_of(state)
    seen = max((removal.version for removal in state.removals if builds_on(request, removal)), default=0)
    for removal in state.removals:
        if removal.turn > request.turn and removal.version > seen:
            scene = met_by(state, removal, now.slots)
            found = residues(scene, replayed(state, removal, scene, removal.scores), proposed(state, request))
            if not found.commute:
                return ev.Proposed(request=request, objection=("order", (removal.version,)), residues=found)
    if guards := rules_of(state).tripped(state, now, request, ()):
        return ev.Proposed(request=request, guards=guards, pending=_pending(state, request, _subjects(guards)))
    return ev.Proposed(request=request, objection=rules_of(state).objection(state, now, request, ()))


def _subjects(guards: tuple[tuple[ev.Guard, ev.Numbers], ...]) -> tuple[tuple[int, str], ...]:
    return tuple((subject, guard) for guard, subjects in guards for subject in subjects)


def _pending(state: State, request: ev.Request, subjects: tuple[tuple[int, str], ...]) -> int | None:
    """Summaries are compared by their sources, size and claims, since no decision reads text."""

    def gist(each: ev.Request) -> object:
        summary = each.summary and (each.summary.text.of, each.summary.text.tokens, each.summary.claims)
        return each.drop, each.keep, each.cites, each.summarise, summary

    alike = ((version, old.request) for version, old in state.escalations.items() if old.subjects == subjects)
    return next((version for version, old in alike if old and gist(old) == gist(request)), None)


def misnamed(state: State, request: ev.Request) -> ev.Numbers:
    """What a request names that is no segment or summary, or that it names twice."""

    def exists(key: int) -> bool:
        is_segment = 0 <= key < len(state.history) and state.key(key) == key
        return is_segment or key in state.summaries or key == POLICY_TEXT

    named = Counter(request.targets + request.keep + tuple(set(request.cites).difference(request.keep)))
    return tuple(sorted(key for key, times in named.items() if times > 1 or not exists(key)))


def _carry_out(state: State, inputs: Inputs, request: ev.Request) -> Decision:
    scene, targets, summarised = scene_of(state), set(request.targets), set(request.summarise)
    kept = {slot.key: slot.tokens for slot in scene.slots if slot.key not in targets}
    removed: tuple[tuple[int, ev.Reason], ...] = tuple(
        (slot.key, "summary" if slot.key in summarised else "proposal") for slot in scene.slots if slot.key in targets
    )
    if removed:
        lost = tuple(
            (key, door)
            for key, door in rules_of(state).doors(state, scene, kept)
            if key >= 0 and key not in state.doors
        )
        yield pruned(state, inputs, scene, Plan(kept, removed, state.receipt_room, 0), lost, request)
    if request.summary and request.summary.asserted and state.asserted > state.policy.provenance.assertion:
        yield ev.Escalated(cause="assertion", subjects=((request.summary.text.key, "assertion"),))


def due_for_summary(state: State, before: Scene, prune: ev.Pruned) -> ev.Numbers:
    """What to summarise in place of a prune that has not been applied yet: whatever it removes that no guard holds."""
    leaving = {key for key, reason in prune.removed if key >= 0 and reason != "size"}
    wanted = [slot.key for slot in before.slots if slot.key in leaving or slot.kind == SUMMARY]
    bare = ev.Request(policy=prune.policy, turn=state.turn - 1, summarise=tuple(wanted))
    guarded = {key for _, keys in rules_of(state).tripped(state, before, bare, ()) for key in keys}
    whole = (key for key in wanted if all(map(state.known, state.originals([key]))))
    targets = tuple(key for key in whole if key not in guarded)
    return targets if any(key >= 0 for key in targets) else ()


def note_failure(state: State, event: ev.SummaryFailed) -> Decision:
    state.require_managed()
    if not event.segments or misnamed(state, ev.Request(policy="", turn=0, summarise=event.segments)):
        raise NotFoundError("a summary must be of segments or summaries that exist")
    yield event


def resolve(state: State, inputs: Inputs, event: ev.Resolved) -> Decision:
    """Approving a refused proposal carries it out. Approving a halt lets the next turn through that door."""
    if event.escalation not in state.escalations:
        raise NotFoundError(f"there is no open escalation {event.escalation}", escalation=event.escalation)
    escalation = state.escalations[event.escalation]
    require_signature(state, event)
    request = escalation.request if event.approved else None
    if request:
        _require_approvable(state, request, set(escalation.subjects))
    yield with_reason(state, event)
    if request:
        yield from _carry_out(state, inputs, request)


def _require_approvable(state: State, request: ev.Request, listed: set[tuple[int, str]]) -> None:
    """An approval waives the guards that the escalation lists, and nothing else."""
    scene = scene_of(state)
    guards = dict(rules_of(state).tripped(state, scene, request, ()))
    if pinned := guards.get("pinned-text"):
        raise RefusedError(
            "no approval can remove pinned text: release the message first, or amend the policy", segments=pinned
        )
    obstacles: list[str] = [guard for guard, keys in guards.items() if any((key, guard) not in listed for key in keys)]
    obstacles += [found[0]] if (found := rules_of(state).objection(state, scene, request, ())) else []
    if obstacles:
        raise RefusedError(
            f"the proposal cannot be carried out as the window now stands ({', '.join(obstacles)}): dismiss it"
        )
