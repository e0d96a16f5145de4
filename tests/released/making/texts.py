"""Made-up words, sentences and messages in each format."""

import base64
import json

CHAT, RESPONSES, ANTHROPIC = FORMATS = ("openai-chat", "openai-responses", "anthropic")
RULES = (
    *("Never {}.", "Always {} and use `v2`.", "You must {}.", "Do not {}.", "Avoid {}.", "From now on {}."),
    *("No longer {}.", "Remember: only {}.", "I don't {}.", "必ず {}。", "Immer {}.", "It failed because {}."),
)
PLAIN = ("{}.", "{}.", "{}.", "What is {}?", "{}!", "Thanks, {}.", "Yes, {}.", "{}\n")
REPLIES = ("Yes", "ok", "No.", "Go ahead", "Thanks!", "はい")
PROMISES = ("I will not {}.", "We decided {}.", "That did not work: {}.", "Shall I {}?")


class Prose:
    """A few words are common and most are rare, and a subject comes up again, as in real text."""

    def __init__(self, random):
        self.random = random
        stems = ["".join(random.choice("bdfglmnprstv") + random.choice("aeiou") for _ in "abc") for _ in range(500)]
        shapes = ("{}",) * 10 + ("{}ing", "{}s", "{}_db7", "{}.py", "get{}Id", "{}é")
        self._vocabulary = [random.choice(shapes).format(stem) for stem in stems]
        self._subjects = []

    def words(self, count):
        return " ".join(self._vocabulary[int(500 * self.random.random() ** 2.5)] for _ in range(count))

    def subject(self):
        if self._subjects and self.random.random() < 0.45:
            old = self.random.choice(self._subjects).split()
            return " ".join(self.random.sample(old, self.random.randint(2, len(old)))) + " " + self.words(1)
        self._subjects.append(self.words(self.random.randint(2, 7)))
        return self._subjects[-1]

    def sentence(self, shapes):
        return self.random.choice(shapes).format(self.subject())

    def paragraph(self, sentences, shapes=PLAIN * 3 + RULES):
        return " ".join(self.sentence(shapes) for _ in range(sentences))

    def anything(self):
        return self.paragraph(self.random.choice((1, 1, 2, 5, 30)), PLAIN + RULES + PROMISES)


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(form, words):
    return {"type": "input_text" if form == RESPONSES else "text", "text": words}


def calls(form, made):
    """Each call is an id, a tool's name and its arguments."""
    if form == CHAT:
        each = [{"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a in made]
        return [{"role": "assistant", "content": None, "tool_calls": each}]
    if form == ANTHROPIC:
        return [assistant([{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in made])]
    return [{"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a in made]


def results(form, given):
    """Each result is an id and its content."""
    if form == CHAT:
        return [{"role": "tool", "tool_call_id": i, "content": content} for i, content in given]
    if form == ANTHROPIC:
        return [user([{"type": "tool_result", "tool_use_id": i, "content": content} for i, content in given])]
    return [{"type": "function_call_output", "call_id": i, "output": content} for i, content in given]


def thought(form, words):
    if form == RESPONSES:
        return {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": words}
    return assistant([{"type": "thinking", "thinking": words, "signature": "c2ln"}, text(form, words[:30])])


def media(form, pages):
    """Every kind of part that is priced as media."""
    pdf = base64.b64encode(b"/Type /Page " * pages).decode()
    kinds = {
        CHAT: ("image_url", "image", "input_audio", "audio", "file"),
        RESPONSES: ("input_image", "input_file", "input_audio", "computer_screenshot"),
        ANTHROPIC: ("image", "document"),
    }[form]
    parts = [{"type": kind, "source": {"type": "base64", "data": pdf}} for kind in kinds]
    return [*parts, {**parts[0], "detail": "low"}]


def oddities(form, words):
    """Runs of messages that are rare, or that the provider would refuse as they stand."""
    call, other = calls(form, [("odd", "probe", {"q": words})]), calls(form, [("o d:d", "a tool/é", {})])
    result = results(form, [("odd", words)])
    nested = {"rows": [{"note": words}, words[:50]], "n": 1}
    common = [
        call,
        result,
        [*call, *result],
        [*call, user(words), *result],
        [*call, *other, *result, *results(form, [("o d:d", "")])],
        [*calls(form, [("twin", "probe", {})] * 3), *results(form, [("twin", words), ("twin", "b"), ("lost", "c")])],
        [*calls(form, [("", "probe", nested)]), *results(form, [("", [text(form, words), text(form, " ")])])],
        [*calls(form, [("wide", "fill", {"n": list(range(len(words) // 3))})]), *results(form, [("wide", None)])],
        [*call, *results(form, [("odd", [text(form, words), media(form, 1)[-1]])])],
        [
            *calls(form, [(f"p{n}", f"t{n}", {}) for n in range(4)]),
            *results(form, [(f"p{n}", words) for n in range(4)]),
        ],
        [assistant(""), user([])],
        [assistant([]), user(" \t\r\n")],
        [assistant(f"half \ud83d {words} \ud800 \udfff"), user(f"\udc00 {words}")],
        [assistant([{"type": "novel", "body": words}]), user([{"type": "novel", "body": words}, text(form, words)])],
        [thought(form, words)],
        [thought(form, words), *call, *result],
        [thought(form, words), user(words)],
        [*call, thought(form, words), *result],
    ]
    if form == ANTHROPIC:
        sources = ({"type": "text", "data": words}, {"type": "content", "content": [text(form, words)]})
        return [
            *common,
            [assistant([{"type": "redacted_thinking", "data": words}])],
            [*call, assistant(words), user([*result[0]["content"], text(form, f"Never {words}")])],
            [*call, user([text(form, words), {**result[0]["content"][0], "is_error": True}])],
            [*call, user([{"type": "tool_result", "tool_use_id": "odd", "is_error": True}])],
            [user([{"type": "document", "source": source} for source in sources])],
            [assistant([{"type": "web_search_tool_result", "content": words}, text(form, words)])],
            [{"type": "message", "usage": {}, **assistant([text(form, words)])}],
        ]
    common += [[{"role": role, "content": words[:40]}] for role in ("system", "developer")]
    common += [[assistant([{"type": "refusal", "refusal": words}])]]
    if form == CHAT:
        custom = {"id": "odd", "type": "custom", "custom": {"name": "patch", "input": words}}
        broken = {"id": "odd", "type": "function", "function": {"name": "probe", "arguments": "{" + words}}
        function = {"role": "function", "name": "old", "content": words}
        return [
            *common,
            *([{**assistant(None), key: words}] for key in ("refusal", "reasoning", "reasoning_content", "audio")),
            *([{**assistant(None), "tool_calls": each}, *result] for each in ([custom], [broken], [])),
            [{**assistant(None), "function_call": {"name": "old", "arguments": words}}, function],
            [*call, function, *result],
            [*call, {**result[0], "status": "error"}],
            [{**call[0], "content": [{"type": "redacted_thinking", "data": words}]}, *result],
            [{"choices": [{"message": assistant(words)}]}],
        ]
    custom = {"type": "custom_tool_call", "call_id": "odd", "name": "patch", "input": words}
    output = {"type": "custom_tool_call_output", "call_id": "odd", "output": words}
    screen = {"type": "computer_call_output", "output": {"type": "computer_screenshot", "detail": "low"}}
    return [
        *common,
        *([custom, output], [custom], [output], [*call, *other, *result, *call], [*call, user(words), *other]),
        [{"type": "computer_call", "action": words}, screen],
        [{"type": "mcp_approval_request", "name": words}, {"type": "mcp_approval_response", "approve": True}],
        [{"type": "image_generation_call", "result": "AAAA"}],
        [{"type": "message", **assistant([{"type": "output_text", "text": words}, {"type": "text", "text": words}])}],
        [{"object": "response", "output": [thought(form, words), assistant(words)]}],
    ]
