"""Goes on from a restored backup, and records on the ledger's own chain what was lost."""

from provenance_es.errors import RefusedError
from provenance_es.record.note import Checkpoint
from provenance_es.record.succession import Recovered
from provenance_es.store.store import Store

# The most leaves that a recovery fills in.
_LARGEST_GAP = 10_000_000


def recover(store: Store, actor: str, reason: str) -> Recovered:
    """Records the checkpoints that a restored ledger does not extend, or that the anchors were empty, and goes on."""
    store.require_writable()
    visit = store.anchors.visit(patient=True)
    if visit.failures:
        raise RefusedError(f"a recovery needs every anchor, and {'; '.join(visit.failures)}")
    lost: list[Checkpoint] = []
    for anchor, held in visit.held:
        if held.origin != store.origin:
            raise RefusedError(f"the anchor {anchor} is another ledger's: restore a backup of {held.origin}")
        if held not in lost and not store.log.extends(held):
            lost.append(held)
    size = store.log.size(store.keyring.succession.keys)
    if not lost and not visit.is_emptied(size):
        raise RefusedError("the ledger holds all that its checkpoints cover: there is nothing to recover from")
    beyond = max((held.size for held in lost), default=0)
    if beyond - size > _LARGEST_GAP:
        raise RefusedError(
            f"this copy lacks {beyond - size:,} entries of the log that a checkpoint covers, and a recovery can "
            f"skip at most {_LARGEST_GAP:,}: restore a newer backup"
        )
    event = Recovered(size=size, lost=tuple(map(str, lost)), reason=reason)
    store.keyring.record(event, actor)
    if checkpoint := store.checkpointer.log_heads(store.chains(), beyond):
        visit.send(checkpoint)
    return event
