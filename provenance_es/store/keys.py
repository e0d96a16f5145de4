"""A ledger's keys: one that signs, and those that encrypt its evidence."""

import hmac
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from provenance_es.errors import InputError, KeysError
from provenance_es.signing import LocalSigner, Signer, VerifierKey, b64, unb64
from provenance_es.store.files import publish
from provenance_es.store.sidecar import Cipher

SECRET_FILE = "secret.json"
PUBLIC_FILE = "verifier.key"


class Keys:
    """`data_keys` are 32 bytes each, oldest first. The last one encrypts."""

    def __init__(self, signer: Signer, data_keys: Sequence[bytes]) -> None:
        if not data_keys or any(len(key) != 32 for key in data_keys):
            raise KeysError("expected at least one data key, of 32 bytes each")
        self.signer, self.data_keys = signer, tuple(data_keys)
        self.cipher = Cipher(self.data_keys)

    @classmethod
    def generate(cls) -> Self:
        return cls(LocalSigner(f"provenance-es/{os.urandom(8).hex()}"), [os.urandom(32)])

    @classmethod
    def parse(cls, secret: str) -> Self:
        """Reads what `export` wrote, from a file, the environment or a secret store."""
        try:
            fields = json.loads(secret)
            return cls(LocalSigner.parse(fields["signing"]), [unb64(key) for key in fields["data"]])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise KeysError("the secret keys are damaged: expected JSON with 'signing' and 'data'") from None

    def export(self) -> str:
        if not isinstance(self.signer, LocalSigner):
            raise KeysError("an external signer's key cannot be exported")
        return json.dumps({"signing": self.signer.export(), "data": [b64(key) for key in self.data_keys]})

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        try:
            return cls.parse((folder / SECRET_FILE).read_text("utf-8-sig"))
        except FileNotFoundError:
            return None
        except (OSError, UnicodeError) as error:
            raise KeysError(f"cannot read the keys in {folder}: {error}") from None

    @classmethod
    def create(cls, folder: Path) -> Self:
        """Of several processes that create the folder at once, one wins and all use its keys."""
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            publish(folder / SECRET_FILE, cls.generate().export())
            keys = cls.parse((folder / SECRET_FILE).read_text())
            publish(folder / PUBLIC_FILE, f"{keys.signer.key}\n", 0o644)
        except OSError as error:
            raise KeysError(f"cannot create keys in {folder}: {error}") from None
        return keys

    def tag(self, data: bytes) -> str:
        """A hash that only the holder of the keys can compute. It survives rotation."""
        return b64(hmac.digest(hmac.digest(self.data_keys[0], b"tag", "sha256"), data, "sha256")[:15])


def verifier_key(given: str | os.PathLike[str] | VerifierKey) -> VerifierKey:
    """A verifier key, given as itself, as its text, or as a file that holds its text."""
    if isinstance(given, VerifierKey):
        return given
    if not os.path.isfile(given):
        return VerifierKey.parse(str(given))
    try:
        return VerifierKey.parse(Path(given).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{given}: {error}") from None
