"""`verify` and `key`."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, cast

import typer

import provenance_es
from provenance_es.cli.common import (
    AnchorOption,
    KeysOption,
    LedgerArgument,
    Result,
    command,
    counted,
    progress,
    some,
    table,
)
from provenance_es.domain.policy import Policy
from provenance_es.record.note import Checkpoint
from provenance_es.store.whereabouts import public_key
from provenance_es.verifier.findings import Depth, Finding, Report, Violation

_WINDOWS_NAMED = 20
_SHOWN = {
    "chain": "no event was altered, removed or reordered; decisions were not replayed",
    "decisions": "each decision follows from its policy and recorded inputs; no text was read",
    "evidence": "each decision, score, count and view follows from the text",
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


@command()
def verify(
    location: Annotated[str, typer.Argument(metavar="LEDGER_OR_BUNDLE", help="A file or a postgresql:// URL.")],
    key: Annotated[list[str] | None, typer.Option(help="A verifier key to trust, or its file. Repeatable.")] = None,
    checkpoint: Annotated[list[str] | None, typer.Option(help="A checkpoint file to extend. Repeatable.")] = None,
    policy: Annotated[list[Path] | None, typer.Option(help="A policy that may have run. Repeatable.")] = None,
    depth: Annotated[str | None, typer.Option(help="chain, decisions or evidence. Default: all that it can.")] = None,
    window: Annotated[str | None, typer.Option(help="Check only this window.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Processes to spread the windows over.")] = 1,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Replay a ledger or a bundle, read-only, and say whether it holds."""
    authored = [Policy.load(path) for path in policy or ()]
    # Workers can be forked, which is quickest, only while there is no other thread.
    with progress("verifying", ticking=jobs == 1) as step:
        report = provenance_es.verify(
            location,
            window,
            depth=cast(Depth | None, depth),
            key=key or (),
            checkpoint=checkpoint or (),
            policy=authored,
            keys=keys,
            anchors=anchor or (),
            jobs=jobs,
            progress=step,
        )
    return Result(report.to_dict(), describe(report, "as given" if key else "the ledger's own"), report.exit_status)


def describe(report: Report, key_source: str) -> str:
    heading = f"{report.verdict} at depth {report.depth}"
    if report.verdict == "verified":
        heading += f": {_SHOWN[report.depth]}"
    if report.exit_status == 4:
        heading += "\nThe record is intact, and shows that the observed pruner broke the policy."
    work = f"{counted(len(report.windows), 'window')}, {counted(report.events, 'event')}"
    rows = [("checked", f"{work}, {counted(report.decisions, 'decision')} replayed")]
    if len(report.windows) <= _WINDOWS_NAMED and report.verdict == "verified":
        rows += [("complete to", f"version {version} of {window!r}") for window, version in report.windows.items()]
    rows += [("trusted key", f"{key} ({key_source})") for key in report.keys] or [("trusted key", "none")]
    rows += [("checkpoint", f"{c.origin}, size {c.size}") for c in map(Checkpoint.parse, report.checkpoints)]
    rows.append(("not anchored", counted(report.unanchored, "event")))
    rows += [("not recomputed", f"{cause}: {count:,}") for cause, count in report.not_recomputed.items()]
    rows += [("note", note) for note in report.notes]
    rows += [("not checked", reason) for reason in report.incomplete]
    parts = [f"{heading}\n{table(rows, '  ')}", *_first(list(map(_finding, report.findings)))]
    if report.violations:
        kinds = ", ".join(f"{n:,} {kind}" for kind, n in Counter(each.kind for each in report.violations).items())
        opening = f"The observed pruner has {counted(len(report.violations), 'violation')} ({kinds}):"
        parts.append("\n".join([opening, *_first(list(map(_violation, report.violations)))]))
    return "\n\n".join(parts)


def _first(entries: list[str]) -> list[str]:
    return entries[:_MOST] + [f"... and {len(entries) - _MOST:,} more, which --json lists"] * (len(entries) > _MOST)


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


@command()
def key(ledger: LedgerArgument, keys: KeysOption = None) -> Result:
    """Print the public verifier key, as --key takes it."""
    found = str(public_key(ledger, keys))
    return Result({"key": found}, found)
