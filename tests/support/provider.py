"""A model provider on the loopback interface. It refuses, with status 400, what the real ones refuse."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.checker import check_request

_FORMATS = {"/v1/chat/completions": "openai-chat", "/v1/responses": "openai-responses", "/v1/messages": "anthropic"}


def _signature(messages):
    """Signed thinking is bound to all that came before it."""
    blocks = [
        (message["role"], block.get("text") or block.get("id") or block.get("tool_use_id") or block["type"])
        for message in messages
        for block in ([{"text": message["content"]}] if isinstance(message["content"], str) else message["content"])
    ]
    return "mock-" + hashlib.sha256(json.dumps(blocks).encode()).hexdigest()


def _check_thinking(messages):
    for place, message in enumerate(messages):
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block.get("signature", "").startswith("mock-"):
                assert block["signature"] == _signature(messages[:place]), "thinking follows an edit"


class Provider(HTTPServer):
    """`replies` holds lists of messages to answer with, and `requests` the bodies that were accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.replies, self.requests = f"http://127.0.0.1:{self.server_port}", [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, form, body):
        messages = body.get("messages") or body.get("input")
        check_request(form, messages)
        if form == "anthropic":
            _check_thinking(messages)
        self.requests.append(body)
        reply, common = self.replies.pop(0), {"id": f"r{len(self.requests)}", "model": body["model"]}
        if form == "openai-responses":
            options = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "completed"}
            return {**common, "object": "response", "created_at": 1, "output": reply, **options}
        if form == "openai-chat":
            choice = {"index": 0, "finish_reason": "stop", "message": {"refusal": None, **reply[0]}}
            return {**common, "object": "chat.completion", "created": 1, "choices": [choice]}
        content = reply[0]["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        blocks = [{**b, "signature": _signature(messages)} if b.get("signature") == "sign" else b for b in blocks]
        rest = {"stop_reason": "end_turn", "usage": {"input_tokens": 1, "output_tokens": 1}}
        return {**common, "type": "message", "role": "assistant", "content": blocks, **rest}


def _events(form, answer):
    if form == "openai-responses":
        return [{"type": f"response.{verb}", "response": answer} for verb in ("created", "completed")]
    if form == "openai-chat":
        (choice,) = answer["choices"]
        calls = [{**call, "index": place} for place, call in enumerate(choice["message"].get("tool_calls", ()))]
        delta = {"index": 0, "finish_reason": "stop", "delta": {**choice["message"], "tool_calls": calls or None}}
        return [{**answer, "object": "chat.completion.chunk", "choices": [delta]}]
    events = [{"type": "message_start", "message": {**answer, "content": []}}]
    for index, block in enumerate(answer["content"]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_stop"}]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = _FORMATS[self.path.partition("?")[0]]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, answer = 200, self.server.answer(form, body)
        except AssertionError as error:
            status, answer = 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        kind, text = "application/json", json.dumps(answer)
        if status == 200 and body.get("stream"):
            lines = (f"event: {each.get('type', '')}\ndata: {json.dumps(each)}\n\n" for each in _events(form, answer))
            kind, text = "text/event-stream", "".join(lines)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
