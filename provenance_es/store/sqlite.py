"""A ledger in one SQLite file, through the `eventsourcing` recorder."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteAggregateRecorder, SQLiteDatastore

from provenance_es.errors import ConflictError, CorruptLedgerError, InputError, NotFoundError, StoreError
from provenance_es.record.chain import Row
from provenance_es.record.streams import EVENTS, EVIDENCE
from provenance_es.store.database import PAGE, Database, Mode

T = TypeVar("T")
WAIT_SECONDS = 60.0
# SQLite's own wait backs off, so whoever has waited longest tries least. It is kept short, and repeated.
_TRY_SECONDS = 0.003
# The recorder's own table repeats a stream's name in every row, and is WITHOUT ROWID, where a row of 1 KB takes a
# page of 4 KB. So it is a view here. ROLLBACK spares each statement a journal of its own.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS streams (id INTEGER PRIMARY KEY, name TEXT UNIQUE ON CONFLICT ROLLBACK);
CREATE TABLE IF NOT EXISTS entries (
    stream INTEGER, version INTEGER, topic TEXT, state BLOB, UNIQUE (stream, version) ON CONFLICT ROLLBACK
);
CREATE TABLE IF NOT EXISTS snapshots (window TEXT PRIMARY KEY, version INTEGER, topic TEXT, state BLOB);
CREATE VIEW IF NOT EXISTS stored_events (originator_id, originator_version, topic, state)
    AS SELECT name, version, topic, state FROM streams JOIN entries ON stream = id;
CREATE TRIGGER IF NOT EXISTS store_event INSTEAD OF INSERT ON stored_events BEGIN
    INSERT INTO streams (name) VALUES (new.originator_id) ON CONFLICT DO NOTHING;
    INSERT INTO entries
    VALUES ((SELECT id FROM streams WHERE name = new.originator_id), new.originator_version, new.topic, new.state);
END;
COMMIT
"""
# A short write-ahead log is soon reused, and syncing a file that has not grown is cheaper.
_WRITING = (
    "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 256"
)
_IN_STREAM = "FROM entries WHERE stream = (SELECT id FROM streams WHERE name = ?)"
_RANGE = f"SELECT version, topic, state {_IN_STREAM} AND version > ? AND version <= ? ORDER BY version"
_OLDEST, _NEWEST = f"{_RANGE} LIMIT ?", f"{_RANGE} DESC LIMIT ?"
_STREAMS = (
    "SELECT name FROM streams WHERE name {} ? AND EXISTS (SELECT 1 FROM entries WHERE stream = id) "
    "ORDER BY name LIMIT ?"
)
_OPEN: "weakref.WeakSet[_Datastore]" = weakref.WeakSet()
_OPENING = threading.RLock()


def _waiting(call: Callable[..., T], *arguments: Any) -> T:
    """Repeats a call while another connection holds the lock that it needs."""
    deadline = 0.0
    while True:
        try:
            return call(*arguments)
        except sqlite3.OperationalError as error:
            deadline = deadline or time.monotonic() + WAIT_SECONDS
            if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.001)


class _Datastore(SQLiteDatastore):
    """One connection under one lock, in place of the library's pool, which cannot set pragmas or read only."""

    def __init__(self, path: Path, mode: Mode) -> None:
        self.originator_id_type = "text"
        self.path, self.mode = path, mode
        self.lock = threading.RLock()
        self.closed = False
        self._connection: sqlite3.Connection | None = None
        with _OPENING:
            _OPEN.add(self)

    def _access(self) -> str:
        """Reading in WAL mode makes two files beside the ledger, which only a connection that may write removes."""
        if self.mode != "read":
            return "mode=rw"
        log = Path(f"{self.path.resolve()}-wal")
        try:
            # Such a connection would also move a crashed writer's commits from the log into the file.
            return "mode=ro" if log.stat().st_size else "mode=rw"
        except FileNotFoundError:
            return "mode=rw" if os.access(log.parent, os.W_OK) else "immutable=1"

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?{self._access()}"
        connection = sqlite3.connect(uri, timeout=_TRY_SECONDS, uri=True, check_same_thread=False, isolation_level=None)
        try:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if not tables >= {"streams", "entries"} and (tables or self.mode != "create"):
                raise InputError(f"{self.path} is not a ledger")
            if self.mode == "read":
                connection.execute("PRAGMA query_only = ON")
            else:
                connection.executescript(_WRITING if "snapshots" in tables else f"{_WRITING}; {_SCHEMA}")
        except BaseException:
            connection.close()
            raise
        return connection

    def connection(self) -> sqlite3.Connection:
        if self.closed:
            raise StoreError("the ledger is closed")
        if self._connection is None:
            self._connection = _waiting(self._connect)
        return self._connection

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        with self.lock:
            try:
                return _waiting(self.connection().execute, statement, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._translated(error) from error

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[Any]:
        with self.lock:
            try:
                connection = self.connection()
                try:
                    yield _waiting(connection.execute, "BEGIN IMMEDIATE")
                    connection.execute("COMMIT")
                finally:
                    if connection.in_transaction:
                        connection.rollback()
            except sqlite3.Error as error:
                raise self._translated(error) from error

    def _translated(self, error: sqlite3.Error) -> Exception:
        code = getattr(error, "sqlite_errorcode", None)
        if isinstance(error, sqlite3.IntegrityError):
            return ConflictError("another writer came first")
        if code == sqlite3.SQLITE_NOTADB:
            return InputError(f"{self.path} is not a ledger")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, None):
            return CorruptLedgerError(f"{self.path} is damaged: {error}")
        return StoreError(f"{self.path}: {error}")

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def close(self) -> None:
        with self.lock:
            self.disconnect()
            self.closed = True


_FORKING: list[_Datastore] = []


def _before_fork() -> None:
    """A connection that crosses a fork loses writes, so none does: each process opens its own afterwards."""
    _OPENING.acquire()
    for datastore in list(_OPEN):
        datastore.lock.acquire()
        _FORKING.append(datastore)
        datastore.disconnect()


def _after_fork() -> None:
    while _FORKING:
        _FORKING.pop().lock.release()
    _OPENING.release()


if os.name == "posix":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _create(path: Path) -> None:
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError as error:
        raise InputError(f"cannot create a ledger at {path}: {error.strerror}") from None


class SQLite(Database):
    def __init__(self, location: str, mode: Mode) -> None:
        path = Path(location).absolute()
        if location in ("", ":memory:") or path.is_dir():
            raise InputError(f"a ledger is a file, and {location!r} is not the name of one")
        # Closing any descriptor of a file drops the process's locks on it, so no thread connects meanwhile.
        with _OPENING:
            if mode == "create":
                _create(path)
        if not path.exists():
            raise NotFoundError(f"there is no ledger at {location}")
        self.location = str(path)
        self._datastore = _Datastore(path, mode)
        self._recorder = SQLiteAggregateRecorder(self._datastore)
        self._datastore.query("SELECT 1")

    def insert(self, rows: Sequence[tuple[str, Row]]) -> None:
        self._recorder.insert_events([StoredEvent(stream, *row) for stream, row in rows])

    def select(
        self, stream: str, after: int = 0, limit: int = PAGE, upto: int | None = None, newest: bool = False
    ) -> list[Row]:
        statement = _NEWEST if newest else _OLDEST
        rows = self._datastore.query(statement, stream, after, 2**62 if upto is None else upto, limit)
        # SQLite takes a value of any type in any column.
        for version, name, data in rows:
            if type(version) is not int or type(name) is not str or type(data) is not bytes:
                raise CorruptLedgerError("a row holds a value of the wrong type")
        return [tuple.__new__(Row, row) for row in rows]

    def streams(self) -> Iterator[str]:
        page = self._datastore.query(_STREAMS.format(">="), "", PAGE)
        while page:
            yield from (str(name) for (name,) in page)
            page = self._datastore.query(_STREAMS.format(">"), page[-1][0], PAGE)

    def erase(self, rows: Sequence[tuple[str, Row]], window: str, evidence: Sequence[int]) -> None:
        with self._datastore.transaction(commit=True) as cursor:
            cursor.executemany(self._recorder.insert_events_statement, [(stream, *row) for stream, row in rows])
            cursor.executemany(
                f"DELETE {_IN_STREAM} AND version = ?", [(EVIDENCE + window, version) for version in evidence]
            )
            cursor.execute("DELETE FROM snapshots WHERE window = ?", (window,))
        # Deleted rows are overwritten, but their old pages stay in the write-ahead log until it is emptied.
        deadline = time.monotonic() + WAIT_SECONDS
        while self._datastore.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                raise StoreError("the erasure is recorded, but a reader keeps old pages in the log: erase again")
            time.sleep(0.005)

    def snapshot(self, window: str) -> Row | None:
        rows = self._datastore.query("SELECT version, topic, state FROM snapshots WHERE window = ?", window)
        return Row(*rows[0]) if rows else None

    def put_snapshot(self, window: str, row: Row) -> None:
        with self._datastore.transaction(commit=True) as cursor:
            cursor.execute(
                f"INSERT OR REPLACE INTO snapshots SELECT ?, ?, ?, ? WHERE (SELECT max(version) {_IN_STREAM}) = ?",
                (window, *row, EVENTS + window, row.version),
            )

    def changes(self) -> object:
        """Differs from what it was whenever another connection has committed since."""
        return self._datastore.connection(), self._datastore.query("PRAGMA data_version")

    def close(self) -> None:
        self._datastore.close()
