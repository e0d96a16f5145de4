"""Amazon Bedrock's Converse: a block is named by its one key, and the user and the assistant take strict turns."""

import re
from collections.abc import Iterable
from typing import Any

from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.base import (
    CITATIONS,
    EMPTY,
    NO_RESULT,
    OPENING,
    UNKNOWN_TOOL,
    Block,
    Pairing,
    Reading,
    Shown,
    Specification,
    field,
)
from provenance_es.formats.memo import Memo
from provenance_es.formats.v2.bound import signed
from provenance_es.formats.v2.claude import system_after_user
from provenance_es.formats.v2.marks import Allowance
from provenance_es.formats.v2.parted import Parted, Paths, base64_of, media, require_speaker
from provenance_es.jsontext import Message, dumps

_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_.:-]")
_LONGEST_ID = 64
_MEDIA = ("image", "document", "video", "audio")
_TEXT_DOCUMENTS = ("txt", "md", "csv", "html")
_MOST_CACHE_POINTS = 4
_SOURCES: Paths = {kind: {"source": {"bytes": None}} for kind in _MEDIA}
_BLOCKS: Paths = {
    "content": {
        **_SOURCES,
        "guardContent": _SOURCES,
        "toolResult": {"content": _SOURCES},
        "reasoningContent": {"redactedContent": None},
    }
}


class BedrockConverse(Parted):
    name = "bedrock-converse"
    system_key = "system"
    tools_types = (list, dict)
    model = "assistant"
    roles = {"user": "user", "assistant": "assistant", "system": "system"}  # noqa: RUF012
    never_twice = frozenset({"user", "assistant"})
    blobs = {**_BLOCKS, "output": {"message": _BLOCKS}}  # noqa: RUF012

    def read(self, message: Message) -> Reading:
        reading = super().read(message)
        if reading.role == "assistant" and _has(message, "toolResult"):
            uses = (part["toolUse"] for part in message["content"] if "toolUse" in part)
            served = {use["toolUseId"] for use in uses if use.get("type") == "server_tool_use"}
            if any(
                part["toolResult"]["toolUseId"] not in served for part in message["content"] if "toolResult" in part
            ):
                raise InvalidMessageError(
                    "a toolResult block belongs in a message of the user, unless Bedrock ran the tool"
                )
        return reading

    def unwrap(self, reply: Message) -> list[Message]:
        is_response = "role" not in reply and "output" in reply
        return [field(reply["output"], "message", dict, "a response's output") if is_response else reply]

    def part(self, part: Any, trust: Role, call: str) -> list[Block]:
        if not isinstance(part, dict) or len(part) != 1:
            raise InvalidMessageError("a content block is an object with one key, such as 'text' or 'toolUse'")
        (kind,) = part
        if kind == "text":
            return [Block("text", trust, field(part, kind, str, "a text block"), part, kind, call)]
        if kind == "json":
            return [Block("text", trust, dumps(part[kind]), part, kind, call)]
        body = field(part, kind, dict, "a content block")
        if kind in ("toolUse", "toolResult"):
            return self._tool(kind, body, trust)
        if kind in _MEDIA:
            return [_media(kind, body, part, trust, call)]
        if kind == "reasoningContent":
            require_speaker("assistant", trust, "a reasoningContent block")
            if "reasoningText" not in body:
                return [signed("", base64_of(body.get("redactedContent")))]
            text = field(body["reasoningText"], "text", str, "reasoningText")
            return [signed(text, str(body["reasoningText"].get("signature") or ""))]
        if kind == "guardContent" and "text" in body:
            return [Block("text", trust, field(body["text"], "text", str, "guarded text"), body["text"], "text", call)]
        if kind == "guardContent" and "image" in body:
            return [_media("image", field(body, "image", dict, "a guardContent block"), part, trust, call)]
        if kind == "citationsContent" and trust == "assistant":
            return [Block("text", trust, _cited(body), part, kind), Block("thinking", trust, key=CITATIONS)]
        trust = "tool" if kind == "searchResult" else trust
        return [] if kind == "cachePoint" else [Block("opaque", trust, dumps(part), call=call)]

    def _tool(self, kind: str, body: Message, trust: Role) -> list[Block]:
        """A tool that Bedrock runs itself has its call and its result in the assistant's message."""
        call = field(body, "toolUseId", str, f"a {kind} block")
        if trust == "assistant" and (kind == "toolResult" or body.get("type") == "server_tool_use"):
            if kind == "toolUse":
                return [Block("opaque", trust, dumps(body))]
            return [block._replace(holder=None) for block in self.content(body, "content", "tool")]
        require_speaker("assistant" if kind == "toolUse" else "user", trust, f"a {kind} block")
        if kind == "toolResult":
            field(body, "content", list, "a toolResult block")
            opening = Block("result", "tool", call=call, error=body.get("status") == "error")
            return [opening, *self.content(body, "content", "tool", call)]
        if "input" not in body:
            raise InvalidMessageError("a toolUse block needs 'input'")
        return [Block("call", trust, dumps(body["input"]), body, "input", call, field(body, "name", str, "a toolUse"))]

    def is_thought(self, part: Message) -> bool:
        return "reasoningContent" in part

    def without_thinking(self, messages: list[Message]) -> list[Message]:
        """Citations go too, since they name a document by its place in the request."""
        bare = []
        for message in messages:
            if message["role"] != "assistant" or not _has(message, "reasoningContent", "citationsContent"):
                bare.append(message)
                continue
            parts = [
                part for part in map(_uncited, message["content"]) if not (self.is_thought(part) or self.is_blank(part))
            ]
            if any("cachePoint" not in part for part in parts):
                bare.append({**message, "content": parts})
        return bare

    def needs_fit(self, message: Message) -> bool:
        return message["role"] == "system" or _has(message, "cachePoint")

    def fit(self, shown: list[Shown], frame: list[Any], met: int, memo: Memo) -> list[Shown]:
        """System messages go where Claude takes them, and only the newest cache points stay."""
        if next((message["role"] for message, _ in shown if message["role"] != "system"), "") != "user":
            shown = [(self.say("user", OPENING), None), *shown]
        system, tools = frame
        framing = (*(system if isinstance(system, list) else ()), *self.tool_list(tools or ()))
        used = sum(isinstance(each, dict) and "cachePoint" in each for each in framing)
        allowance = Allowance(_MOST_CACHE_POINTS - used)
        fitted = list(system_after_user(shown))
        for place, bare in reversed(list(enumerate(memo.each(_without_points, [message for message, _ in fitted])))):
            message, number = fitted[place]
            if allowance.room <= 0 or bare is message:
                fitted[place] = bare, number
                continue
            parts = reversed(message["content"])
            kept = [part for part in parts if "cachePoint" not in part or allowance.keeps(part["cachePoint"])]
            if len(kept) < len(message["content"]):
                fitted[place] = {**message, "content": kept[::-1]}, number
        return fitted

    def is_result(self, part: Message) -> bool:
        return "toolResult" in part

    def pair(self, said: list[Message], results: list[Message], pairing: Pairing) -> list[list[Message]]:
        said = [_called(part, pairing) for part in said]
        answers = []
        for result in (part["toolResult"] for part in results):
            call = pairing.answer(_safe(result["toolUseId"]))
            if call is None:
                call = pairing.fresh(_safe(result["toolUseId"]))
                said.append(_use(call, UNKNOWN_TOOL))
            content = [part for part in result["content"] if not self.is_blank(part)]
            if not content and (result["content"] or result.get("status") == "error"):
                content = [self.text_part(EMPTY)]
            answers.append({"toolResult": {**result, "toolUseId": _short(call), "content": content}})
        return [said, answers + [_result(call, NO_RESULT) for call in pairing.waiting]]

    def holding(self, message: Message, parts: list[Message]) -> Message:
        """A cache point needs something before it."""
        only_points = all("cachePoint" in part for part in parts)
        return super().holding(message, [self.text_part(EMPTY), *parts] if only_points else parts)

    def merged(self, first: Message, second: Message) -> Message | None:
        """Claude refuses a message that has reasoning and does not start with it."""
        parts = first["content"] + second["content"]
        if not any(map(self.is_thought, first["content"])):
            parts.sort(key=lambda part: not self.is_thought(part))
        return {**first, **second, "content": parts}

    def exchange(self, call: str, name: str, text: str) -> list[Message]:
        return [
            {"role": "assistant", "content": [_use(call, name)]},
            {"role": "user", "content": [_result(call, text)]},
        ]

    def answer(self, call: Block, text: str, error: bool) -> Message:
        """Only some models take a `status`, and the text of an error says that it is one."""
        return {"role": "user", "content": [{"toolResult": {"toolUseId": call.call, "content": [{"text": text}]}}]}

    def rewrite(self, block: Block, text: str) -> None:
        """JSON and cited text become plain text once they are changed."""
        if block.key == "text":
            block.holder["text"] = text
        elif text != block.text:
            self.rewrite_media(block, text)

    def rewrite_arguments(self, block: Block, arguments: Message) -> None:
        block.holder["input"] = arguments

    def system_prompt(self, given: Any, instructions: str) -> Any:
        blocks = [self.text_part(given)] if isinstance(given, str) else given
        return super().system_prompt(blocks or [], instructions) or None

    def tool_list(self, tools: Any) -> list[Any]:
        return field(tools, "tools", list, "a toolConfig") if isinstance(tools, dict) else list(tools)

    def definitions(self, tools: Iterable[Specification]) -> list[Message]:
        return [
            {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}
            for name, description, schema in tools
        ]

    def frame(self, system: Any, tools: Any) -> dict[str, Any]:
        config = tools if isinstance(tools, dict) else {"tools": tools}
        return {**({"system": system} if system else {}), **({"toolConfig": config} if tools else {})}


def _media(kind: str, body: Message, part: Message, trust: Role, call: str) -> Block:
    source = field(body, "source", dict, f"a {kind} block")
    if isinstance(source.get("text"), str) or "content" in source:
        return Block("media", trust, source["text"] if "content" not in source else dumps(source), part, call=call)
    named = "text" if body.get("format") in _TEXT_DOCUMENTS else f"{kind} {body.get('format')}"
    return media(named, source.get("bytes"), part, trust, call)


def _without_points(message: Message) -> Message:
    kept = [part for part in message["content"] if "cachePoint" not in part]
    return {**message, "content": kept} if len(kept) < len(message["content"]) else message


def _has(message: Message, *kinds: str) -> bool:
    return any(kind in part for part in message["content"] for kind in kinds)


def _uncited(part: Message) -> Message:
    return {"text": _cited(part["citationsContent"])} if "citationsContent" in part else part


def _cited(body: Message) -> str:
    said = field(body, "content", list, "a citationsContent block") if "content" in body else ()
    return "".join(field(each, "text", str, "cited text") for each in said)


def _called(part: Message, pairing: Pairing) -> Message:
    use = part.get("toolUse")
    if use is None or use.get("type") == "server_tool_use":
        return part
    return {"toolUse": {**use, "toolUseId": _short(pairing.call(_safe(use["toolUseId"])))}}


def _safe(call: str) -> str:
    return _NOT_IN_AN_ID.sub("_", call)[-_LONGEST_ID:]


def _short(call: str) -> str:
    """A long id is cut at its start, since the suffix that makes a renamed one unique is at its end."""
    return call[-_LONGEST_ID:]


def _use(call: str, name: str) -> Message:
    return {"toolUse": {"toolUseId": _short(call), "name": name, "input": {}}}


def _result(call: str, text: str) -> Message:
    return {"toolResult": {"toolUseId": _short(call), "content": [{"text": text}]}}
