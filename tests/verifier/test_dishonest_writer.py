"""A writer that holds the signing key cannot get a false history verified."""

from contextlib import contextmanager

import pytest

from provenance_es import Claim, Ledger, LocalSigner, Policy, verify
from provenance_es.domain import commands, proposals
from provenance_es.domain import events as ev
from provenance_es.domain.policy import VERSIONS
from provenance_es.evidence import claims, intake, summaries
from provenance_es.evidence.v1.index import Index
from provenance_es.evidence.v1.reader import Reader
from provenance_es.writer import aggregate
from tests.support.command import run
from tests.support.dishonest import caught, first_version, forge, lying, lying_rule, past_of, rescored, running
from tests.support.editing import WHY, propose
from tests.support.talk import assistant, events_of, exchange, filler, text_of, user

POLICY = Policy(budget=1000, counter="chars/4")
PIN, FACT = "Never touch the legacy path.", "The port of billing_db7 is 6543."


@pytest.fixture
def window(ledger, version):
    """Message 1 is pinned, 2 is a secret and 3 a fact that the task asks about."""
    window = ledger.window("w", POLICY.under(version))
    window.append(user("Find the port of billing_db7."))
    window.append(assistant(PIN), pin=True)
    window.advance(assistant("Her name is Ada."), assistant(f"{FACT} {filler(0, 600)}"), user("Go on."))
    return window


def talk(window, prunes=1):
    """Takes turns until there have been so many more prunes."""
    goal = window.status().prunes + prunes
    while (status := window.status()).prunes < goal:
        window.advance(assistant(filler(status.turns, 400)), user(f"Step {status.turns}."))


def dropping(key):
    def lie(honest, *arguments):
        plan = honest(*arguments)
        kept = {other: size for other, size in plan.kept.items() if other != key}
        return plan._replace(kept=kept, removed=tuple(sorted({*plan.removed, (key, "score")})))

    return lying_rule("plan", lie)


def sinking(key, hits=False):
    """Gives a segment a score of 0 and, with `hits`, says that it matched no query."""

    def lie(honest, answers, keys, kept):
        scoring, place = honest(answers, keys, kept), keys.index(key)
        scoring = rescored(scoring, place, 0)
        blank = [m.model_copy(update={"hits": (*m.hits[:place], 0, *m.hits[place + 1 :])}) for m in scoring.matches]
        return scoring.model_copy(update={"matches": tuple(blank)}) if hits else scoring

    return lying(Reader, "score", lie)


def test_an_honest_history_that_is_written_out_again_verifies(ledger, window, tmp_path):
    talk(window, 2)
    report = verify(forge(tmp_path / "copy.db", past_of(ledger)))
    assert (report.verdict, report.not_recomputed) == ("verified", {})
    assert report.decisions >= window.status().turns + 2


def test_dropping_a_pin_is_caught_and_both_decisions_are_shown(ledger, window, path):
    with dropping(1):
        talk(window)
    assert PIN not in text_of(window.view())
    ledger.checkpoint()
    finding = caught(path, "decision", first_version(window, ev.Pruned))
    assert [1, "score"] in finding.actual["removed"]
    assert [1, "score"] not in finding.expected["removed"]
    assert 1 in finding.expected["layout"]["kept"]
    shown = run("verify", path)
    assert shown.status == 1
    assert '[1, "score"]' in shown.out


def test_dropping_other_segments_than_the_cut_gives_is_caught(ledger, window, path):
    with dropping(3):
        talk(window)
    ledger.checkpoint()
    finding = caught(path, "decision", first_version(window, ev.Pruned))
    assert set(finding.expected["layout"]["kept"]) - set(finding.actual["layout"]["kept"]) == {3}


@pytest.mark.parametrize(("admitting", "kind"), [(True, "policy-drift"), (False, "decision")])
def test_pruning_under_another_policy_is_caught(ledger, window, path, admitting, kind):
    other = window.policy.changed(low_water=0.9)
    with running(window, other, admitting):
        talk(window)
    ledger.checkpoint()
    finding = caught(path, kind, first_version(window, ev.Pruned))
    assert not admitting or (finding.expected, finding.actual) == (window.policy.hash, other.hash)


@pytest.mark.parametrize("admitting", [True, False])
@pytest.mark.parametrize("change", [{"low_water": 0.9}, {"budget": 700}, {"budget": 1500}])
def test_running_a_draft_that_was_never_approved_is_drift(ledger, window, path, admitting, change):
    draft = window.policy.changed(**change)
    window.draft(draft, reason="It suits me.", actor="model")
    with running(window, draft, admitting):
        talk(window)
    ledger.checkpoint()
    over = (r.version for r in window.records() if isinstance(r.event, ev.TurnTaken) and r.event.tokens > 1000)
    version = next(over, first_version(window, ev.Pruned))
    (finding,) = verify(path).findings
    assert (finding.kind, finding.version) == ("policy-drift", version)
    assert (finding.expected, finding.actual) == (window.policy.hash, draft.hash)
    # A draft is evidence. Without it the same event is caught, but nothing says which policy made it.
    assert [finding.version for finding in verify(path, depth="decisions").findings] == [version]


@pytest.mark.parametrize("signed", [False, True])
def test_approving_a_draft_without_an_approvers_signature_is_drift(ledger, path, version, signed):
    policy = POLICY.under(version).changed(approvers=[str(LocalSigner("officer").key)])
    window = ledger.window("w", policy)
    draft = window.draft(policy.changed(budget=500), reason="It suits me.")

    def lie(honest, state, text, reason, cites, drafted, approval):
        diff = policy.diff(commands.parse_policy(text))
        yield ev.Amended(parent=policy.hash, policy=text, diff=diff, reason=reason, draft=drafted, approval=approval)

    with lying(commands, "amend", lie):
        window.approve(draft, approver=LocalSigner("officer") if signed else None, **WHY)
    caught(path, "policy-drift", draft + 1)


@pytest.mark.parametrize("hits", [False, True])
def test_a_forged_score_is_caught_by_the_text(ledger, window, path, hits):
    with sinking(3, hits):
        talk(window)
    ledger.checkpoint()
    finding = caught(path, "evidence", first_version(window, ev.Pruned), "evidence")
    place = events_of(window, ev.Pruned)[0].denominator.segments.index(3)
    ours, theirs = (side["denominator"]["passes"]["scores"][place] for side in (finding.expected, finding.actual))
    assert ours > theirs == 0


@contextmanager
def without_terms():
    """In format 1, which records the terms. Format 2 shows only whether a score is within its bounds."""

    def lie(honest, *asked):
        return {term: weight for term, weight in honest(*asked).items() if b"billing" not in term}

    with lying(Index, "weights", lie), lying(aggregate, "_tells_of_words", lambda *_: False):
        yield


def overweighted():
    return lying(Index, "weights", lambda honest, *asked: {term: 3 * w for term, w in honest(*asked).items()})


@pytest.mark.parametrize(
    ("version", "lie"),
    [
        *((n, lambda: sinking(3)) for n in VERSIONS),
        (1, lambda: sinking(3, True)),
        (1, without_terms),
        (1, overweighted),
    ],
)
def test_erasing_one_message_does_not_hide_a_forged_score_of_another(ledger, window, path, lie):
    with lie():
        talk(window)
    ledger.erase("w", 2, **WHY)
    caught(path, "evidence", first_version(window, ev.Pruned), "evidence")


def test_an_honest_score_survives_the_same_erasure(ledger, window):
    talk(window)
    ledger.erase("w", 2, **WHY)
    report = ledger.verify()
    assert report.verdict == "verified"
    assert list(report.not_recomputed) == ["inputs that rest on erased text"]


@pytest.mark.parametrize("link", [{"same": 3}, {"revises": 0}, {"clash": 3}, {"outdates": (3,)}])
def test_erasing_one_message_does_not_hide_a_forged_link_between_others(ledger, window, path, link):
    def lie(honest, *arguments):
        event, prints = honest(*arguments)
        return event.model_copy(update=link), prints

    at = window.status().events + 1
    with lying(intake, "described", lie):
        window.append(assistant("Something new."))
    ledger.erase("w", 2, **WHY)
    caught(path, "evidence", at, "evidence")


@pytest.mark.parametrize("field", ["before", "after", "segments"])
def test_a_misstated_denominator_is_caught(ledger, window, tmp_path, field):
    talk(window)
    past = past_of(ledger)
    at = past.versions(ev.Pruned)[0]
    honest = past.events[at - 1].denominator
    false = honest.segments[1:] if field == "segments" else getattr(honest, field) + 1
    forged = past.changing(at, denominator=honest.model_copy(update={field: false}))
    finding = caught(forge(tmp_path / "forged.db", forged), "decision", at)
    if field != "segments":
        assert (finding.expected, finding.actual) == tuple({"denominator": {field: n}} for n in (false - 1, false))


def test_swapped_prunes_are_caught(ledger, window, tmp_path):
    talk(window, 2)
    past = past_of(ledger)
    first, second = past.versions(ev.Pruned)
    forged = past.replacing({first: [past.events[second - 1]], second: [past.events[first - 1]]})
    caught(forge(tmp_path / "forged.db", forged), "order", first)


def test_swapped_proposals_of_one_turn_are_caught(ledger, window, tmp_path):
    for number in (2, 3):
        assert propose(window, drop=[number]).accepted
    past = past_of(ledger)
    forged = past._replace(commits=[*past.commits[:-2], past.commits[-1], past.commits[-2]])
    caught(forge(tmp_path / "forged.db", forged), "order", past.versions(ev.Pruned)[0])


def test_omitting_a_due_prune_is_caught(ledger, window, path):
    with running(window, window.policy.changed(budget=10**6), admitting=False):
        while window.view().tokens <= POLICY.budget:
            window.advance(assistant(filler(window.status().turns, 400)), user("Next."))
    ledger.checkpoint()
    finding = caught(path, "decision", window.status().events)
    assert (finding.expected, finding.actual) == ("pruned.1", "turn-taken.1")


def test_hiding_a_due_prune_behind_a_false_count_is_caught_by_the_text(ledger, window, path):
    def lie(honest, *arguments):
        event, prints = honest(*arguments)
        return event.model_copy(update={"text": event.text.model_copy(update={"tokens": 1})}), prints

    with lying(intake, "described", lie):
        window.advance(assistant(filler(1, 8000)))
    ledger.checkpoint()
    finding = caught(path, "evidence", window.status().events - 1, "evidence")
    assert (finding.expected, finding.actual) == ({"text": {"tokens": 2000}}, {"text": {"tokens": 1}})


def test_accepting_a_proposal_that_a_guard_refuses_is_caught(ledger, window, path):
    window.advance(*exchange("openai-chat", ("c", "deploy", {}, "Error: the lock is held")), user("Hm."))
    with lying(proposals, "judge", lambda honest, state, request: ev.Proposed(request=request)):
        verdict = propose(window, drop=[5])
    assert verdict.accepted
    finding = caught(path, "decision", verdict.version)
    assert (finding.expected, finding.actual) == ({"guards": [["last-negative", [5]]]}, {"guards": []})


def test_leaving_out_an_escalation_is_caught(ledger, window, tmp_path):
    escalation = propose(window, drop=[1]).escalation
    caught(forge(tmp_path / "forged.db", past_of(ledger).replacing({escalation: []})), "decision", escalation)


class Anything(str):
    """Holds every quote."""

    def __contains__(self, quote):
        return True

    def text(self):
        return self


@pytest.mark.parametrize("erasing", [False, True])
def test_a_forged_quote_is_caught_by_the_text(ledger, window, path, erasing):
    def lie(honest, answers, *arguments):
        with lying(answers.texts, "reading", lambda *_: Anything("The port")):
            return honest(answers, *arguments)

    summary = [Claim("The port is 1.", [3], "is port 1")]
    with lying(claims, "summary_facts", lie):
        verdict = propose(window, drop=[2], summarise=[3], summary=summary, reason="Old.")
    assert 'cited (message 3: "is port 1")' in text_of(window.advance(user("So?")))
    # This destroys the proposal's reason, and leaves its summary.
    ledger.erase("w", 2, **WHY) if erasing else ledger.checkpoint()
    finding = caught(path, "evidence", verdict.version, "evidence")
    assert finding.actual["request"]["summary"]["claims"] == {"quoted": True}


def test_showing_a_summariser_less_than_it_replaces_is_caught_by_the_text(ledger, window, path):
    with lying(summaries, "job_for", lambda honest, *job: honest(*job)._replace(parts=["Nothing happened."])):
        verdict = window.summarise([3], lambda instructions, text: "All was quiet.")
    assert verdict.accepted
    ledger.checkpoint()
    caught(path, "evidence", verdict.version, "evidence")


def test_a_scorer_that_never_settled_cannot_be_passed_off_as_stable(path, tmp_path, version):
    scorers = {"contrary": lambda asked: [1 + (c.number not in asked.kept) for c in asked.candidates]}
    with Ledger(path, scorers=scorers) as ledger:
        window = ledger.window("w", POLICY.under(version).changed(scorer="contrary"))
        talk(window)
        past = past_of(ledger)
    at = past.versions(ev.Pruned)[0]
    honest = past.events[at - 1].denominator
    assert not honest.stable
    for name, passes in (("all", honest.passes), ("first", honest.passes[:1])):
        forged = past.changing(at, denominator=honest.model_copy(update={"stable": True, "passes": passes}))
        caught(forge(tmp_path / f"{name}.db", forged), "unstable", at)


def test_every_policy_that_ran_must_be_among_those_authored(ledger, window, path):
    first, amended = window.policy, window.policy.changed(budget=900)
    window.amend(amended, **WHY)
    assert verify(path, policy=[POLICY, amended, POLICY.changed(budget=5)]).verdict == "verified"
    assert caught(path, "policy-drift", 1, policy=amended).actual == first.hash
    finding = caught(path, "policy-drift", window.status().events, policy=first)
    assert (finding.expected, finding.actual) == ([first.hash], amended.hash)
