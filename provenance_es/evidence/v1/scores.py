"""Scores segments for a prune, and finds those that a query asks for."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from heapq import nlargest
from typing import NamedTuple

from provenance_es.domain import history as h
from provenance_es.domain.events import Denominator, Match, Numbers, Piece, Scoring
from provenance_es.domain.history import Segment
from provenance_es.domain.policy import BUILT_IN_SCORER
from provenance_es.errors import PluginError
from provenance_es.evidence.plugins import Candidate, Plugins, ScoreRequest
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1 import relevance
from provenance_es.evidence.v1.index import Weights
from provenance_es.evidence.v1.terms import is_identifier, terms
from provenance_es.evidence.v1.text_index import TextIndex

# Nomination goes by the index alone, so a few more than can be used are scored in full.
RUNNERS_UP = 4


class Query(NamedTuple):
    """A message's number or, from -1 down, a text of the policy or the caller; and its say in a score, in tenths."""

    number: int
    say: int
    terms: set[bytes]
    weights: Weights


class Scores:
    def __init__(self, texts: Texts, text_index: TextIndex, plugins: Plugins) -> None:
        self.state, self.texts, self.text_index, self._plugins = texts.state, texts, text_index, plugins

    def query_text(self, query: int) -> str:
        if query < 0:
            return self.state.policy.horizon[-1 - query]
        reading = self.texts.reading(query)
        return reading.text("user" if reading.role == "user" else None) if reading else ""

    def query(self, number: int, say: int, asked: str | None = None) -> Query:
        """A query with less of a say is allowed fewer terms."""
        state = self.state
        if number >= 0 and not state.history.traits(number) & h.FROM_TOOL:
            words = self.text_index.terms(number)
        else:
            words = terms(self.query_text(number) if asked is None else asked)
        own, most = state.history.first(number) if number >= 0 else -1, -(-state.policy.recall.terms * say // 10)
        return Query(number, say, words, self.text_index.index.weights(words, own, len(state.history), most))

    def matches(self, queries: Sequence[Query], keys: Numbers, segments: Sequence[Segment]) -> tuple[Match, ...]:
        """The weight of each query's terms that each segment holds."""
        wanted: dict[bytes, list[tuple[list[int], int]]] = {}
        hits = [[0] * len(keys) for _ in queries]
        for query, row in zip(queries, hits, strict=True):
            for term, weight in query.weights.items():
                wanted.setdefault(term, []).append((row, weight))
        every, terms_of = frozenset(wanted), self.text_index.terms
        for place, (key, segment) in enumerate(zip(keys, segments, strict=True)):
            if key < 0:
                held = every & terms(self.texts.transcript(key))
            elif key == segment.last:
                held = every & terms_of(key)
            else:
                held = frozenset().union(*(every & terms_of(number) for number in segment.numbers))
            for term in held:
                for row, weight in wanted[term]:
                    row[place] += weight
        return tuple(
            Match(query=query.number, terms=_statistics(query), total=sum(query.weights.values()), hits=tuple(row))
            for query, row in zip(queries, hits, strict=True)
        )

    def cost(self, key: int, segment: Segment) -> int:
        priced = self.state.policy.costs.tools and segment.traits & h.CALLS
        return relevance.cost(self.state, key, segment, self.texts.tools(segment) if priced else ())

    def score(self, keys: Numbers, kept: frozenset[int]) -> Scoring:
        state, horizon = self.state, relevance.horizon(self.state)
        segments = [state.slots[key].segment for key in keys]
        if state.policy.scorer != BUILT_IN_SCORER:
            return self._by_the_user(keys, segments, kept, [number for number, _ in horizon])
        return self._scoring([self.query(*each) for each in horizon], keys, segments, relevance.keep_score)

    def _scoring(
        self, queries: Sequence[Query], keys: Numbers, segments: Sequence[Segment], formula: relevance.Formula
    ) -> Scoring:
        state, matches = self.state, self.matches(queries, keys, segments)
        sums = relevance.relevances(state, keys, matches, (query.say for query in queries))
        scores = [
            formula(state, segment, total, self.cost(key, segment))
            for key, segment, total in zip(keys, segments, sums, strict=True)
        ]
        if state.stored_format > 1:
            return Scoring(scores=tuple(scores), queries=tuple(query.number for query in queries))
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
            round(max(score, 0) * 10**6) * self.cost(key, segment) // 100
            for key, segment, score in zip(keys, segments, raw, strict=True)
        )
        if state.stored_format > 1:
            return Scoring(scores=tuple(scores), queries=tuple(queries))
        return Scoring(scores=tuple(scores), matches=tuple(Match(query=n, terms=(), total=0, hits=()) for n in queries))

    def search(self, asked: Piece | None) -> Denominator | None:
        state = self.state
        if asked:
            queries = [self.query(-1, 10, self.texts.get(asked.n) or "")]
        else:
            queries = [self.query(*each) for each in relevance.recall_queries(state)]
        keys = self.nominate(queries, automatic=asked is None)
        if not keys:
            return None
        scoring = self._scoring(queries, keys, list(map(state.history.segment, keys)), relevance.recall_score)
        return Denominator(segments=keys, passes=(scoring,), before=sum(scoring.scores), after=sum(scoring.scores))

    def nominate(self, queries: Sequence[Query], automatic: bool) -> Numbers:
        """The best matches that are out of the view and, for them to beat, the best that are in it."""
        state, most = self.state, self.state.policy.recall.segments + RUNNERS_UP
        shares: dict[int, int] = {}
        for query in queries:
            total = sum(query.weights.values())
            specific = query is not queries[0] or sum(map(is_identifier, query.weights)) > len(query.terms) // 16
            loose = 0 if specific else max(0, len(query.terms) - state.policy.recall.terms)
            least = relevance.least_hits(total, loose) if automatic else 1
            for key, weight in self.text_index.index.holders(query.weights, least).items():
                shares[key] = shares.get(key, 0) + relevance.share(weight, total)
        for key in (*(state.key(query.number) for query in queries), state.newest):
            shares.pop(key, None)
        if not shares:
            return ()
        ranking = nlargest(4 * most, ((share, key) for key, share in shares.items() if key not in state.slots))
        absent = [key for _, key in ranking if state.known(key)][:most]
        if automatic and not absent:
            return ()
        shown = ((share, key) for key, share in shares.items() if key in state.slots and key not in state.pins)
        return tuple(sorted(absent + [key for _, key in nlargest(RUNNERS_UP, shown)]))


def _statistics(query: Query) -> Numbers:
    """Each term that was used, by its place among the query's sorted terms, and its weight."""
    words = sorted(query.terms)
    return tuple([each for term, weight in query.weights.items() for each in (bisect_left(words, term), weight)])
