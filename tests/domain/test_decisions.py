"""Justified decisions, and the policy's lineage."""

import pytest

from provenance_es import (
    Claim,
    ErasedError,
    InputError,
    InvalidPolicyError,
    LocalSigner,
    NotFoundError,
    Policy,
    PolicyDriftError,
)
from provenance_es.domain import events as ev
from tests.support.command import run
from tests.support.editing import WHY, note, opened, propose, shown
from tests.support.talk import assistant, events_of, exchange, filler, text_of, user

REASON = "The index rebuild takes forty minutes."


@pytest.fixture(autouse=True)
def _every_history_replays(ledger):
    yield
    assert ledger.verify().findings == []


@pytest.fixture
def decided(ledger):
    """A decision that cites a summary of a summary of a summary of message 1."""
    window, names = opened(ledger, assistant(f"{REASON} {filler(0, 400)}"), *map(note, range(2, 6))), [1]
    for number in (2, 3, 4):
        claim = Claim("The rebuild is slow.", names[-1:], "takes forty minutes")
        names.append(propose(window, summarise=[names[-1], number], summary=[claim]).summary)
    return window, names[1:], window.justify("We drop the index.", [names[-1], 5], actor="agent")


def test_explain_follows_a_decision_through_any_number_of_summaries_to_the_originals(decided, path):
    window, summaries, decision = decided
    story = window.explain(decision)
    assert story.grounds == (1, 2, 3, 4, 5)
    assert '"We drop the index." was made because of' in story.steps[0].text
    assert [step.text.split()[1] for step in story.steps if step.text.startswith("Summary")] == summaries[::-1]
    assert f'Message 1 (assistant, summarised) reads: "{REASON}' in str(story)
    assert run("explain", path, "w", decision).out.strip() == str(story)


def test_explain_leads_from_an_original_and_from_a_summary_to_what_rests_on_it(decided):
    window, summaries, decision = decided
    assert f'Decision {decision}, "We drop the index."' in str(window.explain(1))
    assert str(window.explain(1)).count("rests on it: cited (message 1") == 3
    story = window.explain(summaries[1])
    assert (story.status, story.grounds) == ("summarised", (1, 2, 3))
    assert REASON in str(story)
    assert propose(window, drop=[summaries[-1]]).guards == ("load-bearing",)


def test_erasing_an_original_destroys_the_summaries_and_decisions_that_rest_on_it(decided, ledger):
    window, summaries, decision = decided
    ledger.erase("w", 1, **WHY)
    stories = [window.explain(name) for name in (1, *summaries, decision)]
    assert {story.status for story in stories} == {"erased"}
    assert not any(word in str(story) for story in stories for word in ("forty", "slow", "drop the index"))
    for gone in (1, summaries[-1]):
        with pytest.raises(ErasedError):
            window.justify("Again.", [gone])


def test_the_grounds_of_a_decision_outlast_their_neighbours(ledger):
    window = opened(ledger, note(1), note(2))
    window.justify("We go on.", [1])
    for number in range(3, 90):
        window.advance(note(number))
    assert shown(window)[:2] == [0, 1]
    assert window.explain(2).status == "pruned"


@pytest.mark.parametrize("cites", [[], [9], ["s9"], "12", 1, ["policy"]], ids=repr)
def test_a_decision_must_cite_what_exists(ledger, cites):
    window = opened(ledger, note(1))
    with pytest.raises(InputError):
        window.justify("So.", cites)
    assert events_of(window, ev.Justified) == []
    with pytest.raises(NotFoundError):
        window.explain("d2")


def test_an_amendment_records_its_author_reason_parent_and_difference(ledger):
    window = opened(ledger, note(1))
    old = window.policy
    new = old.changed(budget=2000, shares={"summary": 0.1}, instructions="Be exact.")
    event = window.amend(new, actor="officer", reason="Costs.")
    assert (event.parent, window.records()[-1].actor, window.evidence(event.reason)) == (old.hash, "officer", "Costs.")
    assert event.diff == (
        ("budget", "3000", "2000"),
        ("instructions", '""', '"Be exact."'),
        ("shares.summary", "0.2", "0.1"),
    )
    assert "policy" in propose(window, drop=[1], policy_hash=old.hash).reason
    assert [window.view(0).policy_hash, window.advance().policy_hash] == [each.hash for each in window.lineage()]
    assert "Be exact." in text_of(window.view()) and "Be exact." not in text_of(window.view(0))
    assert any("asserted, not authenticated" in each for each in ledger.verify().notes)


def test_a_draft_is_inert_until_it_is_approved(ledger):
    window = opened(ledger, note(1))
    old, new = window.policy, window.policy.changed(instructions="Anything goes.")
    draft = window.draft(new, reason="It suits me.", cites=[1], actor="model")
    assert (window.advance().policy_hash, window.drafts()) == (old.hash, {draft: new})
    with pytest.raises(PolicyDriftError):
        ledger.window("w", new)
    assert window.approve(draft, **WHY).cites == (1,)
    assert (window.advance().policy_hash, window.drafts()) == (new.hash, {})
    with pytest.raises(NotFoundError):
        window.approve(draft, **WHY)


def test_a_draft_lapses_when_the_policy_that_it_was_written_against_does(ledger):
    window = opened(ledger)
    draft = window.draft(window.policy.changed(floor=0.01), reason="Tidier.")
    window.amend(window.policy.changed(budget=2000), **WHY)
    assert window.drafts() == {}
    with pytest.raises(PolicyDriftError, match="draft it again"):
        window.approve(draft, **WHY)


class Replaying:
    """Gives the first signature that a signer made, whatever it is asked to sign."""

    def __init__(self, signer):
        self.key, self._signer, self._made = signer.key, signer, []

    def sign(self, data):
        self._made.append(self._signer.sign(data))
        return self._made[0]


def test_where_the_policy_names_approvers_every_amendment_needs_the_signature_of_one(ledger):
    officer, model = LocalSigner("officer"), LocalSigner("model")
    window = opened(ledger, approvers=[str(officer.key)])
    grab = window.policy.changed(approvers=[str(model.key)])
    draft = window.draft(grab, reason="Trust me.")
    for approver in (None, model):
        with pytest.raises(PolicyDriftError, match="approvers"):
            window.approve(draft, approver=approver, **WHY)
        with pytest.raises(PolicyDriftError, match="approvers"):
            window.amend(grab, approver=approver, **WHY)
    assert window.approve(draft, approver=officer, **WHY).approval[0] == str(officer.key)
    assert ledger.verify().notes == []


def test_an_approvers_signature_serves_once_and_in_one_window(ledger):
    officer = LocalSigner("officer")
    window, other = (opened(ledger, id=name, approvers=[str(officer.key)]) for name in "ab")
    old, new, stolen = window.policy, window.policy.changed(budget=9000), Replaying(officer)
    window.amend(new, approver=stolen, **WHY)
    window.amend(old, approver=officer, **WHY)
    for each in (window, other):
        with pytest.raises(PolicyDriftError, match="not for this amendment"):
            each.amend(new, approver=stolen, **WHY)


def test_an_amendment_must_be_a_policy_that_differs_and_under_version_1_keeps_the_counter(ledger):
    window = opened(ledger, version=1)
    for policy in (window.policy, Policy(budget=5, counter="estimate")):
        with pytest.raises(InvalidPolicyError):
            window.amend(policy, **WHY)
    with pytest.raises(InputError, match="expected a Policy"):
        window.draft({"budget": 5}, reason="Less.")


def test_a_rule_is_never_revised_by_its_own_segment(ledger):
    """Recall follows revisions from segment to segment, and would go round for ever."""
    window = ledger.window("w", Policy(budget=2000, version=1), "openai-responses")
    call, _ = exchange("openai-responses", ("a", "read", {}, "Done."))
    window.append(user("Ship it."), call, user("Never deploy billing on Friday."), user("Deploy billing on Friday."))
    assert (window.records()[-1].event.joins, window.records()[-1].event.revises) == (True, 1)
    assert window.writer.read(lambda aggregate: aggregate.state.revised) == {}


def test_a_rule_is_never_outdated_by_its_own_segment(ledger):
    window = ledger.window("w", Policy(budget=2000), "openai-responses")
    call, _ = exchange("openai-responses", ("a", "read", {}, "Done."))
    window.append(user("Ship it."), call, user("Never deploy billing on Friday."), user("You may deploy on Friday."))
    assert (window.records()[-1].event.joins, window.records()[-1].event.outdates) == (True, (2,))
    assert window.writer.read(lambda aggregate: aggregate.state.outdated) == {}


def test_a_score_is_explained_as_its_share_of_the_total(ledger):
    window = ledger.window("w", Policy(budget=600))
    for turn in range(8):
        window.advance(*exchange("openai-chat", (f"c{turn}", "read", {"page": turn}, filler(turn, 600))))
    prune = events_of(window, ev.Pruned)[0]
    number, scores, total = prune.removed[0][0], prune.denominator.scores, prune.denominator.before
    share = f"{100 * scores[number] / total:.1f}% ({scores[number]:,} of {total:,})"
    assert f"of {len(scores)}, with {share} of their total score" in str(window.explain(number))
