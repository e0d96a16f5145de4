"""Tags, searches and following: whatever happens to the catalogue, an answer is whole."""

import os
import random
import shutil
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest

from provenance_es import CorruptLedgerError, InputError, Ledger, Policy
from provenance_es.audit import catalogue
from tests.support.editing import WHY
from tests.support.fleet import POLICY, ago, chat, lose_a_rule, stored_bytes
from tests.support.postgres import as_role, sql
from tests.support.talk import user

ANN, BOB = {"customer": "ann-4711"}, {"customer": "bob-0815"}


@pytest.fixture(autouse=True)
def saved_at_once():
    with mock.patch.object(catalogue, "SAVE_AFTER_EVENTS", 1):
        yield


@pytest.fixture
def fleet(location, keys):
    with Ledger(location, keys) as ledger:
        for name, tags in (("a1", ANN), ("a2", ANN | {"tenant": "eu"}), ("b1", BOB | {"tenant": "eu"})):
            chat(ledger, name, tags)
        assert ledger.find() == ["a1", "a2", "b1"]
        yield ledger


def on_pages(location, statement, *parameters):
    if isinstance(location, str):
        return sql(location, statement.replace("pages", "provenance_catalogue").replace("?", "%s"), parameters)
    with closing(sqlite3.connect(f"{location}.catalogue")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def opened_by(ledger, **selectors):
    with mock.patch.object(catalogue, "entry_of", wraps=catalogue.entry_of) as spy:
        ledger.find(**selectors)
    return [call.args[0].id for call in spy.call_args_list]


def test_tags_add_up_and_the_same_ones_write_nothing(ledger):
    number = uuid.uuid4()
    events = chat(ledger, "w", {"customer": 7}).status().events
    assert ledger.window("w", tags={"customer": " 7 "}).status().events == events
    window = ledger.window("w", tags={"customer": number, "name": "Jose\u0301"})
    assert window.tags() == {"customer": sorted(["7", str(number)]), "name": ["Jos\u00e9"]}
    assert ledger.find({"customer": "7"}) == ledger.find({"customer": number, "name": "Jos\u00e9"}) == ["w"]
    assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize(
    "tags",
    ["a=b", {"": "b"}, {" ": "b"}, {1: "b"}, {"a=": "b"}, *({"a": v} for v in (None, "", "secret" * 40, -(10**5000)))],
)
def test_bad_tags_are_refused_before_anything_is_stored(ledger, tags):
    for call in (lambda: ledger.window("w", POLICY, tags=tags), lambda: ledger.find(tags)):
        with pytest.raises(InputError) as refusal:
            call()
        assert "secret" not in str(refusal.value)
    assert ledger.windows() == []


def test_a_tag_is_in_no_file_and_goes_with_the_whole_window(fleet, location, tmp_path):
    fleet.export("a1", tmp_path / "a1.zip")
    assert b"ann-4711" not in stored_bytes(location, tmp_path)
    fleet.erase("a1", 0, **WHY)
    assert fleet.find(ANN) == ["a1", "a2"]
    fleet.erase("a1", **WHY)
    assert opened_by(fleet) == [], "the erasure itself brought the stored catalogue up to date"
    assert (fleet.find(ANN), fleet.window("a1").tags(), fleet.verify().verdict) == (["a2"], {}, "verified")


def test_selectors_combine(fleet):
    other = POLICY.changed(budget=900)
    with ago(days=10):
        lose_a_rule(chat(fleet, "old", ANN))
        lose_a_rule(chat(fleet, "long", ANN))
    with ago(days=3):
        chat(fleet, "idle", policy=other)
    chat(fleet, "long")
    lose_a_rule(fleet.window("b1"))
    fleet.window("idle").hold(**WHY)
    assert fleet.find(ANN | {"tenant": "eu"}) == ["a2"]
    assert fleet.find({"customer": "ann"}) == fleet.find({"tenant": "ann-4711"}) == []
    assert fleet.find(since="1d") == ["a1", "a2", "b1", "long"]
    assert fleet.find(until=timedelta(days=5)) == ["long", "old"]
    assert fleet.find(since=date.today() - timedelta(days=5), until=datetime.now(UTC) - timedelta(1)) == [
        "idle",
        "long",
    ]
    assert fleet.find(lost=True) == ["b1", "long", "old"]
    assert fleet.find(lost=True, since="1d") == ["b1"]
    assert fleet.find(ANN, lost=False) == ["a1", "a2"]
    assert fleet.find(held=True) == fleet.find(policy=other) == fleet.find(policy=other.hash[:12]) == ["idle"]
    assert fleet.find(policy=Policy(budget=900), held=False) == []


@pytest.mark.parametrize(
    "selectors", [{"since": "6m"}, {"since": ""}, {"until": True}, {"since": "1d", "until": "2d"}, {"policy": "abc"}]
)
def test_a_selector_that_is_unclear_is_refused(ledger, selectors):
    with pytest.raises(InputError):
        ledger.find(**selectors)


def test_another_writers_commit_is_found_at_once_and_only_it_is_read(fleet, location, keys):
    with (
        Ledger(as_role(location, "writer"), keys) as writer,
        Ledger(as_role(location, "reader"), keys, read_only=True) as reader,
    ):
        assert opened_by(reader) == []
        chat(writer, "a3", ANN)
        writer.window("b1").hold(**WHY)
        assert opened_by(reader) == ["a3", "b1"]
        assert opened_by(reader) == []
        assert (reader.find(ANN), fleet.find(held=True)) == (["a1", "a2", "a3"], ["b1"])


def test_a_commit_that_was_overtaken_is_still_found(url, keys):
    """In PostgreSQL, a transaction that began first can commit after a search has seen a later one."""
    import psycopg

    with Ledger(url, keys) as ledger, psycopg.connect(url) as slow:
        chat(ledger, "late", ANN)
        columns = "originator_id, originator_version, topic, state"
        rows = sql(url, f"DELETE FROM provenance_events WHERE originator_id = 'w/late' RETURNING {columns}")
        slow.cursor().executemany("INSERT INTO provenance_events VALUES (%s, %s, %s, %s)", rows)
        chat(ledger, "prompt", ANN)
        assert ledger.find(ANN) == ["prompt"]
        slow.commit()
        assert ledger.find(ANN) == ["late", "prompt"]


def test_no_missing_altered_or_outdated_page_shortens_an_answer(fleet, location):
    older = dict(on_pages(location, "SELECT name, data FROM pages"))
    chat(fleet, "a3", ANN)
    fleet.find()
    whole = dict(on_pages(location, "SELECT name, data FROM pages"))
    for name, data in whole.items():
        for damaged in {b"", data[:-1] + bytes([data[-1] ^ 1]), older.get(name, b"")}:
            on_pages(location, "DELETE FROM pages")
            pages = {page: value for page, value in (whole | {name: damaged}).items() if value}
            marks = ", ".join(["(?, ?)"] * len(pages))
            on_pages(location, f"INSERT INTO pages VALUES {marks}", *(cell for page in pages.items() for cell in page))
            assert (fleet.find(ANN), fleet.find(since="1d")) == (["a1", "a2", "a3"], ["a1", "a2", "a3", "b1"])
    assert opened_by(fleet, tags=ANN) == []


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("damage", ["deleted", "empty", "noise", "cut", "flipped", "a folder"])
def test_a_damaged_file_is_rebuilt_and_verify_never_minds(fleet, location, keys, damage):
    file, rng = Path(f"{location}.catalogue"), random.Random(0)
    data = file.read_bytes()
    file.unlink()
    flipped = bytes(byte ^ (rng.random() < 0.01) for byte in data)
    if damage == "a folder":
        file.mkdir()
    elif damage != "deleted":
        file.write_bytes({"empty": b"", "noise": rng.randbytes(9000), "cut": data[:5000], "flipped": flipped}[damage])
    assert fleet.verify().verdict == "verified"
    assert fleet.find(ANN) == ["a1", "a2"]
    with Ledger(location, keys, read_only=True) as later:
        assert opened_by(later, tags=ANN) == (["a1", "a2", "b1"] if damage == "a folder" else [])


def test_a_catalogue_of_another_history_is_not_believed(path, tmp_path):
    with Ledger(path) as ledger:
        chat(ledger, "a1", ANN)
        ledger.backup(tmp_path / "backup")
    shutil.copytree(f"{path}.keys", tmp_path / "backup.keys")
    for file, name in ((path, "lost"), (tmp_path / "backup", "kept")):
        with Ledger(file) as ledger:
            chat(ledger, name, ANN)
            ledger.find()
    os.replace(f"{path}.catalogue", tmp_path / "backup.catalogue")
    with Ledger(tmp_path / "backup") as ledger:
        assert ledger.find(ANN) == ["a1", "kept"]


def test_new_keys_replace_the_catalogue(fleet, location):
    before = set(on_pages(location, "SELECT data FROM pages"))
    with mock.patch("provenance_es.store.rotation.GRACE_SECONDS", 0):
        fleet.rekey(actor="ops")
    assert before.isdisjoint(on_pages(location, "SELECT data FROM pages"))
    assert fleet.find(ANN) == ["a1", "a2"]


def test_a_window_that_cannot_be_read_is_named_until_it_is_mended(ledger, path):
    chat(ledger, "a1", ANN), chat(ledger, "a2", ANN)
    move = "UPDATE entries SET version = -version WHERE abs(version) = 2 AND stream = "
    for damaged in (True, False):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(f"{move} (SELECT id FROM streams WHERE name = 'w/a2')")
        for _ in range(2 * damaged):
            with pytest.raises(CorruptLedgerError, match="'a2' cannot be read") as error:
                ledger.find(ANN)
            assert error.value.found == ["a1"]
    assert ledger.find(ANN) == ["a1", "a2"]


def test_following_gives_each_record_once_from_any_position(fleet, location, keys):
    with Ledger(location, keys) as writer:
        first = list(fleet.follow())
        writer.window("a1").append(user("No checkpoint covers this yet."))
        chat(writer, "c1")
        records = first + list(fleet.follow(after=first[-1].position))
    for name in fleet.windows():
        assert [record[1:] for record in records if record.window == name] == fleet.window(name).records()
    with Ledger(as_role(location, "reader"), keys, read_only=True) as reader:
        for place, record in enumerate(records, 1):
            assert list(reader.follow(record.position)) == records[place:]
        with pytest.raises(InputError, match="no position"):
            reader.follow(10 * records[-1].position)


def test_a_search_reads_losses_off_the_turns_that_list_them_and_folds_for_the_rest(ledger):
    with ago(days=10):
        lose_a_rule(window := chat(ledger, "w"))
    with mock.patch("provenance_es.audit.catalogue.entry.losses_in", side_effect=AssertionError):
        assert (ledger.find(lost=True, until="5d"), ledger.find(lost=True, since="5d")) == (["w"], [])
    ledger.erase("w", 0, **WHY)
    assert (ledger.find(lost=True, until="5d"), ledger.find(lost=True, since="5d")) == (["w"], [])
    lose_a_rule(window)
    assert ledger.find(lost=True, until="5d") == ledger.find(lost=True, since="5d") == ["w"]
