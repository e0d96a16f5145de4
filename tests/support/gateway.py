"""Starts gateways on loopback, in this process or as the command, and talks to them."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx2
import uvicorn

from provenance_es import Ledger, Policy
from provenance_es.domain import events as ev
from provenance_es.gateway import server
from provenance_es.gateway.app import application
from provenance_es.gateway.options import Options
from tests.support.streaming_provider import PATHS

KEY = "sk-dummy-3f9a7c1e5b2d"
RULE = "Never touch the billing tables."


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return found


def module(name):
    """What a tool returns: about 300 tokens."""
    return "\n".join(f"{name}:{line}: nothing of note here" for line in range(30))


def user(text):
    return {"role": "user", "content": text}


def reply_of(response):
    """A Chat reply as programs keep it, without the provider's further fields."""
    assert response.status_code == 200, response.text
    return {"role": "assistant", "content": response.json()["choices"][0]["message"]["content"]}


def window_of(response):
    return response.headers["x-provenance-window"]


def events(window, kind):
    return [record.event for record in window.records() if type(record.event) is kind]


def rewinds(window):
    return [window.evidence(event.reason) for event in events(window, ev.Rewound)]


class Gateway:
    def __init__(self, url, location, keys=None):
        self.url, self._ledger = url, (location, keys)
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60, limits=httpx2.Limits(max_connections=None))

    def _request(self, messages, form, name, key, headers, fields):
        body = {"contents" if form == "gemini" else "input" if form == "openai-responses" else "messages": messages}
        body |= fields if form == "gemini" else {"model": "mock", **fields}
        named = {"x-provenance-window": name} if name else {}
        return {"json": body, "headers": {"authorization": f"Bearer {key}", **named, **(headers or {})}}

    def ask(self, messages, form="openai-chat", name=None, key=KEY, headers=None, **fields):
        return self.http.post(PATHS[form], **self._request(messages, form, name, key, headers, fields))

    def stream(self, messages, form="openai-chat", name=None, key=KEY, headers=None, **fields):
        path = PATHS[form].replace(":generateContent", ":streamGenerateContent?alt=sse")
        fields |= {} if form == "gemini" else {"stream": True}
        return self.http.stream("POST", path, **self._request(messages, form, name, key, headers, fields))

    def talk(self, *texts, history=(), **options):
        """Says some things in turn, and gives the history and the window's id."""
        history = list(history)
        for text in texts:
            history.append(user(text))
            history.append(reply_of(response := self.ask(history, **options)))
        return history, window_of(response)

    def ledger(self):
        return Ledger(*self._ledger, create=False)


@contextmanager
def serving(location, upstream, policy=None, **options):
    options = Options(str(location), upstream, policy or Policy(budget=2000), **options)
    options.open().close()
    config = uvicorn.Config(application(options), ws="none", lifespan="on", log_config=None, access_log=False)
    config.timeout_graceful_shutdown = 1
    with server.listen("127.0.0.1", 0) as listening:
        gateway = Gateway(f"http://127.0.0.1:{listening.getsockname()[1]}", location, options.keys)
        running = uvicorn.Server(config)
        thread = threading.Thread(target=running.run, args=([listening.dup()],), daemon=True)
        thread.start()
        try:
            with gateway.http:
                until(lambda: running.started)
                yield gateway
        finally:
            running.should_exit = True
            thread.join()


@contextmanager
def command(location, upstream, *options, keys=None, program=(sys.executable, "-m", "provenance_es"), **surroundings):
    """The gateway has the command's `process`, and afterwards what it wrote to standard error, as `log`."""
    arguments = ["serve", location, "--upstream", upstream, "--port", 0, *options, *(["--keys", keys] if keys else [])]
    line = [*program, *map(str, arguments)]
    with subprocess.Popen(
        line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **surroundings
    ) as process:
        try:
            first = process.stderr.readline()
            assert first.startswith("Listening on "), first
            gateway = Gateway(first.split()[-1], location, keys)
            gateway.process = process
            with gateway.http:
                assert gateway.http.get("/health").status_code == 200
                yield gateway
        finally:
            process.terminate()
            log = process.stderr.read()
        gateway.log = log
