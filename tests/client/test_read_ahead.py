import asyncio

import pytest

from agentctl.client.transport import ReadAhead

pytestmark = pytest.mark.asyncio


async def test_what_came_before_a_cut_is_given_first_and_as_one():
    async def chunks():
        yield b"one "
        yield b"two"
        raise ConnectionResetError

    async with ReadAhead(chunks()) as body:
        assert await anext(body) == b"one two"
        with pytest.raises(ConnectionResetError):
            await anext(body)


async def test_an_endless_body_is_read_only_a_little_ahead_and_no_further_once_it_is_left():
    made, was_stopped = 0, False

    async def chunks():
        nonlocal made, was_stopped
        try:
            while True:
                made += 1024
                yield bytes(1024)
                await asyncio.sleep(0)
        finally:
            was_stopped = True

    async with ReadAhead(chunks()) as body:
        for _ in range(2000):
            await asyncio.sleep(0)
        assert len(await anext(body)) == made == 2**18
        assert await anext(body)
    assert was_stopped
