"""The providers' rules for a request, written from those rules. It imports nothing of the product."""

import json
import re


def check_request(form, messages, signed=True):
    """`signed` says that each of Gemini's steps was given with a signature."""
    assert messages, "a request needs a message"
    json.dumps(messages, ensure_ascii=False, allow_nan=False, default=bytes.hex).encode()
    {
        "openai-chat": _chat,
        "openai-responses": _responses,
        "anthropic": _anthropic,
        "bedrock-converse": _bedrock,
        "gemini": lambda contents: _gemini(contents, signed),
    }[form](messages)


def check_cache_marks(request):
    """Claude's rules for a whole request, with its system prompt and tools."""
    parts = [request.get("tools"), request.get("system"), request["messages"]]
    lives = re.findall(r'"cache_control": \{"type": "ephemeral"(?:, "ttl": "(\w+)")?', json.dumps(parts))
    assert len(lives) <= 4, "more than four cache marks"
    assert lives == sorted(lives, key="1h".__ne__), "a mark for five minutes precedes one for an hour"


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
    called, answered, programs, running = [], [], [], set()
    calls = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "computer_call")
    for item, following in zip(items, [*items[1:], None], strict=True):
        kind = item.get("type", "message")
        assert item.get("caller", {}).get("caller_id") in (None, *programs), "a call lost its program"
        if kind == "program":
            programs.append(item["call_id"])
        elif kind == "program_output":
            assert item["call_id"] in programs, "an output lost its program"
        elif kind in calls and isinstance(item.get("call_id"), str):
            running.update([item["call_id"]] if item.get("async") else [])
            assert item["call_id"] not in called, "a call id is reused"
            called.append(item["call_id"])
        elif kind.removesuffix("_output") in calls and isinstance(item.get("call_id"), str):
            assert item.get("output") is not None or kind == "apply_patch_call_output"
            assert item["call_id"] in called and item["call_id"] not in answered, "an output answers no call"
            answered.append(item["call_id"])
        elif kind == "reasoning":
            assert following and following.get("role", "assistant") == "assistant", "reasoning lost its item"
            assert following.get("type") != "function_call_output"
    assert set(called) == running.union(answered), "a call is unanswered"


def _anthropic(messages):
    _system_messages([message["role"] for message in messages])
    messages = [message for message in messages if message["role"] != "system"]
    said = [block for m in messages for block in (m["content"] if isinstance(m["content"], list) else [{"type": ""}])]
    compactions = [place for place, block in enumerate(said) if block["type"] == "compaction" and block.get("content")]
    assert compactions in ([], [0]), "a compaction block must be the very first"
    assert compactions or messages[0]["role"] == "user", "the first message must be the user's"
    _server_tools(messages)
    seen, waiting, running, documents = set(), [], set(), 0
    for message in messages:
        assert message["role"] in ("user", "assistant")
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert blocks, "a message is empty"
        assert all(block["text"].strip() for block in blocks if block["type"] == "text"), "a text is empty"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert sorted(call for call in results if call not in running) == sorted(waiting), (
            "calls and results do not pair"
        )
        running = running.difference(results) | {b["tool_use_id"] for b in blocks if b.get("status") == "running"}
        documents += json.dumps(blocks).count('"type": "document"')
        cited = [each for block in blocks if block["type"] == "text" for each in block.get("citations") or ()]
        assert all(each.get("document_index", -1) < documents for each in cited), "a citation lost its document"
        assert not results or message["role"] == "user"
        assert all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results must come first"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[A-Za-z0-9_-]+", call) for call in waiting)
        assert len(set(waiting)) == len(waiting) and seen.isdisjoint(waiting), "a call id is reused"
        seen.update(waiting)
    assert not waiting, "a call is unanswered"


def _system_messages(roles):
    order = "".join(role[0] for role in roles)
    assert not re.search("^s|as|su", order), "a system message must follow a user's, and may not precede one"


def _server_tools(messages):
    called, waiting, last = set(), set(), set()
    for message in messages:
        blocks = message["content"] if isinstance(message["content"], list) else []
        if message["role"] == "assistant" or all(block["type"] != "tool_result" for block in blocks):
            last = set()
        for block in blocks:
            if block["type"] == "server_tool_use":
                assert block["id"] not in called, "a server's call id is reused"
                for each in (called, waiting, last):
                    each.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                assert block["tool_use_id"] in waiting, "a server's result lost its call"
                waiting.remove(block["tool_use_id"])
            if code := block.get("caller", {}).get("tool_id"):
                assert code in called, "a call lost the code that made it"
                last.add(code)
    assert waiting <= last, "a server's call is unanswered, and not at the end"


def _bedrock(messages):
    seen, waiting = set(), []
    roles = "".join(message["role"][0] for message in messages)
    assert not re.search("^s|as|su", roles), "a system message follows the user's and does not precede it"
    assert sum("cachePoint" in block for message in messages for block in message["content"]) <= 4
    for place, message in enumerate(message for message in messages if message["role"] != "system"):
        assert message["role"] == ("user", "assistant")[place % 2], "the roles must alternate, from the user"
        blocks = message["content"]
        assert any("cachePoint" not in block for block in blocks), "a message is empty"
        steps = [(block, block.get("toolUse") or block.get("toolResult") or {}) for block in blocks]
        served = {step["toolUseId"] for _, step in steps if step.get("type") == "server_tool_use"}
        blocks = [block for block, step in steps if message["role"] == "user" or step.get("toolUseId") not in served]
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        inner = [block for result in results for block in result["content"]]
        assert all(block["text"].strip() for block in blocks + inner if "text" in block), "a text is blank"
        assert sorted(result["toolUseId"] for result in results) == sorted(waiting), "calls and results do not pair"
        assert all("toolResult" in block for block in blocks[: len(results)]), "results must come first"
        waiting = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        assert all(re.fullmatch(r"[A-Za-z0-9_.:-]{1,64}", call) for call in waiting)
        assert len(set(waiting)) == len(waiting) and seen.isdisjoint(waiting), "a call id is reused"
        seen.update(waiting)
    assert not waiting, "a call is unanswered"


def _gemini(contents, signed):
    def named(parts, *keys):
        return sorted(part[key]["name"] for part in parts for key in keys if part.get(key))

    waiting, last = [], None
    for content in contents:
        role, parts = content.get("role") or "user", content["parts"]
        assert parts and {"text": ""} not in parts, "a content or a text is empty"
        assert last or role == "user", "the first content must be the user's"
        assert named(parts, "functionResponse", "function_response") == waiting, "calls and responses do not pair"
        waiting = named(parts, "functionCall", "function_call")
        if waiting:
            assert role == "model" and last != "model", "a call must follow the user's words or a response"
            first = next(part for part in parts if part.get("functionCall") or part.get("function_call"))
            assert not signed or first.get("thoughtSignature") or first.get("thought_signature"), "no signature"
        last = role
    assert not waiting, "a call is unanswered"


def check_alternation(form, messages):
    """The rule of Mistral's templates: with calls and results left out, the user and the assistant take turns."""
    turns, after_result = [], False
    for message in messages[messages[0].get("role") == "system" :]:
        shape = json.dumps(_keys(message))
        is_result = bool(re.search('tool_call_id|_output"|tool_result|toolResult|functionResponse', shape))
        assert is_result or not (after_result and message.get("role") == "user"), "the user speaks after a result"
        after_result = is_result
        if "role" in message and not is_result and not re.search("tool_calls|tool_use|toolUse|functionCall", shape):
            turns.append(message["role"])
    assert turns == [("user", "model" if form == "gemini" else "assistant")[n % 2] for n in range(len(turns))]


def _keys(message):
    parts = message.get("content") or message.get("parts")
    inner = [part.get("type") or list(part) for part in parts] if isinstance(parts, list) else []
    return [[key for key in message if message[key]], message.get("type"), inner]


def texts(value):
    """The text, tool names and arguments in a message."""
    if isinstance(value, list):
        return [text for each in value for text in texts(each)]
    if not isinstance(value, dict):
        return [value] if isinstance(value, str) else []
    if value.get("type") == "tool_use":
        return [value["name"], json.dumps(value["input"], ensure_ascii=False, separators=(",", ":"))]
    if call := value.get("toolUse") or value.get("functionCall"):
        return texts({"type": "tool_use", "name": call["name"], "input": call.get("input", call.get("args"))})
    if value.keys() & {"parts", "toolResult", "functionResponse", "response"}:
        return texts([value.get(key) for key in ("parts", "toolResult", "functionResponse", "response")])
    named = ["name"] if "arguments" in value else []
    return texts(
        [value.get(k) for k in ("content", "text", "thinking", "output", "tool_calls", "function", "arguments", *named)]
    )


def characters(value):
    return sum(map(len, texts(value)))


def quarter_tokens(messages):
    return sum((characters(message) + 3) // 4 for message in messages)
