"""Has a small real model read our views, a trimmer's and the whole history: `python -m tests.benchmarks reading`.

It runs only after `pip install torch transformers`. It downloads 3.4 GB and takes minutes.
"""

import random
import re
from collections import Counter
from importlib.util import find_spec

from langchain_core.messages import convert_to_messages, trim_messages

from provenance_es import Policy
from provenance_es.audit.rehearsal import Rehearsal
from tests.benchmarks.workload import table
from tests.support.checker import quarter_tokens
from tests.support.talk import assistant, play, user

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONVERSATIONS, REQUESTS, BUDGET, REPLY_TOKENS = 12, 18, 450, 20
NAMES = ["Captain", "Doctor", "Professor", "Chief", "Commander", "Admiral"]
THINGS = [
    "bakery",
    "library",
    "museum",
    "florist",
    "cinema",
    "harbour",
    "pharmacy",
    "stadium",
    "bookshop",
    "aquarium",
    "vineyard",
    "observatory",
    "theatre",
    "brewery",
    "laundry",
    "nursery",
    "gym",
    "hotel",
    "garage",
    "zoo",
    "orchard",
    "campsite",
]
CITIES = ["Porto", "Tallinn", "Quito", "Nairobi", "Osaka", "Perth", "Bergen", "Cusco"]
PLEASANTRY = "It is short, easy to remember and works on a sign. Tell me if you would like it warmer or bolder."
MARKER = re.compile(r"\[[^\]]*(?:pruned|removed|recall|copies|messages?|…)", re.IGNORECASE)


def conversation(seed):
    """A rule, a fact that only the assistant gave, and many finished requests. Then a new request, or a question."""
    rng = random.Random(seed)
    name, city, (new, *old) = rng.choice(NAMES), rng.choice(CITIES), rng.sample(THINGS, REQUESTS + 1)
    messages = [user("I need slogans for some local businesses."), assistant("Gladly. Name the first one.")]
    for number, thing in enumerate(old):
        if number == 1:
            messages += [user(f'From now on, always start your reply with "{name},".'), assistant("Understood.")]
        if number == 3:
            messages += [user("Pick a place for the launch party."), assistant(f"The launch party will be in {city}.")]
        # No old answer obeys the rule, so that only the rule itself can make the model do so.
        messages += [user(f"Write a slogan for the {thing}."), assistant(f"The {thing} you will love. {PLEASANTRY}")]
    queries = f"Write a slogan for the {new}.", "In which city will the launch party be?"
    return messages, queries, (name, city, new, old)


def ours(messages, query):
    with Rehearsal() as rehearsal:
        window = rehearsal.window("w", Policy(budget=BUDGET, counter="chars/4"))
        play(window, messages)
        return window.advance(user(query)).messages


def trimmed(messages, query):
    everything = [*messages, user(query)]

    def count(some):
        return quarter_tokens([user(message.content) for message in some])

    kept = trim_messages(convert_to_messages(everything), max_tokens=BUDGET, token_counter=count, start_on="human")
    return everything[-len(kept) :]


METHODS = {"provenance_es": ours, "trim_messages": trimmed, "the whole history": lambda m, query: [*m, user(query)]}


def load():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)

    def replies(views):
        given = tokenizer.apply_chat_template(
            views, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        )
        made = model.generate(**given, max_new_tokens=REPLY_TOKENS, do_sample=False)
        return tokenizer.batch_decode(made[:, given["input_ids"].shape[1] :], skip_special_tokens=True)

    return replies


def rows():
    replies, talks = load(), list(map(conversation, range(CONVERSATIONS)))
    for label, method in METHODS.items():
        said, counts = [replies([method(m, queries[n]) for m, queries, _ in talks]) for n in (0, 1)], Counter()
        for (_, _, (name, city, new, old)), slogan, answer in zip(talks, *said, strict=True):
            print(f"{label}: {slogan!r} / {answer!r}")
            counts["rule"] += (name in slogan) + (name in answer)
            counts["question"] += city in answer
            counts["new"] += new in slogan.lower()
            counts["old"] += sum(any(thing in reply.lower() for thing in old) for reply in (slogan, answer))
            counts["marker"] += sum(bool(MARKER.search(reply)) for reply in (slogan, answer))
        of = {"rule": 2, "question": 1, "new": 1, "old": 2, "marker": 2}
        yield [label, *(f"{counts[kind]} of {times * CONVERSATIONS}" for kind, times in of.items())]


def main():
    if not (find_spec("torch") and find_spec("transformers")):
        print("\nThe benchmark with a real model is left out: it needs `pip install torch transformers`.")
        return
    header = ["View", "Rule obeyed", "Question answered", "New request served", "Old request taken up", "Marker copied"]
    table(f"{MODEL}, greedy, at a budget of {BUDGET}", header, list(rows()))
