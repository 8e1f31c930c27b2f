"""The `agent` fixture, and the runs that it gives back."""

import asyncio
import json
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar, Unpack

import pytest

from agentctl.authoring.agent import RemoteChild
from agentctl.authoring.context import File
from agentctl.authoring.parts import compose_parts
from agentctl.authoring.wrappers import Progress
from agentctl.checks import Checker, Finding
from agentctl.client.peer import Answer, Peer
from agentctl.client.results import AgentReply, YieldedValues
from agentctl.errors import AuthenticationError, AuthorError, RefusedError
from agentctl.protocol import calls
from agentctl.protocol.errors import Code, ProtocolError
from agentctl.protocol.model import WAITING, JsonObject, Message, Version, task_id_of
from agentctl.protocol.values import json_copy
from agentctl.protocol.wire.frames import as_frame
from agentctl.protocol.wire.versions import CODECS
from agentctl.server import Server
from agentctl.testing.host import Host, Servers
from agentctl.testing.targets import AgentUnderTest, LocalAgentUnderTest, Options, RemoteAgentUnderTest
from agentctl.transcript.reply import Reply

T = TypeVar("T")

_PLUMBING = ("agentctl", "asyncio", "concurrent", "contextlib")


class Refused(Exception):
    """The server would answer with this JSON-RPC error."""

    def __init__(self, error: ProtocolError | RefusedError | AuthenticationError) -> None:
        super().__init__(str(error))
        self.code = int(getattr(error, "code", None) or Code.INVALID_REQUEST)
        is_refused_login = isinstance(error, AuthenticationError)
        self.http_status = getattr(error, "status", 0) or (401 if is_refused_login else 200)


class AgentClient:
    """The agent is loaded by the first send, so a test can set variables and patch things before that.

    `place` is a URL, or what finds the project's agents. Ids derive from `test_name`.
    """

    def __init__(self, host: Host, place: str | Callable[[], Servers], test_name: str = "") -> None:
        self.version: Version | None = None if isinstance(place, str) else "0.3"
        """The wire version of sends that do not choose one. At a URL, the card decides."""
        self._host = host
        self._place = place
        self._test_name = test_name
        self._replacements: dict[str, Server | RemoteChild] = {}
        self._target: AgentUnderTest | None = None
        self._readers: list[asyncio.Task[None]] = []
        self._checkers: defaultdict[str, Checker] = defaultdict(Checker)

    def send(
        self,
        text: str | None = None,
        *,
        data: Any = None,
        files: Sequence[File | Path | str] = (),
        metadata: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> "Run":
        """Send a message, and wait until the task ends or asks something. It starts a new conversation.

        `caller` says who sends it. `headers` leaves that to the server's auth hook instead.
        """
        __tracebackhide__ = True
        return self.start(text, data=data, files=files, metadata=metadata, **options).wait()

    def start(
        self,
        text: str | None = None,
        *,
        data: Any = None,
        files: Sequence[File | Path | str] = (),
        metadata: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> "RunningTask":
        """Send a message as `send` does, and return as soon as the agent has taken it."""
        __tracebackhide__ = True
        options = {"version": self.version, **options} if self.version else options
        _check_options(options)
        parts, target = compose_parts(text, data, files), self._open()
        message = target.message(parts, options.get("task_id"), options.get("context_id"))
        message.metadata = json_copy(metadata, "metadata")
        peer, arrivals = self._call(target.peer(options)), SimpleQueue[Answer | BaseException | None]()

        async def read() -> None:
            try:
                async with aclosing(peer.send(calls.Send(message, stream=True))) as answers:
                    async for answer in answers:
                        arrivals.put(answer)
                arrivals.put(None)
            except BaseException as error:
                arrivals.put(error)

        async def begin() -> None:
            self._readers.append(asyncio.create_task(read()))

        self._call(begin())
        return RunningTask(self, peer, arrivals, options)

    def restart(self) -> None:
        """Stop the agent as a deploy would, and start it again on the same store. Tasks carry on if they can."""
        __tracebackhide__ = True
        if not isinstance(target := self._open(), LocalAgentUnderTest):
            raise RuntimeError("restart() cannot restart an agent at a URL.")
        self._call(target.local.restart())

    def replace(self, name: str, child: Callable[..., Any] | Server | str) -> None:
        """Put a function, a Server or a URL in the place of one of the project's other agents, before the first send.

        The function is written as any agent is.
        """
        if isinstance(self._place, str):
            raise RuntimeError("replace() cannot change an agent at a URL.")
        if self._target:
            raise RuntimeError("Call replace() before the first send.")
        if not isinstance(child, Server | str):
            function, child = child, Server()
            child.agent(name=name)(function)
        self._replacements[name] = RemoteChild(child) if isinstance(child, str) else child

    def close(self) -> None:
        __tracebackhide__ = True

        async def stop(target: AgentUnderTest) -> None:
            for reader in self._readers:
                reader.cancel()
            await asyncio.gather(*self._readers, return_exceptions=True)
            await target.close()

        if self._target:
            self._call(stop(self._target))

    def _open(self) -> AgentUnderTest:
        __tracebackhide__ = True
        if isinstance(self._place, str):
            self._target = self._target or RemoteAgentUnderTest(self._place)
        elif not self._target:
            server, team = self._place()
            if unknown := self._replacements.keys() - team.keys():
                raise ValueError(f"There is no agent {min(unknown)!r} in [tool.agentctl.agents] to replace.")
            local = self._call(self._host.open(server, team | self._replacements, self._test_name))
            self._target = LocalAgentUnderTest(server, local)
        return self._target

    def _call(self, work: Awaitable[T]) -> T:
        __tracebackhide__ = True
        try:
            result = self._host.call(work)
        except Exception as error:
            raise self._explained(error) from None
        self._raise_agents_error()
        return result

    def _explained(self, error: BaseException) -> BaseException:
        """Return the exception that a test should see for one from the agents' loop."""
        __tracebackhide__ = True
        self._raise_agents_error()
        if isinstance(error, ProtocolError | RefusedError | AuthenticationError):
            return Refused(error)
        return from_the_authors_frame(error)

    def _raise_agents_error(self) -> None:
        __tracebackhide__ = True
        if self._target and self._target.errors:
            raise from_the_authors_frame(self._target.errors.pop(0))

    def _check(self, answers: list[Answer], is_verbatim: bool) -> list[Finding]:
        __tracebackhide__ = True
        first = answers[0].result if answers else None
        checker = self._checkers[task_id_of(first)] if first and not isinstance(first, Message) else Checker()
        if is_verbatim:
            checker.begin_verbatim(is_reply=bool(checker.frames))
        found = [finding for each in answers for findings in checker.check_own(each.result) for finding in findings]
        found += checker.end_verbatim()
        if errors := [finding for finding in found if finding.severity == "error"]:
            pytest.fail("\n".join(["The agent's stream is not valid.", *map(_describe, errors)]))
        return found


def _check_options(options: Options) -> None:
    __tracebackhide__ = True
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        known = ", ".join(sorted(Options.__optional_keys__))
        raise TypeError(f"send() has no option {unknown[0]!r}. It takes data, files, metadata, {known}.")
    if options.get("version", "0.3") not in CODECS:
        raise ValueError(f"There is no A2A version {options['version']!r}. Use {' or '.join(map(repr, CODECS))}.")
    if options.get("binding", "rest") not in ("jsonrpc", "rest"):
        raise ValueError(f"There is no binding {options['binding']!r}. Use 'jsonrpc' or 'rest'.")
    if options.get("caller") and "headers" in options:
        raise TypeError("Give caller= or headers=, not both: with headers, the auth hook says who calls.")


def from_the_authors_frame(error: BaseException) -> BaseException:
    """Drop the frames that lead up to the author's code, so that pytest shows the test and then the agent."""
    if isinstance(error, AuthorError) and error.__cause__:  # This comes from a hook.
        error = error.__cause__
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
        entry = entry.tb_next
    return error.with_traceback(entry)


def _describe(finding: Finding) -> str:
    place = f"{finding.origin.file}:{finding.origin.line}: " if finding.origin else ""
    return f"{place}{finding.cause} {finding.fix} [{finding.name}]"


class RunningTask:
    """A turn that is under way. Loop over it for each value as the agent yields it. The agent does not wait for you."""

    def __init__(
        self, client: AgentClient, peer: Peer, arrivals: SimpleQueue[Answer | BaseException | None], options: Options
    ) -> None:
        __tracebackhide__ = True
        self._client, self._peer, self._arrivals, self._options = client, peer, arrivals, options
        self._answers: list[Answer] = []
        self._reply = Reply()
        self._values = YieldedValues(self._reply)
        self._unread: deque[object] = deque()
        self._has_ended = False
        self._run: Run | None = None
        self._take()
        self.task_id, self.context_id = self._reply.task_id, self._reply.context_id

    def _take(self) -> None:
        """Wait for the next frame, or for the end."""
        __tracebackhide__ = True
        arrival = self._arrivals.get()
        if isinstance(arrival, Answer):
            self._answers.append(arrival)
            self._unread += self._values.of(self._reply.add(arrival.result), arrival.result)
            return
        self._has_ended = True
        if arrival:
            raise self._client._explained(arrival) from None
        self._unread += self._values.ending()
        self._client._raise_agents_error()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        __tracebackhide__ = True
        while not (self._unread or self._has_ended):
            self._take()
        if not self._unread:
            raise StopIteration
        return self._unread.popleft()

    @property
    def text(self) -> str:
        """The answer's text, as far as it has been read."""
        return self._reply.plain_text

    def read_until(self, text: str) -> None:
        """Read until the answer or a step holds `text`. It fails the test if the turn ends first."""
        __tracebackhide__ = True
        recent = self.text + "".join(said.part.text for said in self._reply.steps)
        while text not in recent:
            if (value := next(self, None)) is None:
                pytest.fail(f"The turn ended without {text!r}: {self.wait()!r}")
            words = value.text if isinstance(value, Progress) else value
            recent = recent[-len(text) :] + (words if isinstance(words, str) else "")

    def cancel(self) -> "Run":
        """Cancel the task, and return all of its turn."""
        __tracebackhide__ = True
        self._client._call(self._peer.cancel(self.task_id or ""))
        return self.wait()

    def wait(self) -> "Run":
        """Wait until the task ends or asks something, and return all of its turn."""
        __tracebackhide__ = True
        while not self._has_ended:
            self._take()
        if not self._run:
            warnings = self._client._check(self._answers, is_verbatim=not self._peer.is_agentctl)
            self._run = Run(self, warnings)
        return self._run


class Run(AgentReply):
    def __init__(self, task: RunningTask, warnings: list[Finding]) -> None:
        self._answers, self._client, self._options, self._peer = task._answers, task._client, task._options, task._peer
        is_local = isinstance(self._client._target, LocalAgentUnderTest)
        super().__init__(task._reply, streams_answer=is_local or (task._peer.is_agentctl and task._reply.has_words))
        self.warnings = warnings

    @cached_property
    def sse(self) -> bytes:
        """The exact bytes of the stream."""
        return b"".join(as_frame(answer.document) for answer in self._answers)

    @cached_property
    def frames(self) -> list[JsonObject]:
        """Each frame's JSON. Ids and times are the same on every run."""
        return [json.loads(answer.document) for answer in self._answers]

    def reply(self, text: str | None = None, **options: Any) -> "Run":
        """Answer the task's question or, if it has ended, start the conversation's next task. Options are send's."""
        __tracebackhide__ = True
        return self.start_reply(text, **options).wait()

    def start_reply(self, text: str | None = None, **options: Any) -> RunningTask:
        """Send a message as `reply` does, and return as soon as the agent has taken it."""
        __tracebackhide__ = True
        inherited: dict[str, Any] = dict(self._options)
        if options.keys() & {"caller", "headers"}:
            inherited = {key: value for key, value in inherited.items() if key not in ("caller", "headers")}
        ids: dict[str, Any] = {
            "task_id": self.task_id if self.state in WAITING else None,
            "context_id": self.context_id,
        }
        return self._client.start(text, **inherited | ids | options)

    def cancel(self) -> AgentReply:
        """Cancel a task that waits, and return how it stands then."""
        __tracebackhide__ = True
        reply = Reply(catches_up=True)
        reply.add(self._client._call(self._peer.cancel(self.task_id or "")).result)
        reply.finish()
        return AgentReply(reply)
