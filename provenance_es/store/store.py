"""One ledger's database, keys and anchors: commits rows, reads them back checked, and checkpoints."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from provenance_es.domain.events import Event, Opened
from provenance_es.errors import (
    AnchorError,
    ConflictError,
    CorruptLedgerError,
    KeysError,
    ProvenanceError,
    RollbackError,
    StoreError,
)
from provenance_es.signing import VerifierKey
from provenance_es.store import chain
from provenance_es.store.anchors import Anchor
from provenance_es.store.chain import Commit, Row, Stamp
from provenance_es.store.database import EVENTS, EVIDENCE, LEDGER, Database
from provenance_es.store.keys import Keys
from provenance_es.store.log import Leaf, Log, salted_id
from provenance_es.store.note import Checkpoint
from provenance_es.store.sidecar import key_id

logger = logging.getLogger("provenance_es")
CHECKPOINT_EVENTS = 1000
CHECKPOINT_SECONDS = 30.0


class LedgerCreated(Event):
    """The first event of the ledger's own chain."""

    name = "ledger-created.1"
    origin: str
    salt: str
    key: str
    data_key: str


def now() -> int:
    return time.time_ns() // 1000


def salt_of(first: Row) -> str:
    """The salt in a chain's first row."""
    event = chain.parse(*first)
    if not isinstance(event, Opened | LedgerCreated):
        raise CorruptLedgerError("the chain does not start with its opening event", version=1)
    return event.salt


def evidence_place(origin: str, window: str, piece: int) -> str:
    return f"{origin}\n{EVIDENCE}{window}\n{piece}"


class Store:
    def __init__(self, database: Database, keys: Keys, anchors: Sequence[Anchor], writable: bool) -> None:
        """Raises `CorruptLedgerError` for a store that is behind one of its anchors."""
        self.database, self.keys, self.anchors, self.writable = database, keys, anchors, writable
        self.trusted: dict[str, VerifierKey] = {keys.signer.key.id: keys.signer.key}
        self._pending: dict[str, Leaf] = {}
        self.after_fork()
        held = [(anchor, checkpoint) for anchor in anchors if (checkpoint := anchor.latest())]
        if writable and not held and not database.last(LEDGER):
            self._create()
        self.origin = self._read_origin()
        self.log = Log(database, self.origin)
        for anchor, checkpoint in held:
            self.log.require_extends(checkpoint, anchor)
        if writable and len(held) < len(anchors):
            self._pending[LEDGER] = self._head(LEDGER)
            self.checkpoint_or_warn()

    def after_fork(self) -> None:
        self._lock, self._checkpointing = threading.Lock(), threading.RLock()
        self._timer: threading.Timer | None = None
        self._events = 0

    def _create(self) -> None:
        created = LedgerCreated(
            origin=f"provenance-es/{os.urandom(16).hex()}",
            salt=os.urandom(16).hex(),
            key=str(self.keys.signer.key),
            data_key=key_id(self.keys.data_keys[0]),
        )
        rows, _ = chain.seal(chain.genesis("", LEDGER), 0, [created], Stamp(at=now()), self.keys.signer)
        with suppress(ConflictError):
            self.database.insert([(LEDGER, row) for row in rows])

    def _read_origin(self) -> str:
        first = self.database.row(LEDGER, 1)
        if first is None:
            raise RollbackError(
                f"{self.database.location} holds no ledger. If its anchor has a checkpoint, the ledger was "
                "deleted or replaced: restore it, or move the keys and the anchor away to start a new one"
            )
        created = chain.parse(*first)
        if not isinstance(created, LedgerCreated):
            raise CorruptLedgerError("the ledger's chain does not start with its creation")
        if created.key not in map(str, self.trusted.values()):
            raise KeysError(f"these keys are not this ledger's, which is signed with {created.key}")
        if created.data_key != key_id(self.keys.data_keys[0]):
            raise KeysError(f"these keys lack this ledger's data key {created.data_key}")
        for _ in self.read(LEDGER, 0, chain.genesis("", LEDGER)):
            pass
        return created.origin

    def genesis(self, stream: str) -> bytes:
        return chain.genesis("" if stream == LEDGER else self.origin, stream)

    def read(self, stream: str, version: int, head: bytes, upto: int | None = None) -> Iterator[Commit]:
        """The commits after a head. They are authentic only once the iteration has ended without an error."""
        commit = None
        for commit in chain.commits(self.database.rows(stream, version, upto), head, version):
            yield commit
        if commit:
            self.authenticate(commit)

    def authenticate(self, commit: Commit) -> None:
        """Checks a commit's signature, which covers all that came before it."""
        key = self.trusted.get(commit.key_id)
        if key is None or not commit.signed_by(key):
            raise CorruptLedgerError(
                f"the signature on event {commit.version} does not hold: run `provenance-es verify`",
                version=commit.version,
            )

    def evidence(self, window: str, piece: int, count: int = 1) -> dict[int, bytes]:
        """The salted evidence that exists among `count` pieces."""
        rows = self.database.select(EVIDENCE + window, piece, count, piece + count)
        decrypt = self.keys.cipher.decrypt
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
        if not self.writable:
            raise StoreError("the ledger was opened read-only")
        stream, encrypt = EVENTS + window, self.keys.cipher.encrypt
        sealed, head = chain.seal(after.head, after.version, events, stamp, self.keys.signer)
        rows = [(stream, row) for row in sealed]
        for piece, salted in evidence.items():
            place = evidence_place(self.origin, window, piece)
            rows.append((EVIDENCE + window, Row(piece + 1, *encrypt(place, salted))))
        try:
            if destroy is None:
                self.database.insert(rows)
            else:
                self.database.erase(rows, window, [piece + 1 for piece in destroy])
        except StoreError:
            # A commit can fail to report back after it has gone through.
            if destroy is not None or self.database.row(stream, sealed[-1].version) != sealed[-1]:
                raise
        self._note(stream, Leaf(after.chain, sealed[-1].version, head), len(events))
        return head

    def _note(self, stream: str, leaf: Leaf, events: int) -> None:
        with self._lock:
            self._pending[stream] = max(leaf, self._pending.get(stream, leaf))
            self._events += events
            if self._timer is None:
                self._timer = threading.Timer(CHECKPOINT_SECONDS, self._on_time)
                self._timer.daemon = True
                self._timer.start()

    def _on_time(self) -> None:
        self._timer = None
        self.checkpoint_or_warn()

    @property
    def checkpoint_due(self) -> bool:
        return self._events >= CHECKPOINT_EVENTS

    def is_pending(self, stream: str) -> bool:
        """Whether this process wrote to a chain since its last checkpoint reached the anchors."""
        return stream in self._pending

    def _head(self, stream: str) -> Leaf:
        mark = self.log.mark(stream)
        if mark is None:
            first = next(self.database.rows(stream))
            mark = Leaf(salted_id(salt_of(first), stream), 0, self.genesis(stream))
        for commit in self.read(stream, mark.version, mark.head):
            mark = Leaf(mark.chain, commit.version, commit.head)
        return mark

    def checkpoint(self, everything: bool = False, also: str | None = None) -> Checkpoint | None:
        """Covers what this process wrote, or what anyone did. The log is written first, and then the anchors."""
        with self._checkpointing:
            with self._lock:
                heads, self._events = dict(self._pending), 0
            pending = dict(heads)
            if everything:
                heads = {s: self._head(s) for s in (LEDGER, *(EVENTS + w for w in self.database.windows()))}
            elif also:
                heads[also] = self._head(also)
            if not heads:
                return None
            checkpoint = self.log.append(heads, [self.keys.signer], list(self.trusted.values()))
            if checkpoint:
                self._anchor(checkpoint)
            with self._lock:
                self._pending = {s: leaf for s, leaf in self._pending.items() if leaf != pending.get(s)}
            return checkpoint

    def _anchor(self, checkpoint: Checkpoint) -> None:
        failures = []
        for anchor in self.anchors:
            try:
                anchor.put(checkpoint)
            except Exception as error:
                failures.append(f"{anchor}: {error}")
        if failures:
            message = f"checkpoint {checkpoint.size} is in the ledger, but not at {'; '.join(failures)}"
            raise AnchorError(message, checkpoint=str(checkpoint))

    def checkpoint_or_warn(self) -> None:
        """What was committed is safe either way, and the next checkpoint covers it."""
        try:
            self.checkpoint()
        except ProvenanceError as error:
            logger.warning("not anchored: %s", error)

    def close(self) -> None:
        if timer := self._timer:
            timer.cancel()
        self.checkpoint_or_warn()
