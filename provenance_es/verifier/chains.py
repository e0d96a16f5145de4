"""Steps 5 to 7 for one chain, in one pass over its rows: its hashes, its signatures and its decisions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from provenance_es.domain.events import Adopted, Erased
from provenance_es.errors import CorruptLedgerError, KeysError, LaterReleaseError
from provenance_es.evidence.releases import known_events
from provenance_es.record.chain import Commit, commits, genesis
from provenance_es.record.log import Leaf
from provenance_es.record.sealed import commitment
from provenance_es.record.signing import VerifierKey
from provenance_es.record.streams import EVENTS, LEDGER
from provenance_es.record.succession import RolledOut
from provenance_es.record.values import REGISTRY
from provenance_es.verifier.clock import Clock
from provenance_es.verifier.findings import Depth, Finding, Kind, Report
from provenance_es.verifier.recheck import Recheck
from provenance_es.verifier.recorded import Divergence
from provenance_es.verifier.replay import Replay
from provenance_es.verifier.roll_outs import RollOuts
from provenance_es.verifier.source import Source


class Seen(NamedTuple):
    """Where a sound chain ended when it was checked. `verifier/memory.py` adds the `digest` and the `result`."""

    version: int
    head: str
    digest: str = ""
    result: str = ""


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
    roll_outs: RollOuts = field(default_factory=RollOuts)
    # The places in the log of the first leaves. Any further ones are not in it.
    places: tuple[int, ...] = ()
    # What an earlier audit saw, which the chain must extend.
    seen: Seen | None = None

    @property
    def window(self) -> str | None:
        return None if self.stream == LEDGER else self.stream.removeprefix(EVENTS)

    @property
    def title(self) -> str:
        return "the ledger's own chain" if self.window is None else f"window {self.window!r}"

    def reach(self, size: int) -> int:
        """The version up to which a checkpoint of some size covers the chain."""
        logged = zip(self.places, self.leaves, strict=False)
        return max((leaf.version for place, leaf in logged if place < size), default=0)

    def count(self, version: int, report: Report) -> None:
        """Adds a window that ends at this version to the totals."""
        if (window := self.window) is not None:
            report.windows[window] = report.events = version
            report.unanchored = max(0, version - self.anchored)

    def commits(self) -> Iterator[Commit]:
        return commits(
            self.source.rows(self.stream), genesis("" if self.stream == LEDGER else self.origin, self.stream)
        )

    def finding(
        self, kind: Kind, message: str, version: int | None, expected: object = None, actual: object = None
    ) -> Finding:
        return Finding(kind, message, self.window, version, expected, actual)


class Checked(NamedTuple):
    """What steps 5, 6 and 7 found in one chain."""

    stream: str
    hashes: Report
    signatures: Report
    replay: Report
    seen: Seen | None = None


def check_chain(job: Job) -> Checked:
    """An erasure between reading events and reading their evidence looks like damage, so a chain is read again."""
    erasures = 0
    while True:
        checked, before = _check(job), erasures
        whole = not (checked.hashes.findings or checked.signatures.findings)
        if whole and any(finding.kind == "evidence" for finding in checked.replay.findings):
            erasures = sum(row.name == Erased.name for row in job.source.rows(job.stream))
        if erasures == before:
            return checked


def _check(job: Job) -> Checked:
    hashes, signatures, replayed = Report(job.depth), Report(job.depth), Report(job.depth)
    replay, clock, reading = _replay_for(job, replayed), Clock(), True
    logged = {each.version for each in (*job.leaves, job.seen) if each}
    heads: dict[int, bytes] = {}
    last_by_key: dict[str, Commit] = {}
    version, head = 0, b""
    try:
        for commit in job.commits():
            version, head, last_by_key[commit.key_id] = commit.version, commit.head, commit
            if version in logged:
                heads[version] = commit.head
            reading = reading and _read(job, commit, replay, clock, replayed)
    except CorruptLedgerError as error:
        hashes.findings.append(job.finding("chain", str(error), getattr(error, "version", None)))
    else:
        _check_signatures(job, last_by_key, signatures)
        # A signature that fails shows the place of a change more closely than a head does.
        if not signatures.findings:
            _check_heads(job, heads, version, hashes)
    if replay and not (hashes.findings or signatures.findings or replayed.findings):
        _check_evidence(job, replay, reading, replayed)
    replayed.notes += clock.notes(job.title)
    job.count(version, hashes)
    sound = version and hashes.verdict == signatures.verdict == "verified"
    return Checked(job.stream, hashes, signatures, replayed, Seen(version, head.hex()) if sound else None)


def _check_heads(job: Job, heads: Mapping[int, bytes], last: int, report: Report) -> None:
    """`heads` are those that the chain has at the versions of its leaves, and `last` is where it ends."""
    wrong = [leaf.version for leaf in job.leaves if heads.get(leaf.version, leaf.head) != leaf.head]
    missing = max((leaf.version for leaf in job.leaves if leaf.version not in heads), default=None)
    if wrong:
        report.findings.append(job.finding("chain", "the events up to here are not those checkpointed", min(wrong)))
    elif missing is not None:
        message = f"a checkpoint covers {missing} events, and {last} are here: restore the missing events"
        report.findings.append(job.finding("truncated" if missing > last else "chain", message, last, missing, last))
    elif job.seen and job.seen.version > last:
        message = f"an earlier audit saw {job.seen.version} events, and {last} are here: restore the missing events"
        report.findings.append(job.finding("truncated", message, last, job.seen.version, last))
    elif job.seen and heads.get(job.seen.version, b"").hex() != job.seen.head:
        message = "the events up to here are not those that an earlier audit saw"
        report.findings.append(job.finding("chain", message, job.seen.version))
    elif job.end not in (None, last):
        report.findings.append(job.finding("chain", "there are events that the manifest omits", None, job.end, last))


def _replay_for(job: Job, report: Report) -> Replay | None:
    if job.window is None or job.depth == "chain":
        return None
    if job.depth == "decisions":
        return Replay(job.window, report, job.authored)
    return Recheck(job.window, report, job.authored, job.source.evidence(job.origin, job.window))


def _read(job: Job, commit: Commit, replay: Replay | None, clock: Clock, report: Report) -> bool:
    """Reads a commit and replays it. False at the first that diverges or is unknown, since the rest rests on it."""
    try:
        clock.read(commit.rows[0].version, (stamp := commit.stamp()).at)
        if replay:
            replay.named, replay.roll_outs = stamp.actor is not None, job.roll_outs
            replay.commit(known_events(commit))
        elif commit.rows[0].version == 1 or any(row.name not in REGISTRY for row in commit.rows):
            known_events(commit)
    except (LaterReleaseError, KeysError) as error:
        report.doubt(f"{job.title}: {error}")
    except CorruptLedgerError as error:
        kind: Kind = "chain" if hasattr(error, "version") else "evidence"
        report.findings.append(job.finding(kind, str(error), getattr(error, "version", commit.rows[0].version)))
    except Divergence as found:
        if _follows_a_new_roll_out(job, commit):
            report.doubt(f"{job.title} took up a roll-out that was made while verifying: verify again")
            return False
        version = replay.state.version + 1 if replay else None
        finding = job.finding(found.kind, found.message, version, found.expected, found.actual)
        report.findings.append(
            _without_text(job, commit, finding, replay.drafts) if isinstance(replay, Recheck) else finding
        )
    else:
        return True
    return False


def _follows_a_new_roll_out(job: Job, commit: Commit) -> bool:
    """The ledger's own chain was read before the windows, and a writer may have added to both since."""
    if commit.rows[0].name != Adopted.name:
        return False
    now = {row.version for row in job.source.rows(LEDGER) if row.name == RolledOut.name}
    return bool(now - job.roll_outs.events.keys())


def _without_text(job: Job, last: Commit, finding: Finding, drafts: dict[int, str]) -> Finding:
    """A decision that follows from its recorded inputs diverged because those inputs do not follow from the text."""
    report = Report("decisions")
    replay = Replay(job.window or "", report, job.authored)
    replay.drafts = drafts
    for commit in job.commits():
        if commit.version > last.version or not _read(job, commit, replay, Clock(), report):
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


def _check_evidence(job: Job, replay: Replay, finished: bool, report: Report) -> None:
    """What is left to check of a window's text once replay has `finished`, or has met something unknown."""
    try:
        if finished and isinstance(replay, Recheck):
            _check_evidence_is_accounted_for(job, replay, report)
        elif finished:
            _check_disclosed(job, replay)
        elif isinstance(replay, Recheck):
            job.source.check_intact(job.origin, replay.window)
    except CorruptLedgerError as error:
        report.findings.append(job.finding("evidence", str(error), None))


def _check_disclosed(job: Job, replay: Replay) -> None:
    """Text that a reader can see is held to its commitment, even where too little is there to decide from."""
    for piece, salted in job.source.disclosed(replay.window).items():
        if piece in replay.state.destroyed or commitment(salted) != replay.state.commitment(piece):
            raise CorruptLedgerError(f"evidence {piece} does not match its commitment")


def _check_evidence_is_accounted_for(job: Job, replay: Recheck, report: Report) -> None:
    if missing := replay.unaccounted():
        piece, version = missing
        report.findings.append(job.finding("evidence", f"evidence {piece} is missing, and was not erased", version))
    elif job.source.has_stray_evidence(replay.window, replay.state.version, replay.state.pieces):
        message = "there is evidence that no event names: events were cut off, or evidence was added"
        report.findings.append(job.finding("truncated", message, replay.state.version))
