"""An agent of the OpenAI Agents SDK. For the real provider, give the agent a model's name."""

from tempfile import TemporaryDirectory

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from mock_provider import TASK, read_file, serve
from openai import AsyncOpenAI

from provenance_es import Ledger, Policy
from provenance_es.integrations.openai_agents import Provenance

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=serve(), api_key="none"))
agent = Agent("reviewer", instructions="You review code.", model=model, tools=[function_tool(read_file)])

with TemporaryDirectory() as folder, Ledger(f"{folder}/audit.db") as ledger:
    provenance, session = Provenance(ledger, Policy(budget=2000)), SQLiteSession("review")
    print(Runner.run_sync(provenance.wrap(agent, session), TASK, session=session, max_turns=30).final_output)
    print(f"{ledger.window('review').status().prunes} prunes, {ledger.verify().verdict}")
