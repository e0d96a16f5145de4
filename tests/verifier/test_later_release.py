"""What a later release wrote is `incomplete`, and the same bytes without its signature are `broken`."""

import json
import os
from contextlib import contextmanager
from unittest import mock

import pytest

from provenance_es import CorruptLedgerError, Keys, LaterReleaseError, Ledger, report_page, verify
from provenance_es.domain.policy import VERSIONS
from provenance_es.domain.rules import RULES
from provenance_es.evidence.readers import READERS
from provenance_es.formats import BY_VERSION
from provenance_es.record import chain, sealed
from provenance_es.verifier.versions import ALLOWANCES
from tests.support.command import run
from tests.support.evidence import POLICY, WHY, converse, members, resigned, written, zipped
from tests.support.talk import user
from tests.support.tamper import editing


def with_later_policy(fields):
    return fields | {"policy": json.dumps(json.loads(fields.get("policy", "{}")) | {"version": 99, "novel": True})}


def without(name):
    return lambda fields: {key: value for key, value in fields.items() if key != name}


def with_field(fields):
    return fields | {"novel": 1}


# The event to change, or the stamp; the name that it takes; and what becomes of its fields.
IN_A_WINDOW = {
    "policy version": ("opened.1", None, with_later_policy),
    "drafted version": ("drafted.1", None, with_later_policy),
    "amended version": ("amended.1", None, with_later_policy),
    "message format": ("opened.1", None, lambda fields: fields | {"format": "novel"}),
    "opening event": ("opened.1", "opened.99", dict),
    "opening event with no salt": ("opened.1", "opened.99", without("salt")),
    "event name": ("turn-taken.1", "turn-taken.99", dict),
    "field": ("turn-taken.1", None, with_field),
    "inner field": ("appended.1", None, lambda fields: fields | {"text": with_field(fields["text"])}),
    "value": ("appended.1", None, lambda fields: fields | {"role": "novel"}),
    "field of a stamp": ("stamp", None, with_field),
}
IN_THE_LEDGER = {
    "ledger's opening event": ("ledger-created.1", "ledger-created.99", dict),
    "ledger's opening event with no key": ("ledger-created.1", "ledger-created.99", without("key")),
    "field of the ledger's opening event": ("ledger-created.1", None, with_field),
    "rotation": ("keys-rotated.1", "keys-rotated.99", dict),
    "retirement": ("keys-retired.1", "keys-retired.99", dict),
}
CHANGES = IN_A_WINDOW | IN_THE_LEDGER


def changed(row, target, name, change):
    lines = row.data.split(b"\n")
    place = int(target == "stamp")
    if place >= len(lines) or target not in ("stamp", row.name):
        return row
    lines[place] = json.dumps(change(json.loads(lines[place]))).encode()
    return chain.Row(row.version, name or row.name, b"\n".join(lines))


@contextmanager
def later_release(target, name, change):
    """A release that writes some events in another way, signs them as ever, and reads them back."""
    seal, parse, stamp, originals = chain.seal, chain.parse, chain.Commit.stamp, {}

    def sealing(head, version, events, at, signer):
        rows = []
        for row in seal(head, version, events, at, signer)[0]:
            new = changed(row, target, name, change)
            body, signed, line = new.data.rpartition(b"\n")
            if signed:
                signature = signer.sign(b"provenance-es commit\n" + chain.link(head, new.version, new.name, body))
                new = new._replace(data=b"%b\n%b %b" % (body, line.rpartition(b" ")[0], chain.b64(signature).encode()))
            originals[new], head = row, chain.link(head, *new)
            rows.append(new)
        return rows, head

    with (
        mock.patch.object(chain, "seal", sealing),
        mock.patch.object(chain, "parse", lambda *row: parse(*originals.get(row, row))),
        mock.patch.object(chain.Commit, "stamp", lambda c: stamp(c._replace(rows=[originals[c.rows[-1]]]))),
        mock.patch("provenance_es.store.rotation.GRACE_SECONDS", 0),
    ):
        yield


def write(path, rotate=False):
    with Ledger(path) as ledger:
        window = ledger.window("case", POLICY)
        converse(window, 1)
        window.draft(POLICY.changed(budget=700), **WHY)
        window.amend(POLICY.changed(budget=600), **WHY)
        if rotate:
            ledger.rotate(actor="ops")
        window.advance(user("Go on."))


def write_later(path, kind):
    with later_release(*CHANGES[kind]):
        write(path, rotate=kind in ("rotation", "retirement"))


def assert_incomplete(report):
    assert (report.verdict, report.findings) == ("incomplete", [])
    assert any("upgrade" in reason for reason in report.incomplete)


def flip_last_row(path, stream):
    with editing(path) as db:
        query = "SELECT rowid, state FROM stored_events WHERE originator_id = ? ORDER BY originator_version DESC"
        row, data = db.execute(query, [stream]).fetchone()
        db.execute(
            "UPDATE stored_events SET state = ? WHERE rowid = ?", [data[:3] + bytes([data[3] ^ 1]) + data[4:], row]
        )


@pytest.mark.parametrize("kind", CHANGES)
def test_a_later_release_is_incomplete_and_opening_it_says_to_upgrade(path, kind):
    write_later(path, kind)
    assert_incomplete(verify(path))
    assert_incomplete(verify(path, depth="decisions"))
    assert verify(path, depth="chain").verdict != "broken"
    assert_incomplete(report_page(path).report)
    with pytest.raises(LaterReleaseError, match="upgrade"), Ledger(path) as ledger:
        ledger.window("case").append(user("More."))


@pytest.mark.parametrize("kind", CHANGES)
def test_the_same_change_without_the_key_is_broken(path, kind):
    write(path, rotate=kind in ("rotation", "retirement"))
    with editing(path) as db:
        stream = "w/case" if kind in IN_A_WINDOW else "ledger"
        query = "SELECT rowid, originator_version, topic, state FROM stored_events WHERE originator_id = ?"
        for place, *row in db.execute(query, [stream]).fetchall():
            _, name, data = changed(chain.Row(*row), *CHANGES[kind])
            db.execute("UPDATE stored_events SET topic = ?, state = ? WHERE rowid = ?", [name, data, place])
        db.execute("DELETE FROM snapshots")
    assert verify(path).verdict == "broken"
    if kind in IN_A_WINDOW:
        with pytest.raises(CorruptLedgerError), Ledger(path) as ledger:
            ledger.window("case").append(user("More."))


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["w/case", "e/case", "ledger", "log"])
@pytest.mark.parametrize(
    "kind", ["policy version", "opening event with no salt", "ledger's opening event", "retirement"]
)
def test_damage_to_a_later_release_is_still_broken(path, kind, stream):
    write_later(path, kind)
    flip_last_row(path, stream)
    assert verify(path).verdict == "broken"


def test_a_later_window_leaves_the_others_to_be_written_and_verified(path):
    write_later(path, "policy version")
    written(path, ["other"], turns=1)
    assert verify(path, "other").verdict == "verified"
    assert_incomplete(verify(path))


def test_the_command_says_to_upgrade_and_exits_as_incomplete(path):
    write_later(path, "policy version")
    for result in (run("verify", path), run("show", path, "case")):
        assert (result.status, "upgrade" in result.out + result.err) == (3, True)


def test_evidence_that_is_packed_in_a_later_way_is_incomplete(path):
    def encrypt(cipher, place, data):
        nonce = os.urandom(12)
        return cipher._current, nonce + cipher._ciphers[cipher._current].encrypt(nonce, b"?" + data, place.encode())

    with mock.patch.object(sealed.Cipher, "encrypt", encrypt), Ledger(path) as ledger:
        ledger.window("case", POLICY).append(user("Hello."))
    assert_incomplete(verify(path))
    with pytest.raises(LaterReleaseError, match="upgrade"), Ledger(path) as ledger:
        ledger.window("case").advance(user("More."))


@pytest.mark.parametrize("change", [{"format": "provenance-es-bundle.99", "chains": 7}, {"novel": 1}])
def test_a_later_bundle_is_incomplete_only_if_it_was_signed(ledger, tmp_path, change):
    converse(ledger.window("case", POLICY), 1)
    files, signer = (
        members(ledger.export("case", tmp_path / "a.zip").path),
        Keys.load(tmp_path / "audit.db.keys").signer,
    )
    later = resigned(files, signer, lambda manifest: manifest.update(change))
    assert_incomplete(verify(zipped(tmp_path / "b.zip", later), key=ledger.key))
    # The old note, and then the new note's text over the old signature.
    text, signature = later["manifest.sig"].split(b"\n\n")[0], files["manifest.sig"].split(b"\n\n")[1]
    for note in (files["manifest.sig"], text + b"\n\n" + signature):
        assert verify(zipped(tmp_path / "b.zip", later | {"manifest.sig": note}), key=ledger.key).verdict == "broken"


def test_every_policy_version_is_in_every_table():
    assert set(VERSIONS) == set(RULES) == set(READERS) == set(BY_VERSION) == set(ALLOWANCES)
