"""Making one stream of a stream that broke and the subscriptions that follow it."""

from msgspec.structs import replace

from agentctl.protocol.model import (
    CLOSING,
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    Part,
    Result,
    Status,
    StatusUpdate,
    Task,
    Token,
    answer_id,
    latest_turn,
)
from agentctl.protocol.stamps import Stamps, random_id
from agentctl.transcript.overlap import Overlap, as_seen


class Rejoiner:
    """Takes a turn's frames. With `catches_up`, the content of the opening Task counts as shown.

    A server that `keeps_text` has all of a turn's text in its Task. Another may leave out what has gone by.
    """

    def __init__(self, catches_up: bool, keeps_text: bool) -> None:
        self._keeps_text = keeps_text
        self.task_id: str | None = None
        self.has_broken = False
        self._catches_up = catches_up
        self._earlier: list[Artifact] = []
        self._shown: list[Event] = []
        self._overlap: Overlap | None = None

    def take(self, result: Result) -> list[Result]:
        """Return what to show for a frame. That is the frame itself, until the stream has broken."""
        if isinstance(result, Message):
            return [result]
        is_first, self.task_id = self.task_id is None, result.id if isinstance(result, Task) else result.task_id
        if not self.has_broken:
            if not isinstance(result, Task):
                self._shown.append(_compact(result))
            elif is_first and not self._catches_up:
                self._earlier = result.artifacts or []
            else:
                self._shown = self._turn_in(result) or self._shown
            return [result]
        events: list[Event] = self._start_again(result) if isinstance(result, Task) else [result]
        if overlap := self._overlap:
            events = [new for event in events for new in self._through(overlap, event)]
        self._shown += events
        return [event for event in events if not isinstance(event, Token)]

    def _start_again(self, task: Task) -> list[Event]:
        events = self._turn_in(task)
        # A server that keeps no history may name only its latest message, which need not be the first.
        known = {event.message_id for event in self._shown if isinstance(event, Token)}
        if not any(message.role == "user" for message in task.history or ()):
            events = [event for event in events if not ((own := _message_of(event)) and own.message_id in known)]
        may_skip = not (self._keeps_text or (task.history and any(map(_message_of, events))))
        self._overlap = Overlap((task.id, task.context_id), self._shown, self._earlier, random_id, Stamps(), may_skip)
        status = task.status
        if status.state not in CLOSING:
            return events
        said = [part for message in map(_message_of, events) if message for part in message.parts]
        if status.state == "completed" and status.message and _is_within(status.message, said):
            status = replace(status, message=None)
        return [*events, StatusUpdate(task.id, task.context_id, status, task.metadata)]

    def _through(self, overlap: Overlap, event: Event) -> list[Event]:
        if isinstance(event, ArtifactUpdate) and event.artifact.artifact_id == answer_id(event.task_id):
            return [*overlap.finish(), event]  # The text must be right before this is compared with it.
        return overlap.take(event)

    def _turn_in(self, task: Task) -> list[Event]:
        """Return the latest turn of a Task as events, without its closing update."""
        messages, status, ids = latest_turn(task.history), task.status, (task.id, task.context_id)
        if status.message and status.state not in CLOSING and status.message not in messages:
            messages.append(status.message)
        elif status.state in CLOSING and status.state != "completed":
            messages = [message for message in messages if message != status.message]
        events: list[Event] = [StatusUpdate(*ids, Status("working", message=message)) for message in messages]
        return events + [ArtifactUpdate(*ids, each) for each in task.artifacts or () if each not in self._earlier]


def _compact(event: StatusUpdate | ArtifactUpdate) -> Event:
    """Return a token as one, because that takes a quarter of the memory."""
    if type(event) is StatusUpdate and (message := event.status.message) and len(message.parts) == 1:
        is_plain = message.role == "agent" and not (message.metadata or event.is_progress)
        if is_plain and event.status.state == "working" and message.parts[0].is_plain_text:
            return Token(message.parts[0].text, message.message_id, 0)
    return event


def _message_of(event: Event) -> Message | None:
    return event.status.message if isinstance(event, StatusUpdate) else None


def _is_within(message: Message, said: list[Part]) -> bool:
    """Return whether a closing message only repeats a turn's parts, with their text or without it."""
    return as_seen(message.parts) in (as_seen(said), as_seen(part for part in said if part.kind != "text"))
