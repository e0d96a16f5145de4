"""One LangChain agent twice: with its own summariser under observation, and then with its window managed."""

import json
from itertools import count
from tempfile import TemporaryDirectory

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from mock_provider import TASK, read_file, step

from provenance_es import Ledger, Policy
from provenance_es.integrations.langchain import ProvenanceMiddleware


class ScriptedModel(GenericFakeChatModel):
    """Any chat model goes in its place."""

    def bind_tools(self, tools, **options):
        return RunnableLambda(self.reply)

    def reply(self, messages):
        number = next(self.messages)
        arguments, answer = step(number, str(messages))
        calls = [{"id": f"call_{number}", "name": "read_file", "args": json.loads(arguments)}] if arguments else []
        return AIMessage(answer, tool_calls=calls)


def run(thread, *middleware):
    agent = create_agent(ScriptedModel(messages=count()), [read_file], middleware=middleware)
    result = agent.invoke({"messages": [{"role": "user", "content": TASK}]}, {"configurable": {"thread_id": thread}})
    print(f"{thread}: {result['messages'][-1].content}")


with TemporaryDirectory() as folder, Ledger(f"{folder}/audit.db") as ledger:
    policy, summariser = Policy(budget=3000), FakeListChatModel(responses=["Some modules were reviewed."])
    summarising = SummarizationMiddleware(summariser, trigger=("tokens", 1500), keep=("messages", 4))
    run("observed", summarising, ProvenanceMiddleware(ledger, policy, mode="observe"))
    run("managed", ProvenanceMiddleware(ledger, policy))
    for thread in ("observed", "managed"):
        report = ledger.verify(thread)
        print(f"{thread}: {report.verdict}, violations: {sorted({each.kind for each in report.violations})}")
