"""Copies a ledger, as it stood at one moment, to a new SQLite file."""

from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from provenance_es.errors import InputError
from provenance_es.record.log import checkpoint_in
from provenance_es.record.note import Checkpoint
from provenance_es.record.streams import LEDGER, LOG
from provenance_es.store.database import connect, is_url
from provenance_es.store.files import put_in_place, staged
from provenance_es.store.sqlite import SQLite, write_file


class Backup(NamedTuple):
    """`checkpoint` is the newest in the backup. Keep it, to verify the backup once the anchors have moved on."""

    path: Path
    windows: int
    checkpoint: Checkpoint | None


def back_up(location: str | PathLike[str], out: str | PathLike[str]) -> Backup:
    """It reads through a connection of its own, so no writer waits. The file appears whole or not at all."""
    if not isinstance(out, str | PathLike) or is_url(out):
        raise InputError("a backup is a SQLite file: give a file's name")
    path = Path(out)
    taken = InputError(f"{path} exists, and a backup replaces nothing: give the name of a new file")
    if path.exists():
        raise taken
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    with closing(connect(location, "read")) as source, staged(path) as temporary:
        if source.last(LEDGER) is None:
            raise InputError(f"{source.location} holds no ledger")
        with closing(source.all_rows()) as rows:
            write_file(temporary, rows, name=path)
        with closing(SQLite(str(temporary), "read")) as copy:
            windows, last = len(copy.windows()), copy.last(LOG)
        closed = checkpoint_in(last) if last else None
        if not put_in_place(temporary, path):
            raise taken
    return Backup(path, windows, closed[1] if closed else None)
