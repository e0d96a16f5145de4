"""Snapshots only save time, old ledgers outlive the code's names, and memory holds few windows."""

import gc
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import provenance_es
from provenance_es import Ledger, verify
from provenance_es.store.database import connect
from provenance_es.writer.aggregate import Aggregate
from tests.support.tamper import editing
from tests.support.writers import POLICY, said, stored, take, write

TURNS = 90


def snapshot(location, window="w"):
    with closing(connect(location, "read")) as database:
        found = database.snapshot(window)
    assert found
    return found


def reopen(location, keys, offered):
    """The next view with `offered` as the snapshot, and the number of events that were read to get it."""
    with Ledger(location, keys, read_only=True) as ledger:
        database, read = ledger._database, set()
        select = database.select

        def counting(stream, *arguments, **options):
            rows = select(stream, *arguments, **options)
            read.update(row.version for row in rows if stream == "w/w")
            return rows

        database.select, database.snapshot = counting, lambda window: offered
        return ledger.window("w").preview(said("b", 3)), len(read)


def test_a_snapshot_spares_reading_the_history_and_changes_nothing(location, keys):
    write(location, keys, "w", "a", TURNS)
    (quick, few), (slow, many) = reopen(location, keys, snapshot(location)), reopen(location, keys, None)
    assert quick == slow
    assert few < 5 < 2 * TURNS < many


def test_a_stale_snapshot_is_caught_up_even_with_an_erasure(location, keys):
    write(location, keys, "w", "a", TURNS)
    stale = snapshot(location)
    write(location, keys, "w", "c", 5)
    assert reopen(location, keys, stale)[0] == reopen(location, keys, None)[0]
    with Ledger(location, keys) as ledger:
        ledger.erase("w", 3, actor="dpo", reason="asked")
    view, _ = reopen(location, keys, stale)
    assert view == reopen(location, keys, None)[0]
    assert said("a", 3)["content"] not in repr(view)


def test_a_damaged_or_foreign_snapshot_is_ignored(location, keys, tmp_path):
    for ledger in (location, keys, "w"), (location, keys, "other"), (tmp_path / "other.db", None, "w"):
        write(*ledger, "a", TURNS)
    good, expected = snapshot(location), reopen(location, keys, None)
    flipped = bytearray(good.data)
    flipped[len(flipped) // 2] ^= 1
    changes = [{"data": bytes(flipped)}, {"data": good.data[:-1]}, {"data": b""}, {"data": "text"}, {"name": "other"}]
    changes += [{"version": good.version - 1}, {"version": None}, {"name": None, "data": None}]
    foreign = [snapshot(location, "other"), snapshot(tmp_path / "other.db")]
    for bad in [*(good._replace(**change) for change in changes), *foreign]:
        assert reopen(location, keys, bad) == expected


def test_a_snapshot_does_not_hide_a_cut_tail(path, keys):
    write(path, keys, "w", "a", TURNS)
    last = snapshot(path).version
    with editing(path) as db:
        db.execute("DELETE FROM stored_events WHERE originator_id = 'w/w' AND originator_version > ?", [last - 2])
    with Ledger(path, keys) as ledger, pytest.raises(provenance_es.CorruptLedgerError):
        take(ledger.window("w"), "b", 0)


def test_replay_never_trusts_a_snapshot_even_one_forged_with_the_keys(location, keys):
    with Ledger(location, keys) as ledger:
        window = ledger.window("w", POLICY)
        for number in range(TURNS):
            take(window, "a", number)
        ledger._windows["w"].state.turn += 5
    assert verify(location, keys=keys).verdict == "verified"
    with Ledger(location, keys) as ledger:
        assert take(ledger.window("w"), "a", TURNS) == TURNS + 5
    assert verify(location, keys=keys).verdict == "broken"


def test_a_release_that_renames_its_classes_opens_an_old_ledger(path, keys, tmp_path):
    write(path, keys, "w", "a", TURNS)
    release = tmp_path / "release" / "provenance_es"
    shutil.copytree(Path(provenance_es.__file__).parent, release, ignore=shutil.ignore_patterns("__pycache__"))
    for module in release.rglob("*.py"):
        names = r"\b(Opened|Appended|TurnTaken|Pruned|LedgerCreated|State|Aggregate)\b"
        module.write_text(re.sub(names, r"\1Renamed", module.read_text()))
    program = (
        "import sys; from provenance_es import Ledger; from provenance_es.domain.events import PrunedRenamed\n"
        "with Ledger(*sys.argv[1:]) as ledger:\n"
        "    print(ledger.window('w').advance({'role': 'user', 'content': 'b 0 '}).turn, ledger.verify().verdict)"
    )
    done = subprocess.run([sys.executable, "-c", program, path, keys], cwd=release.parent, capture_output=True)
    assert done.stdout.split() == [b"%d" % TURNS, b"verified"], done.stderr
    assert stored(path, keys) == {"a": list(range(TURNS)), "b": [0]}


@pytest.mark.slow
def test_a_process_holds_a_bounded_number_of_windows_however_many_it_has_in_hand(location, keys):
    with Ledger(location, keys, windows_in_memory=4) as ledger:
        windows = [ledger.window(f"bounded-{number}", POLICY) for number in range(20)]
        for turn in range(2):
            assert [take(window, "a", turn) for window in windows] == [turn] * 20
        gc.collect()
        assert sum(type(each) is Aggregate and each.id.startswith("bounded") for each in gc.get_objects()) == 4
    assert stored(location, keys, "bounded-0") == {"a": [0, 1]}


def test_a_window_may_leave_memory_while_a_thread_writes_to_it(location, keys):
    with Ledger(location, keys, windows_in_memory=1) as ledger, ThreadPoolExecutor(4) as pool:
        windows = [ledger.window(name, POLICY) for name in "xy"]
        list(pool.map(lambda name: [take(window, name, n) for n in range(10) for window in windows], "abcd"))
    for window in "xy":
        assert stored(location, keys, window) == {name: list(range(10)) for name in "abcd"}
