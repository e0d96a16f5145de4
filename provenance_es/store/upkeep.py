"""What an operator records on the ledger's own chain: a rotation of keys, and a recovery."""

import time

from provenance_es.errors import InputError, KeysError, RefusedError
from provenance_es.record.note import Checkpoint
from provenance_es.record.succession import KeysRetired, KeysRotated, Recovered
from provenance_es.store import store as stores
from provenance_es.store.keys import NEXT_FILE, Keys
from provenance_es.store.store import Store

# The most leaves that a recovery fills in.
_LARGEST_GAP = 10_000_000


def rotate(store: Store, new: Keys | None, actor: str) -> None:
    """Each step can be taken again, so a rotation that was interrupted ends when it is run once more."""
    store.require_writable()
    store.follow()
    folder = None if new else store.folder
    if folder:
        new = Keys.load(folder, NEXT_FILE) or store.keys.rotated().save(folder, NEXT_FILE)
    if new is None:
        raise InputError("these keys are not in a folder: save keys.rotated() where you keep them, and give that")
    _hand_over(store, new, actor)
    if folder:
        new.save(folder, replace=True)
    if store.succession.rotating:
        # Every writer has seen the new key by then, so no honest commit of the old one follows the checkpoint.
        time.sleep(2 * stores.LEASE_SECONDS)
        checkpoint = store.checkpoint(everything=True, anchor=False)
        store.record(KeysRetired(size=checkpoint.size if checkpoint else 0), actor)
    if folder:
        (folder / NEXT_FILE).unlink(missing_ok=True)
    store.checkpoint()


def _hand_over(store: Store, new: Keys, actor: str) -> None:
    old = store.keys
    if new.data_keys[: len(old.data_keys)] != old.data_keys:
        raise KeysError("the new keys must start with the old data keys, which old evidence needs: use keys.rotated()")
    if new.signer.key.id in [key.id for key in store.succession.keys] and new.signer.key != old.signer.key:
        raise KeysError("a key that was rotated out cannot come back")
    # A signer that does not work must fail before the ledger depends on it.
    new.signer.sign(b"provenance-es trial\n")
    if (new.signer.key, new.data_keys) != (old.signer.key, old.data_keys):
        store.record(KeysRotated(key=str(new.signer.key), data_key=new.data_key_ids[-1]), actor, then=new)


def recover(store: Store, actor: str, reason: str) -> Recovered:
    """Records the checkpoints that a restored ledger does not extend, and takes the log past them."""
    visit = store.visit(patient=True)
    if visit.failures:
        raise RefusedError(f"a recovery needs every anchor, and {'; '.join(visit.failures)}")
    lost: list[Checkpoint] = []
    for anchor, held in visit.held:
        if held.origin != store.origin:
            raise RefusedError(f"the anchor {anchor} is another ledger's: restore a backup of {held.origin}")
        if held not in lost and not store.log.extends(held):
            lost.append(held)
    if not lost:
        raise RefusedError("the ledger extends every anchor: there is nothing to recover from")
    size, beyond = store.log.size(store.succession.keys), max(held.size for held in lost)
    if beyond - size > _LARGEST_GAP:
        raise RefusedError(f"an anchor is {beyond - size:,} leaves ahead, and the limit is {_LARGEST_GAP:,}")
    event = Recovered(size=size, lost=tuple(map(str, lost)), reason=reason)
    store.record(event, actor)
    if checkpoint := store.checkpoint(everything=True, anchor=False, beyond=beyond):
        visit.send(checkpoint)
    return event
