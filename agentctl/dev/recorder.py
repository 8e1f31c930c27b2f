"""What passes between clients and an agent that runs by itself: checked, shown and stored, less any credentials."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from agentctl.checks import CaptureChecker, Finding, Reading
from agentctl.checks.stream import Asked
from agentctl.checks.wire import decode
from agentctl.dev.worker import WorkerObserver
from agentctl.errors import AgentctlError, StoreError
from agentctl.event_loop import settle
from agentctl.playground.status import DevStatus
from agentctl.printable import Redactor
from agentctl.protocol import calls
from agentctl.protocol.errors import Code
from agentctl.protocol.log import BareMessage, Captured, Entry, Received, Snapshot, TurnEnd
from agentctl.protocol.model import (
    PROGRESS_KEY,
    TERMINAL,
    ArtifactUpdate,
    Message,
    Part,
    Result,
    State,
    Status,
    StatusUpdate,
    Task,
    task_id_of,
)
from agentctl.protocol.stamps import Stamps
from agentctl.protocol.wire.capture import Head
from agentctl.protocol.wire.frames import as_frame
from agentctl.runtime.observer import never_failing
from agentctl.store.journal import LogWriter
from agentctl.store.queries import Opening
from agentctl.store.records import PARKED, VERBATIM, TaskRow, scope_of_url
from agentctl.store.store import Store
from agentctl.transcript.stream import RecordedTask

_stamps = Stamps()


class Recorder:
    """The store's ids are our own, because the agent's may be anything, and may come again after its restart."""

    def __init__(self, store: Store, status: DevStatus, observer: WorkerObserver) -> None:
        self.store, self.observer = store, never_failing(observer)
        self.sent, self.passed_on = observer.sent, observer.passed_on
        self.row_ids: dict[str, str] = {}  # This has the row of each of the agent's unfinished tasks.
        self.open_turns: dict[str, RecordedCall] = {}
        self._status = status
        self._scope = scope_of_url(status.target)

    async def open(self) -> None:
        """Find the unfinished tasks of earlier runs, and close the turns that those left open."""
        for owner in {PARKED} | await self.store.dead_among(set(await self.store.task_owners()) - {PARKED}):
            for row in await self.store.tasks_owned_by(owner):
                if row.caller != self._scope:
                    continue
                task = RecordedTask(row.id, row.context_id)
                task.extend(await self.store.entries_from(row.id, 0))
                self.row_ids[task.ids_on_the_wire[0]] = row.id
                if owner != PARKED:
                    with suppress(StoreError):
                        await self.store.append(row, [TurnEnd(_stamps.now(), row.state)])

    async def begin(
        self, call: calls.Call, asked: Asked, received: Received | None, secrets: Redactor
    ) -> "RecordedCall":
        """Start to record a call. Only a send has a message `received`, and so a turn of its own."""
        task_id = call.message.task_id if isinstance(call, calls.Send) else getattr(call, "task_id", None)
        row_id = self.row_ids.get(task_id or "", "")
        if received and (earlier := self.open_turns.get(row_id)):  # Its client has the question, and has replied.
            await earlier.end()
        row = await self.store.row(row_id) if row_id else None
        if not (row and row.owner == PARKED):
            row = TaskRow(_stamps.task_id(), "", self._scope, _stamps.now(), per_turn=VERBATIM)
        recording = RecordedCall(self, row, asked, received, secrets)
        if received and (row.length or received.message.context_id):
            await recording.commit(received.message.context_id)
        return recording

    def announce(self) -> None:
        self._status.activity += 1
        self._status.announce()


class RecordedCall:
    """One request and its answer. One that is no send adds to its task's log only if it shows another state."""

    def __init__(
        self, recorder: Recorder, row: TaskRow, asked: Asked, received: Received | None, secrets: Redactor
    ) -> None:
        self._recorder, self._row, self._asked, self._secrets = recorder, row, asked, secrets
        self._is_turn = received is not None
        self._checker = CaptureChecker()
        self._started = time.monotonic()
        self._writer: LogWriter | None = None
        self._unwritten: list[Entry] = []
        self._state: State = row.state
        self._task_id = self._context_id = ""  # These are the agent's own.
        self._has_task = bool(row.length)
        self._has_message = self._has_answer = self._has_ended = False
        self._last: Captured | None = None
        self._at_end: list[Finding] = []
        if received:
            recorder.open_turns[row.id] = self
            self._add(received)

    def _add(self, entry: Entry) -> None:
        self._recorder.observer.entered(self._row.id, self._row.context_id, [entry])
        if self._writer:
            self._writer.add([entry])
        else:
            self._unwritten.append(entry)

    async def commit(self, context_id: str | None = None) -> None:
        """Store what there is. A new task gets its row now, so its conversation must be known."""
        if not self._writer:
            row = self._row if self._row.length else self._row._replace(context_id=context_id or _stamps.context_id())
            self._writer = self._recorder.store.writer(row, Opening(joins_conversation=True))
        if not self._writer.failure:
            committed = asyncio.get_running_loop().create_future()
            self._writer.add(self._unwritten, partial(settle, committed))
            self._unwritten = []
            try:
                await committed
            except StoreError as error:  # The client must still get the agent's answer.
                self._recorder.observer.failed(self._row.id, _stamps.reference(), error)
        self._recorder.announce()

    def answered(self, head: Head) -> None:
        self._has_answer = True
        self._checker.expect(self._asked, head)

    async def feed(self, chunk: bytes) -> None:
        if self._has_ended:
            return
        try:
            self._take(self._checker.feed(chunk, time.monotonic() - self._started))
        except AgentctlError as error:  # A frame is past the limit.
            return await self.end(error.cause)
        if self._is_turn and self._last and not self._writer:
            await self.commit(self._context_id)

    def _take(self, readings: Iterable[Reading]) -> None:
        for reading in readings:
            if not reading.number:
                self._at_end += reading.findings
                continue
            data, result, findings = self._secrets.data(reading.data), reading.result, self._fields(reading.findings)
            if data != reading.data:
                result = decode(data, True, reading.version, wire=self._asked.wire).result
            content = self._content(result) if result else self._stand_in(findings)
            self._last = Captured(data.decode(errors="replace"), _stamps.now(), content, findings)
            self._recorder.sent(as_frame(data))
            if self._is_turn:
                self._add(self._last)

    def _fields(self, findings: list[Finding]) -> list[list[object]] | None:
        return [list(each._replace(cause=self._secrets.text(each.cause))) for each in findings] or None

    def _content(self, result: Result) -> StatusUpdate | ArtifactUpdate | Snapshot | BareMessage:
        self._context_id = self._context_id or (result.context_id or "")[:512].replace("\0", "")
        if isinstance(result, Message):
            self._has_message = True
            return BareMessage(result)
        self._has_task, self._task_id = True, self._task_id or task_id_of(result)
        if self._is_turn and self._task_id:
            self._recorder.row_ids[self._task_id] = self._row.id
        if not isinstance(result, ArtifactUpdate):
            self._state = result.status.state
        return Snapshot(result, replaces=True) if isinstance(result, Task) else result

    def _stand_in(self, findings: list[list[object]] | None) -> StatusUpdate:
        """Return the update that shows an error or an unreadable frame among the others."""
        found = [Finding(*fields) for fields in findings or ()]  # type: ignore[arg-type]
        text = found[-1].cause if found else "This frame cannot be read."
        if not any(each.name == "agent-error" for each in found):
            step = Message("", "agent", [Part("text", text)], metadata={PROGRESS_KEY: True})
            return StatusUpdate("", "", Status("working", message=step))
        # An error in answer to a reply may leave the task as it was.
        self._state = self._state if self._row.length and not self._last else "failed"
        reason = Message("", "agent", [Part("text", text)])
        return StatusUpdate("", "", Status("failed", message=reason), error=Code.INTERNAL_ERROR)

    @property
    def has_whole_answer(self) -> bool:
        return self._checker.has_whole_answer

    async def end(self, why_cut: str | None = None) -> None:
        """End the recording. A stream that was cut on this side is not the agent's fault, so its end is not checked."""
        if self._has_ended:
            return
        self._has_ended, recorder = True, self._recorder
        if why_cut:
            self._at_end.append(Finding("cut-short", "note", None, "", why_cut, "The task may have gone on."))
        elif self._has_answer:
            self._take(self._checker.close(time.monotonic() - self._started))
        is_quick_reply = self._has_message and not self._has_task
        state = "completed" if is_quick_reply else self._state if self._has_task else "failed"
        if self._is_turn:
            self._add(TurnEnd(_stamps.now(), state, is_quick_reply, self._fields(self._at_end)))
            recorder.observer.left(self._row.id)
            await self.commit(self._context_id)
            recorder.open_turns.pop(self._row.id, None)
        elif self._last and self._task_id and self._row.length and state != self._row.state:
            with suppress(StoreError):  # A reply may have come meanwhile, and says more.
                await recorder.store.append(self._row, [self._last, TurnEnd(_stamps.now(), state)])
            recorder.announce()
        if state in TERMINAL and recorder.row_ids.get(self._task_id) == self._row.id:
            del recorder.row_ids[self._task_id]
