"""OpenTelemetry's GenAI spans, as OTLP JSON or as the SDK's console exporter writes them."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from provenance_es.errors import InputError
from provenance_es.importers import chat
from provenance_es.importers.session import Records, Skipped, reading, stated
from provenance_es.importers.threads import Exchange
from provenance_es.importers.transcript import first_of, request_of
from provenance_es.jsontext import Message

NAME = "OpenTelemetry"
_CALLS = (None, "chat", "generate_content", "text_completion")


def recognises(record: dict[str, Any]) -> bool:
    spanlike = not {"context", "traceId", "trace_id"}.isdisjoint(record)
    return "resourceSpans" in record or (spanlike and "attributes" in record and "name" in record)


def read(records: Records, skipped: Skipped) -> list[Exchange]:
    exchanges = []
    for place, record in records:
        with reading(place, NAME):
            for number, span in enumerate(_spans(record)):
                fields = _attributes(span.get("attributes") or {})
                for event in span.get("events") or ():
                    fields = _attributes(event.get("attributes") or {}) | fields
                if fields.get("gen_ai.input.messages") and fields.get("gen_ai.operation.name") in _CALLS:
                    exchanges.append(_exchange(f"{place}, span {number}, ", span, fields, skipped))
                else:
                    skipped["span that is no call with 'gen_ai.input.messages'"] += 1
    return exchanges


def _spans(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "resourceSpans" not in record:
        yield record
    for resource in record.get("resourceSpans") or ():
        for scope in resource.get("scopeSpans") or ():
            yield from scope.get("spans") or ()


def _attributes(given: Any) -> dict[str, Any]:
    return given if isinstance(given, dict) else {each["key"]: _value(each.get("value") or {}) for each in given}


def _value(value: dict[str, Any]) -> Any:
    if "arrayValue" in value:
        return list(map(_value, value["arrayValue"].get("values", ())))
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"].get("values", ()))
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)


def decoded(value: Any) -> Any:
    """Attributes hold lists as JSON text. Other text stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) and value.lstrip()[:1] in "[{" else value
    except (ValueError, RecursionError):
        return value


def _exchange(place: str, span: dict[str, Any], fields: dict[str, Any], skipped: Skipped) -> Exchange:
    given, replies = (decoded(fields.get(f"gen_ai.{side}.messages") or []) for side in ("input", "output"))
    if isinstance(given, str) or isinstance(replies, str):
        raise InputError(
            f"{place}the messages are not JSON. If they are cut short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
        )
    system, tools = (decoded(fields.get(f"gen_ai.{name}")) for name in ("system_instructions", "tool.definitions"))
    opening = [
        {"role": "system", "parts": [{"type": "text", "content": system}] if isinstance(system, str) else system}
    ]
    sent = [each for message in opening * bool(system) + given for each in messages(message)]
    ids, time = span.get("context") or span, span.get("start_time")
    if nanoseconds := span.get("startTimeUnixNano"):
        moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(nanoseconds) // 1000)
        time = moment.isoformat(timespec="microseconds")
    usage = {key.removeprefix("gen_ai.usage."): value for key, value in fields.items() if "gen_ai.usage." in key}
    model = fields.get("gen_ai.response.model") or fields.get("gen_ai.request.model")
    return Exchange(
        request_of(place, {"messages": sent, "tools": tools}),
        [each for message in first_of(replies, skipped) for each in messages(message)],
        id=str(ids.get("spanId") or ids.get("span_id") or ""),
        conversation=str(fields.get("gen_ai.conversation.id") or fields.get("session.id") or ""),
        trace=str(ids.get("traceId") or ids.get("trace_id") or ""),
        format="openai-chat",
        claims=stated({"time": time, "model": model, "id": fields.get("gen_ai.response.id"), "usage": usage}),
    )


def messages(message: dict[str, Any]) -> list[Message]:
    """A `{role, parts}` in `openai-chat`, where each result of a tool is a message of its own."""
    role, parts, calls, results, thoughts = message["role"], [], [], [], []
    for part in message["parts"]:
        if (kind := part["type"]) == "tool_call":
            calls.append(chat.call(part.get("id"), part["name"], part.get("arguments")))
        elif kind == "tool_call_response":
            results.append(chat.result(part.get("id"), part.get("response", part.get("result"))))
        elif kind in ("reasoning", "thinking"):
            thoughts.append(chat.text(part.get("content")))
        else:
            sort = f"{kind} {part.get('modality')}"
            parts.append(chat.words(part["content"]) if kind == "text" else chat.other(part, sort))
    if role in ("assistant", "model"):
        return [chat.assistant(chat.content(parts), calls, "\n".join(thoughts)), *results]
    if role == "tool":
        return results + [chat.result("", chat.content(parts))] * bool(parts)
    return results + [{"role": role, "content": chat.content(parts)}] * bool(parts or not results)
