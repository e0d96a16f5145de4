"""The async API. Each call is its sync twin, run on a worker thread."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache, wraps
from itertools import islice
from typing import Any, Concatenate, Generic, Never, ParamSpec, Self, TypeVar

from provenance_es.audit.follow import Followed
from provenance_es.audit.verify import verify as _verify
from provenance_es.domain.policy import Policy
from provenance_es.ledger import Ledger
from provenance_es.window import Window
from provenance_es.writer.calls import LAST_TURN
from provenance_es.writer.summariser import HOME_LOOP
from provenance_es.writer.tags import Tags

__all__ = ["AsyncLedger", "AsyncWindow", "run", "verify"]
P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")
# Threads start as they are needed. There is room for many, since one may wait a minute on a summariser.
_MOST_THREADS = 256
_PAGE = 500


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """Not the loop's own executor, which an async summariser may need while its turn waits for it."""
    return ThreadPoolExecutor(_MOST_THREADS, "provenance-es")


async def run(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a blocking function off the loop.

    A cancelled call either never starts or runs to its end before `CancelledError` is raised, so nothing is
    written after its caller has moved on.
    """
    context = copy_context()
    context.run(HOME_LOOP.set, asyncio.get_running_loop())
    job = _workers(os.getpid()).submit(lambda: context.run(function, *args, **kwargs))
    try:
        result = await asyncio.wrap_future(job)
    except asyncio.CancelledError:
        while not (job.cancel() or job.done()):
            with suppress(asyncio.CancelledError, Exception):
                await asyncio.wrap_future(job)
        raise
    LAST_TURN.set(context.run(LAST_TURN.get))
    return result


def _off_loop(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await run(function, *args, **kwargs)

    return call


class _Twin(Generic[S]):
    def __init__(self, sync: S) -> None:
        self.sync = sync


def _twin(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[_Twin[S], P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: _Twin[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run(method, self.sync, *args, **kwargs)

    return call


def _opening(make: Callable[P, Ledger]) -> Callable[P, Coroutine[Any, Any, "AsyncLedger"]]:
    async def opened(*args: P.args, **kwargs: P.kwargs) -> "AsyncLedger":
        """Takes the arguments of `Ledger`."""
        made: list[Ledger] = []
        try:
            await run(lambda: made.append(make(*args, **kwargs)))
        except asyncio.CancelledError:
            for ledger in made:
                await run(ledger.close)
            raise
        return AsyncLedger(made[0])

    return opened


async def _paged(items: Iterator[T]) -> AsyncIterator[T]:
    while page := await run(lambda: list(islice(items, _PAGE))):
        for item in page:
            yield item


verify = _off_loop(_verify)


class _Blocking(Window):
    """`AsyncWindow.sync` has two uses: it is the blocking window, and a call of it is the async `Window.sync`."""

    __call__ = _off_loop(Window.sync)


class AsyncWindow(_Twin[Window]):
    """A `Window` whose methods are awaited. So are `policy()` and `format()`, which read the store."""

    sync: _Blocking

    def __init__(self, sync: Window) -> None:
        super().__init__(_Blocking(sync.writer))

    @property
    def id(self) -> str:
        return self.sync.id

    async def policy(self) -> Policy:
        return await run(lambda: self.sync.policy)

    async def format(self) -> str:
        return await run(lambda: self.sync.format)

    advance = _twin(Window.advance)
    amend = _twin(Window.amend)
    append = _twin(Window.append)
    approve = _twin(Window.approve)
    attachment = _twin(Window.attachment)
    call = _twin(Window.call)
    check_order = _twin(Window.check_order)
    conversation = _twin(Window.conversation)
    draft = _twin(Window.draft)
    drafts = _twin(Window.drafts)
    escalations = _twin(Window.escalations)
    evidence = _twin(Window.evidence)
    explain = _twin(Window.explain)
    failed = _twin(Window.failed)
    hold = _twin(Window.hold)
    justify = _twin(Window.justify)
    lineage = _twin(Window.lineage)
    message = _twin(Window.message)
    non_commuting = _twin(Window.non_commuting)
    observe = _twin(Window.observe)
    pin = _twin(Window.pin)
    preview = _twin(Window.preview)
    propose = _twin(Window.propose)
    recall = _twin(Window.recall)
    records = _twin(Window.records)
    release = _twin(Window.release)
    require = _twin(Window.require)
    resolve = _twin(Window.resolve)
    rewind = _twin(Window.rewind)
    status = _twin(Window.status)
    summarise = _twin(Window.summarise)
    tags = _twin(Window.tags)
    take_turn = _twin(Window.take_turn)
    view = _twin(Window.view)


class AsyncLedger(_Twin[Ledger]):
    """`await AsyncLedger.open(location)`, or `AsyncLedger(ledger)` to share one with sync code."""

    open = staticmethod(_opening(Ledger))
    backup = _twin(Ledger.backup)
    checkpoint = _twin(Ledger.checkpoint)
    close = _twin(Ledger.close)
    erase = _twin(Ledger.erase)
    export = _twin(Ledger.export)
    find = _twin(Ledger.find)
    recover = _twin(Ledger.recover)
    rekey = _twin(Ledger.rekey)
    report = _twin(Ledger.report)  # type: ignore[arg-type]  # mypy takes `self` for an option.
    roll_out = _twin(Ledger.roll_out)
    rotate = _twin(Ledger.rotate)
    verify = _twin(Ledger.verify)  # type: ignore[arg-type]  # mypy takes `self` for an option.
    windows = _twin(Ledger.windows)

    @property
    def key(self) -> str:
        return self.sync.key

    async def window(
        self,
        id: str,
        policy: Policy | None = None,
        format: str | None = None,
        *,
        actor: str | None = None,
        tags: Tags | None = None,
        **unknown: Never,
    ) -> AsyncWindow:
        return AsyncWindow(await run(self.sync.window, id, policy, format, actor=actor, tags=tags, **unknown))

    async def follow(self, after: int | None = None) -> AsyncIterator[Followed]:
        """`async for record in await ledger.follow(after)`."""
        return _paged(await run(self.sync.follow, after))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
