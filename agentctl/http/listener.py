"""The listening socket, uvicorn on it, and what each connection needs before uvicorn sees it."""

import asyncio
import errno
import os
import re
import signal
import socket
import sys
import weakref
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import httptools
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from agentctl.errors import AgentctlError
from agentctl.event_loop import STOP_SIGNALS

_BACKLOG = 2048
_OPEN_FILES = 24_000
_MAX_HEAD_BYTES = 2**16
_MIN_PROGRESS_BYTES = 2**14  # An unfinished request must grow by this much within each `request-timeout`.
_CHECKS_PER_TIMEOUT = 3  # With several, an agent that blocks the loop does not make a client look stalled.
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_UPGRADE_HEADER = re.compile(rb"\nupgrade:[^\n]*", re.IGNORECASE)
_TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"

_listeners: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def listen(host: str, port: int) -> socket.socket:
    try:
        # The host goes as bytes, or Python would first load its codec for international names.
        family, _, _, _, address = socket.getaddrinfo(host.encode() or None, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            fix = f"Stop whatever is using it, or pick another with --port {port + 1}."
            raise AgentctlError(f"Port {port} is in use.", fix) from None
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise AgentctlError(f"Cannot listen on {host}:{port}: {reason}.", "Check --host and --port.") from None
    # Accepted sockets inherit this. asyncio's own loop would not set it, and frames would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _allow_many_connections()
    return listener


def _allow_many_connections() -> None:
    """Raise the usual limit of 256 or 1,024 open files, which would be met long before `max-running`."""
    if sys.platform != "win32":
        import resource

        allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if ceiling == resource.RLIM_INFINITY else min(_OPEN_FILES, ceiling)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, wanted), ceiling))


def _release_ports() -> None:
    """Keep a child that an agent forks from holding the port after the server has gone."""
    for listener in _listeners:
        with suppress(OSError), socket.socket() as unbound:
            os.dup2(unbound.fileno(), listener.fileno(), inheritable=False)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_ports)


class _Connection(asyncio.Protocol):
    """Stands in front of uvicorn's protocol, which has two gaps.

    It drops the body of a request that offers an upgrade, as Java's client and `curl --http2` do, so that header is
    removed. And it waits for ever for a request to arrive, so one that stalls is timed out here.
    """

    def __init__(self, request_timeout: float, *arguments: Any, **options: Any) -> None:
        self._uvicorn = AutoHTTPProtocol(*arguments, **options)
        self._check_seconds = request_timeout / _CHECKS_PER_TIMEOUT
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(cast(Any, self))
        self._head: bytes | None = b""  # This is the next request's head so far, or None once that has been passed on.
        self._is_incomplete = True
        self._progress = self._stalled_checks = 0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._uvicorn.connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        self._parser = None
        self._uvicorn.connection_lost(exc)

    def eof_received(self) -> bool | None:
        return self._uvicorn.eof_received()

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()

    def data_received(self, data: bytes) -> None:
        self._is_incomplete = True
        self._progress += len(data)
        if whole := self._without_upgrade(data):
            with suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):  # uvicorn answers those.
                if self._parser:
                    self._parser.feed_data(whole)
            self._uvicorn.data_received(whole)
        if self._is_incomplete and not self._timer:
            self._start_timer()

    def _without_upgrade(self, data: bytes) -> bytes:
        """Return the bytes to pass on. A request's head is held until it is whole."""
        if self._head is None:
            return data
        searched, data = max(len(self._head) - 2, 0), self._head + data
        end = _END_OF_HEAD.search(data, searched)
        if not end and data[:1].isupper() and len(data) < _MAX_HEAD_BYTES:
            self._head = data
            return b""
        self._head = None
        if end and _UPGRADE_HEADER.search(data, 0, end.start()):
            return _UPGRADE_HEADER.sub(b"", data[: end.start()]) + data[end.start() :]
        return data

    # Our parser calls these two, which is how the ends of requests are known.

    def on_message_begin(self) -> None:
        self._head, self._is_incomplete = None, True

    def on_message_complete(self) -> None:
        self._head, self._is_incomplete = b"", False
        self._stop_timer()

    def _start_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._check_seconds, self._check_progress)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._progress, self._stalled_checks = None, 0, 0

    def _check_progress(self) -> None:
        if self._progress >= _MIN_PROGRESS_BYTES or not self._transport.is_reading():
            self._progress = self._stalled_checks = 0
        else:
            self._stalled_checks += 1
        if self._stalled_checks < _CHECKS_PER_TIMEOUT:
            self._start_timer()
        elif not self._transport.is_closing():
            self._transport.write(_TIMED_OUT)
            self._transport.close()


async def serve_until(
    app: ASGIApp, listener: socket.socket, until: Awaitable[object], request_timeout: float = 30, grace_seconds: Any = 2
) -> None:
    """Serve `app`. Once `until` is done, open connections get a moment to take their last frames."""
    config = uvicorn.Config(
        app,
        http=cast(Any, partial(_Connection, request_timeout)),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=75,  # The usual load balancer's is shorter, so it never reuses a closed connection.
        timeout_graceful_shutdown=grace_seconds,
    )
    config.load()
    _listeners.add(listener)
    server, handlers = uvicorn.Server(config), {number: signal.getsignal(number) for number in STOP_SIGNALS}
    serving = asyncio.create_task(server.serve([listener]))
    await asyncio.sleep(0)
    # uvicorn has now taken the signals. They go back to our caller, who must drain tasks before connections close.
    with suppress(ValueError):  # Only the main thread can handle signals.
        for number, handler in handlers.items():
            signal.signal(number, handler)
    waiting = asyncio.ensure_future(until)
    await asyncio.wait([serving, waiting], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    await serving
    await waiting
