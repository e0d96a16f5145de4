"""The async API."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from provenance_es import Ledger, NotFoundError, Policy, Window, aio
from provenance_es.aio import AsyncLedger, AsyncWindow
from tests.support.talk import assistant, filler, user

POLICY = Policy(budget=1000, counter="gated")


class Gate:
    """A counter that stops the turn of a message "wait" until the event loop, which must be free, opens it."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, text):
        if "wait" in text:
            self.reached.set()
            assert self.opened.wait(60)
        return len(text) // 4 + 1


@pytest.mark.parametrize(("sync", "twin"), [(Window, AsyncWindow), (Ledger, AsyncLedger)])
def test_every_method_has_an_async_twin_with_its_signature(sync, twin):
    for name, method in inspect.getmembers(sync, inspect.isfunction):
        if not name.startswith("_"):
            # `AsyncWindow.sync` is also the blocking window, so its twin is a call of that.
            awaited = twin.__annotations__["sync"].__call__ if name == "sync" else getattr(twin, name)
            assert inspect.iscoroutinefunction(awaited)
            assert inspect.signature(awaited).parameters.keys() == inspect.signature(method).parameters.keys()


def test_tasks_share_a_ledger_and_a_window(path):
    async def main():
        async with await AsyncLedger.open(path) as ledger:
            window = await ledger.window("w", Policy(budget=500))
            views = await asyncio.gather(*(window.advance(user(filler(n, 200))) for n in range(40)))
            assert sorted(view.turn for view in views) == list(range(40))
            assert [await window.view(view.turn) for view in views] == views
            assert ((await window.policy()).budget, await window.format()) == (500, "openai-chat")
            with pytest.raises(NotFoundError):
                await window.message(40)
        assert (await aio.verify(path)).verdict == "verified"

    asyncio.run(main())


def test_a_slow_turn_blocks_neither_the_loop_nor_another_window(path):
    gate = Gate()

    async def main():
        async with await AsyncLedger.open(path, counters={"gated": gate}) as ledger:
            slow, other = [await ledger.window(name, POLICY) for name in "ab"]
            task = asyncio.create_task(slow.advance(user("wait")))
            await asyncio.to_thread(gate.reached.wait)
            assert (await other.advance(user("hello"))).turn == 0 and not task.done()
            gate.opened.set()
            assert (await task).turn == 0

    asyncio.run(main())


def test_a_cancelled_write_is_over_when_its_caller_goes_on_and_a_retry_duplicates_nothing(path):
    gate = Gate()

    async def main():
        async with await AsyncLedger.open(path, counters={"gated": gate}) as ledger:
            window = await ledger.window("w", POLICY)
            task = asyncio.create_task(window.advance(user("wait"), key="request-1"))
            await asyncio.to_thread(gate.reached.wait)
            for _ in range(3):
                task.cancel()
                await asyncio.sleep(0.01)
                assert not task.done()
            gate.opened.set()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await window.advance(user("wait"), key="request-1")).turn == 0
            assert (await window.status()).messages == 1 and (await ledger.verify()).verdict == "verified"

    asyncio.run(main())


def test_an_async_summariser_runs_on_the_callers_loop_and_may_use_its_executor(path):
    loops = []

    async def summariser(instructions, text):
        loops.append(asyncio.get_running_loop())
        return await asyncio.to_thread(lambda: "Some words were said.")

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with await AsyncLedger.open(path) as ledger:
            window = await ledger.window("w", Policy(budget=2000))
            await window.advance(user("Begin."), assistant(filler(1, 1000)), user("Go on."))
            assert (await window.summarise([1], summariser)).accepted and loops == [asyncio.get_running_loop()]

    asyncio.run(main())
