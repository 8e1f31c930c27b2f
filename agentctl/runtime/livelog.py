"""A task's log as it grows: in the process that owns the task, and as one reader follows it from any process."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from types import coroutine
from typing import Any

from agentctl.errors import StoreError
from agentctl.event_loop import settle
from agentctl.protocol.log import Entry, Excerpt, Relayed
from agentctl.protocol.model import State, Streamed, Task
from agentctl.store.journal import Done, LogWriter
from agentctl.store.records import TaskRow
from agentctl.store.store import Store
from agentctl.transcript.stream import EventStream

_ENTRY_OVERHEAD = 200  # An entry takes about this many bytes of memory beyond its JSON.
_SEGMENT_BYTES = 2**20  # At most two segments of a log stay in memory.
_COMMITTED_KEPT = 32  # A short turn stays in memory whole, so its Task needs no read from the store.
_MAX_DELIVERY_ITERATIONS = 100  # A reader that needs more of the event loop than this has stalled, and is left behind.
_FINISHED = object()

Write = Callable[[Sequence[Streamed]], Awaitable[None]]


class LiveLog:
    """The log of a task that this process runs. The newest entries are in memory, and the rest in the store."""

    def __init__(
        self, store: Store, writer: LogWriter, on_failure: Done, on_visible: Callable[[Sequence[Entry]], None] | None
    ) -> None:
        self.visible = writer.row.length  # Readers see no further, because what follows must be committed first.
        self.is_full = False  # The agent should await `evict_committed` before it goes on.
        self.delivering: set[Subscription] = set()  # These have been woken, and have yet to pass their entries on.
        self._store = store
        self._writer = writer
        self._loop = writer.loop
        self._on_visible = on_visible
        self._start = writer.row.length
        self._buffer: list[Entry] = []
        self._segment_bytes = 0
        self._commits_pending = 0
        self._last_segment: tuple[int, asyncio.Future[None]] | None = None
        self._waiters: dict[asyncio.Future[None], Subscription | None] = {}
        self._failure: Exception | None = None
        writer.on_failure = on_failure

    @property
    def row(self) -> TaskRow:
        """The task as last committed."""
        return self._writer.row

    @property
    def state(self) -> State:
        """The task's state, counting entries that await their commit."""
        return self._writer.state

    @property
    def end(self) -> int:
        return self._start + len(self._buffer)

    def add(self, events: Sequence[Entry]) -> bool:
        """Show events at once, and commit them with the next group. Returns False if a reader has yet to take them."""
        self._segment_bytes += self._writer.add(events) + _ENTRY_OVERHEAD * len(events)
        self._buffer += events
        self.is_full = self._segment_bytes > _SEGMENT_BYTES
        if self._commits_pending:
            return False
        self.visible += len(events)
        if self._on_visible:
            self._on_visible(events)
        for waiter, subscription in self._waiters.items():
            if not (waiter.done() or (subscription and subscription.write_now(events))):
                self._wake(waiter)
        if self._writer.row.length - self._start > _COMMITTED_KEPT and not self.delivering:
            self._drop_before(self._writer.row.length)  # The readers that keep up have had these.
        return not self.delivering

    def commit(self, entries: Sequence[Entry], then: Callable[[], None] | None = None) -> asyncio.Future[None]:
        """Commit entries, and only then show them. Cancelling the future does not stop that."""
        committed: asyncio.Future[None] = self._loop.create_future()
        on_commit = partial(self._on_commit, self.end + len(entries), committed, then)
        self._segment_bytes += self._writer.add(entries, on_commit)
        self._commits_pending += 1
        self._buffer += entries
        self.is_full = self._segment_bytes > _SEGMENT_BYTES
        return committed

    def _on_commit(
        self, end: int, committed: asyncio.Future[None], then: Callable[[], None] | None, failure: StoreError | None
    ) -> None:
        if not (failure or self._failure):
            self._commits_pending -= 1
            self._show(end if self._commits_pending else self.end)
            if then:
                then()
        settle(committed, failure)

    def _show(self, end: int) -> None:
        shown, self.visible = self.visible, end
        if self._on_visible:
            self._on_visible(self._buffer[shown - self._start : end - self._start])
        for waiter in self._waiters:
            self._wake(waiter)

    def _wake(self, waiter: asyncio.Future[None]) -> None:
        settle(waiter)
        if subscription := self._waiters[waiter]:
            self.delivering.add(subscription)

    async def until_delivered(self) -> None:
        """Let the event loop run, at least once, until each reader that keeps up has passed on what is visible."""
        for _ in range(_MAX_DELIVERY_ITERATIONS):
            await asyncio.sleep(0)
            if not self.delivering:
                return
        self.delivering.clear()

    async def evict_committed(self) -> None:
        """Drop the segment before this one from memory. An agent that outruns the store waits here."""
        earlier, stored = self._last_segment, self._loop.create_future()
        self._last_segment = self.end, stored
        self._writer.add((), partial(settle, stored))
        self._segment_bytes, self.is_full = 0, False
        if earlier:
            await earlier[1]
            self._drop_before(earlier[0])

    def clear_buffer(self) -> None:
        """Drop all that is committed from memory, as a waiting task does."""
        self._drop_before(self.row.length)
        self._segment_bytes, self.is_full, self._last_segment = 0, False, None

    def _drop_before(self, position: int) -> None:
        position = max(self._start, min(position, self.visible))
        del self._buffer[: position - self._start]
        self._start = position

    def close(self) -> None:
        """Let go of the task's runner, so that both are freed with their last reader and not by the collector."""
        self._writer.on_failure = None

    def abandon(self, reason: Exception, last_entries: Sequence[Entry] = ()) -> None:
        """Stop being the source for this task. Readers get `last_entries`, which are not stored, and then `reason`."""
        self._failure = reason
        self._buffer[self.visible - self._start :] = last_entries
        self._show(self.end)

    async def wait(self, position: int, subscription: "Subscription | None" = None) -> None:
        """Wait until there may be something to read at `position`."""
        if position >= self.visible and not self._failure:
            waiter = self._loop.create_future()
            self._waiters[waiter] = subscription
            self.delivering.discard(subscription)
            try:
                await waiter
            finally:
                del self._waiters[waiter]

    async def read(self, position: int) -> list[Entry]:
        """Return the next entries from `position` on, as soon as there are any."""
        while position >= self.visible and not self._failure:
            await self.wait(position)
        return await self.available(position)

    async def available(self, position: int) -> list[Entry]:
        """Return the next entries from `position` on, or [] if there are none yet."""
        if self._failure and position >= self.visible:
            raise self._failure
        if position >= self._start:
            return self._buffer[position - self._start : self.visible - self._start]
        # This reader fell behind, and catches up from the store at its own pace.
        start = self._start
        return (await self._store.entries_from(self.row.id, position))[: start - position]

    async def excerpt(self, turns: int | None, end: int | None = None) -> Excerpt:
        """Return the last turns up to `end`, or as far as the log is visible. It may lack its large files."""
        end = self.visible if end is None else end
        newest, stored = self._buffer[: max(end - self._start, 0)], min(end, self._start)
        earlier = await self._store.excerpt(self.row._replace(length=stored), turns) if stored else None
        return (earlier.plus(newest) if earlier else Excerpt(newest)).last_turns(turns)


class Subscription:
    """One stream: `task` as it stood at the end of `log`, and then the events up to the next closing update.

    A verbatim turn opens with no `task`.
    `source` is the task's live log, or else a function that waits for its stored entries from a position on.
    """

    def __init__(
        self,
        ids: tuple[str, str],
        task: Task | None,
        log: Excerpt,
        source: LiveLog | Callable[[int], Awaitable[list[Entry]]],
    ) -> None:
        self.ids, self.task = ids, task
        self.position = log.end
        self.is_done = False
        self.source = source
        self._stream = EventStream(*ids, log.entries)
        self._write: Write | None = None
        self._unfinished: tuple[Generator[Any, Any, None], object] | None = None
        if isinstance(source, LiveLog):
            source.delivering.add(self)

    async def __aiter__(self) -> AsyncIterator[Sequence[Streamed]]:
        """Give the Task and then the events, in batches of whatever is ready together."""
        try:
            # The Task shares a batch with what is there already, and waits for nothing.
            is_behind = isinstance(self.source, LiveLog) and self.position < self.source.visible
            if self.task:
                yield [self.task, *(self._stream.events(await self._next_entries()) if is_behind else ())]
            while not self.is_done:
                if events := self._stream.events(await self._next_entries()):
                    yield events
        finally:
            self.close()

    async def with_calls(self) -> AsyncGenerator[Streamed | Relayed, None]:
        """Give the Task and each event, with the entries about the task's own children in their places."""
        try:
            if self.task:
                yield self.task
            while not self.is_done:
                for entry in await self._next_entries():
                    for item in (entry,) if type(entry) is Relayed else self._stream.events((entry,)):
                        yield item
        finally:
            self.close()

    async def forward(self, write: Write) -> None:
        """Pass each batch to `write`, as a loop over the subscription would, but a third faster.

        While the reader keeps up, `write` starts on the agent's own stack, with no switch between tasks. So it must
        not care which asyncio task runs it.
        """
        self._write = write
        async for events in self:
            await write(events)

    async def skip_to_end(self) -> None:
        """Wait for the closing update, and drop the events before it."""
        self._write = _write_nothing
        try:
            while not self.is_done:
                await self._next_entries()
        finally:
            self.close()

    def close(self) -> None:
        """Tell the agent not to wait for this reader."""
        self._write = None
        if isinstance(self.source, LiveLog):
            self.source.delivering.discard(self)

    def write_now(self, entries: Sequence[Entry]) -> bool:
        """Pass on entries that the log has just added. Returns False if the reader's own task must take over."""
        if self._write is None:
            return False
        self.position += len(entries)
        if self._write is _write_nothing or not (events := self._stream.events(entries)):
            return True
        writing = self._write(events).__await__()
        try:
            awaited = next(writing, _FINISHED)
        except Exception as error:  # It is the reader's to handle, and not the agent's.
            awaited, writing = None, _raise(error)
        if awaited is not _FINISHED:
            self._unfinished = writing, awaited
        return awaited is _FINISHED

    async def _next_entries(self) -> list[Entry]:
        if isinstance(self.source, LiveLog):
            await self.source.wait(self.position, self)
            if unfinished := self._unfinished:
                self._unfinished = None
                await _finish(*unfinished)
            entries = await self.source.available(self.position)
        else:
            entries = await self.source(self.position)
            self.is_done = not entries
        for index, entry in enumerate(entries):
            if self._stream.closes(entry):
                self.is_done = True
                del entries[index + 1 :]
                break
        self.position += len(entries)
        return entries


async def _write_nothing(events: Sequence[Streamed]) -> None:
    pass


def _raise(error: Exception) -> Generator[Any, Any, None]:
    yield from ()
    raise error


@coroutine
def _finish(writing: Generator[Any, Any, None], awaited: object) -> Generator[Any, Any, None]:
    """Carry on a write that had to wait for `awaited`, in the current task."""
    with closing(writing):
        yield awaited
        yield from writing
