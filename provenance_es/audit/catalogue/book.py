"""A stored map in which a missing, altered or outdated page always shows, though a look-up reads only three.

The root holds the hash of each of 256 shelves. A shelf lists the name, the hash and the size of its pages. A page
holds one value. The root and the pages are encrypted, and a page's name is a keyed hash of its key.
"""

import hashlib
import hmac
import json
import os
import struct
from collections.abc import Iterable, Mapping
from typing import Any

from provenance_es.errors import CorruptLedgerError, KeysError, LaterReleaseError
from provenance_es.record.sealed import Cipher
from provenance_es.store.pages import ROOT, Pages

_LISTED = struct.Struct(">16s16sI")
_SHELVES, _HASH, _SECRET = 256, 16, 32


class DamagedError(Exception):
    """A page is not the one that the root names. Another process may also have replaced both."""


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_HASH]


_EMPTY = _hash(b"")


class Book:
    """The map as it stands under one `root`, or with none an empty one. `heading` is a value that is kept there."""

    def __init__(self, pages: Pages, cipher: Cipher, place: str, root: bytes | None = None) -> None:
        self._pages, self._cipher, self._place, self.root = pages, cipher, place, root
        data = self._opened(root) if root else os.urandom(_SECRET) + _EMPTY * _SHELVES + b"null"
        end = _SECRET + _HASH * _SHELVES
        self._secret, self._hashes, self.heading = data[:_SECRET], data[_SECRET:end], json.loads(data[end:])
        self._shelves: dict[bytes, bytes] = {}

    def _opened(self, page: bytes) -> bytes:
        key, _, data = page.partition(b"\n")
        try:
            return self._cipher.decrypt(self._place, key.decode("latin-1"), data)
        except (CorruptLedgerError, KeysError, LaterReleaseError):
            raise DamagedError from None

    def _sealed(self, data: bytes) -> bytes:
        key, encrypted = self._cipher.encrypt(self._place, data)
        return b"%b\n%b" % (key.encode(), encrypted)

    def _name(self, key: str) -> bytes:
        return hmac.digest(self._secret, key.encode(), "sha256")[:_HASH]

    def _read(self, hashes: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        wanted = [name for name, expected in hashes.items() if expected != _EMPTY]
        found = dict.fromkeys(hashes, b"") | (self._pages.read(wanted) if wanted else {})
        if any(_hash(found[name]) != hashes[name] for name in wanted):
            raise DamagedError
        return found

    def _fetch_shelves(self, names: Iterable[bytes]) -> None:
        missing = {name[:1] for name in names} - self._shelves.keys()
        self._shelves |= self._read({shelf: self._hashes[_HASH * shelf[0] :][:_HASH] for shelf in missing})

    def _listed(self, keys: Iterable[str]) -> dict[str, tuple[bytes, bytes, int]]:
        names = {key: self._name(key) for key in keys}
        self._fetch_shelves(names.values())
        places = ((key, shelf := self._shelves[name[:1]], shelf.find(name)) for key, name in names.items())
        return {key: _LISTED.unpack_from(shelf, at) for key, shelf, at in places if at >= 0}

    def size(self, keys: Iterable[str]) -> int:
        """The bytes that reading some keys would take."""
        return sum(size for _, _, size in self._listed(keys).values())

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        """The values of those keys that have one."""
        listed = self._listed(keys)
        pages = self._read({name: digest for name, digest, _ in listed.values()})
        return {key: json.loads(self._opened(pages[name])) for key, (name, _, _) in listed.items()}

    def save(self, values: Mapping[str, Any], heading: Any) -> bool:
        """Stores the map with some values set, and without those that are empty, unless it has changed meanwhile."""
        pages: dict[bytes, bytes | None] = {
            self._name(key): self._sealed(json.dumps(value).encode()) if value else None
            for key, value in values.items()
        }
        self._fetch_shelves(pages)
        shelves = {
            shelf: [_LISTED.pack(*old) for old in _LISTED.iter_unpack(self._shelves[shelf]) if old[0] not in pages]
            for shelf in {name[:1] for name in pages}
        }
        for name, page in pages.items():
            if page:
                shelves[name[:1]].append(_LISTED.pack(name, _hash(page), len(page)))
        hashes = bytearray(self._hashes)
        for shelf, listed in shelves.items():
            pages[shelf] = data = b"".join(listed)
            hashes[_HASH * shelf[0] : _HASH * (shelf[0] + 1)] = _hash(data)
        pages[ROOT] = self._sealed(self._secret + hashes + json.dumps(heading).encode())
        return self._pages.write(pages, self.root)
