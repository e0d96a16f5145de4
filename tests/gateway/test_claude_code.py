"""Requests in the shapes that Claude Code gives them."""

import copy
import json

from provenance_es.domain import events as ev
from provenance_es.gateway.threads import COMPACTION
from tests.support.gateway import KEY, RULE, events, module, rewinds, window_of
from tests.support.streaming_provider import Say

MARK = {"cache_control": {"type": "ephemeral"}}
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("Read", "Agent")]


def text(words, **more):
    return {"type": "text", "text": words, **more}


class ClaudeCode:
    """Its first system block changes, and its cache mark moves. The marked message is a list, and later a string."""

    def __init__(self, gateway):
        self.gateway, self.calls = gateway, 0

    def send(self, history, prompt="You are a coding agent.", tools=TOOLS):
        self.calls += 1
        messages = copy.deepcopy(history)
        last = messages[-1]
        last["content"] = [text(last["content"])] if isinstance(last["content"], str) else last["content"]
        last["content"][-1] |= MARK
        billing = text(f"x-anthropic-billing-header: cc_version=2.1.0; cch={self.calls:05x};")
        self.body = {"model": "mock", "max_tokens": 99, "stream": True, "messages": messages, "tools": tools}
        self.body |= {"system": [billing, text(prompt, **MARK), text("Be brief.", **MARK)], "context_management": {}}
        headers = {"x-claude-code-session-id": "5e55-1011", "x-api-key": KEY, "anthropic-beta": "claude-code"}
        response = self.gateway.http.post("/v1/messages?beta=true", json=self.body, headers=headers)
        assert response.status_code == 200 and "message_stop" in response.text, response.text
        return window_of(response)

    def work(self, provider, history, steps):
        for _ in range(steps):
            call = f"call_{len(provider.seen) + 1}"
            provider.script.append(Say(call=("Read", {"path": call})))
            id = self.send(history)
            use = {"type": "tool_use", "id": call, "name": "Read", "input": {"path": call}}
            result = {"type": "tool_result", "tool_use_id": call, "content": module(call)}
            history += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        return id


def opening():
    task = [text("<system-reminder>The date is 4 January.</system-reminder>"), text(f"Review the modules. {RULE}")]
    return [{"role": "user", "content": task}, {"role": "system", "content": "These skills are there: none."}]


def test_requests_come_out_as_they_went_in_until_the_first_prune(gateway, provider):
    client, history = ClaudeCode(gateway), opening()
    for _ in range(3):
        client.work(provider, history, 1)
        assert provider.seen[-1].body == client.body
    assert provider.seen[-1].url == "/v1/messages?beta=true"
    assert provider.seen[-1].headers["anthropic-beta"] == "claude-code"


def test_session_with_a_title_a_subagent_and_a_compaction_is_one_conversation(gateway, provider):
    client, history = ClaudeCode(gateway), opening()
    title = client.send([{"role": "user", "content": "Review the modules."}], "Write a title.", [])
    main = client.work(provider, history, 8)
    helper = client.send([{"role": "user", "content": "Find the schema."}], "You search files.", TOOLS[:1])
    assert client.work(provider, history, 8) == main
    assert RULE in json.dumps(provider.seen[-1].messages)

    history[-1]["content"].append(text("Your task is to create a detailed summary of the conversation so far."))
    summarising = client.send(history)
    summary = "This session is being continued from a previous conversation. Sixteen modules were read."
    assert client.work(provider, [{"role": "user", "content": summary}], 2) == main

    with gateway.ledger() as ledger:
        kinds = {id: ledger.window(id).tags()["gateway.kind"] for id in ledger.windows()}
        assert kinds == {main: ["conversation"], title: ["side"], helper: ["side"], summarising: ["compaction"]}
        window, report = ledger.window(main), ledger.verify()
        assert main.startswith("5e55-1011@") and window.status().prunes >= 3 and rewinds(window) == [COMPACTION]
        assert len(events(window, ev.Framed)) == 1
        assert report.verdict == "verified"
        assert [(loss.window, loss.way) for loss in report.lost if loss.kind == "rule"] == [(main, "rewind")]
