"""An agent of Pydantic AI. For the real provider, give the agent a model's name."""

from tempfile import TemporaryDirectory

from mock_provider import TASK, read_file, serve
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from provenance_es import Ledger, Policy
from provenance_es.integrations.pydantic_ai import Provenance

model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=serve(), api_key="none"))

with TemporaryDirectory() as folder, Ledger(f"{folder}/audit.db") as ledger:
    provenance = Provenance(ledger, Policy(budget=2000))
    agent = Agent(model, instructions="You review code.", tools=[read_file], capabilities=[provenance])
    print(agent.run_sync(TASK, conversation_id="review").output)
    print(f"{ledger.window('review').status().prunes} prunes, {ledger.verify().verdict}")
