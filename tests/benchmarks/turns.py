"""The cost of a turn: beside the peers, as history grows, after reopening, and in bytes."""

import asyncio
import json
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import mean, median

from agents import SQLiteSession

from provenance_es import Ledger, Policy
from tests.benchmarks import frameworks
from tests.benchmarks.workload import (
    BUDGET,
    CHARACTERS,
    WINDOW,
    Aim,
    coding_conversations,
    fill,
    forget_words,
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

TURNS, ROUND = 2000, 50
GROWN, LAST = (200, 2000, 20_000), 100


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
        agent = frameworks.langchain(folder / "4.db", None, saver=True, summarising=True)
        runners = {
            "`advance`": each(one_commit(first.window(WINDOW, policy))),
            "`advance`, then `append`": each(two_commits(second.window(WINDOW, policy))),
            "OpenAI's `SQLiteSession`, one commit": lambda batch: runner.run(session_turns(sessions[0], batch, 1)),
            "OpenAI's `SQLiteSession`, two commits": lambda batch: runner.run(session_turns(sessions[1], batch, 2)),
            frameworks.SUMMARISING: lambda batch: frameworks.play(runner, agent, batch),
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
    (_, ours, our_median, size), _, (_, _, their_median, _), _, (_, summarising, _, _) = rows
    return [
        Aim("Mean turn: times as fast as the summarising LangChain agent", summarising / ours, least=5),
        Aim("Median turn: times that of `SQLiteSession`", our_median / their_median, most=1.5),
        Aim("Bytes stored / text", size, most=2.5),
    ]


async def session_reads(session, batches, counts):
    seconds = []
    for batch, count in zip(batches, counts, strict=True):
        start = time.perf_counter()
        await session.add_items(batch)
        await session.get_items(limit=count)
        seconds.append(time.perf_counter() - start)
    return seconds


def coding_turns(folder, budget, conversations):
    """The seconds of our turns and of the peer's, in alternating rounds, and the messages in each view."""
    ours, theirs, counts = [], [], []
    forget_words()
    with Ledger(folder / f"coding-{budget}.db") as ledger, asyncio.Runner() as runner:
        for number, batches in enumerate(conversations):
            window = ledger.window(f"c{number}", Policy(budget=budget), "anthropic")
            with closing(SQLiteSession(f"c{number}", folder / f"session-{budget}.db")) as session:
                for first in range(0, len(batches), ROUND):
                    for batch in (some := batches[first : first + ROUND]):
                        start = time.perf_counter()
                        counts.append(len(window.advance(*batch).messages))
                        ours.append(time.perf_counter() - start)
                    theirs += runner.run(session_reads(session, some, counts[-len(some) :]))
    return ours, theirs, counts


def on_coding_conversations(folder):
    """The aims are for the conversations as they are. Joined into one, they show a long session, whose view is full."""
    rows, aims, apart = [], [], list(coding_conversations())
    for conversations in (apart, [[batch for batches in apart for batch in batches]]):
        (own := folder / str(len(conversations))).mkdir()
        for budget, least in ((16_000, 1.25), (128_000, 2)):
            ours, theirs, counts = coding_turns(own, budget, conversations)
            times = (1000 * middle(each) for each in (ours, theirs) for middle in (mean, median))
            rows.append((len(conversations), f"{budget:,}", round(mean(counts)), *times))
            name = f"Mean coding turn at {budget:,}: times as fast as `SQLiteSession`"
            aims += [Aim(name, mean(theirs) / mean(ours), least=least)] if conversations is apart else []
    header = (
        "Windows",
        "Budget",
        "Messages in a view",
        "Mean ms",
        "Median ms",
        "`SQLiteSession`: mean ms",
        "Median ms",
    )
    table(f"On the coding conversations, over {len(ours):,} turns", header, rows)
    return aims


def reopen_and_turn(path, pair):
    with Ledger(path) as ledger:
        ledger.window(WINDOW).advance(*reversed(pair))


def as_history_grows(folder):
    """The ledgers take their last turns in alternation, so that the machine's moods fall on all alike."""
    paths = {count: folder / f"grown-{count}.db" for count in GROWN}
    for count, path in paths.items():
        fill(path, turns(count - LAST, seed=1), one_commit)
    with ExitStack() as stack:
        takers = [one_commit(stack.enter_context(Ledger(path)).window(WINDOW)) for path in paths.values()]
        seconds = zip(*([timed(turn, *pair) for turn in takers] for pair in turns(LAST, seed=2)), strict=True)
        means = list(map(mean, seconds))
    sizes = [stored_bytes(path) / (2 * CHARACTERS * count) for count, path in paths.items()]
    rounds = [[timed(reopen_and_turn, path, pair) for path in paths.values()] for pair in turns(5, seed=3)]
    columns = zip(paths, means, map(median, zip(*rounds, strict=True)), sizes, strict=True)
    rows = [(f"{count:,}", 1000 * turn, 1000 * reopen, reopen / turn, size) for count, turn, reopen, size in columns]
    header = ("Turns", "Mean ms", "Reopen, one turn, close: ms", "The same in turns", "Bytes stored / text")
    table("As history grows", header, rows)
    return [Aim("Mean turn after 20,000 turns: times that after 2,000", means[-1] / means[-2], most=1.25)]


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
        parts = (on_coding_conversations, beside_peers, as_history_grows, on_real_conversations)
        return [aim for part in parts for aim in part(Path(folder)) or ()]


if __name__ == "__main__":
    main()
