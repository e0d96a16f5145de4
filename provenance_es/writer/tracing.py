"""An OpenTelemetry span for each turn, with counts and hashes and no text. Nothing is imported for it."""

import sys
import time
from collections.abc import Sequence
from typing import Any

from provenance_es.domain import events as ev
from provenance_es.domain.policy import Policy
from provenance_es.writer.aggregate import Record

_API = "opentelemetry.trace"


def begin() -> int | None:
    """The time, if the program has set up a tracer. Frameworks import the API whether or not it has."""
    api = sys.modules.get(_API)
    provider = getattr(api, "get_tracer_provider", None)
    if provider is None or type(provider()).__name__ in ("ProxyTracerProvider", "NoOpTracerProvider"):
        return None
    return time.time_ns()


def end(began: int, records: Sequence[Record], policy: Policy) -> None:
    api, events = sys.modules[_API], [record.event for record in records]
    facts: dict[str, Any] = {
        "policy": policy.hash,
        "budget": policy.budget,
        "event": records[-1].version,
        "appended": sum(type(event) is ev.Appended for event in events),
        "pruned": sum(len(event.removed) for event in events if type(event) is ev.Pruned),
        "recalled": sum(len(event.segments) for event in events if type(event) is ev.Recalled),
    }
    usual = {"gen_ai.conversation.id": records[-1].window}
    for event in events:
        if type(event) is ev.TurnTaken or type(event) is ev.Observed:
            facts |= {"turn": event.turn, "tokens": event.tokens, "view": event.view}
        if type(event) is ev.Observed:
            facts["violations"] = len(event.violations)
        elif type(event) is ev.TurnRefused:
            facts["refused"] = event.cause
        elif type(event) is ev.Asked and event.model:
            usual["gen_ai.request.model"] = event.model
    attributes = {**usual, **{f"provenance_es.{name}": value for name, value in facts.items()}}
    span = api.get_tracer("provenance_es").start_span("provenance_es.turn", attributes=attributes, start_time=began)
    if "refused" in facts:
        span.set_status(api.StatusCode.ERROR)
    span.end()
