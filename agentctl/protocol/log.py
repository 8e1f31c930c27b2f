"""A task is an append-only log of these entries. Its Task object and its frames both derive from the log."""

from typing import Any, Literal

from agentctl.protocol.model import (
    AnswerMode,
    ArtifactUpdate,
    JsonObject,
    Message,
    Record,
    RequestId,
    StatusUpdate,
    Token,
    Version,
)


class Received(Record, tag="received"):
    """A client's message, which starts a turn. A log begins with one."""

    message: Message
    timestamp: int
    version: Version = "0.3"
    request_id: RequestId = None
    history_length: int | None = None
    extensions: list[str] | None = None
    metadata: JsonObject | None = None
    trusted: bool = False  # The sender is the developer, who may see why the agent failed.
    request: str | None = None  # This is the body as it came. Only development tools record it.
    claims: JsonObject | None = None  # These are the caller's. Only a task that may be replayed records them.
    answer: AnswerMode = "status"  # This is how the turn's text goes out.

    def __post_init__(self) -> None:
        self.message.role = "user"  # Whatever role a client names, it cannot speak for the agent.


class Effect(Record, tag="effect"):
    """A step of `RunContext.once`."""

    key: str
    stage: Literal["started", "returned", "raised"]
    value: Any = None


Unsent = Received | Effect  # These entries make no frame.
Entry = Unsent | Token | StatusUpdate | ArtifactUpdate
