"""A model's edits to its own context and policy, and a person's say in them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from provenance_es import jsontext
from provenance_es.api.handle import Handle, required, stated
from provenance_es.domain import commands, order, proposals
from provenance_es.domain import events as ev
from provenance_es.domain.history import spans
from provenance_es.domain.inputs import Decision
from provenance_es.domain.policy import Policy
from provenance_es.domain.prune import scene_of
from provenance_es.domain.state import POLICY_TEXT, State
from provenance_es.engine import summaries
from provenance_es.engine.aggregate import Aggregate, Record
from provenance_es.engine.claims import Claim, as_said, key_of, name_of
from provenance_es.engine.plugins import Summariser
from provenance_es.errors import InputError, NotFoundError, OrderDivergenceError, PluginError
from provenance_es.signing import Signer, b64

Names = Sequence[int | str]
_OBJECTIONS: dict[ev.Objection, str] = {
    "policy": "the proposal cites a policy that is not the pinned one. Propose again from the current view",
    "stale": "the proposal is of another turn than the last, {0}. Propose again from the current view",
    "unknown": "these name no message or summary, or name one segment twice: {names}",
    "absent": "these are no longer in the view: {names}",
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
    "unsupported-decision": "claim {names} states a decision, and must cite existing messages",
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
    """`reason` is written for the model to act on. `summary` names the summary that the view now holds."""

    accepted: bool
    reason: str
    version: int
    guards: tuple[ev.Guard, ...] = ()
    escalation: int | None = None
    summary: str | None = None


class Editing(Handle):
    def propose(self, proposal: Proposal, *, actor: str | None = None, key: str | None = None) -> Verdict:
        """Accepts or refuses a proposal, on the record. Making the same one again changes nothing."""
        said = [as_said(proposal.summary)] if proposal.summary else []
        reason = proposal.reason and stated("a reason", proposal.reason)

        def command(aggregate: Aggregate) -> Decision:
            request = summaries.request(aggregate.answers, _bare(aggregate.state, proposal), reason, (), said)
            return proposals.propose(aggregate.state, aggregate.answers, request)

        same = jsontext.encode([self._read(lambda aggregate: _bare(aggregate.state, proposal)), said, reason])
        return _verdict(self._write(command, actor, key or hashlib.sha256(same).hexdigest(), ev.Proposed))

    def summarise(self, targets: Names, summariser: Summariser | None = None, *, actor: str | None = None) -> Verdict:
        """Has a summariser, by default the policy's, summarise some messages, and proposes its answer."""

        def job(aggregate: Aggregate) -> summaries.Job:
            if summariser is None and aggregate.state.policy.summaries.summariser is None:
                raise PluginError("give a summariser, or name one in the policy")
            self._windows.plugins.require(aggregate.state.policy)
            keys = _keys(aggregate.state, targets)
            if absent := [name_of(key) for key in keys if key not in aggregate.state.slots]:
                raise NotFoundError(f"these are not in the view: {', '.join(map(str, absent))}")
            return summaries.job_for(aggregate.answers, aggregate.state.version, keys)

        written = self._read(job).run(self._windows.plugins, summariser)
        records = self._write(lambda a: summaries.propose(a.answers, written), actor, None, ev.Proposed)
        if written.attempt.failure:
            return Verdict(False, f"the summariser gave no summary ({written.attempt.failure})", records[0].version)
        return _verdict(records)

    def check_order(self, a: Proposal | Names, b: Proposal | Names) -> ev.Residues:
        """What two proposals, or two lists of messages to drop, would leave in either order and together."""

        def look(aggregate: Aggregate) -> ev.Residues:
            state = aggregate.state
            both = (p if isinstance(p, Proposal) else Proposal(policy_hash="", turn=0, drop=p) for p in (a, b))
            first, second = (order.proposed(state, _bare(state, proposal)) for proposal in both)
            return order.residues(scene_of(state), first, second)

        return self._read(look)

    def justify(self, decision: str, cites: Names, *, actor: str | None = None, key: str | None = None) -> int:
        """Records a decision with the messages or summaries that it rests on, which become load-bearing."""
        stated("a decision", decision)
        numbers = tuple(dict.fromkeys(map(key_of, cites)))

        def command(aggregate: Aggregate) -> Decision:
            text = aggregate.texts.put(decision, of=spans(aggregate.state.originals(numbers)))
            return commands.justify(aggregate.state, ev.Justified(decision=text, cites=numbers))

        return self._write(command, actor, key, ev.Justified)[0].version

    def escalations(self) -> dict[int, ev.Escalated]:
        """The escalations that nobody has approved or dismissed, by number."""
        return self._read(lambda aggregate: dict(aggregate.state.escalations))

    def resolve(self, escalation: int, *, approve: bool, actor: str, reason: str, key: str | None = None) -> None:
        """Approves or dismisses an escalation. No tool of the model's reaches this."""

        def command(aggregate: Aggregate) -> Decision:
            text = aggregate.texts.put(stated("a reason", reason))
            event = ev.Resolved(escalation=escalation, approved=bool(approve), reason=text)
            return proposals.resolve(aggregate.state, aggregate.answers, event)

        self._write(command, stated("an actor", actor), key, ev.Resolved)

    def lineage(self) -> tuple[Policy, ...]:
        """Every policy that has been pinned, the first one first."""
        return self._read(lambda aggregate: aggregate.state.lineage)

    def draft(
        self, policy: Policy, *, reason: str, cites: Names = (), actor: str | None = None, key: str | None = None
    ) -> int:
        """Records a policy that a model wrote, and returns the draft's number. It does nothing until approved."""
        numbers = tuple(map(key_of, cites))

        def command(aggregate: Aggregate) -> Decision:
            return commands.draft(aggregate.state, policy.canonical(), _reason(aggregate, reason, numbers), numbers)

        return self._write(command, actor, key, ev.Drafted)[0].version

    def drafts(self) -> dict[int, Policy]:
        """The drafts that have not been approved, by number."""
        drafts = self._read(lambda aggregate: dict(aggregate.state.drafts))
        return {number: commands.parse_policy(drafted.policy) for number, drafted in drafts.items()}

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
        return self._amend(lambda state: (policy, tuple(map(key_of, cites)), None), actor, reason, approver, key)

    def approve(
        self, draft: int, *, actor: str, reason: str, approver: Signer | None = None, key: str | None = None
    ) -> ev.Amended:
        """Pins a drafted policy. No tool of the model's reaches this."""

        def drafted(state: State) -> tuple[Policy, ev.Numbers, int | None]:
            if draft not in state.drafts:
                raise NotFoundError(f"there is no open draft {draft}", draft=draft)
            cites = tuple(n for n in state.drafts[draft].cites if n < 0 or state.known(n))
            return commands.parse_policy(state.drafts[draft].policy), cites, draft

        return self._amend(drafted, actor, reason, approver, key)

    def _amend(self, source: Any, actor: str, reason: str, approver: Signer | None, key: str | None) -> ev.Amended:
        def command(aggregate: Aggregate) -> Decision:
            state = aggregate.state
            policy, cites, draft = source(state)
            statement = commands.approval_statement(state, policy)
            approval = (str(approver.key), b64(approver.sign(statement))) if approver else None
            return commands.amend(state, policy.canonical(), _reason(aggregate, reason, cites), cites, draft, approval)

        return required(ev.Amended, self._write(command, stated("an actor", actor), key, ev.Amended))


def _reason(aggregate: Aggregate, reason: str, cites: ev.Numbers) -> ev.Piece:
    return aggregate.texts.put(stated("a reason", reason), of=spans(aggregate.state.originals(cites)))


def _keys(state: State, names: Names) -> ev.Numbers:
    if isinstance(names, str | int):
        raise InputError("expected a list of message numbers")
    return tuple(sorted({POLICY_TEXT if name == "policy" else state.key(key_of(name)) for name in names}))


def _bare(state: State, proposal: Proposal) -> ev.Request:
    if type(proposal.turn) is not int or not isinstance(proposal.policy_hash, str):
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


def describe_verdict(event: ev.Proposed) -> str:
    def filled(wording: str, numbers: ev.Numbers) -> str:
        names = ("policy" if key == POLICY_TEXT else str(name_of(key)) for key in numbers)
        return wording.format(*numbers, names=", ".join(names))

    if event.objection:
        return filled(_OBJECTIONS[event.objection[0]], event.objection[1])
    tripped = "; ".join(f"{guard}: {filled(_GUARDS[guard], numbers)}" for guard, numbers in event.guards)
    return f"{tripped}. Propose again without these, or wait for a person to approve" if tripped else "accepted"


def _verdict(records: list[Record]) -> Verdict:
    event, version = required(ev.Proposed, records), records[0].version
    if event.residues and event.objection:
        raise OrderDivergenceError(describe_verdict(event), against=event.objection[1][0], residues=event.residues)
    summary = event.request.summary if event.accepted else None
    return Verdict(
        accepted=event.accepted,
        reason=describe_verdict(event),
        version=version,
        guards=tuple(guard for guard, _ in event.guards),
        escalation=next((record.version for record in records if isinstance(record.event, ev.Escalated)), None),
        summary=str(name_of(summary.text.key)) if summary else None,
    )
