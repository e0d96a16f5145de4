"""The caller's commands that need little judgement: each checks its premises, and says what follows."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import TypeVar

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.layout import gather, in_order
from provenance_es.domain.policy import Policy
from provenance_es.domain.rules import rules_of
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
from provenance_es.record.signing import VerifierKey, unb64

Reasoned = TypeVar("Reasoned", ev.Released, ev.Rewound, ev.Resolved, ev.HoldSet, ev.Adopted)


def placed(state: State, text: ev.Piece, about: Iterable[int] = ()) -> ev.Piece:
    """A caller's text as the next piece of evidence. Erasing a message that it is about destroys it too."""
    return ev.Piece(n=state.pieces, commitment=text.commitment, of=h.spans(state.originals(about)))


def with_reason(state: State, event: Reasoned, *about: int) -> Reasoned:
    return event.model_copy(update={"reason": placed(state, event.reason, about)})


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
    yield from _declare_format(state)


def _declare_format(state: State) -> Decision:
    if state.stored_format < state.policy.version:
        yield ev.FormatDeclared(number=state.policy.version)


def declare_format(state: State) -> Decision:
    """Comes before the first event of format 2 in a window under policy version 1. It changes no view."""
    if state.stored_format < 2:
        yield ev.FormatDeclared(number=2)


def append(state: State, event: ev.Appended) -> Decision:
    number = len(state.history)
    if event.number != number or event.text.n != state.pieces or (event.joins and not state.open_segment):
        raise RefusedError(f"expected message {number}, and found {event.number} out of place")
    if event.label == "once" and (
        not event.brief or event.joins or event.pin or event.traits & (h.CALLS | h.FROM_TOOL)
    ):
        raise InputError("a note for one turn needs policy version 2, and cannot be pinned or hold a call or a result")
    if event.label == "program" and (not event.brief or event.role != "user" or event.traits & h.FROM_TOOL):
        raise InputError("the label 'program' needs policy version 2, and is for text in the user's role")
    if not 0 <= event.thinking <= event.text.tokens or event.words < 0:
        raise RefusedError(f"message {number} has impossible token counts")
    yield event


def frame(state: State, system: ev.Piece | None, tools: ev.Piece | None, tokens: int) -> Decision:
    """Each of the two stays as it is, is removed, or is new evidence."""
    pieces, number = [], state.pieces
    for piece, old in ((system, state.frame.system), (tools, state.frame.tools)):
        if piece and piece != old:
            piece, number = ev.Piece(n=number, commitment=piece.commitment), number + 1
        pieces.append(piece)
    yield ev.Framed(system=pieces[0], tools=pieces[1], tokens=tokens, policy=state.policy.hash)


def _stands(state: State, key: int) -> bool:
    """Whether a message or a summary can still be cited."""
    return all(map(state.known, state.originals([key]))) if key in state.summaries else state.known(key)


def require_known(state: State, keys: Iterable[int]) -> None:
    for key in keys:
        if key < 0 and key not in state.summaries:
            raise NotFoundError(f"there is no summary s{ev.piece_of_key(key)}")
        if key >= 0:
            state.row(key)
        if not _stands(state, key):
            what = f"message {key}" if key >= 0 else f"a source of summary s{ev.piece_of_key(key)}"
            raise ErasedError(f"{what} was erased or withdrawn", number=key)


def _layout_with(state: State, inputs: Inputs, *keys: int) -> ev.Layout:
    """The view laid out afresh, with some segments restored whole."""
    others = gather(state, (slot.key for slot in state.content() if slot.key not in keys))
    slots = in_order([*others, *(state.whole(state.history.segment(key), bare=True) for key in keys)])
    return rules_of(state).lay_out(state, inputs, slots, state.lines, state.receipt_room, {})


def pin(state: State, inputs: Inputs, number: int) -> Decision:
    """Pinning what was pruned or excerpted restores it in its place."""
    key = state.surviving(number)
    if key not in state.pins:
        whole = state.observing or (key in state.slots and state.slots[key].kind <= REPAIRED)
        yield ev.Pinned(segment=key, layout=None if whole else _layout_with(state, inputs, key))


def release(state: State, event: ev.Released) -> Decision:
    if event.segment not in state.pins:
        raise RefusedError(f"message {event.segment} is not pinned", number=event.segment)
    yield with_reason(state, event, event.segment)


def rewind(state: State, inputs: Inputs, event: ev.Rewound) -> Decision:
    """The newest segment that remains is restored, since a view always ends with it."""
    row = state.row(event.to)
    if row.traits & h.RETRACTED or row.first != event.to:
        raise InputError(
            f"cannot rewind to message {event.to}: a rewind must go to the first message of a current segment, "
            "such as a tool call rather than its result"
        )
    yield with_reason(state, event).model_copy(update={"asked": event.asked and state.policy.version > 1})
    if not state.observing:
        missing = [state.newest] if state.tip >= 0 and state.newest not in state.slots else []
        yield ev.Rearranged(layout=_layout_with(state, inputs, *missing))


def justify(state: State, event: ev.Justified) -> Decision:
    if not event.cites:
        raise InputError("a decision must cite at least one message")
    require_known(state, event.cites)
    yield ev.Justified(decision=placed(state, event.decision, event.cites), cites=event.cites)


def tag(state: State, event: ev.Tagged) -> Decision:
    yield ev.Tagged(tags=placed(state, event.tags))


def draft(state: State, policy: str | None, reason: ev.Piece, cites: ev.Numbers) -> Decision:
    """From format 2 on, the policy is evidence beside the reason, and is checked when it is approved."""
    if policy is not None:
        successor(state, policy, cites)
    elif state.stored_format < 2:
        raise RefusedError("a draft in format 1 names its policy")
    require_known(state, cites)
    yield ev.Drafted(parent=state.policy.hash, policy=policy, reason=placed(state, reason, cites), cites=cites)


def open_draft(state: State, number: int) -> ev.Drafted:
    if number not in state.drafts:
        raise NotFoundError(f"there is no open draft {number}", draft=number)
    drafted = state.drafts[number]
    if drafted.policy is None and drafted.reason.n in state.destroyed:
        raise ErasedError(f"draft {number} was erased with the text that it rests on: draft it again", draft=number)
    return drafted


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
    """An approved draft cites what the draft did, as far as that still stands."""
    if drafted is not None:
        cites = tuple(key for key in open_draft(state, drafted).cites if _stands(state, key))
    old, new = state.policy, successor(state, policy, cites)

    def drift(why: str) -> PolicyDriftError:
        return PolicyDriftError(why, expected=old.hash, actual=new.hash)

    if drafted is not None and (state.drafts[drafted].parent, state.drafts[drafted].policy or policy) != (
        old.hash,
        policy,
    ):
        raise drift(f"draft {drafted} was written against another policy: draft it again")
    if old.approvers and (approval is None or approval[0] not in old.approvers):
        raise drift("the policy names approvers, so an amendment needs the signature of one")
    if approval and not VerifierKey.parse(approval[0]).verifies(unb64(approval[1]), approval_statement(state, new)):
        raise drift("the approver's signature is not for this amendment")
    reason = placed(state, reason, cites)
    yield ev.Amended(
        parent=old.hash, policy=policy, diff=old.diff(new), reason=reason, cites=cites, draft=drafted, approval=approval
    )
    yield from _declare_format(state)


def adopt(state: State, event: ev.Adopted) -> Decision:
    """Each roll-out serves a window once. What it authorised is outside the window, and is the caller's to check."""
    old, new = state.policy, successor(state, event.policy, ())
    if not event.roll_outs or any(a >= b for a, b in pairwise((state.roll_out, *event.roll_outs))):
        message = "the amendment must cite roll-outs, in order, that are later than any the window has taken up"
        raise PolicyDriftError(message, expected=old.hash, actual=new.hash)
    yield (event := with_reason(state, event))
    yield ev.Amended(
        parent=old.hash, policy=event.policy, diff=old.diff(new), reason=event.reason, approval=event.approval
    )
    yield from _declare_format(state)


def reread(state: State, inputs: Inputs) -> Decision:
    """Follows an amendment that changes how text is read. `inputs` read it the new way."""
    if state.must_reread:
        for number in filter(state.known, range(len(state.history))):
            yield ev.Reread(message=inputs.reread(number))
        yield inputs.recount()


def successor(state: State, policy: str, cites: ev.Numbers) -> Policy:
    new = parse_policy(policy)
    require_known(state, cites)
    require_successor(state.policy, new)
    return new


def require_successor(old: Policy, new: Policy) -> None:
    if new == old:
        raise InvalidPolicyError("the new policy is the same as the window's present one")
    if new.version < old.version:
        raise InvalidPolicyError(
            f"the window is under policy version {old.version}, and cannot go back to an earlier one"
        )
    if new.counter != old.counter and new.version == 1:
        raise InvalidPolicyError(
            "under policy version 1 a window's counter cannot change: move it to version 2 as well"
        )


def erasable(state: State, messages: ev.Numbers | None) -> ev.Numbers:
    """Every piece of evidence that is one of the messages or derives from one, and is still there.

    From format 2 on, the reasons of holds and erasures stay: they are the grounds on which text was kept or destroyed.
    """
    if state.on_hold:
        raise LegalHoldError("the window is under a legal hold: lift it before erasing")
    pieces = set(range(state.pieces) if messages is None else (state.row(n).piece for n in messages))
    derived = zip(state.derived[::3], state.derived[1::3], state.derived[2::3], strict=True)
    named = sorted(messages or ())
    pieces.update(piece for piece, first, last in derived if bisect_left(named, first) < bisect_right(named, last))
    return tuple(sorted(pieces.difference(state.destroyed, state.grounds if state.stored_format > 1 else ())))


def erase(state: State, messages: ev.Numbers | None, reason: ev.Piece) -> Decision:
    yield ev.Erased(messages=messages, pieces=erasable(state, messages), reason=placed(state, reason))
