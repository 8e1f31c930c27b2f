"""A task's log in the process that owns it: the newest entries in memory, and the rest in the store."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from agentctl.errors import StoreError
from agentctl.event_loop import settle
from agentctl.protocol.log import Entry
from agentctl.protocol.model import Event
from agentctl.store import queries
from agentctl.store.journal import Done
from agentctl.store.records import TaskRow
from agentctl.store.store import Store

_ENTRY_OVERHEAD = 200  # bytes that an entry takes in memory beyond its JSON
_STRETCH_BYTES = 2**20  # at most two stretches stay in memory

Sink = Callable[[Sequence[Event]], bool]
"""Takes events as they are added, with no switch to its reader's task, and says whether it can take more."""


class LiveLog:
    def __init__(
        self, store: Store, row: TaskRow, on_failure: Done, on_visible: Callable[[Sequence[Entry]], None] | None
    ) -> None:
        self.visible = row.length  # readers see no further, because what follows must be committed first
        self.is_heavy = False
        self._store = store
        self._writer = store.writer(row, on_failure)
        self._loop = self._writer.loop
        self._on_visible = on_visible
        self._start = row.length
        self._tail: list[Entry] = []
        self._weight = 0
        self._commits_pending = 0
        self._last_stretch: tuple[int, asyncio.Future[None]] | None = None
        self._readers: dict[asyncio.Future[None], Sink | None] = {}
        self._failure: Exception | None = None

    @property
    def row(self) -> TaskRow:
        """As last committed."""
        return self._writer.row

    @property
    def end(self) -> int:
        return self._start + len(self._tail)

    def add(self, events: Sequence[Event]) -> bool:
        """Show events at once, and commit them with the next group. False if a reader has yet to take them."""
        self._tail += events
        self._weight += self._writer.add(events) + _ENTRY_OVERHEAD * len(events)
        self.is_heavy = self._weight > _STRETCH_BYTES
        if self._commits_pending:
            return False
        self.visible += len(events)
        if self._on_visible:
            self._on_visible(events)
        all_taken = True
        for reader, sink in self._readers.items():
            if not (reader.done() or (sink and sink(events))):
                reader.set_result(None)
                all_taken = False
        return all_taken

    def commit(self, entries: Sequence[Entry], then: Callable[[], None] | None = None) -> asyncio.Future[None]:
        """Commit entries, and only then show them. Cancelling the future does not stop that."""
        committed: asyncio.Future[None] = self._loop.create_future()
        self._commits_pending += 1
        self._tail += entries
        self._weight += self._writer.add(entries, partial(self._committed, self.end, committed, then))
        self.is_heavy = self._weight > _STRETCH_BYTES
        return committed

    def _committed(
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
            self._on_visible(self._tail[shown - self._start : end - self._start])
        for reader in self._readers:
            settle(reader)

    async def shed(self) -> None:
        """Drop the stretch before this one from memory. An agent that outruns the store waits here."""
        earlier, stored = self._last_stretch, self._loop.create_future()
        self._last_stretch = self.end, stored
        self._writer.add((), partial(settle, stored))
        self._weight, self.is_heavy = 0, False
        if earlier:
            await earlier[1]
            self._forget(earlier[0])

    def rest(self) -> None:
        """Keep nothing in memory while the task waits."""
        self._forget(self.row.length)
        self._weight, self.is_heavy, self._last_stretch = 0, False, None

    def _forget(self, position: int) -> None:
        position = min(position, self.visible)
        del self._tail[: position - self._start]
        self._start = position

    def close(self) -> None:
        """Let go of the run, so that both are freed with their last reader and not by the garbage collector."""
        self._writer.on_failure = None

    def abandon(self, reason: Exception, farewell: Sequence[Entry] = ()) -> None:
        """Stop being the source for this task. Readers get `farewell`, which is not stored, and then `reason`."""
        self._failure = reason
        self._tail[self.visible - self._start :] = farewell
        self._show(self.end)

    async def wait(self, position: int, sink: Sink | None = None) -> None:
        """Until there may be something to read at `position`, or `sink` wants no more."""
        if position >= self.visible and not self._failure:
            reader = self._loop.create_future()
            self._readers[reader] = sink
            try:
                await reader
            finally:
                del self._readers[reader]

    async def read(self, position: int) -> list[Entry]:
        """The next entries from `position` on, as soon as there are any."""
        while position >= self.visible and not self._failure:
            await self.wait(position)
        return await self.available(position)

    async def available(self, position: int) -> list[Entry]:
        if self._failure and position >= self.visible:
            raise self._failure
        if position >= self._start:
            return self._tail[position - self._start : self.visible - self._start]
        # This reader fell behind, and catches up from the store at its own pace.
        start = self._start
        return (await self._store.read(queries.entries_from, self.row.id, position))[: start - position]

    async def entries(self) -> list[Entry]:
        """The whole log, as far as it is visible now."""
        tail = self._tail[: self.visible - self._start]
        return await self._store.entries(self.row._replace(length=self._start)) + tail if self._start else tail
