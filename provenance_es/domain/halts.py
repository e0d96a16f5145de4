"""Halts: a turn that is refused at a one-way door, and the signature that lets the next one through."""

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import State
from provenance_es.errors import InputError, RefusedError
from provenance_es.record.signing import VerifierKey, unb64


def halt(state: State, refusal: ev.TurnRefused, subjects: tuple[tuple[int, str], ...]) -> Decision:
    """Refuses a turn, and opens an escalation unless the same one is open."""
    opened = ev.Escalated(cause="halt", subjects=subjects)
    listed = next((version for version, old in state.escalations.items() if old == opened), None)
    segments = tuple(sorted({key for key, _ in subjects}))
    yield refusal.model_copy(update={"segments": segments, "escalation": listed or state.version + 2})
    if listed is None:
        yield opened


def removes_text(escalation: ev.Escalated) -> bool:
    """Whether approving it lets protected text go. Any other escalation is only closed by its answer."""
    return escalation.cause in ("halt", "guard")


def approval_statement(state: State, number: int) -> bytes:
    """What an approver signs. It names the window, the escalation and what that lists, so it serves only once."""
    subjects = " ".join(f"{key}:{kind}" for key, kind in state.escalations[number].subjects)
    return f"provenance-es approval\n{state.salt}\n{number}\n{state.policy.hash}\n{subjects}\n".encode()


def require_signature(state: State, event: ev.Resolved) -> None:
    approvers, number = state.policy.approvers, event.escalation
    if state.policy.version < 2:
        if event.approval:
            raise InputError(
                "policy version 1 cannot record an approver's signature here: give no approver, or move to version 2"
            )
        return
    needed = approvers and event.approved and removes_text(state.escalations[number])
    if (needed and not event.approval) or (approvers and event.approval and event.approval[0] not in approvers):
        raise RefusedError(f"the policy names approvers, so approving escalation {number} needs the signature of one")
    if event.approval:
        key, signature = event.approval
        if not (
            event.approved and VerifierKey.parse(key).verifies(unb64(signature), approval_statement(state, number))
        ):
            raise RefusedError(f"the signature is not an approval of escalation {number}")
