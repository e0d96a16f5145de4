"""Lines another pruner's request up with what the window already holds."""

from bisect import bisect_right
from collections.abc import Sequence

from provenance_es import jsontext
from provenance_es.domain import observe
from provenance_es.domain.events import Addition, Numbers
from provenance_es.domain.history import spans
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import ADDED, WHOLE
from provenance_es.engine import intake
from provenance_es.engine.answers import Answers
from provenance_es.engine.intake import Prepared
from provenance_es.jsontext import Message

# Text shorter than this would be found in almost any message.
_SHORTEST = 12


def record(answers: Answers, request: Sequence[Prepared], complete: bool) -> Decision:
    """`complete` says that the conversation has been appended already, so nothing in the request is new to it."""
    state = answers.state
    numbers = _known(answers, request)
    start = len(request) if complete else _start_of_news(state.tip, request, numbers)
    first = len(state.history)
    yield from intake.append(answers, request[start:])
    numbers[start:] = range(first, len(state.history))
    present = tuple(number for number in numbers if number is not None)
    own = {slot.piece: answers.texts.get(slot.piece) for slot in state.slots.values() if slot.kind == ADDED}
    sent, added = [], []
    for number, prepared in zip(numbers, request, strict=True):
        if number is None:
            piece = next((piece for piece, stored in own.items() if stored == [prepared.message]), None)
            if piece is None:
                added.append(addition(answers, prepared.message, present))
                piece = added[-1].text.n
            own.pop(piece, None)
            number = -1 - piece
        sent.append(number)
    yield from observe.observe(state, tuple(sent), tuple(added))


def _known(answers: Answers, request: Sequence[Prepared]) -> list[int | None]:
    """The number of each message that the window holds, in rising order."""
    state, texts = answers.state, answers.texts
    current: dict[str, list[int]] = {}
    for slot in state.slots.values():
        for number in slot.segment.numbers if slot.kind == WHOLE else ():
            current.setdefault(jsontext.canonical(texts.message(number)), []).append(number)
    numbers: list[int | None] = []
    last = -1
    for prepared in request:
        copies = current.get(jsontext.canonical(prepared.message), [])
        found = next(iter(copies[bisect_right(copies, last) :]), None)
        numbers.append(found)
        last = last if found is None else found
    return _with_returned(answers, request, numbers)


def _with_returned(answers: Answers, request: Sequence[Prepared], numbers: list[int | None]) -> list[int | None]:
    """A pruner may bring back what it left out earlier. Such a message stands between two known ones."""
    state, upper = answers.state, None
    for place in reversed(range(len(request))):
        if numbers[place] is None and upper is not None:
            lower = max((n for n in numbers[:place] if n is not None), default=-1)
            between = (n for n in range(upper - 1, max(lower, upper - 64), -1) if state.known(n))
            numbers[place] = next((n for n in between if answers.texts.message(n) == request[place].message), None)
        upper = upper if numbers[place] is None else numbers[place]
    return numbers


def _start_of_news(tip: int, request: Sequence[Prepared], numbers: Sequence[int | None]) -> int:
    """What follows the newest known message is new. If that was pruned too, the news start at a model's reply."""
    start = max((place + 1 for place, number in enumerate(numbers) if number is not None), default=0)
    if tip < 0 or (start and numbers[start - 1] == tip):
        return start
    replies = (place for place in range(start, len(request)) if request[place].reading.role == "assistant")
    return next(replies, max(start, len(request) - 1))


def addition(answers: Answers, message: Message, present: Numbers) -> Addition:
    """Stores a message of the pruner's own, as derived from everything that the pruner left out."""
    state, texts = answers.state, answers.texts
    reading = texts.format.read(message)
    text = reading.text()
    lost = {n: found.text() for n in observe.left_out(state, present) if (found := texts.reading(n))}
    return Addition(
        text=texts.put([message], answers.meter.reading(reading), spans(set(range(len(state.history))) - set(present))),
        verbatim=any(text == old or (len(text) >= _SHORTEST and text in old) for old in lost.values()),
        quotes=tuple(n for n, old in lost.items() if text == old or (len(old) >= _SHORTEST and old in text)),
    )
