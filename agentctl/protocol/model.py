"""What A2A talks about, in no particular wire version. Times are microseconds since 1970, UTC.

The store saves these structs by field name, so a rename here changes the store's format.
"""

from typing import Any, Literal

from msgspec import Struct

from agentctl.protocol.lifecycle import CLOSING, State

JsonObject = dict[str, Any]
Role = Literal["user", "agent"]


class Record(Struct, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Records form trees, never cycles, so the garbage collector need not track them."""


class Part(Record):
    """Text, JSON data, or a file that is either inline (`raw`) or a link (`url`)."""

    kind: Literal["text", "data", "file"]
    text: str = ""
    data: Any = None
    raw: bytes | None = None
    url: str | None = None
    filename: str | None = None
    media_type: str | None = None
    metadata: JsonObject | None = None

    @property
    def is_plain_text(self) -> bool:
        return self.kind == "text" and not (self.metadata or self.media_type or self.filename)


class Message(Record):
    message_id: str
    role: Role
    parts: list[Part]
    task_id: str | None = None
    context_id: str | None = None
    metadata: JsonObject | None = None
    extensions: list[str] | None = None
    reference_task_ids: list[str] | None = None


class Artifact(Record):
    artifact_id: str
    parts: list[Part]
    name: str | None = None
    description: str | None = None
    metadata: JsonObject | None = None
    extensions: list[str] | None = None


class Status(Record):
    state: State
    timestamp: int | None = None
    message: Message | None = None


class Task(Record):
    id: str
    context_id: str
    status: Status
    history: list[Message] | None = None
    artifacts: list[Artifact] | None = None
    metadata: JsonObject | None = None


class Origin(Record):
    """The yield behind an event. Only development tools record it, and it never goes on the wire."""

    file: str
    line: int
    source: str
    type: str


class Token(Record, tag="token"):
    """A `working` status update that holds only text. It is the commonest event, so it is the smallest."""

    text: str
    message_id: str
    timestamp: int
    origin: Origin | None = None

    def as_update(self, task_id: str, context_id: str) -> "StatusUpdate":
        message = Message(self.message_id, "agent", [Part("text", self.text)], task_id, context_id)
        return StatusUpdate(task_id, context_id, Status("working", self.timestamp, message), origin=self.origin)


class StatusUpdate(Record, tag="status"):
    task_id: str
    context_id: str
    status: Status
    metadata: JsonObject | None = None
    origin: Origin | None = None
    traceback: str | None = None  # like `origin`, for development tools only


class ArtifactUpdate(Record, tag="artifact"):
    task_id: str
    context_id: str
    artifact: Artifact
    append: bool = False
    last_chunk: bool | None = None
    metadata: JsonObject | None = None
    origin: Origin | None = None
    timestamp: int | None = None  # like `origin`, for development tools only


Event = Token | StatusUpdate | ArtifactUpdate
Result = Task | Message | StatusUpdate | ArtifactUpdate  # what one frame can hold


def closes_stream(event: object) -> bool:
    return type(event) is StatusUpdate and event.status.state in CLOSING


def text_of(parts: list[Part]) -> str:
    """The text parts, a line apart, as the official SDKs join them."""
    return "\n".join([part.text for part in parts if part.kind == "text"])
