"""Answering one JSON-RPC request, as a stream or a document, without ever going quiet for long."""

import asyncio
from contextlib import suppress
from types import TracebackType
from typing import Self

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from agentctl.protocol.frames import KEEP_ALIVE, as_frame

QUIET_SECONDS = 2  # the official clients give up after 5

_JSON = [(b"content-type", b"application/json")]
_EVENTS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx holds frames back
]


class Responder:
    """Use it with `with`, once the request has been read. The block ends quietly if the client goes away.

    A quiet stream gets a comment. A document that is slow to come gets leading spaces, which JSON allows.
    """

    def __init__(self, receive: Receive, send: Send, is_stream: bool) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self.has_started = False
        self._receive = receive
        self._send = send
        self._is_stream = is_stream
        self._loop = asyncio.get_running_loop()
        self._last_write = self._loop.time()
        self._is_writing = self._client_left = False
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
        return isinstance(error, ClientDisconnect)

    def _start_minding(self) -> None:
        self._minder = asyncio.create_task(self._mind())

    def _stop_minding(self) -> None:
        self._timer.cancel()
        if self._minder:
            self._minder.cancel()

    async def _mind(self) -> None:
        departure = asyncio.ensure_future(self._receive())  # all that can still come is the disconnect
        try:
            with suppress(ClientDisconnect):
                while not departure.done():
                    quiet_for = 0.0 if self._is_writing else self._loop.time() - self._last_write
                    if quiet_for >= QUIET_SECONDS - 0.01:
                        await self.write(KEEP_ALIVE if self._is_stream else b" ")
                    else:
                        await asyncio.wait([departure], timeout=QUIET_SECONDS - quiet_for)
        finally:
            departure.cancel()
        self._client_left = True
        if self._handler:
            self._handler.cancel()

    async def write(self, data: bytes, is_last: bool = False, status: int = 200) -> None:
        if is_last:
            self._stop_minding()
        self._is_writing = True
        try:
            if not self.has_started:
                self.has_started = True
                headers = [*(_EVENTS if self._is_stream else _JSON), *self.headers]
                if is_last:
                    headers.append((b"content-length", b"%d" % len(data)))
                await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})
        except OSError:  # how newer ASGI servers say that the client has gone
            raise ClientDisconnect from None
        self._is_writing = False
        self._last_write = self._loop.time()

    async def finish(self, document: bytes, status: int = 200) -> None:
        """End with one JSON-RPC document. A stream gets it as a frame, because the 0.3 client hides any other body."""
        if status != 200 and not self.has_started:
            self._is_stream = False
        await self.write(as_frame(document) if self._is_stream else document, True, status)
