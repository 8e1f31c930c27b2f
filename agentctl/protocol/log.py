"""A task is an append-only log of these entries. Its Task object and its frames both derive from the log."""

from typing import Any, Literal

from agentctl.protocol.codec import Version
from agentctl.protocol.jsonrpc import RequestId
from agentctl.protocol.model import ArtifactUpdate, JsonObject, Message, Record, StatusUpdate, Token


class Received(Record, tag="received"):
    """A client's message, which starts a turn. A log begins with one."""

    message: Message
    timestamp: int
    version: Version = "0.3"
    request_id: RequestId = None
    history_length: int | None = None
    extensions: list[str] | None = None
    metadata: JsonObject | None = None
    trusted: bool = False  # the sender is the developer, who may see why the agent failed
    request: str | None = None  # the body as it came; only development tools record it


class Effect(Record, tag="effect"):
    """A step of `RunContext.once`."""

    key: str
    stage: Literal["started", "returned", "raised"]
    value: Any = None


Unsent = Received | Effect  # the entries that make no frame
Entry = Unsent | Token | StatusUpdate | ArtifactUpdate
