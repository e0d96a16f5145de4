"""Erasure: the one call that destroys text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from provenance_es.domain import commands
from provenance_es.domain import events as ev
from provenance_es.domain.inputs import Decision
from provenance_es.errors import InputError, RefusedError, StoreError
from provenance_es.writer.aggregate import Aggregate, Outcome, Record
from provenance_es.writer.arguments import stated
from provenance_es.writer.copies import Copies
from provenance_es.writer.idempotency import Call
from provenance_es.writer.repeats import Erased, Repeat
from provenance_es.writer.tags import lasting_reason
from provenance_es.writer.writer import WindowWriter


@dataclass(frozen=True)
class Erasure:
    """`messages` were destroyed, copies included, in so many `pieces` of evidence: 0 if all had gone before.

    The messages in `repeated_in` repeat some of the text, and were kept. So were the other texts in `also_in`.
    """

    version: int
    messages: tuple[int, ...] | None
    pieces: int
    repeated_in: tuple[int, ...]
    also_in: tuple[Repeat, ...] = ()


class ChangedError(RefusedError):
    """The window has grown past the version at which it was chosen."""


def erase(
    writer: WindowWriter,
    messages: int | Sequence[int] | None,
    actor: str,
    reason: str,
    key: str | None,
    at: int | None = None,
) -> Erasure:
    """With `at`, only if the window is still at that version."""
    numbers = None if messages is None else _numbers(messages)

    def command(aggregate: Aggregate) -> Decision:
        if at not in (None, aggregate.state.version):
            raise ChangedError(f"window {writer.id!r} was written to meanwhile, and was kept")
        state, texts, records = aggregate.state, aggregate.texts, aggregate.records()
        doomed, repeats = None, dict[Repeat, list[int]]()
        if numbers:
            repeats = Erased(texts, numbers).repeats(records)
            whole, partly = Copies(texts, (record.event for record in records)).following(numbers)
            repeats |= {Repeat("message", number): [state.history[number].piece] for number in partly}
            doomed = tuple(sorted(whole))
        grounds = lasting_reason(aggregate, reason)
        gone = set(commands.erasable(state, doomed)).difference(state.grounds)
        if not gone and _erasures(records, numbers):
            return
        yield from commands.declare_format(state)
        # Once the text is gone no later call can find them, so they are kept beside the reason.
        kept = [[*repeat, pieces] for repeat, pieces in repeats.items() if not (pieces and gone.issuperset(pieces))]
        piece = texts.put_reason(grounds, repeats=kept) if kept else texts.put(grounds)
        yield from aggregate.decide(ev.Erased(messages=doomed, pieces=(), reason=piece))

    call = Call((ev.Erased,), stated("an actor", actor), key, (numbers, reason))
    done = writer.write_and_read(call, command, lambda aggregate, outcome: _result(aggregate, outcome, numbers))
    # A retry can match by its kind alone, and must never report an erasure that did not happen.
    if done.messages is not None and not (numbers and {*numbers} <= {*done.messages}):
        raise InputError("this idempotency key was used to erase other messages")
    try:
        writer.store.require_purged(writer.id)
    except StoreError as error:
        repeats = " ".join(map(str, done.repeated_in))
        listed = f". These messages repeat some of the text: {repeats}" if repeats else ""
        raise StoreError(f"{error}{listed}", repeated_in=done.repeated_in) from error
    return done


def _erasures(records: Iterable[Record], numbers: ev.Numbers | None) -> list[tuple[int, ev.Erased]]:
    """Those of the whole window, or of one of these messages, each with its version."""
    every = ((record.version, record.event) for record in records if isinstance(record.event, ev.Erased))
    return [(n, each) for n, each in every if each.messages is None or {*each.messages} & {*(numbers or ())}]


def _result(aggregate: Aggregate, outcome: Outcome, numbers: ev.Numbers | None) -> Erasure:
    own = [(record.version, record.event) for record in outcome.records if isinstance(record.event, ev.Erased)]
    erasures = _erasures(aggregate.records(), numbers) if numbers or not own else own
    version, event = (own or erasures)[-1]
    listed = (each for _, erasure in erasures for each in aggregate.texts.beside(erasure.reason.n, "repeats") or ())
    gone = aggregate.state.destroyed
    repeats = sorted({Repeat(kind, n) for kind, n, pieces in listed if not pieces or gone.keys() & pieces != {*pieces}})
    return Erasure(
        version,
        event.messages if own else numbers,
        len(event.pieces) if own else 0,
        tuple(number for kind, number in repeats if kind == "message"),
        tuple(repeat for repeat in repeats if repeat.kind != "message"),
    )


def _numbers(messages: int | Sequence[int]) -> ev.Numbers:
    given: list[Any] = (
        list(messages) if isinstance(messages, Iterable) and not isinstance(messages, bytes) else [messages]
    )
    if not given or any(type(number) is not int for number in given):
        raise InputError("give the numbers of the messages to erase, or None for the whole window")
    return tuple(sorted(set(given)))
