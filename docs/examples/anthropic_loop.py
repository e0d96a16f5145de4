"""A plain async loop on the `anthropic` SDK. For the real provider, make the client with no arguments."""

import asyncio
from tempfile import TemporaryDirectory

from anthropic import AsyncAnthropic
from mock_provider import TASK, read_file, serve

from provenance_es import Policy, aio
from provenance_es.tools import Tools

client, own = AsyncAnthropic(base_url=serve(), api_key="none"), Tools()
schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
tools = [{"name": "read_file", "input_schema": schema}, *own.definitions("anthropic")]


async def main(folder):
    async with await aio.AsyncLedger.open(f"{folder}/audit.db") as ledger:
        window = await ledger.window("review", Policy(budget=2000), format="anthropic")
        content = TASK
        while content:
            view = await window.advance({"role": "user", "content": content}, system="You review code.", tools=tools)
            reply = await client.messages.create(model="mock", max_tokens=1000, **view.request())
            await window.append(reply)
            content = [message["content"][0] for message in await aio.run(own.answer, window.sync, reply)] + [
                {"type": "tool_result", "tool_use_id": block.id, "content": read_file(**block.input)}
                for block in reply.content
                if block.type == "tool_use" and block.name == "read_file"
            ]
        print(reply.content[0].text)
        print(f"{(await window.status()).prunes} prunes, {(await ledger.verify()).verdict}")


with TemporaryDirectory() as folder:
    asyncio.run(main(folder))
