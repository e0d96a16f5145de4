"""Works out where a ledger's keys and anchors are."""

import os
from collections.abc import Callable, Sequence
from os import PathLike, fspath
from pathlib import Path

from provenance_es.errors import InputError, KeysError
from provenance_es.record.signing import VerifierKey
from provenance_es.store.anchors import Anchor, CallableAnchor, FolderAnchor, KeysFolderAnchor
from provenance_es.store.database import is_url
from provenance_es.store.keys import PUBLIC_FILE, Keys, verifier_key

KeysGiven = Keys | str | PathLike[str] | None
AnchorGiven = Anchor | str | PathLike[str] | Callable[[str], object]
AnchorsGiven = AnchorGiven | Sequence[AnchorGiven]
_FROM_ENVIRONMENT = "env:"


def resolved(keys: KeysGiven) -> Keys | Path | None:
    """Keys, or their folder. `env:NAME` stands for the keys in an environment variable."""
    if keys is None or isinstance(keys, Keys):
        return keys
    if not isinstance(keys, str | PathLike):
        raise KeysError(f"expected Keys, a folder or env:NAME, not {type(keys).__name__}")
    if "PRIVATE+KEY" in fspath(keys):
        raise KeysError("the secret keys were given in place of their folder: use Keys.parse, or env:NAME")
    if not fspath(keys).startswith(_FROM_ENVIRONMENT):
        return Path(keys).absolute()
    name = fspath(keys).removeprefix(_FROM_ENVIRONMENT)
    if not os.environ.get(name):
        raise KeysError(f"the environment variable {name} should hold the keys, and is not set")
    return Keys.parse(os.environ[name])


def _anchor(given: AnchorGiven) -> Anchor:
    if isinstance(given, str | PathLike):
        return FolderAnchor(given)
    if isinstance(given, Anchor):
        return given
    if not callable(given):
        raise InputError(
            "an anchor, where checkpoints are kept, must be a folder, a function, or an object with the methods "
            f"put and latest, not {type(given).__name__}"
        )
    return CallableAnchor(given)


def anchors_named(given: AnchorsGiven) -> list[Anchor]:
    return [_anchor(given)] if isinstance(given, str) or not isinstance(given, Sequence) else list(map(_anchor, given))


def whereabouts(
    location: str | PathLike[str], keys: KeysGiven, anchors: AnchorsGiven
) -> tuple[Path | None, Keys | None, list[Anchor]]:
    """The keys folder, the keys if they exist, and the anchors. Nothing is created.

    Keys that are not in a folder, or only read, leave `<file>.keys` as the anchor, unless one is named.
    """
    keys, named = resolved(keys), anchors_named(anchors)
    beside = _beside(location)
    others = named or ([FolderAnchor(beside, required=False)] if beside else [])
    if isinstance(keys, Keys):
        return None, keys, others
    if not (folder := keys or beside):
        return None, None, named
    secret = Keys.load(folder)
    if secret and not secret.can_sign:
        return folder, secret, [FolderAnchor(folder, required=False), *others]
    return folder, secret, [KeysFolderAnchor(folder, only=not named), *named]


def _beside(location: str | PathLike[str]) -> Path | None:
    return None if is_url(location) else Path(f"{fspath(location)}.keys").absolute()


def saved_keys(given: str) -> Keys:
    """The keys in a folder, or in `env:NAME`."""
    found = resolved(given)
    if not isinstance(keys := Keys.load(found) if isinstance(found, Path) else found, Keys):
        raise KeysError(f"there are no keys in {given}")
    return keys


def own_key(location: str | PathLike[str], folder: Path | None, keys: Keys | None) -> VerifierKey | None:
    """An auditor's copy of a keys folder may hold the public key alone."""
    if keys and keys.public:
        return keys.public
    folder = folder or _beside(location)
    return verifier_key(folder / PUBLIC_FILE) if folder and (folder / PUBLIC_FILE).exists() else None


def public_key(location: str | PathLike[str], keys: KeysGiven) -> VerifierKey:
    folder, secret, _ = whereabouts(location, keys, ())
    if found := own_key(location, folder, secret):
        return found
    raise KeysError(f"there are no keys in {folder}: check the name, or give --keys" if folder else "give --keys")
