"""The counters, scorers and summarisers that users supply, by name."""

import operator
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from provenance_es.domain.policy import BUILT_IN_SCORER, Policy
from provenance_es.errors import InputError, PluginError
from provenance_es.evidence.v1.counters import BUILT_IN, Counter
from provenance_es.formats.base import Format, Reading
from provenance_es.formats.order import FILLERS
from provenance_es.jsontext import Message

T = TypeVar("T")


class Candidate(NamedTuple):
    """A segment to be scored. `age` is in turns."""

    number: int
    text: str
    tokens: int
    age: int


class ScoreRequest(NamedTuple):
    """`queries` is the horizon, the newest user text first. `kept` holds the segments supposed to remain."""

    queries: tuple[str, ...]
    candidates: tuple[Candidate, ...]
    kept: frozenset[int]


# Gives one finite number for each candidate. They are recorded in millionths, and those below 0 count as 0.
Scorer = Callable[[ScoreRequest], Iterable[float]]
# Is given the policy's instructions and some text, and answers with prose or with claims.
Summariser = Callable[[str, str], Any | Awaitable[Any]]


@dataclass(frozen=True)
class Plugins:
    counters: Mapping[str, Callable[[str], int]] = field(default_factory=dict)
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    summarisers: Mapping[str, Summariser] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if taken := (self.counters.keys() & BUILT_IN.keys()) | (self.scorers.keys() & {BUILT_IN_SCORER}):
            raise InputError(f"{min(taken)!r} is built in: give yours another name")
        for name, plugin in (*self.counters.items(), *self.scorers.items(), *self.summarisers.items()):
            if not callable(plugin):
                raise InputError(f"the plugin {name!r} must be a function, not {type(plugin).__name__}")

    def require(self, policy: Policy) -> None:
        if policy.counter not in BUILT_IN:
            _given("counter", self.counters, policy.counter)
        if policy.scorer != BUILT_IN_SCORER:
            _given("scorer", self.scorers, policy.scorer)
        if policy.summaries.summariser is not None:
            _given("summariser", self.summarisers, policy.summaries.summariser)

    def counter(self, name: str, built_in: Mapping[str, Counter]) -> Counter:
        """A user's counter need not be at hand until something is counted."""
        if name in built_in:
            return built_in[name]

        def count(text: str) -> int:
            counter = _given("counter", self.counters, name)
            try:
                tokens = operator.index(counter(text))
            except Exception as error:
                raise PluginError(f"the counter {name!r} failed with {type(error).__name__}") from error
            if not 0 <= tokens < 2**30:
                raise PluginError(f"the counter {name!r} gave {tokens}, which is no count of tokens")
            return tokens

        return Counter(count)


def _given(kind: str, plugins: Mapping[str, T], name: str) -> T:
    if name not in plugins:
        raise PluginError(f"the policy names the {kind} {name!r}: give it as Ledger({kind}s={{{name!r}: ...}})")
    return plugins[name]


class Meter:
    """Counts messages of one format with one counter.

    Where roles must `alternate`, each message but a result is charged for the filler that may come to stand before it.
    """

    def __init__(self, form: Format, counter: Counter, alternate: bool = False) -> None:
        self._format, self._alternate = form, alternate
        self.text, self._overhead = counter

    @cached_property
    def _filler(self) -> int:
        return self._overhead + max(map(self.text, FILLERS.values())) if self._alternate else 0

    def reading(self, reading: Reading, thinking: bool = True) -> int:
        texts, fixed = [], self._overhead
        for block in reading.blocks:
            if thinking or block.kind != "thinking":
                texts.append(block.name + block.text)
                fixed += block.cost + (self._overhead if block.kind in ("call", "result") else 0)
        if self._alternate and (reading.role != "tool" or not reading.ids("result")):
            fixed += self._filler + (self._overhead + 1 if reading.ids("result") else 0)
        return fixed + self.text(("\n" if self._overhead else "").join(texts))

    def messages(self, messages: Iterable[Message]) -> int:
        return sum(self.reading(self._format.read(message)) for message in messages)

    def note(self, text: str) -> int:
        """A message that holds nothing but this text."""
        return self._overhead + self._filler + self.text(text)
