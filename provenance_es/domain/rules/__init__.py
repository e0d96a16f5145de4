"""What each policy version decides. Elsewhere a command only asks whether the version has some feature yet."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.policy import Door
from provenance_es.domain.rules.v1 import guards, markers, plan, recall, turn
from provenance_es.domain.rules.v2 import doors as doors_2
from provenance_es.domain.rules.v2 import guards as guards_2
from provenance_es.domain.rules.v2 import losing
from provenance_es.domain.rules.v2 import notes as notes_2
from provenance_es.domain.rules.v2 import plan as plan_2
from provenance_es.domain.rules.v2 import recall as recall_2
from provenance_es.domain.rules.v2 import turn as turn_2
from provenance_es.domain.scene import Plan, Scene
from provenance_es.domain.state import Line, Slot, State

Locate = Callable[[ev.Numbers, int], int]


class Rules(NamedTuple):
    # What a turn does by itself before it prunes, such as recalling.
    begin_turn: Callable[[State, Inputs], Decision]
    # How a turn ends once its view fits, given how many messages came with it and the view's tokens.
    end_turn: Callable[[State, Inputs, int, int], Decision]
    # Whether a view of so many tokens must be pruned.
    is_full: Callable[[State, int], bool]
    # What a prune keeps, given the scores and the price of a marker.
    plan: Callable[[State, Scene, Mapping[int, int], int], Plan]
    # The protected text that is lost if only some allowances remain, and the escalation for such a loss.
    doors: Callable[[State, Scene, Mapping[int, int]], list[tuple[int, Door]]]
    escalation: Callable[[State, tuple[tuple[int, Door], ...]], ev.Escalated]
    # The excerpts and notes that make some slots a view.
    lay_out: Callable[[State, Inputs, Sequence[Slot], Sequence[Line], int, Mapping[int, int]], ev.Layout]
    # A recall that the caller or the model asked for.
    recall: Callable[[State, Inputs, int | ev.Piece, int | None, Literal["request", "read"], Locate], Decision]
    # The guards that a proposal trips, and why it cannot be carried out whoever approves.
    tripped: Callable[[State, Scene, ev.Request, Collection[int]], tuple[tuple[ev.Guard, ev.Numbers], ...]]
    objection: Callable[[State, Scene, ev.Request, Collection[int]], tuple[ev.Objection, ev.Numbers] | None]


_FIRST = Rules(
    begin_turn=turn.begin_turn,
    end_turn=turn.end_turn,
    is_full=turn.is_full,
    plan=plan.plan,
    doors=plan.doors,
    escalation=turn.escalation,
    lay_out=markers.lay_out,
    recall=recall.recall,
    tripped=guards.tripped,
    objection=guards.objection,
)
_SECOND = _FIRST._replace(
    begin_turn=turn_2.begin_turn,
    end_turn=losing.end_turn,
    is_full=turn_2.is_full,
    plan=plan_2.plan,
    doors=doors_2.doors,
    escalation=losing.escalation,
    lay_out=notes_2.lay_out,
    recall=recall_2.recall,
    tripped=guards_2.tripped,
)
RULES = {1: _FIRST, 2: _SECOND}


def rules_of(state: State) -> Rules:
    return RULES[state.policy.version]
