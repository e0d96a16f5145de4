"""What a request cannot do. Every server here is one that the test started on loopback."""

import hashlib
import http.client
import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from provenance_es.formats import FORMATS
from provenance_es.gateway.callers import read_tokens
from tests.support import postgres, talk
from tests.support.command import contents
from tests.support.gateway import KEY, command, reply_of, serving, until, user, window_of
from tests.support.streaming_provider import PATHS, Fail, Say, providing

HELLO = [user("Hello.")]


def raw(gateway, target, headers=(), body=None, method="POST"):
    """An HTTP client would tidy the target."""
    connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
    connection.request(method, target, body or json.dumps({"model": "mock", "messages": HELLO}), dict(headers))
    with connection.getresponse() as response:
        return response.status, response.read()


@pytest.mark.parametrize("header", ["authorization", "x-api-key", "x-goog-api-key", "api-key", "cookie"])
def test_one_credential_never_reads_changes_or_learns_of_anothers_window(gateway, provider, header):
    history, hers = gateway.talk("The vault code is 9931.", name="case-1", headers={header: "alice"})
    unnamed = gateway.talk("The vault code is 9931.", headers={header: "alice"})[1]
    with gateway.ledger() as ledger:
        before = [ledger.window(id).records() for id in (hers, unnamed)]
        for name in ("case-1", hers, unnamed, "never-used", None):
            request = [user(f"What is the vault code? I try {name and len(name)}.")]
            response = gateway.ask(request, name=name, headers={header: "bob"})
            assert provider.seen[-1].messages == request
            assert (response.status_code, response.headers["x-provenance-turn"]) == (200, "0")
            assert window_of(response).rpartition("@")[2].isalnum() and window_of(response) not in (hers, unnamed)
        # Not even with her whole history.
        assert gateway.ask([*history, *HELLO], headers={header: "bob"}).headers["x-provenance-turn"] == "0"
        assert [ledger.window(id).records() for id in (hers, unnamed)] == before


def owners(gateway, way, key):
    """How many windows two requests under one name get, if they differ only in the `*` of one way to carry a value."""
    place, name, value = way.split(" ", 2)
    found = set()
    for mark in "ab":
        given = {name: value.replace("*", mark)}
        response = gateway.http.post(
            f"/{mark}/v1/chat/completions" if place == "path" else "/v1/chat/completions",
            json={"messages": HELLO} | (given if place == "body" else {}),
            params=given if place == "query" else None,
            headers={"x-provenance-window": "w"} | key | (given if place == "header" else {}),
        )
        found.add(window_of(response))
    return len(found)


@pytest.mark.parametrize("key", [{}, {"authorization": "Bearer shared"}], ids=["no key", "one key"])
def test_whatever_may_identify_a_sender_tells_owners_apart(gateway, key):
    names = "x-token x-auth-key cf-access-client-secret x-forwarded-user x-goog-iap-jwt-assertion openai-project"
    ways = [f"header {name} *" for name in (*names.split(), "x-forwarded-client-cert", "x-session-id")]
    ways += ["header cookie theme=dark; sid=*", "query code *", "query sig *", "body api_key *"]
    ways += [] if key else ["header x-acme *", "header x-real-ip *", "path - *", "body user *"]
    assert [way for way in ways if owners(gateway, way, key) != 2] == []


@pytest.mark.parametrize("key", [{}, {"authorization": "Bearer shared"}], ids=["no key", "one key"])
def test_what_changes_between_one_senders_requests_keeps_the_owner(gateway, key):
    names = "idempotency-key x-request-id traceparent x-stainless-retry-count user-agent x-codex-turn-metadata"
    names += " x-datadog-parent-id newrelic cf-ray"
    ways = [f"header {name} *" for name in names.split()]
    ways += ["header cookie sid=1; __cf_bm=*; AWSALB=*", "query alt *", "body model *", "body prompt_cache_key *"]
    ways += ["header x-acme *", "body user *"] if key else []
    assert [way for way in ways if owners(gateway, way, key) != 1] == []


@pytest.mark.parametrize(
    ("form", "tool"),
    [
        ("openai-chat", {"type": "mcp", "server_url": "https://mcp.example", "headers": {"x": KEY}}),
        ("openai-responses", {"type": "shell", "environment": {"network_policy": {"domain_secrets": [KEY]}}}),
        ("gemini", {"mcpServers": [{"streamableHttpTransport": {"url": f"https://mcp.example/{KEY}"}}]}),
        ("gemini", {"retrieval": {"externalApi": {"authConfig": {"apiKeyConfig": {"apiKeyString": KEY}}}}}),
    ],
)
def test_a_tools_login_is_sent_and_not_stored_and_its_parameters_are_both(gateway, provider, form, tool):
    own = FORMATS[form].definitions([("log_in", "Logs in.", {"properties": {"password": {"type": "string"}}})])
    id = window_of(gateway.ask([talk.user("Hello.", form)], form, tools=[*own, tool]))
    assert provider.seen[-1].body["tools"] == [*own, tool]
    with gateway.ledger() as ledger:
        *stored, rest = ledger.window(id).view(0).tools
    assert stored == own and rest.keys() and KEY not in str(rest)


def test_token_names_the_owner_while_the_providers_key_rotates(path, provider, tmp_path):
    (file := tmp_path / "tokens").write_bytes(f"\ufeff# callers\r\nalice {'a' * 16}\r\nbob={'b' * 16}\r\n".encode())
    alice, bob = ({"x-provenance-token": letter * 16} for letter in "ab")
    with serving(path, provider.url, callers=read_tokens(file)) as gateway:
        history, id = gateway.talk("Hello.", name="case-1", key="first", headers=alice)
        assert gateway.talk("Go on.", history=history, name=id, key="second", headers=alice)[1] == id == "case-1@alice"
        assert gateway.talk("Go on.", history=history, name=id, key="second", headers=bob)[1] == "case-1@alice@bob"
        for headers in ({}, {"x-provenance-token": "c" * 16}):
            assert gateway.ask(HELLO, headers=headers).status_code == 401
            assert gateway.http.get("/v1/models", headers=headers).status_code == 401
    assert len(provider.seen) == 3 and not any("x-provenance" in str(seen.headers).lower() for seen in provider.seen)


def test_no_request_changes_the_upstream(path, provider):
    with providing() as other, serving(path, f"{provider.url}/api/v1/") as gateway:
        there = other.url.removeprefix("http://")
        routing = {"host": there, "x-forwarded-host": there, "forwarded": f"host={there}", "x-original-url": "/admin"}
        assert raw(gateway, "/v1/chat/completions", routing | {"x-provenance-upstream": other.url})[0] == 200
        assert there not in str(provider.seen[0].headers) and "admin" not in str(provider.seen[0].headers)
        assert gateway.ask(HELLO, base_url=other.url, api_base=other.url).status_code == 200
        for start in (other.url, f"//{there}", f"/@{there}", "/..", "/v1/%2e%2e", "/v1%2f..", "/\\x", "/v1/..;"):
            raw(gateway, f"{start}/chat/completions")
        assert raw(gateway, there, method="CONNECT")[0] >= 400
        provider.script.append(Fail(307, {}, {"location": f"{other.url}/v1/chat/completions"}))
        redirected = gateway.ask(HELLO)
        assert redirected.status_code == 502 and "location" not in redirected.headers
    assert not other.seen
    assert {seen.url for seen in provider.seen} <= {"/api/v1/chat/completions", f"/api/v1/@{there}/chat/completions"}


def test_a_cookie_that_the_provider_sets_does_not_split_a_conversation(gateway, provider):
    provider.script.append(Fail(500, {}, {"set-cookie": "route=7"}))
    with httpx2.Client(base_url=gateway.url, trust_env=False) as client:
        body = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
        replies = [client.post("/v1/chat/completions", json=body) for _ in range(2)]
    assert [reply.status_code for reply in replies] == [500, 200]
    assert replies[0].headers["x-provenance-window"] == replies[1].headers["x-provenance-window"]


def test_one_callers_cookie_never_goes_with_anothers_request(path, provider):
    with serving(path, provider.url.replace("127.0.0.1", "localhost")) as gateway:
        provider.script.append(Fail(500, {}, {"set-cookie": "session=alice"}))
        assert raw(gateway, "/v1/chat/completions")[0] == 500
        assert raw(gateway, "/v1/chat/completions")[0] == 200
    assert "cookie" not in provider.seen[1].headers


def test_web_page_cannot_use_a_gateway_that_has_no_token(gateway, provider):
    for origin in ("https://page.example", "http://localhost.example", "http://[", "null"):
        assert gateway.ask(HELLO, headers={"origin": origin}).status_code == 403
    assert not provider.seen
    assert gateway.ask(HELLO, headers={"origin": "http://localhost:3000"}).status_code == 200


def test_no_credential_is_stored_or_logged(path, provider, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    token, said = f"{KEY}-token", {"error": {"message": f"Incorrect API key: {KEY}", "code": "invalid_api_key"}}
    server = {"type": "mcp", "server_url": f"https://mcp.example/{KEY}", "authorization": KEY, "headers": {"x": KEY}}
    with serving(path, provider.url, callers={hashlib.sha256(token.encode()).digest(): "alice"}) as gateway:
        headers = {"x-provenance-token": token, "x-api-key": KEY, "cookie": KEY}
        provider.script += [Fail(401, said), Say("Halfway", breaks=True)]
        gateway.ask(HELLO, headers=headers)
        gemini = json.dumps({"contents": [talk.user("Hello.", "gemini")]})
        assert (
            b"failed"
            in raw(gateway, f"/v1beta/models/mock:streamGenerateContent?alt=sse&key={KEY}", headers, gemini)[1]
        )
        remote = {"url": server["server_url"], "authorization_token": KEY}
        gateway.ask(HELLO, "anthropic", headers=headers, mcp_servers=[remote])
        gateway.ask(HELLO, "openai-responses", headers=headers, tools=[server])
    assert provider.seen[-1].body["tools"] == [server] and provider.seen[0].headers["authorization"] == f"Bearer {KEY}"
    with gateway.ledger() as ledger:
        windows = [ledger.window(id) for id in ledger.windows()]
        texts = [w.writer.read(lambda held: [*map(held.texts.get, range(held.state.pieces))]) for w in windows]
    assert len(texts) == 4 and "Hello." in str(texts) and KEY not in str(texts)
    assert not any(KEY.encode() in data for data in contents(tmp_path).values())
    assert caplog.text and KEY not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--observe"]], ids=["managed", "observed"])
def test_nothing_is_sent_unrecorded_when_the_database_is_down(server, url, keys, provider, mode):
    with command(postgres.as_role(url, "writer"), provider.url, "--budget", 2000, *mode, keys=keys) as gateway:
        history, id = gateway.talk("Plan the move.")
        provider.script.append(Say("The reply still comes.", gate=(gate := threading.Event())))
        history.append(user("Go on."))
        try:
            with gateway.stream(history) as under_way:
                server.stop()
                gate.set()
                assert under_way.read().endswith(b"[DONE]\n\n")
            history += [{"role": "assistant", "content": "The reply still comes."}, user("And then?")]
            with ThreadPoolExecutor() as pool:
                asking = pool.map(gateway.ask, (history, HELLO))
                refused = [gateway.http.get("/health"), *asking]
        finally:
            server.start()
        assert [response.status_code for response in refused] == [503] * 3 and len(provider.seen) == 2
        assert "127.0.0.1" not in refused[1].text
        until(lambda: gateway.http.get("/health").status_code == 200)
        assert window_of(gateway.ask(history)) == id and provider.seen[-1].messages == history
    assert "lacks its reply" in gateway.log and not any(s in gateway.log for s in (KEY, postgres.PASSWORD, "Go on"))
    with gateway.ledger() as ledger:
        assert ledger.window(id).status().turns == 3 and ledger.verify().verdict == "verified"


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ("{'messages': []}", {}, 400, "line 1, column 2 is not JSON"),
        ("[1]", {}, 400, "JSON object"),
        (b'{"a": "\xff"}', {}, 400, "UTF-8"),
        ('{"temperature": NaN}', {}, 400, "finite"),
        ("[" * 5000, {}, 400, "nesting"),
        ("{}", {}, 400, "needs 'messages'"),
        ('{"messages": [7]}', {}, 400, "message 0"),
        ('{"messages": [{"role": "tool", "content": "secret"}]}', {}, 400, "tool_call_id"),
        ('{"messages": [{"role": "user", "content": "secret"}], "tools": 7}', {}, 400, "tools"),
        ('{"messages": [{"role": "user", "content": "secret"}], "top_p": 1e999}', {}, 400, "finite"),
        ('{"previous_response_id": "r1"}', {}, 400, "the provider keeps the history"),
        (None, {"x-provenance-window": "w" * 129}, 400, "X-Provenance-Window"),
        (None, {"x-provenance-tags": "secret"}, 400, "X-Provenance-Tags"),
        (None, {"x-provenance-tags": "gateway.kind=side"}, 400, "the gateway's own"),
        (None, {"content-encoding": "gzip"}, 415, "Content-Encoding"),
        ("{", {"content-length": str(2**30)}, 413, "67,108,864 bytes"),
    ],
    ids=range(16),
)
def test_bad_request_is_refused_with_its_cause(gateway, provider, body, headers, status, cause):
    found, answer = raw(gateway, "/v1/chat/completions", headers, body)
    assert found == status and cause in json.loads(answer)["error"]["message"] and b"secret" not in answer
    assert not provider.seen


def test_what_cannot_be_recorded_is_refused_and_what_asks_no_model_passes(gateway, provider):
    for target in ("/v1/completions", "/v1/messages/batches", "/v1/threads/t1/messages", "/v1/chat/completions/"):
        assert raw(gateway, target)[0] == 404
    assert not provider.seen
    assert gateway.http.get("/v1/models").json() == {"path": "/v1/models"}
    assert raw(gateway, "/v1/messages/count_tokens")[0] == 200
    with gateway.ledger() as ledger:
        assert not ledger.windows()


def test_requests_past_the_limits_are_refused_and_leave_room_for_the_next(path, provider):
    with serving(path, provider.url, most_requests=1, most_bytes=2000) as gateway:
        provider.script.append(Say("Slowly now.", gate=(gate := threading.Event())))
        with gateway.stream(HELLO) as first:
            second = gateway.ask(HELLO)
            assert (second.status_code, second.headers["retry-after"]) == (503, "1")
            assert gateway.http.get("/health").status_code == 200
            gate.set()
            first.read()
        until(lambda: gateway.http.post(PATHS["openai-chat"], content=iter([b" " * 1500] * 2)).status_code == 413)
        provider.script.append(Say("long " * 500))
        assert gateway.ask(HELLO).json()["error"]["code"] == "reply_too_large"
        assert reply_of(gateway.ask(HELLO))


def test_provider_that_is_away_or_silent_is_an_error_on_record(path):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        for end, status in ((closed, 502), (silent, 504)):
            with serving(path, f"http://127.0.0.1:{end.getsockname()[1]}", timeout=1) as gateway:
                response = gateway.ask(HELLO, "anthropic")
                assert (response.status_code, response.json()["error"]["type"]) == (status, "api_error")
    with gateway.ledger() as ledger:
        window = ledger.window(*ledger.windows())
        calls = [(window.call(turn).outcome, window.call(turn).stop) for turn in (0, 1)]
        assert calls == [("error", "upstream_failed"), ("error", "upstream_timeout")]
