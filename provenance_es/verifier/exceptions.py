"""Counts what a policy let pass and an auditor may still ask about. None of it makes a record broken."""

from collections.abc import Sequence

from provenance_es.domain import events as ev
from provenance_es.domain.halts import removes_text
from provenance_es.domain.proposals import due_for_summary
from provenance_es.domain.scene import Scene
from provenance_es.domain.state import State

AMENDMENTS, UNSTABLE, UNSIGNED = "amendments", "unstable prunes", "unsigned approvals"
SKIPPED = "summaries that were due and skipped"
WINDOWS, MESSAGES = "windows erased whole", "messages erased singly"
OF_NOTE = {ev.Amended, ev.Resolved, ev.Pruned, ev.Erased}


def exceptions(state: State, event: ev.Event, unsummarised: Scene | None) -> Sequence[str]:
    """`state` is the one before the event. `unsummarised` is what a turn began with, if it asked no summariser."""
    if type(event) is ev.Erased:
        return [WINDOWS] if event.messages is None else [MESSAGES] * len(event.messages)
    found: dict[str, object] = {}
    if type(event) is ev.Amended:
        found = {AMENDMENTS: True, UNSIGNED: event.draft is not None and not event.approval}
    elif type(event) is ev.Resolved:
        found = {UNSIGNED: event.approved and not event.approval and removes_text(state.escalations[event.escalation])}
    elif type(event) is ev.Pruned and event.cause == "budget":
        due = unsummarised and due_for_summary(state, unsummarised, event)
        found = {UNSTABLE: not event.denominator.stable, SKIPPED: due}
    return [name for name, holds in found.items() if holds]
