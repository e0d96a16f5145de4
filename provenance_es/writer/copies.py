"""The messages that copy others through a rewind or the model's tools, which an erasure must follow."""

import re
from collections import defaultdict
from collections.abc import Iterable

from provenance_es import jsontext
from provenance_es.domain import events as ev
from provenance_es.domain.history import FROM_TOOL, unspan
from provenance_es.evidence.texts import Texts
from provenance_es.formats.base import Block

# A line of the `outline` tool's result, which quotes the opening of the message that it names.
_OUTLINED = re.compile(r"^([0-9]{1,9}): (?:system|user|assistant|tool), ", re.MULTILINE)


class Copies:
    def __init__(self, texts: Texts, events: Iterable[ev.Event]) -> None:
        self._texts = texts
        self._of: defaultdict[int, set[int]] = defaultdict(set)
        # The messages that have a copy in them, and text of their own too.
        self._mixed: set[int] = set()
        recalled: defaultdict[str, set[int]] = defaultdict(set)
        withdrawn: defaultdict[str, list[int]] = defaultdict(list)
        conversation: list[int] = []
        for event in events:
            match event:
                case ev.Recalled(cause="read", text=ev.Piece() as piece) if text := texts.spoken(piece.n):
                    recalled[text].update(unspan(piece.of))
                case ev.Rewound():
                    while conversation and conversation[-1] >= event.to:
                        number = conversation.pop()
                        withdrawn[self._written(number)].append(number)
                case ev.TurnTaken() | ev.Observed():
                    withdrawn.clear()
                case ev.Appended(number=number) if event.text.n not in texts.state.destroyed:
                    conversation.append(number)
                    # What was withdrawn and comes back before the next turn is one message under two numbers.
                    if twins := withdrawn and withdrawn[self._written(number)]:
                        self._of[twins[-1]].add(number)
                        self._of[number].add(twins.pop())
                    if event.traits & FROM_TOOL and (reading := texts.reading(number, ahead=256)):
                        self._read_results(number, reading.blocks, recalled)

    def _written(self, number: int) -> str:
        return jsontext.canonical(self._texts.message(number))

    def _read_results(self, number: int, blocks: Iterable[Block], recalled: dict[str, set[int]]) -> None:
        sources = [
            recalled.get(block.text) or self._outlined(number, block.text)
            for block in blocks
            if block.text or block.kind == "media"
        ]
        for source in set[int]().union(*sources):
            self._of[source].add(number)
        if any(sources) and not all(sources):
            self._mixed.add(number)

    def _outlined(self, number: int, text: str) -> set[int]:
        named = set(map(int, _OUTLINED.findall(text)))
        return named if named and "outline" in self._texts.tools(self._texts.state.history.segment(number)) else set()

    def following(self, numbers: ev.Numbers) -> tuple[set[int], set[int]]:
        """Some messages with their copies and the copies of those; and the messages that are only partly a copy."""
        found, waiting = set(numbers), list(numbers)
        mixed = self._mixed - found
        while waiting:
            new = self._of[waiting.pop()] - found
            found |= new
            waiting += new - mixed
        return found - mixed, found & mixed
