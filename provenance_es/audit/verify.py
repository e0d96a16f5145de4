"""Finds a record, its keys and its anchors, and hands them to `verifier/steps.py`, which makes the verdict."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import get_args

from provenance_es.audit.fleet import run_jobs
from provenance_es.audit.source import ledger_at, source_at
from provenance_es.audit.state_file import release, remembering
from provenance_es.domain.policy import VERSIONS, Policy
from provenance_es.errors import AnchorError, InputError
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import VerifierKey
from provenance_es.store.anchors import Anchor, FolderAnchor, held_at
from provenance_es.store.files import CheckpointsGiven, read_checkpoints
from provenance_es.store.keys import verifier_key
from provenance_es.store.timestamps import TimestampAnchor
from provenance_es.store.whereabouts import AnchorsGiven, KeysGiven, anchors_named, own_key, public_key, whereabouts
from provenance_es.verifier import steps
from provenance_es.verifier.bundle import BundleSource
from provenance_es.verifier.findings import Depth, Report
from provenance_es.verifier.steps import Audit, Held
from provenance_es.writer.arguments import listed, one_of, place

Given = str | PathLike[str]


def verify(
    location: Given,
    window: str | Sequence[str] | None = None,
    *,
    depth: Depth | None = None,
    key: Given | VerifierKey | Sequence[Given | VerifierKey] = (),
    checkpoint: CheckpointsGiven = (),
    policy: Policy | Sequence[Policy] = (),
    keys: KeysGiven = None,
    anchors: AnchorsGiven = (),
    state: Given | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Replays a ledger or a bundle, or one or some of its windows.

    `key` gives the verifier keys to trust, in place of the one in the keys folder. The record must extend each
    `checkpoint`, and what its anchors hold. Every policy that ran must be among `policy`, if that is given.
    `depth` is `evidence` by default, or `decisions` if not all of the text is at hand.
    `state` is a file of your own that remembers this run: the next must extend it, and replays only what changed.
    """
    if depth not in (None, *get_args(Depth)):
        raise InputError(f"depth must be one of {', '.join(get_args(Depth))}")
    policies = [policy] if isinstance(policy, Policy) else [one_of(Policy, each) for each in listed("policies", policy)]
    authored = frozenset(each.under(version).hash for each in policies for version in VERSIONS)
    if authored and depth == "chain":
        raise InputError("checking a policy needs the depth decisions or evidence")
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError("jobs must be a whole number, 1 or more")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function, not {type(progress).__name__}")
    location = place("a ledger's or a bundle's location", location)
    trusted = list(map(verifier_key, [key] if isinstance(key, str | PathLike | VerifierKey) else listed("keys", key)))
    given = bool(trusted)
    with closing(source_at(location)) as source:
        if isinstance(source, BundleSource):
            if state is not None:
                raise InputError("a state file is for a ledger, which grows: verify a bundle without one")
            # A bundle never vouches for itself, so nothing that lies beside it is trusted.
            places = anchors_named(anchors)
            trusted = trusted or ([] if keys is None else [public_key(location, keys)])
        else:
            folder, secret, places = whereabouts(location, keys, anchors)
            source.data_keys = secret.data_keys if secret else ()
            trusted = trusted or list(filter(None, [own_key(location, folder, secret)]))
        spread = partial(run_jobs, jobs=jobs, executor=executor, progress=progress)
        ids = None if window is None else [window] if isinstance(window, str) else listed("windows", window)
        windows = None if ids is None else frozenset(one_of(str, each) for each in ids)
        audit = Audit(trusted, depth, windows, authored, own_key=not given, release="" if state is None else release())
        run = partial(steps.verify, source, audit, partial(_held, checkpoint, places), spread)
        return run() if state is None else remembering(Path(place("the state file", state)).resolve(), run)


def verify_alone(location: Given, key: VerifierKey) -> Report:
    """Whether a ledger's chains and log agree with each other, whatever its anchors hold."""
    with closing(ledger_at(location)) as source:
        return steps.verify(source, Audit([key], "chain"))


def verify_draft(source: BundleSource, key: VerifierKey, held: list[Checkpoint]) -> Report:
    """Checks the chains of a bundle whose manifest is not signed yet."""
    return steps.verify(source, Audit([key], "chain", draft=True), partial(Held, held))


def _held(given: CheckpointsGiven, anchors: Iterable[Anchor]) -> Held:
    held = Held(list(read_checkpoints(given)))
    held.readers += held.checkpoints
    for anchor in anchors:
        try:
            checkpoint = held_at(anchor)
        except AnchorError as error:
            held.failures.append(str(error))
            continue
        if checkpoint and checkpoint not in held.checkpoints:
            held.checkpoints.append(checkpoint)
        # The only anchor that is not `required` is the ledger's own keys folder, which the reader did not give.
        if checkpoint and (not isinstance(anchor, FolderAnchor) or anchor.required):
            held.readers.append(checkpoint)
        if checkpoint and isinstance(anchor, TimestampAnchor):
            held.notes.append(f"checkpoint {checkpoint.size} is timestamped {anchor.time(checkpoint).isoformat()}")
        elif checkpoint is None and isinstance(anchor, FolderAnchor) and anchor.required:
            held.failures.append(f"the anchor {anchor} holds no checkpoint")
    return held
