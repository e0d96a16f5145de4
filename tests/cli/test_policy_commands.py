"""The commands `policy` and `escalations`."""

import os
import subprocess
import sys
import tomllib

import pytest

from provenance_es import Ledger, Policy, Proposal
from tests.support.command import run, saved
from tests.support.talk import assistant, filler, text_of, user

POLICY = Policy(budget=2000)
BY = ("--actor", "operator", "--reason", "The case has grown.")


def open_window(path, policy=POLICY, **plugins):
    with Ledger(path, **plugins) as ledger:
        ledger.window("case", policy).advance(user("Find the fault."), assistant(filler(1, 400)), user("And then?"))


def test_what_show_prints_is_a_policy_file_with_the_same_hash(path, tmp_path):
    odd = 'Say "no"\\ to\n\ttabs, \x7f, \u2028, \U000e0001 and 日本語 😀'
    policy = Policy(budget=2000, instructions=odd, horizon=(odd,), costs={"tools": {"web.search": 5, odd: 7}})
    open_window(path)
    with Ledger(path) as ledger:
        ledger.window("case").amend(policy, actor="operator", reason="One\nbudget = 1")
    file = tmp_path / "shown.toml"
    file.write_text(run("policy", "show", path, "case").out)
    assert Policy.load(file).hash == policy.hash
    assert tomllib.loads(run("policy", "show", file).out) == tomllib.loads(file.read_text())
    command = [sys.executable, "-m", "provenance_es", "policy", "show", file]
    file.write_bytes(subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "cp1252"}))
    assert Policy.load(file).hash == policy.hash


def test_diff_gives_each_field_that_differs(path, tmp_path):
    open_window(path)
    old, new = saved(tmp_path / "old.json", {"budget": 2000}), tmp_path / "new.toml"
    new.write_text("budget = 3000\n[shares]\nnegative = 0.0")
    changes = [
        {"field": "budget", "old": 2000, "new": 3000},
        {"field": "shares.negative", "old": POLICY.shares.negative, "new": 0},
    ]
    assert run("policy", "diff", old, new, "--json").json["changes"] == changes
    assert run("policy", "diff", new, "--ledger", path, "--window", "case", "--json").json["changes"] == changes
    assert "2000 -> 3000" in run("policy", "diff", old, new).out
    assert run("policy", "diff", old, old).out == "The policies are the same.\n"
    assert run("policy", "diff", old).status == run("policy", "diff", old, "--ledger", path).status == 2


@pytest.mark.parametrize(
    ("fields", "alone", "against", "said"),
    [
        ({"budget": 2000, "floor": 0}, 0, 0, "is pinned to it"),
        ({"budget": 2001}, 0, 1, "budget  2001 -> 2000"),
        ({"budget": 2000, "shares": {"negativ": 0}}, 2, 2, "shares.negativ: unknown key"),
    ],
)
def test_check_tells_a_bad_file_from_drift(fields, alone, against, said, path, tmp_path):
    open_window(path)
    file = saved(tmp_path / "policy.json", fields)
    done = run("policy", "check", file, "--ledger", path, "--window", "case")
    assert (run("policy", "check", file).status, done.status) == (alone, against)
    assert said in done.out + done.err


def test_the_schema_has_every_field_and_allows_no_other():
    schema = run("policy", "schema").json
    assert schema["properties"].keys() == Policy.model_fields.keys()
    assert (schema["required"], schema["additionalProperties"]) == (["budget"], False)


def test_an_amendment_is_recorded_with_its_author_reason_and_changes(path, tmp_path):
    open_window(path)
    file = saved(tmp_path / "policy.json", {"budget": 3000})
    done = run("policy", "amend", path, "case", "--policy", file, "--cite", 1, *BY)
    assert done.status == 0 and "asserted, not authenticated" in done.out
    first, second = run("policy", "show", path, "case", "--json").json["lineage"]
    assert (first["hash"], second["hash"]) == (POLICY.hash, Policy(budget=3000).hash)
    assert (second["actor"], second["reason"]) == BY[1::2]
    assert second["changes"] == [{"field": "budget", "old": 2000, "new": 3000}]
    assert run("explain", path, "case", 1, "--json").json["label"] == "load-bearing"
    assert run("verify", path).status == 0


def test_a_draft_waits_for_the_signature_of_a_named_approver(path, tmp_path):
    key, stranger = tmp_path / "approver.key", tmp_path / "stranger.key"
    public = run("policy", "keygen", "compliance", "--out", key).out.strip()
    run("policy", "keygen", "compliance", "--out", stranger)
    policy = Policy(budget=2000, approvers=(public,))
    open_window(path, policy)
    with Ledger(path) as ledger:
        number = ledger.window("case").draft(policy.changed(budget=900), reason="Less is enough.", actor="model")
    shown = run("policy", "show", path, "case").out
    assert f"draft {number}" in shown and "2000 -> 900" in shown and "Less is enough." in shown
    approve = ("policy", "approve", path, "case", number, *BY)
    assert run(*approve).status == run(*approve, "--approver", stranger).status == 1
    assert run(*approve, "--approver", path).status == 2
    assert run("policy", "show", path, "case", "--json").json["hash"] == policy.hash
    assert run(*approve, "--approver", key, "--json").json["approver"] == public
    after = run("policy", "show", path, "case", "--json").json
    assert (after["policy"]["budget"], after["drafts"]) == (900, [])
    assert run("verify", path).status == 0


def test_a_private_key_is_for_its_owner_alone_and_is_never_overwritten(tmp_path):
    file = tmp_path / "approver.key"
    done = run("policy", "keygen", "compliance", "--out", file, "--json")
    private = file.read_text()
    assert file.stat().st_mode & 0o077 == 0 and private.strip()[-44:] not in done.out
    assert run("policy", "keygen", "compliance", "--out", file).status == 2
    assert file.read_text() == private


@pytest.mark.parametrize("answer", ["--approve", "--dismiss"])
def test_an_escalation_is_listed_until_it_is_answered(answer, path):
    open_window(path)
    with Ledger(path) as ledger:
        window = ledger.window("case")
        window.justify("Look at the disk.", [1])
        proposal = Proposal(policy_hash=POLICY.hash, turn=0, summarise=[1], summary="Nothing.", reason="It is long.")
        number = window.propose(proposal, actor="model").escalation
    (entry,) = run("escalations", path, "--json").json["escalations"]
    assert (entry["escalation"], entry["actor"], entry["subjects"]) == (number, "model", {"load-bearing": [1]})
    assert (
        'it would summarise: 1\n  its reason: "It is long."\n  its summary: "Nothing."' in run("escalations", path).out
    )
    assert run("escalations", path, "case", answer, number, *BY).status == 0
    assert run("escalations", path, "case").out == "None is open.\n"
    with Ledger(path) as ledger:
        assert (filler(1, 400) in text_of(ledger.window("case").advance())) == (answer == "--dismiss")
    assert run("verify", path).status == 0


def test_a_person_can_answer_for_a_window_whose_summariser_only_the_agent_has(path, tmp_path):
    plugins = {"summarisers": {"mine": lambda instructions, text: "Nothing."}}
    policy = Policy(budget=2000, summaries={"summariser": "mine"})
    open_window(path, policy, **plugins)
    with Ledger(path, **plugins) as ledger:
        number = ledger.window("case").propose(Proposal(policy_hash=policy.hash, turn=0, drop=[0])).escalation
    assert run("escalations", path, "case", "--approve", number, *BY).status == 0
    file = saved(tmp_path / "policy.json", {"budget": 3000, "summaries": {"summariser": "mine"}})
    assert run("policy", "amend", path, "case", "--policy", file, *BY).status == 0
