"""The providers' rules for a request, written from those rules. It imports nothing of the product."""

import json
import re


def check_request(form, messages):
    assert messages, "a request needs a message"
    json.dumps(messages, ensure_ascii=False, allow_nan=False).encode()
    {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic}[form](messages)


def _chat(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a tool message answers no call"
            assert message.get("content") is not None
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, "a call is unanswered"
        assert message.get("tool_calls") != []
        ids = [call["id"] for call in message.get("tool_calls") or ()]
        waiting = set(ids)
        assert len(waiting) == len(ids), "two calls share an id"
        assert ids or message.get("content") is not None or message.get("refusal")
    assert not waiting, "a call is unanswered"


def _responses(items):
    called, answered = [], []
    for item, following in zip(items, [*items[1:], None], strict=True):
        kind = item.get("type", "message")
        if kind in ("function_call", "custom_tool_call"):
            assert item["call_id"] not in called, "a call id is reused"
            called.append(item["call_id"])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            assert item.get("output") is not None
            assert item["call_id"] in called and item["call_id"] not in answered, "an output answers no call"
            answered.append(item["call_id"])
        elif kind == "reasoning":
            assert following and following.get("role", "assistant") == "assistant", "reasoning lost its item"
            assert following.get("type") != "function_call_output"
    assert set(called) == set(answered), "a call is unanswered"


def _anthropic(messages):
    assert messages[0]["role"] == "user", "the first message must be the user's"
    seen, waiting = set(), []
    for message in messages:
        assert message["role"] in ("user", "assistant")
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert blocks, "a message is empty"
        assert all(block["text"].strip() for block in blocks if block["type"] == "text"), "a text is empty"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert sorted(results) == sorted(waiting), "calls and results do not pair"
        assert not results or message["role"] == "user"
        assert all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results must come first"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[A-Za-z0-9_-]+", call) for call in waiting)
        assert len(set(waiting)) == len(waiting) and seen.isdisjoint(waiting), "a call id is reused"
        seen.update(waiting)
    assert not waiting, "a call is unanswered"


def texts(value):
    """The text, tool names and arguments in a message."""
    if isinstance(value, list):
        return [text for each in value for text in texts(each)]
    if not isinstance(value, dict):
        return [value] if isinstance(value, str) else []
    if value.get("type") == "tool_use":
        return [value["name"], json.dumps(value["input"], ensure_ascii=False, separators=(",", ":"))]
    named = ["name"] if "arguments" in value else []
    return texts(
        [value.get(k) for k in ("content", "text", "thinking", "output", "tool_calls", "function", "arguments", *named)]
    )


def characters(value):
    return sum(map(len, texts(value)))


def quarter_tokens(messages):
    return sum((characters(message) + 3) // 4 for message in messages)
