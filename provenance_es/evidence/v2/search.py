"""Finds the segments that the person's words, or a query, ask for."""

from collections.abc import Iterable
from heapq import nlargest
from math import isqrt
from typing import NamedTuple

from provenance_es.domain import history as h
from provenance_es.domain.events import Denominator, Scoring
from provenance_es.domain.rules.v2.recall import recall_room, staying
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.cues import statements
from provenance_es.evidence.v1.index import Index, Weights
from provenance_es.evidence.v1.relevance import last_replies, superseded
from provenance_es.evidence.v1.terms import is_identifier
from provenance_es.evidence.v2 import speech
from provenance_es.evidence.v2.terms import terms
from provenance_es.evidence.v2.text_index import TextIndex

# The percentage of a term's weight that a message gets when its neighbour at a distance holds the term.
_NEIGHBOURS = ((1, 50), (2, 50), (3, 25), (4, 25))
# A term of less weight than this is common, and says nothing about a neighbour.
_COMMON = 10
# A message of at most so many tokens that asks something is searched for more freely than any other.
_QUESTION = 64


class _Bars(NamedTuple):
    """Percentages. A recall needs a segment out of the view that holds so much of the query's weight, and of the
    weight that the view's best holds. It then takes all that has so much of the best score.
    """

    of_query: int
    of_shown: int
    of_best: int
    # Whether a segment borrows terms from its neighbours.
    near: bool = True


# For a bare question; for one after some remarks, which is mostly about those; and for any other message.
_BARE, _AFTER_REMARKS, _OTHER = _Bars(15, 30, 15), _Bars(30, 100, 30), _Bars(40, 100, 70, near=False)
# A query with little to go on must not make a weak match look perfect.
_PRIOR = 16
# The fewest matches that are scored in full; the most in the view that are noted; the most for a caller's query.
_SEEDS, _IN_VIEW, _ASKED_FOR = 48, 24, 12
# A segment gains nothing from having fewer tokens than this.
_SHORTEST = 16
# Words that make a question, and say nothing of its subject.
_ASKING = terms(
    "many much different mention mentioned said say tell told ever across before again remind remember recall kind "
    "type ways help suggest explain show give considering between did done"
)
# A segment of more tokens than this takes the room of many, so it is recalled only if it is among the very best.
_LONG, _VERY_BEST = 500, 6
_UNWANTED = h.ERASED | h.RETRACTED | h.INJECTED | h.SYSTEM


class Search:
    def __init__(self, texts: Texts, text_index: TextIndex) -> None:
        self._state, self._text_index = texts.state, text_index

    @property
    def _index(self) -> Index:
        return self._text_index.index

    def _query(self) -> tuple[list[int], set[bytes], _Bars]:
        """The messages that make the query, its terms, and how well a segment must match."""
        state, number = self._state, self._state.queries[0]
        row, words = state.history[number], self._text_index.words_of(number)
        own = self._text_index.terms_within(number, words) - _ASKING
        if row.words <= _QUESTION and speech.is_question(words) and not row.traits & h.REPLY and len(own) > 1:
            remarks = "?" in words and any(map(terms, statements(words)))
            return [number], own, _OTHER if self._in_a_tool_loop() else _AFTER_REMARKS if remarks else _BARE
        # A reply, or a few words, lean on the message before them.
        replies = last_replies(state, 1) if row.traits & h.REPLY or len(own) < 4 else []
        borrowed = (term for reply in replies for term in self._text_index.terms(reply) if is_identifier(term))
        return [number, *replies], own.union(borrowed), _OTHER

    def _in_a_tool_loop(self) -> bool:
        """An agent that is at work with tools looks things up itself, and needs the room for their results."""
        state, number = self._state, self._state.queries[0]
        return any(state.history.traits(n) & h.FROM_TOOL for n in range(max(0, number - 8), number + 1))

    def sources(self) -> list[int]:
        """The messages whose text decides what is searched for."""
        return [self._state.queries[0], *last_replies(self._state, 1)]

    def _weights(self, words: Iterable[bytes], own: int) -> Weights:
        return self._index.weights(words, own, len(self._state.history), 2 * self._state.policy.recall.terms)

    def _holders(self, weights: Weights, newest: int) -> tuple[dict[int, int], dict[int, int]]:
        """For each segment that holds a term: their weight, and which they are, as bits."""
        hits, held = dict[int, int](), dict[int, int]()
        for place, (term, weight) in enumerate(weights.items()):
            bit = 1 << place
            for key in self._index.holding(term, newest):
                if key in hits:
                    hits[key] += weight
                    held[key] |= bit
                else:
                    hits[key], held[key] = weight, bit
        return hits, held

    def _is_wanted(self, key: int) -> bool:
        segment = self._state.history.segment(key)
        return not segment.traits & _UNWANTED and not superseded(self._state, segment)

    def _passes(self, low: dict[int, int], high: dict[int, int], total: int, bars: _Bars, own: set[int]) -> bool:
        """Whether something out of the view matches well enough, by its `low` weights against the view's `high`."""
        shown = self._state.shown_whole()
        best = max((high[key] for key in shown - own if key in high and key not in self._state.pins), default=0)
        bar = max(bars.of_query * (total + _PRIOR), bars.of_shown * best) // 100
        return any(
            hits > bar and key not in shown and key not in own and self._is_wanted(key) for key, hits in low.items()
        )

    def automatic(self) -> Denominator | None:
        state = self._state
        numbers, words, bars = self._query()
        own, weights = {*map(state.key, numbers), state.newest}, self._weights(words, state.key(numbers[0]))
        total = sum(weights.values())
        # Most searches find nothing, and a segment below the query's bar has no say in that.
        strong = self._index.holders(weights, bars.of_query * (total + _PRIOR) // 100)
        if strong and self._passes(strong, strong, total, bars, own):
            # Even a search whose finds are all too large is recorded, so that replay can tell it from none.
            return self._ranked(numbers, weights, own, bars) or Denominator(passes=(Scoring(scores=()),))
        # What the view holds of the answer must not go in this turn's prune.
        return self._ranked(numbers, weights, own, bars) if bars.near and state.tokens > state.budget else None

    def must_have_found(self, unread: int) -> bool:
        """Whether `automatic` finds something, whatever some erased messages said. None of them is in the view."""
        state, index = self._state, self._index
        numbers, words, bars = self._query()
        if len(words) > 2 * state.policy.recall.terms:
            return False
        own, messages = {*map(state.key, numbers), state.newest}, len(state.history)
        high = self._weights(words, state.key(numbers[0]))
        low = {term: index.bounds(term, messages, unread)[0] for term in high}
        total = sum(index.bounds(term, messages, unread)[1] for term in words)
        return self._passes(
            self._holders(low, index.newest - unread)[0], self._holders(high, index.newest)[0], total, bars, own
        )

    def asked(self, query: str) -> Denominator | None:
        """It also finds the newest segment, and a program's text."""
        weights = self._weights(terms(query), -1)
        hits, held = self._holders(weights, self._index.newest)
        # The call that makes the query holds all of its terms.
        state = self._state
        calling = bool(hits) and state.history.segment(state.tip).traits & (h.CALLS | h.FROM_TOOL) == h.CALLS
        keys = [
            key for key in hits if state.known(key) and key not in state.pins and not (calling and key == state.newest)
        ]
        scores = self._scores(weights, hits, held, keys, near=False)
        return _denominator(dict(nlargest(_ASKED_FOR, scores.items(), key=_by_score)), [-1])

    def _scores(
        self, weights: Weights, hits: dict[int, int], held: dict[int, int], keys: Iterable[int], near: bool
    ) -> dict[int, int]:
        """The weight that each holds or borrows from its neighbours, over the fourth root of its length."""
        segment, values = self._state.history.segment, list(weights.values())
        rare = sum(1 << place for place, weight in enumerate(values) if weight >= _COMMON)
        sums: dict[int, int] = {0: 0}
        scores = {}
        for key in keys:
            score, have = 100 * hits.get(key, 0), held.get(key, 0)
            for distance, percent in _NEIGHBOURS if near else ():
                if new := (held.get(key - distance, 0) | held.get(key + distance, 0)) & rare & ~have:
                    if new not in sums:
                        sums[new] = sum(weight for place, weight in enumerate(values) if new >> place & 1)
                    score, have = score + percent * sums[new], have | new
            # Text that left by a one-way door counts double.
            each, score = segment(key), score * (2 if key in self._state.doors else 1)
            scores[key] = score * 64 // isqrt(isqrt(max(each.tokens - each.thinking, _SHORTEST) << 32))
        return scores

    def _ranked(self, numbers: list[int], weights: Weights, own: set[int], bars: _Bars) -> Denominator | None:
        hits, held = self._holders(weights, self._index.newest)
        room = recall_room(self._state)
        state, shown, history = self._state, staying(self._state), self._state.history
        seeds = nlargest(
            max(_SEEDS, room // 32) if bars.near else 16,
            (key for key in hits if key not in own),
            key=lambda key: (hits[key], key),
        )
        around = {
            history.first(n)
            for key in seeds[: max(_SEEDS, len(seeds)) // 2]
            for n in range(max(0, key - 2), min(key + 3, len(history)))
        }
        keys = sorted(
            key for key in ({*seeds, *around} if bars.near else set(seeds)) - own - state.pins if self._is_wanted(key)
        )
        ranking = sorted(self._scores(weights, hits, held, keys, near=bars.near).items(), key=_by_score, reverse=True)
        found, left, in_view = dict[int, int](), room + room // 4, 0
        for place, (key, score) in enumerate(ranking):
            size = history.segment(key).tokens
            if place >= _VERY_BEST and size > _LONG:
                continue
            if found and 100 * score < bars.of_best * ranking[0][1] and not found.keys() <= shown:
                break
            if key in shown and in_view < _IN_VIEW:
                found[key], in_view = score, in_view + 1
            elif key not in shown and size <= min(left, room):
                found[key], left = score, left - size
        return _denominator(found, numbers)


def _by_score(item: tuple[int, int]) -> tuple[int, int]:
    return item[1], item[0]


def _denominator(found: dict[int, int], queries: Iterable[int]) -> Denominator | None:
    keys, total = tuple(sorted(found)), sum(found.values())
    scoring = Scoring(scores=tuple(found[key] for key in keys), queries=tuple(queries))
    return Denominator(segments=keys, passes=(scoring,), before=total, after=total) if keys else None
