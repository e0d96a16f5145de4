"""Rules that providers have beyond pairing a call with its result. Every view is checked, and every record replayed."""

import json
import random
import re

import pytest

from provenance_es import InvalidMessageError, Ledger, Policy
from provenance_es.domain.events import Pruned, Repaired
from tests.support.checker import check_cache_marks, check_request
from tests.support.talk import assistant, events_of, exchange, filler, text_of, user

MARK = {"type": "ephemeral"}
SIGNED = {"type": "thinking", "thinking": "Let me see.", "signature": "SEALED"}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def system(words, **more):
    return {"role": "system", "content": words, **more}


def use(call, **more):
    return {"type": "tool_use", "id": call, "name": "probe", "input": {"about": call}, **more}


def result(call, content, **more):
    return {"type": "tool_result", "tool_use_id": call, "content": content, **more}


def server_use(call):
    return {"type": "server_tool_use", "id": call, "name": "web_search", "input": {"query": call}}


def server_result(call):
    return {"type": "web_search_tool_result", "tool_use_id": call, "content": [{"title": filler(call, 200)}]}


def function(call, **more):
    return {"type": "function_call", "call_id": call, "name": "probe", "arguments": json.dumps({"n": call}), **more}


def output(call, said, **more):
    return {"type": "function_call_output", "call_id": call, "output": said, **more}


def chat_on(window, turns, reply=lambda n: assistant(filler(n, 900))):
    return [window.advance(reply(n), user(f"What about part {n}?")) for n in range(turns)]


def assert_sound(ledger, window):
    for turn in range(window.status().turns):
        check_request(window.format, window.view(turn).messages)
    report = ledger.verify()
    assert (report.findings, report.depth) == ([], "evidence")


@pytest.fixture
def window_of(ledger):
    made = []

    def make(form, budget=1500, **policy):
        made.append(ledger.window(f"w{len(made)}", Policy(budget=budget, **policy), form))
        return made[-1]

    yield make
    for window in made:
        assert_sound(ledger, window)


def paused_search(n):
    yield [user(f"Look up item {n}.")]
    yield [assistant([text("Looking."), server_use(f"s{n}")])]
    yield [assistant([server_result(f"s{n}"), text(filler(n, 400))]), user("Thanks.")]


def code_that_calls(n):
    made = {"type": "code_execution_20260120", "tool_id": f"s{n}"}
    yield [user(f"Work out item {n}.")]
    yield [assistant([server_use(f"s{n}"), use(f"a{n}", caller=made)]), user([result(f"a{n}", filler(n, 900))])]
    yield [assistant([use(f"b{n}", caller=made)]), user([result(f"b{n}", filler(-n, 900))])]
    yield [assistant([server_result(f"s{n}"), text("Worked out.")]), user("Thanks.")]


def running_call(n):
    yield [user(f"Start job {n}."), assistant([use(f"r{n}")]), user([result(f"r{n}", "Queued.", status="running")])]
    yield [assistant(filler(n, 1500)), user([result(f"r{n}", filler(n, 300), status="running")])]
    yield [assistant(filler(-n, 1500)), user([result(f"r{n}", f"Job {n} passed.")])]


def async_call(n):
    yield [user(f"Start job {n}."), function(f"r{n}", **{"async": True}), assistant("Started."), user("Go on.")]
    yield [assistant(filler(n, 2500)), user("And then?")]
    yield [assistant(filler(-n, 900)), output(f"r{n}", f"Job {n} passed.")]


def program(n):
    made = {"caller": {"type": "program", "caller_id": f"p{n}"}}
    code = {"type": "program", "id": f"cm_{n}", "call_id": f"p{n}", "code": "run()", "fingerprint": "f"}
    yield [user(f"Run batch {n}."), code, function(f"a{n}", **made), output(f"a{n}", filler(n, 1500), **made)]
    yield [function(f"b{n}", **made), output(f"b{n}", filler(-n, 1500), **made)]
    end = {"type": "program_output", "id": f"co_{n}", "call_id": f"p{n}", "result": "ok", "status": "completed"}
    yield [end, assistant("It ran."), user("Thanks.")]


SPANNING = [
    ("anthropic", paused_search),
    ("anthropic", code_that_calls),
    ("anthropic", running_call),
    ("openai-responses", async_call),
    ("openai-responses", program),
]


@pytest.mark.parametrize(("form", "story"), SPANNING)
def test_a_prune_keeps_a_call_with_results_that_come_in_later_messages(window_of, form, story):
    window = window_of(form)
    views = [window.advance(*given) for n in range(1, 14) for given in story(n)]
    assert len(events_of(window, Pruned)) > 1
    assert not events_of(window, Repaired)
    assert not any(view.fitted or re.search("unrecorded_call|No result", text_of(view)) for view in views)


@pytest.mark.parametrize(("form", "story"), SPANNING)
def test_views_stay_valid_when_an_erasure_or_a_rewind_parts_such_a_call(path, form, story):
    rng = random.Random(story.__name__)
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=1500), form)
        for n in range(1, 8):
            for given in story(n):
                view = window.advance(*given)
                number = rng.choice([number for number in view.numbers if number is not None][-4:])
                if rng.random() < 0.25:
                    ledger.erase("w", [number], actor="dpo", reason="asked")
                elif rng.random() < 0.15 and number:
                    window.rewind(number, reason="edited")
                check_request(form, view.messages)
        last = window.advance(user("Is that all?"))
    with Ledger(path) as ledger:
        assert ledger.window("w").view() == last
        assert ledger.verify().findings == []


def test_a_server_call_that_the_user_interrupts_leaves_the_view(window_of):
    window = window_of("anthropic")
    assert "s1" in text_of(window.advance(user("Look it up."), assistant([text("Looking."), server_use("s1")])))
    assert window.advance(user("Stop.")).messages[1] == assistant([text("Looking.")])


def test_a_missing_result_names_the_toolset_of_its_call(window_of):
    view = window_of("anthropic").advance(user("Go."), assistant([use("t", toolset_name="browser")]), user("Stop."))
    assert view.messages[2]["content"][0]["toolset_name"] == "browser"


@pytest.mark.parametrize(
    ("kind", "fields", "answered"),
    [
        ("shell_call", {"action": {"commands": ["make"]}}, True),
        ("apply_patch_call", {"status": "completed", "operation": {"type": "delete_file", "path": "x"}}, True),
        ("computer_call", {"id": "cu", "status": "completed", "action": {"type": "wait"}}, False),
    ],
)
def test_a_built_in_call_with_no_output_gets_one_or_leaves(window_of, kind, fields, answered):
    view = window_of("openai-responses").advance(user("Go."), {"type": kind, "call_id": "c", **fields}, user("Stop."))
    assert [item["type"] for item in view.messages if "call_id" in item] == [kind, f"{kind}_output"] * answered


def test_the_output_of_a_shell_is_excerpted_in_its_own_shape(window_of):
    run = {"stdout": filler(0, 30_000), "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    call = {"type": "shell_call", "call_id": "c", "action": {"commands": ["make"]}}
    given = user("Build."), call, {"type": "shell_call_output", "call_id": "c", "output": [run]}
    shown = next(m for m in window_of("openai-responses").advance(*given).messages if m.get("output"))["output"][0]
    assert shown["stdout"].startswith(run["stdout"][:60]) and len(shown["stdout"]) < 6000


@pytest.mark.parametrize("item", [{"id": "msg_9"}, {"type": "function_call_output", "name": "wake", "output": "now"}])
def test_an_item_needs_no_more_than_the_sdk_asks_for(window_of, item):
    assert window_of("openai-responses").advance(user("Go."), item).messages[1] == item


def test_a_recalled_copy_repeats_no_item_id(window_of):
    window = window_of("openai-responses", 3000)
    window.advance(user("Find the berth of the Marigold."))
    thought, log = {"type": "reasoning", "id": "rs_1", "summary": []}, filler("log", 1200)
    window.advance(thought, function("c", id="fc_1"), output("c", f"The Marigold's berth is at pontoon Kestrel. {log}"))
    window.append(assistant("I have it."))
    for n in range(12):
        window.advance(
            user(f"Read log {n}."), *exchange("openai-responses", (f"c{n}", "read", {"n": n}, filler(n, 1500)))
        )
    view = window.advance(assistant("Yes."), user("Which pontoon was the Marigold's berth at?"))
    copies = text_of(view).partition("[Copies of old messages")[2]
    assert "Kestrel" in copies and not re.search("rs_1|fc_1", copies)


def test_a_compaction_block_opens_every_view_and_stands_for_what_came_before(window_of):
    window = window_of("anthropic", 4000)
    window.append(user("Never restart the gateway."), pin=True)
    chat_on(window, 3, lambda n: assistant(f"Early answer {n}. {filler(n, 200)}"))
    for summary in ("First summary.", "Second summary."):
        block = {"type": "compaction", "content": summary + filler(summary, 5000), "signature": "sig"}
        views = [window.advance(assistant([block, text("Going on.")]), user("Please do.")), *chat_on(window, 14)]
        for view in views:
            assert view.messages[0] == assistant([block])
            assert "Never restart the gateway." in text_of(view) and filler(1, 200) not in text_of(views[0])


def test_a_signed_compaction_block_that_comes_first_is_left_alone(window_of):
    given = [assistant([{"type": "compaction", "content": "So far.", "signature": "sig"}]), user("Go on.")]
    assert window_of("anthropic").advance(*given).messages == given


def test_items_in_force_stay_whole_until_they_are_replaced(window_of):
    window = window_of("openai-responses", 2500)
    lasting = [
        {"type": "compaction", "id": "cmp", "encrypted_content": "gA" * 2500},
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "tide"}]},
        {"type": "configuration_update", "text": {"format": {"type": "text"}}},
    ]
    low, high = ({"type": "configuration_update", "reasoning": {"effort": each}} for each in ("low", "high"))
    window.advance(*lasting, low, user("Go on."))
    window.append(assistant("Yes."), high)
    view = chat_on(window, 20)[-1]
    assert [item for item in view.messages if "type" in item and item != low] == [*lasting, high]
    assert list(map(window.message, sorted(window.status().pins))) == [*lasting, high]


@pytest.mark.parametrize("form", ["anthropic", "openai-chat"])
def test_a_system_message_stays_between_a_users_turn_and_the_assistants(window_of, form):
    window = window_of(form)
    window.advance(user("Hello."))
    chat_on(window, 2)
    window.advance(system("The workspace is read-only."))
    for view in chat_on(window, 20):
        assert "read-only" in text_of(view)
        assert not re.search("as|su", "".join(message["role"][0] for message in view.messages).lstrip("s"))


def test_a_chat_system_message_stays_where_the_caller_put_it(window_of):
    given = [user("Hello."), assistant("Hello."), system("Be brief."), user("Why?"), system("No lists."), user("Well?")]
    assert window_of("openai-chat").advance(*given).messages == given


def test_system_messages_for_one_turn_do_not_fill_the_budget_or_come_back(window_of):
    window = window_of("anthropic")
    for n in range(25):
        note = system([text(filler(n, 400), cache_control=MARK)], clear_at="next_user_message")
        view = window.advance(user(f"Step {n}?"), note)
        check_cache_marks(view.request())
        assert view.messages[-1] == note and view.messages[-2]["role"] == "user"
        window.append(assistant(filler(-n, 300)))
    assert not window.status().pins


def test_version_1_goes_on_reading_messages_by_its_own_format(ledger):
    thinking = assistant([{**SIGNED, "signature": "Ab" * 4000}, text("Yes.")])
    old, new = (ledger.window(f"v{n}", Policy(budget=9000, version=n), "anthropic") for n in (1, 2))
    assert old.advance(user("Go."), thinking).tokens + 1000 < new.advance(user("Go."), thinking).tokens
    with pytest.raises(InvalidMessageError, match="system= is apart"):
        old.append(system("Be brief."))
    assert ledger.verify().findings == []


@pytest.mark.parametrize("form", ["anthropic", "openai-chat"])
def test_the_newest_cache_marks_stay_within_the_limit(window_of, form):
    window = window_of(form, 50_000)
    frame = {"system": [text("Be brief.", cache_control={**MARK, "ttl": "1h"})]}
    for n, life in enumerate(["5m", "5m", "5m", "5m", "5m", "1h", "5m"]):
        question = user([text(f"Question {n}?", cache_control={**MARK, "ttl": life})])
        view = window.advance(question, **frame)
        check_cache_marks(view.request())
        assert view.messages[-1] == question
        window.append(assistant("Answer."))
    assert "cache_control" in window.message(0)["content"][0]


def test_citations_go_once_the_documents_before_them_may_have_moved(window_of):
    window = window_of("anthropic")
    for n in range(2):
        source = {"type": "text", "media_type": "text/plain", "data": filler(n, 800)}
        window.append(user([{"type": "document", "source": source}, text(f"Read file {n}.")]))
    cited = assistant([text("It says so.", citations=[{"type": "char_location", "document_index": 0}])])
    assert cited in window.advance(cited, user("Go on.")).messages
    last = chat_on(window, 8)[-1]
    assert events_of(window, Pruned) and "char_location" not in text_of(last)


CARRIERS = {
    "anthropic": ("anthropic", lambda said: [assistant([SIGNED, text(said)])]),
    "litellm": (
        "openai-chat",
        lambda said: [
            {**assistant(said), "thinking_blocks": [SIGNED], "provider_specific_fields": {"thinking_blocks": [SIGNED]}}
        ],
    ),
    "openrouter": (
        "openai-chat",
        lambda said: [{**assistant(said), "reasoning_details": [{"type": "reasoning.text", "signature": "SEALED"}]}],
    ),
    "langchain-aws": (
        "openai-chat",
        lambda said: [assistant([{"type": "reasoning_content", "reasoning_content": SIGNED}, text(said)])],
    ),
    "langchain": ("openai-chat", lambda said: [assistant([{"type": "non_standard", "value": SIGNED}, text(said)])]),
    "agents": (
        "openai-responses",
        lambda said: [
            {"type": "reasoning", "id": "x", "provider_data": {"thinking_blocks": [SIGNED]}},
            assistant(said),
        ],
    ),
}


@pytest.mark.parametrize("thinking", ["strip", "keep"])
@pytest.mark.parametrize(("form", "reply"), CARRIERS.values(), ids=CARRIERS)
def test_signed_thinking_goes_at_the_first_prune_unless_the_policy_keeps_it(window_of, form, reply, thinking):
    window = window_of(form, thinking=thinking)
    window.advance(user("Go."))
    for n in range(30):
        view = window.advance(*reply(filler(n, 300)), user(f"And {n}?"))
        if events_of(window, Pruned):
            break
        assert "SEALED" in text_of(view)
    assert n < 29 and ("SEALED" in text_of(view)) == (thinking == "keep")


def test_thinking_that_is_kept_stays_with_a_call_whose_result_is_cut(window_of):
    given = user("Go."), assistant([SIGNED, use("t")]), user([result("t", filler(0, 30_000))])
    assert given[1] in window_of("anthropic", thinking="keep").advance(*given).messages


def test_reasoning_that_only_a_signature_holds_is_counted(window_of):
    hidden = {"type": "thinking", "thinking": "", "signature": "Zm9v" * 4500}
    view = window_of("anthropic", 9000).advance(user("Go."), assistant([hidden, text("Done.")]), user("Next."))
    assert 10_000 / 4 < view.tokens < 10_000 / 3


def test_a_signature_that_gemini_needs_back_survives_a_prune(window_of):
    details = [{"type": "reasoning.encrypted", "data": "NEEDED", "format": "google-gemini-v1"}]
    call, answer = exchange("openai-chat", ("c", "probe", {}, filler(0, 30_000)))
    view = window_of("openai-chat").advance(user("Go."), {**call, "reasoning_details": details}, answer)
    assert "NEEDED" in text_of(view)


def test_our_messages_have_the_fields_and_ids_that_the_server_demands(window_of):
    window = window_of("openai-chat", 600)
    window.advance(user("Go."))
    chat_on(window, 4, lambda n: {**assistant(filler(n, 700)), "reasoning_content": "Hm."})
    reply, *results = exchange("openai-chat", *((f"abcdefg{n:02}", "probe", {"n": n}, "ok") for n in range(90)))
    reply["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "sig"}}
    view = window.advance({**reply, "reasoning_content": "Hm."}, *results)
    calls = [message["tool_calls"][0] for message in view.messages if "tool_calls" in message]
    assert {call["function"]["name"] for call in calls} == {"recall"}
    assert all(re.fullmatch("[A-Za-z0-9]{9}", call["id"]) and call["extra_content"] for call in calls)
    shown = (message for turn in range(6) for message in window.view(turn).messages)
    assert all(message["reasoning_content"] for message in shown if message["role"] == "assistant")


def test_a_repair_makes_no_id_longer_and_adds_no_field_that_the_server_never_sent(window_of):
    twice = exchange("openai-chat", *[("call_" + "x" * 35, "probe", {}, "ok")] * 2)
    reply = window_of("openai-chat").advance(user("Go."), *twice).messages[1]
    assert [len(call["id"]) for call in reply["tool_calls"]] == [40, 9]
    assert not re.search("reasoning_content|extra_content", json.dumps(reply))


@pytest.mark.parametrize("form", ["openai-chat", "openai-responses"])
def test_half_a_surrogate_pair_in_arguments_never_reaches_a_view(window_of, form):
    window = window_of(form)
    window.advance(user("Save them."))
    for n in range(8):
        arguments = {"title": f"{n} \ud83d", "body": "\udc00 " + filler(n, 9000)}
        view = window.advance(*exchange(form, (f"c{n}", "publish", arguments, "ok")))
    assert "\ufffd" in text_of(view)


def test_pinned_images_count_towards_the_limit(window_of):
    window = window_of("anthropic", 100_000, limits={"images": 8})

    def picture(n):
        return {"type": "image", "source": {"type": "url", "url": f"https://example.com/{n}.png"}}

    window.append(user([text("Match these."), *map(picture, range(3))]), pin=True)
    for n in range(3, 20):
        view = window.advance(assistant([use(f"t{n}")]), user([result(f"t{n}", [picture(n)])]))
        assert 4 <= text_of(view).count(".png") <= 8
