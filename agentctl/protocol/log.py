"""A task is an append-only log of these entries. Its Task object and its frames both derive from the log."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from agentctl.protocol.model import (
    TERMINAL,
    AnswerMode,
    ArtifactUpdate,
    Event,
    JsonObject,
    Message,
    Origin,
    Part,
    Record,
    RequestId,
    State,
    StatusUpdate,
    Task,
    Wire,
    parts_of_task,
)

EffectKind = Literal["once", "step", "stream", "delegate"]


class Received(Record, tag="received"):
    """A client's message, which starts a turn. A log begins with one."""

    message: Message
    timestamp: int
    version: Wire = "0.3"
    request_id: RequestId = None
    history_length: int | None = None
    extensions: list[str] | None = None
    metadata: JsonObject | None = None
    trusted: bool = False  # The sender is the developer, who may see why the agent failed.
    request: str | None = None  # This is the body as it came. Only development tools record it.
    claims: JsonObject | None = None  # These are the caller's. Resumable tasks and development tools record them.
    answer: AnswerMode = "status"  # This is how the turn's text goes out.
    is_delegated: bool = False  # The sender is another agent of this project.
    stored_request: str | None = None  # The store keeps a large `request` under this key, as it does a file.
    is_verbatim: bool = False  # The turn's frames are the agent's own, with none added, and a `TurnEnd` closes it.
    is_captured: bool = False  # The turn is a verbatim one of another server's, which `dev URL` has passed on.
    is_reply: bool = False  # A verbatim turn records this, because its stream need not open with the Task.
    output_modes: list[str] | None = None  # The client accepts these.
    is_blocking: bool = True
    tenant: str = ""
    is_streamed: bool | None = None  # Only development tools record this.

    def __post_init__(self) -> None:
        self.message.role = "user"  # Whatever role a client names, it cannot speak for the agent.


class Effect(Record, tag="effect"):
    """How far a call of `once`, `step`, `stream` or `delegate` got.

    `value` is its result or its exception. A stream is `paused` if its reader stopped before its end.
    """

    key: str
    stage: Literal["started", "paused", "returned", "raised"]
    value: Any = None
    kind: EffectKind = "once"
    scope: str = ""  # This names the call that it was made in, if any.
    number: int = 0  # So many calls with this kind, scope and key came before it.
    inputs: str | None = None  # This is a digest that tells it from concurrent calls with the same key.
    items: list[Any] | None = None  # A stream gave these since its last entry.
    events: list[Event] | None = None  # The call's own code emitted these.
    items_before: list[int] | None = None  # A stream had given so many items before each of those events.

    @property
    def emitted(self) -> list[tuple[int, Event]]:
        """Each event, with the number of items that came before it."""
        events = self.events or []
        return list(zip(self.items_before or [0] * len(events), events, strict=True))

    def with_emitted(self, emitted: Sequence[tuple[int, Event]]) -> "Effect":
        if not emitted:
            return self
        counts = [count for count, _ in emitted]
        return replace(self, events=[event for _, event in emitted], items_before=counts if any(counts) else None)


class Switch(Record, tag="switch"):
    """The output goes on with another of the agent's branches. Each number says how much a branch had sent."""

    branch: str
    sent: int
    after: str  # This is the branch that spoke before it.
    after_sent: int


class Attempt(Record, tag="attempt"):
    """Another process carries on the turn from here, or ends it."""

    timestamp: int
    follows_death: bool  # The process before it did not hand the task over.


class Relayed(Record, tag="relayed"):
    """What passed between a task and a child of its own, or of its child. Only development tools record it.

    A call has one entry with its `message`, one for each `frame` that came back, and a last one that says how it ended.
    """

    path: str  # This numbers the call. A call that a child made has that child's path before its own.
    agent: str
    timestamp: int
    origin: Origin | None = None  # This is the line that made the call, or the child's line behind the frame.
    message: Message | None = None
    frame: str | None = None
    state: State | None = None  # The child's turn closed in this state.
    failure: str | None = None


class Snapshot(Record, tag="snapshot"):
    """A Task that an executor sent."""

    task: Task
    replaces: bool  # It takes the place of the Task so far. Otherwise only the stream gets it.


class BareMessage(Record, tag="bare"):
    """A Message that an executor sent outside any status."""

    message: Message


class Captured(Record, tag="captured"):
    """A frame from another server. `content` is what it says, or an update that tells why it says nothing."""

    json: str
    timestamp: int
    content: StatusUpdate | ArtifactUpdate | Snapshot | BareMessage
    findings: list[list[Any]] | None = None  # These are the fields of what the checks found as it came.


class TurnEnd(Record, tag="end"):
    """Closes the streams of a verbatim turn. A task that has not ended then needs no process."""

    timestamp: int
    state: State
    is_quick_reply: bool = False  # The turn had a Message and no task.
    findings: list[list[Any]] | None = None  # A captured stream has these as a whole.


Entry = Received | Event | Effect | Switch | Attempt | Relayed | Snapshot | BareMessage | Captured | TurnEnd


def state_set_by(entry: Entry) -> State | None:
    if type(entry) is StatusUpdate:
        return entry.status.state
    if type(entry) is Snapshot and entry.replaces:
        return entry.task.status.state
    return entry.state if type(entry) is TurnEnd else None


def ends_verbatim_turn(entry: Entry) -> bool:
    return type(entry) is TurnEnd or (type(entry) is StatusUpdate and entry.status.state in TERMINAL)


def is_result(entry: Entry) -> bool:
    """Return whether an entry changes a Task's artifacts or metadata, which outlast its turn."""
    if type(entry) is not StatusUpdate:
        return type(entry) is ArtifactUpdate
    message = entry.status.message
    return bool(entry.metadata or (message and message.metadata and (message.retraction or not message.parts)))


def parts_in(entry: Entry) -> Sequence[Part]:
    if type(entry) is StatusUpdate:
        return entry.status.message.parts if entry.status.message else ()
    if type(entry) is Received or type(entry) is Relayed or type(entry) is BareMessage:
        return entry.message.parts if entry.message else ()
    if type(entry) is ArtifactUpdate:
        return entry.artifact.parts
    if type(entry) is Snapshot:
        return parts_of_task(entry.task)
    return [part for event in entry.events or () for part in parts_in(event)] if type(entry) is Effect else ()


class Excerpt(NamedTuple):
    """The last turns of a log, from the position `start`. Of the turns before them it has only the `results`."""

    entries: list[Entry]
    start: int = 0
    results: Sequence[Entry] = ()

    @property
    def end(self) -> int:
        return self.start + len(self.entries)

    @property
    def turn(self) -> int:
        """The position of the client's latest message, which is what identifies a turn."""
        index = len(self.entries) - 1
        while index > 0 and type(self.entries[index]) is not Received:
            index -= 1
        return self.start + index

    @property
    def is_verbatim(self) -> bool:
        return bool(self.entries) and type(first := self.entries[0]) is Received and first.is_verbatim

    def plus(self, entries: Sequence[Entry]) -> "Excerpt":
        return Excerpt([*self.entries, *entries], self.start, self.results)

    def last_turns(self, count: int | None) -> "Excerpt":
        """Return an excerpt of at most so many turns. None sets no limit, and a verbatim log is never cut."""
        starts = [index for index, entry in enumerate(self.entries) if type(entry) is Received]
        if count is None or len(starts) <= count or self.is_verbatim:
            return self
        cut = starts[-count]
        return Excerpt(self.entries[cut:], self.start + cut, [*self.results, *filter(is_result, self.entries[:cut])])
