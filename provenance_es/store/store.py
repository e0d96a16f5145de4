"""One ledger's chains and evidence: commits them, and reads them back checked."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from provenance_es.errors import CorruptLedgerError, StoreError
from provenance_es.record import chain
from provenance_es.record.chain import Commit, Row, Stamp
from provenance_es.record.log import Leaf, salt_of, salted_id
from provenance_es.record.sealed import evidence_place
from provenance_es.record.streams import EVENTS, EVIDENCE, LEDGER
from provenance_es.record.values import Event
from provenance_es.store.anchors import Anchor, Anchors
from provenance_es.store.checkpointer import Checkpointer
from provenance_es.store.database import Database, Rows
from provenance_es.store.keyring import Keyring, create_ledger
from provenance_es.store.keys import Keys
from provenance_es.store.log import Log


class Store:
    """Its `keyring` knows the keys to write with, and its `checkpointer` anchors what was written."""

    def __init__(
        self,
        database: Database,
        keys: Keys,
        anchors: Sequence[Anchor],
        writable: bool,
        folder: Path | None = None,
        recovering: bool = False,
    ) -> None:
        """Refuses a store that is behind an anchor, unless `recovering`. Rotated keys appear in `folder`."""
        self.database, self.anchors, self.writable = database, Anchors(anchors), writable
        self._purges: dict[str, StoreError | None] = {}
        # An anchor that holds a checkpoint, or rows without a first one, show that there was a ledger here.
        if writable and not (database.last(LEDGER) or self.anchors.visit().held or any(database.streams())):
            create_ledger(database, keys)
        self.keyring = Keyring(database, keys, folder)
        self.origin = self.keyring.succession.origin
        self.log = Log(database, self.origin)
        self.checkpointer = Checkpointer(self.log, self.keyring, self.anchors, self.head)
        if not recovering:
            self.checkpointer.check_anchors(writable)

    def after_fork(self) -> None:
        self.keyring.after_fork()
        self.checkpointer.after_fork()

    @property
    def keys(self) -> Keys:
        return self.keyring.keys

    def require_writable(self) -> None:
        if not self.writable:
            raise StoreError("the ledger was opened read-only")
        if self.checkpointer.rolled_back:
            raise self.checkpointer.rolled_back

    def chains(self) -> list[str]:
        """The streams of the ledger's own chain and of every window."""
        return [LEDGER, *(EVENTS + window for window in self.database.windows())]

    def genesis(self, stream: str) -> bytes:
        return chain.genesis("" if stream == LEDGER else self.origin, stream)

    def read(self, stream: str, version: int, head: bytes, upto: int | None = None) -> Iterator[Commit]:
        """The commits after a head. They are authentic only once the iteration has ended without an error."""
        commit = None
        for commit in chain.commits(self.database.rows(stream, version, upto), head, version):
            yield commit
        if commit:
            self.keyring.authenticate(commit)

    def head(self, stream: str) -> Leaf:
        """A chain's newest head, authenticated."""
        leaf = self.log.mark(stream)
        if leaf is None:
            first = self.database.row(stream, 1)
            if first is None:
                raise CorruptLedgerError("event 1 is missing", version=1)
            leaf = Leaf(salted_id(salt_of(first), stream), 0, self.genesis(stream))
        for commit in self.read(stream, leaf.version, leaf.head):
            leaf = Leaf(leaf.chain, commit.version, commit.head)
        return leaf

    def evidence(self, window: str, piece: int, count: int = 1) -> dict[int, bytes]:
        """The salted evidence that exists among `count` pieces."""
        return self._decrypted(window, lambda: self.database.select(EVIDENCE + window, piece, count, piece + count))

    def picked_evidence(self, window: str, pieces: Iterable[int]) -> dict[int, bytes]:
        versions = [piece + 1 for piece in pieces]
        return self._decrypted(window, lambda: self.database.pick(EVIDENCE + window, versions))

    def _decrypted(self, window: str, read: Callable[[], Sequence[Row]]) -> dict[int, bytes]:
        keys, rows = self.keys, read()
        if any(row.name not in keys.data_key_ids for row in rows):
            # A rekeying may have retired the keys of these rows by the time that the new ones are taken up.
            self.keyring.follow()
            keys, rows = self.keys, read()
        decrypt = keys.cipher.decrypt
        return {n - 1: decrypt(evidence_place(self.origin, window, n - 1), name, data) for n, name, data in rows}

    def commit(
        self,
        window: str,
        after: Leaf,
        events: Sequence[Event],
        stamp: Stamp,
        evidence: Mapping[int, bytes],
        destroy: Sequence[int] | None = None,
    ) -> bytes:
        """Writes events with their evidence, and returns the new head."""
        self.require_writable()
        stream = EVENTS + window

        def write(keys: Keys, vacancy: Rows) -> bytes:
            sealed, head = chain.seal(after.head, after.version, events, stamp, keys.signer)
            rows = [*vacancy, *((stream, row) for row in sealed)]
            for piece, salted in evidence.items():
                place = evidence_place(self.origin, window, piece)
                rows.append((EVIDENCE + window, Row(piece + 1, *keys.cipher.encrypt(place, salted))))
            leaf = Leaf(after.chain, sealed[-1].version, head)
            try:
                if destroy is None:
                    self.database.insert(rows)
                else:
                    self.database.erase(rows, window, [piece + 1 for piece in destroy])
                    self._purges[window] = None
                self.checkpointer.note(stream, leaf, len(events))
            except BaseException as error:
                # A commit can be interrupted, or fail to report back, after it has gone through.
                if not self._has(stream, sealed[-1]):
                    raise
                self.checkpointer.note(stream, leaf, len(events))
                if not isinstance(error, StoreError):
                    raise
                if destroy is not None:
                    self._purges[window] = error
            return head

        return self.keyring.with_current_keys(write)

    def _has(self, stream: str, row: Row) -> bool:
        with suppress(StoreError):
            return self.database.row(stream, row.version) == row
        return False

    def require_purged(self, window: str) -> None:
        """Raises unless erased rows have left the files too. What an earlier call erased is purged again."""
        if window not in self._purges:
            self.database.erase([], window, [])
        elif error := self._purges.pop(window):
            raise error

    def close(self) -> None:
        self.checkpointer.close()
