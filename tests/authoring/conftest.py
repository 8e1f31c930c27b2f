import asyncio

import pytest

from agentctl import Server
from agentctl.authoring.yields import Translator
from agentctl.protocol.frames import Framer
from agentctl.protocol.model import Part
from agentctl.protocol.stamps import StableStamps
from agentctl.protocol.versions import CODECS
from agentctl.runtime.local import LocalAgent
from tests.support.wire import results_in


@pytest.fixture
def sent(version):
    """The results that these yields put on the wire, each parsed strictly by the SDK."""

    def send(*values):
        translator, framer = Translator("T", "C", StableStamps()), Framer(CODECS[version], 1, "T", "C")
        events = [event for value in values for event in translator.events(value)]
        return results_in(b"".join(map(framer.encode, events)), version)

    return send


@pytest.fixture
def converse(version):
    """Run a function as an agent. Each message is a str or a list of parts, and each turn's results come back."""

    async def talk(function, messages):
        server, turns, task_id = Server(), [], None
        server.agent()(function)
        async with LocalAgent(server.definition, StableStamps()) as agent:
            for given in messages:
                message = agent.message([Part("text", given)] if isinstance(given, str) else given, task_id)
                frames = [frame.data async for frame in agent.stream(message, version)]
                turns.append(results_in(b"".join(frames), version))
                task_id = turns[0][0]["id"]
        return turns

    return lambda function, *messages: asyncio.run(talk(function, messages or ["hi"]))
