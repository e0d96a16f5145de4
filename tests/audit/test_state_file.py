"""`verify(state=)` spares the replay of what it saw before, and misses no change to it."""

import shutil
from dataclasses import replace
from unittest import mock

import pytest

from provenance_es import InputError, Keys, Ledger, Policy, StoreError, verify
from provenance_es.record.streams import marks_of
from provenance_es.verifier import chains
from tests.support.command import run
from tests.support.fleet import POLICY, chat, lose_a_rule
from tests.support.postgres import sql
from tests.support.talk import user
from tests.support.tamper import editing


class Fleet:
    """Three windows, of which one lost a rule, and an auditor who has verified them once."""

    def __init__(self, location, folder):
        self.location, self.keys, self.state = location, folder / "keys", folder / "audit.state"
        with self.open() as ledger:
            for name in "abc":
                window = chat(ledger, name)
            lose_a_rule(window)
        assert self.audit().verdict == "verified"

    def open(self):
        return Ledger(self.location, self.keys)

    def full(self, **options):
        return verify(self.location, **{"keys": self.keys} | options)

    def audit(self, **options):
        return self.full(state=self.state, **options)

    def same_as_full(self, **options):
        """How many windows were remembered."""
        report = self.audit(**options)
        notes = [note for note in report.notes if "state file" not in note]
        assert replace(report, remembered=0, notes=notes) == self.full(**options)
        return report.remembered

    def change(self, statement):
        if isinstance(self.location, str):
            sql(self.location, statement.format("provenance_events"))
        else:
            with editing(self.location) as db:
                db.execute(statement.format("stored_events"))

    def newest(self):
        with self.open() as ledger:
            return ledger.checkpoint().size

    def unanchored_turn(self, window):
        with mock.patch("provenance_es.store.checkpointer.Checkpointer.note"), self.open() as ledger:
            ledger.window(window).advance(user("And tomorrow?"))

    def cut(self, window, version, pieces):
        self.change(
            f"DELETE FROM {{}} WHERE (originator_id = 'w/{window}' AND originator_version > {version}) "
            f"OR (originator_id = 'e/{window}' AND originator_version > {pieces})"
        )


@pytest.fixture
def fleet(location, tmp_path):
    return Fleet(location, tmp_path)


@pytest.fixture
def local(path, tmp_path):
    return Fleet(path, tmp_path)


def found(report):
    return [(finding.kind, finding.window) for finding in report.findings]


def test_a_later_run_replays_only_what_changed_and_gives_the_same_totals(fleet):
    with fleet.open() as ledger:
        ledger.window("a").advance(user("And tomorrow?"))
        chat(ledger, "d")
    with mock.patch.object(chains, "_replay_for", wraps=chains._replay_for) as replays:
        report = fleet.audit()
    assert {call.args[0].window for call in replays.call_args_list} == {None, "a", "d"}
    assert (report.remembered, report.losses["rule"], report.lost[0].window) == (2, 1, "c")
    assert fleet.same_as_full() == 4


def test_workers_remember_as_one_process_does(local):
    with local.open() as ledger:
        chat(ledger, "d")
    assert [local.same_as_full(jobs=2), local.same_as_full()] == [3, 4]


def test_an_event_that_came_during_a_replay_is_replayed_by_the_next_run(local):
    check = chains._check_evidence

    def overtaken(job, *others):
        if job.window == "a":
            with mock.patch("provenance_es.store.checkpointer.Checkpointer.note"), local.open() as ledger:
                ledger.window("a").append(user("And tomorrow?"))
        check(job, *others)

    local.state.unlink()
    with mock.patch.object(chains, "_check_evidence", overtaken):
        assert local.audit().verdict == "verified"
    assert local.same_as_full() == 2


def test_an_observed_pruners_violations_are_remembered(local):
    with local.open() as ledger:
        window = ledger.window("seen", POLICY)
        window.observe([user("Never send anything to my old address.")])
        window.observe([user("Where is it?")])
    assert local.audit().violations
    assert local.same_as_full() == 4


@pytest.mark.parametrize(("stream", "kind"), [("w/b", "signature"), ("e/b", "evidence")], ids=["event", "text"])
def test_an_altered_old_row_is_caught_at_every_later_run(fleet, stream, kind):
    version = 3 if stream == "w/b" else 1
    where = f"originator_id = '{stream}' AND originator_version = {version}"
    other = f"SELECT state FROM {{0}} WHERE {where.replace('/b', '/a')}"
    fleet.change(f"UPDATE {{0}} SET state = ({other}) WHERE {where}")
    assert found(fleet.audit()) == found(fleet.audit()) == [(kind, "b")]
    assert fleet.same_as_full() == 2


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM {} WHERE originator_id = 'e/b' AND originator_version = 1",
        "INSERT INTO {0} SELECT originator_id, 900, topic, state FROM {0} WHERE originator_id = 'e/b' LIMIT 1",
        "INSERT INTO {0} SELECT originator_id, -1, topic, state FROM {0} WHERE originator_id = 'e/b' LIMIT 1",
        "UPDATE {} SET topic = 'turn-taken.1' WHERE originator_id = 'w/b' AND originator_version = 1",
        "UPDATE {} SET state = 7 WHERE originator_id = 'w/b' AND originator_version = 2",
        "DELETE FROM {} WHERE originator_id LIKE 'm/%'",
    ],
)
def test_other_damage_is_found_as_by_a_full_run(local, statement):
    local.change(statement)
    assert local.audit().verdict == "broken"
    local.same_as_full()


def test_a_cut_tail_is_caught_though_no_checkpoint_covered_it(fleet):
    version = fleet.full().windows["a"]
    fleet.unanchored_turn("a")
    assert fleet.audit().unanchored
    fleet.cut("a", version, 2)
    assert fleet.full().verdict == "verified"
    assert found(fleet.audit()) == found(fleet.audit(depth="chain")) == [("truncated", "a")]

    fleet.unanchored_turn("a")
    assert fleet.full().verdict == "verified"
    assert found(fleet.audit()) == [("chain", "a")]


def test_a_rollback_is_caught_though_the_anchor_went_back_with_it(fleet, tmp_path):
    size, saved = fleet.newest(), shutil.copytree(fleet.keys, tmp_path / "saved")
    with fleet.open() as ledger:
        chat(ledger, "d")
    assert fleet.audit().verdict == "verified"
    before = fleet.state.read_bytes()
    fleet.cut("d", 0, 0)
    fleet.change(
        f"DELETE FROM {{}} WHERE originator_id = '{marks_of('w/d')}' "
        f"OR (originator_id = 'log' AND originator_version > {size})"
    )
    fleet.keys = saved
    assert fleet.full().verdict == "verified"
    assert found(fleet.audit()) == [("truncated", None), ("truncated", "d")]

    with fleet.open() as ledger:
        chat(ledger, "e")
    assert found(fleet.audit()) == [("chain", None), ("truncated", "d")]
    assert fleet.state.read_bytes() == before


def test_an_emptied_ledger_is_broken(local):
    local.change("DELETE FROM {}")
    assert found(local.audit(keys=Keys.load(local.keys))) == [("truncated", None)]


def test_an_erasure_a_roll_out_and_new_keys_are_no_findings(fleet):
    with fleet.open() as ledger, mock.patch("provenance_es.store.rotation.GRACE_SECONDS", 0):
        ledger.erase("a", actor="dpo", reason="A request")
        ledger.erase("b", [0], actor="dpo", reason="A request")
        ledger.roll_out(POLICY, POLICY.changed(budget=3000), actor="ops", reason="More room")
        ledger.checkpoint()
        assert [fleet.same_as_full(), fleet.same_as_full()] == [1, 3]
        for change in ledger.rekey, ledger.rotate:
            change(actor="ops")
            assert [fleet.same_as_full(), fleet.same_as_full()] == [0, 3]
    assert fleet.audit().verdict == "verified"


@pytest.mark.parametrize("depth", ["chain", "decisions"])
def test_a_run_at_a_lesser_depth_does_not_stand_in(local, depth):
    local.change("DELETE FROM {} WHERE originator_id = 'e/b'")
    assert [local.same_as_full(depth=depth), local.same_as_full(depth=depth)] == [0, 3]
    report = local.audit()
    assert (found(report), report.remembered) == ([("evidence", "b")], 0)
    assert "the state file spared no replay, since it was made with another depth" in report.notes


def test_a_run_under_other_keys_or_policies_or_by_another_release_does_not_stand_in(local):
    assert local.same_as_full(policy=Policy(budget=999)) == 0
    assert local.same_as_full(policy=POLICY) == 0
    assert local.same_as_full(policy=POLICY, key=Keys.generate().public) == 0
    assert [local.same_as_full(), local.same_as_full()] == [0, 3]
    with mock.patch("provenance_es.audit.verify.release", lambda: "9.0"):
        assert local.same_as_full() == 0


def test_a_run_of_one_window_forgets_no_other(local):
    assert [local.same_as_full(window="a"), local.same_as_full()] == [1, 3]


def test_the_state_of_another_ledger_is_named_and_left_alone(local, tmp_path):
    before = local.state.read_bytes()
    with Ledger(tmp_path / "other.db") as other:
        chat(other, "a")
        other.checkpoint()
        report = other.verify(state=local.state)
    assert (report.verdict, report.remembered, local.state.read_bytes()) == ("incomplete", 0, before)
    assert "the state file is of the ledger" in report.incomplete[0]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data.replace(b"rule", b"task"), lambda data: b"My notes"]
)
def test_a_damaged_state_file_is_said_to_be_and_left_alone(local, damage):
    local.state.write_bytes(damaged := damage(local.state.read_bytes()))
    report = local.audit()
    assert (report.verdict, report.remembered, report.losses["rule"]) == ("incomplete", 0, 1)
    assert "is damaged, or is no state file" in report.incomplete[0]
    assert local.state.read_bytes() == damaged


def test_a_state_file_that_cannot_serve_is_refused_before_the_replay(local, tmp_path):
    with pytest.raises(StoreError, match="cannot write"):
        local.full(state=tmp_path / "absent" / "audit.state")
    with pytest.raises(InputError, match="as the state file"):
        local.full(state=local.keys)
    with local.open() as ledger:
        ledger.export("a", tmp_path / "a.zip")
    with pytest.raises(InputError, match="is for a ledger"):
        verify(tmp_path / "a.zip", state=local.state)


def test_the_command_says_what_it_did_not_do_again_and_still_fails_on_an_old_loss(local):
    arguments = "verify", local.location, "--keys", local.keys, "--state", local.state
    done = run(*arguments, "--fail-on-loss")
    assert done.status == 4
    assert "3 windows, unchanged since" in done.out
    assert run(*arguments, "--json").json["remembered"] == 3
    assert b"parcel" not in local.state.read_bytes()
