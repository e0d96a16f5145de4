"""What an auditor's earlier runs saw. It holds the ledger to that, and spares the replay of a chain that is the same.

A chain's result depends on its rows, its job and this code, and on nothing else. So a result is kept with a digest of
those, and is used again only where all rows, read afresh, give the same digest.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

from provenance_es.errors import CorruptLedgerError
from provenance_es.record.chain import Row
from provenance_es.record.merkle import Tree
from provenance_es.record.streams import EVENTS, EVIDENCE, LEDGER
from provenance_es.verifier.chains import Checked, Job, Seen, check_chain
from provenance_es.verifier.findings import Finding, Lost, Report, Violation
from provenance_es.verifier.source import LedgerSource, Table

_OF_THE_RUN = ("verdict", "depth", "own_checkpoint")


@dataclass
class Memory:
    """`log` is the size and the root of the log. `terms` are what the last run was made under, by their names."""

    origin: str = ""
    log: tuple[int, str] = (0, "")
    terms: dict[str, str] = field(default_factory=dict)
    chains: dict[str, Seen] = field(default_factory=dict)
    in_use: bool = False

    def check_log(self, tree: Tree, size: int, signed: bool, report: Report) -> None:
        seen, root = self.log
        if seen > size:
            message = f"the log was rolled back: an earlier audit saw {seen} entries, and it has {size}"
            report.find("truncated", message, seen, size)
        elif seen and tree.root(0, seen).hex() != root:
            report.find("chain", f"the log does not extend the {seen} entries that an earlier audit saw")
        elif signed:
            self.log = size, tree.root(0, size).hex()

    def bind(self, jobs: Sequence[Job], asked: frozenset[str] | None, report: Report) -> list[Job]:
        """The jobs, each with what was seen of its chain. A window that was seen must have one."""
        for stream in sorted(self.chains.keys() - {job.stream for job in jobs}):
            if asked is None or stream.removeprefix(EVENTS) in asked:
                message = f"an earlier audit saw {self.chains[stream].version} events of this window, and none is here"
                report.findings.append(Finding("truncated", message, stream.removeprefix(EVENTS)))
        return [replace(job, seen=self.chains.get(job.stream)) for job in jobs]

    def serving(self, origin: str, terms: dict[str, str], report: Report) -> Self | None:
        """Itself, unless it is of another ledger. Under other terms no result is kept, but the heads still bind."""
        if self.origin not in ("", origin):
            report.doubt(
                f"the state file is of the ledger {self.origin}, and this is {origin}: the ledger was replaced, or "
                "needs a state file of its own. No replay was spared, and the file was left as it is"
            )
            return None
        if other := [name for name in terms if self.terms.get(name) != terms[name]]:
            if self.chains:
                report.notes.append(f"the state file spared no replay, since it was made with {' and '.join(other)}")
            self.chains = {stream: Seen(seen.version, seen.head) for stream, seen in self.chains.items()}
        self.origin, self.terms, self.in_use = origin, terms, True
        return self


def check_or_recall(job: Job) -> Checked:
    """As `check_chain`. A result that could serve again comes back with its digest, in `seen`."""
    source = cast(LedgerSource, job.source)
    if job.stream == LEDGER:
        return check_chain(job)
    if job.seen and job.seen.digest and job.seen.digest == _digest_now(job):
        return _recalled(job, job.seen)
    witness = _Witness(job, source.table)
    checked = check_chain(replace(job, source=LedgerSource(lambda: witness, source.data_keys)))
    if checked.seen is None or checked.replay.verdict != "verified" or witness.saw_more_than(checked.seen):
        return checked
    return checked._replace(seen=checked.seen._replace(digest=witness.digest(), result=_result(checked.replay)))


class _Witness:
    """A table that digests a window's rows as they are first read, so the digest is of the rows that were checked."""

    def __init__(self, job: Job, table: Table) -> None:
        self._table, self._job, self._passes = table, job, 0
        self._hashes = {stream: hashlib.sha256() for stream in _streams(job)}
        self._reached: dict[str, int] = {}

    def saw_more_than(self, seen: Seen) -> bool:
        """Beside a writer a check may start again, or glimpse an event that it does not replay."""
        return self._passes > 1 or self._reached[self._job.stream] != seen.version

    def digest(self) -> str:
        return _digest(self._job, [each.digest() for each in self._hashes.values()])

    def _saw(self, stream: str, row: Row) -> Row:
        if stream in self._hashes and row.version > self._reached.get(stream, row.version - 1):
            self._reached[stream] = row.version
            self._hashes[stream].update(_framed(*row))
        return row

    def rows(self, stream: str, after: int) -> Iterator[Row]:
        self._passes += stream == self._job.stream
        return (self._saw(stream, row) for row in self._table.rows(stream, after))

    def select(self, stream: str, after: int, limit: int, upto: int | None) -> list[Row]:
        return [self._saw(stream, row) for row in self._table.select(stream, after, limit, upto)]

    def row(self, stream: str, version: int) -> Row | None:
        return next(iter(self.select(stream, version - 1, 1, version)), None)

    def streams(self) -> Iterator[str]:
        return self._table.streams()

    def close(self) -> None:
        """The table is its source's to close."""


def _streams(job: Job) -> list[str]:
    return [job.stream, f"{EVIDENCE}{job.window}"] if job.depth == "evidence" else [job.stream]


def _framed(version: int, name: str, data: bytes) -> bytes:
    return b"%d %a %d %b" % (version, name, len(data), data)


def _digest(job: Job, streams: Iterable[bytes]) -> str:
    """The rest of a job is in the terms, or only grows, as roll-outs do."""
    return hashlib.sha256(repr((job.stream, job.leaves, job.until, *streams)).encode()).hexdigest()


def _digest_now(job: Job) -> str:
    hashes = {stream: hashlib.sha256() for stream in _streams(job)}
    try:
        for stream, each in hashes.items():
            for row in job.source.rows(stream):
                each.update(_framed(*row))
    except CorruptLedgerError:
        return ""
    return _digest(job, [each.digest() for each in hashes.values()])


def _result(report: Report) -> str:
    return json.dumps({name: value for name, value in report.to_dict().items() if value and name not in _OF_THE_RUN})


def _recalled(job: Job, seen: Seen) -> Checked:
    report = Report(job.depth, remembered=1)
    for name, value in json.loads(seen.result).items():
        if name == "lost":
            value = [Lost(**each | {"messages": tuple(each["messages"])}) for each in value]
        elif name == "violations":
            value = [Violation(**each | {"subjects": tuple(each["subjects"])}) for each in value]
        setattr(report, name, Counter(value) if isinstance(value, dict) else value)
    hashes = Report(job.depth)
    job.count(seen.version, hashes)
    return Checked(job.stream, hashes, Report(job.depth), report, seen)
