"""A report in words. The first lines say what was shown, what was lost, and what was only taken on trust."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from provenance_es.cli.common import counted, some, table
from provenance_es.domain.events import LossKind
from provenance_es.record.note import Checkpoint
from provenance_es.verifier.findings import Finding, Lost, Report, Violation

_WINDOWS_NAMED = 20
_LOSSES_LISTED = 20
_SHOWN = {
    "chain": "the events here are those that were signed; decisions were not replayed",
    "decisions": "each decision follows from its policy and recorded inputs; no text was read",
    "evidence": "each decision, score, count and view follows from the text",
}
_KINDS = {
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
    "erased": "erased message",
}
_ROUTINE = ("request", "acknowledgement", "note", "reworded-prompt", "erased")
_WAYS = {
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
_BREACHES = {
    "lost-pin": "left out pinned text: {}",
    "lost-user-words": "left out the user's words: {}",
    "lost-negative": "left out the last copy of a failure: {}",
    "uncited-text": "added text of its own, at place {numbers} of its request",
    "over-budget": "sent {numbers} tokens, which is over the budget",
}
_WIDTH = 300
_MOST = 50


def describe(report: Report) -> str:
    heading = "\n".join([_headline(report), *_losses(report), *_trust(report)])
    parts = [f"{heading}\n{table(_rows(report), '  ')}", *_first(list(map(_finding, report.findings)))]
    if report.violations:
        kinds = ", ".join(f"{n:,} {kind}" for kind, n in Counter(each.kind for each in report.violations).items())
        opening = f"The observed pruner has {counted(len(report.violations), 'violation')} ({kinds}):"
        parts.append("\n".join([opening, *_first(list(map(_violation, report.violations)))]))
    grave = sorted((each for each in report.lost if each.kind not in _ROUTINE), key=lambda each: _gravity(each.kind))
    if grave:
        parts.append("\n".join(["Losses, the gravest kinds first:", *_first(list(map(_loss, grave)), _LOSSES_LISTED)]))
    return "\n\n".join(parts)


def _headline(report: Report) -> str:
    line = f"{report.verdict} at depth {report.depth}"
    if report.verdict != "verified":
        return line
    shown = _SHOWN[report.depth]
    if report.depth == "evidence" and (trusted := report.not_recomputed.total()):
        shown = f"each decision follows from its inputs, of which {trusted:,} could not be checked against the text"
    intact = "\nThe record is intact, and shows that the observed pruner broke the policy."
    return f"{line}: {shown}" + intact * bool(report.violations)


def _gravity(kind: str) -> int:
    return get_args(LossKind).index(kind)


def _losses(report: Report) -> Iterator[str]:
    def listed(kinds: Sequence[str]) -> str:
        return ", ".join(counted(report.losses[kind], _KINDS[kind]) for kind in sorted(kinds, key=_gravity))

    if report.depth == "chain":
        yield "Losses of protected text were not looked for."
    elif not report.losses and report.verdict == "verified":
        yield "No protected text left a view."
    scope = "" if report.verdict == "verified" else ", in the part that could be replayed"
    if grave := [kind for kind in report.losses if kind not in _ROUTINE]:
        yield f"Protected text was lost{scope}: {listed(grave)}."
    if routine := [kind for kind in report.losses if kind in _ROUTINE]:
        yield f"{'Other' if grave else 'Only routine'} losses{scope}: {listed(routine)}."


def _trust(report: Report) -> Iterator[str]:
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


def _rows(report: Report) -> list[tuple[str, str]]:
    work = f"{counted(len(report.windows), 'window')}, {counted(report.events, 'event')}"
    rows = [("checked", f"{work}, {counted(report.decisions, 'decision')} replayed")]
    if len(report.windows) <= _WINDOWS_NAMED and report.verdict == "verified":
        for window, version in report.windows.items():
            covered = f"; your checkpoint covers it to version {report.covered[window]}" * bool(report.covered[window])
            rows.append(("complete to", f"version {version} of {window!r}{covered}"))
    source = "the ledger's own" if report.own_key else "as given"
    rows += [("trusted key", f"{key} ({source})") for key in report.keys] or [("trusted key", "none")]
    rows += [("checkpoint", f"{c.origin}, size {c.size}") for c in map(Checkpoint.parse, report.checkpoints)]
    rows.append(("not anchored", counted(report.unanchored, "event")))
    rows += [("exception", f"{name}: {count:,}") for name, count in report.exceptions.items()]
    trusted = (pair for pair in report.not_recomputed.items() if pair[0] not in report.exceptions)
    rows += [("not recomputed", f"{cause}: {count:,}") for cause, count in trusted]
    rows += [("note", note) for note in report.notes]
    return rows + [("not checked", reason) for reason in report.incomplete]


def _loss(lost: Lost) -> str:
    what = ["the system prompt"] * lost.prompt
    what += [f"message{'s' * (len(lost.messages) > 1)} {some(lost.messages)}"] * bool(lost.messages)
    asked = ", which a named actor asked for or approved" * lost.asked
    place = f"in window {lost.window!r} at turn {lost.turn}"
    return f"  [{lost.kind}] {place}: {' and '.join(what)} left {_WAYS[lost.way]}{asked}"


def _first(entries: list[str], most: int = _MOST) -> list[str]:
    return entries[:most] + [f"... and {len(entries) - most:,} more, which --json lists"] * (len(entries) > most)


def _finding(finding: Finding) -> str:
    place = f" in window {finding.window!r}" * (finding.window is not None)
    place += f" at event {finding.version}" * (finding.version is not None)
    lines = [f"[{finding.kind}]{place}: {finding.message}"]
    if (finding.expected, finding.actual) != (None, None):
        for side, value in (("expected", finding.expected), ("actual", finding.actual)):
            text = value if isinstance(value, str) else json.dumps(value)
            lines.append(f"  {side:8}  {text[:_WIDTH]}" + " ... (--json has it whole)" * (len(text) > _WIDTH))
    return "\n".join(lines)


def _violation(violation: Violation) -> str:
    named = some(["the system prompt" if n < 0 else f"message {n}" for n in violation.subjects])
    what = _BREACHES[violation.kind].format(named, numbers=some(violation.subjects))
    return f"  [{violation.kind}] in window {violation.window!r} at turn {violation.turn}: it {what}"
