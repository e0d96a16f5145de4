"""Folds a message into a window's state, when it arrives and when it is read again."""

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.changes import edit, hold
from provenance_es.domain.history import Segment
from provenance_es.domain.layout import in_order
from provenance_es.domain.losses import kind_as_read
from provenance_es.domain.state import Call, State

# A result is named by its message's number and its place in that message.
RESULTS_PER_MESSAGE = 1024
_ROLES = {"system": h.SYSTEM, "user": h.USER, "assistant": h.ASSISTANT, "tool": h.TOOL}
_RECENT_QUERIES = 3
_RECENT_EFFECTS = 64
_MOST_OUTDATING = 8


def _labelled(event: ev.Appended) -> tuple[int, int, int]:
    """A message's traits, rank and words, where the caller's label overrides what was read off it."""
    traits = event.traits & h.FROM_TEXT | _ROLES[event.role] | (h.PRESUMED if event.words else 0)
    match event.label:
        case "presumed":
            return traits | h.PRESUMED | h.CUED, h.TASK, event.words or event.text.tokens
        case "negative":
            return traits | h.NEGATIVE, event.rank, event.words
        case "fact":
            return traits & ~(h.PRESUMED | h.NEGATIVE | h.CUED | h.COMMITMENT | h.STANDING | h.ASKED), 0, 0
        case "once":
            return traits & ~(h.PRESUMED | h.NEGATIVE | h.CUED | h.STANDING) | h.ONCE | h.INJECTED, 0, 0
        case "program":
            return traits & ~(h.PRESUMED | h.CUED) | h.INJECTED, 0, 0
    return traits, event.rank, event.words


def _kind_but_for_label(event: ev.Appended) -> ev.LossKind | None:
    if event.label == "program":
        return "note" if event.words else None
    if event.label == "once":
        return "rule" if event.traits & h.CUED else "note"
    return kind_as_read(event.traits | (h.PRESUMED if event.words else 0), event.rank)


def appended(state: State, event: ev.Appended) -> None:
    number, text = event.number, event.text
    if number != len(state.history):
        raise ValueError(f"expected message {len(state.history)}, and found {number}")
    hold(state, text, event.attachment)
    first = state.newest if event.joins else number
    row = _row(state, event, Segment(first, number, state.tip, 0, 0, 0, 0, 0, 0, text.n, state.turn))
    state.history.cells.extend(row)
    state.left.extend((0, 0))
    state.tip = number
    if event.joins:
        state.slots[first] = state.joined(state.slots[first], row)
    else:
        state.slots[first] = state.whole(row)
        state.fresh += (first,)
    if event.pin or (event.role == "system" and not row.traits & (h.ONCE | h.INJECTED)):
        state.pins |= {first}
    if event.label:
        state.put(state.labels, number, event.label)
        state.once += (first,) * (event.label == "once")
        state.cited |= {first} if event.label == "load-bearing" else set()
    if event.label in ("fact", "once", "program") and (kind := _kind_but_for_label(event)):
        state.put(state.demoted, number, (kind, event.asked))
    if row.traits & h.COMPACTS and (earlier := [slot for slot in state.slots.values() if slot.key != first]):
        state.must_prune |= any(slot.segment.traits & (h.ASSISTANT | h.TOOL) for slot in earlier)
        edit(state, 0)
    _link(state, event)
    state.refusal = None


def reread(state: State, event: ev.Reread) -> None:
    old = state.history[event.message.number]
    state.change_row(old.last, **_row(state, event.message, old)._asdict())
    _link(state, event.message)


def recounted(state: State, event: ev.Recounted) -> None:
    """What the view holds is whole again, and the next turn lays it out under the new rules."""
    sizes, slots = dict(event.summaries), {}
    for key, slot in state.slots.items():
        if state.observing:
            slots[key] = slot._replace(tokens=state.history[key].tokens) if key >= 0 else slot
        elif key >= 0:
            slots[key] = state.whole(state.history.segment(key), bare=bool(state.pruned_at) or slot.bare)
        elif key in sizes:
            slots[key] = slot._replace(tokens=sizes[key])
    state.slots, state.frame = (
        {slot.key: slot for slot in in_order(slots.values())} if not state.observing else slots,
        state.frame._replace(tokens=event.frame),
    )
    state.fresh = () if state.observing else tuple(key for key in state.slots if key >= 0)
    state.must_reread, state.must_prune = False, bool(state.pruned_at)
    state.removals, state.compared_from = (), state.turn - 1
    state.repeats, state.carried, state.refusal = (), (), None
    edit(state, 0 if state.pruned_at else len(state.history))


def _row(state: State, event: ev.Appended, place: Segment) -> Segment:
    """A message's row: its place, with what was read off it."""
    number, first = event.number, place.first
    traits, rank, words = _labelled(event)
    traits |= (0 if event.clash is None else h.CLASH) | (h.ATTACHED if event.attachment else 0)
    traits |= h.LATE if event.needs else 0
    traits |= (h.PINNED if event.pin else 0) | place.traits & (h.CLASH | h.ATTACHED | h.PINNED | h.MENDED)
    if (
        event.words
        and event.label != "program"
        and not traits & h.ONCE
        and not (traits & h.ASKED and event.role != "user")
    ):
        state.queries = (number, *state.queries[: _RECENT_QUERIES - 1])
        if state.task < 0 and rank > h.ACKNOWLEDGEMENT:
            state.task, rank = number, h.TASK
    # Revisions lead from a segment to a later one, so following them ends.
    if event.revises is not None and event.revises < first and event.label != "program":
        state.put(state.revised, state.key(event.revises), number)
        rank = max(rank, min(state.history[event.revises].rank, h.TASK - 1))
    if event.same is not None:
        state.put(state.latest, event.same, number)
    same, like = number if event.same is None else event.same, number if event.like is None else event.like
    read = event.text.tokens, event.thinking, words, rank, traits, same
    exchange = 0
    if event.brief and place.prev >= 0:
        earlier = state.history[place.prev]
        ended = first == number and earlier.traits & h.ASSISTANT and h.is_prose(state.history.segment(place.prev))
        exchange = earlier.exchange + bool(ended)
    sizes = event.brief, event.images, event.kilobytes
    return Segment(*place[:3], *read, place.piece, place.turn, like, *sizes, exchange)


def _link(state: State, event: ev.Appended) -> None:
    """Ties a message to the earlier ones that it bears on."""
    if event.outcomes:
        _count_calls(state, event)
    if not event.brief:
        return
    number, key = event.number, state.key(event.number)
    # A program's text cannot change the user's rules.
    outdates = () if event.label == "program" and event.words else event.outdates
    for earlier in {state.key(n) for n in outdates if 0 <= n < key}:
        later = (*(old for old in state.outdated.get(earlier, ()) if old != key), key)
        state.put(state.outdated, earlier, later[-_MOST_OUTDATING:])
    for earlier in (n for n in event.replaces if 0 <= n < number and event.label != "once"):
        state.put(state.replaced, earlier, number)
        if state.history.traits(earlier) & (h.SYSTEM | h.PINNED) == h.SYSTEM and event.role == "system":
            state.pins -= {earlier}
    _bind(state, event)
    if event.like is not None:
        state.put(state.recurrences, event.like, state.recurrences.get(event.like, 1) + 1)
    if event.traits & h.EFFECT:
        state.effects = (*state.effects[1 - _RECENT_EFFECTS :], number)
    state.has_media |= event.images > 0


def _bind(state: State, event: ev.Appended) -> None:
    """What the provider demands. What is in force is pinned, until a later message replaces it."""
    row, history = state.history[event.number], state.history
    if row.traits & (h.IN_FORCE | h.ONCE) == h.IN_FORCE:
        ended = (n for n in event.replaces if 0 <= n < row.first and history.traits(n) & h.IN_FORCE)
        state.pins -= {state.key(n) for n in ended if not history.segment(n).traits & h.PINNED}
        state.pins |= {row.first} & state.slots.keys()
    if needs := {state.key(n) for n in event.needs if 0 <= n < row.first}:
        state.put(state.needs, row.first, tuple(sorted(needs.union(state.needs.get(row.first, ())))))
    state.met |= row.traits & (h.LATE | h.REASONED | h.SIGNED)
    if event.role == "system" and row.prev >= 0 and not history.traits(row.prev) & h.SYSTEM:
        state.met |= h.INTERJECTED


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
