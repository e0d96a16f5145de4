"""A ledger in one SQLite file, through the `eventsourcing` recorder."""

import hashlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteAggregateRecorder, SQLiteDatastore

from provenance_es.errors import ConflictError, CorruptLedgerError, InputError, NotFoundError, StoreError
from provenance_es.record.chain import Row
from provenance_es.record.streams import EVENTS, EVIDENCE
from provenance_es.store import stale_log
from provenance_es.store.database import PAGE, Database, Mode
from provenance_es.store.files import make_folder
from provenance_es.store.locks import OPENING_FILES, Connection
from provenance_es.store.pages import FilePages, Pages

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
_WRITING = "PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 256"
# On macOS only a full sync empties the drive's cache. A reader needs it too: the last to close moves the log.
_DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
# A vacancy is left out, unless its place is taken.
_INSERT = """
INSERT INTO stored_events SELECT ?1, ?2, ?3, ?4
WHERE ?3 != '' OR EXISTS (SELECT 1 FROM streams JOIN entries ON stream = id WHERE name = ?1 AND version = ?2)
"""
_ALL = "SELECT name, version, topic, state FROM entries CROSS JOIN streams ON stream = id ORDER BY entries.rowid"
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
_IN_STREAM = "FROM entries WHERE stream = (SELECT id FROM streams WHERE name = ?)"
_RANGE = f"SELECT version, topic, state {_IN_STREAM} AND version > ? AND version <= ? ORDER BY version"
_OLDEST, _NEWEST = f"{_RANGE} LIMIT ?", f"{_RANGE} DESC LIMIT ?"
_STREAMS = (
    "SELECT name FROM streams WHERE name {} ? AND EXISTS (SELECT 1 FROM entries WHERE stream = id) "
    "ORDER BY name LIMIT ?"
)
# Rows are numbered in the order of their commits. Only evidence is ever deleted, so no later row takes these numbers.
_EVENT_ROWS = f"FROM entries CROSS JOIN streams ON stream = id WHERE substr(name, 1, {len(EVENTS)}) = '{EVENTS}'"
_LAST_EVENT = f"SELECT entries.rowid, state {_EVENT_ROWS} AND entries.rowid <= ? ORDER BY entries.rowid DESC LIMIT 1"
_CHANGED = f"SELECT DISTINCT name {_EVENT_ROWS} AND entries.rowid > ?"
_OPEN: "weakref.WeakSet[_Datastore]" = weakref.WeakSet()
_OPENING = threading.RLock()


def _waiting(call: Callable[..., T], *arguments: Any) -> T:
    """Repeats a call while another connection holds the lock that it needs."""
    deadline = 0.0
    while True:
        try:
            return call(*arguments)
        except (sqlite3.OperationalError, BlockingIOError) as error:
            deadline = deadline or time.monotonic() + WAIT_SECONDS
            busy = isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            if not busy or time.monotonic() > deadline:
                raise
        time.sleep(0.001)


def _translated(error: sqlite3.Error | OSError, path: Path) -> Exception:
    code = getattr(error, "sqlite_errorcode", None)
    if isinstance(error, OSError):
        return StoreError(f"{path}: {'database is locked' if isinstance(error, BlockingIOError) else error.strerror}")
    if isinstance(error, sqlite3.IntegrityError):
        return ConflictError("another writer came first")
    if code == sqlite3.SQLITE_NOTADB:
        return InputError(f"{path} is not a ledger")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, None):
        return CorruptLedgerError(f"{path} is damaged: {error}")
    return StoreError(f"{path}: {error}")


def write_file(path: Path, rows: Iterable[tuple[str, Row]], name: Path) -> None:
    """Fills an empty file, which errors call `name`. It has no write-ahead log, and is the caller's to sync."""
    try:
        with closing(sqlite3.connect(path.absolute())) as connection, connection:
            connection.executescript(f"PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; {_SCHEMA}")
            statement = "INSERT INTO stored_events VALUES (?, ?, ?, ?)"
            connection.executemany(statement, ((stream, *row) for stream, row in rows))
    except sqlite3.Error as error:
        raise StoreError(f"cannot write {name}: {error}") from error


class _Datastore(SQLiteDatastore):
    """One connection under one lock, in place of the library's pool, which cannot set pragmas or read only."""

    def __init__(self, path: Path, mode: Mode) -> None:
        self.originator_id_type = "text"
        self.path, self.mode = path, mode
        self.lock = threading.RLock()
        self.closed = False
        self._connection: Connection | None = None
        with _OPENING:
            _OPEN.add(self)

    def _access(self, path: Path) -> str:
        """Reading in WAL mode makes two files beside the ledger, which only a connection that may write removes."""
        if stale_log.is_stale(path):
            if self.mode == "read":
                return "immutable=1"
            stale_log.set_aside(path)
        if self.mode != "read":
            return "mode=rw"
        try:
            # Such a connection would also move a crashed writer's commits from the log into the file.
            return "mode=ro" if stale_log.log_of(path).stat().st_size else "mode=rw"
        except FileNotFoundError:
            return "mode=rw" if os.access(path.parent, os.W_OK) else "immutable=1"

    def _connect(self) -> Connection:
        path = self.path.resolve()
        with OPENING_FILES:
            access = self._access(path)
            uri = f"{path.as_uri()}?{access}"
            connection = Connection(uri, timeout=_TRY_SECONDS, uri=True, check_same_thread=False, isolation_level=None)
            try:
                self._prepare(connection)
                if access != "immutable=1":
                    connection.guard(path)
            except BaseException:
                connection.close()
                raise
        return connection

    def _prepare(self, connection: Connection) -> None:
        tables = {name for (name,) in connection.execute(_TABLES)}
        if not tables >= {"streams", "entries"} and (tables or self.mode != "create"):
            raise InputError(f"{self.path} is not a ledger")
        connection.executescript(_DURABLE)
        if self.mode == "read":
            connection.execute("PRAGMA query_only = ON")
        else:
            connection.executescript(_WRITING if "snapshots" in tables else f"{_WRITING}; {_SCHEMA}")
            # A file that has only now been given a log opens it on the next read.
            connection.execute(_TABLES).fetchall()

    def connection(self) -> Connection:
        if self.closed:
            raise StoreError("the ledger is closed")
        if self._connection is None:
            self._connection = _waiting(self._connect)
        return self._connection

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        with self.lock:
            try:
                return _waiting(self.connection().execute, statement, parameters).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise _translated(error, self.path) from error

    def scan(self, statement: str) -> Generator[Any, None, None]:
        """The rows of one statement, however many. Other threads wait until the last."""
        with self.lock:
            try:
                with closing(_waiting(self.connection().execute, statement)) as cursor:
                    yield from cursor
            except (sqlite3.Error, OSError) as error:
                raise _translated(error, self.path) from error

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[Any]:
        with self.lock:
            try:
                connection = self.connection()
                try:
                    yield _waiting(connection.begin)
                    connection.execute("COMMIT")
                finally:
                    connection.end()
            except (sqlite3.Error, OSError) as error:
                raise _translated(error, self.path) from error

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
    OPENING_FILES.acquire()


def _after_fork() -> None:
    OPENING_FILES.release()
    while _FORKING:
        _FORKING.pop().lock.release()
    _OPENING.release()


if os.name == "posix":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _create(path: Path) -> None:
    try:
        if not path.exists():
            make_folder(path.parent)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except OSError as error:
        raise InputError(f"cannot create a ledger at {path}: {error.strerror}") from None


class SQLite(Database):
    shared = True

    def __init__(self, location: str, mode: Mode) -> None:
        path = Path(location).absolute()
        if location in ("", ":memory:") or path.is_dir():
            raise InputError(f"a ledger is a file, and {location!r} is not the name of one")
        with _OPENING, OPENING_FILES:
            if mode == "create":
                _create(path)
        if not path.exists():
            raise NotFoundError(f"there is no ledger at {location}")
        self.location = str(path)
        self._datastore = _Datastore(path, mode)
        self._recorder = SQLiteAggregateRecorder(self._datastore)
        self._recorder.insert_events_statement = _INSERT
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

    def all_rows(self) -> Generator[tuple[str, Row], None, None]:
        with closing(self._datastore.scan(_ALL)) as rows:
            for stream, *row in rows:
                yield stream, Row(*row)

    def erase(self, rows: Sequence[tuple[str, Row]], window: str, evidence: Sequence[int]) -> None:
        with self._datastore.transaction(commit=True) as cursor:
            cursor.executemany(_INSERT, [(stream, *row) for stream, row in rows])
            cursor.executemany(
                f"DELETE {_IN_STREAM} AND version = ?", [(EVIDENCE + window, version) for version in evidence]
            )
            cursor.execute("DELETE FROM snapshots WHERE window = ?", (window,))
        self._empty_log("the erasure is recorded, but a reader keeps old pages in the log: erase again")

    def replace(self, stream: str, rows: Sequence[Row]) -> None:
        with self._datastore.transaction(commit=True) as cursor:
            statement = (
                f"UPDATE entries SET topic = ?, state = ? WHERE rowid = (SELECT rowid {_IN_STREAM} AND version = ?)"
            )
            cursor.executemany(statement, [(name, data, stream, version) for version, name, data in rows])

    def drop_snapshots(self, but: str) -> None:
        with self._datastore.transaction(commit=True) as cursor:
            cursor.execute("DELETE FROM snapshots WHERE topic != ?", (but,))
        self._empty_log("a reader keeps old pages in the log, so the old keys are not retired yet: rekey again")

    def _empty_log(self, failure: str) -> None:
        """Deleted rows are overwritten, but their old pages stay in the write-ahead log until it is emptied."""
        deadline = time.monotonic() + WAIT_SECONDS
        while self._datastore.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > deadline:
                raise StoreError(failure)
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

    def changed(self, cursor: str | None) -> tuple[str | None, list[str] | None]:
        newest = self._cursor(2**62)
        number = int(cursor.partition(" ")[0]) if cursor else 0
        if cursor is None or (cursor != newest and cursor != self._cursor(number)):
            return newest, None
        return newest, [name.removeprefix(EVENTS) for (name,) in self._datastore.query(_CHANGED, number)]

    def _cursor(self, upto: int) -> str:
        """It holds the row's hash, since a restore or a VACUUM gives the same number to another row."""
        rows = self._datastore.query(_LAST_EVENT, upto)
        return f"{rows[0][0]} {hashlib.sha256(repr(rows[0][1]).encode()).hexdigest()}" if rows else "0"

    def pages(self) -> Pages:
        return FilePages(Path(f"{self._datastore.path.resolve()}.catalogue"))

    def changes(self) -> object:
        """Differs from what it was whenever another connection has committed since."""
        return self._datastore.connection(), self._datastore.query("PRAGMA data_version")

    def close(self) -> None:
        self._datastore.close()
