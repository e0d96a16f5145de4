"""Runs a recorded conversation under another policy, in memory, and compares the views turn by turn."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from provenance_es.audit.rehearsal import Rehearsal
from provenance_es.calls.reply import Reply
from provenance_es.domain import calls
from provenance_es.domain import events as ev
from provenance_es.domain.apply import apply
from provenance_es.domain.policy import Policy
from provenance_es.domain.state import COPY, EXCERPT, OPENING, POLICY_TEXT, RENAMED, REPAIRED, WHOLE, State, Turn
from provenance_es.errors import ErasedError, InputError, NotFoundError, OneWayDoorError, RefusedError
from provenance_es.evidence.intake import Entry
from provenance_es.evidence.v1 import wording
from provenance_es.formats import FORMATS
from provenance_es.window import Window
from provenance_es.writer.aggregate import Record
from provenance_es.writer.editing import Proposal

# How much a slot shows of its messages: 2 for all, and 1 for some.
_SHOWS = {WHOLE: 2, REPAIRED: 2, COPY: 2, RENAMED: 2, EXCERPT: 1, OPENING: 1}


@dataclass
class Side:
    """One run, over the turns that both runs took. `sent` is the tokens of all its views together.

    `loses` gives each message that some view lacked, or showed less of than the other run's, with the first such
    turn. `doors` lists the protected messages among all that it lost, by kind.
    """

    policy_hash: str
    budget: int
    prunes: int = 0
    sent: int = 0
    largest: int = 0
    loses: dict[int, int] = field(default_factory=dict)
    doors: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Parting:
    """The first turn whose views differ, and the messages that each shows less of. Both may be empty."""

    turn: int
    recorded_lacks: list[int]
    alternative_lacks: list[int]
    recorded_tokens: int
    alternative_tokens: int


@dataclass
class Comparison:
    """`halts` are turns that would have waited for an approval, which is taken as given. A `refusal` ends the run.

    `not_replayed` counts what could not be carried over, by kind.
    """

    window: str
    recorded: Side
    alternative: Side
    turns: int = 0
    parting: Parting | None = None
    halts: list[int] = field(default_factory=list)
    refusal: str | None = None
    not_replayed: dict[str, int] = field(default_factory=dict)


def whatif(window: Window, policy: Policy, progress: Callable[[int, int], object] | None = None) -> Comparison:
    """The conversation is held fixed: what the model would have said to another view, nobody knows.

    A policy that names no version is read under the window's. One that names another shows what a move would do.
    """
    records = window.records()
    if not any(isinstance(record.event, ev.TurnTaken | ev.Observed) for record in records):
        raise NotFoundError(f"window {window.id!r} has taken no turn, so there is no view to compare")
    if any(isinstance(record.event, ev.Erased) and record.event.messages is None for record in records):
        raise ErasedError(f"window {window.id!r} was erased, so there is no text to run")
    pinned = window.policy
    policy = policy.under(pinned.version)
    found = Comparison(window.id, Side(pinned.hash, pinned.budget), Side(policy.hash, policy.budget))
    with Rehearsal(window.writer.plugins) as ledger:
        # Nobody is here to sign the approvals that the trial supposes.
        unsigned = policy.changed(approvers=()) if policy.approvers else policy
        player = _Player(window, ledger.window(window.id, unsigned, window.format))
        try:
            player.play(records, progress)
        except RefusedError as error:
            found.refusal = str(error)
        found.halts, found.not_replayed = player.halts, dict(player.skipped)
        _compare(found, _turns(records), _turns(player.trial.records()))
    return found


class _Player:
    """Does again what the caller and the model did. What the policy decided, the other policy decides anew."""

    def __init__(self, source: Window, trial: Window) -> None:
        self.source, self.trial = source, trial
        self.halts: list[int] = []
        self.skipped = Counter[str]()
        self._waiting: list[Entry] = []
        self._frame: dict[str, Any] = {}
        # The trial's names for the record's summaries and escalations.
        self._summaries: dict[int, str | None] = {}
        self._escalations: dict[int, int | None] = {}

    def play(self, records: Sequence[Record], progress: Callable[[int, int], object] | None) -> None:
        with_a_turn = {record.stamp for record in records if isinstance(record.event, ev.TurnTaken | ev.TurnRefused)}
        for record in records:
            match event := record.event:
                case ev.Appended():
                    self._waiting.append(Entry(self._message(event), event.label, event.pin))
                case ev.Framed():
                    system, tools = (piece and self.source.evidence(piece) for piece in (event.system, event.tools))
                    self._frame |= {"system": system or "", "tools": tools or []}
                case ev.Asked():
                    self._frame["settings"] = {"model": event.model}
                case ev.Answered() if not (event.source or event.cumulative):
                    self._answer(event)
                case ev.TurnTaken() | ev.Observed():
                    self._turn(event.turn)
                case ev.Proposed() if event.request.shown and record.stamp in with_a_turn:
                    pass  # The recorded policy's summariser wrote it.
                case ev.Pinned() | ev.Released() | ev.Rewound() | ev.Justified() | ev.Recalled() | ev.Proposed():
                    self._try(record)
                case ev.Resolved() if event.escalation in self._escalations:
                    self._try(record)
            if progress:
                progress(record.version, len(records))

    def _message(self, event: ev.Appended) -> object:
        try:
            return self.source.message(event.number)
        except ErasedError:
            self.skipped["erased message"] += 1
            role: ev.Role = "assistant" if event.role == "tool" else event.role
            return FORMATS[self.trial.format].say(role, wording.tombstone(event.number, event.number))

    def _turn(self, turn: int) -> None:
        messages, frame, self._waiting, self._frame = self._waiting, self._frame, [], {}
        while True:
            try:
                self.trial.take_turn(messages, **frame)
                return
            except OneWayDoorError as halt:
                self.trial.resolve(halt.escalation, approve=True, actor="whatif", reason="supposed")
                self.halts += [turn] * (turn not in self.halts[-1:])
                messages = []

    def _answer(self, event: ev.Answered) -> None:
        """The provider is supposed to count the trial's view at the same rate, and to refuse one that is as large."""
        then, now = (
            window.writer.read(lambda aggregate: calls.cell(aggregate.state, event.turn, calls.TOKENS))
            for window in (self.source, self.trial)
        )
        if event.outcome != "too-long" or now >= then:
            tokens = event.input_tokens and event.input_tokens * now // max(then, 1)
            self.trial.append(Reply(input_tokens=tokens, outcome=event.outcome, limit=event.limit), turn=event.turn)

    def _try(self, record: Record) -> None:
        if isinstance(record.event, ev.Recalled) and record.event.cause != "request":
            return
        self.trial.append(self._waiting)
        self._waiting = []
        try:
            self._act(record.version, record.event)
        except (InputError, RefusedError, ErasedError):
            self.skipped[record.event.name.partition(".")[0]] += 1

    def _act(self, version: int, event: ev.Event) -> None:
        trial, text = self.trial, self.source.evidence
        match event:
            case ev.Pinned():
                trial.pin(event.segment)
            case ev.Released():
                trial.release(event.segment, actor="whatif", reason="as recorded")
            case ev.Rewound():
                trial.rewind(event.to, reason="as recorded", actor="whatif" if event.asked else None)
            case ev.Justified():
                trial.justify("as recorded", self._names(event.cites))
            case ev.Recalled():
                wanted = text(event.query) if event.query else self._names(event.segments)[0]
                trial.recall(wanted, part=event.part[0] if event.part else None)
            case ev.Resolved() if escalation := self._escalations[event.escalation]:
                trial.resolve(escalation, approve=event.approved, actor="whatif", reason="as recorded")
            case ev.Proposed(request=request) if not (event.objection and event.objection[0] == "policy"):
                proposal = Proposal(
                    policy_hash=trial.policy.hash,
                    turn=request.turn,
                    drop=self._names(request.drop),
                    keep=self._names(request.keep),
                    summarise=self._names(request.summarise),
                    cites=self._names(request.cites) if trial.policy.version > 1 else (),
                    summary="\n".join(text(request.said) or ()) if request.said else None,
                )
                verdict = trial.propose(proposal, key=f"event {version}")
                if event.guards:
                    self._escalations[version + 1] = verdict.escalation
                if request.summary:
                    self._summaries[request.summary.text.key] = verdict.summary

    def _names(self, keys: Iterable[int]) -> list[int | str]:
        names = [key if key >= 0 else "policy" if key == POLICY_TEXT else self._summaries.get(key) for key in keys]
        if None in names:
            raise NotFoundError("the trial has no such summary")
        return [name for name in names if name is not None]


class _Taken(NamedTuple):
    """A turn, with the prunes and the losses of protected text that led up to it."""

    turn: Turn
    prunes: int
    doors: list[tuple[int, str]]


_BREACHED = {"lost-pin": "pinned-text", "lost-user-words": "user-words", "lost-negative": "negative-result"}


def _turns(records: Iterable[Record]) -> Iterator[_Taken]:
    state, doors = State(), list[tuple[int, str]]()
    for event in (record.event for record in records):
        apply(state, event)
        if isinstance(event, ev.Pruned):
            doors += event.doors
        elif isinstance(event, ev.Observed):
            doors += ((n, _BREACHED[kind]) for kind, lost in event.violations if kind in _BREACHED for n in lost)
        if isinstance(event, ev.TurnTaken | ev.Observed) and state.last_turn:
            yield _Taken(state.last_turn, len(state.pruned_at), doors)
            doors = []


def _shown(turn: Turn) -> dict[int, int]:
    """How much a view shows of each message, in its place or as a copy, whichever is more."""
    slots = sorted((slot for slot in turn.slots if slot.kind in _SHOWS), key=lambda slot: _SHOWS[slot.kind])
    return {number: _SHOWS[slot.kind] for slot in slots for number in slot.segment.numbers}


def _outline(turn: Turn) -> list[object]:
    """What a view is made of, whatever numbers its evidence has."""
    parts = ((s.segment, s.kind, s.bare, s.kind == EXCERPT and s.tokens) for s in turn.slots)
    return [turn.frame.instructions, *((n, *rest) for segment, *rest in parts for n in segment.numbers)]


def _compare(found: Comparison, recorded: Iterable[_Taken], alternative: Iterable[_Taken]) -> None:
    for pair in zip(recorded, alternative, strict=False):
        old, new = (taken.turn for taken in pair)
        shown = _shown(old), _shown(new)
        lacks = [sorted(n for n, much in other.items() if own.get(n, 0) < much) for own, other in (shown, shown[::-1])]
        for side, taken, lacking in zip((found.recorded, found.alternative), pair, lacks, strict=True):
            side.prunes, side.sent = taken.prunes, side.sent + taken.turn.tokens
            side.largest = max(side.largest, taken.turn.tokens)
            for number in lacking:
                side.loses.setdefault(number, old.number)
            for number, door in taken.doors:
                side.doors.setdefault(door, []).extend([number] * (number >= 0))
        if found.parting is None and _outline(old) != _outline(new):
            found.parting = Parting(old.number, lacks[0], lacks[1], old.tokens, new.tokens)
        found.turns += 1
