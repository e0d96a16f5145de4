"""The drivers of all frameworks, with those for Strands and Google's ADK, whose messages are lists of parts."""

import asyncio
import json

import strands
from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types
from strands.tools.executors import SequentialToolExecutor
from strands.types.exceptions import EventLoopException

from provenance_es.integrations import google_adk
from provenance_es.integrations import strands as for_strands
from tests.support.agents import SYSTEM, Driver, Graph, LangChain, OpenAIAgents, PydanticAI, read, reduced


def converse_events(text, calls):
    yield {"messageStart": {"role": "assistant"}}
    for index, (call, name, arguments) in enumerate(calls):
        at = {"contentBlockIndex": index}
        yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": call, "name": name}}, **at}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}, **at}}
        yield {"contentBlockStop": at}
    if not calls:
        for piece in (text[:3], text[3:]):
            yield {"contentBlockDelta": {"delta": {"text": piece}, "contentBlockIndex": 0}}
        yield {"contentBlockStop": {"contentBlockIndex": 0}}
    yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}


class FakeConverse(strands.models.Model):
    update_config = structured_output = None

    def __init__(self, script):
        self.script = script

    def get_config(self):
        return {"model_id": "fake"}

    async def stream(self, messages, tool_specs=None, system_prompt=None, *, system_prompt_content=None, **options):
        received = reduced(messages, system_prompt_content)
        for event in converse_events(*self.script(received, [each["name"] for each in tool_specs or ()])):
            yield event


class _KeepsAList(Driver):
    def pop(self, count):
        del self.kept[-count:]

    def clear(self):
        self.kept.clear()

    def delete(self, first, last):
        del self.kept[first:last]


class Strands(_KeepsAList):
    ways = ("sync", "async", "async-stream")
    new_store = list
    kept = property(lambda self: self.store)

    def build(self):
        options = {"window": self.id, "carry": self.store is None, **self.options}
        self.provenance = for_strands.Provenance(self.ledger, self.policy, **options)

    def agent(self, **fields):
        fields = {"context_manager": False, "system_prompt": SYSTEM, "callback_handler": None, **fields}
        fields |= {"tools": [strands.tool(read)], "tool_executor": SequentialToolExecutor()}
        agent = strands.Agent(FakeConverse(self.script), plugins=[self.provenance], **fields)
        agent.messages = [] if self.store is None else self.store
        return agent

    def run(self, text, how):
        try:
            return str(self.agent()(text)).strip()
        except EventLoopException as wrapped:
            raise wrapped.original_exception from None

    async def run_async(self, text, stream):
        if not stream:
            return str(await self.agent().invoke_async(text)).strip()
        return "".join([event.get("data", "") async for event in self.agent().stream_async(text)])

    def edit(self, index, text):
        self.store[index] = {"role": "user", "content": [{"text": text}]}


def content(role, text):
    return types.Content(role=role, parts=[types.Part(text=text)])


class FakeGemini(BaseLlm):
    model: str = "fake"
    script: object

    async def generate_content_async(self, llm_request, stream=False):
        sent = [each.model_dump(exclude_none=True) for each in llm_request.contents]
        names = [each.name for tool in llm_request.config.tools or () for each in tool.function_declarations]
        text, calls = self.script(reduced(sent, llm_request.config.system_instruction), names)
        made = (types.FunctionCall(id=i, name=n, args=a) for i, n, a in calls)
        parts = [types.Part(function_call=call, thought_signature=b"signed") for call in made]
        if stream and text:
            yield LlmResponse(content=content("model", text[:3]), partial=True)
            yield LlmResponse(content=content("model", text[3:]), partial=True)
        whole = types.Content(role="model", parts=parts) if parts else content("model", text)
        yield LlmResponse(content=whole, finish_reason="STOP")


async def run_adk(agent, text, stream=False, sessions=None, user="ann"):
    runner = Runner(
        app_name="app", agent=agent, session_service=sessions or InMemorySessionService(), auto_create_session=True
    )
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    message = content("user", text) if isinstance(text, str) else text
    events = runner.run_async(user_id=user, session_id="s", new_message=message, run_config=config)
    return [event async for event in events][-1].content.parts[0].text


class GoogleADK(_KeepsAList):
    ways = ("async", "async-stream")
    new_store = InMemorySessionService
    kept = property(lambda self: self.store.sessions["app"]["ann"]["s"].events)

    def build(self, **fields):
        def instruct(callback_context, llm_request):
            """The framework adds a sentence on the agent's name."""
            llm_request.config.system_instruction = SYSTEM

        options = {"window": self.id, "carry": self.store is None, **self.options}
        self.provenance = google_adk.Provenance(self.ledger, self.policy, **options)
        fields = {"tools": [read], "before_model_callback": instruct, **fields}
        self.agent = self.provenance.wrap(LlmAgent(name="maintainer", model=FakeGemini(script=self.script), **fields))

    def run(self, text, how):
        return asyncio.run(self.run_async(text, False))

    async def run_async(self, text, stream):
        return await run_adk(self.agent, text, stream, self.store)

    def edit(self, index, text):
        self.kept[index].content = content("user", text)


DRIVERS = (LangChain, Graph, OpenAIAgents, PydanticAI, Strands, GoogleADK)
