"""Talking to an agent in this process, through the server's own operations and encoder, with no port or store file."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count
from typing import Self

import msgspec

from agentctl.authoring.agent import Agent, Team
from agentctl.authoring.executor import CallContext
from agentctl.protocol import calls
from agentctl.protocol.log import Relayed
from agentctl.protocol.model import Message, Part, Task, Wire
from agentctl.protocol.stamps import Stamps
from agentctl.protocol.wire.codec import Codec
from agentctl.protocol.wire.frames import Frame, Framer
from agentctl.protocol.wire.jsonrpc import Request, dump
from agentctl.protocol.wire.versions import WIRES
from agentctl.runtime.executor_operations import operations_of
from agentctl.runtime.livelog import Subscription
from agentctl.runtime.manager import TaskManager
from agentctl.runtime.observer import Observer
from agentctl.runtime.operations import Outcome, Requester
from agentctl.runtime.steps import Playback
from agentctl.settings import Settings
from agentctl.store.store import Store

_NO_ONE = CallContext()


class _ErrorCollector(Observer):
    traces = True

    def __init__(self) -> None:
        self.errors: list[BaseException] = []

    def failed(self, task_id: str | None, reference: str, error: BaseException) -> None:
        self.errors.append(error)


class LocalAgent:
    """Use it with `async with`. It does not run the agent's hooks. `errors` collects what the agent raises."""

    def __init__(
        self, agent: Agent, stamps: Stamps | None = None, team: Team | None = None, playback: Playback | None = None
    ) -> None:
        self.agent, self._team, self._playback = agent, team, playback
        self._stamps = stamps or Stamps()
        self._message_id = self._stamps.message_ids()
        self._request_ids = count(1)
        self._collector = _ErrorCollector()
        self.errors = self._collector.errors

    async def __aenter__(self) -> Self:
        self.store = Store(Settings())
        self._start()
        return self

    def _start(self) -> None:
        manager = TaskManager(self.agent, self.store, Settings(), self._stamps, self._collector, self._team)
        manager.playback = self._playback
        self._operations = operations_of(manager)

    async def __aexit__(self, *error: object) -> None:
        try:
            await self._operations.manager.stop()
        finally:
            self.store.close()

    async def restart(self) -> None:
        """Stop every task as a deploy would, and let those that can carry on from the store."""
        await self._operations.manager.stop()
        self._start()
        await self._operations.manager.adopt_orphans()

    def message(self, parts: list[Part], task_id: str | None = None, context_id: str | None = None) -> Message:
        return Message(self._message_id(), "user", parts, task_id, context_id)

    async def _call(self, call: calls.Call, codec: Codec, request_id: int, who: CallContext) -> Outcome:
        # The call crosses the wire's codec, so that the agent gets just what it would get from a server.
        method, params = codec.call(call)
        call = codec.read_call(Request(request_id, method, msgspec.json.decode(dump(params))))
        requester = Requester(who.caller, None, True, who.extensions, codec.wire, request_id, headers=who.headers)
        return await self._operations.call(call, requester)

    async def finish(self, call: calls.Call, who: CallContext) -> None:
        """Make a call, and wait until its stream has closed. What it said is then in the store."""
        if isinstance(outcome := await self._call(call, WIRES["0.3"], next(self._request_ids), who), Subscription):
            await outcome.skip_to_end()

    async def exchange(
        self, call: calls.Call, version: Wire = "0.3", who: CallContext = _NO_ONE
    ) -> AsyncGenerator[Frame | Relayed, None]:
        """Give the frames that answer a call, and in their places what passed between the agent and its children.

        Raises ProtocolError where a server would answer with one.
        """
        codec, request_id = WIRES[version], next(self._request_ids)
        outcome = await self._call(call, codec, request_id, who)
        if isinstance(outcome, Subscription):
            framer = Framer(codec, request_id, *outcome.ids)
            async with aclosing(outcome.with_calls()) as events:
                async for event in events:
                    yield event if isinstance(event, Relayed) else framer.frame(event)
        elif isinstance(outcome, Message | Task):
            yield Framer(codec, request_id, "", "").frame(outcome)
