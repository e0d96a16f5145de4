"""The OpenAI Agents SDK. A session, or an id of your own, is a window."""

import dataclasses
import uuid
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

from provenance_es import aio
from provenance_es.aio import AsyncLedger
from provenance_es.calls.failures import interrupted
from provenance_es.calls.reply import Reply, found
from provenance_es.calls.responses import READERS
from provenance_es.calls.streams import Stream
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError, InvalidMessageError, RefusedError
from provenance_es.integrations import needs
from provenance_es.integrations.codec import Codec, plain
from provenance_es.integrations.mirror import Keeps
from provenance_es.integrations.reconciler import Call, Conversation, History, Mode, Reconciler, refuse_server_history
from provenance_es.jsontext import Message
from provenance_es.ledger import Ledger
from provenance_es.tools import definition
from provenance_es.writer.tags import Tags, pairs_of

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
        tags: Tags | None = None,
    ) -> None:
        self._tags = tags
        self._reconciler = Reconciler(ledger, policy, _Items(), mode, tools)
        self._provider = provider or MultiProvider()

    def wrap(self, agent: Agent[Any], session: Session | str, *, tags: Tags | None = None) -> Agent[Any]:
        """A copy of an agent, and of those that it hands off to, whose model calls go through one window.

        Give the session that the run uses. With an id and no session, the ledger carries the conversation.
        `tags` are the window's, beside those that every window of this object gets.
        """
        keeps: Keeps = "nothing"
        if not isinstance(session, str):
            if not hasattr(session, "get_items"):
                raise InputError(f"wrap takes a session or a window id, not {type(session).__name__}")
            limit = getattr(getattr(session, "session_settings", None), "limit", None)
            session, keeps = session.session_id, "all" if limit is None else "tail"
        tags = dict(pairs_of(self._tags)) | dict(pairs_of(tags))
        return _Thread(self._reconciler, self._provider, session, keeps, tags).wrap(agent)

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
    turn: int = -1
    # What a stream reported, which says more than the SDK passes on to its hooks.
    report: Reply | None = None
    reply: list[Any] = dataclasses.field(default_factory=list)
    outputs: list[tuple[Any, Any]] = dataclasses.field(default_factory=list)


class _Thread:
    """One window, and the runs that are under way in it."""

    def __init__(
        self, reconciler: Reconciler[Any], provider: ModelProvider, window: str, keeps: Keeps, tags: Tags | None
    ) -> None:
        self._tags = tags
        self._reconciler, self._provider, self._window, self._keeps = reconciler, provider, window, keeps
        self._wrapped: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        self._tools = [self._tool(*each) for each in reconciler.tools.specifications()]
        # The newest first. No hook tells of a run that fails, so such a run stays until newer ones push it out.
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
            return (await aio.run(self._reconciler.call_tool, self._window, name, arguments)).text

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
        if self._tags:
            await aio.run(self._reconciler.tag, self._window, self._tags)
        if self._reconciler.observing and not (self.run(context).reply or context.usage.requests):
            await aio.run(lambda: self._conversation.follow(context.turn_input, starting=True))

    def caller(self, given: Any) -> _Run:
        """The run that is calling. The SDK does not tell a model, so it is found by its input."""
        if not self._runs:
            raise RefusedError("a wrapped agent needs its hooks: set your own before wrapping it, and use Runner")
        return max(self._runs, key=lambda run: (run.input == given, not run.called))

    async def turn(
        self, run: _Run, system: str | None, given: Any, tools: list[Any], settings: Message
    ) -> tuple[Any, Any]:
        """The instructions and the input to send."""
        run.called, run.outputs, run.report = True, [], None
        items = ItemHelpers.input_to_new_input_list(given) if isinstance(given, str) else given

        def turn() -> tuple[Any, Any]:
            conversation, definitions = self._conversation, list(map(_definition, tools))
            if self._reconciler.observing:
                conversation.follow(items, pops=False)
                run.turn = conversation.observe(items, system, definitions, settings)
                return system, given
            run.call = conversation.advance(History(items, self._keeps, run=run.id), system, definitions, settings)
            run.turn = run.call.turn
            return run.call.system, run.call.messages

        return await aio.run(turn)

    async def failed(self, run: _Run, error: BaseException | Reply) -> bool:
        return await aio.run(lambda: self._conversation.failed(run.turn, error))

    async def record(self, run: _Run, items: list[Any], report: Reply | None = None) -> None:
        run.reply += items
        if call := run.call:
            await aio.run(call.conversation.reply, call, run.reply, report=report)
        else:
            await aio.run(lambda: self._conversation.append(items, report, run.turn if report else None))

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
        await self._thread.record(run, list(response.to_input_items()), run.report or _report(response))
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

    async def _managed(self, run: _Run | None, args: Any, kwargs: Any) -> tuple[_Run, list[Any], dict[str, Any]]:
        given = dict(zip(_PARAMETERS, args, strict=False), **kwargs)
        chosen = given["model_settings"]
        refuse_server_history(given, chosen.extra_args, chosen.extra_body)
        name = getattr(self._inner, "model", None)
        settings = {key: value for key, value in vars(chosen).items() if value is not None and key[0] != "_"}
        settings = {"model": name if isinstance(name, str) else type(self._inner).__name__, **settings}
        run = run or self._thread.caller(given["input"])
        request = given["system_instructions"], given["input"], [*given["tools"], *given["handoffs"]]
        given["system_instructions"], given["input"] = await self._thread.turn(run, *request, settings)
        return run, [given.pop(name) for name in _PARAMETERS[: len(args)]], given

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        run = None
        while True:
            is_retry = run is not None
            run, placed, named = await self._managed(run, args, kwargs)
            try:
                return await self._inner.get_response(*placed, **named)
            except BaseException as error:
                if not await self._thread.failed(run, error) or is_retry:
                    raise

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """A stream that is too long is tried again only if it had given nothing yet."""
        run = None
        while True:
            may_retry, stream = run is None, Stream(_Items.format)
            run, placed, named = await self._managed(run, args, kwargs)
            events = self._inner.stream_response(*placed, **named)
            try:
                async for event in events:
                    with suppress(InvalidMessageError):
                        stream.add(event)
                    if event.type == "response.completed":
                        run.report = _named(READERS[_Items.format](event.response) or Reply())
                    may_retry = False
                    yield event
            except BaseException as error:
                if run.report or not (await self._thread.failed(run, _cut_off(stream, error)) and may_retry):
                    raise
            else:
                if not run.report:
                    await self._thread.failed(run, _cut_off(stream, None))
                return
            finally:
                if hasattr(events, "aclose"):
                    await events.aclose()


def _named(reply: Reply) -> Reply:
    """Where the provider gave no id, the SDK has a stand-in."""
    return dataclasses.replace(reply, response_id=None) if reply.response_id == "__fake_id__" else reply


def _report(response: ModelResponse) -> Reply:
    """Of a call that is not streamed, the SDK passes on neither the model that answered nor why it stopped."""
    usage = response.usage if response.usage.input_tokens else None
    whole = {"object": "response", "id": response.response_id, "output": response.output, "usage": usage}
    return _named(READERS[_Items.format](whole) or Reply())


def _cut_off(stream: Stream, error: BaseException | None) -> Reply:
    partial = _named(stream.reply())
    said = found(partial, "messages.0.output") or []
    if partial.ending != "cut-off":
        return dataclasses.replace(partial, messages=(), unfinished=said)
    return interrupted(partial, said, error)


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
