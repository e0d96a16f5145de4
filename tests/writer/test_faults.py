"""Nothing acknowledged is lost, nothing is duplicated and no chain forks.

PROVENANCE_ES_FAULTS=full runs each fault many more times.
"""

import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from provenance_es import ErasedError, Keys, Ledger, RollbackError, StoreError, verify
from provenance_es.store import connections
from tests.support import writers
from tests.support.postgres import as_role, sql
from tests.support.writers import POLICY, PROCESSES, stored, take, together

FULL = os.environ.get("PROVENANCE_ES_FAULTS") == "full"
KILLS, TURNS, OPENINGS, RESTARTS = (200, 100, 20, 10) if FULL else (12, 8, 2, 1)
EIGHT = list("abcdefgh")
ERASURE = {"actor": "dpo", "reason": "asked"}


def test_a_writer_killed_in_mid_commit_loses_and_repeats_nothing(location, keys):
    location, following, unacknowledged = as_role(location, "writer"), 0, 0
    for seed in range(KILLS):
        ours, theirs = PROCESSES.Pipe(duplex=False)
        writer = PROCESSES.Process(target=writers.write_until_killed, args=(location, keys, following, seed, theirs))
        writer.start()
        theirs.close()
        with suppress(EOFError):
            while True:
                following = ours.recv() + 1
        writer.join()
        assert writer.exitcode == -signal.SIGALRM
        with Ledger(location, keys, read_only=True) as ledger:
            turns = ledger.window("w").status().turns
        assert turns in (following, following + 1)
        unacknowledged += turns - following
    with Ledger(location, keys) as ledger:
        take(ledger.window("w"), "a", following)
    assert stored(location, keys) == {"a": list(range(following + 1))}
    print(f"{KILLS} kills over {following} turns; {unacknowledged} came after the commit had gone through")


def test_eight_processes_share_one_window(location, keys):
    results = together(writers.write, *((as_role(location, "writer"), keys, "w", name, TURNS) for name in EIGHT))
    assert sorted(turn for _, turns in results for turn in turns) == list(range(8 * TURNS))
    assert stored(location, keys) == {name: list(range(TURNS)) for name in EIGHT}
    assert verify(location, keys=keys, depth="chain").unanchored == 0


def test_eight_processes_share_a_ledger(location, keys):
    together(writers.write, *((as_role(location, "writer"), keys, name, name, TURNS) for name in EIGHT))
    for name in EIGHT:
        assert stored(location, keys, name) == {name: list(range(TURNS))}
    assert verify(location, keys=keys, depth="chain").unanchored == 0


def test_an_audit_holds_while_others_open_write_and_erase(location, keys):
    writers.write(location, keys, "w", "a", 1)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(together, writers.open_write_and_erase, *((location, keys, name, TURNS) for name in "ab"))
        while not busy.done():
            report = verify(location, keys=keys)
            assert (report.findings, report.incomplete) == ([], [])
        busy.result()
    assert len(verify(location, keys=keys).windows) == 1 + 2 * TURNS


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_simultaneous_first_opens_make_one_ledger(database, tmp_path, request):
    server = database == "postgresql" and request.getfixturevalue("server")
    for number in range(OPENINGS):
        location = server.url(server.schema()) if server else tmp_path / str(number) / "audit.db"
        keys = tmp_path / f"keys-{number}"
        results = together(writers.initialise_and_write, *((location, keys, name) for name in EIGHT))
        assert len({key for key, _ in results}) == 1
        assert stored(location, keys) == {name: [0] for name in EIGHT}


def test_threads_may_open_a_new_ledger_at_once(location, keys):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: writers.write(location, keys, "w", name, 2), EIGHT))
    assert stored(location, keys) == {name: [0, 1] for name in EIGHT}


@pytest.mark.parametrize("first", ["parent", "child"])
def test_both_sides_of_a_fork_keep_their_writes_whichever_closes_first(location, keys, first):
    assert together(writers.write_across_a_fork, (location, keys, first)) == [0]
    counts = {"before": 1, "parent": 10, "child": 10, first: 5}
    assert stored(location, keys) == {name: list(range(count)) for name, count in counts.items()}


def test_a_writer_that_audits_its_own_file_keeps_its_locks(path, keys, tmp_path):
    """Without them, the next process to close would take itself for the last, and delete the write-ahead log."""
    with Ledger(path, keys) as ledger:
        window = ledger.window("w", POLICY)
        take(window, "a", 0)
        ledger.verify(jobs=2)
        ledger.export("w", tmp_path / "bundle.zip")
        ledger.report()
        for turn in 1, 2:
            together(writers.write, (path, keys, "w", f"other{turn}", 1))
            take(window, "a", turn)
    assert stored(path, keys) == {"a": [0, 1, 2], "other1": [0], "other2": [0]}


@pytest.mark.parametrize("room", [200_000, 1_500_000], ids=["log", "file"])
def test_a_full_disk_fails_the_turn_and_sqlite_goes_on_once_there_is_room(path, keys, room):
    [(failed, turns, error)] = together(writers.write_through_a_full_disk, (path, keys, room))
    assert failed == turns > 0
    assert "disk" in error
    assert stored(path, keys) == {"a": list(range(failed + 1))}


def test_a_full_disk_fails_the_turn_and_postgresql_goes_on_once_there_is_room(server, url, keys):
    with Ledger(url, keys) as ledger:
        window = ledger.window("w", POLICY)
        server.stop("fast")
        try:
            server.start(largest_file=2**20)
            failed, error = writers.write_until_full(window)
            assert window.status().turns == failed > 0
        finally:
            server.stop()
            server.start()
        take(window, "a", failed)
    assert "could not extend" in error
    assert stored(url, keys) == {"a": list(range(failed + 1))}


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_writers_ride_out_a_restart_of_the_server(server, url, keys, mode):
    """No call has an idempotency key, and the URL asks for commits that a crash would lose."""
    hasty, done, counts = f"{url}%20-csynchronous_commit%3Doff", threading.Event(), dict.fromkeys("ab", 0)

    def write(name):
        with Ledger(hasty, keys) as ledger:
            window = ledger.window("w", POLICY)
            while not done.is_set():
                window.advance(writers.said(name, counts[name]))
                counts[name] += 1

    def let_them_write():
        goals = {name: count + 3 for name, count in counts.items()}
        while any(counts[name] < goals[name] for name in goals) and not any(writer.done() for writer in running):
            time.sleep(0.002)

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(write, name) for name in counts]
        try:
            for _ in range(RESTARTS):
                let_them_write()
                server.stop(mode)
                server.start()
            let_them_write()
        finally:
            done.set()
    assert [writer.exception() for writer in running] == [None, None]
    assert stored(url, keys) == {name: list(range(count)) for name, count in counts.items()}


def test_a_long_outage_is_an_error_and_the_same_window_goes_on_afterwards(server, url, keys, monkeypatch):
    monkeypatch.setattr(connections, "RECONNECT_SECONDS", 0.05)
    with Ledger(url, keys) as ledger:
        window = ledger.window("w", POLICY)
        take(window, "a", 0)
        server.stop("fast")
        try:
            with pytest.raises(StoreError, match="may have gone through"):
                take(window, "a", 1)
        finally:
            server.start()
        take(window, "a", 1)
    assert stored(url, keys) == {"a": [0, 1]}


@pytest.mark.parametrize("lost", ["lose_request", "lose_answer"])
def test_a_turn_whose_request_or_answer_is_lost_is_stored_once(url, keys, relay, lost):
    with Ledger(relay.through(url), keys) as ledger:
        window = ledger.window("w", POLICY)
        for number in range(8):
            setattr(relay, lost, b"turn-taken")
            assert window.advance(writers.said("a", number)).turn == number
            assert getattr(relay, lost) is None
    assert stored(url, keys) == {"a": list(range(8))}


def test_a_lost_answer_is_told_from_a_conflict_though_another_writer_has_moved_on(url, keys, relay):
    with Ledger(relay.through(url), keys) as ledger, Ledger(url, keys) as other:
        window = ledger.window("w", POLICY)
        relay.lose_answer, relay.meanwhile = b"turn-taken", lambda: take(other.window("w"), "b", 0)
        assert window.advance(writers.said("a", 0)).turn == 0
        assert window.advance(writers.said("a", 1)).turn == 2
    assert stored(url, keys) == {"a": [0, 1], "b": [0]}


def test_a_checkpoint_and_an_erasure_survive_a_lost_answer(url, keys, relay):
    with Ledger(relay.through(url), keys) as ledger:
        window = ledger.window("w", POLICY)
        take(window, "a", 0)
        for marker, call in (b"leaf.", ledger.checkpoint), (b"erased.", lambda: ledger.erase("w", 0, **ERASURE)):
            relay.lose_answer = marker
            assert call()
            assert relay.lose_answer is None
        assert [record.event.name.startswith("erased") for record in window.records()].count(True) == 1
        with pytest.raises(ErasedError):
            window.message(0)
    report = verify(url, keys=keys)
    assert (report.verdict, report.unanchored) == ("verified", 0)


def fail_once(monkeypatch, ledger, error, committed):
    insert = ledger._database.insert

    def failing(rows):
        monkeypatch.undo()
        if committed:
            insert(rows)
        raise error

    monkeypatch.setattr(ledger._database, "insert", failing)


def test_a_commit_that_went_through_but_reported_failure_counts(location, keys, monkeypatch):
    with Ledger(location, keys) as ledger:
        window = ledger.window("w", POLICY)
        fail_once(monkeypatch, ledger, StoreError("no answer"), committed=True)
        assert [window.advance(writers.said("a", number)).turn for number in range(2)] == [0, 1]
    assert stored(location, keys) == {"a": [0, 1]}


def test_a_commit_of_unknown_outcome_is_not_repeated_behind_the_callers_back(location, keys, monkeypatch):
    """The database is still away when it is asked whether the commit went through, and back just after."""

    def away(*_):
        monkeypatch.undo()
        raise StoreError("away")

    def unanswered(rows):
        monkeypatch.undo()
        database.insert(rows)
        monkeypatch.setattr(database, "select", away)
        raise StoreError("no answer")

    with Ledger(location, keys) as ledger:
        window, database = ledger.window("w", POLICY), ledger._database
        monkeypatch.setattr(database, "insert", unanswered)
        with pytest.raises(StoreError, match="no answer"):
            window.advance(writers.said("a", 0))
        assert take(window, "a", 1) == 1
    assert stored(location, keys) == {"a": [0, 1]}


@pytest.mark.parametrize("saw", ["wrote", "read"])
@pytest.mark.parametrize("rewritten", [False, True])
def test_nothing_is_built_on_commits_that_a_failover_lost(url, keys, relay, tmp_path, saw, rewritten):
    with Ledger(relay.through(url), keys) as ledger:
        window = ledger.window("w", POLICY)
        take(window, "a", 0)
        ledger.checkpoint()
        sql(url, "CREATE TABLE standby AS TABLE provenance_events")
        anchor = shutil.copytree(keys, tmp_path / "lost with the host")
        with Ledger(url, Keys.load(keys), anchors=[anchor]) as other:
            take((ledger if saw == "wrote" else other).window("w"), "lost", 0)
        assert window.status().turns == 2
        sql(url, "TRUNCATE provenance_events; INSERT INTO provenance_events TABLE standby")
        if rewritten:
            writers.write(url, keys, "w", "b", 1)
        relay.lose_request = b"/w"
        with pytest.raises(RollbackError, match="lost commits"):
            take(window, "a", 1)
    assert stored(url, keys) == {"a": [0], **({"b": [0]} if rewritten else {})}


@pytest.mark.parametrize(
    ("error", "committed"), [(StoreError("failed"), False), (KeyboardInterrupt(), False), (KeyboardInterrupt(), True)]
)
def test_after_a_failed_call_the_same_window_agrees_with_the_store(location, keys, monkeypatch, error, committed):
    with Ledger(location, keys) as ledger:
        window = ledger.window("w", POLICY)
        for number in range(25):
            fail_once(monkeypatch, ledger, error, committed)
            with pytest.raises(type(error)):
                take(window, "a", number)
            assert take(window, "a", number) == number
        assert window.status().prunes > 0
    assert stored(location, keys) == {"a": list(range(25))}


@pytest.mark.parametrize("taken", [None, 0, 3], ids=["opening", "first turn", "later turn"])
def test_of_two_writers_at_one_version_one_wins_and_the_other_decides_again(location, keys, monkeypatch, taken):
    with Ledger(location, keys) as ledger, Ledger(location, keys) as rival:
        for number in range(taken or 0):
            take(ledger.window("w", POLICY), "early", number)
        if taken is not None:
            ledger.window("w", POLICY)
        insert = ledger._database.insert

        def overtaken(rows):
            monkeypatch.undo()
            take(rival.window("w", POLICY), "winner", 0)
            insert(rows)

        monkeypatch.setattr(ledger._database, "insert", overtaken)
        view = ledger.window("w", POLICY).advance(writers.said("loser", 0))
    assert view.messages[-2:] == [writers.said("winner", 0), writers.said("loser", 0)]
    assert stored(location, keys) == {"winner": [0], "loser": [0], **({"early": [0, 1, 2]} if taken else {})}
