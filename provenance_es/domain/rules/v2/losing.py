"""How a turn ends: its losses go on the record, unless the policy halts for one."""

from collections.abc import Iterable, Iterator, Sequence

from provenance_es.domain import events as ev
from provenance_es.domain import losses
from provenance_es.domain.halts import halt
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.policy import Door, Policy
from provenance_es.domain.state import State

_DOORS: dict[ev.LossKind | None, Door] = {
    "pin": "user-words",
    "system-prompt": "user-words",
    "rule": "user-words",
    "task": "user-words",
    "failure": "negative-result",
    "cited": "load-bearing",
    "working-state": "load-bearing",
}
# What a person is told of when it leaves by another way than a prune.
_ESCALATED = ("pin", "system-prompt", "rule", "cited")


def door_of(policy: Policy, kind: ev.LossKind | None) -> Door | None:
    """The one-way door that a kind of loss is under a policy, if it is one."""
    if kind in losses.WORDS and policy.doors == "all":
        return "user-words"
    if kind == "commitment" and "load-bearing" in policy.halt_on:
        return "load-bearing"
    return _DOORS.get(kind)


def _subjects(state: State, lost: Iterable[ev.Loss]) -> Iterator[tuple[int, str]]:
    for loss in (loss for loss in lost if not loss.asked):
        yield from [(losses.prompt_key(state), "system-prompt")] if loss.prompt else []
        yield from ((state.key(number), door_of(state.policy, loss.kind) or "") for number in loss.messages)


def end_turn(state: State, inputs: Inputs, stored: int, tokens: int) -> Decision:
    policy, slots, found = state.policy, tuple(state.slots.values()), list[tuple[int, int]]()

    def look(doubtful: Sequence[tuple[int, ev.LossKind]], places: ev.Numbers) -> ev.Pairs:
        found.extend(inputs.still_shown(doubtful, places))
        return tuple(found)

    lost = losses.compare(state, slots, look).losses
    if lost:
        halting = (loss for loss in lost if door_of(policy, loss.kind) in policy.halt_on)
        if halts := tuple(dict.fromkeys(_subjects(state, halting))):
            refusal = ev.TurnRefused(cause="door", policy=policy.hash, stored=stored, marker=0, found=tuple(found))
            yield from halt(state, refusal, halts)
            return
        told = dict.fromkeys(_subjects(state, (loss for loss in lost if loss.kind in _ESCALATED)))
        if subjects := tuple(pair for pair in told if pair[0] not in state.doors):
            yield escalation(state, subjects)
    yield ev.TurnTaken(turn=state.turn, tokens=tokens, view=state.digest(slots), lost=lost, found=tuple(found))


def escalation(state: State, lost: tuple[tuple[int, str], ...]) -> ev.Escalated:
    """While one waits for a person, later losses join it."""
    waiting = (number for number, each in state.escalations.items() if each.cause == "door")
    return ev.Escalated(cause="door", subjects=lost, joins=max(waiting, default=None))
