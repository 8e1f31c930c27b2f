"""Answering one JSON-RPC request, as a stream or a document, without ever going quiet for long."""

import asyncio
from collections.abc import Generator
from contextlib import closing, suppress
from time import monotonic
from types import TracebackType, coroutine
from typing import Any, Self
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from agentctl.http.guards import Headers
from agentctl.protocol.codec import Codec
from agentctl.protocol.frames import KEEP_ALIVE, as_frame
from agentctl.protocol.jsonrpc import RpcError, dump_error
from agentctl.protocol.versions import CODECS, codec_for

QUIET_SECONDS = 2  # the official clients give up after 5

_SENT = object()
_JSON = [(b"content-type", b"application/json")]
_EVENTS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx holds frames back
]


class ClientLeft(Exception):
    """The connection has closed, so there is no one to answer."""


class Responder:
    """Use it with `with`, once the request has been read. The block ends quietly if the client goes away.

    A quiet stream gets a comment. A document that is slow to come gets leading spaces, which JSON allows.
    """

    def __init__(self, receive: Receive, send: Send, is_stream: bool) -> None:
        self.headers = list(_EVENTS if is_stream else _JSON)
        self._status = 200
        self.has_started = False
        self._receive = receive
        self._send = send
        self._is_stream = is_stream
        self._loop = asyncio.get_running_loop()
        self._last_write = monotonic()
        self._is_writing = self._client_left = False
        self._stalled: tuple[Generator[Any, Any, None], object] | None = None
        self._minder: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        self._handler = asyncio.current_task()
        # Most answers are over before this fires, and so never pay for a task.
        self._timer = self._loop.call_later(QUIET_SECONDS / 2, self._start_minding)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        self._stop_minding()
        if self._client_left and isinstance(error, asyncio.CancelledError) and self._handler:
            return self._handler.uncancel() == 0
        return isinstance(error, ClientLeft)

    def _start_minding(self) -> None:
        self._minder = asyncio.create_task(self._mind())

    def _stop_minding(self) -> None:
        self._timer.cancel()
        if self._minder:
            self._minder.cancel()

    async def _mind(self) -> None:
        departure = asyncio.create_task(self._departure())
        try:
            with suppress(ClientLeft):
                while not departure.done():
                    quiet_for = 0.0 if self._is_writing else monotonic() - self._last_write
                    if quiet_for >= QUIET_SECONDS - 0.01:
                        await self.write(KEEP_ALIVE if self._is_stream else b" ")
                    else:
                        await asyncio.wait([departure], timeout=QUIET_SECONDS - quiet_for)
        finally:
            departure.cancel()
        self._client_left = True
        if self._handler:
            self._handler.cancel()

    async def _departure(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def answer_as(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        """Use another status and other headers, unless it is too late for that."""
        if not self.has_started:
            self._status, self._is_stream = status, _EVENTS[0] in headers
            self.headers = [header for header in headers if header[0] != b"content-length"]

    async def write(self, data: bytes, is_last: bool = False) -> None:
        if is_last:
            self._stop_minding()
        self._is_writing = True
        try:
            if self._stalled:
                stalled, self._stalled = self._stalled, None
                await _resume(*stalled)
            if not self.has_started:
                self.has_started = True
                if is_last and data:
                    self.headers.append((b"content-length", b"%d" % len(data)))
                await self._send({"type": "http.response.start", "status": self._status, "headers": self.headers})
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})
        except OSError:  # how newer ASGI servers say that the client has gone
            raise ClientLeft from None
        self._is_writing = False
        if data:
            self._last_write = monotonic()

    def write_now(self, data: bytes) -> bool:
        """Write on the caller's own stack, which saves a third of a frame's cost. Only for a `send` that does not care
        which task runs it, and once the response has started. After False, `write` must come next, to finish the job.
        """
        sending = self._send({"type": "http.response.body", "body": data, "more_body": True}).__await__()
        try:
            waits_for = next(sending, _SENT)
        except OSError:  # `write` will meet it too
            return False
        if waits_for is _SENT:
            self._last_write = monotonic()
            return True
        self._stalled, self._is_writing = (sending, waits_for), True
        return False

    async def finish(self, document: bytes, status: int = 200) -> None:
        """End with one JSON-RPC document. A stream gets it as a frame, because the 0.3 client hides any other body."""
        if status != 200:
            self.answer_as(status, [*_JSON, (b"www-authenticate", b"Bearer")] if status == 401 else _JSON)
        await self.write(as_frame(document) if self._is_stream else document, is_last=True)


@coroutine
def _resume(sending: Generator[Any, Any, None], waits_for: object) -> Generator[Any, Any, None]:
    with closing(sending):
        yield waits_for
        yield from sending


def requested_version(scope: Scope, headers: Headers) -> str:
    if (header := headers.get(b"a2a-version")) is not None or not scope["query_string"]:
        return (header or b"").decode("latin-1")
    query: str = scope["query_string"].decode("latin-1")
    return parse_qs(query).get("A2A-Version", [""])[0]


def requested_codec(scope: Scope, headers: Headers) -> Codec:
    """The one to write an error in, even if the error is about the version."""
    return codec_for(requested_version(scope, headers)) or CODECS["1.0"]


async def refuse(scope: Scope, headers: Headers, receive: Receive, send: Send, error: RpcError) -> None:
    """Answer a request whose id and method are not known."""
    with Responder(receive, send, is_stream=headers.get(b"accept") == b"text/event-stream") as responder:
        await responder.finish(dump_error(None, requested_codec(scope, headers).error(error)), error.http_status)
