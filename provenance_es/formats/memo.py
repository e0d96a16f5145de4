"""Work on a view's messages that is done once for each, since most views are the one before with a little more.

A message goes by its identity, so none that is given here may change afterwards.
"""

from collections.abc import Callable, Sequence
from itertools import compress, count
from operator import is_not
from typing import Any, TypeVar

from provenance_es.jsontext import Message

T = TypeVar("T")


def _common_start(old: Sequence[Message], new: Sequence[Message]) -> int:
    return next(compress(count(), map(is_not, old, new)), min(len(old), len(new)))


class Memo:
    """For each function, the messages that it was last given and its results."""

    def __init__(self) -> None:
        self._last: dict[Callable[[Message], Any], tuple[list[Message], list[Any]]] = {}

    def each(self, work: Callable[[Message], T], messages: Sequence[Message]) -> list[T]:
        old, results = self._last.get(work, ([], []))
        known = _common_start(old, messages)
        results = [*results[:known], *map(work, messages[known:])]
        self._last[work] = list(messages), results
        return results


class Copier:
    """Makes deep copies. It lists each dict and list once, with where it hangs, and copies from that flat list."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._nodes: list[Any] = []
        # By place among the nodes: each message, and each other node with its parent and its key there.
        self._roots: list[int] = []
        self._links: list[tuple[int, Any, int]] = []

    def copies(self, messages: Sequence[Message]) -> list[Message]:
        known = _common_start(self._messages, messages)
        if known < len(self._roots):
            end = self._roots[known]
            del self._messages[known:], self._roots[known:], self._nodes[end:], self._links[end - known :]
        self._roots += map(self._walk, messages[known:])
        self._messages += messages[known:]
        nodes = [node.copy() for node in self._nodes]
        for parent, key, child in self._links:
            nodes[parent][key] = nodes[child]
        return list(map(nodes.__getitem__, self._roots))

    def _walk(self, node: Any) -> int:
        place = len(self._nodes)
        self._nodes.append(node)
        for key, child in node.items() if type(node) is dict else enumerate(node):
            if type(child) in (dict, list):
                self._links.append((place, key, self._walk(child)))
        return place
