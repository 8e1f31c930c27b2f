"""The listening socket, and uvicorn on it."""

import asyncio
import errno
import socket
import sys
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from agentctl.errors import AgentctlError

_BACKLOG = 2048
_OPEN_FILES = 24_000


def listen(host: str, port: int) -> socket.socket:
    try:
        # As bytes, or Python first loads its codec for international names.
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
    """The usual limit of 256 or 1,024 open files would be met long before `max-running`."""
    if sys.platform != "win32":
        import resource

        allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if ceiling == resource.RLIM_INFINITY else min(_OPEN_FILES, ceiling)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, wanted), ceiling))


async def serve_until(app: ASGIApp, listener: socket.socket, until: Awaitable[object], grace_seconds: Any = 2) -> None:
    """Serve `app`. Once `until` is done, open connections get a moment to take their last frames."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=75,  # longer than the usual load balancer's, which would else reuse a closed connection
        timeout_graceful_shutdown=grace_seconds,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    waiting = asyncio.ensure_future(until)
    await asyncio.wait([serving, waiting], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    await serving
    await waiting


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # tasks must be drained before connections close, so the caller handles signals
