"""Searches and roll-outs in a small and a large fleet, and what tags and the catalogue add to a turn, in CPU time.

`python -m tests.benchmarks.fleet SMALL.db LARGE.db` keeps the two ledgers, and builds only one that is not there.
"""

import shutil
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import median
from unittest import mock

from provenance_es import Ledger, Policy
from provenance_es.audit.catalogue.selection import Selection, moment
from tests.benchmarks.workload import BUDGET, one_commit, table, turns

SIZES, TURNS, ROUNDS = (2000, 20000), 10, 41
A_DAY, A_CUSTOMER, LOSING = 100, 5, 10
# A released version, so that ledgers which are kept go on verifying. Searches do not depend on the version.
ROOMY, TIGHT = Policy(version=1, budget=BUDGET), Policy(version=1, budget=700)
RULE = {"role": "user", "content": "Never send anything to my old address. " * 12}


def build(path, size):
    """A hundred windows a day up to today, five to a customer. Every tenth has so small a budget that it loses text."""
    pairs, step = turns(1000), 86_400 * 10**6 // A_DAY
    start = time.time_ns() // 1000 - size * step
    with Ledger(path) as ledger:
        for number in range(size):
            with mock.patch("provenance_es.writer.aggregate.now", lambda at=start + number * step: at):
                tags = {"customer": f"c{number % (size // A_CUSTOMER)}", "tenant": f"t{number % 2}"}
                losing = number % LOSING == 0
                turn = one_commit(ledger.window(f"w{number:05}", TIGHT if losing else ROOMY, tags=tags))
                for place, (question, reply) in enumerate(pairs[number * TURNS % len(pairs) :][:TURNS]):
                    turn(RULE if losing and not place else question, reply)


def cpu(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return 1000 * (time.process_time() - start)


def jobs_on(original, copy):
    """The cost of building the catalogue, and for each job a function that times it once. They work on a copy."""
    shutil.copytree(f"{original}.keys", f"{copy}.keys")
    shutil.copy(original, copy)
    ledger = Ledger(copy)
    building = cpu(ledger.find, held=True)
    yesterday = moment(max(entry.active for entry in ledger.catalogue.search(Selection()).entries)) - timedelta(days=1)
    customer, losses = {"tags": {"customer": "c7", "tenant": "t1"}}, {"lost": True, "since": yesterday}
    assert (len(ledger.find(**customer)), len(ledger.find(**losses))) == (A_CUSTOMER, A_DAY // LOSING)
    budgets = iter(range(BUDGET + 1, 10**6))

    def afresh(**selectors):
        with Ledger(copy, read_only=True) as opened:
            opened.find(**selectors)

    def after_a_write():
        one_commit(ledger.window(f"new-{next(budgets)}", ROOMY, tags={"customer": "new"}))(*turns(1)[0])
        return cpu(ledger.find, **customer)

    def roll_out():
        return cpu(ledger.roll_out, ROOMY, ROOMY.changed(budget=next(budgets)), actor="ops", reason="A benchmark")

    return building, {
        "A customer's windows": lambda: cpu(ledger.find, **customer),
        "The last day's losses": lambda: cpu(ledger.find, **losses),
        "A customer's, with opening the ledger": lambda: cpu(afresh, **customer),
        "The losses, with opening the ledger": lambda: cpu(afresh, **losses),
        "A customer's, after a new window": after_a_write,
        "`roll_out`": roll_out,
    }


def searches(paths, folder):
    (first, small), (second, large) = (jobs_on(path, folder / f"copy-{n}.db") for n, path in enumerate(paths))
    rows = []
    for name in small:
        a, b = map(median, zip(*((small[name](), large[name]()) for _ in range(ROUNDS)), strict=True))
        rows.append((name, a, b, b / a))
    rows.append(("Building the catalogue, once", first, second, second / first))
    table("Milliseconds of CPU", ("Job", *(f"{size:,} windows" for size in SIZES), "Ratio"), rows)


def overhead(folder):
    """Windows of ten turns, reopened at each as a server would, by turns with and without tags and a catalogue."""
    pairs, spent = turns(TURNS), {False: [], True: []}

    def conversation(ledger, name, tags):
        for question, reply in pairs:
            window = ledger.window(name, Policy(budget=BUDGET), tags=tags)
            window.advance(question)
            window.append(reply)

    with Ledger(folder / "plain.db") as plain, Ledger(folder / "tagged.db") as tagged:
        for number in range(200):
            spent[False].append(cpu(conversation, plain, f"w{number}", None))
            spent[True].append(cpu(conversation, tagged, f"w{number}", {"customer": f"c{number}", "tenant": "t"}))
            tagged.find(held=True)
    without, with_tags = (median(each) / TURNS for each in spent.values())
    table(
        "Milliseconds of CPU for a turn", ("Without tags", "With", "Ratio"), [(without, with_tags, with_tags / without)]
    )


def main(*paths):
    with tempfile.TemporaryDirectory() as folder:
        paths = [*map(Path, paths)] or [Path(folder, f"{size}.db") for size in SIZES]
        for path, size in zip(paths, SIZES, strict=True):
            if not path.exists():
                build(path, size)
        searches(paths, Path(folder))
        overhead(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
