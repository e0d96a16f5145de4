"""The built-in score: relevance to the query horizon, plus recency, times the cost of a wrong deletion."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from provenance_es.domain import history as h
from provenance_es.domain.events import Match
from provenance_es.domain.history import Segment
from provenance_es.domain.rules.v1.recall import is_prose
from provenance_es.domain.state import State
from provenance_es.evidence.v1.terms import terms

_RECENCY = 1500
_HALF_LIFE = 3
# A query with little to go on must not make a weak match look perfect.
_QUERY_PRIOR = 24
# The part of a query's weight, in thousandths, that a segment must hold to be recalled without being asked for.
_LEAST_MATCH, _LEAST_LOOSE_MATCH = 200, 600
# The user's words lean on the message before them if they take fewer tokens than this.
_SHORT = 60
_TYPICAL_TOKENS = 200
# The percentage of its score that the assistant's plain prose gets.
_PROSE = 60
# Gives a score from a segment, its relevance, and what a wrong deletion of it would cost.
Formula = Callable[[State, Segment, int, int], int]


def horizon(state: State) -> list[tuple[int, int]]:
    """The queries that a prune scores for, each with its weight. The policy's own go from -1 down."""
    weights = {-1 - place: 10 for place in range(len(state.policy.horizon))}
    if state.task >= 0:
        weights[state.task] = 4
    weights.update(zip(state.queries, (10, 5, 3), strict=False))
    weights.update(zip(last_replies(state, 2), (10, 5), strict=False))
    return list(weights.items())


def last_replies(state: State, most: int) -> list[int]:
    """The assistant's latest messages, which name what its next step will use."""
    found, number = list[int](), state.tip
    for _ in range(8 * most):
        if number < 0 or len(found) == most:
            break
        row = state.history[number]
        if row.traits & h.ASSISTANT and not row.traits & h.ERASED:
            found.append(number)
        number = row.prev
    return found


def recall_queries(state: State) -> list[tuple[int, int]]:
    """The user's newest words and, if they are a reply or are few, what they follow."""
    row = state.history[state.queries[0]]
    reader = last_replies(state, 1) if row.traits & h.REPLY or row.words < _SHORT else []
    return [(number, 10) for number in (row.last, *reader)]


def share(hits: int, total: int) -> int:
    return 1000 * hits // (total + _QUERY_PRIOR)


def least_hits(total: int, loose: int) -> int:
    """A long text shares its rarest words with something or other, so each `loose` one raises the threshold."""
    threshold = min(_LEAST_MATCH + 20 * loose, _LEAST_LOOSE_MATCH)
    return -(-threshold * (total + _QUERY_PRIOR) // 1000)


def relevances(state: State, keys: Sequence[int], matches: Iterable[Match], weights: Iterable[int]) -> list[int]:
    """A segment gains nothing from being the query itself."""
    sums = [0] * len(keys)
    for match, weight in zip(matches, weights, strict=True):
        own = state.key(match.query) if match.query >= 0 else None
        for place, hits in enumerate(match.hits):
            if hits and keys[place] != own:
                sums[place] += weighed(weight, hits, match.total)
    return sums


def weighed(say: int, hits: int, total: int) -> int:
    """What one query adds to a segment's relevance."""
    return 100 * say * hits // (total + _QUERY_PRIOR)


def cost(state: State, key: int, segment: Segment, tools: Sequence[str]) -> int:
    """What a wrong deletion would cost, in percent."""
    costs = state.policy.costs
    if key in state.cited or key in state.summaries:
        by_class = costs.load_bearing
    elif state.negatives(segment):
        by_class = costs.negative
    elif segment.traits & h.PRESUMED:
        by_class = costs.presumed
    else:
        by_class = costs.commitment if segment.traits & h.COMMITMENT else costs.fact
    return by_class * max(costs.tools.get(name, 100) for name in tools) // 100 if tools else by_class


def superseded(state: State, segment: Segment) -> bool:
    """Whether the same content came again later."""
    later = state.latest.get(segment.same, -1)
    return later > segment.last and state.known(later)


def _per_size(relevance: int, segment: Segment) -> int:
    """A long segment holds many terms by chance."""
    return relevance * 4 * _TYPICAL_TOKENS // (3 * _TYPICAL_TOKENS + max(segment.tokens, _TYPICAL_TOKENS))


def _priced(score: int, segment: Segment, percent: int) -> int:
    return score * (percent * _PROSE // 100 if is_prose(segment) else percent) // 100


def keep_score(state: State, segment: Segment, relevance: int, percent: int) -> int:
    if segment.traits & h.ERASED or superseded(state, segment):
        return 0
    age = (state.tip - segment.last) // 2
    return _priced(_RECENCY * _HALF_LIFE // (_HALF_LIFE + age) + _per_size(relevance, segment), segment, percent)


def recall_score(state: State, segment: Segment, relevance: int, percent: int) -> int:
    """Age does not count against what a query asks for, and text that left by a one-way door counts double."""
    if superseded(state, segment):
        return 0
    return _priced(_per_size(relevance, segment) * (2 if segment.first in state.doors else 1), segment, percent)


def best_match(query: str, texts: Sequence[str]) -> int:
    """The place of the text that holds the most of a query's terms, where one that few of them hold counts more."""
    wanted = terms(query)
    held = [wanted & terms(text) for text in texts]
    holders = Counter(term for each in held for term in each)
    return max(range(len(texts)), key=lambda place: sum(10**6 // holders[term] for term in held[place]), default=0)
