"""How a framework's own messages go into a window and come back, with their text stored once.

A window holds what the model reads, as a message of a provider's format. The rest of the framework's message
is an attachment, with a hole wherever it would repeat a text, a file or some JSON.
"""

import json
import math
from abc import ABC, abstractmethod
from base64 import b64decode
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic_core import to_jsonable_python

from provenance_es.formats.v2.bound import CARRIERS
from provenance_es.formats.v2.marks import MARK, unmarked
from provenance_es.jsontext import Message, canonical
from provenance_es.record.signing import b64

N = TypeVar("N")
Path = list[str | int]
# A shorter text gets no hole, which would take as much room as the text.
_SHORTEST = 24


class Codec(ABC, Generic[N]):
    """`N` is the framework's type for what becomes one message of a window."""

    name: ClassVar[str]
    format: str = "openai-chat"

    @abstractmethod
    def message(self, native: N) -> Message:
        """What the model reads of a framework's message, in the window's format."""

    def dump(self, native: N) -> Any:
        """The whole of it, as dicts and lists, or None if `message` leaves nothing out."""
        return None

    def load(self, dumped: Any) -> N:
        """Undoes `dump`."""
        return cast(N, dumped)

    @abstractmethod
    def build(self, message: Message, like: N | None) -> N:
        """The framework's type for a message that the window wrote, or changed from the original `like`."""

    def digest(self, message: Message) -> int:
        """Two messages with one digest are the same message. It is never stored."""
        return hash(_hashable(_comparable(message)))

    def attachment(self, native: N, message: Message) -> dict[str, Any]:
        dumped = self.dump(native)
        if dumped is None:
            return {"framework": self.name}
        holes: list[Any] = []
        texts = {text: place for place, text in enumerate(_texts(message))}
        encoded = [(value, text) for text in texts if text[0] in "[{" and (value := _decoded(text))]

        def hollow(value: Any, path: Path) -> Any:
            kind, text = "text", value
            if isinstance(value, bytes):
                kind, text = "bytes", b64(value)
            elif encoded and path and isinstance(value, dict | list):
                kind, text = "json", next((text for same, text in encoded if same == value), None)
            if isinstance(text, str) and (text in texts or kind == "bytes"):
                holes.append([path, kind, texts.get(text, text)])
                return None
            if isinstance(value, dict):
                return {str(key): hollow(child, [*path, str(key)]) for key, child in value.items()}
            if isinstance(value, list | tuple):
                return [hollow(child, [*path, place]) for place, child in enumerate(value)]
            return plain(value)

        return {"framework": self.name, "native": hollow(dumped, []), "holes": holes}

    def restore(self, message: Message, attachment: Any) -> N:
        """Fills the holes in place, so give it copies. A message appended straight to the window has no attachment."""
        if not self.wrote(attachment) or "native" not in attachment:
            return self.build(message, None)
        texts = _texts(message)
        for (*steps, last), kind, source in attachment["holes"]:
            holder, text = attachment["native"], source if isinstance(source, str) else texts[source]
            for step in steps:
                holder = holder[step]
            holder[last] = b64decode(text) if kind == "bytes" else json.loads(text) if kind == "json" else text
        return self.load(attachment["native"])

    def owns(self, traits: int, attachment: Any) -> bool:
        """Whether a stored message is the framework's, so that a history which lacks it has withdrawn it."""
        return self.wrote(attachment)

    def wrote(self, attachment: Any) -> bool:
        return isinstance(attachment, dict) and attachment.get("framework") == self.name


def _hashable(value: Any) -> Any:
    """Equal for values that are the same JSON. A string remembers its hash, so an old text is not read again."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return frozenset(
            [(key if isinstance(key, str) else canonical(key), _hashable(child)) for key, child in value.items()]
        )
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else (None, canonical(value))


def _comparable(message: Message) -> Message:
    """Without what changes from one request to the next and is no edit: cache marks, and one text as a list.

    Thinking in a field of its own does not count either, since some frameworks lose it when they save a message.
    """
    content = message.get("content")
    if type(content) is not list and message.keys().isdisjoint((MARK, "tool_calls", *CARRIERS)):
        return message
    same = {key: value for key, value in message.items() if key != MARK and key not in CARRIERS}
    if type(content) is list:
        parts = [_comparable(part) if isinstance(part, dict) else part for part in content if not _is_mark(part)]
        alone = parts[0] if len(parts) == 1 and isinstance(parts[0], dict) else {}
        same["content"] = alone["text"] if alone.keys() == {"type", "text"} else parts
    if "tool_calls" in same:
        same["tool_calls"] = unmarked(same["tool_calls"])
    return same


def _is_mark(part: Any) -> bool:
    """Bedrock's cache mark is a part of its own, also inside LangChain's wrapping, and so is Pydantic AI's."""
    if not isinstance(part, dict):
        return False
    return "cachePoint" in part or "cachePoint" in (part.get("langchain") or ()) or part.get("type") == "cache-point"


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for child in (value.values() if isinstance(value, dict) else value) for text in _texts(child)]
    return [value] if isinstance(value, str) and len(value) >= _SHORTEST else []


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def plain(value: Any) -> Any:
    """As JSON: bytes in base64, and what has no JSON form as its `repr`."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [plain(child) for child in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if isinstance(value, bytes):
        return b64(value)
    return plain(to_jsonable_python(value, bytes_mode="base64", fallback=repr))


_arguments_text = json.JSONEncoder(ensure_ascii=False, default=plain).encode


def tool_call(call: str | None, name: str | None, arguments: Any) -> Message:
    text = arguments if isinstance(arguments, str) else _arguments_text(arguments or {})
    return {"type": "function", "id": call or "", "function": {"name": name or "", "arguments": text}}
