"""Each official SDK holds a streamed conversation with tools through the gateway, past several prunes."""

import hashlib
import json

import anthropic
import openai
import pytest
from google import genai
from google.genai import errors, types

from provenance_es.domain import events as ev
from tests.support.gateway import KEY, RULE, events, module, serving
from tests.support.streaming_provider import Fail, Say

pytestmark = pytest.mark.slow
SYSTEM, TASKS, STEPS = "You review code.", [f"Review the modules. {RULE}", "Now review the tests."], 7
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


def chat(url):
    client, history = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY), [{"role": "system", "content": SYSTEM}]
    tools = [{"type": "function", "function": {"name": "read_file", "parameters": SCHEMA}}]
    for task in TASKS:
        history.append({"role": "user", "content": task})
        while history[-1]["role"] != "assistant":
            with client.chat.completions.stream(model="mock", messages=history, tools=tools) as stream:
                message = stream.get_final_completion().choices[0].message
            history.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls or ():
                text = module(json.loads(call.function.arguments)["path"])
                history.append({"role": "tool", "tool_call_id": call.id, "content": text})
    return message.content


def responses(url):
    client, history = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY), []
    tools = [{"type": "function", "name": "read_file", "parameters": SCHEMA}]
    for task in TASKS:
        history.append({"role": "user", "content": task})
        while history[-1].get("role") != "assistant":
            *_, last = client.responses.create(
                model="mock", instructions=SYSTEM, input=history, tools=tools, stream=True
            )
            history += (item.model_dump(exclude_none=True) for item in last.response.output)
            for call in (item for item in last.response.output if item.type == "function_call"):
                text = module(json.loads(call.arguments)["path"])
                history.append({"type": "function_call_output", "call_id": call.call_id, "output": text})
    return last.response.output_text


def messages(url):
    client, history = anthropic.Anthropic(base_url=url, api_key=KEY), []
    tools = [{"name": "read_file", "input_schema": SCHEMA}]
    for task in TASKS:
        history.append({"role": "user", "content": task})
        while history[-1]["role"] != "assistant":
            with client.messages.stream(model="mock", max_tokens=99, system=SYSTEM, messages=history, tools=tools) as s:
                reply = s.get_final_message()
            history.append({"role": "assistant", "content": reply.content})
            for use in (block for block in reply.content if block.type == "tool_use"):
                result = {"type": "tool_result", "tool_use_id": use.id, "content": module(use.input["path"])}
                history.append({"role": "user", "content": [result]})
    return reply.content[0].text


def gemini(url):
    client = genai.Client(api_key=KEY, http_options={"base_url": url})
    tool = types.Tool(function_declarations=[{"name": "read_file", "parameters_json_schema": SCHEMA}])
    talk = client.chats.create(model="mock", config={"system_instruction": SYSTEM, "tools": [tool]})
    for said in TASKS:
        while said:
            chunks = list(talk.send_message_stream(said))
            calls = [call for chunk in chunks for call in chunk.function_calls or ()]
            answers = ({"name": call.name, "response": {"output": module(call.args["path"])}} for call in calls)
            said = [types.Part.from_function_response(**answer) for answer in answers]
    return "".join(chunk.text for chunk in chunks)


SDKS = [chat, responses, messages, gemini]


def as_read(messages):
    """Less the one field that an SDK adds to its copy of a reply, which no model reads."""
    return json.loads(json.dumps(messages), object_hook=lambda fields: fields | {"index": None})


def script(provider, remark="I will read on."):
    for task in ("module", "test"):
        provider.script += [Say(remark, ("read_file", {"path": f"{task}_{n}.py"})) for n in range(STEPS)]
        provider.script.append(Say(f"I have read every {task}."))


@pytest.mark.parametrize("sdk", SDKS)
def test_sdk_is_managed_past_several_prunes(sdk, gateway, provider):
    script(provider)
    assert sdk(gateway.url) == "I have read every test."
    assert all(RULE.encode() in seen.data and SYSTEM.encode() in seen.data for seen in provider.seen)
    with gateway.ledger() as ledger:
        (window,) = map(ledger.window, ledger.windows())
        assert window.status().prunes >= 3 and not events(window, ev.Rewound)
        for turn, seen in enumerate(provider.seen):
            call = window.call(turn)
            assert call.sent == hashlib.sha256(seen.data).hexdigest()
            assert (call.asked, call.model, call.response_id) == ("mock", "mock-1", f"r{turn + 1}")
            assert call.outcome == ("complete" if turn % (STEPS + 1) == STEPS else "tool-call")
            view = window.view(turn)
            assert as_read(view.messages) == as_read(seen.messages) and view.tokens <= 2000
        report = ledger.verify()
        assert report.verdict == "verified" and not report.losses


@pytest.mark.parametrize("sdk", SDKS)
def test_sdk_that_prunes_nothing_is_observed_to_lose_nothing(sdk, path, provider):
    # Google's SDK would keep a remark apart from its call, which the mock refuses.
    script(provider, remark="")
    with serving(path, provider.url, observe=True) as gateway:
        sdk(gateway.url)
    assert provider.seen[-1].data.count(b":29: nothing") == 2 * STEPS
    with gateway.ledger() as ledger:
        (window,) = map(ledger.window, ledger.windows())
        observed = events(window, ev.Observed)
        assert len(observed) == len(provider.seen) and not any(event.added for event in observed)
        assert {name for event in observed for name, _ in event.violations} == {"over-budget"}
        assert not events(window, ev.Rewound) and not ledger.verify().losses


@pytest.mark.parametrize("sdk", SDKS)
def test_sdk_raises_its_own_error_for_the_gateways_and_the_providers(sdk, path, provider):
    raised = (openai.AuthenticationError, anthropic.AuthenticationError, errors.ClientError)
    with serving(path, provider.url, callers={b"": "nobody"}) as gateway, pytest.raises(raised) as caught:
        sdk(gateway.url)
    body = getattr(caught.value, "body", None) or caught.value.details
    assert "X-Provenance-Token" in body.get("error", body)["message"]
    provider.script.append(Fail(401, {"error": {"message": "No such key", "code": 401}}))
    with serving(path, provider.url) as gateway, pytest.raises(raised, match="No such key"):
        sdk(gateway.url)
