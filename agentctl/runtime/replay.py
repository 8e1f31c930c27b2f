"""Carrying on a task whose process is gone: its function runs again, and must show the user what it did before."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from agentctl.authoring.wrappers import TaskFailed
from agentctl.protocol.log import Entry, Received
from agentctl.protocol.model import WAITING, Event, Part, Status, StatusUpdate, closes_stream
from agentctl.protocol.sensespace import PLACEHOLDER, placeholder
from agentctl.transcript.overlap import as_seen
from agentctl.transcript.reply import reply_of
from agentctl.transcript.summary import summarize_parts

TIMEOUT_MARGIN = 5  # A wait that timed out may take this many seconds longer to do so in a replay.


def diverged(difference: str) -> TaskFailed:
    return TaskFailed(f"This task cannot carry on: run again, the agent {difference}. Please start a new task.")


class RecordedQuestion(NamedTuple):
    status: Status
    output: list[Event]  # The user saw this before the question.
    reply: Received | None  # This is None if the agent stopped waiting.
    position: int  # The wait ended here in the log.
    seconds: float  # The question stood for this long.


class Replay:
    """Compares what the function yields with what it yielded before each question that is over."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.unfinished: list[Event] = []  # This is the output since the last of those questions.
        self.unfinished_from = 0
        self._questions: deque[RecordedQuestion] = deque()
        self._output: list[Event] = []
        self.longest_turn = 0.0  # The function worked for at most so many seconds before a question.
        asked: Status | None = None
        began = entries[0].timestamp if isinstance(entries[0], Received) else None
        for position, entry in enumerate(entries):
            if asked and isinstance(entry, Received | StatusUpdate):
                reply = entry if isinstance(entry, Received) else None
                ended = entry.timestamp if isinstance(entry, Received) else entry.status.timestamp
                seconds = max(0, (ended or 0) - (asked.timestamp or 0)) / 1e6
                self._questions.append(RecordedQuestion(asked, self.unfinished, reply, position, seconds))
                self.longest_turn = max(self.longest_turn, ((asked.timestamp or 0) - (began or 0)) / 1e6)
                asked, began, self.unfinished, self.unfinished_from = None, ended, [], position
            elif isinstance(entry, StatusUpdate) and entry.status.state in WAITING:
                asked = entry.status
            elif isinstance(entry, Event) and not isinstance(entries[position - 1], Received):
                self.unfinished.append(entry)  # The entry after a message is the server's own `working`.

    @property
    def has_caught_up(self) -> bool:
        return not self._questions

    def take(self, events: Sequence[Event]) -> RecordedQuestion | None:
        """Take events that were sent the first time. Returns the record of the question that they end with, if any.

        The user may have approved what they read, so this raises unless all the output before it is the same.
        """
        if not (events and closes_stream(asked := events[-1])):
            self._output += events
            return None
        assert isinstance(asked, StatusUpdate)
        recorded, output, self._output = self._questions.popleft(), [*self._output, *events[:-1]], []
        now, then = _parts_of(asked.status), _parts_of(recorded.status)
        if (asked.status.state, as_seen(now)) != (recorded.status.state, as_seen(then)):
            said, had_asked = _quote(now) or asked.status.state, _quote(then) or recorded.status.state
            raise diverged(f"said {said} where it had asked {had_asked}")
        shown = _turn_as_seen(recorded.output)
        # A log from 0.1.0 does not mark progress, so there it has to be the same as well.
        if _turn_as_seen(output) != shown and _turn_as_seen(output, marks_progress=False) != shown:
            raise diverged(_difference(_turn_as_seen(output), shown))
        return recorded


async def time_out(question: RecordedQuestion) -> NoReturn:
    """Wait for the timeout that ended this question the first time. That cancels the wait."""
    await asyncio.sleep(question.seconds + TIMEOUT_MARGIN)
    raise diverged(f"kept waiting for a reply to {_quote(_parts_of(question.status))}, where it had gone on")


def _parts_of(status: Status) -> list[Part]:
    return status.message.parts if status.message else []


def _quote(parts: list[Part]) -> str:
    return repr(summarize_parts(parts)[:200]) if parts else ""


def _turn_as_seen(events: list[Event], marks_progress: bool = True) -> list[tuple[str, list[Part]]]:
    """Return the reply and each artifact, as a label and its content. Users see no ids, so they are numbered."""
    if not marks_progress:
        events = [replace(event, is_progress=False) if isinstance(event, StatusUpdate) else event for event in events]
    reply = reply_of(events)
    said = as_seen(reply.parts)
    # The order of the log may be that of an attempt that was retracted, so the text decides, and then the names.
    placed = [name for part in said for name in PLACEHOLDER.findall(part.text)]
    made = {each.artifact_id: each for each in sorted(reply.artifacts, key=lambda each: each.name or "")}
    ids = [name for name in dict.fromkeys([*placed, *made]) if name in made]
    numbers = {artifact_id: placeholder(str(number)) for number, artifact_id in enumerate(ids, 1)}
    for part in said:
        part.text = PLACEHOLDER.sub(lambda tag: numbers.get(tag[1], tag[0]), part.text)
    return [("", said), *((f"{made[name].name or 'an artifact'} as ", as_seen(made[name].parts)) for name in ids)]


def _difference(now: list[tuple[str, list[Part]]], then: list[tuple[str, list[Part]]]) -> str:
    nothing: tuple[str, list[Part]] = ("", [])
    padded = zip([*now, nothing], [*then, nothing], strict=False)
    gave, shown = (label + (_quote(parts) or "nothing") for label, parts in next(p for p in padded if p[0] != p[1]))
    return f"gave {gave} where the user had seen {shown}"
