"""A report in words. The first lines say what was shown, what was lost, and what was only taken on trust."""

import json
from collections import Counter
from collections.abc import Iterator

from provenance_es.audit.verdict import ROUTINE, WAYS, caveats, gravity, loss_lines, shown
from provenance_es.cli.common import counted, numbered, some, table
from provenance_es.record.note import Checkpoint
from provenance_es.verifier.findings import Finding, Lost, Report, Violation

_WINDOWS_NAMED = 20
_LOSSES_LISTED = 20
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
    heading = "\n".join([_headline(report), *_losses(report), *caveats(report)])
    parts = [f"{heading}\n{table(_rows(report), '  ')}", *_first(list(map(_finding, report.findings)))]
    if report.violations:
        kinds = ", ".join(f"{n:,} {kind}" for kind, n in Counter(each.kind for each in report.violations).items())
        opening = f"The observed pruner has {counted(len(report.violations), 'violation')} ({kinds}):"
        parts.append("\n".join([opening, *_first(list(map(_violation, report.violations)))]))
    grave = sorted((each for each in report.lost if each.kind not in ROUTINE), key=lambda each: gravity(each.kind))
    if grave:
        parts.append("\n".join(["Losses, the gravest kinds first:", *_first(list(map(_loss, grave)), _LOSSES_LISTED)]))
    return "\n\n".join(parts)


def _headline(report: Report) -> str:
    line = f"{report.verdict} at depth {report.depth}"
    if report.verdict != "verified":
        return line
    intact = "\nThe record is intact, and shows that the observed pruner broke the policy."
    return f"{line}: {shown(report)}" + intact * bool(report.violations)


def _losses(report: Report) -> Iterator[str]:
    if report.depth == "chain":
        yield "Losses of protected text were not looked for."
    else:
        yield from loss_lines(report.losses, ", in the part that could be replayed" * (report.verdict != "verified"))


def _rows(report: Report) -> list[tuple[str, str]]:
    work = f"{counted(len(report.windows), 'window')}, {counted(report.events, 'event')}"
    rows = [("checked", f"{work}, {counted(report.decisions, 'decision')} replayed")]
    if report.remembered:
        again = f"{len(report.windows) - report.remembered:,} replayed in this run"
        same = f"{counted(report.remembered, 'window')}, unchanged since the state file's replay ({again})"
        rows = [("checked", f"{work}, {counted(report.decisions, 'decision')}"), ("not replayed again", same)]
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
    what += [numbered(lost.messages)] * bool(lost.messages)
    asked = ", which a named actor asked for or approved" * lost.asked
    place = f"in window {lost.window!r} at turn {lost.turn}"
    return f"  [{lost.kind}] {place}: {' and '.join(what)} left {WAYS[lost.way]}{asked}"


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
