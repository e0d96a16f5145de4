"""Pydantic AI. A conversation id is a window."""

import copy
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

from provenance_es import aio
from provenance_es.aio import AsyncLedger
from provenance_es.calls.failures import interrupted
from provenance_es.calls.reply import Reply, found
from provenance_es.domain.policy import Policy
from provenance_es.errors import InputError
from provenance_es.integrations import needs
from provenance_es.integrations.mirror import Keeps
from provenance_es.integrations.reconciler import Call, Conversation, History, Mode, Reconciler, refuse_server_history
from provenance_es.ledger import Ledger
from provenance_es.tools import definition
from provenance_es.writer.tags import Tags

with needs("pydantic-ai"):
    from pydantic_ai import RunContext, Tool
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import InstructionPart, ModelMessage, ModelRequest, ModelResponse, SystemPromptPart
    from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.toolsets import FunctionToolset

    from provenance_es.integrations.pydantic_ai_messages import PydanticCodec, joined, named, split

__all__ = ["Provenance"]
T = TypeVar("T")
_CODEC = PydanticCodec()
Request = tuple[list[ModelMessage], Any, ModelRequestParameters]


class Provenance(AbstractCapability[Any]):
    """`Agent(model, capabilities=[Provenance(ledger, policy)])`.

    A run's `message_history` is the whole conversation, and a run with none starts it afresh. With `carry`, such a
    run goes on from what the ledger holds. `tags` are the window's, or a function from the run's context to them.
    """

    def __init__(
        self,
        ledger: Ledger | AsyncLedger,
        policy: Policy,
        *,
        mode: Mode = "manage",
        tools: Iterable[str] | None = None,
        carry: bool = False,
        tags: Tags | Callable[[RunContext[Any]], Tags | None] | None = None,
    ) -> None:
        super().__init__()
        self._tags = tags
        self._reconciler = Reconciler(ledger, policy, _CODEC, mode, tools)
        self._keeps: Keeps = "nothing" if carry else "all"
        self._toolset = FunctionToolset([self._tool(*each) for each in self._reconciler.tools.specifications()])
        # The attributes below belong to one run, and are set on the copy that `for_run` makes.
        self._window: str | None = None
        self._run = ""
        self._starting = True
        # From a reply until the next call: the run's own list of messages, and its length at the reply.
        self._answered: tuple[list[ModelMessage], int] | None = None
        self._call: Call[ModelMessage] | None = None
        self._turn = -1
        # What the model reported of that turn, until it is recorded with the reply.
        self._report: Reply | None = None

    def messages(self, window: str) -> list[ModelMessage]:
        """A whole conversation, from the ledger, less the system prompt."""
        return joined(self._reconciler.messages(window))

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_toolset(self) -> FunctionToolset[Any]:
        return self._toolset

    async def for_run(self, ctx: RunContext[Any]) -> "Provenance":
        own = copy.copy(self)
        own._window, own._run = ctx.conversation_id, uuid.uuid4().hex
        if self._tags and own._window is not None:
            await aio.run(self._reconciler.tag, own._window, self._tags(ctx) if callable(self._tags) else self._tags)
        return own

    def get_wrapper_model(self, model: Model) -> Model:
        """The framework still merges and drops messages after its last hook, so only a model sees what is sent."""
        return _Model(model, self)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        if self._reconciler.observing:
            await aio.run(self._follow, request_context)
        response: ModelResponse = await handler(request_context)
        if self._reconciler.observing:
            reply, report = [_filed(response, ctx, request_context)], self._take_report()
            await aio.run(lambda: self._conversation().append(reply, report, self._turn if report else None))
        return response

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if call := self._call:
            reply, report = [_filed(response, ctx, request_context)], self._take_report()
            await aio.run(call.conversation.reply, call, reply, report=report)
            self._answered = ctx.messages, len(ctx.messages)
        return response

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        """The result of an output tool reaches no model, and another capability may have changed the reply."""
        await self._finish(result.all_messages())
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> NoReturn:
        """A limit can stop a run between its tools and the call that would have recorded their results."""
        await aio.run(self._record_report)
        messages, count = self._answered or ([], 0)
        if len(messages) > count and isinstance(messages[-1], ModelRequest):
            await self._finish(messages)
        raise error

    def _conversation(self) -> Conversation[ModelMessage]:
        return self._reconciler.conversation(_window_id(self._window))

    def _take_report(self) -> Reply | None:
        report, self._report = self._report, None
        return report

    def _record_report(self) -> None:
        """Some replies reach no hook: one that the framework continues, or that ends the run with an error."""
        if report := self._take_report():
            self._failed(report)

    def _failed(self, error: BaseException | Reply) -> bool:
        return self._conversation().failed(self._turn, error)

    def _follow(self, context: ModelRequestContext) -> None:
        """Sees the history before any processor does, as the model would have been sent it."""
        history = context.model.prepare_messages(list(context.messages), context.model_request_parameters)
        self._conversation().follow(_apart(history)[1], starting=self._starting)
        self._starting = False

    async def _finish(self, messages: list[ModelMessage]) -> None:
        last = next((p for p in reversed(range(len(messages))) if isinstance(messages[p], ModelResponse)), 0)
        if self._call:
            await self._call.finish(split(messages[last:]))
        elif self._reconciler.observing:
            await aio.run(lambda: self._conversation().follow(split(messages[last:]), pops=False))

    def _request(
        self, messages: list[ModelMessage], settings: Any, parameters: ModelRequestParameters, asked: dict[str, Any]
    ) -> Request:
        self._record_report()
        conversation, (prompts, history) = self._conversation(), _apart(messages)
        instructions = parameters.instruction_parts or []
        texts = [_CODEC.message(prompt)["content"] for prompt in prompts] + [part.content for part in instructions]
        system = [{"type": "text", "text": text} for text in texts]
        tools = [
            definition(_CODEC.format, tool.name, tool.description, tool.parameters_json_schema)
            for tool in parameters.declared_tool_defs.values()
        ]
        if self._reconciler.observing:
            self._turn = conversation.observe(history, system, tools, asked)
            return messages, settings, parameters
        self._answered = None
        call = self._call = conversation.advance(History(history, self._keeps, run=self._run), system, tools, asked)
        self._turn = call.turn
        own = [call.system] if isinstance(call.system, str) else [p["text"] for p in (call.system or [])[len(system) :]]
        sent = named(joined([*prompts, *call.messages]))
        if own:
            parameters = replace(parameters, instruction_parts=[*instructions, *map(InstructionPart, own)])
        if isinstance(sent[-1], ModelRequest) and (own or sent[-1].instructions is None):
            sent[-1] = replace(sent[-1], instructions=InstructionPart.join(parameters.instruction_parts or []))
        return sent, settings, parameters

    def _tool(self, name: str, description: str, schema: dict[str, Any]) -> Tool[Any]:
        async def run(ctx: RunContext[Any], /, **arguments: Any) -> str:
            result = await aio.run(self._reconciler.call_tool, _window_id(ctx.conversation_id), name, arguments)
            if result.error:
                raise ToolFailed(result.text)
            return result.text

        return Tool.from_schema(run, name, description, schema, takes_ctx=True)


class _Model(WrapperModel):
    def __init__(self, wrapped: Model, capability: Provenance) -> None:
        super().__init__(wrapped)
        self._capability = capability

    async def _sent(self, given: Request, send: Callable[..., Awaitable[T]], retries: int = 1) -> T:
        """Takes a turn and sends it. If it was too long for the model, a smaller view is tried."""
        settings = {"model": self.wrapped.model_name, **(self.wrapped.settings or {}), **(given[1] or {})}
        refuse_server_history(settings)
        request = await aio.run(self._capability._request, *given, settings)
        try:
            return await send(*request)
        except BaseException as error:
            if not (await aio.run(self._capability._failed, error) and retries):
                raise
        return await self._sent(given, send, retries - 1)

    async def request(
        self, messages: list[ModelMessage], model_settings: Any, model_request_parameters: ModelRequestParameters
    ) -> ModelResponse:
        response = await self._sent((messages, model_settings, model_request_parameters), self.wrapped.request)
        self._capability._report = _report(response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        opened = partial(self.wrapped.request_stream, run_context=run_context)
        async with AsyncExitStack() as stack:
            stream = await self._sent(
                (messages, model_settings, model_request_parameters),
                lambda *request: stack.enter_async_context(opened(*request)),
            )
            error = None
            try:
                yield stream
            except BaseException as raised:
                error = raised
                raise
            finally:
                response = stream.get()
                if response.state in ("complete", "suspended"):
                    self._capability._report = _report(response)
                else:
                    said = [_CODEC.message(response)] if response.parts else []
                    await aio.run(self._capability._failed, interrupted(_report(response), said, error))


def _window_id(conversation: str | None) -> str:
    if conversation is None:
        raise InputError("there is no conversation to name the window: give the run a conversation_id")
    return conversation


def _report(response: ModelResponse) -> Reply:
    """The framework counts cached tokens in the input, and gives 0 where the provider gave no count."""
    usage = response.usage if response.usage.input_tokens else None
    return Reply(
        model=response.model_name,
        response_id=response.provider_response_id,
        input_tokens=found(usage, "input_tokens"),
        output_tokens=found(usage, "output_tokens"),
        cached_tokens=found(usage, "cache_read_tokens"),
        cumulative=any(part.part_kind.startswith(("builtin-tool", "native-tool")) for part in response.parts),
        stop=response.finish_reason,
    ).calling(bool(response.tool_calls))


def _filed(response: ModelResponse, ctx: RunContext[Any], context: ModelRequestContext) -> ModelResponse:
    """With the ids that the framework adds once the hooks have run."""
    ids = {"run_id": ctx.run_id, "conversation_id": ctx.conversation_id, "model_id": context.model.model_id}
    missing: dict[str, Any] = {name: value for name, value in ids.items() if getattr(response, name) is None}
    return replace(response, **missing)


def _apart(messages: Sequence[ModelMessage]) -> tuple[list[ModelMessage], list[ModelMessage]]:
    """The system prompts that open a history, which a run may write anew, and the conversation."""
    singles = split(messages)
    opening = (isinstance(each, ModelRequest) and isinstance(each.parts[0], SystemPromptPart) for each in singles)
    count = next((place for place, is_prompt in enumerate(opening) if not is_prompt), len(singles))
    return singles[:count], singles[count:]
