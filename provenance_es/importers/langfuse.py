"""Langfuse's traces and exports of observations. A generation's `input` is in the shape of whatever logged it."""

from typing import Any

from provenance_es.importers import chat, langchain, otel
from provenance_es.importers.session import Records, Skipped, kind_of, reading, stated
from provenance_es.importers.threads import Exchange
from provenance_es.importers.transcript import first_choice, first_of, request_of

NAME = "Langfuse"


def recognises(record: dict[str, Any]) -> bool:
    page = record["data"][:1] if isinstance(record.get("data"), list) else [record]
    return isinstance(record.get("observations"), list) or any(
        isinstance(each, dict) and {"traceId", "startTime", "type"} <= each.keys() for each in page
    )


def read(records: Records, skipped: Skipped) -> list[Exchange]:
    exchanges = []
    for place, record in records:
        with reading(place, NAME):
            trace = record.get("trace") or record
            for number, each in enumerate(record.get("observations", record.get("data", [record]))):
                if isinstance(each, str):
                    skipped["observation given only by its id"] += 1
                elif each["type"] == "GENERATION" and each.get("input"):
                    exchanges.append(_exchange(f"{place}, observation {number}, ", each, trace, skipped))
                else:
                    skipped[kind_of(each["type"], "no input" if each["type"] == "GENERATION" else None)] += 1
    return exchanges


def _exchange(place: str, generation: dict[str, Any], trace: dict[str, Any], skipped: Skipped) -> Exchange:
    given = otel.decoded(generation["input"])
    body = dict(given) if isinstance(given, dict) and "role" not in given else {"messages": given}
    key = next((key for key in ("messages", "input", "contents") if key in body), None)
    sent = _listed(body[key] if key else chat.text(given), "user")
    # The LangChain handler lists each tool's definition as a message of the role `tool`.
    tools = [each["content"] for each in sent if _defines_a_tool(each)]
    body |= {key or "messages": [new for each in sent if not _defines_a_tool(each) for new in _messages(each)]}
    replies = _listed(otel.decoded(generation.get("output")), "assistant")
    # Several whole messages of the model's are choices. Items, which have a type, are parts of one reply.
    if all(each.get("role") == "assistant" and "type" not in each for each in replies):
        replies = first_of(replies, skipped)
    usage = generation.get("usageDetails") or generation.get("usage")
    return Exchange(
        request_of(place, {**body, "tools": body.get("tools") or tools}),
        [new for each in replies for new in _messages(first_choice(each, skipped))],
        id=str(generation["id"]),
        conversation=str(generation.get("sessionId") or trace.get("sessionId") or ""),
        trace=str(generation.get("traceId") or ""),
        claims=stated({"time": generation["startTime"], "model": generation.get("model"), "usage": usage}),
    )


def _listed(value: Any, role: str) -> list[Any]:
    """Messages, where a program may have logged one message, its blocks, bare text or any JSON."""
    items = value if isinstance(value, list) else [value] if value else []
    if all(isinstance(each, dict) and not {"role", "type", "choices", "object"}.isdisjoint(each) for each in items):
        blocks = any(each.get("type") in ("text", "tool_use", "thinking") for each in items)
        return [{"role": role, "content": items}] if blocks else items
    return [{"role": role, "content": chat.text(value)}]


def _defines_a_tool(message: dict[str, Any]) -> bool:
    return message.get("role") == "tool" and "tool_call_id" not in message and isinstance(message.get("content"), dict)


def _messages(message: dict[str, Any]) -> list[Any]:
    """Langfuse parses any text that is JSON, so contents and arguments are made text again."""
    if any("type" in part for part in message.get("parts") or ()):
        return otel.messages(message)
    if converted := langchain.converted(message):
        return [converted]
    said = message.get("content")
    is_parts = isinstance(said, list) and all(isinstance(part, dict) and "type" in part for part in said)
    if "role" in message and not (said is None or is_parts or message["role"] == "tool"):
        message = {**message, "content": chat.text(said)}
    if message.get("role") == "tool" or "additional_kwargs" in message or message.get("tool_calls"):
        return [langchain.message({"tool_call_id": "", **message, "type": "chat"})]
    return [message]
