"""A window's row in the table of all windows, and its losses as the page lists them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

from provenance_es.audit.losses import Lost, apply_for_losses
from provenance_es.audit.report.contents import MISFITS, Contents
from provenance_es.audit.verdict import ROUTINE, gravity
from provenance_es.calls.record import calls_in
from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.losses import WORDS
from provenance_es.domain.state import State
from provenance_es.evidence.texts import Fetch
from provenance_es.record.chain import commits, genesis
from provenance_es.record.streams import EVENTS
from provenance_es.verifier.source import Source
from provenance_es.writer.aggregate import Record, records_of

# How many losses a row lists, for a window that the page does not hold in full.
LISTED = 10


class Departure(NamedTuple):
    """The loss of one message, or with None of the system prompt. `own` says that the words were the user's."""

    kind: str
    way: str
    turn: int
    at: int
    message: int | None
    own: bool
    asked: bool

    @property
    def group(self) -> str:
        return ("routine" if self.kind in ROUTINE else "grave") + "_words" * self.own


def departures(state: State, losses: Iterable[Lost]) -> Iterator[Departure]:
    """A user's message that was pinned or cited is lost under that kind, and is still the user's."""
    for lost in losses:
        loss, at = lost.loss, int(lost.at.timestamp())
        for number in (*loss.messages, *[None] * loss.prompt):
            said = number is not None and bool(state.history.traits(number) & h.PRESUMED)
            own = loss.kind in WORDS or (said and loss.kind in ("pin", "cited"))
            yield Departure(loss.kind, loss.way, lost.turn, at, number, own, loss.asked)


def gravest_first(found: Iterable[Departure]) -> list[Departure]:
    return sorted(found, key=lambda each: (each.kind in ROUTINE, not each.own, gravity(each.kind)))


def records(source: Source, origin: str, window: str, version: int) -> Iterator[Record]:
    stream = EVENTS + window
    for commit in commits(source.rows(stream), genesis(origin, stream)):
        if commit.version > version:
            return
        yield from records_of(window, commit)


class Outline:
    """Folds a window's records into its `state` and its `losses`."""

    def __init__(self) -> None:
        self.state, self.readable = State(), True
        self.losses: list[Departure] = []
        self._events: list[ev.Event] = []
        self._uses: list[Record] = []

    def read(self, records: Iterable[Record]) -> Self:
        """Goes up to the first record that cannot be read."""
        try:
            for record in records:
                self.take(record)
        except MISFITS:
            self.readable = False
        return self

    def take(self, record: Record) -> None:
        self.losses += departures(self.state, apply_for_losses(self.state, record))
        self._events.append(record.event)
        if isinstance(record.event, ev.Opened | ev.Appended | ev.TurnTaken | ev.Observed):
            self._uses.append(record)

    def row(self, window: str, fetch: Fetch) -> dict[str, Any]:
        """What is empty or false is left out, since there may be many rows."""
        state, events = self.state, self._events
        row: dict[str, Any] = {"id": window, "unreadable": not self.readable}
        try:
            if self._uses:
                row["opened"], row["used"] = (int(self._uses[end].at.timestamp()) for end in (0, -1))
            if self.readable:
                row |= _labels(state, events, Contents(state, fetch).value)
        except MISFITS:
            row["unreadable"] = True
        if state.lineage:
            row |= {"policy": state.policy.hash[:12], "budget": state.policy.budget}
        row |= {
            "turns": state.turn,
            "held": state.on_hold,
            "erased": any(isinstance(event, ev.Erased) for event in events),
            "escalations": len(state.escalations),
            "violations": sum(len(event.violations) for event in events if isinstance(event, ev.Observed)),
            "lost": Counter(each.group for each in self.losses),
            "kinds": Counter(each.kind for each in self.losses),
            "losses": gravest_first(self.losses)[:LISTED],
        }
        return {name: value for name, value in row.items() if value}


def _labels(state: State, events: list[ev.Event], value: Callable[[int], Any]) -> dict[str, list[str]]:
    """Tags are text, and so is a model's name that is no plain word: neither is here if it was erased or withheld."""
    pairs, calls = value(state.tags) if state.tags >= 0 else None, calls_in(events)
    if not all(call.model for call in calls):
        calls = calls_in(events, value)
    models = sorted({str(call.model) for call in calls if call.model})
    return {"tags": [f"{name}={tag}" for name, tag in pairs or ()], "models": models}


def evidence(source: Source, origin: str, window: str, text: bool) -> Fetch:
    return source.evidence(origin, window) if text else lambda piece, count: {}
