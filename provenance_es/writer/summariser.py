"""Calls a user's summariser, sync or async, with a time limit."""

import inspect
import logging
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from provenance_es.domain.policy import Summaries
from provenance_es.evidence.attempts import attempt
from provenance_es.evidence.claims import as_said
from provenance_es.evidence.plugins import Plugins, Summariser
from provenance_es.evidence.summaries import Job, Written

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

logger = logging.getLogger("provenance_es")
# The event loop of a caller of the async API, where its async summariser has to run.
HOME_LOOP: "ContextVar[AbstractEventLoop | None]" = ContextVar("home_loop", default=None)


def run_summariser(job: Job, plugins: Plugins, given: Summariser | None = None) -> Written:
    """By default the summariser is the one that the policy names."""
    settings = job.settings
    summariser = given or plugins.summarisers[settings.summariser or ""]

    def ask(text: str) -> str:
        outcome: Future[str] = Future()
        arguments = (_call, outcome, summariser, settings, text)
        threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()
        try:
            return outcome.result(settings.timeout)
        except Exception as error:
            # Only its type, since its message may hold text of the window.
            logger.warning("the summariser failed with %s", type(error).__name__)
            raise

    return Written(job, attempt(settings.instructions, job.parts, ask))


def _call(outcome: "Future[str]", summariser: Summariser, settings: Summaries, text: str) -> None:
    import asyncio  # Slow to import, and needed by few.

    async def awaited(pending: Awaitable[Any]) -> Any:
        return await asyncio.wait_for(pending, settings.timeout)

    try:
        answer = summariser(settings.instructions, text)
        if inspect.isawaitable(answer):
            loop, waiting = HOME_LOOP.get(), awaited(answer)
            answer = asyncio.run_coroutine_threadsafe(waiting, loop).result() if loop else asyncio.run(waiting)
        outcome.set_result(as_said(answer))
    except BaseException as error:
        outcome.set_exception(error if isinstance(error, Exception) else RuntimeError())
