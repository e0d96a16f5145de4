"""What a window takes: untidy logs, the SDKs' objects, and nothing past a limit."""

import json

import pytest
from pydantic import BaseModel

from provenance_es import InputError, InvalidMessageError, Ledger, Policy, limits
from provenance_es.domain.events import Repaired
from provenance_es.formats.base import NO_RESULT
from tests.support.checker import check_request
from tests.support.talk import FORMATS, assistant, events_of, exchange, filler, play, text_of, user

POLICY = Policy(budget=4000)


def untidy_logs(form):
    (call, result), (other_call, other_result) = (
        exchange(form, (f"call_{n}", "read", {"page": n}, f"page {n} says hello")) for n in (1, 2)
    )
    logs = {
        "a call without its result": [user("Go."), call, user("Well?")],
        "a result without its call": [user("Go."), result],
        "a result given twice": [user("Go."), call, result, result],
        "the wrong result": [user("Go."), call, other_result],
        "a result that opens the log": [result, user("Go.")],
        "one id for parallel calls": [user("Go."), *exchange(form, ("c", "a", {}, "page 1"), ("c", "b", {}, "hello"))],
        "a lone surrogate": [user("Half an emoji: \ud83d")],
    }
    if form != "openai-chat":
        logs["an id used again"] = [user("Go."), call, result, other_call, other_result, call, result]
    if form != "openai-responses":
        logs["a result that comes late"] = [user("Go."), call, user("Hurry."), result]
    if form == "openai-chat":
        logs["an empty list of calls"] = [user("Go."), {**assistant("Hello."), "tool_calls": []}, user("Well?")]
        logs["a function message among results"] = [user("Go."), call, {"role": "function", "content": ""}, result]
        logs["a reply without content"] = [user("Go."), assistant(None), user("Well?")]
    if form == "openai-responses":
        logs["reasoning without a reply"] = [user("Go."), {"type": "reasoning", "summary": []}, user("Well?")]
        logs["reasoning before a result"] = [user("Go."), call, {"type": "reasoning", "summary": []}, result]
    if form == "anthropic":
        words = {"type": "text", "text": "And hurry."}
        logs["no user message first"] = [call, result]
        logs["empty text"] = [user("Go."), assistant(""), user([{"type": "text", "text": " "}, words])]
        logs["text before the results"] = [user("Go."), call, user([words, *result["content"]])]
        logs["an id with a colon"] = [user("Go."), *exchange(form, ("functions.read:0", "read", {}, "hello"))]
    return [pytest.param(form, log, id=f"{form}: {name}") for name, log in logs.items()]


@pytest.mark.parametrize(("form", "log"), [case for form in FORMATS for case in untidy_logs(form)])
def test_an_untidy_log_is_stored_as_it_came_and_repaired_in_the_view_alone(form, log, path):
    with pytest.raises((AssertionError, UnicodeError)):
        check_request(form, log)
    with Ledger(path) as ledger:
        view = ledger.window("w", POLICY, form).advance(*log)
    check_request(form, view.messages)
    assert text_of(view).count("hello") == json.dumps(log).count("hello")
    with Ledger(path) as ledger:
        window = ledger.window("w")
        assert [window.message(number) for number in window.conversation()] == log
        assert window.view() == view and events_of(window, Repaired)
        later = play(window, [*(each(filler(n, 900)) for n in range(12) for each in (user, assistant))])
        for each in later:
            check_request(form, each.messages)
        ledger.checkpoint()
        assert window.status().prunes and ledger.verify().verdict == "verified"


def test_a_reply_that_was_logged_block_by_block_keeps_each_result_with_its_call(ledger):
    whole = exchange("anthropic", ("a", "read", {}, "one"), ("b", "list", {}, "two"))
    split = [{**message, "content": [block]} for message in whole for block in message["content"]]
    assert ledger.window("w", POLICY, "anthropic").advance(user("Go."), *split).messages == [user("Go."), *whole]


@pytest.mark.parametrize("form", FORMATS)
def test_unknown_fields_and_parts_pass_through(form, ledger):
    parts = [{"type": "hologram", "depth": 2**70, "scale": 0.1, "note": None}, {"type": "text", "text": "\x00é😀"}]
    message = {**user(parts), "x-trace": {"ids": [1, True]}}
    assert ledger.window("w", POLICY, form).advance(message).messages == [message]


def test_neither_the_message_given_nor_the_view_is_shared_with_the_window(ledger):
    window, message = ledger.window("w", POLICY), user([{"type": "text", "text": "Go."}])
    view = window.advance(message)
    message["content"][0]["text"] = view.messages[0]["content"][0]["text"] = "Stop."
    assert window.view().messages == [window.message(0)] == [user([{"type": "text", "text": "Go."}])]


def test_the_objects_of_the_chat_sdk_are_messages(ledger):
    from openai.types.chat import ChatCompletion, ParsedChatCompletionMessage

    call, result = exchange("openai-chat", ("call_1", "read", {"page": 1}, "hello"))
    choice = {"index": 0, "finish_reason": "tool_calls", "message": call}
    completion = ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])
    parsed = ParsedChatCompletionMessage[dict](**call, parsed={"page": 1})
    parsed.tool_calls[0].function.parsed_arguments = {"page": 1}
    for place, reply in enumerate((completion, completion.choices[0].message, parsed)):
        view = ledger.window(f"w{place}", POLICY).advance(user("Go."), reply, result)
        assert view.messages == [user("Go."), {"role": "assistant", "tool_calls": call["tool_calls"]}, result]


def test_the_objects_of_the_responses_sdk_are_messages(ledger):
    from openai.types.responses import ParsedResponse, Response

    call, result = exchange("openai-responses", ("call_1", "read", {"page": 1}, "hello"))
    items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}, call]
    fields = {"id": "1", "created_at": 0, "model": "m", "object": "response", "tools": [], "tool_choice": "auto"}
    response = Response(**fields, parallel_tool_calls=True, output=items)
    with_parsed = [items[0], {**call, "parsed_arguments": {"page": 1}}]
    parsed = ParsedResponse[dict](**fields, parallel_tool_calls=True, output=with_parsed)
    for place, reply in enumerate((response, response.output, parsed, parsed.output)):
        view = ledger.window(f"w{place}", POLICY, "openai-responses").advance(user("Go."), reply, result)
        assert view.request() == {"input": [user("Go."), *items, result]}


def test_the_objects_of_the_anthropic_sdk_are_messages(ledger):
    from anthropic.types import Message

    call, result = exchange("anthropic", ("call_1", "read", {"page": 1, "after": None}, "hello"))
    call["content"].insert(0, {"type": "thinking", "thinking": "Read it.", "signature": "abc"})
    reply = Message(id="1", model="m", type="message", usage={"input_tokens": 1, "output_tokens": 1}, **call)
    for place, given in enumerate((reply, assistant(reply.content))):
        window = ledger.window(f"w{place}", POLICY, "anthropic")
        window.advance(user("Go."), system="Be brief.")
        view = window.advance(given, result)
        assert view.request() == {"system": "Be brief.", "messages": [user("Go."), call, result]}


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


class Reply(BaseModel):
    extra: list


def circular():
    message = user("SECRET")
    message["self"] = message
    return message


BAD = {
    "not an object": lambda: "SECRET",
    "no role": lambda: {"content": "SECRET"},
    "an unknown role": lambda: {"role": "SECRET", "content": "SECRET"},
    "no content": lambda: {"role": "user"},
    "a number as content": lambda: user(7),
    "a part without a type": lambda: user([{"text": "SECRET"}]),
    "calls by the user": lambda: {**user("SECRET"), "tool_calls": [1]},
    "bytes": lambda: user(b"SECRET"),
    "not a number": lambda: {**user("SECRET"), "score": float("nan")},
    "circular": circular,
    "one level too deep": lambda: {**user("SECRET"), "extra": nested(limits.NESTING)},
    "too deep within an object": lambda: {**user("SECRET"), "extra": Reply(extra=nested(limits.NESTING))},
    "far too deep": lambda: {**user("SECRET"), "extra": nested(100_000)},
    "too large": lambda: user("SECRET".ljust(limits.MESSAGE_BYTES)),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("fault", BAD)
def test_an_invalid_message_stores_nothing_and_its_error_gives_the_place_but_no_text(form, fault, ledger):
    window = ledger.window("w", POLICY, form)
    before = window.status()
    with pytest.raises(InvalidMessageError, match="message 1 of those given") as error:
        window.advance(user("Go."), BAD[fault]())
    assert "SECRET" not in str(error.value)
    assert window.status() == before


@pytest.mark.parametrize("form", ["openai-chat", "openai-responses"])
def test_a_tool_result_of_another_format_is_not_taken_for_the_words_of_the_user(form, ledger):
    with pytest.raises(InvalidMessageError, match="belongs to the anthropic format"):
        ledger.window("w", POLICY, form).append(exchange("anthropic", ("c", "read", {}, "hello"))[1])


def test_what_is_just_within_the_limits_is_taken(ledger):
    deepest = {**user("Go."), "extra": nested(limits.NESTING - 1)}
    assert ledger.window("w" * limits.NAME_LENGTH, POLICY).advance(deepest).messages == [deepest]


@pytest.mark.parametrize(
    "name", ["", "w" * (limits.NAME_LENGTH + 1), "w" * 10**7, "a\nb", "\x1b[2J", "\ud800", 7], ids=range(7)
)
def test_a_bad_id_or_actor_is_refused(name, ledger):
    with pytest.raises(InputError, match="a window id must"):
        ledger.window(name, POLICY)
    with pytest.raises(InputError, match="an actor must"):
        ledger.window("w", POLICY).append(user("Go."), actor=name)
    assert ledger.windows() == ["w"] and ledger.window("w").status().messages == 0


def test_a_user_who_speaks_while_a_tool_runs_does_not_part_the_call_from_its_output(ledger):
    call, output = exchange("openai-responses", ("c", "read", {}, "hello"))
    log = [user("Go."), call, user("Leave the archive alone."), output]
    window = ledger.window("w", Policy(budget=1000), "openai-responses")
    assert window.advance(*log).messages == log
    for n in range(30):
        view = window.advance(
            *exchange("openai-responses", (f"c{n}", "read", {}, "hello" if n % 2 else filler(n, 900)))
        )
        check_request("openai-responses", view.messages)
        assert log[2] in view.messages


def test_a_call_that_the_user_broke_off_is_closed_before_their_words(ledger):
    call, _ = exchange("openai-responses", ("c", "read", {}, ""))
    view = ledger.window("w", POLICY, "openai-responses").advance(user("Go."), call, user("Stop."))
    assert [item.get("output") or item.get("content") for item in view.messages[2:]] == [NO_RESULT, "Stop."]


def test_the_users_words_among_results_are_no_duplicate_when_only_the_results_come_again(ledger):
    window = ledger.window("w", Policy(budget=1000), "anthropic")
    window.append(user("Go."))
    for n in range(30):
        call, results = exchange("anthropic", (f"a{n}", "read", {}, filler(n, 400)), (f"b{n}", "status", {}, "fine"))
        first, second = results["content"]
        words = [{"type": "text", "text": "Leave the archive alone."}] * (n == 0)
        assert "Leave the archive" in text_of(window.advance(call, user([first, *words]), user([second])))
        window.advance(*exchange("anthropic", (f"c{n}", "status", {}, "fine")))


@pytest.mark.parametrize("form", FORMATS)
def test_a_call_that_was_withdrawn_gives_up_its_id(form, path):
    log = [user("Go."), *exchange(form, ("c", "read", {}, "hello"))]
    for _ in range(3):
        with Ledger(path) as ledger:
            window = ledger.window("w", POLICY, form)
            assert window.advance(*log).messages == log
            check_request(form, window.advance(*log).messages)
            window.rewind(window.conversation()[0], reason="Start again.")
            assert window.preview(*log).messages == log
            assert ledger.verify().findings == []


def test_arguments_of_another_type_raise_no_foreign_error(ledger):
    window = ledger.window("w", POLICY)
    assert [window.append(user("Go."), pin=pin) for pin in (None, 1)] == [[0], [1]]
    assert window.status().pins == (1,)
    window.advance()
    with pytest.raises(InputError, match="no turn '0'"):
        window.view("0")


@pytest.mark.parametrize(
    "call",
    [
        lambda window, n: window.pin(n + 2, key="k"),
        lambda window, n: window.release(n, actor="a", reason="r", key="k"),
        lambda window, n: window.rewind(3 - n, reason="r", key="k"),
        lambda window, n: window.hold(not n, actor="a", reason="r", key="k"),
        lambda window, n: window.recall(n, as_text=True, key="k"),
        lambda window, n: window.recall(f"fact {n}", key="k"),
    ],
    ids=["pin", "release", "rewind", "hold", "recall", "query"],
)
def test_a_key_serves_a_retry_and_is_refused_for_other_arguments(ledger, call):
    window = ledger.window("w", POLICY)
    window.append(user("One."), assistant("Two."), pin=True)
    window.advance(user("Three."), assistant("Four."))
    first, events = call(window, 0), window.status().events
    assert call(window, 0) == first
    with pytest.raises(InputError, match="other messages or arguments"):
        call(window, 1)
    assert window.status().events == events
