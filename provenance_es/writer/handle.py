"""What every call of a window goes through: lock, decide, commit, anchor, notify."""

import logging
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from provenance_es import jsontext, limits
from provenance_es.domain import events as ev
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError, StoreError
from provenance_es.evidence.plugins import Plugins
from provenance_es.store.store import Store
from provenance_es.writer.aggregate import Aggregate, Record

logger = logging.getLogger("provenance_es")
T = TypeVar("T")
E = TypeVar("E", bound=ev.Event)
Command = Callable[[Aggregate], Iterable[ev.Event]]
Listener = Callable[[Record], object]
REUSED_KEY = "this idempotency key was used for a call with other arguments"
_ANCHORED_AT_ONCE = (ev.Escalated, ev.Resolved, ev.Amended, ev.Erased, ev.HoldSet)
# These neither count nor score, so an operator can make them without the user's plugins.
_ADMINISTRATIVE = (ev.Opened, ev.Released, ev.Resolved, ev.Drafted, ev.Amended, ev.HoldSet, ev.Erased)
_ALL: "weakref.WeakSet[Windows]" = weakref.WeakSet()


class Windows:
    """The windows of one ledger that are in memory, the least recently used first."""

    def __init__(self, store: Store, plugins: Plugins, listeners: Sequence[Listener], most: int) -> None:
        self.store, self.plugins, self.listeners, self._most = store, plugins, listeners, most
        self.closed = False
        self._lock = threading.Lock()
        self._open: OrderedDict[str, Aggregate] = OrderedDict()
        _ALL.add(self)

    def after_fork(self) -> None:
        """Another thread may have been in the middle of a call, so the child starts with nothing in memory."""
        self._lock, self._open = threading.Lock(), OrderedDict()
        self.store.after_fork()

    def __getitem__(self, window: str) -> Aggregate:
        with self._lock:
            if self.closed:
                raise StoreError("the ledger is closed")
            if window in self._open:
                self._open.move_to_end(window)
                return self._open[window]
            aggregate = self._open[window] = Aggregate(self.store, window, self.plugins)
            evicted = self._open.popitem(last=False)[1] if len(self._open) > self._most else None
        if evicted and evicted.lock.acquire(blocking=False):
            try:
                evicted.snapshot_if_due(closing=True)
            finally:
                evicted.lock.release()
        return aggregate

    def close(self) -> None:
        with self._lock:
            self.closed, aggregates, self._open = True, list(self._open.values()), OrderedDict()
        for aggregate in aggregates:
            with aggregate.lock:
                aggregate.snapshot_if_due(closing=True)
        self.store.close()


def _in_child() -> None:
    for windows in _ALL:
        windows.after_fork()


if os.name == "posix":
    os.register_at_fork(after_in_child=_in_child)


def required(kind: type[T], records: Iterable[Record]) -> T:
    return next(record.event for record in records if isinstance(record.event, kind))


def stated(what: str, text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{what} must be given, as text")
    jsontext.encode(text)
    return text


class Handle:
    """A window by its id. It holds no state, so any number of threads can share one."""

    def __init__(self, windows: Windows, window: str) -> None:
        self._windows, self.id = windows, window

    def __repr__(self) -> str:
        return f"<Window {self.id!r}>"

    def _read(self, look: Callable[[Aggregate], T]) -> T:
        aggregate = self._windows[self.id]
        with aggregate.lock:
            return aggregate.read(lambda: look(aggregate))

    def _write(
        self,
        command: Command,
        actor: str | None,
        key: str | None,
        expect: type[ev.Event] | tuple[type[ev.Event], ...],
        then: Callable[[Aggregate, list[Record], bool], None] | None = None,
    ) -> list[Record]:
        """A key that was used before gives that call's records, which must hold an event that is `expect`ed."""
        windows, aggregate = self._windows, self._windows[self.id]
        store = windows.store
        if actor is not None:
            limits.check_name("an actor", actor)
        tag = None if key is None else store.keys.tag(jsontext.utf8(f"{self.id}\n{stated('a key', key)}"))

        def checked() -> Iterable[ev.Event]:
            if expect not in _ADMINISTRATIVE:
                windows.plugins.require(aggregate.state.policy)
            return command(aggregate)

        with aggregate.lock:
            records, wrote = aggregate.write(checked, actor, tag)
            if not wrote and not any(isinstance(record.event, expect) for record in records):
                raise InputError("this idempotency key was used for another kind of call")
            if then:
                then(aggregate, records, wrote)
            aggregate.snapshot_if_due()
            budget = aggregate.state.policy.provenance
            overdrawn = aggregate.unanchored_tokens > budget.unanchored
        door = wrote and any(_is_door(record.event) for record in records)
        try:
            if overdrawn and budget.on_excess == "halt":
                store.checkpoint(also=aggregate.stream)
            elif door or overdrawn or store.checkpoint_due:
                store.checkpoint_or_warn()
        finally:
            for record in records if wrote else ():
                self._announce(record)
        return records

    def _once(
        self, command: Command, actor: str | None, key: str | None, kind: type[E], same: Callable[[E], bool]
    ) -> list[Record]:
        """Writes, and refuses a key that was used to ask for something else."""
        records = self._write(command, actor, key, kind)
        if not all(same(record.event) for record in records if isinstance(record.event, kind)):
            raise InputError(REUSED_KEY)
        return records

    def _announce(self, record: Record) -> None:
        level = logging.INFO if isinstance(record.event, ev.Escalated | ev.TurnRefused) else logging.DEBUG
        logger.log(level, "window %r, event %d: %s", self.id, record.version, record.event.name)
        for listener in self._windows.listeners:
            try:
                listener(record)
            except Exception:
                logger.exception("a listener failed on event %d of window %r", record.version, self.id)

    @property
    def policy(self) -> Policy:
        return self._read(lambda aggregate: aggregate.state.policy)

    @property
    def format(self) -> str:
        aggregate = self._windows[self.id]
        with aggregate.lock:
            return aggregate.state.format or aggregate.read(lambda: aggregate.state.format)

    def records(self) -> list[Record]:
        """Every event of the window, oldest first."""
        return self._read(Aggregate.records)


def _is_door(event: ev.Event) -> bool:
    if isinstance(event, ev.Pruned):
        return bool(event.doors)
    return bool(event.violations) if isinstance(event, ev.Observed) else isinstance(event, _ANCHORED_AT_ONCE)
