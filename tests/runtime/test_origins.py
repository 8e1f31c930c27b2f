import asyncio
import contextlib

import pytest

from agentctl import Server
from agentctl.protocol.calls import Send
from agentctl.protocol.model import Part
from agentctl.runtime.local import LocalAgent
from agentctl.runtime.origins import origin_of


def test_the_same_code_in_two_files_is_placed_in_each():
    files = []
    for name in ("first.py", "second.py"):
        scope = {}
        exec(compile("def agent():\n    yield 'hi'\n", name, "exec"), scope)
        generator = scope["agent"]()
        origin = origin_of(next(generator), generator, scope["agent"])
        files.append((origin.file, origin.line, origin.type))
    assert files == [("first.py", 2, "str"), ("second.py", 2, "str")]


def test_a_yield_from_is_followed_to_the_line_that_yielded():
    def helper():
        yield "hi"

    def agent():
        yield from helper()

    generator = agent()
    assert origin_of(next(generator), generator, agent).source == 'yield "hi"'


def plain(text: str):
    if text == "early":
        return "early"
    return "late"


async def coroutine(text: str):
    await asyncio.sleep(0)
    if text == "early":
        return "early"
    return "late"


def generator(text: str):
    yield None
    with contextlib.nullcontext():
        return "early"


@pytest.mark.parametrize("function", [plain, coroutine, generator])
def test_a_returned_value_is_placed_at_its_return(function):
    async def sources():
        server = Server()
        server.agent(function)
        async with LocalAgent(server.definition) as local:
            frames = local.exchange(Send(local.message([Part("text", "early")]), stream=True))
            return [frame.origin.source async for frame in frames if frame.origin]

    assert asyncio.run(sources()) == ['return "early"']
