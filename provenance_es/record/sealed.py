"""Evidence: salted, compressed, encrypted and bound to its place."""

import hashlib
import os
from collections.abc import Sequence

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from provenance_es.errors import CorruptLedgerError, KeysError, LaterReleaseError
from provenance_es.record.streams import EVIDENCE

SALT = 16
_NONCE = 12
# Shorter text does not repay the time that compressing it takes.
_COMPRESS_FROM = 1024


def commitment(salted: bytes) -> bytes:
    """Of a salt followed by its text."""
    return hashlib.sha256(salted).digest()


def key_id(key: bytes) -> str:
    return hashlib.sha256(b"provenance-es data key\n" + key).hexdigest()[:8]


class Cipher:
    """Encrypts with the last of its keys, and decrypts with any. A row is named by its key's id."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._ciphers = {key_id(key): AESGCM(key) for key in keys}
        self._current = key_id(keys[-1])

    def encrypt(self, place: str, data: bytes) -> tuple[str, bytes]:
        packed = b"z" + zstandard.compress(data, 3) if len(data) >= _COMPRESS_FROM else b"p" + data
        nonce = os.urandom(_NONCE)
        return self._current, nonce + self._ciphers[self._current].encrypt(nonce, packed, place.encode())

    def decrypt(self, place: str, name: str, data: bytes) -> bytes:
        if name not in self._ciphers:
            raise KeysError(f"the evidence is encrypted with key {name[:16]!r}, which is not among the keys given")
        try:
            packed = self._ciphers[name].decrypt(data[:_NONCE], data[_NONCE:], place.encode())
            if packed[:1] not in (b"p", b"z"):
                raise LaterReleaseError.of("the evidence is packed in a way")
            return zstandard.decompress(packed[1:]) if packed[:1] == b"z" else packed[1:]
        except (InvalidTag, ValueError, zstandard.ZstdError):
            raise CorruptLedgerError("the evidence does not decrypt: it was altered or moved") from None


def evidence_place(origin: str, window: str, piece: int) -> str:
    return f"{origin}\n{EVIDENCE}{window}\n{piece}"
