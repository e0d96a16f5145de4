"""A ledger on a local PostgreSQL server, beside SQLite: a turn, reopening, and an audit over processes."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from provenance_es import Ledger, Policy, postgres, verify
from tests.benchmarks.workload import BUDGET, WINDOW, fill, one_commit, table, timed, turns, two_commits
from tests.support.postgres import as_role, running
from tests.support.relay import relaying

TURNS, WINDOWS, TURNS_A_WINDOW, ROUNDS = 2000, 40, 200, 3
# In a process of its own, which has one thread, or as a server has, more.
_AUDIT = """
import sys, threading, time
from provenance_es import verify
location, keys, jobs, threads = sys.argv[1:]
for _ in range(int(threads)):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
start = time.perf_counter()
assert verify(location, keys=keys, jobs=int(jobs)).verdict == "verified"
print(time.perf_counter() - start)
"""


def reopen_and_turn(location, keys, pair):
    with Ledger(location, keys) as ledger:
        one_commit(ledger.window(WINDOW))(*pair)


def verified(location, keys, depth):
    report = verify(location, keys=keys, depth=depth)
    assert report.verdict == "verified", report
    return report


def one_window(location, keys):
    figures = []
    for style, window in (one_commit, WINDOW), (two_commits, "another"):
        with Ledger(location, keys) as ledger:
            turn = style(ledger.window(window, Policy(budget=BUDGET)))
            seconds = [timed(turn, *pair) for pair in turns(TURNS)]
        figures += [1000 * mean(seconds), 1000 * median(seconds)]
    figures.append(1000 * median(timed(reopen_and_turn, location, keys, pair) for pair in turns(5, seed=1)))
    events = verified(location, keys, "chain").events
    for depth in ("chain", "decisions", "evidence"):
        figures.append(1e6 * median(timed(verified, location, keys, depth) for _ in range(ROUNDS)) / events)
    return figures


def round_trips(server, url, keys):
    with relaying(server) as relay:
        reopen_and_turn(relay.through(url), keys, *turns(1))
        reopening = relay.trips
        with Ledger(relay.through(url), keys) as ledger:
            turn, before = one_commit(ledger.window(WINDOW)), relay.trips
            for pair in turns(TURNS):
                turn(*pair)
            rows = [("`advance`, checkpoints and snapshots included", (relay.trips - before) / TURNS)]
    table("Round trips", ("Call", "Mean"), [*rows, ("Connect, reopen, one turn, close", reopening)])


def audit_seconds(*arguments):
    command = [sys.executable, "-c", _AUDIT, *map(str, arguments)]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def fleet(path, url):
    for number in range(WINDOWS):
        fill(path, turns(TURNS_A_WINDOW, seed=number), one_commit, f"w{number}")
    events, rows = postgres.copy(path, url).report.events, []
    for name, location in ("SQLite", path), ("PostgreSQL", as_role(url, "reader")):
        ways = [(1, 0), (2, 0), (2, 1)]
        rounds = [[audit_seconds(location, f"{path}.keys", *way) for way in ways] for _ in range(ROUNDS)]
        one, forked, started = map(median, zip(*rounds, strict=True))
        rows.append((name, one, forked, one / forked, started, one / started))
    header = ("Database", "One process, s", "Two, s", "Gain", "Two, from a threaded program, s", "Gain")
    table(f"Verifying {WINDOWS} windows, {events:,} events, at `evidence`", header, rows)


def main():
    with running() as server, tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), as_role(server.ledger(), "writer")
        measures = [f"{style}, {kind} ms" for style in ("`advance`", "With `append`") for kind in ("mean", "median")]
        measures += ["Reopen, one turn, close, ms"]
        measures += [f"Verify at `{depth}`, µs an event" for depth in ("chain", "decisions", "evidence")]
        rows = zip(measures, one_window(folder / "one.db", None), one_window(url, folder / "keys"), strict=True)
        table(f"Windows of {TURNS:,} turns", ("", "SQLite", "PostgreSQL"), rows)
        round_trips(server, url, folder / "keys")
        fleet(folder / "fleet.db", server.ledger())


if __name__ == "__main__":
    main()
