"""Erasure: the one call that destroys text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.errors import InputError, StoreError
from provenance_es.evidence.v1.terms import folded, is_identifier, terms
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.copies import Copies
from provenance_es.writer.handle import Handle, required, stated

# Another message repeats an erased one if they share this many words in a row, or most of a short one.
_RUN = 6
# An identifier that more messages than this hold is a common word of the conversation.
_RARE = 5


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
                repeating = _repeating(aggregate, numbers)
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


def _repeating(aggregate: Aggregate, numbers: ev.Numbers) -> set[int]:
    state, texts = aggregate.state, aggregate.texts
    erased = [reading.text() for n in numbers if state.row(n) and (reading := texts.reading(n))]
    runs: dict[int, set[tuple[bytes, ...]]] = {}
    for words in filter(None, (folded(text).split() for text in erased)):
        size = min(_RUN, len(words))
        runs.setdefault(size, set()).update(_runs(words, size))
    holders: dict[bytes, list[int]] = {term: [] for text in erased for term in terms(text) if is_identifier(term)}
    found = set()
    for number in range(len(state.history)):
        if number not in numbers and (reading := texts.reading(number, ahead=256)):
            text = "\n".join(block.text for block in reading.blocks)
            words = folded(text).split()
            if any(old and old in text for old in erased) or any(runs[n] & _runs(words, n) for n in runs):
                found.add(number)
            for term in holders.keys() & terms(text):
                holders[term].append(number)
    return found.union(*(holding for holding in holders.values() if len(holding) <= _RARE))


def _runs(words: list[bytes], size: int) -> set[tuple[bytes, ...]]:
    return set(zip(*(words[start:] for start in range(size)), strict=False))
