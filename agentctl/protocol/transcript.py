"""A task's log folded into the Task that clients see, with tokens joined."""

from collections.abc import Iterable
from itertools import groupby

from msgspec.structs import replace

from agentctl.protocol.log import Entry, Received
from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part, Status, StatusUpdate, Task, Token


def join_text(parts: Iterable[Part]) -> list[Part]:
    """Neighbouring parts of plain text, as one part."""
    joined: list[Part] = []
    for is_text, group in groupby(parts, key=lambda part: part.is_plain_text):
        run = list(group)
        joined += [Part("text", "".join([part.text for part in run]))] if is_text else run
    return joined


class Artifacts:
    """A task's artifacts, as its updates replace and extend them."""

    def __init__(self) -> None:
        self._updates: dict[str, list[Artifact]] = {}

    def add(self, artifact: Artifact, append: bool = False) -> None:
        if append:
            self._updates.setdefault(artifact.artifact_id, []).append(artifact)
        else:
            self._updates[artifact.artifact_id] = [artifact]

    def whole(self) -> list[Artifact]:
        return [chunks[0] if len(chunks) == 1 else _merge(chunks) for chunks in self._updates.values()]


def _merge(chunks: list[Artifact]) -> Artifact:
    whole = Artifact(chunks[0].artifact_id, join_text(part for chunk in chunks for part in chunk.parts))
    for chunk in chunks:
        whole.name = chunk.name or whole.name
        whole.description = chunk.description or whole.description
        whole.extensions = chunk.extensions or whole.extensions
    whole.metadata = {key: value for chunk in chunks for key, value in (chunk.metadata or {}).items()} or None
    return whole


def fold(task_id: str, context_id: str, entries: Iterable[Entry]) -> Task:
    history: list[Message] = []
    artifacts = Artifacts()
    metadata: dict[str, object] = {}
    status = Status("unknown")
    tokens: list[Token] = []
    reply_start = 0

    def end_tokens() -> None:
        nonlocal status
        if tokens:
            text = Part("text", "".join([token.text for token in tokens]))
            history.append(Message(tokens[0].message_id, "agent", [text], task_id, context_id))
            status = Status("working", tokens[-1].timestamp)
            tokens.clear()

    for entry in entries:
        if type(entry) is Token:
            tokens.append(entry)
        elif type(entry) is ArtifactUpdate:
            artifacts.add(entry.artifact, entry.append)
        elif type(entry) is Received:
            end_tokens()
            status = Status("working" if history else "submitted", entry.timestamp)
            history.append(entry.message)
            reply_start = len(history)
        elif type(entry) is StatusUpdate:
            end_tokens()
            status = entry.status
            metadata |= entry.metadata or {}
            if status.message and not status.message.parts:
                metadata |= status.message.metadata or {}
            # Why a task broke off is not something that the agent said.
            if status.message and status.state not in ("failed", "canceled"):
                history.append(status.message)
    end_tokens()
    if status.state == "completed":
        status = replace(status, message=_whole_reply(history[reply_start:]))
    return Task(task_id, context_id, status, history, artifacts.whole() or None, metadata or None)


def _whole_reply(messages: list[Message]) -> Message | None:
    if len(messages) < 2:
        return messages[0] if messages else None
    first = messages[0]
    parts = join_text(part for message in messages for part in message.parts)
    metadata = {key: value for message in messages for key, value in (message.metadata or {}).items()}
    return Message(f"{first.message_id}-reply", "agent", parts, first.task_id, first.context_id, metadata or None)


def limit_history(task: Task, length: int | None) -> Task:
    if length is None or task.history is None:
        return task
    return replace(task, history=task.history[-length:] if length else None)
