"""Rekeying leaves the ledger whole, and no old copy of it readable."""

import threading
from contextlib import suppress
from unittest import mock

import pytest

from provenance_es import Keys, KeysError, Ledger, Policy, verify
from provenance_es.record.sealed import Cipher
from provenance_es.store import rotation
from provenance_es.store.keyring import Keyring
from provenance_es.store.sqlite import SQLite
from provenance_es.writer import snapshot
from tests.support.command import run
from tests.support.talk import assistant, user

POLICY, WHY = Policy(budget=2000), {"actor": "dpo", "reason": "Asked for."}


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(rotation, "GRACE_SECONDS", 0.01)


def keys_in_use(ledger):
    database = ledger._database
    rows = [row for stream, row in database.all_rows() if stream.startswith("e/")]
    return {row.name for row in (*rows, *filter(None, map(database.snapshot, ledger.windows())))}


def test_an_old_backup_cannot_be_read_with_the_keys_that_are_left(location, keys, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_DUE_EVENTS", 1)
    with Ledger(location, keys) as ledger:
        window = ledger.window("w", POLICY, tags={"customer": "c1"})
        window.append(user("My card ends in 7731."), assistant("Noted."), key="first")
        ledger.rotate(actor="ops")
        view, signer = window.advance(user("Go on.")), ledger.key
        backup, old = ledger.backup(tmp_path / "old.db").path, Keys.load(keys)
        ledger.erase("w", 0, **WHY)
        window.append(assistant("Done."), key="second")
        done = ledger.rekey(actor="ops")
        left = Keys.load(keys)
        assert (done.retired, done.keys.data_keys) == (tuple(old.data_key_ids), left.data_keys)
        assert keys_in_use(ledger) == set(left.data_key_ids) and not set(left.data_keys) & set(old.data_keys)
        assert (ledger.key, left.tag(b"c1")) == (signer, old.tag(b"c1"))
    with Ledger(location, keys) as ledger:
        window = ledger.window("w")
        assert (window.append(assistant("Done."), key="second"), window.tags()) == ([3], {"customer": ["c1"]})
        assert window.view(0).messages[1:] == view.messages[1:]
        report = ledger.verify()
        assert (report.verdict, report.depth) == ("verified", "evidence")
    with pytest.raises(KeysError):
        Ledger(backup, left)
    assert verify(backup, keys=left, depth="evidence").verdict == "incomplete"


def test_no_old_ciphertext_stays_in_the_files(path):
    with Ledger(path) as ledger:
        ledger.window("w", POLICY).append(*(user(f"Line {n}. " * 30 * n) for n in range(1, 40)))
        old = [row.data for row in ledger._database.rows("e/w")]
    result = run("rekey", path, "--actor", "ops", "--json")
    assert (result.status, result.json["pieces"]) == (0, 39)
    stored = path.read_bytes()
    assert not any(data[at : at + 24] in stored for data in old for at in range(0, len(data) - 24, 100))


def test_writers_and_erasures_go_on_beside_it(location, keys):
    with Ledger(location, keys) as ledger, Ledger(location, keys) as other:
        window, stop, written = other.window("w", POLICY), threading.Event(), []
        window.append(*(user(f"Line {n}.") for n in range(100)))

        def write():
            while not stop.is_set():
                written.extend(window.append(user(f"More {len(written)}.")))
                stop.wait(0.005)

        replace = type(ledger._database).replace

        def after_an_erasure(database, stream, rows):
            if rows and rows[0].version == 1:
                other.erase("w", 0, **WHY)
            replace(database, stream, rows)

        writer = threading.Thread(target=write)
        writer.start()
        try:
            with mock.patch.object(type(ledger._database), "replace", after_an_erasure):
                done = ledger.rekey(actor="ops")
            assert writer.is_alive()
        finally:
            stop.set()
            writer.join()
        assert [window.message(n) for n in written] == [user(f"More {n}.") for n in range(len(written))]
        assert keys_in_use(ledger) == set(done.keys.data_key_ids)
        assert ledger.verify().verdict == "verified"


STEPS = [(Keys, "save", n) for n in (1, 2, 3)] + [(Keyring, "record", n) for n in (1, 2)]


@pytest.mark.parametrize(("owner", "name", "at"), [*STEPS, (Cipher, "encrypt", 70), (SQLite, "drop_snapshots", 1)])
def test_it_can_be_interrupted_at_any_step(path, owner, name, at):
    messages, honest, calls = [user(f"Line {n}.") for n in range(80)], getattr(owner, name), []

    def failing(*arguments, **options):
        calls.append(name)
        if len(calls) == at:
            raise KeyboardInterrupt
        return honest(*arguments, **options)

    with suppress(KeyboardInterrupt), Ledger(path) as ledger:
        ledger.window("w", POLICY).append(*messages)
        with mock.patch.object(owner, name, failing):
            ledger.rekey(actor="ops")
    assert len(calls) == at
    with Ledger(path) as ledger:
        assert list(map(ledger.window("w").message, range(80))) == messages
        before = keys_in_use(ledger)
        done = ledger.rekey(actor="ops")
        assert keys_in_use(ledger) == set(Keys.load(path.with_name("audit.db.keys")).data_key_ids)
        assert before <= set(done.retired) and ledger.verify().verdict == "verified"


def test_keys_that_are_kept_elsewhere_need_their_tag_key_afterwards(path):
    first = Keys.generate()
    with Ledger(path, first) as ledger:
        ledger.window("w", POLICY).append(user("Hello."), key="once")
        with pytest.raises(KeysError, match="needs a new data key"):
            ledger.rekey(first, actor="ops")
        kept = ledger.rekey(first.rotated(first.signer), actor="ops").keys
    with pytest.raises(KeysError, match="tag_key"):
        Ledger(path, Keys(kept.signer, kept.data_keys))
    with Ledger(path, Keys.parse(kept.export())) as ledger:
        assert ledger.window("w").append(user("Hello."), key="once") == [0]
        ledger.rotate(kept.rotated(), actor="ops")
        assert ledger.verify().verdict == "verified"
