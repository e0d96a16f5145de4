"""Spreads the checking of windows over processes, or over any executor."""

import os
import pickle
import queue
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, closing

from provenance_es.audit.workers import Workers
from provenance_es.errors import ProvenanceError
from provenance_es.verifier.chains import Checked, Job

Check = Callable[[Job], Checked]
# A batch's results, or why it has none.
Outcome = list[Checked] | str
# A batch's size is counted in events. Starting on a window costs about as much as this many.
_WINDOW_EVENTS = 10
_BATCH_EVENTS = 20_000
_BATCHES_PER_JOB = 16
_OUTSTANDING = 64
# An executor that has lost all its workers may wait for ever. It is given up once it has been silent this long.
SILENCE_SECONDS = 300.0
SILENCE_SECONDS_PER_EVENT = 0.01


def run_jobs(
    check: Check,
    work: Sequence[Job],
    jobs: int,
    executor: Executor | None,
    progress: Callable[[int, int], object] | None,
) -> Iterator[Checked | str]:
    """Each job's result in the order of `work`, however it was spread, or why no worker gave one."""
    progress = progress or (lambda done, total: None)
    if executor is None and (jobs == 1 or len(work) < 2):
        for done, job in enumerate(work, 1):
            yield check(job)
            progress(done, len(work))
        return
    batches, done = _batches(work, jobs), 0
    outcomes: dict[int, Outcome] = {}
    with ExitStack() as stack:
        pool = executor or stack.enter_context(Workers(min(jobs, len(batches))))
        spread = _spread(check, batches, pool, max(_OUTSTANDING, 2 * jobs), wary=executor is not None)
        for place, outcome in stack.enter_context(closing(spread)):
            outcomes[place] = outcome
            done += len(batches[place])
            progress(done, len(work))
    for place, batch in enumerate(batches):
        outcome = outcomes.get(place, "the workers stopped answering")
        yield from outcome if isinstance(outcome, list) else [str(outcome)] * len(batch)


def _size(jobs: Sequence[Job]) -> int:
    """The work in some jobs, in events, as far as checkpoints tell."""
    return sum(_WINDOW_EVENTS + (job.leaves[-1].version if job.leaves else 0) for job in jobs)


def _batches(work: Sequence[Job], jobs: int) -> list[list[Job]]:
    most = min(_BATCH_EVENTS, _size(work) // (_BATCHES_PER_JOB * jobs))
    batches: list[list[Job]] = []
    room = 0
    for job in work:
        size = _size([job])
        if size > room:
            batches.append([])
            room = most
        batches[-1].append(job)
        room -= size
    return batches


def _spread(
    check: Check, batches: list[list[Job]], executor: Executor, most: int, wary: bool
) -> Generator[tuple[int, Outcome], None, None]:
    """Each batch's place with its outcome. The largest go first, `most` at a time. If `wary`, long silence ends it."""
    sizes = list(map(_size, batches))
    waiting = sorted(range(len(batches)), key=lambda place: (sizes[place], -place))
    running: dict[Future[Outcome], int] = {}
    finished: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
    try:
        while waiting or running:
            if waiting and len(running) < most:
                place = waiting.pop()
                parcel = _Parcel(check, batches[place])
                try:
                    future = executor.submit(_check_parcel, parcel)
                except Exception as error:
                    yield place, _cause(error)
                else:
                    running[future] = place
                    future.add_done_callback(finished.put)
                continue
            silence = SILENCE_SECONDS + SILENCE_SECONDS_PER_EVENT * max(sizes[place] for place in running.values())
            try:
                future = finished.get(timeout=silence if wary else None)
            except queue.Empty:
                return
            failure = CancelledError() if future.cancelled() else future.exception()
            yield running.pop(future), future.result() if failure is None else _cause(failure)
    finally:
        for future in running:
            future.cancel()


class _Parcel:
    """A batch, pickled, so that even a thread gets a source of its own. It holds secrets, so its repr shows nothing.

    No two are equal, so an executor that remembers results cannot answer with those of an earlier audit.
    """

    def __init__(self, check: Check, batch: list[Job]) -> None:
        self.contents, self.nonce = pickle.dumps((check, batch)), os.urandom(16)


def _check_parcel(parcel: _Parcel) -> Outcome:
    try:
        check, batch = pickle.loads(parcel.contents)
        with closing(batch[0].source):
            return list(map(check, batch))
    except Exception as error:
        return _cause(error)


def _cause(error: BaseException) -> str:
    """Only our own messages are known to hold no text and no password."""
    return str(error) if isinstance(error, ProvenanceError) else f"a worker failed or was lost ({type(error).__name__})"
