"""Answers a decision's questions from the text, under the policy that is pinned at the time.

Where text was erased, or a user's counter or scorer had a say, the recorded answer is used, and counted.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Inputs
from provenance_es.domain.policy import BUILT_IN_SCORER
from provenance_es.domain.state import Line, Slot
from provenance_es.evidence.plugins import Plugins, Scorer
from provenance_es.evidence.readers import READERS, reader_of
from provenance_es.evidence.texts import pieces_in
from provenance_es.evidence.v1.counters import estimate
from provenance_es.evidence.v2 import survival
from provenance_es.verifier.findings import Report
from provenance_es.verifier.recorded import Recorded
from provenance_es.verifier.stored_texts import StoredTexts
from provenance_es.verifier.versions import ALLOWANCES

ERASED_TEXT = "inputs that rest on erased text"
USER_COUNTER = "counts of a user's counter"
USER_SCORER = "scores of a user's scorer"
T = TypeVar("T")


class Recomputed:
    def __init__(self, texts: StoredTexts, recorded: Recorded, report: Report) -> None:
        self._texts, self._recorded, self._skipped, self._state = (texts, recorded, report.not_recomputed, texts.state)
        self._reading_by: object = None
        # The first copies of messages whose segment lost its start, so that they may now read like other messages.
        self.cut_off: set[int] = set()
        self.follow_policy()

    def follow_policy(self) -> None:
        """Takes a new reader if text is now read otherwise. It reads the history again, as a writer's does."""
        policy, texts = self._state.policy, self._texts
        if self._reading_by == policy.reading:
            return
        self._reading_by = policy.reading
        self.counted_by_user = policy.counter not in READERS[policy.version].counters
        # Stand-ins for the user's own. What they give is never used.
        counters = {policy.counter: estimate} if self.counted_by_user else {}
        scorers = defaultdict[str, Scorer](lambda: lambda request: [0] * len(request.candidates))
        texts.forget_readings()
        self.reader = reader_of(texts, Plugins(counters, scorers))
        allowances = ALLOWANCES[policy.version]
        self._rescoring = allowances.rescoring(texts, self.reader, self._recorded, self._count_erased)
        self.excused_links = allowances.excused_links

    def _count_erased(self) -> None:
        self._skipped[ERASED_TEXT] += 1

    def can_recompute(self, numbers: Iterable[int] = (), *pieces: ev.Piece | None) -> bool:
        if self.counted_by_user:
            self._skipped[USER_COUNTER] += 1
        return not self.counted_by_user and self.can_read(numbers, *pieces)

    def can_read(self, numbers: Iterable[int] = (), *pieces: ev.Piece | None) -> bool:
        texts = self._texts
        if texts.readable(numbers) and not any(piece and piece.n in texts.gone for piece in pieces):
            return True
        self._count_erased()
        return False

    def _ask(self, numbers: Iterable[int], question: Callable[[Inputs], T]) -> T:
        if self.can_recompute(numbers):
            return question(self.reader)
        answer = question(self._recorded)
        self._texts.skip(*pieces_in(answer))
        return answer

    def repair(self, slot: Slot) -> ev.Piece | None:
        return self._ask(slot.segment.numbers, lambda inputs: inputs.repair(slot))

    def excerpt(self, slot: Slot, limit: int) -> ev.Piece:
        numbers = (*slot.segment.numbers, *(self.reader.context() if self._texts.gone else ()))
        return self._ask(numbers, lambda inputs: inputs.excerpt(slot, limit))

    def part(self, keys: ev.Numbers, index: int, limit: int) -> tuple[ev.Piece, int]:
        return self._ask(self._state.originals(keys), lambda inputs: inputs.part(keys, index, limit))

    def receipt(self, lines: Sequence[Line], limit: int) -> ev.Piece | None:
        numbers = self._state.originals(line.number for line in lines) if self._texts.gone else ()
        return self._ask(numbers, lambda inputs: inputs.receipt(lines, limit))

    def notes(self, layout: ev.Layout, lines: Sequence[Line], limit: int) -> tuple[ev.Note, ...]:
        numbers = self.reader.sources_of_notes(layout, lines) if self._texts.gone else ()
        return self._ask(numbers, lambda inputs: inputs.notes(layout, lines, limit))

    def rules_reached(self) -> ev.Numbers:
        return self._rescoring.rules_reached() if self._texts.gone else self.reader.rules_reached()

    def still_shown(self, doubtful: Sequence[tuple[int, ev.LossKind]], places: ev.Numbers) -> ev.Pairs:
        """No count has a say in it. Each message is asked about alone, so that an erasure excuses little."""
        texts, found = self._texts, list[tuple[int, int]]()
        if not texts.gone:
            return self.reader.still_shown(doubtful, places)

        def readable(pairs: Sequence[tuple[int, ev.LossKind]], keys: ev.Numbers) -> bool:
            numbers, pieces = survival.sources(self._state, pairs, keys)
            return texts.readable(numbers) and texts.gone.keys().isdisjoint(pieces)

        legible = tuple(key for key in places if readable((), (key,)))
        for pair in doubtful:
            recorded = self._recorded.still_shown([pair], places)
            if readable([pair], ()) and all(key in legible for _, key in recorded):
                found += self.reader.still_shown([pair], legible)
            else:
                self._count_erased()
                found += recorded
        return tuple(found)

    def reread(self, number: int) -> ev.Appended:
        recorded, texts = self._recorded.reread(number), self._texts
        if not texts.readable(range(self._state.key(number), number + 1)):
            self._count_erased()
            self.cut_off.add(number if recorded.same is None else recorded.same)
            return recorded
        return self.allowing(recorded, self.reader.reread(number))

    def allowing(self, recorded: ev.Appended, again: ev.Appended) -> ev.Appended:
        """A message as it was read again, with those recorded fields that erased text or a user's counter decided."""
        taken = self.excused_links(self._texts, recorded, again, self.cut_off) if self._texts.gone else {}
        if self.counted_by_user and not self.can_recompute():
            taken["text"] = again.text.model_copy(update={"tokens": recorded.text.tokens})
            taken["thinking"] = recorded.thinking
            taken["words"] = recorded.words if bool(recorded.words) == bool(again.words) else again.words
            taken["brief"] = recorded.brief if bool(recorded.brief) == bool(again.brief) else again.brief
        return again.model_copy(update=taken) if taken else again

    def recount(self) -> ev.Recounted:
        self.reader.text_index.catch_up()
        frame, summaries = self._state.frame, (key for key in self._state.slots if key in self._state.summaries)
        can = self.can_recompute(self._state.originals(summaries), frame.system, frame.tools)
        return (self.reader if can else self._recorded).recount()

    def markers(self, markers: Sequence[tuple[int, int, int]]) -> ev.Numbers:
        return (self.reader if self.can_recompute() else self._recorded).markers(markers)

    def marker_price(self) -> int:
        recorded = self._recorded.marker_price()
        return self.reader.marker_price() if self.can_recompute() else recorded

    def score(self, keys: ev.Numbers, kept: frozenset[int]) -> ev.Scoring:
        if self._state.policy.scorer != BUILT_IN_SCORER:
            self._skipped[USER_SCORER] += len(keys)
            scores = tuple([max(score, 0) for score in self._recorded.score(keys, kept).scores])
            return self.reader.score(keys, kept).model_copy(update={"scores": scores})
        if not self._texts.gone:
            return self.reader.score(keys, kept)
        return self._rescoring.rescore(keys, kept)

    def search(self, query: ev.Piece | None) -> ev.Denominator | None:
        if query and query.n in self._texts.opened:
            self._texts.put(self._texts.value(query))
        elif query:
            self._texts.skip(query)
        return self._rescoring.research(query) if self._texts.gone else self.reader.search(query)
