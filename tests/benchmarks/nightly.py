"""`verify` with a state file, after 1% of a fleet's windows took a turn, beside a full run. In CPU time.

`python -m tests.benchmarks.nightly FLEET.db` works on a copy of a ledger that `tests.benchmarks.fleet` built.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from provenance_es import Keys, Ledger, verify
from provenance_es.store.backup import back_up
from tests.benchmarks.fleet import SIZES, build
from tests.benchmarks.workload import one_commit, table, turns


def timed(path, **options):
    start = time.process_time()
    report = verify(path, **options)
    assert report.verdict == "verified"
    return report, time.process_time() - start


def main(original=None):
    with tempfile.TemporaryDirectory() as folder:
        path, state = Path(folder, "fleet.db"), Path(folder, "audit.state")
        if original:
            anchor = Path(f"{path}.keys")
            Keys.load(Path(f"{original}.keys")).save(anchor)
            checkpoint = back_up(original, path).checkpoint
            (anchor / f"checkpoint-{checkpoint.size}").write_text(str(checkpoint))
        else:
            build(path, SIZES[-1])
        _, first = timed(path, state=state)
        with Ledger(path) as ledger:
            # One in a hundred, of every kind: every tenth window is one that loses text.
            windows = ledger.windows()
            changed = [windows[n + n // 100 % 10] for n in range(0, len(windows) - 99, 100)]
            for window in changed:
                one_commit(ledger.window(window))(*turns(1)[0])
        report, later = timed(path, state=state)
        whole, full = timed(path)
        assert report.remembered == len(windows) - len(changed)
        assert replace(report, remembered=0) == whole
        heads = ("Windows", "Changed", "Full run", "First with `--state`", "Later with `--state`", "Times faster")
        table("Seconds of CPU", heads, [(len(windows), len(changed), full, first, later, full / later)])


if __name__ == "__main__":
    main(*sys.argv[1:])
