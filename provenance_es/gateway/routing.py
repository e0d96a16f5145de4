"""Finds the window that a request continues, or opens one.

The requests that could continue one another make a *family*: those of one owner under one name or, with no name, with
one first message. Its windows are BASE, BASE.2, BASE.3 and so on, so every worker finds them in the ledger alone.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from provenance_es.errors import NotFoundError
from provenance_es.formats import FORMATS
from provenance_es.gateway.asked import ACTOR, Asked
from provenance_es.gateway.callers import OUR_TAGS, Caller, digest
from provenance_es.gateway.clients import Kind
from provenance_es.gateway.options import Options
from provenance_es.gateway.threads import NEW, Fit, Thread
from provenance_es.ledger import Ledger
from provenance_es.window import Window

# How many of a family's newest windows a request is compared with, so that its cost does not grow with the family.
_NEWEST = 16
_MOST_REMEMBERED = 10_000
_LOCKS = 256


class Route(NamedTuple):
    """`scope` holds the windows that the request may be given to."""

    thread: Thread
    fit: Fit
    scope: str


class Router:
    def __init__(self, ledger: Ledger, options: Options, key: bytes) -> None:
        self._ledger, self._options, self._key = ledger, options, key
        self._guard = threading.Lock()
        self._families = [threading.Lock() for _ in range(_LOCKS)]
        # Caches: how many windows a family has at least, and the windows whose history ends in some messages.
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._ending: OrderedDict[tuple[object, ...], deque[Window]] = OrderedDict()

    @contextmanager
    def route(self, caller: Caller, asked: Asked, kind: Kind) -> Iterator[Route]:
        """No other request of the family is routed by this worker until the block ends."""
        conversation = f"{caller.conversation or self._name(caller, asked)}@{caller.owner}"
        base = conversation if kind == "conversation" else f"{conversation}.{kind}"
        named = caller.conversation is not None
        scope = base if named else f"{kind} of {caller.owner}"
        with self._families[hash(base) % _LOCKS]:
            thread, fit, id = self._best(asked, base, scope, named)
            kind = "side" if named and kind == "conversation" and id != base else kind
            tags = (
                caller.tags | {f"{OUR_TAGS}kind": kind} | ({f"{OUR_TAGS}conversation": conversation} if named else {})
            )
            if thread is None or thread.opened_with != tags:
                thread = Thread.of(self._ledger.window(id, self._options.policy, asked.format, actor=ACTOR, tags=tags))
                thread.opened_with = tags
            yield Route(thread, fit, scope)

    def remember(self, route: Route, digests: Sequence[int]) -> None:
        """Notes that the client's next request should hold these messages, up to the end of its newest reply."""
        with self._guard:
            key = route.scope, *digests[-2:]
            self._ending.setdefault(key, deque(maxlen=self._options.most_requests)).append(route.thread.window)
            self._ending.move_to_end(key)
            if len(self._ending) > _MOST_REMEMBERED:
                self._ending.popitem(last=False)

    def _name(self, caller: Caller, asked: Asked) -> str:
        """A name made from the first message. It outlasts an erasure, so it is too short to identify that message."""
        opening = FORMATS[asked.format].read(asked.items[asked.lead].message).text()
        return digest(self._key, caller.owner, asked.format, opening)[:4]

    def _best(self, asked: Asked, base: str, scope: str, named: bool) -> tuple[Thread | None, Fit, str]:
        """The window that fits best, or else the id of the family's next."""
        key = scope, *asked.digests[: asked.answered or None][-2:]
        with self._guard:
            expected = [self._ending[key].popleft()] if self._ending.get(key) else []
        fits: list[tuple[Thread, Fit]] = []

        def continues(window: Window) -> bool:
            thread = Thread.of(window)
            fit = thread.fit(asked, self._options.observe, named, named and window.id == base)
            fits.extend([(thread, fit)] if fit else [])
            return bool(fit and fit.extends and fit.shared >= asked.answered)

        if not any(map(continues, expected)):
            size = self._size(base)
            # A request with no reply in it and no name can only be a retry, or a new conversation.
            newest = range(size, 0, -1)[: _NEWEST if named or asked.answered else 1]
            numbers = dict.fromkeys([1, *newest] if named and size else newest)
            if not any(continues(self._ledger.window(_id(base, number))) for number in numbers) and not fits:
                return None, NEW, _id(base, size + 1)
        thread, fit = max(fits, key=lambda pair: pair[1][:2])
        return thread, fit, thread.window.id

    def _size(self, base: str) -> int:
        """Windows are numbered without gaps and never deleted, so this doubles its step and then halves it."""
        size, step, rising = self._sizes.get(base, 0), 1, True
        while step:
            exists = self._exists(_id(base, size + step))
            size, rising = size + step * exists, rising and exists
            step = 2 * step if rising else step // 2
        with self._guard:
            self._sizes[base] = size
            if len(self._sizes) > _MOST_REMEMBERED:
                self._sizes.popitem(last=False)
        return size

    def _exists(self, id: str) -> bool:
        try:
            self._ledger.window(id)
        except NotFoundError:
            return False
        return True


def _id(base: str, number: int) -> str:
    return base if number == 1 else f"{base}.{number}"
