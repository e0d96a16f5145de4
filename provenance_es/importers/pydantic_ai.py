"""Pydantic AI's messages, as `all_messages_json` writes them. It needs no Pydantic AI."""

from typing import Any

from provenance_es.importers import chat
from provenance_es.importers.session import Records, Session, Skipped, kind_of, reading
from provenance_es.jsontext import Message

NAME = "Pydantic AI"


def recognises(record: dict[str, Any]) -> bool:
    return record.get("kind") in ("request", "response") and "parts" in record


def read(records: Records, skipped: Skipped) -> list[Session]:
    """Lists in a row are runs. One that starts with the whole of the last goes on from it."""
    sessions, last = [Session("", "openai-chat")], list[Any]()
    for place, record in records:
        listed = [(place, record)]
        if isinstance(record, list):
            if record[: len(last)] != last:
                sessions, last = [*sessions, Session("", "openai-chat")], []
            listed, last = [(f"{place}, message {n}", each) for n, each in enumerate(record)][len(last) :], record
        for where, message in listed:
            with reading(where, NAME):
                if message["kind"] == "response":
                    _response(sessions[-1], where, message)
                elif message["kind"] == "request":
                    _request(sessions[-1], where, message, skipped)
                else:
                    skipped[kind_of(message["kind"])] += 1
    return sessions


def _request(session: Session, place: str, request: dict[str, Any], skipped: Skipped) -> None:
    session.system = request.get("instructions") or session.system
    for part in request["parts"]:
        kind, given, time = part["part_kind"], part.get("content"), part.get("timestamp")
        if kind == "system-prompt":
            session.say({"role": "system", "content": given}, place, time=time)
        elif kind == "user-prompt":
            said = given if isinstance(given, str) else chat.content(map(_given, given))
            session.say({"role": "user", "content": said}, place, time=time)
        elif kind == "tool-return" or (kind == "retry-prompt" and part.get("tool_name")):
            failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
            session.say(chat.result(part["tool_call_id"], given, failed), place, time=time)
        elif kind == "retry-prompt":
            session.say({"role": "user", "content": chat.text(given)}, place, True, time=time)
        else:
            skipped[kind_of(kind)] += 1


def _given(item: Any) -> Message:
    if isinstance(item, str) or item.get("kind") == "text-content":
        return chat.words(item if isinstance(item, str) else item["content"])
    return chat.other(item, f"{item.get('kind')} {item.get('media_type')}".replace("application/", "file "))


def _response(session: Session, place: str, response: dict[str, Any]) -> None:
    parts, calls, thoughts = [], [], []
    for part in response["parts"]:
        if (kind := part["part_kind"]) == "tool-call":
            calls.append(chat.call(part["tool_call_id"], part["tool_name"], part.get("args")))
        elif kind == "thinking":
            thoughts.append(part["content"])
        else:
            parts.append(chat.words(part["content"]) if kind == "text" else chat.other(part, kind))
    session.reply(
        chat.assistant(chat.content(parts), calls, "\n".join(thoughts)),
        place,
        True,
        time=response.get("timestamp"),
        model=response.get("model_name"),
        id=response.get("provider_response_id"),
        usage=response.get("usage"),
        stop_reason=response.get("finish_reason"),
    )
