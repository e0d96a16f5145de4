"""Locks on a SQLite ledger's files that last when the program reads or copies those files.

SQLite's own are POSIX locks, which a process loses when it closes any descriptor of the file, as `shutil.copy` does.
Another process then takes itself for the last user, and deletes the write-ahead log under a live writer. The locks
here belong to an open file, and so outlast that. On Windows SQLite's own do too.
"""

import os
import sqlite3
import struct
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

# The bytes that a connection keeps locked while it is open, as start and length (sqlite.org/walformat.html).
_IN_DATABASE, _IN_INDEX = (2**30 + 2, 510), (128, 1)
# No thread opens or closes a ledger's files while another does, since that drops the other's POSIX locks.
OPENING_FILES = threading.RLock()
_PRESENT: "dict[tuple[int, int], _Presence]" = {}


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _lock(descriptor: int, span: tuple[int, int], shared: bool) -> None:
    """Takes a shared lock on some bytes of an open file or gives it up, where the system has such locks."""
    if sys.platform != "win32" and (command := getattr(fcntl, "F_OFD_SETLK", None)):
        kind = fcntl.F_RDLCK if shared else fcntl.F_UNLCK
        darwin = sys.platform == "darwin"
        request = struct.pack("qqihh", *span, 0, kind, 0) if darwin else struct.pack("hhqqi4x", kind, 0, *span, 0)
        with suppress(OSError):
            fcntl.fcntl(descriptor, command, request)


class _Presence:
    """Shows other processes that this one has a ledger open. All of its connections share one."""

    def __init__(self, path: Path) -> None:
        self.connections: set[int] = set()
        self._spans: dict[int, tuple[int, int]] = {}
        with ExitStack() as files:
            for name, span in ((path, _IN_DATABASE), (f"{path}-shm", _IN_INDEX)):
                self._spans[files.enter_context(open(name, "rb", buffering=0)).fileno()] = span
            self.files = files.pop_all()

    def show(self, present: bool) -> None:
        for descriptor, span in self._spans.items():
            _lock(descriptor, span, present)


class Connection(sqlite3.Connection):
    """A connection that repeats SQLite's locks, once `guard` has been called."""

    _ledger: tuple[int, int] | None = None
    _log: int | None = None

    def guard(self, path: Path) -> None:
        """Call it after a first read, which makes the log and its index. A file without them needs no guard."""
        with OPENING_FILES, suppress(FileNotFoundError):
            ledger = _identity(path)
            presence = _PRESENT[ledger] = _PRESENT.get(ledger) or _Presence(path)
            self._ledger = ledger
            presence.connections.add(id(self))
            presence.show(True)
            self._log = os.open(f"{path}-wal", os.O_RDONLY)

    def begin(self) -> sqlite3.Cursor:
        """Starts to write. Raises `BlockingIOError`, or SQLite's own error, while another connection writes."""
        if sys.platform != "win32" and self._log is not None:
            fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return self.execute("BEGIN IMMEDIATE")

    def end(self) -> None:
        """Gives up what was not committed, and lets the next writer in."""
        try:
            self.rollback()
        finally:
            if sys.platform != "win32" and self._log is not None:
                fcntl.flock(self._log, fcntl.LOCK_UN)

    def close(self) -> None:
        """The last connection gives up the locks first, or SQLite could not move the log into the file."""
        with OPENING_FILES, ExitStack() as afterwards:
            ledger, log, self._ledger, self._log = self._ledger, self._log, None, None
            if log is not None:
                os.close(log)
            if ledger and (presence := _PRESENT.get(ledger)):
                presence.connections.discard(id(self))
                if not presence.connections:
                    afterwards.push(_PRESENT.pop(ledger).files)
                    presence.show(False)
            super().close()

    def __del__(self) -> None:
        if self._ledger:
            self.close()


def is_open_here(path: Path) -> bool:
    return _identity(path) in _PRESENT


def lock_others_out(descriptor: int) -> None:
    """Lasts until the file is closed. Raises `OSError` if another process has the ledger open.

    Windows needs no lock, since it refuses to move a file that is open.
    """
    if sys.platform != "win32":
        start, length = _IN_DATABASE
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
