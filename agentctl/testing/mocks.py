"""Serving a test's stand-in for an API that the agent calls."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from starlette.types import ASGIApp, Receive, Scope, Send

from agentctl.event_loop import new_loop, run_loop
from agentctl.http.listener import listen, serve_until


@contextmanager
def served(app: ASGIApp) -> Iterator[str]:
    """Serve an app on its own thread, so that a blocking client can call it. What it raises fails the test."""
    listener, loop, ended = listen("127.0.0.1", 0), new_loop(), asyncio.Event()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    errors: list[Exception] = []

    async def watched(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except Exception as error:
            errors.append(error)

    def serve() -> None:
        with closing(loop), listener:
            run_loop(serve_until(watched, listener, ended.wait()), loop)

    # Never joined: uvicorn takes 0.2 s to stop, and the next test need not wait for that.
    threading.Thread(target=serve, name="agentctl-mock").start()
    try:
        yield url
    finally:
        loop.call_soon_threadsafe(ended.set)
    if errors:
        raise errors[0]
