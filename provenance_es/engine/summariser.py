"""Calls a user's summariser, sync or async, with a time limit."""

import inspect
import logging
import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, NamedTuple

from provenance_es import jsontext
from provenance_es.domain.events import Failure
from provenance_es.domain.policy import Summaries
from provenance_es.engine.claims import as_said, read_claims
from provenance_es.engine.plugins import Summariser
from provenance_es.scoring.cues import is_error

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

logger = logging.getLogger("provenance_es")
_EXCUSE = re.compile(
    r"error (?:generating|summari)|no summary|as an ai|(?:i['’]m |i am )?sorry\b"
    r"|i (?:cannot|can['’]t) (?:help|assist|summari)",
    re.ASCII | re.IGNORECASE,
)
_TRANSCRIPT = re.compile(r"\[message [0-9]+(?:, (?:system|user|assistant|tool)|\]\Z)")
_WORD = re.compile(rb"[a-z0-9\x80-\xff]+")
# The event loop of a caller of the async API, where its async summariser has to run.
HOME_LOOP: "ContextVar[AbstractEventLoop | None]" = ContextVar("home_loop", default=None)


class Attempt(NamedTuple):
    """The parts that a summariser was shown, its answers, and why they make no summary, if they do not."""

    shown: Sequence[str]
    said: Sequence[str]
    failure: Failure | None


def attempt(instructions: str, parts: Sequence[str], ask: Callable[[str], str]) -> Attempt:
    """Asks for each part in turn, up to the first failure. Replay gives the recorded answers as `ask`."""
    said: list[str] = []
    for count, text in enumerate(parts, 1):
        try:
            said.append(ask(text))
        except Exception as error:
            return Attempt(parts[:count], said, "timeout" if isinstance(error, TimeoutError) else "error")
        if failure := _unusable(instructions, text, said[-1]):
            return Attempt(parts[:count], said, failure)
    return Attempt(parts, said, None if said else "empty")


def _unusable(instructions: str, shown: str, said: str) -> Failure | None:
    """Small models often answer with a garbled copy of their instructions or of their input."""
    claims = read_claims(said)
    if not claims:
        return "empty"
    text = "\n".join(claim.text for claim in claims)
    is_prose = len(claims) == 1 and not claims[0].cites
    if is_prose and (is_error(text[:40]) or _EXCUSE.match(text)):
        return "error"
    words = _words(text)
    borrowed = (words & _words(instructions)) - _words(shown)
    return "echo" if 2 * len(borrowed) > len(words) or _TRANSCRIPT.match(text) else None


def _words(text: str) -> set[bytes]:
    return set(_WORD.findall(jsontext.utf8(text).lower()))


def run_summariser(summariser: Summariser, settings: Summaries, parts: Sequence[str]) -> Attempt:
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

    return attempt(settings.instructions, parts, ask)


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
