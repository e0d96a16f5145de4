"""The checks of a ledger as a whole, which leave a job for each chain. Steps are those of docs/format.md."""

from provenance_es.errors import CorruptLedgerError, LaterReleaseError
from provenance_es.record.log import LEAF, LOST, Leaf, read_log, salt_of, salted_id
from provenance_es.record.note import Checkpoint
from provenance_es.record.streams import EVENTS, EVIDENCE, LEDGER, LOG, MARKS, marks_of
from provenance_es.verifier.chains import Job
from provenance_es.verifier.findings import Finding, Report
from provenance_es.verifier.memory import Memory
from provenance_es.verifier.source import LedgerSource
from provenance_es.verifier.trust import Trust

Logged = dict[str, list[tuple[int, Leaf]]]


def check_log(
    source: LedgerSource, trust: Trust, held: list[Checkpoint], memory: Memory | None, report: Report
) -> tuple[Logged, int]:
    """Step 3. Gives each chain's leaves with their places in the log, and how many places trusted checkpoints cover."""
    leaves, tree, last = read_log(source.rows(LOG), trust.origin)
    signed = bool(last and trust.accepts("a checkpoint", last.note, last.size, every=True))
    if memory:
        memory.check_log(tree, len(leaves), signed, report)
    logged: Logged = {}
    for place, leaf in enumerate(leaves):
        if leaf != LOST:
            logged.setdefault(leaf.chain, []).append((place, leaf))
    covered = 0
    for checkpoint in filter(trust.accepts_held, held):
        if checkpoint.size > len(leaves):
            message = f"the log was rolled back: a checkpoint has {checkpoint.size} entries, and it has {len(leaves)}"
            report.find("truncated", message, checkpoint.size, len(leaves))
        elif tree.root(0, checkpoint.size) != checkpoint.root:
            report.find("chain", f"the log does not extend the checkpoint of size {checkpoint.size}")
        else:
            covered = max(covered, checkpoint.size)
            report.checkpoints.append(str(checkpoint))
    if not held:
        report.doubt("no anchor or checkpoint is at hand, so a cut tail would not show")
    return logged, covered


def find_leaves(
    source: LedgerSource, windows: frozenset[str] | None, trust: Trust, logged: Logged, covered: int, report: Report
) -> list[Job]:
    """Step 4: every chain that the log names is here, and nothing else is."""
    streams = list(source.table.streams())
    chains = [name for name in streams if name == LEDGER or name.startswith(EVENTS)]
    work = []
    for stream in chains:
        own = logged.pop(_salted_id(source, stream), [])
        if windows is None or stream == LEDGER or stream.removeprefix(EVENTS) in windows:
            later = _later_marks(source, stream, [leaf for _, leaf in own], report)
            work.append(trust.job(source, stream, own, covered, later))
    for chain_id, lost in logged.items():
        events = lost[-1][1].version
        report.find("truncated", f"a checkpoint covers {events} events of a window whose start is gone ({chain_id})")
    strays = set(streams) - _belonging_to(chains)
    # A window may have been opened while the streams were being listed.
    for stray in sorted(strays and strays - _belonging_to([EVENTS + each for each in source.windows()])):
        if trust.is_later and not stray.startswith((EVIDENCE, MARKS)):
            report.doubt(f"the rows of {stray!r} may be a later release's, and were not checked")
        else:
            report.find("truncated", f"the rows of {stray!r} belong to no window that is here")
    return work


def _belonging_to(chains: list[str]) -> set[str]:
    evidence = (EVIDENCE + name.removeprefix(EVENTS) for name in chains if name != LEDGER)
    return {LOG, *chains, *map(marks_of, chains), *evidence}


def _salted_id(source: LedgerSource, stream: str) -> str:
    """A chain whose first row is damaged has none, and checking that chain says why."""
    try:
        first = source.table.row(stream, 1)
        return salted_id(salt_of(first), stream) if first else ""
    except LaterReleaseError:
        # A head is bound to its stream, so marks that name another chain's leaves would fail step 5.
        mark = next(source.rows(marks_of(stream)), None)
        return Leaf.parse(mark.data).chain if mark else ""
    except CorruptLedgerError:
        return ""


def _later_marks(source: LedgerSource, stream: str, leaves: list[Leaf], report: Report) -> list[Leaf]:
    """Marks repeat a chain's leaves. A writer at work may have added more, which must be heads of it too."""
    rows = list(source.rows(marks_of(stream)))
    later = [Leaf.parse(row.data) for row in rows[len(leaves) :]]
    if rows != [(leaf.version, LEAF, bytes(leaf)) for leaf in (*leaves, *later)]:
        window = None if stream == LEDGER else stream.removeprefix(EVENTS)
        report.findings.append(Finding("chain", "the chain's marks are not its leaves in the log", window))
    return later
