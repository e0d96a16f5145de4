"""The steps of verification, numbered as in docs/format.md. Every verdict is made here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from provenance_es.errors import CorruptLedgerError, LaterReleaseError, NotFoundError
from provenance_es.record.note import Checkpoint
from provenance_es.record.sealed import key_id
from provenance_es.record.signing import VerifierKey
from provenance_es.record.streams import LEDGER
from provenance_es.record.succession import Succession
from provenance_es.verifier import bundle_checks, ledger_checks
from provenance_es.verifier.bundle import BundleSource
from provenance_es.verifier.chains import Checked, Job, check_chain
from provenance_es.verifier.findings import Depth, Report
from provenance_es.verifier.memory import Memory, check_or_recall
from provenance_es.verifier.source import LedgerSource
from provenance_es.verifier.trust import Trust

# Runs a check on each job, anywhere. It gives, in the jobs' order, each result or the reason why there is none.
Spread = Callable[[Callable[[Job], Checked], Sequence[Job]], Iterable[Checked | str]]


@dataclass(frozen=True)
class Audit:
    """What the auditor asks. `authored` holds the hashes of the policies that may have run, if any are named.

    A `draft` is a bundle that is being exported, and so has no signed manifest yet. `own_key` says that the keys
    were found with the record. `release` names this code, for a memory.
    """

    keys: Sequence[VerifierKey]
    depth: Depth | None = None
    windows: frozenset[str] | None = None
    authored: frozenset[str] = frozenset()
    draft: bool = False
    own_key: bool = False
    release: str = ""


@dataclass
class Held:
    """What is held outside the record: checkpoints, why some anchors gave none, and remarks such as timestamps.

    `readers` are the checkpoints that the reader gave, or that came from an anchor which the reader named.
    """

    checkpoints: list[Checkpoint] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    readers: list[Checkpoint] = field(default_factory=list)


def verify(
    source: LedgerSource | BundleSource,
    audit: Audit,
    read_anchors: Callable[[], Held] = Held,
    spread: Spread = map,
    memory: Memory | None = None,
) -> Report:
    """A `memory` of earlier audits is for a ledger only. It is brought up to date with each chain that is sound."""
    report = Report(audit.depth or "evidence", list(map(str, audit.keys)), own_key=audit.own_key)

    # 1. Read the anchors, before the record, so that a writer at work never looks like a rollback.
    held = read_anchors()
    report.incomplete += dict.fromkeys(held.failures)
    report.notes += held.notes
    report.own_checkpoint = not held.readers

    try:
        if isinstance(source, BundleSource) and not audit.draft:
            bundle_checks.check_manifest(source, audit.keys, report)
        if report.findings:
            return report
        _settle_depth(source, audit.depth, report)

        # 2. Read the ledger's own chain. It gives the origin, and the keys that the trusted ones vouch for.
        succession = Succession.survey(source.rows(LEDGER), audit.keys)
        if not succession.version:
            _account_for_no_ledger(source, bool(held.checkpoints or (memory and memory.chains)), report)
            return report
        trust = Trust(audit.keys, audit.authored, succession, report)

        if isinstance(source, LedgerSource):
            memory = memory and memory.serving(trust.origin, _terms(source, audit, trust, report), report)
            # 3. Check the whole: the log is sound, and extends every checkpoint of step 1.
            logged, covered = ledger_checks.check_log(source, trust, held.checkpoints, memory, report)
            # 4. Find each chain's leaves. Every chain that the log names is here, and nothing else is.
            jobs = ledger_checks.find_leaves(source, audit.windows, trust, logged, covered, report)
            jobs = memory.bind(jobs, audit.windows, report) if memory else jobs
        else:
            # 3. Check the whole: a trusted key signed the manifest, and the members are exactly its files.
            if not audit.draft:
                bundle_checks.check_members(source, trust, report)
            if report.findings:
                return report
            # 4. Find each chain's leaves. Their proofs lead to a checkpoint that extends those of step 1.
            jobs = bundle_checks.find_leaves(source, audit.windows, trust, held.checkpoints, report)
    except LaterReleaseError as error:
        report.doubt(str(error))
        return report
    except CorruptLedgerError as error:
        report.find("chain", str(error))
        return report
    if not report.findings:
        _account_for_no_window(audit.windows, jobs, report)

    # A chain is read once, for the three steps that are left.
    readers = max((each.size for each in held.readers if str(each) in report.checkpoints), default=0)
    unchecked: dict[str, list[Job]] = {}
    for job, checked in zip(jobs, spread(check_or_recall if memory else check_chain, jobs), strict=True):
        if not (isinstance(checked, Checked) and checked.stream == job.stream):
            unchecked.setdefault(checked if isinstance(checked, str) else "no result came back", []).append(job)
            continue
        if memory and checked.seen:
            memory.chains[job.stream] = checked.seen
        # 5. Hash each chain: it has no gap, and passes through the head of each of its leaves.
        report.absorb(checked.hashes)
        # 6. Check each key's last signature on it.
        report.absorb(checked.signatures)
        if job.window is not None:
            report.covered[job.window] = (
                0 if checked.hashes.findings or checked.signatures.findings else job.reach(readers)
            )
        # 7. Replay. What that found counts only if the chain is whole, and against it only if its keys are trusted.
        if not (checked.hashes.findings or checked.signatures.findings):
            if checked.signatures.incomplete:
                checked.replay.findings.clear()
            report.absorb(checked.replay)
    for cause, lost in unchecked.items():
        report.doubt(f"some chains were not checked ({_names(lost)}): {cause}")
    return report


def _settle_depth(source: LedgerSource | BundleSource, asked: Depth | None, report: Report) -> None:
    if report.depth == "evidence" and not source.has_text:
        report.depth = "decisions"
        cause = "the bundle withholds text" if isinstance(source, BundleSource) else "the data keys are not at hand"
        (report.incomplete if asked else report.notes).append(
            f"{cause}, so no decision was checked against the text: forged scores and counts would pass"
        )


def _terms(source: LedgerSource, audit: Audit, trust: Trust, report: Report) -> dict[str, str]:
    """What every chain's result depends on, each under the words for its being otherwise."""
    return {
        "another release": audit.release,
        "another depth": report.depth,
        "other trusted keys": repr((sorted(map(str, audit.keys)), sorted(map(str, trust.keys)))),
        "other data keys": " ".join(sorted(map(key_id, source.data_keys))),
        "other policies": " ".join(sorted(audit.authored)),
    }


def _account_for_no_ledger(source: LedgerSource | BundleSource, was_seen: bool, report: Report) -> None:
    if isinstance(source, BundleSource) or was_seen or any(source.table.streams()):
        report.find("truncated", "the ledger's first event is missing: it was deleted or replaced")
    else:
        report.doubt("the ledger is empty: there is nothing to check")


def _account_for_no_window(asked: frozenset[str] | None, jobs: Sequence[Job], report: Report) -> None:
    if missing := asked and sorted(asked.difference(job.window for job in jobs)):
        raise NotFoundError(f"there is no window {missing[0]!r}", window=missing[0])
    if len(jobs) < 2:
        report.doubt("the ledger has no window: there is nothing to check")


def _names(jobs: Sequence[Job]) -> str:
    names = ", ".join(repr(job.window) if job.window else "the ledger's own" for job in jobs[:5])
    return names + f" and {len(jobs) - 5} more" * (len(jobs) > 5)
