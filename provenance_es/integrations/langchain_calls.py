"""What LangChain knows of a call: a model's settings, and what its provider reported."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from provenance_es.calls.reply import Reply, found


def settings_of(model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Looks through bindings, retries and fallbacks to the first model. One with no name goes by its class."""
    settings = dict(given)
    while (inner := found(vars(model), "bound", "runnable", "default")) is not None:
        model, settings = inner, {**(vars(model).get("kwargs") or {}), **settings}
    settings = {**getattr(model, "_identifying_params", {}), **settings}
    names = ("model", "model_name", "model_id")
    name = found(settings, *names) or found(vars(model), *names)
    others = {key: value for key, value in settings.items() if key not in names and value not in (None, {}, [])}
    return {"model": name if isinstance(name, str) else type(model).__name__, **others}


def report_of(messages: Sequence[BaseMessage]) -> Reply:
    """LangChain counts cached tokens in the input, and makes up an id for a reply that came with none."""
    reply = next((message for message in messages if isinstance(message, AIMessage)), None)
    if reply is None:
        return Reply()
    facts, usage = reply.response_metadata, reply.usage_metadata
    own_id = None if str(reply.id).startswith(("lc_", "run-")) else reply.id
    return Reply(
        model=found(facts, "model_name", "model", "model_id"),
        response_id=found(facts, "id", "ResponseMetadata.RequestId") or own_id,
        input_tokens=found(usage, "input_tokens"),
        output_tokens=found(usage, "output_tokens"),
        cached_tokens=found(usage, "input_token_details.cache_read"),
        cumulative=isinstance(reply.content, list)
        and any(b["type"] == "server_tool_call" for b in reply.content_blocks),
        stop=found(
            facts, "finish_reason", "stop_reason", "stopReason", "done_reason", "incomplete_details.reason", "status"
        ),
    ).calling(bool(reply.tool_calls))
