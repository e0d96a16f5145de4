"""Evidence: salted, compressed, padded, encrypted and bound to its place."""

import hashlib
import os
import struct
import threading
from collections.abc import Sequence

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from provenance_es.errors import CorruptLedgerError, KeysError, LaterReleaseError
from provenance_es.record.streams import EVIDENCE

SALT = 16
_NONCE = 12
# All that is shorter than the first size is stored at that size. Below the second, compression saves no room.
_SMALLEST, _COMPRESS_FROM = 256, 4096
# The least steps between sizes, without compression and with it.
_STEP, _COMPRESSED_STEP = 64, 512
# The most that zstd adds to a short text, and the head of a frame that it skips: a magic number and a length.
_FRAMING, _SKIPPABLE, _SKIP = 16, struct.Struct("<II"), 0x184D2A50


def commitment(salted: bytes) -> bytes:
    """Of a salt followed by its text."""
    return hashlib.sha256(salted).digest()


def key_id(key: bytes) -> str:
    return hashlib.sha256(b"provenance-es data key\n" + key).hexdigest()[:8]


class _Compressors(threading.local):
    """Making one costs more than a message does, and threads cannot share one."""

    def __init__(self) -> None:
        self.short, self.long = zstandard.ZstdCompressor(-64), zstandard.ZstdCompressor(3)


_COMPRESSORS = _Compressors()


def _packed(data: bytes, smallest: int) -> bytes:
    """Its size is a multiple of a step, which grows with the text and is about a tenth of it.

    How well a text compresses tells which of its words repeat, so that has no say in the size of a short one.
    """
    is_short = len(data) < _COMPRESS_FROM
    frame = (_COMPRESSORS.short if is_short else _COMPRESSORS.long).compress(data)
    used = len(frame) + _SKIPPABLE.size
    least = max(len(data) + _FRAMING + _SKIPPABLE.size if is_short else 0, used, smallest)
    step = max(_STEP if is_short else _COMPRESSED_STEP, 1 << least.bit_length() >> 4)
    padding = least + -least % step - used
    return b"".join((b"z", frame, _SKIPPABLE.pack(_SKIP, padding), bytes(padding)))


class Cipher:
    """Encrypts with the last of its keys, and decrypts with any. A row is named by its key's id."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._ciphers = {key_id(key): AESGCM(key) for key in keys}
        self._current = key_id(keys[-1])

    def encrypt(self, place: str, data: bytes, smallest: int = _SMALLEST) -> tuple[str, bytes]:
        nonce, packed = os.urandom(_NONCE), _packed(data, smallest)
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
