"""Checks one chain: its hashes, signatures and checkpointed heads, and then its decisions."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from provenance_es.audit.findings import Depth, Finding, Kind, Report
from provenance_es.audit.recheck import Recheck
from provenance_es.audit.recorded import Divergence
from provenance_es.audit.replay import Replay
from provenance_es.audit.source import Source
from provenance_es.errors import CorruptLedgerError, KeysError
from provenance_es.signing import VerifierKey
from provenance_es.store.chain import Commit, UnknownEventError, commits, genesis
from provenance_es.store.database import EVENTS, LEDGER
from provenance_es.store.log import Leaf


@dataclass(frozen=True)
class Job:
    """All that checking one chain needs. `leaves` are its heads in the log; `anchored` is the last trusted one."""

    source: Source
    origin: str
    stream: str
    keys: tuple[VerifierKey, ...]
    leaves: tuple[Leaf, ...]
    anchored: int
    depth: Depth
    authored: frozenset[str] = frozenset()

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
    try:
        return _check(job)
    finally:
        job.source.release()


def _check(job: Job) -> Report:
    """One pass does both. What replay found counts only if the chain that it read is whole."""
    report, replayed = Report(job.depth), Report(job.depth)
    replay = _replay_for(job, job.depth, replayed)
    heads, wrong_head = {leaf.version: leaf.head for leaf in job.leaves}, None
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
    if not report.findings:
        if isinstance(replay, Recheck):
            _check_evidence_is_accounted_for(job, replay, replayed)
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
    for key_id in last_by_key.keys() - keys.keys():
        report.incomplete.append(f"events are signed with the key {key_id!r}, which is not among those trusted")


def _check_evidence_is_accounted_for(job: Job, replay: Recheck, report: Report) -> None:
    if missing := replay.unaccounted():
        piece, version = missing
        report.findings.append(job.finding("evidence", f"evidence {piece} is missing, and was not erased", version))
    elif job.source.has_stray_evidence(replay.window, replay.state.version, replay.state.pieces):
        message = "there is evidence that no event names: events were cut off, or evidence was added"
        report.findings.append(job.finding("truncated", message, replay.state.version))
