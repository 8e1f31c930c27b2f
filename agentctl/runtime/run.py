"""One task in the process that owns it."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from time import monotonic
from typing import Protocol

from agentctl import faults
from agentctl.authoring.agent import Agent
from agentctl.authoring.context import Caller, RunContext
from agentctl.authoring.ids import artifact_id_source
from agentctl.authoring.wrappers import TaskFailed
from agentctl.authoring.yields import Translator
from agentctl.errors import AuthorError, StoreError
from agentctl.protocol.lifecycle import TERMINAL, WAITING, State
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import ArtifactUpdate, Event, StatusUpdate, Task, Token
from agentctl.protocol.stamps import Stamps
from agentctl.protocol.transcript import fold
from agentctl.runtime import conversation
from agentctl.runtime.driver import drive
from agentctl.runtime.effects import Effects
from agentctl.runtime.livelog import LiveLog
from agentctl.runtime.observer import Observer
from agentctl.runtime.origins import origin_of
from agentctl.runtime.replay import Replay, diverged
from agentctl.settings import Settings
from agentctl.store.journal import TakenOverError
from agentctl.store.records import TaskRow
from agentctl.store.store import Store

_SLICE_SECONDS = 0.001  # how long an agent that never awaits may keep the event loop


class Host(Protocol):
    """What a run needs from the process around it."""

    agent: Agent
    store: Store
    settings: Settings
    stamps: Stamps
    observer: Observer
    turns_to_send: int

    def moved(self, run: "Run") -> None:
        """The run has paused, gone on, or left this process."""

    def lost(self, run: "Run", failure: StoreError) -> None:
        """The run's log can no longer be written."""


class _Ended(BaseException):
    """Unwinds the driver, which closes the generator."""


def _must_commit_first(event: StatusUpdate | ArtifactUpdate) -> bool:
    """Changes of state, and the start and end of artifacts. What lies between them streams, as tokens do."""
    if isinstance(event, StatusUpdate):
        return event.status.state != "working"
    return not event.append or bool(event.last_chunk)


def expiry_notice(settings: Settings) -> str:
    return f"No reply came within {settings.wait_timeout:g} seconds (wait-timeout), so the task has expired."


class Run:
    """Starts at once. `recorded` is the log so far, when a task whose process is gone carries on here.

    Without `has_past`, the conversation is known to be new.
    """

    def __init__(
        self,
        host: Host,
        row: TaskRow,
        received: Received,
        caller: Caller | None,
        recorded: Sequence[Entry] = (),
        has_past: bool = True,
    ) -> None:
        self.task_id, self.context_id = row.id, row.context_id
        self.state: State = "working"  # ahead of what is committed
        self.turn = 1 + sum(isinstance(entry, Received) for entry in recorded)
        self.has_left = False
        self.is_traced = host.observer.traces
        self._host = host
        self._function = host.agent.function
        self._translator = Translator(row.id, row.context_id, host.stamps)
        self._replay = Replay([*recorded, received]) if recorded else None
        self._is_trusted = received.trusted
        self._slice_end = 0.0
        self._earlier: list[Task] = []
        self._context: RunContext | None = None
        self._answer: asyncio.Future[tuple[Received, int, asyncio.Future[None]]] | None = None
        self._state_before_reply: State | None = None
        self.log = self._new_log(row)
        if self._function.wants_context:
            effects = Effects(recorded, self._commit_effect, lambda: self._replay is not None)
            self._context = RunContext(row.id, row.context_id, caller, effects.once)
        if recorded and self.is_traced:
            host.observer.resuming(fold(row.id, row.context_id, recorded))
        opened = self.log.commit((received, self._translator.status("working")))
        first = recorded[0] if recorded else received
        assert isinstance(first, Received)
        self.driver = asyncio.create_task(self._live(first, opened, has_past))

    def _new_log(self, row: TaskRow) -> LiveLog:
        on_visible = partial(self._host.observer.entered, self.task_id, self.context_id) if self.is_traced else None
        return LiveLog(self._host.store, row, self._on_store_failure, on_visible)

    async def _live(self, first: Received, opened: asyncio.Future[None], has_past: bool) -> None:
        artifact_id_source.set(self._translator.new_artifact_id)
        try:
            await opened
            await self._give_way()
            with self._host.observer.running(self.task_id, self.context_id):
                if self._context:
                    if has_past:
                        self._earlier = await conversation.earlier_tasks(self._host.store, self.log.row)
                    conversation.bring_up_to(self._context, first, self._earlier, [])
                await drive(partial(self._function.call, first.message, self._context), self._function.is_async, self)
            if self._replay:
                raise diverged("finished before its question")
            self._close(self._translator.status("completed"))
        except _Ended:
            pass
        except TaskFailed as failure:
            self._close(self._translator.status("failed", str(failure)))
        except BaseException as error:  # sys.exit() in an agent ends its task, not the server
            if not (self.is_over and isinstance(error, asyncio.CancelledError | StoreError)):
                self._fail(error)

    @property
    def is_over(self) -> bool:
        return self.has_left or self.state in TERMINAL

    def _fail(self, error: BaseException) -> None:
        reference = self._host.stamps.reference()
        self._host.observer.failed(self.task_id, reference, error)
        reason = faults.summary(error) if self._is_trusted else f"The agent failed (reference {reference})."
        update = self._translator.status("failed", reason)
        if self.is_traced:
            update.traceback = faults.author_traceback(error).encode(errors="replace").decode()
        self._close(update)

    # The driver's side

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
                    event.timestamp = self._host.stamps.now()
        return events

    def emit(self, events: Sequence[Event]) -> Awaitable[object] | None:
        if self.has_left or self.state != "working":
            raise _Ended
        if self._replay:
            return self._emit_again(self._replay, events)
        for event in events:
            if not isinstance(event, Token) and _must_commit_first(event):
                return self._commit(events)
        is_sent = self.log.add(events) if events else True
        return None if is_sent and monotonic() < self._slice_end and not self.log.is_heavy else self._give_way()

    async def _commit(self, events: Sequence[Event]) -> object:
        last = events[-1]
        if not isinstance(last, StatusUpdate) or last.status.state == "working":
            await self.log.commit(events)
            await self._give_way()
            return None
        if last.status.state in WAITING:
            return await self._ask(last)
        await self._finish(last)
        raise _Ended

    async def _give_way(self) -> None:
        """Let frames out before the agent goes on, and perhaps blocks. Other tasks get their turn too."""
        for _ in range(self._host.turns_to_send):
            await asyncio.sleep(0)
        if self.log.is_heavy:
            await self.log.shed()
        self._slice_end = monotonic() + _SLICE_SECONDS

    async def _emit_again(self, replay: Replay, events: Sequence[Event]) -> object:
        await asyncio.sleep(0)
        position = replay.answer(events)
        if position is None:
            return None
        if replay.has_caught_up:
            self._replay = None
        return self._take_reply(replay.entries[: position + 1])

    async def _ask(self, question: StatusUpdate) -> object:
        loop = asyncio.get_running_loop()
        self.state = question.status.state
        expiry = loop.call_later(
            self._host.settings.wait_timeout, self.end, "failed", expiry_notice(self._host.settings)
        )
        try:
            self._answer = loop.create_future()
            await self.log.commit((question,), then=self._on_closed)
            self.log.rest()
            while True:
                received, position, committed = await self._answer
                self._answer = loop.create_future()
                try:
                    await committed
                    break
                except StoreError:  # the reply was not stored, so the question stands
                    if self.is_over:
                        raise
        finally:
            expiry.cancel()
        await self._give_way()
        return self._take_reply((await self.log.entries())[: position + 1] if self._context else [received])

    def _take_reply(self, entries: list[Entry]) -> object:
        received = entries[-1]
        assert isinstance(received, Received)
        self._translator.next_turn()
        if self._context:
            conversation.bring_up_to(self._context, received, self._earlier, entries[:-1])
        return self._function.present(received.message)

    async def _commit_effect(self, effect: Effect) -> None:
        if self.is_over:
            raise asyncio.CancelledError
        await self.log.commit((effect,))

    # The clients' side

    def accept(self, received: Received, turn: int) -> bool:
        """Take a reply, if the task still waits on the question that followed client message number `turn`."""
        if self.has_left or self.state not in WAITING or turn != self.turn or not self._answer or self._answer.done():
            return False
        self._state_before_reply, self.state = self.state, "working"
        self.turn += 1
        self._is_trusted = received.trusted
        position = self.log.end
        committed = self.log.commit((received, self._translator.status("working")), then=self._on_reply_stored)
        self._answer.set_result((received, position, committed))
        return True

    def end(self, state: State, reason: str = "") -> None:
        """End the task from outside."""
        if not self.is_over:
            self._close(self._translator.status(state, reason))
            self.driver.cancel()

    def leave(self) -> None:
        """Stop running the task here, and write nothing more about it."""
        if not self.is_over:
            self.driver.cancel()
        self.has_left = True
        self._host.moved(self)

    def _close(self, update: StatusUpdate) -> None:
        if not self.is_over:
            self._finish(update)

    def _finish(self, update: StatusUpdate) -> asyncio.Future[None]:
        self.state, self._state_before_reply = update.status.state, None
        return self.log.commit((update,), then=self._on_finished)

    def _on_finished(self) -> None:
        self.has_left = True
        self.log.close()
        self._context = None
        self._on_closed()

    def _on_closed(self) -> None:
        self._host.observer.closed(self.task_id, self.context_id, self.state)
        self._host.moved(self)

    def _on_reply_stored(self) -> None:
        self._state_before_reply = None
        self._host.moved(self)

    def _on_store_failure(self, failure: StoreError | None) -> None:
        assert failure
        if self._state_before_reply and not isinstance(failure, TakenOverError):
            self.state, self._state_before_reply = self._state_before_reply, None
            self.turn -= 1
            self.log.abandon(failure)
            self.log = self._new_log(self.log.row)
        elif not self.has_left:
            self._host.lost(self, failure)
