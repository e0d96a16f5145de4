"""Brings pruned segments back, by itself or on request."""

from collections.abc import Callable, Container
from typing import Literal

from provenance_es.domain import events as ev
from provenance_es.domain import history as h
from provenance_es.domain.history import Segment, spans
from provenance_es.domain.inputs import Decision, Inputs
from provenance_es.domain.policy import part
from provenance_es.domain.state import RECALL_END, RECALL_START, REPAIRED, State
from provenance_es.errors import NotFoundError

# The score from which a recall is worth a prune, and the percentage of the view's best that is worth spare room.
WORTH_A_PRUNE = 300
WORTH_SPARE_ROOM = 30
# What is set aside from the spare room for the markers of each segment.
MARKERS = 16


def is_prose(segment: Segment) -> bool:
    """Whether it is only the assistant talking, which mostly restates other messages."""
    return (
        segment.traits & (h.ASSISTANT | h.CALLS | h.FROM_TOOL | h.COMMITMENT | h.NEGATIVE | h.PRESUMED) == h.ASSISTANT
    )


def recall_for_new_text(state: State, inputs: Inputs) -> Decision:
    """Recalls what is worth more to the user's newest words than anything in the view, and more if there is room."""
    found = inputs.search(None)
    if found:
        bar = max((score for key, score in found.scores.items() if key in state.slots), default=0)
        scores, matching = found.scores, _best(found, bar * WORTH_SPARE_ROOM // 100)
        absent = (key for key in matching if key not in state.slots)
        wanted = [key for key in absent if scores[key] > bar or not is_prose(state.history.segment(key))]
        keys = _fitting(state, wanted, {key for key in wanted if scores[key] <= max(bar, WORTH_A_PRUNE)})
        if keys:
            yield ev.Recalled(
                cause="automatic", segments=keys, denominator=found, markers=_markers(state, inputs, keys)
            )


def recall(
    state: State,
    inputs: Inputs,
    wanted: int | ev.Piece,
    index: int | None,
    cause: Literal["request", "read"],
    locate: Callable[[ev.Numbers, int], int],
) -> Decision:
    """Recalls a message's segment, or what matches a query. What is too large comes back in parts.

    Where no part is asked for, `locate` chooses one. Its choice is recorded, and replays as the caller's.
    """
    event, best = looked_up(state, inputs, wanted, cause, lambda found: _best(found, 0))
    whole = _fitting(state, [key for key in best if key != state.newest])
    keys = whole if best and best[0] in whole else tuple(best[:1])
    event = event.model_copy(update={"segments": keys})
    if not keys:
        yield from [event] if event.query else []
    elif cause == "request" and keys == whole and index is None:
        yield event.model_copy(update={"markers": _markers(state, inputs, keys)})
    else:
        limit = part(state.policy.shares.part, state.room)
        index = locate(keys, limit) if index is None else index
        text, count = inputs.part(keys, index, limit)
        if not 0 <= index < count:
            raise NotFoundError(f"there are {count} parts, numbered from 0: there is no part {index}")
        span = (RECALL_START, text.of[0], text.of[-1])
        markers = inputs.markers([span, (RECALL_END, -1, -1)]) if cause == "request" else ()
        yield event.model_copy(update={"part": (index, count), "text": text, "markers": markers})


def looked_up(
    state: State,
    inputs: Inputs,
    wanted: int | ev.Piece,
    cause: Literal["request", "read"],
    rank: Callable[[ev.Denominator], list[int]],
) -> tuple[ev.Recalled, list[int]]:
    """The event of a caller's recall before any segment is chosen, and the segments to choose from, the best first."""
    if isinstance(wanted, ev.Piece):
        found = inputs.search(wanted) or ev.Denominator()
        best = rank(found)
        query = wanted.model_copy(update={"of": spans(state.originals(best))})
        event = ev.Recalled(cause=cause, segments=(), query=query, denominator=found)
    else:
        event, best = ev.Recalled(cause=cause, segments=()), [state.surviving(wanted)]
    if cause == "request":
        state.require_managed()
        best = [key for key in best if key not in state.slots or state.slots[key].kind > REPAIRED]
    return event, best


def _best(found: ev.Denominator, bar: int) -> list[int]:
    ranking = sorted(((score, key) for key, score in found.scores.items() if score > bar), reverse=True)
    return [key for _, key in ranking]


def _fitting(state: State, best: list[int], optional: Container[int] = ()) -> ev.Numbers:
    """The best that fit the share for recall, in the order of the conversation. The optional cause no prune."""
    room, keys = part(state.policy.shares.recall, state.room), set[int]()
    spare = state.policy.budget - state.tokens - MARKERS
    for key in filter(state.known, best):
        group = with_revisions(state, key) - keys
        size = sum(segment.tokens - segment.thinking for segment in map(state.history.segment, group))
        fits = size <= room and (key not in optional or size + MARKERS <= spare)
        if fits and len(keys) < state.policy.recall.segments:
            keys, room, spare = keys | group, room - size, spare - size - MARKERS
    return tuple(sorted(keys))


def with_revisions(state: State, key: int) -> set[int]:
    """A rule comes back only with whatever changed it and has left the view too."""
    group = {key}
    while state.known(later := state.revised.get(key, -1)) and (key := state.key(later)) not in state.slots:
        group.add(key)
    return group


def _markers(state: State, inputs: Inputs, keys: ev.Numbers) -> ev.Numbers:
    starts = [(RECALL_START, key, state.history.segment(key).last) for key in keys]
    return inputs.markers([*starts, (RECALL_END, -1, -1)])
