"""Brings pruned segments back: as copies before a question, or to their own places."""

from collections.abc import Callable, Iterable
from typing import Literal

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.apply_recall import part_slot
from provenance_es.domain.history import is_prose
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.layout import gather, in_order
from provenance_es.domain.policy import part
from provenance_es.domain.rules.v1.recall import looked_up
from provenance_es.domain.rules.v2.notes import lay_out
from provenance_es.domain.rules.v2.ties import least, outdating
from provenance_es.domain.state import RECALL_END, RECALL_START, Slot, State
from provenance_es.errors import NotFoundError

# How many messages after a request its answer is looked for, and the most segments that come back for the sake of one.
_FURTHEST_ANSWER = 200
_LARGEST_GROUP = 16


def recall_room(state: State) -> int:
    """The most that one automatic recall may take. It crowds out neither the turn's own messages nor what lasts."""
    room, shares = state.room, state.policy.shares
    fresh = (state.slots[key] for key in state.fresh)
    new = sum(slot.tokens for slot in fresh if slot.segment.turn == state.turn and not is_prose(slot.segment))
    rules = sum(slot.tokens for slot in state.slots.values() if slot.key >= 0 and slot.segment.rank >= h.STATEMENT)
    return min(part(shares.recall, room), room - new - min(rules, part(shares.presumed, room)) - room // 10)


def staying(state: State) -> set[int]:
    """The segments that are whole in the view. Earlier copies count only if no recall can bring on a prune."""
    shown = state.shown_whole()
    return shown if state.tokens + recall_room(state) <= state.budget else shown & state.slots.keys()


def _size(state: State, keys: Iterable[int]) -> int:
    return sum(segment.tokens - segment.thinking for segment in map(state.history.segment, keys))


def _with_outdating(state: State, key: int) -> set[int]:
    """A segment with all that it would mislead without. Past `_LARGEST_GROUP`, the search for those stops."""
    group, waiting = set[int](), [key]
    while waiting and len(group) <= _LARGEST_GROUP:
        key = waiting.pop()
        if key not in group:
            group.add(key)
            waiting += outdating(state, key)
            waiting += filter(state.known, state.needs.get(key, ()))
            asked = state.answered(state.history.segment(key))
            waiting += [asked] if state.known(asked) else []
    return group


def _with_lifts(state: State, keys: ev.Numbers) -> ev.Numbers:
    """Some segments, with whatever later changed a rule among them."""
    rules = (key for key in keys if state.history.segment(key).traits & h.PRESUMED)
    later = {each for key in rules for each in _with_outdating(state, key) if each > key}
    return tuple(sorted({*keys, *(key for key in later if state.history.segment(key).traits & h.PRESUMED)}))


def _answers(state: State, keys: Iterable[int]) -> set[int]:
    """The answers that close the exchanges of some requests and steps."""
    found = set()
    for segment in map(state.history.segment, keys):
        end = min(segment.last + _FURTHEST_ANSWER, state.tip)
        while segment.last < end and not (is_prose(segment) and state.known(segment.first)):
            segment = state.history.segment(segment.last + 1)
        if is_prose(segment) and segment.brief and state.known(segment.first):
            found.add(segment.first)
    return found


def _ranking(found: ev.Denominator) -> list[int]:
    return [key for _, key in sorted(((score, key) for key, score in found.scores.items()), reverse=True)]


def recall_for_new_words(state: State, inputs: Inputs) -> Decision:
    """Copies the best matches to just before the person's newest words, which leaves the cached start of the view."""
    found = inputs.search(None)
    if found is None:
        return
    before, markers = _place(state), inputs.markers([(RECALL_START, -1, -1), (RECALL_END, -1, -1)])
    shown, room = staying(state), recall_room(state) - sum(markers)
    just_before = state.key(state.history[before].prev)
    copies, openings, kept = set[int](), set[int](), list[int]()
    for key in filter(state.known, _ranking(found)):
        if key in shown and key in state.slots:
            size = 0 if state.slots[key].segment.rank >= h.STATEMENT else _size(state, [key])
            if size <= room:
                kept, room = [*kept, key], room - size
        # What outdates a copy is copied too, even if the view has it: there it would come before the copy.
        elif key not in shown and key != just_before and len(group := _with_outdating(state, key)) <= _LARGEST_GROUP:
            group = {each for each in group if each < before} - copies
            answers = {each for each in _answers(state, group) if each < before} - copies - group - openings
            size = _size(state, group) + sum(state.history.segment(each).brief for each in answers)
            size -= sum(state.history.segment(each).brief for each in group & openings)
            if size <= room and len(copies) < state.policy.recall.segments and _can_be_copied(state, group):
                copies, openings, room = copies | group, (openings | answers) - group, room - size
    yield ev.Recalled(
        cause="automatic",
        segments=tuple(sorted(copies)),
        denominator=found,
        markers=markers,
        before=before if copies else None,
        openings=tuple(sorted(openings)),
        kept=tuple(sorted(kept)),
    )


def _can_be_copied(state: State, keys: Iterable[int]) -> bool:
    """A copy is made of messages as they were given. A step that has a copy already would repeat its call ids."""
    copied = {slot.segment.first for slot in state.slots.values() if slot.key < 0 and slot.segment.traits & h.CALLS}
    unfit = h.MENDED | h.ERASED | h.SYSTEM | h.LATE | h.IN_FORCE
    return not any(state.history.segment(key).traits & unfit or key in copied for key in keys)


def _place(state: State) -> int:
    """Nothing may come between a "yes" and what it answers, so copies then go before that, and before its request."""
    key = state.key(state.queries[0])
    asked = state.slots.get(state.answered(state.history.segment(key))) if key > 0 else None
    if asked is None or asked.key < 0:
        return key
    request = state.slots.get(state.key(asked.segment.prev)) if asked.segment.prev >= 0 else None
    return request.key if request and request.segment.traits & h.PRESUMED else asked.key


def restore_rules(state: State, inputs: Inputs) -> Decision:
    """A rule goes back to its own place, since the user's role cannot follow a tool's result."""
    if keys := _fitting(state, inputs.rules_reached()):
        yield ev.Recalled(cause="automatic", segments=keys, layout=_restoring(state, inputs, keys))


def _fitting(state: State, best: Iterable[int]) -> ev.Numbers:
    """The best that fit the share for recall, in the order of the conversation."""
    room, keys = part(state.policy.shares.recall, state.room), list[int]()
    for key in filter(state.known, best):
        size = _size(state, [key])
        if size <= room and len(keys) < min(state.policy.recall.segments, 8):
            keys, room = [*keys, key], room - size
    return tuple(sorted(keys))


def _restoring(state: State, inputs: Inputs, keys: ev.Numbers, extra: Iterable[Slot] = ()) -> ev.Layout:
    """The view with some segments whole in their places, and with what those are tied to."""
    tied = {each for key in keys for each in _with_outdating(state, key)}
    companions = gather(state, sorted((tied | _answers(state, tied)) - {*keys, *state.slots}))
    restored = [state.whole(state.history.segment(key), bare=True) for key in keys if not extra]
    others = gather(state, (slot.key for slot in state.content() if extra or slot.key not in keys))
    allowances = {slot.key: least(slot) for slot in companions if not slot.segment.traits & h.PRESUMED}
    slots = in_order([*others, *companions, *restored, *extra])
    layout = lay_out(state, inputs, slots, state.lines, state.receipt_room, allowances)
    return layout.model_copy(update={"whole": tuple(slot.key for slot in restored if slot.key in state.slots)})


def recall(
    state: State,
    inputs: Inputs,
    wanted: int | ev.Piece,
    index: int | None,
    cause: Literal["request", "read"],
    locate: Callable[[ev.Numbers, int], int],
) -> Decision:
    """As in version 1, but segments go back to their own places, and a rule brings whatever later changed it."""
    event, best = looked_up(state, inputs, wanted, cause, _ranking)
    whole = _fitting(state, (key for key in best if key != state.newest))
    keys = whole if best and best[0] in whole else tuple(best[:1])
    event = event.model_copy(update={"segments": keys})
    if not keys:
        yield from [event] if event.query else []
    elif cause == "request" and keys == whole and index is None:
        yield event.model_copy(update={"layout": _restoring(state, inputs, keys)})
    else:
        limit, keys = part(state.policy.shares.part, state.room), _with_lifts(state, keys)
        index = locate(keys, limit) if index is None else index
        text, count = inputs.part(keys, index, limit)
        if not 0 <= index < count:
            raise NotFoundError(f"there are {count} parts, numbered from 0: there is no part {index}")
        layout = _restoring(state, inputs, keys, part_slot(state, text).values()) if cause == "request" else None
        yield event.model_copy(update={"segments": keys, "part": (index, count), "text": text, "layout": layout})
