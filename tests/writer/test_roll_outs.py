"""One authorisation amends every window of a policy, and replay holds each amendment to it."""

from unittest import mock

import pytest

from provenance_es import InvalidPolicyError, Ledger, LocalSigner, Policy, PolicyDriftError, verify
from provenance_es.audit import verify as verifying
from provenance_es.record.succession import RolledOut
from provenance_es.writer import roll_outs
from tests.support.command import run
from tests.support.editing import WHY
from tests.support.fleet import chat
from tests.support.postgres import as_role

A, B, C = (Policy(budget=budget) for budget in (2000, 3000, 4000))
BOSS, OTHER = LocalSigner("boss"), LocalSigner("other")
SIGNED = A.changed(approvers=[str(BOSS.key)])


def budgets(window):
    return [policy.budget for policy in window.lineage()]


def verdicts(ledger, folder):
    """The kinds of finding in the ledger, which a bundle of it must give too."""
    bundle = ledger.export(ledger.windows(), folder / "bundle.zip")
    reports = ledger.verify(), verify(bundle.path, key=ledger.key)
    assert [report.incomplete for report in reports] == [[], []]
    ours, theirs = ([finding.kind for finding in report.findings] for report in reports)
    assert ours == theirs
    return ours


def test_a_window_is_amended_once_when_it_is_next_opened_with_the_new_policy(location, keys, tmp_path):
    with Ledger(location, keys) as ledger, Ledger(as_role(location, "writer"), keys) as server:
        window, _ = chat(server, "w", policy=A), chat(server, "other", policy=C)
        with pytest.raises(PolicyDriftError):
            server.window("w", B)
        assert ledger.roll_out(A, B, **WHY) == ledger.roll_out(A, B, **WHY)
        assert budgets(chat(server, "w", policy=A)) == [2000]
        with Ledger(location, keys, read_only=True) as reader:
            assert budgets(reader.window("w", B)) == [2000]
        for each, policy in ((server, B), (ledger, B), (server, A), (server, B)):
            assert budgets(chat(each, "w", policy=policy)) == [2000, 3000]
        assert {record.actor for record in window.records() if record.event.name == "amended.1"} == {WHY["actor"]}
        for name, policy in (("w", C), ("other", B)):
            with pytest.raises(PolicyDriftError):
                server.window(name, policy)
        assert verdicts(ledger, tmp_path) == []


def test_missed_roll_outs_are_taken_together_and_a_reversed_one_is_withdrawn(ledger, tmp_path):
    for name in ("slept", "followed", "spared"):
        chat(ledger, name, policy=A)
    ledger.roll_out(A, B, **WHY), ledger.window("followed", B)
    ledger.roll_out(B, C, **WHY)
    assert budgets(ledger.window("slept", C)) == [2000, 4000]
    ledger.roll_out(B, A, **WHY)
    assert budgets(ledger.window("followed", A)) == budgets(ledger.window("followed", B)) == [2000, 3000, 2000]
    with pytest.raises(PolicyDriftError):
        ledger.window("spared", B)
    assert verdicts(ledger, tmp_path) == []


def test_a_window_changes_version_only_for_a_policy_that_names_one(ledger, tmp_path):
    chat(ledger, "one", policy=A.under(1)), chat(ledger, "two", policy=A)
    ledger.roll_out(A, B, **WHY)
    assert [chat(ledger, name, policy=B).policy.version for name in ("one", "two")] == [1, 2]
    ledger.roll_out(B, B.under(2), **WHY)
    assert chat(ledger, "one", policy=B).policy == B.under(2)
    for old, new in ((B, B), (B.under(2), B.under(1))):
        with pytest.raises(InvalidPolicyError):
            ledger.roll_out(old, new, **WHY)
    assert verdicts(ledger, tmp_path) == []


def test_a_policy_with_approvers_needs_one_signature(ledger, path, tmp_path):
    chat(ledger, "w", policy=SIGNED)
    for name, text in (("old", SIGNED.canonical()), ("new", B.canonical()), ("boss", BOSS.export())):
        (tmp_path / name).write_text(text)
    command = "policy", "roll-out", path, tmp_path / "old", tmp_path / "new", "--actor=ops", "--reason=More room"
    with pytest.raises(PolicyDriftError):
        ledger.roll_out(SIGNED, B, approver=OTHER, **WHY)
    assert (run(*command).status, run(*command, "--approver", tmp_path / "boss").status) == (1, 0)
    assert budgets(chat(ledger, "w", policy=B)) == [2000, 3000]
    assert verdicts(ledger, tmp_path) == []


@pytest.mark.parametrize(
    "lie", ["no roll-out", "another policy", "unsigned", "a stranger's", "a signature used before"]
)
def test_replay_finds_an_amendment_that_was_not_authorised(ledger, tmp_path, lie):
    chat(ledger, "w", policy=SIGNED)
    keyring, target = ledger.catalogue.store.keyring, C if lie == "another policy" else B
    number = ledger.roll_out(SIGNED, B, approver=BOSS, **WHY)
    stamp, honest = keyring.succession.roll_outs[number]
    if lie == "no roll-out":
        keyring.succession.roll_outs[number := number + 1] = stamp, honest
    elif lie == "a stranger's":
        with mock.patch.object(roll_outs, "key_of_approver", return_value=str(BOSS.key)):
            ledger.roll_out(B, C, **WHY)
            number = ledger.roll_out(SIGNED, B, approver=OTHER, **WHY)
    elif lie != "another policy":
        keyring.record(RolledOut(moves=honest.moves, reason="x") if lie == "unsigned" else honest, "mallory")
        number += 1
    with mock.patch.object(roll_outs, "_way", return_value=((number,), target)):
        assert ledger.window("w", target).policy == target
    assert verdicts(ledger, tmp_path) == ["policy-drift"]


def test_a_roll_out_during_an_audit_is_not_called_broken(ledger):
    def overtaken(*arguments, spread=verifying.run_jobs, **options):
        ledger.roll_out(A, B, **WHY), ledger.window("w", B)
        return spread(*arguments, **options)

    chat(ledger, "w", policy=A)
    ledger.checkpoint()
    with mock.patch.object(verifying, "run_jobs", overtaken):
        assert ledger.verify().verdict == "incomplete"
    assert ledger.verify().verdict == "verified"
