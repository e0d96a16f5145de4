"""The log: a Merkle tree over the heads of all chains, signed as checkpoints.

A row of the log is one leaf. The last leaf of a checkpoint goes on with the tree's frontier and the note.
Each note holds the hash of the row that closed the checkpoint before it, so the last signature covers them all.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from provenance_es.errors import CorruptLedgerError
from provenance_es.record import chain
from provenance_es.record.chain import Opening, Row
from provenance_es.record.merkle import Frontier, Tree, leaf_hash
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import unb64

LEAF = "leaf.1"
_LEAF = re.compile(rb"([0-9a-f]{32}) ([1-9][0-9]{0,17}) ([0-9a-f]{64})")


def salted_id(salt: str, stream: str) -> str:
    """Names a chain in the log, without telling its name to whoever lacks its first event."""
    return hashlib.sha256(f"{salt}\n{stream}".encode()).hexdigest()[:32]


class Leaf(NamedTuple):
    chain: str
    version: int
    head: bytes

    @classmethod
    def parse(cls, data: bytes) -> Self:
        match = _LEAF.fullmatch(data)
        if match is None:
            raise CorruptLedgerError("a leaf of the log is malformed")
        return cls(match[1].decode(), int(match[2]), bytes.fromhex(match[3].decode()))

    def __bytes__(self) -> bytes:
        return f"{self.chain} {self.version} {self.head.hex()}".encode()


# Stands in for each leaf that a restore lost, so that the log never shrinks and anchors only advance.
LOST = Leaf("0" * 32, 1, bytes(32))


def checkpoint_in(row: Row) -> tuple[Frontier, Checkpoint] | None:
    """What follows the leaf, in a row that closes a checkpoint."""
    _, closes, rest = row.data.partition(b"\n")
    peaks, _, note = rest.partition(b"\n")
    if not closes:
        return None
    try:
        frontier = Frontier(row.version, tuple(map(unb64, peaks.split(b" "))))
        checkpoint = Checkpoint.parse(note.decode())
    except ValueError:
        raise CorruptLedgerError(f"the checkpoint in row {row.version} of the log is malformed") from None
    shaped = list(map(len, frontier.peaks)) == [32] * row.version.bit_count()
    if not shaped or (checkpoint.size, checkpoint.root) != (row.version, frontier.root):
        raise CorruptLedgerError(f"the checkpoint in row {row.version} of the log is not of that row")
    return frontier, checkpoint


def following(closing: Row | None) -> str:
    """The extension line of the next checkpoint."""
    return f"after {hashlib.sha256(closing.data if closing else b'').hexdigest()}\n"


def salt_of(first: Row) -> str:
    """The salt in a chain's first row."""
    salt = Opening.of(first).salt
    if salt is None:
        chain.parse(*first)  # It raises `LaterReleaseError` for an event that may name its salt otherwise.
        raise CorruptLedgerError("the chain does not start with its opening event", version=1)
    return salt


def read_log(rows: Iterable[Row], origin: str) -> tuple[list[Leaf], Tree, Checkpoint | None]:
    """All leaves, their tree, and the last checkpoint, whose signature is the caller's to check."""
    leaves, hashes, closing = list[Leaf](), list[bytes](), None
    for expected, row in enumerate(rows, 1):
        data, closes, rest = row.data.partition(b"\n")
        if row[:2] != (expected, LEAF):
            raise CorruptLedgerError(f"row {expected} of the log is missing, or is not a leaf")
        leaves.append(Leaf.parse(data))
        hashes.append(leaf_hash(data))
        if closes:
            if f"\n{following(closing)}\n".encode() not in rest:
                raise CorruptLedgerError(f"checkpoint {expected} of the log does not follow the one before it")
            closing = row
    tree, last = Tree(hashes), closing and checkpoint_in(closing)
    if leaves and (not last or last[1][:3] != (origin, len(leaves), tree.root(0, len(leaves)))):
        raise CorruptLedgerError("the log does not end in a checkpoint of its leaves")
    return leaves, tree, last[1] if last else None
