"""What is particular to LangChain and LangGraph."""

import json
import operator
import sqlite3
from contextlib import nullcontext
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, trim_messages
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from provenance_es import InputError, InvalidMessageError, Ledger, OneWayDoorError, Policy, RefusedError
from provenance_es.domain import events as ev
from provenance_es.integrations.langchain import ProvenanceMiddleware
from tests.support.agents import POLICY, RULE, FakeChat, Graph, LangChain, Script, conversation, read, reads, texts
from tests.support.talk import assistant, events_of, exchange, filler, user

pytestmark = pytest.mark.slow
TASK = "Find out why the nightly export fails, and fix it."
THREAD = {"configurable": {"thread_id": "t"}}


def driver_with(ledger, *before, **options):
    return type("Stacked", (LangChain,), {"before": before})(ledger, **options)


def chat(driver, numbers):
    for number in numbers:
        driver.say(f"question {number} {filler(number, 300)}?", f"answer {number}")


def answers(driver):
    return [int(text.split()[1]) for text in conversation(driver.window) if text.startswith("answer")]


def trimmed(messages):
    return trim_messages(messages, max_tokens=4000, token_counter="approximate", strategy="last")


@wrap_model_call
def trimming(request, handler):
    return handler(request.override(messages=trimmed(request.messages)))


def summarising():
    model = GenericFakeChatModel(messages=iter(lambda: "Some files were read.", None))
    return SummarizationMiddleware(model, trigger=("tokens", 4000), keep=("messages", 6))


def violations(window):
    return [pair for event in events_of(window, ev.Observed) for pair in event.violations]


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("pruner", [summarising, lambda: trimming], ids=["summarising", "trimming"])
def test_langchains_own_pruners_are_seen_to_lose_the_task_in_a_long_tool_loop(ledger, pruner, history):
    driver = driver_with(ledger, pruner(), mode="observe", policy=Policy(budget=8000), history=history)
    driver.say(TASK, *(reads(number, size=2000) for number in range(30)))
    window, report = driver.window, driver.check()
    lost = next(event for event in events_of(window, ev.Observed) if event.violations)
    assert ("lost-user-words", (0,)) in lost.violations and report.violations
    assert [TASK in texts(received) for received in driver.script.received].index(False) == lost.turn
    assert ("uncited-text" in dict(lost.violations)) == (pruner is summarising)
    assert window.status().messages == 62 and not events_of(window, ev.Rewound)


@pytest.mark.parametrize("pruner", [summarising, lambda: trimming], ids=["summarising", "trimming"])
def test_a_task_that_is_pruned_before_the_first_call_is_seen_to_be_lost(ledger, pruner):
    driver = driver_with(ledger, pruner(), mode="observe", policy=Policy(budget=8000))
    steps = [each for n in range(30) for each in exchange("openai-chat", (f"c{n}", "read", {}, filler(n, 2000)))]
    driver.agent.invoke({"messages": [user(TASK), *steps]}, THREAD)
    assert ("lost-user-words", (0,)) in violations(driver.window)


def test_a_graphs_own_pruner_is_observed(ledger):
    provenance, model = ProvenanceMiddleware(ledger, Policy(budget=8000), mode="observe"), FakeChat(script=Script())

    def call(state):
        return provenance.invoke(model, state["messages"], sent=trimmed(state["messages"]))

    graph = StateGraph(MessagesState).add_node(call).add_edge(START, "call").compile(checkpointer=InMemorySaver())
    for text in (TASK, filler(1, 9000), filler(2, 9000)):
        graph.invoke({"messages": [user(text)]}, THREAD)
    assert violations(ledger.window("t")) == [("lost-user-words", (0, 2))]


def test_managed_the_same_loop_keeps_its_task(ledger):
    driver = LangChain(ledger, Policy(budget=4000))
    driver.say(TASK, *(reads(number, size=2000) for number in range(30)))
    assert all(texts(received)[1] == TASK for received in driver.script.received)


@pytest.mark.parametrize("kind", [LangChain, Graph])
def test_a_checkpointers_state_stays_small_and_the_ledger_has_the_rest(ledger, kind):
    driver = kind(ledger)
    chat(driver, range(50))
    whole = driver.provenance.messages("t")
    assert len(driver.state) <= 32 and len(whole) == 100 and not events_of(driver.window, ev.Rewound)
    assert [message.id for message in driver.state] == [message.id for message in whole[-len(driver.state) :]]


def test_the_state_can_be_left_whole(ledger):
    driver = LangChain(ledger, trim_state=False)
    chat(driver, range(25))
    assert len(driver.state) == 50 and driver.window.status().prunes


@pytest.mark.parametrize("kind", [LangChain, Graph])
def test_time_travel_goes_back_and_to_a_branch_that_was_left(ledger, kind):
    driver, marks = kind(ledger), {}
    driver.say(RULE, "noted")
    for number in range(45):
        chat(driver, [number])
        marks[number] = driver.agent.get_state(driver.config).config

    def go(mark, number):
        driver.script.queue.append(f"answer {number}")
        driver.agent.invoke({"messages": [user(f"question {number}")]}, marks[mark])
        chat(driver, [number + 1])
        assert answers(driver) == [*range(mark + 1), number, number + 1] and RULE in texts(driver.script.received[-1])

    for count, mark in enumerate((25, 2, 44, 30), 1):
        go(mark, 100 * count)
        assert len(events_of(driver.window, ev.Rewound)) == count
    driver.check()


def test_an_edit_of_the_oldest_message_in_a_trimmed_state_keeps_what_came_before(ledger):
    driver = LangChain(ledger)
    chat(driver, range(30))
    driver.edit(0, "answer 99" if driver.state[0].type == "ai" else "edited")
    chat(driver, [30, 31])
    assert len(conversation(driver.window)) == 64 and len(events_of(driver.window, ev.Rewound)) == 1


def test_a_trimmed_state_is_refused_by_another_ledger(ledger, tmp_path):
    driver = LangChain(ledger)
    chat(driver, range(30))
    with Ledger(tmp_path / "other.db") as other, pytest.raises(InputError, match="does not hold"):
        driver.restart(other)
        driver.say("hello")


@pytest.mark.parametrize("dies", ["model", "tool"])
def test_a_run_resumed_after_a_restart_loses_and_duplicates_nothing(path, tmp_path, dies):
    script = Script()
    script.queue += [*map(reads, range(20)), *([ConnectionError()] if dies == "model" else []), reads("last", "other")]

    def agent(ledger, failing):
        @tool("read")
        def reader(path: str, size: int):
            """Reads a file."""
            if failing and path == "last":
                raise ConnectionError
            return read(path)

        saver = SqliteSaver(sqlite3.connect(tmp_path / "saver.db", check_same_thread=False))
        middleware = [ProvenanceMiddleware(ledger, POLICY)]
        return create_agent(FakeChat(script=script), [reader], middleware=middleware, checkpointer=saver)

    with Ledger(path) as ledger, pytest.raises(ConnectionError):
        agent(ledger, True).invoke({"messages": [user(RULE)]}, THREAD)
    with Ledger(path) as ledger:
        agent(ledger, False).invoke(None, THREAD)
        window, files = ledger.window("t"), map(str, (*range(20), "last", "other"))
        assert list(filter(None, conversation(window))) == [RULE, *map(read, files), "answer 0"]
        assert window.status().messages == 45 and ledger.verify().verdict == "verified"


@pytest.mark.parametrize("history", [True, False])
def test_each_retry_is_a_turn_and_a_rejected_reply_is_withdrawn(ledger, history):
    @wrap_model_call
    def fussy(request, handler):
        response = handler(request)
        return handler(request) if response.result[0].content == "bad" else response

    driver = driver_with(ledger, fussy, ModelRetryMiddleware(initial_delay=0, jitter=False), history=history)
    driver.say("first")
    driver.say("second", ConnectionError(), "bad", "good")
    assert conversation(driver.window) == ["first", "answer 0", "second", "good"]
    assert driver.window.status().messages == 5 and len(driver.script.received) == 4
    driver.check()


def test_a_persons_edit_of_a_tool_call_is_an_event(ledger):
    driver = driver_with(ledger, HumanInTheLoopMiddleware({"read": True}))
    driver.say("Read it.", reads("secret"))
    edit = {"type": "edit", "edited_action": {"name": "read", "args": {"path": "public"}}}
    driver.agent.invoke(Command(resume={"decisions": [edit]}), driver.config)
    assert read("public") in texts(driver.script.received[-1])[-1] and "secret" in str(driver.window.message(1))
    driver.check()


def test_another_middlewares_edit_of_the_last_reply_is_what_the_ledger_carries(ledger):
    driver = driver_with(ledger, PIIMiddleware("email", apply_to_output=True), history=False)
    driver.say("Who?", "It is ann@example.com.")
    driver.say("Who again?")
    assert "ann@" not in str(driver.script.received[-1]) and len(events_of(driver.window, ev.Rewound)) == 1


def test_a_direct_result_is_recorded(ledger):
    script = Script()
    script.queue.append(reads("a"))
    middleware = [ProvenanceMiddleware(ledger, POLICY)]
    agent = create_agent(FakeChat(script=script), [tool(read, return_direct=True)], middleware=middleware)
    agent.invoke({"messages": [user("Read it.")]}, THREAD)
    assert conversation(ledger.window("t"))[-1] == read("a")


@pytest.mark.parametrize("as_dicts", [False, True])
def test_a_caller_may_pass_the_whole_history_each_time(ledger, as_dicts):
    driver, history = LangChain(ledger, history=False), [{"role": "system", "content": "Be kind."}]
    for number in range(4):
        result = driver.agent.invoke({"messages": [*history, user("again")]}, THREAD)["messages"]
        history = [*history, user("again"), assistant(f"answer {number}")] if as_dicts else result
    assert driver.window.conversation() == list(range(9))


def test_a_system_message_that_opens_every_run_is_stored_once(ledger):
    driver = LangChain(ledger, history=False)
    for text in ("one", "two"):
        driver.agent.invoke({"messages": [SystemMessage("Be kind."), user(text)]}, THREAD)
    assert conversation(driver.window) == ["Be kind.", "one", "answer 0", "two", "answer 1"]


def test_runs_with_no_thread_share_nothing_and_can_recall(ledger):
    driver = LangChain(ledger, history=False)
    driver.agent.invoke({"messages": [user("first")]})
    driver.script.queue.append([("recall", {"message": 0})])
    result = driver.agent.invoke({"messages": [user("second")]})
    driver.agent.invoke({"messages": [*result["messages"], user("third")]})
    assert "second" in result["messages"][2].content and "first" not in str(driver.script.received[1:])
    assert sorted(ledger.window(name).status().messages for name in ledger.windows()) == [2, 6]


def test_a_subagent_has_a_window_of_its_own(ledger):
    inner, script = LangChain(ledger, history=False), Script()

    def ask(question: str):
        """Asks a subagent."""
        return inner.agent.invoke({"messages": [user(question)]})["messages"][-1].content

    script.queue.append([("ask", {"question": "one"}), ("ask", {"question": "two"})])
    middleware = [ProvenanceMiddleware(ledger, POLICY)]
    agent = create_agent(FakeChat(script=script), [ask], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": [user("Delegate.")]}, THREAD)
    assert [len(ledger.window(name).conversation()) for name in sorted(ledger.windows())] == [5, 2, 2]


def test_history_that_the_provider_keeps_is_refused(ledger):
    model = FakeChat(script=Script(), use_previous_response_id=True)
    with pytest.raises(RefusedError, match="use_previous_response_id"):
        create_agent(model, middleware=[ProvenanceMiddleware(ledger, POLICY)]).invoke({"messages": [user("hi")]})


def rich_messages():
    arguments = {"path": filler("path", 200), "size": 1}
    picture = {"type": "image", "base64": "QUJD" * 50_000, "mime_type": "image/png"}
    blocks = [
        {"type": "thinking", "thinking": filler("thought", 200), "signature": "c2lnbmVk"},
        {"type": "reasoning", "reasoning": filler("reason", 200), "extras": {"signature": "c2lnbmVk"}},
        {"type": "tool_use", "id": "c1", "name": "read", "input": arguments},
    ]
    return [
        HumanMessage([filler("words", 200), picture], id="h", name="ann", additional_kwargs={"from": "web"}),
        AIMessage(
            blocks,
            id="a",
            tool_calls=[{"id": "c1", "name": "read", "args": arguments}],
            response_metadata={"model": "m"},
            usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
        ),
        ToolMessage(filler("result", 200), id="t", tool_call_id="c1", status="error", artifact={"raw": b"\xff\0"}),
        HumanMessage([{"type": "media", "mime_type": "image/png", "data": b"\x89PNG" * 99}], id="h2"),
    ]


def test_messages_come_back_from_the_ledger_whole_and_their_text_is_stored_once(path):
    given = rich_messages()
    with Ledger(path) as ledger:
        driver = LangChain(ledger, Policy(budget=6000), history=False)
        driver.agent.invoke({"messages": given}, THREAD)
    with Ledger(path) as ledger:
        driver.restart(ledger)
        driver.script.queue.append(AIMessage("ok"))
        driver.say("Go on.")
        assert driver.model.requests[-1][1:5] == given == driver.provenance.messages("t")[:4]
        attachments = json.dumps([driver.window.attachment(number) for number in range(4)])
        assert not [
            seed for seed in ("path", "thought", "reason", "words", "result") if filler(seed, 200) in attachments
        ]
        assert len(attachments) < 2000 and not driver.window.status().prunes


def test_an_edit_strips_signed_thinking_and_keeps_the_rest_of_the_reply(ledger):
    driver, (_, reply, result, _) = LangChain(ledger, history=False), rich_messages()
    driver.agent.invoke({"messages": [user("Go."), reply, result]}, THREAD)
    driver.window.pin(1)
    driver.say("More.", *map(reads, range(12)))
    (sent,) = [message for message in driver.model.requests[-1] if message.id == "a"]
    assert "c2lnbmVk" not in str(sent) and (sent.tool_calls, sent.response_metadata) == (
        reply.tool_calls,
        {"model": "m"},
    )


def test_the_call_of_an_excerpted_result_keeps_its_metadata(ledger):
    driver, calls = LangChain(ledger), [{"id": "c", "name": "read", "args": {"path": "big", "size": 30_000}}]
    driver.say("Read it.", AIMessage("", tool_calls=calls, additional_kwargs={"thought_signature": "c2ln"}))
    *_, call, result = driver.model.requests[-1]
    assert call.additional_kwargs == {"thought_signature": "c2ln"} and "cut for size" in result.content


def test_an_invalid_edit_withdraws_nothing(ledger):
    driver = LangChain(ledger)
    chat(driver, range(2))
    driver.edit(0, [{"type": "text", "text": 5}])
    with pytest.raises(InvalidMessageError):
        driver.say("next")
    assert driver.window.conversation() == [0, 1, 2, 3]


@pytest.mark.parametrize("checkpointer", [InMemorySaver, lambda: None])
def test_what_a_node_adds_to_its_request_stays_out_of_the_state(ledger, checkpointer):
    provenance, script = ProvenanceMiddleware(ledger, POLICY), Script()

    def call(state):
        request = [SystemMessage(f"Call {len(script.received)}."), *state["messages"], user("Be brief.")]
        return provenance.invoke(FakeChat(script=script), request)

    graph = StateGraph(MessagesState).add_node(call).add_edge(START, "call").compile(checkpointer=checkpointer())
    for number in range(30):
        state = graph.invoke({"messages": [user(f"{filler(number, 300)}?" if number else RULE)]}, THREAD)["messages"]
    assert len(state) <= 32 and "Be brief." not in str(state) and "system" not in {each.type for each in state}
    assert texts(script.received[-1])[:2] == ["Call 29.", RULE]


def test_an_agent_that_is_a_node_can_use_its_parents_thread(ledger):
    driver = LangChain(ledger, history=False, window=lambda config: config["configurable"]["thread_id"])
    graph = StateGraph(MessagesState).add_node("agent", driver.agent).add_edge(START, "agent")
    driver.agent = graph.compile(checkpointer=InMemorySaver())
    chat(driver, range(25))
    assert driver.window.conversation() == list(range(50)) and driver.window.status().prunes


def test_outside_a_graph_the_window_must_be_named(ledger):
    model = FakeChat(script=Script())
    with pytest.raises(InputError, match="window="):
        ProvenanceMiddleware(ledger, POLICY).invoke(model, ["hello"])
    for text in ("one", "two"):
        ProvenanceMiddleware(ledger, POLICY, window="w").invoke(model, [text])
    assert conversation(ledger.window("w")) == ["one", "answer 0", "two", "answer 1"]


@pytest.mark.parametrize("kind", [LangChain, Graph])
def test_trimming_the_state_streams_no_old_text(ledger, kind):
    driver = kind(ledger)
    for number in range(25):
        assert driver.say(f"{filler(number, 300)}?", how="sync-stream") == f"answer {number}"
    assert len(driver.state) < 50


def test_time_travel_to_a_call_that_was_left_unanswered_pairs_it_with_its_result(ledger):
    driver = LangChain(ledger)
    driver.script.queue.append(reads("a"))
    driver.agent.invoke({"messages": [user("Read it.")]}, THREAD, interrupt_before=["tools"])
    waiting = driver.agent.get_state(THREAD).config
    driver.say("Never mind.")
    driver.agent.invoke(None, waiting)
    assert texts(driver.script.received[-1])[1:] == ["Read it.", "", read("a")]
    driver.check()


def test_a_note_that_a_tool_appends_does_not_part_its_call_from_its_result(ledger):
    def remember():
        """Takes a note."""
        ledger.window("t").append(user("A note."))
        return "Noted."

    script = Script()
    script.queue.append([("remember", {})])
    agent = create_agent(FakeChat(script=script), [remember], middleware=[ProvenanceMiddleware(ledger, POLICY)])
    agent.invoke({"messages": [user("Go.")]}, THREAD)
    assert texts(script.received[-1]) == ["Go.", "A note.", "", "Noted."]


@wrap_model_call
def with_examples(request, handler):
    return handler(request.override(messages=[HumanMessage("2+2?"), AIMessage("4"), *request.messages]))


def test_examples_that_a_middleware_adds_to_each_request_are_stored_once(ledger):
    driver = driver_with(ledger, with_examples)
    chat(driver, range(4))
    assert driver.window.status().messages == 10 and not events_of(driver.window, ev.Rewound)
    driver.check()


def test_with_the_ledger_alone_a_middlewares_examples_do_not_replace_the_conversation(ledger):
    driver = driver_with(ledger, with_examples, history=False)
    for text in (RULE, "next"):
        driver.say(text)
    assert texts(driver.script.received[-1])[1:] == [RULE, "answer 0", "2+2?", "4", "next"]
    assert conversation(driver.window) == [RULE, "answer 0", "next", "answer 1"]


def test_new_messages_may_include_a_reply_that_no_model_gave(ledger):
    driver = LangChain(ledger, history=False)
    driver.say(RULE)
    driver.agent.invoke({"messages": [assistant("A person took over."), user("Thanks.")]}, THREAD)
    assert conversation(driver.window) == [RULE, "answer 0", "A person took over.", "Thanks.", "answer 1"]


def test_a_whole_history_whose_first_message_was_edited_replaces_the_conversation(ledger):
    driver = LangChain(ledger, history=False)
    driver.say("first")
    driver.agent.invoke({"messages": [user("edited"), assistant("answer 0"), user("next")]}, THREAD)
    assert conversation(driver.window) == ["edited", "answer 0", "next", "answer 1"]


@pytest.mark.parametrize("long", ["result", "arguments"])
def test_an_excerpt_keeps_the_item_that_openais_reasoning_is_bound_to(ledger, long):
    arguments = {"path": "big", "size": 30_000} if long == "result" else {"path": filler(1, 30_000)}
    item = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "read", "arguments": json.dumps(arguments)}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    driver = LangChain(ledger)
    driver.say("Read it.", AIMessage([reasoning, item], tool_calls=[{"id": "c", "name": "read", "args": arguments}]))
    sent = driver.model.requests[-1][-2]
    assert [block["id"] for block in sent.content] == ["rs_1", "fc_1"]
    assert json.loads(sent.content[1]["arguments"]) == sent.tool_calls[0]["args"]
    received = str(driver.script.received[-1])
    assert ("cut for size" if long == "result" else "(argument path)") in received and len(received) < 30_000


def test_nodes_that_run_side_by_side_can_both_trim_the_state(ledger):
    provenance, script, graph = ProvenanceMiddleware(ledger, POLICY), Script(), StateGraph(MessagesState)
    for name in "ab":
        graph.add_node(name, lambda state: provenance.invoke(FakeChat(script=script), state["messages"]))
        graph.add_edge(START, name)
    graph = graph.compile(checkpointer=InMemorySaver())
    for number in range(20):
        state = graph.invoke({"messages": [user(f"{filler(number, 300)}?" if number else RULE)]}, THREAD)["messages"]
    ids = [message.id for message in provenance.messages("t")]
    assert len(state) <= 33 and all(message.content for message in state) and RULE in texts(script.received[-1])
    assert len(set(ids)) == len(ids) == 59


def test_a_state_whose_reducer_only_appends_is_left_whole(ledger):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    provenance, model = ProvenanceMiddleware(ledger, POLICY), FakeChat(script=Script())
    graph = StateGraph(State).add_node("call", lambda state: provenance.invoke(model, state["messages"]))
    graph = graph.add_edge(START, "call").compile(checkpointer=InMemorySaver())
    for number in range(20):
        state = graph.invoke({"messages": [HumanMessage(f"{filler(number, 300)}?")]}, THREAD)["messages"]
    assert state == provenance.messages("t") and len(state) == 40 and ledger.window("t").status().prunes


@pytest.mark.parametrize("strict", [False, True])
def test_a_summariser_that_runs_before_the_middleware_cannot_lose_a_rule_unseen(ledger, strict):
    driver = driver_with(ledger, summarising(), policy=(Policy.strict if strict else Policy)(budget=20_000))
    with pytest.raises(OneWayDoorError) if strict else nullcontext():
        driver.say(RULE, *(reads(number, size=2000) for number in range(15)))
    assert all(RULE in texts(received) for received in driver.script.received) == strict
    assert [(each.way, each.messages) for each in ledger.verify().lost] == ([] if strict else [("rewind", (0,))])
