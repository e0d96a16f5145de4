"""Anthropic Messages: results come first in the next user message, which may also hold the user's words."""

import re
from collections.abc import Iterable
from typing import Any

from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.base import (
    EMPTY,
    NO_RESULT,
    OPENING,
    THINKING,
    UNKNOWN_TOOL,
    Block,
    Format,
    Pairing,
    Reading,
    SoFar,
    Specification,
    field,
)
from provenance_es.jsontext import Message, dumps

_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")


class Anthropic(Format):
    name = "anthropic"
    system_key = "system"
    _media = frozenset({"image", "document"})

    def read(self, message: Message) -> Reading:
        named = field(message, "role", str, "a message")
        if named not in ("user", "assistant") or "tool_calls" in message:
            raise InvalidMessageError("'role' must be user or assistant, calls are blocks, and system= is apart")
        if message.get("content") is None:
            raise InvalidMessageError("a message needs 'content'")
        role: Role = "user" if named == "user" else "assistant"
        blocks = self.content(message, "content", role)
        only_results = role == "user" and blocks and all(block.trust == "tool" for block in blocks)
        return Reading("tool" if only_results else role, blocks)

    def part(self, part: Any, trust: Role, call: str) -> list[Block]:
        kind = field(part, "type", str, "a content block")
        expected = "user" if kind == "tool_result" else "assistant" if kind in ("tool_use", *THINKING) else trust
        if trust != expected:
            raise InvalidMessageError(f"a {kind} block belongs in a message of the {expected}")
        if kind == "tool_use":
            call, name = (field(part, key, str, "a tool_use block") for key in ("id", "name"))
            return [
                Block("call", trust, dumps(field(part, "input", dict, "a tool_use block")), part, "input", call, name)
            ]
        if kind == "tool_result":
            call = field(part, "tool_use_id", str, "a tool_result block")
            opening = Block("result", "tool", call=call, error=part.get("is_error") is True)
            return [opening, *self.content(part, "content", "tool", call)]
        if kind in THINKING:
            field(part, THINKING[kind], str, f"a {kind} block")
        source = part.get("source")
        if kind == "document" and isinstance(source, dict) and source.get("type") in ("text", "content"):
            text = source.get("data")
            return [Block("media", trust, text if isinstance(text, str) else dumps(source), part, call=call)]
        return super().part(part, "tool" if kind.endswith("_result") else trust, call)

    def unwrap(self, reply: Message) -> list[Message]:
        is_response = reply.get("type") == "message" and "usage" in reply
        return [{"role": reply.get("role"), "content": reply.get("content")} if is_response else reply]

    def joins(self, segment: SoFar, reading: Reading) -> bool:
        """Some logs give each block of a reply as a message of its own."""
        goes_on = reading.role == segment.last_role == "assistant"
        return bool(goes_on or reading.ids("result")) and "call" in segment.first_kinds

    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        repaired: list[Message] = []
        if reply := [message for message in messages if message["role"] == "assistant"]:
            said = [self._called(block, pairing) for message in reply for block in _blocks(message)]
            repaired.append(self._with({**reply[0], "content": None} if reply[1:] else reply[0], said))
            messages = messages[len(reply) :]
        blocks = [block for message in messages for block in _blocks(message)]
        results, orphans = [], []
        for block in blocks:
            if block["type"] == "tool_result":
                call = pairing.answer(_safe(block["tool_use_id"]))
                if call is None:
                    call = pairing.fresh(_safe(block["tool_use_id"]))
                    orphans.append(_use(call, UNKNOWN_TOOL))
                results.append(_answering(block, call))
        results += [_result(call, NO_RESULT) for call in pairing.waiting]
        if orphans:
            opening = repaired.pop() if repaired else {"role": "assistant", "content": []}
            repaired.append({**opening, "content": _blocks(opening) + orphans})
        if messages or results:
            rest = [block for block in blocks if block["type"] != "tool_result"]
            repaired.append(self._with(messages[0] if messages else {"role": "user"}, results + rest))
        return [self.say("user", OPENING), *repaired] if opens and repaired[0]["role"] != "user" else repaired

    @staticmethod
    def _called(block: Message, pairing: Pairing) -> Message:
        return {**block, "id": pairing.call(_safe(block["id"]))} if block["type"] == "tool_use" else block

    def _with(self, message: Message, blocks: list[Message]) -> Message:
        if isinstance(message.get("content"), str) and len(blocks) == 1 and blocks[0]["type"] == "text":
            return message
        return {**message, "content": blocks or [self.text_part(EMPTY)]}

    def exchange(self, call: str, name: str, text: str) -> list[Message]:
        return [
            {"role": "assistant", "content": [_use(call, name)]},
            {"role": "user", "content": [_result(call, text)]},
        ]

    def answer(self, call: Block, text: str, error: bool) -> Message:
        return {"role": "user", "content": [_result(call.call, text) | ({"is_error": True} if error else {})]}

    def definitions(self, tools: Iterable[Specification]) -> list[Message]:
        return [{"name": name, "description": text, "input_schema": schema} for name, text, schema in tools]


def _blocks(message: Message) -> list[Message]:
    """A message's blocks, less those with no text to show."""
    content = message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in blocks if block["type"] != "text" or block["text"].strip(" \t\r\n")]


def _answering(result: Message, call: str) -> Message:
    answer = {**result, "tool_use_id": call}
    if isinstance(result.get("content"), list):
        answer["content"] = _blocks(result)
    if answer.get("is_error") and not answer.get("content"):
        answer["content"] = EMPTY
    return answer


def _safe(call: str) -> str:
    return _NOT_IN_AN_ID.sub("_", call)


def _use(call: str, name: str) -> Message:
    return {"type": "tool_use", "id": call, "name": name, "input": {}}


def _result(call: str, text: str) -> Message:
    return {"type": "tool_result", "tool_use_id": call, "content": text}
