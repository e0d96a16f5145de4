"""Whether two prunes leave the same view in either order."""

from collections.abc import Callable, Collection, Iterable, Mapping

from provenance_es.domain.events import Request, Residues
from provenance_es.domain.layout import in_order
from provenance_es.domain.rules import rules_of
from provenance_es.domain.scene import Scene
from provenance_es.domain.state import Removal, Slot, State

# A prune as a function: what it leaves of a scene, given what else goes at the same time. None is a refusal.
Move = Callable[[Scene, Collection[int]], Scene | None]


def cited_by(state: State, request: Request) -> set[int]:
    """The segments that become load-bearing if a request is accepted."""
    claims = request.summary.claims if request.summary else ()
    return {*request.keep, *request.cites, *(state.key(n) for claim in claims for n in claim.cites if state.known(n))}


def proposed(state: State, request: Request, cited: frozenset[int] = frozenset(), judged: bool = True) -> Move:
    """`cited` is what was load-bearing when the request was made, beside what the scene says."""
    targets = set(request.targets)

    def move(scene: Scene, also_gone: Collection[int]) -> Scene | None:
        met = scene._replace(cited=scene.cited | cited)
        if judged and (
            rules_of(state).tripped(state, met, request, also_gone)
            or rules_of(state).objection(state, met, request, also_gone)
        ):
            return None
        slots = [slot for slot in scene.slots if slot.key not in targets]
        asserted = scene.asserted + (request.summary.asserted if request.summary else 0)
        return scene._replace(slots=slots, cited=scene.cited | cited_by(state, request), asserted=asserted)

    return move


def made_by(removal: Removal) -> int | None:
    """The summary that a prune left."""
    return removal.request.summary.text.key if removal.request and removal.request.summary else None


def builds_on(request: Request | None, removal: Removal) -> bool:
    """Whether a request names the summary that a prune made, and so can only have come after it."""
    return request is not None and made_by(removal) in request.targets + request.keep + request.cites


def met_by(state: State, removal: Removal, later: Iterable[Slot]) -> Scene:
    """The scene that a past prune met, with what has arrived since: appends alone never conflict."""
    slots = {slot.key: slot for slot in later if slot.key != made_by(removal)}
    for slot in removal.before:
        slots[slot.key] = state.whole(slot.segment, bare=True) if slot.thinking else slot
    return Scene(in_order(slots.values()), removal.recalled, removal.cited)


def replayed(state: State, removal: Removal, scene: Scene, scores: Mapping[int, int]) -> Move:
    """A past prune as a move. A cut for the budget takes the segments in `scores`, and leaves the others alone."""
    if removal.request:
        judged = proposed(state, removal.request, removal.cited)
        # One that does not pass on its own was approved by a person.
        return judged if judged(scene, ()) else proposed(state, removal.request, judged=False)
    seen = {slot.key for slot in removal.before}.union(scores)

    def move(scene: Scene, also_gone: Collection[int]) -> Scene | None:
        own = [slot for slot in scene.slots if slot.key in seen]
        if all(slot.key < 0 for slot in own):
            return scene
        met = scene._replace(slots=own, recalled=removal.recalled, cited=scene.cited | removal.cited)
        kept = (
            rules_of(state).plan(state, met, {slot.key: scores.get(slot.key, 0) for slot in own}, removal.marker).kept
        )
        left = (slot for slot in scene.slots if slot.key in kept or slot.key not in seen)
        return scene._replace(slots=[s._replace(tokens=kept.get(s.key, s.tokens)) for s in left]) if kept else None

    return move


def residues(scene: Scene, a: Move, b: Move) -> Residues:
    """A refusal changes nothing. Two moves that each pass alone stand or fall together."""
    after_a, after_b = a(scene, ()), b(scene, ())
    if after_a is None or after_b is None:
        together = _residue(after_a or after_b or scene)
    else:
        everything, left_a, left_b = (dict(_residue(each)) for each in (scene, after_a, after_b))
        together = _residue(scene)
        beside_a, beside_b = scene._replace(asserted=after_a.asserted), scene._replace(asserted=after_b.asserted)
        if a(beside_b, everything.keys() - left_b.keys()) and b(beside_a, everything.keys() - left_a.keys()):
            together = tuple((key, min(size, left_b[key])) for key, size in left_a.items() if key in left_b)
    after_a, after_b = after_a or scene, after_b or scene
    return Residues(
        a_then_b=_residue(b(after_a, ()) or after_a), b_then_a=_residue(a(after_b, ()) or after_b), together=together
    )


def _residue(scene: Scene) -> tuple[tuple[int, int], ...]:
    return tuple((slot.key, slot.tokens) for slot in scene.slots)
