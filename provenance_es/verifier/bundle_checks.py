"""The checks of a bundle as a whole, which leave a job for each chain. Steps are those of docs/format.md."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from provenance_es import limits
from provenance_es.domain.events import FormatDeclared
from provenance_es.errors import CorruptLedgerError, InputError, LaterReleaseError
from provenance_es.record.log import Leaf, salt_of, salted_id
from provenance_es.record.merkle import check_consistency, check_inclusion, leaf_hash
from provenance_es.record.note import Checkpoint, Note
from provenance_es.record.signing import VerifierKey
from provenance_es.verifier.bundle import CHECKPOINT, LOG_FILE, MANIFEST, SIGNATURE, BundleSource, Chain, statement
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
    source: BundleSource, windows: frozenset[str] | None, trust: Trust, held: list[Checkpoint], report: Report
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
    for checkpoint in (accepted := list(filter(trust.accepts_held, held))):
        _check_extends(source, own, checkpoint, report)
    if not held:
        report.notes.append("the checkpoint is the bundle's own: none that is held elsewhere was compared with it")
    work = []
    for stream, chain in source.chains.items():
        if windows is None or chain.window is None or chain.window in windows:
            last = Leaf("", chain.version, bytes.fromhex(chain.head))
            job = trust.job(source, stream, _proved(source, chain, own, report), covered, [last])
            work.append(replace(job, end=chain.version))
    if extended := [checkpoint for checkpoint in accepted if str(checkpoint) in report.checkpoints]:
        return _held_to_the_log(source, work, extended, report)
    return work


def _held_to_the_log(source: BundleSource, work: list[Job], held: list[Checkpoint], report: Report) -> list[Job]:
    """The sender picks the leaves in the manifest. Only an unbroken run of the log shows that none was left out.

    Each chain must pass through its leaves in that run, so one that was cut is `truncated`.
    """
    roots, ids = {each.size: each.root for each in held}, {_chain_id(source, job.stream): job.stream for job in work}
    start, end, found = 2**63, 0, dict[str, list[tuple[int, Leaf]]]()
    for tree, leaf in takewhile(lambda entry: entry[0].size <= max(roots), source.log()):
        start = min(start, tree.size - 1)
        if leaf.chain in ids:
            found.setdefault(ids[leaf.chain], []).append((tree.size - 1, leaf))
        if tree.size in roots and roots[tree.size] != tree.root:
            raise CorruptLedgerError(f"{LOG_FILE} in the bundle is not the log of the checkpoint of size {tree.size}")
        end = tree.size if tree.size in roots else end
    jobs = []
    for job in work:
        run = [(place, leaf) for place, leaf in found.get(job.stream, ()) if place < end]
        places = (*(place for place, _ in run), *job.places)
        jobs.append(replace(job, places=places, leaves=(*(leaf for _, leaf in run), *job.leaves)))
        for size in roots if job.window is not None else ():
            after = max((place + 1 for place in places if place < size), default=0)
            if after < size and not (start <= after and size <= end):
                _account_for_no_run(source, job, size, report)
    return jobs


def _account_for_no_run(source: BundleSource, job: Job, size: int, report: Report) -> None:
    """Release 1.0 wrote no run of the log, and its bundles still verify. It never wrote a window of format 2."""
    doubt = (
        f"the bundle does not show that it holds all of {job.title} that the checkpoint of size {size} covers: "
        "ask for it to be exported again with that --checkpoint"
    )
    if LOG_FILE in source.names or any(row.name == FormatDeclared.name for row in source.rows(job.stream)):
        report.doubt(doubt)
    else:
        report.notes.append(doubt)


def _chain_id(source: BundleSource, stream: str) -> str:
    """`_proved` has reported a first event that is missing, or is a later release's."""
    with suppress(LaterReleaseError):
        return salted_id(salt_of(next(source.rows(stream))), stream)
    return ""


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
