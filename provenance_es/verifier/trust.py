"""What an audit trusts: the keys that it was given, and those that they vouch for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from provenance_es.record.log import Leaf
from provenance_es.record.note import Checkpoint, Note
from provenance_es.record.signing import VerifierKey
from provenance_es.record.succession import Succession
from provenance_es.verifier.chains import Job
from provenance_es.verifier.findings import Report
from provenance_es.verifier.roll_outs import RollOuts
from provenance_es.verifier.source import Source


class Trust:
    """A key that was given is trusted outright. One that it vouches for is trusted until its retirement.

    A key vouches for the ledger's other keys only if it signed the ledger's chain: anyone can name it there.
    `authored` holds the hashes of the policies that may have run. `is_later` is whether a later release wrote to the
    ledger's own chain.
    """

    def __init__(
        self, given: Sequence[VerifierKey], authored: frozenset[str], succession: Succession, report: Report
    ) -> None:
        self.origin, self._authored, self._report = succession.origin, authored, report
        vouches = any(key in given for key in succession.keys[: succession.signed])
        inherited = [key for key in succession.keys if vouches and key not in given]
        self.keys = (*given, *inherited)
        self._retired = {key.id: succession.retired[key.id] for key in inherited if key.id in succession.retired}
        self._roll_outs = RollOuts(self.origin, {n: event for n, (_, event) in succession.roll_outs.items()})
        self.is_later = succession.later is not None
        if self.is_later:
            report.doubt(str(succession.later))
        if not given:
            report.doubt(
                "no key is trusted: give a verifier key that reached you by another route. "
                f"The record says that it is signed with {succession.keys[-1]}"
            )
        report.notes += (f"the key {key} is trusted through a recorded rotation" for key in inherited)
        report.notes += (
            f"the key {key.name}+{key.id} was retired: to limit what it may sign, trust {succession.keys[-1]} instead"
            for key in given
            if key.id in succession.retired
        )
        report.notes += (
            f"{stamp.actor!r} recorded a recovery at {event.size} log entries, so later events of the history "
            f"before it are lost: {event.reason}"
            if event.lost
            else f"{stamp.actor!r} recorded a recovery at {event.size} log entries, when every anchor was found empty, "
            f"so a rollback before it would not show: {event.reason}"
            for stamp, event in succession.recoveries
        )

    def accepts(self, what: str, note: Note, size: int = 2**63, every: bool = False) -> bool:
        """Whether a trusted key signed a note, or `every` signature is by one. `size` is that of the log then."""
        signers = note.signers(key for key in self.keys if size <= self._retired.get(key.id, size))
        if signers and not (every and len(signers) < len(note.signatures)):
            return True
        names = ", ".join(f"{name}+{key_id}" for name, key_id, _ in note.signatures)
        self._report.doubt(f"{what} is signed with {names}, which is not among the keys trusted for it")
        return False

    def accepts_held(self, checkpoint: Checkpoint) -> bool:
        """Whether a checkpoint from outside is this ledger's."""
        if not self.accepts("a checkpoint", checkpoint.note, checkpoint.size):
            return False
        if checkpoint.origin != self.origin:
            self._report.find("chain", "a checkpoint is of another ledger", checkpoint.origin, self.origin)
        return checkpoint.origin == self.origin

    def job(
        self, source: Source, stream: str, logged: Sequence[tuple[int, Leaf]], covered: int, others: Iterable[Leaf]
    ) -> Job:
        """`logged` are a chain's leaves with their places in the log, and `others` further heads that it must have.

        Trusted checkpoints cover the first `covered` places.
        """

        heads = (*(leaf for _, leaf in logged), *others)
        places = tuple(place for place, _ in logged)
        job = Job(source, self.origin, stream, self.keys, heads, 0, self._report.depth, self._authored, places=places)
        until = {key_id: job.reach(size) for key_id, size in self._retired.items()}
        return replace(job, anchored=job.reach(covered), until=until, roll_outs=self._roll_outs)
