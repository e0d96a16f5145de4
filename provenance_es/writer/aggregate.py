"""One window in memory: loads it from its chain, and commits decisions to it."""

import logging
import random
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from provenance_es.domain.apply import apply
from provenance_es.domain.commands import declare_format
from provenance_es.domain.decide import decide
from provenance_es.domain.events import Amended, Appended, Erased, Event, Piece, Pruned, Recalled, TurnRefused
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import State, Turn
from provenance_es.errors import (
    ConflictError,
    CorruptLedgerError,
    InputError,
    ProvenanceError,
    RollbackError,
    StoreError,
)
from provenance_es.evidence.plugins import Plugins
from provenance_es.evidence.readers import reader_of
from provenance_es.evidence.texts import MissingEvidenceError, Texts
from provenance_es.evidence.v1.reader import Reader
from provenance_es.evidence.views import View, Views
from provenance_es.record.chain import Commit, Stamp, commits
from provenance_es.record.log import Leaf, salted_id
from provenance_es.record.streams import EVENTS
from provenance_es.store.keyring import now
from provenance_es.store.store import Store
from provenance_es.writer.arguments import stated
from provenance_es.writer.idempotency import Call, Idempotency
from provenance_es.writer.past import Past, fold
from provenance_es.writer.snapshot import Snapshots

logger = logging.getLogger("provenance_es")
T = TypeVar("T")
_CONFLICT_SECONDS = 120
_CHANGE_TEXT = {Erased, Amended}


class Record(NamedTuple):
    """An event in its place. It holds no conversation text."""

    window: str
    version: int
    event: Event
    stamp: Stamp

    @property
    def actor(self) -> str | None:
        return self.stamp.actor

    @property
    def at(self) -> datetime:
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=self.stamp.at)


def records_of(window: str, commit: Commit) -> list[Record]:
    stamp = commit.stamp()
    return [Record(window, row.version, event, stamp) for row, event in zip(commit.rows, commit.events(), strict=True)]


class Outcome(NamedTuple):
    """What came of a write: its records, or on a retry those of the first call.

    `instead` is what the command returned in place of a commit. `orphan` is the window's head, if a retry found
    its commit outside the log: the call that made it may have been interrupted before it could see to that.
    """

    records: Sequence[Record] = ()
    is_retry: bool = False
    instead: object = None
    orphan: Leaf | None = None

    def event(self, kind: type[T]) -> T:
        return next(record.event for record in self.records if isinstance(record.event, kind))

    @property
    def appended(self) -> list[int]:
        return [record.event.number for record in self.records if type(record.event) is Appended]


# Yields events, each of which is applied before it goes on. If it returns a value, none of them is stored.
Command = Callable[["Aggregate"], Iterable[Event]]


class Aggregate:
    """Use it inside `locked`. Whatever fails, the next call finds a state that the store held at some version."""

    def __init__(self, store: Store, window: str, plugins: Plugins) -> None:
        self.store, self.id, self.stream, self.plugins = store, window, EVENTS + window, plugins
        self.lock = threading.RLock()
        # Empty until the window is known to exist. It can be read without the lock.
        self.format = ""
        self._in_doubt = False
        self._reset()

    def locked(self, work: Callable[[], T]) -> T:
        """Our own errors are raised where memory is sound, or can be rolled back. Any other, such as Ctrl-C, can
        come between any two steps, so nothing in memory is used or saved after one.
        """
        with self.lock:
            try:
                if self._in_doubt:
                    self._reset()
                    self._in_doubt = False
                return work()
            except ProvenanceError:
                raise
            except BaseException:
                # No call is made here, since a second interrupt could stop it.
                self._in_doubt = True
                raise

    def _reset(self, state: State | None = None, head: bytes | None = None) -> None:
        self.state, self.head = state or State(), head or self.store.genesis(self.stream)
        self.loaded = False
        self.anchored = 0
        # Where the commit in hand began. A command may find an event before its own.
        self.stored_version = 0
        self._wrote = False
        self.past, self.snapshots = Past(self.store, self.id), Snapshots(self.store, self.id, self.state.version)
        self._forget_text()

    def _forget_text(self) -> None:
        """Drops all that was read off text, which an erasure destroys and an amendment may read otherwise."""
        self.texts = self._new_texts()
        self.views = Views(self.texts)
        self._reader: Reader | None = None
        self.kept: dict[type, Any] = {}

    def _new_texts(self) -> Texts:
        return Texts(self.state, partial(self.store.evidence, self.id), partial(self.store.picked_evidence, self.id))

    def new_reader(self) -> Reader:
        """One that has read nothing yet, for a policy that the commit in hand has just pinned."""
        return reader_of(self._new_texts(), self.plugins)

    @property
    def reader(self) -> Reader:
        if self._reader is None:
            self._reader = reader_of(self.texts, self.plugins)
        return self._reader

    def decide(self, asked: Event) -> Decision:
        """The events of one of the list of commands."""
        return decide(self.state, self.reader, asked)

    def reason(self, text: str) -> Piece:
        """A caller's reason, as evidence of the commit in hand."""
        return self.texts.put(stated("a reason", text))

    def refresh(self) -> None:
        """Catches up with the store."""
        mark = None
        if not self.loaded:
            mark = self.store.log.mark(self.stream)
            self._open_snapshot()
        try:
            for commit in self.store.read(self.stream, self.state.version, self.head):
                if not _CHANGE_TEXT.isdisjoint(map(type, fold(self.store, self.state, commit))):
                    self._forget_text()
                self.head = commit.head
                if mark and mark.version == commit.version and mark.head != commit.head:
                    raise RollbackError(f"event {mark.version} of window {self.id!r} is not the one checkpointed")
            if mark and mark.version > self.state.version:
                raise RollbackError(
                    f"the log covers {mark.version} events of window {self.id!r} but the ledger holds "
                    f"{self.state.version}: restore the missing events"
                )
        except ProvenanceError:
            self._reset()
            raise
        self.loaded, self.anchored, self.format = True, mark.version if mark else self.anchored, self.state.format

    def read(self, look: Callable[["Aggregate"], T]) -> T:
        """Looks at the current state, and again if another process erased text in the meantime."""
        self.refresh()
        while True:
            try:
                return look(self)
            except MissingEvidenceError:
                if not self._moved_on():
                    raise

    def _moved_on(self) -> bool:
        version = self.state.version
        self.refresh()
        return self.state.version > version

    def write(self, call: Call, command: Command, needs_plugins: bool) -> Outcome:
        """Runs a command and commits its events. If another writer came first, it catches up and decides again."""
        deadline, pause = None, 0.0005
        if not self.loaded:
            self.refresh()
        while True:
            try:
                tag, earlier = (None, None) if call.key is None else self._look_up(call)
                if earlier:
                    is_orphan = not self._wrote and self.anchored < earlier[-1].version
                    return Outcome(earlier, is_retry=True, orphan=self._leaf() if is_orphan else None)
                if needs_plugins:
                    self.plugins.require(self.state.policy)
                outcome = self._attempt(call, command, tag)
                if outcome.records or not self._moved_on():
                    return outcome
            except ConflictError:
                deadline = deadline or time.monotonic() + _CONFLICT_SECONDS
                time.sleep(random.uniform(0, pause))
                pause = min(2 * pause, 0.02)
                if not self._moved_on():
                    raise CorruptLedgerError(f"window {self.id!r} has evidence beyond its last event") from None
                if time.monotonic() > deadline:
                    raise
            except StoreError:
                # The commit may have gone through, so deciding again could store it twice.
                raise
            except ProvenanceError:
                # The refusal may rest on a state that another writer has since moved on from.
                if not self._moved_on():
                    raise

    def _look_up(self, call: Call) -> tuple[str, list[Record] | None]:
        """The tag that a keyed call goes by, and its records if it was made before."""
        rule = Idempotency(self.store, self.id, self.texts, call)
        for tag in rule.tags():
            if tag not in self.state.keys:
                return tag, None
            records = self.commit_at(self.state.keys[tag])
            if rule.is_retry_of(records[0].stamp.key or "", [record.event for record in records]):
                return tag, records
        raise InputError("this idempotency key was used for another call, or with other messages or arguments")

    def rehearse(self, command: Callable[["Aggregate"], Generator[Event, None, T]]) -> T:
        """What a command returns. Nothing of it is stored or stays in memory."""
        result = self._apply(command)[1]
        self._roll_back()
        return cast(T, result)

    def _apply(self, command: Command) -> tuple[list[Event], object]:
        """Begins a change of the state, and gives a command's events and what it returned."""
        state, events = self.state, list[Event]()
        if state.version:
            self.reader.text_index.catch_up()
        self.stored_version = state.version
        state.begin()
        try:
            decision = iter(command(self))
            while True:
                try:
                    event = next(decision)
                except StopIteration as end:
                    return events, end.value
                events.append(event)
                apply(state, event)
        except ProvenanceError:
            self._roll_back()
            raise

    def _roll_back(self) -> None:
        self.texts.settle(committed=False)
        self.state.rollback()

    def _attempt(self, call: Call, command: Command, tag: str | None) -> Outcome:
        state, version = self.state, self.state.version
        events, instead = self._apply(command)
        if state.stored_format < 2 and any(map(_tells_of_words, events)):
            self._roll_back()
            events, instead = self._apply(partial(_in_format_2, command))
        if instead is not None or not events:
            self._roll_back()
            return Outcome(instead=instead)
        kinds = set(map(type, events))
        # A refused turn leaves its key free for the retry.
        tag = None if TurnRefused in kinds else tag
        try:
            evidence = {piece: data for piece, data in self.texts.pending.items() if piece < state.pieces}
            key = tag and Idempotency(self.store, self.id, self.texts, call).stamped(tag, events, evidence)
            stamp = Stamp(at=now(), actor=call.actor, key=key)
            if self._wrote and not self.store.checkpointer.is_pending(self.stream):
                self.anchored = version
            destroy = list(state.destroyed) if Erased in kinds else None
            after = Leaf(salted_id(state.salt, self.stream), version, self.head)
            self.head = self.store.commit(self.id, after, events, stamp, evidence, destroy)
        except ProvenanceError:
            self._roll_back()
            raise
        self._wrote = True
        self.texts.settle(committed=True)
        state.commit()
        if tag:
            state.keys[tag] = version + 1
        if not kinds.isdisjoint(_CHANGE_TEXT):
            self._forget_text()
        return Outcome([Record(self.id, number, event, stamp) for number, event in enumerate(events, version + 1)])

    def _leaf(self) -> Leaf:
        return Leaf(salted_id(self.state.salt, self.stream), self.state.version, self.head)

    @property
    def unanchored_tokens(self) -> int:
        """What prunes have removed since the last checkpoint that covers this window."""
        covered = self._wrote and not self.store.checkpointer.is_pending(self.stream)
        return 0 if covered else self.state.removed_after(self.anchored)

    def records(self) -> list[Record]:
        """Every event, read from the store and authenticated."""
        stored = self.store.read(self.stream, 0, self.store.genesis(self.stream), self.state.version)
        return [record for commit in list(stored) for record in records_of(self.id, commit)]

    def commit_at(self, version: int) -> list[Record]:
        """The records from a version to the end of its commit."""
        return records_of(self.id, next(commits(self.store.database.rows(self.stream, version - 1), b"", version - 1)))

    def view(self, turn: int) -> View:
        return self.views.view(self.turn(turn))

    def turn(self, number: int) -> Turn:
        last = self.state.last_turn
        return last if last and last.number == number else self.past.turn(number)

    def _open_snapshot(self) -> None:
        try:
            if saved := self.snapshots.open():
                self._reset(saved.state, saved.head)
                saved.load_index(self.reader.text_index)
        except (ProvenanceError, LookupError, ValueError, TypeError) as error:
            logger.info("the snapshot of window %r is ignored: %s", self.id, type(error).__name__)
            self._reset()

    def leave_memory(self) -> None:
        """Saves a snapshot if one would repay itself. It is only a cache, so a lack of memory stops nothing."""
        with suppress(MemoryError):
            self.locked(lambda: self.snapshot_if_due(closing=True))

    def snapshot_if_due(self, closing: bool = False) -> None:
        unsaved = self._reader.text_index.unsaved_bytes if self._reader else 0
        if self._wrote and self.snapshots.is_due(self.state.version, unsaved, closing):
            self.snapshots.save(self.head, self.state, self.reader.text_index)


def _tells_of_words(event: Event) -> bool:
    """Whether it has the terms and hits that format 1 records with its scores."""
    passes = event.denominator.passes if isinstance(event, Pruned | Recalled | TurnRefused) else ()
    return any(match.hits for each in passes for match in each.matches)


def _in_format_2(command: Command, aggregate: Aggregate) -> Generator[Event, None, object]:
    yield from declare_format(aggregate.state)
    return (yield from cast(Generator[Event, None, object], command(aggregate)))
