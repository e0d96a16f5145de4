"""What holds in every framework."""

import asyncio
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from provenance_es import InputError, Ledger, PinnedOverflowError, Policy, PolicyDriftError, tools
from provenance_es.domain import events as ev
from tests.support.agents import POLICY, RULE, SYSTEM, conversation, read, reads, reduced, texts
from tests.support.checker import check_request
from tests.support.drivers import DRIVERS
from tests.support.talk import events_of, filler, user

pytestmark = pytest.mark.slow
each_framework = pytest.mark.parametrize("kind", DRIVERS)
with_and_without_history = pytest.mark.parametrize("history", [True, False], ids=["history", "ledger-alone"])


def said(driver):
    """What the model last read, after the system prompt."""
    return texts(driver.script.received[-1])[1:]


def chat(driver, count, size=0):
    for number in range(count):
        driver.say(f"question {number}" + (f" {filler(number, size)}?" if size else ""))


@pytest.mark.parametrize(("kind", "how"), [(kind, how) for kind in DRIVERS for how in kind.ways])
def test_for_200_steps_the_model_gets_each_view_and_the_early_rule(ledger, kind, how):
    driver, stored = kind(ledger, history=how in ("sync", "async-stream")), 0
    for run in range(10):
        steps = [reads(*(f"{run}/{step}/{n}" for n in range(1 + 2 * (step % 7 == 3)))) for step in range(19)]
        answer = driver.say(f"Now do part {run}." if run else f"Tidy the module. {RULE}", *steps, how=how)
        assert answer.endswith(f"answer {run}")
        apart = {"openai-chat": 1, "openai-responses": 2}.get(driver.window.format, 0)
        stored += 2 + sum(2 + apart * (len(step) - 1) for step in steps)
    window = driver.window
    assert len(driver.script.received) == 200 and driver.check().verdict == "verified"
    assert all(RULE in "".join(texts(received)) for received in driver.script.received)
    assert window.status().messages == stored and window.status().prunes > 10
    for view in map(window.view, range(200)):
        check_request(view.format, view.messages)
        assert view.tokens <= POLICY.budget and len(driver.script.tools) == 2
        assert all(name in str(view.tools) for name in driver.script.tools)


@each_framework
def test_an_edit_is_an_event_and_the_old_words_stay_only_on_the_record(ledger, kind):
    driver = kind(ledger)
    chat(driver, 3)
    driver.edit(2, "edited")
    driver.say("next")
    assert said(driver) == ["question 0", "answer 0", "edited", "answer 1", "question 2", "answer 2", "next"]
    assert [event.to for event in events_of(driver.window, ev.Rewound)] == [2]
    assert "question 1" in str(driver.window.message(2))
    driver.check()


@each_framework
def test_a_pop_withdraws_only_what_was_popped(ledger, kind):
    driver = kind(ledger)
    chat(driver, 3)
    driver.pop(2)
    driver.say("instead")
    assert said(driver) == ["question 0", "answer 0", "question 1", "answer 1", "instead"]
    assert driver.window.conversation() == [0, 1, 2, 3, 6, 7]
    driver.check()


@each_framework
def test_the_oldest_messages_can_be_deleted_too(ledger, kind):
    driver = kind(ledger)
    chat(driver, 3)
    driver.delete(0, 2)
    driver.say("next")
    assert said(driver) == ["question 1", "answer 1", "question 2", "answer 2", "next"]
    assert len(events_of(driver.window, ev.Rewound)) == 1


@each_framework
@pytest.mark.parametrize("turns", [2, 30])
def test_after_a_clear_nothing_old_is_shown_or_recalled(ledger, kind, turns):
    driver = kind(ledger)
    chat(driver, turns, size=300)
    driver.clear()
    driver.say("question 0", [("recall", {"query": filler(1, 300)})])
    assert said(driver) == ["question 0", "", "Nothing matches. Try other words, or a message number."]
    assert len(events_of(driver.window, ev.Rewound)) == 1
    driver.check()


@each_framework
@with_and_without_history
def test_the_same_words_said_twice_are_two_messages(ledger, kind, history):
    driver = kind(ledger, history=history)
    for _ in range(4):
        driver.say("again", "the same")
    assert conversation(driver.window) == ["again", "the same"] * 4 and driver.window.status().messages == 8


@each_framework
def test_asking_again_after_a_failed_call_duplicates_nothing(ledger, kind):
    driver = kind(ledger, history=False)
    driver.say("first")
    for _ in range(2):
        with pytest.raises(ConnectionError):
            driver.say("second", ConnectionError())
    driver.say("second")
    assert conversation(driver.window) == ["first", "answer 0", "second", "answer 1"]
    assert driver.window.status().messages == 4
    driver.check()


@each_framework
@with_and_without_history
def test_a_restart_between_runs_loses_and_duplicates_nothing(path, kind, history):
    with Ledger(path) as ledger:
        driver = kind(ledger, history=history)
        driver.say(RULE, reads("a", "b"))
        chat(driver, 25, size=300)
        before = driver.window.status().messages
    with Ledger(path) as ledger:
        driver.restart(ledger)
        driver.say("after")
        assert RULE in said(driver) and said(driver)[-2:] == ["answer 25", "after"]
        assert driver.window.conversation() == list(range(before + 2))
        driver.check()


@each_framework
def test_with_the_ledger_alone_a_run_that_died_midway_is_still_there(path, kind):
    with Ledger(path) as ledger, pytest.raises(ConnectionError):
        driver = kind(ledger, history=False)
        driver.say(RULE, reads("a", "b"), ConnectionError())
    with Ledger(path) as ledger:
        driver.restart(ledger)
        driver.say("go on")
        assert list(filter(None, said(driver))) == [RULE, read("a"), read("b"), "go on"]
        assert not events_of(driver.window, ev.Rewound)
        driver.check()


@each_framework
@with_and_without_history
def test_an_oversized_result_is_excerpted_and_can_be_read_in_parts(ledger, kind, history):
    driver = kind(ledger, history=history)
    driver.say("Read it.", reads("big", size=40_000), [("recall", {"message": 2, "part": 3})])
    assert "cut for size: recall message" in texts(driver.script.received[1])[-1]
    assert said(driver)[-1].startswith("[old text, part 3") and said(driver)[-1][-100:] in read("big", 40_000)
    driver.say("Thanks.")
    assert not events_of(driver.window, ev.Rewound)
    driver.check()


@each_framework
def test_only_recall_is_offered_by_default_and_bad_arguments_are_the_models_to_fix(ledger, kind):
    driver = kind(ledger)
    wrong = [{"message": "the first"}, {}, {"message": 999}, {"number": 1}]
    driver.say(RULE, *([("recall", arguments)] for arguments in [*wrong, {"message": 0}]))
    assert sorted(driver.script.tools) == ["read", "recall"]
    results = [text for role, text, _, _ in driver.script.received[-1] if role == "tool"]
    assert [text.startswith("Error: ") for text in results] == [True] * 4 + [False] and RULE in results[-1]
    driver.check()


@each_framework
def test_a_model_can_justify_propose_and_draft_and_the_adapter_says_what_it_saw(ledger, kind):
    driver = kind(ledger, Policy(budget=4000), tools=tools.ALL)
    driver.say(
        "Fix it.",
        reads("a"),
        reads("b"),
        [("outline", {})],
        [("justify", {"decision": "a is the cause", "cites": [2]})],
        [("propose", {"drop": [2], "reason": "done"})],
        [("propose", {"drop": [4], "reason": "done"})],
        [("draft_policy", {"changes": {"budget": 9000}, "reason": "more room"})],
    )
    window = driver.window
    assert read("a") in said(driver) and read("b") not in said(driver)
    proposed = events_of(window, ev.Proposed)
    assert [(each.accepted, each.request.turn) for each in proposed] == [(False, 4), (True, 5)]
    assert {record.actor for record in window.records() if isinstance(record.event, ev.Proposed)} == {"model"}
    assert window.policy.budget == 4000 and [draft.budget for draft in window.drafts().values()] == [9000]
    driver.check()


@each_framework
def test_the_policys_instructions_reach_the_model(ledger, kind):
    driver = kind(ledger, POLICY.changed(instructions="Keep unresolved errors."))
    chat(driver, 2)
    assert driver.script.received[-1][0][1].split() == f"{SYSTEM} Keep unresolved errors.".split()
    driver.check()


@each_framework
def test_pins_hold_through_an_edit_of_what_came_before_them(ledger, kind):
    driver = kind(ledger)
    chat(driver, 2)
    driver.window.pin(3)
    driver.window.append(user("A note of the application's.", driver.window.format), pin=True)
    driver.say("question 2")
    assert not events_of(driver.window, ev.Rewound)
    driver.edit(0, "edited")
    driver.say("go", *map(reads, range(20)))
    assert {"answer 1", "A note of the application's."} <= set(said(driver)) and len(driver.window.status().pins) == 2
    driver.check()


@each_framework
@pytest.mark.parametrize("restart", [False, True])
def test_erased_text_does_not_come_back_from_the_frameworks_copy(path, kind, restart):
    with Ledger(path) as first, Ledger(path) as second:
        driver = kind(first)
        for text in ("hello", "my card is 4111", "bye"):
            driver.say(text)
        first.erase("t", 2, actor="dpo", reason="asked")
        driver.restart(second if restart else first)
        driver.say("one")
        driver.edit(0, "edited")
        driver.say("two")
        driver.say("three")
        assert "4111" not in str(driver.script.received[3:]) and said(driver)[0] == "edited"
        assert "4111" not in str([driver.window.message(n) for n in range(3, driver.window.status().messages)])
        assert len(events_of(driver.window, ev.Rewound)) == 1


@each_framework
def test_a_refused_turn_reaches_the_caller_and_not_the_model(ledger, kind):
    driver = kind(ledger, Policy(budget=20), history=False)
    for _ in range(2):
        with pytest.raises(PinnedOverflowError):
            driver.say("hello")
    assert not driver.script.received and driver.window.status().messages == 1


@each_framework
def test_another_policy_for_the_same_conversation_is_drift(ledger, kind):
    kind(ledger).say("hello")
    with pytest.raises(PolicyDriftError):
        kind(ledger, Policy(budget=9999)).say("hello")


@each_framework
def test_wrong_settings_are_refused_at_once(ledger, kind):
    for wrong in ({"mode": "watch"}, {"tools": ["erase"]}, {"policy": 8000}):
        with pytest.raises(InputError):
            kind(ledger, **wrong)


@each_framework
def test_threads_and_tasks_share_a_ledger(ledger, kind):
    drivers = [kind(ledger, id=f"w{number}", history=False) for number in range(6)]

    async def talk(driver):
        for turn in range(3):
            driver.script.queue.append(reads(turn))
            await driver.run_async(f"{driver.id} {turn}", False)

    async def together(some):
        await asyncio.gather(*map(talk, some))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda some: asyncio.run(together(some)), (drivers[:3], drivers[3:])))
    for driver in drivers:
        assert conversation(driver.window)[::4] == [f"{driver.id} {turn}" for turn in range(3)]
        driver.check()


@each_framework
def test_logs_hold_no_text_and_the_callback_gets_every_event(path, kind, caplog):
    caplog.set_level(logging.DEBUG, "provenance_es")
    committed = []
    with Ledger(path, on_commit=committed.append) as ledger:
        driver = kind(ledger, tools=["propose"])
        driver.say("xylophone", reads("a"), [("propose", {"drop": [0], "reason": "xylophone"})], "xylophone")
        assert committed == driver.window.records()
    assert any(isinstance(record.event, ev.Escalated) for record in committed) and "escalated" in caplog.text
    assert "xylophone" not in caplog.text + str(committed) and read("a")[:20] not in caplog.text


@each_framework
@pytest.mark.parametrize("how", ["sync", "async-stream"])
def test_an_observer_changes_nothing_and_reports_a_broken_budget(ledger, kind, how):
    driver = kind(ledger, mode="observe")
    driver.say(RULE, reads("a", "b"), how=how)
    assert not driver.check().violations and driver.script.tools == ["read"]
    driver.say("More.", *map(reads, range(12)), how=how)
    driver.check()
    assert {read(name) for name in ("a", "b", *map(str, range(12)))} <= set(said(driver))
    assert conversation(driver.window) == [*said(driver), "answer 1"] and not events_of(driver.window, ev.Rewound)
    assert {kind for event in events_of(driver.window, ev.Observed) for kind, _ in event.violations} == {"over-budget"}


@each_framework
def test_to_an_observer_a_pop_or_a_clear_is_an_event_and_no_violation(ledger, kind):
    driver = kind(ledger, mode="observe")
    chat(driver, 3)
    driver.pop(2)
    driver.say("instead")
    assert driver.window.conversation() == [0, 1, 2, 3, 6, 7]
    driver.clear()
    driver.say("anew")
    assert conversation(driver.window) == ["anew", "answer 4"] and not driver.check().violations


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_importing_the_package_imports_no_framework():
    modules = python("import sys, provenance_es.aio, provenance_es.integrations.reconciler; print(*sys.modules)")
    frameworks = ("langchain", "langgraph", "agents", "pydantic_ai", "openai", "anthropic", "strands", "google")
    assert "provenance_es.tools" in modules and not [name for name in modules.split() if name.startswith(frameworks)]


def test_a_missing_extra_names_the_install_command():
    printed = python(
        "import sys; sys.modules.update(langchain=None, agents=None, pydantic_ai=None, strands=None, google=None)\n"
        "for name in ('langchain', 'openai_agents', 'pydantic_ai', 'strands', 'google_adk'):\n"
        "    try: __import__('provenance_es.integrations.' + name)\n"
        "    except ImportError as error: print(error)"
    )
    for extra in ("langchain", "openai-agents", "pydantic-ai", "strands", "google-adk"):
        assert f"pip install '.[{extra}]'" in printed


@each_framework
def test_runs_that_overlap_in_one_conversation_each_see_their_own_branch_and_all_is_on_the_record(ledger, kind):
    driver, names = kind(ledger, history=False), ("one", "two", "three")
    driver.say(RULE)
    driver.script.queue += [lambda received: "done" if received[-1][0] == "tool" else reads(received[-1][1])] * 6

    async def together():
        return await asyncio.gather(*(driver.run_async(name, False) for name in names))

    assert asyncio.run(together()) == ["done"] * 3
    window = driver.window
    views = [reduced(view.messages, view.system) for view in map(window.view, range(7))]
    assert sorted(map(str, views)) == sorted(map(str, driver.script.received))
    assert all(view[-2][2][0][1] == "read" for view in views if view[-1][0] == "tool")
    assert all(RULE in texts(view) for view in views) and ledger.verify().verdict == "verified"
    assert all(read(name) in str(list(map(window.message, range(window.status().messages)))) for name in names)
