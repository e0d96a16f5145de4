"""Losses: the protected text that one view held, or that came after it, and that the next view lacks.

This one comparison finds every loss, whichever way the text left, and under every policy version. It needs no text.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from provenance_es.domain import history as h
from provenance_es.domain import state as st
from provenance_es.domain.changes import REASONS
from provenance_es.domain.events import Loss, LossKind, Numbers, Pairs, Way
from provenance_es.domain.state import POLICY_TEXT, Slot, State

# Stands for the system prompt, in place of a message's number or a slot's key.
PROMPT = POLICY_TEXT
# Is given some messages that seem lost, each with its kind, and the keys of the slots that might hold their words.
# Answers with each message whose words do stand in one of those, and that slot's key.
Look = Callable[[Sequence[tuple[int, LossKind]], Numbers], Pairs]
# The kinds that the user's words fall into.
WORDS: tuple[LossKind, ...] = ("rule", "task", "statement", "request", "acknowledgement")
_WAYS: dict[str, Way] = {"summary": "summary", "proposal": "proposal"}
_COPIES = (st.COPY, st.RENAMED)
# An excerpt of version 1 serves the user's words first, and spends this many tokens beside them.
_BESIDE_WORDS = 24


class Comparison(NamedTuple):
    """`lingering` pairs each message that the view holds only in another form with the slot that holds it."""

    losses: tuple[Loss, ...]
    lingering: Pairs


def kind_as_read(traits: int, rank: int) -> LossKind | None:
    """What protects a message for what it says."""
    if traits & h.PRESUMED:
        if traits & h.CUED:
            return "rule"
        if rank == h.TASK:
            return "task"
        return "statement" if rank >= h.PASTED else "request" if rank > h.ACKNOWLEDGEMENT else "acknowledgement"
    if traits & h.COMMITMENT:
        return "commitment"
    return "working-state" if traits & h.STANDING else "failure" if traits & h.NEGATIVE else None


def kind_of(state: State, number: int) -> LossKind | None:
    """What protects a message now, if anything does. A label hides no loss that is ours."""
    row = state.history[number]
    if row.traits & h.ERASED:
        return None
    if state.history.traits(row.first) & h.PINNED or row.traits & h.PINNED:
        return "pin"
    replaced = state.known(state.replaced.get(number, -1))
    if row.traits & (h.SYSTEM | h.ONCE) == h.SYSTEM:
        return "reworded-prompt" if replaced else "system-prompt"
    kind = state.demoted[number][0] if number in state.demoted else kind_as_read(row.traits, row.rank)
    if kind not in ("rule", "task") and _was_cited(state, row):
        return "cited"
    if state.observing and state.labels.get(number) == "program":
        return None
    if kind in ("working-state", "failure") and number not in state.demoted:
        return "working-state" if row.traits & h.STANDING and not replaced else _failure(state, row)
    return kind


def _failure(state: State, row: h.Segment) -> LossKind | None:
    return "failure" if state.unresolved(row) else None


def _was_cited(state: State, row: h.Segment) -> bool:
    """A summary cites what it replaces, and that is no loss of something cited."""
    if row.first not in state.cited:
        return False
    left = state.left[2 * row.last]
    return next((row.first in removal.cited for removal in state.removals if removal.version == left), True)


def _whole(slots: Iterable[Slot]) -> set[int]:
    return {n for slot in slots if slot.kind <= st.REPAIRED for n in range(slot.segment[0], slot.segment[1] + 1)}


def _expected(state: State) -> set[int]:
    """The messages that the last view held, and those that came after it."""
    last = _whole(state.last_turn.slots if state.last_turn else ())
    return last.union(range(state.viewed, len(state.history)), (number for number, _ in state.lingering))


def _only_grew(state: State, slots: tuple[Slot, ...]) -> bool:
    last = state.last_turn
    if last is None or last.frame != state.frame or slots[: len(last.slots)] != last.slots:
        return False
    new = (s.segment for s in slots[len(last.slots) :] if s.kind <= st.REPAIRED and s.key >= state.viewed)
    return sum([segment.last - segment.first + 1 for segment in new]) == len(state.history) - state.viewed


def compare(state: State, slots: tuple[Slot, ...], look: Look) -> Comparison:
    """What is lost if `slots` are the next view."""
    if _only_grew(state, slots):
        return Comparison((), state.lingering)
    whole = _whole(slots)
    kinds = ((number, kind_of(state, number)) for number in sorted(_expected(state) - whole))
    missing = {number: kind for number, kind in kinds if kind and _was_in_play(state, number, kind)}
    if _prompt_changed(state):
        missing[PROMPT] = "system-prompt"
    holders = _holders(state, slots, whole, missing) if missing else {}
    if doubtful := [pair for pair in missing.items() if pair[0] not in holders and _may_live_on(state, pair[0])]:
        holders.update(look(doubtful, _places(state, slots)))
    lost = {number: kind for number, kind in missing.items() if number not in holders}
    lost.pop(_edited_request(state, lost, holders.values()), None)
    # A message of the same kind takes over: its own loss will be counted.
    lingering = (
        (number, key)
        for number, key in sorted(holders.items())
        if number != PROMPT and not (key in whole and kind_of(state, key) == missing[number])
    )
    return Comparison(_grouped(state, lost, whole) + _amended(state), tuple(lingering))


def _was_in_play(state: State, number: int, kind: LossKind) -> bool:
    """An answer or a step that was withdrawn before any view held it is a retry."""
    withdrawn_unseen = number >= state.viewed and state.history.traits(number) & h.RETRACTED
    return not (withdrawn_unseen and kind in ("commitment", "failure", "working-state"))


def _prompt_changed(state: State) -> bool:
    old = state.last_turn.frame.system if state.last_turn else None
    return old is not None and old != state.frame.system and old.n not in state.destroyed


def _holders(state: State, slots: Sequence[Slot], whole: set[int], missing: Mapping[int, LossKind]) -> dict[int, int]:
    """Where the numbers alone show that a message lives on: in an equal one, a copy, a quote or an excerpt."""
    history, quoted = state.history, {number: key for key, numbers in state.quoting for number in numbers}
    copies = {history[n].same: slot.key for slot in slots if slot.kind in _COPIES for n in slot.segment.numbers}
    copies |= {history[n].same: n for n in sorted(whole) if state.known(n)}
    cut = {history[n].same: slot for slot in slots if slot.kind == st.EXCERPT for n in slot.segment.numbers}
    found = {}
    for number, kind in missing.items():
        same = history[number].same if number != PROMPT else PROMPT
        if same in copies or number in quoted:
            found[number] = copies[same] if same in copies else quoted[number]
        elif same in cut and (kind == "failure" or (kind in WORDS and _spares_words(cut[same]))):
            found[number] = cut[same].key
    return found


def _spares_words(excerpt: Slot) -> bool:
    """Only version 1 has no `brief`. Later ones look at the text."""
    return not excerpt.segment.brief and excerpt.tokens >= excerpt.segment.words + _BESIDE_WORDS


def _may_live_on(state: State, number: int) -> bool:
    """The text is not searched for what a plain prune removed."""
    if number == PROMPT or state.key(number) in state.slots or number in dict(state.lingering):
        return True
    return _way(state, number) in ("rewind", "summary") or bool(state.history.traits(number) & h.SYSTEM)


def _places(state: State, slots: Iterable[Slot]) -> Numbers:
    """The slots that are new, shortened or summaries, or that held something before; and the system prompt."""
    held = {key for _, key in state.lingering}
    shortened = (st.EXCERPT, st.OPENING, st.SUMMARY)
    found = (
        s.key for s in slots if s.key > st.NOTES and (s.key >= state.viewed or s.key in held or s.kind in shortened)
    )
    return (*found, *[PROMPT] * bool(state.frame.system))


def _edited_request(state: State, lost: Mapping[int, LossKind], holders: Collection[int]) -> int:
    """The one-off request that an edit replaced: no other words were withdrawn, and new ones stand in its place.

    It is -1 if there is none.
    """
    history = state.history
    withdrawn = [n for n, kind in lost.items() if kind in WORDS and history.traits(n) & h.RETRACTED]
    if len(withdrawn) != 1 or lost[withdrawn[0]] not in ("request", "acknowledgement"):
        return -1
    fork, distance = withdrawn[0], 0
    while fork >= 0 and history.traits(fork) & h.RETRACTED:
        fork, distance = history[fork].prev, distance + 1
    since = [n for n in range(withdrawn[0] + 1, len(history)) if not history.traits(n) & h.RETRACTED]
    successor = since[distance - 1] if len(since) >= distance else None
    is_new = successor is not None and successor not in holders and history.traits(successor) & h.PRESUMED
    return withdrawn[0] if is_new else -1


def _way(state: State, number: int) -> Way:
    row = state.history[number]
    if row.traits & h.RETRACTED:
        return "rewind"
    if state.observing:
        return "other-pruner"
    if number in state.demoted:
        return "label"
    if row.traits & h.SYSTEM and state.known(state.replaced.get(number, -1)):
        return "new-prompt"
    if state.history.traits(row.first) & (h.PINNED | h.SYSTEM):
        return "release"
    return _WAYS.get(REASONS[state.left[2 * number + 1]], "prune")


def prompt_key(state: State) -> int:
    """What an escalation calls the last view's system prompt. Each prompt has its own, so an approval serves once."""
    assert state.last_turn and state.last_turn.frame.system
    return state.last_turn.frame.system.key


def _grouped(state: State, lost: Mapping[int, LossKind], whole: set[int]) -> tuple[Loss, ...]:
    """A system prompt that left is reworded if another came in the same turn."""
    groups: dict[tuple[LossKind, Way, bool], list[int]] = {}
    new = (state.history.traits(n) for n in whole if n >= state.viewed)
    new_prompt = bool(lost) and (
        any(traits & (h.SYSTEM | h.ONCE) == h.SYSTEM for traits in new)
        or bool(state.frame.system and state.last_turn and state.frame.system != state.last_turn.frame.system)
    )
    for number, kind in lost.items():
        way = "new-prompt" if number == PROMPT else _way(state, number)
        if kind == "system-prompt" and new_prompt and way in ("new-prompt", "rewind", "other-pruner"):
            kind = "reworded-prompt"
        approved = (prompt_key(state) if number == PROMPT else state.key(number)) in state.approved
        asked = approved or number in state.asked or (way == "label" and state.demoted[number][1])
        groups.setdefault((kind, way, asked), []).append(number)
    return tuple(
        Loss(kind=kind, way=way, messages=tuple(n for n in numbers if n != PROMPT), prompt=PROMPT in numbers, asked=by)
        for (kind, way, by), numbers in groups.items()
    )


def _amended(state: State) -> tuple[Loss, ...]:
    old, new = state.last_turn.frame.instructions if state.last_turn else "", state.frame.instructions
    if old in new:
        return ()
    return (Loss(kind="reworded-prompt" if new else "system-prompt", way="amendment", prompt=True, asked=True),)


def erased(state: State, numbers: Iterable[int], with_prompt: bool) -> tuple[Loss, ...]:
    """What an erasure takes out of the view. It is counted at once, since no turn need follow."""
    messages = tuple(number for number in sorted(_expected(state).intersection(numbers)) if kind_of(state, number))
    prompt = with_prompt and state.frame.system is not None
    loss = Loss(kind="erased", way="erasure", messages=messages, prompt=prompt, asked=True)
    return (loss,) if messages or prompt else ()
