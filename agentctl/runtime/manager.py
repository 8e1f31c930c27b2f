"""The tasks that this process runs, and those that it finds without a process."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from agentctl.authoring.agent import Agent
from agentctl.authoring.context import Caller
from agentctl.authoring.yields import Translator
from agentctl.errors import StoreError
from agentctl.protocol.errors import Code, ProtocolError
from agentctl.protocol.log import Entry
from agentctl.protocol.model import CLOSING, WAITING, State, StatusUpdate
from agentctl.protocol.stamps import Stamps
from agentctl.runtime.observer import Observer, logger, never_failing
from agentctl.runtime.runner import TaskRunner, expiry_notice
from agentctl.settings import Settings
from agentctl.store.journal import TakenOverError
from agentctl.store.records import PARKED, Mail, TaskRow
from agentctl.store.store import Store

OWNER_CHECK_SECONDS = 0.5  # After this much silence, a task's owner is checked for signs of life.
RETRY_WINDOW = 24 * 3600 * 10**6  # For this many microseconds, a first message that comes again gets the same task.
_CLEANUP_SECONDS = 2  # The `finally` blocks of agents that were stopped get this long.
_TIDY_SECONDS = 600


def stopping() -> ProtocolError:
    return ProtocolError(Code.INTERNAL_ERROR, "The server is stopping. Try again in a moment.")


def not_found(task_id: str) -> ProtocolError:
    return ProtocolError(Code.TASK_NOT_FOUND, f"There is no task {task_id[:80]!r}.")


class _Slots:
    """The running or the waiting tasks of a process. No client gets so many that there are none left for others."""

    def __init__(self, kind: str, limit: int) -> None:
        self.holders: dict[str, str | None] = {}  # This has the client of each task.
        self._kind, self._limit = kind, limit
        self._held: Counter[str | None] = Counter()

    def add(self, task_id: str, client: str | None) -> None:
        self.holders[task_id] = client
        self._held[client] += 1

    def remove(self, task_id: str) -> None:
        if task_id in self.holders:
            client = self.holders.pop(task_id)
            self._held[client] -= 1
            if not self._held[client]:
                del self._held[client]

    def check(self, client: str | None) -> None:
        """Refuse a client that holds as many slots as are free. The machine's own anonymous caller may take all."""
        own, taken = self._held[client], len(self.holders)
        counted = taken if client is None else taken + own
        if counted < self._limit:
            return
        # Tasks begin to wait without asking, so one client can get past its share. That must not shut the others out.
        excess = max((held - self._limit // 2 for other, held in self._held.items() if other != client), default=0)
        if counted - max(excess, 0) < self._limit:
            return
        limit = f"limit of {self._limit} {self._kind} tasks (max-{self._kind})"
        if taken >= self._limit or not own:
            raise ProtocolError(Code.INTERNAL_ERROR, f"The agent is at its {limit}. Try again later.")
        cause = f"You have {own} {self._kind} tasks, which is your share of the agent's {limit}."
        raise ProtocolError(Code.INTERNAL_ERROR, f"{cause} Finish or cancel some first.")


class TaskManager:
    """Its creator opens and closes the store."""

    def __init__(self, agent: Agent, store: Store, settings: Settings, stamps: Stamps, observer: Observer) -> None:
        self.agent = agent
        self.store = store
        self.settings = settings
        self.stamps = stamps
        self.observer = never_failing(observer)
        self.runners: dict[str, TaskRunner] = {}
        self.is_draining = self.has_stopped = False
        self.chores: list[Callable[[], Awaitable[None]]] = [self.adopt_orphans, self._delete_old_data]
        self._running = _Slots("running", settings.max_running)
        self._waiting = _Slots("waiting", settings.max_waiting)
        self._unstored: set[str] = set()  # These have stopped, and the store still names this process as their owner.
        self._jobs: set[asyncio.Task[None]] = set()
        self._housekeeper: asyncio.Task[None] | None = None
        self._next_tidy = 0.0
        self._changed = asyncio.Event()
        loop = asyncio.get_running_loop()
        store.watcher.expects_mail = lambda: bool(self.runners)
        store.watcher.on_mail = lambda mail: loop.call_soon_threadsafe(self._on_mail, mail)

    def start(self) -> None:
        self._housekeeper = asyncio.create_task(self._keep_house())

    # Tasks of this process

    def check_capacity(self, client: str | None, is_new_task: bool = True) -> None:
        """Refuse to run one more task if there is no room for it."""
        if self.is_draining:
            raise stopping()
        self._running.check(client)
        if is_new_task:
            self._waiting.check(client)

    def add(self, runner: TaskRunner, client: str | None) -> TaskRunner:
        self.runners[runner.task_id] = runner
        self._running.add(runner.task_id, client)
        self._keep(runner.driver)
        self.store.watcher.wake()
        self._announce_workload()
        return runner

    def _keep(self, job: asyncio.Task[None]) -> None:
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._keep(asyncio.create_task(job))

    def on_state_changed(self, runner: TaskRunner) -> None:
        task_id = runner.task_id
        if self.runners.get(task_id) is not runner:
            return
        slots = self._running if task_id in self._running.holders else self._waiting
        client = slots.holders[task_id]
        slots.remove(task_id)
        if runner.is_detached:
            del self.runners[task_id]
            self.observer.left(task_id)
        else:
            (self._waiting if runner.log.row.state in WAITING else self._running).add(task_id, client)
        self._changed.set()
        self._announce_workload()

    def _announce_workload(self) -> None:
        self.observer.workload_changed(len(self._running.holders), len(self._waiting.holders))

    def _on_mail(self, mail: Mail) -> None:
        if runner := self.runners.get(mail.task_id):
            if mail.received:
                caller_id = runner.log.row.caller
                runner.accept(mail.received, Caller(caller_id, mail.claims or {}) if caller_id else None, mail.turn)
            elif mail.kind == "cancel":
                runner.end("canceled")
            elif not runner.is_over:
                runner.log.commit(())  # This fails, and so stops the runner, unless the task is ours again.

    def on_store_failure(self, runner: TaskRunner, failure: StoreError) -> None:
        runner.detach()
        if isinstance(failure, TakenOverError):
            self._spawn(self._close_streams(runner, failure))
        else:
            self._unstored.add(runner.task_id)
            runner.log.abandon(failure)
            self.observer.failed(runner.task_id, self.stamps.reference(), failure)

    async def _close_streams(self, runner: TaskRunner, reason: Exception) -> None:
        """Close the streams of a task that has left this process, with the state that the store has for it."""
        closing = []
        with suppress(StoreError):
            row = await self.store.row(runner.task_id)
            if row and row.state in CLOSING:
                closing = [StatusUpdate(row.id, row.context_id, task.status) for task in await self.store.tasks([row])]
        runner.log.abandon(reason, closing)

    # Tasks of other processes, or of none

    async def current_row(self, task_id: str) -> TaskRow | None:
        """Return the task's row, after dealing with an owner that has died."""
        while True:
            row = await self.store.row(task_id)
            if row is None or row.owner is None or task_id in self.runners:
                return row
            if row.owner == PARKED and row.updated >= self._expiry_line():
                return row
            if row.owner not in (PARKED, self.store.process_id) and await self.store.is_alive(row.owner):
                return row
            await self._adopt(row)

    async def next_entries(self, task_id: str, position: int) -> list[Entry]:
        """Wait for committed entries from `position` on. Returns [] only if the task has ended."""
        timeout = OWNER_CHECK_SECONDS
        while not (entries := await self.store.entries_from(task_id, position)):
            row = await self.current_row(task_id)
            if row is None:
                raise not_found(task_id)
            if row.length <= position:
                if row.owner is None:
                    break
                if self.has_stopped:
                    raise stopping()
                await self.store.watcher.wait_for_entries(task_id, position, timeout)
                timeout = min(2 * timeout, self.settings.lease / 3)
        return entries

    def _expiry_line(self) -> int:
        return self.stamps.now() - int(self.settings.wait_timeout * 1e6)

    async def _adopt(self, row: TaskRow) -> None:
        """Park or fail a task that no process runs."""
        if row.owner == PARKED:
            await self.end_stored_task(row, "failed", expiry_notice(self.settings))
        elif row.state in WAITING and row.resumable:
            with suppress(TakenOverError):
                await self.store.append(row, (), owner=PARKED)
        elif row.owner == self.store.process_id:
            await self.end_stored_task(row, "failed", "The task's output could not be stored, so it was stopped.")
        else:
            await self.end_stored_task(row, "failed", _interrupted("The process that ran this task stopped", row.state))

    async def end_stored_task(self, row: TaskRow, state: State, reason: str = "") -> None:
        """End a task that this process does not run, unless it has changed since `row` was read."""
        update = Translator(row.id, row.context_id, self.stamps).status(state, reason)
        with suppress(TakenOverError):
            await self.store.append(row, (update,))
            self.observer.closed(row.id, row.context_id, state)

    # Housekeeping

    async def _keep_house(self) -> None:
        while True:
            for chore in self.chores:
                try:
                    await chore()
                except StoreError:
                    pass  # Clients meet and report it, and the next round tries again.
                except Exception:
                    logger.exception("Housekeeping failed, and will be tried again.")
            await asyncio.sleep(self.settings.lease / 3)

    async def adopt_orphans(self) -> None:
        """Deal with every task whose owner has died, and every parked one that has expired."""
        orphans: list[TaskRow] = []
        for owner in await self.store.task_owners():
            if owner == PARKED:
                orphans += await self.store.tasks_parked_before(self._expiry_line())
            elif not await self.store.is_alive(owner):
                orphans += await self.store.tasks_owned_by(owner)
        await asyncio.gather(*map(self._adopt, orphans))
        for task_id in list(self._unstored):
            await self.current_row(task_id)
            self._unstored.discard(task_id)

    async def _delete_old_data(self) -> None:
        if time.monotonic() < self._next_tidy:
            return
        days = self.settings.retention_days
        await self.store.discard_old_mail()
        await self.store.forget_first_messages(self.stamps.now() - RETRY_WINDOW)
        while days is not None and await self.store.delete_finished_before(self.stamps.now() - int(days * 86400e6)):
            pass
        self._next_tidy = time.monotonic() + min(_TIDY_SECONDS, (days or 1) * 86400 / 2)

    # Stopping

    async def until_idle(self) -> None:
        while self.runners:
            await self._next_change()

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def stop(self, drain_seconds: float = 0, cause: str = "The server stopped") -> None:
        """Give running tasks time to finish. Then park the resumable waiting ones, and fail the rest with `cause`."""
        self.is_draining = True
        if self._housekeeper:
            self._housekeeper.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_seconds):
                while self._running.holders:
                    await self._next_change()
        for runner in list(self.runners.values()):
            if runner.task_id in self._waiting.holders and runner.log.state in WAITING and runner.log.row.resumable:
                runner.detach()
                self._spawn(self._park(runner))
            else:
                runner.end("failed", _interrupted(cause, runner.log.state))
        with suppress(TimeoutError):  # A store that is out of reach must not keep the process alive.
            await asyncio.wait_for(self.until_idle(), 5 * _CLEANUP_SECONDS)
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=_CLEANUP_SECONDS)
        self.has_stopped = True
        self.store.watcher.end_waits()

    async def _park(self, runner: TaskRunner) -> None:
        with suppress(StoreError):  # The next process to see the task parks it then.
            await self.store.append(runner.log.row, (), owner=PARKED)
        await self._close_streams(runner, stopping())


def _interrupted(cause: str, state: State) -> str:
    if state not in WAITING:
        return f"{cause} while it was working."
    return f"{cause} while it waited for a reply, and the agent is not resumable. Please start a new task."
