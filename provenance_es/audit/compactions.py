"""What each compaction of an observed pruner did to the person's words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.errors import ErasedError
from provenance_es.evidence.v1.cues import rule_sentences, sentences
from provenance_es.evidence.v2.speech import persons_part
from provenance_es.formats import FORMATS
from provenance_es.window import Window

_WORD = re.compile(r"\w+")
# A sentence stands in a summary if at least this many in a hundred of its runs of three words do.
_QUOTED = 70
Kind = Literal["instruction", "task", "statement", "request", "question", "acknowledgement"]
_GRAVEST_FIRST: tuple[Kind, ...] = ("instruction", "task", "statement", "request", "question", "acknowledgement")


@dataclass(frozen=True)
class Lost:
    """One of the person's messages that a request no longer held word for word.

    `missing` is what of it the pruner's own text does not quote, even loosely, with any rules first.
    """

    message: int
    kind: Kind
    words: str
    missing: str


@dataclass(frozen=True)
class Compaction:
    """A request that left out messages. Of the person's among them, `quoted` stand whole in the pruner's text."""

    turn: int
    tokens_before: int
    tokens_after: int
    left_out: int
    summarised: bool
    quoted: int
    lost: list[Lost]
    pins: list[int]
    failures: list[int]


def compactions(window: Window) -> Iterator[Compaction]:
    appended: dict[int, ev.Appended] = {}
    own: dict[int, ev.Addition] = {}
    shown, tokens = set[int](), 0
    for record in window.records():
        event = record.event
        if isinstance(event, ev.Appended):
            appended[event.number], tokens = event, tokens + event.text.tokens
            shown.add(event.number)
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
                found = filter(None, (_lost(window, appended[number], summary) for number in lost))
                yield Compaction(
                    *(event.turn, tokens, event.tokens, len(gone), bool(event.added), len(quoted.difference(lost))),
                    lost=sorted(found, key=lambda each: _GRAVEST_FIRST.index(each.kind)),
                    pins=list(broken.get("lost-pin", ())),
                    failures=list(broken.get("lost-negative", ())),
                )
            shown, tokens = set(event.sent), event.tokens


def _is_the_persons(event: ev.Appended) -> bool:
    return event.words > 0 and event.label is None


def _text_of(window: Window, additions: Sequence[ev.Addition]) -> str:
    form = FORMATS[window.format]
    said = (form.read(message).text() for each in additions for message in window.evidence(each.text) or ())
    return f" {' '.join(_WORD.findall(' '.join(said).casefold()))} "


def _lost(window: Window, event: ev.Appended, summary: str) -> Lost | None:
    try:
        reading = FORMATS[window.format].read(window.message(event.number))
    except ErasedError:
        return None
    texts = (persons_part(block.text) for block in reading.blocks if block.kind == "text" and block.trust == "user")
    words = "\n".join(filter(None, texts)) or reading.text("tool") or "(an image or a file)"
    missing = [each for a, b in sentences(words) if not _quotes(summary, each := words[a:b].strip())]
    rules = [each for each in missing if event.traits & h.CUED and rule_sentences(each)]
    rest = [each for each in missing if each not in rules[:100]]
    return Lost(event.number, "instruction" if rules else _kind(event.rank), words, " ".join(rules[:100] + rest))


def _quotes(summary: str, sentence: str) -> bool:
    """One or two words stand in any summary, so they never count as quoted."""
    words = _WORD.findall(sentence.casefold())
    runs = [f" {' '.join(words[at : at + 3])} " in summary for at in range(len(words) - 2)]
    return not words or (bool(runs) and 100 * sum(runs) >= _QUOTED * len(runs))


def _kind(rank: int) -> Kind:
    ranks: tuple[tuple[int, Kind], ...] = (
        (h.TASK, "task"),
        (h.PASTED, "statement"),
        (h.ONE_OFF, "request"),
        (h.QUESTION, "question"),
    )
    return next((kind for least, kind in ranks if rank >= least), "acknowledgement")
