"""One tool-using agent in each real framework, over a fake model that records what it is sent.

A driver keeps the framework's own history between runs, unless it is made with `history=False`. What a model
received is reduced to (role, text, calls, the call answered), by code that shares nothing with the product.
"""

import asyncio
import itertools
import json
import uuid
from typing import Any

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode, tools_condition
from openai.types import responses
from pydantic_ai import messages as pm
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from provenance_es import Policy
from provenance_es.domain import events as ev
from provenance_es.integrations import openai_agents
from provenance_es.integrations import pydantic_ai as for_pydantic
from provenance_es.integrations.langchain import ProvenanceMiddleware
from tests.support.talk import events_of, filler

RULE = "The legacy auth path stays switched off."
SYSTEM = "You maintain a repository."
POLICY = Policy(budget=1500)


class Script:
    """Gives the queued replies, and then numbered answers. A reply is text, (tool, arguments) pairs, or an error."""

    def __init__(self):
        self.queue, self.received, self.tools = [], [], []
        self._count = itertools.count()

    def __call__(self, received, tools):
        self.received.append(received)
        self.tools = tools
        reply = self.queue.pop(0) if self.queue else f"answer {next(self._count)}"
        reply = reply(received) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, str):
            return reply, []
        return "", [(f"call_{uuid.uuid4().hex[:12]}", name, arguments) for name, arguments in reply]


def read(path: str, size: int = 400) -> str:
    """Reads a file."""
    return filler(path, size)


def reads(*paths, size=400):
    return [("read", {"path": str(path), "size": size}) for path in paths]


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


def _reduced_blocks(role, parts):
    """Of a message of Converse or Gemini."""
    rows, calls = [], []
    for part in parts:
        if result := part.get("toolResult"):
            rows.append(("tool", _text(result["content"]), [], result["toolUseId"]))
        elif result := part.get("function_response") or part.get("functionResponse"):
            rows.append(("tool", *result["response"].values(), [], result.get("id")))
        elif call := part.get("toolUse"):
            calls.append((call["toolUseId"], call["name"], call["input"]))
        elif call := part.get("function_call") or part.get("functionCall"):
            calls.append((call.get("id"), call["name"], call["args"]))
        else:
            rows.append((role.replace("model", "assistant"), part.get("text", ""), [], None))
    return rows + [("assistant", "", calls, None)] * bool(calls)


def reduced(messages, system=None):
    """Of messages in any format but Anthropic's."""
    rows = [("system", _text(system), [], None)] if system else []
    for each in messages:
        parts = each.get("parts") or each.get("content")
        if isinstance(parts, list) and parts and "type" not in parts[0]:
            rows += _reduced_blocks(each["role"], parts)
        elif each.get("type") == "function_call":
            rows.append(("assistant", "", [(each["call_id"], each["name"], json.loads(each["arguments"]))], None))
        elif each.get("type") == "function_call_output":
            rows.append(("tool", _text(each["output"]), [], each["call_id"]))
        elif "role" in each:
            calls = [(call["id"], *call["function"].values()) for call in each.get("tool_calls", ())]
            calls = [(call, name, json.loads(arguments)) for call, name, arguments in calls]
            rows.append((each["role"], _text(each["content"]), calls, each.get("tool_call_id")))
    return rows


def texts(received):
    return [text for _, text, _, _ in received]


def conversation(window):
    return texts(reduced(map(window.message, window.conversation())))


def loses_the_task_at_turn_two(driver):
    """Of an observed agent whose pruner keeps the last four messages."""
    driver.say(RULE, *map(reads, range(5)))
    observed = events_of(driver.window, ev.Observed)
    assert [(event.turn, event.violations) for event in observed if event.violations] == [
        (2, (("lost-user-words", (0,)),))
    ]
    assert driver.window.conversation() == list(range(12))
    driver.check()


class FakeChat(BaseChatModel):
    script: Any
    requests: Any = None
    use_previous_response_id: bool = False

    @property
    def _llm_type(self):
        return "fake"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        if self.requests is not None:
            self.requests.append(messages)
        if self.script.queue and isinstance(self.script.queue[0], AIMessage):
            return ChatResult(generations=[ChatGeneration(message=self.script.queue.pop(0))])
        text, calls = self.script(reduced(convert_to_openai_messages(messages)), [t["function"]["name"] for t in tools])
        calls = [{"id": call, "name": name, "args": arguments} for call, name, arguments in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        reply = self._generate(messages, **options).generations[0].message
        calls = [{**call, "args": json.dumps(call["args"]), "index": i} for i, call in enumerate(reply.tool_calls)]
        yield ChatGenerationChunk(message=AIMessageChunk(reply.content[:3]))
        yield ChatGenerationChunk(message=AIMessageChunk(reply.content[3:], tool_call_chunks=calls))


class Driver:
    """`restart` makes everything anew but the script and the framework's own store."""

    def __init__(self, ledger, policy=POLICY, *, history=True, id="t", **options):
        self.policy, self.id, self.options, self.script = policy, id, options, Script()
        self.store = self.new_store() if history else None
        self.restart(ledger)

    def restart(self, ledger):
        self.ledger = ledger
        self.build()

    @property
    def window(self):
        return self.ledger.window(self.id)

    def say(self, text, *replies, how="sync"):
        self.script.queue += replies
        return asyncio.run(self.run_async(text, how == "async-stream")) if "async" in how else self.run(text, how)

    def check(self):
        """Every call got its turn's view, and the ledger verifies."""
        window = self.window
        assert window.status().turns == len(self.script.received)
        for turn, received in enumerate(self.script.received):
            view = window.view(turn)
            assert received == reduced(view.messages, view.system), turn
        report = self.ledger.verify()
        assert not report.findings
        return report


class LangChain(Driver):
    ways = ("sync", "sync-stream", "async", "async-stream")
    new_store = InMemorySaver
    before = ()

    def build(self):
        self.provenance = ProvenanceMiddleware(self.ledger, self.policy, **self.options)
        self.model = FakeChat(script=self.script, requests=[])
        self.config = {"configurable": {"thread_id": self.id}, "recursion_limit": 2000}
        self.agent = self.compile()

    def compile(self):
        middleware = [*self.before, self.provenance]
        return create_agent(self.model, [read], system_prompt=SYSTEM, middleware=middleware, checkpointer=self.store)

    def run(self, text, how):
        given = {"messages": [{"role": "user", "content": text}]}
        if how == "sync":
            return self.agent.invoke(given, self.config)["messages"][-1].text
        return "".join(chunk.text for chunk, _ in self.agent.stream(given, self.config, stream_mode="messages"))

    async def run_async(self, text, stream):
        given = {"messages": [{"role": "user", "content": text}]}
        if not stream:
            return (await self.agent.ainvoke(given, self.config))["messages"][-1].text
        return "".join(
            [chunk.text async for chunk, _ in self.agent.astream(given, self.config, stream_mode="messages")]
        )

    @property
    def state(self):
        return self.agent.get_state(self.config).values["messages"]

    def update(self, messages):
        self.agent.update_state(self.config, {"messages": messages})

    def pop(self, count):
        self.update([RemoveMessage(id=message.id) for message in self.state[-count:]])

    def clear(self):
        self.update([RemoveMessage(id=REMOVE_ALL_MESSAGES)])

    def edit(self, index, text):
        old = self.state[index]
        self.update([type(old)(text, id=old.id)])

    def delete(self, first, last):
        self.update([RemoveMessage(id=message.id) for message in self.state[first:last]])


class Graph(LangChain):
    """Built by hand."""

    def compile(self):
        tools = [tool(read), *self.provenance.tools]
        model = self.model.bind_tools(tools)

        def call(state):
            return self.provenance.invoke(model, state["messages"], system=SYSTEM)

        async def acall(state):
            return await self.provenance.ainvoke(model, state["messages"], system=SYSTEM)

        graph = StateGraph(MessagesState).add_node("model", RunnableLambda(call, acall))
        graph.add_node("tools", ToolNode(tools)).add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", lambda state: tools_condition(state) if state["messages"] else "__end__")
        return graph.compile(checkpointer=self.store)


class FakeResponses(agents.Model):
    def __init__(self, script):
        self.script = script

    def _output(self, system, given, tools):
        text, calls = self.script(reduced(given, system), [each.name for each in tools])
        if calls:
            return [
                responses.ResponseFunctionToolCall(type="function_call", call_id=i, name=n, arguments=json.dumps(a))
                for i, n, a in calls
            ]
        content = [responses.ResponseOutputText(type="output_text", text=text, annotations=[])]
        fields = {"type": "message", "role": "assistant", "status": "completed"}
        return [responses.ResponseOutputMessage(id=f"msg_{uuid.uuid4().hex}", content=content, **fields)]

    async def get_response(self, system_instructions, input, model_settings, tools, *others, **options):
        return agents.ModelResponse(self._output(system_instructions, input, tools), agents.Usage(requests=1), "resp_1")

    async def stream_response(self, system_instructions, input, model_settings, tools, *others, **options):
        output = self._output(system_instructions, input, tools)
        fields = {"created_at": 0, "model": "fake", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        response = responses.Response(id="resp_1", object="response", output=output, **fields)
        yield responses.ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)


class OpenAIAgents(Driver):
    ways = ("sync", "async", "async-stream")
    run_config = None

    def new_store(self):
        return agents.SQLiteSession(self.id)

    def build(self, **fields):
        self.provenance = openai_agents.Provenance(self.ledger, self.policy, **self.options)
        fields = {"instructions": SYSTEM, "tools": [agents.function_tool(read)], **fields}
        agent = agents.Agent("maintainer", model=FakeResponses(self.script), **fields)
        self.agent = self.provenance.wrap(agent, self.store or self.id)

    @property
    def _options(self):
        return {"session": self.store, "max_turns": 1000, "run_config": self.run_config}

    def run(self, text, how):
        return agents.Runner.run_sync(self.agent, text, **self._options).final_output

    async def run_async(self, text, stream):
        if not stream:
            return (await agents.Runner.run(self.agent, text, **self._options)).final_output
        result = agents.Runner.run_streamed(self.agent, text, **self._options)
        async for _ in result.stream_events():
            pass
        return result.final_output

    def pop(self, count):
        for _ in range(count):
            asyncio.run(self.store.pop_item())

    def clear(self):
        asyncio.run(self.store.clear_session())

    def _splice(self, first, last, new):
        items = asyncio.run(self.store.get_items())
        items[first:last] = new
        self.clear()
        asyncio.run(self.store.add_items(items))

    def edit(self, index, text):
        self._splice(index, index + 1, [{"role": "user", "content": text}])

    def delete(self, first, last):
        self._splice(first, last, [])


def _reduced_parts(messages, instructions):
    rows = []
    for message in messages:
        if isinstance(message, pm.ModelResponse):
            calls = [(call.tool_call_id, call.tool_name, call.args_as_dict()) for call in message.tool_calls]
            rows.append(("assistant", message.text or "", calls, None))
            continue
        for part in message.parts:
            if isinstance(part, pm.ToolReturnPart):
                assert part.tool_name
                rows.append(("tool", part.model_response_str(wrap_if_error=False), [], part.tool_call_id))
            else:
                text = part.content if isinstance(part.content, str) else str(part.content[0])
                rows.append(("system" if isinstance(part, pm.SystemPromptPart) else "user", text, [], None))
    system = [rows.pop(0)[1] for _ in list(itertools.takewhile(lambda row: row[0] == "system", rows))]
    system += [part.content for part in instructions or ()]
    return [("system", "\n".join(system), [], None)] * bool(system) + rows


class PydanticAI(Driver):
    ways = ("sync", "sync-stream", "async", "async-stream")
    new_store = list
    before = ()

    def build(self, **fields):
        self.requests = []

        def ask(messages, info):
            self.requests.append(messages)
            received = _reduced_parts(messages, info.model_request_parameters.instruction_parts)
            return self.script(received, [each.name for each in info.function_tools])

        async def whole(messages, info):
            if self.script.queue and isinstance(self.script.queue[0], pm.ModelResponse):
                return self.script.queue.pop(0)
            text, calls = ask(messages, info)
            return pm.ModelResponse([pm.ToolCallPart(n, a, i) for i, n, a in calls] or [pm.TextPart(text)])

        async def stream(messages, info):
            text, calls = ask(messages, info)
            deltas = [{p: DeltaToolCall(n, json.dumps(a), tool_call_id=i)} for p, (i, n, a) in enumerate(calls)]
            for piece in deltas or (text[:3], text[3:]):
                yield piece

        self.provenance = for_pydantic.Provenance(self.ledger, self.policy, carry=self.store is None, **self.options)
        fields = {"instructions": SYSTEM, "tools": [read], "capabilities": [*self.before, self.provenance], **fields}
        self.agent = pydantic_ai.Agent(FunctionModel(whole, stream_function=stream), **fields)

    @property
    def _options(self):
        limits = pydantic_ai.UsageLimits(request_limit=None)
        return {"message_history": self.store, "conversation_id": self.id, "usage_limits": limits}

    def _keep(self, result, output):
        if self.store is not None:
            self.store = result.all_messages()
        return output

    def run(self, text, how):
        if how == "sync":
            result = self.agent.run_sync(text, **self._options)
            return self._keep(result, result.output)
        with self.agent.run_stream_sync(text, **self._options) as result:
            return self._keep(result, result.get_output())

    async def run_async(self, text, stream):
        if not stream:
            result = await self.agent.run(text, **self._options)
            return self._keep(result, result.output)
        async with self.agent.run_stream(text, **self._options) as result:
            output = await result.get_output()
        return self._keep(result, output)

    def pop(self, count):
        del self.store[-count:]

    def clear(self):
        self.store = []

    def edit(self, index, text):
        self.store[index] = pm.ModelRequest([pm.UserPromptPart(text)])

    def delete(self, first, last):
        del self.store[first:last]
