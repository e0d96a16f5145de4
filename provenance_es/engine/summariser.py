"""Calls a user's summariser, sync or async, with a time limit."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import Any, Literal, NamedTuple

from provenance_es.domain.policy import Summaries
from provenance_es.engine.claims import as_said, read_claims
from provenance_es.engine.plugins import Summariser
from provenance_es.scoring.cues import is_error

# The event loop of a caller of the async API, where its async summariser has to run.
HOME_LOOP: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("home_loop", default=None)


class Attempt(NamedTuple):
    """The parts that a summariser was shown, and either its answers or why there are none."""

    shown: Sequence[str]
    said: Sequence[str]
    failure: Literal["error", "timeout", "empty"] | None


def run_summariser(summariser: Summariser, settings: Summaries, parts: Sequence[str]) -> Attempt:
    said: list[str] = []
    for count, text in enumerate(parts, 1):
        outcome: Future[str] = Future()
        arguments = (_call, outcome, summariser, settings, text)
        threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()
        try:
            said.append(outcome.result(settings.timeout))
        except Exception as error:
            return Attempt(parts[:count], (), "timeout" if isinstance(error, TimeoutError) else "error")
        claims = read_claims(said[-1])
        if not claims or (len(claims) == 1 and is_error(said[-1][:40])):
            return Attempt(parts[:count], (), "error" if claims else "empty")
    return Attempt(parts, said, None if said else "empty")


def _call(outcome: "Future[str]", summariser: Summariser, settings: Summaries, text: str) -> None:
    async def awaited(pending: Awaitable[Any]) -> Any:
        return await asyncio.wait_for(pending, settings.timeout)

    try:
        answer = summariser(settings.instructions, text)
        if inspect.isawaitable(answer):
            loop, waiting = HOME_LOOP.get(), awaited(answer)
            answer = asyncio.run_coroutine_threadsafe(waiting, loop).result() if loop else asyncio.run(waiting)
        outcome.set_result(as_said(answer))
    except Exception as error:
        outcome.set_exception(error)
