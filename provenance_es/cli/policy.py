"""`policy`: shows, compares, checks and changes policies, and makes approvers' keys."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from provenance_es.cli.common import (
    ActorOption,
    AnchorOption,
    KeysOption,
    LedgerArgument,
    ReasonOption,
    Result,
    WindowArgument,
    app,
    command,
    opened,
    table,
)
from provenance_es.domain import events as ev
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError
from provenance_es.ledger import Ledger
from provenance_es.record.signing import LocalSigner
from provenance_es.store.database import is_url
from provenance_es.store.files import publish, read_small
from provenance_es.window import Window

group = typer.Typer(help="Show, compare, check and change policies.", no_args_is_help=True)
app.add_typer(group, name="policy")

Changes = Sequence[tuple[str, str, str]]
FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A policy file, TOML or JSON.")]
LedgerOption = Annotated[str | None, typer.Option(help="With --window: compare with the policy that it pins.")]
WindowOption = Annotated[str | None, typer.Option(help="The window's id.")]
ApproverOption = Annotated[Path | None, typer.Option(help="An approver's private key, if the policy names any.")]
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


@command(group)
def show(
    source: Annotated[str, typer.Argument(metavar="LEDGER_OR_FILE", help="A ledger, or alone a policy file.")],
    window: Annotated[str | None, typer.Argument(metavar="WINDOW", help="The window's id.")] = None,
    keys: KeysOption = None,
) -> Result:
    """Print a policy with every default, as TOML; for a window, with its lineage and drafts."""
    if window is None and (is_url(source) or Path(f"{source}.keys").is_dir() or keys):
        raise InputError("name the WINDOW whose policy to show: `provenance-es show LEDGER` lists them")
    if window is None:
        policy, history, story = Policy.load(source), {}, []
    else:
        with opened(source, window, keys) as found:
            policy, history = found.policy, _history(found)
        story = list(_story(**history))
    fields = policy.model_dump(mode="json")
    comments = (f"# {line}".rstrip() for line in "\n".join([f"Policy {policy.hash}", *story]).split("\n"))
    return Result({"hash": policy.hash, "policy": fields, **history}, "\n".join([*comments, "", *_toml(fields)]))


@command(group)
def diff(
    file: FileArgument,
    other: Annotated[Path | None, typer.Argument(metavar="OTHER", help="The file to compare it with.")] = None,
    ledger: LedgerOption = None,
    window: WindowOption = None,
    keys: KeysOption = None,
) -> Result:
    """List the fields in which two files differ, or a file and a window's policy."""
    given, pinned = Policy.load(file), _pinned(ledger, window, keys)
    if other and not pinned:
        old, new = given, Policy.load(other)
    elif pinned and not other:
        old, new = pinned, given.under(pinned.version)
    else:
        raise InputError("give two files, or one file with --ledger and --window")
    changes = old.diff(new)
    text = f"From {old.hash[:12]} to {new.hash[:12]}\n{_changes(changes)}" if changes else "The policies are the same."
    return Result({"old": old.hash, "new": new.hash, "changes": _listed(changes)}, text)


@command(group)
def check(
    file: FileArgument, ledger: LedgerOption = None, window: WindowOption = None, keys: KeysOption = None
) -> Result:
    """Check that a file is a valid policy and, given a window, that it is the one pinned."""
    policy, pinned = Policy.load(file), _pinned(ledger, window, keys)
    policy = policy.under(pinned.version) if pinned else policy
    data, text = {"valid": True, "hash": policy.hash}, f"{file} is a valid policy, with the hash {policy.hash}."
    if pinned is None:
        return Result(data, text)
    changes = policy.diff(pinned)
    data |= {"pinned": pinned.hash, "drift": bool(changes), "changes": _listed(changes)}
    if changes:
        return Result(data, f"{text}\nWindow {window!r} has drifted from it:\n{_changes(changes)}", 1)
    return Result(data, f"{text}\nWindow {window!r} is pinned to it.")


@command(group)
def amend(
    ledger: LedgerArgument,
    window: WindowArgument,
    policy: Annotated[Path, typer.Option(help="The whole new policy. What it leaves out takes its default.")],
    actor: ActorOption,
    reason: ReasonOption,
    cite: Annotated[list[str] | None, typer.Option(help="A message or summary that it rests on. Repeatable.")] = None,
    approver: ApproverOption = None,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Pin a new policy, on the record."""
    new, signer = Policy.load(policy), signer_in(approver)
    with opened(ledger, window, keys, write=True, anchors=anchor) as found:
        return _amended(window, found.amend(new, actor=actor, reason=reason, cites=cite or (), approver=signer))


@command(group)
def approve(
    ledger: LedgerArgument,
    window: WindowArgument,
    draft: Annotated[int, typer.Argument(metavar="DRAFT", help="The draft's number, as `policy show` gives it.")],
    actor: ActorOption,
    reason: ReasonOption,
    approver: ApproverOption = None,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Pin a policy that a model drafted."""
    signer = signer_in(approver)
    with opened(ledger, window, keys, write=True, anchors=anchor) as found:
        return _amended(window, found.approve(draft, actor=actor, reason=reason, approver=signer))


@command(group)
def roll_out(
    ledger: LedgerArgument,
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The windows' policy: its file, or a --budget.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The whole new policy: its file, or a --budget.")],
    actor: ActorOption,
    reason: Annotated[str, typer.Option(help="Why. It is public: every later bundle holds it.")],
    approver: ApproverOption = None,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Authorise a new policy for every window of an old one. Each is amended when it is next opened with it."""
    before, after, signer = _file_or_budget(old), _file_or_budget(new), signer_in(approver)
    with Ledger(ledger, keys, anchors=anchor or (), create=False) as store:
        number = store.roll_out(before, after, actor=actor, reason=reason, approver=signer)
    after, signed = after.under(before.version), str(signer.key) if signer else None
    # If OLD names no version, the two may differ only for the windows that are still under version 1.
    changes = before.diff(after) or before.under(1).diff(after)
    lines = [
        f"Roll-out {number} is recorded. Each window of {old} is amended when it is next opened with {new}.",
        _changes(changes),
        _authority(signed),
    ]
    return Result({"roll_out": number, "changes": _listed(changes), "approver": signed}, "\n".join(lines))


@command(group)
def schema() -> Result:
    """Print the JSON Schema of a policy."""
    data = Policy.model_json_schema()
    return Result(data, json.dumps(data, indent=2))


@command(group)
def keygen(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Whose key it is. It is public.")],
    out: Annotated[Path, typer.Option(help="A new file for the private key.")],
) -> Result:
    """Make an approver's key, and print the public half for a policy's `approvers`."""
    signer = LocalSigner(name)
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent} to write the key in: create it")
    if not publish(out, f"{signer.export()}\n"):
        raise InputError(f"{out} exists, and a key is never overwritten: name another file")
    return Result({"key": str(signer.key), "file": str(out)}, str(signer.key))


def signer_in(file: Path | None) -> LocalSigner | None:
    try:
        return LocalSigner.parse(read_small(file)) if file else None
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None


def _file_or_budget(given: Path) -> Policy:
    """A number stands for the policy that `--budget` gives."""
    is_budget = re.fullmatch("[0-9]{1,12}", str(given)) and not given.exists()
    return Policy(budget=int(given.name)) if is_budget else Policy.load(given)


def _pinned(ledger: str | None, window: str | None, keys: Path | None) -> Policy | None:
    if ledger is None and window is None:
        return None
    if ledger is None or window is None:
        raise InputError("give --ledger and --window together")
    with opened(ledger, window, keys) as found:
        return found.policy


def _listed(changes: Changes) -> list[dict[str, Any]]:
    return [{"field": name, "old": json.loads(old), "new": json.loads(new)} for name, old, new in changes]


def _changes(changes: Changes, indent: str = "  ") -> str:
    return table([(name, f"{old} -> {new}") for name, old, new in changes], indent)


def _authority(approver: str | None) -> str:
    return f"Signed by {approver}." if approver else "The actor is asserted, not authenticated."


def _amended(window: str, event: ev.Amended) -> Result:
    new, signed = Policy(**json.loads(event.policy)).hash, event.approval[0] if event.approval else None
    data = {"window": window, "hash": new, "parent": event.parent, "changes": _listed(event.diff), "approver": signed}
    authority = _authority(signed)
    return Result(data, f"Window {window!r} is now pinned to policy {new}.\n{_changes(event.diff)}\n{authority}")


def _history(window: Window) -> dict[str, Any]:
    """Each policy that was pinned, and each open draft with what it would change."""
    policies, open_drafts, pinned = iter(window.lineage()), window.drafts(), window.policy
    lineage, drafts = [], []
    for record in window.records():
        event, entry = record.event, {"event": record.version, "at": record.at.isoformat(), "actor": record.actor}
        if isinstance(event, ev.Opened):
            lineage.append({**entry, "hash": next(policies).hash, "reason": None, "approver": None, "changes": []})
        elif isinstance(event, ev.Amended):
            entry |= {"hash": next(policies).hash, "reason": window.evidence(event.reason)}
            lineage.append({**entry, "approver": event.approval and event.approval[0], "changes": _listed(event.diff)})
        elif isinstance(event, ev.Drafted) and (policy := open_drafts.get(record.version)):
            entry |= {"hash": policy.hash, "reason": window.evidence(event.reason)}
            drafts.append({**entry, "changes": _listed(pinned.diff(policy))})
    return {"lineage": lineage, "drafts": drafts}


def _story(lineage: list[dict[str, Any]], drafts: list[dict[str, Any]]) -> Iterator[str]:
    yield "\nLineage"
    for place, entry in enumerate(lineage):
        authority = f", signed by {entry['approver']}" if entry["approver"] else ", asserted and not authenticated"
        yield from _entry(f"event {entry['event']}", entry, authority if place else "")
    if drafts:
        yield "\nDrafts, which do nothing until `policy approve`. That makes a draft's policy public for good."
    for entry in drafts:
        yield from _entry(f"draft {entry['event']}", entry)


def _entry(name: str, entry: dict[str, Any], remark: str = "") -> Iterator[str]:
    by = f" by {entry['actor']}" if entry["actor"] else ""
    yield f"  {name}: {entry['hash'][:12]} at {entry['at'][:19]}Z{by}{remark}"
    if entry["reason"]:
        yield f"    reason: {_value(entry['reason'])}"
    if entry["changes"]:
        yield _changes([(c["field"], _value(c["old"]), _value(c["new"])) for c in entry["changes"]], "    ")


def _value(value: Any) -> str:
    """JSON that is TOML too. It holds nothing that a terminal would act on, and is UTF-8 when it is saved."""
    text, is_utf8 = json.dumps(value, ensure_ascii=False), (sys.stdout.encoding or "utf-8").lower() == "utf-8"
    return "".join(c if c.isprintable() and (is_utf8 or c.isascii()) else f"\\U{ord(c):08x}" for c in text)


def _toml(fields: Mapping[str, Any], section: str = "") -> Iterator[str]:
    for name, value in fields.items():
        if value is not None and not isinstance(value, dict):
            yield f"{name if _BARE_KEY.fullmatch(name) else _value(name)} = {_value(value)}"
    for name, value in fields.items():
        if value and isinstance(value, dict):
            yield f"\n[{section}{name}]"
            yield from _toml(value, f"{section}{name}.")
