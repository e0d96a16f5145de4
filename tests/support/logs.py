"""Small logs in the shapes that other programs write. Each tells the same story, which one rule opens."""

import json

RULE, ASK, LAST = "Never touch the billing table.", "Why does the export stall?", "Now mend it, s'il te plaît."
ANSWER, RESULT, DONE = "The disk of the export host is full.", "100% of /var is in use", "I have freed some room."
SUMMARY = "Summary of the work so far: the export stalls on a full disk."
CALL = "call_4711abcdefghijklmno"
TIME = "2026-03-01T09:30:00Z"


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


class Claude:
    """Writes a session line by line. Each method gives the new line's uuid."""

    def __init__(self):
        self.lines, self.last = [{"type": "file-history-snapshot", "snapshot": {}}], None

    def line(self, kind, parent=..., **fields):
        parent, self.last = self.last if parent is ... else parent, f"u{len(self.lines)}"
        common = {"uuid": self.last, "parentUuid": parent, "sessionId": "s1", "isSidechain": False, "timestamp": TIME}
        self.lines.append({"type": kind, **common, **fields})
        return self.last

    def user(self, content, parent=..., **flags):
        return self.line("user", parent, message={"role": "user", "content": content}, **flags)

    def reply(self, block, id=None, parent=..., tokens=70, **flags):
        usage = {"input_tokens": tokens, "cache_read_input_tokens": 30, "output_tokens": 7}
        block = {"type": "text", "text": block} if isinstance(block, str) else block
        message = {"id": id or f"msg_{len(self.lines)}", "model": "m-1", "content": [block], "usage": usage}
        return self.line("assistant", parent, message={"role": "assistant", **message}, **flags)

    def call(self, call, id):
        return self.reply({"type": "tool_use", "id": call, "name": "df", "input": {}}, id)

    def result(self, call, parent=...):
        return self.user([{"type": "tool_result", "tool_use_id": call, "content": RESULT}], parent)

    def compact(self, summary=SUMMARY, **about):
        self.line("system", None, subtype="compact_boundary", logicalParentUuid=self.last, compactMetadata=about)
        return self.user(summary, isCompactSummary=True)


def claude_code():
    log = Claude()
    log.user(RULE)
    log.user("Always load the house style first.", isMeta=True)
    log.reply({"type": "thinking", "thinking": "Look at the disk.", "signature": "s"}, "msg_a")
    first, second = log.call(CALL, "msg_a"), log.call("other", "msg_a")
    log.line("progress", data={})
    log.result(CALL, first)
    log.result("other", second)
    log.reply(ANSWER)
    log.compact()
    log.user(LAST)
    log.reply(DONE)
    return log.lines


def codex():
    def said(role, text):
        part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        return {"type": "message", "role": role, "content": [part]}

    usage = {"input_tokens": 100, "cached_input_tokens": 30, "output_tokens": 7}
    items = [
        ("session_meta", {"id": "s1", "base_instructions": {"text": "Be brief."}}),
        ("turn_context", {"model": "m-1"}),
        ("response_item", said("user", "<house_style>Always load the house style first.</house_style>")),
        ("response_item", said("user", RULE)),
        ("event_msg", {"type": "user_message", "message": RULE}),
        ("event_msg", {"type": "token_count", "info": {"total_token_usage": usage, "last_token_usage": usage}}),
        ("response_item", {"type": "reasoning", "summary": []}),
        ("response_item", {"type": "function_call", "call_id": CALL, "name": "df", "arguments": "{}"}),
        ("response_item", {"type": "function_call_output", "call_id": CALL, "output": RESULT}),
        ("response_item", said("assistant", ANSWER)),
        ("compacted", {"message": SUMMARY, "replacement_history": [said("user", SUMMARY)]}),
        ("response_item", said("user", LAST)),
        ("response_item", said("assistant", DONE)),
    ]
    return [{"timestamp": TIME, "type": kind, "payload": payload} for kind, payload in items]


def gemini_cli():
    call = {"id": CALL, "name": "df", "args": {}}
    result = {"functionResponse": {"id": CALL, "name": "df", "response": {"output": RESULT}}}
    reply = {"type": "gemini", "timestamp": TIME, "model": "m-1", "tokens": {"input": 100, "output": 7}}
    return [
        {"sessionId": "s1", "projectHash": "p"},
        {"id": "0", "type": "user", "content": [{"text": "<session_context>\nAlways load it.\n</session_context>"}]},
        {"id": "1", "type": "user", "content": RULE},
        {"id": "2", **reply, "content": "I will look."},
        {"$set": {"lastUpdated": TIME}},
        {"id": "2", **reply, "content": "I will look.", "toolCalls": [{**call, "result": [result]}]},
        {"id": "3", "type": "user", "content": [result]},
        {"id": "4", **reply, "content": ANSWER},
        {"$set": {"sessionId": "s1"}},
        {"id": "5", "type": "user", "content": [{"text": SUMMARY}]},
        {"id": "6", "type": "gemini", "content": [{"text": ANSWER}]},
        {"$patch": {"removeIds": ["0", "1", "2", "3", "4"]}},
        {"id": "7", "type": "user", "content": LAST},
        {"id": "8", **reply, "content": DONE},
    ]


def atif():
    agent = {"source": "agent", "timestamp": TIME, "metrics": {"prompt_tokens": 100, "completion_tokens": 7}}
    calls = [{"tool_call_id": CALL, "function_name": "df", "arguments": {}}]
    steps = [
        {"source": "user", "message": RULE},
        {**agent, "message": "", "tool_calls": calls, "observation": {"results": [{"content": RESULT}]}},
        {**agent, "message": ANSWER},
        {"source": "system", "message": "Summarised the context."},
        {"source": "user", "message": SUMMARY},
        {"source": "user", "message": LAST},
        {**agent, "message": DONE},
    ]
    return [{"schema_version": "ATIF-v1.6", "agent": {"model_name": "m-1"}, "steps": steps}]


def calls(say, call, result):
    """The request and the reply of each call, from functions that write one kind of message."""
    rule, answer = say("user", RULE), say("assistant", ANSWER)
    last = [say("user", SUMMARY), answer, say("user", LAST)]
    return enumerate([([rule], call), ([rule, call, result], answer), (last, say("assistant", DONE))])


def otel():
    call = {"role": "assistant", "parts": [{"type": "tool_call", "id": CALL, "name": "df", "arguments": {}}]}
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": CALL, "response": RESULT}]}
    found = []
    for n, (sent, reply) in calls(
        lambda role, t: {"role": role, "parts": [{"type": "text", "content": t}]}, call, result
    ):
        texts = {"input.messages": json.dumps(sent), "output.messages": json.dumps([reply]), "request.model": "m-1"}
        fields = [{"key": f"gen_ai.{key}", "value": {"stringValue": value}} for key, value in texts.items()]
        fields.append({"key": "gen_ai.usage.input_tokens", "value": {"intValue": "100"}})
        span = {"traceId": "t", "spanId": f"s{n}", "startTimeUnixNano": f"177235740{n}000000000", "attributes": fields}
        found.append({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    return found


def langfuse():
    function = {"id": CALL, "type": "function", "function": {"name": "df", "arguments": {}}}
    call = {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [function]}}
    result = {"role": "tool", "tool_call_id": CALL, "content": {"said": RESULT}}
    common = {"type": "GENERATION", "traceId": "t", "model": "m-1", "usageDetails": {"input": 100}}
    return [
        {**common, "id": f"g{n}", "startTime": f"2026-03-01T09:30:0{n}Z", "input": sent, "output": reply}
        for n, (sent, reply) in calls(lambda role, text: {"role": role, "content": text}, call, result)
    ]


def bedrock():
    call = {"role": "assistant", "content": [{"toolUse": {"toolUseId": CALL, "name": "df", "input": {}}}]}
    result = {"role": "user", "content": [{"toolResult": {"toolUseId": CALL, "content": [{"text": RESULT}]}}]}
    common = {"schemaType": "ModelInvocationLog", "operation": "Converse", "modelId": "m-1"}
    return [
        {
            **common,
            "requestId": f"r{n}",
            "requestMetadata": {"sessionId": "s1"},
            "timestamp": f"2026-03-01T09:30:0{n}Z",
            "input": {"inputBodyJson": {"system": [{"text": "Be brief."}], "messages": sent}, "inputTokenCount": 100},
            "output": {"outputBodyJson": {"output": {"message": reply}}},
        }
        for n, (sent, reply) in calls(lambda role, text: {"role": role, "content": [{"text": text}]}, call, result)
    ]


COMPACTED = {each.__name__: each for each in (claude_code, codex, gemini_cli, atif, otel, langfuse, bedrock)}
