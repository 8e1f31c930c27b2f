"""The convenient things to yield. They take Agent Stack's keyword arguments, and are read when they are yielded."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from agentctl.authoring.ids import new_artifact_id
from agentctl.protocol.lifecycle import State


class Metadata(dict[str, Any]):
    """Facts about the task that are for programs, and not part of the reply."""


@dataclass
class AgentMessage:
    """A message with `text` or `parts`. A part is a str, dict, list, bytes, Path or SDK part."""

    text: str | None = None
    _: KW_ONLY
    parts: Sequence[object] = ()
    metadata: Mapping[str, Any] | None = None
    message_id: str | None = None
    extensions: Sequence[str] | None = None
    reference_task_ids: Sequence[str] | None = None
    # Accepted as in Agent Stack. The running task decides all three.
    role: str = "agent"
    task_id: str | None = None
    context_id: str | None = None

    def __post_init__(self) -> None:
        if self.text is not None and self.parts:
            raise ValueError("Give AgentMessage either text or parts, not both.")


@dataclass
class AgentArtifact:
    """A whole result, such as a document. A part is a str, dict, list, bytes, Path or SDK part."""

    parts: Sequence[object]
    _: KW_ONLY
    artifact_id: str = field(default_factory=new_artifact_id)
    name: str | None = None
    description: str | None = None
    metadata: Mapping[str, Any] | None = None
    extensions: Sequence[str] | None = None


@dataclass(kw_only=True)
class ArtifactChunk(AgentArtifact):
    """One piece of an artifact. Pieces with the same `artifact_id` add up."""

    artifact_id: str = field()  # no default: a fresh id for each piece would make each an artifact of its own
    last_chunk: bool = False


@dataclass
class InputRequired:
    """A question. It ends the stream, and the `yield` returns the client's reply."""

    state: ClassVar[State] = "input-required"

    text: str | None = None
    _: KW_ONLY
    parts: Sequence[object] = ()
    message: object = None
    timestamp: str | None = None

    def __post_init__(self) -> None:
        if (self.text is not None) + bool(self.parts) + (self.message is not None) > 1:
            raise ValueError(f"Give {type(self).__name__} only one of text, parts and message.")


class AuthRequired(InputRequired):
    """Asks the client to sign in. The `yield` returns its reply."""

    state = "auth-required"


class TaskFailed(Exception):
    """Raise or yield it to fail the task with a message for the client. Other exceptions' text stays in the log."""
