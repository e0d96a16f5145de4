"""A verdict claims only what was checked, and says what was lost, what was let pass, and whose checkpoint it used."""

import shutil
from unittest import mock

import pytest

from provenance_es import Ledger, Policy, RollbackError, verify
from provenance_es.domain import events as ev
from provenance_es.evidence import summaries
from tests.support.command import run
from tests.support.dishonest import forge, past_of
from tests.support.evidence import POLICY, converse, members, resigned, zipped
from tests.support.keeping import TASK, work
from tests.support.talk import assistant, user

RULE = "Never write to the archive bucket."
WHO = {"actor": "dana", "reason": "a test"}


def losing_a_rule(ledger, version=2):
    window = ledger.window("w", Policy(budget=1000, version=version))
    window.advance(TASK, assistant("Sure."), user(RULE))
    window.rewind(2, reason="retry")
    window.advance(user("Copy table 2."))
    ledger.checkpoint()
    return window


def test_the_first_lines_name_a_loss_and_it_fails_only_on_request(ledger, path, version):
    losing_a_rule(ledger, version)
    done = run("verify", path)
    assert (done.status, done.out.splitlines()[1]) == (0, "Protected text was lost: 1 user's rule.")
    assert "[rule] in window 'w' at turn 1: message 2 left by a rewind" in done.out
    assert run("verify", path, "--json").json["losses"] == {"rule": 1}
    assert run("verify", path, "--fail-on-loss").status == 4
    assert run("verify", path, "--allow-loss", "request").status == 4
    assert run("verify", path, "--fail-on-loss", "--allow-loss", "rule").status == 0


def test_a_depth_that_cannot_see_losses_does_not_deny_them(ledger, path):
    losing_a_rule(ledger)
    assert "were not looked for" in run("verify", path, "--depth", "chain").out
    assert run("verify", path, "--depth", "chain", "--fail-on-loss").status == 2
    assert "the kinds are" in run("verify", path, "--allow-loss", "rules").err


@pytest.mark.parametrize("change", [{"lost": ()}, {"lost": (), "found": ((2, 3),)}])
def test_a_writer_cannot_hide_a_loss(ledger, tmp_path, change):
    losing_a_rule(ledger)
    past = past_of(ledger)
    quiet = past.changing(past.versions(ev.TurnTaken)[-1], **change).replacing({past.versions(ev.Escalated)[0]: []})
    assert verify(forge(tmp_path / "forged.db", quiet)).verdict == "broken"


def test_a_removal_is_not_asked_for_without_an_actor(ledger, tmp_path):
    window = ledger.window("w", Policy.strict(budget=1000))
    window.advance(TASK, assistant("Sure."), user(RULE))
    window.rewind(2, **WHO)
    (finding,) = verify(forge(tmp_path / "forged.db", past_of(ledger))).findings
    assert "names none" in finding.message


def test_the_headline_says_what_was_taken_on_trust(path):
    with Ledger(path, counters={"words": lambda text: len(text.split())}) as ledger:
        ledger.window("w", Policy(budget=1000, counter="words")).advance(TASK)
    headline, losses, trust = run("verify", path).out.splitlines()[:3]
    assert "could not be checked against the text" in headline
    assert losses == "No protected text left a view."
    assert "The key and the checkpoint are the ledger's own" in trust


def test_the_readers_own_key_and_checkpoint_need_no_warning(ledger, path, tmp_path):
    ledger.window("w", POLICY).advance(TASK)
    (tmp_path / "held").write_text(str(held := ledger.checkpoint()))
    covered = ledger.window("w").status().events
    assert "own" not in run("verify", path, "--key", ledger.key, "--checkpoint", tmp_path / "held").out
    ledger.window("w").advance(user("Go on."))
    ledger.window("later", POLICY).advance(TASK)
    assert ledger.verify(checkpoint=held).covered == {"w": covered, "later": 0}
    assert ledger.verify().covered == {"w": 0, "later": 0}


def test_amendments_and_unstable_prunes_are_counted(path, version):
    def restless(request):
        return [0 if each.number in request.kept else 1 + each.number for each in request.candidates]

    with Ledger(path, scorers={"restless": restless}) as ledger:
        window = ledger.window("w", Policy(budget=1000, scorer="restless", version=version))
        work(window, 20)
        window.approve(window.draft(window.policy.changed(budget=900), reason="less"), **WHO)
        unstable = sum(isinstance(r.event, ev.Pruned) and not r.event.denominator.stable for r in window.records())
    assert unstable
    assert verify(path).exceptions == {"unstable prunes": unstable, "amendments": 1, "unsigned approvals": 1}
    assert f"unstable prunes: {unstable}" in run("verify", path).out


@pytest.mark.parametrize("skips", [False, True])
def test_a_summary_that_was_due_and_skipped_is_counted(path, version, skips):
    job_before = (lambda *arguments: None) if skips else summaries.job_before
    with Ledger(path, summarisers={"s": lambda instructions, text: "Work went on."}) as ledger:
        window = ledger.window("w", Policy(budget=1000, summaries={"summariser": "s"}, version=version))
        with mock.patch.object(summaries, "job_before", job_before):
            work(window, 25)
        prunes = window.status().prunes
    assert prunes
    assert verify(path).exceptions == ({"summaries that were due and skipped": prunes} if skips else {})


def test_a_users_counter_does_not_excuse_a_false_quote_in_an_observed_window(path, tmp_path, version):
    with Ledger(path, counters={"words": lambda text: len(text.split())}) as ledger:
        window = ledger.window("w", Policy(budget=1000, counter="words", version=version))
        window.observe([user(RULE), assistant("Sure."), TASK])
        event = window.observe([user("Some things were said."), TASK], complete=True)
        past = past_of(ledger)
    assert verify(path).verdict == "verified"
    added = (event.added[0].model_copy(update={"quotes": (0,)}),)
    violations = tuple(each for each in event.violations if each[0] != "lost-user-words")
    forged = forge(tmp_path / "f.db", past.changing(len(past.events), added=added, violations=violations))
    assert [verify(forged, depth=depth).verdict for depth in ("decisions", "evidence")] == ["verified", "broken"]


@pytest.fixture
def cut(ledger, tmp_path):
    """A bundle of a window's start, a later one, and a checkpoint of the whole that a reader holds."""
    converse(window := ledger.window("case", POLICY), 2)
    early = ledger.checkpoint()
    start = members(ledger.export("case", tmp_path / "start.zip").path)
    converse(window, 2, 2)
    converse(ledger.window("other", POLICY), 1)
    ledger.checkpoint()
    converse(ledger.window("other"), 1, 1)
    held = ledger.checkpoint()
    return start, members(ledger.export("case", tmp_path / "whole.zip", checkpoint=early).path), held


def without_its_tail(start, whole, signer, **replaced):
    def to_the_first_leaf(manifest):
        chain = manifest["chains"][1]
        chain.update(leaves=chain["leaves"][:1], version=chain["leaves"][0]["version"], head=chain["leaves"][0]["head"])

    files = {**whole, "windows/1/events.tsv": start["windows/1/events.tsv"], **replaced}
    return resigned({name: data for name, data in files.items() if data is not None}, signer, to_the_first_leaf)


def test_a_bundle_cannot_cut_what_the_readers_checkpoint_covers(ledger, tmp_path, cut):
    start, whole, held = cut
    honest = verify(tmp_path / "whole.zip", key=ledger.key, checkpoint=held)
    assert (honest.verdict, honest.covered) == ("verified", honest.windows)
    forged = zipped(tmp_path / "cut.zip", without_its_tail(start, whole, ledger._keys.signer))
    assert verify(forged, key=ledger.key).verdict == "verified"
    assert [finding.kind for finding in verify(forged, key=ledger.key, checkpoint=held).findings] == ["truncated"]


def test_no_change_to_the_run_of_the_log_lets_a_cut_bundle_verify(ledger, tmp_path, cut):
    start, whole, held = cut
    lines = whole["log.tsv"].splitlines(keepends=True)
    shorter = [b"".join(lines[:n] + rest) for n in range(len(lines)) for rest in ([], lines[n + 1 :])]
    for log in (None, start["log.tsv"], whole["log.tsv"].replace(b" ", b" 1", 3), *shorter):
        forged = zipped(tmp_path / "cut.zip", without_its_tail(start, whole, ledger._keys.signer, **{"log.tsv": log}))
        assert verify(forged, key=ledger.key, checkpoint=held).verdict != "verified"


def test_a_window_that_the_readers_checkpoint_does_not_cover_is_named(ledger, tmp_path):
    converse(ledger.window("other", POLICY), 1)
    (tmp_path / "held").write_text(str(held := ledger.checkpoint()))
    converse(ledger.window("case", POLICY), 1)
    bundle = ledger.export("case", tmp_path / "b.zip", checkpoint=held).path
    done = run("verify", bundle, "--key", ledger.key, "--checkpoint", tmp_path / "held")
    assert (done.status, verify(bundle, key=ledger.key, checkpoint=held).covered) == (0, {"case": 0})
    assert done.out.splitlines()[2].startswith("Your checkpoint does not cover window 'case'")


def test_a_writer_that_finds_its_anchor_emptied_demands_a_recovery(path, tmp_path):
    with Ledger(path) as ledger:
        ledger.window("w", POLICY).advance(TASK)
    shutil.copy(path, tmp_path / "earlier")
    with Ledger(path) as ledger:
        ledger.window("w").advance(user(RULE))
    shutil.copy(tmp_path / "earlier", path)
    for file in tmp_path.glob("*.keys/checkpoint-*"):
        file.unlink()
    with Ledger(path) as ledger:
        with pytest.raises(RollbackError, match="provenance-es recover"):
            ledger.window("w")
        assert ledger.verify().verdict == "incomplete"
        ledger.recover(actor="dana", reason="The folder was lost.")
        ledger.window("w").advance(user("Go on."))
    report = verify(path)
    assert report.verdict == "verified"
    assert "every anchor was found empty" in report.notes[0]


def test_a_further_anchor_may_start_empty(path, tmp_path):
    with Ledger(path) as ledger:
        ledger.window("w", POLICY).advance(TASK)
    with Ledger(path, anchors=[tmp_path / "new"]) as ledger:
        ledger.window("w").advance(user("Go on."))
        assert ledger.verify().verdict == "verified"


def test_the_verdict_counts_erasures(ledger):
    for name in "abc":
        ledger.window(name, Policy(budget=500)).advance(user("One."), user("Two."), user("Three."))
    ledger.erase("a", actor="dpo", reason="Asked for.")
    ledger.erase("b", [0, 2], actor="dpo", reason="Asked for.")
    assert ledger.verify().exceptions == {"windows erased whole": 1, "messages erased singly": 2}
