"""Anchors: places outside the database that keep its checkpoints."""

import re
from os import PathLike
from pathlib import Path
from typing import Protocol

from provenance_es.errors import AnchorError, InputError
from provenance_es.store.files import publish
from provenance_es.store.note import Checkpoint

_NAME = re.compile(r"checkpoint-([0-9]{1,19})")


class Anchor(Protocol):
    def put(self, checkpoint: Checkpoint) -> None: ...

    def latest(self) -> Checkpoint | None:
        """The largest checkpoint held, if there is one and this anchor can give it back."""


class FolderAnchor:
    """One file, named for the checkpoint's size. It only advances, whoever writes and in whichever order."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)

    def _files(self) -> list[Path]:
        names = [path.name for path in self.folder.iterdir()] if self.folder.exists() else []
        sizes = sorted((int(match[1]), name) for name in names if (match := _NAME.fullmatch(name)))
        return [self.folder / name for _, name in sizes]

    def put(self, checkpoint: Checkpoint) -> None:
        path = self.folder / f"checkpoint-{checkpoint.size}"
        self.folder.mkdir(parents=True, exist_ok=True)
        if not publish(path, str(checkpoint), 0o644) and (held := self.latest()):
            if held.size == checkpoint.size and held.root != checkpoint.root:
                raise AnchorError(f"{path} holds another checkpoint of the same size")
            return
        for older in self._files()[:-1]:
            older.unlink(missing_ok=True)

    def latest(self) -> Checkpoint | None:
        try:
            for path in self._files()[-1:]:
                try:
                    return Checkpoint.parse(path.read_text("utf-8-sig"))
                except FileNotFoundError:
                    if path not in self._files():
                        return self.latest()
                    raise
        except (OSError, UnicodeError, InputError) as error:
            raise AnchorError(f"cannot read the anchor in {self.folder}: {error}") from None
        return None

    def __str__(self) -> str:
        return str(self.folder)
