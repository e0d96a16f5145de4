"""However an audit is spread, it gives the same report, and what a lost worker held is never verified."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster

from provenance_es import InputError, Ledger, postgres, verify
from provenance_es.audit import fleet
from provenance_es.audit.workers import Workers
from tests.support.command import run
from tests.support.postgres import PASSWORD, as_role
from tests.support.tamper import editing
from tests.support.writers import POLICY, PROCESSES, take

pytestmark = pytest.mark.slow
WINDOWS = [f"w{number}" for number in range(6)]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "audit.db"
    with Ledger(path) as ledger:
        for size, name in enumerate(WINDOWS, 1):
            window = ledger.window(name, POLICY)
            for number in range(4 * size):
                take(window, name, number)
    return path


@pytest.fixture(scope="module")
def audit(server, file):
    """Verifies a copy in PostgreSQL, as a reader."""
    url = server.ledger()
    postgres.copy(file, url)
    return partial(verify, as_role(url, "reader"), keys=f"{file}.keys")


@pytest.fixture(scope="module")
def alone(file):
    report = verify(file)
    assert (report.verdict, list(report.windows)) == ("verified", WINDOWS)
    return report


def test_processes_give_the_report_of_one(audit, alone):
    steps = []
    assert audit(jobs=2, progress=lambda *step: steps.append(step)) == alone
    assert steps == sorted(steps)
    assert steps[-1] == (len(WINDOWS) + 1,) * 2


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, partial(ProcessPoolExecutor, mp_context=PROCESSES)])
def test_any_executor_gives_the_report_of_one_and_stays_open(audit, alone, kind):
    with kind(2) as executor:
        assert audit(executor=executor) == alone
        assert executor.submit(abs, -1).result() == 1


def test_a_worker_finds_what_one_process_finds(file, path):
    shutil.copy(file, path)
    with editing(path) as db:
        db.execute("DELETE FROM stored_events WHERE originator_id IN ('w/w1', 'e/w4') AND originator_version = 3")
    options = "verify", path, "--keys", f"{file}.keys", "--json"
    spread = run(*options, "--jobs", 2)
    assert (spread.status, [finding["window"] for finding in spread.json["findings"]]) == (1, ["w1", "w4"])
    assert spread.json == run(*options).json


@pytest.mark.parametrize("threads", [0, 1])
def test_a_script_needs_no_main_guard_and_runs_once(file, tmp_path, threads):
    (tmp_path / "audit.py").write_text(
        "import atexit, sys, threading, provenance_es\n"
        "print('started')\n"
        "atexit.register(print, 'ended')\n"
        f"for _ in range({threads}): threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "print(provenance_es.verify(sys.argv[1], jobs=2).verdict)\n"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-W", "error", tmp_path / "audit.py", file]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["started", "verified", "ended"], "")


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2"])
def test_jobs_must_be_a_count(file, jobs):
    with pytest.raises(InputError, match="jobs"):
        verify(file, jobs=jobs)


def die(*_):
    os._exit(1)


class Dying(Executor):
    """Its worker exits in the middle of the first batch."""

    def __init__(self, executor):
        self._executor, self._first = executor, True

    def submit(self, function, *arguments):
        function, self._first = die if self._first else function, False
        return self._executor.submit(function, *arguments)


def assert_lost(report, alone):
    assert (report.verdict, report.exit_status, report.findings) == ("incomplete", 3, [])
    assert "w5" not in report.windows
    assert report.events < alone.events
    assert "were not checked" in report.incomplete[0]


def test_a_lost_process_is_named_and_the_other_windows_are_still_checked(audit, alone):
    with Workers(1) as workers:
        report = audit(executor=Dying(workers))
    assert_lost(report, alone)
    assert list(report.windows) == WINDOWS[:-1]
    assert "'w5'" in report.incomplete[0]


def test_a_pool_that_breaks_leaves_the_audit_incomplete(audit, alone):
    with ProcessPoolExecutor(1, mp_context=PROCESSES) as pool:
        assert_lost(audit(executor=Dying(pool)), alone)


@pytest.mark.parametrize(
    "settle",
    [Future.cancel, lambda f: f.set_result(None), lambda f: f.set_exception(OSError(PASSWORD)), lambda f: None],
    ids=["cancels", "answers nothing", "fails", "stays silent"],
)
def test_an_executor_that_does_not_deliver_leaves_the_audit_incomplete(audit, alone, monkeypatch, settle):
    class Idle(Executor):
        def submit(self, *_):
            settle(future := Future())
            return future

    monkeypatch.setattr(fleet, "SILENCE_SECONDS", 0)
    monkeypatch.setattr(fleet, "SILENCE_SECONDS_PER_EVENT", 0)
    report = audit(executor=Idle())
    assert_lost(report, alone)
    assert PASSWORD not in repr(report)


def test_an_interrupted_audit_leaves_no_process_behind(file):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt):
        verify(file, jobs=2, progress=interrupt)
    assert set(psutil.Process().children()) <= before


def test_dask_audits_postgresql_and_a_lost_worker_is_not_verified(audit, alone, tmp_path):
    # Another test may have left this process a connection, such as the one that fetched a model.
    earlier = {each.laddr for each in psutil.Process().net_connections()}
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=tmp_path,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "allowed_failures": 0},
        # A worker would look for its own address by aiming a socket at a port that is not the cluster's.
        preload=["import distributed.worker\ndistributed.worker.get_ip = lambda host: host"],
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        ours = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
        opened = {each.laddr for process in ours for each in process.net_connections()} - earlier
        assert {address.ip for address in opened} == {"127.0.0.1"}
        assert audit(executor=client.get_executor()) == alone
        assert_lost(audit(executor=Dying(client.get_executor())), alone)
        assert PASSWORD not in repr([client.get_scheduler_logs(), client.get_worker_logs()])
