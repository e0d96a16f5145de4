"""What a turn costs inside each framework, early and late in a conversation, beside the framework's own ways."""

import asyncio
import os
import sqlite3
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite import SqliteSaver
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from provenance_es import Ledger, Policy
from provenance_es.integrations.langchain import ProvenanceMiddleware
from provenance_es.integrations.openai_agents import Provenance as ForOpenAI
from provenance_es.integrations.pydantic_ai import Provenance as ForPydantic
from tests.benchmarks.workload import BUDGET, WINDOW, stored_bytes, table, turns

POLICY = Policy(budget=BUDGET)
EARLY, LATE, ROUND = 200, 2000, 20
# The turns before a mark over which its cost is averaged: several cycles of pruning.
SPAN = 100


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
        content = [ResponseOutputText(type="output_text", text=self.reply, annotations=[])]
        fields = {"id": f"msg_{os.urandom(16).hex()}", "type": "message", "role": "assistant", "status": "completed"}
        return agents.ModelResponse([ResponseOutputMessage(content=content, **fields)], agents.Usage(), None)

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


LEDGER_ALONE, SUMMARISING = "LangChain: ledger alone", "LangChain: `SqliteSaver`, `SummarizationMiddleware`"
AGENTS = {
    "LangChain: no memory": (langchain, False, {}),
    LEDGER_ALONE: (langchain, True, {}),
    "LangChain: ledger, `SqliteSaver`": (langchain, True, {"saver": True}),
    SUMMARISING: (langchain, False, {"saver": True, "summarising": True}),
    "OpenAI Agents: no memory": (openai_agents, False, {}),
    "OpenAI Agents: ledger alone": (openai_agents, True, {}),
    "OpenAI Agents: ledger, `SQLiteSession` of 40": (openai_agents, True, {"limit": 40}),
    "OpenAI Agents: `SQLiteSession` of 40": (openai_agents, False, {"limit": 40}),
    "Pydantic AI: no memory": (pydantic, False, {}),
    "Pydantic AI: ledger alone": (pydantic, True, {}),
    "Pydantic AI: the last 40, in memory": (pydantic, False, {"kept": 40}),
}


def play(runner, turn, pairs, clock):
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


def main(names=tuple(AGENTS), late=LATE, clock=time.perf_counter):
    """All take the same turns, in alternating rounds, so that the machine's moods fall on all alike."""
    agents.set_tracing_disabled(True)
    os.environ["LANGSMITH_TRACING"] = "false"
    pairs, seconds, sizes = turns(late), {name: [] for name in names}, {name: [] for name in names}
    with ExitStack() as stack:
        folder, runner = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(asyncio.Runner())
        running = {}
        for place, name in enumerate(names):
            (make, ours, options), path = AGENTS[name], folder / f"{place}.db"
            ledger = stack.enter_context(Ledger(f"{path}.ledger")) if ours else None
            running[name] = make(path, ledger, **options), path
        for start in range(0, late, ROUND):
            for name, (turn, path) in running.items():
                seconds[name] += play(runner, turn, pairs[start : start + ROUND], clock)
                if start + ROUND in (late // 2, late):
                    sizes[name].append(stored_bytes(path) / 1e6)
    rows = []
    for name, each in seconds.items():
        first, last = (1000 * mean(each[mark - SPAN : mark]) for mark in (EARLY, late))
        rows.append((name, 1000 * mean(each), first, last, last / first, *sizes[name]))
    header = ("Mean ms", f"At turn {EARLY}", f"At turn {late:,}", "Ratio", f"MB at {late // 2:,}", f"MB at {late:,}")
    table("A turn of an agent, with a model that costs nothing", ("Agent", *header), rows)
    if {LEDGER_ALONE, SUMMARISING} <= set(names):
        times = mean(seconds[SUMMARISING]) / mean(seconds[LEDGER_ALONE])
        print(f"\nWith the ledger alone, LangChain's turn is {times:.2f} times as fast as when it summarises.")


if __name__ == "__main__":
    main()
