"""A client's message: it starts a task, gets a quick reply, or answers a task's question in whichever process."""

import time
from contextlib import suppress
from functools import partial

from agentctl.authoring.context import RunContext
from agentctl.authoring.yields import Translator
from agentctl.errors import AuthorError
from agentctl.event_loop import call_hook
from agentctl.protocol import calls
from agentctl.protocol.jsonrpc import Code, RpcError, invalid_param
from agentctl.protocol.lifecycle import TERMINAL, WAITING
from agentctl.protocol.log import Entry, Received
from agentctl.protocol.model import Message, Status, StatusUpdate, Task
from agentctl.protocol.transcript import fold, limit_history
from agentctl.protocol.turns import opening_task
from agentctl.runtime import conversation
from agentctl.runtime.follower import OWNER_CHECK_SECONDS, Follower
from agentctl.runtime.intake import check_parts
from agentctl.runtime.livelog import LiveLog
from agentctl.runtime.owner import Owner
from agentctl.runtime.run import Run
from agentctl.runtime.tasks import Requester, Tasks, describe_end
from agentctl.store import mailbox
from agentctl.store.journal import TakenOverError
from agentctl.store.records import PARKED, Mail, TaskRow

_REPLY_PATIENCE = 30.0


class Inbox:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._store = owner.store
        self._stamps = owner.stamps
        self._tasks = Tasks(owner)

    async def send(self, received: Received, requester: Requester) -> Follower | Message:
        """Start a task or answer its question. Returns once the message is stored."""
        message = received.message
        if message.task_id:
            return await self._reply(message.task_id, received, requester)
        agent = self._owner.agent
        check_parts(message, agent.function.text_only, agent.profile.input_modes)
        self._owner.admit()
        has_past = message.context_id is not None
        message.context_id = message.context_id or self._stamps.context_id()
        now = received.timestamp
        flags = int(agent.resumable), int(agent.function.text_only)
        row = TaskRow(self._stamps.task_id(), message.context_id, requester.id, now, *flags, updated=now)
        if agent.quick_reply:
            if answer := await self._quick_reply(row, received, requester):
                return answer
            self._owner.admit()
        message.task_id = row.id
        log = self._owner.hold(Run(self._owner, row, received, requester.caller, has_past=has_past)).log
        await log.read(0)
        return self._turn(row, [received], received, log)

    def _turn(self, row: TaskRow, entries: list[Entry], received: Received, log: LiveLog | None) -> Follower:
        task = opening_task(row.id, row.context_id, entries, received.history_length)
        return Follower(self._owner, task, len(entries), log)

    async def outcome(self, follower: Follower, history_length: int | None, requester: Requester) -> Task:
        """The Task once its turn has closed, for a client that does not stream."""
        while not follower.is_done:
            await follower.next(sink=lambda events: True)
        task = follower.task
        if follower.log is None:
            return await self._tasks.get(calls.Get(task.id, history_length), requester)
        entries = (await follower.log.entries())[: follower.position]
        return limit_history(fold(task.id, task.context_id, entries), history_length)

    async def _quick_reply(self, row: TaskRow, received: Received, requester: Requester) -> Message | None:
        function = self._owner.agent.quick_reply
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
        self._owner.observer.entered(row.id, row.context_id, entries)
        return answer

    async def _reply(self, task_id: str, received: Received, requester: Requester) -> Follower:
        """Look at the task, take one step toward its owner, and look again, until the reply is in the log."""
        message = received.message
        turn = None
        posted: tuple[str | None, str] | None = None
        deadline = time.monotonic() + _REPLY_PATIENCE
        while True:
            row, entries, log = await self._tasks.log(task_id, requester)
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
            check_parts(message, bool(row.text_only), self._owner.agent.profile.input_modes)

            run = self._owner.runs.get(task_id)
            if run or row.owner == PARKED:
                if run:
                    is_taken = run.accept(received, turn)
                else:
                    self._owner.admit()
                    run, is_taken = self._owner.hold(Run(self._owner, row, received, requester.caller, entries)), True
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
        problem = f"{describe_end(task)} It takes no more messages; leave out taskId to start a new task."
    elif not is_same_question:
        problem = f"Another message answered task {task.id} first, so this one was not delivered."
    elif task.status.state not in WAITING:
        problem = f"Task {task.id} is working, and not waiting for a reply. Wait for its question, or cancel it."
    else:
        return
    raise RpcError(Code.UNSUPPORTED_OPERATION, problem)


def _no_once(key: str, function: object) -> None:
    raise AuthorError("once() needs a task, and a quick reply has none.")
