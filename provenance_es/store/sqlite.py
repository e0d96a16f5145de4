"""A ledger in one SQLite file, through the `eventsourcing` recorder."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteAggregateRecorder, SQLiteDatastore

from provenance_es.errors import ConflictError, CorruptLedgerError, InputError, NotFoundError, StoreError
from provenance_es.store.chain import Row
from provenance_es.store.database import EVENTS, EVIDENCE, PAGE, Database, Mode

_WAIT_SECONDS = 60
# The recorder's own table is WITHOUT ROWID, where a row of 1 KB takes a page of 4 KB.
_TABLES = {
    "stored_events": "originator_id TEXT NOT NULL, originator_version INTEGER NOT NULL, topic TEXT NOT NULL, "
    "state BLOB NOT NULL, UNIQUE (originator_id, originator_version)",
    "snapshots": "window TEXT PRIMARY KEY, version INTEGER NOT NULL, topic TEXT NOT NULL, state BLOB NOT NULL",
}
_SELECT = (
    "SELECT originator_version, topic, state FROM stored_events WHERE originator_id = ? "
    "AND originator_version > ? AND originator_version <= ? ORDER BY originator_version {} LIMIT ?"
)
_OPEN: "weakref.WeakSet[_Datastore]" = weakref.WeakSet()


class _Datastore(SQLiteDatastore):
    """One connection under one lock, in place of the library's pool, which cannot set pragmas or read only."""

    def __init__(self, path: Path, mode: Mode) -> None:
        self.originator_id_type = "text"
        self.path, self.mode = path, mode
        self.lock = threading.RLock()
        self.closed = False
        self._connection: sqlite3.Connection | None = None
        _OPEN.add(self)

    def _connect(self, options: str) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?{options}"
        connection = sqlite3.connect(uri, _WAIT_SECONDS, uri=True, check_same_thread=False, isolation_level=None)
        try:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if "stored_events" not in tables and (tables or self.mode != "create"):
                raise InputError(f"{self.path} is not a ledger")
            if self.mode != "read":
                _prepare_for_writing(connection, create=not tables >= _TABLES.keys())
        except BaseException:
            connection.close()
            raise
        return connection

    def connection(self) -> sqlite3.Connection:
        if self.closed:
            raise StoreError("the ledger is closed")
        if self._connection is None:
            # Reading in WAL mode needs a shared-memory file, which a read-only folder cannot take.
            frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
            reading = "immutable=1" if frozen else "mode=ro"
            self._connection = self._connect(reading if self.mode == "read" else "mode=rw")
        return self._connection

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        with self.lock:
            try:
                return self.connection().execute(statement, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._translated(error) from error

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[Any]:
        with self.lock:
            try:
                connection = self.connection()
                try:
                    yield connection.execute("BEGIN IMMEDIATE")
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


def _prepare_for_writing(connection: sqlite3.Connection, create: bool) -> None:
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            break
        except sqlite3.OperationalError as error:
            # SQLite does not wait for this lock, which simultaneous first opens compete for.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    if create:
        tables = "".join(f"CREATE TABLE IF NOT EXISTS {name} ({columns});" for name, columns in _TABLES.items())
        connection.executescript(f"BEGIN IMMEDIATE; {tables} COMMIT")


_FORKING: list[_Datastore] = []


def _before_fork() -> None:
    """A connection that crosses a fork loses writes, so none does: each process opens its own afterwards."""
    for datastore in sorted(_OPEN, key=id):
        datastore.lock.acquire()
        _FORKING.append(datastore)
        datastore.disconnect()


def _after_fork() -> None:
    while _FORKING:
        _FORKING.pop().lock.release()


if os.name == "posix":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class SQLite(Database):
    def __init__(self, location: str, mode: Mode) -> None:
        path = Path(location).absolute()
        if location in ("", ":memory:") or path.is_dir():
            raise InputError(f"a ledger is a file, and {location!r} is not the name of one")
        if not path.exists():
            if mode != "create":
                raise NotFoundError(f"there is no ledger at {location}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            except OSError as error:
                raise InputError(f"cannot create a ledger at {location}: {error.strerror}") from None
        self.location = str(path)
        self._datastore = _Datastore(path, mode)
        self._recorder = SQLiteAggregateRecorder(self._datastore)
        self._datastore.query("SELECT 1")

    def insert(self, rows: Sequence[tuple[str, Row]]) -> None:
        self._recorder.insert_events([StoredEvent(stream, *row) for stream, row in rows])

    def select(
        self, stream: str, after: int = 0, limit: int = PAGE, upto: int | None = None, newest: bool = False
    ) -> list[Row]:
        statement = _SELECT.format("DESC" if newest else "ASC")
        rows = self._datastore.query(statement, stream, after, 2**62 if upto is None else upto, limit)
        # SQLite takes a value of any type in any column.
        for version, name, data in rows:
            if type(version) is not int or type(name) is not str or type(data) is not bytes:
                raise CorruptLedgerError("a row holds a value of the wrong type")
        return [tuple.__new__(Row, row) for row in rows]

    def streams(self) -> Iterator[str]:
        name = self._datastore.query("SELECT min(originator_id) FROM stored_events")[0][0]
        while name is not None:
            yield str(name)
            following = "SELECT min(originator_id) FROM stored_events WHERE originator_id > ?"
            name = self._datastore.query(following, name)[0][0]

    def erase(self, rows: Sequence[tuple[str, Row]], window: str, evidence: Sequence[int]) -> None:
        with self._datastore.transaction(commit=True) as cursor:
            cursor.executemany(self._recorder.insert_events_statement, [(stream, *row) for stream, row in rows])
            cursor.executemany(
                "DELETE FROM stored_events WHERE originator_id = ? AND originator_version = ?",
                [(EVIDENCE + window, version) for version in evidence],
            )
            cursor.execute("DELETE FROM snapshots WHERE window = ?", (window,))
        # Deleted rows are overwritten, but their old pages stay in the write-ahead log until it is emptied.
        if self._datastore.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise StoreError("the erasure is recorded, but a reader keeps old pages in the log: erase again")

    def snapshot(self, window: str) -> Row | None:
        rows = self._datastore.query("SELECT version, topic, state FROM snapshots WHERE window = ?", window)
        return Row(*rows[0]) if rows else None

    def put_snapshot(self, window: str, row: Row) -> None:
        with self._datastore.transaction(commit=True) as cursor:
            cursor.execute(
                "INSERT OR REPLACE INTO snapshots SELECT ?, ?, ?, ? WHERE NOT EXISTS "
                "(SELECT 1 FROM stored_events WHERE originator_id = ? AND originator_version > ?)",
                (window, *row, EVENTS + window, row.version),
            )

    def changes(self) -> object:
        """Differs from what it was whenever another connection has committed since."""
        return self._datastore.connection(), self._datastore.query("PRAGMA data_version")

    def close(self) -> None:
        self._datastore.close()
