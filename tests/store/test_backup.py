"""Backups, restores, and a program that reads its own live files."""

import errno
import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from provenance_es import InputError, Ledger, StoreError, verify
from provenance_es.store import backup, files, sqlite
from provenance_es.store.database import connect
from tests.support.command import contents, run
from tests.support.postgres import as_role
from tests.support.writers import POLICY, stored, take, write

SAID = ("--actor", "ops", "--reason", "restored")
VISIT = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('SELECT * FROM streams'); db.close()"


def visited_by_another_process(path):
    subprocess.run([sys.executable, "-S", "-c", VISIT, path], check=True)


def die_after(path, keys, turns, writer="b"):
    """Leaves the files as a writer does that is killed after some more turns."""
    with Ledger(path, keys) as ledger:
        for number in range(turns):
            take(ledger.window("w"), writer, number)
        ledger.checkpoint()
        left = {file: file.read_bytes() for file in path.parent.glob(f"{path.name}*")}
    for file, data in left.items():
        file.write_bytes(data)


@contextmanager
def disk_full_at(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_backup_is_of_one_moment_while_writers_go_on(location, keys, tmp_path, monkeypatch):
    def meanwhile(rows):
        for number, row in enumerate(rows):
            if number < 3:
                take(window, "b", number)
                ledger.checkpoint()
            yield row

    write(location, keys, "w", "a", 3)
    old_keys, out = shutil.copytree(keys, tmp_path / "old keys"), tmp_path / "backup.db"
    monkeypatch.setattr(backup, "write_file", lambda to, rows, name: sqlite.write_file(to, meanwhile(rows), name))
    with Ledger(location, keys) as ledger:
        window = ledger.window("w")
        made = run("backup", as_role(location, "reader"), out, "--json").json
    assert (made["windows"], out.stat().st_mode & 0o777) == (1, 0o600)
    assert stored(out, old_keys) == {"a": [0, 1, 2]}
    assert stored(location, keys) == {"a": [0, 1, 2], "b": [0, 1, 2]}
    assert verify(out, key=keys / "verifier.key", checkpoint=made["checkpoint"]).verdict == "verified"


def test_a_backup_replaces_nothing_and_leaves_nothing_when_it_fails(path, keys, tmp_path):
    write(path, keys, "w", "a", 2)
    with Ledger(path, keys) as ledger:
        take(ledger.window("w"), "a", 2, ballast=200_000)
    before = contents(tmp_path)
    for out, cause in ((path, "exists"), (tmp_path / "no" / "b", "no folder"), ("postgresql://h/d", "SQLite file")):
        with pytest.raises(InputError, match=cause):
            backup.back_up(path, out)
    with disk_full_at(65536), pytest.raises(StoreError, match=r"cannot write .*backup\.db"):
        backup.back_up(path, tmp_path / "backup.db")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("read", ["", "-shm", "-wal"])
def test_reading_a_live_file_loses_no_later_turn(path, keys, read):
    with Ledger(path, keys) as ledger:
        window = ledger.window("w", POLICY)
        take(window, "a", 0)
        ledger.verify()
        for suffix in {"", read}:
            shutil.copy(f"{path}{suffix}", path.parent / "copy")
        visited_by_another_process(path)
        take(window, "a", 1)
        count = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM entries'))"
        seen = subprocess.run([sys.executable, "-S", "-c", count, path], capture_output=True, text=True).stdout
        assert seen == f"({len(list(ledger._database.all_rows()))},)\n"
    assert not list(path.parent.glob("*.db-*"))
    assert stored(path, keys) == {"a": [0, 1]}


def test_writers_take_turns_without_sqlites_own_lock(path, monkeypatch):
    monkeypatch.setattr(sqlite, "WAIT_SECONDS", 0.01)
    with closing(connect(path, "create")) as one, closing(connect(path, "write")) as other:
        with one._datastore.transaction(commit=True) as cursor:
            cursor.execute("ROLLBACK")
            with pytest.raises(StoreError, match="locked"):
                other.insert([])
            cursor.execute("BEGIN")
        other.insert([])


@pytest.mark.parametrize(("how", "turns"), [("backup", 1), ("backup", 90), ("copy", 150)])
def test_a_restore_works_beside_a_dead_writers_files(path, keys, tmp_path, caplog, how, turns):
    write(path, keys, "w", "a", 3)
    old_keys, saved = shutil.copytree(keys, tmp_path / "old keys"), tmp_path / "saved"
    (backup.back_up if how == "backup" else shutil.copy)(path, saved)
    die_after(path, keys, turns)
    shutil.copy(saved, path)
    before, log = contents(tmp_path), path.with_name(f"{path.name}-wal").read_bytes()
    assert stored(path, old_keys) == {"a": [0, 1, 2]}
    assert contents(tmp_path) == before
    with caplog.at_level(logging.WARNING):
        assert run("recover", path, "--keys", keys, *SAID).status == 0
    [aside] = tmp_path.glob("*-wal.stale-*")
    assert (aside.read_bytes(), aside.name in caplog.text) == (log, True)
    write(path, keys, "w", "c", 1)
    assert stored(path, keys) == {"a": [0, 1, 2], "c": [0]}


@pytest.mark.parametrize("turns", [1, 30, 150])
def test_a_dead_writers_own_log_is_never_set_aside(path, keys, turns):
    write(path, keys, "w", "a", 1)
    die_after(path, keys, turns)
    Ledger(path, keys).close()
    assert stored(path, keys) == {"a": [0], "b": list(range(turns))}


def test_macos_is_asked_to_flush_the_drive(path, monkeypatch):
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(files.fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(files.fcntl, "fcntl", lambda descriptor, command: asked.append(command))
        files.publish(path.parent / "note", "text")
    assert asked == [51, 51]
    with closing(connect(path, "create")) as database:
        assert database._datastore.query("PRAGMA fullfsync") == [(1,)]


def test_no_hard_links_are_needed(path, keys, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    write(path, keys, "w", "a", 1)
    assert stored(backup.back_up(path, tmp_path / "backup.db").path, keys) == {"a": [0]}
    assert [files.publish(tmp_path / "once", text) for text in ("first", "second")] == [True, False]
    assert (tmp_path / "once").read_text() == "first"
