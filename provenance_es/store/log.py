"""Adds checkpoints to a ledger's log, and compares it with those held elsewhere."""

from collections.abc import Iterable, Sequence

from provenance_es.errors import ConflictError, CorruptLedgerError, RollbackError
from provenance_es.record.chain import Row
from provenance_es.record.log import LEAF, LOST, Leaf, checkpoint_in, following
from provenance_es.record.merkle import Frontier, leaf_hash
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import Signer, VerifierKey, b64
from provenance_es.record.streams import LOG, marks_of
from provenance_es.store.database import Database, Rows


class Log:
    def __init__(self, database: Database, origin: str) -> None:
        self._database, self._origin = database, origin
        self._trusted: tuple[Row, Frontier, Checkpoint] | None = None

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
        """A chain's newest leaf in the log."""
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
        self, heads: dict[str, Leaf], signer: Signer, keys: Sequence[VerifierKey], vacancy: Rows, beyond: int
    ) -> Checkpoint | None:
        """Covers the heads of some chains, by stream. Checkpointers compete, and the loser starts again.

        The log is first filled to `beyond` leaves. `vacancy` is inserted with them: see `Keyring.with_current_keys`.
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
            checkpoint = Checkpoint.sign(self._origin, frontier.size, frontier.root, [signer], following(before))
            closing = f"\n{' '.join(map(b64, frontier.peaks))}\n{checkpoint}".encode()
            last = Row(frontier.size, LEAF, rows[-1][1].data + closing)
            try:
                self._database.insert([*vacancy, *rows[:-1], (LOG, last)])
            except ConflictError:
                if self.size(keys) <= size:
                    raise
                continue
            self._trusted = last, frontier, checkpoint
            return checkpoint
