"""Replays a window, and finds the neighbouring prunes whose order mattered."""

import copy
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from provenance_es.domain import events as ev
from provenance_es.domain import order
from provenance_es.domain.apply import apply
from provenance_es.domain.order import cited_by
from provenance_es.domain.scene import Scene, scene_of
from provenance_es.domain.state import Removal, State
from provenance_es.evidence.plugins import Plugins
from provenance_es.evidence.readers import reader_of
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.reader import Reader
from provenance_es.writer.aggregate import Record


class Conflict(NamedTuple):
    """Two prunes, by their events and turns, and what they leave in either order and together."""

    first: int
    second: int
    turns: tuple[int, int]
    residues: ev.Residues

    @property
    def segments(self) -> list[int]:
        """The segments whose fate depends on the order."""
        left = [set(each) for each in (self.residues.a_then_b, self.residues.b_then_a, self.residues.together)]
        return sorted({key for key, _ in set.union(*left) - set.intersection(*left)})


class _PastTexts(Texts):
    """A window's text for an earlier state of it, less what has been erased since."""

    def __init__(self, state: State, present: Texts) -> None:
        super().__init__(state, present._fetch)
        self._destroyed = present.state.destroyed

    def missing(self, piece: int) -> None:
        if piece not in self._destroyed:
            super().missing(piece)


def conflicts(records: Iterable[Record], texts: Texts, plugins: Plugins) -> Iterator[Conflict]:
    """Each prune runs under the policy and pins of its own time. None is compared across a rewind or an erasure."""
    state = State()
    reader: Reader | None = None
    last: tuple[State, Removal] | None = None
    for record in records:
        event = record.event
        if not isinstance(event, ev.Pruned):
            apply(state, event)
            last = None if isinstance(event, ev.Rewound | ev.Erased) else last
            continue
        then = copy.copy(state)
        then.slots = state.slots.copy()
        scene, scores = scene_of(state), event.denominator.scores
        if last:
            scene = order.met_by(*last, scene.slots)
            if event.cause == "budget":
                plugins.require(state.policy.changed(summaries={"summariser": None}))
                reader = reader or reader_of(_PastTexts(state, texts), plugins)
                scores = _scores(reader, scene) | scores
        apply(state, event)
        removal = state.removals[-1]
        if last and not order.builds_on(removal.request, last[1]):
            first = last[1]
            # What the first prune made load-bearing was not so before it.
            its_own = cited_by(then, first.request) - first.cited if first.request else set()
            a = order.replayed(*last, scene, first.scores)
            b = order.replayed(then, removal._replace(cited=removal.cited - its_own), scene, scores)
            if not (found := order.residues(scene, a, b)).commute:
                yield Conflict(first.version, removal.version, (first.turn, removal.turn), found)
        last = then, removal


def _scores(reader: Reader, scene: Scene) -> dict[int, int]:
    """What the scorer would give now, had the last prune not been made."""
    state, actual = reader.state, reader.state.slots
    keys = tuple(slot.key for slot in scene.slots if slot.key not in state.pins)
    reader.text_index.catch_up()
    state.slots = {slot.key: slot for slot in scene.slots}
    try:
        return dict(zip(keys, reader.score(keys, frozenset(keys)).scores, strict=True))
    finally:
        state.slots = actual
