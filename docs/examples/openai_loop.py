"""A plain loop on the `openai` SDK. For the real provider, make the client with no arguments."""

import json
from tempfile import TemporaryDirectory

from mock_provider import TASK, read_file, serve
from openai import OpenAI

from provenance_es import Ledger, Policy
from provenance_es.tools import Tools

client, own = OpenAI(base_url=serve(), api_key="none"), Tools()
schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
tools = [{"type": "function", "function": {"name": "read_file", "parameters": schema}}, *own.definitions()]

with TemporaryDirectory() as folder, Ledger(f"{folder}/audit.db") as ledger:
    window = ledger.window("review", Policy(budget=2000))
    waiting = [{"role": "user", "content": TASK}]
    while waiting:
        view = window.advance(*waiting, system="You review code.", tools=tools)
        reply = client.chat.completions.create(model="mock", **view.request()).choices[0].message
        window.append(reply)
        waiting = own.answer(window, reply) + [
            {"role": "tool", "tool_call_id": call.id, "content": read_file(**json.loads(call.function.arguments))}
            for call in reply.tool_calls or ()
            if call.function.name == "read_file"
        ]
    print(reply.content)
    print(f"{window.status().prunes} prunes, {ledger.verify().verdict}")
