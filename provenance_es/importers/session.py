"""One conversation as a log tells it: its messages, its branches, and what the model was shown at each turn."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from provenance_es.errors import InputError
from provenance_es.jsontext import Message

# The JSON values of a file, each with its place, such as "line 12".
Records = list[tuple[str, Any]]
# How many of each kind of thing were read and not stored.
Skipped = Counter[str]


@dataclass(eq=False, repr=False)
class Said:
    """A message. `program` says that the log flags it as the program's own text, whatever its role.

    `depth` counts the messages up to and with this one. `claims` is what the log says about it.
    """

    message: Message
    place: str
    parent: "Said | None" = None
    depth: int = 0
    reply: bool = False
    program: bool = False
    claims: dict[str, Any] = field(default_factory=dict)


class Position(NamedTuple):
    """The conversation up to `tip`. The model is shown `kept`, and then all but the first `since` messages.

    `kept` is what the last compaction left: earlier messages, and text of its own, which has no depth.
    """

    tip: Said | None = None
    kept: tuple[Said, ...] = ()
    since: int = 0

    @property
    def depth(self) -> int:
        return self.tip.depth if self.tip else 0

    def path(self, start: int = 0) -> list[Said]:
        found, said = [], self.tip
        while said and said.depth > start:
            found.append(said)
            said = said.parent
        return found[::-1]

    def shown(self) -> list[Said]:
        return [*self.kept, *self.path(self.since)]


class Stop(NamedTuple):
    """A point at which the window must act.

    A `turn` is a call of the model, and a `guess` is a call that a logged request only implies. An `end` ends a branch.
    """

    kind: Literal["turn", "guess", "end"]
    at: Position
    system: Any = None
    tools: Any = None


class Session:
    """What a reader fills. `id` tells it from the other conversations of its file, and stays when the file grows."""

    def __init__(self, id: str, format: str | None) -> None:
        self.id, self.format = id, format
        self.at = Position()
        self.system: Any = None
        self.tools: Any = None
        self.stops: list[Stop] = []
        # Every message, also those of abandoned branches and the compactions' own.
        self.said: list[Said] = []
        # Whether it is a bare list of messages, which can only grow at its end.
        self.plain = False
        # The files of a folder that its logged calls came from.
        self.files: set[str] = set()
        self._last: Said | None = None

    def say(self, message: Message, place: str, program: bool = False, **claims: Any) -> Said:
        """Adds a message after `at`. To branch, set `at` to an earlier position first."""
        self._end_branch()
        said = Said(message, place, self.at.tip, self.at.depth + 1, program=program, claims=stated(claims))
        self.said.append(said)
        self.at, self._last = self.at._replace(tip=said), said
        return said

    def reply(self, message: Message, place: str, turn: bool | None = None, **claims: Any) -> Said:
        """Adds a message of the model's. By default a run of them is one reply, with one turn before it."""
        if self.at.tip and (not self.at.tip.reply or self.at.since == self.at.depth if turn is None else turn):
            self.turn()
        said = self.say(message, place, **claims)
        said.reply = True
        return said

    def turn(self, kind: Literal["turn", "guess"] = "turn") -> None:
        self._end_branch()
        self.stops.append(Stop(kind, self.at, self.system, self.tools))

    def own(self, message: Message, place: str) -> Said:
        """Text that a compaction wrote, for `compact`."""
        self.said.append(Said(message, place, program=True))
        return self.said[-1]

    def compact(self, kept: Iterable[Said]) -> None:
        """From here on the model is shown these in place of all so far. A summary that opens a log is a message."""
        if self.at.tip:
            self.at = Position(self.at.tip, tuple(kept), self.at.depth)
            return
        for said in kept:
            self.said.remove(said)
            self.say(said.message, said.place, program=True)

    def _end_branch(self) -> None:
        if self._last is not self.at.tip:
            self.stops.append(Stop("end", Position(self._last)))
            self._last = self.at.tip

    def script(self, observe: bool, final_turn: bool) -> list[Stop]:
        """The stops to play. To `observe`, guesses are left out, since nothing shows what the pruner sent for them."""
        stops = [stop for stop in self.stops if not (observe and stop.kind == "guess")]
        tip, taken = self.at.tip, bool(stops) and stops[-1].at == self.at
        if final_turn and tip and not taken and (not tip.reply or (observe and self.ends_compacted)):
            stops.append(Stop("turn", self.at, self.system, self.tools))
        return [*stops, Stop("end", Position(self._last))]

    @property
    def ends_compacted(self) -> bool:
        """Whether no call of the model has followed the last compaction."""
        return self.at.since > 0 and not any(stop.at.kept == self.at.kept for stop in self.stops[-1:])


def stated(claims: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in claims.items() if value not in (None, "", {})}


def kind_of(*names: Any) -> str:
    """Names a kind of record. Whatever stands where a name should may be somebody's text, so it is cut short."""
    return "/".join(name[:40] if isinstance(name, str) else "untyped" for name in (names[0], *filter(None, names[1:])))


@contextmanager
def reading(place: str, source: str) -> Iterator[None]:
    """Readers take a record's fields for granted, and this names the record that lacks one."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{place} is not as {source} writes it: {error} is missing") from None
    except (TypeError, AttributeError, IndexError, ValueError, OverflowError, RecursionError):
        raise InputError(f"{place} is not as {source} writes it: a field is of another type") from None
