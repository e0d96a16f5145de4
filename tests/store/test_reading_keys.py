"""Reading needs no signing key, and `keygen` makes secrets."""

import json
from unittest import mock

import pytest

from provenance_es import Keys, KeysError, Ledger, verify
from tests.support.command import contents, run
from tests.support.fleet import chat
from tests.support.talk import user


@pytest.fixture
def written(location, keys):
    with Ledger(location, keys) as ledger:
        chat(ledger, "a", {"customer": "c1"})
        return ledger.key


@pytest.fixture(params=["printed", "folder", "data keys alone"])
def reader(request, written, keys, tmp_path, monkeypatch):
    """What `--keys` takes."""
    if request.param == "folder":
        assert run("keygen", "--read-only", keys, "--out", tmp_path / "reader").status == 0
        assert not any(b"PRIVATE" in data for data in contents(tmp_path / "reader").values())
        return tmp_path / "reader"
    secret = run("keygen", "--read-only", keys).json
    assert secret.keys() == {"verifier", "data", "tag"}
    monkeypatch.setenv("READER", json.dumps(secret if request.param == "printed" else {"data": secret["data"]}))
    return "env:READER"


def test_a_readers_secret_serves_all_that_reads(location, written, reader, keys, tmp_path):
    def said(command, *arguments):
        done = run(command, location, *arguments, "--keys", reader)
        assert done.status == 0, done
        return done.out

    trust = "--key", written, "--anchor", keys
    assert "parcel of a" in said("show", "a", "--turn", -1)
    assert said("explain", "a", 0) == run("explain", location, "a", 0, "--keys", keys).out
    assert "a" in said("find", "--tag", "customer=c1").split()
    assert said("verify", *trust).startswith("verified at depth evidence")
    said("report", "--out", tmp_path / "page.html", *trust)
    assert (tmp_path / "page.html").exists()
    with Ledger(location, reader, read_only=True) as ledger:
        assert ledger.find(tags={"customer": "c1"}) == ["a"]


def test_a_write_with_a_readers_secret_is_refused_plainly(location, written, reader, keys, tmp_path):
    before = verify(location, keys=keys)
    with pytest.raises(KeysError, match="can only read"):
        Ledger(location, reader, anchors=[keys])
    with pytest.raises(KeysError, match="can only read"):
        Ledger(tmp_path / "new.db", reader)
    by = "--actor", "dpo", "--reason", "A request"
    for command, *rest in ("erase", "a", "--all", *by), ("checkpoint",), ("export", "a", "--out", tmp_path / "a.zip"):
        done = run(command, location, *rest, "--keys", reader)
        assert (done.status, "can only read" in done.err) == (2, True), done
    assert verify(location, keys=keys) == before
    assert not (tmp_path / "new.db").exists()


def test_a_readers_folder_finds_the_anchor_beside_the_ledger(ledger, path, tmp_path):
    chat(ledger, "a")
    ledger.checkpoint()
    run("keygen", "--read-only", f"{path}.keys", "--out", tmp_path / "reader")
    assert verify(path, keys=tmp_path / "reader").verdict == "verified"
    assert verify(path, keys=Keys(None, Keys.load(tmp_path / "reader").data_keys)).verdict == "verified"


def test_stale_or_foreign_readers_keys_say_what_to_do(ledger, path):
    chat(ledger, "a")
    old = Keys.load(path.with_name("audit.db.keys")).read_only()
    with mock.patch("provenance_es.store.rotation.GRACE_SECONDS", 0):
        with pytest.raises(KeysError, match="can only read"):
            ledger.rotate(Keys(Keys.generate().public, [*old.data_keys, bytes(32)]), actor="ops")
        ledger.rotate(actor="ops")
    ledger.window("a").advance(user("And tomorrow?"))
    with pytest.raises(KeysError, match="keygen --read-only"):
        Ledger(path, old, read_only=True)
    with pytest.raises(KeysError, match="not this ledger's"):
        Ledger(path, Keys.generate().read_only(), read_only=True)


def test_keygen_makes_a_secret_that_a_new_ledger_takes(location, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER_KEYS", run("keygen").out)
    with Ledger(location, "env:LEDGER_KEYS", anchors=[tmp_path / "anchor"]) as ledger:
        chat(ledger, "a")
    assert run("verify", location, "--keys", "env:LEDGER_KEYS", "--anchor", tmp_path / "anchor").status == 0


def test_keygen_prints_no_secret_that_it_saves_and_replaces_none(keys):
    done, before = run("keygen", "--out", keys, "--json"), contents(keys)
    assert (done.status, done.json["key"], "PRIVATE" in done.out) == (0, str(Keys.load(keys).public), False)
    assert [run("keygen", "--out", keys, *more).status for more in ((), ("--read-only", keys))] == [2, 2]
    assert contents(keys) == before
