"""A window: one conversation, kept within its budget, with every change on its chain."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from provenance_es.audit.explain import Story, explain, missing_premise
from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.inputs import Decision
from provenance_es.domain.rules import rules_of
from provenance_es.domain.state import REPAIRED
from provenance_es.errors import ErasedError, InputError
from provenance_es.evidence import intake
from provenance_es.evidence.claims import key_of
from provenance_es.evidence.intake import Entry
from provenance_es.jsontext import Message, clone
from provenance_es.writer.aggregate import Aggregate, Record
from provenance_es.writer.editing import Editing
from provenance_es.writer.handle import REUSED_KEY, stated
from provenance_es.writer.turns import Turns


@dataclass(frozen=True)
class Recollection:
    """What a recall found: the segments, which part of how many it is, and its text if it came as text."""

    segments: tuple[int, ...] = ()
    part: int = 0
    parts: int = 1
    text: str | None = None


@dataclass(frozen=True)
class Status:
    """A window at a glance. `unanchored` and `asserted` are the two sides of the provenance budget, in tokens."""

    events: int
    messages: int
    turns: int
    prunes: int
    tokens: int
    pins: tuple[int, ...]
    escalations: int
    repeated_calls: int
    unanchored: int
    asserted: int
    observing: bool
    on_hold: bool


class Window(Turns, Editing):
    """Get one from `Ledger.window`. Writes take an `actor`, which is public, and an idempotency `key`."""

    def status(self) -> Status:
        def look(aggregate: Aggregate) -> Status:
            state, mark = aggregate.state, aggregate.store.log.mark(aggregate.stream)
            pending = aggregate.store.is_pending(aggregate.stream)
            return Status(
                events=state.version,
                messages=len(state.history),
                turns=state.turn,
                prunes=len(state.pruned_at),
                tokens=state.tokens,
                pins=tuple(sorted(state.pins)),
                escalations=len(state.escalations),
                repeated_calls=state.rereads,
                unanchored=aggregate.unanchored_tokens if pending else state.removed_after(mark.version if mark else 0),
                asserted=state.asserted,
                observing=state.observing,
                on_hold=state.on_hold,
            )

        return self._read(look)

    def message(self, number: int) -> Message:
        """A message as it was given, whatever has become of it in the view."""
        return self._read(lambda aggregate: _original(aggregate, number))

    def attachment(self, number: int) -> Any:
        """What was kept beside a message, or None."""
        return self._read(lambda aggregate: _attachment(aggregate, number))

    def evidence(self, piece: ev.Piece) -> Any:
        """What a piece in an event stands for, such as the text of a reason. None if it was erased."""
        return self._read(lambda aggregate: clone(aggregate.texts.get(piece.n)))

    def conversation(self, start: int = 0) -> list[int]:
        """The numbers, from `start` on, of the messages that no rewind has withdrawn."""

        def look(aggregate: Aggregate) -> list[int]:
            numbers, number = [], aggregate.state.tip
            while number >= max(start, 0):
                numbers.append(number)
                number = aggregate.state.history[number].prev
            return numbers[::-1]

        return self._read(look)

    def explain(self, number: int | str) -> Story:
        """The whole story of a message, a summary or a decision. `str` of it is plain words."""
        return self._read(lambda aggregate: explain(aggregate.texts, aggregate.records(), number))

    def require(self, number: int) -> None:
        """Raises `PremiseRemovedError` unless a message is whole in the view."""

        def look(aggregate: Aggregate) -> None:
            state = aggregate.state
            key = number if state.observing and number in state.slots else state.row(number).first
            slot = state.slots.get(key)
            if not (slot and slot.kind <= REPAIRED and number in slot.segment.numbers and state.known(number)):
                raise missing_premise(state, aggregate.records(), number)

        self._read(look)

    def recall(
        self,
        wanted: int | str,
        *,
        part: int | None = None,
        as_text: bool = False,
        actor: str | None = None,
        key: str | None = None,
    ) -> Recollection:
        """Brings a message, or what matches a query, into the next view. What is large comes in parts.

        With `as_text` the view is left alone and the text is returned, as a tool would return it.
        """
        cause: Literal["read", "request"] = "read" if as_text else "request"
        found = [Recollection()]

        def command(aggregate: Aggregate) -> Decision:
            query = aggregate.texts.put(stated("a query", wanted)) if isinstance(wanted, str) else key_of(wanted)
            locate = partial(aggregate.reader.locate, wanted)
            return rules_of(aggregate.state).recall(aggregate.state, aggregate.reader, query, part, cause, locate)

        def conclude(aggregate: Aggregate, records: list[Record], wrote: bool) -> None:
            for event in (record.event for record in records if isinstance(record.event, ev.Recalled)):
                if not wrote and not _asked_for(aggregate, event, wanted, part, cause):
                    raise InputError(REUSED_KEY)
                text = aggregate.texts.spoken(event.text.n) if event.text else None
                found[0] = Recollection(event.segments, *(event.part or (0, 1)), text=text)

        self._write(command, actor, key, ev.Recalled, conclude)
        return found[0]

    def pin(self, number: int, *, actor: str | None = None, key: str | None = None) -> None:
        """Keeps a message, with its segment, verbatim in every later view."""
        first = self._first(number)
        self._once(
            lambda a: commands.pin(a.state, a.reader, number), actor, key, ev.Pinned, lambda e: e.segment == first
        )

    def release(self, number: int, *, actor: str, reason: str, key: str | None = None) -> None:
        """Unpins a message, which is then scored like any other."""
        first = self._first(number)

        def command(aggregate: Aggregate) -> Decision:
            text = aggregate.texts.put(stated("a reason", reason))
            return commands.release(aggregate.state, ev.Released(segment=first, reason=text))

        self._once(command, stated("an actor", actor), key, ev.Released, lambda event: event.segment == first)

    def rewind(self, to: int, *, reason: str, actor: str | None = None, key: str | None = None) -> list[int]:
        """Withdraws the messages from `to` on. They stay on the record, and are never shown or recalled again.

        A segment goes as one, so its messages before `to` are appended again. Returns their new numbers.
        """
        first = self._first(to)

        def command(aggregate: Aggregate) -> Decision:
            state, reader = aggregate.state, aggregate.reader
            again = [
                Entry(_original(aggregate, n), pin=first in state.pins, attachment=_attachment(aggregate, n))
                for n in range(first, to)
                if state.known(n)
            ]
            event = ev.Rewound(to=first, reason=aggregate.texts.put(stated("a reason", reason)))
            yield from commands.rewind(state, reader, event)
            yield from intake.append(reader, intake.prepare(aggregate.texts.format, again))

        records = self._once(command, actor, key, ev.Rewound, lambda event: event.to == first)
        return [record.event.number for record in records if isinstance(record.event, ev.Appended)]

    def hold(self, held: bool = True, *, actor: str, reason: str, key: str | None = None) -> None:
        """Places or lifts a legal hold, which blocks erasure."""

        def command(aggregate: Aggregate) -> Decision:
            yield ev.HoldSet(held=bool(held), reason=aggregate.texts.put(stated("a reason", reason)))

        self._once(command, stated("an actor", actor), key, ev.HoldSet, lambda event: event.held == bool(held))

    def _first(self, number: int) -> int:
        """The segment that a message is in, which never changes."""
        return self._read(lambda aggregate: aggregate.state.row(number).first)


def _asked_for(aggregate: Aggregate, event: ev.Recalled, wanted: int | str, part: int | None, cause: str) -> bool:
    if event.cause != cause or (part is not None and event.part and event.part[0] != part):
        return False
    if event.query:
        return aggregate.texts.get(event.query.n) in (None, wanted)
    return isinstance(wanted, int) and aggregate.state.key(wanted) in event.segments


def _original(aggregate: Aggregate, number: int) -> Message:
    aggregate.state.row(number)
    message: Message | None = clone(aggregate.texts.message(number))
    if message is None:
        raise ErasedError(f"message {number} was erased", number=number)
    return message


def _attachment(aggregate: Aggregate, number: int) -> Any:
    row = aggregate.state.row(number)
    return clone(aggregate.texts.get(row.piece + 1)) if row.traits & h.ATTACHED else None
