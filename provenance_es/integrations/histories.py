"""`Window.sync`: the reconciler, for a history that is in the window's own format."""

import copy
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from provenance_es import jsontext
from provenance_es.calls.reply import Reply
from provenance_es.domain import history as h
from provenance_es.errors import InvalidMessageError
from provenance_es.evidence import intake
from provenance_es.evidence.views import View
from provenance_es.formats import FORMATS
from provenance_es.formats.base import Block
from provenance_es.integrations.codec import Codec
from provenance_es.integrations.mirror import Item, Plan
from provenance_es.integrations.reconciler import Conversation, History
from provenance_es.jsontext import Message
from provenance_es.window import Window
from provenance_es.writer import calls, turns
from provenance_es.writer.aggregate import Aggregate

_CACHE_MARKS = ("cache_control", "cachePoint")


class PlainCodec(Codec[Message]):
    """A history of the provider's own messages, which needs no attachments."""

    name = "sync"

    def __init__(self, format: str) -> None:
        self.format = format

    def message(self, native: Message) -> Message:
        return native

    def build(self, message: Message, like: Message | None) -> Message:
        return message

    def attachment(self, native: Message, message: Message) -> dict[str, Any]:
        return {}

    def owns(self, traits: int, attachment: Any) -> bool:
        """A reply that was appended straight to the window is the history's too. A pin need not be in it."""
        return not traits & h.PINNED

    def digest(self, message: Message) -> int:
        """Goes by what the model reads, since programs keep a reply with other fields than it came with."""
        role, blocks = FORMATS[self.format].read(message)
        said = ((block.kind, block.call, block.name, block.error, _content(block)) for block in blocks)
        return hash((role, str(message.get("name") or ""), *(each for each in said if each[1] or each[2] or each[4])))


def _content(block: Block) -> str:
    value = block.holder if block.kind == "media" else block.text
    if block.kind in ("call", "opaque"):
        with suppress(ValueError):
            value = jsontext.arguments(block.text)
    if isinstance(value, dict) and block.kind != "call":
        # A client that keeps an item in a type of its own adds nulls, and may drop what only the provider reads.
        unread = (*_CACHE_MARKS, "id", "status") if block.key == "reasoning" else _CACHE_MARKS
        value = {key: child for key, child in value.items() if key not in unread and child is not None} or ""
    return value if isinstance(value, str) else jsontext.canonical(value)


class _Follower:
    """Keeps a copy of the last history up to its last segment, which is the *settled* part.

    A history that starts with the same messages is read only from there on.
    """

    def __init__(self, window: Window) -> None:
        self._window, self._codec = window, PlainCodec(window.format)
        self._conversation, self._lock = Conversation(window, self._codec), threading.Lock()
        self._settled: list[Any] = []
        # The number in the window of the last settled message.
        self._after = -1
        # Whether the window has its system prompt as its first message already.
        self._holds_prompt: bool | None = None

    def sync(self, history: list[Any], frame: turns.TurnInput, actor: str | None) -> View:
        with self._lock:
            if frame.system is None and self._opens_with_prompt(history):
                prompt, *history = history
                frame = frame._replace(system=prompt["content"])
            if history[: len(self._settled)] != self._settled:
                self._settled, self._after = [], -1
            rest = history[len(self._settled) :]
            items, places, replies = self._items(rest)

            def given(plan: Plan) -> turns.TurnInput:
                new = range(len(items) - len(plan.entries), len(items)) if plan.rewind is None else ()
                reply = next((replies[index] for index in reversed(new) if index in replies), None)
                messages = [*intake.prepare(FORMATS[self._codec.format], plan.entries), *frame.messages]
                return frame._replace(messages=messages, answer=calls.answer_of(reply) if reply else None)

            def taken(aggregate: Aggregate, turn: int, numbers: list[int], after: int) -> View:
                # The last segment stays unsettled, since more may join it.
                starts = (i for i in reversed(range(1, len(numbers))) if aggregate.state.key(numbers[i]) == numbers[i])
                index = next(
                    (i for i in starts if places[i] != places[i - 1] and not _is_system(aggregate, numbers[i])), 0
                )
                if index:
                    self._settled += map(_copy, rest[: places[index]])
                    self._after = numbers[index - 1]
                return aggregate.view(turn)

            return self._conversation.take_turn(items, History((), "all", self._after), given, actor, taken)

    def _opens_with_prompt(self, history: list[Any]) -> bool:
        """Programs reword an opening system message at every call. As a message, that would edit all that follows."""
        first = history[0] if len(history) > 1 and FORMATS[self._codec.format].system_key is None else None
        if not (isinstance(first, dict) and first.keys() == {"role", "content"} and first["role"] == "system"):
            return False
        if self._holds_prompt is None:
            self._holds_prompt = self._window.writer.read(_holds_prompt)
        return not self._holds_prompt

    def _items(self, history: Sequence[Any]) -> tuple[list[Item], list[int], dict[int, Reply]]:
        """The messages, the place in the history of each, and the responses by the index of their last message."""
        form, items, places, replies = FORMATS[self._codec.format], list[Item](), list[int](), dict[int, Reply]()
        for place, each in enumerate(history):
            try:
                messages, reply = calls.apart(form.name, [each])
                prepared = intake.prepare(form, messages)
            except InvalidMessageError as error:
                place += len(self._settled)
                cause = getattr(error, "cause", error)
                raise InvalidMessageError(
                    f"message {place} of the history is not valid {form.name}: {cause}", place=place, cause=str(cause)
                ) from None
            items += (Item(one.message, one.message, self._codec.digest(one.message)) for one in prepared)
            places += [place] * len(prepared)
            if reply and prepared:
                replies[len(items) - 1] = reply
        return items, places, replies


def _is_system(aggregate: Aggregate, number: int) -> bool:
    return bool(aggregate.state.history[number].traits & h.SYSTEM)


def _holds_prompt(aggregate: Aggregate) -> bool:
    return aggregate.state.tip >= 0 and _is_system(aggregate, 0) and not aggregate.state.frame.system


def _copy(value: Any) -> Any:
    """A caller may change its history in place. The copy shares its strings, which makes comparing them free."""
    if type(value) is dict:
        return {key: _copy(child) for key, child in value.items()}
    return [_copy(child) for child in value] if type(value) is list else copy.deepcopy(value)


def sync(window: Window, history: list[Any], frame: turns.TurnInput, actor: str | None) -> View:
    """`frame` holds all of the turn's input but the history."""
    kept = window.writer.kept
    follower: _Follower = kept.get(_Follower) or kept.setdefault(_Follower, _Follower(window))
    return follower.sync(history, frame, actor)
