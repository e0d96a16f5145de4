"""Folds a window's stored commits into a state, and reads what its current state no longer holds."""

from collections.abc import Iterator
from typing import cast

from provenance_es.domain.apply import apply
from provenance_es.domain.events import Answered, Asked, Event
from provenance_es.domain.state import State, Turn
from provenance_es.errors import CorruptLedgerError, LaterReleaseError
from provenance_es.evidence.releases import known_events
from provenance_es.record.chain import Commit, Row, commits, parse
from provenance_es.record.streams import EVENTS
from provenance_es.store.store import Store
from provenance_es.writer.idempotency import tag_of


def fold(store: Store, state: State, commit: Commit) -> list[Event]:
    """A commit's signature is checked later, so an event that does not fit means damage."""
    try:
        events, stamp = known_events(commit), commit.stamp()
    except LaterReleaseError:
        # Only its signature tells a later release's commit from an altered one.
        store.keyring.authenticate(commit)
        raise
    try:
        for event in events:
            apply(state, event)
    except MemoryError:
        raise
    except Exception as error:
        raise CorruptLedgerError(
            f"event {state.version} does not follow from those before it", version=state.version
        ) from error
    if key := stamp.key:
        state.keys[tag_of(key)] = commit.rows[0].version
    return events


class Past:
    """Each method goes on from where it last ended, so reading in order is cheap."""

    def __init__(self, store: Store, window: str) -> None:
        self._store, self._window, self._stream = store, window, EVENTS + window
        self._folded: tuple[State, bytes] | None = None
        self._calls: tuple[int, bytes, dict[tuple[int, str], Row]] | None = None

    def turn(self, number: int) -> Turn:
        """Folds the chain up to a turn."""
        store, last, self._folded = self._store, self._folded, None
        state, head = last if last and last[0].turn <= number + 1 else (State(), store.genesis(self._stream))
        if state.turn <= number:
            for commit in commits(self._rows_after(state.version), head, state.version):
                fold(store, state, commit)
                if state.turn > number:
                    store.keyring.authenticate(commit)
                    head = commit.head
                    break
        if state.last_turn is None or state.last_turn.number != number:
            raise CorruptLedgerError(f"the events of turn {number} of window {self._window!r} are missing")
        self._folded = state, head
        return state.last_turn

    def _rows_after(self, version: int) -> Iterator[Row]:
        """The next turn is mostly near, so the first read is a short one."""
        near = self._store.database.select(self._stream, version, 16)
        yield from near
        yield from self._store.database.rows(self._stream, version + len(near))

    def call_rows(self, upto: int) -> dict[tuple[int, str], Row]:
        """The last `Asked` and `Answered` of each turn up to a version, by turn and name."""
        version, head, rows = self._calls or (0, self._store.genesis(self._stream), {})
        self._calls = None
        for commit in self._store.read(self._stream, version, head, upto):
            version, head = commit.version, commit.head
            for row in commit.rows:
                if row.name in (Asked.name, Answered.name):
                    rows[cast(Asked | Answered, parse(*row)).turn, row.name] = row
        self._calls = version, head, rows
        return rows
