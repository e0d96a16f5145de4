"""What a prune is given, and what it decides."""

from collections.abc import Sequence
from typing import NamedTuple

from provenance_es.domain.events import Reason
from provenance_es.domain.layout import gather, in_order
from provenance_es.domain.state import Slot, State


class Scene(NamedTuple):
    """The segments in a view, without their thinking, and which of them are recalled or cited."""

    slots: Sequence[Slot]
    recalled: frozenset[int]
    cited: frozenset[int]
    # The tokens of assertions in summaries that are only supposed, and so have no slot.
    asserted: int = 0


class Plan(NamedTuple):
    """`kept` gives each survivor's allowance, `spare` the receipt's, and `needed` the least that a view can take."""

    kept: dict[int, int]
    removed: tuple[tuple[int, Reason], ...]
    spare: int
    needed: int


def scene_of(state: State) -> Scene:
    return Scene(in_order(gather(state, (slot.key for slot in state.content()))), state.recalled, state.cited)
