"""The commands that select windows."""

import json
import re
import runpy
import shlex
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from provenance_es import Entry, InputError, Ledger, Policy, Proposal
from provenance_es.audit import catalogue
from provenance_es.cli import bulk
from tests.support.command import contents, run
from tests.support.editing import WHY
from tests.support.fleet import ago, chat, stored_bytes
from tests.support.postgres import as_role
from tests.support.talk import assistant, user
from tests.test_docs import code_of

BY = "--actor", "dpo", "--reason", "Asked for by Ann-4711"
ANN = "--tag", "customer=ann-4711"


@pytest.fixture
def fleet(location, keys):
    with mock.patch.object(catalogue, "SAVE_AFTER_EVENTS", 1), Ledger(location, keys) as ledger:
        for name in ("ann-1", "ann-2", "ann-3", "bob-1"):
            with ago(days=200 if name != "ann-3" else 0):
                chat(ledger, name, {"customer": f"{name[:3]}-4711", "tenant": "eu"})
        ledger.checkpoint()
        yield ledger


@pytest.fixture
def on(fleet, location, keys):
    return lambda command, *arguments: run(command, as_role(location, "eraser"), *arguments, "--keys", keys)


def ids(done):
    return [each["window"] for each in done.json["windows"]]


def erased(ledger):
    return [entry.window for entry in ledger.catalogue.search(catalogue.Selection()).entries if entry.erased]


def test_a_request_for_access_gives_that_customers_windows_and_no_other(on, fleet, tmp_path):
    bundle, page = tmp_path / "ann.zip", tmp_path / "ann.html"
    assert on("export", *ANN, "--content", "all", "--out", bundle).status == 0
    assert on("report", *ANN, "--out", page).status == 0
    assert list(run("verify", bundle, "--key", fleet.key, "--json").json["windows"]) == ["ann-1", "ann-2", "ann-3"]
    with zipfile.ZipFile(bundle) as archive:
        for text in page.read_bytes(), b"".join(map(archive.read, archive.namelist())):
            assert b"the parcel of ann-2" in text
            assert b"bob-" not in text
    assert on("export", "--tag", "customer=nobody", "--out", tmp_path / "none.zip").status == 2


def test_erasing_by_tag_goes_past_a_hold_and_leaves_no_trace(on, fleet, location, tmp_path):
    assert ids(on("hold", *ANN, "--since", "1d", *BY, "--json")) == ["ann-3"]
    done = on("erase", *ANN, *BY)
    assert (done.status, erased(fleet)) == (1, ["ann-1", "ann-2"])
    assert "'ann-3': it is under a legal hold" in done.out
    assert on("hold", "--held", "--lift", *BY[:3], "Settled").status == 0
    assert ids(on("erase", *ANN, *BY, "--json")) == ["ann-3"]
    assert ids(on("find", *ANN, "--json")) == []
    assert on("report", "--out", tmp_path / "after.html").status == 0
    everything = stored_bytes(location, tmp_path).lower()
    assert (b"ann-4711" in everything, b"parcel of ann" in everything) == (False, False)
    assert b"parcel of bob-1" in everything
    assert b"asked for by [customer]" in everything


def test_an_interrupted_erasure_is_finished_by_running_it_again(on, fleet):
    def once(writer, *arguments, erase=bulk.erase):
        if writer.id == "ann-2":
            raise KeyboardInterrupt
        erase(writer, *arguments)

    with mock.patch.object(bulk, "erase", once):
        assert on("erase", *ANN, *BY).status not in (0, None)
    assert ids(on("erase", *ANN, *BY, "--json")) == ["ann-2", "ann-3"]
    assert (on("erase", *ANN, *BY).status, fleet.verify().verdict) == (0, "verified")


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_a_dry_run_or_a_slip_changes_nothing(on, fleet, tmp_path):
    fleet.find()
    before, out = contents(tmp_path), ("--out", tmp_path / "out.zip")
    for arguments in (("erase", *BY), ("hold", *BY), ("export", *out), ("report", *out)):
        assert ids(on(*arguments, *ANN, "--dry-run", "--json")) == ["ann-1", "ann-2", "ann-3"]
    assert ids(on("expire", "--older-than", "180d", *BY, "--dry-run", "--json")) == ["ann-1", "ann-2", "bob-1"]
    slips = [[], ["--all"], ["--tag", "customer="], ["--tag", ""], ["--since", ""], ["--policy", ""], ["ann-1", *ANN]]
    for slip in [*slips, ["--since", "2001-01-01"], ["--tag", "tenant=eu"], [*ANN, "--tag", "customer=bob-4711"]]:
        assert on("erase", *slip, *BY).status == 2, slip
    for slip in ("0d", "180", "6m", "-1d", ""):
        assert on("expire", "--older-than", slip, *BY).status == 2, slip
    assert (
        on("hold", "--since", "999d", *BY).status
        == on("export", "--since", "999d", "--content", "all", *out).status
        == 2
    )
    assert {
        file: data for file, data in contents(tmp_path).items() if "-shm" not in file.name
    }.items() <= before.items()
    assert len(ids(on("erase", "--tag", "tenant=eu", "--every-window", *BY, "--json"))) == 4


def test_expiry_keeps_what_is_held_or_comes_back_to_life(on, fleet):
    def revived(writer, *arguments, erase=bulk.erase):
        if writer.id == "ann-2":
            chat(fleet, "ann-2")
        erase(writer, *arguments)

    fleet.window("bob-1").hold(**WHY)
    with mock.patch.object(bulk, "erase", revived):
        done = on("expire", "--older-than", "180d", *BY, "--json")
    assert (done.status, ids(done), done.json["held"], done.json["changed"]) == (0, ["ann-1"], ["bob-1"], ["ann-2"])
    fleet.window("bob-1").hold(False, **WHY)
    assert ids(on("expire", "--older-than", "180d", *BY, "--json")) == ["bob-1"]
    assert erased(fleet) == ["ann-1", "bob-1"]


def test_listings_open_no_window_and_agree_with_each_one(on, fleet):
    fleet.find()
    with mock.patch("provenance_es.writer.aggregate.Aggregate.refresh", side_effect=AssertionError):
        listed = on("show", "--json").json["windows"]
        assert on("escalations", "--json").json == {"escalations": []}
    for facts in listed:
        assert facts.items() <= on("show", facts["window"], "--json").json.items()
    assert len(listed) == 4


def follow_page(name):
    page = Path(__file__).parents[2] / "docs" / name
    Path("page.py").write_text(code_of(page))
    runpy.run_path("page.py")
    lines = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)).splitlines()
    for program, *arguments in map(shlex.split, lines):
        if program == "echo":
            Path(arguments[2]).write_text(arguments[0])
        else:
            done = run(*arguments)
            assert (program, done.status) == ("provenance-es", 0), done


def test_the_commands_for_many_windows_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow_page("fleet.md")


def test_the_manual_answers_a_subjects_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow_page("requests.md")
    with Ledger("audit.db") as ledger, zipfile.ZipFile("c-4711.zip") as bundle:
        assert (erased(ledger), ledger.find(held=True)) == (["chat-0", "chat-1"], ["chat-2"])
        assert len(json.loads(bundle.read("manifest.json"))["chains"]) == 3


def test_no_reason_that_outlives_a_tag_keeps_its_value(on, fleet, location, tmp_path):
    assert on("hold", "ann-1", *BY).status == 0
    fleet.window("ann-1").hold(False, actor="legal", reason="Settled with ann-4711 under EU law")
    assert on("erase", "ann-2", "--all", *BY).status == 0
    assert ids(on("expire", "--older-than", "100d", *ANN, *BY, "--json")) == ["ann-1"]
    fleet.erase("ann-3", 0, actor="dpo", reason="ann-4711 asked")
    assert ids(on("erase", "--tag", "tenant=eu", "--since", "1d", *BY, "--json")) == ["ann-3"]
    assert on("report", "--out", tmp_path / "after.html").status == 0
    everything = stored_bytes(location, tmp_path)
    assert b"ann-4711" not in everything.lower()
    assert b"Settled with [customer] under EU law" in everything
    assert fleet.verify().verdict == "verified"


@pytest.mark.parametrize("content", [False, True, [False]])
def test_true_and_false_are_no_message_to_export(fleet, tmp_path, content):
    with pytest.raises(InputError, match="content must be"):
        fleet.export("ann-1", tmp_path / "out.zip", content=content)
    assert not (tmp_path / "out.zip").exists()


def test_a_mistyped_window_is_answered_with_those_that_exist(on, tmp_path):
    for command in ("erase", "ann", "--all", *BY), ("hold", "ann", *BY), ("export", "ann", "--out", tmp_path / "a.zip"):
        assert "the ledger has 'ann-1'" in on(*command, "--json").json["message"]


def test_recover_goes_on_after_every_anchor_was_emptied(tmp_path):
    with Ledger(path := tmp_path / "audit.db") as ledger:
        chat(ledger, "ann-1", {})
    for file in (tmp_path / "audit.db.keys").glob("checkpoint-*"):
        file.unlink()
    done = run("recover", path, *BY)
    assert (done.status, "no anchor held a checkpoint" in done.out) == (0, True)
    assert run("verify", path).status == 0


def test_a_window_whose_tags_are_missing_can_be_held(tmp_path):
    with Ledger(path := tmp_path / "audit.db") as ledger:
        chat(ledger, "ann-1", {"customer": "ann-4711"})
    with closing(sqlite3.connect(path)) as database, database:
        tags = "SELECT id, 1 FROM streams WHERE name = 'e/ann-1'"
        database.execute(f"DELETE FROM entries WHERE (stream, version) = ({tags})")
    assert run("find", path, *ANN).status == 1
    assert run("hold", path, "ann-1", *BY).status == 0


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_erased_windows_do_not_let_a_selector_take_all_the_rest(on, fleet, tmp_path):
    fleet.erase("bob-1", **WHY)
    pinned = "--policy", fleet.window("ann-1").policy.hash
    fleet.erase(fleet.window("other", Policy(budget=777)).id, **WHY)
    text = "--content", "all", "--out", tmp_path / "out.zip"
    for slip in (["erase", "--tag", "tenant=eu", *BY], ["hold", *pinned, *BY], ["export", *pinned, *text]):
        done = on(*slip)
        assert done.status == 2 and "every window that is not erased (3)" in done.err, slip
    chat(fleet, "cat-1", {"tenant": "us"})
    assert ids(on("erase", "--tag", "tenant=eu", *BY, "--json")) == ["ann-1", "ann-2", "ann-3"]


def test_the_copy_for_a_subject_holds_the_conversation_and_nothing_written_about_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Ledger("audit.db") as ledger:
        window = ledger.window("w", Policy(budget=8000), tags={"customer": "c-4711", "risk": "fraud"})
        window.advance(Entry(user("Where is my parcel?"), attachment={"flag": "fraud"}), user("Hello?"), system="Help.")
        why = {"actor": "legal", "reason": "Suspected fraud"}
        ledger.erase("w", 1, **why)
        window.hold(**why)
        window.justify("It is fraud.", [0])
        window.recall("fraud")
        window.propose(Proposal(policy_hash=window.policy.hash, turn=0, drop=[0], reason="fraud"))
        window.draft(window.policy.changed(instructions="Look for fraud."), reason="fraud")
        window.amend(window.policy.changed(budget=9000), **why)
    page = (Path(__file__).parents[2] / "docs" / "requests.md").read_text()
    for line in page.partition("## Export\n\n```sh\n")[2].partition("```")[0].splitlines():
        assert run(*shlex.split(line)[1:]).status == 0
    with zipfile.ZipFile("c-4711.zip") as bundle:
        handed_over = [Path("c-4711.html").read_bytes(), b"".join(map(bundle.read, bundle.namelist()))]
    for data in handed_over:
        assert b"Where is my parcel?" in data and b"Help." in data and b"fraud" not in data


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_a_selector_that_matches_nothing_fails_a_hold_but_not_an_erasure_which_may_be_a_second_run(on):
    for command in (["hold"], ["hold", "--lift"]):
        done = on(*command, "--tag", "customer=ann-471", *BY)
        assert done.status == 2 and "no window matches" in done.err
    for command in (["erase", "--tag", "customer=ann-471"], ["expire", "--older-than", "999d"]):
        done = on(*command, *BY)
        assert done.status == 0 and "No window matches" in done.out


def test_the_name_in_a_gateways_id_serves_to_read_if_one_window_has_it(ledger, path, tmp_path):
    for name in ("review@12ab", "chat@12ab", "chat@34cd"):
        chat(ledger, name, {})
    for command, *rest in (["show"], ["explain", 0], ["order"], ["report", "--out", tmp_path / "page.html"]):
        assert run(command, path, "review", *rest).status == 0
        assert "one of 'chat@12ab', 'chat@34cd'" in run(command, path, "chat", *rest).err
    assert "give the whole id of 'review@12ab'" in run("erase", path, "review", "--all", *BY).err


def test_what_was_erased_is_shown_as_erased(ledger, path):
    ledger.window("w", Policy(budget=900)).advance(user("Never call me."), assistant("No."), user("Thanks."))
    ledger.erase("w", 1, **WHY)
    assert re.search("erased +message 1\n", run("show", path, "w").out)
    assert "[-] (erased)\n    [message 1 erased]" in run("show", path, "w", "--turn", -1).out
    ledger.erase("w", **WHY)
    assert "(openai-chat, erased)" in run("show", path, "w").out and run("show", path).out.endswith("erased\n")
    assert "Text was erased, including 2 protected messages that a view still held." in run("verify", path).out


def test_a_budget_or_a_bundle_in_the_wrong_place_is_told_where_it_goes(ledger, tmp_path):
    with pytest.raises(InputError, match=r"Policy\(budget=8000\)"):
        ledger.window("w", budget=8000)
    chat(ledger, "w", {})
    assert "use `verify` or `report`" in run("show", ledger.export("w", tmp_path / "w.zip").path).err
