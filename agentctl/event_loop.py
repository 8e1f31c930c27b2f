"""Running an event loop, and crossing between it and threads, signals and authors' functions."""

import asyncio
import inspect
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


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


def settle(future: asyncio.Future[None], failure: BaseException | None = None) -> None:
    """Finish a future whose waiter may have been cancelled, or may never come."""
    if future.done():
        return
    if failure:
        future.set_exception(failure)
        future.exception()  # marks it as seen, so that asyncio does not log it
    else:
        future.set_result(None)


async def call_hook(function: Callable[[], Any], is_async: bool | None = None) -> Any:
    """Call an author's function of either kind, and give its result."""
    is_async = inspect.iscoroutinefunction(function) if is_async is None else is_async
    result = function() if is_async else await asyncio.to_thread(function)
    return await result if inspect.isawaitable(result) else result
