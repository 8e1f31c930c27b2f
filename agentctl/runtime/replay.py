"""Carrying on a resumable task whose process is gone, by running its function again on the recorded replies."""

from collections import deque
from collections.abc import Sequence

from agentctl.authoring.wrappers import TaskFailed
from agentctl.protocol.log import Entry, Received
from agentctl.protocol.model import Event, Status, StatusUpdate, closes_stream, text_of


def diverged(difference: str) -> TaskFailed:
    return TaskFailed(f"This task cannot carry on: run again, the agent {difference}. Please start a new task.")


class Replay:
    """`entries` is the log, ending with the reply that the task resumes on."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._answers: deque[tuple[Status, int]] = deque()  # each question, and where its reply is
        question = None
        for position, entry in enumerate(entries):
            if isinstance(entry, StatusUpdate):
                question = entry.status
            elif isinstance(entry, Received) and question:
                self._answers.append((question, position))

    @property
    def has_caught_up(self) -> bool:
        return not self._answers

    def answer(self, events: Sequence[Event]) -> int | None:
        """Swallow events that were sent the first time. For a question, give the position of its recorded reply."""
        if not events or not closes_stream(asked := events[-1]):
            return None
        assert isinstance(asked, StatusUpdate)
        recorded, position = self._answers[0]
        if _gist(asked.status) != _gist(recorded):
            raise diverged(f"said {_describe(asked.status)} where it had asked {_describe(recorded)}")
        self._answers.popleft()
        return position


def _gist(status: Status) -> object:
    return status.state, status.message and status.message.parts


def _describe(status: Status) -> str:
    text = text_of(status.message.parts) if status.message else ""
    return repr(text[:200]) if text else status.state
