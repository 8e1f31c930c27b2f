"""The shapes of A2A's objects, each of which can turn itself into the model.

`P`, `R` and `S` stand for a version's own part, role and state.
"""

from typing import Any, Generic, Protocol, TypeVar, cast

import msgspec

from agentctl.protocol import calls
from agentctl.protocol.lifecycle import State
from agentctl.protocol.model import (
    Artifact,
    ArtifactUpdate,
    JsonObject,
    Message,
    Part,
    Role,
    Status,
    StatusUpdate,
    Task,
)
from agentctl.protocol.shapes import Name, Shape, Time


class PartShape(Protocol):
    def model(self) -> Part: ...


P = TypeVar("P", bound=PartShape)
R = TypeVar("R", bound=str)
S = TypeVar("S", bound=str)


def role_of(wire_name: str) -> Role:
    return "user" if wire_name in ("user", "ROLE_USER") else "agent"


def state_of(wire_name: str) -> State:
    name = wire_name.removeprefix("TASK_STATE_").lower().replace("_", "-")
    return cast(State, "unknown" if name == "unspecified" else name)


class MessageShape(Shape, Generic[P, R]):
    message_id: Name
    role: R
    parts: list[P] = msgspec.field(default_factory=list)  # ProtoJSON leaves an empty list out
    task_id: str | None = None
    context_id: str | None = None
    metadata: JsonObject | None = None
    extensions: list[str] | None = None
    reference_task_ids: list[str] | None = None

    def model(self) -> Message:
        return Message(
            self.message_id,
            role_of(self.role),
            [part.model() for part in self.parts],
            self.task_id or None,
            self.context_id or None,
            self.metadata,
            self.extensions,
            self.reference_task_ids,
        )


class ArtifactShape(Shape, Generic[P]):
    artifact_id: Name
    parts: list[P] = msgspec.field(default_factory=list)
    name: str | None = None
    description: str | None = None
    metadata: JsonObject | None = None
    extensions: list[str] | None = None

    def model(self) -> Artifact:
        parts = [part.model() for part in self.parts]
        return Artifact(self.artifact_id, parts, self.name, self.description, self.metadata, self.extensions)


class StatusShape(Shape, Generic[P, R, S]):
    state: S
    timestamp: Time | None = None
    message: MessageShape[P, R] | None = None

    def model(self) -> Status:
        timestamp = self.timestamp.value if self.timestamp else None
        return Status(state_of(self.state), timestamp, self.message.model() if self.message else None)


class TaskShape(Shape, Generic[P, R, S]):
    id: Name
    status: StatusShape[P, R, S]
    context_id: str = ""
    history: list[MessageShape[P, R]] | None = None
    artifacts: list[ArtifactShape[P]] | None = None
    metadata: JsonObject | None = None

    def model(self) -> Task:
        history = None if self.history is None else [message.model() for message in self.history]
        artifacts = None if self.artifacts is None else [artifact.model() for artifact in self.artifacts]
        return Task(self.id, self.context_id, self.status.model(), history, artifacts, self.metadata)


class StatusUpdateShape(Shape, Generic[P, R, S]):
    status: StatusShape[P, R, S]
    task_id: str = ""
    context_id: str = ""
    metadata: JsonObject | None = None

    def model(self) -> StatusUpdate:
        return StatusUpdate(self.task_id, self.context_id, self.status.model(), self.metadata)


class ArtifactUpdateShape(Shape, Generic[P]):
    artifact: ArtifactShape[P]
    task_id: str = ""
    context_id: str = ""
    append: bool = False
    last_chunk: bool | None = None
    metadata: JsonObject | None = None

    def model(self) -> ArtifactUpdate:
        artifact = self.artifact.model()
        return ArtifactUpdate(self.task_id, self.context_id, artifact, self.append, self.last_chunk, self.metadata)


class PageShape(Shape, Generic[P, R, S]):
    tasks: list[TaskShape[P, R, S]] = msgspec.field(default_factory=list)
    next_page_token: str = ""
    page_size: int = 0
    total_size: int = 0

    def model(self) -> calls.Page:
        return calls.Page([task.model() for task in self.tasks], self.next_page_token, self.page_size, self.total_size)


def by_name(part: Any, role: Any, state: Any) -> dict[str, Any]:
    """The shapes of one version."""
    whole: dict[str, Any] = {
        "status": StatusShape,
        "task": TaskShape,
        "statusUpdate": StatusUpdateShape,
        "page": PageShape,
    }
    return {
        "part": part,
        "message": MessageShape[part, role],
        "artifact": ArtifactShape[part],
        "artifactUpdate": ArtifactUpdateShape[part],
        **{name: shape[part, role, state] for name, shape in whole.items()},
    }
