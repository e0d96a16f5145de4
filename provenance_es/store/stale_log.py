"""Tells when a SQLite file was replaced by a backup, and the write-ahead log of a dead writer still lies beside it.

SQLite would lay that log's pages over the backup, and ruin it. The layouts are those of sqlite.org/fileformat.html.
"""

import logging
import os
import struct
from pathlib import Path
from typing import BinaryIO

from provenance_es.store import locks

logger = logging.getLogger("provenance_es")
_LOG_HEADER, _FRAME_HEADER = struct.Struct(">8xI4x8s8x"), struct.Struct(">II8s8x")
# The format's name, whether the file has a log (2) or not (1), and its length in pages.
_FILE_HEADER = struct.Struct(">16s2xB9xI")
# SQLite never writes the page that holds this byte.
_LOCK_BYTE = 2**30


def log_of(path: Path) -> Path:
    return Path(f"{path}-wal")


def is_stale(path: Path) -> bool:
    """The caller holds `locks.OPENING_FILES`."""
    try:
        if locks.is_open_here(path) or not log_of(path).stat().st_size:
            return False
        with path.open("rb", buffering=0) as file:
            return _is_of_another_file(log_of(path), file)
    except FileNotFoundError:
        return False


def set_aside(path: Path) -> None:
    """Renames a stale log, which may hold the only copy of some turns. Raises `OSError` if the ledger is in use."""
    aside = Path(f"{log_of(path)}.stale-{os.urandom(4).hex()}")
    with path.open("r+b", buffering=0) as file:
        locks.lock_others_out(file.fileno())
        if _is_of_another_file(log_of(path), file):
            log_of(path).rename(aside)
            logger.warning("%s was replaced, so the earlier file's write-ahead log was moved to %s", path, aside)


def _is_of_another_file(log: Path, file: BinaryIO) -> bool:
    """The log is read first. A file only grows as its own log is moved into it, so a live writer cannot mislead."""
    page_size, length, logged = _committed(log)
    header = file.read(_FILE_HEADER.size)
    if not length or len(header) < _FILE_HEADER.size:
        return False
    name, journal, declared = _FILE_HEADER.unpack(header)
    pages = os.fstat(file.fileno()).st_size // page_size
    if name != b"SQLite format 3\0" or pages < declared:
        # This file is damaged, and no backup.
        return False
    logged.add(_LOCK_BYTE // page_size + 1)
    # What `backup` writes has no log. An older copy of the file itself lacks pages that the log builds on.
    return journal == 1 or any(page not in logged for page in range(pages + 1, length + 1))


def _committed(log: Path) -> tuple[int, int, set[int]]:
    """A log's page size, the database's length in pages after its last commit, and the pages that it holds."""
    page_size, length, pages = 0, 0, set[int]()
    try:
        with log.open("rb", buffering=0) as file:
            page_size, salt = _LOG_HEADER.unpack(file.read(_LOG_HEADER.size))
            while page_size:
                page, length_after, frame_salt = _FRAME_HEADER.unpack(file.read(_FRAME_HEADER.size))
                if frame_salt != salt:
                    break
                pages.add(page)
                length = length_after or length
                file.seek(page_size, os.SEEK_CUR)
    except (FileNotFoundError, struct.error):
        pass
    return page_size, length, pages
