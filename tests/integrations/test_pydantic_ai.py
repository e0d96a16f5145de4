"""What is particular to Pydantic AI."""

import json
from dataclasses import replace

import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai import BinaryContent, DeferredToolRequests, DeferredToolResults, ImageUrl, ModelRetry
from pydantic_ai import messages as pm
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory

from provenance_es import Ledger, Policy, RefusedError
from tests.support.agents import PydanticAI, conversation, loses_the_task_at_turn_two, read, reads, texts
from tests.support.talk import filler


@pytest.mark.parametrize("setting", ["openai_previous_response_id", "openai_conversation_id"])
def test_history_that_the_provider_keeps_is_refused(ledger, setting):
    driver = PydanticAI(ledger)
    with pytest.raises(RefusedError, match=setting):
        driver.agent.run_sync("hello", model_settings={setting: "auto"})


def test_the_frameworks_own_conversation_id_names_the_window(ledger):
    agent = PydanticAI(ledger).agent
    first = agent.run_sync("one")
    agent.run_sync("two", message_history=pm.ModelMessagesTypeAdapter.validate_json(first.all_messages_json()))
    agent.run_sync("other")
    assert conversation(ledger.window(first.conversation_id)) == ["one", "answer 0", "two", "answer 1"]
    assert len(ledger.windows()) == 2


@pytest.mark.parametrize("history", [True, False])
def test_a_system_prompt_that_changes_with_each_run_withdraws_nothing(ledger, history):
    driver, counts = PydanticAI(ledger, history=history), iter(range(9))
    driver.agent.system_prompt(dynamic=True)(lambda: f"Run {next(counts)}.")
    for text in ("one", "two", "three"):
        driver.say(text)
    assert driver.window.conversation() == list(range(6)) and texts(driver.script.received[-1])[0].startswith("Run 2.")
    driver.check()


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("mode", ["manage", "observe"])
def test_retries_and_an_output_tool_are_recorded_once(ledger, history, mode):
    class Count(BaseModel):
        files: int

    def flaky():
        raise ModelRetry("Try another way.")

    driver = PydanticAI(ledger, history=history, mode=mode)
    driver.build(output_type=Count, tools=[flaky], retries=3)
    good = [("final_result", {"files": 3})]
    assert driver.say("Count.", [("flaky", {})], "prose", [("final_result", {"files": "many"})], good).files == 3
    assert driver.window.status().messages == 9
    driver.say("Again.", good)
    assert driver.window.status().messages == 12 and not driver.window.status().pins
    assert not driver.check().violations


@pytest.mark.parametrize("history", [True, False])
def test_a_run_that_waits_for_approval_goes_on_after_a_restart(path, history):
    fields = {"tools": [pydantic_ai.Tool(read, requires_approval=True)], "output_type": [str, DeferredToolRequests]}
    with Ledger(path) as ledger:
        driver = PydanticAI(ledger, history=history)
        driver.build(**fields)
        driver.say("first")
        driver.script.queue.append(reads("a"))
        result = driver.agent.run_sync("second", message_history=driver.store, conversation_id="t")
    with Ledger(path) as driver.ledger:
        driver.build(**fields)
        approved = DeferredToolResults(approvals={result.output.approvals[0].tool_call_id: True})
        saved = pm.ModelMessagesTypeAdapter.validate_json(result.all_messages_json())
        driver.agent.run_sync(message_history=saved, deferred_tool_results=approved)
        assert conversation(driver.window) == ["first", "answer 0", "second", "", read("a"), "answer 1"]
        assert driver.window.status().messages == 6
        driver.check()


def test_a_history_processor_is_seen_to_lose_the_task(ledger):
    trimming = type("Trimming", (PydanticAI,), {"before": [ProcessHistory(lambda messages: messages[-4:])]})
    driver = trimming(ledger, mode="observe")
    loses_the_task_at_turn_two(driver)


def test_messages_come_back_from_the_ledger_whole_and_their_text_is_stored_once(path):
    picture = BinaryContent.narrow_type(BinaryContent(b"\xff\xfe" * 50_000, media_type="image/png"))

    def look():
        return [{"rows": [filler("result", 200)]}, picture]

    def rows():
        return {"rows": [filler("rows", 200)]}

    thinking = pm.ThinkingPart(filler("thought", 200), signature="c2ln", provider_name="p")
    calls = [pm.ToolCallPart(name, {}, name, provider_details={"sign": "c2ln"}) for name in ("look", "rows")]
    with Ledger(path) as ledger:
        driver = PydanticAI(ledger, Policy(budget=9000), history=False)
        driver.build(tools=[look, rows])
        driver.script.queue.append(pm.ModelResponse([thinking, pm.TextPart(filler("text", 200), id="m"), *calls]))
        prompt = [filler("words", 200), picture, ImageUrl("https://example.com/a.png")]
        given = driver.agent.run_sync(prompt, conversation_id="t").all_messages()
    with Ledger(path) as ledger:
        driver.ledger = ledger
        driver.build(tools=[look, rows])
        driver.say("Go on.")
        assert [message.parts for message in driver.requests[-1][:4]] == [message.parts for message in given]
        plain = [replace(m, instructions=None) if m.kind == "request" else m for m in given]
        assert driver.provenance.messages("t")[:4] == plain
        attachments = json.dumps([driver.window.attachment(number) for number in range(5)])
        assert not [seed for seed in ("words", "thought", "text", "result", "rows") if filler(seed, 200) in attachments]
        assert len(attachments) < 5000 and not driver.window.status().prunes


def test_with_the_ledger_alone_a_run_out_of_requests_keeps_what_its_tools_returned(ledger):
    driver = PydanticAI(ledger, history=False)
    driver.script.queue.append(reads("a", "b"))
    with pytest.raises(pydantic_ai.UsageLimitExceeded):
        driver.agent.run_sync("Read them.", conversation_id="t", usage_limits=pydantic_ai.UsageLimits(request_limit=1))
    driver.say("Go on.")
    assert texts(driver.script.received[-1])[-3:] == [read("a"), read("b"), "Go on."]


def test_a_run_that_another_capability_stops_at_a_reply_duplicates_nothing(ledger):
    class Strict(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            if response.text == "bad":
                raise PermissionError
            return response

    driver = type("Guarded", (PydanticAI,), {"before": [Strict()]})(ledger, history=False)
    with pytest.raises(PermissionError):
        driver.say("Read it.", reads("a"), "bad")
    assert conversation(driver.window) == ["Read it.", "", read("a"), "bad"] and driver.window.status().messages == 4
