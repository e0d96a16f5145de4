"""How a window's events add up to a view: "The state" and "The fold" of docs/invariants.md."""

import json
import struct
from enum import IntEnum, IntFlag
from types import SimpleNamespace
from typing import NamedTuple

from tests.independent.keys import b64, raw, sha

Kind = IntEnum(
    "Kind", "WHOLE REPAIRED EXCERPT SUMMARY PART ADDED RECEIPT GAP START END OPENING COPY RENAMED ANNOTATION", start=0
)
NO_FRAME = {"system": None, "tools": None, "instructions": "", "tokens": 0}
READING = ("version", "counter", "thinking", "tools", "alternate")


class Trait(IntFlag):
    CALLS = 1 << 0
    COMMITMENT = 1 << 2
    REPLY = 1 << 3
    CUED = 1 << 4
    INJECTED = 1 << 16
    ANSWER = 1 << 19
    IN_FORCE = 1 << 24


class Slot(NamedTuple):
    kind: Kind
    tokens: int
    first: int = -1
    last: int = -1
    key: int | None = None
    commitments: bytes = b""
    bare: bool = False
    piece: int | None = None

    @property
    def identity(self):
        return struct.pack(">BBqq", self.kind, self.bare, self.first, self.last) + self.commitments

    @property
    def numbers(self):
        return range(self.first, self.last + 1)


def slot_of(kind, piece, first=-1, last=-1, key=None):
    return Slot(kind, piece.tokens, first, last, key, raw(piece.commitment), piece=piece.n)


def derived(kind, piece):
    return slot_of(kind, piece, piece.of[0], piece.of[-1], -1 - piece.n)


def is_query(message):
    answers = message.traits & Trait.ANSWER and message.role != "user"
    return message.words > 0 and message.label not in ("once", "program") and not answers


def stands(message):
    return not (message.withdrawn or message.erased)


class State:
    """Each `on_` method folds the event of that name."""

    def __init__(self):
        self.policy = self.policy_hash = self.task = self.request = None
        self.messages, self.segments, self.tip = {}, {}, -1
        self.frame = SimpleNamespace(**NO_FRAME)
        self.view, self.pins, self.moved, self.pruned = [], set(), set(), False
        self.carried = None  # slots, and the key that they stand before
        self.added = {}  # another pruner's slots, by key
        self.escalations = {}  # the open ones, by version

    def fold(self, row, event):
        if row.name == "escalated.1":
            self.escalate(row.version, event)
        elif change := getattr(self, "on_" + row.name.removesuffix(".1").replace("-", "_"), None):
            change(event)

    @property
    def newest(self):
        return self.messages[self.tip].segment if self.tip >= 0 else -1

    @property
    def keyed(self):
        return {slot.key: slot for slot in self.view if slot.key is not None}

    def members(self, key):
        return [self.messages[number] for number in self.segments[key]]

    def has(self, key, trait):
        return any(message.traits & trait for message in self.members(key))

    def whole(self, key, bare=False):
        members = self.members(key)
        tokens = sum(message.tokens - message.thinking * bare for message in members)
        commitments = b"".join(raw(message.text.commitment) for message in members)
        return Slot(Kind.WHOLE, tokens, key, members[-1].number, key, commitments, bare)

    def stripped(self, key):
        return self.whole(key, any(message.thinking for message in self.members(key)))

    def opening(self, key):
        return self.whole(key)._replace(kind=Kind.OPENING, tokens=sum(message.brief for message in self.members(key)))

    def observed(self, sent):
        def alone(message):
            number = message.number
            return Slot(Kind.WHOLE, message.tokens, number, number, number, raw(message.text.commitment))

        return [self.added[key] if key < 0 else alone(self.messages[key]) for key in sent]

    def digest(self, view):
        system, tools = (piece.commitment if piece else "" for piece in (self.frame.system, self.frame.tools))
        return b64(sha(sha(system, "\n", tools, "\n", self.frame.instructions), *(slot.identity for slot in view)))

    def index(self, key):
        return [slot.key for slot in self.view].index(key)

    def replace(self, slot):
        self.view[self.index(slot.key)] = slot

    def put(self, slots, where):
        """Puts slots before the first slot whose key is `where` they go, or at the end."""
        at = next((at for at, slot in enumerate(self.view) if slot.key is not None and where(slot.key)), len(self.view))
        self.view[at:at] = slots

    def drop(self, goes):
        self.view = [slot for slot in self.view if not goes(slot)]

    def on_opened(self, event):
        self.policy, self.policy_hash = json.loads(event.policy), sha(event.policy).hex()

    def on_amended(self, event):
        old = self.policy
        self.on_opened(event)
        if any(old.get(field) != self.policy.get(field) for field in READING):
            self.task = None

    def on_framed(self, event):
        self.frame = SimpleNamespace(**vars(event), instructions=self.policy["instructions"] or "")

    def on_appended(self, event):
        key = self.newest if event.joins else event.number
        place = {"segment": key, "before": self.tip, "withdrawn": False, "erased": False, "marked": event.pin}
        message = self.messages[event.number] = SimpleNamespace(**vars(event), **place, tokens=event.text.tokens)
        self.segments.setdefault(key, []).append(event.number)
        self.tip = event.number
        if event.joins:
            self.replace(self.whole(key, self.keyed[key].bare))
        else:
            self.view.append(self.whole(key))
        if event.pin or (event.role == "system" and event.label != "once" and not event.traits & Trait.INJECTED):
            self.pins.add(key)
        self.read(message)

    def on_reread(self, event):
        message = self.messages[event.message.number]
        vars(message).update(vars(event.message), tokens=event.message.text.tokens)
        self.read(message)

    def read(self, message):
        opens = message.label == "presumed" or (message.rank > 10 and message.label != "fact")
        if self.task is None and is_query(message) and opens:
            self.task = message.number
        if not message.brief or message.label == "once":
            return
        replaced = [self.messages[number] for number in message.replaces]
        if message.role == "system":
            self.pins -= {old.number for old in replaced if old.role == "system" and not old.marked}
        if message.traits & Trait.IN_FORCE:
            ended = {old.segment for old in replaced if old.traits & Trait.IN_FORCE and old.segment < message.segment}
            self.pins -= {key for key in ended if not any(old.marked for old in self.members(key))}
            if message.segment in self.keyed:
                self.pins.add(message.segment)

    def on_recounted(self, event):
        self.frame.tokens, self.carried, tokens = event.frame, None, dict(event.summaries)
        view = []
        for key, slot in self.keyed.items():
            if key >= 0:
                view.append(self.stripped(key) if self.pruned or slot.bare else self.whole(key))
            elif key in tokens:
                view.append(slot._replace(tokens=tokens[key]))
        self.view = sorted(view, key=lambda slot: (slot.last, -slot.key))

    def on_expired(self, event):
        for key in event.segments:
            del self.view[self.index(key)]

    def on_repaired(self, event):
        key = event.segment
        self.replace(slot_of(Kind.REPAIRED, event.text, key, self.segments[key][-1], key))

    def on_stripped(self, event):
        for key in event.segments:
            self.replace(self.stripped(key))

    def on_repeated(self, event):
        number = event.number
        if event.receipt:
            self.put([slot_of(Kind.RECEIPT, event.receipt)], lambda key: key == self.messages[number].segment)
        if event.note:
            following = min((key for key in self.keyed if key > number), default=None)
            self.put([slot_of(Kind.ANNOTATION, event.note, number, number)], lambda key: key == following)

    def on_recalled(self, event):
        if event.layout:
            self.lay_out(event.layout, event.text and derived(Kind.PART, event.text))
        elif event.before is not None:
            copies = [self.copy(key, key in event.openings) for key in sorted({*event.segments, *event.openings})]
            slots = [Slot(Kind.START, event.markers[0]), *copies, Slot(Kind.END, event.markers[1])]
            self.put(slots, lambda key: key == event.before)
            self.carried = slots, event.before
        elif event.markers and event.segments:
            self.bring_back(event)

    def copy(self, key, opening):
        if opening:
            return self.opening(key)._replace(key=None)
        kind = Kind.RENAMED if self.has(key, Trait.CALLS) and key in self.keyed else Kind.COPY
        return self.whole(key, bare=True)._replace(kind=kind, key=None)

    def bring_back(self, event):
        returning = [derived(Kind.PART, event.text)] if event.part else [self.stripped(key) for key in event.segments]
        if not event.part:
            self.drop(lambda slot: slot.key in event.segments)
        slots = []
        for slot, tokens in zip(returning, event.markers[:-1], strict=True):
            slots += [Slot(Kind.START, tokens, slot.first, slot.last), slot]
        asking = self.newest
        if event.cause == "automatic":
            asking = [message.segment for message in self.messages.values() if stands(message) and is_query(message)][
                -1
            ]
        if self.has(asking, Trait.REPLY) and (asked := self.messages.get(self.messages[asking].before)):
            asking = asked.segment if asked.segment in self.keyed.keys() - self.moved else asking
        self.put([*slots, Slot(Kind.END, event.markers[-1])], lambda key: key == asking)
        self.moved |= {slot.key for slot in returning}

    def on_proposed(self, event):
        if not event.objection and not event.guards:
            self.request = event.request

    def escalate(self, version, event):
        if event.joins is None:
            self.escalations[version] = event
        else:
            joined = self.escalations[event.joins]
            joined.subjects = (joined.subjects + event.subjects)[-200:]

    def on_resolved(self, event):
        escalation = self.escalations.pop(event.escalation)
        if event.approved and escalation.request:
            self.request = escalation.request

    def on_pruned(self, event):
        summary = event.cause == "proposal" and self.request.summary
        self.lay_out(event.layout, derived(Kind.SUMMARY, summary.text) if summary else None)
        self.pruned = True

    def on_pinned(self, event):
        self.members(event.segment)[0].marked = True
        self.pins.add(event.segment)
        if event.layout:
            self.drop(lambda slot: slot.key == event.segment)
            self.lay_out(event.layout)

    def on_released(self, event):
        self.pins.discard(event.segment)

    def on_rewound(self, event):
        while self.tip >= event.to:
            message = self.messages[self.tip]
            message.withdrawn, self.tip = True, message.before
        self.drop(lambda slot: slot.last >= event.to)
        self.pins, self.carried = {key for key in self.pins if key < event.to}, None
        if self.task is not None and self.task >= event.to:
            self.task = None

    def on_rearranged(self, event):
        self.lay_out(event.layout)

    def on_turn_taken(self, _):
        self.carried, self.moved = None, set()

    def on_observed(self, event):
        for addition in event.added:
            key = -1 - addition.text.n
            self.added[key] = slot_of(Kind.ADDED, addition.text, key=key)

    def on_erased(self, event):
        erased = [self.messages[number] for number in (self.messages if event.messages is None else event.messages)]
        for message in erased:
            vars(message).update(erased=True, marked=False, tokens=0, thinking=0, words=0, brief=0, traits=0)
        if any(slot.kind in (Kind.COPY, Kind.RENAMED) for slot in self.view):
            self.drop(lambda slot: Kind.START <= slot.kind <= Kind.RENAMED and slot.key is None)
        keys, self.carried = {message.segment for message in erased}, None
        self.view = [self.stripped(slot.key) if slot.key in keys else slot for slot in self.view]
        self.drop(lambda slot: slot.piece in event.pieces)
        self.pins -= {key for key in keys if not any(map(stands, self.members(key)))}
        if self.task is not None and self.messages[self.task].erased:
            self.task = None
        if event.messages is None:
            self.frame = SimpleNamespace(**NO_FRAME)

    def lay_out(self, layout, new=None):
        present, slots = self.keyed | ({new.key: new} if new else {}), {}
        for key in layout.kept:
            slot = present.get(key)
            slots[key] = slot if slot and slot.kind != Kind.WHOLE else self.stripped(key)
        slots |= {
            key: slot_of(Kind.EXCERPT, piece, slots[key].first, slots[key].last, key) for key, piece in layout.excerpts
        }
        slots |= {key: self.opening(slots[key].key) for key in layout.openings}
        slots |= {key: self.stripped(slots[key].key) for key in layout.whole}
        placed = [
            (2 * key + 1 if key >= 0 else min(2 * slot.last + 1, 2 * self.newest), slot) for key, slot in slots.items()
        ]
        if layout.gaps is not None:
            placed = self.gaps(layout, slots) + placed
        self.view = [slot for _, slot in sorted(placed, key=lambda pair: pair[0])]
        if layout.gaps is None:
            if self.carried:
                self.put(self.carried[0], lambda key: key >= self.carried[1])
            for note in layout.notes:
                self.add_note(note)

    def gaps(self, layout, slots):
        placed, previous = [], -1
        for slot in (slot for key, slot in slots.items() if key >= 0):
            if (before := self.messages[slot.first].before) != previous:
                placed.append((2 * (previous + 1), Slot(Kind.GAP, layout.gaps[len(placed)], previous + 1, before)))
            previous = slot.last
        if layout.receipt:
            placed.append((placed[-1][0] if placed else 2 * self.newest, slot_of(Kind.RECEIPT, layout.receipt)))
        return placed

    def add_note(self, note):
        if note.after is not None:
            self.view.insert(self.index(note.after) + 1, slot_of(Kind.ANNOTATION, note.text))
            return

        def of_system(slot):
            return slot.key in self.segments and any(message.role == "system" for message in self.members(slot.key))

        at = next((at for at, slot in enumerate(self.view) if not of_system(slot)), len(self.view))
        if at < len(self.view) - 1 and self.task is not None and self.view[at].key == self.task != self.newest:
            at += 1
        self.view.insert(at, slot_of(Kind.RECEIPT, note.text))
