"""What every call of a window goes through: lock, decide, commit, anchor, notify."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from provenance_es import limits
from provenance_es.domain import events as ev
from provenance_es.writer import tracing
from provenance_es.writer.aggregate import Aggregate, Command, Outcome, Record
from provenance_es.writer.arguments import stated
from provenance_es.writer.idempotency import Call
from provenance_es.writer.open_windows import OpenWindows

logger = logging.getLogger("provenance_es")
T = TypeVar("T")
_ANCHORED_AT_ONCE = {ev.Escalated, ev.Resolved, ev.Amended, ev.Erased, ev.HoldSet}
# These neither count nor score, so an operator can make them without the user's plugins.
_ADMINISTRATIVE = {ev.Opened, ev.Tagged, ev.Released, ev.Resolved, ev.Drafted, ev.Amended, ev.HoldSet, ev.Erased}
_TURNS = {ev.TurnTaken, ev.Observed}


class WindowWriter:
    """Reads and writes one window. It holds no state, so any number of threads can share one."""

    def __init__(self, windows: OpenWindows, window: str) -> None:
        self._windows, self.id = windows, window
        self.store, self.plugins = windows.store, windows.plugins

    @property
    def format(self) -> str:
        """It never changes, so the store is asked only if the window is not in memory."""
        return self._windows[self.id].format or self.read(lambda aggregate: aggregate.state.format)

    @property
    def kept(self) -> dict[type, Any]:
        """Caches of other modules, by their type. They go when the window leaves memory, or text is erased."""
        return self._windows[self.id].kept

    def read(self, look: Callable[[Aggregate], T]) -> T:
        """Looks at the window as the store has it now. `look` must not keep the aggregate."""
        aggregate = self._windows[self.id]
        return aggregate.locked(lambda: aggregate.read(look))

    def write(self, call: Call, command: Command) -> Outcome:
        """Commits the events of a command, unless the call is a retry."""
        return self.write_and_read(call, command, lambda _, outcome: outcome)

    def write_and_read(self, call: Call, command: Command, look: Callable[[Aggregate, Outcome], T]) -> T:
        """Writes, and looks at the window before any other thread can change it."""
        if call.actor is not None:
            limits.check_name("an actor", call.actor)
        if call.key is not None:
            stated("a key", call.key)
        aggregate = self._windows[self.id]
        began = tracing.begin() if call.gives[0] in _TURNS else None

        def work() -> tuple[Outcome, T, bool, bool]:
            outcome = aggregate.write(call, command, needs_plugins=call.gives[0] not in _ADMINISTRATIVE)
            result = look(aggregate, outcome)
            aggregate.snapshot_if_due()
            budget = aggregate.state.policy.provenance
            return outcome, result, aggregate.unanchored_tokens > budget.unanchored, budget.on_excess == "halt"

        outcome, result, overdrawn, halts = aggregate.locked(work)
        written = () if outcome.is_retry else outcome.records
        try:
            if outcome.orphan and self.store.writable:
                self.store.checkpointer.cover({aggregate.stream: outcome.orphan})
            if overdrawn and halts and outcome.instead is None:
                self.store.checkpointer.checkpoint([aggregate.stream])
            elif overdrawn or self.store.checkpointer.due or any(_is_door(record.event) for record in written):
                self.store.checkpointer.checkpoint_or_warn()
        finally:
            if began and written:
                tracing.end(began, written, aggregate.state.policy)
            for record in written:
                self._announce(record)
        return result

    def _announce(self, record: Record) -> None:
        level = logging.INFO if type(record.event) in (ev.Escalated, ev.TurnRefused) else logging.DEBUG
        logger.log(level, "window %r, event %d: %s", self.id, record.version, record.event.name)
        for listener in self._windows.listeners:
            try:
                listener(record)
            except Exception:
                logger.exception("a listener failed on event %d of window %r", record.version, self.id)


def _is_door(event: ev.Event) -> bool:
    """Whether an event cannot be undone, and so is anchored before its call returns."""
    if type(event) is ev.Pruned:
        return bool(event.doors)
    return bool(event.violations) if type(event) is ev.Observed else type(event) in _ANCHORED_AT_ONCE
