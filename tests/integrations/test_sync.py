"""`Window.sync`, for a caller that holds the whole history."""

import asyncio
import random

import pytest

from provenance_es import InvalidMessageError, Ledger, Policy
from provenance_es.aio import AsyncLedger
from provenance_es.domain import events as ev
from tests.support.talk import ALL_FORMATS, assistant, events_of, exchange, filler, user


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "sync.db") as opened:
        yield opened
        assert opened.verify().verdict == "verified"


@pytest.fixture
def window(ledger):
    return ledger.window("w", Policy(budget=1500))


def held(window):
    return [window.message(number) for number in window.conversation()]


@pytest.mark.parametrize("form", ALL_FORMATS)
def test_a_growing_history_gives_the_views_of_advance(ledger, form):
    synced, advanced = (ledger.window(name, Policy(budget=900), form) for name in "ab")
    history = []
    for step in range(12):
        new = exchange(form, (f"c{step}", "read", {"n": step}, filler(step, 700))) if step % 3 else []
        new = new or [assistant("Done.", form), user(f"Read {step}", form)][not step :]
        history += new
        assert synced.sync(history, system="Be brief.").request() == advanced.advance(new, system="Be brief.").request()
    assert synced.status().prunes
    assert not events_of(synced, ev.Rewound)


@pytest.mark.parametrize("seed", range(3))
def test_the_conversation_is_the_history_whatever_was_done_to_it(ledger, seed):
    rng, history = random.Random(seed), [user("Start")]
    for step in range(40):
        roll, place = rng.random(), rng.randrange(len(history))
        if roll < 0.1:
            del history[place + 1 :]
        elif roll < 0.2:
            history[place]["content"] = f"Edited at {step}"
        elif roll < 0.5:
            history += exchange("openai-chat", (f"c{step}", "read", {}, f"Result {step}"))
        elif roll < 0.9:
            history += [assistant(f"Answer {step}"), user(f"Question {step}")]
        window = ledger.window("w", Policy(budget=50_000))
        window.sync(history)
        assert held(window) == history


def test_an_appended_response_is_the_reply_that_the_history_keeps_in_its_own_way(window):
    window.sync([user("Hello")])
    reply = {**assistant("Hi"), "refusal": None, "annotations": []}
    window.append({"id": "c1", "choices": [{"message": reply}]})
    window.sync([user("Hello"), assistant([{"type": "text", "text": "Hi"}]), user("And?")])
    assert window.conversation() == [0, 1, 2]
    assert window.sync([user("Hello")]).messages == [user("Hello")]


def test_a_response_in_the_history_records_its_call_once(window):
    history = [user("Hello")]
    window.sync(history)
    history += [{"id": "c1", "choices": [{"message": assistant("Hi")}]}, user("And?")]
    window.sync(history)
    window.sync(history)
    assert [window.call(turn).response_id for turn in range(3)] == ["c1", None, None]


def test_a_note_and_a_reworded_system_message_are_no_edits(window):
    history = []
    for hour in range(4):
        history += [assistant("Yes."), user(f"Question {hour}")][not hour :]
        prompt = {"role": "system", "content": f"Day {hour}"}
        view = window.sync([prompt, *history], note=f"It is {hour}:00.")
        assert view.messages == [prompt, *history, user(f"It is {hour}:00.")]
    assert not events_of(window, ev.Rewound)
    history[2] = user("Another question")
    assert window.sync([prompt, *history]).messages == [prompt, *history]


def test_a_pin_that_the_history_lacks_stays(window):
    window.append(user("Never pay twice."), pin=True)
    window.sync([user("Hello")])
    assert window.sync([user("Good day")]).messages == [user("Never pay twice."), user("Good day")]


def test_what_was_erased_does_not_come_back_from_the_history(ledger, window):
    history = [user("I am Ada"), assistant("Hi"), user("And?")]
    window.sync(history)
    ledger.erase("w", [0], actor="dpo", reason="asked")
    assert "Ada" not in repr(window.sync([*history, assistant("So"), user("More")]).messages)


def test_an_invalid_history_changes_nothing(window):
    window.sync([user("Hello"), assistant("Hi"), user("And?")])
    events = window.status().events
    with pytest.raises(InvalidMessageError, match="message 2 of the history"):
        window.sync([user("Hello"), assistant("Hi"), {"role": "nobody"}])
    assert window.status().events == events


def test_an_async_window_syncs_and_still_gives_its_blocking_twin(ledger):
    async def main():
        window = await AsyncLedger(ledger).window("w", Policy(budget=900))
        view = await window.sync([user("Hello")])
        return view.messages, window.sync.status().turns

    assert asyncio.run(main()) == ([user("Hello")], 1)
