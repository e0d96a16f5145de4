"""What version 2 reads off a new message: whose words they are, and which earlier messages it bears on."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from provenance_es import jsontext
from provenance_es.domain import history as h
from provenance_es.domain.history import Segment
from provenance_es.domain.rules.v2.ties import MANY
from provenance_es.evidence.plugins import Meter
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1 import index, text_index
from provenance_es.evidence.v1.cues import assistant_traits, rule_sentences, statements, user_cues
from provenance_es.evidence.v1.text_index import Prints, fingerprint_of, packed, unpacked
from provenance_es.evidence.v2 import answers, calls, speech
from provenance_es.evidence.v2.excerpt import brief_tokens
from provenance_es.evidence.v2.terms import terms
from provenance_es.formats.base import CITATIONS, Block, Bonds, Reading

# A statement of at most this many characters may be a rule with no cue.
_BRIEF = 200
# The person's first messages, before any reply, set the task.
_OPENING_MESSAGES = 4
_RULES_COMPARED = 8
# How many messages back "scratch that" reaches for a second rule.
_NEAR = 40
_CUE_TERMS = terms("never always must don mustn shouldn dont avoid make sure remember only stop going forward ever")
_EVERY_RULE = b"rules"
_ESCAPE = re.compile(r"\\[nrt\\]")
_CACHED_CALLS = 256


class Index(index.Index):
    newest = 128


def _trail(*parts: str) -> bytes:
    return b"%x" % fingerprint_of(*parts)


@dataclass
class Survey:
    """What one message says by itself. It joins the trails in `joins`: each is a list of messages with one subject."""

    traits: int = 0
    words: str = ""
    rank: int = 0
    rule: Collection[bytes] = ()
    failures: list[bool] = field(default_factory=list)
    pattern: bytes = b""
    joins: set[bytes] = field(default_factory=set)
    # The trails whose last message it outdates, whose working state it ends, and each path that it writes to.
    repeats: list[bytes] = field(default_factory=list)
    ends: list[bytes] = field(default_factory=list)
    writes: list[tuple[str, str]] = field(default_factory=list)
    # The open calls that it answers or goes on with, each with the last message about it, and those that it closes.
    resumes: dict[str, int] = field(default_factory=dict)
    closes: list[str] = field(default_factory=list)


def rule_terms(text: str) -> set[bytes]:
    """The terms of the sentences that have a cue, or of a brief text that has none."""
    return terms(rule_sentences(text) or (text if len(text) <= _BRIEF else "")) - _CUE_TERMS


def _touching(kind: str, folder: str, file: str) -> set[bytes]:
    return {_trail(kind, folder, file), _trail(kind, "*", file)}


class TextIndex(text_index.TextIndex):
    terms_in, index_type = staticmethod(terms), Index

    def __init__(self, texts: Texts) -> None:
        super().__init__(texts)
        self.trails = Index()
        # The terms of the person's rules and statements, and how many each of those messages has.
        self._rule_index, self._rule_sizes = Index(), dict[int, int]()
        self._survey = Survey()
        self._calls: dict[tuple[str, str], calls.Call] = {}

    def call(self, block: Block) -> calls.Call:
        """Each prune asks again about the calls in the view. The result is shared, and must not be changed."""
        key = block.name, block.text
        if key not in self._calls:
            if len(self._calls) >= _CACHED_CALLS:
                self._calls.clear()
            self._calls[key] = calls.read_call(block, self._state.policy.tools)
        return self._calls[key]

    def calls_in(self, number: int) -> list[tuple[calls.Call, Block]]:
        """A message that makes no call is not read: results are large, and those of old steps have left the cache."""
        reading = self._texts.reading(number) if self._state.history.traits(number) & h.CALLS else None
        return [(self.call(block), block) for block in reading.blocks if block.kind == "call"] if reading else []

    def _terms_of(self, reading: Reading) -> set[bytes]:
        """In a call's arguments a line break or a tab is an escape, whose letter is no part of the next word."""
        blocks = [b._replace(text=_ESCAPE.sub(" ", b.text)) if b.kind == "call" else b for b in reading.blocks]
        return terms(Reading(reading.role, blocks).text())

    def dump(self) -> list[bytes]:
        return [*self.trails.dump(), *self._rule_index.dump(), packed(self._rule_sizes), *super().dump()]

    def load(self, sections: Sequence[bytes]) -> None:
        self.trails.load(*sections[:3])
        self._rule_index.load(*sections[3:6])
        self._rule_sizes = unpacked(sections[6])
        super().load(sections[7:])

    def prints(self, reading: Reading, message: Any, before: Segment | None) -> Prints:
        prints, survey = super().prints(reading, message, before), Survey()
        if reading.role == "system":
            self._survey_system(survey, reading.text())
        elif reading.role != "assistant" or len(reading.blocks) > 1:
            self._survey_results(survey, reading, prints, before)
        if reading.role == "user":
            self._survey_user(survey, reading)
        self._survey_bonds(survey, self._texts.format.bonds(message))
        self._survey = survey
        if survey.resumes:
            earlier = {fingerprint_of("id", call) for call in survey.resumes}
            return prints._replace(ids=[each for each in prints.ids if each not in earlier])
        return prints

    def remember(self, row: Segment, prints: Prints) -> None:
        """It comes straight after `prints`, whose survey it uses."""
        super().remember(row, prints)
        state, survey = self._state, self._survey
        if survey.rule:
            state.put(self._rule_sizes, row.last, len(survey.rule))
        for lists, joined in ((self.trails, survey.joins), (self._rule_index, survey.rule)):
            if joined and (earlier := lists.add(row.last, joined)) and state.undo is not None:
                state.undo.append(partial(lists.restore, earlier))

    def _survey_bonds(self, survey: Survey, bonds: Bonds) -> None:
        """A call that is left open is working state, and each message about it is tied to the one before."""
        survey.traits |= bonds.traits | (h.STANDING if bonds.topic or bonds.opens else 0)
        if bonds.traits & h.INJECTED:
            survey.traits &= ~h.CUED
        if bonds.topic:
            survey.pattern, survey.ends = b"", [_trail("in force", bonds.topic)]
            survey.joins.update(survey.ends)
        for call in (*bonds.continues, *bonds.closes):
            if steps := self._steps(call):
                survey.resumes[call] = steps[-1]
        survey.closes = [call for call in bonds.closes if call in survey.resumes]
        survey.joins.update(_trail("open", call) for call in (*bonds.opens, *survey.resumes))
        survey.joins.update(_trail("closed", call) for call in survey.closes)

    def _steps(self, call: str) -> list[int]:
        """The messages about a call, if it is open."""
        steps = self.along(_trail("open", call))
        closed = max(self.along(_trail("closed", call)), default=-1) if steps else -1
        return [number for number in steps if number > closed]

    def _settled(self, closes: Sequence[str]) -> set[int]:
        """The messages that have no open call left once these are closed."""
        found = set()
        for number in {number for call in closes for number in self._steps(call)}:
            opens = self._texts.format.bonds(message).opens if (message := self._texts.message(number)) else ()
            if opens and all(call in closes or not self._steps(call) for call in opens):
                found.add(number)
        return found

    def _survey_system(self, survey: Survey, text: str) -> None:
        survey.traits = user_cues(text)[1] & h.CUED if text.strip() else 0
        survey.pattern, survey.ends = _trail("system", speech.pattern(text).decode("latin-1")), [_trail("system", text)]
        survey.joins = {survey.pattern, *survey.ends}

    def _survey_user(self, survey: Survey, reading: Reading) -> None:
        given = [block.text for block in reading.blocks if block.kind == "text" and block.trust == "user"]
        words = "\n".join(filter(None, map(speech.persons_part, given)))
        for topic in filter(None, map(speech.loaded_topic, given)):
            survey.traits |= h.STANDING
            survey.ends.append(_trail("state", topic))
        if words:
            rank, traits = answers.standing_of(words)
            survey.words, survey.rank, survey.traits = (
                survey.words + words,
                max(rank, survey.rank),
                survey.traits | traits,
            )
            if rank >= h.STATEMENT or traits & h.CUED:
                survey.rule = rule_terms(words)
                survey.joins.update([_EVERY_RULE] if traits & h.CUED else [])
        elif any(block.kind == "media" and block.trust == "user" for block in reading.blocks):
            survey.words, survey.rank = survey.words or " ", max(survey.rank, h.ONE_OFF)
        elif not survey.failures:
            survey.traits |= h.INJECTED
        is_linked = survey.rank > h.ACKNOWLEDGEMENT and (survey.traits & h.CUED or not answers.is_telling(words))
        if (words and is_linked) or survey.traits & h.INJECTED:
            survey.pattern = _trail("user", speech.pattern(words or "\n".join(given)).decode("latin-1"))
        survey.joins.update(survey.ends, filter(None, [survey.pattern]))

    def _survey_results(self, survey: Survey, reading: Reading, prints: Prints, before: Segment | None) -> None:
        made = self.so_far(before).answered_by(reading)
        for block, known, (flagged, texts) in zip(made, prints.calls, _results(reading.blocks), strict=True):
            call = self.call(block) if block else None
            survey.failures.append(calls.has_failed(call, flagged, texts))
            if block is None or call is None:
                continue
            survey.repeats.append(b"%x" % (known or 0))
            survey.joins.add(survey.repeats[-1])
            if not survey.failures[-1]:
                self._survey_call(survey, call, block, "\n".join(texts))

    @staticmethod
    def _survey_call(survey: Survey, call: calls.Call, block: Block, result: str) -> None:
        if topic := calls.topic(call, result):
            trail = _trail("state", topic.name)
            survey.traits |= h.STANDING if topic.stands else 0
            (survey.ends if topic.ends else survey.repeats).append(trail)
            survey.joins.update([trail, *[_trail("ended", topic.name)] * topic.ends])
        elif call.purpose == "asks":
            survey.traits, survey.rank = survey.traits | h.ASKED, h.RULE + 10
            survey.words += f"{block.text}\n{result}\n"
        else:
            writes = call.purpose == "effects"
            survey.traits |= h.EFFECT if writes else 0
            for folder, file in call.places:
                survey.joins |= _touching("write" if writes else "read", folder, file)
                survey.writes += [(folder, file)] * writes

    def along(self, trail: bytes, most: int = Index.newest) -> list[int]:
        """The newest messages of a trail that are still part of the conversation, the oldest first."""
        return list(filter(self._state.known, self.trails.holding(trail, most)))

    def possible_tokens(self, reading: Reading, meter: Meter) -> set[int]:
        rounded = (answers.as_counted(reading, asked, meter) for asked in (False, True))
        return set(map(meter.reading, (reading, *rounded)))

    def describe(
        self, reading: Reading, message: Any, meter: Meter, before: Segment | None
    ) -> tuple[dict[str, Any], int, Prints]:
        state, form = self._state, self._texts.format
        may_join = before is not None and before.traits & h.ASSISTANT and reading.role != "system"
        if not (may_join and form.joins(self.so_far(before), reading)):
            before = None
        facts, tokens, prints = self.facts(self.messages, reading, message, meter, before)
        facts["clash"] = next((self.seen[each] for each in prints.ids if state.known(self.seen.get(each, -1))), None)
        return facts, tokens, prints

    def facts(
        self, number: int, reading: Reading, message: Any, meter: Meter, before: Segment | None
    ) -> tuple[dict[str, Any], int, Prints]:
        """As `describe`, for a message whose segment is settled."""
        prints = self.prints(reading, message, before)
        survey, kinds = self._survey, [block.kind for block in reading.blocks]
        # A counter that the user chose is meant to be exact.
        rounds_up = survey.words and self._state.policy.counter == "estimate"
        counted = answers.as_counted(reading, bool(survey.traits & h.ASKED), meter) if rounds_up else reading
        tokens = meter.reading(counted)
        facts: dict[str, Any] = {"number": number, "role": reading.role, "joins": before is not None}
        traits = survey.traits | (h.CALLS if "call" in kinds else 0)
        if reading.role == "assistant":
            traits |= assistant_traits(said) | speech.outcome(said) if (said := reading.text("assistant")) else 0
        if survey.words:
            alone = len(reading.blocks) == 1 and survey.words == reading.blocks[0].text
            words = survey.words if counted == reading else answers.words_as_counted(survey.words, reading, counted)
            facts["words"] = max(1, tokens - meter.note("") if alone else meter.text(words))
            facts["rank"] = h.TASK if survey.rank > h.ACKNOWLEDGEMENT and self._opens(number) else survey.rank
        strips = self._state.policy.thinking == "strip"
        if "thinking" in kinds and (strips or any(block.key == CITATIONS for block in reading.blocks)):
            facts["thinking"] = max(1, tokens - (meter.reading(reading, False) if len(set(kinds)) > 1 else 0))
        if "media" in kinds:
            facts.update(images=kinds.count("media"), kilobytes=len(jsontext.dumps(message)) // 1000 + 1)
        if any(block.trust == "tool" for block in reading.blocks):
            traits |= h.FROM_TOOL | (h.NEGATIVE if any(survey.failures) else 0)
            facts["outcomes"] = self._outcomes(number, prints, survey.failures)
        # A link to an equal message would tell a "yes" from a "no" to anyone.
        telling = traits & h.ASKED or (
            not traits & (h.FROM_TOOL | h.CUED) and reading.role != "system" and "media" not in kinds
        )
        if not (telling and (traits & h.ASKED or len(reading.text()) <= answers.SHORT)):
            facts["same"] = self.seen.get(prints.content)
        facts.update(self._links(survey, reading.role), traits=traits, brief=brief_tokens(counted, meter))
        return facts, max(tokens, facts.get("thinking", 0)), prints

    def _opens(self, number: int) -> bool:
        history = self._state.history
        return number < _OPENING_MESSAGES and not any(history.traits(n) & h.ASSISTANT for n in range(number))

    def _links(self, survey: Survey, role: str) -> dict[str, Any]:
        state, alike = self._state, self.along(survey.pattern, 2 * MANY)
        ended = [
            n for trail in survey.ends for n in self.along(trail, 16) if not state.known(state.replaced.get(n, -1))
        ]
        if role == "system" and len(alike) + 1 >= MANY:
            ended += (n for n in alike if n not in state.replaced)
        outdates = {n for trail in survey.repeats for n in self.along(trail, 4)[-1:]}
        outdates.update(ended if role != "system" else (), *map(self._touched, survey.writes))
        if role == "user" and survey.rank >= h.STATEMENT:
            outdates.update(n for n in self._rules_changed(survey.words) if n not in alike)
        return {
            "like": state.history[alike[-1]].like if alike else None,
            "outdates": tuple(sorted(outdates.union(survey.resumes.values()))),
            "replaces": tuple(
                sorted({n for n in ended if self._is_ended(n, survey.ends)} | self._settled(survey.closes))
            ),
            "needs": tuple(sorted(set(survey.resumes.values()))),
        }

    def _is_ended(self, number: int, ends: Sequence[bytes]) -> bool:
        """A message with the results of several calls stands until the last of its topics has ended."""
        reading, row = self._texts.reading(number), self._state.history[number]
        if reading is None or len(reading.ids("result")) < 2:
            return True
        before = row._replace(last=number - 1) if row.first < number else None
        for block, (_, texts) in zip(self.so_far(before).answered_by(reading), _results(reading.blocks), strict=True):
            topic = block and calls.topic(self.call(block), "\n".join(texts))
            is_open = topic and topic.stands and _trail("state", topic.name) not in ends
            if topic and is_open and max(self.along(_trail("ended", topic.name), 4), default=-1) <= number:
                return False
        return True

    def _touched(self, place: tuple[str, str]) -> list[int]:
        """The last write to a path, and every read of it since."""
        folder, file = place
        folders = (folder, "") if folder else ("*",)
        written = max((n for each in folders for n in self.along(_trail("write", each, file), 4)), default=-1)
        read = (n for each in folders for n in self.along(_trail("read", each, file)) if n >= written)
        return [*read, *[written] * (written >= 0)]

    def rules_sharing(self, words: Iterable[bytes], least: int, most: int = Index.newest) -> dict[int, int]:
        """The rules that hold at least so many of some terms, the newest first, each with how many it holds."""
        found = self._rule_index.sharing(words, least, most)
        return {number: found[number] for number in sorted(filter(self._state.known, found), reverse=True)}

    def words_of(self, number: int) -> str:
        reading = self._texts.reading(number)
        return speech.persons_part(reading.text("user")) if reading else ""

    def _rules_changed(self, text: str) -> list[int]:
        """Those that share half of their terms, and half of its own, with one sentence.

        A lift needs only two terms in common, and one that names no rule may mean the last ones stated.
        """
        lifts = speech.lifts(text)
        if not (lifts or len(text) <= 5 * _BRIEF):
            return []
        said = [terms(sentence) - _CUE_TERMS for sentence in dict.fromkeys(statements(text))][:64]
        found: list[int] = []
        for words in said:
            near = self.rules_sharing(words, 2 if lifts else max(2, (len(words) + 1) // 2))
            found += [n for n in islice(near, _RULES_COMPARED) if lifts or 2 * near[n] >= self._rule_sizes[n]]
        if found or not lifts:
            return found
        last = self.along(_EVERY_RULE, 4)[-2:]
        named = islice(self.rules_sharing(set[bytes]().union(*said), 1), 2)
        return [*named, *last[-1:], *(n for n in last if self.messages - n <= _NEAR)]


def _results(blocks: Sequence[Block]) -> list[tuple[bool, list[str]]]:
    """Each result's own flag for an error, and its texts."""
    results: list[tuple[bool, list[str]]] = []
    for block in blocks:
        if block.kind == "result":
            results.append((block.error, []))
        elif results and block.kind == "text" and block.trust == "tool":
            results[-1][1].append(block.text)
    return results
