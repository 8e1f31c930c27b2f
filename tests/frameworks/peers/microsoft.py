"""Microsoft Agent Framework as a caller: `microsoft.py run|stream URL TEXT`."""

import asyncio
import json
import sys

from agent_framework_a2a import A2AAgent


async def call(way, url, text):
    async with A2AAgent(name="remote", url=url) as agent:
        if way == "run":
            return (await agent.run(text)).text
        return "".join([update.text async for update in agent.run(text, stream=True)])


print(json.dumps(asyncio.run(call(*sys.argv[1:]))))
