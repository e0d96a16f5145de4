"""Calls about messages that are already stored: reading, recalling, pinning, rewinding, and holds."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.inputs import Decision
from provenance_es.domain.rules import rules_of
from provenance_es.domain.state import REPAIRED, State
from provenance_es.errors import ErasedError, NotFoundError
from provenance_es.evidence import intake
from provenance_es.evidence.claims import key_of
from provenance_es.evidence.intake import Entry
from provenance_es.jsontext import Message, clone
from provenance_es.writer.aggregate import Aggregate, Outcome
from provenance_es.writer.arguments import stated, whole
from provenance_es.writer.idempotency import Call
from provenance_es.writer.tags import lasting_reason
from provenance_es.writer.writer import WindowWriter


@dataclass(frozen=True)
class Recollection:
    """What a recall found: the segments, which part of how many it is, and its text if it came as text."""

    segments: tuple[int, ...] = ()
    part: int = 0
    parts: int = 1
    text: str | None = None


def original(aggregate: Aggregate, number: int) -> Message:
    aggregate.state.row(number)
    message: Message | None = clone(aggregate.texts.message(number))
    if message is None:
        raise ErasedError(f"message {number} was erased", number=number)
    return aggregate.texts.format.hand_back(message)


def attachment(aggregate: Aggregate, number: int) -> Any:
    row = aggregate.state.row(number)
    return clone(aggregate.texts.get(row.piece + 1)) if row.traits & h.ATTACHED else None


def evidence(aggregate: Aggregate, piece: ev.Piece) -> Any:
    state = aggregate.state
    if not isinstance(piece, ev.Piece) or not 0 <= piece.n < state.pieces:
        raise NotFoundError("expected a piece of evidence from one of this window's events")
    return clone(aggregate.texts.said(piece.n))


def conversation(state: State, start: int) -> list[int]:
    numbers, number, first = [], state.tip, max(whole("start", start), 0)
    while number >= first:
        numbers.append(number)
        number = state.history[number].prev
    return numbers[::-1]


def is_whole_in_view(state: State, number: int) -> bool:
    first = state.row(number).first
    slot = state.slots.get(number if state.observing and number in state.slots else first)
    in_place = slot and slot.kind <= REPAIRED and number in slot.segment.numbers
    return bool(in_place or (not state.observing and state.key(number) in state.shown_whole())) and state.known(number)


def recall(
    writer: WindowWriter, wanted: int | str, part: int | None, as_text: bool, actor: str | None, key: str | None
) -> Recollection:
    cause: Literal["read", "request"] = "read" if as_text else "request"
    wanted = stated("a query", wanted) if isinstance(wanted, str) else key_of(wanted)
    part = None if part is None else whole("part", part)

    def command(aggregate: Aggregate) -> Decision:
        query = aggregate.texts.put(wanted) if isinstance(wanted, str) else wanted
        locate = partial(aggregate.reader.locate, wanted)
        return rules_of(aggregate.state).recall(aggregate.state, aggregate.reader, query, part, cause, locate)

    def found(aggregate: Aggregate, outcome: Outcome) -> Recollection:
        if not outcome.records:
            return Recollection()
        event = outcome.event(ev.Recalled)
        text = aggregate.texts.spoken(event.text.n) if event.text else None
        return Recollection(event.segments, *(event.part or (0, 1)), text=text)

    return writer.write_and_read(Call((ev.Recalled,), actor, key, (wanted, part, cause)), command, found)


def pin(writer: WindowWriter, number: int, actor: str | None, key: str | None) -> None:
    def command(aggregate: Aggregate) -> Decision:
        return aggregate.decide(ev.Pinned(segment=aggregate.state.surviving(number)))

    writer.write(Call((ev.Pinned,), actor, key, (number,)), command)


def release(writer: WindowWriter, number: int, actor: str, reason: str, key: str | None) -> None:
    def command(aggregate: Aggregate) -> Decision:
        return aggregate.decide(ev.Released(segment=aggregate.state.row(number).first, reason=aggregate.reason(reason)))

    writer.write(Call((ev.Released,), stated("an actor", actor), key, (number, reason)), command)


def rewind(
    writer: WindowWriter, to: int, reason: str, actor: str | None, key: str | None, asked: bool = False
) -> list[int]:
    """`asked` says that the actor wants these messages gone, and is not a program that follows some history."""

    def command(aggregate: Aggregate) -> Decision:
        first = aggregate.state.row(to).first
        again = _entries(aggregate, [n for n in range(first, to) if aggregate.state.known(n)])
        yield from aggregate.decide(ev.Rewound(to=first, reason=aggregate.reason(reason), asked=asked))
        yield from intake.append(aggregate.reader, intake.prepare(aggregate.texts.format, again))

    return writer.write(Call((ev.Rewound,), actor, key, (to, reason)), command).appended


def _entries(aggregate: Aggregate, numbers: list[int]) -> list[Entry]:
    """Some messages as they would have to be given to be stored as they are. Only their events hold their labels."""
    state, events = aggregate.state, (record.event for record in (aggregate.records() if numbers else ()))
    labels = {event.number: event.label for event in events if type(event) is ev.Appended}
    return [
        Entry(original(aggregate, n), labels[n], state.key(n) in state.pins, attachment(aggregate, n)) for n in numbers
    ]


def hold(writer: WindowWriter, held: bool, actor: str, reason: str, key: str | None) -> None:
    def command(aggregate: Aggregate) -> Decision:
        grounds = aggregate.reason(lasting_reason(aggregate, reason))
        return aggregate.decide(ev.HoldSet(held=bool(held), reason=grounds))

    writer.write(Call((ev.HoldSet,), stated("an actor", actor), key, (bool(held), reason)), command)
