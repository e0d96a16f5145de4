"""An operator moves a window to another version, counter or list of tools. Nothing moves by itself."""

import json

import pytest

from provenance_es import Claim, InvalidPolicyError, Ledger, PluginError, Policy, PolicyDriftError, verify
from provenance_es.audit.report.chronicle import Chronicle
from provenance_es.audit.report.outline import evidence, records
from provenance_es.audit.source import open_source
from provenance_es.domain import events as ev
from tests.support.checker import check_request, quarter_tokens
from tests.support.command import run, saved
from tests.support.editing import WHY, propose
from tests.support.keeping import TASK, work
from tests.support.talk import FORMATS, assistant, events_of, exchange, filler, text_of, user
from tests.support.wandering import comparable

FIRST = Policy(budget=1500, version=1)
RULE, FACT, SECRET = "Never deploy on Friday.", "The replica billing_db7 listens on port 6543.", "Her name is Ada."
COUNTERS = {"counters": {"thirds": lambda text: len(text) // 3}}


def used(ledger, policy=FIRST, form="openai-chat"):
    """Message 2 is a rule, 3 a secret, 5 a fact and 7 a to-do list. It has been pruned."""
    window = ledger.window("w", policy, form)
    window.advance(TASK, assistant("Ready."), user(RULE), system="Be brief.")
    window.append(assistant(SECRET), user("Go on."), assistant(f"Done. {FACT} {filler(77, 300)}"))
    window.append(*exchange(form, ("t", "jot", {}, "Still to do: the coupons table. " + filler(78, 300))))
    work(window, 14)
    assert window.status().prunes
    return window


def move(window, **fields):
    return window.amend(window.policy.changed(**(fields or {"version": 2})), **WHY)


def views_of(window):
    return [window.view(turn) for turn in range(window.status().turns)]


def assert_sound(ledger, window):
    for view in views_of(window):
        check_request(window.format, view.messages)
        assert view.tokens <= window.policy.budget
    for depth in ("decisions", "evidence"):
        report = ledger.verify(depth=depth)
        assert (report.findings, report.incomplete) == ([], [])


@pytest.mark.parametrize("form", FORMATS)
def test_a_moved_window_keeps_its_past_and_goes_on_under_version_2(path, form):
    with Ledger(path) as ledger:
        window = used(ledger, form=form)
        past = views_of(window)
        assert "pruned]" in text_of(past[-1]) and ("version", "1", "2") in move(window).diff
        view = text_of(window.advance(assistant("That is all."), user("Which port does billing_db7 listen on?")))
        assert all(text in view for text in (TASK["content"], RULE, FACT)) and "pruned]" not in view
        assert all(RULE in text for text in work(window, 14, 100))
        live = comparable(window)
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=1500))
        assert comparable(window) == live and views_of(window)[: len(past)] == past
        assert "read again" in str(window.explain(2))
        assert_sound(ledger, window)


def test_a_window_that_was_never_pruned_keeps_its_view(ledger):
    window = ledger.window("w", FIRST)
    before = window.advance(TASK, assistant("Ready."), user(RULE))
    move(window)
    assert window.advance().messages == before.messages
    assert_sound(ledger, window)


def test_nothing_moves_a_window_but_a_policy_that_names_the_version(ledger):
    used(ledger)
    window = ledger.window("w", Policy(budget=1500))
    window.amend(Policy(budget=1600), **WHY)
    window.approve(window.draft(Policy(budget=1700), reason="More."), **WHY)
    with pytest.raises(PolicyDriftError):
        ledger.window("w", Policy(budget=1700, version=2))
    window.draft(window.policy.changed(version=2), reason="Newer.")
    assert "pruned]" in work(window, 14, 100)[-1]
    assert {policy.version for policy in window.lineage()} == {1}
    assert not events_of(window, ev.Reread)


def test_a_field_of_version_2_does_not_move_a_window_unasked(ledger):
    window = used(ledger)
    with pytest.raises(InvalidPolicyError, match="version"):
        window.amend(Policy(budget=1500, failure_turns=5), **WHY)
    assert window.policy == FIRST


def test_a_window_cannot_move_back(ledger):
    window = used(ledger, Policy(budget=1500))
    with pytest.raises(InvalidPolicyError, match="cannot go back"):
        window.amend(FIRST, **WHY)


@pytest.mark.parametrize("before", [False, True], ids=["after", "before"])
@pytest.mark.parametrize("number", [2, 3, 6, 7, 35])
def test_a_move_and_an_erasure_verify_in_either_order(ledger, before, number):
    window = used(ledger)
    for step in sorted(("erase", "move"), reverse=not before):
        ledger.erase("w", number, **WHY) if step == "erase" else move(window)
        work(window, 5, 100 if step == "erase" else 200)
    assert window.explain(number).status == "erased"
    assert_sound(ledger, window)


def test_a_summary_stays_through_a_move_and_is_counted_again(ledger):
    window = ledger.window("w", FIRST)
    window.advance(TASK, assistant(f"{FACT} {filler(1, 600)}"), user("Go on."))
    name = propose(window, summarise=[1], summary=[Claim("A port.", [1], "port 6543")]).summary
    tokens = window.explain(name).tokens
    move(window, version=2, counter="chars/4")
    view = window.advance()
    assert "A port." in text_of(view) and window.explain(name).tokens != tokens
    assert quarter_tokens(view.messages) <= view.tokens
    assert_sound(ledger, window)


def test_an_observed_window_moves_and_is_judged_as_before(ledger):
    window, messages = ledger.window("w", FIRST), [TASK, assistant("Ready."), user(RULE)]
    window.observe(messages)
    window.observe([user("Earlier: things happened."), *messages[1:]])
    move(window)
    window.observe([*messages[:2], assistant("Deploying.")])
    window.observe([*messages, assistant("Deploying."), user("Good.")][-2:])
    assert "lost-user-words" in dict(events_of(window, ev.Observed)[-1].violations)
    assert window.status().observing and ledger.verify().verdict == "verified"


def test_a_move_to_your_own_counter_counts_the_history_with_it(path):
    with Ledger(path, **COUNTERS) as ledger:
        window = used(ledger)
        move(window, version=2, counter="thirds")
        assert window.explain(5).tokens == len(window.message(5)["content"]) // 3 + 4
        work(window, 8, 100)
        assert_sound(ledger, window)
        move(window, counter="chars/4")
        view = window.advance(user("And now?"))
        assert quarter_tokens(view.messages) <= view.tokens
        assert_sound(ledger, window)


def test_a_move_without_the_windows_counter_is_refused_and_stores_nothing(path):
    with Ledger(path, **COUNTERS) as ledger:
        used(ledger, FIRST.changed(counter="thirds"))
    with Ledger(path) as ledger:
        window = ledger.window("w")
        before = window.status()
        with pytest.raises(PluginError, match="thirds"):
            move(window)
        assert (window.status(), window.policy.version) == (before, 1)
        move(window, version=2, counter="estimate")
        work(window, 3, 100)
        assert_sound(ledger, window)


def test_naming_a_tool_bears_on_its_earlier_calls(ledger):
    window = ledger.window("w", Policy(budget=1500))
    window.advance(TASK, *exchange("openai-chat", ("t", "jot", {}, "Still to do: coupons. " + filler(78, 300))))
    move(window, tools={"state": ["jot"]})
    assert all(filler(78, 300) in view for view in work(window, 30))
    move(window, tools={"state": []})
    assert filler(78, 300) not in work(window, 30, 100)[-1]
    assert_sound(ledger, window)


def test_the_command_moves_a_window_only_for_a_file_that_names_the_version(path, tmp_path):
    with Ledger(path) as ledger:
        used(ledger)
    why, window = ("--actor", "ops", "--reason", "Upgrade."), ("--ledger", path, "--window", "w")
    same = saved(tmp_path / "same.json", {"budget": 1500})
    assert run("policy", "check", same, *window).status == 0
    assert run("policy", "diff", same, *window, "--json").json["changes"] == []
    for fields, version in (({"budget": 1600}, 1), ({"budget": 1600, "version": 2, "counter": "chars/4"}, 2)):
        assert run("policy", "amend", path, "w", "--policy", saved(tmp_path / "p.json", fields), *why).status == 0
        assert run("show", path, "w", "--json").json["policy_version"] == version
    assert "version" in run("policy", "show", path, "w").out and "pruned]" in run("show", path, "w", "--turn", -1).out
    assert verify(path).verdict == "verified"


def test_the_report_shows_each_turn_as_its_own_version_showed_it(ledger, path):
    window = used(ledger)
    move(window)
    work(window, 10, 100)
    window.advance(assistant("That is all."), user("Which port does billing_db7 listen on?"))
    with open_source(path) as (source, origin):
        chronicle = Chronicle().read(records(source, origin, "w", window.status().events))
        data, slots = chronicle.data("w", evidence(source, origin, "w", True)), []
    for turn, view in zip(data["turns"], views_of(window), strict=True):
        slots = [
            n for change in turn["view"] for n in (slots[slice(*change)] if isinstance(change, list) else [change])
        ]
        texts = (data["texts"][text] for n in slots for text, _ in data["slots"][n]["items"])
        assert [_message(text) for text in texts] == view.messages[1:]
    assert [step.status for step in data["messages"][5]["life"]][-2:] == ["pruned", "recalled"]
    assert not any("The event" in act["title"] for act in data["acts"])


def _message(text):
    parts = (part if isinstance(part, str) else json.dumps(text["blocks"][part]["text"]) for part in text["json"])
    return json.loads("".join(parts))
