"""The log: a Merkle tree over the heads of all chains, signed as checkpoints.

A row of the log is one leaf. The last leaf of a checkpoint goes on with the tree's frontier and the note.
Each note holds the hash of the row that closed the checkpoint before it, so the last signature covers them all.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from provenance_es.errors import ConflictError, CorruptLedgerError, RollbackError
from provenance_es.signing import Signer, VerifierKey, b64, unb64
from provenance_es.store.chain import Row
from provenance_es.store.database import LOG, MARKS, Database
from provenance_es.store.merkle import Frontier, Tree, leaf_hash
from provenance_es.store.note import Checkpoint

LEAF = "leaf.1"
_LEAF = re.compile(rb"([0-9a-f]{32}) ([1-9][0-9]{0,17}) ([0-9a-f]{64})")


def salted_id(salt: str, stream: str) -> str:
    """Names a chain in the log, without telling its name to whoever lacks its first event."""
    return hashlib.sha256(f"{salt}\n{stream}".encode()).hexdigest()[:32]


def marks_of(stream: str) -> str:
    """Where a chain's own leaves are repeated, so that a writer finds the last without reading the log."""
    return MARKS + hashlib.sha256(stream.encode()).hexdigest()[:32]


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


def _following(closing: Row | None) -> str:
    """The extension line of the next checkpoint."""
    return f"after {hashlib.sha256(closing.data if closing else b'').hexdigest()}\n"


class Log:
    def __init__(self, database: Database, origin: str) -> None:
        self._database, self._origin = database, origin
        self._trusted: tuple[Row, Frontier, Checkpoint] | None = None

    def read(self) -> tuple[list[Leaf], Tree, Checkpoint | None]:
        """All leaves, their tree, and the last checkpoint, whose signature is the caller's to check."""
        leaves, hashes, closing = list[Leaf](), list[bytes](), None
        for expected, row in enumerate(self._database.rows(LOG, -(2**62)), 1):
            data, closes, rest = row.data.partition(b"\n")
            if row[:2] != (expected, LEAF):
                raise CorruptLedgerError(f"row {expected} of the log is missing, or is not a leaf")
            leaves.append(Leaf.parse(data))
            hashes.append(leaf_hash(data))
            if closes:
                if f"\n{_following(closing)}\n".encode() not in rest:
                    raise CorruptLedgerError(f"checkpoint {expected} of the log does not follow the one before it")
                closing = row
        tree, last = Tree(hashes), closing and checkpoint_in(closing)
        if leaves and (not last or last[1][:3] != (self._origin, len(leaves), tree.root(0, len(leaves)))):
            raise CorruptLedgerError("the log does not end in a checkpoint of its leaves")
        return leaves, tree, last[1] if last else None

    def _tip(self, keys: Iterable[VerifierKey]) -> tuple[Row | None, Frontier, Checkpoint | None]:
        row = self._database.last(LOG)
        if row is None:
            return None, Frontier(), None
        if (known := self._trusted) and known[0] == row:
            return known
        found = checkpoint_in(row)
        if found is None or found[1].origin != self._origin or not found[1].note.signers(keys):
            raise CorruptLedgerError("the log does not end in a checkpoint that is signed with this ledger's key")
        self._trusted = row, *found
        return row, *found

    def size(self, keys: Iterable[VerifierKey]) -> int:
        return self._tip(keys)[1].size

    def mark(self, stream: str) -> Leaf | None:
        row = self._database.last(marks_of(stream))
        return Leaf.parse(row.data) if row else None

    def extends(self, held: Checkpoint) -> bool:
        row = self._database.row(LOG, held.size) if held.size < 2**62 else None
        if (known := self._trusted) and known[0] == row:
            return known[2][:3] == held[:3]
        ours = row and checkpoint_in(row)
        return ours is not None and ours[1][:3] == held[:3]

    def require_extends(self, held: Checkpoint, anchor: object) -> None:
        if not self.extends(held):
            raise RollbackError(
                f"the anchor {anchor} holds a checkpoint of {held.size} entries that this ledger does not have: "
                "it was rolled back, replaced or is another ledger. Restore it, or run `provenance-es recover`",
                size=held.size,
            )

    def append(
        self, heads: dict[str, Leaf], signers: Sequence[Signer], keys: Sequence[VerifierKey], beyond: int = 0
    ) -> Checkpoint | None:
        """Covers the heads of some chains, by stream. Checkpointers compete, and the loser starts again.

        The log is first filled to `beyond` leaves.
        """
        while True:
            before, frontier, _ = self._tip(keys)
            rows: list[tuple[str, Row]] = []
            size = frontier.size
            while frontier.size < beyond:
                frontier = frontier.extended(leaf_hash(bytes(LOST)))
                rows.append((LOG, Row(frontier.size, LEAF, bytes(LOST))))
            for stream, leaf in heads.items():
                mark = self.mark(stream)
                if mark is None or mark.version < leaf.version:
                    frontier = frontier.extended(leaf_hash(bytes(leaf)))
                    rows.append((marks_of(stream), Row(leaf.version, LEAF, bytes(leaf))))
                    rows.append((LOG, Row(frontier.size, LEAF, bytes(leaf))))
            if not rows:
                return self._tip(keys)[2]
            checkpoint = Checkpoint.sign(self._origin, frontier.size, frontier.root, signers, _following(before))
            closing = f"\n{' '.join(map(b64, frontier.peaks))}\n{checkpoint}".encode()
            last = Row(frontier.size, LEAF, rows[-1][1].data + closing)
            try:
                self._database.insert([*rows[:-1], (LOG, last)])
            except ConflictError:
                if self.size(keys) <= size:
                    raise
                continue
            self._trusted = last, frontier, checkpoint
            return checkpoint
