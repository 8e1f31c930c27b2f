"""What an agent reads: messages, artifacts, its caller and the context of its task."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from agentctl.protocol.model import Artifact, JsonObject, Message, Part, Role, text_of


class File(Struct, frozen=True):
    """A file that came inline (`bytes`) or as a link (`url`). A link is never fetched for you."""

    name: str | None = None
    media_type: str | None = None
    bytes: builtins.bytes | None = None
    url: str | None = None

    def __repr__(self) -> str:  # The bytes may be many.
        return f"File(name={self.name!r}, media_type={self.media_type!r}, url={self.url!r})"


class Content(Struct):
    parts: list[Part]
    metadata: JsonObject

    @property
    def text(self) -> str:
        """The text parts, joined with line feeds."""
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


class Caller(Struct, frozen=True):
    """Who is calling, as the auth hook said. Tasks and conversations belong to `id`."""

    id: str
    claims: Mapping[str, Any] = field(default_factory=dict)


class RunContext(Struct, dict=True):
    task_id: str
    context_id: str
    caller: Caller | None
    _once: Callable[[str, Callable[[], Any]], Any]
    history: list[UserMessage] = field(default_factory=list)
    """The conversation before the message that is being answered, oldest first, with tokens joined."""
    artifacts: list[ArtifactContent] = field(default_factory=list)
    """The artifacts of that conversation, cards included."""
    extensions: frozenset[str] = frozenset()
    """The URIs of the card's extensions that the latest request asked for."""
    metadata: JsonObject = field(default_factory=dict)
    """The latest request's own metadata, beside its message's."""

    def once(self, key: str, function: Callable[[], Any]) -> Any:
        """Call `function` at most once in this task, and give its result as JSON. Await it in async code.

        The start is stored first. A later call with this key, also in a replay, gives the stored result, or raises if
        the first call raised or never finished.
        """
        return self._once(key, function)
