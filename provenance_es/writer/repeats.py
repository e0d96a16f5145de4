"""Finds what repeats some of the text of the messages that are to be erased."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from provenance_es.domain import events as ev
from provenance_es.evidence.needles import Needles
from provenance_es.evidence.texts import Texts, pieces_in
from provenance_es.evidence.v1.terms import folded, is_identifier
from provenance_es.evidence.v2.terms import terms
from provenance_es.writer.aggregate import Record

Kind = Literal["message", "summary", "query", "prompt", "tools", "policy", "draft", "tags", "reason", "other"]
# Another text repeats an erased one if they share this many words in a row, or most of a short one.
_RUN = 6
# So many identifiers, of at least this length, are also looked for inside longer words.
_MOST_INNER, _SHORTEST_INNER = 256, 6
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++")
# A card or telephone number is the same number however its digits are grouped.
_GROUPED = re.compile(r"(?<![0-9])[0-9]++(?:[ ().-]{1,2}[0-9]++)*+")
_WORD_WITH_DIGIT = re.compile(r"\b(?=\w{4,64}\b)\w*?\d\w*")
# An escape in JSON that is itself held as text, as a call's arguments are.
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
# An image or a document, in which an identifier could only stand by chance.
_FILE = re.compile(r"(?:data:[^,]{0,200},)?[A-Za-z0-9+/_-]{1000,}+={0,2}")
_KINDS: dict[type[ev.Event], Kind] = {
    **dict.fromkeys((ev.Released, ev.Rewound, ev.Resolved, ev.Justified, ev.Amended, ev.HoldSet), "reason"),
    ev.Erased: "reason",
    ev.Proposed: "summary",
    ev.SummaryFailed: "summary",
    ev.Observed: "summary",
    ev.Drafted: "draft",
    ev.Tagged: "tags",
}
# These hold only text that we derived from messages, and that goes when those do, or that an earlier event named.
_DERIVED = (ev.Pruned, ev.Repaired, ev.Repeated, ev.Pinned, ev.Rearranged, ev.Reread, ev.Escalated)


class Repeat(NamedTuple):
    """A message by its `number`, or anything else by the number of the event that recorded it."""

    kind: Kind
    number: int


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for each in value:
            yield from _strings(each)
    elif value is not None:
        yield str(value)


def _without_files(value: Any, prose: str) -> list[str]:
    """Its strings. What looks like a file stays if it is also text that the model reads."""
    return [each for each in _strings(value) if not _FILE.fullmatch(each) or each in prose]


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)


def _identifiers(text: str) -> set[str]:
    """Names such as `ann_lee_4410` or `setup.py`, addresses and long numbers, in lower case."""
    found = {term[1:].decode(errors="ignore") for term in terms(text) if is_identifier(term)}
    found.update(map(str.casefold, (*_ADDRESS.findall(text), *_WORD_WITH_DIGIT.findall(text))))
    numbers = (re.sub("[^0-9]", "", number) for number in _GROUPED.findall(text))
    return found.union(number for number in numbers if len(number) >= _SHORTEST_INNER)


def _runs(words: list[bytes], size: int) -> set[tuple[bytes, ...]]:
    return set(zip(*(words[start:] for start in range(size)), strict=False))


class Erased:
    """The text of some messages, to be looked for in others."""

    def __init__(self, texts: Texts, numbers: ev.Numbers) -> None:
        readings = [reading for n in numbers if texts.state.row(n) and (reading := texts.reading(n))]
        said = [reading.text() for reading in readings]
        self._texts, self._whole, self._runs = texts, Needles(filter(None, said)), dict[int, set[tuple[bytes, ...]]]()
        for words in filter(None, (folded(text).split() for text in said)):
            size = min(_RUN, len(words))
            self._runs.setdefault(size, set()).update(_runs(words, size))
        # The names of a tool and of a call are the program's, and identify nobody.
        blocks = [block for reading in readings for block in reading.blocks if block.kind != "media"]
        self._identifiers = _identifiers(_unescaped("\n".join(block.text for block in blocks)))
        self._inner = sorted(each for each in self._identifiers if len(each) >= _SHORTEST_INNER)[:_MOST_INNER]

    def is_in(self, value: Any, prose: str | None = None) -> bool:
        """Identifiers are looked for in all of a value, and runs of words in its `prose`, if that is known."""
        text = "\n".join(_strings(value))
        prose = text if prose is None else prose
        words = folded(prose).split()
        if any(self._runs[n] & _runs(words, n) for n in self._runs) or self._whole.within(prose):
            return True
        lower = (text := _unescaped(text)).casefold()
        return any(each in lower for each in self._inner) or not self._identifiers.isdisjoint(_identifiers(text))

    def repeats(self, records: Iterable[Record]) -> dict[Repeat, list[int]]:
        """Each with the pieces of evidence that hold the text. A policy is no evidence, and has none."""
        texts, found, met = self._texts, dict[Repeat, list[int]](), set[int]()
        for record in records:
            event = record.event
            if isinstance(event, ev.Appended):
                reading = texts.reading(event.number, ahead=256)
                prose = "\n".join(block.text for block in reading.blocks) if reading else ""
                attachment = event.attachment and texts.get(event.attachment.n)
                if reading and self.is_in(_without_files([texts.get(event.text.n), attachment], prose), prose):
                    found[Repeat("message", event.number)] = [event.text.n]
                continue
            if isinstance(event, ev.Opened | ev.Drafted | ev.Amended) and event.policy:
                policy = json.loads(event.policy)
                if self.is_in([policy.get("instructions"), policy.get("horizon")]):
                    found[Repeat("policy", record.version)] = []
            for piece in () if isinstance(event, _DERIVED) else pieces_in(event):
                if piece.n not in met and (kind := _kind(event, piece)) and self.is_in(self._value(kind, piece)):
                    found.setdefault(Repeat(kind, record.version), []).append(piece.n)
                met.add(piece.n)
        return found

    def _value(self, kind: Kind, piece: ev.Piece) -> Any:
        return self._texts.said(piece.n) if kind == "reason" else self._texts.get(piece.n)


def _kind(event: ev.Event, piece: ev.Piece) -> Kind | None:
    match event:
        case ev.Recalled():
            return "query" if piece == event.query else None
        case ev.Framed():
            return "prompt" if piece == event.system else "tools"
        case ev.Proposed() if piece == event.request.reason:
            return "reason"
    return _KINDS.get(type(event), "other")
