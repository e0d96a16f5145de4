"""Strands and Google's ADK with their real clients, against Bedrock's and Gemini's protocols on loopback."""

import asyncio
import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
import strands
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from google.adk.sessions import InMemorySessionService
from google.genai import types
from strands.models import BedrockModel
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage

from provenance_es import InputError, Policy, RefusedError
from provenance_es.calls.record import calls_in
from provenance_es.domain import events as ev
from provenance_es.integrations import google_adk
from provenance_es.integrations import strands as for_strands
from tests.support.agents import POLICY, RULE, SYSTEM, Script, conversation, read, reads, reduced
from tests.support.checker import check_request
from tests.support.drivers import FakeConverse, FakeGemini, GoogleADK, Strands, converse_events, run_adk
from tests.support.editing import WHY
from tests.support.talk import events_of, filler

pytestmark = pytest.mark.slow
KEY = "not-for-the-record"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10\0\0\0\x10" + bytes(range(200, 256))


class Cloud(HTTPServer):
    """Answers from a script, reports usage, and refuses a request past its `limit` in each provider's words."""

    limit = 10**6

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.script, self.bodies = f"http://127.0.0.1:{self.server_port}", Script(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def bedrock(self, body, tokens, stream):
        check_request("bedrock-converse", body["messages"])
        if tokens > self.limit:
            return 400, json.dumps({"message": "Input is too long for requested model."}).encode()
        text, calls = self.script(reduced(body["messages"], body.get("system")), [])
        usage = {"inputTokens": tokens - 9, "cacheReadInputTokens": 9, "outputTokens": 2, "totalTokens": tokens + 2}
        counts = {"usage": usage, "metrics": {"latencyMs": 1}}
        if stream:
            return 200, b"".join(map(_frame, [*converse_events(text, calls), {"metadata": counts}]))
        blocks = [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a in calls] or [{"text": text}]
        output = {"output": {"message": {"role": "assistant", "content": blocks}}}
        return 200, json.dumps({**output, "stopReason": "tool_use" if calls else "end_turn", **counts}).encode()

    def gemini(self, body, tokens, stream):
        check_request("gemini", body["contents"])
        if tokens > self.limit:
            said = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({self.limit})."
            return 400, json.dumps({"error": {"code": 400, "message": said, "status": "INVALID_ARGUMENT"}}).encode()
        text, calls = self.script(reduced(body["contents"], body["systemInstruction"]["parts"]), [])
        parts = [{"functionCall": {"name": n, "args": a}, "thoughtSignature": "c2ln-_8="} for _, n, a in calls]
        pieces = [parts] if calls else [[{"text": each}] for each in ((text[:3], text[3:]) if stream else (text,))]
        chunks = [{"candidates": [{"content": {"role": "model", "parts": each}}]} for each in pieces]
        chunks[-1]["candidates"][0]["finishReason"] = "STOP"
        chunks[-1] |= {"usageMetadata": {"promptTokenCount": tokens, "candidatesTokenCount": 2}}
        texts = [json.dumps({**chunk, "modelVersion": "m-2026"}) for chunk in chunks]
        return 200, ("".join(f"data: {each}\r\n\r\n" for each in texts) if stream else texts[0]).encode()


def _frame(event):
    """One message of Amazon's event stream."""
    ((name, body),) = event.items()
    fields = ((b":event-type", name.encode()), (b":message-type", b"event"))
    head, payload = (
        b"".join(bytes([len(key)]) + key + struct.pack(">BH", 7, len(value)) + value for key, value in fields),
        json.dumps(body).encode(),
    )
    prelude = struct.pack(">2I", 16 + len(head) + len(payload), len(head))
    frame = prelude + zlib.crc32(prelude).to_bytes(4) + head + payload
    return frame + zlib.crc32(frame).to_bytes(4)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        answer = self.server.bedrock if "converse" in self.path else self.server.gemini
        status, data = answer(body, len(json.dumps(body)) // 5, "stream" in self.path)
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if status != 200:
            self.send_header("x-amzn-ErrorType", "ValidationException")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud():
    with Cloud() as server:
        yield server
        server.shutdown()


def on_bedrock(ledger, cloud, stream, policy=POLICY, **options):
    session = boto3.Session("dummy", KEY, region_name="us-east-1")
    model = BedrockModel(boto_session=session, endpoint_url=cloud.url, model_id="m", temperature=0.5, streaming=stream)
    plugins = [for_strands.Provenance(ledger, policy, window="w", **options)]
    fields = {"system_prompt": SYSTEM, "context_manager": False, "callback_handler": None}
    agent = strands.Agent(model, tools=[strands.tool(read)], plugins=plugins, **fields)
    picture = {"image": {"format": "png", "source": {"bytes": PNG}}}
    return lambda text, image=False: agent([{"text": text}, *[picture] * image])


def on_gemini(ledger, cloud, stream, policy=POLICY, **options):
    model = Gemini(model="m", base_url=cloud.url, client_kwargs={"api_key": KEY, "vertexai": False})
    config, sessions = types.GenerateContentConfig(temperature=0.5), InMemorySessionService()
    plain = LlmAgent(name="a", model=model, instruction=SYSTEM, tools=[read], generate_content_config=config)
    agent = google_adk.Provenance(ledger, policy, window="w", **options).wrap(plain)

    def say(text, image=False):
        parts = [types.Part(text=text), *[types.Part.from_bytes(data=PNG, mime_type="image/png")] * image]
        return asyncio.run(run_adk(agent, types.Content(role="user", parts=parts), stream, sessions))

    return say


each_client = pytest.mark.parametrize("start", [on_bedrock, on_gemini])
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
each_kind = pytest.mark.parametrize("kind", [Strands, GoogleADK])


def calls(ledger, window="w"):
    return list(calls_in(record.event for record in ledger.window(window).records()))


@each_client
@streamed_or_not
def test_the_provider_is_sent_each_view_past_several_prunes(ledger, cloud, start, stream):
    say = start(ledger, cloud, stream, POLICY.changed(instructions="Cite files."))
    for run in range(3):
        cloud.script.queue += [reads(run, "b"), *(reads(f"{run}/{step}", size=700) for step in range(4))]
        cloud.script.queue += [[("recall", {"message": 0})]]
        say(f"Go on with part {run}." if run else RULE, image=run < 2)
    window = ledger.window("w")
    views = list(map(window.view, range(21)))
    assert cloud.script.received == [reduced(view.messages, view.system) for view in views]
    assert all(RULE in str(body) and "Cite files." in str(body) for body in cloud.bodies)
    assert "iVBORw0KGgo" in str(cloud.bodies[0]) and RULE in cloud.script.received[-1][-1][1]
    assert window.status().prunes > 2 and not events_of(window, ev.Rewound) and ledger.verify().verdict == "verified"


@each_client
@streamed_or_not
@pytest.mark.parametrize("mode", ["manage", "observe"])
def test_the_chain_alone_says_what_was_asked_and_reported(ledger, cloud, start, stream, mode):
    cloud.script.queue.append(reads("a"))
    start(ledger, cloud, stream, mode=mode)("Hello")
    first, last = calls(ledger)
    assert (first.asked, first.settings["temperature"], first.outcome, last.outcome) == (
        "m",
        0.5,
        "tool-call",
        "complete",
    )
    assert (last.input_tokens, last.output_tokens) == (len(json.dumps(cloud.bodies[1])) // 5, 2)
    assert last.model == ("m-2026" if start is on_gemini else "m")
    assert KEY not in repr(ledger.window("w").call()) and ledger.window("w").status().messages == 4


@each_client
@streamed_or_not
def test_a_request_that_is_too_long_is_sent_again_smaller(ledger, cloud, start, stream):
    say, cloud.limit = start(ledger, cloud, stream, Policy(budget=4000)), 1200
    for number in range(5):
        say(f"{filler(number, 1200)}?")
    assert sorted(call.outcome for call in calls(ledger)) == ["complete"] * 5 + ["too-long"]
    assert ledger.verify().verdict == "verified"


@each_kind
@pytest.mark.parametrize("mode", ["manage", "observe"])
def test_a_run_tags_its_window(ledger, kind, mode):
    driver = kind(ledger, history=False, mode=mode, tags=lambda run: {"customer": "ann"})
    for _ in range(2):
        assert ledger.find({"customer": "ann"}) == []
        driver.say("Hello")
        assert ledger.find({"customer": "ann"}) == ["t"]
        ledger.erase("t", **WHY)


@each_kind
def test_a_stream_that_breaks_is_recorded_as_far_as_it_got(ledger, kind, monkeypatch):
    model, name = (FakeConverse, "stream") if kind is Strands else (FakeGemini, "generate_content_async")
    whole, driver = getattr(model, name), kind(ledger)

    async def broken(*given, **options):
        async for event in whole(*given, **options):
            yield event
            if "Hal" in repr(event):
                raise ConnectionError

    monkeypatch.setattr(model, name, broken)
    with pytest.raises(ConnectionError):
        driver.say("Hello", "Half a reply", how="async-stream")
    assert driver.window.call().outcome == "cut-off" and "Hal" in repr(driver.window.call().unfinished)
    assert conversation(driver.window) == ["Hello"]


def test_strands_own_pruner_is_refused_unless_it_is_observed(ledger):
    with pytest.raises(InputError, match="context_manager=False"):
        Strands(ledger).agent(context_manager=None)
    driver = Strands(ledger, Policy(budget=10**5), mode="observe")
    agent = driver.agent(context_manager=None)
    for number in range(23):
        agent(f"Never touch file {number}." if number else RULE)
    assert len(agent.messages) < 46 == driver.window.status().messages
    assert next(e.violations for e in events_of(driver.window, ev.Observed) if e.violations) == (
        ("lost-user-words", (0,)),
    )


def test_a_strands_session_is_a_window_and_its_messages_come_back_whole(ledger, tmp_path):
    driver = Strands(ledger, window=None)
    for text in (RULE, "Go on."):
        agent = strands.Agent(
            FakeConverse(driver.script),
            session_manager=SnapshotSessionManager("case-7", storage=LocalFileStorage(str(tmp_path))),
            plugins=[driver.provenance],
            context_manager=False,
        )
        agent([{"text": text}, {"image": {"format": "png", "source": {"bytes": PNG}}}])
    assert [each["content"] for each in driver.provenance.messages("case-7")] == [m["content"] for m in agent.messages]
    assert ledger.window("case-7").status().messages == 4


def test_each_adk_agent_and_each_user_has_a_window_of_its_own(ledger):
    script, sessions, provenance = Script(), InMemorySessionService(), google_adk.Provenance(ledger, POLICY)
    plain = LlmAgent(name="desk", model=FakeGemini(script=script), sub_agents=[LlmAgent(name="billing")])
    agent = provenance.wrap(plain)
    for user in ("ann", "bob"):
        script.queue += [[("transfer_to_agent", {"agent_name": "billing"})], f"Paid, {user}."]
        assert asyncio.run(run_adk(agent, f"I am {user}.", sessions=sessions, user=user)) == f"Paid, {user}."
    session = sessions.sessions["app"]["bob"]["s"]
    said = str(provenance.messages(provenance.window_id(session, "billing")))
    assert "Paid, bob." in said and "I am ann" not in said and len(ledger.find()) == 4
    assert not plain.before_model_callback and not plain.sub_agents[0].model


@pytest.mark.parametrize("mode", ["manage", "observe"])
@pytest.mark.parametrize(
    ("texts", "added"),
    [([""], "Handle the requests"), (["Hello", "", "", "Once more.", ""], "Continue processing")],
    ids=["nothing said", "nothing new"],
)
def test_what_adk_adds_to_make_a_model_go_on_is_on_the_record(ledger, cloud, mode, texts, added):
    say = on_gemini(ledger, cloud, False, mode=mode)
    for text in texts:
        say(text)
    window, report = ledger.window("w"), ledger.verify()
    assert [body["contents"] for body in cloud.bodies] == [window.view(turn).messages for turn in range(len(texts))]
    assert [str(body).count(added) for body in cloud.bodies] == [not text for text in texts]
    assert added not in str(google_adk.Provenance(ledger, POLICY).messages("w")) and not events_of(window, ev.Rewound)
    assert report.verdict == "verified" and report.losses.keys() <= {"note"}


def test_a_history_on_googles_server_is_refused(ledger, cloud):
    model = Gemini(model="m", base_url=cloud.url, use_interactions_api=True)
    with pytest.raises(RefusedError, match="use_interactions_api"):
        asyncio.run(run_adk(google_adk.Provenance(ledger, POLICY).wrap(LlmAgent(name="a", model=model)), "Hello"))
