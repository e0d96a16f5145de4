"""Turns what a caller hands over into events: messages, the system prompt and the tools."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from provenance_es import jsontext
from provenance_es.domain import commands
from provenance_es.domain import history as h
from provenance_es.domain.events import Appended, Label, Piece
from provenance_es.domain.inputs import Decision
from provenance_es.errors import InvalidMessageError
from provenance_es.evidence.v1.reader import Reader, has_surrogates
from provenance_es.evidence.v1.text_index import Prints
from provenance_es.formats.base import Format, Reading
from provenance_es.jsontext import Message

_LABELS = get_args(Label)


@dataclass(frozen=True)
class Entry:
    """A message with a class of the caller's choosing, or with JSON that is kept beside it and never sent."""

    message: Any
    label: Label | None = None
    pin: bool = False
    attachment: Any = None


class Prepared(NamedTuple):
    """A message that is valid, in its stored form and as a private copy."""

    data: bytes
    message: Message
    reading: Reading
    label: Label | None = None
    pin: bool = False
    attachment: Any = None
    # Whether a named actor gave it, and so asked for whatever its label lets go.
    asked: bool = False
    # The format that it was read by, which may be a later version than the window's.
    form: Format | None = None


def prepare(form: Format, given: Iterable[Any], pin: bool = False, label: Label | None = None) -> list[Prepared]:
    """Takes dicts, the SDKs' message and response objects, entries, and lists of any of these."""
    prepared: list[Prepared] = []
    for item in _flat(given):
        entry = item if isinstance(item, Entry) else Entry(item)
        try:
            if (entry.label or label) not in (None, *_LABELS):
                raise InvalidMessageError(f"its label must be one of {', '.join(_LABELS)}")
            attachment = None if entry.attachment is None else jsontext.decode(jsontext.encode(entry.attachment))
            chosen = entry.label or label, bool(entry.pin or pin), attachment
            prepared += (Prepared(*accepted, *chosen, form=form) for accepted in form.accept(entry.message))
        except InvalidMessageError as error:
            place = len(prepared)
            raise InvalidMessageError(
                f"message {place} of those given is not valid {form.name}: {error}", place=place, cause=str(error)
            ) from None
    return prepared


def _flat(given: Iterable[Any]) -> Iterator[Any]:
    for item in given:
        yield from item if isinstance(item, list | tuple) else (item,)


def described(reader: Reader, prepared: Prepared, before: h.Segment | None) -> tuple[Appended, Prints]:
    facts, tokens, prints = reader.text_index.describe(prepared.reading, prepared.message, reader.meter, before)
    facts["traits"] |= h.SURROGATES if has_surrogates(prepared.data) else 0
    text = reader.texts.put_encoded(prepared.data, prepared.message, prepared.reading, tokens)
    if prepared.attachment is not None:
        facts["attachment"] = reader.texts.put(prepared.attachment, of=(facts["number"],) * 2)
    facts["asked"] = prepared.asked and prepared.label in ("fact", "once") and reader.state.policy.version > 1
    return Appended(text=text, pin=prepared.pin, label=prepared.label, **facts), prints


def read_by(form: Format, messages: Sequence[Prepared]) -> Sequence[Prepared]:
    """Messages are prepared before the window is locked, and so before its version is known."""
    if all(each.form is form for each in messages):
        return messages
    again = prepare(form, [each.message for each in messages])
    return [old._replace(message=new.message, reading=new.reading) for old, new in zip(messages, again, strict=True)]


def append(reader: Reader, messages: Sequence[Prepared]) -> Decision:
    for prepared in read_by(reader.texts.format, messages):
        event, prints = described(reader, prepared, reader.state.open_segment)
        yield from commands.append(reader.state, event)
        reader.text_index.remember(reader.state.history[event.number], prints)


def framing(form: Format, what: str, given: Any) -> Any:
    """A private copy of the "system" prompt or the "tools"."""
    data = jsontext.encode(given)
    value = jsontext.decode(data)
    if not isinstance(value, form.system_types if what == "system" else form.tools_types) or has_surrogates(data):
        raise InvalidMessageError(
            "expected a list, or for a system prompt a string. Its text must be valid Unicode, with no lone surrogate"
        )
    if value and what == "tools":
        form.tool_list(value)
    return value


def reframe(reader: Reader, system: Any, tools: Any) -> Decision:
    """None leaves the system prompt or the tools as they are, and an empty value removes them."""
    state, texts = reader.state, reader.texts
    frame = state.frame
    if system is None and tools is None and frame.instructions == state.policy.instructions:
        return
    pieces: list[Piece | None] = []
    values = []
    for what, given, old in (("system", system, frame.system), ("tools", tools, frame.tools)):
        value = old and texts.get(old.n)
        if given is not None and given != value:
            try:
                new = framing(texts.format, what, given)
            except InvalidMessageError as error:
                raise InvalidMessageError(f"{what}= is not valid: {error}") from None
            if new != value:
                old, value = texts.put(new) if new else None, new
        pieces.append(old)
        values.append(value)
    if (*pieces, state.policy.instructions) != frame[:3]:
        yield from commands.frame(state, pieces[0], pieces[1], reader.frame_tokens(*values))
