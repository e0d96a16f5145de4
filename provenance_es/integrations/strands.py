"""Strands Agents. A session is a window, which holds Converse messages whichever provider serves them."""

import uuid
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast
from weakref import WeakKeyDictionary

from provenance_es import aio
from provenance_es.aio import AsyncLedger
from provenance_es.calls.reply import Reply
from provenance_es.calls.streams import Stream
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError
from provenance_es.formats.v2.bedrock import BedrockConverse
from provenance_es.integrations import needs
from provenance_es.integrations.codec import Codec
from provenance_es.integrations.mirror import Keeps
from provenance_es.integrations.reconciler import Call, History, Mode, Reconciler, history_refused
from provenance_es.integrations.streamed import StreamedCall
from provenance_es.jsontext import Message
from provenance_es.ledger import Ledger
from provenance_es.writer.tags import Tags

with needs("strands"):
    from strands import Agent
    from strands.agent.conversation_manager import NullConversationManager
    from strands.hooks import AfterInvocationEvent, BeforeInvocationEvent
    from strands.middleware import InvokeModelContext, InvokeModelStage, ModelStopReason
    from strands.plugins import Plugin
    from strands.tools.tools import PythonAgentTool
    from strands.types.tools import ToolResult, ToolUse

__all__ = ["Provenance"]
_FORMAT = BedrockConverse()
Send = Callable[[InvokeModelContext], AsyncGenerator[Any]]


class _Codec(Codec[Any]):
    """A message of Strands is one of Converse, with a tracking id and metadata that no model reads."""

    name, format = "strands", _FORMAT.name

    def message(self, native: Any) -> Message:
        return _FORMAT.stored({"role": native["role"], "content": native["content"]})

    def dump(self, native: Any) -> Any:
        return native

    def build(self, message: Message, like: Any) -> Any:
        return {**(like or {}), **_FORMAT.hand_back(message)}


class Provenance(Plugin):
    """`Agent(model, plugins=[Provenance(ledger, policy)], context_manager=False)`.

    `window` is an id, or a function from the agent to one. An agent's `messages` are the whole conversation. With
    `carry`, an agent that has none goes on from what the ledger holds. `tags` are the window's, or a function from
    the agent to them.
    """

    name = "provenance-es"

    def __init__(
        self,
        ledger: Ledger | AsyncLedger,
        policy: Policy,
        *,
        mode: Mode = "manage",
        tools: Iterable[str] | None = None,
        window: str | Callable[[Agent], str] | None = None,
        carry: bool = False,
        tags: Tags | Callable[[Agent], Tags | None] | None = None,
    ) -> None:
        super().__init__()
        self._reconciler = Reconciler(ledger, policy, _Codec(), mode, tools)
        self._window, self._tags = window, tags
        self._keeps: Keeps = "nothing" if carry else "all"
        # Of each agent's current run: its id, and its last call with the number of messages that preceded it.
        self._runs = WeakKeyDictionary[Agent, str]()
        self._calls = WeakKeyDictionary[Agent, tuple[_Call, int]]()

    def messages(self, window: str) -> list[Any]:
        """A whole conversation, from the ledger."""
        return self._reconciler.messages(window)

    def window_id(self, agent: Agent) -> str:
        """By default the session's id. The agents of one session each have a conversation of their own."""
        if self._window is not None:
            return self._window(agent) if callable(self._window) else self._window
        return agent.session_id if agent.agent_id == "default" else f"{agent.session_id}/{agent.agent_id}"

    def init_agent(self, agent: Agent) -> None:
        prunes = agent.context_manager or not isinstance(agent.conversation_manager, NullConversationManager)
        if prunes and not self._reconciler.observing:
            raise InputError(
                "this agent deletes old messages by itself: give it context_manager=False, or use mode='observe'"
            )
        for specification in self._reconciler.tools.specifications():
            if specification[0] not in agent.tool_names:
                agent.tool_registry.register_tool(self._tool(*specification))
        agent.add_middleware(InvokeModelStage, self._invoke)
        agent.hooks.add_callback(BeforeInvocationEvent, self._start)
        agent.hooks.add_callback(AfterInvocationEvent, self._finish)

    async def _start(self, event: BeforeInvocationEvent) -> None:
        agent = event.agent
        self._runs[agent] = uuid.uuid4().hex
        if self._tags:
            tags = self._tags(agent) if callable(self._tags) else self._tags
            await aio.run(self._reconciler.tag, self.window_id(agent), tags)

    def _invoke(self, context: InvokeModelContext, send: Send) -> AsyncGenerator[Any]:
        if context.model.stateful:
            raise history_refused("a stateful model")
        agent, messages = cast(Agent, context.agent), context.messages
        history = History(messages, self._keeps, run=self._runs.get(agent))
        starting = not any("toolResult" in block for last in messages[-1:] for block in last["content"])
        call = _Call(self._reconciler, self.window_id(agent), history, starting).of(context, send)
        self._calls[agent] = call, len(agent.messages)
        specs = ((each["name"], each.get("description"), each["inputSchema"]) for each in context.tool_specs)
        tools = _FORMAT.definitions((name, text, schema.get("json", schema)) for name, text, schema in specs)
        config = context.model.get_config()
        settings = {**(config if isinstance(config, dict) else {}), "tool_choice": context.tool_choice}
        return call.events(context.system_prompt, tools, settings)

    async def _finish(self, event: AfterInvocationEvent) -> None:
        if event.agent in self._calls:
            call, count = self._calls.pop(event.agent)
            # A pruner that is observed may have cut the start of the history since.
            await call.finish(event.agent.messages[0 if self._reconciler.observing else count :])

    def _tool(self, name: str, description: str, schema: dict[str, Any]) -> PythonAgentTool:
        def run(use: ToolUse, *_: Any, **state: Any) -> ToolResult:
            text, error = self._reconciler.call_tool(self.window_id(state["agent"]), name, use["input"])
            return {
                "toolUseId": use["toolUseId"],
                "status": "error" if error else "success",
                "content": [{"text": text}],
            }

        return PythonAgentTool(name, {"name": name, "description": description, "inputSchema": {"json": schema}}, run)


class _Call(StreamedCall[Any, Any]):
    def of(self, context: InvokeModelContext, send: Send) -> "_Call":
        self._context, self._send = context, send
        # The stream's chunks, which are put together only if the reply is cut off.
        self._chunks: list[Any] = []
        return self

    def send(self, view: Call[Any] | None) -> AsyncGenerator[Any]:
        context = self._context
        return self._send(context.replace(messages=view.messages, system_prompt=view.system) if view else context)

    def hear(self, event: Any) -> tuple[Sequence[Any], Reply | None]:
        if not isinstance(event, ModelStopReason):
            self._chunks += [event["event"]] if "event" in event else []
            return (), None
        stop, message, usage, _ = event["stop"]
        if not usage["totalTokens"]:
            return [message], Reply(stop=stop)
        # Only the total is sure to include cached tokens.
        made, cached = usage["outputTokens"], usage.get("cacheReadInputTokens")
        read = usage["totalTokens"] - made
        return [message], Reply(input_tokens=read, output_tokens=made, cached_tokens=cached, stop=stop)

    def so_far(self) -> Reply:
        stream = Stream(_FORMAT.name)
        for chunk in self._chunks:
            stream.add(chunk)
        reply = stream.reply()
        return replace(reply, messages=[stored for each in reply.messages for _, stored, _ in _FORMAT.accept(each)])
