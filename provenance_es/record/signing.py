"""Ed25519 keys in the form of C2SP signed notes."""

import base64
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from provenance_es.errors import InputError, KeysError

_ED25519 = b"\x01"
_KEY = re.compile(r"([!-*,-~]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_PRIVATE = "PRIVATE+KEY+"


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def unb64(text: str | bytes) -> bytes:
    """Decodes the one canonical spelling, and raises `ValueError` for any other."""
    data = base64.b64decode(text, validate=True)
    if base64.b64encode(data) != (text.encode() if isinstance(text, str) else text):
        raise ValueError("base64 is not canonical")
    return data


def _split(text: str, what: str) -> tuple[str, str, bytes]:
    match = _KEY.fullmatch(text)
    if not match or unb64(match[3])[:1] != _ED25519:
        raise InputError(f"not an Ed25519 {what} key: expected name+id+base64")
    return match[1], match[2], unb64(match[3])[1:]


@dataclass(frozen=True)
class VerifierKey:
    """A public key with its name. `str` gives the form that `parse` takes."""

    name: str
    public: bytes

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-*,-~]+", self.name):
            raise InputError("a key's name must be ASCII, with no space and no plus sign")
        if len(self.public) != 32:
            raise InputError(f"an Ed25519 public key is 32 raw bytes, and this is {len(self.public)}")

    @classmethod
    def parse(cls, text: str) -> Self:
        if _PRIVATE in text:
            raise InputError("this is a private key, which must stay secret: give the public one")
        name, key_id, public = _split(text.strip(), "verifier")
        key = cls(name, public)
        if key.id != key_id:
            raise InputError(f"the verifier key says that its id is {key_id}, but it is {key.id}")
        return key

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.name.encode() + b"\n" + _ED25519 + self.public).hexdigest()[:8]

    def verifies(self, signature: bytes, data: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.public).verify(signature, data)
        except InvalidSignature:
            return False
        return True

    def __str__(self) -> str:
        return f"{self.name}+{self.id}+{b64(_ED25519 + self.public)}"


class Signer(Protocol):
    """What a KMS or an HSM implements: a public key, and plain Ed25519 over the bytes given."""

    @property
    def key(self) -> VerifierKey: ...

    def sign(self, data: bytes) -> bytes: ...


class CheckedSigner:
    """Checks each signature of an external signer, since one bad signature would break a chain for good."""

    def __init__(self, signer: Signer) -> None:
        self._signer, self.key = signer, signer.key
        if not isinstance(self.key, VerifierKey):
            raise KeysError("a signer's key must be a VerifierKey")

    def sign(self, data: bytes) -> bytes:
        try:
            signature = bytes(self._signer.sign(data))
        except Exception as error:
            raise KeysError(f"the signer failed, so nothing was stored: {error}") from error
        if not self.key.verifies(signature, data):
            raise KeysError(f"the signer's answer is not an Ed25519 signature by {self.key}, so nothing was stored")
        return signature


class LocalSigner:
    """A signer whose private key is in memory."""

    def __init__(self, name: str, seed: bytes | None = None) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(seed) if seed else Ed25519PrivateKey.generate()
        self.key = VerifierKey(name, self._private.public_key().public_bytes_raw())

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text.strip().startswith(_PRIVATE):
            raise InputError(f"not a private key: expected it to start with {_PRIVATE}")
        name, key_id, seed = _split(text.strip().removeprefix(_PRIVATE), "private")
        signer = cls(name, seed)
        if signer.key.id != key_id:
            raise InputError("the private key does not match its own id: it is damaged")
        return signer

    def sign(self, data: bytes) -> bytes:
        return self._private.sign(data)

    def export(self) -> str:
        """The private key, as `parse` takes it."""
        return f"{_PRIVATE}{self.key.name}+{self.key.id}+{b64(_ED25519 + self._private.private_bytes_raw())}"
