"""The command, and what passes through it."""

import json
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from provenance_es import Policy
from provenance_es.cli.serve import _other_policy
from provenance_es.gateway.dialects import CHAT
from provenance_es.gateway.options import Options
from provenance_es.gateway.replies import Listener
from tests.support import talk
from tests.support.command import run
from tests.support.gateway import RULE, command, module, rewinds, serving, user, window_of
from tests.support.streaming_provider import PATHS, REPLIES, Say

UPSTREAM = ("--upstream", "http://127.0.0.1:9")


@pytest.mark.parametrize("form", PATHS)
def test_unknown_fields_and_headers_pass_and_the_policys_instructions_are_added(path, provider, form):
    history = [talk.user("Grüße, 世界.", form)]
    with serving(path, provider.url, Policy(budget=2000, instructions=RULE)) as gateway:
        response = gateway.ask(history, form, headers={"x-later": "yes"}, later={"n": 2**70, "x": 0.1})
    (seen,) = provider.seen
    assert (
        response.json() == REPLIES[form](Say("This is answer number 1."), 1)[0] and "x-request-id" in response.headers
    )
    assert (seen.headers["x-later"], seen.body["later"]) == ("yes", {"n": 2**70, "x": 0.1})
    prompts = {
        "openai-chat": ("messages", [{"role": "system", "content": RULE}, *history]),
        "openai-responses": ("instructions", RULE),
        "anthropic": ("system", RULE),
        "gemini": ("systemInstruction", {"parts": [{"text": RULE}]}),
    }
    assert prompts[form] in seen.body.items() and seen.messages[-1:] == history


def test_observing_sends_the_requests_own_bytes(path, provider):
    body = b'{ "model":"mock",\n "messages": [{"role": "user", "content": "%b"}], "top_p": 1.00}' % (b"long " * 3000)
    with serving(path, provider.url, observe=True) as gateway:
        assert gateway.http.post(PATHS["openai-chat"], content=body).status_code == 200
    assert provider.seen[0].data == body


def test_text_as_input_and_a_stream_as_an_array_are_recorded(gateway, provider):
    contents = {"contents": talk.user("Hello.", "gemini")}
    responses = [
        gateway.ask("Hello.", "openai-responses"),
        gateway.http.post("/v1beta/models/mock:streamGenerateContent", json=contents),
    ]
    assert provider.seen[0].messages == "Hello." and len(responses[1].json()) > 1
    with gateway.ledger() as ledger:
        for number, window in enumerate((ledger.window(window_of(each)) for each in responses), 1):
            assert f"This is answer number {number}." in json.dumps(window.message(window.conversation()[-1]))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 5, 10**6])
def test_events_are_read_however_their_bytes_are_cut(end, size):
    events = REPLIES["openai-chat"](Say("Grüße\u2028aus 世界."), 1)[1]
    lines = [": keep-alive", "data: no JSON", *(f"data:{json.dumps(each, ensure_ascii=False)}" for each in events)]
    data = "".join(line + end * 2 for line in [*lines, "data: [DONE]"]).encode()
    listener = Listener(CHAT, 200, True)
    for start in range(0, len(data), size):
        listener.hear(data[start : start + size])
    assert listener.ended and listener.reply().messages[0]["choices"][0]["message"]["content"] == "Grüße\u2028aus 世界."


def test_window_takes_the_requests_tags_and_the_operators_win(path, provider):
    with serving(path, provider.url, tags={"tenant": "t7"}) as gateway:
        _, id = gateway.talk("Hello.", headers={"x-provenance-tags": "customer=Müller%2C A, tenant=t8".encode()})
    with gateway.ledger() as ledger:
        assert ledger.find({"customer": "Müller, A", "tenant": "t7"}) == [id] and not ledger.find({"tenant": "t8"})


def test_conversation_under_another_policy_waits_for_a_roll_out(path, provider):
    old, new = Policy(budget=2000), Policy(budget=3000)
    with serving(path, provider.url, old) as gateway:
        history, id = gateway.talk("Hello.")
    with serving(path, provider.url, new) as gateway, gateway.ledger() as ledger:
        assert "policy roll-out" in gateway.ask([*history, user("Go on.")]).json()["error"]["message"]
        ledger.roll_out(old, new, actor="ops", reason="a larger model")
        assert gateway.talk("Go on.", history=history)[1] == id and ledger.window(id).policy == new


@pytest.mark.slow
@pytest.mark.parametrize("old", [Policy(budget=2000), Policy(budget=2000, instructions=RULE)], ids=["budget", "file"])
def test_start_under_another_policy_prints_commands_that_move_the_conversations(path, provider, old, monkeypatch):
    monkeypatch.chdir(path.parent)
    with serving(path, provider.url, old) as gateway:
        history, id = gateway.talk("Hello.")
    options = Options(str(path), provider.url, Policy(budget=3000))
    warning, *commands = _other_policy(options, None).splitlines()
    assert id in warning and len(commands) == 1 + bool(old.instructions)
    for words, _, file in (line.partition(" > ") for line in commands):
        done = run(*shlex.split(words)[1:])
        assert done.status == 0
        if file:
            Path(file).write_text(done.out)
    assert _other_policy(options, None) is None
    with serving(path, provider.url, options.policy) as gateway:
        assert gateway.talk("Go on.", history=history)[1] == id


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (UPSTREAM, "either --budget or --policy"),
        ((*UPSTREAM, "--budget", 9, "--host", "0.0.0.0"), "give --tokens"),
        ((*UPSTREAM, "--budget", 9, "--workers", 2), "PostgreSQL"),
        ((*UPSTREAM, "--budget", 9, "--tokens", __file__), "line 1: expected a caller's name"),
        (("--upstream", "127.0.0.1:9", "--budget", 9), "must be a URL"),
        (("--upstream", "http://me:secret@127.0.0.1:9", "--budget", 9), "no login"),
    ],
)
def test_command_refuses_what_it_cannot_serve(path, options, cause):
    done = run("serve", path, *options)
    assert done.status == 2 and cause in done.err and "secret" not in done.err and not path.exists()


def test_command_says_that_its_port_is_taken(gateway, tmp_path):
    done = run("serve", tmp_path / "other.db", *UPSTREAM, "--budget", 9, "--port", gateway.url.rpartition(":")[2])
    assert done.status == 2 and "already in use" in done.err


@pytest.mark.slow
def test_shutdown_lets_a_stream_finish_and_records_one_that_does_not(path, provider):
    gates = [threading.Event(), threading.Event()]
    provider.script += [Say("Halfway and further.", gate=gate) for gate in gates]
    with (
        command(path, provider.url, "--budget", 2000, "--grace", 2, "--tag", "site=a") as gateway,
        gateway.stream([user("One.")]) as quick,
        gateway.stream([user("Two.")]) as slow,
    ):
        gateway.process.terminate()
        gates[0].set()
        assert quick.read().endswith(b"[DONE]\n\n") and b"shutting down" in slow.read()
        assert gateway.process.wait(30) == 0
    assert "Traceback" not in gateway.log
    report = run("verify", path, "--json").json
    assert (report["verdict"], report["unanchored"]) == ("verified", 0)
    with gateway.ledger() as ledger:
        calls = [ledger.window(window_of(response)).call() for response in (quick, slow)]
        assert [(call.outcome, call.stop) for call in calls] == [("complete", "stop"), ("cut-off", "shutting_down")]
        assert len(ledger.find({"site": "a"})) == 2


def test_several_workers_share_conversations_on_postgresql(url, keys, provider):
    with (
        command(url, provider.url, "--budget", 2000, "--workers", 2, keys=keys) as gateway,
        ThreadPoolExecutor() as pool,
    ):

        def converse(number):
            texts = (module(f"{number}-{turn}") for turn in range(10))
            return gateway.talk(*texts, name=f"case-{number}" if number % 2 else None, headers={"connection": "close"})

        talks = list(pool.map(converse, range(4)))
    assert gateway.process.returncode == 0 and "Traceback" not in gateway.log
    with gateway.ledger() as ledger:
        assert ledger.windows() == sorted(id for _, id in talks) and ledger.verify().verdict == "verified"
        for window in map(ledger.window, ledger.windows()):
            assert (window.status().turns, window.status().messages) == (10, 20) and not rewinds(window)


@pytest.mark.slow
def test_nothing_is_lost_with_200_streams_open_at_once(gateway, provider):
    gate = threading.Event()
    provider.otherwise = lambda seen: Say(f"Answer to {seen.messages[0]['content']}", gate=gate)
    with ExitStack() as stack:
        streams = [stack.enter_context(gateway.stream([user(f"question {n}")])) for n in range(200)]
        gate.set()
        assert all(stream.read().endswith(b"[DONE]\n\n") for stream in streams)
    with gateway.ledger() as ledger:
        said = [ledger.window(window_of(stream)).message(1)["content"] for stream in streams]
        assert said == [f"Answer to question {n}" for n in range(200)] and ledger.verify().verdict == "verified"
