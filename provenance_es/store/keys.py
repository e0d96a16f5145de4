"""A ledger's keys: one that signs, and those that encrypt its evidence."""

import hmac
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from provenance_es.errors import InputError, KeysError, StoreError
from provenance_es.record.sealed import Cipher, key_id
from provenance_es.record.signing import CheckedSigner, LocalSigner, Signer, VerifierKey, b64, unb64
from provenance_es.store.files import make_folder, publish, read_small

SECRET_FILE = "secret.json"
# New keys are saved here before the ledger names them, so that no crash can lose them.
NEXT_FILE = "next.json"
PUBLIC_FILE = "verifier.key"


CANNOT_WRITE = (
    "these keys can only read, since they hold no signing key: use the ledger's full keys to write, or open it with "
    "read_only=True"
)


class _NoSigner:
    """Stands in a reader's keys, which may not even know the public key."""

    def __init__(self, key: VerifierKey | None) -> None:
        self._key = key

    @property
    def key(self) -> VerifierKey:
        if self._key is None:
            raise KeysError("these keys hold data keys alone, and no public key to check signatures with")
        return self._key

    def sign(self, data: bytes) -> bytes:
        raise KeysError(CANNOT_WRITE)


class Keys:
    """`data_keys` are 32 bytes each, oldest first. The last one encrypts.

    `tag_key` makes keyed hashes, and decrypts nothing. It derives from the ledger's first data key, so it has to be
    given once a rekeying has retired that one. With a verifier key or None as `signer`, the keys can only read.
    """

    def __init__(
        self, signer: Signer | VerifierKey | None, data_keys: Sequence[bytes], tag_key: bytes | None = None
    ) -> None:
        if not data_keys or any(not isinstance(key, bytes) or len(key) != 32 for key in data_keys):
            raise KeysError("expected at least one data key, of 32 bytes each")
        if tag_key is not None and (not isinstance(tag_key, bytes) or len(tag_key) != 32):
            raise KeysError("expected a tag key of 32 bytes")
        self.tag_key = tag_key or hmac.digest(data_keys[0], b"tag", "sha256")
        self.signer: Signer
        if signer is None or isinstance(signer, VerifierKey):
            self.signer, self.public = _NoSigner(signer), signer
        else:
            self.signer = signer if isinstance(signer, LocalSigner | CheckedSigner) else CheckedSigner(signer)
            self.public = self.signer.key
        self.can_sign = not isinstance(self.signer, _NoSigner)
        self.data_keys = tuple(data_keys)
        self.data_key_ids = [key_id(key) for key in data_keys]
        self.cipher = Cipher(self.data_keys)

    @classmethod
    def generate(cls) -> Self:
        return cls(LocalSigner(f"provenance-es/{os.urandom(8).hex()}"), [os.urandom(32)])

    def read_only(self) -> Self:
        """These keys without the one that signs. They read all text, search by tag and verify."""
        return type(self)(self.public, self.data_keys, self.tag_key)

    def rotated(self, signer: Signer | None = None) -> Self:
        """These keys with a new data key, and with another signer: the one given, or a new one in memory."""
        if not self.can_sign:
            raise KeysError(CANNOT_WRITE)
        if signer is None and not isinstance(self.signer, LocalSigner):
            raise KeysError(
                "these keys have an external signer, so no new one can be made for them: call "
                "keys.rotated(new_signer), or keys.rotated(keys.signer) to keep it"
            )
        return type(self)(signer or LocalSigner(self.signer.key.name), [*self.data_keys, os.urandom(32)], self.tag_key)

    @classmethod
    def parse(cls, secret: str) -> Self:
        """Reads what `export` wrote, from a file, the environment or a secret store."""
        try:
            fields = json.loads(secret)
            tag_key = unb64(fields["tag"]) if "tag" in fields else None
            if "signing" in fields:
                signer: Signer | VerifierKey | None = LocalSigner.parse(fields["signing"])
            else:
                signer = VerifierKey.parse(fields["verifier"]) if "verifier" in fields else None
            return cls(signer, [unb64(key) for key in fields["data"]], tag_key)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise KeysError("the secret keys are damaged: expected JSON with 'data', and 'signing' to write") from None

    def export(self) -> str:
        if isinstance(self.signer, LocalSigner):
            key = {"signing": self.signer.export()}
        elif self.can_sign:
            raise KeysError("an external signer's key cannot be exported")
        else:
            key = {"verifier": str(self.public)} if self.public else {}
        return json.dumps({**key, "data": [b64(each) for each in self.data_keys], "tag": b64(self.tag_key)})

    @classmethod
    def load(cls, folder: Path, name: str = SECRET_FILE) -> Self | None:
        try:
            keys = cls.parse(read_small(folder / name))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeysError) as error:
            raise KeysError(f"cannot read {folder / name}: {error}") from None
        if keys.public or not (folder / PUBLIC_FILE).exists():
            return keys
        return cls(verifier_key(folder / PUBLIC_FILE), keys.data_keys, keys.tag_key)

    def save(self, folder: Path, name: str = SECRET_FILE, replace: bool = False) -> Self:
        """Gives the keys that the file then holds: of several processes that save at once, one wins."""
        try:
            make_folder(folder, 0o700)
            publish(folder / name, self.export(), replace=replace)
            keys = self.parse(read_small(folder / name))
            if name == SECRET_FILE and keys.public:
                publish(folder / PUBLIC_FILE, f"{keys.public}\n", 0o644, replace=True)
        except (OSError, StoreError) as error:
            raise KeysError(f"cannot save keys in {folder}: {error}") from None
        return keys

    def tag(self, data: bytes) -> str:
        """A hash that only the holder of the keys can compute. It survives rotation and rekeying."""
        return b64(hmac.digest(self.tag_key, data, "sha256")[:15])


def verifier_key(given: str | os.PathLike[str] | VerifierKey) -> VerifierKey:
    """A verifier key, given as itself, as its text, or as a file that holds its text."""
    if isinstance(given, VerifierKey):
        return given
    if isinstance(given, str) and "+" in given and not os.path.exists(given):
        return VerifierKey.parse(given)
    try:
        return VerifierKey.parse(read_small(given))
    except OSError as error:
        raise InputError(f"{given} is neither a verifier key nor a file to read one from: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{given}: {error}") from None
