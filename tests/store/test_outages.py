"""Writers that are slow during a rotation, and anchors that take no checkpoint."""

import os

import pytest

from provenance_es import AnchorError, Ledger, verify
from provenance_es.store import checkpointer, rotation
from provenance_es.store.anchors import FolderAnchor
from tests.support.evidence import POLICY, WHY, written
from tests.support.postgres import as_role
from tests.support.talk import user

CALLS = {
    "turn": lambda ledger: ledger.window("case").advance(user("Late.")),
    "erasure": lambda ledger: ledger.erase("case", [0], **WHY),
    "checkpoint": Ledger.checkpoint,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_write_that_a_whole_rotation_overtakes_is_signed_again(location, keys, monkeypatch, call):
    def slow(*arguments):
        if not rotated:
            rotated.append(other.rotate(actor="ops"))
        return real(*arguments)

    monkeypatch.setattr(rotation, "GRACE_SECONDS", 0)
    location, rotated, step = as_role(location, "eraser"), [], "erase" if call == "erasure" else "insert"
    with Ledger(location, keys) as ledger, Ledger(location, keys) as other:
        ledger.window("case", POLICY).advance(user("Early."))
        real = getattr(ledger._database, step)
        monkeypatch.setattr(ledger._database, step, slow)
        CALLS[call](ledger)
        assert ledger.window("case").status().turns == 1 + (call == "turn")
    assert verify(location, keys=keys, key=rotated[0]).verdict == "verified"


def test_a_turn_reads_no_more_for_other_windows_while_an_anchor_is_down(tmp_path, monkeypatch):
    def down(_):
        raise OSError("no route")

    def reads(windows):
        with Ledger(tmp_path / f"{windows}.db", anchors=[down]) as ledger:
            for number in range(windows):
                window = ledger.window(f"w{number}", POLICY)
            seen, select = [], ledger._database.select
            monkeypatch.setattr(ledger._database, "select", lambda *a, **k: seen.append(a) or select(*a, **k))
            window.advance(user("More."))
            return len(seen)

    monkeypatch.setattr(checkpointer, "CHECKPOINT_EVENTS", 1)
    assert reads(3) == reads(30) > 0


def test_a_read_only_keys_folder_needs_another_anchor_and_no_more(path, keys, tmp_path, monkeypatch, caplog):
    written(path, keys=keys, turns=1)
    before, access = FolderAnchor(keys).latest(), os.access
    # No mode stops root, whom tests may run as.
    monkeypatch.setattr(os, "access", lambda name, mode: name != keys and access(name, mode))
    with Ledger(path, keys, anchors=tmp_path / "anchor") as ledger:
        ledger.window("case").advance(user("More."))
        assert ledger.checkpoint() == FolderAnchor(tmp_path / "anchor").latest()
        report = ledger.verify()
    assert (report.verdict, report.unanchored, caplog.text) == ("verified", 0, "")
    with Ledger(path, keys) as ledger, pytest.raises(AnchorError, match="read-only: name another anchor"):
        ledger.checkpoint()
    assert FolderAnchor(keys).latest() == before
