"""Replay at `evidence` depth: the inputs of each decision are worked out again from the text.

This module reads again the events that carry their own inputs, such as messages and summaries. The questions that a
decision asks on its way are answered in `recomputed.py`.
"""

from collections.abc import Collection, Sequence

from provenance_es import jsontext
from provenance_es.domain import events as ev
from provenance_es.domain.commands import placed
from provenance_es.domain.inputs import Decision
from provenance_es.errors import KeysError, LaterReleaseError, StoreError
from provenance_es.evidence import intake, observing, summaries
from provenance_es.evidence.attempts import Attempt, attempt
from provenance_es.evidence.texts import Fetch, pieces_in
from provenance_es.evidence.v1.text_index import Prints
from provenance_es.record.sealed import SALT, commitment
from provenance_es.record.signing import b64
from provenance_es.verifier.findings import Report
from provenance_es.verifier.recomputed import ERASED_TEXT, Recomputed
from provenance_es.verifier.recorded import Divergence
from provenance_es.verifier.replay import Replay
from provenance_es.verifier.stored_texts import StoredTexts


def _counted_as(addition: ev.Addition, recorded: ev.Addition) -> ev.Addition:
    """A user's counter decides an addition's tokens, and nothing else of it."""
    return addition.model_copy(update={"text": addition.text.model_copy(update={"tokens": recorded.text.tokens})})


class Recheck(Replay):
    _recomputed: Recomputed

    def __init__(self, window: str, report: Report, authored: Collection[str], fetch: Fetch) -> None:
        super().__init__(window, report, authored)
        self._fetch = fetch
        self.texts = StoredTexts(self.state, fetch)
        self._prints: Prints | None = None

    def is_fatal(self, error: Exception) -> bool:
        return isinstance(error, StoreError | KeysError | LaterReleaseError)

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
            text_index = self._recomputed.reader.text_index
            if self._prints:
                text_index.remember(self.state.history[event.number], self._prints)
            text_index.catch_up()
        elif type(event) is ev.Opened:
            self.inputs = self._recomputed = Recomputed(self.texts, self.recorded, self.report)
        elif type(event) is ev.Drafted and event.policy is None and event.reason.n in self.texts.opened:
            self.drafts[self.state.version] = str(self.texts.beside(event.reason.n, "policy"))
        elif type(event) is ev.Amended:
            self._recomputed.follow_policy()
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
            case ev.Framed() if self._recomputed.can_recompute((), event.system, event.tools):
                values = (piece and self.texts.value(piece) for piece in (event.system, event.tools))
                return event.model_copy(update={"tokens": self._recomputed.reader.frame_tokens(*values)})
            case ev.Amended(draft=int(draft)) if self.drafts.get(draft, event.policy) != event.policy:
                raise Divergence(f"the policy that was approved is not that of draft {draft}", kind="policy-drift")
            case ev.Proposed():
                return event.model_copy(update={"request": self._request(event.request)})
            case ev.SummaryFailed() if self._is_whole(event):
                again = self._attempt(event.segments, event.shown, event.said, event.cause)
                if again.failure is None:
                    raise Divergence("the summariser is said to have failed, and its answers make a summary")
                return summaries.failed(self._recomputed.reader, event.segments, again, again.failure)
            case ev.Observed() if event.added and self._recomputed.can_read((), *pieces_in(event)):
                present = tuple(number for number in event.sent if number >= 0)
                messages = [self.texts.value(addition.text)[0] for addition in event.added]
                added = observing.additions(self._recomputed.reader, messages, present)
                if not self._recomputed.can_recompute():
                    added = tuple(map(_counted_as, added, event.added))
                return event.model_copy(update={"added": added})
        return event

    def _message(self, event: ev.Appended) -> ev.Appended:
        texts, recomputed, before = self.texts, self._recomputed, self.state.open_segment
        self._prints = None
        if before and not texts.readable_so_far(before):
            before = None
        if event.text.n not in texts.opened or (event.joins and not before and texts.gone):
            self.report.not_recomputed[ERASED_TEXT] += 1
            if event.joins:
                recomputed.cut_off.add(event.number if event.same is None else event.same)
            return event
        data = texts.opened[event.text.n][SALT:]
        message = jsontext.decode(data)
        prepared = intake.Prepared(data, message, texts.format.read(message), event.label, event.pin, asked=event.asked)
        again, self._prints = intake.described(recomputed.reader, prepared, before)
        if event.attachment:
            own = (event.number, event.number)
            attachment = ev.Piece(n=event.text.n + 1, commitment=event.attachment.commitment, of=own)
            again = again.model_copy(update={"attachment": attachment})
        return recomputed.allowing(event, again)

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

        job = summaries.job_for(self._recomputed.reader, 0, targets)
        parts = job.parts if self._recomputed.can_recompute() else [self.texts.value(piece) for piece in shown]
        return attempt(job.settings.instructions, parts, ask)

    def _request(self, request: ev.Request) -> ev.Request:
        texts = self.texts
        reason = request.reason and placed(self.state, request.reason, request.targets + request.keep + request.cites)
        texts.skip(*pieces_in(reason))
        if not self._is_whole((request.shown, request.said, request.summary)):
            return request.model_copy(update={"reason": reason})
        said = request.said and texts.value(request.said)
        shown: Sequence[str] = ()
        if request.shown:
            shown, said, failure = self._attempt(request.summarise, request.shown, request.said, "error")
            if failure:
                raise Divergence("what the summariser returned makes no summary", failure, None)
        again = summaries.request(self._recomputed.reader, request, None, shown, said or ())
        again = again.model_copy(update={"reason": reason})
        if again.summary and request.summary and not self._recomputed.can_recompute():
            text = again.summary.text.model_copy(update={"tokens": request.summary.text.tokens})
            summary = again.summary.model_copy(update={"text": text, "asserted": request.summary.asserted})
            again = again.model_copy(update={"summary": summary})
        return again

    def unaccounted(self) -> tuple[int, int] | None:
        """The first evidence that is missing with no erasure to account for it, and the version that names it."""
        return min(((piece, version) for piece, (_, version) in self.texts.gone.items()), default=None)
