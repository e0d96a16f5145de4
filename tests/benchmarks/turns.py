"""The cost of a turn: beside the peers, as history grows, after reopening, and in bytes."""

import asyncio
import json
import sqlite3
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median

from agents import SQLiteSession
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite import SqliteSaver

from provenance_es import Ledger, Policy
from tests.benchmarks.workload import (
    BUDGET,
    CHARACTERS,
    WINDOW,
    fill,
    one_commit,
    stored_bytes,
    table,
    timed,
    turns,
    two_commits,
)
from tests.support.checker import characters
from tests.support.shared import TRANSCRIPTS, transcript
from tests.support.talk import play

TURNS, ROUND = 2000, 200


def langchain_agent(path):
    replies = []
    model = GenericFakeChatModel(messages=iter(replies.pop, None))
    summariser = GenericFakeChatModel(messages=iter(lambda: "A summary of the conversation so far.", None))
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    middleware = SummarizationMiddleware(summariser, trigger=("tokens", BUDGET))
    agent = create_agent(model, middleware=[middleware], checkpointer=SqliteSaver(connection))

    def turn(question, reply):
        replies.append(reply["content"])
        agent.invoke({"messages": [question]}, {"configurable": {"thread_id": WINDOW}})

    return turn


async def session_turns(session, pairs, commits):
    seconds = []
    for question, reply in pairs:
        start = time.perf_counter()
        await session.add_items([question, reply] if commits == 1 else [question])
        await session.get_items(limit=40)
        if commits == 2:
            await session.add_items([reply])
        seconds.append(time.perf_counter() - start)
    return seconds


def beside_peers(folder):
    """All take the same turns, in alternating rounds, so that the machine's moods fall on all alike."""
    pairs, policy = turns(TURNS), Policy(budget=BUDGET)

    def each(turn):
        return lambda batch: [timed(turn, *pair) for pair in batch]

    with Ledger(folder / "0.db") as first, Ledger(folder / "1.db") as second, asyncio.Runner() as runner:
        sessions = [SQLiteSession(WINDOW, folder / f"{place}.db") for place in (2, 3)]
        runners = {
            "`advance`": each(one_commit(first.window(WINDOW, policy))),
            "`advance`, then `append`": each(two_commits(second.window(WINDOW, policy))),
            "`SQLiteSession`, one commit": lambda batch: runner.run(session_turns(sessions[0], batch, 1)),
            "`SQLiteSession`, two commits": lambda batch: runner.run(session_turns(sessions[1], batch, 2)),
            "LangChain agent, `SqliteSaver`, summarising": each(langchain_agent(folder / "4.db")),
        }
        seconds = {name: [] for name in runners}
        for start in range(0, TURNS, ROUND):
            for name, run in runners.items():
                seconds[name] += run(pairs[start : start + ROUND])
        for session in sessions:
            session.close()
    text = 2 * CHARACTERS * TURNS
    rows = [
        (name, 1000 * mean(each), 1000 * median(each), stored_bytes(folder / f"{place}.db") / text)
        for place, (name, each) in enumerate(seconds.items())
    ]
    table(f"A turn, over {TURNS:,} turns", ("Turn", "Mean ms", "Median ms", "Bytes stored / text"), rows)


def reopen_and_turn(path, pair):
    with Ledger(path) as ledger:
        two_commits(ledger.window(WINDOW))(*pair)


def as_history_grows(folder):
    """The ledgers take their last turns in alternation, so that the machine's moods fall on all alike."""
    paths, last = {count: folder / f"grown-{count}.db" for count in (200, 2000, 20_000)}, ROUND // 2
    for count, path in paths.items():
        fill(path, turns(count - last, seed=1))
    with ExitStack() as stack:
        takers = [two_commits(stack.enter_context(Ledger(path)).window(WINDOW)) for path in paths.values()]
        seconds = zip(*([timed(turn, *pair) for turn in takers] for pair in turns(last, seed=2)), strict=True)
        means = list(map(mean, seconds))
    sizes = [stored_bytes(path) / (2 * CHARACTERS * count) for count, path in paths.items()]
    rounds = [[timed(reopen_and_turn, path, pair) for path in paths.values()] for pair in turns(5, seed=3)]
    columns = zip(paths, means, map(median, zip(*rounds, strict=True)), sizes, strict=True)
    rows = [(f"{count:,}", 1000 * turn, 1000 * reopen, reopen / turn, size) for count, turn, reopen, size in columns]
    header = ("Turns", "Mean ms", "Reopen, one turn, close: ms", "The same in turns", "Bytes stored / text")
    table("As history grows (`advance`, then `append`)", header, rows)


def on_real_conversations(folder):
    rows = []
    for form in ("anthropic", "openai-chat", "openai-responses"):
        conversations = [messages for named, messages in map(transcript, TRANSCRIPTS) if named == form]
        path, views, start = folder / f"{form}.db", 0, time.perf_counter()
        with Ledger(path) as ledger:
            for place, messages in enumerate(conversations):
                views += len(play(ledger.window(f"c{place}", Policy(budget=BUDGET), form), messages))
        seconds, size = time.perf_counter() - start, stored_bytes(path)
        as_json = len(json.dumps(conversations, ensure_ascii=False, separators=(",", ":")).encode())
        rows.append((form, views, 1000 * seconds / views, size / characters(conversations), size / as_json))
    table("On the shared transcripts", ("Format", "Turns", "Mean ms", "Bytes stored / text", "/ JSON"), rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in (beside_peers, as_history_grows, on_real_conversations):
            benchmark(Path(folder))


if __name__ == "__main__":
    main()
