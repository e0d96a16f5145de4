"""The memory that the command takes to verify one window of a million events."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from provenance_es import Ledger, Policy
from tests.benchmarks.workload import BUDGET, WINDOW, one_commit, table, timed, turns

EVENTS = 1_000_000
# Linux carries getrusage's peak across exec, so it would be this process's. VmHWM is the child's own.
MEASURED = """
import atexit, re, sys
from provenance_es.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
main(sys.argv[1:])
"""


def build(path):
    with Ledger(path) as ledger:
        window = ledger.window(WINDOW, Policy(budget=BUDGET))
        turn = one_commit(window)
        for seed in itertools.count():
            if (events := window.status().events) >= EVENTS:
                break
            for pair in turns(1000, seed):
                turn(*pair)
    return events


def measure(path, depth):
    peaks = []

    def run():
        command = [sys.executable, "-c", MEASURED, "verify", path, "--depth", depth, "--json"]
        peaks.append(int(subprocess.run(command, capture_output=True, check=True).stderr.split()[-1]))

    return f"`{depth}`", timed(run), peaks[0] * 1024 / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "million.db"
        events = build(path)
        rows = [measure(path, depth) for depth in ("chain", "decisions", "evidence")]
        table(f"Verifying one window of {events:,} events", ("Depth", "Seconds", "Peak MB"), rows)
