"""LangChain's agents and LangGraph's graphs. A thread is a window."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar, cast

from provenance_es import aio, limits
from provenance_es.aio import AsyncLedger
from provenance_es.calls.settings import without_logins
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError
from provenance_es.integrations import needs
from provenance_es.integrations.codec import plain
from provenance_es.integrations.reconciler import Call, Conversation, History, Mode, Reconciler, refuse_server_history
from provenance_es.ledger import Ledger
from provenance_es.writer.tags import Tags

with needs("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
    from langchain_core.messages import (
        BaseMessage,
        HumanMessage,
        RemoveMessage,
        SystemMessage,
        ToolMessage,
        convert_to_messages,
    )
    from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.types import Command

    from provenance_es.integrations.langchain_calls import report_of, settings_of
    from provenance_es.integrations.langchain_messages import MARK, LangChainCodec

__all__ = ["ProvenanceMiddleware"]
T = TypeVar("T")
Messages = Sequence[BaseMessage]
Response = ModelResponse[Any] | ExtendedModelResponse[Any]
_CODEC = LangChainCodec()
_CHECKPOINTER, _READ = "__pregel_checkpointer", "__pregel_read"
# Once the window prunes, a checkpointer's state is cut back to the first size whenever it passes the second.
_FEWEST_KEPT, _MOST_KEPT = 20, 30


class _Step(NamedTuple):
    """A model call about to be made: what to send, and how the graph's messages change besides the reply."""

    conversation: Conversation[BaseMessage]
    call: Call[BaseMessage] | None
    system: SystemMessage | None
    messages: list[Any]
    update: list[BaseMessage]
    turn: int
    # The checkpointer's messages, if an earlier middleware gave the request different ones.
    kept: Messages | None = None

    @property
    def prompt(self) -> list[BaseMessage]:
        return [self.system, *self.messages] if self.system else self.messages

    def request(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        return request.override(messages=self.messages, system_message=self.system)

    def finish(self, reply: Messages) -> None:
        if self.call:
            self.conversation.reply(self.call, reply, self.kept, report_of(reply))
        else:
            self.conversation.append(reply, report_of(reply), self.turn)

    def response(self, response: ModelResponse[Any]) -> Response:
        return ExtendedModelResponse(response, Command(update={"messages": self.update})) if self.update else response


def _called(prepare: Callable[[], _Step], send: Callable[[_Step], T], retries: int = 1) -> tuple[_Step, T]:
    """Takes a turn and sends it. If it was too long for the model, a smaller view is tried."""
    step = prepare()
    try:
        return step, send(step)
    except BaseException as error:
        if not (step.conversation.failed(step.turn, error) and retries):
            raise
    return _called(prepare, send, retries - 1)


async def _acalled(
    prepare: Callable[[], _Step], send: Callable[[_Step], Awaitable[T]], retries: int = 1
) -> tuple[_Step, T]:
    step = await aio.run(prepare)
    try:
        return step, await send(step)
    except BaseException as error:
        if not (await aio.run(step.conversation.failed, step.turn, error) and retries):
            raise
    return await _acalled(prepare, send, retries - 1)


class ProvenanceMiddleware(AgentMiddleware[Any, Any, Any]):
    """Put it last in an agent's `middleware`, so that it sees each request as it is sent, retries included.

    `window` is a window id, or a function from the run's config to one, in place of the thread id. With
    `trim_state`, a checkpointer's state keeps only its newest messages once the window prunes. `tags` are the
    window's, or a function from the run's config to them.
    """

    def __new__(cls, *args: Any, mode: Mode = "manage", **kwargs: Any) -> "ProvenanceMiddleware":
        # Each hook of a middleware's class is a step of the graph, and only an observer needs `before_agent`.
        return super().__new__(_Observer if mode == "observe" and cls is ProvenanceMiddleware else cls)

    def __init__(
        self,
        ledger: Ledger | AsyncLedger,
        policy: Policy,
        *,
        mode: Mode = "manage",
        tools: Iterable[str] | None = None,
        window: str | Callable[[RunnableConfig], str] | None = None,
        trim_state: bool = True,
        tags: Tags | Callable[[RunnableConfig], Tags | None] | None = None,
    ) -> None:
        self._tags = tags
        self._reconciler = Reconciler(ledger, policy, _CODEC, mode, tools)
        self._window, self._trim_state = window, trim_state
        self.tools = [self._tool(*each) for each in self._reconciler.tools.specifications()]
        self._definitions = {id(tool): _definition(tool) for tool in self.tools}

    @property
    def name(self) -> str:
        return ProvenanceMiddleware.__name__

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Response:
        step, response = _called(lambda: self._agent_step(request), lambda step: handler(step.request(request)))
        step.finish(response.result)
        return step.response(response)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> Response:
        step, response = await _acalled(lambda: self._agent_step(request), lambda step: handler(step.request(request)))
        await aio.run(step.finish, response.result)
        return step.response(response)

    def after_agent(self, state: Any, runtime: Any) -> None:
        """The last of a run may have reached no model: a direct result, or another middleware's edit."""
        self._record(state["messages"])

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await aio.run(self._record, state["messages"])

    def invoke(
        self,
        model: Runnable[Any, Any],
        messages: Sequence[Any],
        *,
        system: str | SystemMessage | None = None,
        sent: Sequence[Any] | None = None,
    ) -> dict[str, list[BaseMessage]]:
        """Calls a model from a node of your own graph, on the state's messages, and returns the node's update.

        When observing, `sent` is what your own pruner made of the messages.
        """
        prepare = partial(self._graph_step, model, messages, system, sent)
        step, reply = _called(prepare, lambda step: model.invoke(step.prompt))
        step.finish([reply])
        return {"messages": [*step.update, reply]}

    async def ainvoke(
        self,
        model: Runnable[Any, Any],
        messages: Sequence[Any],
        *,
        system: str | SystemMessage | None = None,
        sent: Sequence[Any] | None = None,
    ) -> dict[str, list[BaseMessage]]:
        prepare = partial(self._graph_step, model, messages, system, sent)
        step, reply = await _acalled(prepare, lambda step: model.ainvoke(step.prompt))
        await aio.run(step.finish, [reply])
        return {"messages": [*step.update, reply]}

    def record(self, messages: Messages) -> None:
        """Records the state's messages from a node that calls no model, such as the last of a graph."""
        self._record(_apart(None, convert_to_messages(messages))[1])

    def _record(self, messages: Messages) -> None:
        if not messages:
            return
        conversation, history = self._located(messages, messages)
        if self._reconciler.observing:
            conversation.follow(messages)
        else:
            conversation.record(history)

    def messages(self, window: str) -> list[BaseMessage]:
        """A thread's whole conversation, from the ledger."""
        return self._reconciler.messages(window)

    def _agent_step(self, request: ModelRequest[Any]) -> _Step:
        _refuse_server_history(request.model, request.model_settings)
        settings = settings_of(request.model, {"tool_choice": request.tool_choice, **request.model_settings})
        return self._step(request.state["messages"], request.messages, request.system_message, request.tools, settings)

    def _graph_step(
        self, model: Any, messages: Sequence[Any], system: str | SystemMessage | None, sent: Sequence[Any] | None
    ) -> _Step:
        if sent is not None and not self._reconciler.observing:
            raise InputError("sent= is for mode='observe': a managed window decides for itself what is sent")
        bound, given = getattr(model, "kwargs", {}), convert_to_messages(messages)
        _refuse_server_history(getattr(model, "bound", model), bound)
        prompt, request = _apart(system, given if sent is None else convert_to_messages(sent))
        # A node may add messages that its state does not have, and those must not be written to the state.
        held = {message.id for message in _graph_messages()}
        state = [message for message in _apart(None, given)[1] if not held or message.id in held]
        starting = bool(state) and state[-1].type == "human"
        step = self._step(state, request, prompt, bound.get("tools") or (), settings_of(model, {}), starting)
        if not (held and step.update and _removes()):
            return step._replace(update=[])
        # A node beside this one may remove them first, and removing a message that is not there is an error.
        present = [HumanMessage("", id=each.id) for each in step.update if isinstance(each, RemoveMessage)]
        return step._replace(update=[*present, *step.update])

    def _step(
        self,
        state: Messages,
        request: Messages,
        system: SystemMessage | None,
        tools: Any,
        settings: dict[str, Any],
        starting: bool = False,
    ) -> _Step:
        conversation, history = self._located(state, request)
        prompt = system and _CODEC.message(system)["content"]
        definitions = [self._definitions.get(id(tool)) or _definition(tool) for tool in tools]
        if self._reconciler.observing:
            conversation.follow(state, starting=starting)
            turn = conversation.observe(request, prompt, definitions, settings)
            return _Step(conversation, None, system, list(request), [], turn)
        call = conversation.advance(history, prompt, definitions, settings)
        if call.system and call.system != prompt:
            system = SystemMessage(**{**(dict(system) if system else {}), "content": call.system})
        # A subgraph's state is not trimmed: its parent would get the marked messages, but not the removals.
        saved = _configured().get(_CHECKPOINTER)
        update = self._trimmed(conversation.window.id, state, history, call) if saved and not _parent() else []
        kept = state if saved and state != request else None
        return _Step(conversation, call, system, call.messages, update, call.turn, kept)

    def _window_id(self, state: Messages) -> tuple[str, bool]:
        """The window's id, and whether the caller named it. A run with no thread goes by its first message."""
        if self._window is not None:
            return self._window if isinstance(self._window, str) else self._window(ensure_config()), True
        configured = _configured()
        if configured.get("thread_id") is None:
            if not (first := _first_id(state)) or "checkpoint_ns" not in configured:
                raise InputError("there is no thread to name the window: give the run a thread_id, or pass window=")
            return f"run-{_shortened(first, 0)}", False
        # A subgraph has messages of its own in its parent's thread.
        parent = _parent()
        window = f"{configured['thread_id']}/{parent}" if parent else str(configured["thread_id"])
        return window if len(window) <= limits.NAME_LENGTH else _shortened(window, 100), True

    def _located(self, state: Messages, request: Messages) -> tuple[Conversation[BaseMessage], History[BaseMessage]]:
        window, named = self._window_id(state)
        self._reconciler.tag(window, self._tags(ensure_config()) if callable(self._tags) else self._tags)
        conversation = self._reconciler.conversation(window)
        if _configured().get(_CHECKPOINTER) or not named:
            marks = (message.response_metadata.get(MARK) for message in state)
            after = next((mark["after"] for mark in marks if mark and mark["window"] == window), -1)
            return conversation, History(request, "all", after)
        return conversation, History(request, run=_first_id(state))

    def _trimmed(
        self, window: str, state: Messages, history: History[BaseMessage], call: Call[BaseMessage]
    ) -> list[BaseMessage]:
        """Removes the state's oldest messages, and marks each of the others with the message that they follow.

        The mark travels with a checkpoint, which is how time travel finds its place, and goes with a clear.
        """
        cut = 0
        if self._trim_state and call.pruned and len(state) > _MOST_KEPT:
            most = min(len(state) - _FEWEST_KEPT, len(call.numbers))
            cut = next((place for place in range(most) if state[place].id != history.messages[place].id), most)
            while cut and isinstance(state[cut], ToolMessage):
                cut -= 1
        if not cut and history.after in (-1, call.after):
            return []
        mark = {MARK: {"window": window, "after": call.numbers[cut - 1] if cut else call.after}}
        marked = (each.model_copy(update={"response_metadata": each.response_metadata | mark}) for each in state[cut:])
        return [*(RemoveMessage(id=message.id or "") for message in state[:cut]), *marked]

    def _tool(self, name: str, description: str, schema: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            result = self._reconciler.call_tool(self._window_id(_graph_messages())[0], name, arguments)
            if result.error:
                raise ToolException(result.text)
            return result.text

        async def arun(**arguments: Any) -> str:
            return await aio.run(run, **arguments)

        return StructuredTool(
            name=name, description=description, args_schema=schema, func=run, coroutine=arun, handle_tool_error=True
        )


class _Observer(ProvenanceMiddleware):
    def before_agent(self, state: Any, runtime: Any) -> None:
        """Sees a run's input before a pruner can."""
        self._located(state["messages"], ())[0].follow(state["messages"], starting=True)

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        await aio.run(self.before_agent, state, runtime)


def _configured() -> Mapping[str, Any]:
    return (var_child_runnable_config.get() or {}).get("configurable", {})


def _graph_messages() -> Messages:
    """The messages in the state of the graph that is running, if there is one."""
    try:
        return [message for message in _configured()[_READ]("messages") if isinstance(message, BaseMessage)]
    except (KeyError, TypeError):
        return ()


def _removes() -> bool:
    """Tries a removal on a copy of the graph's messages. A reducer that only appends would keep it as a message."""
    found = (each["messages"] for each in _configured()[_READ].args if isinstance(each, Mapping) and "messages" in each)
    channel, message = next(found).copy(), HumanMessage("", id=MARK)
    for update in (message, RemoveMessage(id=MARK)):
        channel.update([[update]])
    return not any(getattr(each, "id", None) == MARK for each in channel.get())


def _parent() -> str:
    """Which task of an outer graph this graph runs in, if any."""
    return str(_configured().get("checkpoint_ns", "")).rpartition("|")[0]


def _first_id(messages: Messages) -> str | None:
    return next((message.id for message in messages if not isinstance(message, SystemMessage)), None)


def _apart(system: str | SystemMessage | None, messages: Messages) -> tuple[SystemMessage | None, Messages]:
    """The system messages that open a node's request are its system prompt, which it may write anew each time."""
    prompts = [SystemMessage(system) if isinstance(system, str) else system] if system else []
    opening = list(takewhile(lambda message: isinstance(message, SystemMessage), messages))
    prompts += cast(list[SystemMessage], opening)
    if len(prompts) > 1:
        prompts = [SystemMessage(content_blocks=[block for prompt in prompts for block in prompt.content_blocks])]
    return next(iter(prompts), None), messages[len(opening) :]


def _shortened(name: str, kept: int) -> str:
    return name[:kept] + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]


def _refuse_server_history(model: Any, settings: Mapping[str, Any]) -> None:
    refuse_server_history(settings, vars(model), getattr(model, "model_kwargs", None))


def _definition(tool: Any) -> Any:
    return without_logins(plain(tool)) if isinstance(tool, dict) else convert_to_openai_tool(tool)
