"""Puts a streamed reply together, as the whole response that its provider would have given."""

import json
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from provenance_es import jsontext
from provenance_es.calls.failures import failure
from provenance_es.calls.reply import Reply, found
from provenance_es.calls.responses import READERS
from provenance_es.errors import InvalidMessageError
from provenance_es.jsontext import Message, clone

# Fields that some servers repeat in each delta, where others are sent in pieces.
_REPEATED = frozenset({"role", "id", "type", "name", "format"})
_ANTHROPIC_EVENTS = ("message_start", "message_delta", "message_stop", "content_block_", "ping", "error")
_CONVERSE_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")


class _Pieces(list[Any]):
    """Text or bytes that arrive bit by bit. Joining them once keeps a long stream's cost linear."""


def _grow(holder: Message, delta: Message) -> None:
    """Adds a delta to what came before. An item of a list continues the one with the same `index`."""
    for key, value in delta.items():
        old = holder.get(key)
        if isinstance(value, dict):
            holder[key] = old = old if isinstance(old, dict) else {}
            _grow(old, value)
        elif isinstance(value, list):
            holder[key] = old = old or []
            for item in value:
                _grow_item(old, item)
        elif isinstance(value, str | bytes) and key not in _REPEATED:
            holder[key] = old = old if isinstance(old, _Pieces) else _Pieces([old] if old else [])
            old.append(value)
        elif value is not None and not old:
            holder[key] = value


def _grow_item(items: list[Any], item: Any) -> None:
    if found(item, "index") is not None:
        for old in reversed(items):
            # Some servers give every call the index 0, and tell them apart by their ids.
            differs = any(old.get(key) and item.get(key) and old[key] != item[key] for key in ("id", "type"))
            if old.get("index") == item["index"] and not differs:
                return _grow(old, item)
    return items.append(clone(item))


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return value[0][:0].join(value)
    if isinstance(value, dict):
        return {key: _joined(child) for key, child in value.items()}
    return [_joined(child) for child in value] if isinstance(value, list) else value


def _arguments(text: str) -> Any:
    """A call's arguments, as far as they got."""
    try:
        value = from_json(text, allow_inf_nan=False, allow_partial="trailing-strings")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


class _Assembly(ABC):
    """`head` holds the response's own fields, and `parts` its choices, items or blocks by their index."""

    def __init__(self) -> None:
        self.head: Message = {}
        self.parts: dict[int, Message] = {}
        self.ended = False

    @staticmethod
    @abstractmethod
    def is_chunk(value: Any) -> bool: ...

    @abstractmethod
    def add(self, chunk: Message) -> None: ...

    @abstractmethod
    def response(self, parts: list[Message]) -> Message: ...

    def goes_on(self, value: Any) -> bool:
        """Whether something that follows a chunk is of its stream. Most formats give every message a role."""
        return found(value, "role", "choices.0.message", "output.message") is None

    def is_unfinished(self, part: Message) -> bool:
        """Whether a part of a cut-off reply is one that the provider would refuse."""
        return False


class _Chat(_Assembly):
    @staticmethod
    def is_chunk(value: Any) -> bool:
        is_empty = found(value, "choices") == [] and found(value, "object") != "chat.completion"
        return is_empty or found(value, "choices.0.delta") is not None

    def add(self, chunk: Message) -> None:
        self.head |= {key: chunk[key] for key in ("id", "model", "usage") if chunk.get(key)}
        for choice in chunk.get("choices") or ():
            part = self.parts.setdefault(choice.get("index") or 0, {"message": {"role": "assistant"}})
            _grow(part["message"], choice.get("delta") or {})
            if choice.get("finish_reason"):
                part["finish_reason"], self.ended = choice["finish_reason"], True

    def response(self, parts: list[Message]) -> Message:
        for call in (call for part in parts for call in part["message"].get("tool_calls") or ()):
            call.pop("index", None)
            call.setdefault("id", "")
            if call.setdefault("type", "function") == "function":
                call["function"] = {"name": "", "arguments": "", **call.get("function", {})}
        said = self.ended or any(value for part in parts for key, value in part["message"].items() if key != "role")
        return {**self.head, "choices": parts if said else []}


class _Responses(_Assembly):
    @staticmethod
    def is_chunk(value: Any) -> bool:
        return str(found(value, "type")).startswith("response.")

    def goes_on(self, value: Any) -> bool:
        return self.is_chunk(value) or found(value, "type") in ("error", "keepalive")

    def add(self, chunk: Message) -> None:
        kind, item = chunk.get("type", ""), self.parts.get(chunk.get("output_index", -1))
        if "response" in chunk:
            self.head = chunk["response"]
            self.ended = kind in ("response.completed", "response.incomplete", "response.failed")
        elif kind.startswith("response.output_item."):
            self.parts[chunk.get("output_index", len(self.parts))] = clone(chunk["item"])
        elif item is None:
            return
        elif kind in ("response.content_part.added", "response.reasoning_summary_part.added"):
            key = "summary" if "summary_index" in chunk else "content"
            item[key] = [*(item.get(key) or ()), clone(chunk["part"])]
        elif kind.endswith(("_text.delta", "refusal.delta")):
            key, field = "summary" if "summary" in kind else "content", "refusal" if "refusal" in kind else "text"
            item[key] = item.get(key) or [{"type": "output_text", "text": "", "annotations": []}]
            _grow(item[key][-1], {field: chunk["delta"]})
        elif kind.endswith(("_arguments.delta", "_input.delta")):
            _grow(item, {"arguments" if "arguments" in kind else "input": chunk["delta"]})

    def is_unfinished(self, part: Message) -> bool:
        return part.get("type") == "reasoning" and part == _joined(self.parts[max(self.parts)])

    def response(self, parts: list[Message]) -> Message:
        parts = [{**part, "status": "incomplete"} if part.get("status") == "in_progress" else part for part in parts]
        return {**self.head, "object": "response", "output": (self.ended and self.head.get("output")) or parts}


class _Anthropic(_Assembly):
    @staticmethod
    def is_chunk(value: Any) -> bool:
        return str(found(value, "type")).startswith(_ANTHROPIC_EVENTS)

    def add(self, chunk: Message) -> None:
        """The SDK's helper adds events of its own, such as `text`, which repeat these."""
        kind = chunk.get("type")
        if kind == "message_start":
            self.head = dict(chunk["message"])
        elif kind == "content_block_start":
            self.parts[chunk["index"]] = clone(chunk["content_block"])
        elif kind == "content_block_delta":
            delta = {key: value for key, value in chunk["delta"].items() if key != "type"}
            _grow(self.parts[chunk["index"]], {"citations": [delta["citation"]]} if "citation" in delta else delta)
        elif kind == "message_delta":
            counts = {key: value for key, value in (chunk.get("usage") or {}).items() if value is not None}
            self.head |= {**chunk["delta"], "usage": {**(self.head.get("usage") or {}), **counts}}
        self.ended |= kind == "message_stop" or bool(found(chunk, "delta.stop_reason"))

    def is_unfinished(self, part: Message) -> bool:
        return part.get("type") == "thinking" and not part.get("signature")

    def response(self, parts: list[Message]) -> Message:
        for part in parts:
            if text := part.pop("partial_json", None):
                part["input"] = _arguments(text)
        return {"type": "message", "role": "assistant", "usage": {}, **self.head, "content": parts}


class _Gemini(_Assembly):
    """Each chunk is a response that holds only the newest parts."""

    @staticmethod
    def is_chunk(value: Any) -> bool:
        return READERS["gemini"](value) is not None

    def goes_on(self, value: Any) -> bool:
        is_next = self.ended and found(value, "candidates.0.content.parts.0.text")
        return (self.is_chunk(value) and not is_next) or found(value, "error") is not None

    def add(self, chunk: Message) -> None:
        self.head |= {key: value for key, value in chunk.items() if key != "candidates" and value}
        self.ended |= bool(found(chunk, "promptFeedback.blockReason", "prompt_feedback.block_reason"))
        for candidate in chunk.get("candidates") or ():
            whole = self.parts.setdefault(candidate.get("index") or 0, {"content": {"role": "model", "parts": []}})
            whole |= {key: value for key, value in candidate.items() if key != "content" and value}
            self.ended |= bool(found(candidate, "finishReason", "finish_reason"))
            parts = whole["content"].setdefault("parts", [])
            if self.ended and not parts:
                whole["content"] = clone(candidate.get("content")) or whole["content"]
                continue
            for given in found(candidate, "content.parts") or ():
                part = {key: value for key, value in given.items() if value is not None}
                # A signature belongs to its own part, so only bare text is joined.
                is_bare = "text" in part and part.keys() <= {"text", "thought"}
                if is_bare and parts and parts[-1].keys() == part.keys():
                    _grow(parts[-1], part)
                elif part.get("text") or not is_bare:
                    parts.append(part)

    def response(self, parts: list[Message]) -> Message:
        return {**self.head, "candidates": parts}


class _Converse(_Assembly):
    @staticmethod
    def is_chunk(value: Any) -> bool:
        return isinstance(value, dict) and any(key in value for key in _CONVERSE_EVENTS)

    def add(self, chunk: Message) -> None:
        if block := chunk.get("contentBlockStart") or chunk.get("contentBlockDelta"):
            _grow(self.parts.setdefault(block.get("contentBlockIndex", 0), {}), block.get("start", block.get("delta")))
        self.head |= chunk.get("messageStop") or chunk.get("metadata") or {}
        self.ended |= "messageStop" in chunk

    def is_unfinished(self, part: Message) -> bool:
        return "reasoningContent" in part and part["reasoningContent"].keys() <= {"text"}

    def response(self, parts: list[Message]) -> Message:
        for part in parts:
            if "toolUse" in part:
                part["toolUse"]["input"] = _arguments(part["toolUse"].get("input", ""))
            elif "reasoningContent" in part and "redactedContent" not in part["reasoningContent"]:
                part["reasoningContent"] = {"reasoningText": {"text": "", **part["reasoningContent"]}}
            elif "citation" in part:
                cited = {"content": [{"text": part.pop("text", "")}], "citations": [part.pop("citation")]}
                part["citationsContent"] = cited
        return {**self.head, "output": {"message": {"role": "assistant", "content": list(filter(None, parts))}}}


_ASSEMBLIES: dict[str, type[_Assembly]] = {
    "openai-chat": _Chat,
    "openai-responses": _Responses,
    "anthropic": _Anthropic,
    "gemini": _Gemini,
    "bedrock-converse": _Converse,
}


def _decoded(chunk: Any) -> Any:
    if isinstance(chunk, str | bytes):
        return {} if chunk.strip() in ("[DONE]", b"[DONE]") else json.loads(chunk)
    return jsontext.decode(jsontext.encode(chunk)) if isinstance(chunk, BaseModel) else chunk


def is_chunk(format: str, value: Any) -> bool:
    try:
        return _ASSEMBLIES[format].is_chunk(_decoded(value) if isinstance(value, str | bytes) else value)
    except (ValueError, RecursionError):
        return False


class Stream:
    """Takes a reply's chunks as they arrive, and holds only what they add up to."""

    def __init__(self, format: str) -> None:
        self._format, self._assembly, self._count = format, _ASSEMBLIES[format](), 0
        self._failure: Reply | None = None

    def takes(self, value: Any) -> bool:
        """Tells further chunks from a message that a caller gives after them."""
        return isinstance(value, str | bytes) or self._assembly.goes_on(value)

    def add(self, chunk: Any) -> None:
        """Takes an SDK's chunk, a dict, or the JSON text of an event's data."""
        self._count += 1
        try:
            chunk = _decoded(chunk)
            if chunk.get("error") or chunk.get("type") == "error":
                self._failure = failure(chunk)
            elif kind := next((key for key in chunk if key.endswith("Exception")), None):
                self._failure = failure({**chunk[kind], "code": kind})
            else:
                self._assembly.add(chunk)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise InvalidMessageError(
                f"chunk {self._count - 1} is not one of a stream of {self._format}, or is out of order: give all of "
                "the stream's chunks, as they came"
            ) from None

    def reply(self) -> Reply:
        """The reply as far as it has got."""
        assembly = self._assembly
        try:
            parts = [_joined(part) for _, part in sorted(assembly.parts.items())]
            unfinished = [] if assembly.ended else list(filter(assembly.is_unfinished, parts))
            parts = [part for part in parts if part not in unfinished]
            reply = READERS[self._format](assembly.response(parts)) or Reply()
        except (AttributeError, LookupError, TypeError):
            raise InvalidMessageError(
                f"the chunks do not add up to a reply of {self._format}: give all of the stream's chunks, as they came"
            ) from None
        if not assembly.ended:
            messages = reply.messages if parts else ()
            reply = replace(reply, messages=messages, stop=None, outcome="cut-off", unfinished=unfinished)
        failed = self._failure or (failure(error) if (error := assembly.head.get("error")) else None)
        return replace(reply, stop=failed.stop, outcome=failed.outcome, limit=failed.limit) if failed else reply
