"""Folds one window's chain into the data that the page draws.

Each text and slot is listed once, and a turn only says how it differs from the one before, so the data grows
with the chain and not with turns times messages.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from provenance_es.audit.report.acts import Acts
from provenance_es.audit.report.contents import MISFITS, Contents
from provenance_es.audit.report.lives import Lives
from provenance_es.audit.report.outline import Outline, gravest_first
from provenance_es.calls.record import ModelCall, calls_in
from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.state import ANNOTATION, SUMMARY, Frame, Slot, Turn
from provenance_es.errors import CorruptLedgerError
from provenance_es.evidence.claims import name_of
from provenance_es.evidence.texts import Fetch
from provenance_es.formats import FORMATS
from provenance_es.writer.aggregate import Record


def _call(call: ModelCall) -> dict[str, Any]:
    """Each setting is JSON text, since a script would round a long number."""
    settings = {name: json.dumps(value, ensure_ascii=False) for name, value in call.settings.items()}
    facts = call.to_dict() | {"settings": settings, "unfinished": None}
    return {name: value for name, value in facts.items() if value is not None}


def _annotated(slots: Sequence[Slot]) -> list[list[Slot]]:
    """Each slot with the notes that follow it, since those are written into its last result."""
    groups: list[list[Slot]] = []
    for slot in slots:
        if groups and slot.kind == ANNOTATION:
            groups[-1].append(slot)
        else:
            groups.append([slot])
    return groups


class Chronicle(Outline):
    """A window in full. Nothing here verifies it."""

    def __init__(self) -> None:
        super().__init__()
        self.lives = Lives(self.state)
        self._acts = Acts(self.state, self.lives)
        self._version = 0
        self._appended: list[ev.Appended] = []
        self._said_by_user: set[int] = set()
        self._of_calls: list[ev.Event] = []
        self._turns: list[dict[str, Any]] = []
        # Each turn without its slots, which can be had again from its changes.
        self._taken: list[Turn] = []
        # Each is held with the version of the policy that showed it.
        self._frames: dict[tuple[Frame, int], int] = {}
        self._slots: dict[tuple[bytes, int], tuple[int, list[Slot]]] = {}
        self._summaries: dict[int | str, int] = {}
        self._last: tuple[Slot, ...] = ()
        self._numbers: list[int] = []

    def take(self, record: Record) -> None:
        state, event, turn = self.state, record.event, self.state.turn
        if isinstance(event, ev.Opened) and event.format not in FORMATS:
            raise CorruptLedgerError("the window's format is unknown")
        self._acts.before(record)
        super().take(record)
        if isinstance(event, ev.Appended):
            self._appended.append(event)
            if state.history.traits(event.number) & h.PRESUMED and event.label != "program":
                self._said_by_user.add(event.number)
        elif isinstance(event, ev.Asked | ev.Answered):
            self._of_calls.append(event)
        elif isinstance(event, ev.Reread):
            self._appended[event.message.number] = event.message
        elif isinstance(event, ev.Recounted):
            self._last = ()
        elif isinstance(event, ev.Pruned):
            self._acts.prunes[-1]["after"] = state.tokens
            self._summaries |= {name_of(s.key): self._slot([s]) for s in state.slots.values() if s.kind == SUMMARY}
        elif state.last_turn and state.turn > turn:
            self._end(state.last_turn, record)
            self._of_calls.append(event)
        self._version = record.version

    def _slot(self, slots: list[Slot]) -> int:
        key = b"".join(slot.identity for slot in slots), self.state.policy.version
        return self._slots.setdefault(key, (len(self._slots), slots))[0]

    def _end(self, turn: Turn, record: Record) -> None:
        self.lives.settle(turn.slots)
        self._turns.append(
            {
                **self._acts.place(record),
                "tokens": turn.tokens,
                "messages": len(self.state.history),
                "frame": self._frames.setdefault((turn.frame, turn.version), len(self._frames)),
                "view": self._changes(turn.slots),
            }
        )
        self._last = turn.slots
        self._taken.append(turn._replace(slots=()))

    def _changes(self, slots: Sequence[Slot]) -> list[int | list[int]]:
        """A view as runs [start, end) of the view before it, and as the numbers of other slots."""
        last, added = self._last, slots[len(self._last) :]
        if last and slots[: len(last)] == last and not (added and added[0].kind == ANNOTATION):
            known, numbers = len(self._numbers), list(map(self._slot, _annotated(added)))
            self._numbers += numbers
            return [[0, known], *numbers]
        places = {number: place for place, number in enumerate(self._numbers)}
        self._numbers = list(map(self._slot, _annotated(slots)))
        changes: list[int | list[int]] = []
        for number in self._numbers:
            place, run = places.get(number), changes[-1] if changes else None
            if isinstance(run, list) and run[1] == place:
                run[1] += 1
            else:
                changes.append(number if place is None else [place, place + 1])
        return changes

    def _add_sent(self, contents: Contents, frames: list[dict[str, Any]], slots: list[dict[str, Any]]) -> None:
        """Version 1 and an observed pruner send their slots as they are."""
        groups, numbers = [group for _, group in self._slots.values()], list[int]()
        for data, turn in zip(self._turns, self._taken, strict=True):
            runs = (numbers[slice(*each)] if isinstance(each, list) else [each] for each in data["view"])
            numbers = list(chain.from_iterable(runs))
            if turn.version > 1 and not self.state.observing:
                system, plain = frames[data["frame"]]["system"], [t for n in numbers for t, _ in slots[n]["items"]]
                if system is not None and not FORMATS[self.state.format].system_key:
                    plain.insert(0, system)
                whole = turn._replace(slots=tuple(slot for n in numbers for slot in groups[n]))
                if sent := contents.sent(whole, plain):
                    data["sent"] = sent

    def _erasure(self, pieces: Iterable[int]) -> dict[str, int]:
        """The last act that erased any of these pieces."""
        acts = [self._acts.erasures[piece] for piece in pieces if piece in self._acts.erasures]
        return {"erasure": max(acts)} if acts else {}

    def data(self, window: str, fetch: Fetch) -> dict[str, Any]:
        state, form, contents = self.state, FORMATS.get(self.state.format), Contents(self.state, fetch)
        try:
            if self.readable:
                self.lives.settle(tuple(state.slots.values()))
        except MISFITS:
            self.readable = False
        messages = [
            {
                "role": event.role,
                "segment": state.history.first(number),
                "tokens": event.text.tokens,
                "own": number in self._said_by_user,
                "text": contents.original(number),
                "life": self.lives.steps.get(number, []),
            }
            for number, event in enumerate(self._appended)
        ]
        erasures = self._acts.erasures
        acts = [act for act in self._acts.all if act["event"] <= self._version]
        for act in acts:
            if act["quote"] is not None:
                act["erasure"] = erasures.get(act["quote"])
                act["quote"] = contents.quote(act["quote"])
        lineage = state.lineage
        frames = [
            contents.frame(frame, version) | self._erasure(each.n for each in (frame.system, frame.tools) if each)
            for frame, version in self._frames
        ]
        slots = [
            contents.slot(slots, version) | self._erasure(slot.piece for slot in slots)
            for (_, version), (_, slots) in self._slots.items()
        ]
        self._add_sent(contents, frames, slots)
        return {
            "id": window,
            "version": self._version,
            "readable": self.readable,
            "format": form and {"name": form.name, "messages": form.messages_key, "system": form.system_key},
            "observing": state.observing,
            "held": state.on_hold,
            "messages": messages,
            "turns": self._turns,
            "calls": list(map(_call, calls_in(self._of_calls, contents.value))),
            "losses": gravest_first(self.losses),
            "frames": frames,
            "slots": slots,
            "summaries": self._summaries,
            "texts": contents.texts,
            "absent": sorted({text["absent"] for text in contents.texts if "absent" in text}),
            "acts": acts,
            "policies": [
                {"hash": new.hash, "settings": json.loads(new.canonical()), "changes": old.diff(new)}
                for old, new in zip(lineage[:1] + lineage, lineage, strict=False)
            ],
        }
