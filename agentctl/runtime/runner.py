"""One task in the process that owns it: running its function, pausing it at questions, and ending it."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from time import monotonic
from typing import Protocol

from agentctl import faults
from agentctl.authoring.agent import Agent
from agentctl.authoring.context import ArtifactContent, Caller, RunContext, UserMessage
from agentctl.authoring.wrappers import TaskFailed
from agentctl.authoring.yields import Translator
from agentctl.errors import AuthorError, StoreError
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import (
    TERMINAL,
    WAITING,
    ArtifactUpdate,
    Event,
    State,
    StatusUpdate,
    Task,
    Token,
    answer_id,
)
from agentctl.protocol.stamps import Stamps, artifact_id_source
from agentctl.runtime.driver import PostponedCancellation, drive
from agentctl.runtime.durable import Effects, Replay, diverged
from agentctl.runtime.livelog import LiveLog
from agentctl.runtime.observer import Observer, origin_of
from agentctl.settings import Settings
from agentctl.store.journal import TakenOverError
from agentctl.store.queries import Opening
from agentctl.store.records import TaskRow
from agentctl.store.store import Store
from agentctl.transcript.task import task_of

_SLICE_SECONDS = 0.001  # An agent that never awaits may keep the event loop for this long.


class Manager(Protocol):
    """What a runner needs from the `TaskManager`."""

    agent: Agent
    store: Store
    settings: Settings
    stamps: Stamps
    observer: Observer

    def on_state_changed(self, runner: "TaskRunner") -> None:
        """The task's new state has been committed, or the task has left this process."""

    def on_store_failure(self, runner: "TaskRunner", failure: StoreError) -> None:
        """The task's log can no longer be written."""


class _Ended(BaseException):
    """Unwinds the driver, which closes the generator."""


def expiry_notice(settings: Settings) -> str:
    return f"No reply came within {settings.wait_timeout:g} seconds (wait-timeout), so the task has expired."


async def earlier_tasks(store: Store, row: TaskRow) -> list[Task]:
    """Return the tasks before this one in its conversation. One that is not stored yet comes after them all."""
    rows = await store.conversation(row.caller, row.context_id)
    position = next((index for index, other in enumerate(rows) if other.id == row.id), len(rows))
    return await store.tasks(rows[:position])


def fill_context(context: RunContext, received: Received, tasks: list[Task]) -> None:
    """Make `context` right for answering `received`, in a conversation that has had `tasks` so far."""
    context.history = [UserMessage.of(message) for task in tasks for message in task.history or () if message.parts]
    own = [each for task in tasks for each in task.artifacts or () if each.artifact_id != answer_id(task.id)]
    context.artifacts = list(map(ArtifactContent.of, own))
    context.extensions = frozenset(received.extensions or ())
    context.metadata = deepcopy(received.metadata) if received.metadata else {}


class TaskRunner:
    """Starts at once. A new task has an `opening`. One that carries on from another process has a `recorded` log."""

    def __init__(
        self,
        manager: Manager,
        row: TaskRow,
        received: Received,
        caller: Caller | None,
        opening: Opening | None = None,
        recorded: Sequence[Entry] = (),
    ) -> None:
        self.task_id, self.context_id = row.id, row.context_id
        self.is_detached = False  # Once set, this process writes nothing more about the task.
        self.is_traced = manager.observer.traces
        self._manager = manager
        self._function = manager.agent.function
        self._translator = Translator(row.id, row.context_id, manager.stamps)
        self._replay = Replay([*recorded, received]) if recorded else None
        self._turn = 1 + sum(isinstance(entry, Received) for entry in recorded)
        self._latest, self._caller = received, caller
        self._slice_end = 0.0
        self._earlier: list[Task] = []
        self._context: RunContext | None = None
        self._reply: asyncio.Future[int] | None = None  # At a question, this gives the reply's position in the log.
        self.log = self._open_log(row, opening)
        if self._function.wants_context:
            effects = Effects(recorded, self._commit_effect, lambda: self._replay is not None)
            self._context = RunContext(row.id, row.context_id, caller, effects.once)
        if recorded and self.is_traced:
            manager.observer.resuming(task_of(row.id, row.context_id, recorded))
        opened = self.log.commit((received, self._translator.status("working")))
        first = recorded[0] if recorded else received
        assert isinstance(first, Received)
        has_earlier_tasks = opening is None or opening.joins_conversation
        self.driver = asyncio.create_task(self._run(first, opened, has_earlier_tasks))

    def _open_log(self, row: TaskRow, opening: Opening | None = None) -> LiveLog:
        store, observer = self._manager.store, self._manager.observer
        on_visible = partial(observer.entered, self.task_id, self.context_id) if self.is_traced else None
        return LiveLog(store, store.writer(row, opening), self._on_store_failure, on_visible)

    @property
    def is_over(self) -> bool:
        return self.is_detached or self.log.state in TERMINAL

    async def _run(self, first: Received, opened: asyncio.Future[None], has_earlier_tasks: bool) -> None:
        artifact_id_source.set(self._translator.new_artifact_id)
        try:
            await opened
            await self._let_frames_out()
            with self._manager.observer.running(self.task_id, self.context_id):
                if self._context and has_earlier_tasks:
                    self._earlier = await earlier_tasks(self._manager.store, self.log.row)
                self._update_context(first, [])
                await drive(partial(self._function.call, first.message, self._context), self._function.is_async, self)
            if self._replay:
                raise diverged("finished before its question")
            self._close(self._translator.status("completed"))
        except BaseException as error:  # Even sys.exit() in an agent ends only its task.
            self._on_error(error)

    def _on_error(self, error: BaseException) -> None:
        expected = (_Ended, TaskFailed, asyncio.CancelledError, StoreError) if self.is_over else (_Ended, TaskFailed)
        causes = list(_leaves(error))
        words = next((str(cause) for cause in causes if isinstance(cause, TaskFailed)), None)
        if all(isinstance(cause, expected) for cause in causes):
            return self._close(self._translator.status("failed", words or ""))
        reference = self._manager.stamps.reference()
        self._manager.observer.failed(self.task_id, reference, error)
        reason = faults.summary(error) if self._latest.trusted else f"The agent failed (reference {reference})."
        update = self._translator.status("failed", words or reason)
        if self.is_traced:
            update.traceback = faults.author_traceback(error).encode(errors="replace").decode()
        self._close(update)

    def _update_context(self, received: Received, own_log: list[Entry]) -> None:
        if not self._context:
            return
        own = [deepcopy(task_of(self.task_id, self.context_id, own_log))] if own_log else []
        fill_context(self._context, received, self._earlier + own)
        # In a replay, each earlier turn has the claims that its caller had then.
        is_past = received is not self._latest and received.claims is not None
        caller = self._caller
        self._context.caller = Caller(caller.id, received.claims or {}) if caller and is_past else caller

    # What the driver calls

    def translate(self, value: object, generator: object) -> Sequence[Event]:
        try:
            events = self._translator.events(value)
        except AuthorError as error:
            origin = origin_of(value, generator, self._function.function)
            raise AuthorError(f"{origin.file}:{origin.line}: {error.cause}", error.fix) from None
        if self.is_traced:
            for event in events:
                event.origin = origin_of(value, generator, self._function.function)
                if isinstance(event, ArtifactUpdate):
                    event.timestamp = self._manager.stamps.now()
        return events

    def emit(self, events: Sequence[Event]) -> Awaitable[object] | None:
        log = self.log
        if self.is_detached or log.state != "working":
            raise _Ended
        if self._replay:
            return self._emit_again(self._replay, events)
        for event in events:
            if type(event) is not Token and _must_commit_first(event):
                return self._commit(events)
        is_sent = log.add(events) if events else True
        return None if is_sent and monotonic() < self._slice_end and not log.is_full else self._let_frames_out()

    async def _commit(self, events: Sequence[Event]) -> object:
        last = events[-1]
        if not isinstance(last, StatusUpdate) or last.status.state == "working":
            await self.log.commit(events)
            await self._let_frames_out()
            return None
        if last.status.state in WAITING:
            return await self._ask(last)
        await self.log.commit(events, then=self._on_committed)
        raise _Ended

    async def _let_frames_out(self) -> None:
        """Pause until frames are out, because the agent may block next. Other tasks get to run too."""
        await self.log.until_delivered()
        if self.log.is_full:
            await self.log.evict_committed()
        self._slice_end = monotonic() + _SLICE_SECONDS

    async def _emit_again(self, replay: Replay, events: Sequence[Event]) -> object:
        question = replay.take(events)
        if question is None:
            await asyncio.sleep(0)
            return None
        if question.reply_at is None:
            await replay.time_out(question)
        if replay.has_caught_up:
            self._replay = None
        return self._begin_turn(replay.entries[: question.reply_at + 1])

    async def _ask(self, question: StatusUpdate) -> object:
        """Wait for the reply. If the agent's own timeout comes first, the question is withdrawn."""
        loop, settings = asyncio.get_running_loop(), self._manager.settings
        expiry = loop.call_later(settings.wait_timeout, self.end, "failed", expiry_notice(settings))
        self._reply = loop.create_future()
        self.log.commit((question,), then=self._on_committed)
        receiving = loop.create_task(self._receive(self._reply))
        cancellation = None
        try:
            while not receiving.done():
                try:
                    await asyncio.wait([receiving])
                except asyncio.CancelledError as error:
                    if self.is_over:
                        raise
                    if self.log.state in WAITING:
                        self.log.commit((self._translator.status("working"),), then=self._on_committed)
                        raise
                    cancellation = error  # The reply came first, and its sender has been promised that it counts.
        finally:
            expiry.cancel()
            receiving.cancel()
            self._reply = None
        if cancellation:
            PostponedCancellation(cancellation)
        return self._begin_turn(receiving.result())

    async def _receive(self, reply: asyncio.Future[int]) -> list[Entry]:
        """Return the log up to the reply, or just the reply if the agent has no use for the rest."""
        position = await reply
        await self._let_frames_out()
        return (await self.log.entries())[: position + 1] if self._context else [self._latest]

    def _begin_turn(self, entries: list[Entry]) -> object:
        """Return the reply that `entries` ends with, as the agent's `yield` gives it."""
        received = entries[-1]
        assert isinstance(received, Received)
        self._translator.next_turn()
        self._update_context(received, entries[:-1])
        return self._function.present(received.message)

    async def _commit_effect(self, effect: Effect) -> None:
        if self.is_over:
            raise asyncio.CancelledError
        await self.log.commit((effect,))

    # What clients and the manager call

    def accept(self, received: Received, caller: Caller | None, turn: int) -> bool:
        """Take a reply, if the task still waits on the question that followed client message number `turn`."""
        if self.is_detached or self.log.state not in WAITING or turn != self._turn or not (reply := self._reply):
            return False
        position = self.log.end

        def on_stored() -> None:
            self._turn, self._latest, self._caller = turn + 1, received, caller
            self._manager.on_state_changed(self)
            if not reply.done():
                reply.set_result(position)

        self.log.commit((received, self._translator.status("working")), then=on_stored)
        return True

    def end(self, state: State, reason: str = "") -> None:
        """End the task from outside, and cancel its function."""
        if not self.is_over:
            self._close(self._translator.status(state, reason))
            self.driver.cancel()

    def detach(self) -> None:
        """Stop running the task here, and write nothing more about it."""
        if not self.is_over:
            self.driver.cancel()
        self.is_detached = True
        self._manager.on_state_changed(self)

    def _close(self, update: StatusUpdate) -> None:
        if not self.is_over:
            self.log.commit((update,), then=self._on_committed)

    def _on_committed(self) -> None:
        """React to a state that the agent or a cancel has set, now that it is stored."""
        state = self.log.row.state
        if self.is_detached:
            return
        if state in TERMINAL and self.log.visible == self.log.end:
            self.is_detached, self._context = True, None
            self.log.close()
        elif state in WAITING:
            self.log.clear_buffer()
        else:
            return self._manager.on_state_changed(self)
        self._manager.observer.closed(self.task_id, self.context_id, state)
        self._manager.on_state_changed(self)

    def _on_store_failure(self, failure: StoreError | None) -> None:
        assert failure
        was_reply = self._reply and self.log.row.state in WAITING and self.log.state == "working"
        if was_reply and not isinstance(failure, TakenOverError):
            # The question stands, so the task goes on from what is stored.
            self.log.abandon(failure)
            self.log = self._open_log(self.log.row)
        elif not self.is_detached:
            self._manager.on_store_failure(self, failure)


def _must_commit_first(event: Event) -> bool:
    """Return True for a change of state, and for an artifact's first and last chunk. The rest streams as tokens do."""
    if isinstance(event, ArtifactUpdate):
        return not event.append or bool(event.last_chunk)
    return isinstance(event, StatusUpdate) and event.status.state != "working"


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error
