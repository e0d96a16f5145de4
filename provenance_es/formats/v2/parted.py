"""What Converse and Gemini share: a message is a role and a list of parts, which have no type and may hold bytes."""

import json
import re
from abc import abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, ClassVar

from provenance_es.domain.events import Role
from provenance_es.errors import InvalidMessageError
from provenance_es.formats.base import EMPTY, OPENING, Block, Format, Pairing, Reading, SoFar
from provenance_es.formats.v2.media import of_file
from provenance_es.jsontext import Message, clone

# Raw bytes are stored as an object with this one key, and are handed back as bytes. Text is handed back as text.
_RAW = "base64"
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?")
# Where bytes may stand: each key leads to more keys, or with None to the bytes. Lists are looked through.
Paths = dict[str, Any]


class Parted(Format):
    # What the model's role is called, and the role that each name reads as.
    model: ClassVar[str]
    roles: ClassVar[dict[str, Role]]
    blobs: ClassVar[Paths]

    @abstractmethod
    def pair(self, said: list[Message], results: list[Message], pairing: Pairing) -> list[list[Message]]:
        """The model's parts and the results, with one result for each call and one call for each result."""

    def read(self, message: Message) -> Reading:
        named, parts = message.get("role"), message.get(self.content_key)
        if not isinstance(parts, list):
            raise InvalidMessageError(f"a message needs {self.content_key!r}, as a list such as [{{'text': ...}}]")
        if not isinstance(named, str | None) or (named or "") not in self.roles:
            raise InvalidMessageError(f"'role' must be user or {self.model}. Give a system prompt as system=")
        role = self.roles[named or ""]
        blocks = self.content(message, self.content_key, role)
        only_results = role == "user" and blocks and all(block.trust == "tool" for block in blocks)
        return Reading("tool" if only_results else role, blocks)

    def accept(self, given: Any) -> list[tuple[bytes, Message, Reading]]:
        accepted = super().accept(_stored(given, self.blobs))
        for holder, key in (place for _, message, _ in accepted for place in _places(message, self.blobs)):
            if isinstance(holder[key], dict) and not _BASE64.fullmatch(base64_of(holder[key])):
                raise InvalidMessageError(f"{key!r} must be bytes or base64 text")
        return accepted

    def stored(self, message: Message) -> Message:
        """A message with its raw bytes as they are stored. `hand_back` undoes this."""
        return dict(_stored(message, self.blobs))

    def hand_back(self, message: Message) -> Message:
        message = clone(message) if any(_places(message, self.blobs)) else message
        for holder, key in _places(message, self.blobs):
            if isinstance(holder[key], dict):
                holder[key] = b64decode(base64_of(holder[key]))
        return message

    def say(self, role: Role, text: str) -> Message:
        return {"role": self.model if role == "assistant" else "user", self.content_key: [self.text_part(text)]}

    def text_part(self, text: str) -> Message:
        return {"text": text}

    def joins(self, segment: SoFar, reading: Reading) -> bool:
        goes_on = reading.role == segment.last_role == "assistant"
        return bool(goes_on or reading.ids("result")) and "call" in segment.first_kinds

    def repair(self, messages: list[Message], pairing: Pairing, opens: bool) -> list[Message]:
        """One message of the model's, then one that starts with all the results."""
        reply = [message for message in messages if message.get("role") == self.model]
        answers = messages[len(reply) :]
        parts = self._parts(answers)
        said, results = self.pair(self._parts(reply), list(filter(self.is_result, parts)), pairing)
        rest = [part for part in parts if not self.is_result(part)]
        repaired = [self.say("user", OPENING)] if opens and (reply or said) else []
        for given, role, content in ((reply, self.model, said), (answers, "user", results + rest)):
            if given or content:
                repaired.append(self.holding(given[0] if given else {"role": role}, content))
        return repaired

    def holding(self, message: Message, parts: list[Message]) -> Message:
        return {**message, self.content_key: parts or [self.text_part(EMPTY)]}

    def _parts(self, messages: list[Message]) -> list[Message]:
        return [part for message in messages for part in message[self.content_key] if not self.is_blank(part)]

    def is_blank(self, part: Message) -> bool:
        return isinstance(part.get("text"), str) and not part["text"].strip(" \t\r\n")


def require_speaker(expected: Role, trust: Role, what: str) -> None:
    if trust != expected:
        raise InvalidMessageError(f"{what} belongs in a message of the {expected}")


def base64_of(blob: Any) -> str:
    """Bytes as base64, whether they are raw, stored or given as text."""
    if isinstance(blob, bytes):
        return b64encode(blob).decode()
    if isinstance(blob, dict) and list(blob) == [_RAW] and isinstance(blob[_RAW], str):
        return str(blob[_RAW])
    if not isinstance(blob, str | None):
        raise InvalidMessageError(f"expected bytes or base64 text, not {type(blob).__name__}")
    return blob or ""


def wire_text(value: Any) -> str:
    """JSON with any raw bytes as base64, which is how they travel."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=base64_of)


def media(kind: str, blob: Any, holder: Message, trust: Role, call: str) -> Block:
    """`kind` is a media type, or the first part of one."""
    return of_file(kind, base64_of(blob), holder, trust, call)


def _stored(value: Any, paths: Paths | None) -> Any:
    """A copy in which raw bytes are JSON. Only what lies on the paths is copied."""
    if paths is None:
        return {_RAW: b64encode(value).decode()} if isinstance(value, bytes | bytearray) else value
    if isinstance(value, list | tuple):
        return [_stored(each, paths) if isinstance(each, dict) else each for each in value]
    if isinstance(value, dict):
        return {key: _stored(child, paths[key]) if key in paths else child for key, child in value.items()}
    return value


def _places(value: Any, paths: Paths) -> Iterator[tuple[Message, str]]:
    for each in value if isinstance(value, list) else (value,):
        for key in each if isinstance(each, dict) else ():
            if key in paths:
                yield from [(each, key)] if paths[key] is None else _places(each[key], paths[key])
