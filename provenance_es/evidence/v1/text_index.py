"""What a window remembers of its messages' text, and the facts that it reads off a new one."""

import hashlib
from array import array
from collections.abc import Sequence
from heapq import nlargest
from itertools import islice
from typing import Any, NamedTuple

from provenance_es import jsontext
from provenance_es.domain import history as h
from provenance_es.domain.apply_message import RESULTS_PER_MESSAGE
from provenance_es.domain.events import Outcome
from provenance_es.domain.history import Segment
from provenance_es.evidence.lookalikes import Lookalikes
from provenance_es.evidence.plugins import Meter
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.cues import BRIEF, assistant_traits, is_error, rule_sentences, statements, user_cues
from provenance_es.evidence.v1.index import Index
from provenance_es.evidence.v1.terms import terms
from provenance_es.formats.base import Block, Reading, SoFar

_READ_AHEAD = 256
# How far back in the view a message looks for a rule that it changes.
_REVISABLE_SLOTS = 1024
_RULES_COMPARED = 8
# Shares nothing with any text, and is not empty, so that it is cached.
_NO_RULE = {b""}


class Prints(NamedTuple):
    """The fingerprints of a message's content, its call ids, and the call behind each result."""

    content: int
    ids: list[int]
    calls: list[int | None]


def fingerprint_of(*parts: str) -> int:
    return int.from_bytes(hashlib.sha256(jsontext.utf8("\0".join(parts))).digest()[:8], "big", signed=True)


def packed(table: dict[int, int]) -> bytes:
    return (array("q", table) + array("q", table.values())).tobytes()


def unpacked(data: bytes) -> dict[int, int]:
    cells = array("q", data)
    return dict(zip(cells[: len(cells) // 2], cells[len(cells) // 2 :], strict=True))


def _call_print(call: Block) -> int:
    try:
        return fingerprint_of("call", call.name, jsontext.canonical(jsontext.arguments(call.text)))
    except ValueError:
        return fingerprint_of("call", call.name, call.text)


class TextIndex:
    """Derived from the text alone, so it is built when first needed, and again after an erasure."""

    terms_in, index_type = staticmethod(terms), Index

    def __init__(self, texts: Texts) -> None:
        self._texts, self._state = texts, texts.state
        # The index holds the first `_indexed` messages. The last snapshot knew of the first `_saved`.
        self._index, self._indexed, self._saved = self.index_type(), 0, 0
        # For each message of the commit in hand, what takes it out of the index again if the commit is undone.
        self._uncommitted: dict[int, dict[bytes, bytes]] = {}
        # A fingerprint, and the first message or result that had it; or a call id's, and the message that holds it.
        self.seen: dict[int, int] = {}
        # The terms of messages in or near the view.
        self._terms: dict[int, set[bytes]] = {}
        # The terms of the rules in the view, by the identities of their slots.
        self._rules: dict[bytes, set[bytes]] = {}
        # How many messages were met, and how many of them had no text.
        self.messages = self.unread = 0
        self._terms_kept = self._terms_added = 0
        # The bytes of the messages read since the last `dump` or `load`, which a reopening would have to read again.
        self.unsaved_bytes = 0
        # The messages of the segment that was last joined, and what they add up to.
        self._open = range(0), SoFar()
        self.lookalikes = Lookalikes(texts)

    @property
    def index(self) -> Index:
        """It catches up only when it is asked for, since most conversations that fit their budget never need it."""
        if self._indexed < self.messages:
            self.index_all()
        return self._index

    def index_all(self) -> None:
        for number in range(self._indexed, self.messages):
            reading = self._texts.reading(number, _READ_AHEAD)
            earlier = self._index.add(self._state.history.first(number), self.terms(number) if reading else ())
            if number in self._uncommitted:
                self._uncommitted[number] = earlier
            self._indexed = number + 1
            self.unsaved_bytes += self._texts.size(number) if number < self._saved else 0

    def catch_up(self, upto: int | None = None) -> None:
        history = self._state.history
        if self._state.undo is None:
            self._uncommitted.clear()
        for number in range(self.messages, len(history) if upto is None else upto):
            row = history[number]
            if reading := self._texts.reading(number, _READ_AHEAD):
                before = row._replace(last=number - 1) if row.first < number else None
                self.remember(row, self.prints(reading, self._texts.message(number), before))
            else:
                self.messages, self.unread = number + 1, self.unread + 1

    def dump(self) -> list[bytes]:
        """What a snapshot keeps, once every message has been met."""
        self.unsaved_bytes, self._saved = 0, self.messages
        return [*self._index.dump(), b"%d" % self._indexed, packed(self.seen)]

    def load(self, sections: Sequence[bytes]) -> None:
        *postings, indexed, seen = sections
        self._index.load(*postings)
        self._indexed, self.seen = int(indexed), unpacked(seen)
        self.messages = self._saved = len(self._state.history)

    def so_far(self, segment: Segment | None) -> SoFar:
        """What a segment's messages add up to. While it grows, each is read once. The result must not be changed."""
        if segment is None:
            return SoFar()
        (read, found), self._open = self._open, (range(0), SoFar())
        if read.start != segment.first or read.stop > segment.last + 1:
            read, found = range(segment.first, segment.first), SoFar()
        for number in range(read.stop, segment.last + 1):
            if reading := self._texts.reading(number):
                found.add(reading)
        self._open = segment.numbers, found
        return found

    def prints(self, reading: Reading, message: Any, before: Segment | None) -> Prints:
        """`before` is the part of its segment that precedes the message."""
        text = reading.text()
        if len(reading.blocks) == 1 and reading.blocks[0].kind == "text" and before is None:
            return Prints(fingerprint_of(reading.role, text), [], [])
        earlier = self.so_far(before)
        calls = [_call_print(call) if call else None for call in earlier.answered_by(reading)]
        # A segment is a duplicate only if all its results and user's words are, so a print covers the one before.
        covers = earlier.roles and (earlier.last_role == reading.role or "user" in (*earlier.roles, reading.role))
        run = [self._state.history[before.last].same] if before and covers else []
        media = [jsontext.dumps(message)] if any(block.kind == "media" for block in reading.blocks) else []
        failed = ["failed" for block in reading.blocks if block.error]
        content = fingerprint_of(reading.role, text, *map(str, calls + run), *media, *failed)
        named = reading.ids("call") + [
            call for call, known in zip(reading.ids("result"), calls, strict=True) if not known
        ]
        ids = [fingerprint_of("id", call) for call in named] if self._texts.format.unique_ids else []
        return Prints(content, ids, calls)

    def remember(self, row: Segment, prints: Prints) -> None:
        state, number = self._state, row.last
        # A segment with a clash is shown under other ids, so it holds none of its own.
        for fingerprint in () if row.traits & h.CLASH else prints.ids:
            if not state.known(self.seen.get(fingerprint, -1)):
                state.put(self.seen, fingerprint, number)
        firsts = [(prints.content, row.same)]
        firsts += ((call, _result_key(number, place)) for place, call in enumerate(prints.calls) if call)
        for fingerprint, first in firsts:
            if fingerprint not in self.seen:
                state.put(self.seen, fingerprint, first)
        self.messages = number + 1
        self.unsaved_bytes += self._texts.size(number)
        if state.undo is not None:
            self._uncommitted[number] = {}
            state.undo.append(lambda: self._forget(number))

    def _forget(self, number: int) -> None:
        self._index.restore(self._uncommitted.pop(number))
        self._indexed = min(self._indexed, number)
        self._terms.pop(number, None)
        self.messages, self._open = number, (range(0), SoFar())

    def _cache(self, number: int, found: set[bytes]) -> None:
        slots, first = self._state.slots, self._state.history.first
        # A long text counts as several, so that few of those outstay the view.
        self._terms_added += 1 + len(found) // 256
        if self._terms_added > max(3 * len(slots), self._terms_kept) + 64:
            self._terms = {n: each for n, each in self._terms.items() if n in slots or first(n) in slots}
            self._terms_kept, self._terms_added = len(self._terms), 0
        self._terms[number] = found

    def terms(self, number: int) -> set[bytes]:
        """Of one message. The set is shared, and must not be changed."""
        found = self._terms.get(number)
        if found is None:
            reading = self._texts.reading(number)
            self._cache(number, found := self._terms_of(reading) if reading else set())
        return found

    def _terms_of(self, reading: Reading) -> set[bytes]:
        return self.terms_in(reading.text())

    def terms_within(self, number: int, text: str) -> set[bytes]:
        """Of some text of a message, which is mostly all of it. The set must not be changed."""
        reading = self._texts.reading(number) if number >= 0 else None
        return self.terms(number) if reading and reading.text() == text else self.terms_in(text)

    def possible_tokens(self, reading: Reading, meter: Meter) -> set[int]:
        """What `describe` may have counted for a message, whatever came before it."""
        return {meter.reading(reading)}

    def describe(
        self, reading: Reading, message: Any, meter: Meter, before: Segment | None
    ) -> tuple[dict[str, Any], int, Prints]:
        """The fields of the next message's event, its tokens, and its prints. It may join `before`."""
        state, texts = self._state, self._texts
        may_join = before is not None and before.traits & h.ASSISTANT and reading.role != "system"
        if not (before and may_join and texts.format.joins(self.so_far(before), reading)):
            before = None
        prints, tokens = self.prints(reading, message, before), meter.reading(reading)
        facts: dict[str, Any] = {"number": len(state.history), "role": reading.role, "joins": before is not None}
        kinds = {block.kind for block in reading.blocks}
        traits = h.CALLS if "call" in kinds else 0
        if reading.role == "user" and (words := reading.text("user")):
            rank, cues = user_cues(words)
            traits |= cues
            alone = len(reading.blocks) == 1
            facts.update(words=max(1, tokens - meter.note("") if alone else meter.text(words)), rank=rank)
            if rank > h.ACKNOWLEDGEMENT and "result" not in kinds:
                facts["revises"] = self._revised(words, terms(reading.text()))
        elif reading.role == "assistant" and (words := reading.text("assistant")):
            traits |= assistant_traits(words)
        if "thinking" in kinds:
            facts["thinking"] = max(1, tokens - (meter.reading(reading, False) if len(kinds) > 1 else 0))
        if any(block.trust == "tool" for block in reading.blocks):
            failures = _failures(reading.blocks)
            traits |= h.FROM_TOOL | (h.NEGATIVE if any(failures) else 0)
            facts["outcomes"] = self._outcomes(facts["number"], prints, failures)
        clash = next((self.seen[each] for each in prints.ids if state.known(self.seen.get(each, -1))), None)
        facts.update(traits=traits, same=self.seen.get(prints.content), clash=clash)
        return facts, max(tokens, facts.get("thinking", 0)), prints

    def _outcomes(self, number: int, prints: Prints, failures: Sequence[bool]) -> tuple[Outcome, ...]:
        outcomes = []
        for place, (call, failed) in enumerate(zip(prints.calls, failures, strict=True)):
            first = self.seen.get(call) if call else None
            if failed or first is not None:
                outcomes.append(Outcome(call=_result_key(number, place) if first is None else first, failed=failed))
        return tuple(outcomes)

    def _revised(self, text: str, words: set[bytes]) -> int | None:
        """The rule in the view that the user's new words are about, if there is one."""
        rules, near, size = {}, [], len(words)
        for slot in islice(reversed(self._state.slots.values()), _REVISABLE_SLOTS):
            key, segment = slot.key, slot.segment
            if segment.rank >= h.RULE:
                rule = rules[slot.identity] = self._rules.get(slot.identity) or self._rule(segment)
                if (shared := len(rule & words)) > 1 and (2 * shared >= size or 2 * shared >= len(rule)):
                    near.append((segment.rank, key, rule))
        self._rules = rules
        # A long text holds a rule's terms by chance, so they must meet in one sentence.
        said = list(map(terms, set(statements(text)))) if near else []
        for _, key, rule in nlargest(_RULES_COMPARED, near):
            if any(_overlap(len(rule & each), len(each)) for each in said):
                return key
        return None

    def _rule(self, segment: Segment) -> set[bytes]:
        """The terms of the sentences that have a cue. A brief text without one may be a rule as a whole."""
        text = "\n".join(reading.text("user") for reading in self._texts.readings(segment))
        if segment.traits & h.CUED:
            return terms(rule_sentences(text) or text)
        return terms(text) if segment.rank <= BRIEF or (segment.rank == h.TASK and len(text) < 200) else _NO_RULE


def _overlap(shared: int, size: int) -> bool:
    return shared >= 2 and 2 * shared >= size


def _result_key(number: int, place: int) -> int:
    return number * RESULTS_PER_MESSAGE + min(place, RESULTS_PER_MESSAGE - 1)


def _failures(blocks: Sequence[Block]) -> list[bool]:
    """Whether each result failed, by its own flag or by its text."""
    failures: list[bool] = []
    for block in blocks:
        if block.kind == "result":
            failures.append(block.error)
        elif failures and block.kind == "text" and block.trust == "tool" and is_error(block.text):
            failures[-1] = True
    return failures
