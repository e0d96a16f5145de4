"""Keeps track of what this process wrote, covers it with checkpoints, and takes those to the anchors."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from provenance_es.errors import AnchorError, ProvenanceError, RollbackError
from provenance_es.record.log import Leaf
from provenance_es.record.note import Checkpoint
from provenance_es.record.streams import LEDGER
from provenance_es.store.anchors import Anchors, Visit
from provenance_es.store.keyring import Keyring
from provenance_es.store.log import Log

logger = logging.getLogger("provenance_es")
CHECKPOINT_EVENTS = 1000
CHECKPOINT_SECONDS = 30.0


class Checkpointer:
    """A chain's head is first unlogged, then logged but unanchored, and then forgotten.

    A checkpoint looks only at the unlogged heads, so it costs no more after a long outage of an anchor.
    """

    def __init__(self, log: Log, keyring: Keyring, anchors: Anchors, head: Callable[[str], Leaf]) -> None:
        self._log, self._keyring, self._anchors, self._head = log, keyring, anchors, head
        self._unlogged: dict[str, Leaf] = {}
        self._unanchored: set[str] = set()
        self.rolled_back: RollbackError | None = None
        self.after_fork()

    def after_fork(self) -> None:
        self._lock, self._checkpointing = threading.Lock(), threading.RLock()
        self._timer: threading.Timer | None = None
        self._events = 0

    def check_anchors(self, writable: bool) -> None:
        """Raises `RollbackError` for a store that is behind an anchor. A writer brings the others up to date."""
        # The size comes first: a checkpoint that is made meanwhile must not look like one that was removed.
        size = self._log.size(self._keyring.succession.keys) if writable else 0
        visit = self._visit(patient=False)
        if visit.is_emptied(size):
            raise RollbackError(
                f"the ledger has made checkpoints, and no anchor holds one ({visit.places}), so a rollback would not "
                "show. Name or restore the anchor that it used, or run `provenance-es recover`",
                size=size,
            )
        for failure in visit.failures:
            logger.warning("a rollback might not show: %s", failure)
        sizes = [held.size for _, held in visit.held]
        if writable and (len(sizes) < len(self._anchors.places) or len(set(sizes)) > 1):
            self._unlogged[LEDGER] = self._head(LEDGER)
            self.checkpoint_or_warn()

    def _visit(self, patient: bool) -> Visit:
        visit = self._anchors.visit(patient)
        try:
            for anchor, held in visit.held:
                self._log.require_extends(held, anchor)
        except RollbackError as error:
            self.rolled_back = error
            raise
        return visit

    def note(self, stream: str, head: Leaf, events: int) -> None:
        """Has the next checkpoint cover a head."""
        with self._lock:
            self._unlogged[stream] = max(head, self._unlogged.get(stream, head))
            self._events += events
        if self._timer is None:
            self._set_timer()

    def _set_timer(self) -> None:
        # No thread starts while Python exits, and then the ledger's finaliser checkpoints.
        with self._lock, suppress(RuntimeError):
            if self._timer is None:
                timer = threading.Timer(CHECKPOINT_SECONDS, self._on_time)
                timer.daemon = True
                timer.start()
                self._timer = timer

    def _on_time(self) -> None:
        with self._lock:
            self._timer = None
        self.checkpoint_or_warn(patient=True)

    @property
    def due(self) -> bool:
        return self._events >= CHECKPOINT_EVENTS

    def is_pending(self, stream: str) -> bool:
        """Whether this process wrote to a chain since its last checkpoint reached the anchors."""
        return stream in self._unlogged or stream in self._unanchored

    def checkpoint(self, streams: Sequence[str] = (), patient: bool = True) -> Checkpoint | None:
        """Covers what this process wrote, and some further streams: in the log, and then at the anchors."""
        with self._checkpointing:
            if not (self._unlogged or self._unanchored or streams):
                return None
            self._events = 0
            visit = self._visit(patient)
            checkpoint = self.log_heads(streams)
            if checkpoint:
                visit.send(checkpoint)
            self._unanchored = set()
            return checkpoint

    def log_heads(self, streams: Sequence[str], beyond: int = 0) -> Checkpoint | None:
        """The half of `checkpoint` that stays in the database. The log is first filled to `beyond` leaves."""
        with self._checkpointing:
            if self.rolled_back:
                raise self.rolled_back
            with self._lock:
                noted = dict(self._unlogged)
            heads, keyring = noted | {stream: self._head(stream) for stream in streams}, self._keyring
            checkpoint = keyring.with_current_keys(
                lambda keys, vacancy: self._log.append(heads, keys.signer, keyring.succession.keys, vacancy, beyond)
            )
            with self._lock:
                self._unanchored.update(noted)
                self._unlogged = {name: head for name, head in self._unlogged.items() if head != noted.get(name)}
            return checkpoint

    def cover(self, heads: Mapping[str, Leaf]) -> None:
        """Checkpoints some authenticated heads, whoever wrote them."""
        for stream, head in heads.items():
            self.note(stream, head, 0)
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
            self._unlogged, self._unanchored = {}, set()
