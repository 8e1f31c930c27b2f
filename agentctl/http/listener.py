"""The listening socket, and uvicorn on it."""

import asyncio
import errno
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import uvicorn
from starlette.types import ASGIApp

from agentctl.errors import AgentctlError

T = TypeVar("T")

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


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:  # there is none for Windows
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def run_loop(main: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Like asyncio.run, but proof against sys.exit() in a task that an agent made."""
    running = loop or new_loop()
    asyncio.set_event_loop(running)
    task = running.create_task(main)
    task.add_done_callback(lambda _: running.stop())
    while not task.done():
        with suppress(SystemExit):  # it also reaches whoever awaits that task, and fails only their task
            running.run_forever()
    return task.result()


def in_background(wait: Callable[[], T]) -> asyncio.Future[T]:
    """Block on a thread that, unlike an executor's, never holds up the process's exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(wait())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(result)


@contextmanager
def on_stop_signal(callback: Callable[[], object]) -> Iterator[None]:
    """Call back on the loop at the first Ctrl-C or SIGTERM. A second Ctrl-C ends the process there and then."""
    loop = asyncio.get_running_loop()
    is_stopping = False

    def handle(number: int, frame: object) -> None:
        nonlocal is_stopping
        if is_stopping and number == signal.SIGINT:
            os._exit(130)
        is_stopping = True
        loop.call_soon_threadsafe(callback)

    before = {}
    with suppress(ValueError):  # not the main thread
        before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
