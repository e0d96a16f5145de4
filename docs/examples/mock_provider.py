"""Stands in for a model provider, on the loopback interface, so that the examples run offline.

Its model reads twenty files, one call at a time, and then says whether it can still see the user's rule.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

RULE = "The legacy auth path stays switched off."
TASK = f"Review the modules. {RULE}"


def read_file(path: str) -> str:
    """Reads a file."""
    return "\n".join(f"{path}:{line}: nothing of note" for line in range(30))


def step(number: int, request: str) -> tuple[str, str]:
    """The arguments of the next call, or else the answer."""
    if number < 20:
        return json.dumps({"path": f"module_{number}.py"}), ""
    return "", f"I read 20 files, and the rule is {'still' if RULE in request else 'no longer'} in front of me."


def reply(path: str, call: str, arguments: str, answer: str) -> dict:
    common = {"id": call, "model": "mock"}
    if "/messages" in path:
        use = {"type": "tool_use", "id": call, "name": "read_file", "input": json.loads(arguments or "{}")}
        content = [{"type": "text", "text": answer} if answer else use]
        usage = {"input_tokens": 0, "output_tokens": 0}
        return {**common, "type": "message", "role": "assistant", "content": content, "usage": usage}
    calls = [{"id": call, "type": "function", "function": {"name": "read_file", "arguments": arguments}}]
    message = {"role": "assistant", **({"content": answer} if answer else {"tool_calls": calls})}
    choice = {"index": 0, "finish_reason": "stop" if answer else "tool_calls", "message": message}
    return {**common, "object": "chat.completion", "created": 1, "choices": [choice]}


def serve() -> str:
    """Starts the server, which ends with the program, and returns its address."""
    numbers = count()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            number, request = next(numbers), self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply(self.path, f"call_{number}", *step(number, request))).encode())

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
