"""The call behind a turn: what was asked of a model, and what its provider reported."""

import re
import zlib

from provenance_es.domain import events as ev
from provenance_es.domain.changes import hold
from provenance_es.domain.gauge import Gauge
from provenance_es.domain.inputs import Decision
from provenance_es.domain.state import State
from provenance_es.errors import NotFoundError, RefusedError

# The cells of `State.turns` for each turn: its view's tokens, a checksum of the name of the model that was asked, and
# how its call ended: 0 if that is not known, 1 with a reply, and -1 with a failure.
TOKENS, MODEL, ANSWERED = range(3)
WIDTH = 3
FAILURES = ("too-long", "error")
MOST_TOKENS = 2**40
_NAME = re.compile(r"[A-Za-z0-9_.:/@+=~\[\]-]{1,200}")
_VALUE = re.compile(
    rf'"{_NAME.pattern}"|true|false|null|-?(0|[1-9][0-9]{{0,20}})(\.[0-9]{{1,24}})?(e[-+][0-9]{{1,3}})?'
)


def is_name(value: object) -> bool:
    """Whether a value may stand on the chain: one word, such as a model's name, an id or a code."""
    return isinstance(value, str) and bool(_NAME.fullmatch(value))


def cell(state: State, turn: int, which: int) -> int:
    return state.turns[turn * WIDTH + which]


def _placed(state: State, text: ev.Piece | None) -> ev.Piece | None:
    """A call's evidence may tell of any message so far, so erasing one of them destroys it."""
    messages = (0, len(state.history) - 1) if len(state.history) else ()
    return text and ev.Piece(n=state.pieces, commitment=text.commitment, of=messages)


def ask(state: State, event: ev.Asked) -> Decision:
    """Comes before the turn, whose budget depends on the model. Its evidence is the last call's, or is new."""
    names = (event.model or "-", *(name for name, _ in event.settings))
    if not all(map(is_name, names)) or not all(_VALUE.fullmatch(value) for _, value in event.settings):
        raise RefusedError("a call's settings hold free text")
    text = event.text if event.text == state.settings else _placed(state, event.text)
    yield ev.Asked(turn=state.turn, model=event.model, settings=event.settings, text=text)


def answer(state: State, event: ev.Answered) -> Decision:
    if not 0 <= event.turn < state.turn:
        raise NotFoundError(
            f"there is no turn {event.turn}: turns are numbered from 0, and the window has {state.turn}"
        )
    names = (event.model, event.response_id, event.stop, event.source)
    counts = (event.input_tokens, event.output_tokens, event.cached_tokens, event.status, event.limit)
    if not all(is_name(name) for name in names if name is not None):
        raise RefusedError("a call's report holds free text")
    if not all(0 <= (count or 0) <= MOST_TOKENS for count in counts) or not 0 <= (event.at or 0) < 2**57:
        raise RefusedError("a call's report holds an impossible number")
    yield event.model_copy(update={"text": _placed(state, event.text)}) if event.text else event


def asked(state: State, event: ev.Asked) -> None:
    hold(state, event.text)
    state.settings = event.text
    state.model = zlib.crc32(event.model.encode()) if event.model else state.model


def answered(state: State, event: ev.Answered) -> None:
    """A log's claims, another pruner's requests and version 1 teach nothing about the budget."""
    hold(state, event.text)
    turn = event.turn
    state.put(state.turns, turn * WIDTH + ANSWERED, -1 if event.outcome in FAILURES else 1)
    if state.policy.version < 2 or state.observing or event.source or turn < state.gauged_from:
        return
    tokens, model = cell(state, turn, TOKENS), cell(state, turn, MODEL)
    gauge = state.gauges.get(model) or Gauge(state.policy.budget, state.policy.budget)
    if event.outcome == "too-long":
        earlier = cell(state, turn - 1, TOKENS) if turn else 0
        again = turn > 0 and cell(state, turn - 1, ANSWERED) < 0 and earlier > tokens
        gauge = gauge.refused(tokens, 0 if again else earlier, again, event.input_tokens, event.limit)
    elif event.input_tokens and not event.cumulative:
        gauge = gauge.counted(tokens, event.input_tokens, state.policy.budget)
    state.put(state.gauges, model, gauge)
