"""`escalations`: what waits for a person, and that person's answer."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from provenance_es.audit.catalogue.selection import Selection
from provenance_es.cli.common import AnchorOption, KeysOption, LedgerArgument, Result, command, opened, some, window_in
from provenance_es.cli.policy import ApproverOption, signer_in
from provenance_es.cli.selectors import search
from provenance_es.domain import events as ev
from provenance_es.errors import InputError
from provenance_es.evidence.claims import name_of
from provenance_es.ledger import Ledger
from provenance_es.window import Window

_CAUSES = {
    "door": "protected text left the view. Either answer closes this; a recall or a pin brings the text back",
    "halt": "a turn was refused at a one-way door. Approving lets the next turn through",
    "guard": "a proposal was refused. Approving carries it out",
    "assertion": "the view holds more unquoted claims than the policy allows. Either answer closes this",
}


@command()
def escalations(
    ledger: LedgerArgument,
    window: Annotated[str | None, typer.Argument(metavar="WINDOW", help="The window's id. Default: all.")] = None,
    approve: Annotated[int | None, typer.Option(metavar="N", help="Approve this escalation.")] = None,
    dismiss: Annotated[int | None, typer.Option(metavar="N", help="Dismiss this escalation.")] = None,
    actor: Annotated[str | None, typer.Option(help="Who answers. It is recorded, and public.")] = None,
    reason: Annotated[str | None, typer.Option(help="Why. It is recorded as encrypted evidence.")] = None,
    approver: ApproverOption = None,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """List the open escalations, or approve or dismiss one."""
    numbers = [number for number in (approve, dismiss) if number is not None]
    if not numbers and actor is None and reason is None:
        with Ledger(ledger, keys, read_only=True) as store:
            waiting = search(store, Selection(escalated=True)).whole() if window is None else []
            names = [entry.window for entry in waiting] if window is None else [window]
            found = [entry for name in names for entry in _open_in(window_in(store, name, exact=False))]
        how = "Answer with: escalations LEDGER WINDOW --approve N (or --dismiss N) --actor NAME --reason TEXT"
        return Result({"escalations": found}, "\n\n".join([*map(_told, found), how]) if found else "None is open.")
    if len(numbers) != 1 or window is None or actor is None or reason is None:
        raise InputError(
            "to answer an escalation, give its WINDOW, --approve N or --dismiss N, and --actor and --reason"
        )
    approved = approve is not None
    with opened(ledger, window, keys, write=True, anchors=anchor) as target:
        target.resolve(numbers[0], approve=approved, actor=actor, reason=reason, approver=signer_in(approver))
        left = len(target.escalations())
    data = {"window": window, "escalation": numbers[0], "approved": approved, "open": left}
    verb = "approved" if approved else "dismissed"
    return Result(data, f"Escalation {numbers[0]} of window {window!r} is {verb}. Still open there: {left}.")


def _open_in(window: Window) -> Iterator[dict[str, Any]]:
    waiting = window.escalations()
    for record in window.records() if waiting else ():
        if event := waiting.get(record.version):
            subjects: dict[str, list[int | str]] = {}
            for key, kind in event.subjects:
                subjects.setdefault(kind, []).append(name_of(key))
            place = {"window": window.id, "escalation": record.version, "at": record.at.isoformat()}
            proposal = event.request and _proposal(window, event.request)
            yield {**place, "actor": record.actor, "cause": event.cause, "subjects": subjects, "proposal": proposal}


def _proposal(window: Window, request: ev.Request) -> dict[str, Any]:
    """All that approving would carry out."""
    named = {action: list(map(name_of, getattr(request, action))) for action in ("drop", "keep", "summarise")}
    said = request.said and window.evidence(request.said)
    return {**named, "reason": request.reason and window.evidence(request.reason), "summary": said and "\n".join(said)}


def _told(entry: dict[str, Any]) -> str:
    by = f", by {entry['actor']}" if entry["actor"] else ""
    lines = [f"Escalation {entry['escalation']} of window {entry['window']!r} ({entry['at'][:19]}Z{by})"]
    lines.append(f"[{entry['cause']}] {_CAUSES[entry['cause']]}")
    for kind, names in entry["subjects"].items():
        named = f"{'claim' if kind == 'unsupported-decision' else 'message'} {some(names)}"
        lines.append(f"{kind}: {'it was removed' if kind == 'system-prompt' else named}")
    for field, value in (entry["proposal"] or {}).items():
        if isinstance(value, list) and value:
            lines.append(f"it would {field}: {some(value, len(value))}")
        elif value:
            lines.append(f"its {field}: {json.dumps(value, ensure_ascii=False)}")
    return "\n  ".join(lines)
