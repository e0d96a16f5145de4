"""`ingest`: plays a saved conversation through a window, or records another pruner's requests."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from provenance_es import limits
from provenance_es.cli.common import AnchorOption, KeysOption, Result, command, counted, opened, progress
from provenance_es.domain import events as ev
from provenance_es.domain.policy import Policy
from provenance_es.errors import ErasedError, InputError, PinnedOverflowError, ProvenanceError, RefusedError
from provenance_es.evidence.plugins import Meter, Plugins
from provenance_es.evidence.readers import READERS
from provenance_es.formats import FORMATS, format_named
from provenance_es.formats.base import Format
from provenance_es.importers import transcript
from provenance_es.importers.transcript import Conversation
from provenance_es.jsontext import dumps
from provenance_es.ledger import Ledger
from provenance_es.window import Window

DEFAULT_BUDGET = 8000
# More tokens than a gap marker and the smallest excerpt take.
_AROUND_A_PIN = 200
Step = Callable[[int, int], None]


@command()
def ingest(
    ledger: Annotated[str, typer.Option(help="A SQLite file, created if need be, or a postgresql:// URL.")],
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A JSON list, a request body or JSON Lines; - is standard input.")
    ] = "-",
    window: Annotated[str | None, typer.Option(help="The window's id, if not the file's name.")] = None,
    budget: Annotated[int | None, typer.Option(help=f"Tokens in a view; {DEFAULT_BUDGET} for a new window.")] = None,
    policy: Annotated[Path | None, typer.Option(help="A policy file, TOML or JSON, in place of --budget.")] = None,
    format: Annotated[str | None, typer.Option(help=f"{', '.join(FORMATS)}. Told from the content.")] = None,
    observe: Annotated[bool, typer.Option("--observe", help="FILE logs the requests of another pruner.")] = False,
    final_turn: Annotated[bool, typer.Option("--final-turn", help="Take a turn for an unanswered ending.")] = False,
    actor: Annotated[str | None, typer.Option(help="Who does this. It is recorded, and public.")] = None,
    keys: KeysOption = None,
    anchor: AnchorOption = None,
) -> Result:
    """Play a saved conversation through a window, with a turn before each model reply."""
    name = "stdin" if file == "-" else Path(file).stem
    name = limits.check_name("a window id", name if window is None else window)
    if actor is not None:
        limits.check_name("an actor", actor)
    if budget is not None and policy:
        raise InputError("give --budget or --policy, not both")
    rules = Policy.load(policy) if policy else None if budget is None else Policy(budget=budget)
    if rules:
        Plugins().require(rules)
        if observe and rules.instructions:
            raise InputError("a policy with instructions cannot observe, since they would never reach the model")
    told = format_named(format).name if format is not None else None
    with _about(file):
        requests = _read(file, observe)
        told = told or transcript.detect(requests)
    held = _held(ledger, name, keys)
    if held and told and told != held:
        raise InputError(f"window {name!r} holds {held} messages, not {told}: give another --window")
    form = FORMATS[told or held or "openai-chat"]
    with _about(file):
        given = [transcript.validated(request, form) for request in requests]
    if not held:
        if observe and rules is None:
            raise InputError("give the --budget or --policy that the other pruner is to be judged by")
        rules = rules or Policy(budget=DEFAULT_BUDGET)
        if not observe:
            _require_room(rules, form, given[0], final_turn)
    with Ledger(ledger, keys, anchors=anchor or ()) as store, progress("ingesting") as step:
        target = store.window(name, rules, form.name, actor=actor)
        before = target.status()
        if observe:
            _observe(target, given, actor, step)
        else:
            _play(target, given[0], final_turn, actor, step)
        return _outcome(target, before.messages, before.turns)


@contextmanager
def _about(file: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{'standard input' if file == '-' else file}: {error}") from None


def _read(file: str, observe: bool) -> list[transcript.Request]:
    if file == "-" and sys.stdin.isatty():
        raise InputError("it is a terminal: name a file, or pipe a conversation in")
    with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
        requests = transcript.load(stream)
    if len(requests) > 1 and not observe:
        raise InputError(
            f"it holds {len(requests)} requests: give --observe if they are successive requests of one "
            "conversation, or else ingest each on its own"
        )
    return requests


def _held(ledger: str, window: str, keys: Path | None) -> str | None:
    """The window's format, if it exists. Whatever else is wrong with the ledger shows on opening it to write."""
    try:
        with opened(ledger, window, keys) as found:
            return found.format
    except ProvenanceError:
        return None


def _require_room(policy: Policy, form: Format, given: Conversation, final_turn: bool) -> None:
    """A window keeps its policy, so none is created whose pins would overflow. A close case is rehearsed."""
    from provenance_es.audit.rehearsal import Rehearsal

    meter = Meter(form, Plugins().counter(policy.counter, READERS[policy.version].counters))
    pins = [message for message, role in zip(given.messages, given.roles, strict=True) if role == "system"]
    frame = meter.note(dumps([given.system, given.tools, policy.instructions]))
    if frame + meter.messages(pins) + _AROUND_A_PIN * (len(pins) + 1) <= policy.budget:
        return
    try:
        with Rehearsal() as ledger, progress("checking the budget") as step:
            window = ledger.window("rehearsal", policy.changed(halt_on=()), form.name)
            _play(window, given, final_turn, None, step)
    except PinnedOverflowError as error:
        raise PinnedOverflowError(
            f"the smallest view takes {error.needed:,} tokens, and the budget is {error.budget:,}: system and "
            "developer messages, tools and instructions always stay. Nothing was stored: give a larger budget",
            **vars(error),
        ) from None


def _diverges(window: Window, place: str) -> RefusedError:
    return RefusedError(
        f"{place} of the file is not the one that window {window.id!r} holds, so nothing was stored: "
        "give another --window for another conversation"
    )


def _play(window: Window, given: Conversation, final_turn: bool, actor: str | None, step: Step) -> None:
    """Goes on from where the window stands. Keys name places, so two runs at once write each commit once."""
    messages, held = given.messages, window.conversation()
    if window.status().observing:
        raise RefusedError(f"window {window.id!r} observes another pruner: give --observe, or another --window")
    for place, (number, message) in enumerate(zip(held, messages, strict=False)):
        try:
            if window.message(number) != message:
                raise _diverges(window, f"message {place}")
        except ErasedError:
            continue
    rewinds, newest, turned_at = 0, -1, -1
    for record in window.records():
        rewinds += isinstance(record.event, ev.Rewound)
        newest = record.event.number if isinstance(record.event, ev.Appended) else newest
        turned_at = newest if isinstance(record.event, ev.TurnTaken) else turned_at
    stops = given.replies()
    if final_turn and given.roles[-1] != "assistant":
        stops.append(len(messages))
    start = len(held)
    for stop in stops:
        if stop > start or (stop == start and turned_at < held[-1]):
            key = f"ingest turn {rewinds} {stop}"
            try:
                window.take_turn(messages[start:stop], system=given.system, tools=given.tools, actor=actor, key=key)
            except RefusedError as error:
                error.args = (f"stopped after {stop} of {len(messages)} messages: {error}. Then run this again",)
                raise
            start = stop
            step(stop, len(messages))
    if messages[start:]:
        window.append(messages[start:], actor=actor, key=f"ingest rest {rewinds} {len(messages)}")


def _observe(window: Window, requests: Sequence[Conversation], actor: str | None, step: Step) -> None:
    status, takes_system = window.status(), FORMATS[window.format].system_key
    if status.turns and not status.observing:
        raise RefusedError(f"window {window.id!r} manages its own view, so it cannot observe: give another --window")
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


def _outcome(window: Window, messages: int, turns: int) -> Result:
    status, policy = window.status(), window.policy
    added = {"messages": status.messages - messages, "turns": status.turns - turns}
    data = {"window": window.id, "format": window.format, "budget": policy.budget, "added": added, **asdict(status)}
    news = f"{counted(added['messages'], 'message')} and {counted(added['turns'], 'turn')}"
    lines = [
        f"Added {news if any(added.values()) else 'nothing new'} to window {window.id!r} ({window.format}).",
        f"It holds {counted(status.messages, 'message')}, {counted(status.turns, 'turn')} and "
        f"{counted(status.prunes, 'prune')}, at a budget of {policy.budget:,} tokens.",
    ]
    if status.observing:
        data["violations"] = found = sum(
            len(record.event.violations) for record in window.records() if isinstance(record.event, ev.Observed)
        )
        lines.append(
            f"The observed pruner has {counted(found, 'violation')}"
            + (": see `provenance-es verify`." if found else ".")
        )
    elif not status.turns:
        lines.append("No message has a reply yet. --final-turn takes a turn, which also stores system and tools.")
    if status.escalations:
        lines.append(f"It has {counted(status.escalations, 'open escalation')}: see `provenance-es escalations`.")
    return Result(data, "\n".join(lines))
