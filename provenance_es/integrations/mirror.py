"""Lines a framework's history up with a window's conversation, and says what has to change. It writes nothing.

A `place` is an index into the conversation, and a `number` names a message of the window.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from provenance_es.domain import history as h
from provenance_es.domain.events import Role
from provenance_es.errors import InputError
from provenance_es.evidence.intake import Entry
from provenance_es.evidence.v1 import wording
from provenance_es.integrations.codec import Codec
from provenance_es.jsontext import Message
from provenance_es.writer.aggregate import Aggregate

# What a framework keeps between runs: the whole conversation, its newest messages, or nothing.
Keeps = Literal["all", "tail", "nothing"]
_ROLES: dict[int, Role] = {h.SYSTEM: "system", h.USER: "user", h.ASSISTANT: "assistant", h.TOOL: "tool"}
# The digest of a note for one turn, which is no part of any history. No hash is -1.
_NOTE = -1


class Item(NamedTuple):
    """A message of the framework's history."""

    native: Any
    message: Message
    digest: int


class _Seen(NamedTuple):
    """A message of the window, with no digest if it was erased.

    One that is not the framework's `own` was appended straight to the window, and no history need hold it.
    One that `opens` a run came with no history, so a later history may start there.
    """

    digest: int | None
    role: Role
    own: bool
    opens: bool


class Plan(NamedTuple):
    """Withdraw the messages from `rewind` on, if it is not None, and append `entries`."""

    rewind: int | None
    entries: list[Entry]


class Mirror:
    """Caches digests, which never go stale: a number names one message for good. It is used inside `of`."""

    def __init__(self, codec: Codec[Any]) -> None:
        self._codec = codec
        self.numbers: list[int] = []
        self._seen: dict[int, _Seen] = {}

    @contextmanager
    def of(self, aggregate: Aggregate) -> Iterator[None]:
        """Catches up with the window, whoever wrote to it. The aggregate is not kept, so the ledger can evict it."""
        self._aggregate = aggregate
        try:
            fresh, place = self._back_to_current(aggregate.state.tip)
            self.numbers[place:] = fresh
            yield
        finally:
            del self._aggregate

    def _back_to_current(self, number: int) -> tuple[list[int], int]:
        """A message and those before it that are not in `numbers`, and the place where they branch off."""
        numbers, history, branch = self.numbers, self._aggregate.state.history, list[int]()
        while number >= 0:
            place = bisect_left(numbers, number)
            if numbers[place : place + 1] == [number]:
                return branch[::-1], place + 1
            branch.append(number)
            number = history[number].prev
        return branch[::-1], 0

    def stored(self, number: int) -> tuple[Message | None, Any]:
        """A message and its attachment. They are the window's own objects, so do not change them."""
        texts, row = self._aggregate.texts, self._aggregate.state.history[number]
        return texts.message(number), texts.get(row.piece + 1) if row.traits & h.ATTACHED else None

    def seen(self, number: int) -> _Seen:
        if number not in self._seen:
            message, attachment = self.stored(number)
            traits = self._aggregate.state.history[number].traits
            own = not traits & h.ONCE and (message is None or self._codec.owns(traits, attachment))
            role = next(role for trait, role in _ROLES.items() if traits & trait)
            notes = attachment if self._codec.wrote(attachment) else {}
            digest = None if message is None or "erased" in notes else self._codec.digest(message)
            digest = _NOTE if traits & h.ONCE else digest
            self._seen[number] = _Seen(digest, notes.get("erased", role), own, "opens" in notes)
        return self._seen[number]

    def _at(self, place: int) -> _Seen:
        return self.seen(self.numbers[place])

    def _role(self, item: Item) -> Role:
        return self._aggregate.texts.format.read(item.message).role

    def agree(self, items: Sequence[Item], place: int) -> tuple[list[int], int]:
        """Matches the items with the conversation from a place on. Gives their places, and where the two part."""
        last, size, start, known = len(items) - 1, len(self.numbers), place, self._seen.get
        # Most of a history is what it was at the last turn.
        for item, number in zip(items, self.numbers[start : start + len(items)], strict=False):
            if (cached := known(number)) is None or cached.digest != item.digest:
                break
            place += 1
        places = list(range(start, place))
        while place < size:
            seen, index = self._at(place), len(places)
            if index <= last and seen.digest == items[index].digest:
                places.append(place)
            elif seen.digest is None and index <= last:
                # An item may be the framework's copy of an erased message. But the last item is new input, unless
                # the erased message is the last too, as in a retry.
                followed = place + 1 < size
                if not (followed and self._at(place + 1).digest == items[index].digest):
                    if seen.role != self._role(items[index]) or (index == last and followed):
                        break
                    places.append(place)
            elif seen.own:
                break
            place += 1
        return places, place

    def lead(self, items: Sequence[Item]) -> int:
        """How many system messages open both, as they do when each run repeats them."""
        count, most = 0, min(len(items), len(self.numbers))
        while count < most and self._at(count)[:2] == (items[count].digest, "system"):
            count += 1
        return count

    def start(self, items: Sequence[Item], lead: int, keeps: Keeps) -> int:
        """The number of the message that a history follows, or -1 if it stands for the whole conversation."""
        size = len(self.numbers)
        if keeps == "all" or not size:
            return -1
        openings = (p for p in range(size - 1, lead - 1, -1) if keeps == "tail" or p == lead or self._at(p).opens)
        replies = {item.digest for item in items if self._role(item) == "assistant"}
        if not replies:
            # With no reply in it, it is new input, or input that got no reply the last time.
            place = next(openings, size) if keeps == "nothing" else lead
            again = keeps == "tail" or self.agree(items, place)[1] == size
            return self.before(place if again else size, lead)
        best, most, complete = lead, 0, False
        for place in openings:
            if complete and size - place > len(items):
                break
            places, end = self.agree(items, place)
            if len(places) > most:
                best, most, complete = place, len(places), end == size
        if keeps == "nothing" and not most and not any(self._at(place).digest in replies for place in range(size)):
            # Its replies came from elsewhere, so it is no edit of the conversation.
            best = size
        return self.before(best, lead)

    def before(self, place: int, lead: int) -> int:
        return self.numbers[place - 1] if place > lead else -1

    def plan(self, items: Sequence[Item], lead: int, after: int) -> tuple[Plan, int]:
        """Makes the conversation end with the items, after a message. Also gives the place where they will start."""
        if after >= len(self._aggregate.state.history):
            raise InputError(
                f"the framework's history goes on from message {after} of window {self._aggregate.id!r}, which this "
                "ledger does not hold: open the ledger that it was recorded in"
            )
        branch, place = self._back_to_current(after)
        place = max(place, lead)
        # Time travel can go to a branch that was withdrawn, whose older messages only the ledger still has.
        revived = [entry for entry in map(self._again, branch) if entry]
        plan = self._replace(items, *(([], place) if revived else self.agree(items, place)), opens=place > lead)
        return plan._replace(entries=revived + plan.entries), place + len(revived)

    def _again(self, number: int) -> Entry | None:
        message, attachment = self.stored(number)
        is_kept = message and self.seen(number).digest != _NOTE
        return Entry(message, pin=self._pinned(number), attachment=attachment) if is_kept else None

    def _pinned(self, number: int) -> bool:
        state = self._aggregate.state
        return state.key(number) in state.pins

    def _replace(self, items: Sequence[Item], places: list[int], end: int, opens: bool = False) -> Plan:
        """Withdraws the conversation from `end` on, and appends the items that have no place in it.

        Whatever is appended a second time keeps its pin, and stays erased if it was.
        """
        numbers, state, parting = self.numbers, self._aggregate.state, end
        if places and len(places) < len(items) and self._is_cut_off(items[len(places)], places[-1], end):
            end = places.pop()
        while places and end < len(numbers) and numbers[places[-1]] >= state.key(numbers[end]):
            end = places.pop()
        gone, news = numbers[end:], items[len(places) :]
        was = self._counterparts(gone, news) if gone else {}
        entries = []
        for index, item in enumerate(news):
            old, message = was.get(index), item.message
            if old is not None and (self.seen(old).digest is None or not state.known(old)):
                message = self._aggregate.texts.format.say("user", wording.tombstone(-1, -1))
                attachment: dict[str, Any] = {"framework": self._codec.name, "erased": self.seen(old).role}
            else:
                attachment = self._codec.attachment(item.native, message)
            if opens and not index and not places:
                attachment["opens"] = True
            entries.append(Entry(message, pin=old is not None and self._pinned(old), attachment=attachment or None))
        others = ((place, n) for place, n in enumerate(gone, end) if not self.seen(n).own and n not in was.values())
        staying = (self._again(n) for place, n in others if place < parting or self._pinned(n))
        return Plan(gone[0] if gone else None, [entry for entry in staying if entry] + entries)

    def _is_cut_off(self, item: Item, place: int, end: int) -> bool:
        """Whether an item is a result that can no longer join its calls, which must then be appended again."""
        state = self._aggregate.state
        segment = state.history.segment(self.numbers[place])
        closed = end < len(self.numbers) or state.open_segment is None or segment.first != state.newest
        return closed and bool(segment.traits & h.CALLS) and self._role(item) == "tool"

    def _counterparts(self, gone: Sequence[int], news: Sequence[Item]) -> dict[int, int]:
        """For each new item that is a withdrawn message over again, its index and that message's number."""
        matcher = SequenceMatcher(None, [self.seen(number).digest for number in gone], [item.digest for item in news])
        found = {}
        for verb, first, last, start, stop in matcher.get_opcodes():
            for number, index in zip(gone[first:last], range(start, stop), strict=False):
                seen, item = self.seen(number), news[index]
                erased = seen.digest is None and index < len(news) - 1 and seen.role == self._role(item)
                if verb == "equal" or erased or seen.digest == item.digest:
                    found[index] = number
        return found

    def news(self, items: Sequence[Item], starting: bool, pops: bool) -> Plan:
        """What is new in a history that another pruner may have cut. What it cut stays in the conversation.

        `starting` says that a run begins, so that the last item is the caller's. `pops` says that if the
        newest messages are missing, they were taken back.
        """
        size = len(self.numbers)
        tip = next((self._at(place) for place in reversed(range(size)) if self._at(place).own), None)
        if tip is None:
            return self._replace(items, *self.agree(items, 0))
        for index in reversed(range(len(items))):
            if items[index].digest == tip.digest:
                return self._replace(items[index + 1 :], [], size)
        roles, lead = [self._role(item) for item in items], self.lead(items)
        replies = {self._at(place).digest: place for place in range(size) if self._at(place).role == "assistant"}
        index = max((i for i, item in enumerate(items) if item.digest in replies), default=lead)
        anchored = index < len(items) and items[index].digest in replies
        places, end = self.agree(items[index:], replies[items[index].digest] if anchored else lead)
        rest = range(index + len(places), len(items))
        if end == size or (pops and len(rest) <= starting and (places or rest)):
            return self._replace(items[index:], places, end)
        return self._replace([items[i] for i in rest if roles[i] == "tool" or (starting and i == rest[-1])], [], size)
