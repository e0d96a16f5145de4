"""Whether two prunes leave the same view in either order."""

from collections.abc import Callable, Collection

from provenance_es.domain.events import Request, Residues
from provenance_es.domain.guards import cited_by, tripped
from provenance_es.domain.layout import in_order
from provenance_es.domain.plan import Scene, plan
from provenance_es.domain.state import Removal, State

# A prune as a function: what it leaves of a scene, given what else goes at the same time. None is a refusal.
Move = Callable[[Scene, Collection[int]], Scene | None]


def proposed(state: State, request: Request, guarded: bool = True) -> Move:
    def move(scene: Scene, also_gone: Collection[int]) -> Scene | None:
        present = {slot.key for slot in scene.slots}.difference(also_gone)
        if not present.issuperset(request.keep) or (guarded and tripped(state, scene, request, also_gone)):
            return None
        slots = [slot for slot in scene.slots if slot.key not in request.targets]
        return Scene(slots, scene.held, scene.cited | cited_by(state, request))

    return move


def replayed(state: State, removal: Removal) -> tuple[Scene, Move]:
    """The scene that a past prune met, and that prune as a move."""
    slots = in_order(state.whole(slot.segment, bare=True) if slot.thinking else slot for slot in removal.before)
    before = Scene(slots, removal.held, removal.cited)
    if removal.request:
        approved = bool(tripped(state, before, removal.request))
        return before, proposed(state, removal.request, guarded=not approved)

    def move(scene: Scene, also_gone: Collection[int]) -> Scene:
        scores = {slot.key: removal.scores.get(slot.key, 0) for slot in scene.slots}
        kept = plan(state, scene, scores, removal.marker).kept if any(s.key >= 0 for s in scene.slots) else {}
        return scene._replace(slots=[s._replace(tokens=kept[s.key]) for s in scene.slots if s.key in kept])

    return before, move


def residues(scene: Scene, a: Move, b: Move) -> Residues:
    """A refusal changes nothing. Two moves that each pass alone stand or fall together."""
    after_a, after_b = a(scene, ()), b(scene, ())
    if after_a is None or after_b is None:
        together = _residue(after_a or after_b or scene)
    else:
        everything, left_a, left_b = (dict(_residue(each)) for each in (scene, after_a, after_b))
        together = _residue(scene)
        if a(scene, everything.keys() - left_b.keys()) and b(scene, everything.keys() - left_a.keys()):
            together = tuple((key, min(size, left_b[key])) for key, size in left_a.items() if key in left_b)
    after_a, after_b = after_a or scene, after_b or scene
    return Residues(
        a_then_b=_residue(b(after_a, ()) or after_a), b_then_a=_residue(a(after_b, ()) or after_b), together=together
    )


def _residue(scene: Scene) -> tuple[tuple[int, int], ...]:
    return tuple((slot.key, slot.tokens) for slot in scene.slots)
