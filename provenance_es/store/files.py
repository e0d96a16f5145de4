"""Small files, and files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from provenance_es import limits
from provenance_es.errors import InputError
from provenance_es.record.note import Checkpoint


def read_small(path: str | PathLike[str]) -> str:
    """A key or a checkpoint. Raises `OSError` or `ValueError`."""
    with open(path, encoding="utf-8-sig") as file:
        try:
            text = file.read(limits.NOTE_LENGTH + 1)
        except UnicodeError:
            raise ValueError("it is not UTF-8 text: save it as UTF-8") from None
    if len(text) > limits.NOTE_LENGTH:
        raise ValueError(f"it is longer than {limits.NOTE_LENGTH:,} characters")
    return text


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """An empty file beside a path, which only its owner can read, and which is gone afterwards."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    os.close(handle)
    try:
        yield Path(temporary)
    finally:
        Path(temporary).unlink(missing_ok=True)


def publish(path: Path, data: str | bytes, mode: int = 0o600, replace: bool = False) -> bool:
    """Durably creates a file, unless it exists and is not to be replaced. Says whether it did."""
    with staged(path) as temporary:
        with temporary.open("wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        temporary.chmod(mode)
        try:
            (os.replace if replace else os.link)(temporary, path)
        except FileExistsError:
            return False
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return True


CheckpointGiven = str | PathLike[str] | Checkpoint
CheckpointsGiven = CheckpointGiven | Sequence[CheckpointGiven]


def read_checkpoint(given: CheckpointGiven) -> Checkpoint:
    """A checkpoint, given as itself, as its text, or as a file. Spaces around its lines are no part of it."""
    if isinstance(given, Checkpoint):
        return given
    source = "the checkpoint" if isinstance(given, str) and "\n" in given else None
    try:
        text = str(given) if source else read_small(given)
        return Checkpoint.parse("".join(f"{line.strip()}\n" for line in text.strip().split("\n")))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {source or given}: {getattr(error, 'strerror', None) or error}") from None


def read_checkpoints(given: CheckpointsGiven) -> list[Checkpoint]:
    return list(map(read_checkpoint, [given] if isinstance(given, str | PathLike | Checkpoint) else given))
