"""A task of an agent's function: running it, pausing it at questions, and replaying it."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from agentctl.authoring.context import Caller, RunContext
from agentctl.authoring.executor import CallContext
from agentctl.authoring.forms import FormQuestion, Misfit
from agentctl.authoring.function import AgentFunction
from agentctl.authoring.wrappers import TaskFailed
from agentctl.errors import AuthorError, StoreError
from agentctl.protocol.log import Excerpt, Received, is_result
from agentctl.protocol.model import (
    TERMINAL,
    WAITING,
    ArtifactUpdate,
    Event,
    Origin,
    Retraction,
    StatusUpdate,
    Token,
    closes_stream,
)
from agentctl.protocol.stamps import artifact_id_source
from agentctl.runtime.driver import Ended, PostponedCancellation, asks, drive
from agentctl.runtime.history import fill_context
from agentctl.runtime.mistakes import check_answer_arrives
from agentctl.runtime.order import MAIN, OutputOrder, settled_switches
from agentctl.runtime.origins import ReturnWatch, origin_of
from agentctl.runtime.replay import Replay, diverged, time_out
from agentctl.runtime.run_methods import RunMethods
from agentctl.runtime.runner import TaskRunner, expiry_notice, must_commit_first
from agentctl.runtime.steps import leave_step, note_emitted
from agentctl.store.journal import TakenOverError
from agentctl.store.queries import Opening
from agentctl.store.records import TaskRow
from agentctl.transcript.overlap import Overlap, notice_of
from agentctl.transcript.reply import join_text, reply_of
from agentctl.transcript.task import task_of

if TYPE_CHECKING:
    from agentctl.runtime.manager import TaskManager


class FunctionRunner(TaskRunner):
    """Starts at once. A new task has an `opening`. One that carries on has a `recorded` log, with its files.

    That is the whole log, or just the last turn if the agent is called per turn. With no message `received`, the
    runner carries on a turn that another process began.
    """

    def __init__(
        self,
        manager: "TaskManager",
        row: TaskRow,
        received: Received | None,
        caller: Caller | None,
        opening: Opening | None = None,
        recorded: Excerpt | None = None,
    ) -> None:
        super().__init__(manager, row, opening)
        self.is_resumed = recorded is not None
        assert isinstance(self.agent.function, AgentFunction)
        self._function = self.agent.function
        self._returns = ReturnWatch(self._function.function) if self.is_traced else None
        self._caller = caller
        self._has_earlier_tasks = opening is None or opening.joins_conversation
        self._floor = asyncio.Lock()  # A question holds it, so that other output and other questions wait.
        self._reply: asyncio.Future[None] | None = None
        # This has ended a call per turn, and is sent once that is over.
        self._last_question: StatusUpdate | None = None
        self._passed_on_end: StatusUpdate | None = None
        self._replay: Replay | None = None
        self._overlap: Overlap | None = None

        log = (recorded or Excerpt([])).plus([received] if received else ())
        if recorded:
            log = self._recall(log)
            if self.is_traced:
                manager.observer.resuming(task_of(row.id, row.context_id, recorded), is_mid_turn=not received)
        first, latest = log.entries[0], log.entries[log.turn - log.start]
        assert isinstance(first, Received) and isinstance(latest, Received)
        self.call_start = log.start  # The function's first message is here in the log.
        self.answering = first  # The function has got as far as this message.
        self._turn, self._latest = log.turn, latest
        # Only a function that has its context can speak from more than one branch.
        self._order = self._recall_order(log) if self._function.wants_context else None
        self._methods = RunMethods(self, log.entries, self._order) if self._order else None
        self._context = RunContext(row.id, row.context_id, caller, self._methods) if self._methods else None
        opened = self.log.commit((received, self.translator.status("working")) if received else ())
        self.driver = asyncio.create_task(self._run(first, opened))

    def _recall(self, log: Excerpt) -> Excerpt:
        """Prepare to run the function over what it has done before. Returns the part of the log that this covers."""
        translator, ids = self.translator, (self.task_id, self.context_id)
        if self.agent.per_turn:
            log = log.last_turns(1)
            translator.next_turn(log.start)
            translator.recall(log.results)
        replay = Replay(log.entries)
        self._replay = None if replay.has_caught_up else replay
        if replay.unfinished:
            results = [*log.results, *filter(is_result, log.entries[: replay.unfinished_from])]
            earlier = task_of(*ids, Excerpt([], results=results)).artifacts or ()
            self._overlap = Overlap(ids, replay.unfinished, earlier, translator.message_id, self.manager.stamps)
        return log

    def _recall_order(self, log: Excerpt) -> OutputOrder:
        if playback := self.manager.playback:
            return OutputOrder(self._floor, *playback.switches(self.task_id, self.agent.per_turn))
        if not self._replay:
            return OutputOrder(self._floor)
        # A step that had not ended runs again, and may take as long as it did.
        return OutputOrder(self._floor, settled_switches(log.entries), True, min(self._replay.longest_turn, 60))

    @property
    def is_replaying(self) -> bool:
        return self._replay is not None

    @property
    def ends_call_with_question(self) -> bool:
        return self._last_question is not None and self.log.state not in TERMINAL

    @property
    def has_moved(self) -> bool:
        """Whether the task goes on in another process."""
        return self.is_detached and self.log.state not in TERMINAL and not self._last_question

    @property
    def is_closing_turn(self) -> bool:
        """Whether a call per turn is over, and only the commit of its question is left."""
        return self._last_question is not None and self.log.state in WAITING

    async def _run(self, first: Received, opened: asyncio.Future[None]) -> None:
        artifact_id_source.set(self.translator.new_artifact_id)
        leave_step()  # A parent's step may have started this task.
        try:
            await opened
            await self._let_frames_out()
            with self.manager.observer.running(self.task_id, self.context_id):
                self._update_context(first, self.call_start)
                call = partial(self._function.call, first.message, self._context)
                await drive(partial(self._returns.call, call) if self._returns else call, self._function.is_async, self)
            if self._replay:
                raise diverged("finished before its question")
            self._close(self._last_question or self._passed_on_end or self.translator.status("completed"))
        except BaseException as error:  # Even sys.exit() in an agent ends only its task.
            self._on_error(error)

    def _on_error(self, error: BaseException) -> None:
        was_stopped = self.is_over or self._last_question
        expected = (Ended, TaskFailed, asyncio.CancelledError, StoreError) if was_stopped else (Ended, TaskFailed)
        causes = list(_leaves(error))
        words = next((str(cause) for cause in causes if isinstance(cause, TaskFailed)), None)
        if all(isinstance(cause, expected) for cause in causes):
            question = self._last_question if words is None else None
            return self._close(question or self.translator.status("failed", words or ""))
        self._close(self._failure(error, self._latest.trusted, words))

    def _update_context(self, received: Received, position: int) -> None:
        if not self._context:
            return
        has_history = bool(position or self._has_earlier_tasks)
        fill_context(self._context, received, self.manager.store if has_history else None, self.log.row, position)
        # In a replay, each earlier turn has the claims that its caller had then.
        is_past = received is not self._latest and received.claims is not None
        caller = self._caller
        self._context.caller = Caller(caller.id, received.claims or {}) if caller and is_past else caller

    # What the driver calls

    def translate(self, value: object, generator: object) -> Sequence[Event]:
        try:
            events = self.translator.events(value)
            if type(value) is not str or self._passed_on_end:
                events = self._without_mistakes(events, generator)
        except AuthorError as error:
            origin = self._origin_of(value, generator)
            raise AuthorError(f"{origin.file}:{origin.line}: {error.cause}", error.fix) from None
        if self.is_traced:
            for event in events:
                event.origin = self._origin_of(value, generator)
                if isinstance(event, ArtifactUpdate):
                    event.timestamp = self.manager.stamps.now()
        return events

    def _origin_of(self, value: object, generator: object) -> Origin:
        if generator is None and self._returns:
            return self._returns.origin_of(value)
        return origin_of(value, generator, self._function.function)

    def _without_mistakes(self, events: Sequence[Event], generator: object) -> Sequence[Event]:
        if events and (end := self._passed_on_end):
            cause = (
                f"This comes after another task's `{end.status.state}` update, which would have ended this task too."
            )
            raise AuthorError(
                cause, "Do not yield a child's last update, or call it with context.delegate(forward=True)."
            )
        if self.translator.passes_on_an_end and events:  # That is no mistake if nothing follows it.
            assert isinstance(events[-1], StatusUpdate)
            self._passed_on_end = events[-1]
            return ()
        if asks(events):
            check_answer_arrives(generator)
        return events

    def emit(self, events: Sequence[Event], branch: str | None = MAIN) -> Awaitable[object] | None:
        if self._order and branch is not None and self._order.may_hold_back(branch):
            return self._emit_in_order(self._order, events, branch)
        if self._replay or self._overlap or self._floor.locked():
            return self._emit_in_turn(events, branch)
        return self._write(events, branch)

    def _write(self, events: Sequence[Event], branch: str | None = None) -> Awaitable[object] | None:
        log = self.log
        if self.is_detached or log.state != "working" or self._last_question:
            raise Ended
        if self._is_silent and events:
            self._end_silence()
        for event in events:
            if type(event) is not Token and must_commit_first(event):
                if asks(events):
                    return self._emit_in_turn(events, branch)
                self._note(events, branch)
                return self._commit(events)
        self._note(events, branch)
        is_sent = log.add(events) if events else True
        return None if is_sent and monotonic() < self._slice_end and not log.is_full else self._let_frames_out()

    def _note(self, events: Sequence[Event], branch: str | None) -> None:
        """Keep what a replay needs to send these events in the same place. With no `branch`, it needs nothing."""
        if self._order and branch is not None:
            note_emitted(events)
            if (switch := self._order.count(branch, events)) and not self._replay:
                self.log.add([switch])

    async def _emit_in_order(self, order: OutputOrder, events: Sequence[Event], branch: str) -> object:
        """Send each event after what other branches had sent before it."""
        reply = None
        for piece in order.pieces(branch, events):
            await order.wait_for_turn(branch, piece)
            reply = await self._emit_in_turn(piece, branch)
        return reply

    async def _emit_in_turn(self, events: Sequence[Event], branch: str | None) -> object:
        """Ask a question, or send output that must wait for one or may have been sent before."""
        async with self._floor:
            if self.is_over or self._last_question:
                raise Ended
            self._note(events, branch)
            if isinstance(events, FormQuestion):
                return await self._fill_in(events, branch)
            if self._replay or asks(events):
                return await self._ask_or_replay(events)
            pause = self._write(self._unseen(events))
        return await pause if pause else None

    async def _ask_or_replay(self, events: Sequence[Event]) -> object:
        if self._replay:
            return await self._emit_again(self._replay, events)
        assert isinstance(events[-1], StatusUpdate)
        return await self._ask(events[-1])

    async def _fill_in(self, question: FormQuestion, branch: str | None) -> object:
        """Ask until a reply fits the form. Returns it as an instance."""
        [asked] = events = list(question)
        assert isinstance(asked, StatusUpdate) and asked.status.message
        while True:
            await self._ask_or_replay(events)
            try:
                return question.form.read(self.answering.message)
            except Misfit as misfit:
                again = self.translator.status(asked.status.state, f"{misfit}\n\n")
            assert again.status.message
            again.status.message.parts = join_text([*again.status.message.parts, *asked.status.message.parts])
            again.origin, events = asked.origin, [again]
            self._note(events, branch)

    def _unseen(self, events: Sequence[Event]) -> Sequence[Event]:
        """Leave out what an earlier attempt at this turn has sent."""
        if not (overlap := self._overlap):
            return events
        unseen = [new for event in events for new in overlap.take(event)]
        if overlap.is_over or any(map(closes_stream, events)):
            self._overlap = None
        return unseen

    async def _commit(self, events: Sequence[Event]) -> None:
        if closes_stream(events[-1]):
            await self.log.commit(events, then=self._on_committed)
            raise Ended
        await self.log.commit(events)
        await self._let_frames_out()

    async def _emit_again(self, replay: Replay, events: Sequence[Event]) -> object:
        question = replay.take(events)
        if question is None:
            if monotonic() > self._slice_end:
                await self._let_frames_out()
            return None
        await asyncio.sleep(0)  # The first time, the tasks that the agent had just started ran before the reply.
        if replay.has_caught_up:
            self._replay = None
            if self._order:
                self._order.stop_following()
        if question.reply is None:
            await time_out(question)
        return self._begin_turn(question.reply, question.position)

    async def _ask(self, question: StatusUpdate) -> object:
        """Wait for the reply. If the agent's own timeout comes first, the question is withdrawn."""
        if self.agent.per_turn:
            # The function may still be saving its own state, and the next call must not start before that is done.
            self._last_question = question
            raise Ended
        loop, settings = asyncio.get_running_loop(), self.manager.settings
        expiry = loop.call_later(settings.wait_timeout, self.end, "failed", expiry_notice(settings))
        self._reply = loop.create_future()
        paused = self._methods.steps.paused_streams() if self._methods else ()
        self.log.commit((*paused, *self._unseen([question])), then=self._on_committed)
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
                        self.log.commit((self.translator.status("working"),), then=self._on_committed)
                        raise
                    cancellation = error  # The reply came first, and its sender has been promised that it counts.
        finally:
            expiry.cancel()
            receiving.cancel()
            self._reply = None
        receiving.result()
        if cancellation:
            PostponedCancellation(cancellation)
        return self._begin_turn(self._latest, self._turn)

    async def _receive(self, reply: asyncio.Future[None]) -> None:
        await reply
        await self._let_frames_out()

    def _begin_turn(self, received: Received, position: int) -> object:
        """Return a reply as the agent's `yield` gives it."""
        self.translator.next_turn()
        self.answering = received
        self._update_context(received, position)
        return self._function.present(received.message)

    async def retraction(self, characters: int, parts: int, artifacts: list[str]) -> StatusUpdate:
        """Return the update that takes back so much of the end of this turn's output."""
        if self._overlap:
            reply = self._overlap.reply
        else:
            await self.log.commit(())
            reply = reply_of(Replay((await self.log.excerpt(1)).entries).unfinished)
        said = [each.part for each in reply.said if each.kind == "answer"]
        text, others = "".join([part.text for part in said]), sum(part.kind != "text" for part in said)
        kept = Retraction(max(len(text) - characters, 0), max(others - parts, 0), artifacts)
        return notice_of(
            kept, text, (self.task_id, self.context_id), self.translator.message_id(), self.manager.stamps.now()
        )

    # What clients and the manager call

    def accept(self, received: Received, caller: Caller | None, turn: int) -> bool:
        """Take a reply, if the task still waits on the question that closed `turn`."""
        if self.is_detached or self.log.state not in WAITING or turn != self._turn or not (reply := self._reply):
            return False
        position = self.log.end
        self._start_clock()

        def on_stored() -> None:
            self._turn, self._latest, self._caller = position, received, caller
            self.manager.on_state_changed(self)
            if not reply.done():
                reply.set_result(None)

        self.log.commit((received, self.translator.status("working")), then=on_stored)
        return True

    def cancel(self, who: CallContext) -> None:
        if self._context:
            self._context.cancel_metadata = who.cancel_metadata or {}
        super().cancel(who)

    async def finish_effects(self, timeout: float) -> None:
        """Start no more calls of `once`, and wait for those that have started. One that is cut off fails the task."""
        if self._methods:
            await self._methods.steps.finish_onces(timeout)

    def _leave(self) -> None:
        if self._methods:
            self._methods.stop()
        super()._leave()
        self._context = self._methods = self._returns = None
        if self._reply:  # A child task of the agent's may still be asking.
            self._reply.cancel()

    def _close(self, update: StatusUpdate) -> None:
        if not self.is_over:
            self.log.commit((update,) if self._replay else self._unseen([update]), then=self._on_committed)

    def _on_committed(self) -> None:
        """React to a state that the agent or a cancel has set, now that it is stored."""
        state = self.log.row.state
        if self.is_detached:
            return
        if (state in TERMINAL or (state in WAITING and self._last_question)) and self.log.visible == self.log.end:
            return self._finish()
        if state in WAITING:
            self.log.clear_buffer()
            self.manager.observer.closed(self.log.row, monotonic() - self._turn_started)
        self.manager.on_state_changed(self)

    def _on_store_failure(self, failure: StoreError | None) -> None:
        assert failure
        was_reply = self._reply and self.log.row.state in WAITING and self.log.state == "working"
        if was_reply and not isinstance(failure, TakenOverError):
            # The question stands, so the task goes on from what is stored.
            self.log.abandon(failure)
            self.log = self._open_log(self.log.row)
        else:
            super()._on_store_failure(failure)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error
