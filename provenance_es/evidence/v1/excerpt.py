"""Cuts a segment down to a number of tokens. What remains is verbatim, and every cut is marked."""

from collections.abc import Callable
from typing import Any

from provenance_es.evidence.v1 import wording
from provenance_es.formats.base import OPENING, Block, Format, Reading
from provenance_es.jsontext import Message, arguments, clone, dumps

# Chooses stretches of a text, of at most so many characters in all.
Chooser = Callable[[Block, int], list[tuple[int, int]]]
_WHOLE = 2**62
# Tool text may shrink to this many characters before anything else is tried.
_SHORTEST = 40


class Excerpter:
    """Everything else shrinks before the user's words do, and long texts before short ones."""

    def __init__(self, form: Format, count: Callable[[list[Message]], int], choose: Chooser) -> None:
        self._format, self._count, self._choose = form, count, choose

    def excerpt(
        self, messages: list[Message], first: int, last: int, limit: int, speak: Callable[[str], list[Message]]
    ) -> list[Message]:
        """What cannot shrink in place is cut as one text, to which `speak` gives a role."""
        blocks = [block for message in messages for block in self._format.read(message).blocks]
        longest = min(max((len(block.text) for block in blocks), default=0), 16 * limit) + 1
        found = self._largest(lambda size: self._shrunk(messages, first, size, _WHOLE), _SHORTEST, longest, limit)
        if found:
            return found
        blocks = [block for block in blocks if block.text != OPENING]
        words = [self._format.say("user", block.text) for block in blocks if _is_users(block)]
        note = self._format.say("user", wording.too_large(first, last))
        rest = Block("text", "tool", Reading("tool", [block for block in blocks if not _is_users(block)]).text())
        if rest.text:
            most = min(len(rest.text), 16 * limit)
            found = self._largest(
                lambda size: [note, *speak(self._text(rest, first, size)), *words], min(_SHORTEST, most), most, limit
            )
        if words and not found:
            messages = messages if all(block.trust == "user" for block in blocks) else [note, *words]
            found = self._largest(lambda size: self._shrunk(messages, first, 0, size), 1, longest, limit)
        return found or [note]

    def _largest(self, build: Callable[[int], list[Message]], low: int, high: int, limit: int) -> list[Message]:
        """Bisects, to within a thirtieth, for the largest size whose result fits."""
        best = build(low)
        if self._count(best) > limit:
            return []
        size = high
        while size > low:
            candidate = build(size)
            if self._count(candidate) <= limit:
                best, low = candidate, size
            else:
                high = size - 1
            size = (low + high + 1) // 2 if 30 * (high - low) > low else low
        return best

    def _shrunk(self, messages: list[Message], number: int, others: int, words: int) -> list[Message]:
        copies: list[Message] = clone(messages)
        for message in copies:
            for block in self._format.read(message).blocks:
                if block.holder is None:
                    continue
                size = words if _is_users(block) else others
                if block.kind == "media":
                    if 4 * block.cost + len(block.text) > size:
                        text = self._text(block, number, size) if block.text else wording.OMITTED_MEDIA
                        block.holder.clear()
                        block.holder.update(self._format.text_part(text))
                elif len(block.text) > size:
                    shrink = self._arguments if block.kind == "call" else self._text
                    block.holder[block.key] = shrink(block, number, size)
        return copies

    def _text(self, block: Block, number: int, size: int) -> str:
        parts, end = [], 0
        for start, stop in self._choose(block, size):
            if start > end:
                parts.append("[...]")
            parts.append(block.text[start:stop])
            end = stop
        kept = sum(map(len, parts))
        note = wording.cut_here(number, len(block.text) - kept + len("[...]") * parts.count("[...]"))
        if end < len(block.text):
            parts.append(note)
        elif "[...]" in parts:
            parts[parts.index("[...]")] = note
        text = "\n".join(parts)
        return text if len(text) < len(block.text) else block.text

    def _arguments(self, block: Block, number: int, size: int) -> Any:
        """Arguments stay a JSON object: its long strings are cut, or else it is replaced by one that quotes it."""
        given = block.holder[block.key]

        def shrink(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: shrink(child) for key, child in value.items()}
            if isinstance(value, list):
                return [shrink(child) for child in value]
            long = isinstance(value, str) and len(value) > size
            return self._text(block._replace(text=value), number, size) if long else value

        if block.key == "input" and isinstance(given, str):
            return self._text(block, number, size)
        try:
            value = shrink(arguments(block.text))
            too_long = len(dumps(value)) > 4 * size + 200
        except ValueError:
            too_long = True
        if too_long:
            value = {"excerpt": self._text(block, number, size)}
        return dumps(value) if isinstance(given, str) else value


def _is_users(block: Block) -> bool:
    return block.kind == "text" and block.trust == "user"
