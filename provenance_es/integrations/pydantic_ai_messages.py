"""Pydantic AI's messages as messages of a window, and back.

A response is one message. So is each part of a request, which is handled as a request with that part alone.
"""

from base64 import b64decode
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    BinaryContent,
    FilePart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
    is_multi_modal_content,
)

from provenance_es.integrations.codec import Codec, plain, tool_call
from provenance_es.jsontext import Message

# Holds the fields of something that the window's format has no part for.
_WAS = "pydantic_ai"


def split(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    singles: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelResponse) or len(message.parts) == 1:
            singles.append(message)
        else:
            singles += (replace(message, parts=[part]) for part in message.parts)
    return singles


def joined(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """Neighbouring requests become one, as the framework itself sends them."""
    whole: list[ModelMessage] = []
    for is_request, group in groupby(messages, lambda message: isinstance(message, ModelRequest)):
        run: list[Any] = list(group)
        several = is_request and len(run) > 1
        whole += [replace(run[-1], parts=[part for each in run for part in each.parts])] if several else run
    return whole


class PydanticCodec(Codec[ModelMessage]):
    name = "pydantic-ai"

    def message(self, native: ModelMessage) -> Message:
        if isinstance(native, ModelResponse):
            parts = [_said(part) for part in native.parts if not isinstance(part, ToolCallPart)]
            message: Message = {"role": "assistant", "content": _content(parts)}
            calls = [_said(part) for part in native.parts if isinstance(part, ToolCallPart)]
            return {**message, "tool_calls": calls} if calls else message
        (part,) = native.parts
        if isinstance(part, SystemPromptPart):
            return {"role": "system", "content": part.content}
        if isinstance(part, UserPromptPart):
            given = part.content
            return {"role": "user", "content": given if isinstance(given, str) else list(map(_given, given))}
        if isinstance(part, ToolReturnPart):
            text = part.model_response_str(wrap_if_error=False)
            content = _content([_given(text), *map(_given, part.files)])
            message = {"role": "tool", "content": content, "name": part.tool_name, "tool_call_id": part.tool_call_id}
            return message if part.outcome == "success" else {**message, "status": "error"}
        return {"role": "user", "content": [_wrapped(part.part_kind, ModelRequestPart, part)]}

    def dump(self, native: ModelMessage) -> Any:
        """The instructions of a request are the window's system prompt."""
        dumped = ModelMessagesTypeAdapter.dump_python([native])[0]
        dumped.pop("instructions", None)
        dumped["parts"] = [_filled(part) for part in dumped["parts"]]
        if "usage" in dumped:
            dumped["usage"] = {key: value for key, value in dumped["usage"].items() if value}
        return _filled(dumped)

    def load(self, dumped: Any) -> ModelMessage:
        return ModelMessagesTypeAdapter.validate_python([dumped])[0]

    def build(self, message: Message, like: ModelMessage | None) -> ModelMessage:
        role, content = message["role"], message.get("content") or ""
        parts = content if isinstance(content, list) else [_given(content)] * bool(content)
        if role == "assistant":
            before = like if isinstance(like, ModelResponse) else ModelResponse([])
            said = [_response_part(part, before) for part in (*parts, *message.get("tool_calls", ()))]
            return replace(before, parts=said)
        if parts and "part_kind" in parts[0].get(_WAS, ()):
            return ModelRequest([_unwrapped(ModelRequestPart, parts[0])])
        items = [part["text"] if part["type"] == "text" else _unwrapped(UserContent, part) for part in parts]
        if role == "user":
            return ModelRequest([UserPromptPart(content if isinstance(content, str) else items)])
        if role != "tool":
            return ModelRequest([SystemPromptPart("\n\n".join(items))])
        result = ToolReturnPart(message.get("name", ""), content if isinstance(content, str) else items)
        outcome: Any = "failed" if message.get("status") == "error" else "success"
        return ModelRequest([replace(result, tool_call_id=message["tool_call_id"], outcome=outcome)])


def named(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Gives each result that the window wrote the name of the tool that its call names."""
    names: dict[str, str] = {}
    for message in messages:
        for part in message.parts:
            if isinstance(part, ToolCallPart):
                names[part.tool_call_id] = part.tool_name
            elif isinstance(part, ToolReturnPart) and not part.tool_name:
                part.tool_name = names.get(part.tool_call_id, "")
    return messages


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None or key == "content"}


def _content(parts: list[Message]) -> Any:
    return parts[0]["text"] if len(parts) == 1 and parts[0]["type"] == "text" else parts or ""


def _wrapped(name: str, kind: Any, value: Any) -> Message:
    return {"type": name, _WAS: plain(_filled(_adapter(kind).dump_python(value)))}


def _unwrapped(kind: Any, part: Message) -> Any:
    fields = part[_WAS]
    binary = fields.get("kind") == "binary"
    return _adapter(kind).validate_python({**fields, "data": b64decode(fields["data"])} if binary else fields)


def _given(item: Any) -> Message:
    if isinstance(item, str | TextContent):
        return {"type": "text", "text": item if isinstance(item, str) else item.content}
    if not is_multi_modal_content(item):
        return _wrapped(item.kind, UserContent, item)
    kind = (item.media_type if isinstance(item, BinaryContent) else item.kind)[:5]
    return _wrapped(kind if kind in ("image", "audio") else "file", UserContent, item)


def _said(part: ModelResponsePart) -> Message:
    if isinstance(part, TextPart):
        return _given(part.content)
    if isinstance(part, ToolCallPart):
        return tool_call(part.tool_call_id, part.tool_name, part.args)
    if isinstance(part, FilePart):
        return _given(part.content)
    if isinstance(part, ThinkingPart) and part.signature and not (part.id or "").startswith("rs_"):
        # OpenAI's reasoning items, `rs_`, must stay with the item after them. Other signed thinking goes at an edit.
        return {"type": "thinking", "thinking": part.content, "signature": part.signature}
    return _wrapped(part.part_kind.replace("thinking", "reasoning"), ModelResponsePart, part)


def _response_part(part: Message, before: ModelResponse) -> Any:
    for old in before.parts:
        if _said(old) == part:
            return old
        if isinstance(old, ToolCallPart) and old.tool_call_id == part.get("id"):
            return replace(old, tool_name=part["function"]["name"], args=part["function"]["arguments"])
    if part["type"] == "function":
        return ToolCallPart(part["function"]["name"], part["function"]["arguments"], part["id"])
    if part["type"] == "thinking":
        return ThinkingPart(part["thinking"], signature=part.get("signature"))
    if part["type"] == "text":
        return TextPart(part["text"])
    return _unwrapped(ModelResponsePart, part) if "part_kind" in part[_WAS] else FilePart(_unwrapped(UserContent, part))
