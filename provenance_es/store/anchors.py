"""Anchors: places outside the database that keep its checkpoints."""

import os
import re
import time
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol, runtime_checkable

from provenance_es.errors import AnchorError, InputError
from provenance_es.record.note import Checkpoint
from provenance_es.store.files import make_folder, publish, read_checkpoint

_NAME = re.compile(r"checkpoint-([0-9]{1,19})")
# How long an anchor that failed is left alone, so that writes do not each wait for it.
REST_SECONDS = 30.0


@runtime_checkable
class Anchor(Protocol):
    def put(self, checkpoint: Checkpoint) -> None: ...

    def latest(self) -> Checkpoint | None:
        """The largest checkpoint held, if there is one and this anchor can give it back."""


class FolderAnchor:
    """One file, named for the checkpoint's size. It only advances, whoever writes and in whichever order.

    An audit is incomplete if a `required` folder is empty, as a mistyped one is.
    """

    keeps_all = False

    def __init__(self, folder: str | PathLike[str], required: bool = True) -> None:
        self.folder, self.required = Path(folder).absolute(), required

    @property
    def takes_checkpoints(self) -> bool:
        return True

    def _files(self) -> list[Path]:
        names = os.listdir(self.folder) if self.folder.exists() else []
        sizes = sorted((int(match[1]), name) for name in names if (match := _NAME.fullmatch(name)))
        return [self.folder / name for _, name in sizes]

    def path(self, checkpoint: Checkpoint) -> Path:
        return self.folder / f"checkpoint-{checkpoint.size}"

    def put(self, checkpoint: Checkpoint) -> None:
        make_folder(self.folder)
        if not publish(self.path(checkpoint), str(checkpoint), 0o644) and (held := self.latest()):
            if held.size == checkpoint.size and held.root != checkpoint.root:
                raise AnchorError(f"{self.path(checkpoint)} holds another checkpoint of the same size")
            return
        for older in () if self.keeps_all else self._files()[:-1]:
            older.unlink(missing_ok=True)

    def latest(self) -> Checkpoint | None:
        for path in self._files()[-1:]:
            try:
                return read_checkpoint(path)
            except InputError as error:
                # Another writer removes it once it has put a larger one.
                if path not in self._files():
                    return self.latest()
                raise AnchorError(str(error)) from None
        return None

    def __str__(self) -> str:
        return str(self.folder)


class KeysFolderAnchor(FolderAnchor):
    """The keys folder. Where it is read-only, as a mounted secret is, it is only read, if it is not the `only` one."""

    def __init__(self, folder: Path, only: bool) -> None:
        super().__init__(folder, required=False)
        self._only = only

    @property
    def takes_checkpoints(self) -> bool:
        return os.access(self.folder, os.W_OK) or not self.folder.exists()

    def put(self, checkpoint: Checkpoint) -> None:
        if self.takes_checkpoints:
            super().put(checkpoint)
        elif self._only:
            raise AnchorError("the keys folder is read-only: name another anchor")


class CallableAnchor:
    """Hands the text of each checkpoint to a function, and cannot give one back."""

    def __init__(self, send: Callable[[str], object]) -> None:
        self._send = send

    def put(self, checkpoint: Checkpoint) -> None:
        self._send(str(checkpoint))

    def latest(self) -> None:
        return None

    def __str__(self) -> str:
        return getattr(self._send, "__qualname__", type(self._send).__name__)


def held_at(anchor: Anchor) -> Checkpoint | None:
    """An anchor may be a user's code, and fail in any way."""
    try:
        return anchor.latest()
    except Exception as error:
        raise AnchorError(f"cannot read the anchor {anchor}: {error}") from error


class Anchors:
    """A ledger's anchors, with the time until which each one that failed is left alone."""

    def __init__(self, places: Sequence[Anchor]) -> None:
        self.places = places
        self._resting: dict[int, float] = {}

    def visit(self, patient: bool = False) -> "Visit":
        """Reads them all. Only a patient visit waits for one that failed a moment ago."""
        if patient:
            self._resting.clear()
        return Visit(self.places, self._resting)


class Visit:
    """One visit to every anchor. Each is read before it is written, so none ever advances past a rollback."""

    def __init__(self, anchors: Sequence[Anchor], resting: dict[int, float]) -> None:
        """`resting` gives the time until which an anchor is left alone, by its place among the anchors."""
        self._anchors, self._resting = anchors, resting
        self._held: dict[int, Checkpoint | None] = {}
        self.failures: list[str] = []
        for place, anchor in enumerate(anchors):
            if resting.get(place, 0) > time.monotonic():
                self.failures.append(f"the anchor {anchor} failed a moment ago")
                continue
            try:
                self._held[place] = held_at(anchor)
            except AnchorError as error:
                self._failed(place, str(error))

    def _failed(self, place: int, why: str) -> None:
        self._resting[place] = time.monotonic() + REST_SECONDS
        self.failures.append(why)

    @property
    def held(self) -> list[tuple[Anchor, Checkpoint]]:
        return [(self._anchors[place], held) for place, held in self._held.items() if held]

    @property
    def places(self) -> str:
        return ", ".join(map(str, self._anchors))

    def is_emptied(self, size: int) -> bool:
        """Whether no anchor has a checkpoint of a log of some size, though a folder should.

        The first leaf is logged as a ledger is made, and covers no window.
        """
        folders = (each for each in self._anchors if isinstance(each, FolderAnchor) and each.takes_checkpoints)
        return size > 1 and not (self.held or self.failures) and any(folders)

    def send(self, checkpoint: Checkpoint) -> None:
        """Raises `AnchorError` once every anchor has been tried, if any lacks the checkpoint."""
        for place, held in self._held.items():
            try:
                if held is None or held.size < checkpoint.size:
                    self._anchors[place].put(checkpoint)
            except Exception as error:
                self._failed(place, f"cannot write to the anchor {self._anchors[place]}: {error}")
        if self.failures:
            message = f"checkpoint {checkpoint.size} is in the ledger, but {'; '.join(self.failures)}"
            raise AnchorError(message, checkpoint=str(checkpoint))
