"""What a turn costs inside each framework, beside the framework's own ways."""

import asyncio
import logging
import os
import sqlite3
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median

import agents
import pydantic_ai
import strands
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite import SqliteSaver
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from provenance_es import Ledger, Policy
from provenance_es.integrations.google_adk import Provenance as ForADK
from provenance_es.integrations.langchain import ProvenanceMiddleware
from provenance_es.integrations.openai_agents import Provenance as ForOpenAI
from provenance_es.integrations.pydantic_ai import Provenance as ForPydantic
from provenance_es.integrations.strands import Provenance as ForStrands
from tests.benchmarks.workload import BUDGET, WINDOW, Aim, stored_bytes, table, turns, two_commits
from tests.support.drivers import FakeConverse, content, converse_events, run_adk
from tests.support.talk import assistant, user

POLICY = Policy(budget=BUDGET)
# A full garbage collection takes as long as a hundred turns, and falls on any one agent, so there must be many turns.
TURNS, WARM_UP, ROUND = 1500, 40, 20
agents.set_tracing_disabled(True)
# The ADK warns of each reply that comes with no usage, and no fake model here reports any.
logging.getLogger("google_adk").setLevel(logging.ERROR)
os.environ["LANGSMITH_TRACING"] = "false"


def langchain(path, ledger, saver=False, summarising=False):
    replies, middleware, checkpointer = [], [ProvenanceMiddleware(ledger, POLICY)] if ledger else [], None
    if summarising:
        summariser = GenericFakeChatModel(messages=iter(lambda: "A summary of the conversation so far.", None))
        middleware = [SummarizationMiddleware(summariser, trigger=("tokens", BUDGET))]
    if saver:
        connection = sqlite3.connect(path, check_same_thread=False)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        checkpointer = SqliteSaver(connection)
    agent = create_agent(Chat(messages=iter(replies.pop, None)), middleware=middleware, checkpointer=checkpointer)

    def turn(question, reply):
        replies.append(reply)
        agent.invoke({"messages": [{"role": "user", "content": question}]}, {"configurable": {"thread_id": WINDOW}})

    return turn


class Chat(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class Responses(agents.Model):
    reply = ""

    async def get_response(self, *arguments, **options):
        said = [ResponseOutputText(type="output_text", text=self.reply, annotations=[])]
        fields = {"id": f"msg_{os.urandom(16).hex()}", "type": "message", "role": "assistant", "status": "completed"}
        return agents.ModelResponse([ResponseOutputMessage(content=said, **fields)], agents.Usage(), None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError


def openai_agents(path, ledger, limit=None):
    model = Responses()
    agent = agents.Agent("assistant", model=model)
    session = limit and agents.SQLiteSession(WINDOW, path, session_settings=agents.SessionSettings(limit=limit))
    agent = ForOpenAI(ledger, POLICY).wrap(agent, session or WINDOW) if ledger else agent

    def turn(question, reply):
        model.reply = reply
        return agents.Runner.run(agent, question, session=session)

    return turn


def pydantic(path, ledger, kept=0):
    replies, history = [], []

    async def model(messages, info):
        return ModelResponse([TextPart(replies.pop())])

    capabilities = [ForPydantic(ledger, POLICY, carry=True)] if ledger else []
    agent = pydantic_ai.Agent(FunctionModel(model), capabilities=capabilities)

    async def turn(question, reply):
        replies.append(reply)
        result = await agent.run(question, conversation_id=WINDOW, message_history=history)
        history[:] = result.all_messages()[-kept:] if kept else []

    return turn


class Converse(FakeConverse):
    async def stream(self, *arguments, **options):
        for event in converse_events(self.script, []):
            yield event


def strands_agent(path, ledger):
    """A new agent for each turn, as a server makes them."""

    def turn(question, reply):
        plugins = [ForStrands(ledger, POLICY, window=WINDOW, carry=True)] if ledger else []
        agent = strands.Agent(Converse(reply), plugins=plugins, context_manager=False, callback_handler=None)
        return agent.invoke_async(question)

    return turn


class Gemini(BaseLlm):
    model: str = "fake"
    replies: object

    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(content=content("model", self.replies.pop()), finish_reason="STOP")


def adk(path, ledger):
    replies = []
    agent = LlmAgent(name="assistant", model=Gemini(replies=replies))
    agent = ForADK(ledger, POLICY, window=WINDOW, carry=True).wrap(agent) if ledger else agent

    def turn(question, reply):
        replies.append(reply)
        return run_adk(agent, question)

    return turn


def bare(path, ledger):
    take = two_commits(ledger.window(WINDOW, POLICY))
    return lambda question, reply: take(user(question), assistant(reply))


BARE, SUMMARISING = "No framework: `advance`, then `append`", "LangChain: `SqliteSaver`, `SummarizationMiddleware`"
AGENTS = {
    BARE: (bare, True, {}),
    "LangChain: no memory": (langchain, False, {}),
    "LangChain: ledger alone": (langchain, True, {}),
    "LangChain: ledger and `SqliteSaver`": (langchain, True, {"saver": True}),
    SUMMARISING: (langchain, False, {"saver": True, "summarising": True}),
    "OpenAI Agents: no memory": (openai_agents, False, {}),
    "OpenAI Agents: ledger alone": (openai_agents, True, {}),
    "OpenAI Agents: ledger and a `SQLiteSession` of 40": (openai_agents, True, {"limit": 40}),
    "OpenAI Agents: a `SQLiteSession` of 40": (openai_agents, False, {"limit": 40}),
    "Pydantic AI: no memory": (pydantic, False, {}),
    "Pydantic AI: ledger alone": (pydantic, True, {}),
    "Pydantic AI: the last 40, in memory": (pydantic, False, {"kept": 40}),
    "Strands: no memory": (strands_agent, False, {}),
    "Strands: ledger alone": (strands_agent, True, {}),
    "Google ADK: no memory": (adk, False, {}),
    "Google ADK: ledger alone": (adk, True, {}),
}
ADAPTED = ("OpenAI Agents", "Pydantic AI", "Strands", "Google ADK")


def play(runner, turn, pairs, clock=time.perf_counter):
    """The seconds of each turn. A sync agent runs outside the event loop, as it would in a sync program."""

    async def finished(pending):
        await pending

    seconds = []
    for question, reply in pairs:
        start = clock()
        if pending := turn(question["content"], reply["content"]):
            runner.run(finished(pending))
        seconds.append(clock() - start)
    return seconds


def aims(means):
    """An adapter's overhead includes what its framework spends on the messages of a full view."""
    for setup, least in (("ledger alone", 2), ("ledger and `SqliteSaver`", 1)):
        times = means[SUMMARISING] / means[f"LangChain: {setup}"]
        yield Aim(f"LangChain, {setup}: times as fast as when it summarises", times, least=least)
    for name in ADAPTED:
        overhead = means[f"{name}: ledger alone"] - means[f"{name}: no memory"]
        yield Aim(f"{name}: what the ledger adds, in bare turns", overhead / means[BARE], most=2)


def main():
    """All take the same turns, in alternating rounds, so that the machine's moods fall on all alike."""
    pairs, seconds = turns(TURNS), {name: [] for name in AGENTS}
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{place}.db") for place, name in enumerate(AGENTS)}
        with ExitStack() as stack:
            runner, running = stack.enter_context(asyncio.Runner()), {}
            for name, (make, ours, options) in AGENTS.items():
                ledger = stack.enter_context(Ledger(f"{paths[name]}.ledger")) if ours else None
                running[name] = make(paths[name], ledger, **options)
            for start in range(0, TURNS, ROUND):
                for name, turn in running.items():
                    seconds[name] += play(runner, turn, pairs[start : start + ROUND])
        sizes = {name: stored_bytes(path) / 1e6 for name, path in paths.items()}
    # The first rounds fill the view, and load what each framework loads lazily.
    seconds = {name: each[WARM_UP:] for name, each in seconds.items()}
    rows = [(name, 1000 * mean(each), 1000 * median(each), sizes[name]) for name, each in seconds.items()]
    table("A turn of an agent, with a model that costs nothing", ("Agent", "Mean ms", "Median ms", "MB stored"), rows)
    return list(aims({name: mean(each) for name, each in seconds.items()}))


if __name__ == "__main__":
    main()
