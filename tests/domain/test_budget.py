"""The budget holds in the provider's tokens."""

import random

import pytest

from provenance_es import Ledger, Policy, Reply
from provenance_es.audit.whatif import whatif
from provenance_es.domain import events as ev
from provenance_es.verifier.replay import REPORTED
from tests.support.talk import assistant, events_of, filler, user

BUDGET = 3000


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "budget.db") as opened:
        yield opened


def talk(window, turns, count, limit=None, error="Input is too long for requested model.", model="m", size=900):
    """Gives what the provider counted of each request that it took. `count` gets our count and the turn."""
    rng, counted = random.Random(1), []
    for turn in range(turns):
        view = window.advance(user(f"{filler(turn, rng.randrange(40, size))}?"), settings={"model": model})
        while limit and (tokens := count(view.tokens, turn)) > limit:
            window.failed(RuntimeError(error.format(tokens=tokens, limit=limit)))
            smaller = window.advance()
            assert smaller.tokens < view.tokens
            view = smaller
        counted.append(count(view.tokens, turn))
        window.append(Reply([assistant(filler(-turn, rng.randrange(40, 400)))], input_tokens=counted[-1]))
    return counted


def failures(window):
    return sum(event.outcome == "too-long" for event in events_of(window, ev.Answered))


@pytest.mark.parametrize(
    "count",
    [lambda ours, _: 2 * ours, lambda ours, _: ours + 500, lambda ours, turn: ours * (197 + turn * 5 % 7) // 100 + 40],
    ids=["twice", "overhead", "uneven"],
)
def test_no_request_is_over_budget_in_the_provider_s_tokens_and_the_room_is_used(ledger, count):
    window = ledger.window("w", Policy(budget=BUDGET))
    counted = talk(window, 50, count)
    assert 0.9 * BUDGET < max(counted[3:]) <= BUDGET
    assert window.status().prunes < 50 / 2
    report = ledger.verify()
    assert report.verdict == "verified"
    assert report.not_recomputed[REPORTED]


@pytest.mark.parametrize(
    "count",
    [
        lambda ours, turn: None,
        lambda ours, turn: 0,
        lambda ours, turn: 10**9,
        lambda ours, turn: ours // 2,
        lambda ours, turn: ours * (5 if turn % 7 == 6 else 1),
    ],
    ids=["missing", "zero", "absurd", "lower", "stray"],
)
def test_usage_that_tells_nothing_changes_no_view(ledger, count):
    told, untold = (ledger.window(name, Policy(budget=BUDGET)) for name in "ab")
    talk(told, 25, count)
    talk(untold, 25, lambda *_: None)
    assert [told.view(turn).messages for turn in range(25)] == [untold.view(turn).messages for turn in range(25)]


@pytest.mark.slow
@pytest.mark.parametrize("error", ["prompt is too long: {tokens} tokens > {limit} maximum", "Input is too long."])
@pytest.mark.parametrize("full", [False, True], ids=["growing", "full"])
def test_a_limit_below_the_budget_costs_at_most_three_calls_in_200_turns(ledger, error, full):
    window = ledger.window("w", Policy(budget=12_000))
    if full:
        window.append([each(filler(n, 1500)) for n in range(14) for each in (user, assistant)])
    counted = talk(window, 200, lambda ours, _: 2 * ours, limit=4000, error=error)
    assert 1 <= failures(window) <= 3
    assert max(counted[100:]) > 4000 / 3
    assert not events_of(window, ev.Amended)
    assert ledger.verify().verdict == "verified"


def test_what_one_model_refused_binds_neither_another_nor_an_amended_policy(ledger):
    window = ledger.window("w", Policy(budget=BUDGET))
    talk(window, 12, lambda ours, _: ours, limit=1000)
    assert max(talk(window, 15, lambda ours, _: ours, model="larger")) > 2000
    assert max(talk(window, 3, lambda ours, _: ours)) <= 1000
    window.amend(Policy(budget=BUDGET + 1), actor="ops", reason="the limit was raised")
    assert max(talk(window, 15, lambda ours, _: ours)) > 2000


@pytest.mark.parametrize(
    ("version", "facts"), [(1, {}), (2, {"source": "log"}), (2, {"cumulative": True})], ids=["v1", "log", "cumulative"]
)
def test_some_usage_is_only_recorded(ledger, version, facts):
    window = ledger.window("w", Policy(budget=BUDGET, version=version))
    view = window.advance(user(filler(0, 4000)))
    window.append(Reply([assistant("Fine.")], input_tokens=4 * view.tokens, **facts))
    window.advance(user("And?"))
    assert not window.status().prunes
    assert REPORTED not in ledger.verify().not_recomputed


def test_no_run_of_errors_leaves_a_window_without_room(ledger):
    window = ledger.window("w", Policy(budget=BUDGET))
    window.append(user(filler(0, 2000)), pin=True)
    for _ in range(8):
        view = window.advance(user("And?"))
        window.failed("context_length_exceeded")
    assert view.messages[-1] == user("And?")


def test_whatif_under_the_same_policy_follows_the_same_reports(ledger):
    window = ledger.window("w", Policy(budget=BUDGET))
    talk(window, 20, lambda ours, _: 2 * ours, limit=2400)
    assert failures(window)
    assert whatif(window, window.policy).parting is None
