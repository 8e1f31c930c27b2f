"""Driving the four kinds of function alike. Sync code runs on a thread of its own, off the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from contextlib import aclosing, closing, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol

from agentctl.protocol.model import ArtifactUpdate, Event, StatusUpdate

_RUN_AHEAD = 128  # yields that a thread may make before it waits for the event loop
_STOP = object()


class Output(Protocol):
    """Where yields go."""

    is_traced: bool

    def translate(self, value: object, generator: object) -> Sequence[Event]:
        """`generator` is the one that yielded the value, and None if it was returned."""

    def emit(self, events: Sequence[Event]) -> Awaitable[object] | None:
        """None if the agent can go straight on. Else what to await first, which gives the value of its `yield`."""


def must_commit_first(event: Event) -> bool:
    """Changes of state, and the start and end of artifacts. What lies between them streams, as tokens do."""
    if type(event) is StatusUpdate:
        return event.status.state != "working"
    return type(event) is ArtifactUpdate and (not event.append or bool(event.last_chunk))


async def drive(call: Callable[[], object], is_async: bool, output: Output) -> None:
    result = call() if is_async else await _Thread(output).run(call)
    # A decorator can hide what a function is, so go by what it gives.
    while inspect.isawaitable(result):
        result = await result
    if inspect.isgenerator(result):
        result = await _Thread(output).run(partial(lambda generator: generator, result))
    if inspect.isasyncgen(result):
        await _iterate(result, output)
    elif (events := output.translate(result, None)) and (pause := output.emit(events)):
        await pause


async def call_hook(function: Callable[[], Any], is_async: bool | None = None) -> Any:
    """Call an author's function of either kind, and give its result."""
    is_async = inspect.iscoroutinefunction(function) if is_async is None else is_async
    result = function() if is_async else await asyncio.to_thread(function)
    return await result if inspect.isawaitable(result) else result


async def _iterate(generator: AsyncGenerator[object, Any], output: Output) -> None:
    async with aclosing(generator):
        reply = None
        while True:
            try:
                value = await generator.asend(reply)
            except StopAsyncIteration:
                return
            pause = output.emit(output.translate(value, generator))
            reply = await pause if pause else None


class _Thread:
    """Keeps a sync function on one thread for its whole life, as its connections and thread-locals may need."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._loop = asyncio.get_running_loop()
        self._yields: asyncio.Queue[tuple[Sequence[Event], bool] | None] = asyncio.Queue()
        self._replies: SimpleQueue[object] = SimpleQueue()
        self._result: object = None
        self._error: BaseException | None = None
        self._is_stopped = False

    async def run(self, call: Callable[[], object]) -> object:
        work = partial(contextvars.copy_context().run, self._work, call)
        threading.Thread(target=work, name="agentctl-agent", daemon=True).start()
        try:
            while item := await self._yields.get():
                events, is_waiting = item
                pause = self._output.emit(events)
                reply = await pause if pause else None
                if is_waiting:
                    self._replies.put(reply)
        except BaseException:
            # A thread cannot be interrupted. It closes its generator at the next yield.
            self._is_stopped = True
            self._replies.put(_STOP)
            while await self._yields.get():
                pass
            if self._error is None:
                raise
        if self._error:
            raise self._error
        return self._result

    def _work(self, call: Callable[[], object]) -> None:
        try:
            result = call()
            self._result = self._iterate(result) if inspect.isgenerator(result) else result
        except BaseException as error:
            self._error = error
        self._post(None)

    def _iterate(self, generator: Generator[object, Any, object]) -> object:
        with closing(generator):
            reply, ahead = None, 0
            while reply is not _STOP and not self._is_stopped:
                try:
                    value = generator.send(reply)
                except StopIteration as stop:
                    return stop.value
                events = self._output.translate(value, generator)
                ahead += 1 + (len(value) // 4096 if type(value) is str else _RUN_AHEAD // 8)
                # Under a trace, the agent's prints must keep their place among its yields.
                waits = ahead >= _RUN_AHEAD or self._output.is_traced or any(map(must_commit_first, events))
                self._post((events, waits))
                reply, ahead = (self._replies.get(), 0) if waits else (None, ahead)
        return None

    def _post(self, item: tuple[Sequence[Event], bool] | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._yields.put_nowait, item)
