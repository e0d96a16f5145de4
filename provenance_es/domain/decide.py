"""The list of commands, for writing and for replay. Each goes by the first event that it gives.

A command reads only the caller's part of that event, and works out the rest. So the writer asks with an event
that holds just that part, and replay asks with the recorded one and compares. To add a command, add an entry.
"""

from collections.abc import Callable
from typing import Any

from provenance_es.domain import calls, commands, observe, proposals
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.rules import rules_of
from provenance_es.domain.state import State


def _recall(state: State, inputs: Inputs, event: ev.Recalled) -> Decision:
    """Where the writer chose the part, its choice replays as the caller's."""
    assert event.cause != "automatic"
    wanted = commands.placed(state, event.query) if event.query else event.segments[0]
    index = event.part[0] if event.part else None
    return rules_of(state).recall(state, inputs, wanted, index, event.cause, lambda keys, limit: 0)


COMMANDS: dict[type[ev.Event], Callable[[State, Inputs, Any], Decision]] = {
    ev.Opened: lambda state, _, e: commands.open_window(state, e),
    ev.FormatDeclared: lambda state, _, e: commands.declare_format(state),
    ev.Appended: lambda state, _, e: commands.append(state, e),
    ev.Framed: lambda state, _, e: commands.frame(state, e.system, e.tools, e.tokens),
    ev.Observed: lambda state, _, e: observe.observe(state, e.sent, e.added),
    ev.Asked: lambda state, _, e: calls.ask(state, e),
    ev.Answered: lambda state, _, e: calls.answer(state, e),
    ev.Recalled: _recall,
    ev.Pinned: lambda state, inputs, e: commands.pin(state, inputs, e.segment),
    ev.Released: lambda state, _, e: commands.release(state, e),
    ev.Rewound: lambda state, inputs, e: commands.rewind(state, inputs, e),
    ev.Justified: lambda state, _, e: commands.justify(state, e),
    ev.Proposed: lambda state, inputs, e: proposals.propose(state, inputs, e.request),
    ev.SummaryFailed: lambda state, _, e: proposals.note_failure(state, e),
    ev.Resolved: lambda state, inputs, e: proposals.resolve(state, inputs, e),
    ev.Drafted: lambda state, _, e: commands.draft(state, e.policy, e.reason, e.cites),
    ev.Amended: lambda state, _, e: commands.amend(state, e.policy, e.reason, e.cites, e.draft, e.approval),
    ev.Adopted: lambda state, _, e: commands.adopt(state, e),
    ev.Reread: lambda state, inputs, _: commands.reread(state, inputs),
    ev.Recounted: lambda state, inputs, _: commands.reread(state, inputs),
    ev.Tagged: lambda state, _, e: commands.tag(state, e),
    ev.HoldSet: lambda state, _, e: iter([commands.with_reason(state, e)]),
    ev.Erased: lambda state, _, e: commands.erase(state, e.messages, e.reason),
}
# A turn is the one command that has no first event of its own: `take_turn` can begin with any of these.
_OF_A_TURN = {ev.TurnTaken, ev.Pruned, ev.Repaired, ev.Stripped, ev.Repeated, ev.Expired, ev.TurnRefused, ev.Escalated}


def begins_turn(event: ev.Event) -> bool:
    return type(event) in _OF_A_TURN or (type(event) is ev.Recalled and event.cause == "automatic")


def decide(state: State, inputs: Inputs, event: ev.Event) -> Decision:
    """The events of the command that `event` asks for. There are none if no command begins with such an event."""
    command = COMMANDS.get(type(event))
    return command(state, inputs, event) if command else iter(())
