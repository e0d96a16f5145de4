"""One window as the gateway sees it: how a request stands to it, its turn, and its reply."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from provenance_es.calls.reply import Reply
from provenance_es.domain import events as ev
from provenance_es.domain.calls import ANSWERED, FAILURES, cell
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import ADDED, Slot, State
from provenance_es.errors import InvalidMessageError, RefusedError
from provenance_es.evidence import intake
from provenance_es.formats import FORMATS
from provenance_es.gateway import clients
from provenance_es.gateway.asked import ACTOR, Asked, RequestCodec
from provenance_es.integrations.mirror import Item, Plan
from provenance_es.integrations.reconciler import Conversation, History
from provenance_es.jsontext import Message
from provenance_es.window import Window
from provenance_es.writer import calls, turns
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.idempotency import Call

T = TypeVar("T")
# The reasons that a rewind records.
RETRY = "the client asked again from an earlier point"
EDIT = "the client edited its history"
COMPACTION = "the client compacted or trimmed its history"


class OvertakenError(RefusedError):
    """Another worker wrote to the window after the request was matched with it."""


class Fit(NamedTuple):
    """How a request goes on from a window. The greater fit is the better, and `reason` is that of any rewind."""

    extends: bool
    # How many of the messages that open both are known to be the same, and how many may be, since some were erased.
    matched: int
    shared: int
    reason: str
    # The window's counts of turns and of messages, and its last message, when it was looked at.
    seen: tuple[int, int, int]


class _Line(NamedTuple):
    """A message that the client should hold. It has no digest if it was erased, and no number if a pruner wrote it."""

    digest: int | None
    role: ev.Role
    turn: int
    number: int | None


NEW = Fit(True, 0, 0, EDIT, (0, 0, -1))


class Thread(Conversation[Message]):
    """A window, with what the gateway has worked out about it. All of that is a cache, so a restart loses nothing."""

    def __init__(self, window: Window) -> None:
        super().__init__(window, RequestCodec(window.format))
        # The tags with which the window was last opened under the gateway's policy.
        self.opened_with: dict[str, str] | None = None
        self._asked: Asked | None = None
        self._seen = NEW.seen
        self._lines: dict[int, _Line] = {}

    @staticmethod
    def of(window: Window) -> "Thread":
        kept = window.writer.kept
        thread: Thread = kept.get(Thread) or kept.setdefault(Thread, Thread(window))
        return thread

    def fit(self, asked: Asked, observe: bool, named: bool, main: bool) -> Fit | None:
        """None if the request is of another conversation. The `main` window is the first under a name."""

        def look(aggregate: Aggregate) -> Fit | None:
            state = aggregate.state
            if state.format != asked.format or (state.turn and state.observing != observe):
                return None
            return self._fit(aggregate, asked, named, main) if len(state.history) else NEW

        return self._read(look)

    def _held(self, aggregate: Aggregate) -> list[_Line]:
        """What another pruner cut stays in the conversation, but its client goes on from what it sent last."""
        state, form = aggregate.state, aggregate.texts.format

        def line(number: int) -> _Line:
            digest, role, *_ = self._mirror.seen(number)
            return self._lines.setdefault(number, _Line(digest, role, state.history[number].turn, number))

        def shown(slot: Slot) -> Iterable[_Line]:
            if slot.kind != ADDED:
                return map(line, slot.segment.numbers)
            added = aggregate.texts.get(slot.piece) or ()
            return (_Line(self._codec.digest(each), form.read(each).role, 1, None) for each in added)

        if state.observing:
            lines = [each for slot in state.slots.values() for each in shown(slot)]
        else:
            lines = [self._lines.get(number) or line(number) for number in self._mirror.numbers]
        return lines[next((place for place, each in enumerate(lines) if each.role != "system"), 0) :]

    def _fit(self, aggregate: Aggregate, asked: Asked, named: bool, main: bool) -> Fit | None:
        state, lines, theirs = aggregate.state, self._held(aggregate), asked.digests
        system, tools = (piece and aggregate.texts.get(piece.n) for piece in (state.frame.system, state.frame.tools))
        same_system = (system or None) == (asked.parts.system or None)
        if tools and not asked.parts.tools and not same_system:
            return None
        ours = [line.digest for line in lines]
        pairs = enumerate(zip(ours, theirs, strict=False))
        shared = next((place for place, (a, b) in pairs if a != b and a is not None), min(len(ours), len(theirs)))
        matched = shared - ours[:shared].count(None)
        if shared and not (matched or named or asked.answered == len(ours)):
            return None

        # Openings and worked examples recur in many conversations. What came after the first turn is this one's own.
        is_own = shared > 0 and lines[shared - 1].turn > 0
        # The window's last request, followed by a reply as the client keeps it, or sent again after a failure.
        asking = next((n for n in range(len(lines), 0, -1) if lines[n - 1].role != "assistant"), 0)
        failed = asking == len(lines) and (not state.turn or cell(state, state.turn - 1, ANSWERED) != 0)
        goes_on = shared >= asking and (asked.is_reply(asking) or failed)
        # A history that was trimmed, or changed further back, still holds the newest reply.
        known, answered = set(ours), asked.answered
        has_tail = answered > shared and theirs[answered - 1] in ours[-1:]
        is_trimmed = has_tail and (named or known.issuperset(theirs[:answered]))
        # One that was compacted has a summary, and may keep the user's own messages before it.
        summary = asked.summary_at(shared, known) if shared < len(ours) else None
        is_summarised, kept = summary is not None, set(theirs[: summary or 0])
        keeps_own = bool(kept) and kept <= known and any(line.turn > 0 and line.digest in kept for line in lines)
        same_frame = same_system and (tools or None) == (asked.parts.tools or None)
        is_named = named and same_frame and (shared > 0 or (main and bool(system or tools)))
        if not (is_own or goes_on or is_trimmed or is_named or keeps_own or (main and is_summarised)):
            return None
        is_cut = is_summarised or (has_tail and shared < asking and (answered < len(ours) or state.observing))
        reason = RETRY if shared == len(theirs) else COMPACTION if is_cut else EDIT
        seen = state.turn, len(state.history), state.tip
        return Fit(
            shared == len(ours) and (is_own or goes_on) and (named or matched > 0), matched, shared, reason, seen
        )

    def turn(self, asked: Asked, fit: Fit) -> tuple[int, list[Message], Any]:
        """Takes a turn, and gives its number with the messages and the system prompt to send."""
        with self._lock:
            parts, self.reason, self._seen, self._asked = asked.parts, fit.reason, fit.seen, asked
            try:
                call = self.advance(History(parts.messages, "all"), parts.system, parts.tools or [], parts.settings)
            finally:
                self._asked = None
        return call.turn, call.messages, call.system

    def _items(self, messages: Iterable[Message]) -> list[Item]:
        """The request was read before its window was known."""
        asked = self._asked
        return asked.items if asked and messages is asked.parts.messages else super()._items(messages)

    def take_turn(
        self,
        items: list[Item],
        history: History[Message],
        given: Callable[[Plan], turns.TurnInput],
        actor: str | None,
        result: Callable[[Aggregate, int, list[int], int], T],
    ) -> T:
        def checked(plan: Plan) -> turns.TurnInput:
            return given(self._labelled(plan))._replace(check=self._require_as_seen)

        return super().take_turn(items, history, checked, actor, result)

    def _require_as_seen(self, state: State) -> None:
        """Runs inside a commit, so that this request's messages are never mixed with those of another worker's."""
        if (state.turn, len(state.history), state.tip) != self._seen:
            raise OvertakenError("another request changed this conversation first")

    def _rewind(self, plan: Plan) -> None:
        if (to := plan.rewind) is None:
            return
        # An invalid message must not cost the conversation those that it was to replace.
        intake.prepare(FORMATS[self._codec.format], plan.entries)

        def command(aggregate: Aggregate) -> Decision:
            self._require_as_seen(aggregate.state)
            yield from aggregate.decide(ev.Rewound(to=to, reason=aggregate.reason(self.reason)))

        tip = self.window.writer.write_and_read(Call((ev.Rewound,), ACTOR), command, lambda held, _: held.state.tip)
        self._seen = *self._seen[:2], tip

    def _labelled(self, plan: Plan) -> Plan:
        read = FORMATS[self._codec.format].read
        own = {place for place, entry in enumerate(plan.entries) if clients.is_own_text(read(entry.message))}
        if not own:
            return plan
        label: ev.Label = "program" if self.window.policy.version > 1 else "fact"
        return plan._replace(entries=[replace(e, label=label) if n in own else e for n, e in enumerate(plan.entries)])

    def watch(self, asked: Asked, fit: Fit) -> int:
        """Records a request as another pruner's, and gives its turn."""
        parts, mirror = asked.parts, self._mirror

        def news(aggregate: Aggregate) -> Plan:
            if fit.reason == COMPACTION:
                return mirror.news(asked.items, asked.last.role == "user" and not clients.is_summary(asked.last), False)
            state, lines = aggregate.state, self._held(aggregate)
            parting = next((line.number for line in lines[fit.shared :] if line.number is not None), None)
            start = None if parting is None else state.key(parting)
            # A segment is withdrawn as one, so those of its messages that the request shares come again.
            kept = (line.number for line in lines[: fit.shared] if line.number is not None)
            again = 0 if start is None else sum(number >= start for number in kept)
            rest = asked.items[asked.lead + fit.shared - again if lines else 0 :]
            return Plan(start, [intake.Entry(item.message) for item in rest])

        def as_stored(aggregate: Aggregate) -> list[Message]:
            """A reply that the client keeps with other fields, or a moved cache mark, is no text of the pruner's."""
            copies: dict[int | None, list[int]] = {}
            for number in mirror.numbers:
                copies.setdefault(mirror.seen(number).digest, []).append(number)
            found = [(copies.get(item.digest) or [-1]).pop() for item in reversed(asked.items)][::-1]
            stored = (aggregate.texts.message(number) if number >= 0 else None for number in found)
            return [message or item.message for message, item in zip(stored, asked.items, strict=True)]

        with self._lock:
            plan, self.reason, self._seen = self._labelled(self._read(news)), fit.reason, fit.seen
            self._rewind(plan)
            self.window.append(plan.entries, actor=ACTOR)
            return self.observe(self._read(as_stored), parts.system, parts.tools or [], parts.settings)

    def answered(self, turn: int, reply: Reply, sent: str | None) -> list[int]:
        """Records a call, and gives the digests of the reply's messages.

        A reply that was cut off, has several choices, or was overtaken by a later turn is kept beside its call, and
        does not join the conversation.
        """
        form, prepared = FORMATS[self._codec.format], list[intake.Prepared]()
        if reply.ending not in ("cut-off", *FAILURES):
            with suppress(InvalidMessageError):
                prepared = intake.prepare(form, reply.messages)

        def command(aggregate: Aggregate) -> Decision:
            state = aggregate.state
            joins = prepared and state.turn == turn + 1 and state.history[len(state.history) - 1].turn <= turn
            yield from intake.append(aggregate.reader, prepared if joins else [])
            report = reply if joins else replace(reply, unfinished=[*reply.unfinished, *reply.messages])
            yield from calls.record_answer(aggregate, calls.answer_of(report, turn, sent))

        self.window.writer.write(Call((ev.Appended, ev.Answered), ACTOR), command)
        return [self._codec.digest(each.message) for each in prepared]
