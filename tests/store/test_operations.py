"""Keys, anchors and recovery."""

import shutil
import threading
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from provenance_es import AnchorError, InputError, Keys, KeysError, Ledger, RefusedError, RollbackError, verify
from provenance_es.record.note import Checkpoint
from provenance_es.record.signing import VerifierKey
from provenance_es.store import anchors, checkpointer, keyring, rotation
from provenance_es.store.anchors import FolderAnchor
from tests.support.command import run
from tests.support.evidence import POLICY, SECRET, WHY, converse, written
from tests.support.talk import user
from tests.support.tamper import editing

SAID = ("--actor", "ops", "--reason", "the disk failed")


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(rotation, "GRACE_SECONDS", 0)


class Kms:
    """Keeps its private key to itself."""

    def __init__(self):
        self._private, self.answer = Ed25519PrivateKey.generate(), lambda signature: signature
        self.key = VerifierKey("kms.example/audit", self._private.public_key().public_bytes_raw())

    def sign(self, data):
        return self.answer(self._private.sign(data))


class Remote(FolderAnchor):
    down, calls = False, 0

    def latest(self):
        self.calls += 1
        if self.down:
            raise ConnectionError("no route")
        return super().latest()


def listing(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "db-" not in path.name}


@pytest.mark.parametrize("lost", ["the folder", "the secret", "the secret and the ledger"])
def test_missing_keys_are_refused_and_never_made_afresh(path, tmp_path, lost):
    written(path, turns=1)
    folder = tmp_path / "audit.db.keys"
    shutil.rmtree(folder) if lost == "the folder" else (folder / "secret.json").unlink()
    if "ledger" in lost:
        path.write_bytes(b"")
    with pytest.raises(KeysError, match="restore that folder"):
        Ledger(path)
    assert not (folder / "secret.json").exists()


def test_wrong_keys_are_an_error_and_never_an_empty_history(path, tmp_path):
    written(path, turns=1)
    own = Keys.load(tmp_path / "audit.db.keys")
    for keys in (Keys.generate(), Keys(own.signer, [bytes(32)]), own.rotated(own.signer)):
        with pytest.raises(KeysError):
            Ledger(path, keys)
    assert verify(path, keys=Keys(own.signer, [bytes(32)])).verdict == "incomplete"
    (tmp_path / "audit.db.keys" / "secret.json").write_text(own.export()[:-9])
    with pytest.raises(KeysError, match="damaged"):
        Ledger(path)


def test_keys_come_from_the_environment_and_never_reach_the_disk(location, tmp_path, monkeypatch):
    keys = Keys.generate()
    monkeypatch.setenv("AUDIT_KEYS", keys.export())
    written(location, keys="env:AUDIT_KEYS", anchors=tmp_path / "anchor", turns=1)
    result = run("verify", location, "--keys", "env:AUDIT_KEYS", "--anchor", tmp_path / "anchor", "--json")
    assert (result.status, result.json["depth"]) == (0, "evidence")
    assert not any(b"PRIVATE" in data for data in listing(tmp_path).values())
    with pytest.raises(KeysError, match="MISTYPED"):
        Ledger(location, "env:MISTYPED")


def test_a_secret_given_in_the_wrong_place_is_not_repeated(path, tmp_path):
    keys = Keys.generate()
    for call in (lambda: Ledger(path, keys.export()), lambda: verify(path, key=keys.signer.export())):
        with pytest.raises((KeysError, InputError), match=r"private|secret") as caught:
            call()
        assert keys.signer.export()[-20:] not in str(caught.value)
    assert not listing(tmp_path)


@pytest.mark.parametrize("fault", [lambda signature: signature[::-1], lambda signature: 1 / 0])
def test_an_external_signer_that_fails_stores_nothing(path, tmp_path, fault):
    kms = Kms()
    with Ledger(path, Keys(kms, [bytes(32)])) as ledger:
        window = ledger.window("case", POLICY)
        sound, kms.answer = kms.answer, fault
        with pytest.raises(KeysError, match="nothing was stored"):
            window.append(user("Lost."))
        kms.answer = sound
        assert window.append(user("Kept.")) == [0]
        ledger.export("case", tmp_path / "b.zip")
    assert [verify(each, key=kms.key).verdict for each in (path, tmp_path / "b.zip")] == ["verified"] * 2


def test_history_verifies_under_any_key_of_a_succession(location, tmp_path):
    folder = tmp_path / "keys"
    succession = [written(location, ["case", "idle"], keys=folder, turns=2)]
    for start in (2, 4):
        succession.append(run("rotate", location, "--keys", folder, "--actor", "ops", "--json").json["key"])
        with Ledger(location, folder) as ledger:
            converse(ledger.window("case"), 2, start)
            assert ledger.window("case").message(1) == user(SECRET)
            ledger.export(["case", "idle"], tmp_path / "b.zip", content="all")
    assert len({*succession}) == len(Keys.load(folder).data_keys) == 3
    assert (folder / "verifier.key").read_text().strip() == succession[-1]
    assert not (folder / "next.json").exists()
    for key in succession:
        for report in (verify(location, key=key, keys=folder), verify(tmp_path / "b.zip", key=key)):
            assert (report.verdict, report.depth) == ("verified", "evidence")


def test_old_keys_neither_write_nor_read_after_a_rotation(path, tmp_path):
    old = Keys.generate()
    with Ledger(path, old) as stale, Ledger(path, old) as ledger:
        window = stale.window("case", POLICY)
        window.append(user("Once."), key="k")
        with pytest.raises(InputError, match="rotated"):
            ledger.rotate(actor="ops")
        with pytest.raises(KeysError, match="old data keys"):
            ledger.rotate(Keys.generate(), actor="ops")
        new = old.rotated(Kms())
        ledger.rotate(new, actor="ops")
        assert ledger.window("case").append(user("Once."), key="k") == [0]
        ledger.window("case").append(user("New."))
        with pytest.raises(KeysError, match="rotated out"):
            window.append(user("Late."))
        with pytest.raises(KeysError, match="cannot come back"):
            ledger.rotate(new.rotated(old.signer), actor="ops")
    assert "not among the keys given" in verify(path, keys=old).incomplete[0]
    assert verify(path, keys=new).verdict == "verified"


def test_a_data_key_can_be_added_without_changing_the_signer(path):
    keys = Keys(Kms(), [bytes(32)])
    with Ledger(path, keys) as ledger:
        converse(ledger.window("case", POLICY), 1)
        assert ledger.rotate(keys.rotated(keys.signer), actor="ops") == str(keys.signer.key)
        converse(ledger.window("case"), 1, 1)
        assert ledger.verify().verdict == "verified"
    assert verify(path, keys=keys).verdict == "incomplete"


def test_writers_at_work_take_up_the_new_keys_from_their_folder(path):
    done, counts = threading.Event(), []

    def write(ledger):
        window = ledger.window("case", POLICY)
        while not done.wait(0.01):
            counts.extend(window.append(user("More.")))
        counts.append("ended")

    with Ledger(path) as busy, Ledger(path) as ledger:
        thread = threading.Thread(target=write, args=[busy])
        thread.start()
        key = ledger.rotate(actor="ops")
        done.set()
        thread.join()
        assert (busy.key, counts[-1]) == (key, "ended")
    report = verify(path)
    # The messages, and the two events that open a window.
    assert (report.verdict, report.events) == ("verified", len(counts[:-1]) + 2)


def test_a_retired_key_signs_nothing_further(path, tmp_path, monkeypatch):
    with Ledger(path) as leaked, Ledger(path) as ledger:
        window, old = leaked.window("case", POLICY), leaked.key
        ledger.rotate(actor="ops")
        monkeypatch.setattr(leaked._windows.store.database, "shared", False)
        window.append(user("Signed with the old key."))
        ledger.window("case").append(user("A later signature does not make it good."))
        with pytest.raises(RefusedError, match="after that key was retired"):
            ledger.export("case", tmp_path / "b.zip")
    assert "after that key was retired" in verify(path).incomplete[0]
    assert any("was retired" in note for note in verify(path, key=old).notes)


def test_naming_a_trusted_key_as_a_successor_borrows_none_of_its_trust(path):
    trusted = Keys.generate()
    with Ledger(path) as ledger:
        ledger.window("case", POLICY)
        ledger.checkpoint()
        own = ledger._windows.store
        event = rotation.KeysRotated(key=str(trusted.signer.key), data_key=own.keys.data_key_ids[0])
        with pytest.raises(KeysError):
            own.keyring.record(event, "forger")
    assert verify(path, key=trusted.signer.key).verdict == "incomplete"


@pytest.mark.parametrize("step", ["record", "save", "log_heads"])
def test_a_rotation_that_was_interrupted_loses_nothing_and_ends_when_run_again(path, monkeypatch, step):
    written(path, turns=1)
    owner = {"save": Keys, "record": keyring.Keyring}.get(step, checkpointer.Checkpointer)
    real = getattr(owner, step)

    def crash(*arguments, **options):
        if step == "save" and not options:
            return real(*arguments)
        raise KeyboardInterrupt

    with Ledger(path) as ledger, monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, crash)
        ledger.rotate(actor="ops")
    with Ledger(path) as ledger:
        converse(ledger.window("case"), 1, 1)
        ledger.rotate(actor="ops")
        assert len(ledger._windows.store.keyring.succession.keys) == 2
    assert verify(path).verdict == "verified"


def test_a_function_is_handed_each_checkpoint(path):
    sent = []
    key = written(path, anchors=sent.append)
    assert Checkpoint.parse(sent[-1]).note.signers([VerifierKey.parse(key)])
    report = verify(path, key=key, keys=path.parent / "none", checkpoint=sent[-1])
    assert (report.verdict, report.unanchored) == ("verified", 0)


def test_an_anchor_that_is_down_loses_nothing_is_reported_and_catches_up(path, tmp_path, caplog):
    remote = Remote(tmp_path / "remote")
    written(path, anchors=[remote], turns=1)
    before, remote.down = FolderAnchor.latest(remote), True
    with Ledger(path, anchors=[remote]) as ledger:
        assert "no route" in caplog.text
        converse(ledger.window("case"), 2, 1)
        with pytest.raises(AnchorError, match="no route") as caught:
            ledger.checkpoint()
        assert ledger.verify().verdict == "incomplete"
    assert verify(path).checkpoints == [caught.value.checkpoint] != [str(before)]
    remote.down = False
    Ledger(path, anchors=[remote]).close()
    assert str(remote.latest()) == caught.value.checkpoint


def test_writes_do_not_each_wait_for_an_anchor_that_is_down(path, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "CHECKPOINT_EVENTS", 1)
    monkeypatch.setattr(anchors, "REST_SECONDS", 3600)
    remote = Remote(tmp_path / "remote")
    with Ledger(path, anchors=[remote]) as ledger:
        remote.down, remote.calls = True, 0
        converse(ledger.window("case", POLICY))
        assert (remote.calls, verify(path).unanchored) == (1, 0)
        remote.down = False
    assert verify(path).checkpoints == [str(remote.latest())]


def test_an_idle_writer_anchors_by_itself(path, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "CHECKPOINT_SECONDS", 0.01)
    with Ledger(path) as ledger:
        ledger.window("case", POLICY)
        deadline = time.monotonic() + 30
        while verify(path).unanchored and time.monotonic() < deadline:
            time.sleep(0.01)
        assert verify(path).unanchored == 0


def test_a_mistyped_anchor_is_not_taken_for_one_that_agrees(path, tmp_path):
    written(path, turns=1)
    assert "holds no checkpoint" in verify(path, anchors=tmp_path / "typo").incomplete[0]


@pytest.fixture
def restored(path, tmp_path):
    """A ledger put back to its backup, and a checkpoint of what followed."""
    written(path, turns=2)
    shutil.copy(path, tmp_path / "backup")
    for name in ("later", "last"):
        written(path, ["case", name], turns=1)
    assert run("checkpoint", path, "--out", tmp_path / "held").status == 0
    assert run("verify", path, "--checkpoint", tmp_path / "held").status == 0
    Ledger(path).close()
    shutil.copy(tmp_path / "backup", path)
    return tmp_path / "held"


def test_after_a_restore_only_a_recorded_recovery_lets_writing_go_on(path, tmp_path, restored):
    assert verify(path).findings[0].kind == "truncated"
    with Ledger(path) as ledger, pytest.raises(RollbackError, match="provenance-es recover"):
        ledger.window("case")
    assert run("recover", path, *SAID).status == 0
    key = written(path, ["case", "later"], turns=1)
    assert run("export", path, "case", "--out", tmp_path / "b.zip").status == 0
    for report in (verify(path), verify(tmp_path / "b.zip", key=key)):
        assert report.verdict == "verified"
        assert any("'ops' recorded a recovery" in note and "the disk failed" in note for note in report.notes)
    assert "nothing to recover" in run("recover", path, *SAID).err


def test_a_recovery_does_not_satisfy_whoever_holds_a_lost_checkpoint(path, restored):
    with Ledger(path) as ledger:
        assert ledger.recover(**WHY).lost == (restored.read_text(),)
        converse(ledger.window("case"), 1)
    assert verify(path, checkpoint=restored).verdict == "broken"


def test_a_recovery_refuses_a_damaged_copy_and_another_ledger(path, tmp_path, restored):
    written(tmp_path / "other.db", turns=1)
    assert "another ledger's" in run("recover", path, *SAID, "--anchor", tmp_path / "other.db.keys").err
    with editing(path) as db:
        db.execute("DELETE FROM stored_events WHERE originator_id = 'w/case' AND originator_version > 3")
    assert "damaged in itself" in run("recover", path, *SAID).err


def test_a_rollback_under_a_running_writer_never_moves_the_anchor(path, tmp_path):
    with Ledger(path) as ledger:
        window = ledger.window("case", POLICY)
        held = ledger.checkpoint()
        with editing(path) as db:
            db.execute("DELETE FROM stored_events WHERE originator_id = 'log' OR originator_id LIKE 'm/%'")
        for name in "abc":
            ledger.window(name, POLICY)
        with pytest.raises(RollbackError):
            ledger.checkpoint()
        with pytest.raises(RollbackError):
            window.append(user("More."))
    assert FolderAnchor(tmp_path / "audit.db.keys").latest() == held


@pytest.mark.parametrize(
    "command",
    [("checkpoint",), ("recover", *SAID), ("rotate", *SAID[:2]), ("erase", "w", 1, *SAID), ("hold", "w", *SAID)],
)
def test_no_command_creates_a_ledger_at_a_mistyped_path(path, tmp_path, command):
    assert run(command[0], path, *command[1:]).status == 2
    assert not list(tmp_path.iterdir())
