"""Each guard refuses what it must, and lets the nearest harmless proposal through."""

import re
from pathlib import Path
from typing import get_args

import pytest

from provenance_es import AnchorError, Claim, Entry, InputError, Ledger, NotFoundError, Proposal, RefusedError, verify
from provenance_es.domain import events as ev
from tests.support.editing import WHY, note, opened, propose, shown
from tests.support.talk import assistant, events_of, exchange, filler, text_of, user


def failure(call, text="Error: the lock is held", path="a"):
    return exchange("openai-chat", (call, "deploy", {"path": path}, text))


@pytest.fixture(autouse=True)
def _every_history_replays(ledger):
    yield
    assert ledger.verify().findings == []


def refused(window, guard, **wish):
    before = shown(window)
    verdict = propose(window, **wish)
    assert (verdict.accepted, verdict.guards) == (False, (guard,))
    assert guard in verdict.reason
    assert {name for _, name in window.escalations()[verdict.escalation].subjects} == {guard}
    assert shown(window) == before
    return verdict


def passes(window, **wish):
    escalations = window.escalations()
    verdict = propose(window, **wish)
    assert (verdict.accepted, verdict.escalation, window.escalations()) == (True, None, escalations)
    assert not {*wish.get("drop", ()), *wish.get("summarise", ())} & {*shown(window)}
    return verdict


CITERS = {
    "decision": lambda window: window.justify("We go on.", [2]),
    "summary": lambda window: passes(window, summarise=[4], summary=[Claim("As before.", [2], "Note 2")]),
    "amendment": lambda window: window.amend(window.policy.changed(budget=3001), cites=[2], **WHY),
    "keep": lambda window: passes(window, keep=[2]),
}


@pytest.mark.parametrize("citer", CITERS)
def test_load_bearing_refuses_a_cited_message_and_not_its_neighbour(ledger, citer):
    window = opened(ledger, *map(note, range(1, 5)))
    CITERS[citer](window)
    assert refused(window, "load-bearing", drop=[2, 3]).protected == (2,)
    refused(window, "load-bearing", summarise=[2], summary="A note.")
    passes(window, drop=[1, 3])


def test_surviving_a_cut_or_being_cited_by_a_draft_or_a_refused_proposal_bears_no_load(ledger):
    window = opened(ledger, *map(note, range(1, 40)))
    assert window.status().prunes == 1
    window.draft(window.policy.changed(budget=3001), reason="More room.", cites=[39])
    refused(window, "user-words", drop=[0], keep=[39])
    passes(window, drop=[39])


def test_last_negative_refuses_the_last_copy_of_a_failure_and_not_the_one_before(ledger):
    window = opened(ledger, *failure("a"), *failure("b"))
    refused(window, "last-negative", drop=[1, 3])
    passes(window, drop=[4])
    refused(window, "last-negative", drop=[2])


def test_a_failure_may_go_once_the_same_call_has_succeeded(ledger):
    window = opened(ledger, *failure("a"), *failure("b", "Deployed.", path="another"))
    refused(window, "last-negative", drop=[1])
    window.advance(*failure("c", "Deployed."), user("Good."))
    passes(window, drop=[1])


@pytest.mark.parametrize("cites", [[], [99], ["s99"], [2], [1, 99]], ids=str)
def test_unsupported_decision_refuses_absent_unknown_and_erased_citations(ledger, cites):
    window = opened(ledger, *map(note, range(1, 4)))
    ledger.erase("w", 2, **WHY)
    window.advance()
    refused(window, "unsupported-decision", summarise=[1], summary=[Claim("We chose B.", cites, decision=True)])
    passes(window, summarise=[1], summary=[Claim("B is a letter.", cites)])


def test_a_decision_may_cite_a_message_that_is_only_in_the_sidecar(ledger):
    window = opened(ledger, *map(note, range(1, 4)))
    passes(window, drop=[2])
    passes(window, summarise=[1], summary=[Claim(f"We chose {filler(2, 20)}", [2], decision=True)])


def test_pinned_text_refuses_pins_and_the_policy_and_not_a_released_pin(ledger):
    window = opened(ledger, {"role": "system", "content": "Be exact."}, Entry(note(2), pin=True), instructions="Obey.")
    for target in (1, 2, "policy"):
        assert refused(window, "pinned-text", drop=[target]).protected == (target,)
        refused(window, "pinned-text", summarise=[target], summary="Shorter.")
    window.release(2, **WHY)
    passes(window, drop=[2])


def test_user_words_refuses_a_statement_and_not_a_duplicate_or_a_thank_you(ledger):
    rule = user("The figures in these tables are in euros.")
    window = opened(ledger, rule, note(2), rule, note(4), user("Thanks!"))
    passes(window, drop=[1, 5])
    refused(window, "user-words", drop=[3])


def test_a_guard_can_be_switched_off_unless_its_door_halts(ledger):
    off = {"guards": {"last_negative": False}}
    passes(opened(ledger, *failure("a"), **off), drop=[1])
    refused(opened(ledger, *failure("a"), id="strict", halt_on=["negative-result"], **off), "last-negative", drop=[1])


def test_a_lesser_fault_does_not_keep_a_guard_from_escalating(ledger):
    window = opened(ledger, Entry(note(1), pin=True))
    assert "pinned-text" in propose(window, summarise=[1, 2], summary=filler(0, 9000)).guards


def test_an_escalation_is_anchored_at_once_and_listed_until_it_is_resolved(ledger, path):
    window = opened(ledger, *failure("a"))
    assert verify(path).unanchored > 0
    escalation = refused(window, "last-negative", drop=[1]).escalation
    with Ledger(path, read_only=True) as other:
        assert list(other.window("w").escalations()) == [escalation]
    assert verify(path).unanchored <= 1  # The turn that looked at the view.
    window.resolve(escalation, approve=False, **WHY)
    assert window.escalations() == {}
    assert 1 in shown(window)
    assert "The refused proposal was dismissed" in str(window.explain(1))
    with pytest.raises(NotFoundError):
        window.resolve(escalation, approve=True, **WHY)


def test_approving_an_escalation_carries_the_proposal_out(ledger):
    window = opened(ledger, *failure("a"))
    window.resolve(refused(window, "last-negative", drop=[1]).escalation, approve=True, **WHY)
    assert [record.actor for record in window.records()[-2:]] == ["ops", "ops"]
    assert 1 not in shown(window)
    assert events_of(window, ev.Pruned)[0].doors == ((1, "negative-result"),)


SINCE = {
    "load-bearing": lambda ledger, window: window.justify("We go on.", [3]),
    "pinned": lambda ledger, window: window.pin(3),
    "absent": lambda ledger, window: ledger.erase("w", 3, **WHY),
    "too-large": lambda ledger, window: window.amend(window.policy.changed(shares={"summary": 0.001}), **WHY),
}


@pytest.mark.parametrize("change", SINCE)
def test_an_approval_waives_only_what_the_escalation_lists(ledger, change):
    window = opened(ledger, *failure("a"), note(3))
    escalation = refused(window, "last-negative", summarise=[1, 3], summary="Things were tried.").escalation
    SINCE[change](ledger, window)
    with pytest.raises(RefusedError, match=change):
        window.resolve(escalation, approve=True, **WHY)
    assert list(window.escalations()) == [escalation]


@pytest.mark.parametrize(
    ("wish", "objection", "hint"),
    [
        ({"drop": [1], "policy_hash": "0" * 64}, "policy", "current view"),
        ({"drop": [1], "turn": 7}, "stale", "the last, 0"),
        ({"drop": [9, "s4"]}, "unknown", "s4, 9"),
        ({"drop": [1], "keep": [1]}, "unknown", "twice: 1"),
        ({}, "empty", "name something"),
        ({"summarise": [1]}, "empty", "its text"),
        ({"drop": [1], "summary": "Of what?"}, "empty", "its messages"),
        ({"drop": [3]}, "newest", "message 3"),
        ({"summarise": [1, 2], "summary": filler(0, 3000)}, "too-large", "Shorten"),
        ({"summarise": [1], "summary": filler(0, 400)}, "no-gain", "cover more"),
    ],
)
def test_a_refusal_is_recorded_and_says_what_to_do(ledger, wish, objection, hint):
    window = opened(ledger, note(1), note(2), last=assistant("Done."))
    verdict = propose(window, **wish)
    assert (verdict.accepted, verdict.escalation) == (False, None)
    assert hint in verdict.reason
    assert window.records()[-1].event.objection[0] == objection


def test_retrying_a_proposal_changes_nothing_even_from_another_process(ledger, path):
    window = opened(ledger, note(1), *failure("a"))
    for wish in ({"drop": [1], "reason": "Noise."}, {"drop": [2]}):
        verdict, events = propose(window, **wish), window.status().events
        with Ledger(path) as other:
            assert propose(other.window("w"), **wish) == verdict
        assert window.status().events == events


def test_a_key_serves_one_call_only(ledger):
    window = opened(ledger, note(1), note(2))
    seen = {"policy_hash": window.policy.hash, "turn": 0}
    calls = [
        lambda n, key: window.propose(Proposal(keep=[n], **seen), key=key),
        lambda n, key: window.justify("So.", [n], key=key),
        lambda n, key: window.draft(window.policy.changed(budget=n), reason="So.", key=key),
        lambda n, key: window.amend(window.policy.changed(budget=5000 + n), key=key, **WHY),
    ]
    for key, call in zip("abcd", calls, strict=True):
        first, events = call(1, key), window.status().events
        assert call(1, key) == first
        with pytest.raises(InputError, match="idempotency key"):
            call(2, key)
        assert window.status().events == events


@pytest.mark.parametrize(
    "wish",
    [{"drop": "12"}, {"drop": 1}, {"drop": None}, {"drop": [-1]}, {"drop": [True]}, {"drop": ["one"]}, {"turn": "0"},
     {"turn": 10**5000}, {"reason": 5}, {"summarise": [1], "summary": [{"content": "x"}]}],
    ids=lambda wish: next(iter(wish)),
)  # fmt: skip
def test_a_malformed_proposal_is_an_input_error_and_stores_nothing(ledger, wish):
    window = opened(ledger, note(1))
    events = window.status().events
    with pytest.raises(InputError):
        propose(window, **wish)
    assert window.status().events == events


def test_passing_the_limit_on_unanchored_tokens_anchors(ledger, path):
    window = opened(ledger, *map(note, range(1, 6)), provenance={"unanchored": 150})
    propose(window, drop=[1])
    assert 0 < window.status().unanchored <= 150 and verify(path).unanchored > 0
    propose(window, drop=[2])
    assert window.status().unanchored == verify(path).unanchored == 0


@pytest.mark.parametrize("on_excess", ["anchor", "halt"])
def test_with_the_anchor_down_only_a_halting_policy_withholds_the_view(tmp_path, on_excess):
    down = []

    def anchor(checkpoint):
        if down:
            raise OSError("the anchor is down")

    with Ledger(tmp_path / "anchored.db", anchors=[anchor]) as ledger:
        window = opened(ledger, note(1), provenance={"unanchored": 10, "on_excess": on_excess})
        down.append(True)
        if on_excess == "halt":
            for messages in ([*map(note, range(3, 40))], []):
                with pytest.raises(AnchorError):
                    window.advance(*messages)
        else:
            window.advance(*map(note, range(3, 40)))
        assert window.status().unanchored > 10
        down.clear()
        ledger.checkpoint()
        assert window.advance().tokens <= 3000
        assert window.status().unanchored == 0


@pytest.mark.parametrize("on_excess", ["anchor", "halt"])
def test_passing_the_limit_on_assertions_escalates_or_refuses(ledger, on_excess):
    window = opened(ledger, *map(note, range(1, 5)), provenance={"assertion": 10, "on_excess": on_excess})
    passes(window, summarise=[1], summary="x" * 40)
    passes(window, summarise=[2], summary=[Claim("The note has a number.", [2], "Note 2")])
    assert window.status().asserted == 10
    verdict = propose(window, summarise=[3], summary="More")
    assert verdict.accepted == ("More" in text_of(window.advance())) == (on_excess == "anchor")
    assert [event.cause for event in window.escalations().values()] == ["assertion"] * verdict.accepted
    assert verdict.accepted or "11 tokens of unquoted claims" in verdict.reason


def test_the_manual_lists_every_guard_with_a_test_that_exists():
    tests = Path(__file__).parent
    page = (tests.parents[1] / "docs" / "self-editing.md").read_text()
    rows = dict(re.findall(r"^\| `?([^|`]+)`? \|.*`(test_\w+)` \|$", page, re.MULTILINE))
    source = (tests / "test_guards.py").read_text() + (tests / "test_order.py").read_text()
    assert rows.keys() >= set(get_args(ev.Guard))
    assert [name for name in rows.values() if f"def {name}(" not in source] == []


def test_a_refused_proposal_that_is_repeated_waits_on_one_escalation(ledger):
    window = opened(ledger, note(1), note(2))
    first = propose(window, drop=[0], reason="Old.").escalation
    window.advance(note(3))
    assert propose(window, drop=[0], reason="Still old.").escalation == first
    other = propose(window, drop=[0, 1]).escalation
    assert list(window.escalations()) == [first, other]
    window.resolve(first, approve=False, **WHY)
    assert propose(window, drop=[0]).escalation > other
