"""Writing logs. One thread commits for every task at once, so commits are shared and never stall the event loop."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from agentctl.errors import StoreError
from agentctl.protocol.log import Effect, Entry, Received, TurnEnd, state_set_by
from agentctl.protocol.model import CLOSING, TERMINAL, TRANSITIONS, WAITING, State, StatusUpdate, Token
from agentctl.store import deliveries, queries
from agentctl.store.database import Database
from agentctl.store.queries import Append, Opening
from agentctl.store.records import HANDED_OVER, PARKED, Mail, TaskRow
from agentctl.store.rows import Lines, RowMaker, encode_entries

GROUP_SECONDS = 0.04  # Entries that no one waits for gather this long before they are committed.
_RETRY_SECONDS = 1  # Any failed commit is tried again for this long.
_RETRY_PAUSE = 0.1

Done = Callable[[StoreError | None], None]


class TakenOverError(StoreError):
    """The task is not as its writer last saw it, because another writer got there first."""


@dataclass(slots=True)
class _Write:
    """One writer's share of a commit."""

    writer: "LogWriter"
    change: Append
    callbacks: list[Done]
    has_client_message: bool
    started: float


class LogWriter:
    """Appends to one task's log, and makes `owner` the task's owner. After a failure it writes nothing more.

    Every entry of every task passes through `add`, so that is the one place where a task's state changes.
    """

    def __init__(self, journal: "Journal", row: TaskRow, owner: str, opening: Opening | None = None) -> None:
        self.row = row  # This is the task as last committed.
        self.state: State = row.state  # This is ahead of `row`, because it counts entries that await their commit.
        self.loop = asyncio.get_running_loop()
        self.failure: StoreError | None = None
        self.on_failure: Done | None = None
        self.is_queued = False
        self._journal = journal
        self._owner = owner
        self._opening = opening
        self._pending: deque[tuple[Lines, Sequence[Entry], State, Done | None]] = deque()
        self._end = row.length
        self._rows = RowMaker(row.length)

    def add(self, entries: Sequence[Entry], done: Done | None = None) -> int:
        """Queue entries, and return their size. With `done`, commit at once and then call it on the event loop."""
        for entry in entries:
            if type(entry) is not Token and (state := state_set_by(entry)):
                # An executor's task may move to any state until it has ended, as on the SDK's server.
                is_free = self.row.is_verbatim and (self.state not in TERMINAL or type(entry) is TurnEnd)
                if not (is_free or state in TRANSITIONS[self.state]):
                    raise RuntimeError(f"Task {self.row.id} cannot go from {self.state} to {state}.")
                self.state = state
        lines = encode_entries(entries, self._end, self.row.caller)
        self._end += lines.length
        self._pending.append((lines, entries, self.state, done))
        if done or not self.is_queued:
            self._journal.enqueue(self, urgent=done is not None)
        return len(lines.text) + (sum(map(len, lines.files.values())) if lines.files else 0)

    def take_pending(self) -> _Write:
        """Return all that is queued as one change. Only the journal's thread calls this."""
        self.is_queued = False
        items = [self._pending.popleft() for _ in range(len(self._pending))]
        entries = [entry for _, group, _, _ in items for entry in group]
        kinds, row = set(map(type, entries)), self.row
        state = items[-1][2] if items else row.state
        end = entries[-1] if entries and type(entries[-1]) is TurnEnd else None
        is_parked = bool(end) if row.is_verbatim else row.per_turn and state in WAITING
        owner = None if state in TERMINAL else PARKED if is_parked else self._owner
        updated = max(row.updated, _time_of_last_status(entries))
        is_quick_reply = row.is_quick_reply or bool(end and end.is_quick_reply)
        after = TaskRow(*row[:6], state, updated, owner, row.length + len(entries), row.per_turn, is_quick_reply)
        added = [item[0] for item in items if item[0].length]
        # Anything else can be done again. What must outlive a power cut is how a turn closed, and what `once` did.
        must_sync = state in CLOSING or (Effect in kinds and any(map(_is_once, entries)))
        merges_from, rows = self._rows.rows(added, ends_turn=state != "working")
        files = {key: content for lines in added if lines.files for key, content in lines.files.items()}
        change = Append(row, after, rows, merges_from, files, must_sync, None if row.length else self._opening)
        return _Write(self, change, [done for *_, done in items if done], Received in kinds, time.monotonic())


def _is_once(entry: Entry) -> bool:
    return type(entry) is Effect and entry.kind == "once"


def _time_of_last_status(entries: list[Entry]) -> int:
    for entry in reversed(entries):
        if type(entry) is StatusUpdate:
            return entry.status.timestamp or 0
        if type(entry) is Token or type(entry) is Received or type(entry) is TurnEnd:
            return entry.timestamp
    return 0


class Journal:
    def __init__(self, database: Database, process_id: str) -> None:
        self._database = database
        self._process_id = process_id
        self.on_commit: Callable[[float], None] | None = None  # This gets the seconds that each took, on its thread.
        self._queue: deque[LogWriter] = deque()
        self._retries: dict[LogWriter, _Write] = {}
        self._wakeup: SimpleQueue[bool] = SimpleQueue()  # True asks for a commit at once.
        self._is_awake = self._is_closing = False
        self._commit_requested_on: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._work, name="agentctl-journal", daemon=True)
        self._thread.start()

    def enqueue(self, writer: LogWriter, urgent: bool) -> None:
        if not writer.is_queued:
            writer.is_queued = True
            self._queue.append(writer)
        if not (urgent or self._is_awake):
            self._is_awake = True
            self._wakeup.put(False)
        # The request waits for the loop's next iteration, so that all the tasks that move in this one share a commit.
        if urgent and self._commit_requested_on is not writer.loop:
            self._commit_requested_on = writer.loop
            writer.loop.call_soon(self._request_commit)

    def _request_commit(self) -> None:
        self._commit_requested_on = None
        self._wakeup.put(True)

    def close(self) -> None:
        self._is_closing = True
        self._wakeup.put(True)
        self._thread.join()

    def _work(self) -> None:
        while not self._is_closing or self._queue or self._retries:
            self._wait_for_work()
            writes, self._retries = self._retries, {}
            for writer in [self._queue.popleft() for _ in range(len(self._queue))]:
                if writer in writes:  # Its newer entries wait until the older ones are stored.
                    self._queue.append(writer)
                else:
                    writes[writer] = writer.take_pending()
            self._commit([w for w in writes.values() if (w.change.rows or w.callbacks) and not w.writer.failure])
            _report([write for writer, write in writes.items() if writer not in self._retries])

    def _wait_for_work(self) -> None:
        if self._retries:
            time.sleep(_RETRY_PAUSE)
        elif not (self._is_closing or (self._queue and self._wakeup.empty()) or self._wakeup.get()):
            with suppress(Empty):
                self._wakeup.get(timeout=GROUP_SECONDS)
        while not self._wakeup.empty():
            self._wakeup.get()
        self._is_awake = False

    def _commit(self, writes: list[_Write]) -> None:
        started = time.perf_counter()
        try:
            rows = self._write([write.change for write in writes]) if writes else []
        except Exception as error:  # Whatever it is, those who wait must hear of it.
            self._on_error(writes, error if isinstance(error, StoreError) else StoreError(f"{error!r} in the store."))
            return
        if self.on_commit and writes:
            self.on_commit(time.perf_counter() - started)
        for write, row in zip(writes, rows, strict=True):
            if row:
                write.writer.row = row
            else:
                write.writer.failure = TakenOverError(f"Another process took over task {write.writer.row.id}.")

    def _on_error(self, writes: list[_Write], failure: StoreError) -> None:
        for write in writes:
            write.change = write.change._replace(is_retry=True)
        if len(writes) > 1 and not failure.is_outage:  # One task's entries may be the cause, so the rest go apart.
            self._commit(writes[::2])
            self._commit(writes[1::2])
            return
        for write in writes:
            # A client can send its message again, but an agent's output would be lost.
            waits_out_outage = failure.is_outage and not (write.has_client_message or self._is_closing)
            limit = max(_RETRY_SECONDS, self._database.outage_seconds if waits_out_outage else 0)
            if time.monotonic() - write.started < limit:
                self._retries[write.writer] = write
            else:
                write.writer.failure = failure

    def _write(self, changes: list[Append]) -> list[TaskRow | None]:
        with self._database.session(write=True, sync=any(change.must_sync for change in changes)) as session:
            rows = queries.append(session, changes)
            # The last owner may be only frozen. When it wakes, it must stop serving the task from memory.
            mine = self._process_id, PARKED, HANDED_OVER, None
            taken = [c.before for c, row in zip(changes, rows, strict=True) if row and c.before.owner not in mine]
            for before in taken:
                deliveries.post_mail(session, before.owner or "", Mail(before.id, "taken"))
            grown = [change.before.id for change in changes if change.before.length]
            self._database.notify(session, grown, {before.owner or "" for before in taken})
        return rows


def _report(writes: list[_Write]) -> None:
    """Tell those who wait how their commits went, with one wake-up for each event loop."""
    calls: dict[asyncio.AbstractEventLoop, list[tuple[Done, StoreError | None]]] = {}
    for write in writes:
        writer, callbacks = write.writer, write.callbacks
        if writer.failure and writer.on_failure:
            callbacks, writer.on_failure = [writer.on_failure, *callbacks], None
        for done in callbacks:
            calls.setdefault(writer.loop, []).append((done, writer.failure))
    for loop, batch in calls.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_call_all, loop, batch)


def _call_all(loop: asyncio.AbstractEventLoop, batch: list[tuple[Done, StoreError | None]]) -> None:
    for done, failure in batch:
        try:
            done(failure)
        except Exception as error:  # The other tasks of this commit must still hear of it.
            loop.call_exception_handler({"message": "A commit's callback failed.", "exception": error})
