"""Driving the four kinds of function alike. Sync code runs on a thread of its own, off the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from contextlib import aclosing, closing, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple, Protocol

from agentctl.protocol.model import Event, closes_stream
from agentctl.store.records import encode

_RUN_AHEAD = 128  # the weight of the yields that a thread may make before it waits for the event loop
_STOP = object()


class Output(Protocol):
    """Where yields go."""

    is_traced: bool

    def translate(self, value: object, generator: object) -> Sequence[Event]:
        """`generator` is the one that yielded the value, and None if it was returned."""

    def emit(self, events: Sequence[Event]) -> Awaitable[object] | None:
        """None if the agent can go straight on. Else what to await first, which gives the value of its `yield`."""


async def drive(call: Callable[[], object], is_async: bool, output: Output) -> None:
    result = call() if is_async else await _Thread(output).run(call)
    # A decorator can hide what a function is, so go by what it gives.
    while inspect.isawaitable(result):
        result = await result
    if inspect.isgenerator(result):
        result = await _Thread(output).run(partial(lambda generator: generator, result))
    if inspect.isasyncgen(result):
        await _iterate(result, output)
    else:
        await _emit(output, output.translate(result, None))


async def _emit(output: Output, events: Sequence[Event]) -> object:
    return await pause if events and (pause := output.emit(events)) else None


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


def _weight(value: object, events: Sequence[Event]) -> int:
    """By size too, because what piles up becomes one row of the store, and rows have a limit."""
    if type(value) is str:
        return 1 + len(value) // 4096
    return 1 + _RUN_AHEAD // 8 + len(encode(events)) // 4096


class _Step(NamedTuple):
    """What a thread has yielded, and what it does next."""

    events: Sequence[Event]
    then: Literal["runs on", "waits", "ends"]


class _Thread:
    """Keeps a sync function on one thread for its whole life, as its connections and thread-locals may need."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._loop = asyncio.get_running_loop()
        self._steps: asyncio.Queue[_Step] = asyncio.Queue()
        self._replies: SimpleQueue[object] = SimpleQueue()
        self._result: object = None
        self._error: BaseException | None = None
        self._is_stopped = False

    async def run(self, call: Callable[[], object]) -> object:
        work = partial(contextvars.copy_context().run, self._work, call)
        threading.Thread(target=work, name="agentctl-agent", daemon=True).start()
        last = _Step((), "runs on")
        try:
            while last.then != "ends":
                # What has piled up goes on as one, and so shares a write and a commit.
                steps = [await self._steps.get(), *(self._steps.get_nowait() for _ in range(self._steps.qsize()))]
                last = steps[-1]
                await _emit(self._output, [event for step in steps if step.then == "runs on" for event in step.events])
                if last.then == "waits":
                    self._replies.put(await _emit(self._output, last.events))
        except BaseException:
            # A thread cannot be interrupted. It closes its generator at the next yield.
            self._is_stopped = True
            self._replies.put(_STOP)
            while last.then != "ends":
                last = await self._steps.get()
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
        self._post(_Step((), "ends"))

    def _iterate(self, generator: Generator[object, Any, object]) -> object:
        with closing(generator):
            reply, ahead = None, 0
            while reply is not _STOP and not self._is_stopped:
                try:
                    value = generator.send(reply)
                except StopIteration as stop:
                    return stop.value
                events = self._output.translate(value, generator)
                ahead += _weight(value, events)
                # Under a trace, the agent's prints must keep their place among its yields.
                waits = ahead >= _RUN_AHEAD or self._output.is_traced or any(map(closes_stream, events))
                self._post(_Step(events, "waits" if waits else "runs on"))
                reply, ahead = (self._replies.get(), 0) if waits else (None, ahead)
        return None

    def _post(self, step: _Step) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._steps.put_nowait, step)
