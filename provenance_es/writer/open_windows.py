"""The windows of one ledger that are in memory."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence

from provenance_es.errors import StoreError
from provenance_es.evidence.plugins import Plugins
from provenance_es.store.store import Store
from provenance_es.writer.aggregate import Aggregate, Record

Listener = Callable[[Record], object]
_ALL: "weakref.WeakSet[OpenWindows]" = weakref.WeakSet()


class OpenWindows:
    """Holds at most `most` windows. The one that was used longest ago leaves first."""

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
                evicted.leave_memory()
            finally:
                evicted.lock.release()
        return aggregate

    def close(self) -> None:
        with self._lock:
            self.closed, aggregates, self._open = True, list(self._open.values()), OrderedDict()
        try:
            for aggregate in aggregates:
                aggregate.leave_memory()
        finally:
            self.store.close()


def _in_child() -> None:
    for windows in _ALL:
        windows.after_fork()


if os.name == "posix":
    os.register_at_fork(after_in_child=_in_child)
