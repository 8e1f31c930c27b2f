"""The shapes of A2A's JSON that both versions share. Each shape can turn itself into the model.

Reading forgives what the official SDKs forgive. `P`, `R` and `S` stand for a version's own part, role and state.
"""

import re
from functools import lru_cache
from types import new_class
from typing import Annotated, Any, Generic, Protocol, TypeVar, cast

import msgspec
from msgspec import Meta, Struct

from agentctl.protocol import calls
from agentctl.protocol.model import (
    Artifact,
    ArtifactUpdate,
    JsonObject,
    Message,
    Part,
    Role,
    State,
    Status,
    StatusUpdate,
    Task,
)
from agentctl.protocol.stamps import parse_time

_SNAKE_CASE_KEY = re.compile(rb'_[a-z][a-z_]*+"\s*:')
_USER_DATA = frozenset({"data", "metadata", "params", "schemes", "security"})  # Their keys are the user's own.


T = TypeVar("T")

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Name = Annotated[str, Meta(min_length=1)]


class ShapeError(ValueError):
    """JSON that does not have the shape that it should. `path` is like `message.parts[0].text`."""

    def __init__(self, problem: str, path: str) -> None:
        super().__init__(f"{path}: {problem}" if path else problem)
        self.problem = problem
        self.path = path


class Time:
    def __init__(self, text: str) -> None:
        try:
            self.value = parse_time(text)
        except ValueError:
            raise ValueError("Expected an ISO 8601 time") from None


class Base64:
    def __init__(self, text: str) -> None:
        # ProtoJSON allows the URL alphabet and no padding, and the base64 command wraps lines.
        for given, standard in ("\n", ""), ("\r", ""), ("-", "+"), ("_", "/"):
            if given in text:  # Looking is much faster than a replace that finds nothing.
                text = text.replace(given, standard)
        try:
            self.value = msgspec.convert(text + "=" * (-len(text) % 4), bytes)
        except ValueError:
            raise ValueError("Expected base64") from None


def _read_string_type(kind: type[Any], value: object) -> object:
    if not isinstance(value, str):
        raise TypeError("Expected `str`")
    return kind(value)


@lru_cache(maxsize=256)
def camel_case(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)


def normalise(value: Any) -> Any:
    """Correct snake_case keys and explicit nulls in protocol fields. Users' data stays as it is."""
    if type(value) is dict:
        return {
            camel_case(key) if "_" in key else key: item if type(item) is str or key in _USER_DATA else normalise(item)
            for key, item in value.items()
            if item is not None or key == "data"
        }
    return list(map(normalise, value)) if type(value) is list else value


def is_normal(document: bytes) -> bool:
    """Return True only if `normalise` would leave this JSON as it is. Looking at the bytes is far quicker."""
    return b"null" not in document and b"\\u" not in document and not _SNAKE_CASE_KEY.search(document)


def read(value: object, shape: type[T], is_known_normal: bool = False) -> T:
    try:
        return msgspec.convert(
            value if is_known_normal else normalise(value), shape, dec_hook=_read_string_type, strict=False
        )
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        path = place.rstrip("`")
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
            problem, path = "This field is required", f"{path}.{missing[1]}"
        raise ShapeError(problem[:200], path.lstrip(".")) from None


class Shape(Struct, rename="camel", gc=False):
    pass


class AnyPartShape(Protocol):
    def model(self) -> Part: ...


P = TypeVar("P", bound=AnyPartShape)
R = TypeVar("R", bound=str | int)
S = TypeVar("S", bound=str | int)

# These are in the order of their numbers in A2A's schema. ProtoJSON may give a state by its number.
STATES_BY_NUMBER: tuple[State, ...] = (
    *("unknown", "submitted", "working", "completed", "failed"),
    *("canceled", "input-required", "rejected", "auth-required"),
)


def role_of(wire_name: str | int) -> Role:
    return "user" if wire_name in ("user", "ROLE_USER", 1) else "agent"


@lru_cache(maxsize=64)
def state_of(wire_name: str | int) -> State:
    if isinstance(wire_name, int):
        return STATES_BY_NUMBER[wire_name]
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
    """Return the shapes of one version, by the name of what each reads."""
    whole: dict[str, Any] = {
        "status": StatusShape,
        "task": TaskShape,
        "statusUpdate": StatusUpdateShape,
        "page": PageShape,
    }
    generic = {
        "message": MessageShape[part, role],
        "artifact": ArtifactShape[part],
        "artifactUpdate": ArtifactUpdateShape[part],
        **{name: shape[part, role, state] for name, shape in whole.items()},
    }
    # msgspec looks through a generic alias anew on every call, and through a class only once.
    return {"part": part} | {name: new_class(name, (shape,)) for name, shape in generic.items()}


class GetParams(Shape):
    id: Name
    history_length: Count | None = None

    def model(self) -> calls.Get:
        return calls.Get(self.id, self.history_length)


class ListParams(Shape, Generic[S]):
    context_id: str | None = None
    status: S | None = None
    page_size: Annotated[int, Meta(ge=1, le=100)] = 50
    page_token: str | None = None
    history_length: Count | None = None
    status_timestamp_after: Time | None = None
    include_artifacts: bool = False

    def model(self) -> calls.List:
        state = state_of(self.status or "unknown")
        return calls.List(
            self.context_id or None,
            None if state == "unknown" else state,
            self.page_size,
            self.page_token or None,
            self.history_length,
            self.status_timestamp_after.value if self.status_timestamp_after else None,
            self.include_artifacts,
        )


class CancelParams(Shape):
    id: Name
    metadata: JsonObject | None = None

    def model(self) -> calls.Cancel:
        return calls.Cancel(self.id, self.metadata)


class SubscribeParams(Shape):
    id: Name

    def model(self) -> calls.Subscribe:
        return calls.Subscribe(self.id)


class ExtendedCardParams(Shape):
    def model(self) -> calls.GetExtendedCard:
        return calls.GetExtendedCard()
