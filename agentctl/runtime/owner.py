"""This process as an owner of tasks: those that it runs, and those that it finds without an owner."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from agentctl.authoring.agent import Agent
from agentctl.authoring.yields import Translator
from agentctl.errors import StoreError
from agentctl.protocol.jsonrpc import Code, RpcError
from agentctl.protocol.lifecycle import CLOSING, WAITING, State
from agentctl.protocol.model import StatusUpdate
from agentctl.protocol.stamps import Stamps
from agentctl.runtime.observer import Observer
from agentctl.runtime.run import Run, expiry_notice
from agentctl.settings import Settings
from agentctl.store import queries
from agentctl.store.journal import TakenOverError
from agentctl.store.records import PARKED, Mail, TaskRow
from agentctl.store.store import Store

_CLEANUP_SECONDS = 2  # for the `finally` blocks of agents that were stopped


def stopping() -> RpcError:
    return RpcError(Code.INTERNAL_ERROR, "The server is stopping. Try again in a moment.")


class Owner:
    def __init__(self, agent: Agent, store: Store, settings: Settings, stamps: Stamps, observer: Observer) -> None:
        self.agent = agent
        self.store = store
        self.settings = settings
        self.stamps = stamps
        self.observer = observer
        self.turns_to_send = 1  # of the event loop, for a frame to get from the log to a socket
        self.runs: dict[str, Run] = {}
        self.is_draining = self.has_stopped = False
        self._waiting: set[str] = set()
        self._dropped: set[str] = set()  # the store still names this process as their owner
        self._jobs: set[asyncio.Task[None]] = set()
        self._moved = asyncio.Event()
        loop = asyncio.get_running_loop()
        store.watcher.expects_mail = lambda: bool(self.runs)
        store.watcher.on_mail = lambda mail: loop.call_soon_threadsafe(self._on_mail, mail)

    @property
    def running(self) -> int:
        return len(self.runs) - len(self._waiting)

    def admit(self) -> None:
        """Refuse a new task at once if there is no room for it."""
        if self.is_draining:
            raise stopping()
        if self.running >= self.settings.max_running:
            limit = f"{self.settings.max_running} running tasks (max-running)"
        elif len(self._waiting) >= self.settings.max_waiting:
            limit = f"{self.settings.max_waiting} waiting tasks (max-waiting)"
        else:
            return
        raise RpcError(Code.INTERNAL_ERROR, f"The agent is at its limit of {limit}. Try again later.")

    def hold(self, run: Run) -> Run:
        self.runs[run.task_id] = run
        self._keep(run.driver)
        self.store.watcher.wake()
        self.observer.workload_changed(self.running, len(self._waiting))
        return run

    def _keep(self, job: asyncio.Task[None]) -> None:
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._keep(asyncio.create_task(job))

    def moved(self, run: Run) -> None:
        if self.runs.get(run.task_id) is not run:
            return
        if run.has_left:
            del self.runs[run.task_id]
            self.observer.left(run.task_id)
        if run.state in WAITING and not run.has_left:
            self._waiting.add(run.task_id)
        else:
            self._waiting.discard(run.task_id)
        self._moved.set()
        self.observer.workload_changed(self.running, len(self._waiting))

    def _on_mail(self, mail: Mail) -> None:
        if run := self.runs.get(mail.task_id):
            if mail.received:
                run.accept(mail.received, mail.turn)
            elif mail.kind == "cancel":
                run.end("canceled")
            elif not run.is_over:
                run.log.commit(())  # fails, and so ends the run, unless the task has come back to this process

    def lost(self, run: Run, failure: StoreError) -> None:
        run.leave()
        if isinstance(failure, TakenOverError):
            self._spawn(self._see_off(run, failure))
        else:
            self._dropped.add(run.task_id)
            run.log.abandon(failure)
            self.observer.failed(run.task_id, self.stamps.reference(), failure)

    async def _see_off(self, run: Run, reason: Exception) -> None:
        """Close the streams of a task that has left this process, with the state that the store has for it."""
        farewell = []
        with suppress(StoreError):
            row = await self.store.read(queries.row, run.task_id)
            if row and row.state in CLOSING:
                farewell = [StatusUpdate(row.id, row.context_id, task.status) for task in await self.store.tasks([row])]
        run.log.abandon(reason, farewell)

    # Tasks that no process runs

    async def current_row(self, task_id: str) -> TaskRow | None:
        """The task's row, after dealing with an owner that has died."""
        while True:
            row = await self.store.read(queries.row, task_id)
            if row is None or row.owner is None or task_id in self.runs:
                return row
            if row.owner == PARKED and row.updated >= self._expiry_line():
                return row
            if row.owner not in (PARKED, self.store.owner) and await self.store.is_alive(row.owner):
                return row
            await self._adopt(row)

    def _expiry_line(self) -> int:
        return self.stamps.now() - int(self.settings.wait_timeout * 1e6)

    async def _adopt(self, row: TaskRow) -> None:
        if row.owner == PARKED:
            await self.end_from_outside(row, "failed", expiry_notice(self.settings))
        elif row.state in WAITING and row.resumable:
            with suppress(TakenOverError):
                await self.store.append(row, (), PARKED)
        elif row.owner == self.store.owner:
            await self.end_from_outside(row, "failed", "The task's output could not be stored, so it was stopped.")
        else:
            await self.end_from_outside(
                row, "failed", _interrupted("The process that ran this task stopped", row.state)
            )

    async def end_from_outside(self, row: TaskRow, state: State, reason: str = "") -> None:
        """End a task that this process does not run, unless it has changed since `row` was read."""
        update = Translator(row.id, row.context_id, self.stamps).status(state, reason)
        with suppress(TakenOverError):
            await self.store.append(row, (update,))
            self.observer.closed(row.id, row.context_id, state)

    async def sweep(self) -> None:
        """Deal with every task whose owner has died, and every parked one that has expired."""
        orphans: list[TaskRow] = []
        for owner in await self.store.read(queries.owners):
            if owner == PARKED:
                orphans += await self.store.read(queries.parked_before, self._expiry_line())
            elif not await self.store.is_alive(owner):
                orphans += await self.store.read(queries.owned_by, owner)
        await asyncio.gather(*map(self._adopt, orphans))
        for task_id in list(self._dropped):
            await self.current_row(task_id)
            self._dropped.discard(task_id)

    # Stopping

    async def until_idle(self) -> None:
        while self.runs:
            await self._next_move()

    async def _next_move(self) -> None:
        self._moved.clear()
        await self._moved.wait()

    async def stop(self, drain_seconds: float, cause: str) -> None:
        """Give running tasks time to finish. Then park the resumable waiting ones, and fail the rest with `cause`."""
        self.is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_seconds):
                while self.running:
                    await self._next_move()
        for run in list(self.runs.values()):
            if run.task_id in self._waiting and run.state in WAITING and run.log.row.resumable:
                run.leave()
                self._spawn(self._park(run))
            else:
                run.end("failed", _interrupted(cause, run.state))
        await self.until_idle()
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=_CLEANUP_SECONDS)
        self.has_stopped = True
        self.store.watcher.end_waits()

    async def _park(self, run: Run) -> None:
        with suppress(StoreError):  # the next process to see the task parks it then
            await self.store.append(run.log.row, (), PARKED)
        await self._see_off(run, stopping())


def _interrupted(cause: str, state: str) -> str:
    if state not in WAITING:
        return f"{cause} while it was working."
    return f"{cause} while it waited for a reply, and the agent is not resumable. Please start a new task."
