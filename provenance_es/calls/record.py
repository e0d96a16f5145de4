"""The record of a turn's call, as it is read from its events."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from provenance_es.calls.settings import nested
from provenance_es.domain import events as ev
from provenance_es.jsontext import clone

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class ModelCall:
    """What was asked at a turn, and what came of it. The fields are those of `Reply`, and None where nothing is known.

    `model` is the one that answered or, if the provider named none, the one that was `asked`. `settings` holds only
    those in the clear if the others were erased or withheld, and `sent` is the SHA-256 of the request's bytes.
    """

    turn: int
    asked: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    outcome: ev.Ending | None = None
    model: str | None = None
    response_id: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cumulative: bool = False
    stop: str | None = None
    status: int | None = None
    limit: int | None = None
    sent: str | None = None
    unfinished: list[Any] = field(default_factory=list)
    source: str | None = None
    at: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "at": self.at and self.at.isoformat()}


def call_of(turn: int, asked: ev.Asked | None, answered: ev.Answered | None, text: Callable[[int], Any]) -> ModelCall:
    """`text` gives a piece of evidence, or None."""
    facts: dict[str, Any] = {"turn": turn}
    if answered:
        facts |= {name: value for name, value in vars(answered).items() if name != "text"}
        facts["at"] = answered.at and EPOCH + timedelta(microseconds=answered.at)
        kept = answered.text and clone(text(answered.text.n))
        names = ("sent", "unfinished", "model", "response_id", "stop")
        facts |= {name: kept[name] for name in names if name in kept} if isinstance(kept, dict) else {}
    if asked:
        whole = asked.text and clone(text(asked.text.n))
        facts |= {"asked": asked.model, "settings": whole if isinstance(whole, dict) else nested(asked.settings)}
        facts["model"] = facts.get("model") or asked.model
    return ModelCall(**facts)


def calls_in(events: Iterable[ev.Event], text: Callable[[int], Any] = lambda _: None) -> list[ModelCall]:
    """Every call in a window's events, by turn. A view that was sent twice has two."""
    asked, answers, turns = dict[int, ev.Asked](), dict[int, list[ev.Answered | None]](), 0
    for event in events:
        if type(event) is ev.Asked:
            asked[event.turn] = event
        elif type(event) is ev.Answered:
            answers.setdefault(event.turn, []).append(event)
        turns += type(event) in (ev.TurnTaken, ev.Observed)
    called = (turn for turn in range(turns) if turn in asked or turn in answers)
    return [call_of(turn, asked.get(turn), each, text) for turn in called for each in answers.get(turn, [None])]
