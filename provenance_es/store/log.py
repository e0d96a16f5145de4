"""The log: a Merkle tree over the heads of all chains, signed as checkpoints.

A row of the log is one leaf. The last leaf of a checkpoint goes on with the tree's frontier and the note.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from provenance_es.errors import ConflictError, CorruptLedgerError, InputError, RollbackError
from provenance_es.signing import Signer, VerifierKey, b64, unb64
from provenance_es.store.chain import Row
from provenance_es.store.database import LOG, MARKS, Database
from provenance_es.store.merkle import Frontier, leaf_hash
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


class Entry(NamedTuple):
    """A row of the log. Only the last of a checkpoint has a frontier and a checkpoint."""

    leaf: Leaf
    frontier: Frontier | None
    checkpoint: Checkpoint | None

    @classmethod
    def parse(cls, row: Row) -> Self:
        data, closes, rest = row.data.partition(b"\n")
        peaks, _, note = rest.partition(b"\n")
        if row.name != LEAF:
            raise CorruptLedgerError(f"row {row.version} of the log is not a leaf")
        if not closes:
            return cls(Leaf.parse(data), None, None)
        try:
            frontier = Frontier(row.version, tuple(map(unb64, peaks.split(b" "))))
            checkpoint = Checkpoint.parse(note.decode())
        except (ValueError, InputError):
            raise CorruptLedgerError(f"the checkpoint in row {row.version} of the log is malformed") from None
        if (checkpoint.size, checkpoint.root) != (frontier.size, frontier.root):
            raise CorruptLedgerError(f"the checkpoint in row {row.version} of the log is not of that row")
        return cls(Leaf.parse(data), frontier, checkpoint)


class Log:
    def __init__(self, database: Database, origin: str) -> None:
        self._database, self._origin = database, origin
        self._trusted: Row | None = None

    def entries(self) -> Iterator[Entry]:
        for expected, row in enumerate(self._database.rows(LOG, -(2**62)), 1):
            if row.version != expected:
                raise CorruptLedgerError(f"row {expected} of the log is missing")
            yield Entry.parse(row)

    def leaves(self, size: int) -> Iterator[Leaf]:
        return (Leaf.parse(row.data.partition(b"\n")[0]) for row in self._database.rows(LOG, 0, size))

    def tip(self, keys: Iterable[VerifierKey]) -> tuple[Frontier, Checkpoint | None]:
        row = self._database.last(LOG)
        if row is None:
            return Frontier(), None
        _, frontier, checkpoint = Entry.parse(row)
        if frontier is None or checkpoint is None:
            raise CorruptLedgerError("the log does not end in a checkpoint")
        if row != self._trusted and (checkpoint.origin != self._origin or not checkpoint.note.signers(keys)):
            raise CorruptLedgerError("the log's last checkpoint is not signed with this ledger's key")
        self._trusted = row
        return frontier, checkpoint

    def mark(self, stream: str) -> Leaf | None:
        row = self._database.last(marks_of(stream))
        return Leaf.parse(row.data) if row else None

    def extends(self, held: Checkpoint) -> bool:
        row = self._database.row(LOG, held.size) if held.size < 2**62 else None
        ours = Entry.parse(row).checkpoint if row else None
        return ours is not None and (ours.origin, ours.root) == (held.origin, held.root)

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
            frontier, checkpoint = self.tip(keys)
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
                return self.tip(keys)[1]
            checkpoint = Checkpoint.sign(self._origin, frontier.size, frontier.root, signers)
            closing = f"\n{' '.join(map(b64, frontier.peaks))}\n{checkpoint}".encode()
            last = Row(frontier.size, LEAF, rows[-1][1].data + closing)
            try:
                self._database.insert([*rows[:-1], (LOG, last)])
            except ConflictError:
                if self.tip(keys)[0].size <= size:
                    raise
                continue
            self._trusted = last
            return checkpoint
