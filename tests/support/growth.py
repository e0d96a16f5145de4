"""Work that must grow no faster than its size. Each case prepares a ledger, and yields the work to measure."""

import base64
import contextlib
import random
from functools import partial

from provenance_es import Ledger, Policy
from tests.support.talk import assistant, exchange, filler, user


def screenshot(number):
    """About 1 MB."""
    url = "data:image/png;base64," + base64.b64encode(random.Random(number).randbytes(750_000)).decode()
    return [user([{"type": "image_url", "image_url": {"url": url}}])]


def text(number, characters):
    """Lines of a log. Each text has words of its own, and words that all share."""
    lines = "".join(f"job {number} step_{n} wrote {filler(number * 8 + n, 40)} to the disk\n" for n in range(8))
    return (lines * (characters // len(lines) + 1))[:characters]


def large_result(number):
    return exchange("openai-chat", (f"c{number}", "read", {"file": number}, text(number, 100_000)))


def _fill(ledger, turn, count):
    window = ledger.window("w", Policy(budget=32_000))
    for number in range(count):
        window.take_turn(*turn(number))


@contextlib.contextmanager
def reopening(path, count, turn, snapshot=True):
    """Without its snapshot, as after a crash or an erasure, a window reads all its messages."""
    with Ledger(path) as ledger:
        _fill(ledger, turn, count)
    if not snapshot:
        with Ledger(path) as ledger:
            window = ledger.window("w")
            number = window.append(user("Forget this."))[0]
            ledger.erase("w", [number], actor="dpo", reason="Asked")
    with Ledger(path) as ledger:
        yield lambda: ledger.window("w").advance(user("Go on."))


@contextlib.contextmanager
def erasing(path, count, turn):
    """The ledger is opened anew, so that a small window is read from the store as a large one is."""
    with Ledger(path) as ledger:
        ledger.window("w", Policy(budget=32_000)).append(user("My number is 555 0100."))
        _fill(ledger, turn, count)
    with Ledger(path) as ledger:
        yield lambda: ledger.erase("w", [0], actor="dpo", reason="Asked")


@contextlib.contextmanager
def erasing_half(path, count):
    with Ledger(path) as ledger:
        ledger.window("w", Policy(budget=32_000)).append(*(assistant(filler(n, 200)) for n in range(count)))
        yield lambda: ledger.erase("w", list(range(0, count, 2)), actor="dpo", reason="Asked")


def _calls(form, count, characters, name="c"):
    return exchange(form, *((f"{name}{n}", "read", {"file": n}, text(n, characters)) for n in range(count)))


@contextlib.contextmanager
def parallel_calls(path, count, form, characters, budget=128_000, replay=False):
    messages = _calls(form, count, characters)
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=budget), format=form)
        turn = partial(window.advance, user("Read them all."), *messages)
        if replay:
            turn()
        yield partial(_verify, ledger) if replay else turn


@contextlib.contextmanager
def repeated_calls(path, count):
    """Calls that are made again after their results were pruned, so that each is due a receipt."""
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=4000))
        window.advance(user("Read them all."), *_calls("openai-chat", count, 200))
        for number in range(6):
            window.advance(assistant(filler(number, 6000)))
        again = _calls("openai-chat", count, 200, "again")
        yield lambda: window.advance(*again)


def _verify(ledger):
    assert ledger.verify().verdict == "verified"


def _chat(count):
    return [(assistant if n % 2 else user)(f"Message {n:06} says {filler(n, 100)}") for n in range(count)]


@contextlib.contextmanager
def observing_turns(path, turns):
    """A pruner that sends its last four messages, after a new note of its own that is as long as each of them."""
    chat = _chat(2 * turns)
    notes = [user(message["content"].replace("says", "said")) for message in chat]
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=32_000))
        yield lambda: [window.observe([notes[n], *chat[max(0, n - 4) : n]]) for n in range(1, 2 * turns, 2)]


@contextlib.contextmanager
def observing_request(path, count, change, replay=False):
    """One request in which the pruner has changed all but the newest of the messages that it sent before."""
    chat = _chat(count)
    with Ledger(path) as ledger:
        window = ledger.window("w", Policy(budget=1_000_000))
        window.observe(chat)
        observe = partial(window.observe, [*change(chat[:-1]), chat[-1]])
        if replay:
            observe()
        yield partial(_verify, ledger) if replay else observe


def shortened(messages):
    return [{**message, "content": message["content"][:60]} for message in messages]


def _down(checkpoint):
    raise OSError("down")


@contextlib.contextmanager
def anchor_down(path, windows):
    """As many turns as a tenth of the windows, each of them due to be anchored."""
    with Ledger(path, anchors=[_down]) as ledger:
        for number in range(windows):
            ledger.window(f"w{number}", Policy(budget=1000))
        window = ledger.window("agent", Policy(budget=8000))
        for number in range(30):
            window.advance(assistant(f"Result {number} is here. " * 900))
        yield lambda: [window.advance(assistant(f"Step {number}.")) for number in range(windows // 10)]
