"""A provider on loopback that speaks four APIs, streams in small pieces, and refuses what the real ones refuse."""

import asyncio
import json
import socket
import threading
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from aiohttp import web

from tests.support.checker import check_cache_marks, check_request

PATHS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/mock:generateContent",
}


@dataclass
class Say:
    """A reply, with a `call` as a name and arguments. A stream stops after its first text until `gate` is set, or
    with `breaks` for good."""

    text: str = ""
    call: tuple[str, dict] | None = None
    gate: threading.Event | None = None
    breaks: bool = False


@dataclass
class Fail:
    status: int
    body: Any
    headers: dict = field(default_factory=dict)


@dataclass
class Seen:
    """A request as it arrived."""

    form: str | None
    url: str
    headers: Any
    data: bytes

    @property
    def body(self):
        return json.loads(self.data)

    @property
    def messages(self):
        return next(self.body[key] for key in ("messages", "input", "contents") if key in self.body)


def _pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _chat(say, n):
    head, usage = {"id": f"r{n}", "model": "mock-1", "created": 1}, {"completion_tokens": 5}
    message = {"role": "assistant", "content": say.text or None, "refusal": None, "annotations": []}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(say.text))]
    if say.call:
        call, arguments = {"id": f"call_{n}", "type": "function"}, json.dumps(say.call[1])
        message["tool_calls"] = [{**call, "function": {"name": say.call[0], "arguments": arguments}}]
        deltas.append({"tool_calls": [{**call, "index": 0, "function": {"name": say.call[0], "arguments": ""}}]})
        deltas += ({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in _pieces(arguments))
    ending = {"index": 0, "finish_reason": "tool_calls" if say.call else "stop"}
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {**ending, "delta": {}}]
    events = [{**head, "object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
    events.append({**head, "object": "chat.completion.chunk", "choices": [], "usage": usage})
    return {**head, "object": "chat.completion", "choices": [{**ending, "message": message}], "usage": usage}, events


def _responses(say, n):
    head = {"id": f"r{n}", "model": "mock-1", "object": "response", "created_at": 1, "output": []}
    output, events = [], [{"type": "response.created", "response": {**head, "status": "in_progress"}}]

    def add(item, empty, steps):
        place = {"output_index": len(output)}
        events.append({"type": "response.output_item.added", **place, "item": {**item, **empty}})
        events.extend({**place, "item_id": item["id"], **step} for step in steps)
        events.append({"type": "response.output_item.done", **place, "item": item})
        output.append(item)

    add({"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"sealed{n}"}, {}, [])
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        steps = [{"type": "response.content_part.added", "content_index": 0, "part": {**part, "text": ""}}]
        steps += ({"type": "response.output_text.delta", "content_index": 0, "delta": p} for p in _pieces(say.text))
        item = {"type": "message", "id": f"msg_{n}", "role": "assistant", "status": "completed", "content": [part]}
        add(item, {"content": [], "status": "in_progress"}, steps)
    if say.call:
        item = {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}", "name": say.call[0]}
        arguments = json.dumps(say.call[1])
        steps = [{"type": "response.function_call_arguments.delta", "delta": piece} for piece in _pieces(arguments)]
        add({**item, "arguments": arguments, "status": "completed"}, {"arguments": ""}, steps)
    usage = {"input_tokens": 0, "output_tokens": 5, "total_tokens": 500}
    whole = {**head, "status": "completed", "output": output, "usage": usage}
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _anthropic(say, n):
    head = {"id": f"r{n}", "model": "mock-1", "type": "message", "role": "assistant", "content": []}
    usage = {"input_tokens": 0, "output_tokens": 5}
    content, events = [], [{"type": "message_start", "message": {**head, "usage": usage}}, {"type": "ping"}]

    def add(block, empty, deltas):
        place = {"index": len(content)}
        events.append({"type": "content_block_start", **place, "content_block": {**block, **empty}})
        events.extend({"type": "content_block_delta", **place, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", **place})
        content.append(block)

    if say.text:
        add(
            {"type": "text", "text": say.text},
            {"text": ""},
            [{"type": "text_delta", "text": p} for p in _pieces(say.text)],
        )
    if say.call:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(json.dumps(say.call[1]))]
        add({"type": "tool_use", "id": f"call_{n}", "name": say.call[0], "input": say.call[1]}, {"input": {}}, deltas)
    stop = {"stop_reason": "tool_use" if say.call else "end_turn"}
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}, {"type": "message_stop"}]
    return {**head, **stop, "content": content, "usage": usage}, events


def _gemini(say, n):
    def response(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        usage = {"candidatesTokenCount": 5}
        return {"responseId": f"r{n}", "modelVersion": "mock-1", "usageMetadata": usage, "candidates": [candidate]}

    calls = (
        [{"functionCall": {"name": say.call[0], "args": say.call[1]}, "thoughtSignature": "c2ln"}] if say.call else []
    )
    *first, last = [{"text": piece} for piece in _pieces(say.text)] + calls
    events = [*(response([part]) for part in first), response([last], finishReason="STOP")]
    return response([{"text": say.text}] * bool(say.text) + calls, finishReason="STOP"), events


REPLIES = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}


class StreamingProvider:
    """It answers from `script`, and then by `otherwise`. `dropped` counts the streams whose reader went away."""

    def __init__(self):
        self.script, self.seen, self.dropped, self._numbers = deque(), [], 0, count(1)
        self.otherwise = lambda seen: Say(f"This is answer number {len(self.seen)}.")

    async def handle(self, request):
        path = request.path.replace("streamG", "g").removesuffix("/compact")
        path = PATHS["anthropic"] if path.endswith("awPredict") and "count-tokens" not in path else path
        form = next((form for form, known in PATHS.items() if path.endswith(known.rpartition("/")[2])), None)
        self.seen.append(seen := Seen(form, request.path_qs, request.headers, await request.read()))
        if form is None:
            return web.json_response({"path": request.path})
        try:
            if not isinstance(seen.messages, str):
                check_request(form, seen.messages)
            if form == "anthropic":
                check_cache_marks(seen.body)
        except AssertionError as error:
            return web.json_response({"error": {"message": f"the mock refuses this: {error}"}}, status=400)
        say = self.script.popleft() if self.script else self.otherwise(seen)
        if isinstance(say, Fail):
            return web.json_response(say.body, status=say.status, headers=say.headers)
        whole, events = REPLIES[form](say, next(self._numbers))
        try:
            if seen.body.get("stream") or "alt=sse" in seen.url:
                return await self._stream(request, form, say, events)
            await self._wait(say)
        except asyncio.CancelledError:
            self.dropped += 1
            raise
        return web.json_response(
            events if "streamG" in request.path else whole, headers={"x-request-id": whole.get("id", "")}
        )

    async def _wait(self, say):
        while say.gate and not say.gate.is_set():
            await asyncio.sleep(0.05)

    async def _stream(self, request, form, say, events):
        response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        end = "\r\n" if form == "gemini" else "\n"
        for event in events:
            name, data = f"event: {event['type']}{end}" if "type" in event else "", json.dumps(event)
            await response.write(f"{name}data: {data}{end}{end}".encode())
            if json.dumps(say.text[:7]) in data:
                if say.breaks:
                    request.transport.close()
                    return response
                await self._wait(say)
        await response.write_eof(b"data: [DONE]\n\n" if form == "openai-chat" else b"")
        return response


@contextmanager
def providing(tls=None):
    provider, loop, listening = StreamingProvider(), asyncio.new_event_loop(), socket.create_server(("127.0.0.1", 0))
    app = web.Application(client_max_size=2**27)
    app.router.add_route("*", "/{path:.*}", provider.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listening, backlog=1024, ssl_context=tls).start())
    provider.url = f"{'https' if tls else 'http'}://127.0.0.1:{listening.getsockname()[1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield provider
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
