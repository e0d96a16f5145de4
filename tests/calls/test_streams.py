"""A streamed reply is recorded as the whole response would have been, or as far as it got."""

import json

import pytest
from anthropic.types import RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletionChunk
from pydantic import TypeAdapter

from provenance_es import InvalidMessageError, Policy
from provenance_es.formats import FORMATS
from tests.support.checker import check_request
from tests.support.talk import user

TEXT, ARGUMENTS = ("Let me ", "look."), ('{"path": "a', '.txt"}')


def chat():
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "read", "arguments": ""}}
    deltas = [{"role": "assistant", "content": ""}, *({"content": text} for text in TEXT), {"tool_calls": [call]}]
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": text}}]} for text in ARGUMENTS]
    choices = [[{"index": 0, "delta": delta}] for delta in deltas]
    choices += [[{"index": 0, "delta": {}, "finish_reason": "tool_calls"}], []]
    head = {"id": "r1", "model": "m", "object": "chat.completion.chunk", "created": 1}
    usage = {"prompt_tokens": 30, "completion_tokens": 9, "total_tokens": 39}
    return [{**head, "choices": each, "usage": None if each else usage} for each in choices]


def responses():
    part = {"type": "output_text", "text": "", "annotations": []}
    thought = {"type": "reasoning", "id": "rs", "summary": []}
    said = {"type": "message", "id": "m1", "role": "assistant", "status": "in_progress", "content": []}
    call = {"type": "function_call", "id": "f1", "call_id": "c1", "name": "read", "arguments": ""}
    output = [
        thought,
        {**said, "content": [{**part, "text": "".join(TEXT)}]},
        {**call, "arguments": "".join(ARGUMENTS)},
    ]
    head = {"id": "r1", "object": "response", "model": "m", "status": "in_progress", "output": []}
    end = {**head, "status": "completed", "output": output, "usage": {"input_tokens": 30, "output_tokens": 9}}
    return [
        {"type": "response.created", "response": head},
        {"type": "response.output_item.added", "output_index": 0, "item": thought},
        {"type": "response.output_item.added", "output_index": 1, "item": said},
        {"type": "response.content_part.added", "output_index": 1, "content_index": 0, "part": part},
        *({"type": "response.output_text.delta", "output_index": 1, "delta": text} for text in TEXT),
        {"type": "response.output_item.added", "output_index": 2, "item": call},
        *({"type": "response.function_call_arguments.delta", "output_index": 2, "delta": text} for text in ARGUMENTS),
        {"type": "response.completed", "response": end},
    ]


def anthropic():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 5, "output_tokens": 1}
    head = {"id": "r1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    thought = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": "c2ln"}]
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": ""}, thought),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": text} for text in TEXT]),
        (
            {"type": "tool_use", "id": "c1", "name": "read", "input": {}},
            [{"type": "input_json_delta", "partial_json": text} for text in ARGUMENTS],
        ),
    ]
    events = [{"type": "message_start", "message": head}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}
    return [*events, end, {"type": "message_stop"}]


def gemini():
    call = {"functionCall": {"name": "read", "args": {"path": "a.txt"}}, "thoughtSignature": "c2ln"}
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in (*({"text": t} for t in TEXT), call)]
    candidates[-1]["finishReason"] = "STOP"
    usage = {"promptTokenCount": 30, "candidatesTokenCount": 5, "thoughtsTokenCount": 4}
    return [{"candidates": [c], "modelVersion": "m", "responseId": "r1", "usageMetadata": usage} for c in candidates]


def converse():
    def delta(index, **fields):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": fields}}

    return [
        {"messageStart": {"role": "assistant"}},
        delta(0, reasoningContent={"text": "Hm."}),
        delta(0, reasoningContent={"signature": "c2ln"}),
        *(delta(1, text=text) for text in TEXT),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "c1", "name": "read"}}}},
        *(delta(2, toolUse={"input": text}) for text in ARGUMENTS),
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": {"inputTokens": 10, "cacheReadInputTokens": 20, "outputTokens": 9}}},
    ]


STREAMS = dict(
    zip(
        ("openai-chat", "openai-responses", "anthropic", "gemini", "bedrock-converse"),
        (chat, responses, anthropic, gemini, converse),
        strict=True,
    )
)
SDK_TYPES = {"openai-chat": ChatCompletionChunk, "anthropic": RawMessageStreamEvent, "gemini": GenerateContentResponse}


def asked(ledger, form, name="w"):
    window = ledger.window(name, Policy(budget=2000), form)
    window.advance(user("Read a.txt", form), settings={"model": "m"})
    return window


def blocks(window, numbers, kind):
    read = FORMATS[window.format].read
    return [block for number in numbers for block in read(window.message(number)).blocks if block.kind == kind]


@pytest.mark.parametrize(
    ("form", "given"),
    [*((form, way) for form in STREAMS for way in ("dict", "json")), *((f, "sdk") for f in SDK_TYPES)],
)
def test_chunks_add_up_to_the_reply_and_its_call(ledger, form, given):
    window, chunks = asked(ledger, form), STREAMS[form]()
    if given != "dict":
        chunks = list(map(json.dumps, chunks))
    if given == "sdk":
        chunks = list(map(TypeAdapter(SDK_TYPES[form]).validate_json, chunks))
    numbers = window.append(chunks)
    assert [block.text for block in blocks(window, numbers, "text")] == ["Let me look."]
    assert [(b.name, json.loads(b.text)) for b in blocks(window, numbers, "call")] == [("read", {"path": "a.txt"})]
    call = window.call()
    assert (call.model, call.outcome, call.input_tokens, call.output_tokens) == ("m", "tool-call", 30, 9)


@pytest.mark.parametrize("form", STREAMS)
def test_a_stream_cut_anywhere_keeps_its_words_and_gives_a_valid_view(ledger, form):
    chunks = STREAMS[form]()
    for count in range(1, len(chunks) - (form in ("openai-chat", "anthropic", "bedrock-converse"))):
        window, sent = asked(ledger, form, f"w{count}"), json.dumps(chunks[:count])
        numbers = window.append(chunks[:count])
        assert window.call().outcome == "cut-off"
        assert "".join(b.text for b in blocks(window, numbers, "text")) == "".join(t for t in TEXT if t in sent)
        assert ("Hm." in sent) == ("Hm." in repr([*map(window.message, numbers), window.call().unfinished]))
        check_request(form, window.advance(user("Go on", form)).messages)
    assert chunks == STREAMS[form]()
    assert ledger.verify().verdict == "verified"


@pytest.mark.parametrize("form", STREAMS)
def test_a_message_after_the_chunks_is_no_part_of_the_stream(ledger, form):
    window = asked(ledger, form)
    window.append(*STREAMS[form](), user("Stop", form))
    assert window.message(window.conversation()[-1]) == user("Stop", form)


def test_an_error_in_a_stream_is_its_outcome(ledger):
    window = asked(ledger, "anthropic")
    window.append([*anthropic()[:7], {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}])
    assert (window.call().outcome, window.call().stop, window.status().messages) == ("error", "overloaded_error", 2)


def test_chunks_out_of_order_are_refused(ledger):
    with pytest.raises(InvalidMessageError, match="chunk 0"):
        asked(ledger, "anthropic").append(anthropic()[2:])
