"""The sentences of a verdict, which `verify` prints and the report shows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from provenance_es.domain.events import LossKind
from provenance_es.verifier.findings import Report

_SHOWN = {
    "chain": "the events here are those that were signed; decisions were not replayed",
    "decisions": "each decision follows from its policy and recorded inputs; no text was read",
    "evidence": "each decision, score, count and view follows from the text",
}
KINDS = {
    "pin": "pinned message",
    "system-prompt": "system prompt",
    "rule": "user's rule",
    "task": "opening task",
    "statement": "user's statement",
    "commitment": "assistant's commitment",
    "cited": "cited message",
    "failure": "unresolved failure",
    "working-state": "plan or instruction file",
    "request": "one-off request",
    "acknowledgement": "acknowledgement",
    "note": "one-turn note",
    "reworded-prompt": "reworded system prompt",
    "erased": "erased protected message",
}
ROUTINE = ("request", "acknowledgement", "note", "reworded-prompt", "erased")
WAYS = {
    "prune": "by a prune",
    "summary": "by a summary",
    "proposal": "by a proposal",
    "rewind": "by a rewind",
    "release": "after a release",
    "label": "under a label that ended the protection",
    "new-prompt": "by a change of system prompt",
    "amendment": "by an amendment",
    "other-pruner": "by another pruner",
    "erasure": "by an erasure",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def some(names: Sequence[object], most: int = 12) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def shown(report: Report) -> str:
    """What a verified record shows."""
    if report.depth == "evidence" and (trusted := report.not_recomputed.total()):
        return f"each decision follows from its inputs, of which {trusted:,} could not be checked against the text"
    return _SHOWN[report.depth]


def gravity(kind: str) -> int:
    return get_args(LossKind).index(kind)


def loss_lines(losses: Mapping[str, int], scope: str = "") -> Iterator[str]:
    def listed(kinds: Sequence[str]) -> str:
        return ", ".join(counted(losses[kind], KINDS[kind]) for kind in sorted(kinds, key=gravity))

    if not losses and not scope:
        yield "No protected text left a view."
    if grave := [kind for kind in losses if kind not in ROUTINE]:
        yield f"Protected text was lost{scope}: {listed(grave)}."
    if routine := [kind for kind in losses if kind in ROUTINE and kind != "erased"]:
        yield f"{'Other' if grave else 'Only routine'} losses{scope}: {listed(routine)}."
    if erased := losses.get("erased"):
        yield f"Text was erased{scope}, including {counted(erased, 'protected message')} that a view still held."


def caveats(report: Report) -> Iterator[str]:
    """What a verified record still leaves open."""
    if report.verdict != "verified":
        return
    bare = [repr(window) for window, version in report.covered.items() if not version]
    if report.own_key and report.own_checkpoint:
        yield "The key and the checkpoint are the ledger's own, so its owner could have rewritten it unnoticed."
    elif report.own_key:
        yield "The key is the ledger's own: nothing here shows who signed."
    elif report.own_checkpoint:
        yield "The checkpoint is the record's own, so the key's holder could have rewritten it unnoticed."
    if bare and not report.own_checkpoint:
        which = f"window {bare[0]}" if len(bare) == 1 else f"{len(bare):,} windows ({some(bare, 5)})"
        yield f"Your checkpoint does not cover {which}: that history could have been written, or replaced, since."
