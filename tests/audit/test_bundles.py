"""Bundles: what they hold, what they keep back, and that no change to one passes."""

import csv
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import provenance_es
from provenance_es import (
    Claim,
    CorruptLedgerError,
    ErasedError,
    InputError,
    Keys,
    Ledger,
    NotFoundError,
    Policy,
    RefusedError,
    limits,
    verify,
)
from provenance_es.domain.events import TurnTaken
from provenance_es.domain.history import unspan
from provenance_es.writer.idempotency import Call
from tests.support.command import run
from tests.support.editing import note, opened, propose
from tests.support.evidence import POLICY, SECRET, WHY, converse, members, resigned, written, zipped
from tests.support.shared import DATA, needs_data, transcript
from tests.support.talk import filler, play, user
from tests.support.tamper import editing


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A ledger of two windows, with a bundle of one for each kind of content."""
    folder = tmp_path_factory.mktemp("bundles")
    key = written(folder / "audit.db", ["case", "zebra-co"])
    with Ledger(folder / "audit.db") as ledger:
        for name, content in (("none", "none"), ("all", "all"), ("some", [0])):
            ledger.export("case", folder / f"{name}.zip", content=content)
    return folder, key, Keys.load(folder / "audit.db.keys").signer


@needs_data
@pytest.mark.parametrize("name", ["anthropic/coding-09.json", "openai-chat/airline-01.json"])
def test_a_real_conversation_verifies_elsewhere_with_only_the_public_key(name, tmp_path):
    form, messages = transcript(DATA / "transcripts" / name)
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    elsewhere.mkdir()
    with Ledger(home / "audit.db") as ledger:
        window, key = ledger.window("w", Policy(budget=4000), form), ledger.key
        play(window, messages)
        assert window.status().prunes
        for content in ("none", "all"):
            ledger.export("w", elsewhere / f"{content}.zip", content=content)
    shutil.rmtree(home)
    environment = {"PYTHONPATH": str(Path(provenance_es.__file__).parents[1])}
    for content, depth in (("none", "decisions"), ("all", "evidence")):
        command = [sys.executable, "-m", "provenance_es", "verify", f"{content}.zip", "--key", key, "--json"]
        done = subprocess.run(command, cwd=elsewhere, env=environment, capture_output=True, check=True)
        report = json.loads(done.stdout)
        assert (report["verdict"], report["depth"], report["unanchored"]) == ("verified", depth, 0)
        assert report["decisions"] > 5
    assert sorted(os.listdir(elsewhere)) == ["all.zip", "none.zip"]


def test_a_bundle_never_vouches_for_itself(made, tmp_path):
    folder, key, _ = made
    copy = shutil.copy(folder / "all.zip", tmp_path)
    shutil.copytree(folder / "audit.db.keys", f"{copy}.keys")
    report = verify(copy)
    assert report.verdict == "incomplete"
    assert key in report.incomplete[0]
    assert verify(copy, key=Keys.generate().signer.key).verdict == "incomplete"
    assert verify(copy, keys=folder / "audit.db.keys").verdict == "verified"


@pytest.mark.parametrize("content", ["none", "some"])
def test_a_bundle_without_all_its_text_says_that_scores_were_not_checked(made, content):
    folder, key, _ = made
    report = verify(folder / f"{content}.zip", key=key)
    assert (report.verdict, report.depth) == ("verified", "decisions")
    assert any("forged scores" in note for note in report.notes)
    assert verify(folder / f"{content}.zip", key=key, depth="evidence").verdict == "incomplete"


def test_text_travels_only_on_request_and_the_manifest_lists_the_rest(made):
    held = {name: members(made[0] / f"{name}.zip") for name in ("none", "some", "all")}

    def holders(name, text):
        return {member for member, data in held[name].items() if text.encode() in data}

    def withheld(name):
        return unspan(json.loads(held[name]["manifest.json"])["chains"][1]["withheld"])

    assert not holders("none", "XK4471902") | holders("none", "Settle") | holders("some", "XK4471902")
    assert holders("all", SECRET) == holders("some", "Settle the claim.") == {"windows/1/evidence.tsv", "report.html"}
    everything = list(range(held["all"]["windows/1/evidence.tsv"].count(b"\n")))
    assert (withheld("none"), withheld("some"), withheld("all")) == (everything, everything[1:], [])


def test_a_bundle_tells_nothing_of_other_windows(made):
    with Ledger(made[0] / "audit.db", read_only=True) as ledger:
        salt = ledger.window("zebra-co").records()[0].event.salt
    everything = b"".join(members(made[0] / "all.zip").values())
    assert b"zebra-co" not in everything
    assert salt.encode() not in everything


def test_no_altered_added_or_removed_member_verifies(made, tmp_path):
    folder, key, _ = made
    files = members(folder / "all.zip")
    assert verify(zipped(tmp_path / "b.zip", files), key=key).verdict == "verified"
    changes = [{**files, name: b""} for name in ("extra.txt", "../extra", "windows/2/events.tsv", "empty/")]
    for name, data in files.items():
        changes.append({other: files[other] for other in files if other != name})
        changes += [{**files, name: data + b"\n"}, {**files, name: data[:-1]}]
        for at in (0, len(data) // 2, len(data) - 4):
            changes.append({**files, name: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]})
    for changed in changes:
        assert verify(zipped(tmp_path / "b.zip", changed), key=key).verdict != "verified"


def test_a_member_cannot_hide_behind_another_of_its_name(made, tmp_path):
    copy = shutil.copy(made[0] / "none.zip", tmp_path)
    with zipfile.ZipFile(copy, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("decisions.csv", archive.read("decisions.csv"))
    assert "more than once" in verify(copy, key=made[1]).findings[0].message


def test_signing_again_under_another_key_never_verifies(made, tmp_path):
    folder, key, _ = made
    forger = Keys.generate().signer
    forged = zipped(tmp_path / "b.zip", resigned({**members(folder / "all.zip"), "decisions.csv": b""}, forger))
    assert verify(forged, key=key).verdict == "incomplete"
    assert verify(forged, key=forger.key).verdict == "incomplete"


@pytest.mark.parametrize(
    ("content", "member", "edit", "kind"),
    [
        ("some", "windows/1/evidence.tsv", lambda data: data.replace(b"Settle", b"Reject"), "evidence"),
        ("all", "windows/1/evidence.tsv", lambda data: data.replace(b"Settle", b"Reject"), "evidence"),
        ("all", "windows/1/evidence.tsv", lambda data: data.split(b"\n", 1)[1], "evidence"),
        ("none", "windows/1/events.tsv", lambda data: data[: data.rindex(b"\n", 0, -1) + 1], "truncated"),
    ],
)
def test_the_manifests_signer_cannot_change_text_or_cut_events(made, tmp_path, content, member, edit, kind):
    folder, key, signer = made
    files = members(folder / f"{content}.zip")
    assert verify(zipped(tmp_path / "b.zip", resigned(files, signer)), key=key).verdict == "verified"
    forged = zipped(tmp_path / "b.zip", resigned({**files, member: edit(files[member])}, signer))
    assert [finding.kind for finding in verify(forged, key=key).findings] == [kind]


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda manifest: manifest["chains"][1]["leaves"][0].update(index=0), "broken"),
        (lambda manifest: manifest["chains"][1].update(window="zebra-co"), "broken"),
        (lambda manifest: manifest["chains"][1].update(version=1), "broken"),
        (lambda manifest: manifest.update(content="all"), "broken"),
        (lambda manifest: manifest["chains"].pop(), "incomplete"),
        (lambda manifest: manifest.update(format="provenance-es-bundle.2"), "incomplete"),
    ],
)
def test_a_signed_manifest_is_still_checked_against_the_record(made, tmp_path, change, verdict):
    folder, key, signer = made
    forged = zipped(tmp_path / "b.zip", resigned(members(folder / "none.zip"), signer, change))
    assert verify(forged, key=key).verdict == verdict


def test_a_bundle_that_was_unzipped_and_zipped_again_verifies(made, tmp_path):
    folder, key, _ = made
    shutil.unpack_archive(folder / "all.zip", tmp_path / "case file")
    flat = shutil.make_archive(tmp_path / "flat", "zip", tmp_path / "case file")
    nested = shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "case file")
    files = members(folder / "all.zip")
    windows = zipped(tmp_path / "w.bin", {name.replace("/", "\\"): files[name] for name in sorted(files)})
    assert [verify(each, key=key).verdict for each in (flat, nested, windows)] == ["verified"] * 3
    (tmp_path / "case file" / ".DS_Store").touch()
    littered = shutil.make_archive(tmp_path / "littered", "zip", tmp_path, "case file")
    assert "'.DS_Store'" in verify(littered, key=key).findings[0].message


def test_a_bundle_past_a_limit_is_refused_before_it_is_read(made, tmp_path, monkeypatch):
    folder, key, _ = made
    files = members(folder / "none.zip")
    monkeypatch.setattr(limits, "BUNDLE_BYTES", 2**22)
    monkeypatch.setattr(limits, "BUNDLE_INDEX_BYTES", 2**20)
    for more, method, why in (
        ({"zeros": bytes(2**22)}, zipfile.ZIP_DEFLATED, "past the limit"),
        ({f"{n:01000}": b"" for n in range(1100)}, zipfile.ZIP_STORED, "index"),
        ({"manifest.json": b" " * (2**20 + 1)}, zipfile.ZIP_DEFLATED, "past its limit"),
        ({}, zipfile.ZIP_BZIP2, "deflate"),
    ):
        with pytest.raises(InputError, match=why):
            verify(zipped(tmp_path / "b.zip", files | more, method), key=key)
    monkeypatch.setattr(limits, "BUNDLE_BYTES", 1000)
    with Ledger(folder / "audit.db") as ledger, pytest.raises(InputError, match="past the limit"):
        ledger.export("case", tmp_path / "large.zip")
    assert os.listdir(tmp_path) == ["b.zip"]


def test_a_download_that_was_cut_short_says_so(made, tmp_path):
    (tmp_path / "b.zip").write_bytes((made[0] / "all.zip").read_bytes()[:-100])
    result = run("verify", tmp_path / "b.zip", "--key", made[1])
    assert (result.status, "cut short" in result.err) == (2, True)


def test_a_bundle_proves_that_it_extends_a_checkpoint_that_the_reader_holds(ledger, tmp_path):
    window = ledger.window("case", POLICY)
    converse(window, 2)
    held = ledger.checkpoint()
    converse(window, 2, 2)
    plain = ledger.export("case", tmp_path / "plain.zip").path
    assert "--checkpoint" in verify(plain, key=ledger.key, checkpoint=held).incomplete[0]
    proved = ledger.export("case", tmp_path / "proved.zip", checkpoint=held).path
    report = verify(proved, key=ledger.key, checkpoint=held)
    assert (report.verdict, len(report.checkpoints)) == ("verified", 2)
    other = type(held).sign(held.origin, held.size, bytes(32), [ledger._keys.signer])
    assert verify(proved, key=ledger.key, checkpoint=other).verdict == "broken"


def test_several_windows_verify_together_apart_and_in_processes(made, tmp_path):
    folder, key, _ = made
    result = run("export", folder / "audit.db", "case", "zebra-co", "--out", tmp_path / "b.zip", "--content", "all")
    assert result.status == 0
    assert key in result.out
    together = verify(tmp_path / "b.zip", key=key, jobs=2, policy=POLICY)
    assert (together.verdict, list(together.windows)) == ("verified", ["case", "zebra-co"])
    assert list(verify(tmp_path / "b.zip", "zebra-co", key=key).windows) == ["zebra-co"]
    assert verify(tmp_path / "b.zip", key=key, policy=Policy(budget=501)).findings[0].kind == "policy-drift"
    with pytest.raises(NotFoundError):
        verify(tmp_path / "b.zip", "other", key=key)


def test_an_erased_window_exports_and_says_what_was_not_recomputed(location, tmp_path):
    with Ledger(location, tmp_path / "keys") as ledger:
        converse(ledger.window("case", POLICY))
        ledger.erase("case", 1, **WHY)
        bundle = ledger.export("case", tmp_path / "b.zip", content="all")
        with pytest.raises(ErasedError):
            ledger.export("case", tmp_path / "b.zip", content=[1])
        report = verify(bundle.path, key=ledger.key)
    assert (report.verdict, report.depth, bool(report.not_recomputed)) == ("verified", "evidence", True)
    assert b"XK4471902" not in b"".join(members(bundle.path).values())


def test_a_reader_exports_what_is_not_checkpointed_yet_and_says_so(ledger, path, tmp_path):
    ledger.window("case", POLICY).append(user("One."))
    with Ledger(path, read_only=True) as reader:
        reader.export("case", tmp_path / "b.zip")
    report = verify(tmp_path / "b.zip", key=ledger.key)
    assert (report.verdict, report.unanchored) == ("verified", ledger.window("case").status().events)


def test_export_never_signs_a_broken_record(path, tmp_path):
    written(path)
    with editing(path) as db:
        db.execute("DELETE FROM stored_events WHERE originator_id = 'e/case' AND originator_version = 2")
    with Ledger(path) as ledger, pytest.raises(RefusedError, match="evidence 1 is missing"):
        ledger.export("case", tmp_path / "b.zip", content="all")
    with editing(path) as db:
        db.execute("DELETE FROM stored_events WHERE originator_id = 'log' AND originator_version = 1")
    with Ledger(path) as ledger, pytest.raises(CorruptLedgerError):
        ledger.export("case", tmp_path / "b.zip")
    assert not list(tmp_path.glob("*.zip")) + list(tmp_path.glob(".new*"))


def test_a_wrong_decision_is_exported_for_the_reader_to_find(ledger, tmp_path):
    window = ledger.window("case", POLICY)
    converse(window, 1)
    false_turn = TurnTaken(turn=1, tokens=1, view="")
    window.writer.write(Call((TurnTaken,), None), lambda aggregate: [false_turn])
    bundle = ledger.export("case", tmp_path / "b.zip", content="all")
    assert [finding.kind for finding in verify(bundle.path, key=ledger.key).findings] == ["decision"]


def test_export_refuses_what_it_cannot_do_and_overwrites_no_ledger(made, tmp_path):
    ledger, out = made[0] / "audit.db", ("--out", tmp_path / "b.zip")
    for arguments in (
        (ledger, "case", "--out", ledger),
        (ledger, "case", "--out", tmp_path / "no" / "b.zip"),
        (ledger, "csae", *out),
        (tmp_path / "typo.db", "case", *out),
        (ledger, "case", *out, "--content", "some"),
        (ledger, "case", *out, "--message", "999"),
        (ledger, "case", "zebra-co", *out, "--message", "0"),
    ):
        assert run("export", *arguments).status == 2
    assert not os.listdir(tmp_path)
    assert verify(ledger).verdict == "verified"


def table(bundle, **dialect):
    return list(csv.DictReader(io.StringIO(members(bundle)["decisions.csv"].decode("utf-8-sig")), **dialect))


def test_the_table_has_every_turn_and_prune_under_a_policy_that_is_in_the_bundle(made):
    rows, files = table(made[0] / "none.zip"), members(made[0] / "none.zip")
    with Ledger(made[0] / "audit.db", read_only=True) as ledger:
        window = ledger.window("case")
        views = [(str(turn), str(window.view(turn).tokens)) for turn in range(6)]
        removed = [key for record in window.records() for key, _ in getattr(record.event, "removed", ())]
    assert [(row["turn"], row["tokens"]) for row in rows if row["decision"] == "turn-taken"] == views
    listed = [int(n) for row in rows if row["decision"] == "pruned" for n in row["messages"].split()]
    assert sorted(listed) == sorted(removed) != []
    assert {row["policy"] for row in rows} == {POLICY.hash}
    assert hashlib.sha256(files[f"policies/{POLICY.hash}.json"]).hexdigest() == POLICY.hash


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1+1", "＝1+1", "a;=1+1", 'a;"=1+1'])
def test_a_formula_in_the_table_stays_text(ledger, tmp_path, formula):
    ledger.window(formula, POLICY, actor=formula)
    bundle = ledger.export(formula, tmp_path / "b.zip").path
    (row,) = table(bundle)
    assert row["window"].replace("'", "") == row["actor"].replace("'", "") == formula
    (split,) = table(bundle, delimiter=";", fieldnames=[])[1:]
    assert not [cell for cell in (*row.values(), *split[None]) if cell.lstrip(' "').startswith(tuple("=+-@＝"))]


def test_the_table_lists_only_messages_as_messages_and_the_verdict_each_windows_end(ledger, tmp_path):
    edited, observed = opened(ledger, note(1), note(2)), ledger.window("seen", POLICY)
    propose(edited, summarise=[2], summary=[Claim("We chose it.", decision=True)])
    observed.observe([user("Settle the claim."), note(1)], system="Be brief.")
    observed.observe([user(filler(1, 4000)), note(1)], system="")
    bundle = ledger.export(["w", "seen"], tmp_path / "b.zip")
    rows = {row["cause"]: row["messages"] for row in table(bundle.path)}
    expected = {"guard": "", "lost-pin": "policy", "lost-user-words": "0", "uncited-text": "", "over-budget": ""}
    assert rows.items() >= expected.items()
    verdict = run("verify", bundle.path, "--key", ledger.key).out
    assert all(f"version {version} of {window!r}" in verdict for window, version in bundle.windows.items())
