"""LangChain's messages, as `messages_to_dict`, `dumpd` or `model_dump` write them. It needs no LangChain."""

from typing import Any

from provenance_es.importers import chat
from provenance_es.importers.session import Records, Session, Skipped, kind_of, reading, stated
from provenance_es.jsontext import Message

NAME = "LangChain"
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function", "chat": ""}
# Blocks that repeat what `tool_calls` says.
_CALLS = ("tool_use", "tool_call", "function_call", "tool_call_chunk", "invalid_tool_call")


def _fields(record: Any) -> dict[str, Any] | None:
    """A message's fields with its `type`, from any of the three forms."""
    if not isinstance(record, dict):
        return None
    if record.get("lc") and isinstance(record.get("kwargs"), dict) and isinstance(record.get("id"), list):
        kind, fields = str(record["id"][-1:]).strip("[']"), record["kwargs"]
    else:
        kind, fields = str(record.get("type")), record["data"] if isinstance(record.get("data"), dict) else record
    kind = kind.removesuffix("Chunk").removesuffix("Message").lower()
    ours = kind in _ROLES and "content" in fields and ("role" not in record or kind == "chat")
    return {**fields, "type": kind} if ours else None


def _listed(record: dict[str, Any]) -> list[Any]:
    """The messages of a LangGraph state, or of a snapshot of one."""
    state = next((record[key] for key in ("values", "channel_values") if isinstance(record.get(key), dict)), record)
    return state["messages"] if isinstance(state.get("messages"), list) else []


def recognises(record: dict[str, Any]) -> bool:
    return any(map(_fields, [record, *_listed(record)[:1]]))


def read(records: Records, skipped: Skipped) -> list[Session]:
    loose = Session("", "openai-chat")
    sessions = [loose]
    for place, record in records:
        with reading(place, NAME):
            if listed := record if isinstance(record, list) else _listed(record):
                sessions.append(Session("", "openai-chat"))
                for number, each in enumerate(listed):
                    _add(sessions[-1], f"{place}, message {number}", each, skipped)
            else:
                _add(loose, place, record, skipped)
    return sessions


def _add(session: Session, place: str, record: Any, skipped: Skipped) -> None:
    with reading(place, NAME):
        if (fields := _fields(record)) is None:
            if "content" in record:
                raise KeyError("type")
            skipped[kind_of(record.get("type"))] += 1
        elif (said := message(fields))["role"] == "assistant":
            about = fields.get("response_metadata") or {}
            model = about.get("model_name") or about.get("model")
            session.reply(said, place, True, model=model, id=about.get("id"), usage=fields.get("usage_metadata"))
        else:
            session.say(said, place, (fields.get("additional_kwargs") or {}).get("lc_source") == "summarization")


def converted(record: Any) -> Message | None:
    """A message of any of the three forms in `openai-chat`, or None if it is not LangChain's."""
    fields = _fields(record)
    return message(fields) if fields else None


def message(fields: dict[str, Any]) -> Message:
    role, said = _ROLES.get(fields.get("type", "")) or fields["role"], fields.get("content") or ""
    if role == "tool":
        return chat.result(fields["tool_call_id"], said, fields.get("status") == "error")
    extra = fields.get("additional_kwargs") or {}
    given = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())] or extra.get("tool_calls")
    calls = [_call(call) for call in given or ()]
    if isinstance(said, list):
        parts = (chat.words(part) if isinstance(part, str) else part for part in said)
        said = chat.content(_part(part) for part in parts if not (calls and part.get("type") in _CALLS))
    # Some models' clients repeat a call of `tool_calls` in the older `function_call`.
    more = stated({"name": fields.get("name"), "function_call": None if calls else extra.get("function_call")})
    if role == "assistant":
        return chat.assistant(said, calls, extra.get("reasoning_content")) | more
    return {"role": role, "content": said, **more}


def _call(call: dict[str, Any]) -> Message:
    body = call.get("function") or call
    return chat.call(call.get("id"), body["name"] or "", body.get("args", body.get("arguments")))


def _part(part: Message) -> Message:
    known = part.get("type") in ("text", "image_url", "thinking", "redacted_thinking")
    return part if known else chat.other(part, str(part.get("type")))
