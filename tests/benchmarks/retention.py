"""What the default policy keeps, and what it costs under prefix caching: `python -m tests.benchmarks retention`."""

import gzip
import json
import math
import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

from langchain_core.messages import convert_to_messages, trim_messages

from provenance_es import Ledger, Policy
from provenance_es.domain import events as ev
from tests.benchmarks.workload import table
from tests.support.checker import quarter_tokens
from tests.support.shared import DATA, TRANSCRIPTS, transcript
from tests.support.talk import assistant, filler, play, user

SETS = ("airline-ids", "coding-edit", "goodai-ltm", "memorycode")
BUDGETS = (2000, 8000)
CODING = [path for path in TRANSCRIPTS if path.parent.name == "anthropic"]
HIT, MISS = 0.1, 1.25


def cases(name):
    with gzip.open(DATA / "recall" / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


@contextmanager
def fresh_window(budget, form="openai-chat"):
    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder) / "audit.db") as ledger:
        yield ledger.window("w", Policy(budget=budget, counter="chars/4"), form)


def sizes(messages):
    return [quarter_tokens([message]) for message in messages]


# Each method yields, for each query, the messages that it shows.


def ours(messages, queries, budget):
    with fresh_window(budget) as window:
        play(window, messages)
        for query in queries:
            view = window.preview(user(query))
            assert quarter_tokens(view.messages) <= budget
            yield view.messages


def langchain(messages, queries, budget):
    converted, tokens = convert_to_messages(messages), sizes(messages)
    for number, message in enumerate(converted):
        message.id = str(number)
    for query in queries:
        kept = trim_messages(
            converted,
            max_tokens=budget - quarter_tokens([user(query)]),
            token_counter=lambda some: sum(tokens[int(message.id)] for message in some),
            strategy="last",
            include_system=True,
        )
        yield [messages[int(message.id)] for message in kept]


def words(text):
    return re.findall(r"\w+", (text or "").lower())


def bm25(messages, queries, budget):
    """Half of the room for the newest messages, and the rest for the best by BM25, afresh for each query."""
    tokens, counts = sizes(messages), [Counter(words(message["content"])) for message in messages]
    holders = Counter(word for count in counts for word in count)
    rarity = {word: math.log(1 + (len(messages) - n + 0.5) / (n + 0.5)) for word, n in holders.items()}
    typical = mean(count.total() for count in counts)
    for query in queries:
        kept = {n for n, message in enumerate(messages) if message["role"] == "system"}
        room = budget - quarter_tokens([user(query)]) - sum(tokens[n] for n in kept)
        newest, spent, asked = len(messages) - 1, 0, set(words(query))
        while newest >= 0 and newest not in kept and spent + tokens[newest] <= room // 2:
            kept.add(newest)
            spent, newest = spent + tokens[newest], newest - 1
        scores = [
            sum(rarity[w] * 2.2 * c[w] / (c[w] + 0.3 + 0.9 * c.total() / typical) for w in sorted(asked & c.keys()))
            for c in counts
        ]
        for _, number in sorted(((score, n) for n, score in enumerate(scores) if n not in kept), reverse=True):
            if spent + tokens[number] <= room:
                kept.add(number)
                spent += tokens[number]
        yield [messages[number] for number in sorted(kept)]


METHODS = {"provenance_es": ours, "trim_messages": langchain, "half newest, half BM25": bm25}


def hits(method, case, budget):
    """For each probe, whether the whole text of every message that it needs is shown."""
    messages, probes = case["messages"], case["probes"]
    views = list(method(messages, [probe["query"] for probe in probes], budget))
    return [
        all(any(messages[n]["content"] in (shown["content"] or "") for shown in view) for n in probe["needs"])
        for probe, view in zip(probes, views, strict=True)
    ]


def bill(requests):
    """A request is a list of (identity, tokens). What it shares with the start of the last one is a cache hit."""
    total, last = 0, []
    for request in requests:
        shared = next((n for n, (old, new) in enumerate(zip(last, request, strict=False)) if old != new), len(last))
        total += sum(tokens * (HIT if n < shared else MISS) for n, (_, tokens) in enumerate(request))
        last = request
    return total


def sliding(records, budget):
    """The newest segments that fit at each turn, each as large as the window first showed it."""
    segments, fresh = {}, set()
    for event in (record.event for record in records):
        if isinstance(event, ev.Appended):
            key = max(segments) if event.joins else event.number
            segments[key] = segments.get(key, 0) + event.text.tokens - event.thinking
            fresh.add(key)
        elif isinstance(event, ev.Pruned):
            segments.update((key, piece.tokens) for key, piece in event.layout.excerpts if key in fresh)
        elif isinstance(event, ev.TurnTaken):
            request, fresh = list(segments.items()), set()
            while sum(tokens for _, tokens in request) > budget:
                del request[0]
            yield request


def billing(path, budget):
    """What one transcript is billed through the window, and through a sliding window."""
    form, messages = transcript(path)
    with fresh_window(budget, form) as window:
        requests = [list(zip(view.messages, sizes(view.messages), strict=True)) for view in play(window, messages)]
        return bill(requests), bill(sliding(window.records(), budget))


def billing_ratio(budget):
    own, theirs = zip(*(billing(path, budget) for path in CODING), strict=True)
    return sum(own) / sum(theirs)


def rules_kept(rules, others, budget):
    """Eight rules at a time are stated early in 100 turns of other requests. The share that each method ends with."""
    rng, kept = random.Random(0), Counter()
    for start in range(0, len(rules), 8):
        stated, said = rules[start : start + 8], rng.sample(others, 100)
        for rule in stated:
            said.insert(rng.randrange(1, 50), rule)
        messages = [each for n, text in enumerate(said) for each in (user(text), assistant(filler(n, 600)))]
        for label, method in METHODS.items():
            (view,) = method(messages, ["Please go on."], budget)
            kept[label] += sum(any(rule in message["content"] for message in view) for rule in stated)
    return [f"{100 * kept[label] / len(rules):.0f}%" for label in METHODS]


def constraint_rows():
    files = {path.stem: list(map(json.loads, path.read_bytes().splitlines())) for path in DATA.glob("constraints/*")}
    others = [each["text"] for each in files["developer-prompts-model-labelled"] if not each["constraint"]]
    groups = {}
    for name in ("cursorrules", "memorycode", "mt-eval", "m-ifeval"):
        for each in filter(lambda each: each["constraint"], files[name]):
            groups.setdefault(f"{name} ({each['lang']})", []).append(each["text"])
    for budget in BUDGETS:
        for name, rules in groups.items():
            yield [name, f"{budget:,}", *rules_kept(rules[:48], others, budget)]


def recall_rows():
    sets = [cases(name) for name in SETS]
    for budget in BUDGETS:
        for label, method in METHODS.items():
            found = [[hit for case in each for hit in hits(method, case, budget)] for each in sets]
            counts = (f"{sum(each)}/{len(each)}" for each in found)
            yield [label, f"{budget:,}", *counts, f"{100 * mean(map(mean, found)):.1f}%"]


def main():
    if not DATA.is_dir():
        sys.exit("the third-party data in ../shared/data is absent")
    table("Probes whose messages are whole in the view", ["Method", "Budget", *SETS, "Mean"], recall_rows())
    bills = ([f"{budget:,}", f"{billing_ratio(budget):.3f}"] for budget in (8000, 16000))
    table("Billing under prefix caching", ["Budget", "Of a sliding window's"], bills)
    table("Rules that are in the last view, verbatim", ["Rules", "Budget", *METHODS], constraint_rows())
