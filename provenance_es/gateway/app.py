"""The ASGI application: who may come in, how much, and the health check."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from provenance_es.errors import NotFoundError, ProvenanceError
from provenance_es.gateway import callers, dialects
from provenance_es.gateway.exchange import Exchange
from provenance_es.gateway.options import Options
from provenance_es.gateway.refusals import RefusalError, logger, refusal_for
from provenance_es.gateway.relay import Relay
from provenance_es.gateway.routing import Router
from provenance_es.gateway.upstream import Upstream, is_plain
from provenance_es.store.whereabouts import whereabouts

T = TypeVar("T")
_THREADS = 8
# The bodies of all open requests may take this many times the limit of one.
_LARGEST_AT_ONCE = 8
_UNKNOWN = (
    "this path is not served. The gateway relays POST to chat/completions, responses, messages, "
    ":generateContent and :streamGenerateContent, and lists of models, token counts and embeddings. Send anything "
    "else to the provider itself"
)


class _Gateway:
    def __init__(self, options: Options) -> None:
        self._options, self._requests, self._bytes = options, 0, 0

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        """At the end, each open call is recorded before the ledger is anchored and closed."""
        options = self._options
        with options.open() as self._ledger, ThreadPoolExecutor(_THREADS, "provenance-es") as self._threads:
            keys = whereabouts(options.ledger, options.keys, options.anchors)[1]
            assert keys
            self._key = keys.tag_key
            self._router = Router(self._ledger, options, self._key)
            self._upstream = Upstream(options.upstream, options.timeout)
            yield
            while self._requests:
                await asyncio.sleep(0.01)
            await self._upstream.close()

    def _work(self, call: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, call, *arguments)

    async def health(self, _: Request) -> Response:
        try:
            with suppress(NotFoundError):
                await self._work(self._ledger.window, "health check")
        except ProvenanceError as error:
            logger.error("the health check failed: %s", error)
            return JSONResponse({"status": "ledger unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, options, relay, held = Request(scope, receive), self._options, None, list[bytes]()
        path = scope["path"]
        recorded = dialects.dialect_of(request.method, path)
        dialect = recorded or dialects.spoken_by(request.headers, path)
        self._requests += 1
        try:
            admitted = callers.admit(request, options)
            if not is_plain(scope["raw_path"]) or not (recorded or dialects.passes(request.method, path)):
                raise RefusalError(404, "unknown_path", _UNKNOWN)
            if self._requests > options.most_requests:
                raise RefusalError(503, "overloaded", f"{options.most_requests} requests are open already: try again")
            caller = partial(callers.caller_of, request, admitted, options, self._key)
            exchange = Exchange(self._router, options.observe, caller, dialect, path, request.headers)
            relay = Relay(request, send, dialect, exchange if recorded else None, self._upstream, options, self._work)
            await self._read(request, held)
            await relay.run(held[0])
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = refusal_for(error)
            if relay and relay.started:
                await send({"type": "http.response.body", "body": b"\n\n" + dialect.error_event(refusal)})
            else:
                headers = {"retry-after": "1"} if refusal.status == 503 else {}
                await JSONResponse(dialect.error(refusal), refusal.status, headers)(scope, receive, send)
        finally:
            self._requests -= 1
            self._bytes -= sum(map(len, held))

    async def _read(self, request: Request, held: list[bytes]) -> None:
        """Leaves the body in `held`, as its one item. Whatever is in there counts towards the bytes in memory."""
        most, size = self._options.most_bytes, 0
        too_large = RefusalError(
            413, "request_too_large", f"the request is over {most:,} bytes: shorten it, or raise --max-megabytes"
        )
        if request.headers.get("content-encoding", "identity") != "identity":
            raise RefusalError(415, "compressed_request", "the request is compressed: send it without Content-Encoding")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(self._options.timeout):
                async for chunk in request.stream():
                    held.append(chunk)
                    size, self._bytes = size + len(chunk), self._bytes + len(chunk)
                    if size > most:
                        raise too_large
                    if self._bytes > most * _LARGEST_AT_ONCE:
                        raise RefusalError(503, "overloaded", "too many large requests are open: try again")
        except TimeoutError:
            raise RefusalError(
                408, "request_timeout", "the request's body did not arrive in time: send it again"
            ) from None
        held[:] = [b"".join(held)]


def application(options: Options) -> Starlette:
    gateway = _Gateway(options)
    app = Starlette(routes=[Route("/health", gateway.health)], lifespan=gateway.lifespan)
    app.router.default, app.router.redirect_slashes = gateway, False
    return app
