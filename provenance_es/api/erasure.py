"""Erasure: the one call that destroys text."""

from collections.abc import Sequence
from dataclasses import dataclass

from provenance_es.api.handle import Handle, required, stated
from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.engine.aggregate import Aggregate
from provenance_es.errors import InputError
from provenance_es.scoring.terms import folded, is_identifier, terms

# Another message repeats an erased one if they share this many words in a row, or most of a short one.
_RUN = 6
# An identifier that more messages than this hold is a common word of the conversation.
_RARE = 5


@dataclass(frozen=True)
class Erasure:
    """`pieces` counts the evidence destroyed. `repeated_in` lists messages that repeat some of the text."""

    version: int
    messages: tuple[int, ...] | None
    pieces: int
    repeated_in: tuple[int, ...]


class Eraser(Handle):
    def erase(self, messages: int | Sequence[int] | None, actor: str, reason: str, key: str | None) -> Erasure:
        numbers = None if messages is None else tuple(sorted({messages} if isinstance(messages, int) else {*messages}))
        if numbers == ():
            raise InputError("name a message to erase, or give None for the whole window")
        repeats: list[int] = []

        def command(aggregate: Aggregate) -> Decision:
            repeats[:] = _repeating(aggregate, numbers) if numbers else ()
            return commands.erase(aggregate.state, numbers, aggregate.texts.put(stated("a reason", reason)))

        records = self._write(command, stated("an actor", actor), key, ev.Erased)
        self._windows.store.require_purged(self.id)
        return Erasure(records[0].version, numbers, len(required(ev.Erased, records).pieces), tuple(repeats))


def _repeating(aggregate: Aggregate, numbers: ev.Numbers) -> list[int]:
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
    return sorted(found.union(*(holding for holding in holders.values() if len(holding) <= _RARE)))


def _runs(words: list[bytes], size: int) -> set[tuple[bytes, ...]]:
    return set(zip(*(words[start:] for start in range(size)), strict=False))
