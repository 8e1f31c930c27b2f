"""What a user sees of one turn: any agent's frames, joined, with cards in place of their placeholders."""

from typing import NamedTuple

from agentctl.protocol.lifecycle import CLOSING, WAITING, State
from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part, Result, Status, StatusUpdate, Task, text_of
from agentctl.protocol.sensespace import PLACEHOLDER, Card, card_in
from agentctl.protocol.transcript import Artifacts, join_text


class Unresolved(NamedTuple):
    """A placeholder whose artifact has not come."""

    artifact_id: str


Block = str | Part | Card | Artifact | Unresolved


class Reply:
    def __init__(self) -> None:
        self.task_id: str | None = None
        self.context_id: str | None = None
        self.state: State = "unknown"
        self.notice: Message | None = None  # the question of a waiting task, or why a task did not complete
        self._parts: list[Part] = []
        self._artifacts = Artifacts()

    def add(self, result: Result) -> None:
        """Take in one frame of a stream. Its opening Task tells of earlier turns, so only ids and state count."""
        self.task_id = result.id if isinstance(result, Task) else result.task_id
        self.context_id = result.context_id
        if isinstance(result, ArtifactUpdate):
            self._artifacts.add(result.artifact, result.append)
        elif isinstance(result, StatusUpdate):
            self._add_status(result.status)
        elif isinstance(result, Message):
            self._parts += result.parts
            self.state = "completed" if self.state == "unknown" else self.state
        else:
            self.state = result.status.state

    def add_snapshot(self, task: Task) -> None:
        """Take in a whole Task, as a get, a blocking send or the start of a subscription gives it."""
        self.task_id, self.context_id = task.id, task.context_id
        history, last = task.history or [], task.status.message
        start = max((index + 1 for index, message in enumerate(history) if message.role == "user"), default=0)
        if not (task.status.state == "completed" and last):
            self._parts += [part for message in history[start:] if message != last for part in message.parts]
        self._add_status(task.status)
        for artifact in task.artifacts or ():
            self._artifacts.add(artifact)

    def _add_status(self, status: Status) -> None:
        self.state, self.notice = status.state, None
        if status.state in CLOSING and status.state != "completed":
            self.notice = status.message
        elif status.message:
            # Many agents stream tokens, and then say the whole text again as they complete.
            is_repeat = status.state == "completed" and self._parts and text_of(status.message.parts) == self.text
            self._parts += [part for part in status.message.parts if not (is_repeat and part.kind == "text")]

    @property
    def parts(self) -> list[Part]:
        return join_text(self._parts)

    @property
    def text(self) -> str:
        """All the text, placeholders included."""
        return "".join([part.text for part in self._parts])

    @property
    def question(self) -> str | None:
        return text_of(self.notice.parts if self.notice else []) if self.state in WAITING else None

    @property
    def artifacts(self) -> list[Artifact]:
        """Cards included."""
        return self._artifacts.whole()

    def blocks(self) -> list[Block]:
        """Everything in reading order. Artifacts that no placeholder names come last."""
        attached = {artifact.artifact_id: card_in(artifact) or artifact for artifact in self.artifacts}
        unplaced = dict(attached)
        blocks: list[Block] = []
        for part in self.parts:
            if part.kind != "text":
                blocks.append(part)
                continue
            for index, piece in enumerate(PLACEHOLDER.split(part.text)):
                if index % 2:
                    blocks.append(attached.get(piece) or Unresolved(piece))
                    unplaced.pop(piece, None)
                elif piece:
                    blocks.append(piece)
        return [*blocks, *unplaced.values()]
