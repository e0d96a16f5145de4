"""A rule is stated at turn 4, the subject changes, and at turn 27 the agent needs the rule again.

A pruner that drops the bottom 30% by similarity and recency loses it. A window with nothing but a budget keeps it,
and brings back a fact from the same turn when turn 27 asks for it.
"""

import math
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

from provenance_es import Ledger, Policy

BUDGET = 8000
RULE = "Do not re-enable the legacy auth path."
FACT = "Noted. By the way, the staging gateway listens on port 48213."
QUESTION = "Which port does the staging gateway listen on?"
TABLES = ["orders", "invoices", "refunds", "carts", "coupons", "parcels", "reviews", "prices", "vendors", "stock"]


def conversation(rule=RULE):
    """Forty turns, each the user's words and the agent's answer."""
    rng = random.Random(4)
    for turn in range(40):
        table = TABLES[turn % len(TABLES)]
        steps = (f"Batch {rng.randrange(900)} of the {table} schema migration copied its rows." for _ in range(30))
        if turn == 4:
            yield rule, " ".join([FACT, *steps])
        elif turn == 27:
            yield QUESTION, "I will roll the new sign-in out through it."
        else:
            yield f"Run step {turn} of the schema migration, on the {table} table.", " ".join(steps)


def cosine(one, other):
    a, b = (Counter(re.findall(r"\w+", text.lower())) for text in (one, other))
    return sum(a[word] * b[word] for word in a) / (math.hypot(*a.values()) * math.hypot(*b.values()))


def drop_the_bottom(texts, query):
    scores = [cosine(text, query) * 0.98 ** (len(texts) - place) for place, text in enumerate(texts)]
    dropped = sorted(range(len(texts)), key=scores.__getitem__)[: len(texts) * 3 // 10]
    return [text for place, text in enumerate(texts) if place not in dropped]


def naive(rule=RULE):
    """What the model sees at each turn."""
    texts, views = [], []
    for words, answer in conversation(rule):
        texts.append(words)
        if sum(map(len, texts)) > 4 * BUDGET * 0.75:
            texts = drop_the_bottom(texts, words)
        views.append(list(texts))
        texts.append(answer)
    return views


def managed(window, rule=RULE):
    views = []
    for words, answer in conversation(rule):
        views.append([message["content"] for message in window.advance({"role": "user", "content": words}).messages])
        window.append({"role": "assistant", "content": answer})
    return views


if __name__ == "__main__":
    seen = naive()[27]
    once = drop_the_bottom(seen, QUESTION)
    assert RULE not in seen and drop_the_bottom(once, QUESTION) != once
    print("The naive pruner has lost the rule by turn 27, and running it twice gives another window than once.")

    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder) / "audit.db") as ledger:
        window = ledger.window("migration", Policy(budget=BUDGET))
        views = managed(window)
        assert all(RULE in view for view in views[4:])
        assert FACT not in "".join(views[26]) and FACT in "".join(views[27])
        print("The window has the rule at every turn, and the fact when it is asked for:")
        print(window.explain(9))
        print(ledger.verify().verdict)
