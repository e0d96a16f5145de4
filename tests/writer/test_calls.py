"""The call on the record: settings, what the provider reported, and failures."""

import asyncio
import hashlib
import threading
from datetime import UTC, datetime

import pytest

from provenance_es import InputError, Ledger, NotFoundError, Policy, Reply
from provenance_es.aio import AsyncLedger
from tests.support.talk import assistant, user


def completion(text="Fine.", id="c1", tokens=20):
    usage = {"prompt_tokens": tokens, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 8}}
    choice = {"index": 0, "message": assistant(text), "finish_reason": "stop"}
    return {"id": id, "object": "chat.completion", "model": "m-2026", "choices": [choice], "usage": usage}


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "calls.db") as opened:
        yield opened
        report = opened.verify()
        assert (report.findings, report.incomplete) == ([], [])


@pytest.fixture(params=[1, 2])
def window(ledger, request):
    return ledger.window("w", Policy(budget=2000, version=request.param))


def names(window, start=0):
    return [record.event.name for record in window.records()[start:]]


def stored(window):
    """All that the window's chain holds, and all its evidence."""
    pieces = window.writer.read(lambda held: [held.texts.get(n) for n in range(held.state.pieces)])
    return repr([record.event for record in window.records()]), repr(pieces)


def test_a_response_records_its_call_in_the_commit_of_its_message(window):
    window.advance(user("Hello"), settings={"model": "m", "temperature": 0.2, "reasoning": {"effort": "low"}})
    window.append(completion(), sent=b"{}")
    call = window.call()
    assert (call.asked, call.model, call.response_id, call.outcome) == ("m", "m-2026", "c1", "complete")
    assert (call.input_tokens, call.cached_tokens, call.output_tokens) == (20, 8, 3)
    assert call.settings == {"model": "m", "temperature": 0.2, "reasoning": {"effort": "low"}}
    assert call.sent == hashlib.sha256(b"{}").hexdigest()
    message, answer = window.records()[-2:]
    assert message.stamp == answer.stamp
    assert window.message(1) == assistant("Fine.")


def test_a_turn_without_settings_or_response_gains_no_event(window):
    start = window.status().events
    window.advance(user("Hello"))
    window.append(assistant("Fine."))
    assert names(window, start) == ["appended.1", "turn-taken.1", "appended.1"]
    assert (window.call().outcome, window.call().settings) == (None, {})


def test_a_response_given_to_the_next_turn_is_of_the_turn_before(window):
    window.advance(user("Hello"))
    window.advance(completion(), user("And?"))
    assert [window.call(turn).response_id for turn in (0, 1)] == ["c1", None]


def test_a_response_that_no_turn_waits_for_is_only_history(window):
    window.append(user("Hello"), completion())
    window.advance(user("And?"))
    window.append(completion(id="c2"))
    window.append(completion(id="c3"))
    assert window.call().response_id == "c2"
    assert window.status().messages == 5


def test_the_chain_holds_no_words_and_the_ledger_no_credential(window):
    settings = {
        "model": "m",
        "max_tokens": 50,
        "user": "ada",
        "stop": ["zebra"],
        "metadata": {"seed": 5551234},
        "api_key": "sk-1",
        "extra_headers": {"X-Own": "sk-2"},
        "mcp_servers": [{"url": "https://me:sk-3@mcp.example/a?k=sk-4", "authorization_token": "sk-5"}],
        "messages": [user("Hello")],
    }
    window.advance(user("Hello"), settings=settings)
    window.failed(RuntimeError("Incorrect API key sk-6, in a request about zebra"))
    chain, evidence = stored(window)
    assert [word for word in ("'ada'", "zebra", "5551234", "sk-") if word in chain] == []
    assert "sk-" not in evidence
    assert window.call().settings.keys() == {"model", "max_tokens", "user", "stop", "metadata", "mcp_servers"}
    assert (window.call().outcome, window.call().stop) == ("error", "RuntimeError")


def test_erasure_takes_the_digest_and_the_private_settings_and_leaves_the_rest(ledger, window):
    settings = {"model": "m", "user": "ada"}
    for _ in range(2):
        window.advance(user("Hello"), settings=settings)
        window.append(completion(), sent=b"{}")
    assert stored(window)[1].count("ada") == 1
    ledger.erase("w", [0], actor="dpo", reason="asked")
    call = window.call()
    assert (call.settings, call.sent, call.input_tokens) == ({"model": "m"}, None, 20)
    window.advance(user("Again"), settings=settings)
    assert window.call().settings == settings


def test_overlapping_threads_each_answer_their_own_turn(window):
    window.advance(user("First"))
    other = threading.Thread(target=lambda: (window.advance(user("Second")), window.advance(user("Third"))))
    other.start()
    other.join()
    window.append(completion(id="first"))
    window.append(completion(id="second"), turn=1)
    assert [window.call(turn).response_id for turn in range(3)] == ["first", "second", None]


def test_overlapping_tasks_each_answer_their_own_turn(ledger):
    async def main():
        window, both = await AsyncLedger(ledger).window("w", Policy(budget=2000)), asyncio.Barrier(2)

        async def ask(name):
            view = await window.advance(user(name))
            await both.wait()
            await window.append(completion(id=name))
            return (await window.call(view.turn)).response_id

        return await asyncio.gather(ask("a"), ask("b"))

    assert asyncio.run(main()) == ["a", "b"]


def test_an_observed_turn_has_its_call_and_a_log_s_claims_name_their_source(window):
    at = datetime(2026, 3, 1, 12, tzinfo=UTC)
    window.observe([user("Hello")], settings={"model": "m"})
    window.append(Reply([assistant("Fine.")], input_tokens=7, source="codex", at=at))
    call = window.call()
    assert (call.model, call.input_tokens, call.source, call.at) == ("m", 7, "codex", at)


def test_a_report_that_is_nonsense_does_not_cost_the_reply(window):
    window.advance(user("Hello"))
    window.append({**completion(), "model": "my own model", "usage": {"prompt_tokens": -4, "completion_tokens": "x"}})
    assert (window.call().model, window.call().input_tokens) == ("my own model", None)
    assert "my own" not in stored(window)[0]


def test_wrong_arguments_store_nothing(window):
    with pytest.raises(NotFoundError):
        window.failed(RuntimeError())
    window.advance(user("Hello"))
    events = window.status().events
    for wrong in (
        lambda: window.append(completion(), turn=3),
        lambda: window.append(assistant("Fine."), turn=0),
        lambda: window.append(completion(), sent="the body"),
        lambda: window.advance(user("Hi"), settings="m"),
        lambda: window.advance(user("Hi"), note=" "),
    ):
        with pytest.raises(InputError):
            wrong()
    assert window.status().events == events


def test_a_note_is_shown_in_its_own_turn_only(ledger):
    window = ledger.window("w", Policy(budget=2000))
    assert window.advance(user("Hello"), note="It is noon.").messages == [user("Hello"), user("It is noon.")]
    assert window.advance(assistant("Hi"), user("And?")).messages == [user("Hello"), assistant("Hi"), user("And?")]
