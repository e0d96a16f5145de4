"""Checks one chain: its hashes, signatures and checkpointed heads, and then its decisions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from provenance_es.audit.source import Source
from provenance_es.domain.events import Erased
from provenance_es.errors import CorruptLedgerError, KeysError
from provenance_es.record.chain import Commit, UnknownEventError, commits, genesis
from provenance_es.record.log import Leaf
from provenance_es.record.sealed import commitment
from provenance_es.record.signing import VerifierKey
from provenance_es.record.streams import EVENTS, LEDGER
from provenance_es.verifier.findings import Depth, Finding, Kind, Report
from provenance_es.verifier.recheck import Recheck
from provenance_es.verifier.recorded import Divergence
from provenance_es.verifier.replay import Replay


@dataclass(frozen=True)
class Job:
    """All that checking one chain needs. `leaves` are its heads in the log; `anchored` is the last trusted one.

    `until` gives the last version that a retired key may sign, and `end` the version at which a bundle says it ends.
    """

    source: Source
    origin: str
    stream: str
    keys: tuple[VerifierKey, ...]
    leaves: tuple[Leaf, ...]
    anchored: int
    depth: Depth
    authored: frozenset[str] = frozenset()
    until: Mapping[str, int] = field(default_factory=dict)
    end: int | None = None

    @property
    def window(self) -> str | None:
        return None if self.stream == LEDGER else self.stream.removeprefix(EVENTS)

    def commits(self) -> Iterator[Commit]:
        return commits(
            self.source.rows(self.stream), genesis("" if self.stream == LEDGER else self.origin, self.stream)
        )

    def finding(
        self, kind: Kind, message: str, version: int | None, expected: object = None, actual: object = None
    ) -> Finding:
        return Finding(kind, message, self.window, version, expected, actual)


def check_chain(job: Job) -> Report:
    """An erasure between reading events and reading their evidence looks like damage, so a chain is read again."""
    erasures = 0
    while True:
        report, before = _check(job), erasures
        if any(finding.kind == "evidence" for finding in report.findings):
            erasures = sum(row.name == Erased.name for row in job.source.rows(job.stream))
        if erasures == before:
            return report


def _check(job: Job) -> Report:
    """Steps 5 to 7, in one pass. What replay found counts only if the chain that it read is whole."""
    report, replayed = Report(job.depth), Report(job.depth)
    replay = _replay_for(job, job.depth, replayed)
    heads = {leaf.version: leaf.head for leaf in job.leaves}
    wrong_head = next((leaf.version for leaf in job.leaves if heads[leaf.version] != leaf.head), None)
    last_by_key: dict[str, Commit] = {}
    version = 0
    try:
        for commit in job.commits():
            version = commit.version
            last_by_key[commit.key_id] = commit
            if version in heads and heads.pop(version) != commit.head and wrong_head is None:
                wrong_head = version
            if replay and not _replayed(job, replay, commit, replayed):
                replay = None
    except CorruptLedgerError as error:
        report.findings.append(job.finding("chain", str(error), getattr(error, "version", None)))
    else:
        _check_signatures(job, last_by_key, report)
    if not report.findings and wrong_head:
        report.findings.append(job.finding("chain", "the events up to here are not those checkpointed", wrong_head))
    elif not report.findings and heads:
        message = f"a checkpoint covers {max(heads)} events, and {version} are here: restore the missing events"
        report.findings.append(
            job.finding("truncated" if max(heads) > version else "chain", message, version, max(heads), version)
        )
    elif not report.findings and job.end not in (None, version):
        report.findings.append(job.finding("chain", "there are events that the manifest omits", None, job.end, version))
    if not report.findings:
        if isinstance(replay, Recheck):
            _check_evidence_is_accounted_for(job, replay, replayed)
        elif replay:
            _check_disclosed(job, replay, replayed)
        if report.incomplete:
            replayed.findings.clear()
        report.absorb(replayed)
    if job.window is not None:
        report.windows[job.window], report.events, report.unanchored = (
            version,
            version,
            max(0, version - job.anchored),
        )
    return report


def _replay_for(job: Job, depth: Depth, report: Report) -> Replay | None:
    if job.window is None or depth == "chain":
        return None
    if depth == "decisions":
        return Replay(job.window, report, job.authored)
    return Recheck(job.window, report, job.authored, job.source.evidence(job.origin, job.window))


def _replayed(job: Job, replay: Replay, commit: Commit, report: Report) -> bool:
    """Replay stops at the first divergence, since all that follows rests on it."""
    try:
        commit.stamp()
        replay.commit(commit.events())
    except (UnknownEventError, KeysError) as error:
        report.incomplete.append(f"window {job.window!r}: {error}")
    except CorruptLedgerError as error:
        kind: Kind = "chain" if hasattr(error, "version") else "evidence"
        report.findings.append(job.finding(kind, str(error), getattr(error, "version", commit.rows[0].version)))
    except Divergence as found:
        finding = job.finding(found.kind, found.message, replay.state.version + 1, found.expected, found.actual)
        report.findings.append(_without_text(job, commit, finding) if isinstance(replay, Recheck) else finding)
    else:
        return True
    return False


def _without_text(job: Job, last: Commit, finding: Finding) -> Finding:
    """A decision that follows from its recorded inputs diverged because those inputs do not follow from the text."""
    report = Report("decisions")
    replay = Replay(job.window or "", report, job.authored)
    for commit in job.commits():
        if commit.version > last.version or not _replayed(job, replay, commit, report):
            break
    found = (
        f"the record does not follow from the text: {finding.message}"
        if finding.kind != "evidence"
        else finding.message
    )
    return next(
        iter(report.findings), job.finding("evidence", found, finding.version, finding.expected, finding.actual)
    )


def _check_signatures(job: Job, last_by_key: dict[str, Commit], report: Report) -> None:
    """A key's last signature covers all before it. If one fails, the first that does shows the place."""
    keys = {key.id: key for key in job.keys}
    for key_id, commit in last_by_key.items():
        if key_id in keys and not commit.signed_by(keys[key_id]):
            suspects = (each for each in islice(job.commits(), commit.version) if each.key_id in keys)
            first = next((each for each in suspects if not each.signed_by(keys[each.key_id])), commit)
            events = f"events {first.rows[0].version} to {first.version}"
            report.findings.append(job.finding("signature", f"{events} are not what was signed", first.rows[0].version))
            return
    for key_id, commit in last_by_key.items():
        if key_id not in keys:
            report.doubt(f"events are signed with the key {key_id!r}, which is not among those trusted")
        elif commit.version > job.until.get(key_id, commit.version) and job.window is not None:
            report.doubt(
                f"event {commit.version} of window {job.window!r} is signed with {keys[key_id]} after that key was "
                "retired: trust that key only if it never leaked"
            )


def _check_disclosed(job: Job, replay: Replay, report: Report) -> None:
    """Text that a reader can see is held to its commitment, even where too little is there to decide from."""
    state = replay.state
    try:
        for piece, salted in job.source.disclosed(replay.window).items():
            if piece in state.destroyed or commitment(salted) != state.commitment(piece):
                raise CorruptLedgerError(f"evidence {piece} does not match its commitment")
    except CorruptLedgerError as error:
        report.findings.append(job.finding("evidence", str(error), None))


def _check_evidence_is_accounted_for(job: Job, replay: Recheck, report: Report) -> None:
    if missing := replay.unaccounted():
        piece, version = missing
        report.findings.append(job.finding("evidence", f"evidence {piece} is missing, and was not erased", version))
    elif job.source.has_stray_evidence(replay.window, replay.state.version, replay.state.pieces):
        message = "there is evidence that no event names: events were cut off, or evidence was added"
        report.findings.append(job.finding("truncated", message, replay.state.version))
