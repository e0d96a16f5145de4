"""Finds the earlier messages that equal a given one, at a cost that does not grow with the history."""

from collections.abc import Iterator
from typing import Any

from provenance_es.evidence.texts import Texts
from provenance_es.jsontext import Message


class Lookalikes:
    """A message is read only when one of its size is asked for, and then once."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._forget()

    def _forget(self) -> None:
        self._met = 0
        self._unread: dict[int, list[int]] = {}
        self._read: dict[tuple[int, int], list[int]] = {}

    def equal_to(self, message: Message, tokens: int) -> Iterator[int]:
        """The messages of the conversation that have this size and content, the newest first."""
        texts, state = self._texts, self._texts.state
        if state.undo is not None:
            state.undo.append(self._forget)
        for number in range(self._met, len(state.history)):
            self._unread.setdefault(state.history[number].tokens, []).append(number)
        self._met = len(state.history)
        for number in filter(state.known, self._unread.pop(tokens, ())):
            self._read.setdefault((tokens, _hash(texts.message(number))), []).append(number)
        alike = reversed(self._read.get((tokens, _hash(message)), []))
        return (number for number in alike if state.known(number) and texts.message(number) == message)


def _hash(value: Any) -> int:
    """The same for values that are equal. It only chooses what to compare."""
    if isinstance(value, dict):
        return hash(frozenset(zip(value, map(_hash, value.values()), strict=True)))
    return hash(tuple(map(_hash, value)) if isinstance(value, list) else value)
