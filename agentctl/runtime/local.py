"""Talking to an agent in this process, through the server's own runtime and encoder, with no port or store file."""

from collections.abc import AsyncIterator
from itertools import count
from types import TracebackType
from typing import Self

import msgspec

from agentctl.authoring.agent import Agent
from agentctl.authoring.context import Caller
from agentctl.protocol import calls
from agentctl.protocol.codec import Version
from agentctl.protocol.frames import Frame, Framer
from agentctl.protocol.jsonrpc import Request, dump
from agentctl.protocol.log import Received, Unsent
from agentctl.protocol.model import Message, Part
from agentctl.protocol.stamps import Stamps
from agentctl.protocol.versions import CODECS
from agentctl.runtime.inbox import Inbox
from agentctl.runtime.intake import negotiate_extensions
from agentctl.runtime.observer import Observer
from agentctl.runtime.service import Service
from agentctl.runtime.tasks import Requester
from agentctl.settings import Settings
from agentctl.store.store import Store


class _Witness(Observer):
    traces = True

    def __init__(self) -> None:
        self.errors: list[BaseException] = []

    def failed(self, task_id: str | None, reference: str, error: BaseException) -> None:
        self.errors.append(error)


class LocalAgent:
    """Use it with `async with`. `errors` collects what the agent raises."""

    def __init__(self, agent: Agent, stamps: Stamps | None = None) -> None:
        self._agent = agent
        self._stamps = stamps or Stamps()
        self._message_id = self._stamps.message_ids()
        self._request_ids = count(1)
        self._witness = _Witness()
        self.errors = self._witness.errors

    async def __aenter__(self) -> Self:
        self._store = Store(Settings())
        self._service = Service(self._agent, self._store, Settings(), self._stamps, self._witness)
        self._inbox = Inbox(self._service.owner)
        try:
            await self._service.start()
        except BaseException:
            self._store.close()
            raise
        return self

    async def __aexit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        try:
            await self._service.stop()
        finally:
            self._store.close()

    def message(self, parts: list[Part], task_id: str | None = None, context_id: str | None = None) -> Message:
        return Message(self._message_id(), "user", parts, task_id, context_id)

    async def stream(
        self,
        message: Message,
        version: Version = "0.3",
        caller: Caller | None = None,
        extensions: list[str] | None = None,
    ) -> AsyncIterator[Frame]:
        """The frames of one streaming send. Raises RpcError where a server would answer with one."""
        codec, request_id = CODECS[version], next(self._request_ids)
        method, params = codec.call(calls.Send(message, stream=True))
        call = codec.read_call(Request(request_id, method, msgspec.json.decode(dump(params))))
        assert isinstance(call, calls.Send)
        active = negotiate_extensions(self._agent.profile.extensions, extensions or ())
        received = Received(call.message, self._stamps.now(), version, request_id, extensions=active, trusted=True)
        answer = await self._inbox.send(received, Requester(caller, is_developer=True))
        if isinstance(answer, Message):
            yield Framer(codec, request_id, "", "").frame(answer)
            return
        framer = Framer(codec, request_id, answer.task.id, answer.task.context_id)
        yield framer.frame(answer.task)
        while not answer.is_done:
            for entry in await answer.next():
                if not isinstance(entry, Unsent):
                    yield framer.frame(entry)
