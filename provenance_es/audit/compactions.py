"""What each compaction of an observed pruner did to the person's words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from provenance_es.calls.record import EPOCH
from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.losses import WORDS, kind_as_read
from provenance_es.errors import ErasedError
from provenance_es.evidence.v1.cues import rule_sentences, sentences, user_cues
from provenance_es.evidence.v2.speech import persons_part
from provenance_es.formats import FORMATS
from provenance_es.formats.base import Reading
from provenance_es.window import Window

_WORD = re.compile(r"\w+")
# A row of a table, a heading, or a line that is all code.
_CODE = re.compile(r"^[|#]|^\W*`[^`]*`\W*$|[;{}]$")
# A sentence stands in a summary if at least this many in a hundred of its runs of three words do.
_QUOTED = 70
_SHORTEST = 12


@dataclass(frozen=True)
class Lost:
    """One of the person's messages that a request no longer held word for word.

    `missing` lists the sentences that the pruner's own text does not quote, even loosely, and `rules` those of them
    that read as standing instructions, the plainest first.
    """

    message: int
    kind: ev.LossKind
    words: str
    missing: list[str]
    rules: list[str]


@dataclass(frozen=True)
class Compaction:
    """A request that left out messages. Of the person's among them, `quoted` stand whole in the pruner's text.

    `erased` numbers those of the person's that it lost and that were erased since, so their words cannot be listed.
    """

    turn: int
    time: str | None
    tokens_before: int
    tokens_after: int
    left_out: int
    summarised: bool
    quoted: int
    lost: list[Lost]
    erased: list[int]
    pins: list[int]
    failures: list[int]


def compactions(window: Window) -> Iterator[Compaction]:
    appended: dict[int, ev.Appended] = {}
    own: dict[int, ev.Addition] = {}
    # A program that writes its system prompt afresh has not lost the old one.
    shown, tokens, prompted = set[int](), 0, False
    events = [record.event for record in window.records()]
    times = {
        e.turn: (EPOCH + timedelta(microseconds=e.at)).isoformat()
        for e in events
        if isinstance(e, ev.Answered) and e.at
    }
    for event in events:
        if isinstance(event, ev.Appended):
            appended[event.number], tokens = event, tokens + event.text.tokens
            shown.add(event.number)
            prompted |= event.role == "system"
        elif isinstance(event, ev.Rewound):
            tokens -= sum(appended[number].text.tokens for number in shown if number >= event.to)
            shown = {number for number in shown if number < event.to}
        elif isinstance(event, ev.Observed):
            own |= {addition.text.key: addition for addition in event.added}
            gone, broken = {n for n in shown.difference(event.sent) if n >= 0}, dict(event.violations)
            if gone or broken.keys() - {"over-budget", "uncited-text"}:
                additions = [own[key] for key in event.sent if key < 0]
                summary, lost = _text_of(window, additions), broken.get("lost-user-words", ())
                quoted = {n for each in event.added for n in each.quotes if _is_the_persons(appended[n])}
                found = {number: _lost(window, appended[number], summary) for number in lost}
                yield Compaction(
                    turn=event.turn,
                    time=times.get(event.turn),
                    tokens_before=tokens,
                    tokens_after=event.tokens,
                    left_out=len(gone),
                    summarised=bool(event.added),
                    quoted=len(quoted.difference(lost)),
                    lost=sorted(filter(None, found.values()), key=lambda each: WORDS.index(each.kind)),
                    erased=[number for number, each in found.items() if each is None],
                    pins=[] if prompted or _has_a_prompt(window, event.added) else list(broken.get("lost-pin", ())),
                    failures=list(broken.get("lost-negative", ())),
                )
            shown, tokens, prompted = set(event.sent), event.tokens, False


def _is_the_persons(event: ev.Appended) -> bool:
    return event.words > 0 and event.label is None


def _readings(window: Window, additions: Sequence[ev.Addition]) -> list[Reading]:
    return [FORMATS[window.format].read(message) for each in additions for message in window.evidence(each.text) or ()]


def _has_a_prompt(window: Window, additions: Sequence[ev.Addition]) -> bool:
    return any(reading.role == "system" for reading in _readings(window, additions))


def _text_of(window: Window, additions: Sequence[ev.Addition]) -> str:
    said = (reading.text() for reading in _readings(window, additions))
    return f" {' '.join(_WORD.findall(' '.join(said).casefold()))} "


def _lost(window: Window, event: ev.Appended, summary: str) -> Lost | None:
    try:
        reading = FORMATS[window.format].read(window.message(event.number))
    except ErasedError:
        return None
    texts = (persons_part(block.text) for block in reading.blocks if block.kind == "text" and block.trust == "user")
    words = "\n".join(filter(None, texts)) or reading.text("tool") or "(an image or a file)"
    said = [each for start, stop in sentences(words) if _WORD.search(each := words[start:stop].strip())] or [words]
    missing = [each for each in dict.fromkeys(said) if not _quotes(summary, each)]
    rules = [each for each in missing if event.traits & h.CUED and rule_sentences(each)]
    rules.sort(key=lambda each: (bool(_CODE.search(each)), each.endswith(":"), -user_cues(each)[0]))
    if len(missing) < len(set(said)) and not rules and all(len(each) < _SHORTEST for each in missing):
        missing = []
    kind = kind_as_read(h.PRESUMED | (h.CUED if rules else 0), event.rank) or "statement"
    return Lost(event.number, kind, words, missing, rules)


def _quotes(summary: str, sentence: str) -> bool:
    """A word or two stand in any summary, so they never count as quoted. A rule does only word for word."""
    words = _WORD.findall(sentence.casefold())
    if len(sentence) >= _SHORTEST and f" {' '.join(words)} " in summary:
        return True
    runs = [f" {' '.join(words[at : at + 3])} " in summary for at in range(len(words) - 2)]
    exact = rule_sentences(sentence) or any(f" {word} " not in summary for word in words if not word.isalpha())
    return bool(runs) and not exact and 100 * sum(runs) >= _QUOTED * len(runs)
