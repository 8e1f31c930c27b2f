"""A recorded log, turned back into the frames that a streaming client got for each message."""

from collections.abc import Iterator
from typing import NamedTuple

from agentctl.protocol.codec import Version
from agentctl.protocol.frames import Frame, Framer
from agentctl.protocol.log import Entry, Received, Unsent
from agentctl.protocol.model import Task
from agentctl.protocol.transcript import fold, limit_history
from agentctl.protocol.versions import CODECS


class RecordedTurn(NamedTuple):
    received: Received
    frames: list[Frame]


def opening_task(task_id: str, context_id: str, entries: list[Entry], history_length: int | None) -> Task:
    """The Task that starts a stream, given the log up to and including the message that it answers."""
    return limit_history(fold(task_id, context_id, entries), history_length)


def recorded_turns(
    task_id: str, context_id: str, entries: list[Entry], version: Version | None = None
) -> Iterator[RecordedTurn]:
    """Each turn's frames, in the version that its client spoke unless `version` says otherwise."""
    starts = [(position, entry) for position, entry in enumerate(entries) if isinstance(entry, Received)]
    for (start, received), end in zip(starts, [*(position for position, _ in starts[1:]), None], strict=False):
        framer = Framer(CODECS[version or received.version], received.request_id, task_id, context_id)
        task = opening_task(task_id, context_id, entries[: start + 1], received.history_length)
        events = [entry for entry in entries[start + 1 : end] if not isinstance(entry, Unsent)]
        yield RecordedTurn(received, [framer.frame(task), *map(framer.frame, events)])
