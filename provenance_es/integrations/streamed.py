"""One call of a model in a framework that hands over its whole history and takes back a stream of events."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any, Generic, TypeVar

from provenance_es import aio
from provenance_es.calls.failures import interrupted
from provenance_es.calls.reply import Reply
from provenance_es.integrations.codec import N
from provenance_es.integrations.reconciler import Call, History, Reconciler, Settings

E = TypeVar("E")


class StreamedCall(ABC, Generic[N, E]):
    """`N` is the framework's type of message, and `E` its type of event."""

    def __init__(self, reconciler: Reconciler[N], window: str, history: History[N], starting: bool) -> None:
        """`starting` says that the history ends with the caller's input, and not with a tool's result."""
        self._reconciler, self._window, self._history, self._starting = reconciler, window, history, starting
        self._call: Call[N] | None = None
        self._turn = -1
        self._said: list[N] = []
        self._is_reported = False

    @abstractmethod
    def send(self, view: Call[N] | None) -> AsyncGenerator[E]:
        """Calls the model with a view, or with the request as it came if there is none."""

    @abstractmethod
    def hear(self, event: E) -> tuple[Sequence[N], Reply | None]:
        """The whole messages that an event brings, and what the provider reported if it ends the reply."""

    @abstractmethod
    def so_far(self) -> Reply:
        """A reply that was not ended, with any messages that are not yet whole in the window's format."""

    async def events(self, system: Any, tools: list[Any], settings: Settings, retries: int = 1) -> AsyncGenerator[E]:
        """Each message is recorded before the framework sees it. If a view is too long, a smaller one is tried."""
        await aio.run(self._take_turn, system, tools, settings)
        has_begun = False
        try:
            async with aclosing(self.send(self._call)) as stream:
                async for event in stream:
                    said, report = self.hear(event)
                    if said or report:
                        await aio.run(self._record, said, report)
                    has_begun = True
                    yield event
        except BaseException as error:
            if not (await aio.run(self._ended, error) and retries and not has_begun):
                raise
        else:
            if not self._is_reported:
                await aio.run(self._ended, None)
            return
        async with aclosing(self.events(system, tools, settings, retries - 1)) as again:
            async for event in again:
                yield event

    async def finish(self, following: Sequence[N]) -> None:
        """Records what followed the history by the end of a run, such as a result that no model was sent."""
        if self._said and self._call:
            await self._call.finish(following)
        elif self._said:
            await aio.run(lambda: self._reconciler.conversation(self._window).follow(following, pops=False))

    def _take_turn(self, system: Any, tools: list[Any], settings: Settings) -> None:
        conversation = self._reconciler.conversation(self._window)
        if self._reconciler.observing:
            conversation.follow(self._history.messages, starting=self._starting)
            self._turn = conversation.observe(self._history.messages, system, tools, settings, self._history.note)
        else:
            self._call = conversation.advance(self._history, system, tools, settings)
            self._turn = self._call.turn

    def _record(self, said: Sequence[N], report: Reply | None) -> None:
        conversation, report = self._reconciler.conversation(self._window), None if self._is_reported else report
        if self._call:
            conversation.reply(self._call, [*self._said, *said], report=report)
        elif said or report:
            conversation.append(said, report, self._turn if report else None)
        self._said += said
        self._is_reported |= report is not None

    def _ended(self, error: BaseException | None) -> bool:
        """Records a call that ended with no report, and says whether another turn would give a smaller view."""
        if self._is_reported:
            return False
        reply = self.so_far()
        if self._said and not error and not reply.messages:
            self._record((), reply)
            return False
        partial = interrupted(reply, list(reply.messages), error)
        why = error if error and not partial.unfinished else partial
        return self._reconciler.conversation(self._window).failed(self._turn, why)
