"""What well-known coding agents tell of a request, in their headers and their fixed wording."""

import re
from collections.abc import Mapping
from typing import Literal

from provenance_es.formats.base import Reading

Kind = Literal["conversation", "side", "compaction"]
_CLAUDE_CODE = "x-claude-code-session-id"
# Codex's subagents share its session, and each has a thread of its own.
CONVERSATION_HEADERS = (_CLAUDE_CODE, "thread-id", "session-id", "session_id", "conversation_id")
_CODEX_COMPACTS = re.compile(r'"request_kind": ?"compact')
_ASKS_FOR_SUMMARY = re.compile(
    r"(CRITICAL: Respond with TEXT ONLY.{0,2000})?Your task is to create a detailed summary of (the|this) "
    r"|You are performing a CONTEXT CHECKPOINT COMPACTION"
    r"|First, reason in your scratchpad\. Then, generate the ",
    re.DOTALL,
)
_ASKS_ASIDE = re.compile(r"\[SUGGESTION MODE|<system-reminder>\s*This is a side question")
_SUMMARY = re.compile(
    r"This session is being continued from a previous conversation"
    r"|Another language model started to solve this problem|<state_snapshot>"
)
_OWN_TEXT = re.compile(r"<(environment_context|turn_aborted|local-command-(stdout|stderr|caveat)|command-name)>")


def conversation(headers: Mapping[str, str]) -> str | None:
    return next(filter(None, map(headers.get, CONVERSATION_HEADERS)), None)


def _texts(reading: Reading) -> list[str]:
    """Never a tool's text, which could otherwise move a turn out of its window."""
    return [block.text.lstrip() for block in reading.blocks if block.kind == "text" and block.trust == "user"]


def kind_of(headers: Mapping[str, str], path: str, last: Reading, has_tools: bool) -> Kind:
    """`last` is the request's last message, other than system messages."""
    ending = "".join(_texts(last)[-1:])
    if path.endswith("/compact") or _CODEX_COMPACTS.search(headers.get("x-codex-turn-metadata", "")):
        return "compaction"
    if _ASKS_FOR_SUMMARY.match(ending):
        return "compaction"
    is_aside = not has_tools or "x-claude-code-agent-id" in headers or _ASKS_ASIDE.match(ending)
    return "side" if _CLAUDE_CODE in headers and is_aside else "conversation"


def is_summary(reading: Reading) -> bool:
    """Whether a client wrote a message to stand for the history that it compacted."""
    return any(map(_SUMMARY.match, _texts(reading)))


def is_own_text(reading: Reading) -> bool:
    """Whether a message in the user's role is all the program's own. A summary carries the user's rules, so is not."""
    texts = _texts(reading)
    own = (_OWN_TEXT.match(text) or _ASKS_FOR_SUMMARY.match(text) for text in texts)
    return len(texts) == len(reading.blocks) > 0 and all(own)
