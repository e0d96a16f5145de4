"""Assembles a turn's view from its slots. Nothing is decided here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from provenance_es.domain.state import ANNOTATION, Slot, Turn
from provenance_es.evidence.readers import READERS
from provenance_es.evidence.texts import Texts
from provenance_es.evidence.v1 import wording
from provenance_es.evidence.v1.reader import Shown
from provenance_es.formats import BY_VERSION, FORMATS
from provenance_es.formats.base import Format
from provenance_es.formats.memo import Copier, Memo
from provenance_es.formats.order import alternating, without_repeats
from provenance_es.jsontext import Message, clone


@dataclass(frozen=True)
class View:
    """What to hand to the model. It is the caller's own copy.

    `numbers` gives each message's number in the window, or None for markers, receipts, excerpts, repairs, and
    messages that were merged or split to keep the order of roles. A numbered result may end in a note of ours.
    """

    messages: list[Message]
    system: Any
    tools: Any
    tokens: int
    turn: int
    policy_hash: str
    format: str
    numbers: list[int | None] = field(repr=False)
    # The numbered messages that lost a cache mark, or a block that the provider would refuse in this view.
    fitted: frozenset[int] = field(default=frozenset(), repr=False)

    def request(self) -> dict[str, Any]:
        """The view as keyword arguments for the provider's SDK."""
        form = FORMATS[self.format]
        return {form.messages_key: self.messages, **form.frame(self.system, self.tools)}


class Views:
    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._version = 0
        self._slots: tuple[Slot, ...] = ()
        self._shown: dict[bytes, list[Shown]] = {}
        self._messages: list[Message] = []
        self._numbers: list[int | None] = []
        self._memo, self._copier = Memo(), Copier()
        self._needs_fit = False

    def _assemble(self, slots: tuple[Slot, ...], version: int) -> None:
        """Most views are the one before with a few slots more, and only those are looked at."""
        known, done = self._shown, len(self._slots)
        if version != self._version:
            known, done, self._version = {}, 0, version
        elif slots[:done] != self._slots:
            done = 0
        added = [(slot, known.get(slot.identity) or self.slot(slot, version)) for slot in slots[done:]]
        needs_fit = BY_VERSION[version][self._texts.state.format].needs_fit
        self._needs_fit = (self._needs_fit and done > 0) or any(needs_fit(m) for _, shown in added for m, _ in shown)
        if not done:
            self._shown, self._messages, self._numbers = {}, [], []
        self._slots = slots
        for slot, shown in added:
            self._shown[slot.identity] = shown
            if slot.kind == ANNOTATION and self._annotate(shown, version):
                continue
            for message, number in shown:
                self._messages.append(message)
                self._numbers.append(number)

    def _annotate(self, note: list[Shown], version: int) -> bool:
        """Adds a note to the end of the last message, if that has a result with text. Else it stands by itself."""
        form = BY_VERSION[version][self._texts.state.format]
        message = clone(self._messages[-1]) if self._messages else None
        blocks = form.read(message).blocks if message else []
        texts = [block for block in blocks if block.kind == "text" and block.trust == "tool" and block.holder]
        if message and texts:
            form.rewrite(texts[-1], f"{texts[-1].text}\n\n{form.read(note[-1][0]).text()}")
            self._messages[-1] = message
        return bool(texts)

    def view(self, turn: Turn) -> View:
        texts, form, frame = self._texts, self._texts.format, turn.frame
        self._assemble(turn.slots, turn.version)
        system = frame.system and (clone(texts.get(frame.system.n)) or wording.tombstone(-1, -1))
        tools = clone(texts.get(frame.tools.n)) if frame.tools else None
        messages, numbers, fitted = self._copies(turn, [system, tools])
        system = form.system_prompt(system, frame.instructions)
        if system and form.system_key is None:
            messages.insert(0, {"role": "system", "content": system})
            numbers.insert(0, None)
        if order := self._order(turn):
            ordered = order(form, zip(messages, numbers, strict=True))
            messages, numbers = [message for message, _ in ordered], [number for _, number in ordered]
        return View(
            messages=messages,
            system=system if form.system_key else None,
            tools=tools,
            tokens=turn.tokens,
            turn=turn.number,
            policy_hash=turn.policy,
            format=form.name,
            numbers=numbers,
            fitted=fitted,
        )

    def _copies(self, turn: Turn, frame: list[Any]) -> tuple[list[Message], list[int | None], frozenset[int]]:
        """The caller's own messages, their numbers, and the numbers of those that were changed to fit."""
        state = self._texts.state
        form = BY_VERSION[turn.version][state.format]
        # A turn with no policy is one slot by itself, as the report shows it.
        if state.observing or not turn.policy or not (self._needs_fit or turn.met):
            return self._handed_back(form, self._messages), self._numbers.copy(), frozenset()
        shown = form.fit(list(zip(self._messages, self._numbers, strict=True)), frame, turn.met, self._memo)
        same = set(map(id, self._messages))
        fitted = frozenset(number for message, number in shown if number is not None and id(message) not in same)
        return self._handed_back(form, [message for message, _ in shown]), [number for _, number in shown], fitted

    def _handed_back(self, form: Format, messages: list[Message]) -> list[Message]:
        return self._copier.copies(self._memo.each(form.hand_back, messages))

    def _order(self, turn: Turn) -> Callable[[Format, Iterable[Shown]], list[Shown]] | None:
        """Another pruner's request is shown as it was sent."""
        state = self._texts.state
        policy = next((each for each in reversed(state.lineage) if each.hash == turn.policy), None)
        if state.observing or policy is None:
            return None
        return alternating if policy.alternate else without_repeats if self._texts.format.never_twice else None

    def slot(self, slot: Slot, version: int) -> list[Shown]:
        """A past turn is shown as the version of its own time showed it."""
        return READERS[version].shown(self._texts, BY_VERSION[version][self._texts.state.format], slot)
