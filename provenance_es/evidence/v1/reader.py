"""Answers a decision's questions from the text."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from provenance_es import jsontext
from provenance_es.domain import history as h
from provenance_es.domain.events import (
    Appended,
    Denominator,
    Layout,
    LossKind,
    Note,
    Numbers,
    Pairs,
    Piece,
    Recounted,
    Role,
    Scoring,
)
from provenance_es.domain.history import Segment
from provenance_es.domain.state import GAP, REPAIRED, SUMMARY, WHOLE, Line, Slot
from provenance_es.errors import RefusedError
from provenance_es.evidence.plugins import Meter, Plugins
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1 import wording
from provenance_es.evidence.v1.counters import BUILT_IN
from provenance_es.evidence.v1.cues import worth_keeping
from provenance_es.evidence.v1.excerpt import Excerpter
from provenance_es.evidence.v1.relevance import best_match
from provenance_es.evidence.v1.scores import Scores
from provenance_es.evidence.v1.text_index import TextIndex
from provenance_es.formats.base import Block, Format, Pairing, Reading
from provenance_es.formats.base import Shown as Shown
from provenance_es.jsontext import Message

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def mended(texts: Texts, segment: Segment, bare: bool = True, form: Format | None = None) -> list[Message]:
    """A segment as the provider accepts it, after a tombstone for any message of it that was erased."""
    form = form or texts.format
    found = [(number, texts.message(number)) for number in segment.numbers]
    erased = [number for number, message in found if message is None]
    messages = [message for _, message in found if message is not None]
    if bare:
        messages = form.without_thinking(messages)
    tombstone = [form.say("user", wording.tombstone(erased[0], erased[-1]))] if erased else []
    if not messages:
        return tombstone or [form.say("user", wording.marker(GAP, segment.first, segment.last))]
    pairing = Pairing(
        segment.first, rename=bool(segment.traits & h.CLASH or erased), late=bool(segment.traits & h.LATE)
    )
    opens = texts.state.history.lasting_before(segment) < 0
    messages = tombstone + form.repair(messages, pairing, opens=opens and not erased)
    return without_surrogates(messages) if segment.traits & h.SURROGATES else messages


def without_surrogates(messages: list[Message]) -> list[Message]:
    text, replaced = _LONE_SURROGATE.subn("\ufffd", jsontext.dumps(messages))
    return jsontext.decode(text.encode()) if replaced else messages


def has_surrogates(data: bytes) -> bool:
    """Whether stored JSON holds a lone surrogate, which no provider takes."""
    return b"\xed" in data and bool(_LONE_SURROGATE.search(data.decode("utf-8", "surrogatepass")))


def _choose(block: Block, size: int) -> list[tuple[int, int]]:
    return worth_keeping(block.text, size, is_prose=block.kind == "text" and block.trust != "tool")


class Reader:
    """A later version's reader extends this one with what differs."""

    # Every version has counters of these names, so a new one never takes a name that a user chose.
    counters = BUILT_IN
    index_type, scores_type = TextIndex, Scores
    marker = staticmethod(wording.marker)

    def __init__(self, texts: Texts, plugins: Plugins) -> None:
        self.state, self.texts, self.text_index = texts.state, texts, self.index_type(texts)
        policy = self.state.policy
        self.meter = Meter(texts.format, plugins.counter(policy.counter, self.counters), policy.alternate)
        self.scores = self.scores_type(texts, self.text_index, plugins)
        self._excerpter = Excerpter(texts.format, self.meter.messages, _choose)
        # The parts of a large message are read one after another.
        self._split_once = lru_cache(maxsize=1)(self.split)
        # The identity of the slot whose tools were last named, and those tools.
        self._named: tuple[bytes, list[str]] = b"", []

    @classmethod
    def shown(cls, texts: Texts, form: Format, slot: Slot) -> list[Shown]:
        """The messages that a slot stands for."""
        segment = slot.segment
        if slot.kind >= GAP:
            return [(form.say("user", cls.marker(slot.kind, segment.first, segment.last)), None)]
        if slot.kind != WHOLE:
            stored = texts.get(slot.piece)
            if stored is None and slot.kind == REPAIRED:
                stored = mended(texts, segment, form=form)
            tombstone = [form.say("user", wording.tombstone(-1, -1))]
            return [(message, None) for message in stored or tombstone]
        shown: list[Shown] = []
        for number in segment.numbers:
            message = texts.message(number)
            if message is None:
                return [(each, None) for each in mended(texts, segment, form=form)]
            bare = form.without_thinking([message]) if slot.bare else [message]
            shown += ((each, number) for each in bare)
        return shown

    def _put(self, messages: list[Message], numbers: Sequence[int]) -> Piece:
        return self.texts.put(messages, self.meter.messages(messages), h.spans(filter(self.state.known, numbers)))

    def repair(self, slot: Slot) -> Piece | None:
        segment = slot.segment
        as_given = [self.texts.message(number) for number in segment.numbers]
        if mended(self.texts, segment, bare=False) == as_given:
            return None
        return self._put(mended(self.texts, segment), segment.numbers)

    def excerpt(self, slot: Slot, limit: int) -> Piece:
        segment = slot.segment
        speak = partial(self.speak, segment.numbers, "recall", highest="user")
        messages = self._excerpter.excerpt(mended(self.texts, segment), segment.first, segment.last, limit, speak)
        return self._put(messages, segment.numbers)

    def speak(self, numbers: Sequence[int], name: str, text: str, highest: Role) -> list[Message]:
        """Text drawn from some messages, in no more trusted a role than the least trusted of them."""
        traits = 0
        for number in numbers:
            traits |= self.state.history.traits(number)
        text = _LONE_SURROGATE.sub("\ufffd", text)
        if traits & (h.TOOL | h.FROM_TOOL):
            return self.texts.format.exchange(f"call_{name}_{self.texts.next}", name, text)
        return [self.texts.format.say("assistant" if traits & h.ASSISTANT else highest, text)]

    def split(self, text: str, limit: int) -> list[str]:
        """Parts of at most `limit` tokens, ending at a line's end where one is near."""
        parts, start = [], 0
        while start < len(text):
            size = 6 * limit
            while size > 1 and (tokens := self.meter.text(text[start : start + size])) > limit:
                size = max(1, min(size, len(text) - start) * limit * 49 // (50 * tokens))
            end = start + size
            if end < len(text):
                end = text.rfind("\n", start + size * 3 // 4, end) + 1 or end
            parts.append(text[start:end])
            start = end
        return parts

    def _parts(self, keys: Numbers, limit: int) -> list[str]:
        return self._split_once("\n".join(map(self.texts.transcript, keys)), max(limit - 40, 16))

    def locate(self, wanted: object, keys: Numbers, limit: int) -> int:
        """The part that best matches a query, and for a number the first."""
        return best_match(wanted, self._parts(keys, limit)) if isinstance(wanted, str) else 0

    def part(self, keys: Numbers, index: int, limit: int) -> tuple[Piece, int]:
        parts = self._parts(keys, limit)
        numbers = self.state.originals(keys)
        text = parts[index] if 0 <= index < len(parts) else ""
        heading = f"[old text, part {index} of 0-{len(parts) - 1}]\n" if len(parts) > 1 else "[old text]\n"
        return self._put(self.speak(numbers, "recall", heading + text, "user"), numbers), len(parts)

    def _tools(self, number: int) -> list[str]:
        """The tools that a message's segment calls. Parallel calls that are repeats each ask for the same segment."""
        slot = self.state.slots.get(self.state.key(number))
        identity = slot.identity if slot and slot.kind == WHOLE else b""
        if not identity or identity != self._named[0]:
            self._named = identity, self.texts.tools(self.state.history.segment(number))
        return self._named[1]

    def receipt(self, lines: Sequence[Line], limit: int) -> Piece | None:
        names: dict[int, str] = {}

        def named(number: int) -> str:
            if number not in names:
                tools = self._tools(number)[:3]
                names[number] = "+".join(map(wording.tool_name, tools)) or "tool"
            return names[number]

        low, high = 0, len(lines)
        while low < high:
            middle = (low + high + 1) // 2
            fits = self.meter.note(wording.receipt(lines[:middle], named)) <= limit
            low, high = (middle, high) if fits else (low, middle - 1)
        text = wording.receipt(lines[:low], named) if low else wording.short_receipt(lines[0])
        if self.meter.note(text) > limit:
            return None
        sources = self.state.originals(line.number for line in lines[:low] if line.kind in ("tool", "repeat"))
        return self._put([self.texts.format.say("user", text)], sources)

    def notes(self, layout: Layout, lines: Sequence[Line], limit: int) -> tuple[Note, ...]:
        """Version 1 has markers and a receipt in their place."""
        return ()

    def rules_reached(self) -> Numbers:
        """Version 1 recalls only for the user's words."""
        return ()

    def still_shown(self, doubtful: Sequence[tuple[int, LossKind]], places: Numbers) -> Pairs:
        """Version 1 never looks."""
        return ()

    def states_a_decision(self, claim: str) -> bool:
        """Version 1 takes a claim for a decision only if it says that it is one."""
        return False

    def bears_on(self, claim: str, source: str, quote: str, decision: bool) -> bool:
        """Version 1 takes any quote or citation."""
        return True

    def messages_named(self, reason: str) -> Sequence[int]:
        return ()

    def sources_of_notes(self, layout: Layout, lines: Sequence[Line]) -> Sequence[int]:
        return ()

    def context(self) -> Sequence[int]:
        """The messages that an excerpt rests on, beside its own."""
        return ()

    def frame_tokens(self, system: Any, tools: Any) -> int:
        instructions, meter = self.state.policy.instructions, self.meter
        blocks = self.texts.format.read_system(system)
        tokens = meter.reading(Reading("system", blocks)) if system else 0
        return tokens + sum(
            map(meter.note, filter(None, (instructions and f"\n\n{instructions}", tools and jsontext.dumps(tools))))
        )

    def reread(self, number: int) -> Appended:
        raise RefusedError("version 1 reads each message once")

    def recount(self) -> Recounted:
        frame, get = self.state.frame, self.texts.get
        summaries = (slot for slot in self.state.content() if slot.kind == SUMMARY)
        return Recounted(
            frame=self.frame_tokens(*(piece and get(piece.n) for piece in (frame.system, frame.tools))),
            summaries=tuple((slot.key, self.meter.messages(get(slot.piece))) for slot in summaries),
        )

    def markers(self, markers: Sequence[tuple[int, int, int]]) -> Numbers:
        return tuple([self.meter.note(self.marker(*marker)) for marker in markers])

    def marker_price(self) -> int:
        widest = 10 ** len(str(self.state.tip)) - 1
        return self.meter.note(wording.marker(GAP, widest - 1, widest))

    def score(self, keys: Numbers, kept: frozenset[int]) -> Scoring:
        # What may leave the view is indexed while its text is at hand, or a search would have to read it all again.
        self.text_index.index_all()
        return self.scores.score(keys, kept)

    def search(self, query: Piece | None) -> Denominator | None:
        return self.scores.search(query)
