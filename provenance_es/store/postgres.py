"""A ledger in PostgreSQL, through the `eventsourcing` aggregate recorder, which takes no lock across windows."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from provenance_es.errors import ConflictError, InputError, NotFoundError, RollbackError, StoreError
from provenance_es.record.chain import Row
from provenance_es.record.streams import EVENTS, LEDGER
from provenance_es.store.connections import Connection, DisconnectedError, Pool
from provenance_es.store.database import PAGE, Database, Mode, Url
from provenance_es.store.pages import Pages
from provenance_es.store.postgres_pages import TablePages

# isort: split
# These come after `connections`, which says what to install if the driver is missing.
from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PgStoredEvent, PostgresAggregateRecorder, PostgresDatastore
from psycopg.postgres import types as builtin_types
from psycopg.sql import SQL
from psycopg.types.composite import CompositeInfo, register_composite

logger = logging.getLogger("provenance_es")
TABLE, ROW_TYPE = "provenance_events", "stored_event_text"
_COLUMN_TYPES = "text", "bigint", "text", "bytea"
_IN_STREAM = "SELECT originator_version, topic, state FROM provenance_events WHERE originator_id = %s"
_SELECT = (
    f"{_IN_STREAM} AND originator_version > %s::bigint AND originator_version <= %s::bigint "
    "ORDER BY originator_version {} LIMIT %s::bigint"
)
# One step through the index for each stream, however many rows it has.
_STREAMS = """
WITH RECURSIVE streams (name) AS (
    SELECT min(originator_id) FROM provenance_events WHERE originator_id {} %s
    UNION ALL
    SELECT (SELECT min(originator_id) FROM provenance_events WHERE originator_id > name)
    FROM streams WHERE name IS NOT NULL
) SELECT name FROM streams WHERE name IS NOT NULL LIMIT %s
"""
# The rows to insert, less any vacancy whose place is free.
_NEW = """
FROM unnest(%b) AS given WHERE topic <> '' OR (
    SELECT true FROM provenance_events
    WHERE originator_id = given.originator_id AND originator_version = given.originator_version
)
"""
# It waits for no row, so it cannot deadlock with an erasure.
_REPLACE = """
WITH free AS (
    SELECT given.* FROM unnest(%b) AS given JOIN provenance_events kept USING (originator_id, originator_version)
    FOR UPDATE OF kept SKIP LOCKED
) UPDATE provenance_events kept SET topic = free.topic, state = free.state FROM free
WHERE (kept.originator_id, kept.originator_version) = (free.originator_id, free.originator_version) RETURNING 1
"""
_MAY_REPLACE = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'provenance_events'::regclass"
_COLUMNS = "originator_id, originator_version, topic, state"
_ALL = f"COPY (SELECT {_COLUMNS} FROM provenance_events ORDER BY 1, 2) TO STDOUT (FORMAT BINARY)"
_LOST = """
SELECT FROM unnest(%b) seen LEFT JOIN provenance_events kept USING (originator_id, originator_version)
WHERE substr(kept.state, length(kept.state) - length(seen.state) + 1) IS DISTINCT FROM seen.state
"""
_MIGRATED = "SELECT FROM pg_attribute WHERE attrelid = 'provenance_events'::regclass AND attname = 'written_by'"
# A cursor is a snapshot: what it could not see has been committed since, in whatever order. A dump is restored under
# other transaction ids, which shows in that of the ledger's first row.
_CHANGED = f"""
SELECT xmin::text, pg_current_snapshot()::text, ARRAY(
    SELECT originator_id FROM provenance_events
    WHERE originator_id ^@ '{EVENTS}' AND written_by IS NOT NULL
    AND written_by >= pg_snapshot_xmin(seen) AND written_by < pg_snapshot_xmax(pg_current_snapshot())
    AND NOT pg_visible_in_snapshot(written_by, seen)
), pg_snapshot_xmax(seen) <= pg_snapshot_xmax(pg_current_snapshot())
FROM provenance_events, CAST(%s::text AS pg_snapshot) AS seen
WHERE originator_id = '{LEDGER}' AND originator_version = 1
"""
# A commit ends in its signature, so that many bytes tell it from any other.
_SIGNATURE, _WINDOWS_SEEN = 64, 4096
_LOCATE = """
SELECT nspname, t.oid, typarray FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_type t ON typnamespace = n.oid AND typname = 'stored_event_text' WHERE c.oid = to_regclass('provenance_events')
"""


def locate(connection: Connection, url: Url) -> tuple[str, CompositeInfo]:
    """The first schema on the connection's search path that has the ledger's tables, and its type of a row."""
    for schema, oid, array_oid in connection.execute(_LOCATE):
        types = [builtin_types[name].oid for name in _COLUMN_TYPES]
        return schema, CompositeInfo(ROW_TYPE, oid, array_oid, field_names=PgStoredEvent._fields, field_types=types)
    raise NotFoundError(
        f"there is no ledger on the search path of {url} that this role may use: run `provenance-es init`"
    )


class _Seen:
    """The newest row that was read or written, in each of the windows last used.

    A failover or a restore can lose commits under a running writer, whose next one would then follow nothing.
    """

    def __init__(self) -> None:
        self._newest: dict[str, tuple[int, bytes]] = {}

    def note(self, stream: str, row: Row) -> None:
        if stream.startswith(EVENTS):
            seen = row.version, row.data[-_SIGNATURE:]
            self._newest[stream] = max(seen, self._newest.pop(stream, seen))
            if len(self._newest) > 2 * _WINDOWS_SEEN:
                self._newest = dict(list(self._newest.items())[-_WINDOWS_SEEN:])

    def require_kept(self, connection: Connection, url: Url) -> None:
        rows = [PgStoredEvent(stream, version, "", end) for stream, (version, end) in self._newest.copy().items()]
        if rows and connection.execute(_LOST, [rows]).rowcount:
            raise RollbackError(f"{url} has lost commits, as after a failover or a restore: open the ledger again")


class _Datastore(PostgresDatastore):
    """Our connections in place of the library's pool, which takes no URL and does not survive a fork."""

    def __init__(self, url: Url, mode: Mode, seen: _Seen) -> None:
        def prepare(connection: Connection) -> None:
            self.schema, row_type = locate(connection, url)
            register_composite(row_type, connection, PgStoredEvent)
            seen.require_kept(connection, url)
            if mode == "read":
                connection.execute("SET default_transaction_read_only = on")

        self.connections = Pool(url, prepare)
        self.originator_id_type, self.db_type_names = "text", set()
        self.psycopg_python_types = {ROW_TYPE: PgStoredEvent}
        with self.connections.connection():
            pass

    def register_type_adapters(self) -> None:
        """Each connection gets them as it opens."""

    def get_connection(self) -> AbstractContextManager[Connection]:  # type: ignore[override]
        return self.connections.connection()

    def close(self) -> None:
        self.connections.close()


class Postgres(Database):
    """Each write is one statement, so a client that dies or stalls holds no lock."""

    shared = True

    def __init__(self, url: Url, mode: Mode) -> None:
        self.location, self._seen = url, _Seen()
        self._datastore = _Datastore(url, mode, self._seen)
        self._pool = self._datastore.connections
        self._is_migrated: bool | None = None
        self._recorder = PostgresAggregateRecorder(self._datastore, events_table_name=TABLE)
        # In binary: as text, each byte would be escaped three times over.
        self._recorder.insert_events_statement = SQL(f"INSERT INTO provenance_events SELECT * {_NEW}").format()

    def _query(self, statement: str, *parameters: Any) -> list[Any]:
        def call() -> list[Any]:
            with self._pool.connection() as connection:
                return connection.execute(statement, parameters, binary=True).fetchall()

        return self._pool.patiently(call)

    def _write(self, rows: Sequence[tuple[str, Row]], send: Callable[[list[tuple[str, Row]]], object]) -> None:
        """A write whose answer was lost is sent again, which waits for the first and conflicts if that went through.

        Rows go in one order, so two writers never deadlock.
        """
        ordered, sent = sorted(rows), 0

        def call() -> None:
            nonlocal sent
            sent += 1
            send(ordered)

        try:
            self._pool.patiently(call)
        except ConflictError:
            # Two checkpointers may well agree on one stream's rows, so each stream's last is compared.
            ends = {stream: row for stream, row in ordered if row.name}
            if sent == 1 or any(self.row(stream, last.version) != last for stream, last in ends.items()):
                raise
        except DisconnectedError as error:
            raise StoreError(f"{error}. The write may have gone through: retry with an idempotency key") from None
        self._seen.note(*ordered[-1])

    def insert(self, rows: Sequence[tuple[str, Row]]) -> None:
        self._write(rows, lambda rows: self._recorder.insert_events([StoredEvent(name, *row) for name, row in rows]))

    def select(
        self, stream: str, after: int = 0, limit: int = PAGE, upto: int | None = None, newest: bool = False
    ) -> list[Row]:
        statement = _SELECT.format("DESC" if newest else "ASC")
        found = self._query(statement, stream, after, 2**62 if upto is None else upto, limit)
        rows = [tuple.__new__(Row, row) for row in found]
        if rows:
            self._seen.note(stream, rows[0 if newest else -1])
        return rows

    def pick(self, stream: str, versions: Sequence[int]) -> list[Row]:
        statement = f"{_IN_STREAM} AND originator_version = ANY (%s::bigint[])"
        return [Row(*row) for row in self._query(statement, stream, list(versions))]

    def streams(self) -> Iterator[str]:
        page = self._query(_STREAMS.format(">="), "", PAGE)
        while page:
            yield from (name for (name,) in page)
            page = self._query(_STREAMS.format(">"), page[-1][0], PAGE)

    def all_rows(self) -> Generator[tuple[str, Row], None, None]:
        with self._pool.connection() as connection, connection.cursor().copy(_ALL) as copy:
            copy.set_types(_COLUMN_TYPES)
            for stream, *row in copy.rows():
                yield stream, Row(*row)

    def erase(self, rows: Sequence[tuple[str, Row]], window: str, evidence: Sequence[int]) -> None:
        def send(rows: list[tuple[str, Row]]) -> None:
            stored = [PgStoredEvent(stream, *row) for stream, row in rows]
            with self._pool.connection() as connection:
                statement = f"SELECT provenance_erase(ARRAY(SELECT given {_NEW}), %s, %s::bigint[])"
                connection.execute(statement, (stored, window, list(evidence)))

        # A retry brings no rows, and has nothing to finish: the evidence was deleted with the commit.
        if rows:
            self._write(rows, send)

    def replace(self, stream: str, rows: Sequence[Row]) -> None:
        if rows:
            self._query(_REPLACE, [PgStoredEvent(stream, *row) for row in rows])
        elif not self._query(_MAY_REPLACE)[0][0]:
            raise StoreError(f"{self.location}: only the role that owns the ledger's tables can rekey it")

    def drop_snapshots(self, but: str) -> None:
        self._query("UPDATE provenance_snapshots SET topic = NULL, state = NULL WHERE topic <> %s RETURNING 1", but)

    def snapshot(self, window: str) -> Row | None:
        statement = "SELECT version, topic, state FROM provenance_snapshots WHERE window_id = %s AND state IS NOT NULL"
        return next((Row(*row) for row in self._query(statement, window)), None)

    def put_snapshot(self, window: str, row: Row) -> None:
        self._query("SELECT provenance_put_snapshot(%s, %s, %s, %b)", window, *row)

    def changed(self, cursor: str | None) -> tuple[str | None, list[str] | None]:
        if not self._is_migrated:
            warned, self._is_migrated = self._is_migrated is False, bool(self._query(_MIGRATED))
            if not self._is_migrated:
                if not warned:
                    logger.warning("a search reads every window until the owner runs `provenance-es init` again")
                return super().changed(cursor)
        lineage, _, snapshot = (cursor or "").partition(" ")
        for first, now, streams, is_past in self._query(_CHANGED, snapshot or None):
            windows = [stream.removeprefix(EVENTS) for stream in dict.fromkeys(streams)]
            return f"{first} {now}", windows if is_past and first == lineage else None
        return None, None

    def pages(self) -> Pages:
        return TablePages(self._pool)

    def load(self, rows: Iterable[tuple[str, Row]]) -> None:
        """Fills an empty database with any number of rows, all or none."""
        with self._pool.connection() as connection, connection.transaction():
            if connection.execute("SELECT FROM provenance_events LIMIT 1").rowcount:
                raise InputError(f"{self.location} holds a ledger already: copy to an empty database or schema")
            with connection.cursor().copy(f"COPY provenance_events ({_COLUMNS}) FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(_COLUMN_TYPES)
                for stream, row in rows:
                    copy.write_row((stream, *row))

    def close(self) -> None:
        self._pool.close()
