"""Erasure: the one call that destroys text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.errors import InputError, RefusedError, StoreError
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.arguments import stated
from provenance_es.writer.copies import Copies
from provenance_es.writer.idempotency import Call
from provenance_es.writer.repeats import repeating_messages
from provenance_es.writer.writer import WindowWriter


@dataclass(frozen=True)
class Erasure:
    """`messages` were destroyed, copies included, in so many `pieces` of evidence. `repeated_in` were kept."""

    version: int
    messages: tuple[int, ...] | None
    pieces: int
    repeated_in: tuple[int, ...]


class ChangedError(RefusedError):
    """The window has grown past the version at which it was chosen."""


def erase(
    writer: WindowWriter,
    messages: int | Sequence[int] | None,
    actor: str,
    reason: str,
    key: str | None,
    at: int | None = None,
) -> Erasure:
    """With `at`, only if the window is still at that version."""
    numbers = None if messages is None else _numbers(messages)
    repeats: list[int] = []

    def command(aggregate: Aggregate) -> Decision:
        if at not in (None, aggregate.state.version):
            raise ChangedError(f"window {writer.id!r} was written to meanwhile, and was kept")
        doomed = None
        if numbers:
            repeating = repeating_messages(aggregate.texts, numbers)
            copies = Copies(aggregate.texts, (record.event for record in aggregate.records()))
            whole, partly = copies.following(numbers)
            doomed, repeats[:] = tuple(sorted(whole)), sorted((repeating | partly) - whole)
        return aggregate.decide(ev.Erased(messages=doomed, pieces=(), reason=aggregate.reason(reason)))

    outcome = writer.write(Call((ev.Erased,), stated("an actor", actor), key, (numbers, reason)), command)
    event = outcome.event(ev.Erased)
    # A retry can match by its kind alone, and must never report an erasure that did not happen.
    if event.messages is not None and not (numbers and {*numbers} <= {*event.messages}):
        raise InputError("this idempotency key was used to erase other messages")
    try:
        writer.store.require_purged(writer.id)
    except StoreError as error:
        # Once the text is gone, no later call can find them.
        listed = f". These messages repeat some of the text: {' '.join(map(str, repeats))}" if repeats else ""
        raise StoreError(f"{error}{listed}", repeated_in=tuple(repeats)) from error
    return Erasure(outcome.records[0].version, event.messages, len(event.pieces), tuple(repeats))


def _numbers(messages: int | Sequence[int]) -> ev.Numbers:
    given: list[Any] = (
        list(messages) if isinstance(messages, Iterable) and not isinstance(messages, bytes) else [messages]
    )
    if not given or any(type(number) is not int for number in given):
        raise InputError("give the numbers of the messages to erase, or None for the whole window")
    return tuple(sorted(set(given)))
