"""The methods of a `RunContext`, and what steps and delegations need from the task that they run in."""

import asyncio
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from agentctl.authoring.context import Caller
from agentctl.authoring.parts import compose_parts
from agentctl.authoring.wrappers import TaskFailed
from agentctl.errors import AuthorError
from agentctl.protocol.card import describe_security
from agentctl.protocol.log import Effect, Entry, Relayed
from agentctl.protocol.model import Event
from agentctl.runtime.calling import Calling, calling_from
from agentctl.runtime.driver import Ended, asks, is_agents_thread, wait_for_yields
from agentctl.runtime.order import OutputOrder, Recorded
from agentctl.runtime.origins import origin_of
from agentctl.runtime.steps import Steps, is_catching_up, is_in_call
from agentctl.store.rows import once_mark

if TYPE_CHECKING:
    from agentctl.runtime.delegation import Delegations
    from agentctl.runtime.function_runner import FunctionRunner


class RunMethods:
    def __init__(self, runner: "FunctionRunner", recorded: Sequence[Entry], order: OutputOrder) -> None:
        self.runner, self.order = runner, order
        self._playback = playback = runner.manager.playback
        if playback:
            recorded = playback.recorded(runner.task_id, runner.agent.per_turn)
        self._steps: Steps | None = Steps(self, recorded, playback)
        self._loop = asyncio.get_running_loop()
        self._delegations: Delegations | None = None

    @property
    def steps(self) -> Steps:
        return self._steps or Steps(self, (), self._playback)

    # What the agent calls

    def step(self, key: str, function: Callable[[], Any], retries: int) -> Any:
        return self.steps.step(key, function, retries)

    def stream(self, key: str, function: Callable[[], Any]) -> Any:
        return self.steps.stream(key, function)

    def once(self, key: str, function: Callable[[], Any]) -> Any:
        return self.steps.once(key, function)

    def require_skill(self, skill_id: str, caller: Caller | None) -> None:
        skills = {skill.id: skill for skill in self.runner.agent.profile.skills}
        if skill_id not in skills:
            raise AuthorError(f"The agent has no skill {skill_id!r}.", f"It has {', '.join(skills)}.")
        security = skills[skill_id].security
        if security and not (caller.meets(security) if caller else {} in security):
            raise TaskFailed(f"The skill {skill_id} needs {describe_security(security)}.")

    def emit(self, value: object, caller: FrameType) -> Any:
        calling, events = calling_from(self._loop), self.runner.translate(value, caller)
        return calling.result(self._emit(calling, Recorded(events) if is_in_call() and not asks(events) else events))

    async def _emit(self, calling: Calling, events: Sequence[Event]) -> object:
        wait_for_yields()
        return await calling.on_loop(self.send(events, self.steps.branch_of(calling, events)))

    def delegate(
        self, target: str, content: tuple[Any, Any, Any], forward: bool, timeout: float | None, caller: FrameType
    ) -> Any:
        from agentctl.runtime.delegation import Delegations  # An agent that has no children starts sooner without it.

        if not isinstance(target, str):
            raise AuthorError("delegate() takes an agent's name or URL first.", 'Write delegate("writer", text).')
        parts, calling = compose_parts(*content), calling_from(self._loop)
        delegations = self._delegations = self._delegations or Delegations(self)
        origin = origin_of("", caller, self.runner.agent.function.function)
        wait_for_yields()
        call = delegations.begin(target, parts)
        return calling.result(delegations.run(calling, call, target, parts, forward, timeout, origin))

    def stop(self) -> None:
        self.order.stop_following()
        if self._delegations:
            self._delegations.stop()
        # Both refer back to this, and the cycle would keep the task's log in memory until the collector came.
        self._steps = self._delegations = None

    # What steps and delegations call

    @property
    def is_replaying(self) -> bool:
        return self.runner.is_replaying

    def is_main(self) -> bool:
        try:
            return asyncio.current_task() is self.runner.driver
        except RuntimeError:
            return is_agents_thread()

    def artifact_ids(self, scope: str) -> Callable[[], str]:
        return self.runner.translator.artifact_ids(scope, self.runner.call_start)

    async def send(self, events: Sequence[Event], branch: str | None) -> object:
        """Do what a yield does, from any asyncio task."""
        runner = self.runner
        if is_catching_up() and not asks(events):
            return None
        try:
            return await pause if events and (pause := runner.emit(events, branch)) else None
        except TaskFailed as divergence:  # The agent's own code must not catch this and go on.
            runner.end("failed", str(divergence))
        except Ended:
            if not runner.driver.cancelling():
                runner.driver.cancel()
        raise asyncio.CancelledError

    async def halt(self, reason: str) -> NoReturn:
        self.runner.end("failed", reason)
        raise asyncio.CancelledError

    async def emit_again(self, calling: Calling, events: Sequence[Event], branch: str) -> None:
        async def send_each() -> None:
            self.runner.translator.recall(events)
            for event in events:
                await self.send(Recorded([event]), branch)

        wait_for_yields()
        await calling.on_loop(send_each())

    def note_effect(self, effect: Effect) -> None:
        if not self.runner.is_over:
            self.runner.log.commit((effect,))

    async def commit_effect(self, effect: Effect) -> None:
        if self.runner.is_over:
            raise asyncio.CancelledError
        await self.runner.log.commit((effect,))

    def note_relayed(self, entry: Relayed) -> None:
        if self.runner.is_traced and not self.runner.is_over:
            self.runner.log.add([entry])

    async def earlier_entries(self, mark: str) -> list[Entry]:
        """Return the entries with a mark from before this call of the function. Only a call per turn has any."""
        runner = self.runner
        return await runner.manager.store.marked(runner.task_id, mark, runner.call_start) if runner.call_start else []

    async def earlier_once(self, key: str) -> Effect | None:
        entries = await self.earlier_entries(once_mark(key))
        return entries[-1] if entries and isinstance(entries[-1], Effect) else None
