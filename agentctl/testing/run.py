"""What came back from one message."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agentctl.authoring.context import ArtifactContent, Content, File
from agentctl.checks import Finding
from agentctl.protocol.model import WAITING, JsonObject, State, text_of
from agentctl.protocol.sensespace import card_in
from agentctl.protocol.wire.frames import Frame
from agentctl.transcript.reply import Reply

if TYPE_CHECKING:
    from agentctl.testing.client import AgentClient, Options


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
    def __init__(self, frames: list[Frame], warnings: list[Finding], client: "AgentClient", options: "Options") -> None:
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
