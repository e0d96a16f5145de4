"""Goes over to new keys, and records that on the ledger's own chain."""

import time
from contextlib import AbstractContextManager, nullcontext

from provenance_es.errors import InputError, KeysError
from provenance_es.record.signing import Signer
from provenance_es.record.streams import LEDGER
from provenance_es.record.succession import KeysRetired, KeysRotated
from provenance_es.store.files import taking_turns
from provenance_es.store.keyring import Keyring
from provenance_es.store.keys import NEXT_FILE, Keys
from provenance_es.store.store import Store

# The time left to an insert that PostgreSQL had begun before the rotation, and to writers of release 1.0, which look
# for new keys once a second. Any later insert under the old key fails.
GRACE_SECONDS = 2.0


def rotate(store: Store, new: Keys | None, actor: str) -> None:
    """Each step can be taken again, so a rotation that was interrupted ends when it is run once more."""
    store.require_writable()
    with changing_keys(store, new):
        go_over(store, new, actor)


def changing_keys(store: Store, new: Keys | None) -> AbstractContextManager[None]:
    """Of two changes at once, one could save its keys over the other's, which evidence may need by then."""
    folder = None if new else store.keyring.folder
    return taking_turns(folder / "lock") if folder else nullcontext()


def go_over(store: Store, new: Keys | None, actor: str, signer: Signer | None = None) -> None:
    """Without `new` keys it makes them, with the `signer` or a new one."""
    keyring = store.keyring
    keyring.follow()
    folder = None if new else keyring.folder
    if folder:
        new = Keys.load(folder, NEXT_FILE) or keyring.keys.rotated(signer).save(folder, NEXT_FILE)
    if new is None:
        raise InputError(
            "new keys can be saved only in a keys folder, and these came from elsewhere: make them with "
            "keys.rotated(), save them yourself, and give them"
        )
    _hand_over(keyring, new, actor)
    if folder:
        new.save(folder, replace=True)
    if keyring.succession.rotating:
        time.sleep(GRACE_SECONDS)
        checkpoint = store.checkpointer.log_heads(store.chains())
        keyring.record(KeysRetired(size=checkpoint.size if checkpoint else 0), actor)
    if folder:
        try:
            (folder / NEXT_FILE).unlink(missing_ok=True)
        except OSError as error:
            raise KeysError(f"the keys are rotated, but {folder / NEXT_FILE} is left: {error.strerror}") from None
    store.checkpointer.checkpoint([LEDGER])


def _hand_over(keyring: Keyring, new: Keys, actor: str) -> None:
    old = keyring.keys
    needed = keyring.succession.data_keys
    kept = new.data_key_ids[new.data_key_ids.index(needed[0]) :] if needed[0] in new.data_key_ids else []
    if kept[: len(needed)] != needed or new.tag_key != old.tag_key:
        raise KeysError("the new keys must start with the old data keys, which old evidence needs: use keys.rotated()")
    if new.signer.key.id in [key.id for key in keyring.succession.keys] and new.signer.key != old.signer.key:
        raise KeysError("a key that was rotated out cannot come back")
    # A signer that does not work must fail before the ledger depends on it.
    new.signer.sign(b"provenance-es trial\n")
    if (new.signer.key, new.data_keys[-1]) != (old.signer.key, old.data_keys[-1]):
        keyring.record(KeysRotated(key=str(new.signer.key), data_key=new.data_key_ids[-1]), actor, then=new)
