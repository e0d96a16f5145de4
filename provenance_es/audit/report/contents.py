"""The texts of a window as the page holds them: each once, read into blocks, or marked as absent."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from provenance_es import jsontext
from provenance_es.domain import state as st
from provenance_es.domain.layout import is_of_a_recall
from provenance_es.domain.state import Frame, Slot, State, Turn
from provenance_es.errors import CorruptLedgerError, KeysError, LaterReleaseError
from provenance_es.evidence.claims import name_of
from provenance_es.evidence.texts import Fetch, MissingEvidenceError, Texts
from provenance_es.evidence.views import Views
from provenance_es.formats.base import Block, Reading
from provenance_es.formats.v2.parted import wire_text

_KINDS = {
    st.WHOLE: "whole",
    st.REPAIRED: "repaired",
    st.EXCERPT: "excerpt",
    st.SUMMARY: "summary",
    st.PART: "part",
    st.ADDED: "added",
    st.OPENING: "opening",
    st.COPY: "copy",
    st.RENAMED: "renamed",
    st.RECEIPT: "note",
    st.ANNOTATION: "note",
    st.GAP: "gap",
    st.RECALL_START: "recall-start",
    st.RECALL_END: "recall-end",
}
# What an event or a text raises when it was forged or damaged, and so does not fit the rest.
MISFITS = (
    CorruptLedgerError,
    LaterReleaseError,
    ArithmeticError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RecursionError,
)
# A text of the page, and the message that it is as given, if it is one.
Item = tuple[int, int | None]


class Contents:
    """Views come from the code that assembles them for the model, and all text is checked against the chain."""

    def __init__(self, state: State, fetch: Fetch) -> None:
        self._state, self._texts = state, Texts(state, cache(fetch))
        self._views = Views(self._texts)
        self.texts: list[dict[str, Any]] = []
        self._places: dict[str, int] = {}
        self._values: dict[int, Any] = {}

    def original(self, number: int) -> int:
        def given() -> Any:
            message = self._texts.message(number)
            return message and self._texts.format.hand_back(jsontext.clone(message))

        return self._one(given, self._read)

    def quote(self, piece: int) -> int:
        """A reason, a decision or a query."""
        return self._one(lambda: self._texts.said(piece), lambda text: Reading("user", [Block("text", "user", text)]))

    def value(self, piece: int) -> Any:
        """A piece of evidence, or None if it cannot be shown."""
        try:
            return self._texts.get(piece)
        except (MissingEvidenceError, KeysError, *MISFITS):
            return None

    def slot(self, slots: Sequence[Slot], version: int) -> dict[str, Any]:
        """A slot with the notes in its last result, as the policy version of its time showed it."""

        def shown() -> list[Item]:
            view = self._views.view(Turn(0, "", Frame(), tuple(slots), 0, version))
            return [(self._held(each, self._read), n) for each, n in zip(view.messages, view.numbers, strict=True)]

        (slot, *notes), items = slots, self._or_absent(shown)
        if slot.kind in (st.WHOLE, st.COPY) and any("absent" in self.texts[text] for text, _ in items):
            items = [*((self.original(number), number) for number in slot.segment.numbers), *items[: len(notes)]]
        return {
            "kind": _KINDS[slot.kind],
            "name": name_of(slot.key) if slot.kind == st.SUMMARY else None,
            "span": (slot.segment.first, slot.segment.last),
            "bare": slot.bare and slot.segment.thinking > 0,
            "copy": is_of_a_recall(slot) and slot.kind not in (st.RECALL_START, st.RECALL_END),
            "noted": bool(notes),
            "items": items,
        }

    def frame(self, frame: Frame, version: int) -> dict[str, Any]:
        """The system prompt is a message in a format that has no place for it apart."""

        def system() -> Any:
            view = self._views.view(Turn(0, "", frame._replace(tools=None), (), 0, version))
            return view.messages[0] if view.messages else view.system

        def read_system(value: Any) -> Reading:
            if self._texts.format.system_key is None:
                return self._read(value)
            return Reading("system", self._texts.format.read_system(value))

        def read_tools(tools: Any) -> Reading:
            listed = self._texts.format.tool_list(tools)
            return Reading("system", [Block("opaque", "system", jsontext.dumps(tool)) for tool in listed])

        tools = frame.tools
        texts = {
            "system": self._one(system, read_system) if frame.system or frame.instructions else None,
            "tools": self._one(lambda: self._texts.get(tools.n), read_tools) if tools else None,
        }
        return {**texts, "fields": self._fields(*texts.values())}

    def _fields(self, *texts: int | None) -> Any:
        """What a request holds beside its messages, with the numbers of the system prompt's text and the tools'."""
        form = self._texts.format
        system, tools = (None if text is None else self._values.get(text) for text in texts)

        def numbered(value: Any) -> Any:
            if value is system or value is tools:
                return texts[value is not system]
            return {key: numbered(child) for key, child in value.items()}

        return numbered(form.frame(system if form.system_key else None, tools))

    def sent(self, turn: Turn, plain: Sequence[int]) -> list[int | list[int]] | None:
        """A view whose messages are not the `plain` texts of its slots, as runs [start, end) of those and others.

        That is so where messages were merged or moved to suit the provider. None otherwise, or if text is absent.
        """
        values = list(map(self._values.get, plain))
        try:
            if None in values or (messages := self._views.view(turn).messages) == values:
                return None
        except (KeysError, *MISFITS):
            return None
        places = {text: place for place, text in enumerate(plain)}
        sent: list[int | list[int]] = []
        for message in messages:
            run = sent[-1] if sent else None
            if isinstance(run, list) and values[run[1] : run[1] + 1] == [message]:
                run[1] += 1
            else:
                text = self._held(message, self._read)
                sent.append([places[text], places[text] + 1] if text in places else text)
        return sent

    def _read(self, message: Any) -> Reading:
        return self._texts.format.read(message)

    def _one(self, get: Callable[[], Any], read: Callable[[Any], Reading]) -> int:
        def held() -> list[Item]:
            value = get()
            return [(self._absent("erased") if value is None else self._held(value, read), None)]

        return self._or_absent(held)[0][0]

    def _or_absent(self, items: Callable[[], list[Item]]) -> list[Item]:
        try:
            return items()
        except (MissingEvidenceError, KeysError):
            return [(self._absent("withheld"), None)]
        except MISFITS:
            return [(self._absent("damaged"), None)]

    def _absent(self, why: str) -> int:
        return self._place(why, lambda: {"absent": why})

    def _held(self, value: Any, read: Callable[[Any], Reading]) -> int:
        source = wire_text(value)
        text = self._place(source, lambda: _text(source, read(json.loads(source))))
        self._values[text] = value
        return text

    def _place(self, key: str, make: Callable[[], dict[str, Any]]) -> int:
        if key not in self._places:
            self.texts.append(make())
            self._places[key] = len(self.texts) - 1
        return self._places[key]


def _text(source: str, reading: Reading) -> dict[str, Any]:
    """`json` is the value's JSON in parts, where a number stands for that block's text, so that it is held once."""
    blocks, parts, start = [], list[str | int](), 0
    for place, block in enumerate(reading.blocks):
        text = max(_strings(block.holder), key=len, default="") if block.kind == "media" else str(block.text)
        details = {"trust": block.trust, "name": block.name, "call": block.call, "error": block.error}
        blocks.append({"kind": block.kind, "text": text, **{k: v for k, v in details.items() if v}})
        quoted = jsontext.dumps(text)
        if text and (found := source.find(quoted, start)) >= 0:
            parts += (source[start:found], place)
            start = found + len(quoted)
    return {"role": reading.role, "blocks": blocks, "json": [*parts, source[start:]]}


def _strings(value: Any) -> Iterator[str]:
    """The longest string in an attachment is its data or its address."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)
