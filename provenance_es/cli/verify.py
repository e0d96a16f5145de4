"""`verify` and `key`."""

import json
from pathlib import Path
from typing import Annotated, cast

import typer

import provenance_es
from provenance_es.audit.findings import Depth, Finding, Report, Violation
from provenance_es.cli.common import KeysOption, LedgerArgument, Result, command, counted, progress, table
from provenance_es.domain.policy import Policy
from provenance_es.errors import KeysError
from provenance_es.store.database import is_url
from provenance_es.store.keys import PUBLIC_FILE, verifier_key
from provenance_es.store.note import Checkpoint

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
) -> Result:
    """Replay a ledger or a bundle, read-only, and say whether it holds."""
    authored = [Policy.load(path) for path in policy or ()]
    with progress("verifying") as step:
        report = provenance_es.verify(
            location,
            window,
            depth=cast(Depth | None, depth),
            key=key or (),
            checkpoint=checkpoint or (),
            policy=authored,
            keys=keys,
            jobs=jobs,
            progress=step,
        )
    return Result(report.to_dict(), describe(report, "as given" if key else "from the keys folder"), report.exit_status)


def describe(report: Report, key_source: str) -> str:
    heading = f"{report.verdict} at depth {report.depth}"
    if report.verdict == "verified":
        heading += f": {_SHOWN[report.depth]}"
    work = f"{counted(len(report.windows), 'window')}, {counted(report.events, 'event')}"
    rows = [("checked", f"{work}, {counted(report.decisions, 'decision')} replayed")]
    rows += [("complete to", f"version {v} of {w!r}") for w, v in report.windows.items() if len(report.windows) == 1]
    rows += [("trusted key", f"{key} ({key_source})") for key in report.keys] or [("trusted key", "none")]
    rows += [("checkpoint", f"{c.origin}, size {c.size}") for c in map(Checkpoint.parse, report.checkpoints)]
    rows.append(("not anchored", counted(report.unanchored, "event")))
    rows += [("not recomputed", f"{cause}: {count:,}") for cause, count in report.not_recomputed.items()]
    rows += [("note", note) for note in report.notes]
    rows += [("not checked", reason) for reason in report.incomplete]
    if report.findings:
        rows = [row for row in rows if row[0] != "complete to"]
    parts = [f"{heading}\n{table(rows, '  ')}", *map(_finding, report.findings)]
    if report.violations:
        opening = f"The observed pruner has {counted(len(report.violations), 'violation')}:"
        parts.append("\n".join([opening, *map(_violation, report.violations)]))
    return "\n\n".join(parts)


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
    named = ", ".join("the system prompt" if n < 0 else f"message {n}" for n in violation.subjects)
    what = _BREACHES[violation.kind].format(named, numbers=", ".join(map(str, violation.subjects)))
    return f"  [{violation.kind}] in window {violation.window!r} at turn {violation.turn}: it {what}"


@command()
def key(ledger: LedgerArgument, keys: KeysOption = None) -> Result:
    """Print the public verifier key, as --key takes it."""
    if keys is None and is_url(ledger):
        raise KeysError("a PostgreSQL ledger needs --keys")
    file = (keys or Path(f"{ledger}.keys")) / PUBLIC_FILE
    if not file.is_file():
        raise KeysError(f"there is no {file}: check the ledger's name, or give --keys")
    found = str(verifier_key(file))
    return Result({"key": found}, found)
