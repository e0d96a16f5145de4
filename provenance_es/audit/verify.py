"""Verifies a ledger, read-only. The steps are numbered as on the page about the stored format."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import get_args

from provenance_es.audit.chains import Job, check_chain
from provenance_es.audit.findings import Depth, Finding, Report
from provenance_es.audit.fleet import run_jobs
from provenance_es.audit.source import LedgerSource
from provenance_es.domain.policy import Policy
from provenance_es.errors import AnchorError, CorruptLedgerError, InputError, NotFoundError
from provenance_es.signing import VerifierKey
from provenance_es.store import chain
from provenance_es.store.anchors import Anchor
from provenance_es.store.custody import AnchorsGiven, KeysGiven, custody
from provenance_es.store.database import EVENTS, EVIDENCE, LEDGER, LOG, Database
from provenance_es.store.keys import PUBLIC_FILE, verifier_key
from provenance_es.store.log import LEAF, Leaf, Log, marks_of, salted_id
from provenance_es.store.merkle import Frontier, leaf_hash
from provenance_es.store.note import Checkpoint
from provenance_es.store.store import LedgerCreated, salt_of

Given = str | PathLike[str]


def verify(
    location: Given,
    window: str | None = None,
    *,
    depth: Depth | None = None,
    key: Given | VerifierKey | Sequence[Given | VerifierKey] = (),
    checkpoint: Given | Checkpoint | Sequence[Given | Checkpoint] = (),
    policy: Policy | Sequence[Policy] = (),
    keys: KeysGiven = None,
    anchors: AnchorsGiven = (),
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Replays a ledger, or one of its windows.

    `key` gives the verifier keys to trust, in place of the one in the keys folder. The ledger must extend each
    `checkpoint`, and what its anchors hold. Every policy that ran must be among `policy`, if that is given.
    `depth` is `evidence` by default, or `decisions` if the data keys are not at hand.
    """
    if depth not in (None, *get_args(Depth)):
        raise InputError(f"depth must be one of {', '.join(get_args(Depth))}")
    authored = frozenset(each.hash for each in ([policy] if isinstance(policy, Policy) else policy))
    if authored and depth == "chain":
        raise InputError("checking a policy needs the depth decisions or evidence")
    folder, secret, held_at = custody(location, keys, anchors)
    trusted = [verifier_key(each) for each in ([key] if isinstance(key, str | PathLike | VerifierKey) else key)]
    if not trusted and secret:
        trusted = [secret.signer.key]
    elif not trusted and folder and (folder / PUBLIC_FILE).exists():
        trusted = [verifier_key(folder / PUBLIC_FILE)]
    report = Report(
        "decisions" if secret is None and depth != "chain" else depth or "evidence", list(map(str, trusted))
    )
    if secret is None and depth in (None, "evidence"):
        (report.incomplete if depth else report.notes).append(
            "the data keys are not at hand, so no text was checked: forged scores and counts would pass"
        )
    given = [checkpoint] if isinstance(checkpoint, str | PathLike | Checkpoint) else checkpoint
    # 1. Anchors are read before the store, so that a writer at work never looks like a rollback.
    held = [*map(read_checkpoint, given), *_anchored(held_at, report)]
    with closing(LedgerSource(os.fspath(location), secret.data_keys if secret else ())) as source:
        try:
            work = _plan(source, window, tuple(trusted), held, authored, report)
        except CorruptLedgerError as error:
            report.findings.append(Finding("chain", str(error)))
        else:
            run_jobs(check_chain, work, report, jobs, executor, progress)
    return report


def read_checkpoint(given: Given | Checkpoint) -> Checkpoint:
    """A checkpoint, given as itself, as its text, or as a file that holds its text."""
    if isinstance(given, Checkpoint):
        return given
    if isinstance(given, str) and "\n" in given:
        return Checkpoint.parse(given)
    try:
        return Checkpoint.parse(Path(given).read_text("utf-8-sig").strip() + "\n")
    except (OSError, ValueError) as error:
        raise InputError(f"{given}: {error}") from None


def _anchored(anchors: Iterable[Anchor], report: Report) -> list[Checkpoint]:
    held: list[Checkpoint] = []
    for anchor in anchors:
        try:
            held += filter(None, [anchor.latest()])
        except AnchorError as error:
            report.incomplete.append(str(error))
    return held


def _plan(
    source: LedgerSource,
    window: str | None,
    keys: tuple[VerifierKey, ...],
    held: list[Checkpoint],
    authored: frozenset[str],
    report: Report,
) -> list[Job]:
    database = source.database
    # 2. The ledger's own chain gives its origin.
    first = database.row(LEDGER, 1)
    created = first and chain.parse(*first)
    if not isinstance(created, LedgerCreated):
        if held or any(database.streams()):
            report.findings.append(
                Finding("truncated", "the ledger's first event is missing: it was deleted or replaced")
            )
        report.incomplete.append("the ledger is empty: there is nothing to check")
        return []
    if not keys:
        report.incomplete.append(f"no key is trusted. The ledger says that it is signed with {created.key}")
    # 3. The log is whole, and extends every checkpoint that is held elsewhere.
    leaves, covered = _check_log(Log(database, created.origin), created.origin, keys, held, report)
    # 4. Every chain that the log names is here, and nothing else is.
    streams = list(database.streams())
    chains = [name for name in streams if name == LEDGER or name.startswith(EVENTS)]
    work = []
    for stream in chains:
        own = leaves.pop(_salted_id(database, stream), [])
        if window is None or stream in (LEDGER, EVENTS + window):
            anchored = max((leaf.version for index, leaf in own if index < covered), default=0)
            heads = _with_marks(database, stream, [leaf for _, leaf in own], report)
            work.append(Job(source, created.origin, stream, keys, heads, anchored, report.depth, authored))
    for chain_id, lost in leaves.items():
        message = (
            f"a checkpoint covers {lost[-1][1].version} events of a window whose start is gone (log id {chain_id})"
        )
        report.findings.append(Finding("truncated", message))
    expected = {LOG, *chains, *map(marks_of, chains), *(EVIDENCE + name.removeprefix(EVENTS) for name in chains)}
    for stray in set(streams) - expected - {marks_of(EVENTS + w) for w in database.windows()}:
        if database.row(EVENTS + stray.removeprefix(EVIDENCE), 1) is None:
            report.findings.append(Finding("truncated", f"the rows of {stray!r} belong to no window that is here"))
    if len(work) < 2 and not report.findings:
        if window is not None:
            raise NotFoundError(f"there is no window {window!r}", window=window)
        report.incomplete.append("the ledger has no window: there is nothing to check")
    return work


def _salted_id(database: Database, stream: str) -> str:
    """A chain whose first row is damaged has none, and checking that chain says why."""
    first = database.row(stream, 1)
    try:
        return salted_id(salt_of(first), stream) if first else ""
    except CorruptLedgerError:
        return ""


def _check_log(
    log: Log, origin: str, keys: Sequence[VerifierKey], held: list[Checkpoint], report: Report
) -> tuple[dict[str, list[tuple[int, Leaf]]], int]:
    """Each chain's leaves with their places in the log, and how many places a trusted checkpoint covers."""
    leaves: dict[str, list[tuple[int, Leaf]]] = {}
    sizes, roots = {checkpoint.size for checkpoint in held}, {}
    frontier, closed = Frontier(), True
    for entry in log.entries():
        leaves.setdefault(entry.leaf.chain, []).append((frontier.size, entry.leaf))
        frontier, closed = frontier.extended(leaf_hash(bytes(entry.leaf))), entry.checkpoint is not None
        if frontier.size in sizes:
            roots[frontier.size] = frontier.root
        if entry.checkpoint:
            if entry.frontier != frontier or entry.checkpoint.origin != origin:
                raise CorruptLedgerError(f"the log's first {frontier.size} leaves are not those of their checkpoint")
            if len(entry.checkpoint.note.signers(keys)) < len(entry.checkpoint.note.signatures):
                _untrusted(entry.checkpoint, report)
    if not closed:
        raise CorruptLedgerError("the log does not end in a checkpoint")
    covered = 0
    for checkpoint in held:
        if not checkpoint.note.signers(keys):
            _untrusted(checkpoint, report)
        elif checkpoint.origin != origin:
            report.findings.append(
                Finding("chain", "a checkpoint is of another ledger", None, None, checkpoint.origin, origin)
            )
        elif checkpoint.size > frontier.size:
            message = f"the log was rolled back: a checkpoint has {checkpoint.size} entries, and it has {frontier.size}"
            report.findings.append(Finding("truncated", message, None, None, checkpoint.size, frontier.size))
        elif roots.get(checkpoint.size) != checkpoint.root:
            report.findings.append(
                Finding("chain", f"the log does not extend the checkpoint of size {checkpoint.size}")
            )
        else:
            covered = max(covered, checkpoint.size)
            report.checkpoints.append(str(checkpoint))
    if not held:
        report.incomplete.append("no anchor or checkpoint is at hand, so a cut tail would not show")
    return leaves, covered


def _untrusted(checkpoint: Checkpoint, report: Report) -> None:
    names = ", ".join(f"{name}+{key_id}" for name, key_id, _ in checkpoint.note.signatures)
    reason = f"a checkpoint is signed with {names}, which is not among the keys trusted"
    report.incomplete += [reason] * (reason not in report.incomplete)


def _with_marks(database: Database, stream: str, leaves: list[Leaf], report: Report) -> tuple[Leaf, ...]:
    """Marks repeat a chain's leaves. A writer at work may have added more, which must be heads of it too."""
    rows = list(database.rows(marks_of(stream), -(2**62)))
    marks = [Leaf.parse(row.data) for row in rows]
    if marks[: len(leaves)] != leaves or any(
        (r.version, r.name) != (m.version, LEAF) for r, m in zip(rows, marks, strict=True)
    ):
        report.findings.append(
            Finding("chain", "the chain's marks are not its leaves in the log", stream.removeprefix(EVENTS))
        )
    return (*leaves, *marks[len(leaves) :])
