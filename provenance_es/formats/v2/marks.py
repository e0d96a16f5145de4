"""Cache marks. A caller moves its mark to the newest message, and cannot take it off the ones that are stored."""

from collections.abc import Callable, Iterator
from typing import Any

from provenance_es.formats.base import Shown
from provenance_es.formats.memo import Memo
from provenance_es.jsontext import Message

MARK = "cache_control"
_MOST = 4
# The fields that hold a message's parts. A call's arguments are the caller's own, whatever their names.
_PARTS = ("content", "tool_calls")


def marks_in(holder: Any) -> Iterator[Any]:
    """The marks in a message, a system prompt or a list of tools."""
    if isinstance(holder, list):
        for each in holder:
            yield from marks_in(each)
    elif isinstance(holder, dict):
        for key in _PARTS:
            if type(holder.get(key)) is list:
                yield from marks_in(holder[key])
        if holder.get(MARK):
            yield holder[MARK]


def unmarked(holder: Any, stays: Callable[[Any], bool] = lambda mark: False) -> Any:
    """A message with only the marks that stay, which are asked for from the last to the first."""
    if isinstance(holder, list):
        return [unmarked(each, stays) for each in reversed(holder)][::-1]
    if not isinstance(holder, dict):
        return holder
    copy = dict(holder)
    if MARK in copy and not (copy[MARK] and stays(copy[MARK])):
        del copy[MARK]
    for key in reversed(_PARTS):
        if type(copy.get(key)) is list:
            copy[key] = unmarked(copy[key], stays)
    return copy


def has_marks(message: Message) -> bool:
    return any(marks_in(message))


class Allowance:
    """Says which cache marks of a request may stay, when it is asked of each from the last to the first.

    `room` is how many more the request takes.
    """

    def __init__(self, room: int) -> None:
        self.room, self._long_follows = room, False

    def keeps(self, mark: Any) -> bool:
        """A mark for five minutes may not precede one for an hour."""
        is_long = isinstance(mark, dict) and mark.get("ttl") == "1h"
        if self.room <= 0 or (self._long_follows and not is_long):
            return False
        self.room, self._long_follows = self.room - 1, is_long
        return True


def _bare(message: Message) -> Message | None:
    return unmarked(message) if has_marks(message) else None


def within_limit(shown: list[Shown], frame: list[Any], memo: Memo) -> list[Shown]:
    """Keeps the newest marks that `frame`, which is the system prompt and the tools, leaves room for."""
    marked = [(place, bare) for place, bare in enumerate(memo.each(_bare, [message for message, _ in shown])) if bare]
    allowance = Allowance(_MOST - len(list(marks_in(frame))) if marked else 0)
    fitted = list(shown)
    for place, bare in reversed(marked):
        message, number = shown[place]
        if allowance.room <= 0:
            fitted[place] = bare, number
        elif len(list(marks_in(fewer := unmarked(message, allowance.keeps)))) < len(list(marks_in(message))):
            fitted[place] = fewer, number
    return fitted
