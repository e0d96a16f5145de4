"""A catalogue's pages in PostgreSQL, where every machine shares them and one erasure serves for all."""

import logging
from collections.abc import Mapping, Sequence

from provenance_es.errors import StoreError
from provenance_es.store.connections import Pool
from provenance_es.store.pages import ROOT, Pages

logger = logging.getLogger("provenance_es")


class TablePages(Pages):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def read(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        try:
            with self._pool.connection() as connection:
                select = "SELECT name, data FROM provenance_catalogue WHERE name = ANY (%b)"
                return dict(connection.execute(select, [list(names)], binary=True).fetchall())
        except StoreError:
            return {}

    def write(self, pages: Mapping[bytes, bytes | None], root: bytes | None) -> bool:
        try:
            with self._pool.connection() as connection, connection.transaction():
                # The cache is no part of the ledger, so a role that may write keeps it even while it only reads.
                connection.execute(
                    "SET TRANSACTION READ WRITE; SET LOCAL idle_in_transaction_session_timeout = '1min';"
                    "LOCK provenance_catalogue IN EXCLUSIVE MODE"
                )
                same = "SELECT FROM provenance_catalogue WHERE name = %b AND data = %b"
                if root is None:
                    connection.execute("DELETE FROM provenance_catalogue")
                elif connection.execute(same, [ROOT, root]).rowcount:
                    connection.execute("DELETE FROM provenance_catalogue WHERE name = ANY (%b)", [list(pages)])
                else:
                    return False
                with connection.cursor().copy("COPY provenance_catalogue FROM STDIN (FORMAT BINARY)") as copy:
                    copy.set_types(["bytea", "bytea"])
                    for page in pages.items():
                        if page[1]:
                            copy.write_row(page)
        except StoreError as error:
            logger.info("the catalogue was not saved: %s", error)
            return False
        return True

    def exist(self) -> bool:
        try:
            with self._pool.connection() as connection:
                return bool(connection.execute("SELECT FROM provenance_catalogue LIMIT 1").rowcount)
        except StoreError:
            return False

    def epoch(self) -> object:
        """After a failover or a restore, the ids of lost transactions are given out again."""

        def call() -> object:
            with self._pool.connection() as connection:
                return connection.execute("SELECT pg_postmaster_start_time()::text").fetchall()

        return self._pool.patiently(call)
