"""Rolling a policy out: one authorisation on the ledger's own chain, which each window takes up when it is opened."""

from provenance_es import limits
from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.policy import VERSIONS, Policy
from provenance_es.domain.state import State
from provenance_es.errors import ConflictError, InvalidPolicyError, PolicyDriftError
from provenance_es.record.signing import Signer, b64
from provenance_es.record.streams import LEDGER
from provenance_es.record.succession import RolledOut, Succession
from provenance_es.store.store import Store
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.arguments import key_of_approver, one_of, stated
from provenance_es.writer.idempotency import Call
from provenance_es.writer.writer import WindowWriter


def roll_out(store: Store, old: Policy, new: Policy, actor: str, reason: str, approver: Signer | None) -> int:
    """Gives the event's number. The same roll-out again, with none since, records nothing."""
    limits.check_name("an actor", actor)
    limits.check_name("a reason", stated("a reason", reason))
    moves, key = _moves(one_of(Policy, old), one_of(Policy, new)), key_of_approver(approver)
    if old.approvers and key not in old.approvers:
        message = "the old policy names approvers, so a roll-out needs the signature of one"
        raise PolicyDriftError(message, expected=old.hash, actual=new.hash)
    store.require_writable()
    while True:
        store.keyring.follow()
        succession, event = store.keyring.succession, RolledOut(moves=moves, reason=reason)
        last = max(succession.roll_outs, default=0)
        if last and (earlier := succession.roll_outs[last][1]).moves == moves and earlier.approver == key:
            store.checkpointer.checkpoint([LEDGER])
            return last
        if approver:
            signature = approver.sign(event.statement(succession.origin, succession.version + 1))
            event = RolledOut(moves=moves, reason=reason, approval=(str(approver.key), b64(signature)))
            if not event.is_approved(succession.origin, succession.version + 1):
                raise PolicyDriftError("the approver's signature does not hold", expected=old.hash, actual=new.hash)
        try:
            store.keyring.record(event, actor, after=succession.version)
        except ConflictError:
            continue
        store.checkpointer.checkpoint([LEDGER])
        return succession.version + 1


def _moves(old: Policy, new: Policy) -> tuple[tuple[str, str], ...]:
    """A policy that names no version stands for itself under each, as it does when a window is opened."""
    moves, refusals = {}, []
    for source in (old.under(version) for version in VERSIONS):
        target = new.under(source.version)
        try:
            if "version" not in target.model_fields_set:
                raise InvalidPolicyError(
                    f"the new policy has a setting that policy version {source.version} lacks: to move the windows, "
                    "name the later version in it"
                )
            commands.require_successor(source, target)
            moves[source.hash] = target.hash
        except InvalidPolicyError as error:
            refusals.append(error)
    if not moves:
        raise refusals[-1]
    return tuple(moves.items())


def adopt(writer: WindowWriter, policy: Policy) -> bool:
    """Amends a window to a policy, if roll-outs lead there. Says whether they do."""
    keyring = writer.store.keyring
    keyring.follow()
    succession = keyring.succession
    way = writer.read(lambda aggregate: _way(aggregate.state, succession, policy)) if succession.roll_outs else None

    def command(aggregate: Aggregate) -> Decision:
        if found := _way(aggregate.state, succession, policy):
            numbers, target = found
            last = succession.roll_outs[numbers[-1]][1]
            reason = aggregate.reason(last.reason)
            yield from aggregate.decide(
                ev.Adopted(roll_outs=numbers, policy=target.canonical(), reason=reason, approval=last.approval)
            )
            if aggregate.state.must_reread:
                yield from commands.reread(aggregate.state, aggregate.new_reader())

    if way and writer.store.writable:
        writer.write(Call((ev.Amended,), succession.roll_outs[way[0][-1]][0].actor), command)
    return bool(way)


def _way(state: State, succession: Succession, policy: Policy) -> tuple[ev.Numbers, Policy] | None:
    """Roll-outs that lead, one after another, from the pinned policy. One that was later reversed leads nowhere."""
    pinned = state.policy
    roll_outs = {number: event for number, (_, event) in succession.roll_outs.items() if number > state.roll_out}
    newest = {move: number for number, event in roll_outs.items() for move in event.moves}
    ways: dict[str, ev.Numbers] = {pinned.hash: ()}
    for number, event in roll_outs.items():
        if not pinned.approvers or event.approver in pinned.approvers:
            standing = ((old, new) for old, new in event.moves if newest.get((new, old), 0) < number)
            ways |= {new: (*ways[old], number) for old, new in standing if old in ways and new != pinned.hash}
    targets = (policy.under(version) for version in reversed(VERSIONS)) if len(ways) > 1 else ()
    return next(((ways[target.hash], target) for target in targets if ways.get(target.hash)), None)
