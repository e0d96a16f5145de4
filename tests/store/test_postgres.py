"""A ledger in PostgreSQL: its URL, its roles, its hosts, and the way there from SQLite."""

import json
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import traceback
import zipfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from provenance_es import (
    InputError,
    Keys,
    KeysError,
    Ledger,
    NotFoundError,
    Policy,
    ProvenanceError,
    RollbackError,
    StoreError,
    postgres,
    verify,
)
from provenance_es.store import schema
from provenance_es.store.database import connect
from provenance_es.store.sqlite import SQLite
from tests.support.command import run
from tests.support.postgres import PASSWORD, as_role, sql
from tests.support.writers import POLICY, said, stored, take, write

ROOT = Path(__file__).parents[2]
ERASURE = {"actor": "dpo", "reason": "asked"}


def everything(location):
    with closing(connect(location, "read")) as database:
        return {stream: list(database.rows(stream)) for stream in database.streams()}


def test_opening_creates_no_table_and_no_keys(server, keys):
    url = server.url(server.schema())
    for call in (lambda: Ledger(url, keys), lambda: verify(url, keys=keys)):
        with pytest.raises(NotFoundError, match="provenance-es init"):
            call()
    assert not keys.exists()
    assert sql(url, "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()") == []


def test_init_can_be_repeated_to_grant_another_role(server, keys):
    url = server.url(server.schema())
    assert run("init", url, "--writer", "writer", "--json").json["created"]
    write(as_role(url, "writer"), keys, "w", "a", 2)
    assert not run("init", url, "--reader", "reader", "--json").json["created"]
    assert stored(as_role(url, "reader"), keys) == {"a": [0, 1]}


def test_init_with_an_unknown_role_does_nothing(server):
    url = server.url(server.schema())
    refused = run("init", url, "--writer", 'no"body')
    assert (refused.status, "CREATE ROLE" in refused.err) == (2, True)
    assert postgres.init(url).created


def test_init_names_a_missing_schema(server):
    with pytest.raises(InputError, match="no schema"):
        postgres.init(server.url("absent"))


def test_keys_must_be_named(url):
    with pytest.raises(KeysError, match="keys"):
        Ledger(url)


def test_a_missing_driver_is_named(url, keys):
    program = "import sys; sys.modules['psycopg'] = None; from provenance_es.cli import main; main()"
    command = [sys.executable, "-c", program, "init", url]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "'.[postgres]'" in done.stderr) == (2, True)


def test_options_reach_the_driver(url, keys):
    with Ledger(f"{url}&application_name=named-in-the-url", keys):
        assert sql(url, "SELECT 1 FROM pg_stat_activity WHERE application_name = 'named-in-the-url'")
    with pytest.raises(StoreError, match="SSL"):
        Ledger(f"{url}&sslmode=require", keys)


def test_a_password_may_be_escaped_or_come_from_the_environment(url, keys, monkeypatch):
    write(url.replace(PASSWORD, "".join(f"%{ord(c):02X}" for c in PASSWORD)), keys, "w", "a", 1)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert stored(url.replace(f":{PASSWORD}", ""), keys) == {"a": [0]}


MISTAKES = {
    "wrong password": lambda url: url.replace(PASSWORD, f"{PASSWORD}x"),
    "wrong password as an option": lambda url: url.replace(f":{PASSWORD}", "") + f"&password={PASSWORD}x",
    "wrong database": lambda url: url.replace("/postgres?", "/absent?"),
    "unknown option": lambda url: f"{url}&colour=red",
    "bad value": lambda url: f"{url}&sslmode=maybe",
    "bare percent": lambda url: url.replace(PASSWORD, f"%zz{PASSWORD}"),
    "bare at": lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"),
    "bare slash": lambda url: url.replace(PASSWORD, f"a/{PASSWORD}"),
    "bare question mark": lambda url: url.replace(PASSWORD, f"{PASSWORD}?a"),
    "another scheme": lambda url: url.replace("postgresql:", "postgresql+psycopg:"),
    "jdbc": lambda url: f"jdbc:{url}",
    "leading space": lambda url: f" {url}",
    "quoted": lambda url: f'"{url}"',
    "through Path": lambda url: str(Path(url)),
    "keywords": lambda url: psycopg.conninfo.make_conninfo(url, application_name="a"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistaken_url_creates_nothing_and_shows_no_password(url, keys, tmp_path, monkeypatch, caplog, mistake):
    wrong = MISTAKES[mistake](url)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    output = []
    for call in (lambda: Ledger(wrong, keys), lambda: verify(wrong), lambda: postgres.init(wrong)):
        with pytest.raises(ProvenanceError) as caught:
            call()
        output += traceback.format_exception(caught.value)
    for arguments in (["verify", wrong], ["show", wrong, "--keys", keys], ["key", wrong], ["purge", wrong, "--json"]):
        done = run(*arguments)
        assert done.status == 2, arguments[0]
        output += done[1:]
    assert PASSWORD not in repr([output, caplog.text])
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_is_not_there_is_an_error_at_once(server, keys):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match="refused"):
            Ledger(server.url(port=unheard.getsockname()[1]), keys)


def test_a_url_may_name_several_servers(server, url, keys):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        both = url.replace("@", f"@127.0.0.1:{unheard.getsockname()[1]},") + "&target_session_attrs=read-write"
        write(both, keys, "w", "a", 1)
    assert stored(url, keys) == {"a": [0]}


@pytest.mark.parametrize("role", ["reader", "writer", "eraser"])
@pytest.mark.parametrize("table", ["provenance_events", "provenance_snapshots"])
def test_no_role_can_change_or_delete_rows_directly(url, role, table):
    for statement in ("UPDATE {} SET topic = ''", "DELETE FROM {}", "TRUNCATE {}", "DROP TABLE {}"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            sql(as_role(url, role), statement.format(table))


def test_a_reader_cannot_write_and_a_writer_cannot_erase(url, keys):
    write(as_role(url, "writer"), keys, "w", "a", 2)
    before = everything(url)
    with Ledger(as_role(url, "reader"), keys) as ledger, pytest.raises(StoreError, match="permission denied"):
        take(ledger.window("w"), "a", 2)
    with Ledger(as_role(url, "writer"), keys) as ledger:
        with pytest.raises(StoreError, match="eraser"):
            ledger.erase("w", 0, **ERASURE)
        assert ledger.window("w").message(0) == said("a", 0)
    assert everything(url) == before


def test_a_stalled_writer_holds_up_no_other_window(url, keys):
    write(url, keys, "w", "a", 1)
    with psycopg.connect(as_role(url, "writer")) as stalled:
        stalled.execute("INSERT INTO provenance_events VALUES ('w/other', 1, '', '')")
        write(f"{url}%20-clock_timeout%3D1000", keys, "w", "b", 5)
        stalled.rollback()
    assert stored(url, keys) == {"a": [0], "b": list(range(5))}


def test_a_turn_is_one_round_trip(url, keys, relay, monkeypatch):
    with Ledger(relay.through(url), keys) as ledger:
        window = ledger.window("w", POLICY)
        for number in range(10):
            take(window, "a", number)
        before = relay.trips
        for number in range(10, 15):
            take(window, "a", number)
        assert relay.trips - before == 5


def test_reopening_takes_no_round_trip_for_each_message_of_the_view(url, keys, relay):
    with Ledger(url, keys) as ledger:
        ledger.window("w", Policy(budget=50_000)).append(*(said("a", number) for number in range(200)))
    with Ledger(relay.through(url), keys) as ledger:
        before = relay.trips
        assert len(ledger.window("w").advance(said("a", 200)).messages) == 201
        assert relay.trips - before < 15


def test_hosts_share_keys_and_each_keeps_an_anchor_of_its_own(url, tmp_path):
    secret, hosts = Keys.generate().export(), [tmp_path / "first", tmp_path / "second"]
    for number, host in enumerate(hosts):
        if number:
            empty = Ledger(as_role(url, "writer"), Keys.parse(secret), anchors=[host])
            with empty, pytest.raises(RollbackError, match="no anchor holds one"):
                empty.window("w")
            shutil.copytree(hosts[0], host)
        with Ledger(as_role(url, "writer"), Keys.parse(secret), anchors=[host]) as ledger:
            take(ledger.window("w", POLICY), "a", number)
            key = ledger.key
    report = verify(as_role(url, "reader"), key=key, anchors=hosts)
    assert (report.verdict, report.depth, report.unanchored) == ("verified", "decisions", 0)
    sql(url, "DELETE FROM provenance_events WHERE originator_id = 'w/w' AND originator_version > 4")
    assert {finding.kind for finding in verify(url, key=key, anchors=hosts).findings} == {"truncated"}


def test_a_host_without_the_keys_is_refused_and_makes_none(url, keys, tmp_path):
    write(url, keys, "w", "a", 1)
    with pytest.raises(KeysError):
        Ledger(url, tmp_path / "elsewhere")
    assert not (tmp_path / "elsewhere").exists()


def test_purge_takes_erased_evidence_out_of_the_files(server, url, keys):
    def on_disk():
        sql(url, "CHECKPOINT")
        [(name,)] = sql(url, "SELECT pg_relation_filepath('provenance_events')")
        return (server.data / name).read_bytes()

    write(url, keys, "w", "a", 3)
    before = everything(url)["e/w"]
    # Without an older transaction, any read may tidy a full page before the purge does.
    with psycopg.connect(url) as older:
        older.execute("SELECT pg_current_xact_id()")
        with Ledger(as_role(url, "eraser"), keys) as ledger:
            ledger.erase("w", 1, **ERASURE)
        erased = set(before) - set(everything(url)["e/w"])
    assert erased
    assert all(row.data in on_disk() for row in erased)
    assert run("purge", as_role(url, "eraser")).status == 2
    assert run("purge", url).status == 0
    assert not any(row.data in on_disk() for row in erased)
    assert verify(url, keys=keys).verdict == "verified"


def test_purge_refuses_while_an_old_transaction_could_see_erased_rows(url, monkeypatch):
    monkeypatch.setattr(schema, "PURGE_WAIT_SECONDS", 0)
    with psycopg.connect(url) as old:
        old.execute("SELECT pg_current_xact_id()")
        with pytest.raises(StoreError, match="old transaction"):
            postgres.purge(url)


def test_a_copy_has_the_same_bytes_and_goes_on_under_the_same_keys(path, url):
    for window in ("w", "é'\\"):
        write(path, None, window, "a", 20)
    with Ledger(path) as ledger:
        ledger.erase("é'\\", 1, **ERASURE)
    copied = run("copy", path, as_role(url, "writer"), "--json")
    assert (copied.status, copied.json["verdict"], copied.json["depth"]) == (0, "verified", "evidence")
    assert everything(url) == everything(path)
    write(url, f"{path}.keys", "w", "b", 1)
    assert stored(url, f"{path}.keys") == {"a": list(range(20)), "b": [0]}
    with Ledger(path) as left_behind, pytest.raises(ProvenanceError, match="rolled back"):
        take(left_behind.window("w"), "a", 20)


def test_a_copy_never_joins_another_ledger(path, url, keys):
    write(path, None, "w", "a", 1)
    write(url, keys, "w", "b", 1)
    before = everything(url)
    with pytest.raises(InputError, match="holds a ledger already"):
        postgres.copy(path, url)
    assert everything(url) == before


def test_a_source_that_is_written_to_meanwhile_is_not_copied(path, url, monkeypatch):
    write(path, None, "w", "a", 1)
    streams = SQLite.streams

    def interrupted(database):
        monkeypatch.undo()
        yield from streams(database)
        write(path, None, "w", "b", 1)

    monkeypatch.setattr(SQLite, "streams", interrupted)
    with pytest.raises(InputError, match="stop its writers"):
        postgres.copy(path, url)
    assert everything(url) == {}


@pytest.mark.parametrize("custody", ["folder", "environment"])
def test_the_commands_work_on_a_url_and_never_give_away_its_password(url, tmp_path, monkeypatch, custody):
    monkeypatch.chdir(tmp_path)
    secret = Keys.generate()
    monkeypatch.setenv("KEYS", secret.export())
    monkeypatch.setenv("NEXT", secret.rotated().export())
    talk = [{**said("a", number), "role": ("user", "assistant")[number % 2]} for number in range(30)]
    Path("talk.json").write_text(json.dumps(talk))
    Path("policy.toml").write_text("budget = 1300")
    keys, anchor = ("--keys keys", "") if custody == "folder" else ("--keys env:KEYS", "--anchor anchor")
    why = f"--actor ops --reason asked {anchor}"
    commands = [
        ("writer", f"ingest talk.json --ledger URL --window w --budget 1200 {anchor}"),
        ("writer", f"policy amend URL w --policy policy.toml {why}"),
        ("writer", f"hold URL w {why}"),
        ("writer", f"hold URL w --lift {why}"),
        ("eraser", f"erase URL w 2 {why}"),
        ("writer", f"checkpoint URL {anchor}"),
        ("writer", f"export URL w --out bundle.zip {anchor}"),
        *(("reader", line) for line in ("show URL", "show URL w", "show URL w --turn 3", "explain URL w 3", "key URL")),
        *(("reader", line) for line in ("whatif URL w --budget 1500", "escalations URL", "order URL w")),
        ("reader", "policy show URL w"),
        ("reader", f"report URL --out page.html {anchor}"),
        ("reader", f"verify URL {anchor}"),
        ("writer", f"rotate URL --actor ops {anchor and '--to env:NEXT'} {anchor}"),
    ]
    for role, line in commands:
        words = [as_role(url, role) if word == "URL" else word for word in f"{line} {keys}".split()]
        for form in ([], ["--json"]) if role == "reader" else ([],):
            done = run(*words, *form)
            assert done.status == 0, (line, done)
            assert PASSWORD not in done.out + done.err
    with zipfile.ZipFile("bundle.zip") as bundle:
        bundle.extractall("bundle")
    for file in tmp_path.rglob("*"):
        assert PASSWORD.encode() not in os.fsencode(file) + (file.read_bytes() if file.is_file() else b"")


def test_a_database_restored_from_backup_is_refused_until_it_is_recovered(url, keys):
    write(url, keys, "w", "a", 2)
    sql(url, "CREATE TABLE backup AS TABLE provenance_events")
    write(url, keys, "w", "lost", 2)
    sql(url, "TRUNCATE provenance_events; INSERT INTO provenance_events TABLE backup")
    with pytest.raises(RollbackError):
        write(url, keys, "w", "b", 1)
    assert run("recover", as_role(url, "writer"), "--keys", keys, "--actor", "ops", "--reason", "restored").status == 0
    assert write(url, keys, "w", "b", 1)[1] == [2]


def test_the_manual_runs(server, tmp_path):
    page = (ROOT / "docs" / "postgresql.md").read_text()
    code = "\n".join(re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    url = server.url(server.schema())
    urls = {f"{role.upper()}_URL": as_role(url, role) for role in ("owner", "writer", "reader")}
    environment = {**os.environ, **urls, "LEDGER_KEYS": Keys.generate().export(), "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "verified\n", done.stderr
