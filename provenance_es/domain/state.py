"""A window's state: the fold of its events."""

import hashlib
import struct
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from provenance_es.domain.events import (
    Drafted,
    Escalated,
    Label,
    Loss,
    LossKind,
    Numbers,
    Pairs,
    Piece,
    Reason,
    Request,
    TurnRefused,
)
from provenance_es.domain.gauge import Gauge
from provenance_es.domain.history import ERASED, NEGATIVE, REPLY, RETRACTED, WIDTH, History, Segment, unspan
from provenance_es.domain.policy import Policy, part
from provenance_es.errors import ErasedError, NotFoundError, RefusedError
from provenance_es.record.signing import b64

# The kinds of slot. Those up to PART, and openings, hold content and are keyed by its number.
WHOLE, REPAIRED, EXCERPT, SUMMARY, PART, ADDED, RECEIPT, GAP, RECALL_START, RECALL_END = range(10)
# From version 2 on: an answer's opening sentence; a recalled copy, with its call ids or under others; and a note of
# ours at the end of the result before it.
OPENING, COPY, RENAMED, ANNOTATION = range(10, 14)
# The kinds that are made of the messages themselves, and have no evidence of their own.
FROM_MESSAGES = WHOLE, OPENING, COPY, RENAMED
# Slots without content are keyed from here down.
NOTES = -(2**40)
# What a proposal names when it targets the system prompt or the policy's instructions.
POLICY_TEXT = -(2**30)
# What a view may take beside the system prompt, the tools and the pins, whatever a provider reports.
_LEAST_ROOM = 128
_IDENTITY = struct.Struct(">B?qq")
_ABSENT = object()


class Slot(NamedTuple):
    """One place in a view. It shows evidence `piece` if that is not -1, and else its messages or marker.

    `thinking` is the part of `tokens` that an edit would strip, and `bare` says that one has.
    """

    key: int
    kind: int
    segment: Segment
    tokens: int
    thinking: int
    bare: bool
    piece: int
    identity: bytes


class Frame(NamedTuple):
    """The system prompt and the tools, with the policy's instructions as they were counted."""

    system: Piece | None = None
    tools: Piece | None = None
    instructions: str = ""
    tokens: int = 0


class Turn(NamedTuple):
    """All that is needed to assemble one view. `met` is as in `State`."""

    number: int
    policy: str
    frame: Frame
    slots: tuple[Slot, ...]
    tokens: int
    version: int
    met: int = 0


class Removal(NamedTuple):
    """A recent prune, kept so that a proposal which did not see it can be compared with it."""

    version: int
    turn: int
    before: tuple[Slot, ...]
    recalled: frozenset[int]
    cited: frozenset[int]
    marker: int
    scores: dict[int, int]
    request: Request | None


class Summary(NamedTuple):
    """`covers` and `cites` are original messages, the first as first-last pairs."""

    covers: Numbers
    cites: Numbers
    asserted: int


class Call(NamedTuple):
    """A tool call that failed or was repeated: how often it ran, its last result and its last success."""

    times: int
    last: int
    success: int


class Line(NamedTuple):
    """Something that receipts mention: a door, a `repeat` of `other`, or a `tool` result that left."""

    kind: str
    number: int
    reason: Reason
    other: int = 0
    times: int = 0


def blank(first: int, last: int, traits: int = 0, tokens: int = 0, turn: int = 0) -> Segment:
    """The segment of a slot that holds no message of the conversation."""
    return Segment(first, last, -1, tokens, 0, 0, 0, traits, -1, -1, turn)


_tokens = attrgetter("tokens")
_identity = attrgetter("identity")


@dataclass
class State:
    """The fold of `apply`; the writer adds only `keys`. Between `begin` and `commit`, `rollback` undoes changes.

    So that `begin` costs the same however long the history, tables that grow are either appended to or
    changed through `put`. Every other field but `slots` is immutable, and is replaced.
    """

    format: str = ""
    salt: str = ""
    lineage: tuple[Policy, ...] = ()
    version: int = 0
    turn: int = 0
    tip: int = -1
    task: int = -1
    queries: Numbers = ()
    frame: Frame = field(default_factory=Frame)
    slots: dict[int, Slot] = field(default_factory=dict)
    notes: int = NOTES
    fresh: Numbers = ()
    recalled: frozenset[int] = frozenset()
    pins: frozenset[int] = frozenset()
    cited: frozenset[int] = frozenset()
    approved: frozenset[int] = frozenset()
    # Signed thinking from this message on no longer follows what the model saw.
    edited_from: int | None = None
    repeats: tuple[tuple[int, int, int], ...] = ()
    rereads: int = 0
    lines: tuple[Line, ...] = ()
    removals: tuple[Removal, ...] = ()
    # A proposal that saw an earlier turn than this has missed removals that are no longer kept.
    compared_from: int = -1
    request: Request | None = None
    refusal: TurnRefused | None = None
    last_turn: Turn | None = None
    observing: bool = False
    # Each message of an observed pruner's own in its last request, with the lost messages that it quotes whole.
    quoting: tuple[tuple[int, Numbers], ...] = ()
    on_hold: bool = False
    # The evidence that holds the reasons of holds and erasures.
    grounds: Numbers = ()
    # The evidence that holds the tags, and the last roll-out that the window took up.
    tags: int = -1
    roll_out: int = 0
    # The copies that this turn recalled, with the notes around them, and the segment that they stand before.
    carried: tuple[Slot, ...] = ()
    carried_before: int = -1
    # The segments that were last brought back to their places, and the last results of calls with a side effect.
    restored: Numbers = ()
    effects: Numbers = ()
    has_media: bool = False
    # Those traits of any message so far that bear on how a whole view is fitted to its provider.
    met: int = 0
    # The notes in the view that were given for one turn.
    once: Numbers = ()
    # After an amendment that changes how text is read: all of it is read again, and then the view is laid out again.
    must_reread: bool = False
    must_prune: bool = False
    stored_format: int = 1
    # For `losses.py`: how many messages there were at the last turn, which of them its view held only in another form,
    # and those whose removal a named actor has asked for since. Then the newest losses, and the count of all.
    viewed: int = 0
    lingering: Pairs = ()
    asked: frozenset[int] = frozenset()
    losses: tuple[Loss, ...] = ()
    lost: int = 0
    # The last call's settings and model, which is as in `turns`. Reports of turns before `gauged_from` are stale.
    settings: Piece | None = None
    model: int = 0
    gauged_from: int = 0
    # Tables changed through `put`.
    gauges: dict[int, Gauge] = field(default_factory=dict)
    failures: dict[int, Numbers] = field(default_factory=dict)
    calls: dict[int, Call] = field(default_factory=dict)
    latest: dict[int, int] = field(default_factory=dict)
    revised: dict[int, int] = field(default_factory=dict)
    # By segment, the later ones that it misleads without. By message, the one that ended it as working state.
    outdated: dict[int, Numbers] = field(default_factory=dict)
    replaced: dict[int, int] = field(default_factory=dict)
    # By segment, the earlier ones with calls that it answers or goes on with.
    needs: dict[int, Numbers] = field(default_factory=dict)
    # How many messages are like a first one.
    recurrences: dict[int, int] = field(default_factory=dict)
    labels: dict[int, Label] = field(default_factory=dict)
    # What would protect a message but for its label, and whether a named actor gave that label.
    demoted: dict[int, tuple[LossKind, bool]] = field(default_factory=dict)
    doors: dict[int, int] = field(default_factory=dict)
    summaries: dict[int, Summary] = field(default_factory=dict)
    escalations: dict[int, Escalated] = field(default_factory=dict)
    drafts: dict[int, Drafted] = field(default_factory=dict)
    destroyed: dict[int, int] = field(default_factory=dict)
    keys: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.history = History()
        self.commitments = array("B")
        # Two cells a message: the version that last took it out of the view (0 if none), and the reason.
        self.left = array("i")
        # Triples: an evidence piece, and the first and last of some messages that it derives from.
        self.derived = array("i")
        # The version of each prune, and the tokens that all prunes up to it removed.
        self.pruned_at = array("q")
        self.pruned_tokens = array("q")
        # Three cells a turn, which `calls.py` names.
        self.turns = array("q")
        self.undo: list[Callable[[], object]] | None = None

    @property
    def arrays(self) -> tuple["array[int]", ...]:
        tables = self.history.cells, self.commitments, self.left, self.derived, self.turns
        return *tables, self.pruned_at, self.pruned_tokens

    def begin(self) -> None:
        saved, lengths = self.__dict__.copy(), list(map(len, self.arrays))

        def restore() -> None:
            self.__dict__.update(saved)
            for table, length in zip(self.arrays, lengths, strict=True):
                del table[length:]

        self.slots = self.slots.copy()
        self.undo = [restore]

    def commit(self) -> None:
        self.undo = None

    def rollback(self) -> None:
        for step in reversed(self.undo or ()):
            step()
        self.undo = None

    def put(self, table: Any, key: Any, value: Any) -> None:
        """Sets an entry of a table, or with None removes it."""
        if self.undo is not None:
            old = table.get(key, _ABSENT) if isinstance(table, dict) else table[key]
            self.undo.append(lambda: table.pop(key) if old is _ABSENT else table.__setitem__(key, old))
        if value is None:
            del table[key]
        else:
            table[key] = value

    def change_row(self, number: int, **fields: int) -> None:
        """Sets some fields of a message's row in the history."""
        for name, value in fields.items():
            self.put(self.history.cells, number * WIDTH + Segment._fields.index(name), value)

    @property
    def policy(self) -> Policy:
        return self.lineage[-1]

    @property
    def pieces(self) -> int:
        return len(self.commitments) // 32

    def commitment(self, piece: int) -> bytes:
        return self.commitments[piece * 32 : piece * 32 + 32].tobytes()

    @property
    def tokens(self) -> int:
        return self.frame.tokens + sum(map(_tokens, self.slots.values()))

    @property
    def newest(self) -> int:
        return self.history.first(self.tip) if self.tip >= 0 else NOTES

    @property
    def open_segment(self) -> Segment | None:
        """The newest segment, while a further message can still join it."""
        slot = self.slots.get(self.newest)
        if slot is None or slot.kind != WHOLE or self.tip != len(self.history) - 1:
            return None
        return slot.segment if slot.segment.turn == self.turn and not slot.segment.traits & ERASED else None

    def answered(self, segment: Segment) -> int:
        """The segment that a reply such as "yes" answers, or `NOTES` if it is no reply."""
        return self.history.first(segment.prev) if segment.traits & REPLY and segment.prev >= 0 else NOTES

    @property
    def budget(self) -> int:
        """The most tokens that the next view may take: the policy's budget, or less by what the provider reported."""
        budget, gauge = self.policy.budget, self.gauges.get(self.model)
        if gauge is None or gauge.most >= budget:
            return budget
        return min(budget, max(gauge.most, self._fixed + _LEAST_ROOM))

    @property
    def _fixed(self) -> int:
        return self.frame.tokens + sum(self.slots[key].tokens for key in self.pins if key in self.slots)

    @property
    def free(self) -> int:
        """The budget less the system prompt, the tools and the pins."""
        return max(0, self.budget - self._fixed)

    @property
    def receipt_room(self) -> int:
        return min(max(part(self.policy.shares.receipts, self.free), 24), 600, self.free // 4)

    @property
    def room(self) -> int:
        """What the low-water mark and the shares are fractions of."""
        return self.free - self.receipt_room

    @property
    def asserted(self) -> int:
        return sum(self.summaries[key].asserted for key in self.slots if key in self.summaries)

    def removed_after(self, version: int) -> int:
        """The tokens that prunes removed after a version."""
        seen = bisect_right(self.pruned_at, version)
        return sum(self.pruned_tokens[-1:]) - (self.pruned_tokens[seen - 1] if seen else 0)

    def require_managed(self) -> None:
        if self.observing:
            raise RefusedError(
                "this window only observes what another pruner sends, so it cannot change the view: use another "
                "window id"
            )

    def content(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.key > NOTES]

    def shown_whole(self) -> set[int]:
        """The segments that the view holds whole, in their places or as copies."""
        return {slot.segment.first for slot in self.slots.values() if slot.kind in (WHOLE, REPAIRED, COPY, RENAMED)}

    def known(self, number: int) -> bool:
        """Whether a number names a message that is part of the conversation and has its text."""
        return self.history.has_without(number, ERASED | RETRACTED)

    def row(self, number: int) -> Segment:
        if isinstance(number, int) and abs(number) >= 10**18:
            raise NotFoundError("there is no message with a number of more than 18 digits")
        if not isinstance(number, int) or not 0 <= number < len(self.history):
            raise NotFoundError(
                f"there is no message {number!r}: messages are numbered from 0, and the window has {len(self.history)}",
                number=number,
            )
        return self.history[number]

    def surviving(self, number: int) -> int:
        """The segment that a message is in, if any of it is still part of the conversation."""
        key = self.row(number).first
        if not any(map(self.known, self.history.segment(key).numbers)):
            raise ErasedError(f"message {number} was erased or withdrawn", number=number)
        return key

    def key(self, number: int) -> int:
        """The segment that a message is in. A summary is its own."""
        return self.history.first(number) if 0 <= number < len(self.history) else number

    def originals(self, keys: Iterable[int]) -> list[int]:
        """The messages that some segments and summaries hold or stand for."""
        numbers: set[int] = set()
        for key in keys:
            if key in self.summaries:
                numbers.update(unspan(self.summaries[key].covers))
            elif 0 <= key < len(self.history):
                numbers.update(self.history.segment(key).numbers)
        return sorted(numbers)

    def negatives(self, segment: Segment) -> list[int]:
        """The unresolved negative results in a segment, each named by its first copy."""
        if not segment.traits & NEGATIVE:
            return []
        rows = (self.history[number] for number in segment.numbers)
        return [row.same for row in rows if self.unresolved(row)]

    def unresolved(self, row: Segment) -> bool:
        calls, age = self.failures.get(row.last), self.policy.failure_age
        if calls and age and self.turn - row.turn > age:
            return False
        successes = (self.calls[call].success for call in calls or ())
        still_fails = calls is None or any(n < row.last or self.history.traits(n) & RETRACTED for n in successes)
        return bool(row.traits & NEGATIVE) and still_fails

    def slot(self, key: int, kind: int, segment: Segment, tokens: int, piece: int = -1, bare: bool = False) -> Slot:
        """A slot with its identity, which is what the digest of a view covers."""
        identity = _IDENTITY.pack(kind, bare, segment.first, segment.last)
        if piece >= 0:
            identity += self.commitment(piece)
        elif kind in FROM_MESSAGES:
            identity += self.commitment(segment.piece)
            if segment.first < segment.last:
                identity += b"".join([self.commitment(self.history[n].piece) for n in segment.numbers[1:]])
        thinking = segment.thinking if kind == WHOLE and not bare else 0
        return tuple.__new__(Slot, (key, kind, segment, tokens, thinking, bare, piece, identity))

    def whole(self, segment: Segment, bare: bool = False) -> Slot:
        bare = bare and segment.thinking > 0
        tokens = segment.tokens - segment.thinking if bare else segment.tokens
        return self.slot(segment.first, WHOLE, segment, tokens, -1, bare)

    def joined(self, slot: Slot, message: Segment) -> Slot:
        """A whole segment with one more message. The commitments of the others are not looked up again."""
        segment = slot.segment.joined(message)
        tokens, thinking = (segment.tokens - segment.thinking, 0) if slot.bare else (segment.tokens, segment.thinking)
        heading = _IDENTITY.pack(WHOLE, slot.bare, segment.first, segment.last)
        identity = b"".join((heading, memoryview(slot.identity)[_IDENTITY.size :], self.commitment(message.piece)))
        return Slot(slot.key, WHOLE, segment, tokens, thinking, slot.bare, -1, identity)

    def digest(self, slots: Iterable[Slot]) -> str:
        """Commits to a view: the frame, then each slot's kind, range and evidence."""
        system, tools, instructions, _ = self.frame
        frame = f"{system.commitment if system else ''}\n{tools.commitment if tools else ''}\n{instructions}"
        identities = b"".join(map(_identity, slots))
        return b64(hashlib.sha256(hashlib.sha256(frame.encode()).digest() + identities).digest())
