"""Verifies a ledger or a bundle, read-only. The steps are numbered as in docs/format.md."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from os import PathLike
from typing import get_args

from provenance_es.audit.fleet import run_jobs
from provenance_es.audit.source import LedgerSource, source_at
from provenance_es.domain.policy import VERSIONS, Policy
from provenance_es.errors import AnchorError, CorruptLedgerError, InputError, NotFoundError
from provenance_es.record.chain import UnknownEventError
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import VerifierKey
from provenance_es.record.streams import LEDGER
from provenance_es.record.succession import Succession
from provenance_es.store.anchors import Anchor, FolderAnchor, held_at
from provenance_es.store.files import CheckpointsGiven, read_checkpoints
from provenance_es.store.keys import verifier_key
from provenance_es.store.timestamps import TimestampAnchor
from provenance_es.store.whereabouts import AnchorsGiven, KeysGiven, anchors_named, own_key, public_key, whereabouts
from provenance_es.verifier.bundle import BundleSource, UnknownFormatError
from provenance_es.verifier.bundle_checks import check_members, plan_bundle
from provenance_es.verifier.chains import Job, check_chain
from provenance_es.verifier.findings import Depth, Report
from provenance_es.verifier.ledger_checks import plan_ledger
from provenance_es.verifier.trust import Trust

Given = str | PathLike[str]


def verify(
    location: Given,
    window: str | None = None,
    *,
    depth: Depth | None = None,
    key: Given | VerifierKey | Sequence[Given | VerifierKey] = (),
    checkpoint: CheckpointsGiven = (),
    policy: Policy | Sequence[Policy] = (),
    keys: KeysGiven = None,
    anchors: AnchorsGiven = (),
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Replays a ledger or a bundle, or one of its windows.

    `key` gives the verifier keys to trust, in place of the one in the keys folder. The record must extend each
    `checkpoint`, and what its anchors hold. Every policy that ran must be among `policy`, if that is given.
    `depth` is `evidence` by default, or `decisions` if not all of the text is at hand.
    """
    if depth not in (None, *get_args(Depth)):
        raise InputError(f"depth must be one of {', '.join(get_args(Depth))}")
    policies = [policy] if isinstance(policy, Policy) else policy
    authored = frozenset(each.under(version).hash for each in policies for version in VERSIONS)
    if authored and depth == "chain":
        raise InputError("checking a policy needs the depth decisions or evidence")
    trusted = [verifier_key(each) for each in ([key] if isinstance(key, str | PathLike | VerifierKey) else key)]
    with closing(source_at(location)) as source:
        if isinstance(source, BundleSource):
            # A bundle never vouches for itself, so nothing that lies beside it is trusted.
            places = anchors_named(anchors)
            trusted = trusted or ([] if keys is None else [public_key(location, keys)])
        else:
            folder, secret, places = whereabouts(location, keys, anchors)
            source.data_keys = secret.data_keys if secret else ()
            trusted = trusted or list(filter(None, [own_key(folder, secret)]))
        report = Report(depth or "evidence", list(map(str, trusted)))
        # 1. Anchors are read before the store, so that a writer at work never looks like a rollback.
        held = [*read_checkpoints(checkpoint), *_anchored(places, report)]
        try:
            _settle_depth(source, depth, report)
            work = _plan(source, window, trusted, held, authored, report)
        except (UnknownEventError, UnknownFormatError) as error:
            report.doubt(str(error))
        except CorruptLedgerError as error:
            report.find("chain", str(error))
        else:
            run_jobs(check_chain, work, report, jobs, executor, progress)
    return report


def verify_alone(location: Given, key: VerifierKey) -> Report:
    """Whether a ledger's chains and log agree with each other, whatever its anchors hold."""
    report = Report("chain", [str(key)])
    with closing(LedgerSource(os.fspath(location))) as source:
        run_jobs(check_chain, _plan(source, None, [key], [], frozenset(), report), report, 1, None, None)
    return report


def verify_draft(source: BundleSource, key: VerifierKey, held: list[Checkpoint]) -> Report:
    """Checks the chains of a bundle whose manifest is not signed yet."""
    report = Report("chain", [str(key)])
    trust = Trust([key], frozenset(), Succession.read(source.rows(LEDGER)), report)
    run_jobs(check_chain, plan_bundle(source, None, trust, held, report), report, 1, None, None)
    return report


def _anchored(anchors: Iterable[Anchor], report: Report) -> list[Checkpoint]:
    held: list[Checkpoint] = []
    for anchor in anchors:
        try:
            checkpoint = held_at(anchor)
        except AnchorError as error:
            report.doubt(str(error))
            continue
        if checkpoint and checkpoint not in held:
            held.append(checkpoint)
        if checkpoint and isinstance(anchor, TimestampAnchor):
            report.notes.append(f"checkpoint {checkpoint.size} is timestamped {anchor.time(checkpoint).isoformat()}")
        elif checkpoint is None and isinstance(anchor, FolderAnchor) and anchor.required:
            report.doubt(f"the anchor {anchor} holds no checkpoint")
    return held


def _settle_depth(source: BundleSource | LedgerSource, asked: Depth | None, report: Report) -> None:
    if report.depth == "evidence" and not source.has_text:
        report.depth = "decisions"
        cause = "the bundle withholds text" if isinstance(source, BundleSource) else "the data keys are not at hand"
        (report.incomplete if asked else report.notes).append(
            f"{cause}, so no decision was checked against the text: forged scores and counts would pass"
        )


def _plan(
    source: BundleSource | LedgerSource,
    window: str | None,
    keys: Sequence[VerifierKey],
    held: list[Checkpoint],
    authored: frozenset[str],
    report: Report,
) -> list[Job]:
    # 2. The ledger's own chain gives its origin, and which keys the trusted ones vouch for.
    succession = Succession.read(source.rows(LEDGER))
    if not succession.version:
        if isinstance(source, BundleSource) or held or any(source.database.streams()):
            report.find("truncated", "the ledger's first event is missing: it was deleted or replaced")
        else:
            report.doubt("the ledger is empty: there is nothing to check")
        return []
    trust = Trust(keys, authored, succession, report)
    if isinstance(source, LedgerSource):
        work = plan_ledger(source, window, trust, held, report)
    else:
        check_members(source, trust, report)
        work = [] if report.findings else plan_bundle(source, window, trust, held, report)
    if len(work) < 2 and not report.findings:
        if window is not None:
            raise NotFoundError(f"there is no window {window!r}", window=window)
        report.doubt("the ledger has no window: there is nothing to check")
    return work
