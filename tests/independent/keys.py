"""Hashes, keys and notes, and which keys a reader trusts."""

import hashlib
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.independent.findings import Fault, reading, require


def sha(*parts):
    return hashlib.sha256(b"".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)).digest()


def b64(data):
    return b64encode(data).decode()


def raw(text):
    """Decodes base64 in its one canonical spelling."""
    text = text.decode() if isinstance(text, bytes) else text
    if b64(data := b64decode(text)) != text:
        raise ValueError("not canonical base64")
    return data


def name_and_id(key):
    name, stated, public = key.split("+", 2)
    if stated != sha(name, "\n", raw(public))[:4].hex():
        raise ValueError("a key with another's id")
    return name, stated


def signs(key, signature, data):
    try:
        Ed25519PublicKey.from_public_bytes(raw(key.split("+", 2)[2])[1:]).verify(signature, data)
    except InvalidSignature:
        return False
    return True


class Note:
    def __init__(self, data, what):
        self.what, self.signatures = what, []
        with reading(Fault.NOTE, what):
            text, _, rest = data.decode().rpartition("\n\n")
            require(text and rest.endswith("\n"), Fault.NOTE, f"{what} is no note")
            self.text = text + "\n"
            for line in rest[:-1].split("\n"):
                dash, name, signature = line.split(" ")
                require(dash == "—", Fault.NOTE, f"{what} is no note")
                self.signatures.append(((name, raw(signature)[:4].hex()), raw(signature)[4:]))


class Trust:
    """The keys that count, each with the size of the log at which it was retired, or None."""

    def __init__(self, brought):
        self.until = dict.fromkeys(brought)

    def by_id(self, key_id):
        return next((key for key in self.until if name_and_id(key)[1] == key_id), None)

    def check(self, note, size=None):
        """A retired key counts only for a checkpoint, whose `size` is given."""
        vouched = False
        for key, until in self.until.items():
            for signer, signature in note.signatures:
                if signer == name_and_id(key):
                    require(signs(key, signature, note.text.encode()), Fault.NOTE, f"{note.what} has a false signature")
                    vouched |= until is None or (size is not None and size <= until)
        require(vouched, Fault.UNTRUSTED, f"no trusted key signed {note.what}")
