"""The keys that a ledger is written with now, as its own chain names them."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from provenance_es.errors import ConflictError, CorruptLedgerError, KeysError, RollbackError
from provenance_es.record import chain
from provenance_es.record.chain import Commit, Stamp
from provenance_es.record.sealed import key_id
from provenance_es.record.streams import LEDGER
from provenance_es.record.succession import LedgerCreated, Succession
from provenance_es.record.values import Event
from provenance_es.store.database import Database, Rows
from provenance_es.store.keys import NEXT_FILE, SECRET_FILE, Keys

T = TypeVar("T")


def now() -> int:
    return time.time_ns() // 1000


def create_ledger(database: Database, keys: Keys) -> None:
    """Of several processes that do so at once, one wins."""
    created = LedgerCreated(
        origin=f"provenance-es/{os.urandom(16).hex()}",
        salt=os.urandom(16).hex(),
        key=str(keys.signer.key),
        data_key=keys.data_key_ids[-1],
    )
    rows, _ = chain.seal(chain.genesis("", LEDGER), 0, [created], Stamp(at=now()), keys.signer)
    with suppress(ConflictError):
        database.insert([(LEDGER, row) for row in rows])


class Keyring:
    """Rotated keys are looked for in `folder`."""

    def __init__(self, database: Database, keys: Keys, folder: Path | None) -> None:
        self._database, self.keys, self.folder = database, keys, folder
        self.succession = Succession()
        self.after_fork()
        self.follow()

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def follow(self) -> None:
        """Catches up with the ledger's own chain, and takes up rotated keys."""
        with self._lock:
            known = self.succession.version
            if not known or self._database.row(LEDGER, known + 1):
                succession = Succession.read(self._database.rows(LEDGER))
                if not succession.version:
                    raise RollbackError(
                        f"{self._database.location} holds no ledger. If its anchor has a checkpoint, the ledger was "
                        "deleted or replaced: restore it, or move the keys and the anchor away to start a new one"
                    )
                self.keys, self.succession = self._keys_of(succession), succession

    def _keys_of(self, succession: Succession) -> Keys:
        current, needed, folder = succession.keys[-1], succession.data_keys, self.folder
        saved = (Keys.load(folder, name) for name in (NEXT_FILE, SECRET_FILE) if folder)
        for source in ([self.keys], filter(None, saved)):
            for keys in source:
                ids = keys.data_key_ids
                if keys.can_sign:
                    fits = keys.public == current and ids[-1] == needed[-1]
                else:
                    fits = not self.keys.can_sign and keys.public in (None, *succession.keys)
                if fits and {*ids} >= {*needed}:
                    if succession.tag_key not in (None, key_id(keys.tag_key)):
                        raise KeysError("the ledger was rekeyed, and these keys lack the `tag_key` that rekey gave")
                    return keys
        if not self.keys.can_sign and self.keys.public in (None, *succession.keys):
            raise KeysError(
                f"the ledger's text needs the data keys {', '.join(needed)}, and these keys lack some. After a "
                "rotation or a rekeying, make a reader's keys again with `provenance-es keygen --read-only`"
            )
        if self.keys.public not in succession.keys:
            raise KeysError(
                f"these keys are not this ledger's, which is signed with {current}. A backup from before a rotation "
                "needs the keys of its time"
            )
        raise KeysError(
            f"the ledger's keys are now {current}, with the data keys {', '.join(needed)} in that order: "
            "these were rotated out, or have other data keys"
        )

    def with_current_keys(self, write: Callable[[Keys, Rows], T]) -> T:
        """Calls `write` with the keys and a vacancy to insert with its rows, and again if a rotation came between.

        The vacancy fails the insert once the ledger's chain has grown. So however long signing or the database takes,
        nothing that an old key signed is stored after its rotation.
        """
        while True:
            version = self.succession.version
            try:
                return write(self.keys, self._database.vacancy(LEDGER, version + 1))
            except (ConflictError, CorruptLedgerError):
                self.follow()
                if self.succession.version == version:
                    raise

    def authenticate(self, commit: Commit) -> None:
        """Checks a commit's signature, which covers all that came before it."""
        if commit.key_id not in (key.id for key in self.succession.keys):
            self.follow()
        if not any(key.id == commit.key_id and commit.signed_by(key) for key in self.succession.keys):
            raise CorruptLedgerError(
                f"the signature on event {commit.version} does not hold: run `provenance-es verify`",
                version=commit.version,
            )

    def record(self, event: Event, actor: str, then: Keys | None = None, after: int | None = None) -> None:
        """Adds an event to the ledger's own chain. `then` are the keys that hold from that event on.

        An event that is good only `after` a certain one conflicts if the chain has grown since.
        """
        with self._lock:
            if after not in (None, self.succession.version):
                raise ConflictError("another writer came first")
            succession, stamp = self.succession, Stamp(at=now(), actor=actor)
            rows, _ = chain.seal(succession.head, succession.version, [event], stamp, self.keys.signer)
            self._database.insert([(LEDGER, row) for row in rows])
            self.keys = then or self.keys
            self.follow()
