"""Each provider's HTTP API: where a request holds its conversation, and how an error and a stream's end look."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

from provenance_es import jsontext
from provenance_es.calls.reply import found
from provenance_es.calls.streams import Stream
from provenance_es.errors import InputError
from provenance_es.gateway.refusals import RefusalError
from provenance_es.integrations.reconciler import refuse_server_history
from provenance_es.jsontext import Message

# Claude Code opens its system prompt with this line, which changes with each request and is for the provider's billing.
_BILLING = "x-anthropic-billing-header:"


class Parts(NamedTuple):
    """A request as a window takes it. `settings` is all the rest."""

    messages: list[Any]
    system: Any
    tools: Any
    settings: dict[str, Any]


class Dialect:
    format: str
    path: re.Pattern[str]
    messages_key = "messages"

    def parts(self, body: Message, path: str) -> Parts:
        raise NotImplementedError

    def request(self, body: Message, messages: list[Message], system: Any) -> Message:
        """A request with a view in place of its own messages and system prompt."""
        raise NotImplementedError

    def is_last(self, data: bytes) -> bool:
        """Whether a client may take an event for the end of the stream."""
        return False

    def error(self, refusal: RefusalError) -> Message:
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}

    def error_event(self, refusal: RefusalError) -> bytes:
        return b"data: %b\n\n" % jsontext.encode(self.error(refusal))

    def _messages(self, messages: Any) -> list[Any]:
        if not isinstance(messages, list) or not messages:
            raise InputError(f"the request needs {self.messages_key!r}: a list of at least one message")
        return messages


class Chat(Dialect):
    format, path = "openai-chat", re.compile(r"/chat/completions$")

    def parts(self, body: Message, path: str) -> Parts:
        """Programs reword an opening system message at every call. As a message, that would edit all that follows."""
        refuse_server_history(body)
        messages, prompt = self._messages(body.get("messages")), self._prompt(body)
        return Parts(messages[bool(prompt) :], prompt.get("content"), body.get("tools"), body)

    def request(self, body: Message, messages: list[Message], system: Any) -> Message:
        prompt = {"role": "system", **self._prompt(body), "content": system}
        return {**body, "messages": [prompt, *messages] if system else messages}

    def _prompt(self, body: Message) -> Message:
        first = body["messages"][0] if len(body["messages"]) > 1 else None
        is_prompt = found(first, "role") in ("system", "developer") and found(first, "content")
        return first if is_prompt and isinstance(first, dict) and first.keys() == {"role", "content"} else {}

    def is_last(self, data: bytes) -> bool:
        return data == b"[DONE]"


class Responses(Dialect):
    format, path, messages_key = "openai-responses", re.compile(r"/responses(/compact)?$"), "input"
    _LAST = re.compile(rb'"type": ?"response\.(completed|incomplete|failed)"')

    def parts(self, body: Message, path: str) -> Parts:
        refuse_server_history(body)
        if body.get("background"):
            raise InputError("a background response is fetched later, so it cannot be recorded: leave it unset")
        given = body.get("input")
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else self._messages(given)
        return Parts(messages, body.get("instructions"), body.get("tools"), body)

    def request(self, body: Message, messages: list[Message], system: Any) -> Message:
        """An item is sent with its id only if the client sent that id, since the provider may not have stored it."""
        given = body["input"]
        if isinstance(given, list):
            ids = {item.get("id") for item in given if isinstance(item.get("id"), str)}
            messages = [
                {key: value for key, value in item.items() if key != "id"}
                if isinstance(item.get("id"), str) and item["id"] not in ids
                else item
                for item in messages
            ]
        is_same = messages == [{"role": "user", "content": given}]
        return {**body, "input": given if is_same else messages, **({"instructions": system} if system else {})}

    def is_last(self, data: bytes) -> bool:
        return bool(self._LAST.search(data))

    def error_event(self, refusal: RefusalError) -> bytes:
        error = self.error(refusal)
        return b"event: error\ndata: %b\n\n" % jsontext.encode({**error["error"], **error, "type": "error"})


class Anthropic(Dialect):
    format = "anthropic"
    path = re.compile(r"(^|/v1)/messages$|/anthropic/models/(?P<model>(?!count-tokens)[^/]+):(streamR|r)awPredict$")
    _LAST = re.compile(rb'"type": ?"message_stop"')
    _KINDS: Mapping[int, str] = {
        401: "authentication_error",
        403: "permission_error",
        404: "not_found_error",
        413: "request_too_large",
        429: "rate_limit_error",
    }

    def parts(self, body: Message, path: str) -> Parts:
        billing, settings = self._billing(body), _with_model(self, body, path)
        system = body["system"][1:] if billing else body.get("system")
        settings = {**settings, "billing": billing[0]["text"]} if billing else settings
        return Parts(self._messages(body.get("messages")), system, body.get("tools"), settings)

    def request(self, body: Message, messages: list[Message], system: Any) -> Message:
        if billing := self._billing(body):
            system = billing + ([{"type": "text", "text": system}] if isinstance(system, str) else system or [])
        return {**body, "messages": messages, **({"system": system} if system else {})}

    def _billing(self, body: Message) -> list[Message]:
        """Claude Code's billing block. In the prompt it would make each turn an edit, which drops signed thinking."""
        text = found(body, "system.0.text") if isinstance(body.get("system"), list) else None
        return body["system"][:1] if isinstance(text, str) and text.startswith(_BILLING) and "\n" not in text else []

    def is_last(self, data: bytes) -> bool:
        return bool(self._LAST.search(data))

    def error(self, refusal: RefusalError) -> Message:
        kind = self._KINDS.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    def error_event(self, refusal: RefusalError) -> bytes:
        return b"event: error\n" + super().error_event(refusal)


class Gemini(Dialect):
    format, messages_key = "gemini", "contents"
    path = re.compile(r"/(?P<model>[^/]+):(streamG|g)enerateContent$")
    _KINDS: Mapping[int, str] = {
        401: "UNAUTHENTICATED",
        403: "PERMISSION_DENIED",
        404: "NOT_FOUND",
        429: "RESOURCE_EXHAUSTED",
        500: "INTERNAL",
        502: "UNAVAILABLE",
        503: "UNAVAILABLE",
        504: "DEADLINE_EXCEEDED",
    }

    def parts(self, body: Message, path: str) -> Parts:
        """The SDK's chat keeps each chunk of a reply as a message, and those are put together as the stream was."""
        if found(body, "cachedContent", "cached_content"):
            raise InputError("with cachedContent the provider holds text that cannot be recorded: leave it unset")
        given, messages = body.get("contents"), list[Any]()
        contents = self._messages([given] if isinstance(given, dict) else given)
        for is_reply, run in groupby(contents, lambda content: found(content, "role") == "model"):
            chunks = list(run)
            messages += self._joined(chunks) if is_reply and len(chunks) > 1 else chunks
        return Parts(messages, body.get(self._system_key(body)), body.get("tools"), _with_model(self, body, path))

    def _joined(self, chunks: list[Message]) -> list[Any]:
        stream = Stream(self.format)
        for content in chunks:
            stream.add({"candidates": [{"content": content}]})
        return [found(response, "candidates.0.content") for response in stream.reply().messages] or chunks

    def request(self, body: Message, messages: list[Message], system: Any) -> Message:
        system = {"parts": [{"text": system}]} if system and isinstance(system, str) else system
        return {**body, "contents": messages, **({self._system_key(body): system} if system else {})}

    def _system_key(self, body: Message) -> str:
        return "system_instruction" if "system_instruction" in body else "systemInstruction"

    def error(self, refusal: RefusalError) -> Message:
        status = self._KINDS.get(refusal.status, "INVALID_ARGUMENT")
        return {"error": {"code": refusal.status, "message": str(refusal), "status": status}}


def _with_model(dialect: Dialect, body: Message, path: str) -> Message:
    """Google names the model in the path."""
    named = dialect.path.search(path)
    return {**body, "model": named["model"]} if named and named["model"] else body


CHAT, ANTHROPIC, GEMINI = Chat(), Anthropic(), Gemini()
_ALL = (CHAT, Responses(), ANTHROPIC, GEMINI)
# Calls that make no model answer a conversation. They pass through, and are not recorded.
_PASSING = {
    "GET": re.compile(r"/models(/[^/]+){0,2}$"),
    "POST": re.compile(
        r"/(messages/count_tokens|responses/input_tokens|embeddings|moderations|count-tokens:rawPredict)$"
        r"|:(countTokens|embedContent|batchEmbedContents)$"
    ),
}


def dialect_of(method: str, path: str) -> Dialect | None:
    return next((dialect for dialect in _ALL if dialect.path.search(path)), None) if method == "POST" else None


def prefix_of(path: str) -> str:
    """What precedes the endpoint in a recorded request's path."""
    return next(path[: match.start()] for dialect in _ALL if (match := dialect.path.search(path)))


def passes(method: str, path: str) -> bool:
    return method in _PASSING and bool(_PASSING[method].search(path))


def spoken_by(headers: Mapping[str, str], path: str) -> Dialect:
    """For the form of an error, where the path names no dialect."""
    if "anthropic-version" in headers or "x-api-key" in headers:
        return ANTHROPIC
    return GEMINI if "x-goog-api-key" in headers or path.startswith(("/v1beta", "/v1alpha")) else CHAT
