"""Google's Agent Development Kit. Each agent of a session has a window, which holds Gemini's messages."""

import copy
import hashlib
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel

from provenance_es import aio, jsontext
from provenance_es.aio import AsyncLedger
from provenance_es.calls.reply import Reply
from provenance_es.calls.responses import READERS
from provenance_es.calls.settings import without_logins
from provenance_es.domain.policy import Policy
from provenance_es.integrations import needs
from provenance_es.integrations.codec import Codec
from provenance_es.integrations.mirror import Keeps
from provenance_es.integrations.reconciler import Call, History, Mode, Reconciler, history_refused
from provenance_es.integrations.streamed import StreamedCall
from provenance_es.jsontext import Message
from provenance_es.ledger import Ledger
from provenance_es.writer.tags import Tags

with needs("google-adk"):
    from google.adk.agents import BaseAgent, LlmAgent
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.models import BaseLlm
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.sessions import Session
    from google.adk.tools.base_tool import BaseTool
    from google.genai import types

__all__ = ["Provenance"]
A = TypeVar("A", bound=BaseAgent)
# A model is told nothing of its run, so our callback leaves the run's context on the request, under this name.
_CONTEXT = "_provenance_context"


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.model_dump(mode="json", exclude_none=True, fallback=repr) if isinstance(value, BaseModel) else value


class _Codec(Codec[types.Content]):
    name, format = "google-adk", "gemini"

    def message(self, native: types.Content) -> Message:
        return {"role": "user", "parts": [], **_plain(native)}

    def build(self, message: Message, like: types.Content | None) -> types.Content:
        return types.Content.model_validate(message)


_CODEC = _Codec()


def _as_given(parts: list[types.Part]) -> types.Content:
    """A copy of a reply, without the ids that the framework makes up for its calls and never sends."""
    reply = types.Content(role="model", parts=parts).model_copy(deep=True)
    for part in reply.parts or ():
        if part.function_call and (part.function_call.id or "").startswith("adk-"):
            part.function_call.id = None
    return reply


def _closing_words(model: BaseLlm, request: LlmRequest) -> str | None:
    """The framework's models add a message, such as "Continue", to a request that does not end with the user's.

    It is added before the turn instead, so that it is on the record.
    """
    trial = request.model_copy(update={"contents": list(request.contents)})
    model._maybe_append_user_content(trial)
    return next((part.text for added in trial.contents[len(request.contents) :] for part in added.parts or ()), None)


class Provenance:
    """`root_agent = Provenance(ledger, policy).wrap(agent)`.

    `window` is an id, or a function from the run's context to one. A session's events are the whole conversation. With
    `carry`, a session that has none goes on from what the ledger holds. `tags` are the window's, or a function from
    the run's context to them.
    """

    def __init__(
        self,
        ledger: Ledger | AsyncLedger,
        policy: Policy,
        *,
        mode: Mode = "manage",
        tools: Iterable[str] | None = None,
        window: str | Callable[[ReadonlyContext], str] | None = None,
        carry: bool = False,
        tags: Tags | Callable[[ReadonlyContext], Tags | None] | None = None,
    ) -> None:
        self._reconciler = Reconciler(ledger, policy, _CODEC, mode, tools)
        self._window, self._tags = window, tags
        self._keeps: Keeps = "nothing" if carry else "all"
        self._tools = [_Tool(self._run_tool, *each) for each in self._reconciler.tools.specifications()]

    def wrap(self, agent: A) -> A:
        """A copy of an agent and its sub-agents. A plugin would not do: it runs before an agent's own callbacks."""
        own = agent.clone()
        self._take_over(own)
        return own

    def messages(self, window: str) -> list[types.Content]:
        """A whole conversation, from the ledger."""
        return self._reconciler.messages(window)

    @staticmethod
    def window_id(session: Session, agent_name: str) -> str:
        """The default id. Two users' sessions may share an id, so it ends in a hash of the user, who is not named."""
        owner = hashlib.sha256(jsontext.encode([session.app_name, session.user_id, session.id])).hexdigest()
        return f"{session.id}/{agent_name}/{owner[:16]}"

    def _take_over(self, agent: BaseAgent) -> None:
        # Sub-agents come first, since they may inherit their parent's model.
        for each in agent.sub_agents:
            self._take_over(each)
        if isinstance(agent, LlmAgent):
            # A copy keeps the model's class, by which the framework shapes its requests.
            model = agent.canonical_model
            agent.model = copy.copy(model)
            vars(agent.model)["generate_content_async"] = partial(self._generate, model)
            agent.before_model_callback = [*agent.canonical_before_model_callbacks, self._before_model]

    def _before_model(self, callback_context: ReadonlyContext, llm_request: LlmRequest) -> None:
        llm_request.append_tools([tool for tool in self._tools if tool.name not in llm_request.tools_dict])
        vars(llm_request)[_CONTEXT] = callback_context

    def _window_of(self, context: ReadonlyContext) -> str:
        if self._window is None:
            return self.window_id(context.session, context.agent_name)
        return self._window(context) if callable(self._window) else self._window

    async def _generate(self, model: BaseLlm, llm_request: LlmRequest, stream: bool = False) -> AsyncGenerator[Any]:
        context, config = vars(llm_request).pop(_CONTEXT, None), llm_request.config
        if context is None:
            # It is no turn of the agent's: the framework's summariser, for one, borrows an agent's model.
            events = model.generate_content_async(llm_request, stream)
        elif getattr(model, "use_interactions_api", False):
            raise history_refused("use_interactions_api")
        else:
            window, contents = self._window_of(context), llm_request.contents
            starting = not any(part.function_response for last in contents[-1:] for part in last.parts or ())
            if self._tags and starting:
                await aio.run(self._reconciler.tag, window, self._tags(context) if callable(self._tags) else self._tags)
            note = _closing_words(model, llm_request)
            history = History(contents, self._keeps, run=context.invocation_id, note=note)
            settings = _plain(config.model_copy(update=dict.fromkeys(("tools", "system_instruction", "http_options"))))
            call = _Call(self._reconciler, window, history, starting).of(model, llm_request, stream)
            frame = _plain(config.system_instruction), without_logins(_plain(config.tools or []))
            events = call.events(*frame, {"model": llm_request.model or model.model, **settings, "stream": stream})
        async with aclosing(events):
            async for event in events:
                yield event

    def _run_tool(self, context: ReadonlyContext, name: str, arguments: dict[str, Any]) -> dict[str, str]:
        text, error = self._reconciler.call_tool(self._window_of(context), name, arguments)
        return {"error" if error else "result": text}


class _Tool(BaseTool):
    def __init__(self, run: Callable[..., Any], name: str, description: str, schema: dict[str, Any]) -> None:
        super().__init__(name=name, description=description)
        self._run, self._schema = run, schema

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._schema
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> Any:
        return await aio.run(self._run, tool_context, self.name, args)


class _Call(StreamedCall[types.Content, LlmResponse]):
    def of(self, model: BaseLlm, request: LlmRequest, stream: bool) -> "_Call":
        self._model, self._request, self._stream = model, request, stream
        # The parts that were streamed since the last whole message, and what was last reported.
        self._parts: list[types.Part] = []
        self._report = Reply()
        return self

    def send(self, view: Call[types.Content] | None) -> AsyncGenerator[LlmResponse]:
        request = self._request
        if view:
            system = _CODEC.build(view.system, None) if isinstance(view.system, dict) else view.system
            config = request.config.model_copy(update={"system_instruction": system or None})
            # Models change their request in place, and these messages serve the next view too.
            contents = [message.model_copy() for message in view.messages]
            request = request.model_copy(update={"contents": contents, "config": config})
        elif note := self._history.note:
            closing = types.Content(role="user", parts=[types.Part(text=note)])
            request = request.model_copy(update={"contents": [*request.contents, closing]})
        return self._model.generate_content_async(request, self._stream)

    def hear(self, event: LlmResponse) -> tuple[Sequence[types.Content], Reply | None]:
        parts = event.content.parts or [] if event.content else []
        candidate = {"content": event.content, "finish_reason": event.finish_reason or event.error_code}
        response = {"candidates": [candidate], "usage_metadata": event.usage_metadata}
        self._report = replace(READERS[_CODEC.format](response) or Reply(), messages=(), model=event.model_version)
        if event.partial:
            self._parts += parts
            return (), None
        self._parts = []
        said = [_as_given(parts)] if parts else []
        return said, self._report if self._report.stop or not self._stream else None

    def so_far(self) -> Reply:
        said = [_CODEC.message(types.Content(role="model", parts=self._parts))] if self._parts else []
        return replace(self._report, messages=said)
