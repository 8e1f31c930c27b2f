"""A2A's operations on tasks. Each works the same on the process that owns the task and on any other."""

import base64
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from agentctl.authoring.context import Caller, RunContext
from agentctl.authoring.yields import Translator
from agentctl.errors import AuthorError
from agentctl.protocol import calls
from agentctl.protocol.jsonrpc import Code, RpcError, invalid_param
from agentctl.protocol.lifecycle import TERMINAL, WAITING
from agentctl.protocol.log import Entry, Received
from agentctl.protocol.model import Message, Status, StatusUpdate, Task, text_of
from agentctl.protocol.transcript import fold, limit_history
from agentctl.protocol.turns import opening_task
from agentctl.runtime import conversation
from agentctl.runtime.driver import call_hook
from agentctl.runtime.follower import OWNER_CHECK_SECONDS, Follower, not_found
from agentctl.runtime.intake import check_parts
from agentctl.runtime.livelog import LiveLog
from agentctl.runtime.owner import Owner
from agentctl.runtime.run import Run
from agentctl.store import mailbox, queries
from agentctl.store.journal import TakenOverError
from agentctl.store.records import PARKED, Mail, TaskRow

_CANCEL_PATIENCE = 1.0  # seconds that an owner gets to cancel a task itself, before it is done over its head
_REPLY_PATIENCE = 30.0
_UNGUESSABLE_LENGTH = 32


class Requester(NamedTuple):
    caller: Caller | None = None
    is_developer: bool = False  # the author's own tools, or a direct caller of `dev`

    @property
    def id(self) -> str:
        return self.caller.id if self.caller else ""


class Runtime:
    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self._store = owner.store
        self._stamps = owner.stamps

    async def row(self, task_id: str, requester: Requester) -> TaskRow:
        """Another caller's task looks as if it did not exist."""
        run = self.owner.runs.get(task_id)
        row = run.log.row if run else await self.owner.current_row(task_id)
        if row is None or row.caller != requester.id or row.state == "message":
            raise not_found(task_id)
        return row

    async def _read(self, task_id: str, requester: Requester) -> tuple[TaskRow, list[Entry], LiveLog | None]:
        row = await self.row(task_id, requester)
        if run := self.owner.runs.get(task_id):
            log = run.log
            return row, await log.entries(), log
        return row, await self._store.entries(row), None

    async def get(self, call: calls.Get, requester: Requester) -> Task:
        row = await self.row(call.task_id, requester)
        return limit_history((await self._tasks([row]))[0], call.history_length)

    async def _tasks(self, rows: list[TaskRow]) -> list[Task]:
        live = {row.id: run.log for row in rows if (run := self.owner.runs.get(row.id))}
        stored = iter(await self._store.tasks([row for row in rows if row.id not in live]))
        return [fold(r.id, r.context_id, await live[r.id].entries()) if r.id in live else next(stored) for r in rows]

    async def page(self, call: calls.List, requester: Requester) -> calls.Page:
        after = _read_page_token(call.page_token) if call.page_token else None
        # Anonymous callers cannot be told apart, so all that they can claim is a conversation whose id is a secret.
        if not (requester.caller or requester.is_developer or len(call.context_id or "") >= _UNGUESSABLE_LENGTH):
            return calls.Page([], "", call.page_size, 0)
        await self.owner.sweep()
        rows, total = await self._store.read(queries.page, requester.id, call, after)
        tasks = [limit_history(task, call.history_length) for task in await self._tasks(rows[: call.page_size])]
        for task in tasks:
            task.artifacts = (task.artifacts or []) if call.include_artifacts else None
        token = _page_token(rows[call.page_size - 1]) if len(rows) > call.page_size else ""
        return calls.Page(tasks, token, call.page_size, total)

    async def subscribe(self, call: calls.Subscribe, requester: Requester) -> Follower:
        row, entries, log = await self._read(call.task_id, requester)
        task = fold(row.id, row.context_id, entries)
        if task.status.state in TERMINAL:
            raise RpcError(Code.UNSUPPORTED_OPERATION, f"{_ended(task)} Get it instead of subscribing.")
        return Follower(self.owner, task, len(entries), log)

    async def cancel(self, call: calls.Cancel, requester: Requester) -> Task:
        row = await self.row(call.task_id, requester)
        was_over = row.state in TERMINAL
        deadline = None
        while row.state not in TERMINAL:
            if run := self.owner.runs.get(row.id):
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
                await self.owner.end_from_outside(row, "canceled")
            row = await self.row(call.task_id, requester)
        [task] = await self._store.tasks([row])
        if was_over or row.state != "canceled":
            raise RpcError(Code.TASK_NOT_CANCELABLE, f"{_ended(task)} It cannot be canceled.")
        return task

    async def send(self, received: Received, requester: Requester) -> Follower | Message:
        """Start a task or answer its question. Returns once the message is stored."""
        message = received.message
        if message.task_id:
            return await self._reply(message.task_id, received, requester)
        agent = self.owner.agent
        check_parts(message, agent.function.text_only, agent.profile.input_modes)
        self.owner.admit()
        has_past = message.context_id is not None
        message.context_id = message.context_id or self._stamps.context_id()
        now = received.timestamp
        flags = int(agent.resumable), int(agent.function.text_only)
        row = TaskRow(self._stamps.task_id(), message.context_id, requester.id, now, *flags, updated=now)
        if agent.quick_reply:
            if answer := await self._quick_reply(row, received, requester):
                return answer
            self.owner.admit()
        message.task_id = row.id
        log = self.owner.hold(Run(self.owner, row, received, requester.caller, has_past=has_past)).log
        await log.read(0)
        return self._turn(row, [received], received, log)

    def _turn(self, row: TaskRow, entries: list[Entry], received: Received, log: LiveLog | None) -> Follower:
        task = opening_task(row.id, row.context_id, entries, received.history_length)
        return Follower(self.owner, task, len(entries), log)

    async def outcome(self, follower: Follower, history_length: int | None, requester: Requester) -> Task:
        """The Task once its turn has closed, for a client that does not stream."""
        while not follower.is_done:
            await follower.next(sink=lambda events: True)
        task = follower.task
        if follower.log is None:
            return await self.get(calls.Get(task.id, history_length), requester)
        entries = (await follower.log.entries())[: follower.position]
        return limit_history(fold(task.id, task.context_id, entries), history_length)

    async def _quick_reply(self, row: TaskRow, received: Received, requester: Requester) -> Message | None:
        function = self.owner.agent.quick_reply
        assert function
        if function.text_only and any(part.kind != "text" for part in received.message.parts):
            return None
        context = None
        if function.wants_context:
            context = RunContext(row.id, row.context_id, requester.caller, _no_once)
            conversation.bring_up_to(context, received, await conversation.earlier_tasks(self._store, row), [])
        value = await call_hook(partial(function.call, received.message, context), function.is_async)
        if value is None:
            return None
        answer = Translator(row.id, row.context_id, self._stamps).message(value)
        entries = received, StatusUpdate(row.id, row.context_id, Status("completed", self._stamps.now(), answer))
        await self._store.append(row._replace(state="message"), entries)
        self.owner.observer.entered(row.id, row.context_id, entries)
        return answer

    async def _reply(self, task_id: str, received: Received, requester: Requester) -> Follower:
        """Look at the task, take one step toward its owner, and look again, until the reply is in the log."""
        message = received.message
        turn = None
        posted: tuple[str | None, str] | None = None
        deadline = time.monotonic() + _REPLY_PATIENCE
        while True:
            row, entries, log = await self._read(task_id, requester)
            if message.context_id not in (None, row.context_id):
                raise invalid_param("message.contextId", f"Task {task_id} belongs to another context.")
            message.context_id = row.context_id
            turns = [(position, entry.message) for position, entry in enumerate(entries) if type(entry) is Received]
            for position, earlier in turns[1:]:
                # Also how a retry is met: it gets the same answer again, and never reaches the next question.
                if (earlier.message_id, earlier.parts) == (message.message_id, message.parts):
                    return self._turn(row, entries[: position + 1], received, log)
            turn = turn or len(turns)
            _check_waiting(fold(row.id, row.context_id, entries), is_same_question=turn == len(turns))
            check_parts(message, bool(row.text_only), self.owner.agent.profile.input_modes)

            run = self.owner.runs.get(task_id)
            if run or row.owner == PARKED:
                if run:
                    is_taken = run.accept(received, turn)
                else:
                    self.owner.admit()
                    run, is_taken = self.owner.hold(Run(self.owner, row, received, requester.caller, entries)), True
                log = run.log
                with suppress(TakenOverError):
                    stored = await log.read(len(entries))
                    if is_taken and stored[0] is received:
                        return self._turn(row, [*entries, received], received, log)
            elif posted is None or posted[0] != row.owner:
                posted = row.owner, await self._store.post(row.owner or PARKED, Mail(task_id, "reply", turn, received))
            elif time.monotonic() < deadline:
                await self._store.watcher.growth(task_id, len(entries), OWNER_CHECK_SECONDS)
            else:
                await self._store.write(mailbox.withdraw, posted[1])
                cause = f"The process that runs task {task_id} does not answer."
                raise RpcError(Code.INTERNAL_ERROR, f"{cause} It is safe to retry with the same messageId.")


def _check_waiting(task: Task, is_same_question: bool) -> None:
    if task.status.state in TERMINAL:
        problem = f"{_ended(task)} It takes no more messages; leave out taskId to start a new task."
    elif not is_same_question:
        problem = f"Another message answered task {task.id} first, so this one was not delivered."
    elif task.status.state not in WAITING:
        problem = f"Task {task.id} is working, and not waiting for a reply. Wait for its question, or cancel it."
    else:
        return
    raise RpcError(Code.UNSUPPORTED_OPERATION, problem)


def _ended(task: Task) -> str:
    status = task.status
    reason = text_of(status.message.parts)[:500] if status.message and status.state != "completed" else ""
    return f"Task {task.id} has ended as {status.state}" + (f": {reason}" if reason else ".")


def _no_once(key: str, function: object) -> None:
    raise AuthorError("once() needs a task, and a quick reply has none.")


def _page_token(last: TaskRow) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode([last.updated, last.id])).decode()


def _read_page_token(token: str) -> tuple[int, str]:
    with suppress(ValueError):
        updated, task_id = msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, str])
        if 0 <= updated < 2**63:
            return updated, task_id
    raise invalid_param("pageToken", "Use the nextPageToken of an earlier page.")
