"""What is particular to the OpenAI Agents SDK."""

import asyncio

import agents
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from agents.run import ModelInputData

from provenance_es import InputError, Ledger, RefusedError
from provenance_es.domain import events as ev
from provenance_es.integrations.openai_agents import Provenance
from tests.support.agents import (
    RULE,
    FakeResponses,
    OpenAIAgents,
    conversation,
    loses_the_task_at_turn_two,
    read,
    reads,
    texts,
)
from tests.support.talk import events_of, user


@pytest.mark.parametrize("option", ["previous_response_id", "conversation_id"])
@pytest.mark.parametrize("mode", ["manage", "observe"])
def test_history_that_the_provider_keeps_is_refused(ledger, option, mode):
    driver = OpenAIAgents(ledger, history=False, mode=mode)
    with pytest.raises(RefusedError, match=option):
        agents.Runner.run_sync(driver.agent, "hello", **{option: "held"})
    assert not driver.script.received


def test_a_run_that_goes_round_the_wrapped_model_is_stopped(ledger):
    driver = OpenAIAgents(ledger)
    driver.run_config = agents.RunConfig(model=FakeResponses(driver.script))
    with pytest.raises(RefusedError, match="unrecorded"):
        driver.say("hello")


def test_each_retry_is_a_turn_and_duplicates_nothing(ledger):
    driver = OpenAIAgents(ledger)
    retry = agents.ModelRetrySettings(max_retries=2, backoff={"initial_delay": 0}, policy=lambda context: True)
    driver.build(model_settings=agents.ModelSettings(retry=retry))
    driver.say("hello", reads("a"), ConnectionError())
    assert len(driver.script.received) == 3 and driver.window.status().messages == 4
    driver.check()


def test_a_session_with_a_limit_loses_nothing_to_it(ledger):
    driver = OpenAIAgents(ledger)
    driver.store = agents.SQLiteSession("t", session_settings=agents.SessionSettings(limit=5))
    driver.build()
    driver.say(RULE)
    for number in range(8):
        driver.say("again", *[reads(number, "b")] * (number % 2), "the same")
    assert RULE in texts(driver.script.received[-1]) and not events_of(driver.window, ev.Rewound)
    assert driver.window.status().messages == len(asyncio.run(driver.store.get_items(limit=99)))
    driver.pop(2)
    driver.say("instead")
    assert RULE in texts(driver.script.received[-1])
    driver.clear()
    driver.say("anew")
    assert texts(driver.script.received[-1])[1:] == ["anew"]


def test_a_caller_may_pass_the_last_runs_items(ledger):
    driver, items = OpenAIAgents(ledger, history=False), []
    driver.say("first")
    for _ in range(3):
        items = agents.Runner.run_sync(driver.agent, [*items, user("again")]).to_input_list()
    assert driver.window.conversation() == list(range(8))


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("mode", ["manage", "observe"])
def test_results_that_end_a_run_are_recorded(ledger, history, mode):
    driver = OpenAIAgents(ledger, history=history, mode=mode)
    driver.build(tool_use_behavior="stop_on_first_tool")
    driver.say("Read them.", reads("a", "b"))
    assert conversation(driver.window)[-2:] == [read("a"), read("b")]
    driver.say("Thanks.")
    assert driver.window.status().messages == 7


@pytest.mark.parametrize("filtered", [False, True])
def test_a_handoff_stays_in_the_window_and_its_filter_is_an_event(ledger, filtered):
    driver, started = OpenAIAgents(ledger, history=False), []

    class Hooks(agents.AgentHooks):
        async def on_start(self, context, agent):
            started.append(agent.name)

        async def on_handoff(self, context, agent, source):
            started.append("handoff")

    billing = agents.Agent("billing", instructions="You bill.", model=FakeResponses(driver.script), hooks=Hooks())
    driver.build(
        handoffs=[agents.handoff(billing, input_filter=remove_all_tools) if filtered else billing], hooks=Hooks()
    )
    driver.say("first")
    driver.say("second", reads("a"), [("transfer_to_billing", {})])
    sent = texts(driver.script.received[-1])
    assert sent[:4] == ["You bill.", "first", "answer 0", "second"] and (len(sent) == 4) == filtered
    assert len(events_of(driver.window, ev.Rewound)) == filtered
    assert started == ["maintainer", "maintainer", "handoff", "billing"] and not billing.tools
    driver.check()


@pytest.mark.parametrize("history", [True, False])
def test_a_run_that_waits_for_approval_goes_on_after_a_restart(path, history):
    async def go_on(driver, saved):
        state = await agents.RunState.from_string(driver.agent, saved)
        state.approve(state.get_interruptions()[0])
        await agents.Runner.run(driver.agent, state, session=driver.store)

    guarded = [agents.function_tool(read, needs_approval=True)]
    with Ledger(path) as ledger:
        driver = OpenAIAgents(ledger, history=history)
        driver.build(tools=guarded)
        driver.say("first")
        driver.script.queue.append(reads("a"))
        saved = agents.Runner.run_sync(driver.agent, "second", session=driver.store).to_state().to_string()
    with Ledger(path) as driver.ledger:
        driver.build(tools=guarded)
        asyncio.run(go_on(driver, saved))
        assert conversation(driver.window) == ["first", "answer 0", "second", "", read("a"), "answer 1"]
        assert driver.window.status().messages == 6
        driver.check()


def test_an_input_filter_is_seen_to_lose_the_task(ledger):
    driver = OpenAIAgents(ledger, mode="observe")

    def last_four(data):
        return ModelInputData(data.model_data.input[-4:], data.model_data.instructions)

    driver.run_config = agents.RunConfig(call_model_input_filter=last_four)
    loses_the_task_at_turn_two(driver)


def test_wrapping_twice_or_over_a_tool_of_the_same_name_is_refused(ledger):
    driver = OpenAIAgents(ledger)
    with pytest.raises(InputError, match="wrapped already"):
        driver.provenance.wrap(driver.agent, "t")
    with pytest.raises(InputError, match="named recall"):
        driver.build(tools=[agents.function_tool(read, name_override="recall")])


def test_a_model_given_by_name_comes_from_the_provider(ledger):
    driver = OpenAIAgents(ledger)

    class Named(agents.ModelProvider):
        def get_model(self, name):
            driver.script.queue.append(name)
            return FakeResponses(driver.script)

    provenance = Provenance(ledger, driver.policy, provider=Named())
    assert agents.Runner.run_sync(provenance.wrap(agents.Agent("a", model="small"), "t"), "hi").final_output == "small"


def test_an_observer_takes_a_resumed_run_for_no_new_one(ledger):
    driver = OpenAIAgents(ledger, mode="observe")
    driver.build(tools=[agents.function_tool(read, needs_approval=True)])
    driver.script.queue.append(reads("a"))
    state = agents.Runner.run_sync(driver.agent, "Read it.", session=driver.store).to_state()
    state.approve(state.get_interruptions()[0])
    agents.Runner.run_sync(driver.agent, state, session=driver.store)
    assert driver.window.conversation() == [0, 1, 2, 3] and not driver.check().violations


def test_with_the_ledger_alone_a_run_out_of_turns_keeps_what_its_tools_returned(ledger):
    driver = OpenAIAgents(ledger, history=False)
    driver.script.queue.append(reads("a", "b"))
    with pytest.raises(agents.MaxTurnsExceeded):
        agents.Runner.run_sync(driver.agent, "Read them.", max_turns=1)
    driver.say("Go on.")
    assert texts(driver.script.received[-1])[-3:] == [read("a"), read("b"), "Go on."]
