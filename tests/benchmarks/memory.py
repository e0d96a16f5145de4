"""What a window adds to a process's memory when its text is all distinct terms. It needs Linux's /proc."""

import random
import re
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from provenance_es import Ledger, Policy
from tests.benchmarks.workload import WINDOW, Aim, table
from tests.support.talk import exchange, user

RESULTS, UUIDS = 47, 2703
BUDGETS = (16_000, 128_000)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def play(window, results, rng):
    """Each result is 100 kB: a UUID to a line, and nothing else."""
    window.advance(user("Find the request that failed in these logs."))
    for number in range(results):
        log = "\n".join(str(uuid.UUID(int=rng.getrandbits(128), version=4)) for _ in range(UUIDS))
        window.advance(exchange("openai-chat", (f"c{number}", "read_log", {"page": number}, log)))


def measure(budget):
    """Prints the growth of this process, with the window open and at its peak, which includes closing."""
    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder) / "logs.db") as ledger:
        play(ledger.window("warm-up", Policy(budget=budget)), 0, None)
        before = megabytes("VmRSS")
        play(ledger.window(WINDOW, Policy(budget=budget)), RESULTS, random.Random(0))
        held = megabytes("VmRSS") - before
    print(held, megabytes("VmHWM") - before)


def main():
    rows = []
    for budget in BUDGETS:
        child = subprocess.run([sys.executable, "-m", __name__, str(budget)], capture_output=True, check=True)
        rows.append((f"{budget:,}", *map(float, child.stdout.split())))
    table("Memory, after 4.7 MB of UUIDs", ("Budget", "MB held", "MB at the peak"), rows)
    return [Aim("Memory for 4.7 MB of UUIDs, MB at the peak", max(row[2] for row in rows), most=50)]


if __name__ == "__main__":
    measure(int(sys.argv[1]))
