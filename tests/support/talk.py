"""Messages in each format, and a loop that plays them through a window."""

import json
import random

FORMATS = ("openai-chat", "openai-responses", "anthropic")
# In these, plain text is a part too, so `user` and `assistant` must be told the format.
PARTED = ("bedrock-converse", "gemini")
ALL_FORMATS = FORMATS + PARTED


def user(text, form=None):
    return _said(form, "user", text)


def assistant(text, form=None):
    return _said(form, "model" if form == "gemini" else "assistant", text)


def _said(form, role, content):
    if form in PARTED and isinstance(content, str):
        content = [{"text": content}]
    return {"role": role, "parts" if form == "gemini" else "content": content}


def exchange(form, *calls):
    """Parallel calls and then their results. A call is (id, tool name, arguments, result)."""
    if form == "openai-chat":
        made = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for i, n, a, _ in calls
        ]
        results = [{"role": "tool", "tool_call_id": i, "content": r} for i, _, _, r in calls]
        return [{"role": "assistant", "content": None, "tool_calls": made}, *results]
    if form == "bedrock-converse":
        made = [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a, _ in calls]
        results = [{"toolResult": {"toolUseId": i, "content": [{"text": r}]}} for i, _, _, r in calls]
        return [assistant(made), user(results)]
    if form == "gemini":
        made = [{"functionCall": {"id": i, "name": n, "args": a}, "thoughtSignature": "c2ln"} for i, n, a, _ in calls]
        results = [{"functionResponse": {"id": i, "name": n, "response": {"output": r}}} for i, n, _, r in calls]
        return [assistant(made, form), user(results, form)]
    if form == "anthropic":
        made = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a, _ in calls]
        return [
            assistant(made),
            user([{"type": "tool_result", "tool_use_id": i, "content": r} for i, _, _, r in calls]),
        ]
    made = [{"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a, _ in calls]
    return [*made, *({"type": "function_call_output", "call_id": i, "output": r} for i, _, _, r in calls)]


def filler(seed, characters):
    """Made-up words that share almost nothing with any other text."""
    rng, text = random.Random(seed), ""
    while len(text) < characters:
        text += "".join(rng.choice("bdfgklmprtvz") + rng.choice("aiou") for _ in range(3)) + " "
    return text[: characters - 1] + "."


def from_model(message):
    return message.get("role") in ("assistant", "model") or message.get("type") in ("function_call", "reasoning")


def play(window, messages, **frame):
    """Takes a turn before each model reply, and returns the views."""
    views, waiting = [], []
    for place, message in enumerate(messages):
        if from_model(message) and place and not from_model(messages[place - 1]):
            views.append(window.advance(*waiting, **frame))
            waiting = []
        waiting.append(message)
    window.append(*waiting)
    return views


def text_of(view):
    """Every string in a view."""

    def strings(value):
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            for child in value.values() if isinstance(value, dict) else value:
                yield from strings(child)

    return "\n".join(strings([view.system, view.messages]))


def events_of(window, kind):
    return [record.event for record in window.records() if isinstance(record.event, kind)]
