"""Each framework tags its window, also when a conversation goes on after an erasure."""

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from pydantic_ai.models.test import TestModel

from provenance_es.integrations import openai_agents
from provenance_es.integrations import pydantic_ai as for_pydantic
from provenance_es.integrations.langchain import ProvenanceMiddleware
from tests.support import agents as fakes
from tests.support.editing import WHY


def langchain(ledger, mode):
    middleware = ProvenanceMiddleware(
        ledger, fakes.POLICY, mode=mode, tags=lambda run: {"customer": run["configurable"]["who"]}
    )
    agent = create_agent(fakes.FakeChat(script=fakes.Script()), middleware=[middleware])
    return lambda: agent.invoke({"messages": ["Hello"]}, {"configurable": {"thread_id": "w", "who": "ann"}})


def pydantic(ledger, mode):
    capability = for_pydantic.Provenance(ledger, fakes.POLICY, mode=mode, tags=lambda run: {"customer": run.deps})
    agent = pydantic_ai.Agent(TestModel(call_tools=[]), capabilities=[capability])
    return lambda: agent.run_sync("Hello", deps="ann", conversation_id="w")


def openai(ledger, mode):
    plain = agents.Agent("helper", model=fakes.FakeResponses(fakes.Script()))
    agent = openai_agents.Provenance(ledger, fakes.POLICY, mode=mode).wrap(plain, "w", tags={"customer": "ann"})
    return lambda: agents.Runner.run_sync(agent, "Hello")


@pytest.mark.parametrize("mode", ["manage", "observe"])
@pytest.mark.parametrize("framework", [langchain, pydantic, openai])
def test_a_run_tags_its_window(ledger, framework, mode):
    run = framework(ledger, mode)
    for _ in range(2):
        assert ledger.find({"customer": "ann"}) == []
        run()
        assert ledger.find({"customer": "ann"}) == ["w"]
        ledger.erase("w", **WHY)
