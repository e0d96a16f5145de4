"""A conversation of one format in another, by way of Chat. Only text, calls and results come along."""

import json

from provenance_es.formats import FORMATS
from tests.support.talk import assistant, exchange, user


def to_chat(form, messages):
    """Message for message, as a server does that speaks one API and runs a Chat template. Nothing is merged."""
    chat = []
    for message in messages:
        role, blocks = FORMATS[form].read(message)
        results = [block for block in blocks if block.kind == "result"]
        for result in results:
            text = "\n".join(b.text for b in blocks if b.trust == "tool" and b.call == result.call and b.text)
            chat.append({"role": "tool", "tool_call_id": result.call, "content": text})
        said = "\n".join(block.text for block in blocks if block.kind == "text" and block.trust == role != "tool")
        calls = [
            {"id": block.call, "type": "function", "function": {"name": block.name, "arguments": block.text}}
            for block in blocks
            if block.kind == "call"
        ]
        if calls and "role" not in message and chat and chat[-1]["role"] == "assistant":
            chat[-1].setdefault("tool_calls", []).extend(calls)
        elif calls or (role != "tool" and any(block.kind == "text" for block in blocks)):
            chat.append({"role": role, "content": said, **({"tool_calls": calls} if calls else {})})
    return chat


def from_chat(form, chat):
    """The messages, and as the system prompt the system messages that the format has no place for."""
    messages, system, names = [], [], {}
    for message in chat:
        role, text = message["role"], message["content"]
        if form == "openai-chat" or (role == "system" and form == "openai-responses"):
            messages.append(message)
        elif role == "system":
            system.append(text)
        elif role == "tool":
            call = message["tool_call_id"]
            messages += exchange(form, (call, names.get(call, "tool"), {}, text))[1:]
        else:
            messages += [(user if role == "user" else assistant)(text, form)] if text else []
        for call in message.get("tool_calls", ()) if form != "openai-chat" else ():
            names[call["id"]] = call["function"]["name"]
            messages += exchange(form, (call["id"], names[call["id"]], _object(call["function"]["arguments"]), ""))[:1]
    return messages, "\n\n".join(system)


def without_tools(chat):
    """As an agent writes its steps for a model that has no tools."""
    return [
        {
            "role": "user" if message["role"] == "tool" else message["role"],
            "content": message["content"] + "".join(json.dumps(c["function"]) for c in message.get("tool_calls", ())),
        }
        for message in chat
    ]


def _object(arguments):
    try:
        value = json.loads(arguments)
    except ValueError:
        value = arguments
    return value if isinstance(value, dict) else {"input": value}
