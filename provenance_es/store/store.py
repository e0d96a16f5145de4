"""One ledger's database, keys and anchors: commits rows, reads them back checked, and checkpoints."""

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from provenance_es.errors import (
    AnchorError,
    ConflictError,
    CorruptLedgerError,
    KeysError,
    ProvenanceError,
    RollbackError,
    StoreError,
)
from provenance_es.record import chain
from provenance_es.record.chain import Commit, Row, Stamp
from provenance_es.record.log import Leaf, salt_of, salted_id
from provenance_es.record.note import Checkpoint
from provenance_es.record.sealed import evidence_place
from provenance_es.record.streams import EVENTS, EVIDENCE, LEDGER
from provenance_es.record.succession import LedgerCreated, Succession
from provenance_es.record.values import Event
from provenance_es.store.anchors import Anchor, Round
from provenance_es.store.database import Database
from provenance_es.store.keys import NEXT_FILE, SECRET_FILE, Keys
from provenance_es.store.log import Log

logger = logging.getLogger("provenance_es")
CHECKPOINT_EVENTS = 1000
CHECKPOINT_SECONDS = 30.0
# How long a writer signs without looking whether its keys were rotated.
LEASE_SECONDS = 1.0


def now() -> int:
    return time.time_ns() // 1000


class Store:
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
        self.database, self.keys, self.anchors, self.writable, self.folder = database, keys, anchors, writable, folder
        self._pending: dict[str, Leaf] = {}
        self._resting: dict[int, float] = {}
        self._purges: dict[str, StoreError | None] = {}
        self._rolled_back: RollbackError | None = None
        self.after_fork()
        if writable and not database.last(LEDGER):
            self._create()
        self.succession = Succession()
        self.follow()
        self.origin = self.succession.origin
        self.log = Log(database, self.origin)
        if not recovering:
            self._check_anchors()

    def after_fork(self) -> None:
        self._lock, self._checkpointing = threading.Lock(), threading.RLock()
        self._following = threading.RLock()
        self._timer: threading.Timer | None = None
        self._events = 0

    def _create(self) -> None:
        """An anchor that holds a checkpoint, or rows without a first one, show that there was a ledger here."""
        if self.visit().held or any(self.database.streams()):
            return
        created = LedgerCreated(
            origin=f"provenance-es/{os.urandom(16).hex()}",
            salt=os.urandom(16).hex(),
            key=str(self.keys.signer.key),
            data_key=self.keys.data_key_ids[-1],
        )
        rows, _ = chain.seal(chain.genesis("", LEDGER), 0, [created], Stamp(at=now()), self.keys.signer)
        with suppress(ConflictError):
            self.database.insert([(LEDGER, row) for row in rows])

    def follow(self) -> None:
        """Catches up with the ledger's own chain, and takes up rotated keys."""
        with self._following:
            lease, known = time.monotonic() + LEASE_SECONDS, self.succession.version
            if not known or self.database.row(LEDGER, known + 1):
                succession = Succession.read(self.database.rows(LEDGER))
                if not succession.version:
                    raise RollbackError(
                        f"{self.database.location} holds no ledger. If its anchor has a checkpoint, the ledger was "
                        "deleted or replaced: restore it, or move the keys and the anchor away to start a new one"
                    )
                self.keys, self.succession = self._keys_of(succession), succession
            self._lease = lease

    def _keys_of(self, succession: Succession) -> Keys:
        current, folder = succession.keys[-1], self.folder
        saved = (Keys.load(folder, name) for name in (NEXT_FILE, SECRET_FILE) if folder)
        for source in ([self.keys], filter(None, saved)):
            for keys in source:
                held = keys.data_key_ids
                if (
                    keys.signer.key == current
                    and held[-1] == succession.data_keys[-1]
                    and {*held} >= {*succession.data_keys}
                ):
                    return keys
        if self.keys.signer.key not in succession.keys:
            raise KeysError(
                f"these keys are not this ledger's, which is signed with {current}. A backup from before a rotation "
                "needs the keys of its time"
            )
        raise KeysError(
            f"the ledger's keys are now {current}, with the data keys {', '.join(succession.data_keys)} in that order: "
            "these were rotated out, or have other data keys"
        )

    def visit(self, patient: bool = False) -> Round:
        """Reads the anchors. Only a patient visit waits for one that failed a moment ago."""
        if patient:
            self._resting.clear()
        return Round(self.anchors, self._resting)

    def _require_extends(self, visit: Round) -> None:
        try:
            for anchor, held in visit.held:
                self.log.require_extends(held, anchor)
        except RollbackError as error:
            self._rolled_back = error
            raise

    def _check_anchors(self) -> None:
        """Raises `RollbackError` for a store that is behind an anchor. A writer brings the others up to date."""
        visit = self.visit()
        self._require_extends(visit)
        for failure in visit.failures:
            logger.warning("a rollback might not show: %s", failure)
        sizes = [held.size for _, held in visit.held]
        if self.writable and (len(sizes) < len(self.anchors) or len(set(sizes)) > 1):
            self._pending[LEDGER] = self.head(LEDGER)
            self.checkpoint_or_warn()

    def require_writable(self) -> None:
        if not self.writable:
            raise StoreError("the ledger was opened read-only")
        if self._rolled_back:
            raise self._rolled_back

    def record(self, event: Event, actor: str, then: Keys | None = None) -> None:
        """Adds an event to the ledger's own chain. `then` are the keys that hold from that event on."""
        with self._following:
            succession, stamp = self.succession, Stamp(at=now(), actor=actor)
            rows, _ = chain.seal(succession.head, succession.version, [event], stamp, self.keys.signer)
            self.database.insert([(LEDGER, row) for row in rows])
            self.keys = then or self.keys
            self.follow()
        self._note(LEDGER, self.head(LEDGER), 1)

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
        if commit.key_id != self.keys.signer.key.id:
            self.follow()
        if not any(key.id == commit.key_id and commit.signed_by(key) for key in self.succession.keys):
            raise CorruptLedgerError(
                f"the signature on event {commit.version} does not hold: run `provenance-es verify`",
                version=commit.version,
            )

    def evidence(self, window: str, piece: int, count: int = 1) -> dict[int, bytes]:
        """The salted evidence that exists among `count` pieces."""
        return self._decrypted(window, self.database.select(EVIDENCE + window, piece, count, piece + count))

    def picked_evidence(self, window: str, pieces: Iterable[int]) -> dict[int, bytes]:
        return self._decrypted(window, self.database.pick(EVIDENCE + window, [piece + 1 for piece in pieces]))

    def _decrypted(self, window: str, rows: Sequence[Row]) -> dict[int, bytes]:
        if any(row.name not in self.keys.data_key_ids for row in rows):
            self.follow()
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
        self.require_writable()
        if time.monotonic() > self._lease:
            self.follow()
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
                self._purges[window] = None
        except StoreError as error:
            # A commit can fail to report back after it has gone through.
            if not self._holds(stream, sealed[-1]):
                raise
            if destroy is not None:
                self._purges[window] = error
        self._note(stream, Leaf(after.chain, sealed[-1].version, head), len(events))
        return head

    def require_purged(self, window: str) -> None:
        """Raises unless erased rows have left the files too. What an earlier call erased is purged again."""
        if window not in self._purges:
            self.database.erase([], window, [])
        elif error := self._purges.pop(window):
            raise error

    def _holds(self, stream: str, row: Row) -> bool:
        with suppress(StoreError):
            return self.database.row(stream, row.version) == row
        return False

    def _note(self, stream: str, leaf: Leaf, events: int) -> None:
        with self._lock:
            self._pending[stream] = max(leaf, self._pending.get(stream, leaf))
            self._events += events
        if self._timer is None:
            self._set_timer()

    def _set_timer(self) -> None:
        with self._lock:
            if self._timer is None:
                self._timer = threading.Timer(CHECKPOINT_SECONDS, self._on_time)
                self._timer.daemon = True
                self._timer.start()

    def _on_time(self) -> None:
        self._timer = None
        self.checkpoint_or_warn(patient=True)

    @property
    def checkpoint_due(self) -> bool:
        return self._events >= CHECKPOINT_EVENTS

    def is_pending(self, stream: str) -> bool:
        """Whether this process wrote to a chain since its last checkpoint reached the anchors."""
        return stream in self._pending

    def head(self, stream: str) -> Leaf:
        """A chain's newest head, authenticated."""
        mark = self.log.mark(stream)
        if mark is None:
            first = self.database.row(stream, 1)
            if first is None:
                raise CorruptLedgerError("event 1 is missing", version=1)
            mark = Leaf(salted_id(salt_of(first), stream), 0, self.genesis(stream))
        for commit in self.read(stream, mark.version, mark.head):
            mark = Leaf(mark.chain, commit.version, commit.head)
        return mark

    def checkpoint(
        self,
        everything: bool = False,
        also: str | Sequence[str] = (),
        *,
        patient: bool = True,
        anchor: bool = True,
        beyond: int = 0,
    ) -> Checkpoint | None:
        """Covers what this process wrote, `also` some streams, or everything: in the log, and then at the anchors."""
        with self._checkpointing:
            with self._lock:
                pending, self._events = dict(self._pending), 0
            streams = [also] if isinstance(also, str) else also
            if everything:
                streams = [LEDGER, *(EVENTS + window for window in self.database.windows())]
            if not (pending or streams):
                return None
            self.require_writable()
            visit = self.visit(patient) if anchor else None
            if visit:
                self._require_extends(visit)
            heads = pending | {stream: self.head(stream) for stream in streams}
            self.follow()
            checkpoint = self.log.append(heads, [self.keys.signer], self.succession.keys, beyond)
            if checkpoint and visit:
                visit.send(checkpoint)
            with self._lock:
                self._pending = {s: leaf for s, leaf in self._pending.items() if leaf != pending.get(s) or not visit}
            return checkpoint

    def cover(self, heads: Mapping[str, Leaf]) -> None:
        """Checkpoints some authenticated heads, whoever wrote them."""
        for stream, leaf in heads.items():
            self._note(stream, leaf, 0)
        self.checkpoint_or_warn(patient=True)

    def checkpoint_or_warn(self, patient: bool = False) -> None:
        """What was committed is safe either way, and the next checkpoint covers it."""
        try:
            self.checkpoint(patient=patient)
        except ProvenanceError as error:
            logger.warning("not anchored: %s", error)
            if isinstance(error, AnchorError):
                self._set_timer()

    def close(self) -> None:
        self.checkpoint_or_warn(patient=True)
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._pending = {}
