"""A ledger in a file."""

import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from provenance_es import CorruptLedgerError, InputError, Ledger, NotFoundError, StoreError, verify
from provenance_es.record.chain import Row
from provenance_es.store import sqlite
from provenance_es.store.database import connect
from tests.support.tamper import editing
from tests.support.writers import stored, write

ROWS = [("w/a", Row(1, "name", b"x"))]


@pytest.mark.parametrize("name", ["a b?mode=memory#c%41.db", "x:memory:.db", "file:a.db", "day=1/é.db", "a=b c.db"])
def test_any_name_is_a_file_that_only_its_owner_reads(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write(name, None, "w", "a", 1)
    assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    assert stored(name, None) == {"a": [0]}


@pytest.mark.parametrize("name", ["", ":memory:", "."])
def test_a_ledger_that_would_not_last_is_refused(name):
    with pytest.raises(InputError, match="a ledger is a file"):
        connect(name, "create")


@pytest.mark.parametrize("mode", ["read", "write"])
def test_only_creating_makes_a_file(path, mode):
    with pytest.raises(NotFoundError):
        connect(path, mode)
    assert not path.exists()


@pytest.mark.parametrize("database", [True, False])
def test_a_file_that_is_something_else_is_left_as_it_is(path, database):
    if database:
        with closing(sqlite3.connect(path)) as other:
            other.execute("CREATE TABLE entries (name)")
    else:
        path.write_text("some notes " * 50)
    before = path.read_bytes()
    with pytest.raises(InputError, match="is not a ledger"):
        Ledger(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_auditing_a_backup_changes_no_byte_of_it(path, tmp_path):
    write(path, None, "w", "a", 3)
    backup = tmp_path / "backup.db"
    with closing(sqlite3.connect(path)) as live:
        live.execute("VACUUM INTO ?", [str(backup)])
    before = backup.read_bytes()
    assert verify(backup, keys=f"{path}.keys").verdict == "verified"
    assert backup.read_bytes() == before


@pytest.mark.parametrize("crashed", [False, True])
def test_reading_leaves_the_files_as_they_were(path, keys, tmp_path, crashed):
    def files():
        return {file.name: file.read_bytes() for file in folder.iterdir() if not (crashed and "-shm" in file.name)}

    folder = tmp_path / "copy"
    folder.mkdir()
    write(path, keys, "w", "a", 1)
    with closing(connect(path, "write")) as database:
        if crashed:
            write(path, keys, "w", "b", 1)
        assert database.windows() == ["w"]
        for name in (path.name, f"{path.name}-wal")[: 1 + crashed]:
            shutil.copy(tmp_path / name, folder)
    before = files()
    assert len(stored(folder / path.name, keys)) == 1 + crashed
    assert files() == before


def test_commits_are_synced(path):
    with closing(connect(path, "create")) as database:
        assert database._datastore.query("SELECT * FROM pragma_synchronous, pragma_journal_mode") == [(2, "wal")]


def test_a_stream_has_its_name_stored_once(path):
    with closing(connect(path, "create")) as database:
        database.insert([("w/a-long-name", Row(version, "name", b"")) for version in range(1, 100)])
    assert path.read_bytes().count(b"a-long-name") <= 2


def test_a_value_of_the_wrong_type_is_damage(path):
    with closing(connect(path, "create")) as database:
        database.insert(ROWS)
        with editing(path) as db:
            db.execute("UPDATE stored_events SET state = NULL")
        with pytest.raises(CorruptLedgerError):
            database.select("w/a")


def test_a_writer_waits_for_the_lock_but_not_for_ever(path, monkeypatch):
    with closing(connect(path, "create")) as database, closing(sqlite3.connect(path, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="locked"):
            patch.setattr(sqlite, "WAIT_SECONDS", 0.01)
            database.insert(ROWS)
        threading.Timer(0.05, other.rollback).start()
        database.insert(ROWS)
        assert database.select("w/a") == [ROWS[0][1]]


def test_an_erasure_says_so_until_its_bytes_have_left_the_files(path, monkeypatch):
    def on_disk():
        return evidence in b"".join(file.read_bytes() for file in path.parent.iterdir() if file.is_file())

    write(path, None, "w", "a", 2)
    monkeypatch.setattr(sqlite, "WAIT_SECONDS", 0.01)
    with Ledger(path) as ledger, closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        [(evidence,)] = reader.execute("SELECT state FROM stored_events WHERE originator_id = 'e/w' LIMIT 1")
        with pytest.raises(StoreError, match="erase again"):
            ledger.erase("w", 0, actor="dpo", reason="asked")
        assert on_disk()
        reader.rollback()
        ledger.erase("w", 0, actor="dpo", reason="asked")
        assert not on_disk()
    assert verify(path).verdict == "verified"
