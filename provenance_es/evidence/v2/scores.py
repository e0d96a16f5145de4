"""Scores segments for a prune. A score rests on the segment and the last few messages, and on nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

from provenance_es.domain import history as h
from provenance_es.domain.events import Numbers, Scoring
from provenance_es.domain.history import Segment
from provenance_es.domain.policy import BUILT_IN_SCORER
from provenance_es.domain.rules.v2.ties import outdating
from provenance_es.evidence.v1 import relevance, scores
from provenance_es.evidence.v1.terms import is_identifier
from provenance_es.evidence.v2 import answers
from provenance_es.evidence.v2.terms import terms
from provenance_es.evidence.v2.text_index import TextIndex

# How many of the last messages say what the agent is working on.
LATELY = 24
_RECENCY, _HALF_LIFE = 1500, 3
# What a step gains if one of its files was just read, or edited; and after how many steps that has halved.
_READ, _EDITED, _FILE_LIFE = 1500, 2500, 6
_RELEVANCE = 1600
# What a segment gains if it holds every word of a query that the policy expects, however old it is.
_EXPECTED = 3000
_WORD, _IDENTIFIER, _PRIOR = 1, 4, 8
# The percentage of its score that a segment gets if it is only the assistant's prose, or a step that names no file.
_PROSE, _NO_FILE = 60, 40


class _Focus(NamedTuple):
    """The terms of the horizon with their weights, those of each of the policy's queries, and the files in hand."""

    terms: set[bytes]
    weights: dict[bytes, int]
    expected: list[set[bytes]]
    heat: dict[tuple[str, str], int]


class Scores(scores.Scores):
    text_index: TextIndex

    def lately(self) -> list[int]:
        """The last messages of the conversation, the newest first."""
        numbers, number = list[int](), self.state.tip
        while number >= 0 and len(numbers) < LATELY:
            numbers.append(number)
            number = self.state.history[number].prev
        return numbers

    def _files(self, number: int) -> list[tuple[str, str]]:
        """Those that a message's calls name."""
        return [place for call, _ in self.text_index.calls_in(number) for place in call.places if "." in place[1]]

    def score(self, keys: Numbers, kept: frozenset[int]) -> Scoring:
        state, horizon = self.state, relevance.horizon(self.state)
        if state.policy.scorer != BUILT_IN_SCORER:
            return super().score(keys, kept)
        focus = self._focus(horizon)
        found = [self._score(key, focus) for key in keys]
        return Scoring(scores=tuple(found), queries=tuple(number for number, _ in horizon))

    def _focus(self, horizon: Sequence[tuple[int, int]]) -> _Focus:
        weights: dict[bytes, int] = {}
        expected: list[set[bytes]] = []
        for number, say in horizon:
            words = self._telling(number, self.text_index.terms_within(number, self.query_text(number)))
            if number < 0 and words:
                expected.append(words)
            names = set(filter(is_identifier, words))
            total = _PRIOR + _WORD * len(words) + (_IDENTIFIER - _WORD) * len(names)
            plain, named = (_RELEVANCE * say * worth // total for worth in (_WORD, _IDENTIFIER))
            for term in words:
                weights[term] = weights.get(term, 0) + (named if term in names else plain)
        return _Focus(set(weights), weights, expected, self._heat())

    def _heat(self) -> dict[tuple[str, str], int]:
        state, heat = self.state, dict[tuple[str, str], int]()
        for number in self.lately():
            for file in set(self._files(number)):
                edits = number < state.tip and state.history.segment(number).traits & h.EFFECT
                worth = (_EDITED if edits else _READ) * _FILE_LIFE // (_FILE_LIFE + (state.tip - number) // 2)
                heat[file] = max(heat.get(file, 0), worth) + min(heat.get(file, 0), worth) // 4
        return heat

    def _telling(self, number: int, words: set[bytes]) -> set[bytes]:
        """Of a short answer only identifiers count, or the scores would tell which other messages hold its words."""
        return (
            set(filter(is_identifier, words)) if number >= 0 and answers.is_one(self.state.history[number]) else words
        )

    def _is_superseded(self, key: int, segment: Segment) -> bool:
        """Whether the same content came again, or its one call was made again."""
        only_read = segment.traits & (h.FROM_TOOL | h.EFFECT) == h.FROM_TOOL
        later = map(self.state.history.segment, outdating(self.state, key)) if only_read else ()
        again = any(segment.traits & h.NEGATIVE or not s.traits & h.EFFECT for s in later)
        one = again and sum(len(reading.ids("call")) for reading in self.texts.readings(segment)) == 1
        return one or relevance.superseded(self.state, segment)

    def _score(self, key: int, focus: _Focus) -> int:
        state = self.state
        segment = state.history.segment(key) if key >= 0 else state.slots[key].segment
        failed = segment.traits & (h.NEGATIVE | h.FROM_TOOL) == h.NEGATIVE | h.FROM_TOOL
        stale_failure = failed and 0 < state.policy.failure_age < state.turn - segment.turn
        if segment.traits & h.ERASED or stale_failure or self._is_superseded(key, segment):
            return 0
        held = focus.terms & terms(self.texts.transcript(key)) if key < 0 else set()
        files: list[tuple[str, str]] = []
        for number in segment.numbers if key >= 0 else ():
            shared = focus.terms & self.text_index.terms(number)
            held |= self._telling(number, shared) if segment.words else shared
            files += self._files(number) if segment.traits & h.CALLS else ()
        size = 600 + max(segment.tokens, 200)
        score = (
            _faded(_RECENCY, (state.tip - segment.last) // 2) + 50 * sum(map(focus.weights.__getitem__, held)) // size
        )
        percent = cost = self.cost(key, segment)
        answer = 0
        for words in focus.expected:
            # Squared, so that one word in common counts for little.
            answer = max(answer, _EXPECTED * len(held & words) ** 2 // len(words) ** 2)
        if files:
            score += max([focus.heat.get(file, 0) for file in files])
        elif not segment.traits & (h.PRESUMED | h.COMMITMENT | h.NEGATIVE):
            percent = percent * (_NO_FILE if segment.traits & h.FROM_TOOL else _PROSE) // 100
        return (score * percent + 800 * answer // size * cost) // 100


def _faded(worth: int, age: int) -> int:
    return worth * _HALF_LIFE // (_HALF_LIFE + age)
