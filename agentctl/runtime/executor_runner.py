"""One call of an executor: its events go into the log as they are, under the rules of its SDK line's own server."""

import asyncio
from collections.abc import Awaitable, Callable
from threading import get_ident
from time import monotonic
from types import FrameType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentctl.authoring import sdk
from agentctl.authoring.executor import CallContext, Executor, authors_frame
from agentctl.errors import AuthorError, StoreError
from agentctl.protocol import calls
from agentctl.protocol.errors import Code, ProtocolError, error_of
from agentctl.protocol.log import BareMessage, Entry, Received, Snapshot, TurnEnd, ends_verbatim_turn, state_set_by
from agentctl.protocol.model import (
    CLOSING,
    TERMINAL,
    WAITING,
    ArtifactUpdate,
    Message,
    Result,
    StatusUpdate,
    Task,
    Token,
    parts_of_task,
    task_id_of,
)
from agentctl.protocol.values import NotJsonError
from agentctl.protocol.wire.shapes import ShapeError
from agentctl.runtime.origins import origin_of
from agentctl.runtime.runner import TaskRunner, must_commit_first
from agentctl.store.queries import Opening
from agentctl.store.records import TaskRow
from agentctl.transcript.verbatim import verbatim_task

if TYPE_CHECKING:
    from agentctl.runtime.manager import TaskManager

_ENDS_OLD_STREAM = TERMINAL | {"input-required", "unknown"}  # On 0.3, a Task in one of these states does.


def _invalid(cause: str) -> ProtocolError:
    return ProtocolError(Code.INVALID_AGENT_RESPONSE, cause)


class ExecutorRunner(TaskRunner):
    """Call `execute` or `cancel` at once. The runner leaves when that turn ends, so a waiting task has none."""

    def __init__(self, manager: "TaskManager", row: TaskRow, opening: Opening | None, is_trusted: bool) -> None:
        super().__init__(manager, row, opening)
        assert isinstance(self.agent.function, Executor)
        self.has_left = asyncio.Event()
        self._executor = self.agent.function
        self._loop, self._thread = asyncio.get_running_loop(), get_ident()
        self._is_trusted = is_trusted
        self._ids, self._start = (row.id, row.context_id), row.length
        self._has_task = bool(row.length)
        self._has_message = self._has_sent = self._has_ended = False
        self._has_executed = self._is_executing = False
        self._artifact_ids: set[str] = set()
        self._canceling: asyncio.Task[ProtocolError | None] | None = None

    @property
    def is_closed(self) -> bool:
        return self._has_ended or self.is_over

    @property
    def is_closing_turn(self) -> bool:
        return self._has_ended

    def execute(self, received: Received, who: CallContext, related: Callable[[], Awaitable[list[Task]]]) -> None:
        self._has_executed = self._is_executing = True
        self.driver = asyncio.create_task(self._execute(received, who, related, self.log.commit((received,))))

    async def _execute(
        self,
        received: Received,
        who: CallContext,
        related: Callable[[], Awaitable[list[Task]]],
        opened: asyncio.Future[None],
    ) -> None:
        try:
            await opened
            # Only 0.3 has the new message in the task already.
            task = await self._task(self._start + self._executor.is_old) if self._has_task else None
            details = received.history_length, None, received.metadata, received.output_modes, received.tenant
            call = calls.Send(received.message, False, received.is_blocking, *details)
            context = self._executor.context(call, self._ids, task, await related(), who)
            with self.manager.observer.running(self.task_id, self.context_id):
                await self._executor.function(context, self._executor.new_queue(self))
            if not (self._has_task or self._has_message or self.is_closed or self._canceling):
                cause = "execute() returned with no event. Enqueue a Task or a Message."
                self._fail(AuthorError(cause), Code.INVALID_AGENT_RESPONSE)
            if not self._canceling:
                self.end_turn()
        except BaseException as error:  # Even sys.exit() in an agent ends only its task.
            if not (isinstance(error, asyncio.CancelledError | StoreError) and (self.is_closed or self._canceling)):
                self._fail(error)
        finally:
            self._is_executing = False
            if not (self.is_closed or self._canceling):  # Reporting the failure has failed too, and streams must end.
                self._close(self.translator.status("failed"))

    async def _task(self, end: int) -> Task:
        task = verbatim_task(*self._ids, (await self.log.excerpt(None, end)).entries)
        await self.manager.store.load_files(parts_of_task(task))
        self._artifact_ids |= {artifact.artifact_id for artifact in task.artifacts or ()}
        return task

    def _error_update(self, error: BaseException, code: Code = Code.INTERNAL_ERROR) -> StatusUpdate:
        if meant := self._executor.meant_error(error):
            self.manager.observer.refused(meant)
            return replace(self.translator.status("failed", str(meant)), error=meant.code)
        return replace(self._failure(error, self._is_trusted), error=code)

    def _fail(self, error: BaseException, code: Code = Code.INTERNAL_ERROR) -> None:
        update = self._error_update(error, code)
        if self._executor.is_old and self._start and not self._has_sent:  # It has refused a reply, and may get another.
            update.status.state = self.log.state
        self._close(update)

    # What the queue calls

    def enqueue(self, event: object, frame: FrameType) -> Awaitable[None] | None:
        if get_ident() != self._thread:
            return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._enqueue_here(event, frame), self._loop))
        if self.is_closed:
            return None
        try:
            entry, is_last = self._entry_for(event, frame)
        except (ProtocolError, ShapeError, NotJsonError) as error:
            origin = origin_of(event, authors_frame(frame), self._executor.function)
            code = error.code if isinstance(error, ProtocolError) else Code.INVALID_AGENT_RESPONSE
            self._fail(AuthorError(f"{origin.file}:{origin.line}: {str(error).rstrip('.')}."), code)
            return None
        log, self._has_sent = self.log, True
        if self._is_silent and _says_something(entry):
            self._end_silence()
        if is_last:
            self._end_turn(entry)
        elif type(entry) is not Token and _must_commit_first(entry):
            log.commit((entry,))
        elif not (log.add((entry,)) and monotonic() < self._slice_end):
            return self._let_frames_out()
        return self._let_frames_out() if log.is_full else None

    async def _enqueue_here(self, event: object, frame: FrameType) -> None:
        if pause := self.enqueue(event, frame):
            await pause

    def _entry_for(self, event: object, frame: FrameType) -> tuple[Entry, bool]:
        """Return an event's entry, and whether it ends the turn."""
        result = sdk.to_model(event, is_enqueued=True)
        if not isinstance(result, Result):
            raise _invalid(f"A {type(event).__name__} is no event. Enqueue a Task, a Message or an update.")
        self._check(result)
        is_old = self._executor.is_old
        if self.is_traced:
            result.origin = origin_of(result, authors_frame(frame), self._executor.function)
        if isinstance(result, Message):
            self._has_message = True
            return BareMessage(result), is_old
        had_task, self._has_task = self._has_task, True
        if isinstance(result, Task):
            replaces, state = is_old or not had_task, result.status.state
            self._artifact_ids |= {artifact.artifact_id for artifact in result.artifacts or () if replaces}
            return Snapshot(result, replaces), replaces and state in (_ENDS_OLD_STREAM if is_old else TERMINAL)
        if isinstance(result, ArtifactUpdate):
            self._artifact_ids.add(result.artifact.artifact_id)
            result.timestamp = self.manager.stamps.now() if self.is_traced else None
            return result, False
        is_final = is_old and bool(getattr(event, "final", False))
        if is_old and is_final != (result.status.state in CLOSING):
            result.final = is_final
        return _as_token(result) or result, is_final or result.status.state in TERMINAL

    def _check(self, result: Result) -> None:
        if not isinstance(result, Message) and (task_id_of(result), result.context_id) != self._ids:
            cause = "The event has the ids of another task. Use context.task_id and context.context_id."
            raise ProtocolError(Code.INVALID_PARAMS, cause)
        if self._executor.is_old:
            return
        if self._has_message:
            raise _invalid("An event follows a Message, which is a whole answer. Enqueue a Task instead.")
        if type(result) is StatusUpdate and not self._has_task:
            raise _invalid("A status update comes before its Task. Enqueue the Task first.")
        if type(result) is Message and self._has_task:
            raise _invalid("A task cannot send a bare Message. Put it in a status update.")
        if type(result) is ArtifactUpdate and result.append and result.artifact.artifact_id not in self._artifact_ids:
            raise _invalid("A chunk is appended to no artifact. Send the first one with append=False.")

    def end_turn(self) -> None:
        self._end_turn(None)

    def _end_turn(self, last: Entry | None) -> None:
        if self.is_closed:
            return
        self._has_ended = True
        entries, state = [last] if last else [], self.log.state
        if not (last and ends_verbatim_turn(last)):
            is_quick_reply = self._has_message and not self._has_task
            state = "completed" if is_quick_reply else (last and state_set_by(last)) or state
            entries.append(TurnEnd(self.manager.stamps.now(), state, is_quick_reply))
        self.log.commit(entries, then=self._on_committed)

    def _close(self, update: StatusUpdate) -> None:
        self._end_turn(update)

    def _on_committed(self) -> None:
        if not self.is_detached:
            self._finish()

    def _leave(self) -> None:
        super()._leave()
        self.has_left.set()

    # What clients and the manager call

    def cancel(self, who: CallContext) -> Awaitable[ProtocolError | None]:
        if not self._canceling:
            self._canceling = asyncio.create_task(self._cancel(who))
            self.driver = self.driver if self._has_executed else self._canceling
        return asyncio.shield(self._canceling)

    async def _cancel(self, who: CallContext) -> ProtocolError | None:
        refusal = None
        try:
            if not self.is_closed:
                call, task = calls.Cancel(self.task_id, who.cancel_metadata), await self._task(self.log.visible)
                self._has_task = True
                context = self._executor.context(call, self._ids, task, (), who)
                await self._executor.cancel(context, self._executor.new_queue(self))
        except (Exception, SystemExit) as error:
            refusal = error_of(self._error_update(error))
            if refusal and refusal.code == Code.UNSUPPORTED_OPERATION and not self._executor.is_old:
                refusal.code = Code.TASK_NOT_CANCELABLE
            if self._executor.is_old:  # The task goes on.
                self._canceling = None
                if not self._is_executing:
                    self.end_turn()
                return refusal
            self._close(self.translator.status("failed"))
        if self._is_executing:
            self.driver.cancel()
        self._close(self.translator.status("canceled"))
        await self.has_left.wait()
        return refusal

    def interrupt(self, reason: str) -> None:
        if self.log.state in WAITING:
            self.end_turn()
            self.driver.cancel()
        else:
            super().interrupt(reason)


def _says_something(entry: Entry) -> bool:
    if isinstance(entry, Snapshot):
        return bool(entry.task.artifacts or entry.task.status.message)
    return not isinstance(entry, StatusUpdate) or entry.status.message is not None


def _must_commit_first(entry: Entry) -> bool:
    if isinstance(entry, Snapshot):
        return entry.task.status.state in CLOSING
    return isinstance(entry, BareMessage) or must_commit_first(entry)


def _as_token(update: StatusUpdate) -> Token | None:
    """Return the smaller entry that gives just the same frame, if there is one."""
    status, message = update.status, update.status.message
    if not (message and message.parts and status.timestamp is not None):
        return None
    token = Token(message.parts[0].text, message.message_id, status.timestamp, update.origin)
    return token if token.as_update(update.task_id, update.context_id) == update else None
