"""`whatif`: tries another policy on a recorded conversation."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from provenance_es.audit import whatif as trial
from provenance_es.cli.common import (
    KeysOption,
    LedgerArgument,
    Result,
    WindowArgument,
    budget_shown,
    command,
    counted,
    opened,
    progress,
    some,
    table,
)
from provenance_es.domain.history import spans
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError


@command()
def whatif(
    ledger: LedgerArgument,
    window: WindowArgument,
    policy: Annotated[Path | None, typer.Option(help="The policy to try, TOML or JSON.")] = None,
    budget: Annotated[int | None, typer.Option(help="A budget to try, with --policy or the window's own.")] = None,
    keys: KeysOption = None,
) -> Result:
    """Run a recorded conversation under another policy, writing nothing, and compare the views."""
    if policy is None and budget is None:
        raise InputError("give the --policy or the --budget to try")
    with opened(ledger, window, keys) as found, progress("trying") as step:
        rules = Policy.load(policy) if policy else found.policy
        result = trial.whatif(found, rules if budget is None else rules.changed(budget=budget), step)
    return Result(asdict(result), _described(result))


def _runs(numbers: Iterable[int]) -> str:
    pairs = spans(numbers)
    runs = [f"{a}-{b}" if a < b else str(a) for a, b in zip(pairs[::2], pairs[1::2], strict=True)]
    return some(runs) or "none"


def _described(result: trial.Comparison) -> str:
    sides, turns = {"recorded": result.recorded, "alternative": result.alternative}, counted(result.turns, "turn")
    if not result.turns:
        return f"Window {result.window!r}: the alternative refuses the first turn: {result.refusal}."
    parts = [f"Window {result.window!r}: the views are the same for {turns}."]
    if at := result.parting:
        lacks = [
            ("recorded", f"{at.recorded_tokens:,} tokens", f"lacks or cuts messages: {_runs(at.recorded_lacks)}"),
            (
                "alternative",
                f"{at.alternative_tokens:,} tokens",
                f"lacks or cuts messages: {_runs(at.alternative_lacks)}",
            ),
        ]
        parts[0] = f"Window {result.window!r}: over {turns}, the views first part at turn {at.turn}.\n"
        parts[0] += table(lacks, "  ")
    totals = [
        (name, s.policy_hash[:12], budget_shown(s.budget), s.prunes, s.largest, s.sent) for name, s in sides.items()
    ]
    parts.append(table([("", "policy", "budget", "prunes", "largest view", "tokens sent"), *totals], "  "))
    for name, side in sides.items():
        rows = [("while the other keeps them", _runs(side.loses))] * bool(side.loses)
        rows += [(f"protected as {door}", _runs(numbers)) for door, numbers in side.doors.items() if numbers]
        if rows:
            parts.append(f"Messages that the {name} run loses\n{table(rows, '  ')}")
    if result.halts:
        parts.append(f"The alternative halts for an approval, taken here as given, at turn {_runs(result.halts)}.")
    if result.refusal:
        parts.append(f"The alternative refuses turn {result.turns}, where the comparison ends: {result.refusal}.")
    if result.not_replayed:
        parts.append("Not carried over: " + ", ".join(f"{kind} ({n})" for kind, n in result.not_replayed.items()))
    return "\n\n".join(parts)
