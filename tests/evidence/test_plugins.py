"""Users' scorers and counters."""

import math

import pytest

from provenance_es import InputError, Ledger, PluginError, Policy, UnstablePruneError, verify
from provenance_es.domain import events as ev
from tests.support.editing import WHY, note, opened, shown
from tests.support.talk import events_of, user

NOTES = [note(number) for number in range(1, 40)]


def oldest_first(asked):
    return [1000 - candidate.number for candidate in asked.candidates]


def share_of_the_kept(asked):
    """Set-relative: each score is a share of the total of those that remain."""
    total = sum(1 + number for number in asked.kept)
    return [(1 + candidate.number) / total for candidate in asked.candidates]


def contrary(asked):
    """Set-relative: it always prefers what is not kept."""
    return [1 + (candidate.number not in asked.kept) for candidate in asked.candidates]


def test_a_scorer_is_given_the_queries_and_the_text_and_decides_what_stays(path):
    asked = []
    with Ledger(path, scorers={"s": lambda request: asked.append(request) or oldest_first(request)}) as ledger:
        window = opened(ledger, *NOTES, scorer="s", horizon=["What is the port?"])
        assert shown(window)[:10] == list(range(10))
    assert (asked[0].queries[0], asked[0].queries[-1]) == ("Carry on with it.", "What is the port?")
    assert NOTES[0]["content"] in asked[0].candidates[1].text
    report = verify(path)
    assert (report.verdict, list(report.not_recomputed)) == ("verified", ["scores of a user's scorer"])


def test_a_set_relative_scorer_is_run_on_the_survivors_until_it_settles(path):
    with Ledger(path, scorers={"s": share_of_the_kept}) as ledger:
        (prune,) = events_of(opened(ledger, *NOTES, scorer="s", on_unstable="halt"), ev.Pruned)
    denominator = prune.denominator
    assert (denominator.stable, len(denominator.passes)) == (True, 2)
    assert denominator.passes[0].scores != denominator.passes[1].scores
    assert denominator.after == pytest.approx(10**6, abs=len(NOTES))
    assert verify(path).verdict == "verified"


def test_a_scorer_that_will_not_settle_has_its_first_pass_applied_and_its_inversion_recorded(path):
    with Ledger(path, scorers={"s": contrary}) as ledger:
        window = opened(ledger, *NOTES, scorer="s")
        (prune,) = events_of(window, ev.Pruned)
        assert 39 in shown(window) and 2 not in shown(window)
    first, second = (dict(zip(prune.denominator.segments, p.scores, strict=True)) for p in prune.denominator.passes[:2])
    assert not prune.denominator.stable
    assert first[2] == first[39] == second[39] < second[2]
    assert verify(path).verdict == "verified"


def test_a_policy_can_halt_on_a_scorer_that_will_not_settle(path):
    with Ledger(path, scorers={"s": contrary}) as ledger:
        with pytest.raises(UnstablePruneError):
            opened(ledger, *NOTES, scorer="s", on_unstable="halt")
        window = ledger.window("w")
        events = window.status().events
        with pytest.raises(UnstablePruneError):
            window.advance()
        assert (window.status().events, window.status().messages, window.status().prunes) == (events, 41, 0)
        window.amend(window.policy.changed(scorer="relevance"), **WHY)
        assert window.advance().tokens <= 3000
    assert verify(path).verdict == "verified"


@pytest.mark.parametrize("score", [0, -5, 1e9, 1e-12])
def test_a_pin_survives_any_score(path, score):
    with Ledger(path, scorers={"s": lambda asked: [score for _ in asked.candidates]}) as ledger:
        window = opened(ledger, note(1), scorer="s")
        window.pin(1)
        assert [n for n in window.advance(*NOTES).numbers if n is not None][:2] == [0, 1]
    assert verify(path).verdict == "verified"


@pytest.mark.parametrize(
    "plugins",
    [
        {"scorers": {"p": lambda asked, bad=bad: [bad] * len(asked.candidates)}}
        for bad in (math.nan, math.inf, "a", None)
    ]
    + [{"scorers": {"p": lambda asked: [1]}}, {"scorers": {"p": lambda asked: {}[asked.queries[0]]}}]
    + [{"counters": {"p": lambda text, bad=bad: bad}} for bad in (-1, 1.5, None, 2**40)]
    + [{"counters": {"p": lambda text: {}[text]}}],
)
def test_a_plugin_that_misbehaves_stores_nothing_and_its_error_holds_no_text(path, plugins):
    with Ledger(path, **plugins) as ledger:
        with pytest.raises(PluginError, match="'p'") as raised:
            opened(ledger, *NOTES, **{next(iter(plugins))[:-1]: "p"})
        assert "Carry on" not in str(raised.value) and "Migrate" not in str(raised.value)
        assert {record.event.name for record in ledger.window("w").records()} == {"opened.1", "format-declared.1"}


def test_a_users_counter_measures_the_budget(path):
    def words(text):
        return len(text.split())

    with Ledger(path, counters={"words": words}) as ledger:
        window = opened(ledger, *NOTES, counter="words", budget=600)
        view = window.view()
        assert window.status().prunes == 1
        assert sum(words(message["content"]) + 4 for message in view.messages) == view.tokens <= 600
    report = verify(path)
    assert (report.verdict, list(report.not_recomputed)) == ("verified", ["counts of a user's counter"])


@pytest.mark.parametrize("kind", ["counter", "scorer", "summariser"])
def test_a_turn_without_a_plugin_that_the_policy_names_is_refused_and_reading_is_not(path, kind):
    named = {"summaries": {kind: "p"}} if kind == "summariser" else {kind: "p"}
    with Ledger(path, **{f"{kind}s": {"p": len}}) as ledger:
        view = ledger.window("w", Policy(budget=900, **named)).advance(user("Hello."))
    with Ledger(path) as ledger:
        with pytest.raises(PluginError, match=f"{kind}s="):
            ledger.window("w").advance(user("Again."))
        assert ledger.window("w").view() == view


@pytest.mark.parametrize(
    "plugins", [{"counters": {"estimate": len}}, {"scorers": {"relevance": len}}, {"scorers": {"s": 1}}]
)
def test_a_plugin_must_be_a_function_with_a_name_of_its_own(path, plugins):
    with pytest.raises(InputError):
        Ledger(path, **plugins)
