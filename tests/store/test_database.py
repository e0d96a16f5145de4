"""What the ledger asks of a database holds on both."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from provenance_es import Ledger, Policy, StoreError, verify
from provenance_es.errors import ConflictError
from provenance_es.record.chain import Row
from provenance_es.store.database import PAGE, connect
from tests.support.postgres import as_role
from tests.support.talk import assistant, filler, play, user


def row(version, data=b"x"):
    return Row(version, "name", data)


def rows(stream, *versions):
    return [(stream, row(version)) for version in versions]


@pytest.fixture
def database(location):
    with closing(connect(as_role(location, "eraser"), "create")) as opened:
        yield opened


@pytest.mark.parametrize("data", [b"", bytes(range(256)), b"\\x00'\"{}", bytes(3 * 2**20)], ids=len)
def test_bytes_come_back_as_they_went_in(database, data):
    database.insert([("w/a", row(1, data))])
    assert database.select("w/a") == [row(1, data)]


def test_names_that_look_alike_are_different_streams(database):
    names = ["w/a", "w/A", "w/a ", "w/é", "w/e\u0301", "w/%", "w/_", "w/'; --", 'w/"(,)\\', "w/🙂", "w/1", "w/01", "1"]
    database.insert([(name, row(1, name.encode())) for name in names])
    assert [database.select(name) for name in names] == [[row(1, name.encode())] for name in names]
    assert list(database.streams()) == sorted(names)


def test_a_range_is_read_from_either_end(database):
    database.insert(rows("s", 3, 1, 5, 2, 2**40) + rows("t", 4))
    assert database.select("s", after=1, upto=5) == [row(2), row(3), row(5)]
    assert database.select("s", limit=2, upto=4, newest=True) == [row(3), row(2)]
    assert (database.last("s"), database.row("s", 4), database.last("none")) == (row(2**40), None, None)


def test_scattered_rows_are_picked(database):
    database.insert(rows("s", 1, 2, 3, 2**40) + rows("t", 4))
    assert sorted(database.pick("s", [2**40, 4, 2])) == [row(2), row(2**40)]


def test_rows_and_streams_go_on_past_a_page(database):
    many = range(1, 2 * PAGE + 2)
    database.insert(rows("s", *many) + [(f"w/{n:04}", row(1)) for n in many])
    assert [each.version for each in database.rows("s")] == list(many)
    assert database.windows() == [f"{n:04}" for n in many]


def test_a_conflict_stores_none_of_the_rows(database):
    database.insert(rows("s", 1))
    with pytest.raises(ConflictError):
        database.insert(rows("new", 1) + rows("s", 2, 1))
    assert (list(database.streams()), database.select("s")) == (["s"], [row(1)])
    database.insert(rows("s", 2))


def test_one_of_the_writers_at_a_version_wins_whatever_the_order_of_their_rows(location, database):
    start = threading.Barrier(4)

    def write(number):
        won = []
        with closing(connect(location, "write")) as own:
            for version in range(1, 21):
                start.wait(60)
                try:
                    own.insert([(stream, row(version, b"%d" % number)) for stream in ("ab", "ba")[number % 2]])
                    won.append(row(version, b"%d" % number))
                except ConflictError:
                    pass
        return won

    with ThreadPoolExecutor(4) as pool:
        winners = sorted(each for won in pool.map(write, range(4)) for each in won)
    assert [each.version for each in winners] == list(range(1, 21))
    assert database.select("a") == database.select("b") == winners


def test_erasing_takes_only_the_evidence_named_and_the_snapshot(database):
    database.insert(rows("w/a", 1) + rows("e/a", 1, 2, 3) + rows("w/b", 1) + rows("e/b", 1))
    for window in "ab":
        database.put_snapshot(window, row(1))
    database.erase(rows("w/a", 2), "a", [1, 3])
    assert [database.select(s) for s in ("w/a", "e/a", "e/b")] == [[row(1), row(2)], [row(2)], [row(1)]]
    assert (database.snapshot("a"), database.snapshot("b")) == (None, row(1))


def test_an_erasure_that_conflicts_destroys_nothing(database):
    database.insert(rows("w/a", 1) + rows("e/a", 1))
    database.put_snapshot("a", row(1))
    with pytest.raises(ConflictError):
        database.erase(rows("w/a", 1), "a", [1])
    assert (database.select("e/a"), database.snapshot("a")) == ([row(1)], row(1))


def test_a_stream_whose_rows_were_all_erased_is_not_listed(database):
    database.insert(rows("w/a", 1) + rows("e/a", 1))
    database.erase(rows("w/a", 2), "a", [1])
    assert list(database.streams()) == ["w/a"]


def test_only_a_snapshot_of_the_last_version_is_kept(database):
    database.insert(rows("w/a", 1))
    database.erase(rows("w/a", 2), "a", [])
    for version in (1, 3):
        database.put_snapshot("a", row(version))
        assert database.snapshot("a") is None
    for data in (b"first", b"second"):
        database.put_snapshot("a", row(2, data))
        assert database.snapshot("a") == row(2, data)


def test_a_reader_cannot_write(location, database):
    with closing(connect(location, "read")) as reading, pytest.raises(StoreError, match=r"read-?only"):
        reading.insert(rows("s", 1))
    assert database.select("s") == []


def test_a_closed_database_says_so(database):
    database.close()
    with pytest.raises(StoreError, match="closed"):
        database.select("s")


def test_a_conversation_is_pruned_reopened_erased_and_verified(location, tmp_path):
    keys = tmp_path / "keys"
    messages = [(user, assistant)[n % 2](filler(n, 300) + "\0") for n in range(40)]
    with Ledger(as_role(location, "writer"), keys) as ledger:
        views = play(ledger.window("w", Policy(budget=1500)), messages)
    with Ledger(as_role(location, "eraser"), keys) as ledger:
        window = ledger.window("w")
        assert window.status().prunes > 0
        assert [window.view(turn) for turn in range(len(views))] == views
        ledger.erase("w", 2, actor="dpo", reason="asked")
        assert ledger.verify().verdict == "verified"
    report = verify(as_role(location, "reader"), keys=keys)
    assert (report.verdict, report.depth, report.unanchored) == ("verified", "evidence", 0)
