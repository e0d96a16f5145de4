"""Cuts a segment down to a number of tokens. What remains is verbatim.

No cut is marked in the assistant's prose or inside its arguments, since models copy such marks. A long argument is left
out of its call whole, and pieces of it follow the call's result.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from provenance_es import jsontext
from provenance_es.domain import history as h
from provenance_es.evidence.plugins import Meter
from provenance_es.evidence.v1.cues import ERROR_LINE, assistant_traits, is_error, sentences, worth_keeping
from provenance_es.evidence.v2 import calls, speech, wording
from provenance_es.formats.base import Block, Format, Reading
from provenance_es.jsontext import Message

# In characters: an argument that always stays, the arguments of one call that do, and what is always shown of a text.
_SHORT_ARGUMENT, _SHORT_ARGUMENTS, _HEAD, _HEAD_OF_WORDS = 160, 400, 60, 160
_PIECE = 400
_PIECES_SEARCHED = 4000
_TRIES = 6
# What a piece gains for being text that a call wrote.
_WRITTEN = 2000


def _split_arguments(text: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments that always stay in a call, and the others as text."""
    if len(text) <= _SHORT_ARGUMENT:
        return {}, {}
    if (given := calls.arguments_of(text)) is None:
        return {}, {"input": text}
    short, long, room = {}, dict[str, str](), _SHORT_ARGUMENTS
    for name, value in given.items():
        written = value if isinstance(value, str) else jsontext.dumps(value)
        size = len(name) + len(written)
        if size <= (room if name in ("command", "cmd") else min(room, _SHORT_ARGUMENT)):
            short[name], room = value, room - size
        elif len(long) < 4:
            long[name] = written
    return short, long


def brief_tokens(reading: Reading, meter: Meter) -> int:
    """The tokens of a message in the smallest excerpt of its segment, or a few more."""
    if reading.role == "assistant" and all(block.kind in ("text", "thinking") for block in reading.blocks):
        return meter.note(speech.opening(reading.text("assistant")) or wording.CUT)
    blocks = []
    for block in reading.blocks:
        if block.kind == "call" and (split := _split_arguments(block.text))[1]:
            labels = "".join(f"\n{wording.argument(name[:40])} {wording.CUT}" for name in split[1])
            block = block._replace(text=jsontext.dumps(split[0]) + labels)
        elif block.kind == "media" and block.holder:
            block = block._replace(text=f"{block.text[:_HEAD]} {wording.CUT} ", cost=0)
        elif block.kind == "text" and block.trust == "assistant":
            block = block._replace(text=speech.opening(block.text))
        elif block.kind == "text":
            head = _HEAD_OF_WORDS if block.trust == "user" else _HEAD
            text = block.text if block.trust != "user" else speech.persons_part(block.text) or block.text[:_HEAD]
            block = block._replace(text=f"{text[:head]} {wording.CUT} ")
        blocks.append(block)
    return meter.reading(Reading(reading.role, blocks), thinking=False) + 2


class _Piece(NamedTuple):
    worth: int
    source: int
    start: int
    stop: int


def _pieces(source: int, text: str, focus: Mapping[str, int]) -> list[_Piece]:
    """A text in runs of whole lines, each worth more for the names in focus, for an error, and for being at an end."""
    spans, start, failed = [], 0, is_error(text)
    while start < len(text):
        stop = len(text) if len(text) - start <= _PIECE else text.rfind("\n", start + _PIECE // 2, start + _PIECE) + 1
        spans.append((start, stop or start + _PIECE))
        start = spans[-1][1]
    searched = [text[start:stop] for start, stop in spans[:_PIECES_SEARCHED]]
    matches = [400 if failed and ERROR_LINE.search(piece) else 0 for piece in searched] + [0] * (
        len(spans) - len(searched) + 1
    )
    for name, weight in focus.items():
        holders = [place for place, piece in enumerate(searched) if name in piece] if name in text else []
        for place in holders:
            matches[place] += 4 * weight // (4 + len(holders))
    return [
        _Piece(
            600 // (2 + place)
            + 100 * (stop == len(text))
            + matches[place]
            + (matches[place - 1] + matches[place + 1]) // 2,
            *(source, start, stop),
        )
        for place, (start, stop) in enumerate(spans)
    ]


def _joined(text: str, spans: Sequence[tuple[int, int]], last_mark: str = wording.CUT) -> str:
    """Some stretches of a text, in order, with a mark for each cut."""
    parts, end = [], 0
    for start, stop in sorted(spans):
        if stop > end:
            parts += [f"{wording.CUT}\n"] * (start > end)
            parts.append(text[max(start, end) : stop])
            end = stop
    parts += [f"{wording.CUT}\n"] * (end < len(text))
    marks = [place for place, part in enumerate(parts) if part == f"{wording.CUT}\n"]
    for place in marks[-1:]:
        parts[place] = f"{last_mark}\n"
    return "".join(parts).removesuffix("\n") if marks else text


def _prose(text: str, size: int) -> str:
    """Whole sentences: the first, commitments and failures, the last, and then those that follow the first."""
    first = speech.opening(text)
    if len(text) <= size or size <= len(first):
        return text if len(text) <= size else first
    spans = sentences(text)
    special = [span for span in spans[:2000] if assistant_traits(text[span[0] : span[1]]) & (h.COMMITMENT | h.NEGATIVE)]
    chosen, room = set[tuple[int, int]](), size
    for place, (start, stop) in enumerate([spans[0], *special, *spans[:-3:-1], *spans[1:]]):
        if (start, stop) not in chosen and stop - start <= room:
            chosen.add((start, stop))
            room -= stop - start
        elif (start, stop) not in chosen and place > len(special) + 2:
            break
    said = [text[start:stop] for start, stop in sorted(chosen)]
    if spans[0] not in chosen:
        said.insert(0, text[: max(len(first), text.rfind(" ", 0, room))] + "\n")
    return "".join(said).rstrip(" \t\r\n") or first


def _words(text: str, size: int) -> str:
    """The person's words, without what a program added to them."""
    own = speech.persons_part(text)
    if len(own) <= max(size, _HEAD_OF_WORDS) and own:
        return own
    if not own or size <= _HEAD_OF_WORDS:
        return _joined(own or text, [(0, max(size, _HEAD_OF_WORDS if own else _HEAD))])
    return _joined(own, worth_keeping(own, size, is_prose=True))


class Excerpt:
    """The forms of one segment at different sizes. `focus` weighs the names that the agent is working with."""

    def __init__(
        self, form: Format, messages: list[Message], focus: Mapping[str, int], last_mark: str, media: int
    ) -> None:
        """`media` is how many images may stay."""
        self._format, self._messages, self._last_mark, self._media = form, messages, last_mark, media
        blocks = [block for message in messages for block in form.read(message).blocks]
        self._calls = {
            place: _split_arguments(b.text) for place, b in enumerate(blocks) if b.kind == "call" and b.holder
        }
        self._is_step = any(block.trust == "tool" for block in blocks)
        # The texts that are shown in pieces, each with its block and the argument that it is, if it is one.
        self._sources = [(n, "", b.text) for n, b in enumerate(blocks) if b.kind == "text" and b.trust == "tool"]
        self._sources += [(n, name, text) for n, (_, long) in self._calls.items() for name, text in long.items()]
        # What a call wrote is worth more than its result, and the text that it replaced is worth nothing.
        pieces = (
            piece._replace(worth=0 if name.startswith("old") else piece.worth + _WRITTEN * bool(name))
            for n, (_, name, text) in enumerate(self._sources)
            for piece in _pieces(n, text, focus)
        )
        self._ranking = sorted(pieces, key=lambda piece: (-piece.worth, piece.source, piece.start))
        self.characters = sum(len(block.text) + 4 * block.cost for block in blocks)

    def within(self, limit: int, count: Callable[[list[Message]], int]) -> list[Message] | None:
        """The largest form found that fits, or None if the smallest does not."""
        best = self.at(0)
        floor = count(best)
        if floor > limit:
            return None
        low, high, size = 0, self.characters + 1, min(self.characters, 4 * (limit - floor))
        for _ in range(_TRIES):
            if not low < size < high:
                break
            tokens = count(candidate := self.at(size))
            if tokens <= limit:
                best, low = candidate, size
                if 20 * (limit - tokens) <= limit or limit - tokens < 8:
                    break
            else:
                high = size
            size = size * (limit - floor) * 49 // (50 * max(tokens - floor, 1))
            size = size if low < size < high else (low + high) // 2
        return best

    def at(self, size: int) -> list[Message]:
        """With so many characters more than the smallest form. The person's words are served first."""
        form, copies = self._format, list(map(jsontext.clone, self._messages))
        blocks = [block for message in copies for block in form.read(message).blocks]
        for block in (b for b in blocks if b.kind == "text" and b.trust in ("user", "system") and b.holder):
            own = speech.persons_part(block.text) or not self._is_step or speech.loaded_topic(block.text)
            form.rewrite(block, text := _words(block.text, size + _HEAD_OF_WORDS if own and size else 0))
            size = max(0, size - max(0, len(text) - _HEAD_OF_WORDS))
        media = self._media
        for block in (block for block in blocks if block.kind == "media" and block.holder):
            if media and 4 * block.cost + len(block.text) <= size:
                media, size = media - 1, size - 4 * block.cost - len(block.text)
            else:
                form.rewrite_media(
                    block, text := _joined(block.text, [(0, _HEAD + size)]) if block.text else wording.CUT
                )
                size = max(0, size - len(text))
        for block in (b for b in blocks if b.kind == "text" and b.trust == "assistant" and b.holder and b.text):
            form.rewrite(block, text := _prose(block.text, size // 4 if self._is_step else size) or block.text[:1])
            size = max(0, size - max(0, len(text) - len(speech.opening(block.text))))
        self._fill_results(blocks, size)
        return copies

    def _fill_results(self, blocks: list[Block], size: int) -> None:
        whole = set()
        for place, (short, long) in self._calls.items():
            if long and (needs := len(blocks[place].text)) <= size // 2:
                whole.add(place)
                size -= needs
            elif long:
                self._format.rewrite_arguments(blocks[place], short)
        chosen = [[(0, 0 if name else _HEAD)] for _, name, _ in self._sources]
        for _, source, start, stop in self._ranking:
            if size < _HEAD:
                break
            if self._sources[source][0] not in whole:
                text = self._sources[source][2]
                if start and stop == len(text) and stop - start > size:
                    # A log or a traceback ends in its outcome.
                    start = text.find("\n", stop - size, stop - 1) + 1 or stop - size
                stop = stop if stop - start <= size else text.rfind("\n", start, start + size) + 1 or start + size
                chosen[source].append((start, stop))
                size -= stop - start + len(wording.CUT)
        shown: dict[int, str] = {}
        results = {blocks[place].call: place for place, name, _ in self._sources if not name}
        for source, (place, name, text) in enumerate(self._sources):
            if not name:
                shown[place] = _joined(text, chosen[source], self._last_mark if source == 0 else wording.CUT)
            elif place not in whole and (result := results.get(blocks[place].call)) is not None:
                shown[result] += f"\n{wording.argument(name[:40])} {_joined(text, chosen[source])}"
        for place, text in shown.items():
            if blocks[place].holder:
                self._format.rewrite(blocks[place], text)
