"""Calls about a window's policy: pinning the first one, drafting another, and amending."""

import os

from provenance_es import limits
from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError, InvalidPolicyError, NotFoundError, PolicyDriftError
from provenance_es.formats import format_named, require_format
from provenance_es.record.signing import Signer, b64
from provenance_es.writer import roll_outs, tags
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.arguments import Names, cited, key_of_approver, one_of, stated, whole
from provenance_es.writer.idempotency import Call
from provenance_es.writer.open_windows import OpenWindows
from provenance_es.writer.writer import WindowWriter


def open_window(
    windows: OpenWindows,
    id: str,
    policy: Policy | None,
    format: str | None,
    actor: str | None,
    pairs: tags.Pairs = frozenset(),
) -> WindowWriter:
    """Reopens a window, or with a policy creates it. A policy must be one that it has pinned, or was rolled out."""
    writer = WindowWriter(windows, limits.check_name("a window id", id))
    policy = None if policy is None else one_of(Policy, policy)
    form = format_named(one_of(str, format or "openai-chat"))

    def command(aggregate: Aggregate) -> Decision:
        if aggregate.state.version == 0:
            if policy is None:
                raise NotFoundError(f"there is no window {id!r}: give a policy to create it", window=id)
            windows.plugins.require(policy)
            require_format(form.name, policy.version)
            opened = ev.Opened(format=form.name, policy=policy.canonical(), salt=os.urandom(16).hex())
            yield from commands.open_window(aggregate.state, opened)
            yield from tags.add(aggregate, pairs)

    lineage = writer.read(lambda aggregate: aggregate.state.lineage)
    lineage = lineage or writer.write_and_read(Call((ev.Opened,), actor), command, lambda a, _: a.state.lineage)
    if format and format != writer.format:
        raise InputError(f"window {id!r} holds {writer.format} messages, not {format}")
    settled = policy is None or policy.hash == lineage[-1].hash or roll_outs.adopt(writer, policy)
    if policy and not settled and not _is_among(policy, lineage := writer.read(lambda a: a.state.lineage)):
        given = policy.under(lineage[-1].version)
        changes = ", ".join(f"{name} is {old[:40]}, not {new[:40]}" for name, old, new in lineage[-1].diff(given))
        raise PolicyDriftError(
            f"window {id!r} is pinned to another policy ({changes}): reopen it without one, amend it, or roll "
            "the new one out",
            expected=lineage[-1].hash,
            actual=given.hash,
        )
    if pairs and not pairs <= writer.read(tags.stored):
        writer.write(Call((ev.Tagged,), actor), lambda aggregate: tags.add(aggregate, pairs))
    return writer


def _is_among(policy: Policy, lineage: tuple[Policy, ...]) -> bool:
    return any(policy.under(each.version).hash == each.hash for each in lineage)


def drafts(aggregate: Aggregate) -> dict[int, Policy]:
    state = aggregate.state
    current = ((n, _drafted(aggregate, each)) for n, each in state.drafts.items() if each.parent == state.policy.hash)
    return {number: commands.parse_policy(policy) for number, policy in current if policy}


def _drafted(aggregate: Aggregate, event: ev.Drafted) -> str:
    """A draft's policy, or nothing if it was erased."""
    return event.policy or aggregate.texts.beside(event.reason.n, "policy") or ""


def draft(writer: WindowWriter, policy: Policy, reason: str, cites: Names, actor: str | None, key: str | None) -> int:
    text, numbers = _canonical(writer, policy), cited(cites)

    def command(aggregate: Aggregate) -> Decision:
        state = aggregate.state
        commands.successor(state, text, numbers)
        yield from commands.declare_format(state)
        piece = aggregate.texts.put_reason(stated("a reason", reason), policy=text)
        yield from aggregate.decide(ev.Drafted(parent=state.policy.hash, reason=piece, cites=numbers))

    return writer.write(Call((ev.Drafted,), actor, key, (text, reason, numbers)), command).records[-1].version


def amend(
    writer: WindowWriter,
    policy: Policy,
    actor: str,
    reason: str,
    cites: Names,
    approver: Signer | None,
    key: str | None,
) -> ev.Amended:
    text, numbers = _canonical(writer, policy), cited(cites)
    call = Call((ev.Amended,), stated("an actor", actor), key, (text, reason, numbers, key_of_approver(approver)))
    return writer.write(call, lambda a: _amendment(a, text, reason, numbers, None, approver)).event(ev.Amended)


def approve(
    writer: WindowWriter, number: int, actor: str, reason: str, approver: Signer | None, key: str | None
) -> ev.Amended:
    def command(aggregate: Aggregate) -> Decision:
        policy = _drafted(aggregate, commands.open_draft(aggregate.state, number))
        return _amendment(aggregate, policy, reason, (), number, approver)

    arguments = whole("the number of a draft", number), reason, key_of_approver(approver)
    return writer.write(Call((ev.Amended,), stated("an actor", actor), key, arguments), command).event(ev.Amended)


def _amendment(
    aggregate: Aggregate, policy: str, reason: str, cites: ev.Numbers, drafted: int | None, approver: Signer | None
) -> Decision:
    state = aggregate.state
    statement = commands.approval_statement(state, commands.parse_policy(policy))
    asked = ev.Amended(
        parent=state.policy.hash,
        policy=policy,
        diff=(),
        reason=aggregate.reason(reason),
        cites=cites,
        draft=drafted,
        approval=(str(approver.key), b64(approver.sign(statement))) if approver else None,
    )
    yield from aggregate.decide(asked)
    if state.must_reread:
        yield from commands.reread(state, aggregate.new_reader())


def _canonical(writer: WindowWriter, policy: Policy) -> str:
    """A window changes its version only for a policy that names one."""
    version = writer.read(lambda aggregate: aggregate.state.policy.version)
    policy = one_of(Policy, policy).under(version)
    if "version" not in policy.model_fields_set:
        raise InvalidPolicyError(
            f"the window is under version {version}, which lacks a field of this policy: "
            f"to move the window, name version {policy.version} in the policy"
        )
    return policy.canonical()
