"""What a log says of a call, as a record of that call. It is marked as the log's claim, and decides nothing."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from provenance_es.calls.reply import Reply, found

_INPUT = ("input_tokens", "prompt_tokens", "inputTokenCount", "input", "promptTokens", "request_tokens")
_OUTPUT = ("output_tokens", "completion_tokens", "outputTokenCount", "output", "completionTokens", "response_tokens")
# Counts of cached tokens that are part of the input's count, and those that come on top of it.
_WITHIN = ("cached_input_tokens", "cached_tokens", "cached", "cache_read_tokens", "input_token_details.cache_read")
_READ = ("cache_read_input_tokens", "cacheReadInputTokenCount", "input_cache_read")
_WRITTEN = ("cache_creation_input_tokens", "cacheWriteInputTokenCount", "input_cache_creation")


def _time(claims: dict[str, Any]) -> datetime | None:
    """A time without a zone counts as UTC."""
    with suppress(KeyError, TypeError, ValueError):
        at = datetime.fromisoformat(claims["time"])
        return at.replace(tzinfo=at.tzinfo or UTC)
    return None


def timestamp(claims: dict[str, Any]) -> datetime:
    """For sorting, where what has no time comes first."""
    return _time(claims) or datetime.min.replace(tzinfo=UTC)


def reported(claims: dict[str, Any], source: str | None) -> Reply:
    def count(names: tuple[str, ...]) -> int | None:
        return value if type(value := found(claims.get("usage"), *names)) is int else None

    given = count(_INPUT)
    return Reply(
        model=claims.get("model"),
        response_id=claims.get("id"),
        input_tokens=None if given is None else given + (count(_READ) or 0) + (count(_WRITTEN) or 0),
        output_tokens=count(_OUTPUT),
        cached_tokens=count(_READ + _WITHIN),
        stop=claims.get("stop_reason"),
        source=(source or "file").lower().replace(" ", "-"),
        at=_time(claims),
    )


def of_response(reply: Reply) -> dict[str, Any]:
    """The claims of a whole response in a saved conversation."""
    usage = {name: getattr(reply, name) for name in ("input_tokens", "output_tokens", "cached_tokens")}
    return {"model": reply.model, "id": reply.response_id, "stop_reason": reply.stop, "usage": usage}
