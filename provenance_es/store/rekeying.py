"""Encrypts all evidence under a new data key and retires the others, which erased text in old copies needs."""

import time
from dataclasses import dataclass, field

from provenance_es.errors import KeysError
from provenance_es.record.chain import Row
from provenance_es.record.sealed import evidence_place, key_id
from provenance_es.record.streams import EVIDENCE, LEDGER
from provenance_es.record.succession import Rekeyed
from provenance_es.store import rotation
from provenance_es.store.keys import NEXT_FILE, Keys
from provenance_es.store.store import Store

# Rows are replaced a few at a time, so that no writer waits long.
_BATCH = 64


@dataclass(frozen=True)
class Rekeying:
    """So many `pieces` were encrypted again. `retired` are the ids of the old data keys, and `keys` what is left."""

    pieces: int
    retired: tuple[str, ...]
    keys: Keys = field(repr=False)


def rekey(store: Store, new: Keys | None, actor: str) -> Rekeying:
    """No key is dropped until the ledger's chain says that no row needs it, so it can be interrupted anywhere."""
    store.require_writable()
    store.database.replace(EVIDENCE, [])
    keyring, folder = store.keyring, None if new else store.keyring.folder
    with rotation.changing_keys(store, new):
        keyring.follow()
        if new and keyring.succession.data_keys == new.data_key_ids[-1:] and len(new.data_keys) == 1:
            raise KeysError(
                "rekeying needs a new data key, and these keys have only the current one: make new keys with "
                "keys.rotated(keys.signer), save them, and give them"
            )
        # A key that an interrupted run left may have encrypted text that was erased since, so it is retired too.
        if folder and (folder / NEXT_FILE).exists():
            rotation.go_over(store, None, actor)
        rotation.go_over(store, new, actor, keyring.keys.signer)
        keys, retired = keyring.keys, tuple(keyring.succession.data_keys[:-1])
        settled = time.monotonic() + rotation.GRACE_SECONDS
        pieces = _encrypt_again(store, keys)
        time.sleep(max(0.0, settled - time.monotonic()))
        while late := _encrypt_again(store, keys):
            pieces += late
        store.database.drop_snapshots(but=keys.data_key_ids[-1])
        kept = Keys(keys.signer, keys.data_keys[-1:], keys.tag_key)
        if keyring.keys.data_keys[-1] != kept.data_keys[0]:
            raise KeysError("the keys were rotated meanwhile, so none was retired: rekey again")
        if retired:
            keyring.record(Rekeyed(data_key=kept.data_key_ids[0], tag_key=key_id(kept.tag_key)), actor, then=kept)
        if folder:
            kept.save(folder, replace=True)
    store.checkpointer.checkpoint([LEDGER])
    return Rekeying(pieces, retired, kept)


def _encrypt_again(store: Store, keys: Keys) -> int:
    """One pass over all evidence. Gives how many rows it found under an old key."""
    database, cipher, found = store.database, keys.cipher, 0
    for stream in [name for name in database.streams() if name.startswith(EVIDENCE)]:
        after = 0
        while page := database.select(stream, after, _BATCH):
            after, rows = page[-1].version, []
            for version, name, data in page:
                if name != keys.data_key_ids[-1]:
                    place = evidence_place(store.origin, stream.removeprefix(EVIDENCE), version - 1)
                    rows.append(Row(version, *cipher.encrypt(place, cipher.decrypt(place, name, data))))
            if rows:
                database.replace(stream, rows)
            found += len(rows)
    return found
