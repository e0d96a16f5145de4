"""The model's tools, in a plain loop."""

import json

import pytest

from provenance_es import Policy, StoreError
from provenance_es.domain import events as ev
from provenance_es.tools import ALL, Tools
from tests.support.checker import check_request
from tests.support.talk import FORMATS, events_of, exchange, filler, text_of, user

TOOLS = Tools(ALL)


def filled(ledger, form="openai-chat"):
    window = ledger.window("w", Policy(budget=3000), form)
    window.advance(
        user("Find the leak."), *(exchange(form, (f"c{n}", "read", {"n": n}, filler(n, 600))) for n in range(4))
    )
    return window


def test_only_recall_is_on_by_default_and_tools_that_need_numbers_bring_the_outline():
    assert (Tools().names, Tools(["justify"]).names, Tools(()).names) == (("recall",), ("outline", "justify"), ())
    assert "$ref" not in json.dumps(TOOLS.definitions())


@pytest.mark.parametrize("form", FORMATS)
def test_answers_are_results_of_the_windows_format(ledger, form):
    window = filled(ledger, form)
    both = exchange(form, ("a", "recall", {"query": filler(1, 60)}, ""), ("b", "recall", {"message": -5}, ""))
    reply = both[: 2 if form == "openai-responses" else 1]
    found, wrong = TOOLS.answer(window, reply)
    assert (
        filler(1, 600) in str(found) and "Error: " in str(wrong) and ("is_error" in str(wrong)) == (form == "anthropic")
    )
    check_request(form, window.advance(reply, found, wrong).messages)
    assert TOOLS.answer(window, exchange(form, ("c", "read", {}, ""))[0]) == []


@pytest.mark.parametrize(
    ("name", "arguments", "hint"),
    [
        ("recall", '{"message": ', "JSON object"),
        ("recall", "[1]", "JSON object"),
        ("recall", {"message": 1, "part": 9}, "no part 9"),
        ("recall", {"message": 10**30}, "number"),
        ("recall", {"query": " "}, "query"),
        ("recall", {"id": 1}, "message, query, part"),
        ("erase", {}, "no such tool"),
        ("propose", {"drop": [1]}, "reason"),
        ("propose", {"drop": ["the second"], "reason": "r"}, "number"),
        ("propose", {"drop": [8], "reason": "r"}, "newest"),
        ("propose", {"drop": [1], "reason": "r", "policy_hash": "0"}, "policy_hash"),
        ("justify", {"decision": "d", "cites": []}, "cite"),
        ("justify", {"decision": "d", "cites": [99]}, "99"),
        ("draft_policy", {"changes": {"bugdet": 1}, "reason": "r"}, "bugdet"),
        ("draft_policy", {"changes": {"self": 1}, "reason": "r"}, "self"),
        ("draft_policy", {"changes": {"budget": float("nan")}, "reason": "r"}, "JSON"),
        ("draft_policy", {"changes": {}, "reason": "r"}, "same"),
    ],
)
def test_a_wrong_call_is_an_error_that_says_what_to_mend(ledger, name, arguments, hint):
    window = filled(ledger)
    result = TOOLS.call(window, name, arguments)
    assert result.error and hint in result.text and not window.status().prunes and not window.drafts()


def test_the_outline_gives_the_numbers_that_a_summary_takes(ledger):
    window = filled(ledger)
    assert f'2: tool, goes with 1: "{filler(0, 600)[:20]}' in TOOLS.call(window, "outline", "").text
    opening = " ".join(filler(0, 600).split()[:5])
    claims = [{"text": f"The file opens with {opening}.", "cites": [2], "quote": opening}]
    assert not TOOLS.call(
        window, "propose", {"summarise": [1], "summary": claims, "reason": "read", "drop": None}
    ).error
    assert "cited" in text_of(window.advance()) and ": summary, " in TOOLS.call(window, "outline", {}).text


def test_a_call_that_is_run_again_is_recorded_once(ledger):
    window = filled(ledger)
    for name, arguments, event in (
        ("justify", {"decision": "It is in the first file.", "cites": [2]}, ev.Justified),
        ("propose", {"drop": [3], "reason": "read"}, ev.Proposed),
        ("draft_policy", {"changes": {"low_water": 0.5}, "reason": "room"}, ev.Drafted),
    ):
        first, second = (TOOLS.call(window, name, arguments) for _ in range(2))
        assert first == second and not first.error and len(events_of(window, event)) == 1


def test_a_failure_of_the_ledger_is_not_the_models_to_fix(ledger):
    window = filled(ledger)
    ledger.close()
    with pytest.raises(StoreError):
        TOOLS.call(window, "recall", {"message": 1})
