"""The turns that the speed benchmarks take, and how they are timed and shown."""

import functools
import gzip
import json
import random
import re
import time
from pathlib import Path
from typing import NamedTuple

from provenance_es import Ledger, Policy
from provenance_es.evidence.v1 import terms as v1
from provenance_es.evidence.v2 import terms as v2
from tests.support.shared import DATA
from tests.support.talk import from_model

BUDGET = 5000
CHARACTERS = 500
WINDOW = "case-4711"


class Aim(NamedTuple):
    """A figure, and the least or the most that it should be. A benchmark's `main` may return some."""

    name: str
    measured: float
    least: float | None = None
    most: float | None = None

    def row(self):
        if self.most is None:
            return self.name, self.measured, f"at least {self.least}", "yes" if self.measured >= self.least else "no"
        return self.name, self.measured, f"at most {self.most}", "yes" if self.measured <= self.most else "no"


@functools.cache
def _sentences():
    """The English prose of the shared dialogues, by who said it."""
    found = {"user": set(), "assistant": set()}
    for name in ("memorycode", "airline-ids", "goodai-ltm"):
        for line in gzip.decompress((DATA / "recall" / f"{name}.jsonl.gz").read_bytes()).splitlines():
            for message in json.loads(line)["messages"]:
                if message["role"] in found and not message.get("tool_calls"):
                    sentences = re.split(r"(?<=[.!?])\s+", message["content"])
                    found[message["role"]].update(s for s in sentences if 20 < len(s) < 250)
    return {role: sorted(sentences) for role, sentences in found.items()}


def turns(count, seed=0):
    """Pairs of a user's message and a reply, each of 500 characters of sentences drawn at random."""
    rng = random.Random(seed)

    def message(role):
        text = ""
        while len(text) < CHARACTERS:
            text += rng.choice(_sentences()[role]) + " "
        return {"role": role, "content": text[:CHARACTERS]}

    return [(message("user"), message("assistant")) for _ in range(count)]


def coding_conversations():
    """For each conversation, the messages that come before each of the model's replies."""
    for line in gzip.decompress((DATA / "coding" / "conversations.jsonl.gz").read_bytes()).splitlines():
        batches = [[]]
        for message in json.loads(line)["messages"]:
            if from_model(message) and batches[-1] and not from_model(batches[-1][-1]):
                batches.append([])
            batches[-1].append(message)
        yield [batch for batch in batches if not from_model(batch[-1])]


def forget_words():
    """Empties the process's caches of words, or text that is played twice would be read faster the second time."""
    for lookup in (v1._terms_of, v2._terms_of, v2._names_of):
        lookup.__self__.clear()


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def one_commit(window):
    """A turn as one `advance`, which brings the last reply along."""
    last = []

    def turn(question, reply):
        window.advance(*last, question)
        last[:] = [reply]

    return turn


def two_commits(window):
    def turn(question, reply):
        window.advance(question)
        window.append(reply)

    return turn


def fill(path, pairs, style=two_commits, window=WINDOW):
    """Takes the turns with default settings, and returns the seconds of each."""
    with Ledger(path) as ledger:
        turn = style(ledger.window(window, Policy(budget=BUDGET)))
        return [timed(turn, *pair) for pair in pairs]


def stored_bytes(path):
    return sum(file.stat().st_size for file in Path(path).parent.glob(Path(path).name + "*") if file.is_file())


def table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(
            "| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
