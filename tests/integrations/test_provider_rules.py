"""The providers' rules hold through each framework's own message types, and through `sync`."""

import json
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from provenance_es import Policy
from provenance_es.domain.events import Pruned, Rewound
from provenance_es.integrations.langchain import ProvenanceMiddleware
from provenance_es.integrations.pydantic_ai import Provenance
from tests.support.checker import check_cache_marks, check_request
from tests.support.talk import assistant, events_of, filler, user

SIGNED = {"type": "thinking", "thinking": "Let me see.", "signature": "SEALED"}


def marked(text):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]


def small_talk(turns):
    return [each for n in range(turns) for each in (HumanMessage(f"Part {n}?"), AIMessage(filler(n, 900)))]


@pytest.fixture
def send(ledger):
    """Gives a history to the middleware, and returns what the model was given."""
    middleware = ProvenanceMiddleware(ledger, Policy(budget=1500), window="w")

    def given(history):
        seen = []
        middleware.invoke(RunnableLambda(lambda messages: seen.append(messages) or AIMessage("Noted.")), history)
        return seen[0]

    yield given
    assert ledger.verify().findings == []


def test_a_cache_mark_that_moves_is_no_edit_and_is_sent_where_the_framework_has_it(ledger, send):
    history = []
    for n in range(7):
        given = [*history, HumanMessage(marked(f"Question {n}?"))]
        assert send(given) == given
        history += HumanMessage(f"Question {n}?"), AIMessage("Noted.")
    assert not events_of(ledger.window("w"), Rewound)


def test_a_client_that_moves_its_marks_and_sends_system_messages_is_followed(ledger):
    window, history = ledger.window("w", Policy(budget=1500), "anthropic"), []
    for n in range(16):
        question, note = f"Question {n}?", {"role": "system", "content": f"{900 - n} tokens are left."}
        view = window.sync([*history, user(marked(question)), note], system=marked("Be brief.") * 2)
        check_request("anthropic", view.messages)
        check_cache_marks(view.request())
        assert view.messages[-2:] == [user(marked(question)), note]
        history += user(question), note, assistant(filler(n, 900))
    assert events_of(window, Pruned) and not events_of(window, Rewound)
    assert ledger.verify().findings == []


@pytest.mark.parametrize("field", [{"toolset_name": "browser"}, {"caller": {"type": "direct"}}], ids=str)
def test_a_call_keeps_its_own_fields_when_its_thinking_is_stripped(send, field):
    use = {"type": "tool_use", "id": "t", "name": "click", "input": {"x": 1}, **field}
    reply = AIMessage([SIGNED, use], tool_calls=[{"id": "t", "name": "click", "args": {"x": 1}}])
    sent = send([*small_talk(8), HumanMessage("Click it."), reply, ToolMessage("Clicked.", tool_call_id="t")])
    assert [message.content for message in sent if getattr(message, "tool_calls", None)] == [[use]]


def test_thinking_beside_the_content_is_stripped_too(send):
    reply = AIMessage("Because.", additional_kwargs={"thinking_blocks": [SIGNED]})
    sent = send([*small_talk(8), HumanMessage("Why?"), reply, HumanMessage("And?")])
    assert "Because." in repr(sent) and "SEALED" not in repr(sent)


def test_code_that_is_still_calling_tools_stays_in_the_view(send):
    code = {"type": "server_tool_use", "id": "srv", "name": "code_execution", "input": {}}
    history = [HumanMessage("Add them up.")]
    for n, said in enumerate(([code], [])):
        use = {"type": "tool_use", "id": f"t{n}", "name": "get", "input": {}, "caller": {"tool_id": "srv"}}
        history.append(AIMessage([*said, use], tool_calls=[{"id": f"t{n}", "name": "get", "args": {}}]))
        history.append(ToolMessage("7", tool_call_id=f"t{n}"))
    assert send(history) == history


def test_a_system_message_is_sent_where_claude_takes_it(send):
    history = [*small_talk(2), HumanMessage("Never push."), SystemMessage("Read-only now."), AIMessage(filler(99, 900))]
    sent = send([*history, *small_talk(12), HumanMessage("And?")])
    assert "Read-only now." in repr(sent)
    assert re.search("human system (ai|$)", " ".join(message.type for message in sent) + " ")


def test_an_instruction_that_pydantic_ai_changes_in_the_users_role_stays(ledger):
    requests = []

    def model(messages, info):
        requests.append(json.dumps([str(part.content) for message in messages for part in message.parts]))
        return ModelResponse([TextPart(filler(len(requests), 700))])

    agent = Agent(FunctionModel(model), capabilities=[Provenance(ledger, Policy(budget=2000))], deps_type=int)

    @agent.instructions(name="mode", on_change="append")
    def mode(context: RunContext[int]):
        return f"The mode is {'open' if context.deps < 2 else 'FROZEN'}. {filler('mode', 300)}"

    history = []
    for n in range(14):
        run = agent.run_sync(filler(-n, 300), deps=n, message_history=history, conversation_id="w")
        history = run.all_messages()
    assert len(events_of(ledger.window("w"), Pruned)) > 1
    assert all("<system>" in request and "FROZEN" in request for request in requests[2:])
