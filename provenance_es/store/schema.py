"""What only the owner of a PostgreSQL ledger does: create its tables, grant its roles, and rewrite its files."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing

from provenance_es.errors import InputError, StoreError
from provenance_es.record.streams import EVENTS, EVIDENCE
from provenance_es.store.connections import Pool
from provenance_es.store.database import Url
from provenance_es.store.postgres import locate

# isort: split
from psycopg.sql import SQL, Identifier

PURGE_WAIT_SECONDS = 30.0
# With no statistics on `state`, the planner keeps no sample of evidence that an erasure would miss.
_TABLES = """
CREATE TABLE {schema}.provenance_events (
    originator_id text COLLATE "C", originator_version bigint, topic text NOT NULL, state bytea NOT NULL,
    PRIMARY KEY (originator_id, originator_version)
);
CREATE TABLE {schema}.provenance_snapshots (
    window_id text COLLATE "C" PRIMARY KEY, version bigint NOT NULL, topic text, state bytea
);
ALTER TABLE {schema}.provenance_events ALTER state SET STATISTICS 0;
ALTER TABLE {schema}.provenance_snapshots ALTER state SET STATISTICS 0, ALTER state SET STORAGE EXTERNAL;
"""
# What searches need, which a ledger of release 1.0 lacks. No row is rewritten: old ones have no `written_by`, and the
# first search reads all windows anyway.
_CATALOGUE = """
CREATE TABLE {schema}.provenance_catalogue (name bytea PRIMARY KEY, data bytea NOT NULL);
ALTER TABLE {schema}.provenance_catalogue ALTER data SET STATISTICS 0, ALTER data SET STORAGE EXTERNAL;
"""
_WRITTEN_BY = """
ALTER TABLE {schema}.provenance_events ADD IF NOT EXISTS written_by xid8;
ALTER TABLE {schema}.provenance_events ALTER written_by SET DEFAULT pg_current_xact_id();
CREATE INDEX provenance_changes ON {schema}.provenance_events (written_by)
WHERE originator_id ^@ {events} AND written_by IS NOT NULL;
"""
_USE_CATALOGUE = {
    "SELECT": "GRANT SELECT ON {schema}.provenance_catalogue TO {role}",
    "INSERT": "GRANT INSERT, DELETE ON {schema}.provenance_catalogue TO {role}",
}
_GRANTED = """
SELECT rolname, privilege_type FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace, aclexplode(relacl)
JOIN pg_roles r ON r.oid = grantee WHERE (nspname, relname) = (%s, 'provenance_events')
"""
# The recorder's own, which another `eventsourcing` application in the schema may have made already.
_ROW_TYPE = """
CREATE TYPE {schema}.stored_event_text AS (originator_id text, originator_version bigint, topic text, state bytea)
"""
# An erasure leaves an empty snapshot at its own version, and a snapshot only ever replaces one that is no newer.
# Both write the same row, so whichever of them comes first, no snapshot from before an erasure is left.
_FUNCTIONS = """
CREATE OR REPLACE FUNCTION {schema}.provenance_put_snapshot(text, bigint, text, bytea) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO {schema}.provenance_snapshots AS stored SELECT $1, $2, $3, $4
    WHERE $2 = (SELECT max(originator_version) FROM {schema}.provenance_events WHERE originator_id = {events} || $1)
    ON CONFLICT (window_id) DO UPDATE SET version = $2, topic = $3, state = $4 WHERE stored.version <= $2
$$;
CREATE OR REPLACE FUNCTION {schema}.provenance_erase({schema}.stored_event_text[], text, bigint[]) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO {schema}.provenance_events SELECT * FROM unnest($1);
    DELETE FROM {schema}.provenance_events WHERE originator_id = {evidence} || $2 AND originator_version = ANY ($3);
    INSERT INTO {schema}.provenance_snapshots
    SELECT $2, max(originator_version) FROM unnest($1) WHERE originator_id = {events} || $2
    ON CONFLICT (window_id) DO UPDATE SET version = excluded.version, topic = NULL, state = NULL
$$;
REVOKE ALL ON FUNCTION {schema}.provenance_put_snapshot, {schema}.provenance_erase FROM PUBLIC;
"""
_READ = """
GRANT USAGE ON SCHEMA {schema} TO {role};
GRANT SELECT ON {schema}.provenance_events, {schema}.provenance_snapshots TO {role};
"""
_WRITE = """
GRANT INSERT ON {schema}.provenance_events TO {role};
GRANT EXECUTE ON FUNCTION {schema}.provenance_put_snapshot TO {role};
"""
_ERASE = "GRANT EXECUTE ON FUNCTION {schema}.provenance_erase TO {role};"
_GRANTS = {"reader": _READ, "writer": _READ + _WRITE, "eraser": _READ + _WRITE + _ERASE}
# Whatever may still see a row that was deleted before a transaction id. A rewrite would keep the row for it.
_OLDER = """
SELECT FROM (
    SELECT backend_xid FROM pg_stat_activity
    UNION ALL SELECT backend_xmin FROM pg_stat_activity WHERE datname = current_database() OR datname IS NULL
    UNION ALL SELECT transaction FROM pg_prepared_xacts
    UNION ALL SELECT xmin FROM pg_replication_slots
) AS oldest (id) WHERE age(id) > age(%s::xid8::xid)
"""


def create(url: Url, roles: Mapping[str, Sequence[str]]) -> tuple[str, bool]:
    """Gives the schema, and whether the tables are new. It does all or nothing."""
    with closing(Pool(url)) as pool, pool.connection() as connection, connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('provenance-es init'))")
        [(schema, encoding)] = connection.execute("SELECT current_schema(), current_setting('server_encoding')")
        if schema is None:
            raise InputError(f"no schema on the search path of {url} exists: create it first")
        if encoding != "UTF8":
            raise InputError(f"{url} is encoded in {encoding}: a ledger needs a database in UTF8")

        def run(statements: str, **names: Identifier) -> None:
            connection.execute(
                SQL(statements).format(schema=Identifier(schema), events=EVENTS, evidence=EVIDENCE, **names)
            )

        def lacks(name: str) -> bool:
            found = (
                "SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE (nspname, relname) = (%s, %s)"
            )
            return not connection.execute(found, [schema, name]).rowcount

        if new := lacks("provenance_events"):
            run(_TABLES)
        if lacks("stored_event_text"):
            run(_ROW_TYPE)
        if lacks("provenance_changes"):
            run(_WRITTEN_BY)
        if lacks("provenance_catalogue"):
            run(_CATALOGUE)
        run(_FUNCTIONS)
        for kind, names in roles.items():
            for name in names:
                if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s::text", [name]).rowcount:
                    raise InputError(f"there is no role {name!r} to make a {kind}: add it with CREATE ROLE first")
                run(_GRANTS[kind], role=Identifier(name))
        # Roles that were granted before the catalogue existed need not be named again.
        for name, right in connection.execute(_GRANTED, [schema]).fetchall():
            if right in _USE_CATALOGUE:
                run(_USE_CATALOGUE[right], role=Identifier(name))
        return schema, new


def rewrite(url: Url) -> None:
    """Moves the live rows to new files. A plain VACUUM would leave deleted bytes in the pages' free space."""
    with closing(Pool(url)) as pool, pool.connection() as connection:
        locate(connection, url)
        # VACUUM skips another role's table with no more than a warning.
        owned = "SELECT FROM pg_class WHERE oid = 'provenance_events'::regclass AND pg_has_role(relowner, 'USAGE')"
        if not connection.execute(owned).rowcount:
            raise InputError(f"{url}: only the role that owns the ledger's tables can purge them")
        [(now,)] = connection.execute("SELECT pg_current_xact_id()::text")
        deadline = time.monotonic() + PURGE_WAIT_SECONDS
        while connection.execute(_OLDER, [now]).rowcount:
            if time.monotonic() > deadline:
                raise StoreError(
                    f"{url}: an old transaction or a replication slot may still see erased rows: end it and purge again"
                )
            time.sleep(0.05)
        connection.execute("VACUUM FULL provenance_events, provenance_snapshots")
        if connection.execute("SELECT WHERE to_regclass('provenance_catalogue') IS NOT NULL").rowcount:
            connection.execute("VACUUM FULL provenance_catalogue")
