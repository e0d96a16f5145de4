"""What the default policy keeps, and what it costs under prefix caching: `python -m tests.benchmarks retention`."""

import gzip
import json
import math
import random
import re
import runpy
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from statistics import mean

from langchain_core.messages import convert_to_messages, trim_messages

from provenance_es import Policy
from provenance_es.audit.rehearsal import Rehearsal
from tests.benchmarks.workload import table
from tests.support.checker import quarter_tokens
from tests.support.shared import DATA, TRANSCRIPTS
from tests.support.talk import assistant, filler, play, user

SETS = ("airline-ids", "beam", "coding-edit", "goodai-ltm", "memorycode")
BUDGETS = (2000, 8000)
HIT, MISS = 0.1, 1.25


def cases(name):
    with gzip.open(DATA / "recall" / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


@contextmanager
def fresh_window(budget, version, form="openai-chat"):
    with Rehearsal() as rehearsal:
        yield rehearsal.window("w", Policy(budget=budget, counter="chars/4", version=version), form)


def sizes(messages):
    return [quarter_tokens([message]) for message in messages]


# Each method yields, for each query, the messages that it shows.


def ours(messages, queries, budget, version=2, bills=None):
    with fresh_window(budget, version) as window:
        views = play(window, messages)
        if bills is not None:
            bills += bill([list(zip(view.messages, sizes(view.messages), strict=True)) for view in views])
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


METHODS = {
    "version 2": ours,
    "version 1": partial(ours, version=1),
    "trim_messages": langchain,
    "half newest, half BM25": bm25,
}


def hits(method, case, budget):
    """For each probe, whether the whole text of every message that it needs is shown."""
    messages, probes = case["messages"], case["probes"]
    views = list(method(messages, [probe["query"] for probe in probes], budget))
    return [
        all(any(messages[n]["content"] in (shown["content"] or "") for shown in view) for n in probe["needs"])
        for probe, view in zip(probes, views, strict=True)
    ]


def bill(requests):
    """What each request costs. It lists (message, tokens), and the start that it shares with the last is cached."""
    for last, request in pairwise([[], *requests]):
        shared = next((n for n, (old, new) in enumerate(zip(last, request, strict=False)) if old != new), len(last))
        yield sum(tokens * (HIT if n < shared else MISS) for n, (_, tokens) in enumerate(request))


def coding_rows():
    """Scored by the shared tool. The defaults were tuned on every other conversation, from the first."""
    probes = runpy.run_path(str(DATA.parent / "tools" / "coding_probes.py"))
    files = [
        DATA / "coding" / "conversations.jsonl.gz",
        *(path for path in TRANSCRIPTS if path.parent.name == "anthropic"),
    ]
    talks = [turns for path in files for turns in probes["load"](str(path))]

    @cache
    def views(version, budget, number):
        with fresh_window(budget, version, "anthropic") as window:
            return [[text for _, text in probes["blocks"](window.advance(*new).messages)] for new, *_ in talks[number]]

    places = {id(turns): number for number, turns in enumerate(talks)}
    methods = {f"version {n}": lambda turns, budget, n=n: views(n, budget, places[id(turns)]) for n in (2, 1)}
    methods |= {"sliding window": probes["trimmer"], "newest, cut to half": partial(probes["trimmer"], low=0.5)}
    for budget, which, chosen in (
        (16000, "all", talks),
        *((each, "held out", talks[1::2]) for each in (8000, 16000, 32000)),
    ):
        for label, method in methods.items():
            found, cost = probes["score"](method, chosen, budget)
            yield [
                label,
                f"{budget:,}",
                which,
                *(f"{found[kind][0]:.1f}%" for kind in ("step", "edit")),
                f"{cost:,.0f}",
            ]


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
    return [kept[label] for label in METHODS]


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
    sets = {name: cases(name) for name in SETS}
    for budget in BUDGETS:
        for label, method in METHODS.items():
            found, bills = {}, []
            for name, each in sets.items():
                billed = partial(method, bills=bills) if name == "beam" and label.startswith("version") else method
                found[name] = [hits(billed, case, budget) for case in each]
            groups = [*found.values(), found["beam"][1::2]]
            counts = (f"{sum(map(sum, group))}/{sum(map(len, group))}" for group in groups)
            yield [label, f"{budget:,}", *counts, f"{mean(bills):,.0f}" if bills else ""]


def main():
    if not DATA.is_dir():
        sys.exit("the third-party data in ../shared/data is absent")
    table(
        "What a coding agent's next call uses",
        ["Method", "Budget", "Conversations", "Step", "Edit", "Bill"],
        coding_rows(),
    )
    header = ["Method", "Budget", *SETS, "beam, held out", "Bill on beam"]
    table("Probes whose messages are whole in the view", header, recall_rows())
    table("Rules that are in the last view, verbatim, of 48", ["Rules", "Budget", *METHODS], constraint_rows())
