"""Version 1's guards, and one more thing that a model may not remove without a person's approval."""

from collections.abc import Collection

from provenance_es.domain.events import Guard, Numbers, Request
from provenance_es.domain.rules.v1 import guards
from provenance_es.domain.rules.v2.doors import hidden_doors
from provenance_es.domain.rules.v2.plan import is_standing
from provenance_es.domain.scene import Scene
from provenance_es.domain.state import State


def tripped(
    state: State, scene: Scene, request: Request, also_gone: Collection[int]
) -> tuple[tuple[Guard, Numbers], ...]:
    """Working state and loaded instructions are load-bearing, as is whatever else the policy would halt a prune for."""
    named = set(request.targets)
    bearing = {
        slot.key
        for slot in scene.slots
        if slot.key in named and (is_standing(state, slot) or hidden_doors(state, slot))
    }
    return guards.tripped(state, scene._replace(cited=scene.cited | bearing), request, also_gone)
