"""Folds events into a window's state. It serves every policy version: a new meaning is a new event or field."""

import json
from binascii import a2b_base64
from collections.abc import Callable, Iterable
from typing import Any, get_args

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain import state as st
from provenance_es.domain.history import History, Segment
from provenance_es.domain.layout import arrange, showing
from provenance_es.domain.policy import Policy
from provenance_es.domain.state import Call, Frame, Line, Removal, Slot, State, Summary, Turn, blank

REASONS: tuple[ev.Reason, ...] = get_args(ev.Reason)
# A result is named by its message's number and its place in that message.
RESULTS_PER_MESSAGE = 1024
_ROLES = {"system": h.SYSTEM, "user": h.USER, "assistant": h.ASSISTANT, "tool": h.TOOL}
_RECENT_QUERIES = 3
# Removals are kept for so many of the turns that had any.
_RECENT_REMOVALS = 4
_RECENT_LINES = 24
_HANDLERS: dict[type[ev.Event], Callable[[State, Any], None]] = {}


def apply(state: State, event: ev.Event) -> None:
    state.version += 1
    _HANDLERS[type(event)](state, event)


def _on(handler: Callable[[State, Any], None]) -> None:
    _HANDLERS[handler.__annotations__["event"]] = handler


def _hold(state: State, *pieces: ev.Piece | None) -> None:
    """Takes evidence into the state. Pieces are numbered in the order in which events first name them."""
    for piece in pieces:
        if piece is None or piece.n < state.pieces:
            if piece and a2b_base64(piece.commitment) != state.commitment(piece.n):
                raise ValueError(f"evidence {piece.n} already has another commitment")
            continue
        commitment = a2b_base64(piece.commitment)
        if piece.n != state.pieces or len(commitment) != 32:
            raise ValueError(f"expected evidence {state.pieces}, and found {piece.n}")
        state.commitments.frombytes(commitment)
        for at in range(0, len(piece.of), 2):
            state.derived.extend((piece.n, piece.of[at], piece.of[at + 1]))


def _edit(state: State, number: int) -> None:
    state.edited_from = number if state.edited_from is None else min(number, state.edited_from)


def _insert(state: State, before: int, slots: Iterable[Slot]) -> None:
    """Puts slots in front of another, which is at or near the end."""
    _edit(state, before)
    tail = []
    while before in state.slots:
        tail.append(state.slots.popitem())
    state.slots.update((slot.key, slot) for slot in slots)
    state.slots.update(reversed(tail))


def _note(state: State) -> int:
    state.notes -= 1
    return state.notes


def _mark_left(state: State, segment: Segment, reason: ev.Reason | None) -> None:
    for number in segment.numbers:
        state.put(state.left, 2 * number, state.version if reason else 0)
        if reason:
            state.put(state.left, 2 * number + 1, REASONS.index(reason))


def _lay_out(state: State, layout: ev.Layout, extra: dict[int, Slot] | None = None) -> None:
    _hold(state, *(piece for _, piece in layout.excerpts), layout.receipt)
    slots = {slot.key: slot for slot in arrange(state, layout, extra)}
    returned = [key for key in layout.kept if key >= 0 and key not in state.slots]
    for key in returned:
        _mark_left(state, slots[key].segment, None)
    state.fresh = (*returned, *(key for key in state.fresh if key in slots))
    state.slots, state.notes, state.edited_from = slots, st.NOTES - 1 - len(layout.gaps), 0


def _cite(state: State, numbers: Iterable[int]) -> None:
    state.cited |= {state.key(number) for number in numbers}


@_on
def _opened(state: State, event: ev.Opened) -> None:
    state.format, state.salt, state.lineage = event.format, event.salt, (Policy(**json.loads(event.policy)),)


def _labelled(event: ev.Appended) -> tuple[int, int, int]:
    """A message's traits, rank and words, where the caller's label overrides what was read off it."""
    traits = event.traits & h.FROM_TEXT | _ROLES[event.role] | (h.PRESUMED if event.words else 0)
    match event.label:
        case "presumed":
            return traits | h.PRESUMED | h.CUED, h.TASK, event.words or event.text.tokens
        case "negative":
            return traits | h.NEGATIVE, event.rank, event.words
        case "fact":
            return traits & ~(h.PRESUMED | h.NEGATIVE | h.CUED | h.COMMITMENT), 0, 0
    return traits, event.rank, event.words


@_on
def _appended(state: State, event: ev.Appended) -> None:
    number, text = event.number, event.text
    if number != len(state.history):
        raise ValueError(f"expected message {len(state.history)}, and found {number}")
    _hold(state, text, event.attachment)
    traits, rank, words = _labelled(event)
    traits |= (0 if event.clash is None else h.CLASH) | (h.ATTACHED if event.attachment else 0)
    if event.words:
        state.queries = (number, *state.queries[: _RECENT_QUERIES - 1])
        if state.task < 0 and rank > h.ACKNOWLEDGEMENT:
            state.task, rank = number, h.TASK
    first = state.newest if event.joins else number
    # Revisions lead from a segment to a later one, so following them ends.
    if event.revises is not None and event.revises < first:
        state.put(state.revised, state.key(event.revises), number)
        rank = max(rank, min(state.history[event.revises].rank, h.TASK - 1))
    if event.same is not None:
        state.put(state.latest, event.same, number)
    same = number if event.same is None else event.same
    row = Segment(first, number, state.tip, text.tokens, event.thinking, words, rank, traits, same, text.n, state.turn)
    state.history.cells.extend(row)
    state.left.extend((0, 0))
    state.tip = number
    if event.joins:
        state.slots[first] = state.joined(state.slots[first], row)
    else:
        state.slots[first] = state.whole(row)
        state.fresh += (first,)
    if event.pin or event.role == "system":
        state.pins |= {first}
    if event.label == "load-bearing":
        state.cited |= {first}
    if event.outcomes:
        _count_calls(state, event)
    state.refusal = None


def _count_calls(state: State, event: ev.Appended) -> None:
    number = event.number
    for outcome in event.outcomes:
        origin = outcome.call // RESULTS_PER_MESSAGE
        call = state.calls.get(outcome.call) or Call(int(origin != number), origin, -1)
        if call.last != number:
            state.repeats += ((number, call.last, call.times + 1),)
        success = call.success if outcome.failed else number
        state.put(state.calls, outcome.call, Call(call.times + 1, number, success))
    failed = tuple(outcome.call for outcome in event.outcomes if outcome.failed)
    if failed and event.label != "negative":
        state.put(state.failures, number, failed)


@_on
def _framed(state: State, event: ev.Framed) -> None:
    _hold(state, event.system, event.tools)
    state.frame = Frame(event.system, event.tools, state.policy.instructions, event.tokens)
    if state.turn:
        _edit(state, 0)


@_on
def _repaired(state: State, event: ev.Repaired) -> None:
    _hold(state, event.text)
    segment = state.slots[event.segment].segment
    state.slots[event.segment] = showing(state, event.segment, st.REPAIRED, segment, event.text)
    _edit(state, event.segment)


@_on
def _stripped(state: State, event: ev.Stripped) -> None:
    for key in event.segments:
        state.slots[key] = state.whole(state.slots[key].segment, bare=True)


@_on
def _repeated(state: State, event: ev.Repeated) -> None:
    _hold(state, event.receipt)
    state.rereads += 1
    line = Line("repeat", event.number, event.reason, event.earlier, event.count)
    state.lines = (line, *(old for old in state.lines if old.number != event.earlier))[:_RECENT_LINES]
    if event.receipt:
        receipt = showing(state, _note(state), st.RECEIPT, blank(-1, -1), event.receipt)
        _insert(state, state.key(event.number), [receipt])


@_on
def _recalled(state: State, event: ev.Recalled) -> None:
    _hold(state, event.query, event.text)
    if not event.markers:
        return
    if event.part and event.text:
        segment = blank(event.text.of[0], event.text.of[-1], 0, event.text.tokens, state.turn)
        returned = [showing(state, event.text.key, st.PART, segment, event.text)]
    else:
        returned = [state.whole(state.history.segment(key), bare=True) for key in event.segments]
        for slot in returned:
            if state.slots.pop(slot.key, None):
                _edit(state, 0)
            _mark_left(state, slot.segment, None)
        state.fresh = (*event.segments, *(key for key in state.fresh if key not in event.segments))
    slots: list[Slot] = []
    for slot, tokens in zip(returned, event.markers, strict=False):
        span = blank(slot.segment.first, slot.segment.last)
        slots += (state.slot(_note(state), st.RECALL_START, span, tokens), slot)
    slots.append(state.slot(_note(state), st.RECALL_END, blank(-1, -1), event.markers[-1]))
    # Nothing may come between a "yes" and what it answers.
    asking = state.key(state.queries[0]) if event.cause == "automatic" else state.newest
    answered = state.answered(state.slots[asking].segment)
    in_place = answered >= 0 and answered in state.slots and answered not in state.recalled
    _insert(state, answered if in_place else asking, slots)
    state.recalled |= {slot.key for slot in returned}


def summary_slot(state: State, request: ev.Request) -> dict[int, Slot]:
    """The slot that a request's summary would take, if it has one, by its key."""
    if request.summary is None:
        return {}
    text, key = request.summary.text, request.summary.text.key
    segment = blank(text.of[0], text.of[-1], 0, text.tokens, state.turn)
    return {key: showing(state, key, st.SUMMARY, segment, text)}


def receipt_lines(
    state: State, removed: Iterable[tuple[int, ev.Reason]], doors: Iterable[tuple[int, str]]
) -> tuple[Line, ...]:
    """What receipts have to mention once some segments have gone, newest first."""
    kinds = dict(doors)
    lines = [
        Line(kinds.get(key, "tool"), key, reason)
        for key, reason in removed
        if key >= 0 and (key in kinds or state.slots[key].segment.traits & h.FROM_TOOL)
    ]
    again = {line.number for line in lines}
    old = (line for line in state.lines if line.kind == "repeat" or line.number not in again)
    return tuple(sorted((*reversed(lines), *old), key=lambda line: line.kind == "tool"))[:_RECENT_LINES]


@_on
def _pruned(state: State, event: ev.Pruned) -> None:
    request = state.request if event.cause == "proposal" else None
    tokens, before = state.tokens, tuple(state.content())
    removal = Removal(
        state.version, state.turn, before, state.recalled, state.cited, event.marker, event.denominator.scores, request
    )
    if len({state.turn, *(old.turn for old in state.removals)}) > _RECENT_REMOVALS:
        state.compared_from = state.removals[0].turn
    state.removals = (*(old for old in state.removals if old.turn > state.compared_from), removal)
    state.lines = receipt_lines(state, event.removed, event.doors)
    for key, reason in event.removed:
        if key >= 0:
            _mark_left(state, state.slots[key].segment, reason)
    for key, _ in event.doors:
        state.put(state.doors, key, state.version)
    extra = summary_slot(state, request) if request else {}
    if request and request.summary:
        facts = request.summary
        cites = tuple(sorted({n for claim in facts.claims for n in claim.cites if state.known(n)}))
        state.put(state.summaries, facts.text.key, Summary(facts.text.of, cites, facts.asserted))
        _cite(state, cites)
    _lay_out(state, event.layout, extra)
    state.pruned_at.append(state.version)
    state.pruned_tokens.append(sum(state.pruned_tokens[-1:]) + max(0, tokens - state.tokens))


def _end_turn(state: State, tokens: int) -> None:
    state.last_turn = Turn(state.turn, state.policy.hash, state.frame, tuple(state.slots.values()), tokens)
    state.turn += 1
    state.fresh = state.repeats = ()
    state.recalled, state.edited_from, state.refusal = frozenset(), None, None


@_on
def _turn_taken(state: State, event: ev.TurnTaken) -> None:
    _end_turn(state, event.tokens)


@_on
def _turn_refused(state: State, event: ev.TurnRefused) -> None:
    state.refusal, state.repeats = event, ()


@_on
def _pinned(state: State, event: ev.Pinned) -> None:
    state.pins |= {event.segment}
    if event.layout:
        state.slots.pop(event.segment, None)
        _lay_out(state, event.layout)


@_on
def _released(state: State, event: ev.Released) -> None:
    _hold(state, event.reason)
    state.pins -= {event.segment}


def _add_trait(state: State, number: int, trait: int) -> None:
    state.put(state.history.cells, History.cell(number, "traits"), state.history[number].traits | trait)


@_on
def _rewound(state: State, event: ev.Rewound) -> None:
    _hold(state, event.reason)
    while state.tip >= event.to:
        _add_trait(state, state.tip, h.RETRACTED)
        state.put(state.left, 2 * state.tip, state.version)
        state.tip = state.history[state.tip].prev
    state.slots = {key: slot for key, slot in state.slots.items() if slot.segment.last < event.to}
    state.task = state.task if state.task < event.to else -1
    state.queries = tuple(number for number in state.queries if number < event.to)
    state.lines = tuple(line for line in state.lines if line.number < event.to)
    state.fresh = tuple(key for key in state.fresh if key < event.to)
    state.pins = frozenset(key for key in state.pins if key < event.to)
    state.repeats, state.refusal = (), None
    state.removals, state.compared_from = (), state.turn - 1


@_on
def _rearranged(state: State, event: ev.Rearranged) -> None:
    _lay_out(state, event.layout)


@_on
def _justified(state: State, event: ev.Justified) -> None:
    _hold(state, event.decision)
    _cite(state, event.cites)


@_on
def _proposed(state: State, event: ev.Proposed) -> None:
    request = event.request
    _hold(state, request.reason, *request.shown, request.said, request.summary.text if request.summary else None)
    if event.accepted:
        state.request = request
        _cite(state, request.keep)


@_on
def _summary_failed(state: State, event: ev.SummaryFailed) -> None:
    _hold(state, *event.shown, event.said)


@_on
def _escalated(state: State, event: ev.Escalated) -> None:
    state.put(state.escalations, state.version, event)


@_on
def _resolved(state: State, event: ev.Resolved) -> None:
    _hold(state, event.reason)
    escalation = state.escalations[event.escalation]
    state.put(state.escalations, event.escalation, None)
    if event.approved and escalation.cause == "halt":
        state.approved |= {key for key, _ in escalation.subjects}
    if event.approved and escalation.request:
        state.request = escalation.request
        _cite(state, escalation.request.keep)


@_on
def _drafted(state: State, event: ev.Drafted) -> None:
    _hold(state, event.reason)
    state.put(state.drafts, state.version, event)


@_on
def _amended(state: State, event: ev.Amended) -> None:
    _hold(state, event.reason)
    state.lineage += (Policy(**json.loads(event.policy)),)
    _cite(state, event.cites)
    if event.draft is not None:
        state.put(state.drafts, event.draft, None)


def observed_slots(state: State, sent: ev.Numbers, added: Iterable[ev.Addition]) -> list[Slot]:
    """One slot for each message that another pruner sent. Its own messages go by `NOTES - piece`."""
    new = {addition.text.key: addition.text for addition in added}
    return [
        state.slot(n, st.WHOLE, (row := state.history[n])._replace(first=n), row.tokens)
        if n >= 0
        else showing(state, st.NOTES + 1 + n, st.ADDED, blank(-1, -1), new[n])
        if n in new
        else state.slots[st.NOTES + 1 + n]
        for n in sent
    ]


@_on
def _observed(state: State, event: ev.Observed) -> None:
    _hold(state, *(addition.text for addition in event.added))
    state.slots = {slot.key: slot for slot in observed_slots(state, event.sent, event.added)}
    quoting = (*state.quoting, *((addition.text.key, addition.quotes) for addition in event.added))
    sent = set(event.sent)
    state.observing, state.quoting = True, tuple(pair for pair in quoting if pair[1] and pair[0] in sent)
    _end_turn(state, event.tokens)


@_on
def _hold_set(state: State, event: ev.HoldSet) -> None:
    _hold(state, event.reason)
    state.on_hold = event.held


@_on
def _erased(state: State, event: ev.Erased) -> None:
    _hold(state, event.reason)
    for piece in event.pieces:
        state.put(state.destroyed, piece, state.version)
    numbers = range(len(state.history)) if event.messages is None else event.messages
    for number in numbers:
        kept = state.history[number].traits & (h.RETRACTED | h.SYSTEM | h.USER | h.ASSISTANT | h.TOOL)
        for name, value in (("traits", kept | h.ERASED), ("tokens", 0), ("thinking", 0), ("words", 0)):
            state.put(state.history.cells, History.cell(number, name), value)
    touched = {state.key(number) for number in numbers}
    if not state.observing:
        shown = dict.fromkeys(key for key in reversed(state.slots) if key in touched)
        state.fresh = (*shown, *(key for key in state.fresh if key not in shown))
    for key, slot in list(state.slots.items()):
        if key in touched and not state.observing:
            state.slots[key] = state.whole(state.history.segment(key), bare=True)
        elif key in touched:
            state.slots[key] = slot._replace(segment=slot.segment._replace(traits=slot.segment.traits | h.ERASED))
        elif slot.piece in state.destroyed:
            del state.slots[key]
    state.pins -= {key for key in touched if not any(map(state.known, state.history.segment(key).numbers))}
    if event.messages is None:
        state.frame = Frame()
    state.task = state.task if state.known(state.task) else -1
    state.queries = tuple(filter(state.known, state.queries))
    state.lines = tuple(line for line in state.lines if state.key(line.number) not in touched)
    state.edited_from, state.refusal, state.repeats = 0, None, ()
