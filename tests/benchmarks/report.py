"""What a report costs: its size, the time to draw it, and the time that Chromium takes to open it.

`python -m tests.benchmarks.report LEDGER PAGE` measures the page of a whole ledger, and keeps it.
"""

import sys
import tempfile
import time
from pathlib import Path

from provenance_es import Ledger, Policy, verify
from provenance_es.audit.report import render
from provenance_es.audit.source import open_source
from provenance_es.verifier.findings import Report
from tests.benchmarks import workload
from tests.support.browser import chromium

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def _cpu(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def _in_browser(browser, file, *typed):
    """Seconds to the first painted page, and its process's CPU seconds for that and for each text typed in a field."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        tools = context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            page.evaluate(PAINTED)
            return next(
                m["value"] for m in tools.send("Performance.getMetrics")["metrics"] if m["name"] == "ProcessTime"
            )

        start = time.perf_counter()
        page.goto(file.as_uri())
        opened = busy()
        waited = time.perf_counter() - start
        times = [opened]
        for field, text in typed:
            page.fill(field, text)
            times.append(busy() - sum(times))
        return waited, *times


def of_a_ledger(path, file):
    """It leaves out the verification, which takes as long as `verify`."""
    with open_source(path) as (source, origin):
        report = Report("chain", windows=dict.fromkeys(source.windows(), sys.maxsize), incomplete=["a benchmark"])
        html, drawing = _cpu(render, source, origin, report)
    file.write_text(html)
    typed = ("#filters [name=find]", "customer=c7"), ("#search", "old address"), ("#search", "anything")
    with chromium() as browser:
        opening = min(_in_browser(browser, file, *typed) for _ in range(2))
    header = ("windows", "in full", "MB", "draw, CPU s", "open, s", "open, CPU s", "filter", "first search", "next")
    counts = len(report.windows), html.count('<script type="application/json" id="window-')
    workload.table(
        "The report of a ledger", header, [(*map("{:,}".format, counts), len(html) / 1e6, drawing, *opening)]
    )


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for turns, budget in ((40, workload.BUDGET), (500, workload.BUDGET), (2000, workload.BUDGET), (2000, 10**6)):
            path = Path(folder) / f"{turns}-{budget}.db"
            with Ledger(path) as ledger:
                turn = workload.one_commit(ledger.window(workload.WINDOW, Policy(budget=budget)))
                for pair in workload.turns(turns):
                    turn(*pair)
            report, verifying = _cpu(verify, path)
            with open_source(path) as (source, origin):
                html, drawing = _cpu(render, source, origin, report)
            file = path.with_suffix(".html")
            file.write_text(html)
            opening = min(_in_browser(browser, file, ("#jump", str(turns * 2 // 3))) for _ in range(3))
            rows.append((f"{turns:,}", f"{budget:,}", len(html) / 1e6, verifying, drawing, *opening))
    header = ("turns", "budget", "MB", "verify, CPU s", "draw, CPU s", "open, s", "open, CPU s", "go to a turn, CPU s")
    workload.table("The report", header, rows)


if __name__ == "__main__":
    of_a_ledger(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
