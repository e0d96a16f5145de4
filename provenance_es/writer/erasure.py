"""Erasure: the one call that destroys text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.errors import InputError, StoreError
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.copies import Copies
from provenance_es.writer.handle import Handle, required, stated
from provenance_es.writer.repeats import repeating_messages


@dataclass(frozen=True)
class Erasure:
    """`messages` were destroyed, copies included, in so many `pieces` of evidence. `repeated_in` were kept."""

    version: int
    messages: tuple[int, ...] | None
    pieces: int
    repeated_in: tuple[int, ...]


class Eraser(Handle):
    def erase(self, messages: int | Sequence[int] | None, actor: str, reason: str, key: str | None) -> Erasure:
        numbers = None if messages is None else _numbers(messages)
        repeats: list[int] = []

        def command(aggregate: Aggregate) -> Decision:
            doomed = None
            if numbers:
                repeating = repeating_messages(aggregate.texts, numbers)
                copies = Copies(aggregate.texts, (record.event for record in aggregate.records()))
                whole, partly = copies.following(numbers)
                doomed, repeats[:] = tuple(sorted(whole)), sorted((repeating | partly) - whole)
            return commands.erase(aggregate.state, doomed, aggregate.texts.put(stated("a reason", reason)))

        records = self._write(command, stated("an actor", actor), key, ev.Erased)
        event = required(ev.Erased, records)
        if (numbers is None) != (event.messages is None) or not {*(numbers or ())} <= {*(event.messages or ())}:
            raise InputError("this idempotency key was used to erase other messages")
        try:
            self._windows.store.require_purged(self.id)
        except StoreError as error:
            # Once the text is gone, no later call can find them.
            listed = f". These messages repeat some of the text: {' '.join(map(str, repeats))}" if repeats else ""
            raise StoreError(f"{error}{listed}", repeated_in=tuple(repeats)) from error
        return Erasure(records[0].version, event.messages, len(event.pieces), tuple(repeats))


def _numbers(messages: int | Sequence[int]) -> ev.Numbers:
    given: list[Any] = (
        list(messages) if isinstance(messages, Iterable) and not isinstance(messages, bytes) else [messages]
    )
    if not given or any(type(number) is not int for number in given):
        raise InputError("give the numbers of the messages to erase, or None for the whole window")
    return tuple(sorted(set(given)))
