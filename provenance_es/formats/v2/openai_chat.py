"""OpenAI Chat Completions, with what the other servers that speak it demand."""

import hashlib
from typing import Any

from provenance_es.domain import history as h
from provenance_es.domain.events import Role
from provenance_es.formats.base import Block, Bonds, Pairing, Reading, Shown
from provenance_es.formats.memo import Memo
from provenance_es.formats.v1 import openai_chat
from provenance_es.formats.v2 import bound, claude, marks, media
from provenance_es.jsontext import Message, utf8

_FIRST = openai_chat.OpenAIChat()
# What Gemini documents for a call that it did not make.
_STAND_IN = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_ID_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"


def _short(call: str) -> str:
    """Nine letters or digits, which is the one shape of id that every server takes."""
    return "".join(_ID_LETTERS[byte % len(_ID_LETTERS)] for byte in hashlib.sha256(utf8(call)).digest()[:9])


def _is_signed(call: Message) -> bool:
    extra = call.get("extra_content")
    return isinstance(extra, dict) and isinstance(extra.get("google"), dict) and "thought_signature" in extra["google"]


class OpenAIChat(openai_chat.OpenAIChat):
    _thought = staticmethod(bound.thought)
    _media = openai_chat.OpenAIChat._media | {"video_url"}
    _attached = staticmethod(media.of_part)

    def read(self, message: Message) -> Reading:
        reading = super().read(message)
        if reading.role == "assistant":
            reading.blocks.extend(bound.carried(message) + bound.citations(message.get("content")))
        return reading

    def part(self, part: Any, trust: Role, call: str) -> list[Block]:
        blocks = super().part(part, trust, call)
        return [by_server] if trust == "assistant" and (by_server := claude.block(part)) else blocks

    def without_thinking(self, messages: list[Message]) -> list[Message]:
        return [bare for message in messages for bare in bound.unbound(message)]

    def bonds(self, message: Message) -> Bonds:
        if message["role"] != "assistant":
            return Bonds()
        traits = h.REASONED if isinstance(message.get("reasoning_content"), str) else 0
        traits |= h.SIGNED if any(map(_is_signed, message.get("tool_calls") or ())) else 0
        found = claude.bonds(message) if claude.parts(message) else Bonds()
        return found._replace(traits=found.traits | traits) if traits else found

    def exchange(self, call: str, name: str, text: str) -> list[Message]:
        return super().exchange(_short(call), name, text)

    def answer(self, call: Block, text: str, error: bool) -> Message:
        return _FIRST.answer(call, text, error)

    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        """Every id that a repair makes up is a short one."""
        repaired = _FIRST.repair(messages, pairing, opens)
        given = {call["id"] for message in messages for call in message.get("tool_calls") or ()}
        for message in repaired:
            for call in message.get("tool_calls") or ():
                call["id"] = call["id"] if call["id"] in given else _short(call["id"])
            if message["role"] == "tool" and message["tool_call_id"] not in given:
                message["tool_call_id"] = _short(message["tool_call_id"])
        return repaired

    def needs_fit(self, message: Message) -> bool:
        return claude.needs_fit(message)

    def fit(self, shown: list[Shown], frame: list[Any], met: int, memo: Memo) -> list[Shown]:
        if met & h.INTERJECTED:
            shown = claude.system_after_user(shown, _placed_by_caller(shown).__contains__)
        if any(memo.each(claude.needs_fit, [message for message, _ in shown])):
            shown = marks.within_limit(claude.servers_parts_placed(shown, memo), frame, memo)
        if met & (h.REASONED | h.SIGNED):
            shown = [(_as_demanded(m, met), n) if n is None and m["role"] == "assistant" else (m, n) for m, n in shown]
        return shown


def _placed_by_caller(shown: list[Shown]) -> set[int]:
    """The system messages that open the view, or that the caller put where Claude refuses them: others take them."""
    found, start = set[int](), 0
    for end, (message, number) in enumerate([*shown, ({"role": ""}, None)]):
        if message["role"] == "system":
            continue
        if start < end:
            (before, previous), first, last = shown[start - 1], shown[start][1], shown[end - 1][1]
            follows = before["role"] == "assistant" and previous is not None and first == previous + 1
            precedes = message["role"] == "user" and number is not None and last == number - 1
            found.update(range(start, end) if not start or follows or precedes else ())
        start = end + 1
    return found


def _as_demanded(message: Message, met: int) -> Message:
    """One of our messages, with the fields that this server puts on its own and wants back on all."""
    if met & h.REASONED and not isinstance(message.get("reasoning_content"), str):
        # Some servers take an empty text for a missing one.
        message = {**message, "reasoning_content": " "}
    if met & h.SIGNED and (calls := message.get("tool_calls")) and not _is_signed(calls[0]):
        message = {**message, "tool_calls": [{**calls[0], "extra_content": _STAND_IN}, *calls[1:]]}
    return message
