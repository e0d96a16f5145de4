"""Seeded random histories of every command: views stay valid, and live state equals replayed state."""

import contextlib
import random

import pytest

from provenance_es import Claim, Entry, ErasedError, InputError, Ledger, Policy, Proposal, RefusedError
from provenance_es.writer import aggregate
from tests.support.checker import check_request, quarter_tokens
from tests.support.talk import FORMATS, assistant, exchange, filler, user

PHRASES = [
    "Never deploy on Friday.",
    "Deploy on Friday is fine now.",
    "yes",
    "What was the port of billing_db7?",
    "The port of billing_db7 is 6543.",
    "That failed because the lock was held.",
    "本番では絶対に削除しないでください 🙂",
    "lone \ud83d surrogate",
    "",
]


def some_text(rng):
    phrase = rng.choice(PHRASES)
    return phrase if rng.random() < 0.4 else f"{filler(rng.randrange(40), rng.choice([20, 200, 600, 5000]))} {phrase}"


def some_messages(rng, form):
    roll = rng.random()
    if roll < 0.35:
        return [user(some_text(rng))]
    if roll < 0.45 and form == "anthropic":
        thinking = {"type": "thinking", "thinking": some_text(rng), "signature": "c2ln"}
        return [assistant([thinking, {"type": "text", "text": some_text(rng)}][: rng.randint(1, 2)])]
    if roll < 0.45 and form == "openai-responses":
        return [{"type": "reasoning", "id": "rs", "summary": []}, assistant(some_text(rng))][: rng.randint(1, 2)]
    if roll < 0.6:
        return [assistant(some_text(rng))]
    calls = [
        (f"c{rng.randrange(30)}", "read", {"path": rng.randrange(4)}, rng.choice(["Error: locked", some_text(rng)]))
        for _ in range(rng.randint(1, 3))
    ]
    messages = exchange(form, *calls)
    if form == "anthropic" and rng.random() < 0.3:
        messages[1]["content"].append({"type": "text", "text": some_text(rng)})
    return [message for message in messages if rng.random() < 0.93]


def some_command(rng, ledger, window, erasing):
    status, policy = window.status(), window.policy
    number = rng.randrange(max(0, status.messages - rng.choice([8, 100])), status.messages)
    why = {"actor": "ops", "reason": "because"}
    seen = {"policy_hash": policy.hash, "turn": status.turns - rng.choice([1, 1, 2])}
    claims = [Claim("A port.", [number], "port of", rng.random() < 0.3), "Something else."]
    commands = [
        lambda: window.pin(number),
        lambda: [window.release(pin, **why) for pin in status.pins],
        lambda: window.recall(number, as_text=rng.random() < 0.3),
        lambda: window.recall(number, part=rng.randrange(2)),
        lambda: window.recall("port of billing_db7", as_text=rng.random() < 0.3),
        lambda: window.propose(Proposal(drop=[number], reason="noise", **seen)),
        lambda: window.propose(Proposal(keep=[number], **seen)),
        lambda: window.propose(Proposal(summarise=[number, max(0, number - 3)], summary=claims, **seen)),
        lambda: window.justify("We use 6543.", [number]),
        lambda: [window.resolve(e, approve=rng.random() < 0.7, **why) for e in window.escalations()],
        lambda: window.amend(policy.changed(budget=rng.choice([700, 1100, 1500])), **why),
        lambda: window.approve(window.draft(policy.changed(instructions=filler(number, 40)), reason="r"), **why),
        lambda: window.rewind(max(number, status.messages - 6), reason="edited"),
        lambda: window.preview(user(some_text(rng))),
        lambda: str(window.explain(number)),
        lambda: window.require(number),
    ]
    rng.choice(commands + [lambda: ledger.erase("w", number, **why)] * 2 * erasing)()


def comparable(window):
    def look(loaded):
        loaded.reader.text_index.catch_up()
        memory = loaded.reader.text_index
        memory.index.sweep()
        return loaded.state, loaded.state.arrays, memory.seen, dict(memory.index.postings)

    return window._read(look)


def run(path, seed, steps=120):
    rng = random.Random(seed)
    form, erasing = FORMATS[seed % 3], seed % 2
    options = rng.choice([{}, {}, {"floor": 0.02}, {"summaries": {"summariser": "s"}}, {"scorer": "s"}])
    policy = rng.choice([Policy, Policy, Policy.strict])(
        budget=900, counter=rng.choice(["chars/4", "estimate", "c"]), **options
    )
    plugins = {
        "counters": {"c": lambda text: len(text) // 3},
        "summarisers": {"s": lambda instructions, text: "Things happened." if len(text) % 5 else ""},
        "scorers": {"s": lambda asked: [(len(c.text) + len(asked.kept)) % 7 for c in asked.candidates]},
    }
    views = []
    with Ledger(path, **plugins) as ledger:
        window = ledger.window("w", policy, form)
        window.append(Entry(user("Migrate the billing schema."), attachment={"id": 1}))
        for _ in range(steps):
            with contextlib.suppress(RefusedError, InputError, ErasedError):
                roll = rng.random()
                if roll < 0.3:
                    some_command(rng, ledger, window, erasing)
                elif roll < 0.5:
                    window.append(*some_messages(rng, form))
                else:
                    system = rng.choice([None] * 9 + [filler(rng.random(), 60)])
                    view = window.advance(*some_messages(rng, form), system=system)
                    check_request(form, view.messages)
                    assert view.tokens <= window.policy.budget
                    if policy.counter == "chars/4" and form != "openai-responses":
                        assert quarter_tokens(view.messages) <= view.tokens
                    views.append(view)
        live = comparable(window)
    with Ledger(path, **plugins) as ledger:
        window = ledger.window("w")
        assert comparable(window) == live
        for view in views:
            again = window.view(view.turn)
            check_request(form, again.messages)
            assert erasing or again == view
        for depth in ("decisions", "evidence"):
            report = ledger.verify(depth=depth)
            assert (report.findings, report.incomplete) == ([], [])


@pytest.mark.parametrize("seed", range(36))
def test_any_history_gives_valid_views_and_replays(path, seed, monkeypatch):
    monkeypatch.setattr(aggregate, "_CLOSING_SNAPSHOT_EVENTS", 1 if seed % 4 < 2 else 10**9)
    run(path, seed)
