"""What A2A talks about, in no particular wire version. Times are microseconds since 1970, UTC.

The store saves these structs by field name, so a rename here changes the store's format.
"""

from contextlib import suppress
from typing import Any, Literal, cast, get_args

from msgspec import Struct, ValidationError, convert

State = Literal[
    "submitted", "working", "input-required", "auth-required", "completed", "canceled", "failed", "rejected", "unknown"
]

STATES: tuple[State, ...] = get_args(State)
WAITING: frozenset[State] = frozenset({"input-required", "auth-required"})
TERMINAL: frozenset[State] = frozenset({"completed", "canceled", "failed", "rejected"})
CLOSING = WAITING | TERMINAL  # These states end a stream.

_ONWARD: frozenset[State] = CLOSING | {"working"}

# The store refuses any other move, and the stream checks report it.
TRANSITIONS: dict[State, frozenset[State]] = {
    "unknown": frozenset(STATES),
    "submitted": _ONWARD | {"submitted"},
    "working": _ONWARD,
    **dict.fromkeys(WAITING, _ONWARD | {"submitted"}),
    **dict.fromkeys(TERMINAL, frozenset()),
}


JsonObject = dict[str, Any]
Role = Literal["user", "agent"]
Version = Literal["0.3", "1.0"]
Binding = Literal["jsonrpc", "rest"]  # The specification calls the second HTTP+JSON.
Wire = Literal["0.3", "1.0", "0.3-rest", "1.0-rest"]  # This is a version in a binding. A bare one is in JSON-RPC.
RequestId = str | int | float | None
AnswerMode = Literal["both", "status", "artifact"]  # Text goes out in status updates, in an artifact, or in both.

PROGRESS_KEY = "agentctl.progress"  # In a message's metadata, this says that its text is no part of the answer.
DEPTH_KEY = "agentctl.depth"  # In a request's metadata, this counts the delegations that have led to it.
RETRACTION_KEY = "agentctl.retraction"  # In a message's metadata, this holds a `Retraction`.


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
    stored: str | None = None  # While `raw` has not been loaded, this is the file's key in the store.

    @property
    def is_plain_text(self) -> bool:
        return self.kind == "text" and not (self.metadata or self.media_type or self.filename)


class Retraction(Struct):
    """Takes back the end of a turn's output, which a later attempt did not repeat."""

    characters: int  # So much of the text stands.
    parts: int  # So many of the messages' other parts stand.
    artifacts: list[str]  # The artifacts with these ids are withdrawn.


class Origin(Record):
    """The yield behind an event. Only development tools record it, and it never goes on the wire."""

    file: str
    line: int
    source: str
    type: str


class Message(Record):
    message_id: str
    role: Role
    parts: list[Part]
    task_id: str | None = None
    context_id: str | None = None
    metadata: JsonObject | None = None
    extensions: list[str] | None = None
    reference_task_ids: list[str] | None = None
    origin: Origin | None = None

    @property
    def is_progress(self) -> bool:
        return bool(self.metadata and self.metadata.get(PROGRESS_KEY))

    @property
    def retraction(self) -> Retraction | None:
        if self.metadata and RETRACTION_KEY in self.metadata:
            with suppress(ValidationError):
                return convert(self.metadata[RETRACTION_KEY], Retraction, strict=False)
        return None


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
    origin: Origin | None = None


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
    traceback: str | None = None  # Like `origin`, this is only for development tools.
    is_progress: bool = False  # The agent yielded this status itself, so its text tells of a step. No frame says so.
    final: bool | None = None  # An executor set 0.3's `final`, and not as the state would.
    error: int | None = None  # A stream gets this update as an error with this code, and the message's text.


class ArtifactUpdate(Record, tag="artifact"):
    task_id: str
    context_id: str
    artifact: Artifact
    append: bool = False
    last_chunk: bool | None = None
    metadata: JsonObject | None = None
    origin: Origin | None = None
    timestamp: int | None = None  # Like `origin`, this is only for development tools.


Event = Token | StatusUpdate | ArtifactUpdate
Result = Task | Message | StatusUpdate | ArtifactUpdate  # One frame holds one of these.
Streamed = Token | Result


def as_object(value: object) -> JsonObject:
    """Return JSON from another program as an object, which is empty if it was anything else."""
    return value if isinstance(value, dict) else {}


def wire_of(version: Version, binding: Binding | None) -> Wire:
    return cast(Wire, f"{version}-rest") if binding == "rest" else version


def task_id_of(result: Result) -> str:
    return result.id if isinstance(result, Task) else result.task_id or ""


def parts_of_task(task: Task) -> list[Part]:
    holders = [task.status.message, *(task.history or ()), *(task.artifacts or ())]
    return [part for holder in holders if holder for part in holder.parts]


def latest_turn(history: list[Message] | None) -> list[Message]:
    """Return the messages after the client's last one."""
    start = max((index + 1 for index, message in enumerate(history or ()) if message.role == "user"), default=0)
    return (history or [])[start:]


def answer_id(task_id: str) -> str:
    """Return the id of the artifact in which the server gives the whole text of a task's last turn."""
    return f"{task_id}-answer"


def closes_stream(event: object) -> bool:
    return type(event) is StatusUpdate and event.status.state in CLOSING


def text_of(parts: list[Part]) -> str:
    """Join the text parts with line breaks, as the official SDKs do."""
    return "\n".join([part.text for part in parts if part.kind == "text"])
