"""Replay at `evidence` depth: the inputs of each decision are worked out again from the text.

Where text was erased, or a user's counter or scorer had a say, the recorded input is used, and counted.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from provenance_es import jsontext
from provenance_es.domain import events as ev
from provenance_es.domain.apply import RESULTS_PER_MESSAGE
from provenance_es.domain.commands import placed
from provenance_es.domain.history import RULE, Segment
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.policy import BUILT_IN_SCORER
from provenance_es.domain.state import Line, Slot, State
from provenance_es.errors import KeysError, StoreError
from provenance_es.evidence import intake, observing, summaries
from provenance_es.evidence.attempts import Attempt, attempt
from provenance_es.evidence.plugins import Plugins, Scorer
from provenance_es.evidence.readers import reader_of
from provenance_es.evidence.texts import Fetch, Texts
from provenance_es.evidence.v1.counters import BUILT_IN, estimate
from provenance_es.evidence.v1.text_index import Prints
from provenance_es.record.sealed import SALT, commitment
from provenance_es.record.signing import b64
from provenance_es.verifier.findings import Report
from provenance_es.verifier.recorded import Divergence, Recorded
from provenance_es.verifier.replay import Replay
from provenance_es.verifier.rescoring import Rescoring

ERASED_TEXT = "inputs that rest on erased text"
USER_COUNTER = "counts of a user's counter"
USER_SCORER = "scores of a user's scorer"
T = TypeVar("T")
_WITHOUT_PIECES = {int, bool, str, type(None), ev.Denominator, ev.Residues, ev.TurnTaken}


def pieces_in(value: Any) -> list[ev.Piece]:
    """The evidence that an event names. Long runs of numbers are passed over."""
    kind = type(value)
    if kind is ev.Piece:
        return [value]
    if kind is tuple:
        children = value if value and not (type(value[0]) is type(value[-1]) is int) else ()
    else:
        children = () if kind in _WITHOUT_PIECES else vars(value).values()
    return [piece for child in children if type(child) not in _WITHOUT_PIECES for piece in pieces_in(child)]


class _StoredTexts(Texts):
    """Generated text is salted as the stored text was, so that equal text gives an equal commitment."""

    def __init__(self, state: State, fetch: Fetch) -> None:
        super().__init__(state, fetch)
        self.opened: dict[int, bytes] = {}
        # Evidence that is not there and that no erasure accounts for yet: its commitment, and the version naming it.
        self.gone: dict[int, tuple[str, int]] = {}
        # The messages of the newest segment that are known to have their text.
        self._readable = range(0)

    def salt(self, piece: int) -> bytes:
        return self.opened.get(piece, b"")[:SALT]

    def put(self, value: Any, tokens: int = 0, of: ev.Numbers = ()) -> ev.Piece:
        """Text that was erased without its sources, such as a tombstone, is held to all but its commitment."""
        if self.next not in self.gone:
            return super().put(value, tokens, of)
        piece = ev.Piece(n=self.next, commitment=self.gone[self.next][0], tokens=tokens, of=of)
        self.skip(piece)
        return piece

    def missing(self, piece: int) -> None:
        return None

    def skip(self, *pieces: ev.Piece) -> None:
        """Passes over pieces that are taken as recorded."""
        self._next = max([self._next, *(piece.n + 1 for piece in pieces)])

    def value(self, piece: ev.Piece) -> Any:
        return jsontext.decode(self.opened[piece.n][SALT:]) if piece.n in self.opened else self.get(piece.n)

    def readable(self, numbers: Iterable[int]) -> bool:
        return not self.gone or not any(self.state.history[n].piece in self.gone for n in numbers)

    def readable_so_far(self, segment: Segment) -> bool:
        """`readable` for a segment that grows, which looks at each message once."""
        start = self._readable.stop if self._readable.start == segment.first else segment.first
        if not self.readable(range(start, segment.last + 1)):
            return False
        self._readable = segment.numbers
        return True


class _Rechecked:
    """Answers from the text where that can be done, and else from the record."""

    def __init__(self, texts: _StoredTexts, recorded: Recorded, report: Report) -> None:
        self._texts, self._recorded, self._skipped, self._state = (texts, recorded, report.not_recomputed, texts.state)
        self.counted_by_user = self._state.policy.counter not in BUILT_IN
        # Stand-ins for the user's own. What they give is never used.
        counters = {self._state.policy.counter: estimate} if self.counted_by_user else {}
        scorers = defaultdict[str, Scorer](lambda: lambda request: [0] * len(request.candidates))
        self.reader = reader_of(texts, Plugins(counters, scorers))
        self._rescoring = Rescoring(texts, self.reader.text_index, recorded, texts.readable, self._count_erased)

    def _count_erased(self) -> None:
        self._skipped[ERASED_TEXT] += 1

    def can_recompute(self, numbers: Iterable[int] = (), *pieces: ev.Piece | None) -> bool:
        texts = self._texts
        if self.counted_by_user:
            self._skipped[USER_COUNTER] += 1
        elif texts.readable(numbers) and not any(piece and piece.n in texts.gone for piece in pieces):
            return True
        else:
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
        return self._ask(slot.segment.numbers, lambda inputs: inputs.excerpt(slot, limit))

    def part(self, keys: ev.Numbers, index: int, limit: int) -> tuple[ev.Piece, int]:
        return self._ask(self._state.originals(keys), lambda inputs: inputs.part(keys, index, limit))

    def receipt(self, lines: Sequence[Line], limit: int) -> ev.Piece | None:
        numbers = self._state.originals(line.number for line in lines) if self._texts.gone else ()
        return self._ask(numbers, lambda inputs: inputs.receipt(lines, limit))

    def markers(self, markers: Sequence[tuple[int, int, int]]) -> ev.Numbers:
        return (self.reader if self.can_recompute() else self._recorded).markers(markers)

    def marker_price(self) -> int:
        recorded = self._recorded.marker_price()
        return self.reader.marker_price() if self.can_recompute() else recorded

    def score(self, keys: ev.Numbers, kept: frozenset[int]) -> ev.Scoring:
        if self._state.policy.scorer != BUILT_IN_SCORER:
            self._skipped[USER_SCORER] += len(keys)
            scores = tuple([max(score, 0) for score in self._recorded.score(keys, kept).scores])
            return ev.Scoring(scores=scores, matches=self.reader.score(keys, kept).matches)
        if not self._texts.gone:
            return self.reader.score(keys, kept)
        return self._rescoring.rescore(keys, kept)

    def search(self, query: ev.Piece | None) -> ev.Denominator | None:
        if query and query.n in self._texts.opened:
            self._texts.put(self._texts.value(query))
        elif query:
            self._texts.skip(query)
        return self._rescoring.research(query) if self._texts.gone else self.reader.search(query)


class Recheck(Replay):
    _rechecked: _Rechecked

    def __init__(self, window: str, report: Report, authored: Collection[str], fetch: Fetch) -> None:
        super().__init__(window, report, authored)
        self._fetch = fetch
        self.texts = _StoredTexts(self.state, fetch)
        self._prints: Prints | None = None
        # The first copies of messages whose segment lost its start, so that they may now read like other messages.
        self._cut_off: set[int] = set()

    def is_fatal(self, error: Exception) -> bool:
        return isinstance(error, StoreError | KeysError)

    def commit(self, events: list[ev.Event]) -> None:
        texts = self.texts
        texts.opened = {}
        for version, event in enumerate(events, self.state.version + 1):
            for piece in pieces_in(event):
                if piece.n >= self.state.pieces and piece.n not in texts.opened:
                    self._open(piece, version)
        super().commit(events)
        texts.settle(committed=True)

    def _open(self, piece: ev.Piece, version: int) -> None:
        salted = self._fetch(piece.n, 1).get(piece.n)
        if salted is None:
            self.texts.gone[piece.n] = piece.commitment, version
        elif (found := b64(commitment(salted))) != piece.commitment:
            raise Divergence(f"evidence {piece.n} does not match its commitment", piece.commitment, found, "evidence")
        else:
            self.texts.opened[piece.n] = salted

    def accept(self, event: ev.Event) -> None:
        super().accept(event)
        if type(event) is ev.Appended:
            text_index = self._rechecked.reader.text_index
            if self._prints:
                text_index.remember(self.state.history[event.number], self._prints)
            text_index.catch_up()
        elif type(event) is ev.Opened:
            self.inputs = self._rechecked = _Rechecked(self.texts, self.recorded, self.report)
        elif type(event) is ev.Erased:
            if kept := [piece for piece in event.pieces if piece not in self.texts.gone]:
                raise Divergence("evidence that was erased is still there", [], kept, "evidence")
            # The writer rebuilt its memory from what was left. Replay's never held anything else.
            for piece in event.pieces:
                del self.texts.gone[piece]

    def decide(self, event: ev.Event) -> Decision:
        if self.state.version:
            self.texts.settle(committed=True)
            event = event if type(event) is ev.TurnTaken else self._again(event)
        return super().decide(event)

    def _again(self, event: ev.Event) -> ev.Event:
        """An event that carries its own inputs, with those read off the text again."""
        match event:
            case ev.Appended():
                return self._message(event)
            case ev.Framed() if self._rechecked.can_recompute((), event.system, event.tools):
                values = (piece and self.texts.value(piece) for piece in (event.system, event.tools))
                return event.model_copy(update={"tokens": intake.frame_tokens(self._rechecked.reader, *values)})
            case ev.Proposed():
                return event.model_copy(update={"request": self._request(event.request)})
            case ev.SummaryFailed() if self._is_whole(event):
                again = self._attempt(event.segments, event.shown, event.said, event.cause)
                if again.failure is None:
                    raise Divergence("the summariser is said to have failed, and its answers make a summary")
                return summaries.failed(self._rechecked.reader, event.segments, again, again.failure)
            case ev.Observed() if event.added and self._rechecked.can_recompute((), *pieces_in(event)):
                present = tuple(number for number in event.sent if number >= 0)
                messages = [self.texts.value(addition.text)[0] for addition in event.added]
                added = observing.additions(self._rechecked.reader, messages, present)
                return event.model_copy(update={"added": added})
        return event

    def _message(self, event: ev.Appended) -> ev.Appended:
        texts, rechecked, before = self.texts, self._rechecked, self.state.open_segment
        self._prints = None
        if before and not texts.readable_so_far(before):
            before = None
        if event.text.n not in texts.opened or (event.joins and not before and texts.gone):
            self.report.not_recomputed[ERASED_TEXT] += 1
            if event.joins:
                self._cut_off.add(event.number if event.same is None else event.same)
            return event
        data = texts.opened[event.text.n][SALT:]
        message = jsontext.decode(data)
        prepared = intake.Prepared(data, message, texts.format.read(message), event.label, event.pin)
        again, self._prints = intake.described(rechecked.reader, prepared, before)
        taken: dict[str, Any] = self._links_to_erased(event, again) if texts.gone else {}
        if event.attachment:
            own = (event.number, event.number)
            taken["attachment"] = ev.Piece(n=event.text.n + 1, commitment=event.attachment.commitment, of=own)
        if rechecked.counted_by_user and not rechecked.can_recompute():
            taken |= {"text": again.text.model_copy(update={"tokens": event.text.tokens}), "thinking": event.thinking}
            taken["words"] = event.words if bool(event.words) == bool(again.words) else again.words
        return again.model_copy(update=taken) if taken else again

    def _links_to_erased(self, event: ev.Appended, again: ev.Appended) -> dict[str, Any]:
        """The recorded links to earlier messages that erased text can account for."""
        state = self.state

        def erased(numbers: Iterable[int | None]) -> bool:
            earlier = (n for n in numbers if n is not None and 0 <= n < event.number)
            return not all(self.texts.readable(state.history.segment(n).numbers) for n in earlier)

        latest = -1 if event.same is None else min(state.latest.get(event.same, event.same), event.number - 1)
        copies = (n for n in range(latest, -1, -1) if state.history[n].same == event.same)
        rules = (key for key, slot in state.slots.items() if slot.segment.rank >= RULE)
        calls = (outcome.call // RESULTS_PER_MESSAGE for outcome in event.outcomes + again.outcomes)
        excused = {
            # Had any copy survived, replay would have found it.
            "same": again.same in self._cut_off or (again.same is None and erased(copies)),
            # Only so many rules are compared, and an erased one may have taken the place of the one found now.
            "revises": erased(rules if event.revises is None and again.revises is not None else [event.revises]),
            "clash": erased([event.clash, again.clash]),
            "outcomes": erased(calls),
        }
        return {link: getattr(event, link) for link, is_excused in excused.items() if is_excused}

    def _is_whole(self, value: object) -> bool:
        """Whether a summary's evidence is there. An erasure takes all of it, and it is then taken as recorded."""
        pieces = pieces_in(value)
        gone = [piece.n for piece in pieces if piece.n in self.texts.gone]
        if not gone:
            return True
        if len(gone) < len(pieces):
            raise Divergence(f"evidence {gone[0]} is missing, and the rest of its summary is not", kind="evidence")
        self.report.not_recomputed[ERASED_TEXT] += 1
        self.texts.skip(*pieces)
        return False

    def _attempt(
        self, targets: ev.Numbers, shown: Sequence[ev.Piece], said: ev.Piece | None, cause: ev.Failure
    ) -> Attempt:
        """A summariser's work, with its recorded answers in its place. Where they end, it failed by `cause`."""
        answers = list(self.texts.value(said) if said else ())

        def ask(text: str) -> str:
            if not answers:
                raise TimeoutError if cause == "timeout" else RuntimeError
            return str(answers.pop(0))

        job = summaries.job_for(self._rechecked.reader, 0, targets)
        parts = job.parts if self._rechecked.can_recompute() else [self.texts.value(piece) for piece in shown]
        return attempt(job.settings.instructions, parts, ask)

    def _request(self, request: ev.Request) -> ev.Request:
        texts = self.texts
        reason = request.reason and placed(self.state, request.reason, request.targets + request.keep)
        texts.skip(*pieces_in(reason))
        if not self._is_whole((request.shown, request.said, request.summary)):
            return request.model_copy(update={"reason": reason})
        said = request.said and texts.value(request.said)
        shown: Sequence[str] = ()
        if request.shown:
            shown, said, failure = self._attempt(request.summarise, request.shown, request.said, "error")
            if failure:
                raise Divergence("what the summariser returned makes no summary", failure, None)
        again = summaries.request(self._rechecked.reader, request, None, shown, said or ())
        again = again.model_copy(update={"reason": reason})
        if again.summary and request.summary and not self._rechecked.can_recompute():
            text = again.summary.text.model_copy(update={"tokens": request.summary.text.tokens})
            summary = again.summary.model_copy(update={"text": text, "asserted": request.summary.asserted})
            again = again.model_copy(update={"summary": summary})
        return again

    def unaccounted(self) -> tuple[int, int] | None:
        """The first evidence that is missing with no erasure to account for it, and the version that names it."""
        return min(((piece, version) for piece, (_, version) in self.texts.gone.items()), default=None)
