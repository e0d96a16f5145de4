"""Whether the protected words of a message still stand in a view, verbatim, though the message itself has left."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from provenance_es.domain import history as h
from provenance_es.domain.events import LossKind, Numbers, Pairs, Piece
from provenance_es.domain.losses import PROMPT, WORDS
from provenance_es.domain.state import OPENING, SUMMARY, WHOLE, State
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.cues import assistant_traits, rule_sentences, sentences
from provenance_es.evidence.v2 import speech
from provenance_es.formats.base import Block

_TOKEN = re.compile(r"[A-Za-z0-9_]+|[^ \t\r\n]")
_TRUST = ("system", "user", "assistant", "tool")
# Shorter words are looked for only where they were retried: elsewhere a match would tell a "yes" from a "no".
_SHORTEST = 32


def sources(state: State, doubtful: Sequence[tuple[int, LossKind]], places: Numbers) -> tuple[list[int], list[int]]:
    """The messages and the other pieces of evidence that `still_shown` reads."""
    slots = [state.slots[key] for key in places if key != PROMPT]
    numbers = [number for number, _ in doubtful if number != PROMPT]
    numbers += (number for slot in slots if slot.piece < 0 for number in slot.segment.numbers)
    old = state.last_turn.frame.system if state.last_turn and PROMPT in dict(doubtful) else None
    prompts = (old, state.frame.system if PROMPT in places else None)
    return numbers, [slot.piece for slot in slots if slot.piece >= 0] + [piece.n for piece in prompts if piece]


def still_shown(texts: Texts, doubtful: Sequence[tuple[int, LossKind]], places: Numbers) -> Pairs:
    """Each message whose protected sentences all stand in one of the places, with the first such place.

    Words count only in a role as trusted as their own, or in a summary.
    """
    state, found = texts.state, []

    @cache
    def shown(key: int, trust: str) -> str:
        blocks = _blocks_shown(texts, key)
        anywhere = key != PROMPT and state.slots[key].kind == SUMMARY
        return _spaced("\n".join(b.text for b in blocks if anywhere or _TRUST.index(b.trust) <= _TRUST.index(trust)))

    for number, kind in doubtful:
        own = PROMPT if number == PROMPT else state.key(number)
        withdrawn = number == PROMPT or bool(state.history.traits(number) & h.RETRACTED)
        trust, said = _protected(texts, number, kind, withdrawn, own in state.slots)
        telling = sum(map(len, said)) < _SHORTEST and kind != "rule"
        wanted, before = list(map(_spaced, said)), dict(state.lingering).get(number)
        for key in sorted(places, key=lambda key: key != own):
            may = key in (own, before) or (wanted and (not telling or (withdrawn and key >= state.viewed)))
            if may and all(sentence in shown(key, trust) for sentence in wanted):
                found.append((number, key))
                break
    return tuple(found)


def _spaced(text: str) -> str:
    """A text as words and signs with one space around each, so that "111" is not found in "1112"."""
    return f" {' '.join(_TOKEN.findall(text))} "


def _prompt(texts: Texts, piece: Piece | None) -> Sequence[Block]:
    return texts.format.read_system(texts.get(piece.n)) if piece else ()


def _blocks_shown(texts: Texts, key: int) -> Sequence[Block]:
    if key == PROMPT:
        return _prompt(texts, texts.state.frame.system)
    slot = texts.state.slots[key]
    given = slot.kind in (WHOLE, OPENING)
    readings = texts.readings(slot.segment) if given else list(map(texts.format.read, texts.get(slot.piece) or ()))
    if slot.kind == OPENING:
        return [
            each.blocks[0]._replace(text=speech.opening(each.text("assistant"))) for each in readings if each.blocks
        ]
    return [block for reading in readings for block in reading.blocks if block.kind != "thinking"]


def _sentences(blocks: Iterable[str]) -> Iterator[str]:
    found = (text[start:stop].strip(" \t\r\n") for text in blocks for start, stop in sentences(text))
    return filter(None, found)


def _protected(texts: Texts, number: int, kind: LossKind, withdrawn: bool, cut: bool) -> tuple[str, list[str]]:
    """The least trusted role that a message's protected sentences may stand in, and those sentences."""
    state = texts.state
    if number == PROMPT:
        blocks = _prompt(texts, state.last_turn.frame.system if state.last_turn else None)
    else:
        reading = texts.reading(number)
        blocks = [block for block in (reading.blocks if reading else ()) if block.kind != "thinking"]
    if kind in WORDS and (said := list(_sentences(speech.persons_part(b.text) for b in blocks if b.trust == "user"))):
        # An edit may change the request that came with a rule.
        lasting = [sentence for sentence in said if speech.standing_of(sentence)[0] >= h.PASTED] if withdrawn else []
        return "user", lasting or said
    said = list(_sentences(block.text for block in blocks))
    if kind == "commitment":
        said = [sentence for sentence in said if assistant_traits(sentence) & h.COMMITMENT] or said
    elif kind == "working-state" and cut:
        said = list(filter(rule_sentences, said))
    return max((block.trust for block in blocks), key=_TRUST.index, default="system"), said
