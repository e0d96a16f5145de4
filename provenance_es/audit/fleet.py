"""Spreads the checking of windows over processes, or over any executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from provenance_es.audit.chains import Job
from provenance_es.audit.findings import Report


def run_jobs(
    check: Callable[[Job], Report],
    work: Sequence[Job],
    report: Report,
    jobs: int,
    executor: Executor | None,
    progress: Callable[[int, int], object] | None,
) -> None:
    for done, part in enumerate(executor.map(check, work) if executor else map(check, work), 1):
        report.absorb(part)
        if progress:
            progress(done, len(work))
