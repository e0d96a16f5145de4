"""OpenAI Chat Completions: each call is answered by a tool message before any other role speaks."""

from typing import Any

from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.base import EMPTY, NO_RESULT, UNKNOWN_TOOL, Block, Format, Pairing, Reading, SoFar, field
from provenance_es.jsontext import Message, dumps

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")


class OpenAIChat(Format):
    name = "openai-chat"
    unique_ids = False
    _texts = {"text": "text", "refusal": "refusal"}  # noqa: RUF012
    _media = frozenset({"image_url", "image", "input_audio", "audio", "file"})

    def read(self, message: Message) -> Reading:
        named = field(message, "role", str, "a message")
        if named not in _ROLES:
            raise InvalidMessageError(f"'role' must be one of {', '.join(_ROLES)}")
        role = _ROLES[named]
        if role != "assistant" and message.get("tool_calls"):
            raise InvalidMessageError(f"'tool_calls' belongs in a message of the assistant, not the {named}")
        if named == "tool":
            call = field(message, "tool_call_id", str, "a tool message")
            opening = Block("result", role, call=call, error=message.get("status") == "error")
            return Reading(role, [opening, *self.content(message, "content", role, call)])
        if role != "assistant" and "content" not in message:
            raise InvalidMessageError(f"a {named} message needs 'content'")
        blocks = self.content(message, "content", role)
        if role == "assistant":
            if message.get("tool_calls") is not None:
                blocks += map(self._call, field(message, "tool_calls", list, "an assistant message"))
            for key in ("refusal", "reasoning", "reasoning_content"):
                if isinstance(message.get(key), str):
                    blocks.append(Block("text", role, message[key], message, key))
            if message.get("function_call"):
                blocks.append(Block("opaque", role, dumps(message["function_call"])))
        return Reading(role, blocks)

    @staticmethod
    def _call(call: Any) -> Block:
        call_id = field(call, "id", str, "a tool call")
        kind, key = ("custom", "input") if call.get("type") == "custom" else ("function", "arguments")
        body = field(call, kind, dict, "a tool call")
        name = field(body, "name", str, "a tool call")
        return Block("call", "assistant", field(body, key, str, "a tool call"), body, key, call_id, name)

    def unwrap(self, reply: Message) -> list[Message]:
        choices = reply.get("choices")
        if "role" not in reply and isinstance(choices, list) and len(choices) == 1:
            return [field(choices[0], "message", dict, "a choice")]
        return [reply]

    def joins(self, segment: SoFar, reading: Reading) -> bool:
        calls = "call" in segment.first_kinds or "opaque" in segment.first_kinds
        return reading.role == "tool" and segment.first_role == "assistant" and calls

    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        repaired, later = list[Message](), list[Message]()
        for message in map(dict, messages):
            if calls := message.get("tool_calls"):
                message["tool_calls"] = [{**call, "id": pairing.call(call["id"])} for call in calls]
            elif calls is not None:
                del message["tool_calls"]
            if message.get("content") in (None, []) and not any(map(message.get, _IN_PLACE_OF_CONTENT)):
                message["content"] = EMPTY
            if message["role"] != "tool":
                (later if message["role"] == "function" and pairing.waiting else repaired).append(message)
            elif call := pairing.answer(message["tool_call_id"]):
                repaired.append({**message, "tool_call_id": call})
            else:
                call = pairing.fresh(message["tool_call_id"])
                later += (self.exchange(call, UNKNOWN_TOOL, "")[0], {**message, "tool_call_id": call})
        return repaired + [self.exchange(call, "", NO_RESULT)[1] for call in pairing.waiting] + later

    def exchange(self, call: str, name: str, text: str) -> list[Message]:
        function = {"id": call, "type": "function", "function": {"name": name, "arguments": "{}"}}
        return [
            {"role": "assistant", "content": None, "tool_calls": [function]},
            {"role": "tool", "tool_call_id": call, "content": text},
        ]
