"""A window at a glance."""

from dataclasses import dataclass

from provenance_es.writer.aggregate import Aggregate


@dataclass(frozen=True)
class Status:
    """`unanchored` and `asserted` are the two sides of the provenance budget, in tokens."""

    events: int
    messages: int
    turns: int
    prunes: int
    tokens: int
    pins: tuple[int, ...]
    escalations: int
    repeated_calls: int
    unanchored: int
    asserted: int
    observing: bool
    on_hold: bool


def status_of(aggregate: Aggregate) -> Status:
    state, mark = aggregate.state, aggregate.store.log.mark(aggregate.stream)
    pending = aggregate.store.checkpointer.is_pending(aggregate.stream)
    return Status(
        events=state.version,
        messages=len(state.history),
        turns=state.turn,
        prunes=len(state.pruned_at),
        tokens=state.tokens,
        pins=tuple(sorted(state.pins)),
        escalations=len(state.escalations),
        repeated_calls=state.rereads,
        unanchored=aggregate.unanchored_tokens if pending else state.removed_after(mark.version if mark else 0),
        asserted=state.asserted,
        observing=state.observing,
        on_hold=state.on_hold,
    )
