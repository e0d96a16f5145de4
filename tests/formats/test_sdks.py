"""The providers' own clients, and the frameworks' models over them, against a provider on the loopback interface."""

import asyncio
import itertools
import json

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from provenance_es import Policy
from provenance_es.domain import events as ev
from provenance_es.integrations import openai_agents
from provenance_es.integrations import pydantic_ai as for_pydantic
from provenance_es.tools import Tools
from tests.support.agents import POLICY, RULE, read
from tests.support.checker import characters
from tests.support.provider import Provider
from tests.support.shared import TRANSCRIPTS, needs_data, transcript
from tests.support.talk import FORMATS, assistant, events_of, exchange, from_model, user

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with Provider() as running:
        yield running


@pytest.fixture
def provider(server):
    server.replies, server.requests = [], []
    return server


def client_of(kind, server):
    path = "/v1" * ("OpenAI" in kind.__name__)
    sdk = openai if path else anthropic
    direct = (sdk.DefaultAsyncHttpxClient if "Async" in kind.__name__ else sdk.DefaultHttpxClient)(trust_env=False)
    return kind(base_url=server.url + path, api_key="none", max_retries=0, http_client=direct)


@pytest.fixture(scope="module")
def send(server):
    with client_of(openai.OpenAI, server) as first, client_of(anthropic.Anthropic, server) as second:
        calls = {
            "openai-chat": (first.chat.completions, "get_final_completion", {}),
            "openai-responses": (first.responses, "get_final_response", {}),
            "anthropic": (second.messages, "get_final_message", {"max_tokens": 100}),
        }

        def call(form, request, stream=False):
            resource, final, options = calls[form]
            if not stream:
                return resource.create(model="mock", **request, **options)
            with resource.stream(model="mock", **request, **options) as events:
                return getattr(events, final)()

        yield call


def calling(form, number, name="read", arguments=None):
    """A reply that calls a tool, with the kind of reasoning that the format has."""
    reply = exchange(form, (f"call_{number}", name, arguments or {"path": str(number)}, ""))[:1]
    if form == "anthropic":
        reply[0]["content"].insert(0, {"type": "thinking", "thinking": "Read on.", "signature": "sign"})
    if form == "openai-responses":
        reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "e30="}
        return [reasoning, {**reply[0], "id": f"fc_{number}"}]
    return reply


def saying(form, text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": f"msg_{text}", "role": "assistant", "status": "completed", "content": content}
    return [item if form == "openai-responses" else assistant(text)]


@pytest.mark.parametrize("form", FORMATS)
def test_the_mock_refuses_a_result_without_its_call(provider, send, form):
    messages = [user("hello"), exchange(form, ("c", "read", {}, "text"))[-1]]
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)):
        send(form, {"input" if form == "openai-responses" else "messages": messages})


@needs_data
@pytest.mark.parametrize("form", FORMATS)
def test_views_of_real_conversations_are_accepted_and_replies_are_appended_as_they_come(ledger, provider, send, form):
    conversations = [messages for named, messages in map(transcript, TRANSCRIPTS) if named == form]
    for place, messages in enumerate(conversations):
        prompt = characters([each for each in messages if each.get("role") in ("system", "developer")])
        window, waiting = ledger.window(str(place), Policy(budget=2000 + prompt // 2), form), []
        for is_reply, group in itertools.groupby(messages, from_model):
            group = list(group)
            if not (is_reply and waiting):
                waiting += group
                continue
            reply, later = (group, []) if form == "openai-responses" else (group[:1], group[1:])
            provider.replies.append(reply)
            view = window.advance(*waiting)
            numbers = window.append(send(form, view.request()))
            sent = provider.requests.pop()
            assert (sent.get("messages") or sent["input"]) == view.messages
            assert characters(list(map(window.message, numbers))) == characters(reply)
            waiting = later
    assert sum(ledger.window(name).status().prunes for name in ledger.windows()) > 0
    assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("form", FORMATS)
def test_a_plain_loop_prunes_and_recalls_and_its_reasoning_is_accepted(ledger, provider, send, form, stream):
    window, tools = ledger.window("w", POLICY, form), Tools()
    provider.replies += [*(calling(form, n) for n in range(20)), calling(form, 20, "recall", {"message": 1})]
    provider.replies.append(saying(form, "done"))
    waiting = [user(RULE)]
    for number in range(22):
        view = window.advance(*waiting, system="Be brief.", tools=tools.definitions(form))
        reply = send(form, view.request(), stream)
        window.append(reply)
        waiting = tools.answer(window, reply) or exchange(form, (f"call_{number}", "", {}, read(str(number))))[1:]
    assert all(RULE in json.dumps(request) for request in provider.requests) and read("0") in str(view.messages[-1])
    assert window.status().prunes and not events_of(window, ev.Repaired) and ledger.verify().verdict == "verified"


@pytest.mark.parametrize("form", FORMATS[:2])
def test_the_agents_sdks_own_models_send_the_views(ledger, provider, form):
    kind = agents.OpenAIChatCompletionsModel if form == "openai-chat" else agents.OpenAIResponsesModel
    agent = agents.Agent("a", model=kind("mock", client_of(openai.AsyncOpenAI, provider)))
    agent.tools, session = [agents.function_tool(read)], agents.SQLiteSession("w")
    agent = openai_agents.Provenance(ledger, POLICY).wrap(agent, session)
    provider.replies += [*(calling(form, n) for n in range(20)), saying(form, "done"), saying(form, "welcome")]

    async def talk():
        await agents.Runner.run(agent, RULE, session=session, max_turns=30)
        async for _ in agents.Runner.run_streamed(agent, "Thanks.", session=session).stream_events():
            pass

    asyncio.run(talk())
    window = ledger.window("w")
    assert all(RULE in json.dumps(request) for request in provider.requests) and len(provider.requests) == 22
    assert window.status().prunes and not events_of(window, ev.Rewound)
    if form == "openai-responses":
        assert [request["input"] for request in provider.requests] == [window.view(n).messages for n in range(22)]


@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize("form", FORMATS)
def test_pydantic_ais_own_models_send_what_the_providers_accept(ledger, provider, form, carry):
    if form == "anthropic":
        client = client_of(anthropic.AsyncAnthropic, provider)
        model = AnthropicModel("claude-sonnet-5-5", provider=AnthropicProvider(anthropic_client=client))
    else:
        kind = OpenAIChatModel if form == "openai-chat" else OpenAIResponsesModel
        model = kind(
            "mock" if form == "openai-chat" else "gpt-6.1-sol",
            provider=OpenAIProvider(openai_client=client_of(openai.AsyncOpenAI, provider)),
        )
    capability = for_pydantic.Provenance(ledger, POLICY, carry=carry)
    agent = pydantic_ai.Agent(model, system_prompt="Be brief.", tools=[read], capabilities=[capability])
    provider.replies += [*(calling(form, n) for n in range(20)), saying(form, "done"), saying(form, "welcome")]

    async def talk():
        result = await agent.run(RULE, conversation_id="w")
        await agent.run("Thanks.", conversation_id="w", message_history=None if carry else result.all_messages())

    asyncio.run(talk())
    window, sent = ledger.window("w"), list(map(json.dumps, provider.requests))
    assert len(sent) == 22 and all(RULE in each and each.count("Be brief.") == 1 for each in sent)
    assert window.status().prunes and not events_of(window, ev.Rewound) and read("0") not in sent[-1]
    assert {"anthropic": "mock-", "openai-responses": "e30="}.get(form, "") in sent[2]
