"""Where a catalogue is kept: named pages of bytes. They are a cache, and may be lost or damaged at any time."""

import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

logger = logging.getLogger("provenance_es")
ROOT = b"root"
_WAIT_SECONDS = 60.0


class Pages:
    """Keeps nothing. No method of a subclass raises for pages that cannot be read or written."""

    def read(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        """Those of some pages that are there."""
        return {}

    def write(self, pages: Mapping[bytes, bytes | None], root: bytes | None) -> bool:
        """Sets some pages and removes those that are None, if the root page is still `root`. Says whether it did.

        With no `root`, they replace all that was there.
        """
        return False

    def exist(self) -> bool:
        return False

    def epoch(self) -> object:
        """Changes whenever the database may have gone back in time without its cursors showing it."""
        return None


class FilePages(Pages):
    """In a SQLite file of their own, so that a reader of a ledger can keep them without writing to the ledger."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        uri = f"{self._path.as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, timeout=_WAIT_SECONDS, uri=True, isolation_level=None)) as connection:
            yield connection

    def read(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        try:
            with self._connected() as connection:
                connection.execute("BEGIN")
                select = "SELECT data FROM pages WHERE name = ? AND typeof(data) = 'blob'"
                return {name: data for name in names for (data,) in connection.execute(select, [name])}
        except (sqlite3.Error, UnicodeError):
            return {}

    def write(self, pages: Mapping[bytes, bytes | None], root: bytes | None) -> bool:
        try:
            if root is None:
                for file in self._path, Path(f"{self._path}-journal"):
                    file.unlink(missing_ok=True)
                os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
            with self._connected() as connection:
                connection.executescript(
                    "PRAGMA secure_delete = ON; BEGIN IMMEDIATE;"
                    "CREATE TABLE IF NOT EXISTS pages (name BLOB PRIMARY KEY, data BLOB)"
                )
                if connection.execute("SELECT max(data) FROM pages WHERE name = ?", [ROOT]).fetchone() != (root,):
                    return False
                connection.executemany("DELETE FROM pages WHERE name = ?", zip(pages))
                connection.executemany("INSERT INTO pages VALUES (?, ?)", (page for page in pages.items() if page[1]))
                connection.execute("COMMIT")
        except (sqlite3.Error, OSError, UnicodeError) as error:
            logger.info("the catalogue %s was not saved: %s", self._path, error)
            return False
        return True

    def exist(self) -> bool:
        return self._path.exists()
