"""Anthropic Messages, with system messages, server tools, calls that run on, and compaction."""

from typing import Any

from provenance_es.domain import history as h
from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.base import (
    EMPTY,
    NO_RESULT,
    OPENING,
    UNKNOWN_TOOL,
    Block,
    Bonds,
    Pairing,
    Reading,
    Shown,
    SoFar,
    field,
)
from provenance_es.formats.memo import Memo
from provenance_es.formats.v1 import anthropic
from provenance_es.formats.v2 import bound, claude, marks, media
from provenance_es.formats.v2.claude import parts
from provenance_es.jsontext import Message, dumps

_TOOLSET = "toolset_name"


class Anthropic(anthropic.Anthropic):
    _thought = staticmethod(bound.thought)
    _attached = staticmethod(media.of_part)

    def read(self, message: Message) -> Reading:
        named = field(message, "role", str, "a message")
        if named not in ("user", "assistant", "system"):
            raise InvalidMessageError(
                "'role' must be user, assistant or system. Anthropic takes a tool's result as a tool_result block "
                "of a user message"
            )
        if "tool_calls" in message:
            raise InvalidMessageError("Anthropic takes calls as tool_use blocks of the content, not as 'tool_calls'")
        if named != "system":
            role, blocks = super().read(message)
            return Reading(role, blocks + bound.citations(message["content"]) if role == "assistant" else blocks)
        settings = [Block("opaque", "system", dumps(message[key])) for key in ("output_config",) if message.get(key)]
        if message.get("content") is None and not settings:
            raise InvalidMessageError("a system message needs 'content' or 'output_config'")
        return Reading("system", self.content(message, "content", "system") + settings)

    def part(self, part: Any, trust: Role, call: str) -> list[Block]:
        field(part, "type", str, "a content block")
        if trust == "assistant" and (by_server := claude.block(part)):
            return [by_server]
        blocks = super().part(part, trust, call)
        if part["type"] == "tool_result" and part.get("status") == "failed":
            blocks[0] = blocks[0]._replace(error=True)
        return blocks

    def without_thinking(self, messages: list[Message]) -> list[Message]:
        return [bare for message in messages for bare in bound.unbound(message)]

    def bonds(self, message: Message) -> Bonds:
        if message["role"] == "assistant":
            return claude.bonds(message)
        if message["role"] == "system":
            return Bonds(traits=h.INJECTED if claude.is_passing(message) else 0)
        results = _of_type(message, "tool_result")
        running = [result["tool_use_id"] for result in results if result.get("status") == "running"]
        ended = [result["tool_use_id"] for result in results if result.get("status") != "running"]
        return Bonds(opens=running, continues=running, closes=ended)

    def joins(self, segment: SoFar, reading: Reading) -> bool:
        """A further result for a call that runs on must stay a message of its own."""
        return bool(segment.unanswered) and super().joins(segment, reading)

    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        if messages[0]["role"] == "system":
            return list(map(_with_text, messages))
        if pairing.late:
            called = {use["id"] for message in messages for use in _of_type(message, "tool_use")}
            results = (result["tool_use_id"] for message in messages for result in _of_type(message, "tool_result"))
            pairing.resume(call for call in results if call not in called)
        compacted = any(map(claude.is_compaction, parts(messages[0])))
        repaired = super().repair(messages, pairing, opens and not compacted)
        uses = {use["id"]: use for message in repaired for use in _of_type(message, "tool_use")}
        # Each result of a repair is a copy.
        for result in _of_type(repaired[-1], "tool_result"):
            use = uses.get(result["tool_use_id"], {})
            if use.get("name") == UNKNOWN_TOOL:
                result.pop(_TOOLSET, None)
            elif use.get(_TOOLSET) and result.get("content") == NO_RESULT:
                result[_TOOLSET] = use[_TOOLSET]
        return repaired

    def needs_fit(self, message: Message) -> bool:
        return message["role"] == "system" or bool(bound.citations(message["content"])) or claude.needs_fit(message)

    def fit(self, shown: list[Shown], frame: list[Any], met: int, memo: Memo) -> list[Shown]:
        shown = claude.citations_resolved(claude.servers_parts_placed(shown, memo), memo)
        if met & h.LATE:
            shown = self._late_results_called(shown)
        first: Message = next((message for message, _ in shown if message["role"] != "system"), {})
        if first.get("role") != "user" and not any(map(claude.is_compaction, parts(first))):
            shown = [(self.say("user", OPENING), None), *shown]
        return marks.within_limit(claude.system_after_user(shown), frame, memo)

    def _late_results_called(self, shown: list[Shown]) -> list[Shown]:
        """A result whose running call has left the view gets a call of ours."""
        fitted: list[Shown] = []
        waiting, seen = set[str](), set[str]()
        for place, (message, number) in enumerate(shown):
            waiting.update(use["id"] for use in _of_type(message, "tool_use"))
            seen |= waiting
            content, uses = list[Message](), list[Message]()
            for part in parts(message):
                if part["type"] == "tool_result" and (call := part["tool_use_id"]) not in waiting:
                    call += f"_m{place}_{len(uses)}" * (call in seen)
                    part = {**bound.without(part, _TOOLSET, "status"), "tool_use_id": call}
                    uses += self.exchange(call, UNKNOWN_TOOL, "")[0]["content"]
                    seen.add(call)
                elif part["type"] == "tool_result" and part.get("status") != "running":
                    waiting.remove(part["tool_use_id"])
                content.append(part)
            if uses and fitted and _of_type(fitted[-1][0], "tool_use"):
                fitted[-1] = {**fitted[-1][0], "content": parts(fitted[-1][0]) + uses}, fitted[-1][1]
            elif uses:
                fitted.append(({"role": "assistant", "content": uses}, None))
            fitted.append(({**message, "content": content} if uses else message, number))
        return fitted


def _of_type(message: Message, kind: str) -> list[Message]:
    return [part for part in parts(message) if part["type"] == kind]


def _with_text(system: Message) -> Message:
    """A system message with no blank text."""
    content = system.get("content") or ""
    if isinstance(content, str):
        content = content if content.strip(" \t\r\n") else ""
    else:
        content = [part for part in content if part["type"] != "text" or part["text"].strip(" \t\r\n")]
    if not content and system.get("output_config"):
        return bound.without(system, "content") if system.get("content") else system
    return {**system, "content": content or EMPTY}
