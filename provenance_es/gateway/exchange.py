"""One request's record: its turn before it is sent, and its call afterwards. It blocks, and knows no HTTP library."""

import hashlib
import json
import math
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from provenance_es import jsontext
from provenance_es.calls.reply import Reply
from provenance_es.calls.settings import without_logins
from provenance_es.errors import InputError
from provenance_es.gateway import clients
from provenance_es.gateway.asked import Asked
from provenance_es.gateway.callers import Caller
from provenance_es.gateway.dialects import Dialect
from provenance_es.gateway.refusals import RefusalError, cause_of, logger
from provenance_es.gateway.routing import Route, Router
from provenance_es.gateway.threads import OvertakenError

_TRIES = 8


class Exchange:
    """`begin` gives the bytes to send once their turn is committed. Each turn gets one `finish`, or one `retry`."""

    def __init__(
        self,
        router: Router,
        observe: bool,
        caller_of: Callable[[dict[str, Any]], Caller],
        dialect: Dialect,
        path: str,
        headers: Mapping[str, str],
    ) -> None:
        """`caller_of` is given the request's body, which may hold the credential."""
        self._router, self._observe, self._caller_of = router, observe, caller_of
        self._dialect, self._path, self._headers = dialect, path, headers
        # A client may hang up at any moment, so `finish` can come while `begin` is at work, or before it.
        self._lock, self._finished = threading.Lock(), False
        self._open: Route | None = None
        self._sent, self._digests, self._answered = "", list[int](), 0
        self.window, self.turn = "", -1

    def begin(self, given: bytes) -> bytes:
        with self._lock:
            if self._finished:
                return b""
            body = _parsed(given)
            caller, parts = self._caller_of(body), self._dialect.parts(body, self._path)
            asked = Asked(self._dialect.format, parts._replace(tools=without_logins(parts.tools)), caller.owner)
            for _ in range(_TRIES):
                with suppress(OvertakenError):
                    return self._take_turn(caller, given, body, asked)
            raise RefusalError(409, "conflict", "other requests keep changing this conversation: send it again")

    def _take_turn(self, caller: Caller, given: bytes, body: dict[str, Any], asked: Asked) -> bytes:
        kind = clients.kind_of(self._headers, self._path, asked.last, bool(asked.parts.tools))
        with self._router.route(caller, asked, kind) as route:
            if self._observe:
                self.turn = route.thread.watch(asked, route.fit)
            else:
                self.turn, messages, system = route.thread.turn(asked, route.fit)
        self._open, self.window = route, route.thread.window.id
        self._digests, self._answered = asked.digests, asked.answered
        if not self._observe:
            # Half of a surrogate pair goes back as the escape that it came as.
            given = jsontext.dumps(self._dialect.request(body, messages, system)).encode(errors="backslashreplace")
        self._sent = hashlib.sha256(given).hexdigest()
        return given

    def retry(self, reply: Reply) -> bool:
        """Records a failure, and says whether another turn would give a smaller view."""
        with self._lock:
            route, self._open = self._open, None
            if route is None:
                return False
            self._router.remember(route, self._digests[: self._answered or None])
            return route.thread.failed(self.turn, reply, self._sent)

    def finish(self, reply: Reply) -> None:
        """The client gets its reply even if this fails, and its next request then brings that reply to the window."""
        with self._lock:
            route, self._open, self._finished = self._open, None, True
            if route is None:
                return
            try:
                said = route.thread.answered(self.turn, reply, self._sent or None)
            except Exception as error:
                logger.error("turn %d of window %r lacks its reply: %s", self.turn, self.window, cause_of(error))
            else:
                self._router.remember(route, self._digests + said if said else self._digests[: self._answered or None])


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _parsed(given: bytes) -> dict[str, Any]:
    try:
        body = json.loads(given, parse_constant=_finite, parse_float=_finite)
    except json.JSONDecodeError as error:
        raise InputError(f"in the request's body, {jsontext.syntax_fault(error)}") from None
    except (ValueError, RecursionError):
        raise InputError("the request's body must be JSON in UTF-8, with finite numbers and modest nesting") from None
    if not isinstance(body, dict):
        raise InputError(f"the request's body must be a JSON object, not {type(body).__name__}")
    return body
