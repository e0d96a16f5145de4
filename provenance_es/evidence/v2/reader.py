"""Answers a decision's questions from the text, as version 2 reads it."""

from collections.abc import Sequence

from provenance_es.domain import history as h
from provenance_es.domain.events import Appended, Denominator, Layout, LossKind, Note, Numbers, Pairs, Piece, Role
from provenance_es.domain.rules.v2.packer import EXCERPT_IMAGES, EXCERPT_KILOBYTES
from provenance_es.domain.state import ANNOTATION, COPY, OPENING, RENAMED, WHOLE, Line, Slot
from provenance_es.evidence.plugins import Plugins
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1 import reader, relevance
from provenance_es.evidence.v1.cues import rule_sentences, sentences
from provenance_es.evidence.v1.reader import Shown, mended, without_surrogates
from provenance_es.evidence.v1.wording import tombstone, tool_name
from provenance_es.evidence.v2 import claims, speech, survival, wording
from provenance_es.evidence.v2.counters import BUILT_IN
from provenance_es.evidence.v2.excerpt import Excerpt
from provenance_es.evidence.v2.notes import Notes
from provenance_es.evidence.v2.scores import Scores
from provenance_es.evidence.v2.search import Search
from provenance_es.evidence.v2.text_index import Index, TextIndex, rule_terms
from provenance_es.formats.base import Format
from provenance_es.jsontext import Message
from provenance_es.record.signing import b64

_FOCUS = 64
_SMALL = 600
# From this many tokens on, an excerpt of the newest message says in words that it was cut.
_ROOM_FOR_WORDS = 120


class Reader(reader.Reader):
    counters = BUILT_IN
    index_type, scores_type = TextIndex, Scores
    marker = staticmethod(wording.marker)
    text_index: TextIndex
    scores: Scores

    def __init__(self, texts: Texts, plugins: Plugins) -> None:
        super().__init__(texts, plugins)
        self.finder, self.writer = Search(texts, self.text_index), Notes(texts, self.text_index, self.meter)

    @classmethod
    def shown(cls, texts: Texts, form: Format, slot: Slot) -> list[Shown]:
        """Our own text may draw on a call's arguments, where half of a surrogate pair can hide as an escape."""
        shown = cls._shown(texts, form, slot)
        if slot.kind == WHOLE:
            return shown
        if slot.kind in (COPY, RENAMED):
            shown = [(copy, number) for message, number in shown for copy in form.as_copy([message])]
        return [(without_surrogates([message])[0], number) for message, number in shown]

    @classmethod
    def _shown(cls, texts: Texts, form: Format, slot: Slot) -> list[Shown]:
        segment = slot.segment
        if slot.kind == ANNOTATION:
            return [
                (message, None)
                for message in texts.get(slot.piece) or form.exchange("call_note", "recall", tombstone(-1, -1))
            ]
        if slot.kind == OPENING and all(map(texts.message, segment.numbers)):
            said = (
                speech.opening(form.read(message).text("assistant"))
                for n in segment.numbers
                if (message := texts.message(n))
            )
            return [(form.say("assistant", "\n".join(filter(None, said)) or wording.CUT), None)]
        if slot.kind == RENAMED:
            renamed = segment._replace(traits=segment.traits | h.CLASH)
            return [(message, None) for message in mended(texts, renamed, form=form)]
        return super().shown(texts, form, slot._replace(kind=WHOLE) if slot.kind in (COPY, OPENING) else slot)

    def context(self) -> Sequence[int]:
        return [*self.scores.lately(), *(number for number, _ in relevance.horizon(self.state) if number >= 0)]

    def _focus(self) -> dict[str, int]:
        """The names that the agent and the person have used lately, the later and the more often the heavier."""
        state, worth = self.state, dict[str, int]()
        for number in self.scores.lately():
            row = state.history[number]
            if (row.traits & (h.ASSISTANT | h.PRESUMED) and not row.traits & h.FROM_TOOL) or row.tokens < _SMALL:
                for name in self.writer.names_in(number)[:_FOCUS]:
                    worth[name] = worth.get(name, 0) + 600 // (3 + (state.tip - number) // 2)
        return dict(sorted(worth.items(), key=lambda item: -item[1])[:_FOCUS])

    def _keeps_thinking(self, slot: Slot) -> bool:
        return self.state.policy.thinking == "keep" and not slot.segment.thinking

    def repair(self, slot: Slot) -> Piece | None:
        if not self._keeps_thinking(slot):
            return super().repair(slot)
        numbers, messages = slot.segment.numbers, mended(self.texts, slot.segment, bare=False)
        return None if messages == list(map(self.texts.message, numbers)) else self._put(messages, numbers)

    def excerpt(self, slot: Slot, limit: int) -> Piece:
        state, segment, form, count = self.state, slot.segment, self.texts.format, self.meter.messages
        newest, messages = slot.key == state.newest, mended(self.texts, segment)
        mark = (
            wording.cut_from(segment.first, self.writer.can_recall)
            if newest and limit >= segment.brief + _ROOM_FOR_WORDS
            else wording.CUT
        )
        small = segment.kilobytes * EXCERPT_IMAGES <= EXCERPT_KILOBYTES * max(segment.images, EXCERPT_IMAGES)
        media = EXCERPT_IMAGES if (newest or segment.traits & h.PRESUMED) and small else 0
        focus = self._focus() if segment.traits & h.FROM_TOOL else {}
        found = None
        if self._keeps_thinking(slot) and segment.traits & h.CALLS:
            found = Excerpt(form, mended(self.texts, segment, bare=False), focus, mark, media).within(limit, count)
        found = found or Excerpt(form, messages, focus, mark, media).within(limit, count)
        # Reasoning cannot be cut, and must not crowd out the result that the model is waiting for.
        reasoning = sum(b.cost for each in found or () for b in form.read(each).blocks if b.key == "reasoning")
        found = None if newest and segment.traits & h.FROM_TOOL and 2 * reasoning > limit else found
        if found is None and segment.traits & (h.FROM_TOOL | h.CALLS):
            # Its calls alone are too large, so it is cut as one text.
            text = "\n".join(form.read(message).text() for message in messages)
            as_one = form.exchange(f"call_recall_{self.texts.next}", "recall", text)
            opening = messages[:1] if segment.prev < 0 and form.read(messages[0]).role == "user" else []
            found = Excerpt(form, opening + as_one, focus, mark, 0).within(limit, count)
        return self._put(found or [form.say("user", wording.too_large(segment.first, segment.last))], segment.numbers)

    def speak(self, numbers: Sequence[int], name: str, text: str, highest: Role) -> list[Message]:
        """Our heading, which is the first line, never stands in the assistant's voice."""
        messages = super().speak(numbers, name, text, highest)
        reading = self.texts.format.read(messages[0])
        if len(messages) > 1 or reading.role != "assistant":
            return messages
        heading, _, rest = reading.text().partition("\n")
        return [self.texts.format.say("user", heading), self.texts.format.say("assistant", rest or wording.CUT)]

    def receipt(self, lines: Sequence[Line], limit: int) -> Piece | None:
        """The note on a call that was made again."""
        line = lines[0]
        segment = self.state.history.segment(line.number)
        name = "+".join(map(tool_name, self.texts.tools(segment)[:3])) or "a tool"
        text = wording.repeated(name, line.other, line.times, self.writer.can_recall)
        return self.writer.annotation(text, segment.numbers) if self.writer.cost(text) <= limit else None

    def sources_of_notes(self, layout: Layout, lines: Sequence[Line]) -> Sequence[int]:
        return self.writer.sources(lines) if self.writer.steps_in(layout) else [self.state.tip] * (self.state.tip >= 0)

    def notes(self, layout: Layout, lines: Sequence[Line], limit: int) -> tuple[Note, ...]:
        return self.writer.write(layout, lines, limit)

    def reread(self, number: int) -> Appended:
        state, texts, row = self.state, self.texts, self.state.history[number]
        self.text_index.catch_up(number)
        reading, before = (
            texts.reading(number, ahead=256),
            row._replace(last=number - 1) if row.first < number else None,
        )
        assert reading
        facts, tokens, _ = self.text_index.facts(number, reading, texts.message(number), self.meter, before)
        facts["traits"] |= row.traits & h.SURROGATES
        text = Piece(n=row.piece, commitment=b64(state.commitment(row.piece)), tokens=tokens)
        return Appended(text=text, label=state.labels.get(number), **facts)

    def still_shown(self, doubtful: Sequence[tuple[int, LossKind]], places: Numbers) -> Pairs:
        return survival.still_shown(self.texts, doubtful, places)

    def states_a_decision(self, claim: str) -> bool:
        return claims.states_a_decision(claim)

    def bears_on(self, claim: str, source: str, quote: str, decision: bool) -> bool:
        return claims.bears_on(claim, source, quote, decision)

    def messages_named(self, reason: str) -> Sequence[int]:
        return claims.messages_named(reason)

    def marker_price(self) -> int:
        return self.meter.note(wording.SHORTEST_NOTE)

    def search(self, query: Piece | None) -> Denominator | None:
        return self.finder.asked(self.texts.get(query.n) or "") if query else self.finder.automatic()

    def rules_reached(self, unread: int = 0) -> Numbers:
        """Those with a sentence whose terms the assistant has just used, two or more and at least half of them."""
        state, text_index = self.state, self.text_index
        new = (n for n in relevance.last_replies(state, 2) if state.history[n].turn == state.turn)
        used = set[bytes]().union(*map(text_index.terms, new))
        lost = [n for n in text_index.rules_sharing(used, 2, Index.newest - unread) if state.key(n) in state.doors]
        shown, found = state.shown_whole() if lost else set(), []
        for number in (n for n in lost if state.key(n) not in shown and state.key(n) not in state.slots):
            text = rule_sentences(text_index.words_of(number))
            subjects = (rule_terms(text[start:stop]) for start, stop in sentences(text))
            if any(len(each & used) >= max(2, (len(each) + 1) // 2) for each in subjects):
                found.append(state.key(number))
        return tuple(found)
