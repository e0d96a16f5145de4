"""A window's losses, from its records. It needs no text, and serves every policy version."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from provenance_es.domain import events as ev
from provenance_es.domain.apply import apply
from provenance_es.domain.state import State
from provenance_es.writer.aggregate import Record


class Lost(NamedTuple):
    """A loss in its place. `turn` is the first whose view lacks the text, and `version` the event that shows it."""

    version: int
    turn: int
    at: datetime
    actor: str | None
    loss: ev.Loss


def losses_in(records: Iterable[Record]) -> list[Lost]:
    """`records` are all of one window's, oldest first."""
    state = State()
    return [lost for record in records for lost in apply_for_losses(state, record)]


def apply_for_losses(state: State, record: Record) -> list[Lost]:
    """Folds a record into the state, and gives the losses that it shows."""
    turn, before = state.turn, state.lost
    apply(state, record.event)
    return [Lost(record.version, turn, record.at, record.actor, loss) for loss in state.losses if state.lost > before]
