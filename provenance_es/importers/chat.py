"""Writes messages in `openai-chat`, for the sources whose shape is no provider's."""

from collections.abc import Iterable
from typing import Any

from provenance_es.jsontext import Message, dumps

_MEDIA = {"image": "image", "audio": "audio", "video": "file", "document": "file", "file": "file"}


def text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def words(value: Any) -> Message:
    return {"type": "text", "text": text(value)}


def other(part: Message, kind: str) -> Message:
    """Keeps a part as it came. `kind` says whether it is to be priced as an image, a sound or a file."""
    return {"type": next((name for sign, name in _MEDIA.items() if sign in kind), "other"), "part": part}


def content(parts: Iterable[Message]) -> str | list[Message]:
    found = list(parts)
    return found[0]["text"] if len(found) == 1 and found[0]["type"] == "text" else found or ""


def call(id: Any, name: Any, arguments: Any) -> Message:
    return {"id": text(id), "type": "function", "function": {"name": name, "arguments": text(arguments) or "{}"}}


def assistant(said: Any, calls: Iterable[Message] = (), reasoning: Any = None) -> Message:
    extras = {"tool_calls": list(calls), "reasoning_content": text(reasoning)}
    return {"role": "assistant", "content": said, **{key: value for key, value in extras.items() if value}}


def result(id: Any, said: Any, failed: bool = False) -> Message:
    """What a tool returned is text, or parts, or else any JSON."""
    parts = isinstance(said, list) and said and all(isinstance(part, dict) and _is_part(part) for part in said)
    message = {"role": "tool", "tool_call_id": text(id), "content": said if parts else text(said)}
    return {**message, "status": "error"} if failed else message


def _is_part(part: Message) -> bool:
    kind = part.get("type")
    return isinstance(part.get("text"), str) if kind == "text" else kind in ("image_url", "other", *_MEDIA.values())
