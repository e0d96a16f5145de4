"""Lines another pruner's request up with what the window already holds."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from heapq import merge
from itertools import pairwise

from provenance_es import jsontext
from provenance_es.domain import observe
from provenance_es.domain.events import Addition, Numbers, key_of_piece
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import ADDED, WHOLE
from provenance_es.evidence import intake
from provenance_es.evidence.intake import Prepared
from provenance_es.evidence.needles import Needles
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.reader import Reader
from provenance_es.jsontext import Message

# Text shorter than this would be found in almost any message.
_SHORTEST = 12


def record(reader: Reader, request: Sequence[Prepared], complete: bool) -> Decision:
    """`complete` says that the conversation has been appended already, so nothing in the request is new to it."""
    state, texts = reader.state, reader.texts
    request = intake.read_by(texts.format, request)
    written = [jsontext.canonical(prepared.message) for prepared in request]
    numbers = _known(reader, written)
    start = len(request) if complete else _start_of_news(state.tip, request, numbers)
    first = len(state.history)
    yield from intake.append(reader, request[start:])
    numbers[start:] = range(first, len(state.history))
    own = own_messages(texts)
    returned = _Returned(reader, numbers)
    for place in reversed(range(start)):
        if numbers[place] is None:
            again = own.get(written[place])
            numbers[place] = again.pop() if again else returned.take(request[place], written[place])
    present = tuple(number for number in numbers if number is not None and number >= 0)
    added = additions(reader, [p.message for p, n in zip(request, numbers, strict=True) if n is None], present)
    keys = (each.text.key for each in added)
    yield from observe.observe(state, tuple(next(keys) if n is None else n for n in numbers), added)


def own_messages(texts: Texts) -> dict[str, list[int]]:
    """The keys of the pruner's own messages in its last request, by their canonical JSON."""
    own: dict[str, list[int]] = {}
    for slot in texts.state.slots.values():
        if slot.kind == ADDED and (stored := texts.get(slot.piece)):
            own.setdefault(jsontext.canonical(stored[0]), []).append(key_of_piece(slot.piece))
    return own


def _known(reader: Reader, request: Sequence[str]) -> list[int | None]:
    """The number of each message that was in the last request or came after it, in rising order."""
    state, texts = reader.state, reader.texts
    copies: dict[str, list[int]] = {}
    for number in sorted(n for slot in state.slots.values() if slot.kind == WHOLE for n in slot.segment.numbers):
        copies.setdefault(jsontext.canonical(texts.message(number)), []).append(number)
    numbers: list[int | None] = []
    last = -1
    for message in request:
        same = copies.get(message, [])
        found = same[bisect_right(same, last)] if same and same[-1] > last else None
        numbers.append(found)
        last = last if found is None else found
    # Of equal messages, a pruner keeps the newest.
    below = len(state.history)
    for place in reversed(range(len(request))):
        if numbers[place] is not None:
            same = copies[request[place]]
            below = numbers[place] = same[bisect_left(same, below) - 1]
    return numbers


class _Returned:
    """A pruner may move a message, or bring back one that it left out. Each stands once in a request."""

    def __init__(self, reader: Reader, taken: Sequence[int | None]) -> None:
        self._reader, self._taken = reader, set(taken)
        self._untried: dict[str, Iterable[int]] = {}

    def take(self, prepared: Prepared, written: str) -> int | None:
        """The newest equal message that the request does not hold yet."""
        if written not in self._untried:
            index = self._reader.text_index
            sizes = index.possible_tokens(prepared.reading, self._reader.meter)
            self._untried[written] = merge(
                *(index.lookalikes.equal_to(prepared.message, n) for n in sizes), reverse=True
            )
        number = next((n for n in self._untried[written] if n not in self._taken), None)
        self._taken.add(number)
        return number


def _start_of_news(tip: int, request: Sequence[Prepared], numbers: Sequence[int | None]) -> int:
    """What follows the newest known message is new. If that was pruned too, the news start at a model's reply."""
    start = max((place + 1 for place, number in enumerate(numbers) if number is not None), default=0)
    if tip < 0 or (start and numbers[start - 1] == tip):
        return start
    replies = (place for place in range(start, len(request)) if request[place].reading.role == "assistant")
    return next(replies, max(start, len(request) - 1))


def additions(reader: Reader, messages: Sequence[Message], present: Numbers) -> tuple[Addition, ...]:
    """Stores the pruner's own messages, as derived from everything that the pruner left out."""
    if not messages:
        return ()
    state, texts = reader.state, reader.texts
    readings = list(map(texts.format.read, messages))
    said = [reading.text() for reading in readings]
    lost: dict[str, list[int]] = {}
    for number in observe.missing(state, present):
        if reading := texts.reading(number):
            lost.setdefault(reading.text(), []).append(number)
    new, old = (Needles(text for text in each if len(text) >= _SHORTEST) for each in (said, lost))
    verbatim = set(lost).union(*map(new.within, lost))
    edges = pairwise((-1, *sorted(present), len(state.history)))
    absent = tuple(end for low, high in edges if high > low + 1 for end in (low + 1, high - 1))
    return tuple(
        Addition(
            text=texts.put([message], reader.meter.reading(reading), absent),
            verbatim=text in verbatim,
            quotes=tuple(sorted(number for quoted in old.within(text) | {text} for number in lost.get(quoted, ()))),
        )
        for message, reading, text in zip(messages, readings, said, strict=True)
    )
