"""Scores worked out again when some of the history has been erased since.

Corpus statistics then come from the record, so erasing one message voids only its own hits, and the hits of
the query that it was. Every other part of every score is still recomputed.
"""

from collections.abc import Callable, Iterable, Sequence

from provenance_es.audit.recorded import Divergence, Recorded
from provenance_es.domain.events import Denominator, Match, Numbers, Piece, Scoring
from provenance_es.engine.memory import Memory
from provenance_es.engine.plugins import Plugins
from provenance_es.engine.scores import Found, Scores
from provenance_es.engine.texts import Texts
from provenance_es.scoring.terms import terms


class Rescoring(Scores):
    def __init__(
        self,
        texts: Texts,
        memory: Memory,
        recorded: Recorded,
        readable: Callable[[Iterable[int]], bool],
        count_skipped: Callable[[], None],
    ) -> None:
        super().__init__(texts, memory, Plugins())
        self._recorded, self._readable, self._count_skipped = recorded, readable, count_skipped
        self._keys: Numbers = ()
        self._theirs = Scoring(scores=())

    def rescore(self, keys: Numbers, kept: frozenset[int]) -> Scoring:
        self._keys, self._theirs = keys, self._recorded.score(keys, kept)
        return self._with_erased(self.score(keys, kept))

    def research(self, query: Piece | None) -> Denominator | None:
        """Which segments were nominated cannot be worked out again, but their scores can."""
        self._count_skipped()
        recorded = self._recorded.search(query)
        if recorded is None:
            return None
        self._keys, self._theirs = recorded.segments, recorded.applied
        found = self.search(query)
        return found and recorded.model_copy(update={"passes": (self._with_erased(found.applied),)})

    def nominate(self, queries: Sequence[int], found: Sequence[Found], automatic: bool) -> Numbers:
        return self._keys

    def _has_text(self, key: int) -> bool:
        return key < 0 or self._readable(self.state.history.segment(key).numbers)

    def _their_match(self, query: int) -> Match:
        for match in self._theirs.matches:
            if match.query == query:
                return match
        raise Divergence("a query of the horizon was not scored for", query, None)

    def find(self, query: int, text: str) -> Found:
        theirs = self._their_match(query)
        their_hits = dict(zip(self._keys, theirs.hits, strict=True))
        if not text:
            self._count_skipped()
            return [], their_hits, theirs.total
        words, places = sorted(terms(text)), (theirs.terms[start::3] for start in range(3))
        statistics = [(words[place], place, count, oldest) for place, count, oldest in zip(*places, strict=True)]
        hits, total = self.memory.index.hits(statistics, len(self.state.history))
        return statistics, hits | {key: n for key, n in their_hits.items() if not self._has_text(key)}, total

    def match(self, query: int, found: Found, keys: Numbers) -> Match:
        return super().match(query, found, keys).model_copy(update={"terms": self._their_match(query).terms})

    def _with_erased(self, ours: Scoring) -> Scoring:
        scores = list(ours.scores)
        for place, key in enumerate(self._keys):
            if not self._has_text(key):
                self._count_skipped()
                scores[place] = self._theirs.scores[place]
        return ours.model_copy(update={"scores": tuple(scores)})
