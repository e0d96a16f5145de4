"""A model's edits to its own context, and a person's say in them."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from provenance_es.domain import commands, halts, order, proposals
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.scene import scene_of
from provenance_es.domain.state import POLICY_TEXT, State
from provenance_es.errors import InputError, NotFoundError, OrderDivergenceError, PluginError
from provenance_es.evidence import summaries
from provenance_es.evidence.claims import Claim, as_said, key_of, name_of
from provenance_es.evidence.plugins import Summariser
from provenance_es.record.signing import Signer, b64
from provenance_es.writer.aggregate import Aggregate, Outcome
from provenance_es.writer.arguments import Names, cited, key_of_approver, listed, stated, whole
from provenance_es.writer.idempotency import Call, SharedKey
from provenance_es.writer.summariser import run_summariser
from provenance_es.writer.writer import WindowWriter

_OBJECTIONS: dict[ev.Objection, str] = {
    "policy": "the proposal cites a policy that is not the pinned one. Propose again from the current view",
    "stale": "the proposal is of another turn than the last, {0}. Propose again from the current view",
    "unknown": "these name no message or summary, or name one segment twice: {names}",
    "absent": "these are no longer in the view, or were erased: {names}. Leave them out",
    "newest": "message {names} is the newest, which always stays. Leave it out",
    "empty": "name something to drop, keep or summarise. A summary needs both its messages and its text",
    "too-large": "the summary takes {0} tokens, and the most is {1}. Shorten it",
    "no-gain": "the summary takes {0} tokens, and frees only {1}. Shorten it, or cover more",
    "assertion": "the view would hold {0} tokens of unquoted claims, and the most is {1}. Quote the sources",
    "order": "event {0} removed something since that turn, and the order would matter. Propose again",
}
_GUARDS: dict[ev.Guard, str] = {
    "pinned-text": "pinned or policy text cannot be changed ({names})",
    "load-bearing": "a decision, a reason, a summary or the work in hand rests on {names}",
    "last-negative": "{names} holds the last copy of a failure",
    "unsupported-decision": "claim {names} (counting from 0) states a decision, and must cite what bears on it",
    "user-words": "{names} holds the user's own words",
}


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """What a model wants done with messages, summaries ("s12") or "policy", and the view that it saw."""

    policy_hash: str
    turn: int
    drop: Names = ()
    keep: Names = ()
    summarise: Names = ()
    summary: str | Sequence[Claim | dict[str, Any] | str] | None = None
    reason: str | None = None
    # What the reason rests on, beside the messages that it names as in "message 12". They become load-bearing.
    cites: Names = ()


@dataclass(frozen=True)
class Verdict:
    """`reason` is written for the model to act on. `summary` names the summary that the view now holds.

    `protected` names the segments that tripped a guard, each by its first message.
    """

    accepted: bool
    reason: str
    version: int
    guards: tuple[ev.Guard, ...] = ()
    protected: tuple[int | str, ...] = ()
    escalation: int | None = None
    summary: str | None = None


def propose(writer: WindowWriter, proposal: Proposal, actor: str | None, key: str | None) -> Verdict:
    bare = writer.read(lambda aggregate: _bare(aggregate.state, proposal))
    arguments = [bare, *_texts(proposal)]
    key = SharedKey.of(bare.model_dump_json(), arguments) if key is None else key
    call = Call((ev.Proposed,), actor, key, arguments)
    return _verdict(writer.write(call, lambda a: a.decide(ev.Proposed(request=_request(a, proposal)))))


def summarise(
    writer: WindowWriter, targets: Names, summariser: Summariser | None, actor: str | None, key: str | None
) -> Verdict:
    """The summariser runs outside the lock, and again if its input changed in the meantime."""
    if summariser is not None and not callable(summariser):
        raise InputError(f"a summariser must be a function, not {type(summariser).__name__}")
    targets = listed("message numbers", targets)
    named = sorted(map(_key, targets))
    call = Call((ev.Proposed, ev.SummaryFailed), actor, key, ("summarise", named))
    written: summaries.Written | None = None

    def command(aggregate: Aggregate) -> Generator[ev.Event, None, summaries.Job | None]:
        state, keys = aggregate.state, _keys(aggregate.state, targets)
        state.require_managed()
        if summariser is None and state.policy.summaries.summariser not in writer.plugins.summarisers:
            raise PluginError("give a summariser, or name one in the policy and give it to the Ledger")
        commands.require_known(state, [key for key in keys if key != POLICY_TEXT])
        if not keys:
            raise InputError("name something to summarise")
        if written is None and (absent := tuple(key for key in keys if key not in state.slots)):
            raise NotFoundError(_filled("these are not messages or summaries in the view: {names}", absent))
        job = summaries.job_for(aggregate.reader, state.version, keys)
        if written is None or (written.job.settings, written.job.parts) != (job.settings, job.parts):
            return job
        yield from summaries.propose(aggregate.reader, written)
        return None

    while isinstance((outcome := writer.write(call, command)).instead, summaries.Job):
        written = run_summariser(outcome.instead, writer.plugins, summariser)
    first = outcome.records[0]
    if isinstance(first.event, ev.SummaryFailed):
        return Verdict(False, f"the summariser gave no summary ({first.event.cause})", first.version)
    return _verdict(outcome)


def check_order(aggregate: Aggregate, a: Proposal | Names, b: Proposal | Names) -> ev.Residues:
    def move(given: Proposal | Names) -> order.Move:
        proposal = given if isinstance(given, Proposal) else Proposal(policy_hash="", turn=0, drop=given)
        request = _request(aggregate, proposal)
        if unknown := proposals.misnamed(aggregate.state, request):
            raise NotFoundError(_filled(_OBJECTIONS["unknown"], unknown))
        return order.proposed(aggregate.state, request)

    try:
        return order.residues(scene_of(aggregate.state), move(a), move(b))
    finally:
        aggregate.texts.settle(committed=False)


def justify(writer: WindowWriter, decision: str, cites: Names, actor: str | None, key: str | None) -> str:
    text, numbers = stated("a decision", decision), cited(cites)
    call = Call((ev.Justified,), actor, key, (text, numbers))
    outcome = writer.write(call, lambda a: a.decide(ev.Justified(decision=a.texts.put(text), cites=numbers)))
    return f"d{outcome.records[0].version}"


def resolve(
    writer: WindowWriter,
    escalation: int,
    approve: bool,
    actor: str,
    reason: str,
    key: str | None,
    approver: Signer | None = None,
) -> None:
    if type(approve) is not bool:
        raise InputError("expected approve=True or approve=False")

    def command(aggregate: Aggregate) -> Decision:
        approval = None
        if approver and approve and escalation in aggregate.state.escalations:
            approval = str(approver.key), b64(approver.sign(halts.approval_statement(aggregate.state, escalation)))
        stored = aggregate.reason(reason)
        return aggregate.decide(ev.Resolved(escalation=escalation, approved=approve, reason=stored, approval=approval))

    arguments = (
        whole("the number of an escalation", escalation),
        approve,
        reason,
        *filter(None, [key_of_approver(approver)]),
    )
    writer.write(Call((ev.Resolved,), stated("an actor", actor), key, arguments), command)


def _key(name: int | str) -> int:
    return POLICY_TEXT if name == "policy" else key_of(name)


def _keys(state: State, names: Names) -> ev.Numbers:
    if isinstance(names, Iterator):
        # A proposal is read more than once.
        raise InputError(f"expected a list of message numbers, not {type(names).__name__}")
    return tuple(sorted({state.key(_key(name)) for name in listed("message numbers", names)}))


def _bare(state: State, proposal: Proposal) -> ev.Request:
    if not isinstance(proposal, Proposal):
        raise InputError(f"expected a Proposal, not {type(proposal).__name__}")
    if type(proposal.turn) is not int or abs(proposal.turn) > 10**9 or not isinstance(proposal.policy_hash, str):
        raise InputError("a proposal needs the view's policy_hash, as text, and its turn, as a number")
    # The hash goes into the chain, which holds no free text.
    is_hash = len(proposal.policy_hash) == 64 and set(proposal.policy_hash) <= set("0123456789abcdef")
    return ev.Request(
        policy=proposal.policy_hash if is_hash else "",
        turn=proposal.turn,
        drop=_keys(state, proposal.drop),
        keep=_keys(state, proposal.keep),
        summarise=_keys(state, proposal.summarise),
        cites=_keys(state, proposal.cites),
    )


def _texts(proposal: Proposal) -> tuple[str | None, list[str]]:
    reason = stated("a reason", proposal.reason) if proposal.reason else None
    return reason, [as_said(proposal.summary)] if proposal.summary else []


def _request(aggregate: Aggregate, proposal: Proposal) -> ev.Request:
    reason, said = _texts(proposal)
    state, bare = aggregate.state, _bare(aggregate.state, proposal)
    named = {state.key(number) for number in aggregate.reader.messages_named(reason or "") if state.known(number)}
    bare = bare.model_copy(update={"cites": tuple(sorted(named.difference(bare.targets).union(bare.cites)))})
    return summaries.request(aggregate.reader, bare, reason, (), said)


def _filled(wording: str, numbers: ev.Numbers) -> str:
    return wording.format(*numbers, names=", ".join(str(name_of(key)) for key in numbers))


def describe_verdict(event: ev.Proposed) -> str:
    if event.objection:
        return _filled(_OBJECTIONS[event.objection[0]], event.objection[1])
    tripped = "; ".join(f"{guard}: {_filled(_GUARDS[guard], numbers)}" for guard, numbers in event.guards)
    otherwise = "draft a new policy" if "pinned-text" in dict(event.guards) else "wait for a person to approve"
    return f"{tripped}. Propose again without these, or {otherwise}" if tripped else "accepted"


def _verdict(outcome: Outcome) -> Verdict:
    event, records = outcome.event(ev.Proposed), outcome.records
    if event.residues and event.objection:
        raise OrderDivergenceError(describe_verdict(event), against=event.objection[1][0], residues=event.residues)
    summary = event.request.summary if event.accepted else None
    protected = {key for guard, keys in event.guards if guard != "unsupported-decision" for key in keys}
    return Verdict(
        accepted=event.accepted,
        reason=describe_verdict(event),
        version=records[0].version,
        guards=tuple(guard for guard, _ in event.guards),
        protected=tuple(map(name_of, sorted(protected))),
        escalation=next((each.version for each in records if isinstance(each.event, ev.Escalated)), event.pending),
        summary=str(name_of(summary.text.key)) if summary else None,
    )
