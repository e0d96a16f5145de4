"""The least and the most that a score can have been, whatever some erased messages said.

Erased text has a say in how rare each term is, and so in its weight and in which terms of a long query are used.
"""

from collections.abc import Sequence
from heapq import nlargest
from typing import NamedTuple

from provenance_es.domain.events import piece_of_key
from provenance_es.domain.history import CALLS, Segment
from provenance_es.domain.policy import part
from provenance_es.domain.rules.v1 import recall
from provenance_es.evidence.v1 import relevance, scores
from provenance_es.evidence.v1.index import Weights
from provenance_es.evidence.v1.reader import Reader
from provenance_es.evidence.v1.terms import is_identifier, terms
from provenance_es.verifier.stored_texts import StoredTexts


class Bounded(NamedTuple):
    """A query. `low` has the terms that were surely used, and `high` all that may have been, or is None if erased."""

    number: int
    say: int
    most: int
    low: Weights
    high: Weights | None

    def shares(self, held: set[bytes] | None) -> tuple[int, int]:
        """The least and the most relevance of a segment that holds some terms, or whose text is gone."""
        if self.high is None or held is None:
            return 0, 100 * self.say
        least = sum(weight for term, weight in self.low.items() if term in held)
        most = sum(weight for term, weight in self.high.items() if term in held)
        many = sum(nlargest(self.most, (weight for term, weight in self.high.items() if term not in held)))
        few = sum(self.low.values()) - least
        return relevance.weighed(self.say, least, least + many), relevance.weighed(self.say, most, most + few)


class Bounds:
    def __init__(self, texts: StoredTexts, reader: Reader) -> None:
        self._texts, self._state, self._scores, self._text_index = texts, texts.state, reader.scores, reader.text_index

    def query(self, number: int, say: int, asked: str | None = None) -> Bounded:
        state, index = self._state, self._text_index.index
        most = -(-state.policy.recall.terms * say // 10)
        if number >= 0 and not self._texts.readable([number]):
            return Bounded(number, say, most, {}, None)
        words, own = self._scores.query(number, say, asked).terms, state.key(number) if number >= 0 else -1
        bounds = {term: index.bounds(term, len(state.history), self._text_index.unread) for term in words}
        # A term is surely among the rarest if too few others can be as rare.
        rarities = nlargest(most + 1, (high >> is_identifier(term) for term, (_, high) in bounds.items()))
        bar = rarities[most] if len(rarities) > most else -1
        usable = index.weights(words, own, len(state.history), len(words))
        low = {term: bounds[term][0] for term in usable if bounds[term][0] >> is_identifier(term) > bar}
        return Bounded(number, say, most, low, {term: high for term, (_, high) in bounds.items()})

    def terms(self, key: int) -> set[bytes] | None:
        if key < 0:
            return terms(self._texts.transcript(key)) if self._texts.get(piece_of_key(key)) else None
        numbers = self._state.history.segment(key).numbers
        return set[bytes]().union(*map(self._text_index.terms, numbers)) if self._texts.readable(numbers) else None

    def score(
        self, queries: Sequence[Bounded], key: int, segment: Segment, formula: relevance.Formula
    ) -> tuple[int, int] | None:
        """None if its cost goes by the tools that it calls, and its text is gone."""
        state, held = self._state, self.terms(key)
        if held is None and state.policy.costs.tools and segment.traits & CALLS:
            return None
        shares = [query.shares(held) for query in queries if query.number < 0 or state.key(query.number) != key]
        least, most = sum(low for low, _ in shares), sum(high for _, high in shares)
        cost = self._scores.cost(key, segment)
        return formula(state, segment, least, cost), formula(state, segment, most, cost)

    def must_have_recalled(self) -> bool:
        """Whether some segment was surely nominated, scored high enough, and fitted."""
        state, index, unread = self._state, self._text_index.index, self._text_index.unread
        queries = [self.query(*each) for each in relevance.recall_queries(state)]
        if any(query.high is None for query in queries):
            return False
        own = {*(state.key(query.number) for query in queries), state.newest}
        low, high = self._nominations(queries, index.newest - unread)
        rivals = {key: share for key, share in high.items() if key not in own and key not in state.slots}
        bar = 0
        for key in (key for key in state.slots if key >= 0 and key not in own and key not in state.pins):
            if key in high or self.terms(key) is None:
                bounds = self.score(queries, key, state.history.segment(key), relevance.recall_score)
                if bounds is None:
                    return False
                bar = max(bar, bounds[1])
        places = state.policy.recall.segments + scores.RUNNERS_UP - unread
        nominated = (key for key in sorted(low.keys() & rivals.keys()) if state.known(key))
        return state.policy.recall.segments > 0 and any(
            sum(share >= low[key] for share in rivals.values()) <= places and self._is_recalled(queries, key, bar)
            for key in nominated
        )

    def _is_recalled(self, queries: Sequence[Bounded], key: int, bar: int) -> bool:
        """Whether a nominated segment comes back, or others before it, if nothing in the view scores above `bar`."""
        state, segment = self._state, self._state.history.segment(key)
        least, _ = self.score(queries, key, segment, relevance.recall_score) or (0, 0)
        size = sum(
            each.tokens - each.thinking for each in map(state.history.segment, recall.with_revisions(state, key))
        )
        wanted = least > (bar if recall.is_prose(segment) else bar * recall.WORTH_SPARE_ROOM // 100)
        is_spare = size + 2 * recall.MARKERS <= state.policy.budget - state.tokens
        fits = size <= part(state.policy.shares.recall, state.room)
        return wanted and fits and (is_spare or least > max(bar, recall.WORTH_A_PRUNE))

    def _nominations(self, queries: Sequence[Bounded], newest: int) -> tuple[dict[int, int], dict[int, int]]:
        """The least share of each segment that surely matches well enough, and the most of each that may."""
        state, index, low, high = self._state, self._text_index.index, dict[int, int](), dict[int, int]()
        for query in queries:
            weights = query.high or {}
            total = sum(nlargest(query.most, weights.values()))
            least = relevance.least_hits(total, max(0, len(weights) - state.policy.recall.terms))
            for key, hits in index.holders(query.low, least, newest).items():
                low[key] = low.get(key, 0) + relevance.share(hits, total)
            for key, hits in index.holders(weights, 0).items():
                high[key] = high.get(key, 0) + relevance.share(hits, max(hits, sum(query.low.values())))
        return low, high
