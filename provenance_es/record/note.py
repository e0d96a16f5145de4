"""C2SP signed notes, and the checkpoints that they carry."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from provenance_es import limits
from provenance_es.errors import CorruptLedgerError, InputError
from provenance_es.record.signing import Signer, VerifierKey, b64, unb64

_SIGNATURE = re.compile("\u2014 ([^ +]+) ([A-Za-z0-9+/=]{8,})")
_FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_CHECKPOINT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n(?:[^\n]+\n)*")


class Note(NamedTuple):
    """Some text, and its signatures as the key's name, the key's id and the signature proper."""

    text: str
    signatures: tuple[tuple[str, str, bytes], ...]

    @classmethod
    def sign(cls, text: str, signers: Iterable[Signer]) -> Self:
        return cls(text, tuple((s.key.name, s.key.id, s.sign(text.encode())) for s in signers))

    @classmethod
    def parse(cls, note: str) -> Self:
        text, blank, lines = note.rpartition("\n\n")
        if len(note) > limits.NOTE_LENGTH or not blank or not lines.endswith("\n") or _FORBIDDEN.search(note):
            raise InputError("not a signed note: expected text, a blank line, and lines of signatures")
        signatures = []
        for line in lines[:-1].split("\n"):
            match = _SIGNATURE.fullmatch(line)
            try:
                data = unb64(match[2] if match else "-")
            except ValueError:
                raise InputError("not a signed note: a signature line is malformed") from None
            signatures.append((line.split(" ")[1], data[:4].hex(), data[4:]))
        return cls(text + "\n", tuple(signatures))

    def signers(self, keys: Iterable[VerifierKey]) -> list[VerifierKey]:
        """Which of some keys signed. Other keys' signatures are ignored; a bad one of these is an error."""
        known, found = {(key.name, key.id): key for key in keys}, []
        for name, key_id, signature in self.signatures:
            if key := known.get((name, key_id)):
                if not key.verifies(signature, self.text.encode()):
                    raise CorruptLedgerError(f"the signature of key {name}+{key_id} on a note is wrong")
                found.append(key)
        return found

    def __str__(self) -> str:
        lines = (f"\u2014 {name} {b64(bytes.fromhex(key) + data)}\n" for name, key, data in self.signatures)
        return self.text + "\n" + "".join(lines)


class Checkpoint(NamedTuple):
    """A signed statement of the log's size and root. `str` gives the note."""

    origin: str
    size: int
    root: bytes
    note: Note

    @classmethod
    def sign(cls, origin: str, size: int, root: bytes, signers: Iterable[Signer], extension: str = "") -> Self:
        return cls(origin, size, root, Note.sign(f"{origin}\n{size}\n{b64(root)}\n{extension}", signers))

    @classmethod
    def parse(cls, text: str) -> Self:
        note = Note.parse(text)
        match = _CHECKPOINT.fullmatch(note.text)
        try:
            root = unb64(match[3] if match else "-")
        except ValueError:
            raise InputError("not a checkpoint: expected an origin, a size and a root hash, a line each") from None
        origin, size = note.text.split("\n")[:2]
        return cls(origin, int(size), root, note)

    def __str__(self) -> str:
        return str(self.note)
