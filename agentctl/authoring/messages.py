"""Messages and artifacts as an agent reads them."""

import builtins
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from agentctl.protocol.model import Artifact, JsonObject, Message, Part, Role, text_of


class File(Struct, frozen=True):
    """A file that came inline (`bytes`) or as a link (`url`). A link is never fetched for you."""

    name: str | None = None
    media_type: str | None = None
    bytes: builtins.bytes | None = None
    url: str | None = None

    def __repr__(self) -> str:  # the bytes may be many
        return f"File(name={self.name!r}, media_type={self.media_type!r}, url={self.url!r})"


class Content(Struct):
    parts: list[Part]
    metadata: JsonObject

    @property
    def text(self) -> str:
        """The text parts, a line apart."""
        return text_of(self.parts)

    @property
    def data(self) -> list[Any]:
        """The value of each data part."""
        return [part.data for part in self.parts if part.kind == "data"]

    @property
    def files(self) -> list[File]:
        return [File(p.filename, p.media_type, p.raw, p.url) for p in self.parts if p.kind == "file"]


class UserMessage(Content):
    """A message from the client. In `RunContext.history`, `role` tells the client's from the agent's."""

    message_id: str
    role: Role = "user"
    reference_task_ids: Sequence[str] = ()

    @classmethod
    def of(cls, message: Message) -> "UserMessage":
        references = message.reference_task_ids or []
        return cls(message.parts, message.metadata or {}, message.message_id, message.role, references)


class ArtifactContent(Content):
    artifact_id: str
    name: str | None = None
    description: str | None = None

    @classmethod
    def of(cls, artifact: Artifact) -> "ArtifactContent":
        return cls(artifact.parts, artifact.metadata or {}, artifact.artifact_id, artifact.name, artifact.description)
