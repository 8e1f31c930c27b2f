"""What the `agent` fixture talks to: the project's agent in this process, or a running one at a URL."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, TypedDict

from agentctl.authoring.context import Caller
from agentctl.authoring.executor import CallContext
from agentctl.client.peer import Answer, Answers, Peer, TaskCall, user_message
from agentctl.errors import AuthorError
from agentctl.protocol import calls
from agentctl.protocol.errors import TaskMovedError, error_of
from agentctl.protocol.model import Binding, Message, Part, Version, Wire, wire_of
from agentctl.protocol.wire.frames import Frame
from agentctl.runtime.local import LocalAgent
from agentctl.runtime.peers import refusal_of
from agentctl.server import Server
from agentctl.settings import Settings

if TYPE_CHECKING:
    from agentctl.client.remote import RemoteAgent


class Options(TypedDict, total=False):
    """How a message is sent. A reply is sent as the message before it was, unless it says otherwise."""

    version: Version
    binding: Binding
    caller: Caller | str | None
    headers: Mapping[str, str]
    extensions: Sequence[str]
    context_id: str | None
    task_id: str | None


class AgentUnderTest(ABC):
    """Its async methods run on the agents' loop."""

    errors: list[BaseException]  # The agent has raised these.

    @abstractmethod
    def message(self, parts: list[Part], task_id: str | None, context_id: str | None) -> Message: ...

    @abstractmethod
    async def peer(self, options: Options) -> Peer:
        """Return the agent as someone who sends with these options meets it."""

    @abstractmethod
    async def close(self) -> None: ...


class LocalAgentUnderTest(AgentUnderTest):
    def __init__(self, server: Server, local: LocalAgent) -> None:
        self._server, self.local, self.errors = server, local, local.errors

    def message(self, parts: list[Part], task_id: str | None, context_id: str | None) -> Message:
        return self.local.message(parts, task_id, context_id)

    async def peer(self, options: Options) -> Peer:
        given = options.get("caller")
        caller = Caller(given) if isinstance(given, str) else given
        headers = {name.lower().encode(): value.encode("latin-1") for name, value in options.get("headers", {}).items()}
        if "headers" in options and (authenticator := self._server.authenticator(Settings())):
            scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "client": ("127.0.0.1", 0)}
            caller = await authenticator.identify(scope | {"headers": list(headers.items())})
            authenticator.authorize(caller, self.local.agent, is_send=True)
        elif "headers" in options and not self.local.agent.is_executor:
            raise AuthorError("headers= is for the auth hook, and this Server has none.", "Use caller= instead.")
        who = CallContext(caller, headers, list(options.get("extensions", ())))
        return _InProcess(self.local, wire_of(options.get("version", "0.3"), options.get("binding")), who)

    async def close(self) -> None:
        await self.local.__aexit__()


class _InProcess(Peer):
    def __init__(self, local: LocalAgent, version: Wire, who: CallContext) -> None:
        self._local, self._version, self._who = local, version, who
        self.is_agentctl = not local.agent.is_executor

    def send(self, call: calls.Send, wait: bool = True) -> Answers:
        # An executor's stream may end in any state, and is not resumed.
        return super().send(call, wait) if self.is_agentctl else self.answers(call)

    async def answers(self, call: TaskCall) -> Answers:
        try:
            async with aclosing(self._local.exchange(call, self._version, self._who)) as items:
                async for item in items:
                    if isinstance(item, Frame):
                        if error := error_of(item.result):
                            raise error
                        yield Answer(item.result, item.json, self._version)
        except TaskMovedError as error:  # The agent is being restarted, and `follow` will subscribe again.
            raise refusal_of(error) from None


class RemoteAgentUnderTest(AgentUnderTest):
    def __init__(self, url: str) -> None:
        self._url, self.errors = url, []
        self._agents: dict[str, RemoteAgent] = {}

    def message(self, parts: list[Part], task_id: str | None, context_id: str | None) -> Message:
        return user_message(parts, task_id, context_id)

    async def peer(self, options: Options) -> Peer:
        from agentctl.client.credentials import Credentials
        from agentctl.client.remote import RemoteAgent

        if options.get("caller"):
            raise TypeError("A running agent decides for itself who calls. Give headers= in place of caller=.")
        headers = [f"{name}: {value}" for name, value in options.get("headers", {}).items()]
        version, extensions = options.get("version"), options.get("extensions", ())
        if (key := repr([headers, version, extensions, options.get("binding")])) not in self._agents:
            agent = RemoteAgent(
                self._url, Credentials(headers), None, version, extensions=extensions, binding=options.get("binding")
            )
            self._agents[key] = await agent.__aenter__()
        return self._agents[key].for_call(None)

    async def close(self) -> None:
        for agent in self._agents.values():
            await agent.transport.close()
