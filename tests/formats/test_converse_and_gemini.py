"""What is particular to Bedrock's Converse and to Gemini, with their own clients against a server on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google import genai
from google.genai import types

from provenance_es import InputError, Ledger, Policy
from provenance_es.domain import events as ev
from provenance_es.tools import ALL, Tools
from tests.support.checker import check_request
from tests.support.command import run
from tests.support.outside_checkers import check_types
from tests.support.talk import PARTED, assistant, events_of, exchange, filler, play, text_of, user

BEDROCK, GEMINI = PARTED
PNG = b"\x89PNG\r\n\x1a\n\xfb\xef\xff" * 3
SIGNATURE = b"\xfb\xef\xffsigned"
POINT = {"cachePoint": {"type": "default"}}


def b64(data):
    return base64.b64encode(data).decode()


def picture(form, data=PNG):
    if form == GEMINI:
        return {"inline_data": {"mime_type": "image/png", "data": data}}
    return {"image": {"format": "png", "source": {"bytes": data}}}


def json_step(form, value):
    call, result = exchange(form, ("c", "query", {"table": "claims"}, ""))
    if form == GEMINI:
        result["parts"][0]["functionResponse"]["response"] = value
    else:
        result["content"][0]["toolResult"]["content"] = [{"json": value}]
    return [call, result]


def checked(view):
    check_request(view.format, view.messages)
    check_types(view.format, view.request())
    return view


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        body = json.dumps(self.server.replies.pop(0)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def wire():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def sender(form, url):
    if form == GEMINI:
        options = {"base_url": url, "client_args": {"trust_env": False}}
        client = genai.Client(api_key="none", vertexai=False, http_options=options)
        return lambda request: client.models.generate_content(model="mock", **request)
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
    client = boto3.client("bedrock-runtime", endpoint_url=url, config=Config(proxies={}), **keys)
    return lambda request: client.converse(modelId="mock", **request)


def calling(form, number, name, arguments):
    """A response on the wire, with signed reasoning. Gemini's call has no id."""
    if form == GEMINI:
        call = {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": b64(SIGNATURE)}
        return {"candidates": [{"content": assistant([{"text": "Read on.", "thought": True}, call], form)}]}
    call = {"toolUse": {"toolUseId": f"c{number}", "name": name, "input": arguments}}
    message = assistant([{"reasoningContent": {"redactedContent": b64(SIGNATURE)}}, call])
    return {"output": {"message": message}, "stopReason": "tool_use"}


@pytest.mark.slow
@pytest.mark.parametrize("form", PARTED)
def test_a_loop_on_the_sdk_prunes_and_recalls_and_its_bytes_reach_the_wire_unchanged(ledger, wire, form):
    window, tools, send = ledger.window("w", Policy(budget=5000), form), Tools(ALL), sender(form, wire.url)
    wire.replies += [calling(form, n, "read", {"path": str(n)}) for n in range(16)]
    wire.replies += [calling(form, 16, "recall", {"message": 2}), calling(form, 17, "read", {})]
    waiting = [user([{"text": "Never pay twice."}, picture(form)], form)]
    for n in range(18):
        view = checked(window.advance(*waiting, system="Be brief.", tools=tools.definitions(form)))
        reply = send(view.request())
        window.append(reply)
        result = exchange(form, (f"c{n}", "read", {}, filler(n, 900)))[1]
        if form == GEMINI:
            result = types.Part.from_function_response(name="read", response={"result": filler(n, 900)})
        waiting = tools.answer(window, reply) or [result]
    sent = json.dumps(wire.requests[1]).replace("-", "+").replace("_", "/")
    assert f'"{b64(PNG)}"' in sent and f'"{b64(SIGNATURE)}"' in sent
    assert all(word in json.dumps(each) for each in wire.requests for word in ("Never pay", "Be brief", "draft_policy"))
    assert filler(0, 900) in str(view.messages[-1]) and "The recall tool finds" in text_of(view)
    assert window.status().prunes and not events_of(window, ev.Repaired) and ledger.verify().verdict == "verified"


@pytest.mark.parametrize("data", [PNG, b64(PNG)], ids=["bytes", "base64"])
@pytest.mark.parametrize("form", PARTED)
def test_bytes_come_back_as_they_were_given(path, form, data):
    call, result = exchange(form, ("c", "look", {"source": {"bytes": {"base64": "AAAA"}}}, "seen"))
    if form == GEMINI:
        result["parts"][0]["functionResponse"]["parts"] = [picture(form, data)]
    else:
        result["content"][0]["toolResult"]["content"].append(picture(form, data))
    given = [user([picture(form, data), {"text": "What is it?"}], form), call, result]
    with Ledger(path) as ledger:
        assert ledger.window("w", Policy(budget=9000), form).advance(*given).messages == given
    with Ledger(path) as ledger:
        window = ledger.window("w")
        assert checked(window.view(0)).messages == given == list(map(window.message, range(3)))
        assert 3200 < window.view(0).tokens < 3400 and ledger.verify().verdict == "verified"
    shown = run("show", path, "w", "--turn", "0", "--json")
    assert shown.status == 0 and b64(PNG) in shown.out


def test_gemini_takes_objects_dumps_and_both_spellings(ledger):
    call = types.Part(function_call=types.FunctionCall(name="read", args={"a": None}), thought_signature=SIGNATURE)
    contents = [types.UserContent("Go."), types.ModelContent([call])]
    contents.append(types.Content(role="tool", parts=[types.Part.from_function_response(name="read", response={})]))
    spellings = [
        contents,
        [each.model_dump() for each in contents],
        [each.to_json_dict() for each in contents],
        [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in contents],
        ["Go.", call, contents[2]],
    ]
    for place, given in enumerate(spellings):
        view = checked(ledger.window(str(place), Policy(budget=900), GEMINI).advance(*given))
        assert view.numbers == [0, 1, 2]
        back = [types.Content.model_validate(message).model_dump() for message in view.messages]
        assert back == [each.model_dump() for each in contents]


def test_gemini_pairs_by_name_where_an_id_is_missing_and_signs_the_calls_that_it_adds(ledger):
    window = ledger.window("w", Policy(budget=900), GEMINI)
    calls, results = exchange(GEMINI, *((f"c{n}", name, {}, f"r{n}") for n, name in enumerate("abac")))
    del calls["parts"][1]["functionCall"]["id"], results["parts"][0]["functionResponse"]["id"]
    results["parts"][3]["functionResponse"] = {"name": "unasked", "response": {"output": "r3"}}
    apart = [user([part], GEMINI) for part in results["parts"]]
    _, reply, answers = checked(window.advance("Go.", calls, *apart)).messages
    added = {"functionCall": {"name": "unasked", "args": {}}, "thoughtSignature": "skip_thought_signature_validator"}
    missing = {"id": "c3", "name": "c", "response": {"output": "[No result was recorded]"}}
    assert reply["parts"] == [*calls["parts"], added]
    assert answers["parts"] == [*results["parts"], {"functionResponse": missing}]


def test_a_blocked_gemini_response_adds_no_message(ledger):
    window = ledger.window("w", Policy(budget=900), GEMINI)
    blocked = types.GenerateContentResponse(prompt_feedback={"block_reason": "SAFETY"})
    assert window.append(blocked, {"candidates": [{"finishReason": "MAX_TOKENS", "content": {"role": "model"}}]}) == []


@pytest.mark.parametrize("form", PARTED)
def test_a_json_result_stays_json_until_it_must_be_cut(ledger, form):
    window = ledger.window("w", Policy(budget=900), form)
    given = [user("List the claims.", form), *json_step(form, {"rows": [1, {"a": None}]})]
    assert checked(window.advance(*given)).messages == given
    view = checked(window.advance(*json_step(form, {"rows": [filler(n, 80) for n in range(200)]})))
    assert view.tokens <= 900 and f'{{"rows":["{filler(0, 80)}' in text_of(view)
    assert window.recall(filler(150, 80), as_text=True).text and ledger.verify().verdict == "verified"


@pytest.mark.parametrize("form", PARTED)
def test_an_attachment_too_large_for_the_budget_is_cut(ledger, form):
    view = ledger.window("w", Policy(budget=900), form).advance(user([picture(form), {"text": "What is it?"}], form))
    assert checked(view).tokens <= 900 and "What is it?" in text_of(view) and str(PNG) not in str(view.messages)


@pytest.mark.parametrize(
    ("form", "system"),
    [
        (BEDROCK, "Be brief."),
        (BEDROCK, [{"text": "Be brief."}, POINT]),
        (GEMINI, "Be brief."),
        (GEMINI, ["Be brief.", types.Part(text="And kind.")]),
        (GEMINI, types.Part(text="Be brief.")),
        (GEMINI, types.Content(parts=[types.Part(text="Be brief.")])),
    ],
)
def test_the_system_prompt_is_taken_in_each_of_the_sdks_shapes(ledger, form, system):
    window = ledger.window("w", Policy(budget=900, instructions="Cite clauses."), form)
    view = checked(window.advance(user("Go.", form), system=system))
    assert text_of(view).index("Be brief.") < text_of(view).index("Cite clauses.")
    assert ledger.verify().verdict == "verified"


def test_a_whole_tool_config_is_sent_as_it_was_given(ledger):
    config = {"tools": Tools().definitions(BEDROCK), "toolChoice": {"auto": {}}}
    view = ledger.window("w", Policy(budget=900), BEDROCK).advance(user("Go.", BEDROCK), tools=config)
    assert checked(view).request()["toolConfig"] == config


def test_bedrock_gets_neighbours_of_one_role_as_one_message(ledger):
    given = [user("a", BEDROCK), user("b", BEDROCK), assistant("c", BEDROCK), user("d", BEDROCK)]
    view = ledger.window("w", Policy(budget=900), BEDROCK).advance(*given)
    assert (view.messages, view.numbers) == ([user([{"text": "a"}, {"text": "b"}]), *given[2:]], [None, 2, 3])
    ledger.window("x", Policy(budget=900), BEDROCK).observe(given)
    assert ledger.window("x").view(0).messages == given


@pytest.mark.parametrize("form", PARTED)
def test_reasoning_is_stripped_after_a_prune_and_a_calls_signature_stays(ledger, form):
    thought = {"text": "Hmm.", "thought": True}
    if form == BEDROCK:
        thought = {"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": "c2ln"}}}
    window, messages = ledger.window("w", Policy(budget=1200), form), [user("Go.", form)]
    for n in range(12):
        messages += exchange(form, (f"c{n}", "read", {"path": n}, filler(n, 500)))
        messages[-2]["parts" if form == GEMINI else "content"].insert(0, thought)
    views = list(map(checked, play(window, messages)))
    assert "Hmm." in text_of(views[1]) and any("Hmm." not in text_of(view) for view in views[2:])


@pytest.mark.parametrize("form", PARTED)
def test_a_saved_request_is_recognised(tmp_path, path, form):
    messages, tools = [user("Go.", form), *json_step(form, {"n": 1})], Tools().definitions(form)
    body = {"messages": messages, "system": [{"text": "Be brief."}], "toolConfig": {"tools": tools}}
    if form == GEMINI:
        body = {"contents": messages, "systemInstruction": {"parts": body["system"]}, "tools": tools}
        body["toolConfig"] = {"functionCallingConfig": {"mode": "AUTO"}}
    (saved := tmp_path / "request.json").write_text(json.dumps(body))
    assert run("ingest", saved, "--ledger", path, "--window", "w", "--final-turn").status == 0
    with Ledger(path) as ledger:
        view = checked(ledger.window("w").view(-1))
    assert (view.format, view.messages) == (form, messages) and "recall" in str(view.tools)
    assert "Be brief." in run("show", path, "w", "--turn", "0").out


@pytest.mark.parametrize("form", PARTED)
def test_version_1_has_neither_format(ledger, form):
    with pytest.raises(InputError, match=f"policy version 1 has no format '{form}': use version 2"):
        ledger.window("w", Policy(version=1, budget=900), form)
    assert not ledger.windows()


@pytest.mark.parametrize(
    ("form", "message", "cause"),
    [
        (BEDROCK, user("plain"), "needs 'content', as a list"),
        (BEDROCK, user([{"type": "text", "text": "a"}]), "one key"),
        (BEDROCK, user([{"toolUse": {"toolUseId": "c", "name": "n", "input": {}}}]), "of the assistant"),
        (BEDROCK, user([{"toolResult": {"toolUseId": "c"}}]), "needs 'content'"),
        (BEDROCK, user([picture(BEDROCK, 7)]), "expected bytes or base64"),
        (BEDROCK, user([picture(BEDROCK, {"base64": "?"})]), "must be bytes or base64"),
        (GEMINI, user("plain"), "needs 'parts'"),
        (GEMINI, {"role": "assistant", "parts": []}, "must be user or model"),
        (GEMINI, user([{"functionCall": {"name": "n"}}], GEMINI), "of the assistant"),
        (GEMINI, {"candidates": [{"content": assistant("a", GEMINI), "index": n} for n in (0, 1)]}, "one candidate"),
    ],
)
def test_a_malformed_message_is_refused_with_its_cause(ledger, form, message, cause):
    with pytest.raises(InputError, match=cause):
        ledger.window("w", Policy(budget=900), form).append(message)


def test_a_tool_that_bedrock_runs_itself_needs_no_answer(ledger):
    use = {"toolUse": {"toolUseId": "s", "name": "nova_grounding", "input": {}, "type": "server_tool_use"}}
    result = {"toolResult": {"toolUseId": "s", "content": [{"text": "found"}]}}
    given = [user("Search.", BEDROCK), assistant([use, result, {"text": "Here."}]), user("Thanks.", BEDROCK)]
    window = ledger.window("w", Policy(budget=900), BEDROCK)
    assert checked(window.advance(*given)).messages == given
    with pytest.raises(InputError, match="belongs in a message of the user"):
        window.append(assistant([result]))


def test_only_the_newest_cache_points_are_sent(ledger):
    window = ledger.window("w", Policy(budget=900), BEDROCK)
    for n in range(6):
        view = checked(window.advance(user([{"text": f"q{n}"}, POINT]), system=[{"text": "s"}, POINT]))
        window.append(assistant("a", BEDROCK))
    assert [POINT in message["content"] for message in view.messages[::2]] == [False] * 3 + [True] * 3


def test_system_messages_and_citations_stay_valid_through_prunes(ledger):
    cited = {"citationsContent": {"content": [{"text": "It is covered."}], "citations": [{"title": "terms"}]}}
    messages = []
    for n in range(20):
        messages += [user(filler(n, 200), BEDROCK), {"role": "system", "content": [{"text": f"Turn {n}."}]}]
        messages.append(assistant([cited, {"text": filler(n + 50, 200)}]))
    window = ledger.window("w", Policy(budget=900), BEDROCK)
    views = list(map(checked, play(window, messages)))
    assert views[1].messages == messages[:5] and window.status().prunes
    assert any("It is covered." in text_of(view) and "terms" not in text_of(view) for view in views)


@pytest.mark.parametrize("form", PARTED)
def test_a_history_with_bytes_and_a_moving_cache_point_only_grows(ledger, form):
    window, history = ledger.window("w", Policy(budget=9000), form), [user([picture(form), {"text": "Look."}], form)]
    for n in range(3):
        history.append(assistant(f"a{n}", form))
        view = window.sync([*history, user([{"text": f"q{n}"}, *[POINT] * (form == BEDROCK)], form)])
        history.append(user(f"q{n}", form))
    assert checked(view).messages[:2] == history[:2] and view.numbers == list(range(7))


@pytest.mark.parametrize("form", PARTED)
def test_an_erased_message_leaves_valid_views_without_its_text(ledger, form):
    window = ledger.window("w", Policy(budget=900), form)
    window.advance(user("Go.", form), *json_step(form, {"account": "DE89"}), user("And on.", form))
    ledger.erase("w", [2], actor="officer", reason="Asked for.")
    for view in (window.view(0), window.advance(assistant("Yes.", form), user("More.", form))):
        assert "DE89" not in text_of(checked(view)) and "And on." in text_of(view)
    assert not ledger.verify().findings
