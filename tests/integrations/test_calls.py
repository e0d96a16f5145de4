"""Each framework's calls are on the record, with its real client against a provider on loopback."""

import asyncio
import json

import agents
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from provenance_es import Policy
from provenance_es.calls.record import calls_in
from provenance_es.domain.events import Rewound
from provenance_es.integrations import openai_agents
from provenance_es.integrations import pydantic_ai as for_pydantic
from provenance_es.integrations.langchain import ProvenanceMiddleware
from tests.support.drivers import DRIVERS
from tests.support.provider import Provider
from tests.support.talk import assistant, events_of, filler, user

pytestmark = pytest.mark.slow
POLICY = Policy(budget=4000)
KEY = "sk-not-for-the-record"


class Counting(Provider):
    """Reports usage under a dated name, and refuses a request past its `limit`."""

    limit = 10**6

    def answer(self, form, body):
        tokens = len(json.dumps(body)) // 5
        assert tokens <= self.limit, "Your input exceeds the context window of this model."
        part = {"type": "output_text", "text": "Fine.", "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
        self.replies.append([assistant("Fine.") if form == "openai-chat" else item])
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        names = ("prompt_tokens", "completion_tokens") if form == "openai-chat" else ("input_tokens", "output_tokens")
        usage = {**dict(zip(names, (tokens, 2), strict=True)), "total_tokens": tokens + 2, **details}
        return {**super().answer(form, body), "model": "m-2026", "usage": usage}


async def langchain(ledger, url, mode, stream, text):
    model = ChatOpenAI(model="m", base_url=url, api_key=KEY, temperature=0.5, streaming=stream, max_retries=0)
    agent = create_agent(model, middleware=[ProvenanceMiddleware(ledger, POLICY, mode=mode, window="w", tools=())])
    await agent.ainvoke({"messages": [user(text)]})


async def agents_sdk(ledger, url, mode, stream, text):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
        settings = agents.ModelSettings(temperature=0.5, extra_headers={"X-Own": KEY})
        agent = agents.Agent("a", model=agents.OpenAIResponsesModel("m", client), model_settings=settings)
        agent = openai_agents.Provenance(ledger, POLICY, mode=mode, tools=()).wrap(agent, "w")
        config = agents.RunConfig(tracing_disabled=True)
        if not stream:
            await agents.Runner.run(agent, text, run_config=config)
            return
        async for _ in agents.Runner.run_streamed(agent, text, run_config=config).stream_events():
            pass


async def pydantic(ledger, url, mode, stream, text):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
        agent = pydantic_ai.Agent(
            OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)),
            model_settings={"temperature": 0.5, "extra_headers": {"X-Own": KEY}},
            capabilities=[for_pydantic.Provenance(ledger, POLICY, mode=mode, carry=True, tools=())],
        )
        if not stream:
            await agent.run(text, conversation_id="w")
            return
        async with agent.run_stream(text, conversation_id="w") as result:
            await result.get_output()


each_client = pytest.mark.parametrize("run", [langchain, agents_sdk, pydantic])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@each_client
@streamed_or_not
@pytest.mark.parametrize("mode", ["manage", "observe"])
def test_the_chain_alone_says_what_was_asked_and_reported(ledger, run, stream, mode):
    with Counting() as provider:
        asyncio.run(run(ledger, f"{provider.url}/v1", mode, stream, "Hello"))
    window = ledger.window("w")
    (call,) = calls_in(record.event for record in window.records())
    assert (call.asked, call.settings["temperature"], call.outcome) == ("m", 0.5, "complete")
    assert call.model == ("m" if run is agents_sdk and not stream else "m-2026")
    assert (call.input_tokens, call.output_tokens) == (len(json.dumps(provider.requests[0])) // 5, 2)
    assert call.response_id == "r1" or (run is langchain and stream)
    assert KEY not in repr(window.call())
    message, answer = window.records()[-2:]
    assert message.stamp == answer.stamp


@each_client
@streamed_or_not
def test_a_request_that_is_too_long_is_sent_again_smaller(ledger, run, stream):
    with Counting() as provider:
        provider.limit = 900
        for number in range(5):
            asyncio.run(run(ledger, f"{provider.url}/v1", "manage", stream, f"{filler(number, 1200)}?"))
    outcomes = [call.outcome for call in calls_in(record.event for record in ledger.window("w").records())]
    assert sorted(outcomes) == ["complete"] * 5 + ["too-long"]
    assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize("kind", DRIVERS)
@pytest.mark.parametrize(("said", "calls"), [("prompt is too long", 2), ("the server is down", 1)])
def test_only_a_call_that_was_too_long_is_retried_and_only_once(ledger, kind, said, calls):
    driver = kind(ledger, Policy(budget=5000))
    driver.say(filler(0, 6000))
    with pytest.raises(RuntimeError, match=said):
        driver.say("And?", *[RuntimeError(said)] * 3)
    assert len(driver.script.received) == 1 + calls
    assert driver.window.call().outcome == ("too-long" if calls == 2 else "error")
    driver.check()


@pytest.mark.parametrize("kind", DRIVERS)
def test_a_note_for_one_turn_is_no_edit_of_a_framework_s_history(ledger, kind):
    driver = kind(ledger)
    driver.say("Hello")
    driver.window.advance(note="It is noon.")
    driver.say("And?")
    assert not events_of(driver.window, Rewound)
    assert "noon" not in repr(driver.script.received)
