"""No change to what is stored is ever `verified`, and damage is an error, never a shorter history."""

import shutil
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest

from provenance_es import CorruptLedgerError, Entry, Keys, Ledger, NotFoundError, StoreError, verify
from provenance_es.record.streams import marks_of
from provenance_es.writer import snapshot
from tests.support.command import run
from tests.support.evidence import POLICY, SECRET, WHY, converse, written
from tests.support.talk import filler, user
from tests.support.tamper import editing

ROW = "originator_id = ? AND originator_version = ?"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A closed ledger with a prune, an erasure, a rotation, two windows and a snapshot."""
    path = tmp_path_factory.mktemp("original") / "audit.db"
    with pytest.MonkeyPatch.context() as patch, Ledger(path) as ledger:
        patch.setattr("provenance_es.store.rotation.GRACE_SECONDS", 0)
        patch.setattr(snapshot, "_CLOSING_EVENTS", 1)
        window = ledger.window("case", POLICY)
        converse(window, 2)
        ledger.erase("case", 1, **WHY)
        ledger.rotate(actor="ops")
        converse(window, 2, 2)
        ledger.window("other", POLICY).append(user("Hello."), actor="app", key="first")
        assert window.status().prunes
        views = [window.view(turn) for turn in range(4)]
        ledger.close()
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT * FROM stored_events").fetchall()
    return path, rows, views


@pytest.fixture
def changed(original, path, tmp_path):
    """Gives the report on a fresh copy after some statements."""
    shutil.copytree(f"{original[0]}.keys", f"{path}.keys")

    def report(*statements):
        for stale in tmp_path.glob("audit.db-*"):
            stale.unlink()
        shutil.copy(original[0], path)
        with editing(path) as db:
            for statement, *parameters in statements:
                assert db.execute(statement, parameters).rowcount
        return verify(path)

    assert report().verdict == "verified"
    return report


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_deleting_any_row_is_broken(original, changed):
    for stream, version, _, _ in original[1]:
        report = changed((f"DELETE FROM stored_events WHERE {ROW}", stream, version))
        assert report.verdict == "broken", (stream, version)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["originator_id", "originator_version", "topic", "state"])
def test_changing_any_field_of_any_row_is_never_verified(original, changed, column):
    for stream, version, name, data in original[1]:
        values = {
            "originator_id": [stream + "x"],
            "originator_version": [version + 1000, -version],
            "topic": [name[:-1] + "g"],
            "state": [data + b" ", *(flipped(data, at) for at in (0, len(data) // 2, len(data) - 4))],
        }
        for value in values[column]:
            report = changed((f"UPDATE stored_events SET {column} = ? WHERE {ROW}", value, stream, version))
            assert report.verdict != "verified", (stream, version, value)


@pytest.mark.parametrize("stream", ["w/other", "log", "ledger"])
def test_every_part_of_a_last_row_counts_though_no_later_row_covers_it(original, changed, stream):
    _, version, _, data = max(row for row in original[1] if row[0] == stream)
    for at in range(0, len(data), 7):
        report = changed((f"UPDATE stored_events SET state = ? WHERE {ROW}", flipped(data, at), stream, version))
        assert report.verdict != "verified", at


def test_every_byte_of_an_earlier_checkpoint_is_covered_by_the_last(original, changed):
    _, version, _, data = min(row for row in original[1] if row[0] == "log" and b"\n" in row[3])
    for at in range(0, len(data), 7):
        update = (f"UPDATE stored_events SET state = ? WHERE {ROW}", flipped(data, at), "log", version)
        assert changed(update).verdict == "broken", at


def test_adding_a_row_to_any_stream_is_broken(original, changed):
    for stream in {row[0] for row in original[1]} | {"e/ledger", "stray"}:
        _, version, name, data = max((row for row in original[1] if row[0] == stream), default=original[1][0])
        for place in (0, version + 1):
            report = changed(("INSERT INTO stored_events VALUES (?, ?, ?, ?)", stream, place, name, data))
            assert report.verdict == "broken", (stream, place)


def test_cutting_the_tail_anywhere_is_broken_and_refuses_writes(original, changed, path):
    for version in range(max(row[1] for row in original[1] if row[0] == "w/case")):
        cut = "DELETE FROM stored_events WHERE originator_id = 'w/case' AND originator_version > ?"
        assert changed((cut, version)).verdict == "broken"
        with Ledger(path) as ledger, pytest.raises(CorruptLedgerError):
            ledger.window("case", POLICY).append(user("More."))


def test_deleting_a_whole_window_is_broken_whatever_goes_with_it(changed):
    marks = marks_of("w/other")
    window = ("DELETE FROM stored_events WHERE originator_id IN ('w/other', 'e/other', ?)", marks)
    log = ("DELETE FROM stored_events WHERE originator_id = 'log' OR originator_id LIKE 'm/%'",)
    for statements in ([window], [window, log], [("DELETE FROM stored_events",)]):
        assert {finding.kind for finding in changed(*statements).findings} == {"truncated"}


def test_an_unsigned_row_in_the_middle_is_broken(original, changed):
    signed = [row for row in original[1] if row[0] == "w/case" and b"\n" in row[3]]
    stream, version, name, data = signed[3]
    for topic in (name, name.replace(".1", ".0")):
        bare = (f"UPDATE stored_events SET topic = ?, state = ? WHERE {ROW}", topic, data.split(b"\n")[0])
        assert changed((*bare, stream, version)).verdict == "broken"


def test_a_damaged_row_is_an_error_and_never_a_shorter_history(original, changed, path):
    for stream, version, _, data in original[1]:
        if stream in ("w/other", "e/other"):
            damage = (f"UPDATE stored_events SET state = ? WHERE {ROW}", flipped(data, len(data) // 3), stream, version)
            changed(damage, ("DELETE FROM snapshots",))
            with Ledger(path) as ledger, pytest.raises(CorruptLedgerError):
                ledger.window("other", POLICY).message(0)


@pytest.mark.parametrize("change", ["version = 3", "topic = 'x'", "state = substr(state, 2)", "window = window || 'x'"])
def test_a_snapshot_is_a_cache_whose_damage_changes_no_view(original, changed, path, change):
    assert changed((f"UPDATE snapshots SET {change}",)).verdict == "verified"
    with Ledger(path) as ledger:
        assert [ledger.window("case").view(turn) for turn in range(4)] == original[2]


def test_a_key_that_the_verifier_lacks_is_named_and_is_not_tampering(original):
    report = verify(original[0], key=Keys.generate().signer.key)
    own = Keys.load(original[0].with_name("audit.db.keys")).signer.key
    assert (report.verdict, report.findings) == ("incomplete", [])
    assert any(own.id in reason for reason in report.incomplete)


def test_nothing_to_check_is_never_verified_and_creates_no_file(path, tmp_path):
    with pytest.raises(NotFoundError):
        verify(path)
    assert run("verify", path).status == 2
    assert not list(tmp_path.iterdir())
    Ledger(path).close()
    assert run("verify", path).status == 3
    written(path, turns=1)
    with pytest.raises(NotFoundError):
        verify(path, "csae")


def test_times_finer_than_a_second_survive_the_database(location, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 1_700_000_000_123_456_789)
    written(location, keys=tmp_path / "keys", turns=1)
    with Ledger(location, tmp_path / "keys") as ledger:
        assert ledger.window("case").records()[-1].at == datetime(2023, 11, 14, 22, 13, 20, 123456, UTC)
        assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize("went_through", [False, True])
def test_after_a_failed_save_memory_and_store_agree(ledger, path, monkeypatch, went_through):
    window, database = ledger.window("case", POLICY), ledger._database
    converse(window, 3)
    insert, before = database.insert, window.status()

    def fail(rows):
        if went_through:
            insert(rows)
        raise StoreError("the connection was lost")

    with monkeypatch.context() as patch, suppress(StoreError):
        patch.setattr(database, "insert", fail)
        window.advance(user("word " * 150))
    assert window.status().turns == before.turns + went_through
    view = window.advance(user("Go on."))
    with Ledger(path, read_only=True) as other:
        assert other.window("case").view() == view
    assert ledger.verify().verdict == "verified"


def test_no_text_is_in_the_bytes_of_any_file(path, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_CLOSING_EVENTS", 1)
    said = {place: f"{place}canary" for place in ("system", "tool", "query", "reason", "decision", "key", "attached")}

    def leaked():
        files = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()).lower()
        return [word for word in ("canary", "xk4471902", "passport", filler(0, 20)) if word.encode() in files]

    with Ledger(path) as ledger:
        window = ledger.window("case", POLICY)
        converse(window)
        tools = [{"type": "function", "function": {"name": said["tool"]}}]
        entry = Entry(user(SECRET), attachment=said["attached"])
        window.advance(entry, system=said["system"], tools=tools, key=said["key"])
        window.recall(said["query"] + " passport")
        window.justify(said["decision"], [1])
        window.hold(actor="ops", reason=said["reason"])
        assert leaked() == []
    assert leaked() == []
