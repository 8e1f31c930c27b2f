"""Get, list, subscribe and cancel. Each works the same on the process that owns the task and on any other."""

import base64
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from agentctl.authoring.context import Caller
from agentctl.protocol import calls
from agentctl.protocol.jsonrpc import Code, RpcError, invalid_param
from agentctl.protocol.lifecycle import TERMINAL
from agentctl.protocol.log import Entry
from agentctl.protocol.model import Task, text_of
from agentctl.protocol.transcript import fold, limit_history
from agentctl.runtime.follower import Follower, not_found
from agentctl.runtime.livelog import LiveLog
from agentctl.runtime.owner import Owner
from agentctl.store import queries
from agentctl.store.journal import TakenOverError
from agentctl.store.records import Mail, TaskRow

_CANCEL_PATIENCE = 1.0  # seconds that an owner gets to cancel a task itself, before it is done over its head
_UNGUESSABLE_LENGTH = 32


class Requester(NamedTuple):
    caller: Caller | None = None
    is_developer: bool = False  # the author's own tools, or a direct caller of `dev`

    @property
    def id(self) -> str:
        return self.caller.id if self.caller else ""


class Tasks:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._store = owner.store

    async def row(self, task_id: str, requester: Requester) -> TaskRow:
        """Another caller's task looks as if it did not exist."""
        run = self._owner.runs.get(task_id)
        row = run.log.row if run else await self._owner.current_row(task_id)
        if row is None or row.caller != requester.id or row.state == "message":
            raise not_found(task_id)
        return row

    async def log(self, task_id: str, requester: Requester) -> tuple[TaskRow, list[Entry], LiveLog | None]:
        """The task's row, its entries so far, and the live log if this process runs it."""
        row = await self.row(task_id, requester)
        if run := self._owner.runs.get(task_id):
            log = run.log
            return row, await log.entries(), log
        if not (entries := await self._store.entries(row)):
            raise not_found(task_id)
        return row, entries, None

    async def get(self, call: calls.Get, requester: Requester) -> Task:
        row = await self.row(call.task_id, requester)
        return limit_history(await self._task(row), call.history_length)

    async def _task(self, row: TaskRow) -> Task:
        for task in await self._tasks([row]):
            return task
        raise not_found(row.id)

    async def _tasks(self, rows: list[TaskRow]) -> list[Task]:
        live = {row.id: run.log for row in rows if (run := self._owner.runs.get(row.id))}
        tasks = {task.id: task for task in await self._store.tasks([row for row in rows if row.id not in live])}
        for task_id, log in live.items():
            tasks[task_id] = fold(task_id, log.row.context_id, await log.entries())
        return [tasks[row.id] for row in rows if row.id in tasks]

    async def page(self, call: calls.List, requester: Requester) -> calls.Page:
        after = _read_page_token(call.page_token) if call.page_token else None
        # Anonymous callers cannot be told apart, so all that they can claim is a conversation whose id is a secret.
        if not (requester.caller or requester.is_developer or len(call.context_id or "") >= _UNGUESSABLE_LENGTH):
            return calls.Page([], "", call.page_size, 0)
        await self._owner.sweep()
        rows, total = await self._store.read(queries.page, requester.id, call, after)
        tasks = [limit_history(task, call.history_length) for task in await self._tasks(rows[: call.page_size])]
        for task in tasks:
            task.artifacts = (task.artifacts or []) if call.include_artifacts else None
        token = _page_token(rows[call.page_size - 1]) if len(rows) > call.page_size else ""
        return calls.Page(tasks, token, call.page_size, total)

    async def subscribe(self, call: calls.Subscribe, requester: Requester) -> Follower:
        row, entries, log = await self.log(call.task_id, requester)
        task = fold(row.id, row.context_id, entries)
        if task.status.state in TERMINAL:
            raise RpcError(Code.UNSUPPORTED_OPERATION, f"{describe_end(task)} Get it instead of subscribing.")
        return Follower(self._owner, task, len(entries), log)

    async def cancel(self, call: calls.Cancel, requester: Requester) -> Task:
        row = await self.row(call.task_id, requester)
        was_over = row.state in TERMINAL
        deadline = None
        while row.state not in TERMINAL:
            if run := self._owner.runs.get(row.id):
                run.end("canceled")
                with suppress(TakenOverError):
                    await run.log.read(run.log.end - 1)
            elif row.owner and deadline is None:
                # The owner does it if it can, because only it has the tokens that are sent but not yet stored.
                await self._store.post(row.owner, Mail(row.id, "cancel"))
                deadline = time.monotonic() + _CANCEL_PATIENCE
            elif row.owner and deadline and (left := deadline - time.monotonic()) > 0:
                await self._store.watcher.growth(row.id, row.length, left)
            else:
                await self._owner.end_from_outside(row, "canceled")
            row = await self.row(call.task_id, requester)
        task = await self._task(row)
        if was_over or row.state != "canceled":
            raise RpcError(Code.TASK_NOT_CANCELABLE, f"{describe_end(task)} It cannot be canceled.")
        return task


def describe_end(task: Task) -> str:
    status = task.status
    reason = text_of(status.message.parts)[:500] if status.message and status.state != "completed" else ""
    return f"Task {task.id} has ended as {status.state}" + (f": {reason}" if reason else ".")


def _page_token(last: TaskRow) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode([last.updated, last.id])).decode()


def _read_page_token(token: str) -> tuple[int, str]:
    with suppress(ValueError):
        updated, task_id = msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, str])
        if 0 <= updated < 2**63:
            return updated, task_id
    raise invalid_param("pageToken", "Use the nextPageToken of an earlier page.")
