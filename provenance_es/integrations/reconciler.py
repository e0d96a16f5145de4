"""Keeps a window in step with a framework's history. Every integration goes through this."""

import logging
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Generic, Literal, TypeVar, get_args

from provenance_es import aio
from provenance_es.aio import AsyncLedger
from provenance_es.calls.reply import Reply
from provenance_es.domain.calls import TOKENS, cell
from provenance_es.domain.events import Appended
from provenance_es.domain.history import ONCE
from provenance_es.domain.inputs import Decision
from provenance_es.domain.policy import Policy
from provenance_es.domain.state import ANNOTATION, EXCERPT, REPAIRED
from provenance_es.errors import InputError, ProvenanceError, RefusedError
from provenance_es.evidence import intake
from provenance_es.evidence.views import View
from provenance_es.formats import FORMATS
from provenance_es.formats.v2.marks import unmarked
from provenance_es.integrations.codec import Codec, N
from provenance_es.integrations.mirror import Item, Keeps, Mirror, Plan
from provenance_es.jsontext import Message, clone
from provenance_es.ledger import Ledger
from provenance_es.tools import DEFAULT, Result, Tools
from provenance_es.window import Window
from provenance_es.writer import calls, idempotency, turns
from provenance_es.writer import messages as stored
from provenance_es.writer.aggregate import Aggregate
from provenance_es.writer.tags import Tags

logger = logging.getLogger("provenance_es")
T = TypeVar("T")
Settings = Mapping[str, Any] | None
Mode = Literal["manage", "observe"]
_SERVER_HELD = ("previous_response_id", "previous_message_id", "conversation_id", "conversation")
_PAIRED = ("call", "result")
_MOST_CONVERSATIONS = 256
_MOST_RUNS = 64


@dataclass(frozen=True)
class History(Generic[N]):
    """A framework's messages, and what is known of where they start in the conversation.

    `after` is the message that they follow. Histories with one `run` start at the same place. A `note` is sent after
    them, for one turn only.
    """

    messages: Sequence[N]
    keeps: Keeps = "nothing"
    after: int | None = None
    run: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Call(Generic[N]):
    """One call of the model: the `messages` and the `system` prompt to send.

    The history's messages have these `numbers` in the window, and follow message `after`. `pruned` says that
    the window has pruned, now or before.
    """

    messages: list[N]
    system: Any
    numbers: list[int]
    after: int
    pruned: bool
    items: list[Item]
    turn: int
    conversation: "Conversation[N]"

    async def finish(self, following: Sequence[N]) -> None:
        """Records what followed by the end of a run. Most often that is only the reply, which is recorded already."""
        if not self.conversation.has_reply(self, following):
            await aio.run(self.conversation.reply, self, following)


def refuse_server_history(*settings: Mapping[str, Any] | None) -> None:
    for name, value in (pair for each in settings for pair in (each or {}).items()):
        if name.endswith(_SERVER_HELD) and value:
            raise history_refused(name)


def history_refused(cause: str) -> RefusedError:
    return RefusedError(
        f"with {cause} the provider keeps the history, so what the model reads can be neither controlled nor "
        "recorded: do without it"
    )


class Conversation(Generic[N]):
    """One window as a framework sees it. It holds only caches, so a restart loses nothing."""

    # The reason that a rewind records.
    reason = "the framework's history no longer has these messages as they were"

    def __init__(self, window: Window, codec: Codec[N]) -> None:
        self.window, self._codec, self._mirror = window, codec, Mirror(codec)
        self._lock = threading.RLock()
        self._runs: dict[str, int] = {}
        # The framework's objects that were made for the last view, by number or by content.
        self._made: dict[int | str, N] = {}
        # The digests of the history that was last recorded. The end of a run often brings the same again.
        self._recorded: list[int] = []

    def _read(self, look: Callable[[Aggregate], T]) -> T:
        def mirrored(aggregate: Aggregate) -> T:
            with self._mirror.of(aggregate):
                return look(aggregate)

        return self.window.writer.read(mirrored)

    def _items(self, messages: Iterable[N]) -> list[Item]:
        codec = self._codec
        return [Item(native, (message := codec.message(native)), codec.digest(message)) for native in messages]

    def _plan(self, items: list[Item], history: History[N]) -> tuple[Plan, int, int]:
        """The plan, how many items are the opening system messages, and the place where the others will start."""
        mirror = self._mirror
        lead = mirror.lead(items)
        after = self._runs.get(history.run or "") if history.after is None else history.after
        after = mirror.start(items[lead:], lead, history.keeps) if after is None else after
        plan, place = mirror.plan(items[lead:], lead, after)
        return plan, lead, place

    def _started(self, history: History[N], lead: int, place: int) -> int:
        """The message that a history follows, which the later histories of its run follow too."""
        after = self._mirror.before(place, lead)
        if history.run:
            self._runs[history.run] = after
            if len(self._runs) > _MOST_RUNS:
                del self._runs[next(iter(self._runs))]
        return after

    def _rewind(self, plan: Plan) -> None:
        if plan.rewind is not None:
            # An invalid message must not cost the conversation those that it was to replace.
            intake.prepare(self.window.writer.read(lambda aggregate: aggregate.texts.format), plan.entries)
            stored.rewind(self.window.writer, plan.rewind, self.reason, self._codec.name, None)

    def _carry_out(self, planner: Callable[[], Plan], answer: calls.Answer | None = None) -> None:
        """Plans inside the write, which spares a read, and plans again if another process came first."""
        plans = []

        def command(aggregate: Aggregate) -> Decision:
            with self._mirror.of(aggregate):
                plans.append(plan := planner())
            if plan.rewind is None:
                yield from intake.append(aggregate.reader, intake.prepare(aggregate.texts.format, plan.entries))
            yield from calls.record_answer(aggregate, answer)

        self.window.writer.write(idempotency.Call((Appended,), self._codec.name), command)
        if plans[-1].rewind is not None:
            self._rewind(plans[-1])
            self.window.append(plans[-1].entries, actor=self._codec.name)

    def take_turn(
        self,
        items: list[Item],
        history: History[N],
        given: Callable[[Plan], turns.TurnInput],
        actor: str | None,
        result: Callable[[Aggregate, int, list[int], int], T],
    ) -> T:
        """Records what changed, and takes a turn on the input that is `given` for the plan.

        `result` gets the turn, the numbers of the items, and the message that they follow.
        """
        mirror = self._mirror

        def taken(aggregate: Aggregate, turn: int) -> T:
            with mirror.of(aggregate):
                places = [*range(lead), *mirror.agree(items[lead:], place)[0]]
                numbers = [mirror.numbers[each] for each in places]
                return result(aggregate, turn, numbers, self._started(history, lead, place))

        with self._lock:
            plan, lead, place = self._read(lambda _: self._plan(items, history))
            self._recorded, turn_input = [], given(plan)
            self._rewind(plan)
            return turns.advance(self.window.writer, turn_input, actor, None, taken)

    def advance(self, history: History[N], system: Any, tools: list[Any], settings: Settings) -> Call[N]:
        """Records what changed in the history, and takes a turn."""
        items = self._items(history.messages)

        def given(plan: Plan) -> turns.TurnInput:
            return turns.turn_input(self.window.writer, plan.entries, system or "", tools, settings, history.note)

        def taken(aggregate: Aggregate, turn: int, numbers: list[int], after: int) -> Call[N]:
            view, frame = aggregate.view(turn), aggregate.turn(turn).frame
            framed = bool(frame.system or frame.instructions) and not view.system
            prompt = view.messages[0]["content"] if framed else view.system
            pairs = zip(numbers, items, strict=False)
            live = {n: item.native for n, item in pairs if self._mirror.seen(n).digest == item.digest}
            natives = self._natives(aggregate, view, int(framed), live)
            return Call(natives, prompt, numbers, after, bool(aggregate.state.pruned_at), items, turn, self)

        return self.take_turn(items, history, given, self._codec.name, taken)

    def failed(self, turn: int, error: BaseException | Reply, sent: str | None = None) -> bool:
        """Records that a turn's call failed, and says whether another turn would give a smaller view.

        The caller's own error matters more than a failure to record it.
        """

        def is_smaller(aggregate: Aggregate) -> bool:
            return aggregate.state.budget < cell(aggregate.state, turn, TOKENS) and not aggregate.state.observing

        try:
            outcome = self.window.failed(error, turn=turn, sent=sent, actor=self._codec.name).outcome
            return outcome == "too-long" and self.window.writer.read(is_smaller)
        except ProvenanceError as trouble:
            logger.warning("the failure of turn %d of window %r went unrecorded: %s", turn, self.window.id, trouble)
            return False

    def _natives(self, aggregate: Aggregate, view: View, start: int, live: dict[int, N]) -> list[N]:
        """A view in the framework's types: its own objects where it still has them, and else from the ledger."""
        codec, form, slots = self._codec, aggregate.texts.format, aggregate.turn(view.turn).slots
        earlier, made = self._made, dict[int | str, N]()

        def original(number: int) -> N:
            if number in live:
                return live[number]
            made[number] = earlier[number] if number in earlier else self._restore(number)
            return made[number]

        def paired(message: Message) -> tuple[str, ...]:
            return tuple(block.kind + block.call for block in form.read(message).blocks if block.kind in _PAIRED)

        def written(message: Message) -> N:
            """An excerpt or a repair is known by its calls, and keeps the metadata of its original."""
            if sources and (key := paired(message)) in sources:
                return codec.build(message, original(sources[key]))
            text = repr(message)
            made[text] = earlier[text] if text in earlier else codec.build(message, None)
            return made[text]

        changed = (n for slot in slots if slot.kind in (REPAIRED, EXCERPT) for n in slot.segment.numbers)
        sources = {key: n for n in changed if (message := aggregate.texts.message(n)) and (key := paired(message))}
        edited = {n for slot in slots if slot.bare for n in slot.segment.numbers}
        edited.update(slot.segment.last for slot, note in pairwise(slots) if note.kind == ANNOTATION)

        def only_unmarked(message: Message, n: int) -> bool:
            return n in live and unmarked(message) == unmarked(aggregate.texts.message(n))

        def native(message: Message, n: int | None) -> N:
            """The framework puts cache marks on its own objects, so a message that is built here loses its marks."""
            if n is not None and n not in edited and (n not in view.fitted or only_unmarked(message, n)):
                return original(n)
            message = unmarked(message) if live and message is not view.messages[-1] else message
            return written(message) if n is None else codec.build(message, original(n))

        natives = list(map(native, view.messages[start:], view.numbers[start:]))
        self._made = made
        return natives

    def _restore(self, number: int) -> N:
        return self._codec.restore(*map(clone, self._mirror.stored(number)))

    def record(self, history: History[N]) -> None:
        """Records what changed in the history, and takes no turn."""
        self._record(self._items(history.messages), history)

    def reply(
        self, call: Call[N], messages: Sequence[N], kept: Sequence[N] | None = None, report: Reply | None = None
    ) -> None:
        """Records what followed a call. Doing so again, with more messages or others, duplicates nothing.

        `report` is what the provider reported, and goes in the same commit. Give `kept` if the framework keeps
        other messages than it sent, and derives each request from them. When the run ends with `kept` and this
        reply, that is then not taken for an edit.
        """
        items = self._items(messages)
        with self._lock:
            self._record(
                call.items + items,
                History((), after=call.after),
                calls.answer_of(report, call.turn) if report else None,
            )
            if kept is not None:
                self._recorded = [item.digest for item in self._items(kept) + items]

    def has_reply(self, call: Call[N], messages: Sequence[N]) -> bool:
        """Whether `reply` would find nothing to record. It does not block."""
        return [item.digest for item in call.items + self._items(messages)] == self._recorded

    def _record(self, items: list[Item], history: History[N], answer: calls.Answer | None = None) -> None:
        digests = [item.digest for item in items]
        with self._lock:
            if answer or digests != self._recorded:
                self._carry_out(lambda: self._plan(items, history)[0], answer)
                self._recorded = digests

    def follow(self, messages: Sequence[N], *, starting: bool = False, pops: bool = True) -> None:
        """Records what is new in a history that another pruner manages."""
        items = self._items(messages)
        with self._lock:
            self._carry_out(lambda: self._mirror.news(items, starting, pops))

    def append(self, messages: Sequence[N], report: Reply | None = None, turn: int | None = None) -> None:
        """Records messages that are known to be new, with what the provider reported of the turn that they answer."""
        codec, items = self._codec, self._items(messages)
        entries = [intake.Entry(i.message, attachment=codec.attachment(i.native, i.message)) for i in items]
        self.window.append(replace(report, messages=entries) if report else entries, turn=turn, actor=codec.name)

    def observe(
        self, sent: Sequence[N], system: Any, tools: list[Any], settings: Settings, note: str | None = None
    ) -> int:
        """Records a request that another pruner made, once `follow` has seen the history. Returns its turn."""
        messages = [self._codec.message(native) for native in sent]
        messages += [FORMATS[self._codec.format].say("user", note)] if note else []
        return self.window.observe(
            messages, system=system or "", tools=tools, settings=settings, complete=True, actor=self._codec.name
        ).turn

    def messages(self) -> list[N]:
        """The whole conversation in the framework's types, less notes for one turn and what was erased."""

        def look(aggregate: Aggregate) -> list[N]:
            state = aggregate.state
            kept = (n for n in self._mirror.numbers if state.known(n) and not state.history.traits(n) & ONCE)
            return list(map(self._restore, kept))

        with self._lock:
            return self._read(look)


# Shared, since a server may make its agent anew for each request.
_OPEN: "weakref.WeakKeyDictionary[Ledger, OrderedDict[tuple[str, str, str], Conversation[Any]]]"
_OPEN = weakref.WeakKeyDictionary()
_OPEN_LOCK = threading.Lock()


class Reconciler(Generic[N]):
    """What an integration is set up with, and its conversations by window id."""

    def __init__(
        self, ledger: Ledger | AsyncLedger, policy: Policy, codec: Codec[N], mode: Mode, tools: Iterable[str] | None
    ) -> None:
        self._ledger = ledger.sync if isinstance(ledger, AsyncLedger) else ledger
        if not isinstance(self._ledger, Ledger) or not isinstance(policy, Policy):
            raise InputError(
                f"give a Ledger and then a Policy, not {type(ledger).__name__} and {type(policy).__name__}"
            )
        if mode not in get_args(Mode):
            raise InputError(f"mode must be 'manage' or 'observe', not {mode!r}")
        self._policy, self._codec, self.observing = policy, codec, mode == "observe"
        self.tools = Tools((() if self.observing else DEFAULT) if tools is None else tools)

    def conversation(self, window: str) -> Conversation[N]:
        key = window, self._codec.name, self._policy.hash
        with _OPEN_LOCK:
            known = _OPEN.setdefault(self._ledger, OrderedDict())
            if key in known:
                known.move_to_end(key)
                return known[key]
        opened = self._ledger.window(window, self._policy, self._codec.format, actor=self._codec.name)
        with _OPEN_LOCK:
            if len(known) >= _MOST_CONVERSATIONS:
                known.popitem(last=False)
            return known.setdefault(key, Conversation(opened, self._codec))

    def tag(self, window: str, tags: Tags | None) -> None:
        """Called for each run, since an erasure may have taken the tags of a conversation that goes on."""
        if tags:
            self._ledger.window(window, self._policy, self._codec.format, actor=self._codec.name, tags=tags)

    def call_tool(self, window: str, name: str, arguments: Any) -> Result:
        return self.tools.call(self.conversation(window).window, name, arguments)

    def messages(self, window: str) -> list[N]:
        # An unknown id must raise, and not open a window.
        self._ledger.window(window)
        return self.conversation(window).messages()
