"""The OpenAI Agents SDK. A session, or an id of your own, is a window."""

import dataclasses
import uuid
from collections import deque
from collections.abc import AsyncIterator, Iterable
from typing import Any

from provenance_es import aio
from provenance_es.aio import AsyncLedger
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError, RefusedError
from provenance_es.integrations import needs
from provenance_es.integrations.codec import Codec, plain
from provenance_es.integrations.mirror import Keeps
from provenance_es.integrations.reconciler import Call, Conversation, History, Mode, Reconciler, refuse_server_history
from provenance_es.jsontext import Message
from provenance_es.ledger import Ledger
from provenance_es.tools import definition

with needs("openai-agents"):
    from agents import Agent, AgentHooks, FunctionTool, Handoff, ItemHelpers, Model, ModelProvider, MultiProvider
    from agents.items import ModelResponse
    from agents.lifecycle import AgentHooksBase
    from agents.memory import Session

__all__ = ["Provenance"]
_MOST_RUNS = 64


class _Items(Codec[Any]):
    """The SDK's items are those of the Responses format."""

    name = "openai-agents"
    format = "openai-responses"

    def message(self, native: Any) -> Message:
        message: Message = native if isinstance(native, dict) else native.model_dump(mode="json", exclude_unset=True)
        return message

    def dump(self, native: Any) -> None:
        return None

    def load(self, dumped: Any) -> Any:
        return dumped

    def build(self, message: Message, like: Any) -> Message:
        return message

    def digest(self, message: Message) -> int:
        """The SDK drops the id of a message at the start of a limited history."""
        try:
            return super().digest({**message, "id": None} if message.get("role") == "assistant" else message)
        except TypeError:
            return super().digest(plain(message))


class Provenance:
    """`Runner.run(Provenance(ledger, policy).wrap(agent, session), ...)`.

    `provider` resolves the models that agents give by name.
    """

    def __init__(
        self,
        ledger: Ledger | AsyncLedger,
        policy: Policy,
        *,
        mode: Mode = "manage",
        tools: Iterable[str] | None = None,
        provider: ModelProvider | None = None,
    ) -> None:
        self._reconciler = Reconciler(ledger, policy, _Items(), mode, tools)
        self._provider = provider or MultiProvider()

    def wrap(self, agent: Agent[Any], session: Session | str) -> Agent[Any]:
        """A copy of an agent, and of those that it hands off to, whose model calls go through one window.

        Give the session that the run uses. With an id and no session, the ledger carries the conversation.
        """
        keeps: Keeps = "nothing"
        if not isinstance(session, str):
            if not hasattr(session, "get_items"):
                raise InputError(f"expected a session or a window id, not {type(session).__name__}")
            limit = getattr(getattr(session, "session_settings", None), "limit", None)
            session, keeps = session.session_id, "all" if limit is None else "tail"
        return _Thread(self._reconciler, self._provider, session, keeps).wrap(agent)

    def messages(self, window: str) -> list[Any]:
        """A whole conversation, from the ledger, as input items."""
        return self._reconciler.messages(window)


@dataclasses.dataclass(eq=False)
class _Run:
    """Where a run has got to: the input of its next call, that call, its reply, and what its tools returned."""

    usage: object
    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    input: Any = None
    called: bool = False
    call: Call[Any] | None = None
    reply: list[Any] = dataclasses.field(default_factory=list)
    outputs: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)


class _Thread:
    """One window, and the runs that are under way in it."""

    def __init__(self, reconciler: Reconciler[Any], provider: ModelProvider, window: str, keeps: Keeps) -> None:
        self._reconciler, self._provider, self._window, self._keeps = reconciler, provider, window, keeps
        self._wrapped: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        self._tools = [self._tool(*each) for each in reconciler.tools.specifications()]
        # The newest first. One that fails never says so, and is pushed out in time.
        self._runs: deque[_Run] = deque(maxlen=_MOST_RUNS)

    @property
    def _conversation(self) -> Conversation[Any]:
        return self._reconciler.conversation(self._window)

    def wrap(self, agent: Agent[Any]) -> Agent[Any]:
        if isinstance(agent.model, _Model):
            raise InputError("this agent is wrapped already: wrap the original")
        if id(agent) not in self._wrapped:
            if taken := {tool.name for tool in agent.tools} & set(self._reconciler.tools.names):
                raise InputError(f"the agent has a tool named {min(taken)} already: rename it, or pass tools=()")
            inner = agent.model if isinstance(agent.model, Model) else self._provider.get_model(agent.model)
            copy = agent.clone(
                model=_Model(inner, self),
                model_settings=agent.model_settings,
                tools=[*agent.tools, *self._tools],
                hooks=_Hooks(agent.hooks or AgentHooks(), self),
            )
            self._wrapped[id(agent)] = agent, copy
            copy.handoffs = [self.wrap(to) if isinstance(to, Agent) else self._handoff(to) for to in agent.handoffs]
        return self._wrapped[id(agent)][1]

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            return self.wrap(await handoff.on_invoke_handoff(context, arguments))

        return dataclasses.replace(handoff, on_invoke_handoff=invoke)

    def _tool(self, name: str, description: str, schema: dict[str, Any]) -> FunctionTool:
        async def invoke(context: Any, arguments: str) -> str:
            return await aio.run(lambda: self._reconciler.tools.call(self._conversation.window, name, arguments).text)

        return FunctionTool(name, description, schema, invoke, strict_json_schema=False)

    def run(self, context: Any) -> _Run:
        """The contexts of one run share its usage, which is all that tells one run from another."""
        run = next((run for run in self._runs if run.usage is context.usage), None)
        if run is None:
            self._runs.appendleft(run := _Run(context.usage))
        return run

    def forget(self, run: _Run) -> None:
        self._runs.remove(run)

    async def start(self, context: Any) -> None:
        """An observer sees a run's input before a filter can. A handoff and a resumed run bring none."""
        if self._reconciler.observing and not (self.run(context).reply or context.usage.requests):
            await aio.run(lambda: self._conversation.follow(context.turn_input, starting=True))

    async def request(self, system: str | None, given: Any, tools: list[Any]) -> tuple[Any, Any]:
        """The instructions and the input to send. A model is not told whose call it is, so the input tells."""
        if not self._runs:
            raise RefusedError("a wrapped agent needs its hooks: set your own before wrapping it, and use Runner")
        run = max(self._runs, key=lambda run: (run.input == given, not run.called))
        run.called, run.outputs = True, []
        items = ItemHelpers.input_to_new_input_list(given) if isinstance(given, str) else given

        def turn() -> tuple[Any, Any]:
            conversation, definitions = self._conversation, list(map(_definition, tools))
            if self._reconciler.observing:
                conversation.follow(items, pops=False)
                conversation.observe(items, system, definitions)
                return system, given
            run.call = conversation.advance(History(items, self._keeps, run=run.id), system, definitions)
            return run.call.system, run.call.messages

        return await aio.run(turn)

    async def record(self, run: _Run, items: list[Any]) -> None:
        run.reply += items
        if call := run.call:
            await aio.run(lambda: self._conversation.reply(call, run.reply))
        else:
            await aio.run(lambda: self._conversation.append(items))

    async def returned(self, run: _Run, call: Any, result: Any) -> None:
        """No hook tells of a run that fails. Unless a session has the results, they are stored once all are in."""
        run.outputs.append((call, result))
        calls = sum(item.get("type") == "function_call" for item in run.reply)
        if self._keeps == "nothing" and run.call and len(run.outputs) == calls:
            await self.record_outputs(run)

    async def record_outputs(self, run: _Run) -> None:
        outputs, run.outputs = run.outputs, []
        if outputs and run.reply:
            order = {item.get("call_id"): place for place, item in enumerate(run.reply)}
            outputs.sort(key=lambda pair: order.get(pair[0].call_id, 0))
            await self.record(run, [ItemHelpers.tool_call_output_item(*pair) for pair in outputs])


class _Hooks(AgentHooks[Any]):
    """Tells the thread of each event, and then the agent's own hooks."""

    def __init__(self, inner: Any, thread: _Thread) -> None:
        self._inner, self._thread = inner, thread
        _delegate(self, AgentHooksBase, inner)

    async def on_start(self, context: Any, agent: Any) -> None:
        await self._thread.start(context)
        await self._inner.on_start(context, agent)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]) -> None:
        run = self._thread.run(context)
        run.input, run.called = input_items, False
        await self._inner.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        run = self._thread.run(context)
        if not run.called:
            raise RefusedError("RunConfig.model replaced the wrapped model, so a call went unrecorded: set Agent.model")
        run.input, run.reply = None, []
        await self._thread.record(run, list(response.to_input_items()))
        await self._inner.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        if call := getattr(context, "tool_call", None):
            await self._thread.returned(self._thread.run(context), call, result)
        await self._inner.on_tool_end(context, agent, tool, result)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        """A tool's result can end a run, and then no model call records it."""
        run = self._thread.run(context)
        await self._thread.record_outputs(run)
        self._thread.forget(run)
        await self._inner.on_end(context, agent, output)


class _Model(Model):
    """Only a model sees each request as it is sent: a session is read once a run, and a filter misses retries."""

    def __init__(self, inner: Model, thread: _Thread) -> None:
        self._inner, self._thread = inner, thread
        _delegate(self, Model, inner)

    async def _managed(self, *args: Any, **kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
        given = dict(zip(_PARAMETERS, args, strict=False), **kwargs)
        refuse_server_history(given, given["model_settings"].extra_args, given["model_settings"].extra_body)
        request = given["system_instructions"], given["input"], [*given["tools"], *given["handoffs"]]
        given["system_instructions"], given["input"] = await self._thread.request(*request)
        return [given.pop(name) for name in _PARAMETERS[: len(args)]], given

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        placed, named = await self._managed(*args, **kwargs)
        return await self._inner.get_response(*placed, **named)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        placed, named = await self._managed(*args, **kwargs)
        events = self._inner.stream_response(*placed, **named)
        try:
            async for event in events:
                yield event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()


_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")


def _delegate(outer: object, interface: type, inner: object) -> None:
    """Leaves to `inner` each method of the interface that `outer` does not define."""
    for name in dir(interface):
        if not name.startswith("__") and name not in vars(type(outer)) and callable(getattr(interface, name)):
            setattr(outer, name, getattr(inner, name))


def _definition(tool: Any) -> Message:
    """A hosted tool goes by its name alone: its settings may hold credentials, which the model never reads."""
    if isinstance(tool, FunctionTool):
        return definition(_Items.format, tool.name, tool.description, tool.params_json_schema)
    if isinstance(tool, Handoff):
        return definition(_Items.format, tool.tool_name, tool.tool_description, tool.input_json_schema)
    return {"type": tool.name}
