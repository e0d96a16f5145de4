"""The OpenAI Agents SDK. A session, or an id of your own, is a window."""

import dataclasses
import uuid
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


class _Thread:
    """One window, and the run that is under way in it."""

    def __init__(self, reconciler: Reconciler[Any], provider: ModelProvider, window: str, keeps: Keeps) -> None:
        self._reconciler, self._provider, self._window, self._keeps = reconciler, provider, window, keeps
        self._wrapped: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        self._tools = [self._tool(*each) for each in reconciler.tools.specifications()]
        self._usage: object = None
        self._run = ""
        self._called = False
        self._call: Call[Any] | None = None
        self._reply: list[Any] = []
        self._outputs: list[Any] = []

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

    async def enter(self, context: Any, given: list[Any]) -> None:
        """The contexts of one run share its usage, which is all that tells one run from the next."""
        if context.usage is not self._usage:
            self._usage, self._run, self._call, self._outputs = context.usage, uuid.uuid4().hex, None, []
            if self._reconciler.observing and given:
                await aio.run(lambda: self._conversation.follow(given, starting=True))

    def request(self, system: str | None, given: Any, tools: list[Any], handoffs: list[Any]) -> tuple[Any, Any]:
        """The instructions and the input to send."""
        conversation = self._conversation
        items = ItemHelpers.input_to_new_input_list(given) if isinstance(given, str) else given
        definitions = [_definition(tool) for tool in (*tools, *handoffs)]
        self._called, self._outputs = True, []
        if self._reconciler.observing:
            conversation.follow(items, pops=False)
            conversation.observe(items, system, definitions)
            return system, given
        self._call = conversation.advance(History(items, self._keeps, run=self._run), system, definitions)
        return self._call.system, self._call.messages

    def replied(self, response: ModelResponse) -> None:
        if not self._called:
            raise RefusedError("RunConfig.model replaced the wrapped model, so a call went unrecorded: set Agent.model")
        self._called, self._reply = False, []
        self._record(list(response.to_input_items()))

    def tool_ended(self, context: Any, result: Any) -> None:
        if call := getattr(context, "tool_call", None):
            self._outputs.append(ItemHelpers.tool_call_output_item(call, result))

    async def ended(self) -> None:
        """A tool's result can end a run, and then no model call records it."""
        order = {item.get("call_id"): place for place, item in enumerate(self._reply)}
        outputs, self._outputs = sorted(self._outputs, key=lambda item: order.get(item["call_id"], 0)), []
        if outputs:
            await aio.run(self._record, outputs)

    def _record(self, items: list[Any]) -> None:
        self._reply += items
        if self._call:
            self._conversation.reply(self._call, self._reply)
        else:
            self._conversation.append(items)


class _Hooks(AgentHooks[Any]):
    """Tells the thread of each event, and then the agent's own hooks."""

    def __init__(self, inner: Any, thread: _Thread) -> None:
        self._inner, self._thread = inner, thread
        _delegate(self, AgentHooksBase, inner)

    async def on_start(self, context: Any, agent: Any) -> None:
        await self._thread.enter(context, context.turn_input)
        await self._inner.on_start(context, agent)

    async def on_llm_start(self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]) -> None:
        await self._thread.enter(context, [])
        await self._inner.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        await aio.run(self._thread.replied, response)
        await self._inner.on_llm_end(context, agent, response)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        self._thread.tool_ended(context, result)
        await self._inner.on_tool_end(context, agent, tool, result)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._thread.ended()
        await self._inner.on_end(context, agent, output)


class _Model(Model):
    """Only a model sees each request as it is sent: a session is read once a run, and a filter misses retries."""

    def __init__(self, inner: Model, thread: _Thread) -> None:
        self._inner, self._thread = inner, thread
        _delegate(self, Model, inner)

    async def _managed(self, *args: Any, **kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
        given = dict(zip(_PARAMETERS, args, strict=False), **kwargs)
        refuse_server_history(given, given["model_settings"].extra_args, given["model_settings"].extra_body)
        request = given["system_instructions"], given["input"], given["tools"], given["handoffs"]
        given["system_instructions"], given["input"] = await aio.run(self._thread.request, *request)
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
