"""Folds events into a window's state. It serves every policy version: a new meaning is a new event or field."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain import losses
from provenance_es.domain import state as st
from provenance_es.domain.apply_message import appended, recounted, reread
from provenance_es.domain.apply_recall import recalled
from provenance_es.domain.calls import answered, asked
from provenance_es.domain.changes import add_trait, edit, hold, insert, lay_out, mark_left, note_key
from provenance_es.domain.layout import is_of_a_recall, showing
from provenance_es.domain.policy import Policy
from provenance_es.domain.state import Frame, Line, Removal, Slot, State, Summary, Turn, blank

# Removals are kept for so many of the turns that had any.
_RECENT_REMOVALS = 4
_RECENT_LINES = 24
_MOST_SUBJECTS = 200
_HANDLERS: dict[type[ev.Event], Callable[[State, Any], None]] = {}


def apply(state: State, event: ev.Event) -> None:
    state.version += 1
    _HANDLERS[type(event)](state, event)


def _on(handler: Callable[[State, Any], None]) -> None:
    _HANDLERS[handler.__annotations__["event"]] = handler


for _handler in (appended, reread, recounted, recalled, asked, answered):
    _on(_handler)


def _cite(state: State, numbers: Iterable[int]) -> None:
    state.cited |= {state.key(number) for number in numbers}


@_on
def _opened(state: State, event: ev.Opened) -> None:
    state.format, state.salt, state.lineage = event.format, event.salt, (Policy(**json.loads(event.policy)),)


@_on
def _expired(state: State, event: ev.Expired) -> None:
    for key in event.segments:
        mark_left(state, state.slots.pop(key).segment, "once")
        edit(state, key)
    state.fresh = tuple(key for key in state.fresh if key not in event.segments)
    state.once = tuple(key for key in state.once if key in state.slots)


@_on
def _format_declared(state: State, event: ev.FormatDeclared) -> None:
    state.stored_format = event.number


@_on
def _framed(state: State, event: ev.Framed) -> None:
    hold(state, event.system, event.tools)
    state.frame = Frame(event.system, event.tools, state.policy.instructions, event.tokens)
    if state.turn:
        edit(state, 0)


@_on
def _repaired(state: State, event: ev.Repaired) -> None:
    hold(state, event.text)
    segment = state.slots[event.segment].segment
    state.slots[event.segment] = showing(state, event.segment, st.REPAIRED, segment, event.text)
    add_trait(state, event.segment, h.MENDED)
    edit(state, event.segment)


@_on
def _stripped(state: State, event: ev.Stripped) -> None:
    for key in event.segments:
        state.slots[key] = state.whole(state.slots[key].segment, bare=True)


@_on
def _repeated(state: State, event: ev.Repeated) -> None:
    hold(state, event.receipt, event.note)
    state.rereads += 1
    line = Line("repeat", event.number, event.reason, event.earlier, event.count)
    state.lines = (line, *(old for old in state.lines if old.number != event.earlier))[:_RECENT_LINES]
    if event.receipt:
        receipt = showing(state, note_key(state), st.RECEIPT, blank(-1, -1), event.receipt)
        insert(state, state.key(event.number), [receipt])
    if event.note:
        note = showing(state, note_key(state), st.ANNOTATION, blank(event.number, event.number), event.note)
        later = [key for key in state.slots if key > event.number]
        insert(state, min(later, default=len(state.history)), [note])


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
            mark_left(state, state.slots[key].segment, reason)
    for key, _ in event.doors:
        state.put(state.doors, key, state.version)
    extra = summary_slot(state, request) if request else {}
    if request and request.summary:
        facts = request.summary
        cites = tuple(sorted({n for claim in facts.claims for n in claim.cites if state.known(n)}))
        state.put(state.summaries, facts.text.key, Summary(facts.text.of, cites, facts.asserted))
        _cite(state, cites)
    lay_out(state, event.layout, extra)
    state.must_prune = False
    state.pruned_at.append(state.version)
    state.pruned_tokens.append(sum(state.pruned_tokens[-1:]) + max(0, tokens - state.tokens))


def _count(state: State, lost: tuple[ev.Loss, ...]) -> None:
    if lost:
        state.losses, state.lost = lost, state.lost + sum(loss.count for loss in lost)


def _end_turn(state: State, tokens: int, found: ev.Pairs = ()) -> None:
    slots = tuple(state.slots.values())
    lost, state.lingering = losses.compare(state, slots, lambda *_: found)
    _count(state, lost)
    state.viewed, state.asked = len(state.history), frozenset()
    state.last_turn = Turn(state.turn, state.policy.hash, state.frame, slots, tokens, state.policy.version, state.met)
    state.turns.extend((tokens, state.model, 0))
    state.turn += 1
    state.fresh = state.repeats = state.carried = ()
    state.recalled, state.edited_from, state.refusal = frozenset(), None, None


@_on
def _turn_taken(state: State, event: ev.TurnTaken) -> None:
    _end_turn(state, event.tokens, event.found)


@_on
def _turn_refused(state: State, event: ev.TurnRefused) -> None:
    state.refusal, state.repeats = event, ()


@_on
def _pinned(state: State, event: ev.Pinned) -> None:
    state.pins |= {event.segment}
    add_trait(state, event.segment, h.PINNED)
    if event.layout:
        state.slots.pop(event.segment, None)
        lay_out(state, event.layout)


@_on
def _released(state: State, event: ev.Released) -> None:
    hold(state, event.reason)
    state.pins -= {event.segment}


@_on
def _rewound(state: State, event: ev.Rewound) -> None:
    hold(state, event.reason)
    state.asked |= set(range(event.to, state.tip + 1) if event.asked else ())
    while state.tip >= event.to:
        add_trait(state, state.tip, h.RETRACTED)
        state.put(state.left, 2 * state.tip, state.version)
        state.tip = state.history[state.tip].prev
    state.slots = {key: slot for key, slot in state.slots.items() if slot.segment.last < event.to}
    state.task = state.task if state.task < event.to else -1
    state.queries = tuple(number for number in state.queries if number < event.to)
    state.lines = tuple(line for line in state.lines if line.number < event.to)
    state.fresh = tuple(key for key in state.fresh if key < event.to)
    state.pins = frozenset(key for key in state.pins if key < event.to)
    state.repeats, state.refusal, state.carried = (), None, ()
    state.effects = tuple(number for number in state.effects if number < event.to)
    state.removals, state.compared_from = (), state.turn - 1


@_on
def _rearranged(state: State, event: ev.Rearranged) -> None:
    lay_out(state, event.layout)


@_on
def _justified(state: State, event: ev.Justified) -> None:
    hold(state, event.decision)
    _cite(state, event.cites)


@_on
def _proposed(state: State, event: ev.Proposed) -> None:
    request = event.request
    hold(state, request.reason, *request.shown, request.said, request.summary.text if request.summary else None)
    if event.accepted:
        state.request = request
        _cite(state, request.keep + request.cites)


@_on
def _summary_failed(state: State, event: ev.SummaryFailed) -> None:
    hold(state, *event.shown, event.said)


@_on
def _escalated(state: State, event: ev.Escalated) -> None:
    if event.joins is None:
        state.put(state.escalations, state.version, event)
    else:
        subjects = (state.escalations[event.joins].subjects + event.subjects)[-_MOST_SUBJECTS:]
        state.put(state.escalations, event.joins, ev.Escalated(cause=event.cause, subjects=subjects))


@_on
def _resolved(state: State, event: ev.Resolved) -> None:
    hold(state, event.reason)
    escalation = state.escalations[event.escalation]
    state.put(state.escalations, event.escalation, None)
    if event.approved and escalation.cause == "halt":
        state.approved |= {key for key, _ in escalation.subjects}
    if event.approved and escalation.request:
        state.request = escalation.request
        state.asked |= set(state.originals(escalation.request.targets))
        _cite(state, escalation.request.keep + escalation.request.cites)


@_on
def _drafted(state: State, event: ev.Drafted) -> None:
    hold(state, event.reason)
    state.put(state.drafts, state.version, event)


@_on
def _amended(state: State, event: ev.Amended) -> None:
    hold(state, event.reason)
    state.lineage += (Policy(**json.loads(event.policy)),)
    state.gauges, state.gauged_from = {}, state.turn
    if state.policy.reading != state.lineage[-2].reading:
        state.latest, state.failures, state.calls, state.revised = {}, {}, {}, {}
        state.outdated, state.replaced, state.recurrences, state.effects = {}, {}, {}, ()
        state.must_reread, state.task, state.queries = True, -1, ()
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
    hold(state, *(addition.text for addition in event.added))
    state.slots = {slot.key: slot for slot in observed_slots(state, event.sent, event.added)}
    quoting = (*state.quoting, *((addition.text.key, addition.quotes) for addition in event.added))
    sent = set(event.sent)
    state.observing, state.quoting = True, tuple(pair for pair in quoting if pair[1] and pair[0] in sent)
    _end_turn(state, event.tokens)


@_on
def _tagged(state: State, event: ev.Tagged) -> None:
    hold(state, event.tags)
    state.tags = event.tags.n


@_on
def _adopted(state: State, event: ev.Adopted) -> None:
    hold(state, event.reason)
    state.roll_out = event.roll_outs[-1]


@_on
def _hold_set(state: State, event: ev.HoldSet) -> None:
    hold(state, event.reason)
    state.on_hold, state.grounds = event.held, (*state.grounds, event.reason.n)


@_on
def _erased(state: State, event: ev.Erased) -> None:
    hold(state, event.reason)
    state.grounds += (event.reason.n,)
    for piece in event.pieces:
        state.put(state.destroyed, piece, state.version)
    numbers = range(len(state.history)) if event.messages is None else event.messages
    _count(state, losses.erased(state, numbers, with_prompt=event.messages is None))
    for number in numbers:
        kept = state.history.traits(number) & (h.RETRACTED | h.SYSTEM | h.USER | h.ASSISTANT | h.TOOL)
        state.change_row(number, traits=kept | h.ERASED, tokens=0, thinking=0, words=0, brief=0)
    touched = {state.key(number) for number in numbers}
    if not state.observing:
        shown = dict.fromkeys(key for key in reversed(state.slots) if key in touched)
        state.fresh = (*shown, *(key for key in state.fresh if key not in shown))
    if any(slot.kind in (st.COPY, st.RENAMED) for slot in state.slots.values()):
        state.slots = {key: slot for key, slot in state.slots.items() if not is_of_a_recall(slot)}
    state.carried = ()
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
