"""Plays a session through a window, from wherever an earlier run left it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from provenance_es.calls.reply import Reply, found
from provenance_es.domain import events as ev
from provenance_es.errors import ErasedError, RefusedError
from provenance_es.evidence.intake import Entry
from provenance_es.formats import FORMATS
from provenance_es.importers.claims import reported
from provenance_es.importers.session import Position, Said, Session, Stop
from provenance_es.importers.transcript import Conversation
from provenance_es.window import Window
from provenance_es.writer.logged import observe_logged
from provenance_es.writer.messages import rewind
from provenance_es.writer.turns import turn_input

Step = Callable[[int, int], None]


@dataclass
class _Past:
    """What a window holds: its conversation, and for each turn the conversation's length and newest message."""

    held: list[int] = field(default_factory=list)
    turns: list[tuple[int, int]] = field(default_factory=list)
    before: dict[int, int] = field(default_factory=dict)
    rewinds: int = 0

    def up_to(self, number: int) -> list[int]:
        numbers = []
        while number >= 0:
            numbers.append(number)
            number = self.before[number]
        return numbers[::-1]


def _past(window: Window) -> _Past:
    past = _Past()
    for record in window.records():
        event, held = record.event, past.held
        if isinstance(event, ev.Appended):
            past.before[event.number] = held[-1] if held else -1
            held.append(event.number)
        elif isinstance(event, ev.Rewound):
            past.held, past.rewinds = [number for number in held if number < event.to], past.rewinds + 1
        elif isinstance(event, ev.TurnTaken | ev.Observed):
            past.turns.append((len(held), held[-1] if held else -1))
    return past


def _diverges(window: Window, place: str) -> RefusedError:
    return RefusedError(
        f"{place} of the file is not the one that window {window.id!r} holds, so nothing was stored: "
        "give another --window for another conversation"
    )


def _require_mode(window: Window, observe: bool) -> None:
    status = window.status()
    if status.observing and not observe:
        raise RefusedError(f"window {window.id!r} observes another pruner: give --observe, or another --window")
    if observe and status.turns and not status.observing:
        raise RefusedError(
            f"window {window.id!r} manages its own view, so it cannot observe: leave out --observe, or give "
            "another --window"
        )


class Player:
    """Each write has an idempotency key made of its place in the log, so two runs at once store it only once."""

    def __init__(self, window: Window, observe: bool, actor: str | None, source: str | None = None) -> None:
        _require_mode(window, observe)
        self.window, self.observe, self.actor, self.source = window, observe, actor, source
        self.program: ev.Label = "program" if window.policy.version > 1 else "fact"
        self.past = _past(window)
        # The length of the conversation at the last turn, whose reply comes next.
        self._asked = self.past.turns[-1][0] if self.past.turns else -1
        # The window's conversation. None stands for a message that the file does not hold in that form.
        self.held: list[Said | None] = []

    def play(self, session: Session, final_turn: bool, step: Step) -> None:
        self._require_same_start(session.said[0])
        stops, total = session.script(self.observe, final_turn), session.at.depth
        for stop in self._rest_of_a_list(stops) if session.plain else self._rest_of_a_log(stops):
            try:
                self._go_to(stop, session.plain)
            except RefusedError as error:
                error.args = (f"stopped after {stop.at.depth} of {total} messages: {error}. Then run this again",)
                raise
            if stop.kind != "end":
                step(min(stop.at.depth, total), total)

    def _require_same_start(self, first: Said) -> None:
        """Two runs of one task open with the same words, so the times that their logs claim tell them apart."""
        attached = self.window.attachment(0) if self.past.before else None
        then, now = found(attached, "source.time"), first.claims.get("time")
        if then and now and then != now:
            raise _diverges(self.window, first.place)

    def _shared(self, numbers: Sequence[int], path: Sequence[Said]) -> int:
        """How many messages at the start are the same. One that was erased counts as the same."""
        for place, (number, said) in enumerate(zip(numbers, path, strict=False)):
            try:
                if self.window.message(number) != said.message:
                    return place
            except ErasedError:
                continue
        return min(len(numbers), len(path))

    def _require_same(self, numbers: Sequence[int], path: Sequence[Said]) -> None:
        if (shared := self._shared(numbers, path)) < min(len(numbers), len(path)):
            raise _diverges(self.window, path[shared].place)

    def _rest_of_a_list(self, stops: list[Stop]) -> list[Stop]:
        """The stops that are left to play in a bare list of messages, which can only have grown at its end."""
        held, path = self.past.held, stops[-1].at.path()
        self._require_same(held, path)
        self.held = list(path[: len(held)])
        turned = bool(held and self.past.turns) and self.past.turns[-1][1] >= held[-1]
        return [stop for stop in stops if stop.at.depth >= len(held) + turned]

    def _rest_of_a_log(self, stops: list[Stop]) -> list[Stop]:
        """The stops after the last turn that was taken. Only what came after that turn may have changed."""
        past, turns = self.past, [place for place, stop in enumerate(stops) if stop.kind != "end"]
        taken = 0
        # A turn that the log lacks was asked for with --final-turn.
        for length, newest in past.turns:
            if taken < len(turns) and stops[turns[taken]].at.depth == length:
                taken, last = taken + 1, newest
        if taken:
            self._require_same(past.up_to(last), stops[turns[taken - 1]].at.path())
        ahead = stops[turns[taken - 1] + 1 :] if taken else stops
        reach = next((place for place, stop in enumerate(ahead) if stop.kind != "end"), len(ahead) - 1)
        paths = [stop.at.path() for stop in ahead[: reach + 1]]
        shared = [self._shared(past.held, path) for path in paths]
        best = shared.index(max(shared))
        if shared[best] < len(past.held):
            settled = past.turns[-1][0] if past.turns else 1
            if taken == len(turns) and taken and (shared[best] < settled or shared[best] == len(paths[best])):
                return []
            if shared[best] < min(settled, len(past.held)):
                self._require_same(past.held, paths[best])
                raise _diverges(self.window, "the last reply")
        self.held = [*paths[best][: shared[best]], *[None] * (len(past.held) - shared[best])]
        return ahead[best:]

    def _news(self, at: Position) -> list[Said]:
        """Rewinds the window to where it parts from the conversation at `at`, and gives the messages to append."""
        held, said = self.held, at.tip
        while said and not (said.depth <= len(held) and held[said.depth - 1] is said):
            said = said.parent
        keep = said.depth if said else 0
        if keep < len(held):
            reason = "the log goes on from an earlier message" if held[keep] else "the log's last message has grown"
            key = f"ingest rewind {self.past.rewinds}"
            rewind(self.window.writer, self.window.conversation()[keep], reason, self.actor, key)
            self.past.rewinds += 1
        held[keep:] = news = at.path(keep)
        return news

    def _go_to(self, stop: Stop, plain: bool) -> None:
        window, at, actor = self.window, stop.at, self.actor
        news = self._news(at)
        entries: list[Entry | Reply] = [self._entry(said) for said in news]
        if news and news[0].reply and news[0].claims and news[0].depth == self._asked + 1:
            entries.append(reported(news[0].claims, self.source))
        place = f"{self.past.rewinds} {at.depth}"
        if stop.kind == "end":
            if entries:
                window.append(entries, actor=actor, key=f"ingest rest {place}")
            return
        turn = len(self.past.turns)
        # None keeps the last turn's system prompt and tools. That suits a bare list, but in a log None means none.
        system, tools = (stop.system, stop.tools) if plain else (stop.system or "", stop.tools or [])
        if self.observe:
            kept = (said.depth - 1 if said.depth else said.message for said in at.kept)
            given = turn_input(window.writer, entries, system, tools)
            observe_logged(window.writer, given, [*kept, *range(at.since, at.depth)], turn, actor)
        else:
            window.take_turn(entries, system=system, tools=tools, actor=actor, key=f"ingest turn {turn} at {place}")
        self.past.turns.append((at.depth, -1))
        self._asked = at.depth

    def _entry(self, said: Said) -> Entry:
        claims = {"source": said.claims} if said.claims else None
        reading = FORMATS[self.window.format].read(said.message) if said.program else None
        is_text = reading and reading.role == "user" and all(block.trust == "user" for block in reading.blocks)
        return Entry(said.message, self.program if is_text else None, attachment=claims)


def observe_requests(window: Window, requests: Sequence[Conversation], actor: str | None, step: Step) -> None:
    """Records successive requests of one conversation, each exactly as it was sent."""
    _require_mode(window, True)
    takes_system = FORMATS[window.format].system_key
    # Views from before an erasure show tombstones, so they cannot be compared.
    seen = comparable = 0
    for record in window.records():
        seen += isinstance(record.event, ev.Observed)
        comparable = seen if isinstance(record.event, ev.Erased) else comparable
    for turn, (messages, _, system, tools) in enumerate(requests):
        if turn >= seen:
            window.observe(messages, system=system or "", tools=tools or [], actor=actor, key=f"ingest request {turn}")
        elif turn >= comparable:
            view = window.view(turn)
            if view.messages[bool(system and not takes_system) :] != messages:
                raise _diverges(window, f"request {turn}")
        step(turn + 1, len(requests))
