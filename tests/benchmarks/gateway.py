"""The latency that the gateway adds, beside LiteLLM's proxy, and its memory with 200 streams open.

    python -m venv /tmp/litellm && /tmp/litellm/bin/pip install 'litellm[proxy]'
    LITELLM=/tmp/litellm/bin/litellm python -m tests.benchmarks gateway

Each request goes to a mock provider three times, directly and through each proxy, in an order that rotates. The mock
does not parse a request, so the gateway gains nothing by sending it less. All of it runs in a network that has only
loopback, where the system allows that.
"""

import asyncio
import http.client
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import aiohttp

from tests.benchmarks.workload import table, turns
from tests.support.gateway import KEY, command, until
from tests.support.programs import offline
from tests.support.streaming_provider import REPLIES, Say, providing

BUDGET, ROUNDS, TURNS, STREAMS = 32_000, 120, 10, 200
ANSWER = "The parcel left the depot this morning, and should be with you by Thursday."
_LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
_WHOLE, _EVENTS = REPLIES["openai-chat"](Say(ANSWER), 1)


class _Mock(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        streams = len(body) < 100_000 and b'"stream"' in body
        head = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n" % (b"text/event-stream" if streams else b"application/json")
        if not streams:
            whole = json.dumps(_WHOLE).encode()
            self.wfile.write(head + b"Content-Length: %d\r\n\r\n%b" % (len(whole), whole))
            return
        lines = [f"data: {data}\n\n".encode() for data in (*map(json.dumps, _EVENTS), "[DONE]")]
        chunks = [b"%x\r\n%b\r\n" % (len(line), line) for line in (*lines, b"")]
        # As a model does, it takes its time after the first token.
        self.wfile.write(head + b"Transfer-Encoding: chunked\r\n\r\n" + b"".join(chunks[:2]))
        time.sleep(0.005)
        self.wfile.write(b"".join(chunks[2:]))

    def log_message(self, *_):
        pass


@contextmanager
def _litellm(program, upstream, folder):
    model = {"model": "openai/mock", "api_base": f"{upstream}/v1", "api_key": KEY}
    settings = {
        "model_list": [{"model_name": "mock", "litellm_params": model}],
        "general_settings": {"master_key": KEY},
    }
    (folder / "litellm.yaml").write_text(json.dumps({**settings, "litellm_settings": {"telemetry": False}}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"], "LITELLM_LOG": "ERROR", "DO_NOT_TRACK": "1"}
    environment |= {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL}
    line = [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]

    def listens():
        assert process.poll() is None, "LiteLLM's proxy did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(line, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            until(listens, 240)
            yield port, process
        finally:
            process.terminate()


def _seconds(connection, body):
    """Until the whole reply, or the first token of a stream."""
    start, first = time.perf_counter(), None
    connection.request(
        "POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    )
    response = connection.getresponse()
    assert response.status == 200, response.read()
    while chunk := response.read1():
        first = first or (time.perf_counter() if ANSWER[:7].encode() in chunk else None)
    response.read()
    # Whatever a proxy does after its reply must not fall into the next one's time.
    time.sleep(0.004)
    return first - start


def _ticks(process):
    return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def _requests(history, rounds, seed, restart=None, **fields):
    """A conversation that goes on from a history, and starts again after `restart` turns."""
    messages = list(history)
    for number, (question, _) in enumerate(turns(rounds, seed)):
        if restart and number % restart == 0:
            messages = [{**history[0], "content": f"Case {seed}-{number}."}, *history[1:]] if history else []
        messages.append(question)
        yield json.dumps({"model": "mock", **fields, "messages": messages}).encode()
        messages.append({"role": "assistant", "content": ANSWER})


def latency(folder, program):
    long = [message for pair in turns(375) for message in pair]
    cases = {
        "Short, in conversations of 10 turns": _requests([], ROUNDS, 1, TURNS),
        "Short, to the first streamed token": _requests([], ROUNDS, 2, TURNS, stream=True),
        "400 kB, as its conversation goes on": _requests(long, ROUNDS // 2, 3),
        "Short, each a new conversation": _requests([], ROUNDS // 2, 4, 1),
        "400 kB, none of it seen before": _requests(long, 3, 5, 1),
    }
    # The first sight of the long history is a case of its own.
    long_start = next(cases["400 kB, as its conversation goes on"])
    with ExitStack() as stack:
        mock = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Mock))
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        upstream = f"http://127.0.0.1:{mock.server_port}"
        port, theirs = stack.enter_context(_litellm(program, upstream, folder))
        ours = stack.enter_context(command(folder / "latency.db", upstream, "--budget", BUDGET))
        ports = (mock.server_port, int(ours.url.rpartition(":")[2]), port)
        connections, turn = [http.client.HTTPConnection("127.0.0.1", port) for port in ports], count()

        def medians(bodies):
            seconds = [[], [], []]
            for body in bodies:
                start = next(turn)
                for which in ((start + step) % 3 for step in range(3)):
                    seconds[which].append(_seconds(connections[which], body))
            return [1000 * statistics.median(each) for each in seconds]

        medians(_requests([], 10, 6))
        medians(_requests([], 10, 7, stream=True))
        medians([long_start])
        rows = []
        for name, bodies in cases.items():
            before = _ticks(ours.process), _ticks(theirs)
            direct, gateway, litellm = medians(bodies)
            cpu = (_ticks(ours.process) - before[0]) / (_ticks(theirs) - before[1])
            gateway, litellm = gateway - direct, litellm - direct
            rows.append((name, direct, gateway, litellm, gateway / litellm, cpu))
    table(
        "Median milliseconds",
        ("Request", "Direct", "The gateway adds", "LiteLLM adds", "Ratio", "Ratio of all CPU time"),
        rows,
    )


async def _wave(url, provider, wave, while_open):
    """Every stream is open before any goes past its first token."""
    gate, text, opened = threading.Event(), ANSWER * 20, asyncio.Barrier(STREAMS + 1)
    provider.otherwise = lambda seen: Say(text, gate=gate)

    async def stream(session, number):
        messages = [message for pair in turns(3, wave * STREAMS + number) for message in pair][:-1]
        async with session.post(url, json={"model": "mock", "stream": True, "messages": messages}) as response:
            first = await response.content.readline()
            await opened.wait()
            data = re.findall(rb"data: (\{.*)", first + await response.read())
        said = (choice["delta"].get("content", "") for each in data for choice in json.loads(each)["choices"])
        assert "".join(said) == text

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session, asyncio.TaskGroup() as group:
        for number in range(STREAMS):
            group.create_task(stream(session, number))
        await opened.wait()
        seen = while_open()
        gate.set()
    return seen


def memory(folder):
    with providing() as provider, command(folder / "streams.db", provider.url, "--budget", BUDGET) as gateway:

        def megabytes():
            return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1]) // 1024

        url = f"{gateway.url}/v1/chat/completions"
        sizes = [megabytes(), *(asyncio.run(_wave(url, provider, wave, megabytes)) for wave in range(4))]
    with gateway.ledger() as ledger:
        whole = sum(ledger.window(id).call().outcome == "complete" for id in ledger.windows())
        verdict = ledger.verify(depth="chain").verdict
    header = ("Idle", *(f"Wave {wave}" for wave in range(1, 5)), "Replies recorded whole", "Ledger")
    table(f"Resident megabytes with {STREAMS} streams open", header, [(*sizes, f"{whole} of {4 * STREAMS}", verdict)])


def main():
    subprocess.run([*(offline() or ()), sys.executable, "-m", __spec__.name], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        if program := os.environ.get("LITELLM"):
            latency(Path(name), program)
        else:
            print("\nTo compare the gateway's latency, set LITELLM to LiteLLM's command.")
        memory(Path(name))
