"""Carries one request to the provider and its reply back, with the record kept in between."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import aiohttp
from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from provenance_es.calls.reply import Reply
from provenance_es.gateway.dialects import Dialect
from provenance_es.gateway.exchange import Exchange
from provenance_es.gateway.options import Options
from provenance_es.gateway.refusals import RefusalError
from provenance_es.gateway.replies import Listener
from provenance_es.gateway.upstream import Upstream, passing, trouble

T = TypeVar("T")
# Headers of the provider's response that are left to our own server.
_OF_THE_SERVER = (b"date", b"server")
# A stream may be this many times the limit on a reply, since most of its bytes are framing that is not kept.
_STREAM_OVERHEAD = 4


class Work(Protocol):
    """Runs a call that blocks on another thread."""

    def __call__(self, call: Callable[..., T], *arguments: Any) -> Awaitable[T]: ...


class Relay:
    """With no `exchange` it records nothing. `started` says that the client has been sent a status."""

    def __init__(
        self,
        request: Request,
        send: Send,
        dialect: Dialect,
        exchange: Exchange | None,
        upstream: Upstream,
        options: Options,
        work: Work,
    ) -> None:
        self._request, self._send, self._dialect, self._exchange = request, send, dialect, exchange
        self._upstream, self._options, self._work = upstream, options, work
        self._listener: Listener | None = None
        self._is_recorded = self._is_stopping = self.started = False

    async def run(self, given: bytes) -> None:
        """When the client hangs up, the provider's connection is closed, so that it stops writing and billing."""
        carrying = asyncio.create_task(self._carry(given))
        hanging_up = asyncio.ensure_future(self._request.receive())
        try:
            await asyncio.wait((carrying, hanging_up), return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._is_stopping = True
        hanging_up.cancel()
        carrying.cancel()
        try:
            await carrying
        except asyncio.CancelledError:
            if self._is_stopping:
                raise RefusalError(
                    503, "shutting_down", "this server is shutting down: send the request again"
                ) from None

    async def _carry(self, given: bytes) -> None:
        stop: dict[str, Any] = {}
        try:
            if not await self._attempt(given, may_retry=True):
                await self._attempt(given, may_retry=False)
        except ClientDisconnect:
            raise
        except Exception as error:
            refusal = trouble(error) if isinstance(error, aiohttp.ClientError | TimeoutError) else error
            stop = {"stop": refusal.code if isinstance(refusal, RefusalError) else "internal_error"}
            stop |= {} if self.started else {"outcome": "error"}
            raise refusal from None
        finally:
            if self._exchange and not self._is_recorded:
                reply = self._listener.reply() if self._listener else Reply(outcome="cut-off")
                stop = stop or {"stop": "shutting_down" if self._is_stopping else "client_disconnected"}
                await self._record(replace(reply, **stop) if reply.ending == "cut-off" else reply)

    async def _record(self, reply: Reply) -> None:
        if self._exchange and not self._is_recorded:
            self._is_recorded = True
            await asyncio.shield(self._work(self._exchange.finish, reply))

    async def _attempt(self, given: bytes, may_retry: bool) -> bool:
        """False if the provider found the view too long, and the next will be smaller."""
        scope, exchange, self._listener = self._request.scope, self._exchange, None
        body = await self._work(exchange.begin, given) if exchange else given
        sending = self._upstream.send(scope["method"], scope["raw_path"], scope["query_string"], scope["headers"], body)
        async with await sending as response:
            has_events = response.status < 400 and response.content_type == "text/event-stream"
            listener = self._listener = Listener(self._dialect, response.status, has_events)
            is_streamed = has_events or (response.status < 400 and ":streamGenerate" in scope["path"])
            held, size = list[bytes](), 0
            if is_streamed:
                await self._start(response, [])
            async for chunk in response.content.iter_any():
                if (size := size + len(chunk)) > self._options.most_bytes * (_STREAM_OVERHEAD if has_events else 1):
                    raise RefusalError(
                        502, "reply_too_large", "the provider's reply is too large: raise --max-megabytes"
                    )
                listener.hear(chunk)
                if not is_streamed:
                    held.append(chunk)
                    continue
                # The client's next request must find this reply in the window.
                if listener.ended and not self._is_recorded:
                    await self._record(listener.reply())
                await self._write(chunk, more=True)
        listener.end()
        if exchange and not self._is_recorded:
            reply = listener.reply()
            is_too_long = reply.ending == "too-long" and not is_streamed
            if is_too_long and may_retry and await self._work(exchange.retry, reply):
                return False
            await self._record(reply)
        if not is_streamed:
            await self._start(response, [(b"content-length", b"%d" % size)])
        await self._write(b"".join(held), more=False)
        return True

    async def _start(self, response: aiohttp.ClientResponse, ours: list[tuple[bytes, bytes]]) -> None:
        # Without tokens a cookie counts towards a window's owner, so one that the provider set would change the owner.
        withheld = (*_OF_THE_SERVER, *(() if self._options.callers else [b"set-cookie"]))
        headers = [pair for pair in passing(response.raw_headers) if pair[0] not in withheld] + ours
        if exchange := self._exchange:
            headers += [
                (b"x-provenance-window", exchange.window.encode()),
                (b"x-provenance-turn", b"%d" % exchange.turn),
            ]
        self.started = True
        await self._send({"type": "http.response.start", "status": response.status, "headers": headers})

    async def _write(self, body: bytes, more: bool) -> None:
        """It waits for a slow client, so the provider is read no faster than the client reads."""
        try:
            async with asyncio.timeout(self._options.timeout):
                await self._send({"type": "http.response.body", "body": body, "more_body": more})
        except TimeoutError:
            raise ClientDisconnect from None
