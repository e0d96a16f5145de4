"""Scores worked out again when some of the history has been erased since.

In format 1 the weights of terms then come from the record, within the bounds that the surviving text sets. So erasing
one message voids only its own hits, and the hits of the query that it was. Format 2 records no weights, so the
score itself is held to those bounds.
"""

from collections.abc import Callable, Sequence

from provenance_es.domain.events import Denominator, Match, Numbers, Piece, Scoring, piece_of_key
from provenance_es.domain.history import Segment
from provenance_es.evidence.plugins import Plugins
from provenance_es.evidence.v1 import relevance
from provenance_es.evidence.v1.reader import Reader
from provenance_es.evidence.v1.scores import Query, Scores
from provenance_es.evidence.v1.terms import is_identifier
from provenance_es.verifier.recorded import Divergence, Recorded
from provenance_es.verifier.stored_texts import StoredTexts
from provenance_es.verifier.v1.bounds import Bounded, Bounds


class Rescoring(Scores):
    def __init__(
        self, texts: StoredTexts, reader: Reader, recorded: Recorded, count_skipped: Callable[[], None]
    ) -> None:
        super().__init__(texts, reader.text_index, Plugins())
        self._recorded, self._readable, self._count_skipped = recorded, texts.readable, count_skipped
        self._within = Bounds(texts, reader)
        self._keys: Numbers = ()
        self._theirs = Scoring(scores=())

    def rescore(self, keys: Numbers, kept: frozenset[int]) -> Scoring:
        self._keys, self._theirs = keys, self._recorded.score(keys, kept)
        if self.state.stored_format > 1:
            queries = [self._within.query(*each) for each in relevance.horizon(self.state)]
            return self._bounded(queries, [self.state.slots[key].segment for key in keys], relevance.keep_score)
        return self._with_erased(self.score(keys, kept))

    def _bounded(self, queries: Sequence[Bounded], segments: Sequence[Segment], formula: relevance.Formula) -> Scoring:
        """Each recorded score, or the nearest that the surviving text allows."""
        scores = []
        for key, segment, theirs in zip(self._keys, segments, self._theirs.scores, strict=True):
            least, most = self._within.score(queries, key, segment, formula) or (0, max(theirs, 1))
            if least < most:
                self._count_skipped()
            scores.append(min(max(theirs, least), most))
        return Scoring(scores=tuple(scores), queries=tuple(query.number for query in queries))

    def research(self, query: Piece | None) -> Denominator | None:
        """Which segments were nominated cannot be worked out again, but their scores can."""
        self._count_skipped()
        recorded = self._recorded.search(query)
        if recorded is None:
            if query is None and self._within.must_have_recalled():
                raise Divergence("the surviving text calls for a recall, and none was made", kind="evidence")
            return None
        self._keys, self._theirs = recorded.segments, recorded.applied
        if self.state.stored_format > 1:
            asked = [(-1, 10)] if query else relevance.recall_queries(self.state)
            text = self.texts.get(query.n) if query else None
            queries = [self._within.query(*each, text or "" if query else None) for each in asked]
            if query and text is None:
                queries = [queries[0]._replace(high=None)]
            segments = list(map(self.state.history.segment, self._keys))
            return recorded.model_copy(update={"passes": (self._bounded(queries, segments, relevance.recall_score),)})
        found = self.search(query)
        return found and recorded.model_copy(update={"passes": (self._with_erased(found.applied),)})

    def rules_reached(self) -> Numbers:
        return ()

    def nominate(self, queries: Sequence[Query], automatic: bool) -> Numbers:
        return self._keys

    def _has_text(self, key: int) -> bool:
        return (
            self._readable(self.state.history.segment(key).numbers)
            if key >= 0
            else bool(self.texts.get(piece_of_key(key)))
        )

    def _their_match(self, query: int) -> Match:
        for match in self._theirs.matches:
            if match.query == query:
                return match
        raise Divergence("a query of the horizon was not scored for", query, None)

    def query(self, number: int, say: int, asked: str | None = None) -> Query:
        ours, theirs = super().query(number, say, asked), self._their_match(number).terms
        if not ours.terms:
            return ours
        words = sorted(ours.terms)
        weights = {words[place]: weight for place, weight in zip(theirs[::2], theirs[1::2], strict=True)}
        for term, weight in weights.items():
            low, high = self._bounds(term)
            if not low <= weight <= high:
                raise Divergence("the surviving text rules out a term's weight", [low, high], weight, "evidence")
        # Erased text can have made a term more common, or added rarer ones that took its place, and no more.
        commonest = min((weight >> is_identifier(term) for term, weight in weights.items()), default=0)
        left_out = (self._bounds(term)[0] >> is_identifier(term) for term in ours.weights if term not in weights)
        if len(weights) < len(ours.weights) or max(left_out, default=0) > commonest:
            raise Divergence("a term of a query was left out", len(ours.weights), len(weights), "evidence")
        return ours._replace(weights=weights)

    def _bounds(self, term: bytes) -> tuple[int, int]:
        return self.text_index.index.bounds(term, len(self.state.history), self.text_index.unread)

    def matches(self, queries: Sequence[Query], keys: Numbers, segments: Sequence[Segment]) -> tuple[Match, ...]:
        found, readable = [], list(map(self._has_text, keys))
        for query, ours in zip(queries, super().matches(queries, keys, segments), strict=True):
            theirs = self._their_match(query.number)
            if not (query.terms or (query.number >= 0 and self._readable([query.number]))):
                self._count_skipped()
                ours = theirs
            hits = (own if known else other for own, other, known in zip(ours.hits, theirs.hits, readable, strict=True))
            found.append(ours.model_copy(update={"hits": tuple(hits)}))
        return tuple(found)

    def _with_erased(self, ours: Scoring) -> Scoring:
        scores = list(ours.scores)
        for place, key in enumerate(self._keys):
            if not self._has_text(key):
                self._count_skipped()
                scores[place] = self._theirs.scores[place]
        return ours.model_copy(update={"scores": tuple(scores)})
