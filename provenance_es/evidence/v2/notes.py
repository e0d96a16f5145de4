"""Writes the notes of a pruned view: one that opens it, and one on the steps that have left."""

from collections.abc import Sequence

from provenance_es import jsontext
from provenance_es.domain import history as h
from provenance_es.domain.events import Layout, Note, Piece
from provenance_es.domain.history import Segment
from provenance_es.domain.state import RECEIPT, REPAIRED, Line
from provenance_es.evidence.plugins import Meter
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.wording import tool_name
from provenance_es.evidence.v2 import calls, wording
from provenance_es.evidence.v2.terms import names
from provenance_es.evidence.v2.text_index import TextIndex
from provenance_es.formats.base import Block
from provenance_es.record.signing import b64

# How many of the last messages the names are drawn from, and the most that one message gives.
HORIZON = 256
_MOST_NAMES = 400
_SEARCHED_CHARACTERS = 100_000
# A name counts this much more where the agent or the person said it.
_SAID = 3
# The percentages of the note's room for calls with side effects, for failures, and for other calls.
_DEEDS, _FAILURES, _LOOKS = 25, 15, 8
_GIST = 60
_LOST_LISTED = 8


class Notes:
    def __init__(self, texts: Texts, text_index: TextIndex, meter: Meter) -> None:
        self._state, self._texts, self._text_index, self._meter = texts.state, texts, text_index, meter
        self._names: dict[tuple[int, bytes], list[str]] = {}

    @property
    def can_recall(self) -> bool:
        """Whether the model was given the recall tool."""
        tools = self._state.frame.tools
        return bool(tools) and '"name":"recall"' in jsontext.dumps(tools and self._texts.get(tools.n))

    def names_in(self, number: int) -> list[str]:
        if not self._state.known(number):
            return []
        # A message that was only previewed gives its number to another.
        key = number, self._state.commitment(self._state.history[number].piece)
        if key not in self._names:
            if len(self._names) > 4 * HORIZON:
                self._names = {old: found for old, found in self._names.items() if old[0] > self._state.tip - HORIZON}
            reading = self._texts.reading(number)
            self._names[key] = names(reading.text()[:_SEARCHED_CHARACTERS])[:_MOST_NAMES] if reading else []
        return self._names[key]

    def sources(self, lines: Sequence[Line]) -> list[int]:
        """The messages that the note on steps may draw on."""
        state = self._state
        listed = state.originals(map(state.key, (*state.effects, *(line.number for line in lines))))
        return sorted({*listed, *range(max(0, state.tip - HORIZON), state.tip + 1)})

    def steps_in(self, layout: Layout) -> list[int]:
        """Not those that a server took alone: they have no result to add a note to, and nothing may part them."""
        traits = {key: self._state.history.segment(key).traits for key in layout.kept if key >= 0}
        return [key for key, has in traits.items() if has & h.FROM_TOOL and has & (h.CALLS | h.TOOL | h.USER)]

    def write(self, layout: Layout, lines: Sequence[Line], limit: int) -> tuple[Note, ...]:
        state, notes = self._state, []
        kept = [state.history.segment(key) for key in layout.kept if key >= 0]
        steps = self.steps_in(layout)
        first = next((each for each in kept if not each.traits & h.SYSTEM), None)
        if first is None or (len(layout.kept) == len(kept) and self._is_complete(layout, kept)):
            return ()
        opens_well = first.traits & (h.USER | h.ASSISTANT) == h.USER or first.prev < 0
        # One request and its steps need no note but the one on steps.
        if not (steps and opens_well and state.queries[:1] == (state.task,) and state.key(state.task) in layout.kept):
            notes += self._opening(
                layout, lines, max(limit // 2, self._meter.note(wording.SHORTEST_NOTE)) if steps else limit, limit
            )
        room = limit - sum(note.text.tokens for note in notes)
        # What is pinned or cited stays word for word.
        steps = [key for key in steps if key not in state.pins and key not in state.cited]
        if steps and (text := self._on_steps(layout, lines, room)):
            shortened = dict(layout.excerpts).keys() | {
                key for key in steps if key in state.slots and state.slots[key].kind > REPAIRED
            }
            carrier = max((key for key in steps[:-1] if key in shortened), default=steps[-2:][0])
            notes.append(Note(text=self.annotation(text, self.sources(lines)), after=carrier))
        return tuple(notes)

    def _is_complete(self, layout: Layout, kept: Sequence[Segment]) -> bool:
        """Whether nothing has left, or been shortened, but notes that were for one turn."""
        state, last = self._state, -1
        if layout.excerpts or layout.openings:
            return False
        for segment in kept:
            slot, before = state.slots.get(segment.first), segment.prev
            while before > last and state.history.traits(before) & h.ONCE:
                before = state.history[before].prev
            if before != last or (slot and slot.kind > REPAIRED and slot.key not in layout.whole):
                return False
            last = segment.last
        return True

    def annotation(self, text: str, sources: Sequence[int]) -> Piece:
        """It is stored as a call with its result, for a view whose last result has no text to add it to."""
        messages = self._texts.format.exchange(f"call_note_{self._texts.next}", "recall", text)
        return self._texts.put(messages, self._meter.messages(messages), h.spans(sources))

    def cost(self, text: str) -> int:
        return self._meter.messages(self._texts.format.exchange("call", "recall", text))

    def _opening(self, layout: Layout, lines: Sequence[Line], room: int, limit: int) -> list[Note]:
        state, texts = self._state, self._texts
        lost = sorted(line.number for line in lines if line.kind == "user-words" and line.number not in layout.kept)[
            -_LOST_LISTED:
        ]
        choices = (
            wording.abridged(lost, self.can_recall),
            wording.abridged(lost[-3:], False, briefly=bool(lost)),
            wording.SHORTEST_NOTE,
        )
        text = next((text for text in choices if self._meter.note(text) <= min(room, limit)), None)
        if text is None:
            return []
        messages = [texts.format.say("user", text)]
        for slot in state.slots.values():
            if slot.kind == RECEIPT and texts.get(slot.piece) == messages:
                return [
                    Note(text=Piece(n=slot.piece, commitment=b64(state.commitment(slot.piece)), tokens=slot.tokens))
                ]
        return [Note(text=texts.put(messages, self._meter.messages(messages)))]

    def _on_steps(self, layout: Layout, lines: Sequence[Line], room: int) -> str | None:
        """Calls with side effects have the first claim on the room, and names take what they leave."""
        state, kept, can_recall = self._state, set(layout.kept), self.can_recall
        effects = list(dict.fromkeys(key for key in map(state.key, reversed(state.effects)) if key not in kept))
        left = [line for line in lines if line.number not in kept and state.known(line.number)]
        failed = [line.number for line in left if line.kind == "negative-result"]
        read = [line.number for line in left if line.kind == "tool" and line.number not in effects]
        lists = (
            ("Already done, newest first", self._deeds(effects), _DEEDS),
            ("Failed", self._described(failed), _FAILURES),
            ("Already looked at", self._described(read[:4]), _LOOKS),
            ("Names seen", self._lost_names(layout, room), 100),
        )
        chosen: list[tuple[str, list[str]]] = []
        if self.cost(wording.steps(chosen, can_recall)) > room:
            return None
        for heading, items, percent in lists:
            used = self.cost(wording.steps(chosen, can_recall))
            limit, low, high = min(room, used + max(room * percent // 100, 40)), 0, len(items)
            while low < high:
                middle = (low + high + 1) // 2
                fits = self.cost(wording.steps([*chosen, (heading, items[:middle])], can_recall)) <= limit
                low, high = (middle, high) if fits else (low, middle - 1)
            chosen.append((heading, items[:low]))
        return wording.steps(chosen, can_recall)

    def _calls(self, key: int) -> list[tuple[calls.Call, Block]]:
        numbers = self._state.history.segment(key).numbers
        return [each for number in numbers for each in self._text_index.calls_in(number)]

    def _described(self, keys: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(_gist(*each) for key in keys for each in self._calls(key)[:3]))

    def _deeds(self, keys: Sequence[int]) -> list[str]:
        """A file can be read again to see what was done to it, so other deeds come first."""
        made = [each for key in keys for each in reversed(self._calls(key)) if each[0].purpose == "effects"]
        made.sort(key=lambda each: bool(each[0].files))
        return list(dict.fromkeys(_gist(*each) for each in made))

    def _lost_names(self, layout: Layout, room: int) -> list[str]:
        """Those that the view no longer shows, by how often and how lately they came."""
        state, texts, worth = self._state, self._texts, dict[str, int]()
        for number in range(state.tip, max(-1, state.tip - HORIZON), -1):
            weight = 10**6 // (10 + (state.tip - number) // 2)
            weight *= 1 if state.history.traits(number) & (h.FROM_TOOL | h.INJECTED) else _SAID
            for name in self.names_in(number):
                worth[name] = worth.get(name, 0) + weight
        pieces = {
            key: slot.piece for key, slot in state.slots.items() if slot.kind > REPAIRED and key not in layout.whole
        }
        pieces |= {key: piece.n for key, piece in layout.excerpts} | dict.fromkeys(layout.openings, -1)
        for key in (key for key in layout.kept if key >= 0):
            if key not in pieces:
                shown = [
                    name
                    for n in state.history.segment(key).numbers
                    if n > state.tip - HORIZON
                    for name in self.names_in(n)
                ]
            else:
                stored = texts.get(pieces[key]) if pieces[key] >= 0 and key > state.tip - HORIZON else None
                shown = names("\n".join(texts.format.read(message).text() for message in stored or ()))
            for name in shown:
                worth.pop(name, None)
        return sorted(worth, key=lambda name: -worth[name] // (len(name) + 20))[: room // 2]


def _gist(call: calls.Call, block: Block) -> str:
    """A call in a few words: its tool, and its file or else the start of its arguments."""
    if call.files:
        return f"{tool_name(call.name)} {'/'.join(filter(None, calls.place(call.files[0])))[-_GIST:]}"
    values = (call.arguments or {"": block.text}).values()
    text = " ".join(v if isinstance(v, str) else jsontext.dumps(v) for v in values)[: 4 * _GIST].replace("\n", " ")
    return f"{tool_name(call.name)}({text[:_GIST]}{'…' * (len(text) > _GIST)})"
