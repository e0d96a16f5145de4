"""Whatever a file holds, reading it gives a conversation that a window takes, or one of our own errors."""

import copy
import json
import random
from collections import Counter
from itertools import pairwise

import pytest

from provenance_es import InputError, PinnedOverflowError, Policy
from provenance_es.audit.rehearsal import Rehearsal
from provenance_es.formats import FORMATS
from provenance_es.importers import files, sources, transcript
from tests.support.checker import check_request
from tests.support.talk import PARTED, assistant, exchange, filler, user

pytestmark = pytest.mark.slow
EXTRAS = {
    "openai-chat": [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        user([{"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}, {"type": "file", "file": {}}]),
        {"choices": [{"message": {**assistant(None), "refusal": "No."}}]},
        {**assistant(None), "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]},
    ],
    "openai-responses": [
        {"type": "message", **user([{"type": "input_text", "text": "Look."}, {"type": "input_file", "file_id": "f"}])},
        {"object": "response", "output": [{"type": "reasoning", "summary": [], "encrypted_content": "abc"}]},
        {"type": "custom_tool_call", "call_id": "c", "name": "sh", "input": "ls"},
        {"type": "computer_call_output", "call_id": "d", "output": {"type": "computer_screenshot"}},
    ],
    "anthropic": [
        user([{"type": "document", "source": {"type": "text", "data": "A page."}}]),
        {"type": "message", "usage": {}, **assistant([{"type": "thinking", "thinking": "Hm.", "signature": "s"}])},
        user(
            [{"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": [{"type": "text", "text": "x"}]}]
        ),
    ],
    "bedrock-converse": [
        user([{"document": {"name": "a", "format": "txt", "source": {"bytes": "QQ=="}}}, {"cachePoint": {}}]),
        {"role": "system", "content": [{"text": "Be brief."}, {"toolRemoval": {"tool": {"name": "sh"}}}]},
        assistant(
            [{"reasoningContent": {"redactedContent": "QQ=="}}, {"citationsContent": {"content": [{"text": "A"}]}}]
        ),
        user([{"toolResult": {"toolUseId": "c", "status": "error", "content": [{"json": {"rows": [1]}}]}}]),
    ],
    "gemini": [
        {"parts": [{"inline_data": {"mime_type": "text/csv", "data": "QQ=="}}, {"fileData": {"fileUri": "gs://a"}}]},
        {"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}, {"codeExecutionResult": {}}]}}]},
        {"function_response": {"name": "sh", "response": {"rows": [1]}, "parts": [{"inlineData": {"data": "QQ=="}}]}},
    ],
}
BODIES = [
    {
        FORMATS[form].messages_key: [
            user("Never touch the disk.", form),
            *exchange(form, ("a", "read", {"page": filler(0, 300)}, filler(1, 500)), ("b", "list", {}, "Error: no")),
            *extras,
            *exchange(form, ("a", "read", {}, filler(2, 400))),
            assistant("Done.", form),
        ],
        "tools": [{"name": "read"}],
        **(
            {key: [{"text": "Be careful."}] if form in PARTED else "Be careful."}
            if (key := FORMATS[form].system_key)
            else {}
        ),
    }
    for form, extras in EXTRAS.items()
]
ODD_VALUES = [None, True, 0, -1.5, "", " ", "\ud800", [], {}, [[]], [None], {"type": "text"}, "x" * 900]
ODD_BYTES = [b"", b"\n", b"\xff", b"\x00", b'"', b"\\", b"[", b"]", b"{", b"}", b",", b"NaN", b"1e999", b"9" * 5000]


def read(data):
    """The format and the conversations in a file, or None if it is refused."""
    try:
        requests = sources.read(files.parse(data)).requests
        form = FORMATS[transcript.detect(requests) or "openai-chat"]
        return form.name, [transcript.validated(request, form) for request in requests]
    except InputError:
        return None


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_other_values(rng):
    body = copy.deepcopy(rng.choice(BODIES))
    for _ in range(rng.randint(1, 3)):
        (holder, key), (other, other_key) = rng.choices(list(places(body)) or [(body, "x")], k=2)
        value = copy.deepcopy(rng.choice([rng.choice(ODD_VALUES), other[other_key]]))
        if rng.random() < 0.25:
            del holder[key]
        else:
            holder[other_key if isinstance(key, str) and rng.random() < 0.3 else key] = value
    return json.dumps(body).encode()


def with_other_bytes(rng):
    body = rng.choice(BODIES)
    shapes = [[body], [body, body], next(iter(body.values()))]
    data = bytearray("\n".join(map(json.dumps, rng.choice(shapes))).encode())
    for _ in range(rng.randint(1, 3)):
        start, source = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 1, 30])] = rng.choice([rng.choice(ODD_BYTES), data[source : source + 30]])
    return data


def test_damaged_bytes_give_only_our_own_errors():
    rng = random.Random(1)
    outcomes = Counter(read(with_other_bytes(rng)) is None for _ in range(3000))
    assert min(outcomes[True], outcomes[False]) > 100


def test_a_conversation_that_is_read_gives_valid_views_to_its_end(runs=700, seed=2):
    rng, played = random.Random(seed), 0
    with Rehearsal() as ledger:
        for run in range(runs):
            if found := read(with_other_values(rng)):
                form, (given,) = found
                window, start = ledger.window(f"w{run}", Policy(budget=rng.choice([200, 500, 9000])), form), 0
                turns = pairwise(given.roles)
                replies = [place for place, (a, b) in enumerate(turns, 1) if b == "assistant" != a]
                for stop in [*replies, len(given.messages)]:
                    try:
                        view = window.advance(given.messages[start:stop], system=given.system, tools=given.tools)
                    except PinnedOverflowError:
                        break
                    check_request(form, view.messages, signed=False)
                    assert view.tokens <= window.policy.budget
                    start = stop
                played += start == len(given.messages)
    assert played > runs // 8
