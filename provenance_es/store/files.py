"""Small files, and files that appear whole or not at all."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import cast

from provenance_es import limits
from provenance_es.errors import InputError, KeysError, StoreError
from provenance_es.record.note import Checkpoint

if sys.platform != "win32":
    import fcntl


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
    """An empty file beside a path, which only its owner can read, and which is gone afterwards.

    A full disk, or any other failure of the system meanwhile, is a `StoreError`.
    """
    try:
        handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".new-")
        try:
            os.close(handle)
            yield Path(temporary)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror or error}") from error


def publish(path: Path, data: str | bytes, mode: int = 0o600, replace: bool = False) -> bool:
    """Durably creates a file, unless it exists and is not to be replaced. Says whether it did."""
    with staged(path) as temporary:
        temporary.write_bytes(data.encode() if isinstance(data, str) else data)
        # It is private already, and some file systems have no modes.
        with suppress(OSError):
            temporary.chmod(mode)
        return put_in_place(temporary, path, replace)


def put_in_place(temporary: Path, path: Path, replace: bool = False) -> bool:
    """Durably gives a staged file its name, unless that is taken and is not to be replaced. Says whether it did."""
    with _opened(temporary, os.O_RDWR) as descriptor:
        _flush(descriptor)
    try:
        (os.replace if replace else _name_once)(temporary, path)
    except FileExistsError:
        return False
    _flush_folder(path.parent)
    return True


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Durably, with its parents."""
    if folder.is_dir():
        return
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(mode, parents=True, exist_ok=True)
    for each in new:
        _flush_folder(each.parent)


def _name_once(temporary: Path, path: Path) -> None:
    """Raises `FileExistsError` for all but one of the processes that try at once."""
    if sys.platform == "win32":
        os.rename(temporary, path)
        return
    try:
        os.link(temporary, path)
    except FileExistsError:
        raise
    except OSError:
        # The file system has no hard links, so the processes take turns.
        with _opened(path.parent, os.O_RDONLY) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if os.path.lexists(path):
                raise FileExistsError(path) from None
            os.rename(temporary, path)


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Waits for whoever else has locked this file, which is made if need be. Windows has no such lock."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise KeysError(f"cannot save keys in {path.parent}: {error.strerror}") from None
    try:
        if sys.platform != "win32":
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    """On macOS `fsync` leaves the data in the drive's cache. It is still all that some file systems there have."""
    if sys.platform != "win32" and (full := getattr(fcntl, "F_FULLFSYNC", None)):
        with suppress(OSError):
            fcntl.fcntl(descriptor, full)
            return
    os.fsync(descriptor)


def _flush_folder(folder: Path) -> None:
    """Windows, some file systems and a folder that may not be listed have no way to."""
    try:
        with _opened(folder, os.O_RDONLY) as descriptor:
            _flush(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


CheckpointGiven = str | PathLike[str] | Checkpoint
CheckpointsGiven = CheckpointGiven | Sequence[CheckpointGiven]


def read_checkpoint(given: CheckpointGiven) -> Checkpoint:
    """A checkpoint, given as itself, as its text, or as a file. Spaces around its lines are no part of it."""
    if isinstance(given, Checkpoint):
        return given
    if not isinstance(given, str | PathLike):
        raise InputError(f"expected a checkpoint, its text or its file, not {type(given).__name__}")
    source = "the checkpoint" if isinstance(given, str) and "\n" in given else None
    try:
        text = str(given) if source else read_small(given)
        return Checkpoint.parse("".join(f"{line.strip()}\n" for line in text.strip().split("\n")))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {source or given}: {getattr(error, 'strerror', None) or error}") from None


def read_checkpoints(given: CheckpointsGiven) -> list[Checkpoint]:
    is_one = isinstance(given, str | PathLike | Checkpoint) or not isinstance(given, Iterable)
    return list(map(read_checkpoint, cast(Iterable[CheckpointGiven], [given] if is_one else given)))
