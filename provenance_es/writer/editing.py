"""A model's edits to its own context and policy, and a person's say in them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from provenance_es import jsontext
from provenance_es.audit.commuting import Conflict, conflicts
from provenance_es.domain import commands, order, proposals
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.policy import Policy
from provenance_es.domain.scene import scene_of
from provenance_es.domain.state import POLICY_TEXT, State
from provenance_es.errors import InputError, NotFoundError, OrderDivergenceError, PluginError
from provenance_es.evidence import summaries
from provenance_es.evidence.claims import Claim, as_said, key_of, name_of
from provenance_es.evidence.plugins import Summariser
from provenance_es.record.signing import Signer, b64
from provenance_es.writer.aggregate import Aggregate, Record
from provenance_es.writer.handle import Handle, required, stated
from provenance_es.writer.summariser import run_summariser

Names = Sequence[int | str]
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
    "load-bearing": "a decision, summary, amendment or keep rests on {names}",
    "last-negative": "{names} holds the last copy of a failure",
    "unsupported-decision": "claim {names} (counting from 0) states a decision, and must cite existing messages",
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


class Editing(Handle):
    def propose(self, proposal: Proposal, *, actor: str | None = None, key: str | None = None) -> Verdict:
        """Accepts or refuses a proposal, on the record. Making the same one again changes nothing."""
        bare = self._read(lambda aggregate: _bare(aggregate.state, proposal))
        if key is None:
            key = hashlib.sha256(jsontext.encode([bare, *_texts(proposal)])).hexdigest()

        def command(aggregate: Aggregate) -> Decision:
            return proposals.propose(aggregate.state, aggregate.reader, _request(aggregate, proposal))

        def same(event: ev.Proposed) -> bool:
            return event.request.model_copy(update={"reason": None, "said": None, "summary": None}) == bare

        return _verdict(self._once(command, actor, key, ev.Proposed, same))

    def summarise(
        self, targets: Names, summariser: Summariser | None = None, *, actor: str | None = None, key: str | None = None
    ) -> Verdict:
        """Has a summariser, by default the policy's, summarise some messages, and proposes its answer."""
        written: summaries.Written | None = None

        def command(aggregate: Aggregate) -> Decision:
            state, keys = aggregate.state, _keys(aggregate.state, targets)
            state.require_managed()
            if summariser is None and state.policy.summaries.summariser not in self._windows.plugins.summarisers:
                raise PluginError("give a summariser, or name one in the policy and give it to the Ledger")
            commands.require_known(state, [key for key in keys if key != POLICY_TEXT])
            if not keys:
                raise InputError("name something to summarise")
            if written is None and (absent := tuple(key for key in keys if key not in state.slots)):
                raise NotFoundError(_filled("these are not messages or summaries in the view: {names}", absent))
            job = summaries.job_for(aggregate.reader, state.version, keys)
            # The summariser runs outside the lock, and again if its input changed in the meantime.
            if written is None or (written.job.settings, written.job.parts) != (job.settings, job.parts):
                raise summaries.SummaryDue(job)
            return summaries.propose(aggregate.reader, written)

        while True:
            try:
                records = self._write(command, actor, key, (ev.Proposed, ev.SummaryFailed))
            except summaries.SummaryDue as due:
                written = run_summariser(due.job, self._windows.plugins, summariser)
                continue
            if isinstance(failure := records[0].event, ev.SummaryFailed):
                return Verdict(False, f"the summariser gave no summary ({failure.cause})", records[0].version)
            return _verdict(records)

    def check_order(self, a: Proposal | Names, b: Proposal | Names) -> ev.Residues:
        """What two proposals, or two lists of messages to drop, would leave in either order and together."""

        def move(aggregate: Aggregate, given: Proposal | Names) -> order.Move:
            proposal = given if isinstance(given, Proposal) else Proposal(policy_hash="", turn=0, drop=given)
            request = _request(aggregate, proposal)
            if unknown := proposals.misnamed(aggregate.state, request):
                raise NotFoundError(_filled(_OBJECTIONS["unknown"], unknown))
            return order.proposed(aggregate.state, request)

        def look(aggregate: Aggregate) -> ev.Residues:
            try:
                return order.residues(scene_of(aggregate.state), move(aggregate, a), move(aggregate, b))
            finally:
                aggregate.texts.settle(committed=False)

        return self._read(look)

    def non_commuting(self) -> list[Conflict]:
        """Replays the window, and lists each two neighbouring prunes whose order mattered."""

        def look(aggregate: Aggregate) -> list[Conflict]:
            return list(conflicts(aggregate.records(), aggregate.texts, self._windows.plugins))

        return self._read(look)

    def justify(self, decision: str, cites: Names, *, actor: str | None = None, key: str | None = None) -> str:
        """Records a decision with the messages or summaries that it rests on, which become load-bearing.

        Returns the decision's name, such as "d12", which `explain` takes.
        """
        stated("a decision", decision)
        numbers = _cites(cites)

        def command(aggregate: Aggregate) -> Decision:
            return commands.justify(
                aggregate.state, ev.Justified(decision=aggregate.texts.put(decision), cites=numbers)
            )

        return f"d{self._once(command, actor, key, ev.Justified, lambda event: event.cites == numbers)[0].version}"

    def escalations(self) -> dict[int, ev.Escalated]:
        """The escalations that nobody has approved or dismissed, by number."""
        return self._read(lambda aggregate: dict(aggregate.state.escalations))

    def resolve(self, escalation: int, *, approve: bool, actor: str, reason: str, key: str | None = None) -> None:
        """Approves or dismisses an escalation. No tool of the model's reaches this."""
        if type(escalation) is not int or type(approve) is not bool:
            raise InputError("expected the number of an escalation, and approve=True or approve=False")

        def command(aggregate: Aggregate) -> Decision:
            event = ev.Resolved(escalation=escalation, approved=approve, reason=_reason(aggregate, reason))
            return proposals.resolve(aggregate.state, aggregate.reader, event)

        def same(event: ev.Resolved) -> bool:
            return (event.escalation, event.approved) == (escalation, approve)

        self._once(command, stated("an actor", actor), key, ev.Resolved, same)

    def lineage(self) -> tuple[Policy, ...]:
        """Every policy that has been pinned, the first one first."""
        return self._read(lambda aggregate: aggregate.state.lineage)

    def draft(
        self, policy: Policy, *, reason: str, cites: Names = (), actor: str | None = None, key: str | None = None
    ) -> int:
        """Records a policy that a model wrote, and returns the draft's number. It does nothing until approved."""
        text, numbers = _canonical(policy, self.policy), _cites(cites)

        def command(aggregate: Aggregate) -> Decision:
            return commands.draft(aggregate.state, text, _reason(aggregate, reason), numbers)

        return self._once(command, actor, key, ev.Drafted, lambda event: event.policy == text)[0].version

    def drafts(self) -> dict[int, Policy]:
        """The drafts that can still be approved, by number: those written against the pinned policy."""
        drafts, pinned = self._read(lambda aggregate: (dict(aggregate.state.drafts), aggregate.state.policy.hash))
        return {n: commands.parse_policy(drafted.policy) for n, drafted in drafts.items() if drafted.parent == pinned}

    def amend(
        self,
        policy: Policy,
        *,
        actor: str,
        reason: str,
        cites: Names = (),
        approver: Signer | None = None,
        key: str | None = None,
    ) -> ev.Amended:
        """Pins a new policy. If the current one names approvers, `approver` must be one of them."""
        text, numbers = _canonical(policy, self.policy), _cites(cites)

        def command(aggregate: Aggregate) -> Decision:
            approval = _approval(aggregate.state, text, approver)
            return commands.amend(aggregate.state, text, _reason(aggregate, reason), numbers, None, approval)

        records = self._once(command, stated("an actor", actor), key, ev.Amended, lambda event: event.policy == text)
        return required(ev.Amended, records)

    def approve(
        self, draft: int, *, actor: str, reason: str, approver: Signer | None = None, key: str | None = None
    ) -> ev.Amended:
        """Pins a drafted policy. No tool of the model's reaches this."""
        if type(draft) is not int:
            raise InputError("expected the number of a draft")

        def command(aggregate: Aggregate) -> Decision:
            text = commands.open_draft(aggregate.state, draft).policy
            approval = _approval(aggregate.state, text, approver)
            return commands.amend(aggregate.state, text, _reason(aggregate, reason), (), draft, approval)

        records = self._once(command, stated("an actor", actor), key, ev.Amended, lambda event: event.draft == draft)
        return required(ev.Amended, records)


def _reason(aggregate: Aggregate, reason: str) -> ev.Piece:
    return aggregate.texts.put(stated("a reason", reason))


def _canonical(policy: Policy, pinned: Policy) -> str:
    """A window changes its version only for a policy that names one."""
    if not isinstance(policy, Policy):
        raise InputError(f"expected a Policy, not {type(policy).__name__}")
    return policy.under(pinned.version).canonical()


def _approval(state: State, policy: str, approver: Signer | None) -> tuple[str, str] | None:
    statement = commands.approval_statement(state, commands.parse_policy(policy))
    return (str(approver.key), b64(approver.sign(statement))) if approver else None


def _listed(names: Names) -> Names:
    if not isinstance(names, list | tuple | range | set | frozenset):
        raise InputError(f"expected a list of message numbers, not {type(names).__name__}")
    return names


def _cites(names: Names) -> ev.Numbers:
    return tuple(sorted(set(map(key_of, _listed(names)))))


def _keys(state: State, names: Names) -> ev.Numbers:
    return tuple(sorted({POLICY_TEXT if name == "policy" else state.key(key_of(name)) for name in _listed(names)}))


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
    )


def _texts(proposal: Proposal) -> tuple[str | None, list[str]]:
    reason = stated("a reason", proposal.reason) if proposal.reason else None
    return reason, [as_said(proposal.summary)] if proposal.summary else []


def _request(aggregate: Aggregate, proposal: Proposal) -> ev.Request:
    reason, said = _texts(proposal)
    return summaries.request(aggregate.reader, _bare(aggregate.state, proposal), reason, (), said)


def _filled(wording: str, numbers: ev.Numbers) -> str:
    return wording.format(*numbers, names=", ".join(str(name_of(key)) for key in numbers))


def describe_verdict(event: ev.Proposed) -> str:
    if event.objection:
        return _filled(_OBJECTIONS[event.objection[0]], event.objection[1])
    tripped = "; ".join(f"{guard}: {_filled(_GUARDS[guard], numbers)}" for guard, numbers in event.guards)
    otherwise = "draft a new policy" if "pinned-text" in dict(event.guards) else "wait for a person to approve"
    return f"{tripped}. Propose again without these, or {otherwise}" if tripped else "accepted"


def _verdict(records: list[Record]) -> Verdict:
    event, version = required(ev.Proposed, records), records[0].version
    if event.residues and event.objection:
        raise OrderDivergenceError(describe_verdict(event), against=event.objection[1][0], residues=event.residues)
    summary = event.request.summary if event.accepted else None
    protected = {key for guard, keys in event.guards if guard != "unsupported-decision" for key in keys}
    return Verdict(
        accepted=event.accepted,
        reason=describe_verdict(event),
        version=version,
        guards=tuple(guard for guard, _ in event.guards),
        protected=tuple(map(name_of, sorted(protected))),
        escalation=next((each.version for each in records if isinstance(each.event, ev.Escalated)), event.pending),
        summary=str(name_of(summary.text.key)) if summary else None,
    )
