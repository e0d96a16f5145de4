"""The checks of a bundle as a whole, which leave a job for each chain. Steps are those of docs/format.md."""

from collections.abc import Iterable
from dataclasses import replace

from provenance_es import limits
from provenance_es.errors import CorruptLedgerError, InputError, LaterReleaseError
from provenance_es.record.log import Leaf, salt_of, salted_id
from provenance_es.record.merkle import check_consistency, check_inclusion, leaf_hash
from provenance_es.record.note import Checkpoint, Note
from provenance_es.record.signing import VerifierKey
from provenance_es.verifier.bundle import CHECKPOINT, MANIFEST, SIGNATURE, BundleSource, Chain, statement
from provenance_es.verifier.chains import Job
from provenance_es.verifier.findings import Report
from provenance_es.verifier.trust import Trust


def check_manifest(source: BundleSource, keys: Iterable[VerifierKey], report: Report) -> None:
    """Comes before the manifest is read, so that an altered one is never taken for a later release's."""
    expected, note = statement(source.manifest_bytes), _signature(source)
    if note.text != expected or len(note.signatures) != 1:
        report.find("signature", f"{MANIFEST} is not what was signed")
    else:
        note.signers(keys)  # It raises if one of these keys is named and did not sign.


def _signature(source: BundleSource) -> Note:
    try:
        return Note.parse(source.read(SIGNATURE, limits.NOTE_LENGTH).decode())
    except ValueError:
        raise CorruptLedgerError(f"{SIGNATURE} in the bundle is malformed") from None


def check_members(source: BundleSource, trust: Trust, report: Report) -> None:
    """Step 3: a trusted key signed the manifest, and the members are exactly those that it lists."""
    trust.accepts("the manifest", _signature(source))
    files = source.manifest.files
    if added := sorted(source.names - files.keys() - {MANIFEST, SIGNATURE}):
        names = ", ".join(map(repr, added[:5])) + f" and {len(added) - 5} more" * (len(added) > 5)
        report.find("chain", f"the bundle holds files that were not signed ({names}): use it as it was exported")
    for name, expected in files.items():
        if name not in source.names:
            report.find("truncated", f"the bundle lacks {name}")
        elif (actual := source.digest(name)) != expected:
            report.find("chain", f"{name} is not the file that was signed", expected, actual)


def find_leaves(
    source: BundleSource, window: str | None, trust: Trust, held: list[Checkpoint], report: Report
) -> list[Job]:
    """Step 4: the bundle's checkpoint extends those held elsewhere, and holds the heads that the manifest gives."""
    try:
        own = Checkpoint.parse(source.read(CHECKPOINT, limits.NOTE_LENGTH).decode())
    except (InputError, UnicodeError):
        raise CorruptLedgerError(f"{CHECKPOINT} in the bundle is malformed") from None
    if source.manifest.origin != trust.origin:
        raise CorruptLedgerError("the manifest is of another ledger than its chain")
    covered = own.size if trust.accepts_held(own) else 0
    report.checkpoints += [str(own)] * bool(covered)
    for checkpoint in filter(trust.accepts_held, held):
        _check_extends(source, own, checkpoint, report)
    if not held:
        report.notes.append("the checkpoint is the bundle's own: none that is held elsewhere was compared with it")
    work = []
    for stream, chain in source.chains.items():
        if window is None or chain.window in (None, window):
            last = Leaf("", chain.version, bytes.fromhex(chain.head))
            job = trust.job(source, stream, _proved(source, chain, own, report), covered, [last])
            work.append(replace(job, end=chain.version))
    return work


def _proved(source: BundleSource, chain: Chain, own: Checkpoint, report: Report) -> list[tuple[int, Leaf]]:
    """A chain's leaves, with their places in the log."""
    first = next(source.rows(chain.stream), None)
    if first is None:
        raise CorruptLedgerError(f"{chain.folder} in the bundle holds no event")
    try:
        chain_id = salted_id(salt_of(first), chain.stream)
    except LaterReleaseError as error:
        report.doubt(f"{chain.folder} in the bundle: {error}")
        return []
    logged = [(each.index, Leaf(chain_id, each.version, bytes.fromhex(each.head))) for each in chain.leaves]
    for (index, leaf), each in zip(logged, chain.leaves, strict=True):
        if not check_inclusion(leaf_hash(bytes(leaf)), index, own.size, _hashes(each.proof), own.root):
            raise CorruptLedgerError(f"the checkpoint does not hold version {leaf.version} of {chain.folder}")
    return logged


def _hashes(proof: Iterable[str]) -> list[bytes]:
    return list(map(bytes.fromhex, proof))


def _check_extends(source: BundleSource, own: Checkpoint, held: Checkpoint, report: Report) -> None:
    proof = {own.size: (), **{each.size: each.proof for each in source.manifest.extends}}.get(held.size)
    if proof is None:
        report.doubt(
            f"the bundle's checkpoint has {own.size} entries, and no proof ties it to the one given, of {held.size}: "
            "ask for the bundle to be exported again with that --checkpoint"
        )
    elif not check_consistency(held.size, own.size, _hashes(proof), held.root, own.root):
        report.find("chain", f"the bundle's log does not extend the checkpoint of size {held.size}")
    elif str(held) not in report.checkpoints:
        report.checkpoints.append(str(held))
