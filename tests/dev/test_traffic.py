import asyncio

import pytest

from agentctl.playground.traffic import Exchange


@pytest.mark.parametrize(
    ("headers", "outcome"),
    [
        ([(b"content-length", b"4")], ""),
        ([(b"content-length", b"5")], "closed before its end"),
        ([], "closed before its end"),
    ],
)
def test_an_answer_is_whole_once_its_stated_length_has_gone_out(headers, outcome):
    scope = {"method": "POST", "path": "/", "headers": [], "query_string": b""}
    exchange = Exchange(1, scope, None, asyncio.Queue().put)

    async def answer():
        await exchange.send({"type": "http.response.start", "status": 200, "headers": headers})
        for piece in (b"[1", b"2]"):
            await exchange.send({"type": "http.response.body", "body": piece, "more_body": True})

    asyncio.run(answer())
    exchange.close()
    assert exchange.summary(None)["outcome"] == outcome
