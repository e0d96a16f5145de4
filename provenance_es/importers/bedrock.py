"""Amazon Bedrock's model invocation log, from S3 or from CloudWatch."""

from typing import Any

from provenance_es.calls.streams import Stream
from provenance_es.errors import InvalidMessageError
from provenance_es.importers import otel
from provenance_es.importers.session import Records, Skipped, reading, stated
from provenance_es.importers.threads import Exchange
from provenance_es.importers.transcript import first_of, request_of
from provenance_es.jsontext import Message

NAME = "Bedrock"
_CONVERSATION = ("conversationid", "sessionid", "threadid")


def _entries(record: dict[str, Any]) -> list[Any]:
    """CloudWatch keeps each entry as the text of an event."""
    events = record["events"] if isinstance(record.get("events"), list) else [record]
    return [otel.decoded(each.get("message", each.get("@message", each))) for each in events if isinstance(each, dict)]


def recognises(record: dict[str, Any]) -> bool:
    return any(isinstance(each, dict) and each.get("schemaType") == "ModelInvocationLog" for each in _entries(record))


def read(records: Records, skipped: Skipped) -> list[Exchange]:
    exchanges = []
    for place, record in records:
        with reading(place, NAME):
            for entry in _entries(record):
                given = entry.get("input") or {} if isinstance(entry, dict) else {}
                if "messages" in (given.get("inputBodyJson") or ()):
                    exchanges.append(_exchange(f"{place}, ", entry, skipped))
                else:
                    large = "inputBodyS3Path" in given
                    skipped["call whose request is in another S3 object" if large else "entry without messages"] += 1
    return exchanges


def _exchange(place: str, entry: dict[str, Any], skipped: Skipped) -> Exchange:
    given, output = entry["input"], entry.get("output") or {}
    body, answer = given["inputBodyJson"], output.get("outputBodyJson")
    reply = _streamed(place, answer) if isinstance(answer, list) else _whole(answer or {}, skipped)
    skipped["reply that is in another S3 object or of unknown shape"] += bool(
        not reply and (answer or "outputBodyS3Path" in output)
    )
    about = {key.lower().replace("_", ""): value for key, value in (entry.get("requestMetadata") or {}).items()}
    usage = {key: value for side in (given, output) for key, value in side.items() if key.endswith("TokenCount")}
    converse = str(entry.get("operation")).startswith("Converse")
    return Exchange(
        request_of(place, body),
        reply,
        id=str(entry.get("requestId") or ""),
        conversation=next((str(about[key]) for key in _CONVERSATION if key in about), ""),
        format="bedrock-converse" if converse else "anthropic" if "anthropic_version" in body else None,
        claims=stated({"time": entry.get("timestamp"), "model": entry.get("modelId"), "usage": usage}),
    )


def _whole(answer: dict[str, Any], skipped: Skipped) -> list[Message]:
    if "content" in answer:
        return [{"role": "assistant", "content": answer["content"]}]
    holders = [answer.get("output") or {}, *(answer.get("choices") or ())]
    return first_of([holder["message"] for holder in holders if "message" in holder], skipped)


def _streamed(place: str, events: list[Any]) -> list[Any]:
    """Anthropic's events. Bedrock logs a Converse stream as a whole reply."""
    stream = Stream("anthropic")
    try:
        for event in events:
            stream.add(event)
        return list(stream.reply().messages)
    except InvalidMessageError as error:
        raise InvalidMessageError(f"{place}in the reply, {error}") from None
