"""Reads a bare conversation, or a log of requests, and tells its format."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from provenance_es import jsontext
from provenance_es.calls.responses import READERS
from provenance_es.calls.settings import without_logins
from provenance_es.domain.events import Role
from provenance_es.errors import InputError, InvalidMessageError
from provenance_es.formats.base import Format
from provenance_es.importers.claims import of_response
from provenance_es.importers.session import Records, Session, Skipped
from provenance_es.jsontext import Message

_ANSWERS = ("output", "response", "choices", "candidates", "completion")
_KEYS = {
    "input": "openai-responses",
    "instructions": "openai-responses",
    "contents": "gemini",
    "toolConfig": "bedrock-converse",
}
_PROMPTS = ("system", "instructions", "systemInstruction", "system_instruction")
_PARTS = {
    "anthropic": ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use", "document"),
    "openai-chat": ("image_url", "file"),
    "openai-responses": ("input_text", "output_text", "input_image", "input_file"),
}


class Request(NamedTuple):
    """`items` are messages or whole responses, each with its place in the file. `body` is what stood around them."""

    place: str
    items: list[tuple[str, Any]]
    body: dict[str, Any]
    reply: Sequence[Any] = ()

    def answered(self) -> "Request":
        """With its reply as its last messages."""
        return Request(self.place, [*self.items, *((f"{self.place}the reply", each) for each in self.reply)], self.body)


class Conversation(NamedTuple):
    """A request that is valid in its format."""

    messages: list[Message]
    roles: list[Role]
    system: Any
    tools: Any


def requests_in(records: Records, skipped: Skipped) -> list[Request]:
    """Takes one JSON list, or JSON values in a row. They are all messages, or all requests."""
    if len(records) == 1 and isinstance(listed := records[0][1], list):
        noun = "request" if listed and _is_request(_unwrapped(listed[0])) else "message"
        records = [(f"{noun} {number}", value) for number, value in enumerate(listed)]
    if not records:
        raise InputError("it holds no message")
    if not _is_request(_unwrapped(records[0][1])):
        return [Request("", records, {})]
    found = []
    for place, value in records:
        request = request_of(f"{place}, " if len(records) > 1 else "", _unwrapped(value))
        fields = {**value, **request.body} if isinstance(value, dict) else {}
        replies = ((key, _reply(fields[key], key, "contents" in fields)) for key in _ANSWERS if fields.get(key))
        answer, reply = next(((key, reply) for key, reply in replies if all(map(_is_said, reply))), (None, []))
        used = (answer, "messages", "input", "contents", "tools", "toolConfig", "config", "request", "body", *_PROMPTS)
        skipped.update(f"field {key[:40]!r}" for key in fields if key not in used)
        found.append(request._replace(reply=[first_choice(each, skipped) for each in reply]))
    return found


def _reply(value: Any, key: str, gemini: bool) -> list[Any]:
    """What stands beside a request as its answer: text, a message, a whole response, or a list of items."""
    if isinstance(value, str):
        return [{"role": "model", "parts": [{"text": value}]} if gemini else {"role": "assistant", "content": value}]
    if key in ("choices", "candidates"):
        return [{key: value}]
    if isinstance(value, dict) and "role" not in value:
        value = next((value[name] for name in ("body", "message") if isinstance(value.get(name), dict)), value)
    return value if isinstance(value, list) else [value]


def first_choice(response: Any, skipped: Skipped) -> Any:
    """A model can be asked for several replies at once. A conversation has room for one, and the rest are counted."""
    for key in ("choices", "candidates"):
        if isinstance(response, dict) and isinstance(response.get(key), list):
            return {**response, key: first_of(response[key], skipped)}
    return response


def first_of(choices: list[Any], skipped: Skipped) -> list[Any]:
    skipped["further choice of a reply"] += len(choices[1:])
    return choices[:1]


def _is_said(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or any(_signs(value)))


def is_plain(value: Any) -> bool:
    """Whether a file's first value is a message, a response or a request, however faulty."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    return _is_said(value) or _is_request(_unwrapped(value))


def _unwrapped(value: Any) -> Any:
    """Proxies and batch files keep a request under a key, beside their own fields."""
    if isinstance(value, dict) and "role" not in value and not _is_request(value):
        return next((value[key] for key in ("request", "body") if isinstance(value.get(key), dict)), value)
    return value


def _is_request(value: Any) -> bool:
    if isinstance(value, dict):
        return "role" not in value and (
            "messages" in value or "contents" in value or ("input" in value and "type" not in value)
        )
    return isinstance(value, list)


def request_of(place: str, value: Any) -> Request:
    if not _is_request(value):
        raise InputError(
            f"{place}expected a request like the first: a list, or an object with 'messages', 'input' or 'contents'"
        )
    body = value if isinstance(value, dict) else {"messages": value}
    key, *others = (key for key in ("messages", "input", "contents") if key in body)
    if others:
        raise InputError(f"{place}a request has {key!r} or {others[0]!r}, and this has both")
    if body.get("previous_response_id"):
        raise InputError(f"{place}the request has 'previous_response_id', so it holds only part of what the model saw")
    if key == "contents" and isinstance(config := body.get("config"), dict):
        body = {**config, **body}
    if body.get("cachedContent") or body.get("cached_content"):
        raise InputError(f"{place}the request has cached content, so it holds only part of what the model saw")
    items = [{"role": "user", "content": body[key]}] if key == "input" and isinstance(body[key], str) else body[key]
    items = [items] if key == "contents" and isinstance(items, str | dict) else items
    if not isinstance(items, list) or not items:
        raise InputError(f"{place}{key!r} must be a list of at least one message")
    return Request(place, [(f"{place}message {number}", item) for number, item in enumerate(items)], body)


def detect(requests: Sequence[Request]) -> str | None:
    """The one format that has left its signs. Plain text leaves none, and means the same in every format."""
    found: dict[str, str] = {}
    for request in requests:
        for name, sign in _signs_around(request.body):
            found.setdefault(name, f"{request.place}{sign}")
        for place, item in request.items:
            for name, sign in _signs(item) if isinstance(item, dict) else ():
                found.setdefault(name, f"{place} has {sign}")
    if len(found) > 1:
        signs = " and ".join(f"{name} ({sign})" for name, sign in found.items())
        raise InputError(f"the format is ambiguous: it has signs of {signs}. Name it with --format")
    return next(iter(found), None)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _signs_around(body: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if system := body.get("system"):
        untyped = any("type" not in block for block in _objects(system))
        yield "bedrock-converse" if untyped else "anthropic", "the request has 'system'"
    for key, name in _KEYS.items():
        # Gemini has a `toolConfig` too, with no tools in it.
        if body.get(key) and (key != "toolConfig" or "contents" not in body):
            yield name, f"the request has {key!r}"
    for tool in _objects(body.get("tools")):
        for key, name in (("input_schema", "anthropic"), ("function", "openai-chat")):
            if key in tool:
                yield name, f"a tool has {key!r}"


def _signs(item: Message) -> Iterator[tuple[str, str]]:
    kind = item.get("type")
    for key in ("tool_calls", "function_call", "tool_call_id", "choices"):
        if item.get(key):
            yield "openai-chat", repr(key)
    if kind == "message":
        yield ("anthropic", "'usage'") if "usage" in item else ("openai-responses", "the type 'message'")
    elif kind == "reasoning" or str(kind).endswith("_call") or "call_id" in item or item.get("object") == "response":
        yield "openai-responses", "the shape of an item"
    yield from (("gemini", repr(key)) for key in ("parts", "candidates") if key in item)
    if isinstance(item.get("output"), dict) and "stopReason" in item:
        yield "bedrock-converse", "'stopReason'"
    for part in _objects(item.get("content")):
        if len(part) == 1 and "type" not in part:
            yield "bedrock-converse", "a block with no 'type'"
        yield from ((name, f"a {part['type']} part") for name, kinds in _PARTS.items() if part.get("type") in kinds)
        if part.get("type") == "image" and "source" in part:
            yield "anthropic", "an image with a 'source'"


def validated(request: Request, form: Format) -> Conversation:
    """Raises, with the place, whatever a window would raise for any part of the request."""
    messages, roles = list[Message](), list[Role]()
    for place, item in request.items:
        try:
            for _, message, reading in form.accept(item):
                roles.append(reading.role)
                messages.append(message)
        except InvalidMessageError as error:
            raise InvalidMessageError(f"{place} is not valid {form.name}: {error}") from None
    if not messages:
        raise InputError(f"{request.place}it holds no message")
    prompts = [key for key in _PROMPTS if request.body.get(key)]
    if len(prompts) > 1:
        raise InputError(f"{request.place}a request has {prompts[0]!r} or {prompts[1]!r}, and this has both")
    system = request.body[prompts[0]] if prompts else None
    tools = (
        request.body.get("tools") or (None if "contents" in request.body else request.body.get("toolConfig")) or None
    )
    for what, value, kinds in (("system prompt", system, form.system_types), ("tools", tools, form.tools_types)):
        try:
            if value is not None and not isinstance(value, kinds):
                raise InvalidMessageError(f"expected a list, not {type(value).__name__}")
            jsontext.encode(value).decode()
            if value is system:
                form.read_system(system)
            elif value:
                form.tool_list(value)
        except (InvalidMessageError, UnicodeError) as error:
            cause = "it holds a lone surrogate" if isinstance(error, UnicodeError) else error
            raise InvalidMessageError(f"{request.place}the {what} cannot be used: {cause}") from None
    return Conversation(messages, roles, system, without_logins(tools))


def session_of(request: Request, form: Format) -> Session:
    """A saved conversation, with a turn before each reply. A run of the model's messages or items is one reply."""
    given, session = validated(request.answered(), form), Session("", form.name)
    session.system, session.tools, session.plain = given.system, given.tools, True
    for _, item in request.answered().items:
        claims = of_response(whole) if isinstance(item, dict) and (whole := READERS[form.name](item)) else {}
        for _, message, reading in form.accept(item):
            place = f"message {len(session.said)}"
            (session.reply if reading.role == "assistant" else session.say)(message, place, **claims)
            claims = {}
    return session
