"""Each call and command that users make, on a short conversation and on a long one."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from provenance_es import Ledger, Policy
from tests.benchmarks.workload import BUDGET, WINDOW, one_commit, table, timed, turns
from tests.support.talk import exchange

SIZES = (40, 5000)


def command(*arguments):
    return timed(
        subprocess.run, [sys.executable, "-m", "provenance_es", *map(str, arguments)], check=True, capture_output=True
    )


def on_a_conversation(folder, count):
    path, saved, bundle = (folder / f"{count}{suffix}" for suffix in (".db", ".json", ".zip"))
    saved.write_text(json.dumps([message for pair in turns(count) for message in pair]))
    seconds = {
        "Command: `ingest`": command("ingest", saved, "--ledger", path, "--window", WINDOW, "--budget", BUDGET),
        "Command: `show`": command("show", path, WINDOW),
        "Command: `explain`": command("explain", path, WINDOW, 3),
        "Command: `verify`": command("verify", path),
        "Command: `export --content all`": command("export", path, WINDOW, "--out", bundle, "--content", "all"),
        "Command: `verify` a bundle": command("verify", bundle, "--key", f"{path}.keys/verifier.key"),
        "Command: `report`": command("report", path, WINDOW, "--out", folder / f"{count}.html"),
        "Command: `whatif`": command("whatif", path, WINDOW, "--budget", 2 * BUDGET),
    }
    with Ledger(path) as ledger:
        window, later = ledger.window(WINDOW), turns(21, seed=3)
        seconds["`view` of the middle turn"] = timed(window.view, count // 2)
        calls = {
            "`view` of the next turn": lambda n: window.view(count // 2 + 1 + n % 10),
            "`message`": window.message,
            "`recall` by number": lambda n: window.recall(n, as_text=True),
            "`recall` by query": lambda n: window.recall(later[n][0]["content"][:80], as_text=True),
            "`preview`": lambda n: window.preview(later[n][0]),
            "`append`": lambda n: window.append(later[n][1]),
        }
        seconds |= {name: median(timed(call, n) for n in range(21)) for name, call in calls.items()}
    return seconds


def with_large_views(folder):
    rows = []
    for budget in (5000, 128_000, 1_000_000):
        # Enough turns to fill the view, and as many again to time.
        count = max(200, budget // 200)
        with Ledger(folder / f"budget-{budget}.db") as ledger:
            turn = one_commit(ledger.window(WINDOW, Policy(budget=budget)))
            seconds = [timed(turn, *pair) for pair in turns(2 * count)][count:]
        rows.append((f"{budget:,}", 1000 * mean(seconds), 1000 * median(seconds), 1000 * max(seconds)))
    table("`advance`, by budget", ("Budget", "Mean ms", "Median ms", "Slowest ms"), rows)


def with_large_messages(folder):
    rows = []
    with Ledger(folder / "large.db") as ledger:
        for count in (10, 1000, 10_000):
            window = ledger.window(str(count), Policy(budget=BUDGET))
            window.advance(turns(1)[0][0])
            texts = ["\n".join(m["content"] for pair in turns(count, seed) for m in pair) for seed in range(3)]
            results = [exchange("openai-chat", (f"c{n}", "read", {"page": n}, text)) for n, text in enumerate(texts)]
            rows.append((f"{count:,} KB", 1000 * median(timed(window.advance, each) for each in results)))
    table("`advance` with one tool result", ("Result", "Median ms"), rows)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short, long = (on_a_conversation(folder, count) for count in SIZES)
        rows = [(call, 1000 * short[call], 1000 * long[call]) for call in short]
        table("Calls and commands", ("Call", *(f"{count:,} turns: ms" for count in SIZES)), rows)
        with_large_views(folder)
        with_large_messages(folder)
