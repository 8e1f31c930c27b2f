"""Answering a request for the agent card."""

import zlib
from email.utils import formatdate

from starlette.types import Send

from agentctl.http.guards import Headers
from agentctl.protocol.card import CARD_PATH, Profile, agent_card
from agentctl.protocol.jsonrpc import dump
from agentctl.protocol.model import JsonObject

CARD_PATHS = (CARD_PATH, "/.well-known/agent.json")  # clients older than 0.3 look at the second


class CardPage:
    def __init__(self, profile: Profile, scheme: JsonObject | None, max_age: int) -> None:
        self._profile = profile
        self._scheme = scheme
        self._caching = {b"cache-control": b"max-age=%d" % max_age, b"last-modified": formatdate(usegmt=True).encode()}

    async def answer(self, method: str, url: str, asked: Headers, send: Send) -> None:
        """`url` is the agent's, as this client is to call it."""
        body = dump(agent_card(self._profile, url, self._scheme))
        status, headers = 200, {b"etag": b'"%08x-%d"' % (zlib.crc32(body), len(body)), **self._caching}
        if method not in ("GET", "HEAD"):
            status, headers, body = 405, {b"allow": b"GET, HEAD", b"content-length": b"0"}, b""
        elif headers[b"etag"] in asked.get(b"if-none-match", b""):
            status, body = 304, b""
        else:
            headers |= {b"content-type": b"application/json", b"content-length": b"%d" % len(body)}
        await send({"type": "http.response.start", "status": status, "headers": list(headers.items())})
        await send({"type": "http.response.body", "body": body})
