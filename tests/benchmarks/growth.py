"""Whether ten times the size takes at most 15 times the CPU time."""

import gc
import logging
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.workload import forget_words, table
from tests.support import growth as g
from tests.support.talk import FORMATS

MOST = 15
LARGE = (("screenshots of 1 MB", 5, g.screenshot), ("results of 100 kB", 20, g.large_result))
CASES = [
    *((f"Reopen and take a turn: {what}", size, partial(g.reopening, turn=turn)) for what, size, turn in LARGE),
    *(
        (f"The same with no snapshot: {what}", size, partial(g.reopening, turn=turn, snapshot=False))
        for what, size, turn in LARGE
    ),
    *((f"Erase one message among {what}", size, partial(g.erasing, turn=turn)) for what, size, turn in LARGE),
    ("Erase every other message: messages", 400, g.erasing_half),
    *(
        (
            f"{verb} parallel calls with results of {characters // 1000} kB, `{form}`",
            size,
            partial(g.parallel_calls, form=form, characters=characters, budget=budget, replay=verb == "Verify"),
        )
        # Both sizes must take the same path: the first results are cut to an excerpt, and the second fit whole.
        for size, characters, budget in ((25, 40_000, 128_000), (200, 1000, 2_000_000))
        for verb in ("Write", "Verify")
        for form in FORMATS
    ),
    ("Repeat parallel calls whose results were pruned", 50, g.repeated_calls),
    ("`observe` a pruner that writes a note each turn: turns", 100, g.observing_turns),
    ("`observe` a request with every message moved: messages", 200, partial(g.observing_request, change=reversed)),
    ("`observe` a request with every message cut: messages", 200, partial(g.observing_request, change=g.shortened)),
    ("Verify that window", 200, partial(g.observing_request, change=g.shortened, replay=True)),
    ("A turn for every ten windows while an anchor is down: windows", 200, g.anchor_down),
]


def cpu_ms(case, size):
    with tempfile.TemporaryDirectory() as folder, case(Path(folder) / "audit.db", size) as work:
        forget_words()
        gc.collect()
        start = time.process_time()
        work()
        return 1000 * (time.process_time() - start)


def row(name, size, case):
    small, large = statistics.median(cpu_ms(case, size) for _ in range(3)), cpu_ms(case, 10 * size)
    return name, size, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.1f}"


def main():
    logging.disable(logging.WARNING)
    rows = [row(*case) for case in CASES]
    table("Growth", ["Work", "Size", "CPU ms", "At ten times the size", "Ratio"], rows)
    logging.disable(logging.NOTSET)
    if missed := [name for name, *_, ratio in rows if float(ratio) > MOST]:
        print(f"\nMissed, with more than {MOST} times the time: {'; '.join(missed)}")
