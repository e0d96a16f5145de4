"""What a provider binds to all that comes before it, and so refuses or misreads after an edit.

That is Claude's signed thinking, in whichever field a gateway or a framework carries it, and citations, which name a
document by its place in the request. Both are read as `thinking` blocks, which leave a message at the first edit.
"""

from typing import Any

from provenance_es.formats.base import CITATIONS, Block
from provenance_es.jsontext import Message, dumps

# In characters, the part of a signature that holds no reasoning.
_ENVELOPE = 200
# The fields of a chat message in which LiteLLM and OpenRouter carry thinking.
CARRIERS = ("thinking_blocks", "reasoning_details")
_EXTRAS = "provider_specific_fields"


def _text(holder: Any, *keys: str) -> str:
    found = (holder.get(key) for key in keys) if isinstance(holder, dict) else ()
    return next((value for value in found if isinstance(value, str)), "")


def signed(text: str, signature: str) -> Block:
    """A signature holds the whole reasoning, at 1.8 characters for one. The text may be a summary of it, or empty."""
    hidden = max(0, (len(signature) - _ENVELOPE) * 5 // 9 - len(text))
    return Block("thinking", "assistant", text, cost=hidden * 2 // 7)


def thought(part: Any) -> Block | None:
    """The signed thinking that a part of a message is, if it is any."""
    kind = part.get("type") if isinstance(part, dict) else None
    if kind == "thinking" and isinstance(part.get("thinking"), str):
        return signed(part["thinking"], _text(part, "signature"))
    if kind == "redacted_thinking" and isinstance(part.get("data"), str):
        return signed("", part["data"])
    if kind == "non_standard":
        return thought(part.get("value"))
    if kind == "reasoning_content" and (signature := _text(part.get(kind), "signature", "redacted_content")):
        return signed(_text(part[kind], "text"), signature)
    if kind in ("reasoning.text", "reasoning.encrypted"):
        # Gemini's and OpenAI's are not bound to what precedes them, and their calls are refused without.
        signature, maker = _text(part, "signature", "data"), _text(part, "format")
        if maker.startswith("anthropic") or (signature and kind == "reasoning.text" and maker in ("", "unknown")):
            return signed(_text(part, "text"), signature)
    return None


def _cites(part: Message) -> bool:
    return part["type"] == "text" and bool(part.get(CITATIONS))


def citations(parts: Any) -> list[Block]:
    """They are not billed."""
    has_any = isinstance(parts, list) and any(map(_cites, parts))
    return [Block("thinking", "assistant", key=CITATIONS)] if has_any else []


def carried(message: Message) -> list[Block]:
    """The thinking in the fields beside a chat message's content. LiteLLM's copy of it is not counted twice."""
    for holder in (message, message.get(_EXTRAS)):
        lists = [holder[key] for key in CARRIERS if isinstance(holder, dict) and isinstance(holder.get(key), list)]
        if parts := [part for each in lists for part in each]:
            return [thought(part) or Block("opaque", "assistant", cost=len(dumps(part)) // 7) for part in parts]
    return []


def _without_carriers(holder: Message) -> Message:
    bare = dict(holder)
    for key in CARRIERS:
        if isinstance(parts := holder.get(key), list) and any(map(thought, parts)):
            bare[key] = [part for part in parts if not thought(part)]
            if not bare[key]:
                del bare[key]
    return bare


def unbound(message: Message) -> list[Message]:
    """A message without what is bound to its place. One that held nothing else goes with it."""
    if message.get("role") != "assistant":
        return [message]
    bare = _without_carriers(message)
    if isinstance(bare.get(_EXTRAS), dict):
        bare[_EXTRAS] = _without_carriers(bare[_EXTRAS])
    if isinstance(parts := message.get("content"), list) and parts:
        rest = [part for part in parts if not thought(part)]
        bare["content"] = [without(part, CITATIONS) if _cites(part) else part for part in rest] or ""
    if bare == message:
        return [message]
    return [bare] if bare.get("content") or bare.get("tool_calls") or bare.get("refusal") else []


def without(holder: Message, *keys: str) -> Message:
    return {key: value for key, value in holder.items() if key not in keys}
