"""`context.delegate`: one of this task's children, from its first message to its end."""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import aclosing, suppress
from copy import deepcopy
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from agentctl.authoring.wrappers import AuthRequired, DelegationFailed, InputRequired, TaskFailed
from agentctl.client.peer import Answer, Answers, ListingPeer
from agentctl.client.results import AgentReply, TurnReader
from agentctl.errors import CallError, RefusedError, TimedOutError
from agentctl.protocol import calls
from agentctl.protocol.addresses import without_secrets
from agentctl.protocol.errors import Code
from agentctl.protocol.log import Effect, Entry, Relayed
from agentctl.protocol.model import (
    DEPTH_KEY,
    PROGRESS_KEY,
    TERMINAL,
    WAITING,
    ArtifactUpdate,
    Event,
    JsonObject,
    Message,
    Origin,
    Part,
    Status,
    StatusUpdate,
    Task,
)
from agentctl.protocol.stamps import UNNAMED, derived_id
from agentctl.runtime.calling import Calling
from agentctl.runtime.forwarding import Forwarder, SpeakingOrder, Ticket
from agentctl.runtime.order import Recorded
from agentctl.runtime.outcomes import dump_error, load_error
from agentctl.runtime.replay import TIMEOUT_MARGIN, diverged
from agentctl.runtime.step_record import Call
from agentctl.runtime.steps import is_catching_up
from agentctl.store.rows import DELEGATE
from agentctl.transcript.reply import News, Reply, reply_of

if TYPE_CHECKING:
    from agentctl.runtime.run_methods import RunMethods

MAX_DEPTH = 8


def unfinished_children(entries: Iterable[Entry]) -> dict[str, JsonObject]:
    """Return the latest record of each child task that has not ended, by its id."""
    records = (entry.value for entry in entries if type(entry) is Effect and entry.kind == "delegate" and entry.value)
    latest = {record["task_id"]: record for record in records if record.get("task_id")}
    return {task_id: record for task_id, record in latest.items() if record.get("state") not in TERMINAL}


class Delegations:
    """The children of one run."""

    def __init__(self, methods: "RunMethods") -> None:
        self.methods, self.runner, self.steps = methods, methods.runner, methods.steps
        self.queue = SpeakingOrder()
        self.numbers = count(1)
        self.continued: set[str] = set()
        self._running: set[asyncio.Task[Any]] = set()

    @property
    def depth(self) -> int:
        """How many delegations have led to this task."""
        depth = (self.runner.answering.metadata or {}).get(DEPTH_KEY)
        return max(int(depth), 0) if isinstance(depth, int | float) else 0

    def begin(self, target: str, parts: list[Part]) -> Call:
        label = without_secrets(target) if "://" in target else target
        return self.steps.begin("delegate", label, partial(tuple, *(part.text for part in parts)))

    async def run(
        self,
        calling: Calling,
        call: Call,
        target: str,
        parts: list[Part],
        forward: bool,
        timeout: float | None,
        origin: Origin,
    ) -> AgentReply:
        if self.depth >= MAX_DEPTH:
            cause = f"Agents have delegated to each other {MAX_DEPTH} deep, which is the limit."
            raise TaskFailed(f"{cause} They may be calling each other in a circle.")
        call.branch = self.steps.branch_of(calling, call)
        delegation = _Delegation(self, call, target, timeout, origin)
        return await calling.on_loop(self._tracked(delegation.run(parts, forward and not is_catching_up())))

    async def _tracked(self, work: Awaitable[AgentReply]) -> AgentReply:
        task = asyncio.current_task()
        assert task
        self._running.add(task)
        try:
            return await work
        finally:
            self._running.discard(task)

    def stop(self) -> None:
        """Stop the calls that outlive the agent's function."""
        for task in self._running:
            if not task.cancelling():
                task.cancel()


class _Delegation:
    """Each of the child's turns is one recorded call. A record has the child's task, and how its turn closed."""

    def __init__(self, owner: Delegations, first: Call, target: str, timeout: float | None, origin: Origin) -> None:
        self._owner, self._runner, self._steps = owner, owner.runner, owner.steps
        self._methods, self._manager = owner.methods, owner.runner.manager
        self._first, self._target, self._label, self._origin = first, target, first.effect.key, origin
        self._timeout = timeout or self._manager.settings.delegate_timeout
        self._calling = Calling(owner.runner.driver.get_loop())
        self._path = ""
        self._record: JsonObject = {"agent": self._label}
        self._forwarder: Forwarder | None = None

    async def run(self, parts: list[Part], forward: bool) -> AgentReply:
        runner, call, artifacts, is_asking = self._runner, self._first, list[Event](), False
        ticket: Ticket | None = await self._join_queue() if forward else None
        if ticket:
            self._forwarder = Forwarder(ticket, self._translate, self._send, runner.retraction, self._artifact_id)
        try:
            if runner.agent.per_turn and not call.effect.value:
                await self._continue_earlier_child()
            while True:
                events = await self._turn(call, parts)
                if self._forwarder:
                    await self._forwarder.end_turn()
                closing = events[-1]
                assert isinstance(closing, StatusUpdate)
                if closing.status.state not in WAITING:
                    break
                artifacts += [event for event in events if isinstance(event, ArtifactUpdate)]
                await (ticket := ticket or await self._join_queue()).wait()
                is_asking = True
                parts = await self._ask(closing.status)
                is_asking, call = False, self._steps.begin("delegate", "reply", None, self._first)
        except BaseException:
            # A task that goes on elsewhere, or in the next call of an agent that is called per turn, keeps its child.
            keeps_child = runner.has_moved or (is_asking and runner.ends_call_with_question)
            if not keeps_child and self._record.get("task_id") and self._record.get("state") not in TERMINAL:
                self._manager.cancel_child(self._target, self._record["task_id"])
            raise
        finally:
            if self._forwarder:
                self._forwarder.close()
            if ticket:
                ticket.leave()
        said = reply_of(deepcopy([*artifacts, *events]))
        reply = AgentReply(said, streams_answer=self._record["is_agentctl"] and said.has_words)
        reply.task_id, reply.context_id = self._record.get("task_id"), self._record.get("context_id")
        if reply.state != "completed":
            how = "failed" if reply.state == "failed" else f"ended as {reply.state}"
            raise DelegationFailed(
                f"{self._label} {how}" + (f": {reply.reason[:2000]}" if reply.reason else "."), reply
            )
        return reply

    async def _join_queue(self) -> Ticket:
        # In a replay, a child that was heard earlier may be called later, and must not queue behind this one.
        await self._methods.order.wait_for_turn(self._first.branch)
        return self._owner.queue.join()

    async def _continue_earlier_child(self) -> None:
        """Go on with this agent's task whose question ended the last call, if there is one."""
        waiting = unfinished_children(await self._methods.earlier_entries(DELEGATE))
        for task_id, record in waiting.items():
            if (
                record["agent"] == self._label
                and record.get("state") in WAITING
                and task_id not in self._owner.continued
            ):
                self._owner.continued.add(task_id)
                self._record = record
                return

    # Upward

    def _translate(self, value: object) -> Sequence[Event]:
        return self._runner.translate(value, self._origin)

    async def _send(self, events: Sequence[Event]) -> None:
        # The record has a child's artifacts only as they ended, so they get no place, unless a step keeps each event.
        has_place = self._first.parent or not any(type(event) is ArtifactUpdate for event in events)
        await self._methods.send(Recorded(events), self._first.branch if has_place else None)

    def _artifact_id(self, childs_id: str) -> str:
        return derived_id(self._runner.task_id, self._first.name, str(self._runner.call_start), childs_id)

    async def _ask(self, asked: Status) -> list[Part]:
        kind = AuthRequired if asked.state == "auth-required" else InputRequired
        await self._send(self._translate(kind(parts=asked.message.parts if asked.message else ())))
        return deepcopy(self._runner.answering.message.parts)

    # One turn

    async def _turn(self, call: Call, parts: list[Part]) -> list[Event]:
        """Return what the child said in this turn, from the record or from the child. The last event closes it."""
        stage, self._record = call.effect.stage, call.effect.value or self._record
        if "stopped_after" in self._record:  # The parent's own timeout ended it, and must do so again.
            await asyncio.sleep(self._record["stopped_after"] + TIMEOUT_MARGIN)
            raise diverged(f"kept waiting for {self._label}, where it had gone on")
        if stage == "returned":
            if self._forwarder and call.effect.events:
                reply, updates = Reply(), cast(list[StatusUpdate | ArtifactUpdate], call.effect.events)
                await self._forwarder.add([news for update in updates for news in reply.add(update)] + reply.finish())
            await self._steps.in_recorded_order(self._calling, call.position or 0)
            if "error" in self._record:
                raise load_error(self._record["error"])
            return call.effect.events or []

        await self._steps.check_allowed(self._calling, call.effect)
        started = time.monotonic()
        try:
            reply, has_shown_text = await self._live_turn(call, parts, may_have_begun=call.effect.value is not None)
        except CallError as error:
            error.name_agent(self._label)
            self._trace(failure=error.cause)
            await self._steps.record(self._calling, call, "returned", self._record | {"error": dump_error(error)})
            raise
        except asyncio.CancelledError:
            self._trace(state="canceled")
            self._methods.note_effect(
                call.entry("paused", self._record | {"stopped_after": time.monotonic() - started})
            )
            raise
        self._trace(state=reply.state)
        events = _as_events(reply, has_shown_text)
        call.emitted = [(0, event) for event in events]
        self._record |= {"state": reply.state, "question_id": reply.notice and reply.notice.message_id}
        await self._steps.record(self._calling, call, "returned", self._record)
        return events

    async def _live_turn(self, call: Call, parts: list[Part], may_have_begun: bool) -> tuple[Reply, bool]:
        runner, observer = self._runner, self._manager.observer
        if not may_have_begun:
            await self._steps.record(self._calling, call, "started", self._record)
        # The ids come out the same in a replay, and no one can work them out from the caller's own.
        secret, row = await self._manager.store.secret(), runner.log.row
        context_id = self._record.get("context_id") or derived_id(secret, row.caller, row.context_id, self._label)
        message_id = derived_id(secret, runner.task_id, str(runner.call_start), call.name)
        message = Message(message_id, "user", parts, self._record.get("task_id"), context_id)
        self._path = str(next(self._owner.numbers))
        self._trace(message=message, origin=self._origin)
        try:
            with observer.delegating(self._label) as headers:
                async with asyncio.timeout(self._timeout) as deadline:
                    peer = await self._manager.peers.find(self._target, runner.answering.trusted, headers, self._relay)
                    self._record |= {"is_agentctl": peer.is_agentctl}
                    task_id = await self._task_that_has(message, peer) if may_have_begun else None
                    send = calls.Send(message, stream=True, metadata={DEPTH_KEY: self._owner.depth + 1})
                    answers = peer.subscribe(task_id) if task_id else peer.send(send)
                    return await self._read(call, answers, catches_up=task_id is not None)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise TimedOutError(
                f"It had not finished after {self._timeout:g} s.", "Allow more with timeout=."
            ) from None

    async def _task_that_has(self, message: Message, peer: ListingPeer) -> str | None:
        """Return the child's task if this message reached it before the parent's process stopped."""
        if message.task_id:
            task = (await peer.get(message.task_id)).result
            assert isinstance(task, Task)
            asked = task.status.message and task.status.message.message_id
            is_unanswered = task.status.state in WAITING and asked == self._record.get("question_id", "")
            return None if is_unanswered and not _holds(task, message) else task.id
        if peer.is_agentctl:  # It takes the same message for a retry.
            return None
        try:
            page = await peer.page(calls.List(message.context_id, page_size=100))
        except RefusedError as error:
            if error.code == Code.INTERNAL_ERROR:
                raise
            cause = f"The server stopped as it called {self._label}, which cannot say whether it got the message."
            raise TaskFailed(f"{cause} So that is not sent again.") from None
        return next((task.id for task in page.tasks if _holds(task, message)), None)

    async def _read(self, call: Call, answers: Answers, catches_up: bool) -> tuple[Reply, bool]:
        """Return the turn's reply, and whether any of its text was news and no repeat of an artifact."""
        has_shown_text = False
        reader, forwarder = TurnReader(self._manager.settings.max_reply, catches_up), self._forwarder
        answer: Answer | None = await self._first_answer(answers)
        async with aclosing(answers):
            while answer:
                news = reader.add(answer)
                has_shown_text = has_shown_text or _has_text(news)
                if self._runner.is_traced:
                    self._trace(frame=answer.document.decode(errors="replace"), origin=_origin_of(answer))
                if reader.reply.task_id != self._record.get("task_id"):
                    self._record |= {"task_id": reader.reply.task_id, "context_id": reader.reply.context_id}
                    self._methods.note_effect(call.entry("paused", self._record))
                if forwarder:
                    await forwarder.add(news)
                answer = await anext(answers, None)
        news = reader.reply.finish()
        if forwarder:
            await forwarder.add(news)
        return reader.reply, has_shown_text or _has_text(news)

    async def _first_answer(self, answers: Answers) -> Answer:
        """Wait for the frame that names the child's task. If the parent gives up first, cancel that task later."""
        opening = asyncio.ensure_future(anext(answers))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            self._manager.spawn(self._abandon(opening, answers, cancels=not self._runner.has_moved))
            raise

    async def _abandon(self, opening: asyncio.Future[Answer], answers: Answers, cancels: bool) -> None:
        reply = Reply()
        with suppress(Exception):
            async with aclosing(answers):
                reply.add((await asyncio.wait_for(opening, self._manager.settings.request_timeout)).result)
        if cancels and reply.task_id and reply.state not in TERMINAL:
            await self._manager.peers.cancel(self._target, reply.task_id)

    # For the development tools

    def _trace(self, **facts: Any) -> None:
        self._methods.note_relayed(Relayed(self._path, self._label, self._manager.stamps.now(), **facts))

    def _relay(self, entry: Relayed) -> None:
        self._methods.note_relayed(replace(entry, path=f"{self._path}/{entry.path}"))


def _origin_of(answer: Answer) -> Origin | None:
    return getattr(answer.result, "origin", None)


def _has_text(news: list[News]) -> bool:
    return any(isinstance(item, Part) and item.text for item in news)


def _holds(task: Task, message: Message) -> bool:
    return any(each.message_id == message.message_id for each in task.history or ())


def _as_events(reply: Reply, has_shown_text: bool) -> list[Event]:
    """Return the fewest events that say what a turn did, and that give the same news as it did."""

    def update(parts: list[Part], metadata: JsonObject | None = None) -> StatusUpdate:
        return StatusUpdate("", "", Status("working", message=Message(UNNAMED, "agent", parts, metadata=metadata)))

    steps = [update([said.part], {PROGRESS_KEY: True}) for said in reply.steps]
    artifacts = [ArtifactUpdate("", "", artifact) for artifact in reply.artifacts]
    closing = StatusUpdate("", "", Status(reply.state, message=reply.notice), reply.metadata or None)
    if has_shown_text or reply.state != "completed":
        return [*steps, update(reply.parts), *artifacts, closing]
    closing.status.message = update(reply.parts).status.message
    return [*steps, *artifacts, closing]
