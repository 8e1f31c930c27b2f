"""Writing logs. One thread commits for every task at once, so commits are shared and never stall the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from agentctl.errors import StoreError
from agentctl.protocol.lifecycle import TERMINAL
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import StatusUpdate, Token
from agentctl.store import mailbox, queries
from agentctl.store.database import Database
from agentctl.store.records import PARKED, Mail, TaskRow, encode

GROUP_SECONDS = 0.04  # how long entries that no one waits for gather before they are committed

Done = Callable[[StoreError | None], None]


class TakenOverError(StoreError):
    """The task is not as its writer last saw it: another writer got there first."""


class LogWriter:
    """Appends to one task's log, and makes `owner` its owner. After one failure it writes nothing more."""

    def __init__(self, journal: "Journal", row: TaskRow, owner: str, on_failure: Done | None = None) -> None:
        self.row = row  # as last committed
        self.loop = asyncio.get_running_loop()
        self.failure: StoreError | None = None
        self.on_failure = on_failure
        self.is_queued = False
        self._journal = journal
        self._owner = owner
        self._pending: deque[tuple[bytes, Sequence[Entry], Done | None]] = deque()

    def add(self, entries: Sequence[Entry], done: Done | None = None) -> int:
        """With `done`, commit at once and then call it on the event loop. Returns the entries' size."""
        lines = encode(entries[0]) if len(entries) == 1 else b"\n".join(map(encode, entries))
        self._pending.append((lines, entries, done))
        if done or not self.is_queued:
            self._journal.enqueue(self, urgent=done is not None)
        return len(lines)

    def take(self) -> tuple[queries.Append, list[Done]]:
        """For the journal's thread: all that is pending, as one change."""
        self.is_queued = False
        items = [self._pending.popleft() for _ in range(len(self._pending))]
        entries = [entry for _, group, _ in items for entry in group]
        row = self.row
        state, updated = row.state, row.updated
        for entry in reversed(entries):
            if type(entry) is StatusUpdate:
                state, updated = entry.status.state, max(updated, entry.status.timestamp or 0)
                break
            if type(entry) is Token or type(entry) is Received:
                state, updated = "working", max(updated, entry.timestamp)
                break
        owner = None if state in TERMINAL else self._owner
        state = "message" if row.state == "message" else state
        after = TaskRow(*row[:6], state, updated, owner, row.length + len(entries))
        # A power cut fails a running task anyway. What must outlive one is how a turn closed, and what `once` did.
        must_sync = state != "working" or Effect in map(type, entries)
        lines = b"\n".join([lines for lines, _, _ in items if lines])
        return queries.Append(row, after, lines, must_sync), [done for _, _, done in items if done]


class Journal:
    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner
        self._queue: deque[LogWriter] = deque()
        self._bell: SimpleQueue[bool] = SimpleQueue()  # True asks for a commit at once
        self._is_rung = self._is_closing = False
        self._hurrying: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._work, name="agentctl-journal", daemon=True)
        self._thread.start()

    def enqueue(self, writer: LogWriter, urgent: bool) -> None:
        if not writer.is_queued:
            writer.is_queued = True
            self._queue.append(writer)
        if not self._is_rung:
            self._is_rung = True
            self._bell.put(False)
        # Not until this turn of the loop is over, so that all the tasks that move in it share the commit.
        if urgent and self._hurrying is not writer.loop:
            self._hurrying = writer.loop
            writer.loop.call_soon(self._hurry)

    def _hurry(self) -> None:
        self._hurrying = None
        self._bell.put(True)

    def close(self) -> None:
        self._is_closing = True
        self._bell.put(True)
        self._thread.join()

    def _work(self) -> None:
        while not self._is_closing or self._queue:
            if not self._is_closing and not self._bell.get():
                with suppress(Empty):
                    self._bell.get(timeout=GROUP_SECONDS)
            while not self._bell.empty():
                self._bell.get()
            self._is_rung = False
            if self._queue:
                self._commit([self._queue.popleft() for _ in range(len(self._queue))])

    def _commit(self, writers: list[LogWriter]) -> None:
        taken = [writer.take() for writer in writers]
        wanted = [
            (w, change)
            for w, (change, done) in zip(writers, taken, strict=True)
            if (change.lines or done) and not w.failure
        ]
        try:
            verdicts = self._write([change for _, change in wanted]) if wanted else []
        except Exception as error:  # whatever it is, those who wait must hear of it
            failure = error if isinstance(error, StoreError) else StoreError(f"The store failed: {error!r}.")
            for writer, _ in wanted:
                writer.failure = failure
        else:
            for (writer, change), accepted in zip(wanted, verdicts, strict=True):
                if accepted:
                    writer.row = change.after
                else:
                    writer.failure = TakenOverError(f"Another process took over task {writer.row.id}.")
        calls: dict[asyncio.AbstractEventLoop, list[tuple[Done, StoreError | None]]] = {}
        for writer, (_, waiting) in zip(writers, taken, strict=True):
            if writer.failure and writer.on_failure:
                waiting, writer.on_failure = [writer.on_failure, *waiting], None
            for done in waiting:
                calls.setdefault(writer.loop, []).append((done, writer.failure))
        for loop, batch in calls.items():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_call_all, batch)

    def _write(self, changes: list[queries.Append]) -> list[bool]:
        with self._database.session(write=True, sync=any(change.must_sync for change in changes)) as session:
            verdicts = queries.append(session, self._database.row_lock, changes)
            for (before, *_), accepted in zip(changes, verdicts, strict=True):
                # The last owner may be only frozen. When it wakes, it must stop serving the task from memory.
                if accepted and before.owner not in (self._owner, PARKED, None):
                    mailbox.post(session, before.owner, Mail(before.id, "taken"))
            self._database.announce(session)
        return verdicts


def _call_all(batch: list[tuple[Done, StoreError | None]]) -> None:
    for done, failure in batch:
        done(failure)
