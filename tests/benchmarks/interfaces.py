"""Each call and command that users make, on a short conversation and on a long one."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from provenance_es import Ledger, Policy, Reply
from tests.benchmarks.workload import BUDGET, WINDOW, one_commit, table, timed, turns
from tests.support.talk import ALL_FORMATS, assistant, exchange, user

SIZES, REPEATS = (40, 5000), 21
OPERATOR = ("--actor", "ops", "--reason", "A benchmark")
SETTINGS = {"model": "gpt-5", "temperature": 0.2}


def command(*arguments):
    return timed(
        subprocess.run, [sys.executable, "-m", "provenance_es", *map(str, arguments)], check=True, capture_output=True
    )


def policies(folder):
    for budget in (BUDGET, 2 * BUDGET):
        (path := folder / f"policy-{budget}.json").write_text(json.dumps({"budget": budget}))
        yield path


def chunks(text):
    """A reply as OpenAI streams it, four characters at a time."""
    deltas = [{"role": "assistant"}, *({"content": text[at : at + 4]} for at in range(0, len(text), 4))]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    return [{"object": "chat.completion.chunk", "model": "gpt-5", "choices": [{"index": 0, **c}]} for c in choices]


def around_a_call(window):
    """Medians, since the turn before each is not timed."""
    endings = {
        "`failed`": lambda reply: timed(window.failed, TimeoutError()),
        "`append` of a reply with its usage": lambda reply: timed(window.append, Reply([reply], input_tokens=100)),
    }
    seconds = {}
    for seed, (name, ending) in enumerate(endings.items(), 4):
        spent = [(timed(window.advance, q, settings=SETTINGS), ending(r)) for q, r in turns(REPEATS, seed)]
        seconds["`advance` with settings"], seconds[name] = map(median, zip(*spent, strict=True))
    seconds["`call`, the first time"] = timed(window.call)
    seconds["`call`"] = median(timed(window.call, -1 - n) for n in range(REPEATS))
    return seconds


def syncing(ledger, count):
    window, history = ledger.window("synced", Policy(budget=BUDGET)), [m for pair in turns(count) for m in pair]
    first, grown, parsed = timed(window.sync, history[:-1]), [], []
    for number, (question, reply) in enumerate(turns(2 * REPEATS, seed=6)):
        # A server parses each request anew, so its history shares no string with the last.
        given = [*history, question] if number < REPEATS else json.loads(json.dumps([*history, question]))
        (grown if number < REPEATS else parsed).append(timed(window.sync, given))
        history += [question, reply]
    return {
        "`sync` of a history that is all new": first,
        "`sync` of one that grew": median(grown),
        "The same, parsed anew": median(parsed),
    }


def on_the_ledger(ledger, copy):
    def tag(number):
        ledger.window(WINDOW, tags={"ticket": str(number)})

    old, new = Policy(budget=BUDGET), Policy(budget=3 * BUDGET)
    seconds = {
        "`window` with a new tag": median(timed(tag, n) for n in range(REPEATS)),
        "`tags`": timed(ledger.window(WINDOW).tags),
        "`find`, after those writes": timed(ledger.find, tags={"ticket": "7"}),
        "`follow`, all records": timed(list, ledger.follow()),
    }
    *_, before_last, _ = ledger.follow()
    return seconds | {
        "`follow`, the newest": timed(list, ledger.follow(before_last.position)),
        "`roll_out`": timed(ledger.roll_out, old, new, actor="ops", reason="A benchmark"),
        "`window`, taking it up": timed(ledger.window, WINDOW, new),
        "`backup`": timed(ledger.backup, copy),
        "`rekey`": timed(ledger.rekey, actor="ops"),
    }


def on_a_conversation(folder, count):
    path, saved, bundle = (folder / f"{count}{suffix}" for suffix in (".db", ".json", ".zip"))
    saved.write_text(json.dumps([message for pair in turns(count) for message in pair]))
    seconds = {
        "Command: `ingest`": command("ingest", saved, "--ledger", path, "--window", WINDOW, "--budget", BUDGET),
        "Command: `show`": command("show", path, WINDOW),
        "Command: `explain`": command("explain", path, WINDOW, 3),
        "Command: `verify`": command("verify", path),
        "Command: `export --content all`": command("export", path, WINDOW, "--out", bundle, "--content", "all"),
        "Command: `verify` a bundle": command("verify", bundle, "--key", f"{path}.keys/verifier.key"),
        "Command: `report`": command("report", path, WINDOW, "--out", folder / f"{count}.html"),
        "Command: `whatif`": command("whatif", path, WINDOW, "--budget", 2 * BUDGET),
        "Command: `backup`": command("backup", path, folder / f"{count}.copy"),
        "Command: `rekey`": command("rekey", path, "--actor", "ops"),
        "Command: `find`": command("find", path, "--lost"),
        "Command: `keygen`": command("keygen"),
        "Command: `policy roll-out`": command("policy", "roll-out", path, *policies(folder), *OPERATOR),
    }
    with Ledger(path) as ledger:
        window, later = ledger.window(WINDOW), turns(REPEATS, seed=3)
        seconds["`view` of the middle turn"] = timed(window.view, count // 2)
        calls = {
            "`view` of the next turn": lambda n: window.view(count // 2 + 1 + n % 10),
            "`message`": window.message,
            "`recall` by number": lambda n: window.recall(n, as_text=True),
            "`recall` by query": lambda n: window.recall(later[n][0]["content"][:80], as_text=True),
            "`preview`": lambda n: window.preview(later[n][0]),
            "`append`": lambda n: window.append(later[n][1]),
        }
        seconds |= {name: median(timed(call, n) for n in range(REPEATS)) for name, call in calls.items()}
        seconds |= around_a_call(window) | on_the_ledger(ledger, folder / f"{count}.backup")
    seconds["Command: `expire`"] = command("expire", path, "--older-than", "1s", "--every-window", *OPERATOR)
    with Ledger(folder / f"{count}-synced.db") as ledger:
        seconds |= syncing(ledger, count)
    return seconds


def with_large_views(folder):
    rows = []
    for budget in (5000, 128_000, 1_000_000):
        # Enough turns to fill the view, and as many again to time.
        count = max(200, budget // 200)
        with Ledger(folder / f"budget-{budget}.db") as ledger:
            turn = one_commit(ledger.window(WINDOW, Policy(budget=budget)))
            seconds = [timed(turn, *pair) for pair in turns(2 * count)][count:]
        rows.append((f"{budget:,}", 1000 * mean(seconds), 1000 * median(seconds), 1000 * max(seconds)))
    table("`advance`, by budget", ("Budget", "Mean ms", "Median ms", "Slowest ms"), rows)


def marked(messages):
    """With a cache mark on the last part, as a caller of Claude moves it to the newest message."""
    *earlier, last = messages
    return [*earlier, {**last, "content": [{**last["content"][0], "cache_control": {"type": "ephemeral"}}]}]


def in_each_format(folder):
    """A turn is a call and its result of 500 characters. There are enough to fill the view and then to time."""

    def turn(ledger, form, budget, change):
        window = ledger.window(f"{form}-{budget}-{change.__name__}", Policy(budget=budget), form)
        window.advance(user("Read the pages.", form))
        filling = budget // 130
        pages = (reply["content"] for _, reply in turns(filling + 100))
        steps = [change(exchange(form, (f"c{n}", "read", {"page": n}, page))) for n, page in enumerate(pages)]
        window.append(*(message for step in steps[:filling] for message in step))
        return 1000 * median(timed(window.advance, step) for step in steps[filling:])

    cases = [*((f"`{form}`", form, list) for form in ALL_FORMATS), ("`anthropic`, cache marks", "anthropic", marked)]
    with Ledger(folder / "formats.db") as ledger:
        rows = [(name, *(turn(ledger, form, b, change) for b in (BUDGET, 128_000))) for name, form, change in cases]
    table("`advance` with a tool's result, by format", ("Format", "Budget of 5,000: median ms", "128,000"), rows)


def with_streams(folder):
    rows = []
    with Ledger(folder / "streams.db") as ledger:
        for count in (1, 100):
            window, spent = ledger.window(str(count), Policy(budget=128_000)), []
            for seed in range(10):
                text = "".join(reply["content"] for _, reply in turns(count, seed))
                window.advance(user("Go on."))
                spent.append(timed(window.append, chunks(text) if seed % 2 else assistant(text)))
            rows.append((f"{len(text):,}", *(1000 * median(spent[start::2]) for start in (0, 1))))
    table("`append` of a reply", ("Characters", "Whole: median ms", "In chunks of four"), rows)


def with_large_messages(folder):
    rows = []
    with Ledger(folder / "large.db") as ledger:
        for count in (10, 1000, 10_000):
            window = ledger.window(str(count), Policy(budget=BUDGET))
            window.advance(turns(1)[0][0])
            texts = ["\n".join(m["content"] for pair in turns(count, seed) for m in pair) for seed in range(3)]
            results = [exchange("openai-chat", (f"c{n}", "read", {"page": n}, text)) for n, text in enumerate(texts)]
            rows.append((f"{count:,} KB", 1000 * median(timed(window.advance, each) for each in results)))
    table("`advance` with one tool result", ("Result", "Median ms"), rows)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        short, long = (on_a_conversation(folder, count) for count in SIZES)
        rows = [(call, 1000 * short[call], 1000 * long[call]) for call in short]
        table("Calls and commands", ("Call", *(f"{count:,} turns: ms" for count in SIZES)), rows)
        in_each_format(folder)
        with_streams(folder)
        with_large_views(folder)
        with_large_messages(folder)
