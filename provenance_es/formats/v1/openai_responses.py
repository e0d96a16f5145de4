"""OpenAI Responses: items in a flat list, where calls and outputs pair by `call_id`."""

from collections.abc import Iterable

from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.base import (
    EMPTY,
    NO_RESULT,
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

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
# Encrypted reasoning is base64 of the text that it stands for.
_ENCRYPTED_PER_TOKEN = 5


class OpenAIResponses(Format):
    name = "openai-responses"
    system_key = "instructions"
    messages_key = "input"
    _texts = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}  # noqa: RUF012
    _media = frozenset({"input_image", "input_file", "input_audio", "computer_screenshot"})

    def read(self, message: Message) -> Reading:
        if message.get("type") in (None, "message"):
            named = field(message, "role", str, "a message")
            if named not in _ROLES or "tool_calls" in message:
                raise InvalidMessageError(f"'role' must be one of {', '.join(_ROLES)}, and calls are items")
            if message.get("content") is None:
                raise InvalidMessageError("a message needs 'content'")
            return Reading(_ROLES[named], self.content(message, "content", _ROLES[named]))
        kind = field(message, "type", str, "an item")
        if kind in _CALLS:
            call, name, text = (field(message, key, str, f"a {kind}") for key in ("call_id", "name", _CALLS[kind]))
            return Reading("assistant", [Block("call", "assistant", text, message, _CALLS[kind], call, name)])
        if kind in _OUTPUTS:
            call = field(message, "call_id", str, f"a {kind}")
            return Reading("tool", [Block("result", "tool", call=call), *self.content(message, "output", "tool", call)])
        role: Role = "tool" if kind.endswith(("_output", "_response")) else "assistant"
        rest, blocks = dict(message), []
        if isinstance(rest.get("output"), dict) and rest["output"].get("type") == "computer_screenshot":
            blocks = [block._replace(holder=None) for block in self.part(rest.pop("output"), role, "")]
        cost = len(str(rest.pop("encrypted_content", None) or "")) // _ENCRYPTED_PER_TOKEN
        if kind == "image_generation_call" and rest.pop("result", None):
            blocks = [block._replace(holder=None) for block in self.part({"type": "input_image"}, role, "")]
        trust: Role = "assistant" if kind == "reasoning" else "tool"
        return Reading(role, [Block("opaque", trust, dumps(rest), key=kind, cost=cost), *blocks])

    def unwrap(self, reply: Message) -> list[Message]:
        items = field(reply, "output", list, "a response") if reply.get("object") == "response" else [reply]
        if not all(isinstance(item, dict) for item in items):
            raise InvalidMessageError("each item of a response's 'output' must be an object")
        return items

    def joins(self, segment: SoFar, reading: Reading) -> bool:
        """The user may speak while a call waits for its output."""
        if segment.first_role != "assistant" or reading.role == "system":
            return False
        roles = segment.roles
        if reading.role == "tool" or roles | {reading.role} == {"assistant"}:
            return True
        return bool((reading.role == "user" or (reading.ids("call") and "user" not in roles)) and segment.unanswered)

    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        repaired: list[Message] = []
        orphans: list[Message] = []
        kinds = {}
        for item in messages:
            kind = item.get("type")
            if kind in _CALLS:
                repaired.append({**item, "call_id": pairing.call(item["call_id"])})
                kinds[repaired[-1]["call_id"]] = kind
            elif kind not in _OUTPUTS:
                if item.get("role") == "user":
                    _drop_reasoning_at_end(repaired)
                repaired.append(item)
            elif call := pairing.answer(item["call_id"]):
                _drop_reasoning_at_end(repaired)
                repaired.append(_answering(item, call))
            else:
                call = pairing.fresh(item["call_id"])
                answer = {**_answering(item, call), "type": _OUTPUTS[0]}
                orphans += (self.exchange(call, UNKNOWN_TOOL, "")[0], answer)
        _drop_reasoning_at_end(repaired)
        missing = [{"type": kinds[c] + "_output", "call_id": c, "output": NO_RESULT} for c in pairing.waiting]
        spoken = next((place for place, item in enumerate(repaired) if item.get("role") == "user"), len(repaired))
        return repaired[:spoken] + missing + repaired[spoken:] + orphans or [self.say("assistant", EMPTY)]

    def exchange(self, call: str, name: str, text: str) -> list[Message]:
        return [
            {"type": "function_call", "call_id": call, "name": name, "arguments": "{}"},
            {"type": "function_call_output", "call_id": call, "output": text},
        ]

    def text_part(self, text: str) -> Message:
        return {"type": "input_text", "text": text}

    def definitions(self, tools: Iterable[Specification]) -> list[Message]:
        return [{"type": "function", **tool["function"], "strict": False} for tool in super().definitions(tools)]

    def merged(self, first: Message, second: Message) -> Message | None:
        """The model's own parts and plain text do not mix."""
        mixed = first["role"] == "assistant" and type(first["content"]) is not type(second["content"])
        return None if mixed else super().merged(first, second)


def _drop_reasoning_at_end(items: list[Message]) -> None:
    """The provider takes reasoning only before an item of the model's own."""
    while items and items[-1].get("type") == "reasoning":
        items.pop()


def _answering(output: Message, call: str) -> Message:
    return {**output, "call_id": call, "output": EMPTY if output.get("output") is None else output["output"]}
