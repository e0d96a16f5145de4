"""What each policy version lets replay take as recorded after an erasure, which depends on how it reads text."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

from provenance_es.domain import events as ev
from provenance_es.verifier.recorded import Recorded
from provenance_es.verifier.stored_texts import StoredTexts
from provenance_es.verifier.v1 import links, rescoring
from provenance_es.verifier.v2 import erased


class Rescoring(Protocol):
    """`Inputs.score`, `search` and `rules_reached`, for a history that has lost text since."""

    def rescore(self, keys: ev.Numbers, kept: frozenset[int]) -> ev.Scoring: ...

    def research(self, query: ev.Piece | None) -> ev.Denominator | None: ...

    def rules_reached(self) -> ev.Numbers: ...


class Allowances(NamedTuple):
    # Is given the texts, that version's reader, the record, and a function that counts what it skips.
    rescoring: Callable[[StoredTexts, Any, Recorded, Callable[[], None]], Rescoring]
    # The fields of a recorded message that stand, though reading it again gives others.
    excused_links: Callable[[StoredTexts, ev.Appended, ev.Appended, Collection[int]], dict[str, Any]]


ALLOWANCES = {
    1: Allowances(rescoring.Rescoring, links.excused_links),
    2: Allowances(erased.Rescoring, erased.excused_links),
}
