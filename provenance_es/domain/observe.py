"""Judges what another pruner sent against the pinned policy."""

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.apply import observed_slots
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import WHOLE, State
from provenance_es.errors import RefusedError


def left_out(state: State, sent: ev.Numbers) -> list[int]:
    """The messages that were in the last request, or came after it, and are not in this one."""
    present = set(sent)
    expected = (n for slot in state.slots.values() if slot.kind == WHOLE for n in slot.segment.numbers)
    return [number for number in expected if number not in present and state.known(number)]


def missing(state: State, sent: ev.Numbers) -> list[int]:
    """Those that are left out, and those that lived on only as quotes in the pruner's own text."""
    quoted = {number for _, quotes in state.quoting for number in quotes if state.known(number)}
    return sorted(quoted.difference(sent).union(left_out(state, sent)))


def observe(state: State, sent: ev.Numbers, added: tuple[ev.Addition, ...]) -> Decision:
    """A loss is reported once, at the turn where it happens. A lost system prompt is pin -1."""
    if state.turn and not state.observing:
        raise RefusedError("this window manages its own view, so it cannot observe: use another window id")
    if state.policy.instructions:
        raise RefusedError("a policy's instructions cannot reach the model when another pruner sends the request")
    slots = observed_slots(state, sent, added)
    places = {key: place for place, key in reversed(list(enumerate(sent)))}
    quoted = {number for addition in added for number in addition.quotes}
    quoted.update(number for key, quotes in state.quoting if key in places for number in quotes)
    texts = {slot.segment.same for slot in slots if slot.key >= 0}
    rows = (state.history[number] for number in missing(state, sent) if number not in quoted)
    lost = [row for row in rows if row.same not in texts]
    had_system = state.last_turn and state.last_turn.frame.system
    tokens = state.frame.tokens + sum(slot.tokens for slot in slots)
    breaches: tuple[tuple[ev.Breach, list[int]], ...] = (
        (
            "lost-pin",
            [-1] * bool(had_system and not state.frame.system) + [r.last for r in lost if r.first in state.pins],
        ),
        ("lost-user-words", [row.last for row in lost if row.traits & h.PRESUMED]),
        ("lost-negative", [row.last for row in lost if state.unresolved(row)]),
        ("uncited-text", [places[addition.text.key] for addition in added if not addition.verbatim]),
        ("over-budget", [tokens] if tokens > state.policy.budget else []),
    )
    yield ev.Observed(
        turn=state.turn,
        policy=state.policy.hash,
        sent=sent,
        added=added,
        tokens=tokens,
        violations=tuple((breach, tuple(numbers)) for breach, numbers in breaches if numbers),
        view=state.digest(slots),
    )
