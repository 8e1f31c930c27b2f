"""One HTTP request, passed from the supervisor to a worker over a loopback connection of its own.

The supervisor sends the secret, the ASGI scope and the body. The worker sends the status and headers, and then the
body in pieces. Each item has its length in front, and the top bit of that marks the last.
"""

import asyncio
import hmac
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import NamedTuple

from msgspec import msgpack
from starlette.types import ASGIApp, Message, Scope

from agentctl.dev.link import SECRET_LENGTH

_LAST = 1 << 39
_PREFIX = 5
_SCOPE_KEYS = ("type", "http_version", "method", "scheme", "path", "root_path", "query_string", "headers")


class RelayedResponse(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: AsyncIterator[tuple[bytes, bool]]  # Each item is a piece, and whether it is the last.


def _item(data: bytes, is_last: bool = False) -> bytes:
    return (len(data) | _LAST * is_last).to_bytes(_PREFIX) + data


async def _read_item(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(_PREFIX)))


@asynccontextmanager
async def forward(port: int, secret: str, scope: Scope, body: bytes) -> AsyncIterator[RelayedResponse]:
    """Send a request to a worker. Raises OSError or EOFError if the worker goes away."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        described = msgpack.encode({key: scope[key] for key in (*_SCOPE_KEYS, "client", "server")})
        writer.write(secret.encode() + _item(described) + _item(body))
        status, headers = msgpack.decode(await _read_item(reader), type=tuple[int, list[tuple[bytes, bytes]]])
        yield RelayedResponse(status, headers, _pieces(reader))


async def _pieces(reader: asyncio.StreamReader) -> AsyncIterator[tuple[bytes, bool]]:
    """Give all the whole items that have come, never part of one, so a keep-alive cannot land inside a frame."""
    buffer, is_last = bytearray(), False
    while not is_last:
        if not (data := await reader.read(2**18)):
            raise EOFError
        buffer += data
        pieces, start = [], 0
        while len(buffer) >= start + _PREFIX:
            prefix = int.from_bytes(buffer[start : start + _PREFIX])
            end = start + _PREFIX + prefix % _LAST
            if end > len(buffer):
                break
            pieces.append(buffer[start + _PREFIX : end])
            start, is_last = end, prefix >= _LAST
        if pieces:
            del buffer[:start]
            yield b"".join(pieces), is_last


async def answer(
    app: ASGIApp, secret: str, tap: Callable[[bytes], None], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Answer a relayed request, in the worker. `tap` sees the answers to A2A's calls."""
    with closing(writer), suppress(OSError, EOFError):
        if not hmac.compare_digest(await reader.readexactly(SECRET_LENGTH), secret.encode()):
            return
        scope = msgpack.decode(await _read_item(reader))
        scope["headers"] = list(map(tuple, scope["headers"]))
        events: list[Message] = [{"type": "http.request", "body": await _read_item(reader)}]

        async def receive() -> Message:
            if events:
                return events.pop()
            with suppress(OSError):
                await reader.read()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            if writer.is_closing():
                raise ConnectionResetError
            if message["type"] == "http.response.start":
                writer.write(_item(msgpack.encode([message["status"], message["headers"]])))
                return
            if scope["method"] == "POST" or "/tasks" in scope["path"]:  # A card is no frame.
                tap(message["body"])
            writer.write(_item(message["body"], not message.get("more_body")))
            await writer.drain()

        await app(scope, receive, send)
