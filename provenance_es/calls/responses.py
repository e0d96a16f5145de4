"""Reads a provider's whole response. Its messages are left to the window's format."""

from collections.abc import Callable
from typing import Any

from provenance_es.calls.reply import Reply, found

# The items of a Responses reply that the caller must answer. Any other call was the provider's own.
_CLIENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "shell_call",
    "local_shell_call",
    "apply_patch_call",
)


def _total(holder: Any, *paths: str) -> int | None:
    counts = [count for path in paths if type(count := found(holder, path)) is int]
    return sum(counts) if counts else None


def _types(parts: Any) -> list[str]:
    return [str(found(part, "type")) for part in parts] if isinstance(parts, list) else []


def _chat(response: Any) -> Reply | None:
    if found(response, "choices") is None or found(response, "role"):
        return None
    usage = found(response, "usage")
    return Reply(
        [response] if found(response, "choices") else [],
        found(response, "model"),
        found(response, "id"),
        found(usage, "prompt_tokens"),
        found(usage, "completion_tokens"),
        found(usage, "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens"),
        stop=found(response, "choices.0.finish_reason"),
    )


def _responses(response: Any) -> Reply | None:
    if found(response, "object") != "response":
        return None
    usage, status = found(response, "usage"), found(response, "status")
    calls = [kind for kind in _types(found(response, "output")) if kind.endswith("_call")]
    asked = [kind for kind in calls if kind in _CLIENT_CALLS]
    return Reply(
        [response],
        found(response, "model"),
        found(response, "id"),
        found(usage, "input_tokens"),
        found(usage, "output_tokens"),
        found(usage, "input_tokens_details.cached_tokens"),
        cumulative=len(calls) > len(asked),
        stop=found(response, "error.code", "incomplete_details.reason", "status"),
        outcome="error" if status == "failed" else None,
    ).calling(bool(asked))


def _anthropic(response: Any) -> Reply | None:
    if found(response, "type") != "message" or (usage := found(response, "usage")) is None:
        return None
    return Reply(
        [response],
        found(response, "model"),
        found(response, "id"),
        _total(usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        found(usage, "output_tokens"),
        found(usage, "cache_read_input_tokens"),
        cumulative=any(kind.endswith(("_tool_use", "_tool_result")) for kind in _types(found(response, "content"))),
        stop=found(response, "stop_reason"),
    )


def _gemini(response: Any) -> Reply | None:
    """The API spells its fields in camel case, and the SDK's objects with underscores."""
    usage, candidate = found(response, "usageMetadata", "usage_metadata"), found(response, "candidates.0")
    blocked = found(response, "promptFeedback.blockReason", "prompt_feedback.block_reason")
    if usage is None and candidate is None and blocked is None:
        return None
    parts, stop = found(candidate, "content.parts") or (), found(candidate, "finishReason", "finish_reason") or blocked
    reply = Reply(
        [response] if parts else [],
        found(response, "modelVersion", "model_version"),
        found(response, "responseId", "response_id"),
        found(usage, "promptTokenCount", "prompt_token_count"),
        _total(usage, "candidatesTokenCount", "candidates_token_count", "thoughtsTokenCount", "thoughts_token_count"),
        found(usage, "cachedContentTokenCount", "cached_content_token_count"),
        stop=getattr(stop, "value", stop),
        outcome="filtered" if blocked else None,
    )
    calls = isinstance(parts, list) and any(found(part, "functionCall", "function_call") for part in parts)
    return reply.calling(calls)


def _converse(response: Any) -> Reply | None:
    """Bedrock names the model only where a router chose it."""
    if found(response, "output.message") is None:
        return None
    usage = found(response, "usage")
    return Reply(
        [response],
        found(response, "trace.promptRouter.invokedModelId"),
        found(response, "ResponseMetadata.RequestId"),
        _total(usage, "inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"),
        found(usage, "outputTokens"),
        found(usage, "cacheReadInputTokens"),
        stop=found(response, "stopReason"),
    )


# A reader for each format. It gives None for anything but a whole response, such as a bare message.
READERS: dict[str, Callable[[Any], Reply | None]] = {
    "openai-chat": _chat,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock-converse": _converse,
}
