"""Worker processes that never run the caller's main module, so a script needs no `__main__` guard."""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

# Answers get a descriptor of their own, so that nothing printed can mix with them.
_MAIN = """
import os, sys
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
from provenance_es.audit.workers import serve
serve(sys.stdin.buffer, answers)
"""


def serve(calls: IO[bytes], answers: IO[bytes]) -> None:
    """Runs until the parent goes. An interrupt is the parent's to handle."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments, options = pickle.load(calls)
            pickle.dump(function(*arguments, **options), answers)
            answers.flush()


class _Started:
    """A new interpreter."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", _MAIN, *map(str, sys.path)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin and self._process.stdout
        self.calls, self.reader = self._process.stdin, self._process.stdout

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


class _Forked:
    """A copy of this process, which is ready at once."""

    def __init__(self) -> None:
        (calls_in, calls_out), (answers_in, answers_out) = os.pipe(), os.pipe()
        self._id = os.fork()
        if self._id == 0:
            try:
                os.close(calls_out)
                os.close(answers_in)
                serve(os.fdopen(calls_in, "rb"), os.fdopen(answers_out, "wb"))
            finally:
                os._exit(0)
        os.close(calls_in)
        os.close(answers_out)
        self.calls, self.reader = os.fdopen(calls_out, "wb"), os.fdopen(answers_in, "rb")

    def end(self) -> None:
        # The caller's program may reap its children itself.
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._id, signal.SIGKILL)
            os.waitpid(self._id, 0)


def _is_only_thread() -> bool:
    """A fork is safe only then: a lock that another thread holds, in Python or in C, would stay locked."""
    return sys.platform == "linux" and os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


class Workers(Executor):
    """A call fails if its worker is lost, and a new worker takes the next. Shutting down ends the calls in hand."""

    def __init__(self, count: int) -> None:
        kind = _Forked if _is_only_thread() else _Started
        self._all: list[_Started | _Forked] = [kind() for _ in range(count)]
        self._idle: queue.SimpleQueue[_Started | _Forked] = queue.SimpleQueue()
        for worker in self._all:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(count)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._threads.submit(self._call, pickle.dumps((fn, args, kwargs)))

    def _call(self, call: bytes) -> Any:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            self._all.append(worker := _Started())
        worker.calls.write(call)
        worker.calls.flush()
        answer = pickle.load(worker.reader)
        self._idle.put(worker)
        return answer

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        early = list(self._all)
        for worker in early:
            worker.end()
        self._threads.shutdown()
        for worker in self._all[len(early) :]:
            worker.end()
        for worker in self._all:
            worker.reader.close()
            with suppress(OSError):
                worker.calls.close()
