"""LangChain's messages as messages of a window, and back."""

from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
)
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call

from provenance_es import jsontext
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.v2.bound import CARRIERS, without
from provenance_es.integrations.codec import Codec, plain, tool_call
from provenance_es.jsontext import Message

# The key in `response_metadata` under which the messages of a trimmed state say where they go on from.
MARK = "provenance_es"
_ROLES = {HumanMessage: "user", AIMessage: "assistant", ToolMessage: "tool", SystemMessage: "system"}
# Blocks that repeat what `tool_calls` says.
_CALLS = ("tool_use", "tool_call", "function_call", "tool_call_chunk", "invalid_tool_call")
_SAID = ("reasoning_content", "refusal", "function_call", *CARRIERS)
# Marks a block that was reshaped so that the window reads it rightly, and holds its other fields.
_WAS = "langchain"


class LangChainCodec(Codec[BaseMessage]):
    name = "langchain"

    def message(self, native: BaseMessage) -> Message:
        role, content = _ROLES.get(type(native)) or _role(native), native.content
        if not isinstance(content, str):
            called = _CALLS if getattr(native, "tool_calls", None) or getattr(native, "invalid_tool_calls", 0) else ()
            content = [part for part in map(_part, content) if part["type"] not in called]
        message: Message = {"role": role, "content": content or ""}
        if native.name:
            message["name"] = native.name
        if role == "assistant":
            if isinstance(native, AIMessage) and (calls := [*native.tool_calls, *native.invalid_tool_calls]):
                message["tool_calls"] = [tool_call(call["id"], call["name"], call["args"]) for call in calls]
            if extra := native.additional_kwargs:
                message |= {key: plain(extra[key]) for key in _SAID if extra.get(key)}
        elif isinstance(native, ToolMessage):
            message["tool_call_id"] = native.tool_call_id
            if native.status == "error":
                message["status"] = "error"
        return message

    def dump(self, native: BaseMessage) -> Any:
        fields = dict(vars(native), **(native.model_extra or {}))
        fields["response_metadata"] = {key: value for key, value in native.response_metadata.items() if key != MARK}
        needed = ("content", "tool_call_id", "artifact")
        return {key: value for key, value in fields.items() if value is not None and (key in needed or value)}

    def load(self, dumped: Any) -> BaseMessage:
        return messages_from_dict([{"type": dumped["type"], "data": dumped}])[0]

    def build(self, message: Message, like: BaseMessage | None) -> BaseMessage:
        role, content = message["role"], message.get("content") or ""
        fields: dict[str, Any] = {"content": content if isinstance(content, str) else list(map(_block, content))}
        if role == "assistant":
            kept = without(like.additional_kwargs, "tool_calls", *CARRIERS) if like else {}
            fields["additional_kwargs"] = kept | {key: message[key] for key in _SAID if key in message}
            fields |= _calls(calls := message.get("tool_calls") or ())
            if like and (items := _call_items(like, calls) + _uses(like, fields["tool_calls"])):
                said = fields["content"]
                fields["content"] = [*([_part(said)] if isinstance(said, str) and said else said), *items]
        elif role == "tool":
            fields |= {"tool_call_id": message["tool_call_id"], "status": message.get("status", "success")}
        if like:
            return like.model_copy(update=fields)
        kind = next((kind for kind, name in _ROLES.items() if name == role), None)
        built: BaseMessage = kind(**fields) if kind else ChatMessage(role=role, **fields)
        built.name = message.get("name")
        return built


def _role(native: Any) -> str:
    for kind, role in (*_ROLES.items(), (FunctionMessage, "function")):
        if isinstance(native, kind):
            return role
    if isinstance(native, ChatMessage):
        return native.role
    raise InvalidMessageError(f"expected a LangChain message for a model, not {type(native).__name__}")


def _part(block: str | dict[str, Any]) -> Message:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    part: Message = plain(block)
    kind = part.get("type")
    if kind == "reasoning" and "signature" in (part.get("extras") or {}):
        return {"type": "thinking", "thinking": part.pop("reasoning", ""), _WAS: part}
    if kind in ("video", "media", "document", "input_file", "input_image"):
        return {"type": "image" if "image" in f"{kind} {part.get('mime_type')}" else "file", _WAS: part}
    return part if isinstance(kind, str) else {"type": "image" if "image" in part else "block", _WAS: part}


def _block(part: Message) -> Any:
    if _WAS not in part:
        return part
    return {**part[_WAS], "reasoning": part["thinking"]} if part["type"] == "thinking" else part[_WAS]


def _call_items(like: BaseMessage, calls: Any) -> list[Any]:
    """OpenAI refuses a reasoning item without the item after it, whose id only the call's block has."""
    functions = {call["id"]: call["function"] for call in calls}
    blocks = (block for block in like.content if isinstance(block, dict) and block.get("type") == "function_call")
    return [block | functions[block["call_id"]] for block in blocks if block.get("call_id") in functions]


def _uses(like: BaseMessage, calls: Any) -> list[Any]:
    """Only the block of a call to Claude says which toolset it is of, or which run of code made it."""
    arguments, uses = {call["id"]: call["args"] for call in calls}, []
    for block in (block for block in like.content if isinstance(block, dict) and block.get("id") in arguments):
        if block.get("type") == "tool_use" and block.keys() & {"caller", "toolset_name"}:
            uses.append(without(block, "partial_json") | {"input": arguments[block["id"]]})
        elif block.get("type") == "tool_call" and block.get("extras"):
            uses.append(block | {"args": arguments[block["id"]]})
    return uses


def _calls(calls: Any) -> dict[str, Any]:
    valid, invalid = [], []
    for call in calls:
        try:
            arguments = jsontext.arguments(call["function"]["arguments"])
            valid.append({"name": call["function"]["name"], "args": arguments, "id": call["id"], "type": "tool_call"})
        except ValueError:
            invalid.append(make_invalid_tool_call(call, None))
    return {"tool_calls": valid, "invalid_tool_calls": invalid}
