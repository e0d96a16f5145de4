"""The story of one message or summary, in plain words."""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.state import EXCERPT, OPENING, State
from provenance_es.errors import NotFoundError, PremiseRemovedError
from provenance_es.evidence.claims import key_of, name_of
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1.wording import span
from provenance_es.writer.aggregate import Record

REASONS: dict[ev.Reason, str] = {
    "score": "segments with higher scores filled the room",
    "floor": "its weight was below the policy's floor",
    "share": "its class had filled its share of the room",
    "duplicate": "a later copy stayed in the view",
    "size": "it was too large to stay whole",
    "proposal": "a proposal to drop it was accepted",
    "summary": "a summary took its place",
    "outdated": "a later message had outdated it",
    "once": "it was a note for one turn",
}
_DECISION = re.compile(r"d([0-9]{1,18})")
_QUOTED_CHARACTERS = 200


class Step(NamedTuple):
    version: int
    turn: int
    text: str


@dataclass(frozen=True)
class Story:
    """`status` is one of pinned, kept, excerpted, pruned, summarised, withdrawn and erased, or recorded.

    `grounds` lists the original messages that a summary or a decision rests on.
    """

    name: int | str
    role: str
    label: str
    status: str
    tokens: int
    steps: tuple[Step, ...]
    grounds: tuple[int, ...] = ()

    def __str__(self) -> str:
        subject = f"Message {self.name}" if isinstance(self.name, int) else f"Summary {self.name}"
        heading = f"{subject} ({self.role}, {self.label}, {self.tokens} tokens) is {self.status}."
        if self.label == "decision":
            heading = f"Decision {self.name} rests on {_listed(self.grounds)}."
        return "\n".join([heading, *(f"  Turn {step.turn}, event {step.version}: {step.text}" for step in self.steps)])


def explain(texts: Texts, records: Sequence[Record], name: int | str) -> Story:
    """The story of a message, of a summary such as "s12", or of a decision such as "d12"."""
    if not (match := isinstance(name, str) and _DECISION.fullmatch(name)):
        return tell(texts, records, key_of(name))
    record = next((record for record in records if record.version == int(match[1])), None)
    if record is None or not isinstance(event := record.event, ev.Justified):
        raise NotFoundError(f"there is no decision {name}")
    grounds, by = _Grounds(texts, records), f" (by {record.actor})" if record.actor else ""
    text = f"The decision {_quoted(texts, event.decision)} was made because of {_listed(event.cites)}{by}."
    steps = (grounds.step(record.version, text), *grounds.behind(event.cites))
    status = "erased" if event.decision.n in texts.state.destroyed else "recorded"
    return Story(name, "assistant", "decision", status, 0, steps, grounds.originals(event.cites))


def tell(texts: Texts, records: Sequence[Record], number: int) -> Story:
    state = texts.state
    if number < 0 and number not in state.summaries:
        raise NotFoundError(f"there is no summary {name_of(number)}")
    row = state.row(number) if number >= 0 else None
    teller, steps, turn = _Teller(texts, number), list[Step](), 0
    for record in records:
        by = f" (by {record.actor})" if record.actor else ""
        steps += (Step(record.version, turn, f"{text}{by}.") for text in teller.sentences(record.version, record.event))
        turn += isinstance(record.event, ev.TurnTaken | ev.Observed)
    status = _status(state, number, teller.last_reason)
    if row:
        return Story(number, teller.role, _label(state, row), status, teller.tokens, tuple(steps))
    grounds = _Grounds(texts, records)
    steps += grounds.behind(grounds.sources[number])
    originals = grounds.originals([number])
    return Story(name_of(number), teller.role, "load-bearing", status, teller.tokens, tuple(steps), originals)


def _label(state: State, row: h.Segment) -> str:
    if row.first in state.pins:
        return "pinned"
    if row.first in state.cited:
        return "load-bearing"
    return "presumed" if row.traits & h.PRESUMED else "negative" if state.unresolved(row) else "fact"


def _status(state: State, number: int, last_reason: str | None) -> str:
    traits = state.history.traits(number) if number >= 0 else 0
    if traits & h.ERASED or ev.piece_of_key(number) in state.destroyed:
        return "erased"
    if traits & h.RETRACTED:
        return "withdrawn"
    key = state.key(number)
    if number >= 0 and not state.observing and key in state.shown_whole():
        return "pinned" if key in state.pins else "kept"
    slot = state.slots.get(number) or state.slots.get(key)
    slot = slot or next((s for s in state.slots.values() if s.kind == OPENING and s.segment.first == key), None)
    if slot is None or (number >= 0 and number not in slot.segment.numbers):
        return "summarised" if last_reason == "summary" else "pruned"
    return "pinned" if key in state.pins else "excerpted" if slot.kind in (EXCERPT, OPENING) else "kept"


def _verb(reason: ev.Reason) -> str:
    return "excerpted" if reason == "size" else "pruned"


def _standing(scores: Mapping[int, int], key: int) -> str:
    """A score has no unit, and means something only beside the others of the same decision."""
    place, share = 1 + sum(score > scores[key] for score in scores.values()), _share(scores[key], sum(scores.values()))
    return f"it ranked {place} of {len(scores)}, with {share} of their total score"


def _share(score: int, total: int) -> str:
    return f"{score / (total or 1):.1%} ({score:,} of {total:,})"


def _listed(keys: Sequence[int]) -> str:
    pairs = h.spans(key for key in keys if key >= 0)
    runs = [span(first, last) for first, last in zip(pairs[::2], pairs[1::2], strict=True)]
    return ", ".join(runs + [f"summary {name_of(key)}" for key in keys if key < 0])


def _quoted(texts: Texts, piece: ev.Piece | None) -> str:
    text = piece and texts.said(piece.n)
    return f'"{text}"' if text else "(erased)" if piece else "none given"


class _Grounds:
    """Follows citations down through any number of summaries, to the original messages."""

    def __init__(self, texts: Texts, records: Sequence[Record]) -> None:
        self._texts, self._state = texts, texts.state
        self._turns = [r.version for r in records if isinstance(r.event, ev.TurnTaken | ev.Observed)]
        self._made: dict[int, int] = {}
        self._replaced: dict[int, ev.Numbers] = {}
        self._reasons: dict[int, str] = {}
        # What each summary rests on directly: the summaries that it replaced, and the messages that it cites.
        self.sources: dict[int, ev.Numbers] = {}
        for _, version, event, _ in records:
            if isinstance(event, ev.Appended):
                self._made[event.number] = version
            elif isinstance(event, ev.Pruned):
                self._reasons.update(event.removed)
            elif isinstance(event, ev.Proposed) and (summary := event.request.summary):
                key, replaced = summary.text.key, event.request.summarise
                cites = (n for claim in summary.claims if claim.quoted or claim.decision for n in claim.cites if n >= 0)
                self._made[key], self._replaced[key] = version, replaced
                self.sources[key] = (*(old for old in replaced if old < 0), *sorted(set(cites)))

    def step(self, version: int, text: str) -> Step:
        return Step(version, bisect_left(self._turns, version), text)

    def originals(self, keys: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted({*self._state.originals(key for key in keys if key < 0), *(n for n in keys if n >= 0)}))

    def behind(self, keys: Sequence[int]) -> Iterator[Step]:
        waiting, seen = deque(keys), set(keys)
        while waiting:
            key = waiting.popleft()
            status = _status(self._state, key, self._reasons.get(self._state.key(key)))
            if key < 0:
                summaries = [old for old in self._replaced[key] if old < 0]
                replaced = _listed([*self._state.originals(set(self._replaced[key]) - set(summaries)), *summaries])
                text = f"Summary {name_of(key)} ({status}) replaced {replaced}. {_claims(self._texts, key)}"
                waiting += (source for source in self.sources[key] if source not in seen)
                seen.update(self.sources[key])
            elif reading := self._texts.reading(key):
                words = " ".join(reading.text().split())
                cut = "..." * (len(words) > _QUOTED_CHARACTERS)
                text = f'Message {key} ({reading.role}, {status}) reads: "{words[:_QUOTED_CHARACTERS]}{cut}"'
            else:
                text = f"Message {key} was erased."
            yield self.step(self._made[key], text)


def _lines(texts: Texts, summary: int) -> list[str]:
    """A summary's claims, one a line, or none if it was erased."""
    return [line.removeprefix("- ") for line in texts.transcript(summary).split("\n")[1:]]


def _claims(texts: Texts, summary: int) -> str:
    lines = _lines(texts, summary)
    return f"Its claims: {' | '.join(lines)}" if lines else "Its text was erased"


class _Teller:
    """Is given a window's events in order, and words what each did to one message or summary."""

    def __init__(self, texts: Texts, number: int) -> None:
        self._texts, self._state, self._number, self._key = texts, texts.state, number, texts.state.key(number)
        self._request: ev.Request | None = None
        self._requests: dict[int, ev.Request | None] = {}
        self._sent = self._placed = False
        self.role, self.tokens = "assistant", 0
        self.last_reason: ev.Reason | None = None

    def _quoted(self, piece: ev.Piece | None) -> str:
        return _quoted(self._texts, piece)

    def _rests_on(self, cites: ev.Numbers) -> bool:
        """Whether some citations reach the subject, directly or through any number of summaries."""
        return self._number in cites or self._number in self._state.originals(cites)

    def _grounds(self, cites: ev.Numbers) -> str:
        through = [key for key in cites if key < 0]
        originals = f", standing for {_listed(self._state.originals(through))}" if through else ""
        return _listed(cites) + originals

    def sentences(self, version: int, event: ev.Event) -> Iterator[str]:
        yield from self._sentences(version, event)
        if isinstance(event, ev.Pruned | ev.Recalled | ev.Pinned | ev.Rearranged) and event.layout:
            self._placed = self._key in event.layout.kept

    def _sentences(self, version: int, event: ev.Event) -> Iterator[str]:
        number, key = self._number, self._key
        match event:
            case ev.Appended() if event.number == number:
                self.role, self.tokens, self._sent, self._placed = event.role, event.text.tokens, True, True
                pinned = event.pin or (event.role == "system" and event.label != "once")
                how = " and was pinned" if pinned else " as a note for one turn" if event.label == "once" else ""
                yield f"It arrived{how}" + (f", in one segment with message {key}" if key != number else "")
            case ev.Appended() if number >= 0:
                yield from self._linked(event)
            case ev.Reread() if event.message.number == number:
                before, self.tokens = self.tokens, event.message.text.tokens
                counted = f", and counted as {self.tokens} tokens, not {before}" * (self.tokens != before)
                yield f"It was read again under the amended policy{counted}"
            case ev.Reread() if event.message.number > number >= 0 and event.message.same is None:
                yield from self._linked(event.message)
            case ev.Recounted() if key in dict(event.summaries):
                self.tokens = dict(event.summaries)[key]
                yield f"It was counted again under the amended policy, as {self.tokens} tokens"
            case ev.Expired() if key in event.segments:
                yield "It left the view, since its one turn was over"
            case ev.Repaired() if event.segment == key:
                yield "Its segment was repaired in the view, so that the provider accepts it"
            case ev.Stripped() if key in event.segments:
                yield "Its thinking was stripped, because something before it was edited"
            case ev.Repeated() if key in (self._state.key(event.earlier), self._state.key(event.number)):
                yield f"Message {event.number} repeats the call behind message {event.earlier} (call {event.count})"
            case ev.Recalled() if key in event.segments:
                yield self._recalled(event)
            case ev.Recalled() if key in event.openings:
                yield "Its opening sentence was recalled, to show that a recalled request was answered"
            case ev.Recalled() if key in event.kept:
                yield f"It matched {_listed(event.denominator.queries)}, and so was kept for that turn"
            case ev.Recalled() if event.layout and key in event.layout.kept and not self._placed and self.tokens:
                yield f"It came back with {_listed(event.segments)}, which would mislead without it"
            case ev.Proposed():
                self._request = event.request
                if not event.accepted and key in event.request.targets:
                    why = event.objection[0] if event.objection else ", ".join(guard for guard, _ in event.guards)
                    yield f"A proposal to remove it was refused ({why})"
                elif event.accepted and key in event.request.keep:
                    yield f"A proposal to keep it was accepted; reason: {self._quoted(event.request.reason)}"
            case ev.Escalated():
                self._requests[version] = event.request
            case ev.Resolved() if event.escalation in self._requests:
                self._request = self._requests[event.escalation]
                if self._request and key in self._request.targets:
                    verdict = "approved" if event.approved else "dismissed"
                    yield f"The refused proposal was {verdict}; reason: {self._quoted(event.reason)}"
            case ev.Pruned():
                yield from self._pruned(event)
            case ev.Pinned() if event.segment == key:
                yield "It was pinned"
            case ev.Released() if event.segment == key:
                yield f"Its pin was released; reason: {self._quoted(event.reason)}"
            case ev.Justified() if self._rests_on(event.cites):
                decision = self._quoted(event.decision)
                yield f"Decision d{version}, {decision}, was made because of {self._grounds(event.cites)}"
            case ev.Amended() if self._rests_on(event.cites):
                grounds = self._grounds(event.cites)
                yield f"The policy was amended because of {grounds}; reason: {self._quoted(event.reason)}"
            case ev.Rewound() if self._sent and event.to <= number and self._state.history.traits(number) & h.RETRACTED:
                self._sent = False
                yield f"It was withdrawn by a rewind; reason: {self._quoted(event.reason)}"
            case ev.Observed() if self._sent != (number in event.sent) and self.tokens:
                self._sent = not self._sent
                yield "The observed pruner " + ("sent it again" if self._sent else "left it out")
            case ev.Erased() if self.tokens and (
                event.messages is None or number in event.messages or ev.piece_of_key(number) in event.pieces
            ):
                yield f"It was erased; reason: {self._quoted(event.reason)}"

    def _linked(self, later: ev.Appended) -> Iterator[str]:
        """How a later message bears on the subject."""
        number, name = self._number, f"Message {later.number}"
        if later.same == self._state.history[number].same:
            yield f"{name} has the same content"
        elif number in later.replaces:
            yield f"{name} took its place as {'an instruction' if self.role == 'system' else 'working state'}"
        elif later.revises == number:
            yield f"{name} is about the same rule, and stays as long as this does"
        elif number in later.outdates:
            how = "a later result, or a write to its path" if later.traits & h.FROM_TOOL else "about the same rule"
            yield f"{name} is {how}, so no view has this without it"

    def _recalled(self, event: ev.Recalled) -> str:
        part = f" (part {event.part[0]} of 0-{event.part[1] - 1})" if event.part and event.part[1] > 1 else ""
        if event.cause == "automatic" and event.layout:
            return "It came back to its place, because the assistant reached the subject of its rule"
        if event.cause == "automatic":
            scores, queries = event.denominator.scores, _listed(event.denominator.queries)
            if not scores.get(self._key):
                return f"It came back because what was recalled for {queries} would mislead without it"
            return f"It was recalled for {queries}: among the matches {_standing(scores, self._key)}"
        asked = f" for the query {self._quoted(event.query)}" if event.query else ""
        return f"It was {'read out' if event.cause == 'read' else 'recalled'} on request{asked}{part}"

    def _pruned(self, event: ev.Pruned) -> Iterator[str]:
        key, request = self._key, self._request if event.cause == "proposal" else None
        summary = request.summary if request else None
        reason = dict(event.removed).get(key)
        if reason:
            self.last_reason = reason
            text = f"It was {_verb(reason)} under policy {event.policy[:12]}: {REASONS[reason]}"
            if key in event.layout.openings:
                text = f"It was cut to its opening sentence under policy {event.policy[:12]}"
            scores = event.denominator.scores
            if key in scores:
                queries = _listed([query for query in event.denominator.queries if query >= 0]) or "no query"
                stayed = _share(event.denominator.after, event.denominator.before)
                text += f". Scored for {queries}, {_standing(scores, key)}; what stayed had {stayed}"
            yield text + (f"; reason: {self._quoted(request.reason)}" if request and request.reason else "")
        if doors := [door for subject, door in event.doors if subject == key]:
            yield f"That was a one-way door ({', '.join(doors)}), so it was anchored"
        if summary and (summary.text.key == key or self._number in h.unspan(summary.text.of)):
            self.tokens = self.tokens or summary.text.tokens
            name = name_of(summary.text.key)
            quoted = sorted({n for claim in summary.claims if claim.quoted for n in claim.cites})
            cites = f", quoting {_listed(quoted)}" if quoted else ", with assertions only"
            yield f"Summary {name} stands for {_listed(h.unspan(summary.text.of))}{cites}" + (
                f". {_claims(self._texts, key)}" if summary.text.key == key else ""
            )
            for claim, line in zip(summary.claims, _lines(self._texts, summary.text.key), strict=False):
                if self._number in claim.cites and self._number >= 0 and (claim.quoted or claim.decision):
                    yield f"A {'decision' if claim.decision else 'claim'} in summary {name} rests on it: {line}"


def missing_premise(state: State, records: Sequence[Record], number: int) -> PremiseRemovedError:
    key, version, prune, expired = state.key(number), 0, None, False
    for record in records:
        event = record.event
        if isinstance(event, ev.Pruned) and key in dict(event.removed) and state.known(number):
            version, prune = record.version, event
        elif isinstance(event, ev.Expired) and key in event.segments and state.known(number):
            version, prune, expired = record.version, None, True
        elif isinstance(event, ev.Erased | ev.Rewound) and not state.known(number):
            version = version or record.version * _withdraws(event, number)
    if prune:
        reason = dict(prune.removed)[key]
        how = f"was {_verb(reason)} at turn {prune.turn} (event {version}): {REASONS[reason]}. Recall or pin it"
    elif expired:
        how = f"was a note for one turn, and has left (event {version}). Recall or pin it"
    elif state.known(number):
        how = "was left out by the observed pruner"
    else:
        how = f"was erased or withdrawn (event {version})"
    denominator = prune.denominator if prune else ev.Denominator()
    return PremiseRemovedError(
        f"message {number} {how}",
        number=number,
        version=version,
        prune=prune,
        queries=denominator.queries,
        denominator=denominator.scores,
    )


def _withdraws(event: ev.Erased | ev.Rewound, number: int) -> bool:
    return event.to <= number if isinstance(event, ev.Rewound) else event.messages is None or number in event.messages
