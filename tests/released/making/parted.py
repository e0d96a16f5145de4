"""Rare and faulty messages in the two formats that version 2 added."""

import base64

BEDROCK, GEMINI = "bedrock-converse", "gemini"
_PDF = base64.b64encode(b"/Type /Page " * 2).decode()


def _bedrock(words):
    def said(role, *parts):
        return {"role": role, "content": list(parts)}

    def use(call, **more):
        return {"toolUse": {"toolUseId": call, "name": "probe", "input": {"q": words}, **more}}

    def result(call, *content, **more):
        return {"toolResult": {"toolUseId": call, "content": list(content), **more}}

    text, point = {"text": words}, {"cachePoint": {"type": "default"}}
    files = [{kind: {"format": "pdf", "source": {"bytes": _PDF}}} for kind in ("image", "document", "video", "audio")]
    files += [{"document": {"format": name, "source": {"bytes": _PDF}}} for name in ("txt", "md", "csv", "html")]
    files += [{"document": {"source": source}} for source in (text, {"content": [text]})]
    files += [{"guardContent": each} for each in ({"text": text}, files[0])]
    thoughts = ({"reasoningText": {**text, "signature": "c2ln" * 99}}, {"redactedContent": _PDF})
    for part in (*files, {"json": {"a": words}}, {"searchResult": {"content": [text]}}):
        yield [said("user", text, part)]
        yield [said("assistant", use("a")), said("user", result("a", part))]
    for part in (*({"reasoningContent": each} for each in thoughts), {"citationsContent": {"content": [text]}}):
        yield [said("assistant", text), said("assistant", part, use("a")), said("user", result("a", text), point)]
    yield from ([said("user", text, {"cachePoint": {"ttl": ttl}})] for ttl in ("5m", "1h", "5m", "5m", "5m", "5m"))
    yield [said("assistant", use("s", type="server_tool_use"), result("s", text), text), said("system", text)]
    yield [said("assistant", use("a b" * 30)), said("user", result("a b" * 30, status="error"), result("lost", text))]
    yield [said("assistant", use("open")), said("user", point)]
    yield [{"output": {"message": said("assistant", text)}}, said("user", {"text": " "})]


def _gemini(words):
    def said(role, *parts):
        return {"role": role, "parts": list(parts)}

    text = {"text": words}
    camel = ("functionCall", "functionResponse", "inlineData", "fileData", "thoughtSignature", "mimeType")
    snake = ("function_call", "function_response", "inline_data", "file_data", "thought_signature", "mime_type")
    for call, result, inline, file, signature, mime in (camel, snake):
        calling = said("model", {call: {"name": "probe", "args": {"q": words}}, signature: "c2ln" * 20})
        files = [{inline: {mime: kind, "data": _PDF}} for kind in ("image/png", "application/pdf", "text/plain")]
        for role, key in zip(
            ("user", "tool", "function", "", "user"), ("output", "result", "error", "content", "a"), strict=True
        ):
            yield [calling, said(role, {result: {"name": "probe", "response": {key: words}}})]
        yield [calling, said("user", {result: {"id": "lost", "name": "b", "parts": files}})]
        yield from ([said("user", text, part)] for part in (*files, {file: {mime: "video/mp4"}}))
        yield [said("model", {**text, "thought": True}, {**text, signature: "c2ln"}, {"text": ""}), text]
    for key in ("codeExecutionResult", "code_execution_result", "toolResponse", "tool_response", "executableCode"):
        yield [{"candidates": [{"content": said("model", {key: {"output": f"Error: {words}"}})}]}, said("user", text)]
    yield from ([{key: {}}, words] for key in ("promptFeedback", "prompt_feedback"))


def every_oddity(author):
    """Each comes short, and then so long that it must be cut."""
    oddities, tools = (_bedrock, {"tools": [{"cachePoint": {}}]}) if author.form == BEDROCK else (_gemini, [{"a": 1}])
    for sentences in (1, 24):
        for place, _ in enumerate(oddities("x")):
            messages = list(oddities(author.prose.paragraph(sentences)))[place]
            author.turn(*messages, system=author.choice(("Be brief.", [{"text": "Be kind."}])), tools=tools)
