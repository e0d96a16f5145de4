"""`show` and `explain`."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

import typer

from provenance_es.audit.catalogue.entry import Entry, facts_of
from provenance_es.calls.record import calls_in
from provenance_es.cli.common import (
    KeysOption,
    LedgerArgument,
    Result,
    WindowArgument,
    budget_shown,
    command,
    counted,
    numbered,
    opened,
    some,
    table,
    window_in,
)
from provenance_es.cli.selectors import search, state_of
from provenance_es.domain import events as ev
from provenance_es.domain.history import ERASED
from provenance_es.errors import InputError
from provenance_es.evidence.claims import name_of
from provenance_es.formats import FORMATS
from provenance_es.formats.base import Block
from provenance_es.formats.v2.parted import wire_text
from provenance_es.jsontext import dumps
from provenance_es.ledger import Ledger
from provenance_es.limits import NO_BUDGET
from provenance_es.record.streams import EVENTS
from provenance_es.window import Window
from provenance_es.writer.aggregate import Aggregate

_LATEST = 10
# What stands in a view for text that was erased.
_TOMBSTONE = re.compile(r"(\[(text|messages? [0-9-]+) erased\]\s*)+")


@command()
def show(
    ledger: LedgerArgument,
    window: Annotated[str | None, typer.Argument(metavar="WINDOW", help="The window's id.")] = None,
    turn: Annotated[int | None, typer.Option(help="Print this turn's view. -1 is the last.")] = None,
    keys: KeysOption = None,
) -> Result:
    """List the windows, or show one, or what the model was handed at a turn."""
    with Ledger(ledger, keys, read_only=True) as store:
        if window is None and turn is None:
            return _listing(store, search(store, None).whole())
        names = store.windows() if window is None else [window]
        if len(names) != 1:
            raise InputError(f"the ledger has {counted(len(names), 'window')}: name the one whose turn to show")
        found = window_in(store, names[0], exact=False)
        return _window(found) if turn is None else _view(found, turn)


@command()
def explain(
    ledger: LedgerArgument,
    window: WindowArgument,
    number: Annotated[
        str, typer.Argument(metavar="N", help="A message's number, a summary (s12) or a decision (d12).")
    ],
    keys: KeysOption = None,
) -> Result:
    """Tell why a message is where it is."""
    with opened(ledger, window, keys) as found:
        story = found.explain(number)
    heading, *steps = str(story).split("\n")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = (textwrap.fill(step, width, subsequent_indent="    ", break_on_hyphens=False) for step in steps)
    return Result({**asdict(story), "steps": [step._asdict() for step in story.steps]}, "\n".join([heading, *lines]))


def _listed_facts(ledger: Ledger, entry: Entry) -> dict[str, Any]:
    """An entry's facts. Its count of unanchored tokens may be out of date, since a checkpoint renews no entry."""
    if not entry.facts["unanchored"]:
        return entry.facts
    mark = ledger.catalogue.store.log.mark(EVENTS + entry.window)
    if mark and mark.version >= entry.version:
        return entry.facts | {"unanchored": 0}
    return ledger.window(entry.window).writer.read(facts_of)


def _listing(ledger: Ledger, entries: list[Entry]) -> Result:
    windows = [_listed_facts(ledger, entry) for entry in entries]
    columns = ("window", "format", "messages", "turns", "prunes", "tokens", "budget", "escalations")
    rows = [
        [*map((facts | {"budget": budget_shown(facts["budget"])}).get, columns), state_of(entry)]
        for facts, entry in zip(windows, entries, strict=True)
    ]
    return Result({"windows": windows}, table([(*columns, ""), *rows]) if rows else "The ledger has no window.")


def _erased(aggregate: Aggregate) -> list[int]:
    history = aggregate.state.history
    return [number for number in range(len(history)) if history.traits(number) & ERASED]


def _window(window: Window) -> Result:
    facts, records = window.writer.read(facts_of), window.records()
    limits, erased = facts["provenance_budget"], window.writer.read(_erased)
    prunes: list[dict[str, Any]] = [
        {"event": version, "turn": event.turn, "cause": event.cause, "removed": [name_of(k) for k, _ in event.removed]}
        for _, version, event, _ in records
        if isinstance(event, ev.Pruned)
    ]
    repeats = [
        {"message": event.number, "earlier": event.earlier, "count": event.count}
        for _, _, event, _ in records
        if isinstance(event, ev.Repeated)
    ]
    modes = ", observing another pruner" * facts["observing"] + ", under a legal hold" * facts["on_hold"]
    modes += ", erased" * (0 < len(erased) == facts["messages"])
    budget = "with no budget" if facts["budget"] == NO_BUDGET else f"of a budget of {facts['budget']:,}"
    rows = [
        ("policy", f"{facts['policy_hash']} (version {facts['policy_version']})"),
        ("history", ", ".join(counted(facts[f"{noun}s"], noun) for noun in ("message", "turn", "prune", "event"))),
        ("in the window", f"{facts['tokens']:,} tokens, {budget}"),
        ("pinned", some([f"message {number}" for number in facts["pins"]]) or "nothing"),
        ("removed, unanchored", f"{facts['unanchored']:,} tokens, of at most {limits['unanchored']:,}"),
        ("assertions in view", f"{facts['asserted']:,} tokens, of at most {limits['assertion']:,}"),
        ("open escalations", str(facts["escalations"])),
        ("repeated calls", str(facts["repeated_calls"])),
    ]
    if (allowed := window.writer.read(lambda aggregate: aggregate.state.budget)) < facts["budget"]:
        rows.insert(3, ("next view", f"at most {allowed:,} tokens, by what the provider has reported"))
    if erased:
        rows.insert(2, ("erased", "every message" if len(erased) == facts["messages"] else numbered(erased)))
    parts = [f"Window {window.id!r} ({window.format}{modes})\n{table(rows, '  ')}"]
    if prunes:
        latest = [(p["turn"], p["event"], p["cause"], some(p["removed"])) for p in prunes[-_LATEST:]]
        parts.append("Latest prunes\n" + table([("turn", "event", "cause", "segments cut"), *latest], "  "))
    if calls := calls_in(record.event for record in records):
        made = [(c.turn, c.model, c.outcome, c.input_tokens, c.output_tokens) for c in calls[-_LATEST:]]
        cells = [["-" if cell is None else cell for cell in row] for row in made]
        parts.append(
            "Latest model calls\n" + table([("turn", "model", "outcome", "tokens in", "tokens out"), *cells], "  ")
        )
    if repeats:
        said = ("  message {message} repeats message {earlier} (call {count})".format(**r) for r in repeats[-_LATEST:])
        parts.append("\n".join(["Latest calls made again after their result had left", *said]))
    called = [call.to_dict() for call in calls]
    data = {**facts, "erased_messages": erased, "pruned": prunes, "repeated": repeats, "calls": called}
    return Result(data, "\n\n".join(parts))


def _view(window: Window, turn: int) -> Result:
    view, call, form = window.view(turn), window.call(turn), FORMATS[window.format]
    parts = [f"Window {window.id!r}, turn {view.turn}: {view.tokens:,} tokens, under policy {view.policy_hash[:12]}"]
    if view.tools:
        parts[0] += f", with {counted(len(form.tool_list(view.tools)), 'tool')}"
    readings = list(map(form.read, view.messages))
    gone = [
        n is None and bool(_TOMBSTONE.fullmatch(each.text())) for n, each in zip(view.numbers, readings, strict=True)
    ]
    if any(gone):
        parts[0] += "\nSome of its text was erased. A marker stands in its place."
    if call.outcome or call.settings:
        facts = (pair for pair in call.to_dict().items() if pair[0] != "turn" and pair[1])
        said = [(name.replace("_", " "), value if isinstance(value, str) else dumps(value)) for name, value in facts]
        parts.append(f"The call\n{table(said, '  ')}")
    if view.system:
        parts.append(_entry("system", form.read_system(view.system)))
    for number, reading, erased in zip(view.numbers, readings, gone, strict=True):
        heading = f"[{'-' if number is None else number}] {'(erased)' if erased else reading.role}"
        parts.append(_entry(heading, reading.blocks))
    fields = json.loads(wire_text({key: value for key, value in vars(view).items() if key != "fitted"}))
    return Result({"window": window.id, "call": call.to_dict(), **fields}, "\n\n".join(parts))


def _entry(heading: str, blocks: list[Block]) -> str:
    """Every line of a message is indented, so that none can pass for a heading."""
    return f"{heading}\n{textwrap.indent(chr(10).join(_lines(blocks)), '    ')}"


def _lines(blocks: list[Block]) -> Iterator[str]:
    for block in blocks:
        if block.kind == "call":
            yield f"(call {block.call}) {block.name} {block.text}"
        elif block.kind == "result":
            yield f"({'error' if block.error else 'result'} of {block.call})"
        else:
            yield block.text if block.kind == "text" else f"({block.kind}) {block.text}".rstrip()
