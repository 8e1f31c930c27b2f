"""The `agent` fixture, and the runs that it gives back."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pytest

from agentctl.authoring.context import ArtifactContent, Caller, Content, File
from agentctl.authoring.parts import read_parts
from agentctl.checks import Checker, Finding
from agentctl.errors import AuthorError
from agentctl.http.guards import HttpRefusal
from agentctl.protocol.errors import ProtocolError
from agentctl.protocol.model import WAITING, JsonObject, Message, Part, State, Task, Version, text_of
from agentctl.protocol.sensespace import card_in
from agentctl.protocol.values import json_copy
from agentctl.protocol.wire.frames import Frame
from agentctl.protocol.wire.versions import CODECS
from agentctl.runtime.local import LocalAgent
from agentctl.server import Server
from agentctl.settings import Settings
from agentctl.testing.host import Host
from agentctl.transcript.reply import Reply

_PLUMBING = ("agentctl", "asyncio", "concurrent", "contextlib")


class Refused(Exception):
    """The server would answer with this JSON-RPC error, and not run the agent."""

    def __init__(self, error: ProtocolError) -> None:
        super().__init__(str(error))
        self.code = int(error.code)
        self.http_status = error.status if isinstance(error, HttpRefusal) else 200


class Options(TypedDict, total=False):
    """How a message is sent. A reply is sent as the message before it was, unless it says otherwise."""

    version: Version
    caller: Caller | str | None
    headers: Mapping[str, str]
    extensions: Sequence[str]
    context_id: str | None
    task_id: str | None


class AgentClient:
    """The agent is loaded by the first send, so a test can set variables and patch things before that."""

    def __init__(self, host: Host, find_server: Callable[[], Server]) -> None:
        self.version: Version = "0.3"
        """The wire version of sends that do not choose one."""
        self._host = host
        self._find_server = find_server
        self._local: LocalAgent | None = None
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
        options = {"version": self.version, **options}
        _check_options(options)
        parts = _parts(text, data, files)
        server = self._find_server()
        try:
            local = self._local = self._local or self._host.call(self._host.open(server))
            message = local.message(parts, options.get("task_id"), options.get("context_id"))
            message.metadata = json_copy(metadata, "metadata")
            frames = self._host.call(_exchange(local, server, message, options))
        except ProtocolError as error:
            self._raise_agents_error()
            raise Refused(error) from None
        except Exception as error:  # This comes from a hook.
            raise _from_the_authors_frame((isinstance(error, AuthorError) and error.__cause__) or error) from None
        self._raise_agents_error()
        findings = self._check(frames)
        if errors := [finding for finding in findings if finding.severity == "error"]:
            pytest.fail("\n".join(["The agent's stream is not valid.", *map(_describe, errors)]))
        return Run(frames, findings, self, options)

    def close(self) -> None:
        __tracebackhide__ = True
        if self._local:
            self._host.call(self._local.__aexit__(None, None, None))
            self._raise_agents_error()

    def _check(self, frames: list[Frame]) -> list[Finding]:
        first = frames[0].result
        checker = self._checkers[first.id] if isinstance(first, Task) else Checker()
        return [finding for frame in frames for findings in checker.check_own(frame.result) for finding in findings]

    def _raise_agents_error(self) -> None:
        __tracebackhide__ = True
        if self._local and self._local.errors:
            raise _from_the_authors_frame(self._local.errors.pop(0))


async def _exchange(local: LocalAgent, server: Server, message: Message, options: Options) -> list[Frame]:
    given = options.get("caller")
    caller = Caller(given) if isinstance(given, str) else given
    if "headers" in options:
        caller = await _identify(server, options["headers"])
    stream = local.stream(message, options["version"], caller, list(options.get("extensions", ())))
    return [frame async for frame in stream]


async def _identify(server: Server, headers: Mapping[str, str]) -> Caller:
    if not (authenticator := server.authenticator(Settings())):
        raise AuthorError("headers= is for the auth hook, and this Server has none.", "Use caller= instead.")
    pairs = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers.items()]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": pairs}
    return await authenticator.identify(scope | {"client": ("127.0.0.1", 0)})


def _check_options(options: Options) -> None:
    __tracebackhide__ = True
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        known = ", ".join(sorted(Options.__optional_keys__))
        raise TypeError(f"send() has no option {unknown[0]!r}. It takes data, files, metadata, {known}.")
    if options["version"] not in CODECS:
        raise ValueError(f"There is no A2A version {options['version']!r}. Use {' or '.join(map(repr, CODECS))}.")
    if options.get("caller") and "headers" in options:
        raise TypeError("Give caller= or headers=, not both: with headers, the auth hook says who calls.")


def _parts(text: str | None, data: Any, files: Sequence[File | Path | str]) -> list[Part]:
    __tracebackhide__ = True
    if not isinstance(text, str | None) or not isinstance(files, list | tuple):
        raise TypeError("send() takes its text as a str. Give JSON as data=..., and files as files=[...].")
    parts = read_parts([] if text is None else [text])
    parts += [] if data is None else [Part("data", data=json_copy(data, "data"))]
    parts += read_parts([Path(file) if isinstance(file, str) else file for file in files])
    return parts or [Part("text")]


def _from_the_authors_frame(error: BaseException) -> BaseException:
    """Drop the frames that lead up to the author's code, so that pytest shows the test and then the agent."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
        entry = entry.tb_next
    return error.with_traceback(entry)


def _describe(finding: Finding) -> str:
    place = f"{finding.origin.file}:{finding.origin.line}: " if finding.origin else ""
    return f"{place}{finding.cause} {finding.fix} [{finding.name}]"


@dataclass(frozen=True)
class Card:
    """The payload's fields are attributes too, such as `result`, `url` and `intent_id`. `name` is a tool's."""

    type: str
    payload: JsonObject
    artifact_id: str

    def __getattr__(self, field: str) -> Any:
        payload = vars(self).get("payload", {})
        key = "tool" if field == "name" and "name" not in payload else field
        if key not in payload:
            raise AttributeError(f"This card has no {field}. It has {', '.join(payload)}.")
        return payload[key]


class Run:
    def __init__(self, frames: list[Frame], warnings: list[Finding], client: AgentClient, options: Options) -> None:
        self._frames, self._client, self._options = frames, client, options
        reply = Reply()
        for frame in frames:
            reply.add(frame.result)
        self.metadata: JsonObject = reply.metadata
        content = Content(reply.parts, {})
        attached = [(artifact, card_in(artifact)) for artifact in reply.artifacts]

        self.state: State = reply.state
        self.task_id = reply.task_id
        self.context_id = reply.context_id
        self.text: str = reply.plain_text
        """The streamed text, joined, less the placeholders of cards."""
        self.progress = [said.part.text for said in reply.steps]
        """The text of each step that the agent reported."""
        self.data: list[Any] = content.data
        self.files: list[File] = content.files
        self.cards = [Card(card.type, card.payload, card.artifact_id) for _, card in attached if card]
        self.artifacts = [ArtifactContent.of(artifact) for artifact, card in attached if not card]
        """Those that are not cards, with their chunks joined."""
        self.question = reply.question
        self.reason = text_of(reply.notice.parts) if reply.notice and reply.state not in WAITING else None
        """Why the task failed, or was rejected or canceled."""
        self.warnings = warnings

    @cached_property
    def sse(self) -> bytes:
        """The exact bytes of the stream."""
        return b"".join(frame.data for frame in self._frames)

    @cached_property
    def frames(self) -> list[JsonObject]:
        """Each frame's JSON. Ids and times are the same on every run."""
        return [json.loads(frame.data.removeprefix(b"data: ")) for frame in self._frames]

    def reply(self, text: str | None = None, **options: Any) -> "Run":
        """Answer the task's question or, if it has ended, start the conversation's next task. Options are send's."""
        __tracebackhide__ = True
        inherited: dict[str, Any] = dict(self._options)
        if options.keys() & {"caller", "headers"}:
            inherited = {key: value for key, value in inherited.items() if key not in ("caller", "headers")}
        ids: dict[str, Any] = {
            "task_id": self.task_id if self.state in WAITING else None,
            "context_id": self.context_id,
        }
        return self._client.send(text, **inherited | ids | options)

    def __repr__(self) -> str:
        shown = ("text", "progress", "data", "files", "cards", "artifacts", "question", "reason")
        facts = "".join(f", {name}={value!r}" for name in shown if (value := getattr(self, name)))
        return f"Run(state={self.state!r}{facts})"
