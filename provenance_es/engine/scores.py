"""Scores segments for a prune, and finds those that a query asks for."""

import math
from collections.abc import Sequence
from heapq import nlargest

from provenance_es.domain import history as h
from provenance_es.domain.events import Denominator, Match, Numbers, Piece, Scoring
from provenance_es.domain.history import Segment
from provenance_es.domain.prune import BUILT_IN_SCORER
from provenance_es.engine.memory import Memory
from provenance_es.engine.plugins import Candidate, Plugins, ScoreRequest
from provenance_es.engine.texts import Texts
from provenance_es.errors import PluginError
from provenance_es.scoring import relevance
from provenance_es.scoring.index import Statistic
from provenance_es.scoring.terms import terms

# What one query found: its statistics, each segment's hits, and the weight of all its terms.
Found = tuple[list[Statistic], dict[int, int], int]


class Scores:
    def __init__(self, texts: Texts, memory: Memory, plugins: Plugins) -> None:
        self.state, self.texts, self.memory, self._plugins = texts.state, texts, memory, plugins

    def query_text(self, query: int) -> str:
        if query < 0:
            return self.state.policy.horizon[-1 - query]
        reading = self.texts.reading(query)
        return reading.text("user" if reading.role == "user" else None) if reading else ""

    def find(self, query: int, text: str) -> Found:
        state, index = self.state, self.memory.index
        own, messages = state.key(query) if query >= 0 else -1, len(state.history)
        statistics = index.statistics(terms(text), own, messages, state.policy.recall.terms)
        return statistics, *index.hits(statistics, messages)

    def match(self, query: int, found: Found, keys: Numbers) -> Match:
        statistics, hits, total = found
        numbers = tuple([number for statistic in statistics for number in statistic[1:]])
        return Match(query=query, terms=numbers, total=total, hits=tuple([hits.get(key, 0) for key in keys]))

    def _cost(self, key: int, segment: Segment) -> int:
        priced = self.state.policy.costs.tools and segment.traits & h.CALLS
        return relevance.cost(self.state, key, segment, self.texts.tools(segment) if priced else ())

    def score(self, keys: Numbers, kept: frozenset[int]) -> Scoring:
        state, queries = self.state, relevance.horizon(self.state)
        segments = [state.slots[key].segment for key in keys]
        if state.policy.scorer != BUILT_IN_SCORER:
            return self._by_the_user(keys, segments, kept, [query for query, _ in queries])
        matches = tuple(self.match(query, self.find(query, self.query_text(query)), keys) for query, _ in queries)
        sums = relevance.relevances(state, keys, matches, (weight for _, weight in queries))
        scores = (
            relevance.keep_score(state, segment, total, self._cost(key, segment))
            for key, segment, total in zip(keys, segments, sums, strict=True)
        )
        return Scoring(scores=tuple(scores), matches=matches)

    def _by_the_user(
        self, keys: Numbers, segments: Sequence[Segment], kept: frozenset[int], queries: list[int]
    ) -> Scoring:
        state, name = self.state, self.state.policy.scorer
        queries.sort(key=lambda query: (query in state.queries, query), reverse=True)
        candidates = tuple(
            Candidate(key, self.texts.transcript(key), segment.tokens, state.turn - segment.turn)
            for key, segment in zip(keys, segments, strict=True)
        )
        request = ScoreRequest(tuple(map(self.query_text, queries)), candidates, kept)
        try:
            raw = [float(score) for score in self._plugins.scorers[name](request)]
        except Exception as error:
            raise PluginError(f"the scorer {name!r} failed with {type(error).__name__}") from error
        if len(raw) != len(keys) or not all(math.isfinite(score) and score <= 1e9 for score in raw):
            raise PluginError(f"the scorer {name!r} must give {len(keys)} finite numbers of at most 1e9")
        scores = (
            round(max(score, 0) * 10**6) * self._cost(key, segment) // 100
            for key, segment, score in zip(keys, segments, raw, strict=True)
        )
        return Scoring(scores=tuple(scores), matches=tuple(Match(query=q, terms=(), total=0, hits=()) for q in queries))

    def search(self, asked: Piece | None) -> Denominator | None:
        state = self.state
        queries = [(-1, 10)] if asked else relevance.recall_queries(state)
        found = [self.find(q, (self.texts.get(asked.n) or "") if asked else self.query_text(q)) for q, _ in queries]
        keys = self.nominate([query for query, _ in queries], found, automatic=asked is None)
        if not keys:
            return None
        matches = tuple(self.match(query, each, keys) for (query, _), each in zip(queries, found, strict=True))
        sums = relevance.relevances(state, keys, matches, (weight for _, weight in queries))
        scores = tuple(
            relevance.recall_score(state, segment, total, self._cost(segment.first, segment))
            for segment, total in zip(map(state.history.segment, keys), sums, strict=True)
        )
        scoring = Scoring(scores=scores, matches=matches)
        return Denominator(segments=keys, passes=(scoring,), before=sum(scores), after=sum(scores))

    def nominate(self, queries: Sequence[int], found: Sequence[Found], automatic: bool) -> Numbers:
        """The best matches that are out of the view and, for them to beat, the best that are in it."""
        state, most = self.state, 2 * self.state.policy.recall.segments
        shares: dict[int, int] = {}
        for _, hits, total in found:
            least = relevance.least_hits(total) if automatic else 1
            for key, weight in hits.items():
                if weight >= least:
                    shares[key] = shares.get(key, 0) + relevance.share(weight, total)
        for query in (*map(state.key, queries), state.newest):
            shares.pop(query, None)
        ranking = nlargest(4 * most, ((share, key) for key, share in shares.items() if key not in state.slots))
        absent = [key for _, key in ranking if state.known(key)][:most]
        if automatic and not absent:
            return ()
        shown = ((share, key) for key, share in shares.items() if key in state.slots and key not in state.pins)
        return tuple(sorted(absent + [key for _, key in nlargest(most, shown)]))
