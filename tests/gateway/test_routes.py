"""The less common ways to a provider: Vertex AI, OpenAI's compaction, and a proxy. Every server is on loopback."""

import base64
import datetime
import hashlib
import ipaddress
import os
import re
import select
import socket
import socketserver
import ssl
import threading

import aiohttp
import anthropic
import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from provenance_es import InputError
from provenance_es.gateway import upstream
from provenance_es.gateway.threads import COMPACTION
from tests.support.gateway import KEY, RULE, module, reply_of, rewinds, serving, user
from tests.support.streaming_provider import Fail, providing

HELLO = [user("Hello.")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_claude_on_vertex_is_managed_and_named_by_its_path(gateway, provider, stream):
    client = anthropic.AnthropicVertex(base_url=f"{gateway.url}/v1", region="global", project_id="p", access_token=KEY)
    history, model = [], "claude-mock@20260101"
    for text in (RULE, *map(module, "abcdefgh")):
        history.append(user(text))
        if stream:
            with client.messages.stream(model=model, max_tokens=9, messages=history) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(model=model, max_tokens=9, messages=history)
        history.append({"role": "assistant", "content": reply.content})
    last = provider.seen[-1]
    assert last.url.endswith(f"/publishers/anthropic/models/{model}:{'streamRaw' if stream else 'raw'}Predict")
    assert "model" not in last.body and last.body["anthropic_version"] and RULE in str(last.messages)
    client.messages.count_tokens(model=model, messages=history[:-1])
    assert len(provider.seen[-1].messages) == len(history) - 1
    with gateway.ledger() as ledger:
        (window,) = map(ledger.window, ledger.windows())
        assert window.status().turns == 9 and window.status().prunes and not rewinds(window)
        assert (window.call().asked, window.call().outcome) == (model, "complete")
        assert window.call().sent == hashlib.sha256(last.data).hexdigest()


@pytest.mark.parametrize("observe", [False, True], ids=["managed", "observed"])
@pytest.mark.parametrize("name", [{"x-provenance-window": "case-1"}, {}], ids=["named", "unnamed"])
def test_compaction_by_openai_has_a_window_of_its_own_and_the_conversation_goes_on(path, provider, name, observe):
    with serving(path, provider.url, observe=observe) as gateway:
        responses = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY, default_headers=name).responses

        def say(history, *texts):
            for text in texts:
                history = [*history, user(text)]
                output = responses.create(model="mock", input=history).output
                history += (item.model_dump(exclude_none=True) for item in output)
            return history

        history, texts = [], []
        for n in (1, 2):
            texts += [f"Plan move {n}.", f"Go on with {n}."]
            history = say(history, *texts[-2:])
            kept = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": t}]} for t in texts]
            output = [*kept, {"type": "compaction", "id": f"cmp_{n}", "encrypted_content": f"sealed-{n}"}]
            usage = {"input_tokens": 60, "output_tokens": 8}
            provider.script.append(
                Fail(200, {"id": "c1", "object": "response.compaction", "output": output, "usage": usage})
            )
            compacted = responses.compact(model="mock", input=history).output
            assert provider.seen[-1].body == {"model": "mock", "input": history}
            history = [item.model_dump(exclude_none=True, warnings=False) for item in compacted]
        history = say(history, "And then?", "Thanks.")
        assert provider.seen[-1].messages == history[:-2]
    with gateway.ledger() as ledger:
        (main,) = map(ledger.window, ledger.find({"gateway.kind": "conversation"}))
        assert main.status().turns == 6 and rewinds(main) == [COMPACTION] * 2 * (not observe)
        call = ledger.window(ledger.find({"gateway.kind": "compaction"})[-1]).call()
        assert (call.outcome, call.response_id, call.input_tokens, call.output_tokens) == ("complete", "c1", 60, 8)
        assert "sealed-" in str(call.unfinished) and ledger.verify().verdict == "verified"


class _Tunnel(socketserver.StreamRequestHandler):
    """It connects to the test's provider, whatever it is asked for."""

    def handle(self):
        self.server.asked.append(head := b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        if base64.b64encode(b"ann:pass word").decode() not in head and self.server.needs_login:
            self.wfile.write(b"HTTP/1.1 407 Log in\r\nContent-Length: 0\r\n\r\n")
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self.server.provider_port)) as far:
            other = {far: self.request, self.request: far}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[end].sendall(data)


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """A proxy with a `provider` that speaks TLS, and a gateway that does not know loopback from another host."""
    key, name, now = (
        ed25519.Ed25519PrivateKey.generate(),
        x509.Name.from_rfc4514_string("CN=mock"),
        datetime.datetime.now(),
    )
    day, address = datetime.timedelta(1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([address]), False).sign(key, None)
    pem, file = serialization.Encoding.PEM, tmp_path / "provider.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    (trusting := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).load_verify_locations(file)
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
    monkeypatch.setattr(upstream, "LOOPBACK", re.compile("nowhere"))
    for variable in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    with providing(tls) as provider, socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.provider, server.provider_port = provider, int(provider.url.rpartition(":")[2])
        server.asked, server.needs_login, server.at = [], False, f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HTTPS_PROXY", "http://{}"), ("https_proxy", "{}"), ("ALL_PROXY", "http://ann:pass%20word@{}/")],
)
def test_provider_is_reached_through_the_proxy_which_sees_no_key(path, proxy, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(proxy.at))
    proxy.needs_login = "@" in value
    with serving(path, proxy.provider.url) as gateway:
        assert reply_of(gateway.ask(HELLO))
    (asked,) = proxy.asked
    assert asked.startswith(f"CONNECT 127.0.0.1:{proxy.provider_port} ") and KEY not in asked
    assert "proxy-authorization" not in proxy.provider.seen[0].headers


@pytest.mark.parametrize("exempt", ["*", "other.example, 127.0.0.1", "127.0.0.1:{}"])
def test_no_proxy_exempts_the_provider(path, proxy, monkeypatch, exempt):
    monkeypatch.setenv("HTTPS_PROXY", proxy.at)
    monkeypatch.setenv("NO_PROXY", exempt.format(proxy.provider_port))
    with serving(path, proxy.provider.url) as gateway:
        assert reply_of(gateway.ask(HELLO)) and not proxy.asked


def test_proxy_that_fails_is_named_as_the_cause_without_its_password(path, proxy, monkeypatch):
    proxy.needs_login = True
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for at, cause in ((proxy.at, "answered 407"), (f"127.0.0.1:{closed.getsockname()[1]}", "cannot be reached")):
            monkeypatch.setenv("HTTPS_PROXY", f"http://ann:secret@{at}")
            with serving(path, proxy.provider.url) as gateway:
                response = gateway.ask(HELLO)
            assert (
                response.status_code == 502 and f"the proxy {cause}" in response.text and "secret" not in response.text
            )
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://ann:secret@{proxy.at}")
    with pytest.raises(InputError, match="HTTPS_PROXY must be the URL of an HTTP proxy") as caught:
        upstream.proxy_for(upstream.address(proxy.provider.url))
    assert "secret" not in str(caught.value) and not proxy.provider.seen
