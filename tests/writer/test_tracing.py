"""A span for each turn, where the program has a tracer."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from provenance_es import PinnedOverflowError, Policy
from provenance_es.writer import tracing
from tests.support.talk import assistant, filler, user


def test_each_turn_is_a_span_of_the_caller_s_trace_with_no_text(ledger, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    window = ledger.window("w", Policy(budget=300))
    with provider.get_tracer("agent").start_as_current_span("run") as run:
        view = window.advance(user("Feed the zebra."), settings={"model": "m", "user": "zebra"})
        window.append(assistant(filler(0, 4000)), pin=True)
        with pytest.raises(PinnedOverflowError):
            window.advance(user("And the zebra?"))
    taken, refused, _ = exporter.get_finished_spans()
    assert taken.parent.span_id == run.context.span_id
    assert taken.attributes["provenance_es.tokens"] == view.tokens
    assert taken.attributes["provenance_es.policy"] == view.policy_hash
    assert (refused.attributes["provenance_es.refused"], refused.status.is_ok) == ("overflow", False)
    assert "zebra" not in taken.to_json() + refused.to_json()


def test_without_a_tracer_no_span_is_begun():
    assert tracing.begin() is None
