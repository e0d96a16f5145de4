"""Finds the conversations in logged calls of a model, each of which holds its whole request."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from provenance_es import jsontext
from provenance_es.calls.responses import READERS
from provenance_es.domain.events import Role
from provenance_es.formats import FORMATS
from provenance_es.formats.base import Block, Reading
from provenance_es.importers import transcript
from provenance_es.importers.claims import of_response, timestamp
from provenance_es.importers.session import Position, Said, Session, stated
from provenance_es.importers.transcript import Request
from provenance_es.jsontext import Message

# Two messages shorter than this together, such as "Thanks" and "You're welcome", stand in many conversations.
_TELLING = 80
_SHORTEST_ID = 16
_SUMMARY = re.compile(r"(?s).{0,200}(summary|summari[sz]|state_snapshot)", re.IGNORECASE)


@dataclass
class Exchange:
    """One call. `conversation` and `trace` are the log's ids, where it has them. `file` is set in a folder."""

    request: Request
    reply: Sequence[Any]
    id: str = ""
    conversation: str = ""
    trace: str = ""
    format: str | None = None
    claims: dict[str, Any] = field(default_factory=dict)
    file: str = ""


def _key(reading: Reading) -> str:
    """What stays the same when a client sends a message back, without its thinking, null fields or cache marks."""
    blocks = (block for block in reading.blocks if block.kind != "thinking" and "reasoning" not in block.key)
    return f"{reading.role} {''.join(map(_said, blocks))}"


def _said(block: Block) -> str:
    """A block's part of a key. A NUL marks a call's id that a provider made, which only one conversation can have."""
    if block.kind not in ("call", "result"):
        return f"{block.text.strip()}{block.cost or ''}"
    unique = len(block.call) >= _SHORTEST_ID and block.call != block.name
    return f"\0{block.call}" if unique else f"{block.name} {block.call} {''.join(block.text.split())}"


class _Read(NamedTuple):
    message: Message
    role: Role
    key: str


class _Call:
    """An exchange that is valid, with its opening system messages taken as its system prompt.

    Each request repeats the last, so `memo` keeps how every message read.
    """

    def __init__(self, exchange: Exchange, memo: dict[tuple[str, str], list[_Read]]) -> None:
        self.exchange, request = exchange, exchange.request
        whole = request._replace(reply=exchange.reply).answered()
        self.format = exchange.format or transcript.detect([whole])
        form = FORMATS[self.format or "openai-chat"]

        def read(place: str, item: Any) -> list[_Read]:
            if (name := (form.name, jsontext.canonical(item))) not in memo:
                messages = transcript.validated(Request(request.place, [(place, item)], {}), form).messages
                readings = zip(messages, map(form.read, messages), strict=True)
                memo[name] = [_Read(message, reading.role, _key(reading)) for message, reading in readings]
            return memo[name]

        frame = transcript.validated(request._replace(items=request.items[:1]), form)
        sent = [each for item in request.items for each in read(*item)]
        reply = [each for item in whole.items[len(request.items) :] for each in read(*item)]
        start = 0 if frame.system else next((at for at, each in enumerate(sent) if each.role != "system"), 0)
        prompt = "\n\n".join(form.read(each.message).text() for each in sent[:start])
        self.system, self.tools, sent = frame.system or prompt or None, frame.tools, sent[start:]
        self.messages, self.roles = [each.message for each in sent], [each.role for each in sent]
        self.reply, self.keys = [each.message for each in reply], [each.key for each in (*sent, *reply)]
        response = READERS[form.name](exchange.reply[0]) if exchange.reply else None
        self.claims = of_response(response) if response else {}


class _Thread:
    """One conversation, as it is put together from its calls."""

    def __init__(self, call: _Call, taken: set[str]) -> None:
        exchange = call.exchange
        self.conversation, self.trace = exchange.conversation, exchange.trace
        name = self.conversation if self.conversation not in taken else f"{self.conversation}/{exchange.id}"
        self.session = Session(name if self.conversation else exchange.id, call.format)
        self.keys: dict[Said, str] = {}
        self.before: dict[Said, Position] = {}
        taken.add(self.conversation)

    def line_up(self, call: _Call) -> list[Said | None]:
        """For each message of a request, the one that it repeats of those last shown or said since."""
        shown, places = self.session.at.shown(), dict[str, list[int]]()
        for place, said in enumerate(shown):
            places.setdefault(self.keys[said], []).append(place)
        found, last = list[int | None](), -1
        for key in call.keys[: len(call.messages)]:
            same = places.get(key, [])
            found.append(same[bisect_right(same, last)] if same and same[-1] > last else None)
            last = last if found[-1] is None else found[-1]
        if found[: len(shown)] != list(range(len(shown)))[: len(found)]:
            # Of equal messages, a pruner keeps the newest.
            below = len(shown)
            for at in (at for at in reversed(range(len(found))) if found[at] is not None):
                below = found[at] = max(place for place in places[call.keys[at]] if place < below)
        return [None if place is None else shown[place] for place in found]

    def fit(self, call: _Call) -> int:
        """How many of its messages a request repeats, if it goes on from this conversation, and else 0."""
        exchange, session = call.exchange, self.session
        if exchange.conversation != self.conversation or len({call.format, session.format} - {None}) > 1:
            return 0
        known, shown = set(filter(None, self.line_up(call))), session.at.shown()
        related = bool(self.conversation or (self.trace and exchange.trace == self.trace))
        same_agent = related and call.system == session.system
        whole = call.keys[: min(len(shown), len(call.messages))] == [self.keys[said] for said in shown]
        if whole and (shown[-1].reply or same_agent or len(shown) > 1):
            return len(known) + 1
        ending = [self.keys[said] for said in shown[-2:] if said in known]
        if session.at.tip in known and (same_agent or "\0" in ending[-1] or len(ending) > 1):
            return len(known) + 1 if related or "\0" in ending[-1] or len("".join(ending)) >= _TELLING else 0
        if same_agent and (known or _SUMMARY.match(call.keys[0])):
            return len(known) + 1
        return len(known) if any("\0" in self.keys[said] for said in known) else 0

    def add(self, call: _Call) -> None:
        session, place, exchange = self.session, call.exchange.request.place, call.exchange
        session.format, self.trace = session.format or call.format, exchange.trace
        session.files |= {exchange.file} - {""}
        session.system, session.tools = call.system, call.tools
        known, shown = self.line_up(call), session.at.shown()
        start = max((at + 1 for at, said in enumerate(known) if said), default=0)
        summary = start < len(known) and _SUMMARY.match(call.keys[start])
        if (
            known[:start] == shown[:start]
            and start < len(shown)
            and start
            and shown[start] in self.before
            and not summary
        ):
            session.at = self.before[shown[start]]
        elif known[:start] != shown:
            if session.at.tip not in known:
                # The pruner's own text comes first, and what is new starts with a reply or is the last message.
                replies = (at for at in range(start, len(known)) if call.roles[at] == "assistant")
                start = next(replies, max(start + bool(summary), len(known) - 1))
            kept = [
                said or session.own(message, place) for said, message in zip(known[:start], call.messages, strict=False)
            ]
            self.keys.update(zip(kept, call.keys, strict=False))
            session.compact(kept)
        for at in range(start, len(known)):
            if call.roles[at] == "assistant" and at and call.roles[at - 1] != "assistant":
                session.turn("guess")
            self._say(call.messages[at], call.keys[at], place, call.roles[at] == "assistant")
        session.turn()
        claims = stated({"id": exchange.id, **call.claims, **exchange.claims})
        for message, key in zip(call.reply, call.keys[len(known) :], strict=True):
            self._say(message, key, place, True).claims, claims = claims, {}

    def _say(self, message: Message, key: str, place: str, reply: bool) -> Said:
        before = self.session.at
        said = self.session.say(message, place.removesuffix(", "))
        said.reply, self.keys[said], self.before[said] = reply, key, before
        return said


def sessions(exchanges: Iterable[Exchange]) -> list[Session]:
    """In the order of their times. A call goes to the conversation that it repeats most of, or starts one."""
    threads, taken = list[_Thread](), set[str]()
    # The conversations that hold each message, and those of each id, the newest last.
    near: dict[str, dict[_Thread, None]] = {}
    once = {each.id or place: each for place, each in enumerate(exchanges)}
    memo: dict[tuple[str, str], list[_Read]] = {}
    for exchange in sorted(once.values(), key=lambda each: timestamp(each.claims)):
        call = _Call(exchange, memo)
        ids = [f"id {each}" for each in (call.exchange.conversation, call.exchange.trace) if each]
        fits = [(thread.fit(call), thread) for thread in _candidates(near, [*ids, *reversed(call.keys)])]
        fit, thread = max(fits, key=lambda pair: pair[0], default=(0, None))
        if not (fit and thread):
            threads.append(thread := _Thread(call, taken))
        thread.add(call)
        for key in (*ids, *call.keys):
            near.setdefault(key, {}).pop(thread, None)
            near[key][thread] = None
    return [thread.session for thread in threads]


def _candidates(near: dict[str, dict[_Thread, None]], keys: Sequence[str]) -> list[_Thread]:
    """A greeting stands in thousands of conversations, so only the newest few of each message are tried."""
    newest = (thread for key in keys for thread, _ in zip(reversed(near.get(key, {})), range(8), strict=False))
    return list(dict.fromkeys(newest))
