"""Works out where a ledger's keys and anchors are."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from provenance_es.store.anchors import Anchor, FolderAnchor
from provenance_es.store.database import is_url
from provenance_es.store.keys import Keys

KeysGiven = Keys | str | PathLike[str] | None
AnchorsGiven = Sequence[Anchor | str | PathLike[str]]


def custody(
    location: str | PathLike[str], keys: KeysGiven, anchors: AnchorsGiven
) -> tuple[Path | None, Keys | None, list[Anchor]]:
    """The keys folder, the keys if they exist, and the anchors. Nothing is created.

    With keys given as an object there is no keys folder, and `<file>.keys` is the anchor unless one is named.
    """
    named = [FolderAnchor(each) if isinstance(each, str | PathLike) else each for each in anchors]
    if is_url(location) and (keys is None or (isinstance(keys, Keys) and not named)):
        return None, keys, named
    beside = Path(f"{fspath(location)}.keys").absolute()
    if isinstance(keys, Keys):
        return None, keys, named or [FolderAnchor(beside)]
    folder = beside if keys is None else Path(keys).absolute()
    return folder, Keys.load(folder), [FolderAnchor(folder), *named]
