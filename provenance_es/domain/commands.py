"""The caller's commands that need little judgement: each checks its premises, and says what follows."""

import json

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.layout import gather, in_order
from provenance_es.domain.policy import Policy
from provenance_es.domain.prune import lay_out
from provenance_es.domain.state import REPAIRED, State
from provenance_es.errors import (
    ErasedError,
    InputError,
    InvalidPolicyError,
    LegalHoldError,
    NotFoundError,
    PolicyDriftError,
    RefusedError,
)
from provenance_es.signing import VerifierKey, unb64


def parse_policy(text: str) -> Policy:
    policy = Policy(**json.loads(text))
    if policy.canonical() != text:
        raise InvalidPolicyError("a stored policy must be fully resolved, in its RFC 8785 form")
    return policy


def open_window(state: State, event: ev.Opened) -> Decision:
    if state.version:
        raise RefusedError("the window is already open")
    parse_policy(event.policy)
    yield event


def append(state: State, event: ev.Appended) -> Decision:
    number = len(state.history)
    if event.number != number or event.text.n != state.pieces or (event.joins and not state.open_segment):
        raise RefusedError(f"expected message {number}, and found {event.number} out of place")
    if not 0 <= event.thinking <= event.text.tokens or event.words < 0:
        raise RefusedError(f"message {number} has impossible token counts")
    yield event


def _require_known(state: State, numbers: ev.Numbers) -> None:
    for number in numbers:
        if number not in state.summaries and state.row(number) and not state.known(number):
            raise ErasedError(f"message {number} was erased or withdrawn", number=number)


def _layout_with(state: State, inputs: Inputs, *keys: int) -> ev.Layout:
    """The view laid out afresh, with some segments restored whole."""
    others = gather(state, (slot.key for slot in state.content() if slot.key not in keys))
    slots = in_order([*others, *(state.whole(state.history.segment(key), bare=True) for key in keys)])
    return lay_out(inputs, slots, state.lines, state.receipt_room)


def pin(state: State, inputs: Inputs, number: int) -> Decision:
    """Pinning what was pruned or excerpted restores it in its place."""
    key = state.surviving(number)
    if key not in state.pins:
        whole = state.observing or (key in state.slots and state.slots[key].kind <= REPAIRED)
        yield ev.Pinned(segment=key, layout=None if whole else _layout_with(state, inputs, key))


def release(state: State, event: ev.Released) -> Decision:
    if event.segment not in state.pins:
        raise RefusedError(f"message {event.segment} is not pinned", number=event.segment)
    yield event


def rewind(state: State, inputs: Inputs, event: ev.Rewound) -> Decision:
    """The newest segment that remains is restored, since a view always ends with it."""
    row = state.row(event.to)
    if row.traits & h.RETRACTED or row.first != event.to:
        raise InputError(f"a rewind must go to the first message of a current segment, and {event.to} is not one")
    yield event
    if not state.observing:
        missing = [state.newest] if state.tip >= 0 and state.newest not in state.slots else []
        yield ev.Rearranged(layout=_layout_with(state, inputs, *missing))


def justify(state: State, event: ev.Justified) -> Decision:
    if not event.cites:
        raise InputError("a decision must cite at least one message")
    _require_known(state, event.cites)
    yield event


def draft(state: State, policy: str, reason: ev.Piece, cites: ev.Numbers) -> Decision:
    _successor(state, policy, cites)
    yield ev.Drafted(parent=state.policy.hash, policy=policy, reason=reason, cites=cites)


def approval_statement(state: State, policy: Policy) -> bytes:
    """What an approver signs. It names the window and the place in its lineage, so it serves only once."""
    place = f"{state.salt}\n{len(state.lineage)}\n{state.policy.hash}"
    return f"provenance-es amendment\n{place}\n{policy.hash}\n".encode()


def amend(
    state: State,
    policy: str,
    reason: ev.Piece,
    cites: ev.Numbers,
    drafted: int | None,
    approval: tuple[str, str] | None,
) -> Decision:
    old, new = state.policy, _successor(state, policy, cites)

    def drift(why: str) -> PolicyDriftError:
        return PolicyDriftError(why, expected=old.hash, actual=new.hash)

    if drafted is not None:
        if drafted not in state.drafts:
            raise NotFoundError(f"there is no open draft {drafted}", draft=drafted)
        if (state.drafts[drafted].parent, state.drafts[drafted].policy) != (old.hash, policy):
            raise drift(f"draft {drafted} was written against another policy: draft it again")
    if old.approvers and (approval is None or approval[0] not in old.approvers):
        raise drift("the policy names approvers, so an amendment needs the signature of one")
    if approval and not VerifierKey.parse(approval[0]).verifies(unb64(approval[1]), approval_statement(state, new)):
        raise drift("the approver's signature is not for this amendment")
    yield ev.Amended(
        parent=old.hash, policy=policy, diff=old.diff(new), reason=reason, cites=cites, draft=drafted, approval=approval
    )


def _successor(state: State, policy: str, cites: ev.Numbers) -> Policy:
    new = parse_policy(policy)
    _require_known(state, cites)
    if new == state.policy:
        raise InvalidPolicyError("the new policy is the same as the pinned one")
    if new.counter != state.policy.counter:
        raise InvalidPolicyError("a window's counter cannot change, since it counted every stored message")
    return new


def erase(state: State, messages: ev.Numbers | None, reason: ev.Piece) -> Decision:
    """Lists every piece of evidence that is one of the messages or derives from one."""
    if state.on_hold:
        raise LegalHoldError("the window is under a legal hold: lift it before erasing")
    pieces = set(range(state.pieces) if messages is None else (state.row(n).piece for n in messages))
    derived = zip(state.derived[::3], state.derived[1::3], state.derived[2::3], strict=True)
    pieces.update(piece for piece, first, last in derived if any(first <= n <= last for n in messages or ()))
    yield ev.Erased(messages=messages, pieces=tuple(sorted(pieces - state.destroyed.keys())), reason=reason)
