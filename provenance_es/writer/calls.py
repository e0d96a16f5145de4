"""Records a turn's call: its settings before it, and its reply or failure after it."""

import hashlib
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, get_args

from provenance_es import jsontext
from provenance_es.calls.failures import failure
from provenance_es.calls.record import EPOCH, ModelCall, call_of
from provenance_es.calls.reply import Reply
from provenance_es.calls.responses import READERS
from provenance_es.calls.settings import Settings
from provenance_es.calls.streams import Stream, is_chunk
from provenance_es.domain import calls
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import State
from provenance_es.errors import InputError, NotFoundError
from provenance_es.evidence.intake import Entry
from provenance_es.record.chain import parse
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.arguments import whole
from provenance_es.writer.idempotency import Call
from provenance_es.writer.writer import WindowWriter

# The turn that this thread or task took last, with its window's salt. A reply that names no turn is for that one.
LAST_TURN: ContextVar[tuple[str, int]] = ContextVar("provenance_es_turn", default=("", -1))
_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "status", "limit")


class Answer(NamedTuple):
    """The fields of an `Answered`, and those that are `kept` as its evidence. `turn` is None if none was named."""

    turn: int | None
    clear: dict[str, Any]
    kept: dict[str, Any]


def apart(format: str, given: Iterable[Any]) -> tuple[list[Any], Reply | None]:
    """The messages among what a caller gave, and the last response, stream or `Reply` that some came in."""
    items = [item for each in given for item in (each if isinstance(each, list | tuple) else (each,))]
    messages, last, place = list[Any](), None, 0
    while place < len(items):
        item, place = items[place], place + 1
        value = item.message if isinstance(item, Entry) else item
        if _is_message(value):
            reply = None
        elif isinstance(value, Reply):
            reply = value
        elif is_chunk(format, value):
            stream = Stream(format)
            stream.add(value)
            while place < len(items) and not isinstance(items[place], Entry | Reply) and stream.takes(items[place]):
                stream.add(items[place])
                place += 1
            reply = stream.reply()
        else:
            reply = READERS[format](value)
        if reply is None:
            messages.append(item)
        else:
            said = reply.messages if isinstance(reply.messages, list | tuple) else [reply.messages]
            messages += [replace(item, message=each) if isinstance(item, Entry) else each for each in said]
            last = reply
    return messages, last


def _is_message(value: Any) -> bool:
    """A quick way past the readers for most messages."""
    return type(value) is dict and "role" in value and "usage" not in value


def answer_of(reply: Reply, turn: int | None = None, sent: bytes | str | None = None) -> Answer:
    """A provider's report never costs the caller its reply: a count that is none is left out."""
    if reply.ending not in get_args(ev.Ending):
        raise InputError(f"a reply's outcome must be one of {', '.join(get_args(ev.Ending))}")
    if not (reply.source is None or calls.is_name(reply.source)) or not isinstance(reply.at, datetime | None):
        raise InputError("a reply's source must be one word, such as 'claude-code', and its time a datetime")
    clear: dict[str, Any] = {"outcome": reply.ending, "cumulative": bool(reply.cumulative), "source": reply.source}
    kept: dict[str, Any] = {"unfinished": list(reply.unfinished)} if reply.unfinished else {}
    for name in _COUNTS:
        if isinstance(count := getattr(reply, name), int) and 0 <= count <= calls.MOST_TOKENS:
            clear[name] = int(count)
    for name in ("model", "response_id", "stop"):
        if (word := getattr(reply, name)) and isinstance(word, str):
            (clear if calls.is_name(word) else kept)[name] = word[:1000]
    if reply.at:
        at = (reply.at.replace(tzinfo=reply.at.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)
        clear["at"] = at if 0 < at < 2**57 else None
    if sent is not None:
        kept["sent"] = _digest(sent)
    return Answer(None if turn is None else whole("a turn", turn), clear, jsontext.decode(jsontext.encode(kept)))


def _digest(sent: bytes | str) -> str:
    if isinstance(sent, bytes):
        return hashlib.sha256(sent).hexdigest()
    if not isinstance(sent, str) or len(sent) != 64 or sent.strip("0123456789abcdef"):
        raise InputError("sent= takes the bytes of the request, or their SHA-256 in hexadecimal")
    return sent


def numbered(state: State, turn: int) -> int:
    """A turn's number, where a negative one counts back from the last."""
    if not isinstance(turn, int) or not -state.turn <= turn < state.turn:
        shown = whole("a turn", turn) if type(turn) is int else repr(turn)
        raise NotFoundError(
            f"there is no turn {shown}: turns are numbered from 0, and the window has {state.turn}", turn=turn
        )
    return turn % state.turn


def _awaited(state: State) -> int | None:
    """The turn that a reply is for if it names none. A reply that no turn waits for is only history."""
    salt, own = LAST_TURN.get()
    if salt == state.salt and own < state.turn - 1 and not calls.cell(state, own, calls.ANSWERED):
        return own
    return state.turn - 1 if state.turn and calls.cell(state, state.turn - 1, calls.ANSWERED) <= 0 else None


def record_answer(aggregate: Aggregate, answer: Answer | None) -> Decision:
    if answer:
        turn = _awaited(aggregate.state) if answer.turn is None else numbered(aggregate.state, answer.turn)
        if turn is not None:
            text = aggregate.texts.put(answer.kept) if answer.kept else None
            yield from calls.answer(aggregate.state, ev.Answered(turn=turn, text=text, **answer.clear))


def record_settings(aggregate: Aggregate, settings: Settings | None) -> Decision:
    if settings:
        state, texts = aggregate.state, aggregate.texts
        text = state.settings if settings.whole else None
        if settings.whole and not (text and texts.get(text.n) == settings.whole):
            text = texts.put(settings.whole)
        yield from calls.ask(state, ev.Asked(turn=state.turn, model=settings.model, settings=settings.clear, text=text))


def failed(
    writer: WindowWriter, error: Any, turn: int | None, sent: bytes | str | None, actor: str | None, key: str | None
) -> ev.Answered:
    answer = answer_of(error if isinstance(error, Reply) else failure(error), turn, sent)

    def command(aggregate: Aggregate) -> Decision:
        awaited = _awaited(aggregate.state) if turn is None else turn
        return record_answer(aggregate, answer._replace(turn=-1 if awaited is None else awaited))

    return writer.write(Call((ev.Answered,), actor, key, answer), command).event(ev.Answered)


def read(aggregate: Aggregate, turn: int) -> ModelCall:
    turn = numbered(aggregate.state, turn)
    found = aggregate.past.call_rows(aggregate.state.version)
    asked, answered = (
        row and parse(*row) for row in (found.get((turn, kind.name)) for kind in (ev.Asked, ev.Answered))
    )
    assert isinstance(asked, ev.Asked | None) and isinstance(answered, ev.Answered | None)
    return call_of(turn, asked, answered, aggregate.texts.get)
