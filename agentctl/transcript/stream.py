"""A task's log as the events that a streaming client gets. Live streams, pushes and recordings all come from here."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agentctl.protocol.log import (
    Attempt,
    BareMessage,
    Captured,
    Entry,
    Excerpt,
    Received,
    Relayed,
    Snapshot,
    ends_verbatim_turn,
)
from agentctl.protocol.model import (
    CLOSING,
    WAITING,
    AnswerMode,
    ArtifactUpdate,
    Event,
    Message,
    Part,
    StatusUpdate,
    Streamed,
    Task,
    Token,
    Wire,
    closes_stream,
    latest_turn,
    task_id_of,
)
from agentctl.protocol.wire.frames import Frame, Framer, as_frame
from agentctl.protocol.wire.versions import WIRES
from agentctl.transcript.task import TURNS_IN_ANSWER, TurnText, limit_history, task_of, turns_for, without_text


def answering_task(task_id: str, context_id: str, log: Excerpt, history_length: int | None) -> Task:
    """Return the Task that answers a client's message, as it stands at the end of `log`."""
    recent = log.last_turns(turns_for(history_length, TURNS_IN_ANSWER))
    return limit_history(task_of(task_id, context_id, recent), history_length)


def subscribed_task(task_id: str, context_id: str, log: Excerpt) -> Task:
    """Return the Task that opens a subscription. It leaves out text that is yet to come whole, as the turn closes."""
    task, received = task_of(task_id, context_id, log), log.entries[log.turn - log.start]
    if type(received) is Received and received.answer == "artifact" and task.status.state == "working":
        history, said = task.history or [], latest_turn(task.history)
        history[len(history) - len(said) :] = filter(None, map(without_text, said))
    return task


class EventStream:
    """Turns a task's entries into events, in the order of the log. `earlier` is the log before the first of them.

    The `answer` artifact is made here, from the turn's text, so the log does not hold that text twice.
    """

    def __init__(self, task_id: str, context_id: str, earlier: Sequence[Entry] = ()) -> None:
        self._ids = task_id, context_id
        self._mode: AnswerMode = "status"
        self._text: TurnText | None = None
        self._history_length: int | None = None
        self.closes: Callable[[Entry], bool] = closes_stream  # This says which entry ends the turn's streams.
        start = max(len(earlier) - 1, 0)
        while start and type(earlier[start]) is not Received:
            start -= 1
        self.events(earlier[start:])

    def events(self, entries: Sequence[Entry]) -> list[Streamed]:
        events: list[Streamed] = []
        for entry in entries:
            if self._text and not self._text.fits(self._mode):
                self._text = None
            if type(entry) is Token:
                if self._text:
                    self._text.add_token(entry)
                if self._mode != "artifact":
                    events.append(entry)
            elif type(entry) is StatusUpdate:
                events += self._status_events(self._text, entry) if self._text else [entry]
                if entry.status.state in WAITING and self._mode != "status":  # The agent may go on with no reply.
                    self._text = TurnText(*self._ids)
            elif type(entry) is ArtifactUpdate:
                if self._text:
                    self._text.add_artifact(entry.artifact)
                events.append(entry)
            elif type(entry) is Received:
                self._mode, self._history_length = entry.answer, entry.history_length
                self._text = None if self._mode == "status" else TurnText(*self._ids)
                self.closes = ends_verbatim_turn if entry.is_verbatim else closes_stream
            elif type(entry) is Snapshot:
                events.append(limit_history(entry.task, self._history_length))
            elif type(entry) is BareMessage:
                events.append(entry.message)
            elif type(entry) is Captured:
                events += self.events([entry.content])
        return events

    def _status_events(self, text: TurnText, update: StatusUpdate) -> list[Event]:
        status, message = update.status, update.status.message
        if status.state not in CLOSING and not (message and any(part.kind == "text" for part in message.parts)):
            return [update]
        # Only the text is kept, so that a long stream of files or data costs no memory.
        if message:
            words = replace(message, parts=[part for part in message.parts if part.kind == "text"])
            text.add_status(replace(update, status=replace(status, message=words)))
        is_step = update.is_progress or bool(message and message.is_progress)
        if self._mode == "artifact" and message and status.state in ("working", "completed") and not is_step:
            update = replace(update, status=replace(status, message=without_text(message)))
        if status.state not in CLOSING:
            return [update] if update.status.message or update.metadata else []

        if status.state == "completed" and text.fits(self._mode) and (answer := text.answer()):
            return [ArtifactUpdate(*self._ids, answer, last_chunk=True), update]
        if self._mode == "both":
            return [update]
        reply, messages = text.read()
        if reply.has_words:  # No artifact has this text, so one message does.
            whole = Message(f"{messages[0].message_id}-text", "agent", [Part("text", reply.plain_text)], *self._ids)
            return [StatusUpdate(*self._ids, replace(status, state="working", message=whole)), update]
        return [update]


class RecordedTurn:
    """A client's message in a stored log, and the frames that answer it."""

    def __init__(self, log: "RecordedTask", received: Received) -> None:
        self.received = received
        self.events: list[Streamed] = []
        self.captured: list[Captured] = []  # If another server sent the frames, this has one for each event.
        self.relayed: list[tuple[int, Relayed]] = []  # Each came after so many of its frames.
        self.sent: int | None = None  # This counts the frames of its stream, once that has closed.
        self.broken_at: int | None = None  # Its stream broke after so many frames, because its process stopped.
        self._log = log
        self._position = len(log.entries)

    @property
    def has_task(self) -> bool:
        """Whether the stream opens with a Task that the server made. A quick reply is one bare Message."""
        return not (self._log.is_quick_reply or self.received.is_verbatim)

    def __len__(self) -> int:
        return self.has_task + len(self.events)

    def frames(self, version: Wire | None = None, start: int = 0, stop: int | None = None) -> list[Frame]:
        """Return a slice of the frames, in the version that the client spoke unless `version` says otherwise."""
        ids = self._log.task_id, self._log.context_id
        framer = Framer(WIRES[version or self.received.version], self.received.request_id, *ids)
        start, stop, _ = slice(start, stop).indices(len(self))
        # The opening Task repeats the history, so it is made only when someone asks for it.
        wants_task = self.has_task and start == 0 < stop
        log = Excerpt(self._log.entries[: self._position] if wants_task else [])
        opening = [answering_task(*ids, log, self.received.history_length)] if wants_task else []
        events = self.events[max(start - self.has_task, 0) : max(stop - self.has_task, 0)]
        frames = list(map(framer.frame, [*opening, *events]))
        if self.captured and version in (None, self.received.version):
            exact = (as_frame(each.json.encode()) for each in self.captured[start:stop])
            return [frame._replace(data=data) for frame, data in zip(frames, exact, strict=True)]
        return frames


class RecordedEvent(NamedTuple):
    turn: RecordedTurn
    number: int  # Frames count from 1. The number 0 stands for the client's message, and has no event.
    event: Streamed | None


class RecordedTask:
    """A stored log, split into turns."""

    def __init__(self, task_id: str, context_id: str, is_quick_reply: bool = False) -> None:
        self.task_id, self.context_id, self.is_quick_reply = task_id, context_id, is_quick_reply
        self.entries: list[Entry] = []
        self.turns: list[RecordedTurn] = []
        self._stream = EventStream(task_id, context_id)

    @property
    def ids_on_the_wire(self) -> tuple[str, str]:
        """The ids that a client names the task by. Another server has its own."""
        turn = self.turns[0]
        for event in turn.events if turn.captured else ():
            if not isinstance(event, Token) and (task_id := task_id_of(event)):
                return task_id, event.context_id or self.context_id
        return self.task_id, self.context_id

    def extend(self, entries: Sequence[Entry]) -> list[RecordedEvent]:
        """Take in more of the log. Returns each message and event that it adds."""
        return [added for entry in entries for added in self._add(entry)]

    def _add(self, entry: Entry) -> Iterator[RecordedEvent]:
        self.entries.append(entry)
        if type(entry) is Received:
            self.turns.append(RecordedTurn(self, entry))
            yield RecordedEvent(self.turns[-1], 0, None)
        turn = self.turns[-1]
        if type(entry) is Relayed:
            turn.relayed.append((len(turn), entry))
        elif type(entry) is Attempt and turn.sent is None and turn.broken_at is None:
            turn.broken_at = len(turn)
        elif type(entry) is Captured:
            turn.captured.append(entry)
        for event in self._stream.events([entry]):
            status = event.status if type(event) is StatusUpdate else None
            turn.events.append(status.message if self.is_quick_reply and status and status.message else event)
            yield RecordedEvent(turn, len(turn), turn.events[-1])
        if turn.sent is None and self._stream.closes(entry):
            turn.sent = len(turn)
