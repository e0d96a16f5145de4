"""Gemini, also on Vertex AI: keys come in camelCase or snake_case, and a call need not have an id."""

from collections.abc import Iterable
from typing import Any, TypeVar

from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.base import EMPTY, NO_RESULT, Block, Pairing, Reading, SoFar, Specification, field
from provenance_es.formats.v2.parted import Parted, Paths, base64_of, media, require_speaker
from provenance_es.jsontext import Message, dumps

T = TypeVar("T")
# Gemini 3 wants a signature on each call of the current turn, and takes this one for a call that it did not make.
UNSIGNED = "skip_thought_signature_validator"
# A signature is base64 of the reasoning that it stands for.
_SIGNATURE_PER_TOKEN = 5
_CALL, _RESULT = ("functionCall", "function_call"), ("functionResponse", "function_response")
_INLINE, _FILE = ("inlineData", "inline_data"), ("fileData", "file_data")
_SIGNATURE, _MIME = ("thoughtSignature", "thought_signature"), ("mimeType", "mime_type")
_FROM_SERVER_TOOLS = ("codeExecutionResult", "code_execution_result", "toolResponse", "tool_response")
# A response with just one of these keys is that text, and no structure.
_TEXT_KEYS = ("output", "result", "error", "content")
_DATA: Paths = {key: {"data": None} for key in _INLINE}
_PART: Paths = {**_DATA, **dict.fromkeys(_SIGNATURE), **{key: {"parts": _DATA} for key in _RESULT}}


class Gemini(Parted):
    name = "gemini"
    system_key = "system_instruction"
    system_types = (str, list, dict)
    messages_key = "contents"
    content_key = "parts"
    unique_ids = False
    model = "model"
    roles = {"model": "assistant", "user": "user", "": "user", "tool": "user", "function": "user"}  # noqa: RUF012
    # A call must follow the user's words or a result.
    never_twice = frozenset({"model"})
    blobs = {**_PART, "parts": _PART, "candidates": {"content": {"parts": _PART}}}  # noqa: RUF012

    def accept(self, given: Any) -> list[tuple[bytes, Message, Reading]]:
        return super().accept(self.say("user", given) if isinstance(given, str) else given)

    def unwrap(self, reply: Message) -> list[Message]:
        """As the SDK does, it takes a part for a message. A response that was blocked holds no message."""
        if "candidates" in reply or _key(reply, ("promptFeedback", "prompt_feedback")):
            candidates = _get(reply, ("candidates",), list) or []
            if len(candidates) > 1 or not all(isinstance(each, dict) for each in candidates):
                raise InvalidMessageError(
                    "a response must have one candidate: append the 'content' of the one you chose"
                )
            contents = (_get(each, ("content",), dict) for each in candidates)
            return [{**content, "role": "model"} for content in contents if content and content.get("parts")]
        if reply.keys().isdisjoint(("parts", "role", "type")) and _key(reply, ("text", *_PART, *_CALL, *_FILE)):
            return [{"role": "model" if _key(reply, _CALL) else "user", "parts": [reply]}]
        return [reply]

    def read_system(self, system: Any) -> list[Block]:
        return [] if system is None else self.content({"parts": self._system_parts(system)}, "parts", "system")

    def _system_parts(self, system: Any) -> list[Any]:
        """The SDK takes text, a part, a list of those, or a whole content."""
        given = field(system, "parts", list, "a content") if isinstance(system, dict) and "parts" in system else system
        parts = given if isinstance(given, list) else [given]
        return [self.text_part(part) if isinstance(part, str) else part for part in parts]

    def system_prompt(self, given: Any, instructions: str) -> Any:
        if isinstance(given, str) or not instructions:
            return super().system_prompt(given, instructions)
        return {"parts": [*(self._system_parts(given) if given else ()), self.text_part(instructions)]}

    def part(self, part: Any, trust: Role, call: str) -> list[Block]:
        if not isinstance(part, dict) or "type" in part:
            raise InvalidMessageError("a part is an object with no 'type', such as {'text': ...}")
        signature = base64_of(part.get(_key(part, _SIGNATURE)))
        cost = 0 if signature == UNSIGNED else len(signature) // _SIGNATURE_PER_TOKEN
        blocks = self._blocks(part, trust)
        return [blocks[0]._replace(cost=blocks[0].cost + cost), *blocks[1:]] if cost else blocks

    def _blocks(self, part: Message, trust: Role) -> list[Block]:
        if (body := _get(part, _CALL, dict)) is not None:
            require_speaker("assistant", trust, "a function call")
            name, arguments = field(body, "name", str, "a function call"), _get(body, ("args",), dict) or {}
            return [Block("call", trust, dumps(arguments), part, _key(part, _CALL), _id(body), name)]
        if (body := _get(part, _RESULT, dict)) is not None:
            require_speaker("user", trust, "a function response")
            return _read_result(body)
        text, attached = _get(part, ("text",), str), _media(part, trust, "")
        if trust == "assistant" and self.is_thought(part):
            return [Block("thinking", trust, text or "", cost=sum(block.cost for block in attached))]
        if text is not None or attached:
            return attached if text is None else [Block("text", trust, text, part, "text"), *attached]
        rest = {key: value for key, value in part.items() if value is not None and key not in _SIGNATURE}
        return [Block("opaque", "tool" if _key(part, _FROM_SERVER_TOOLS) else trust, dumps(rest) if rest else "")]

    def is_thought(self, part: Message) -> bool:
        return part.get("thought") is True and not _key(part, _CALL)

    def without_thinking(self, messages: list[Message]) -> list[Message]:
        bare = []
        for message in messages:
            parts = message["parts"]
            rest = [part for part in parts if not (message.get("role") == "model" and self.is_thought(part))]
            if len(rest) == len(parts):
                bare.append(message)
            elif rest:
                bare.append({**message, "parts": rest})
        return bare

    def is_result(self, part: Message) -> bool:
        return bool(_key(part, _RESULT))

    def is_blank(self, part: Message) -> bool:
        """A streamed reply may end with a signature on no text, and its chunks may be single spaces."""
        return all(value is None or (key, value) == ("text", "") for key, value in part.items())

    def pair(self, said: list[Message], results: list[Message], pairing: Pairing) -> list[list[Message]]:
        """Ids stay as they were given, since they need not be unique."""
        so_far, answers = SoFar(), []
        reply = self.read({"role": "model", "parts": said})
        so_far.add(reply)
        calls = so_far.answered_by(self.read({"parts": results}))
        for part, call in zip(results, calls, strict=True):
            key = _key(part, _RESULT)
            body = part[key] if part[key].get("response") is not None else {**part[key], "response": {"output": EMPTY}}
            answers.append({**part, key: {**body, "name": call.name} if call else body})
            if call is None:
                said = [*said, _call({name: body[name] for name in ("id", "name") if body.get(name)})]
        answered = set(map(id, calls))
        waiting = (block for block in reply.blocks if block.kind == "call" and id(block) not in answered)
        return [said, answers + [self.answer(block, NO_RESULT, False)["parts"][0] for block in waiting]]

    def exchange(self, call: str, name: str, text: str) -> list[Message]:
        """It has no id, which some models refuse and none needs."""
        answer = self.answer(Block("call", "assistant", call=name, name=name), text, False)
        return [{"role": "model", "parts": [_call({"name": name})]}, answer]

    def answer(self, call: Block, text: str, error: bool) -> Message:
        named = {"name": call.name} if call.call == call.name else {"id": call.call, "name": call.name}
        response = {**named, "response": {"error" if error else "output": text}}
        return {"role": "user", "parts": [{"functionResponse": response}]}

    def rewrite(self, block: Block, text: str) -> None:
        """Text that was cut loses its signature, and a structure that was cut becomes text."""
        if block.key != "response":
            _unsign(block.holder)
            block.holder[block.key] = text
        elif text != block.text:
            block.holder["response"] = {"error" if block.holder["response"].get("error") else "output": text}

    def rewrite_arguments(self, block: Block, arguments: Message) -> None:
        block.holder[block.key]["args"] = arguments
        if _unsign(block.holder):
            block.holder[_SIGNATURE[0]] = UNSIGNED

    def rewrite_media(self, block: Block, text: str) -> None:
        """A result's parts cannot be text, so its media go together and leave no mark."""
        if block.key == "parts":
            block.holder.pop("parts", None)
        else:
            super().rewrite_media(block, text)

    def definitions(self, tools: Iterable[Specification]) -> list[Message]:
        declared = [{"name": name, "description": text, "parametersJsonSchema": schema} for name, text, schema in tools]
        return [{"functionDeclarations": declared}] if declared else []

    def frame(self, system: Any, tools: Any) -> dict[str, Any]:
        config = super().frame(system, tools)
        return {"config": config} if config else {}


def _key(holder: Message, spellings: Iterable[str]) -> str:
    """The first of some keys that has a value. The SDK's dumps give null for all the others."""
    return next((key for key in spellings if holder.get(key) is not None), "")


def _get(holder: Message, spellings: Iterable[str], kind: type[T]) -> T | None:
    key = _key(holder, spellings)
    return field(holder, key, kind, "a part") if key else None


def _id(body: Message) -> str:
    return _get(body, ("id",), str) or str(body["name"])


def _media(part: Any, trust: Role, call: str) -> list[Block]:
    body = _get(part, (*_INLINE, *_FILE), dict) if isinstance(part, dict) else None
    return [] if body is None else [media(_get(body, _MIME, str) or "file", body.get("data"), part, trust, call)]


def _read_result(body: Message) -> list[Block]:
    name, response = field(body, "name", str, "a function response"), _get(body, ("response",), dict)
    call, only = _id(body), next(iter(response)) if response and len(response) == 1 else ""
    blocks = [Block("result", "tool", call=call, name=name, error=bool(response and response.get("error")))]
    if response and only in _TEXT_KEYS and isinstance(response[only], str):
        blocks.append(Block("text", "tool", response[only], response, only, call))
    elif response is not None:
        blocks.append(Block("text", "tool", dumps(response), body, "response", call))
    attached = (block for part in _get(body, ("parts",), list) or () for block in _media(part, "tool", call))
    return blocks + [block._replace(holder=body, key="parts") for block in attached]


def _call(named: Message) -> Message:
    return {"functionCall": {**named, "args": {}}, _SIGNATURE[0]: UNSIGNED}


def _unsign(part: Message) -> bool:
    return any([part.pop(key, None) for key in _SIGNATURE])  # noqa: C419
