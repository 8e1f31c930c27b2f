"""The frames of some yields with no server: the server's own translator and encoder, and nothing else."""

from collections.abc import Iterable, Iterator
from contextvars import copy_context

from agentctl.authoring.ids import artifact_id_source
from agentctl.authoring.source import evaluate
from agentctl.authoring.wrappers import TaskFailed
from agentctl.authoring.yields import Translator
from agentctl.protocol.codec import Version
from agentctl.protocol.frames import Frame, Framer
from agentctl.protocol.jsonrpc import RequestId
from agentctl.protocol.model import Event, Message, Part, closes_stream
from agentctl.protocol.stamps import Stamps
from agentctl.protocol.versions import CODECS


class Preview:
    """One imagined request. `error` is the exception that was yielded, if one was."""

    def __init__(self, version: Version, stamps: Stamps, request_id: RequestId = 1) -> None:
        self.error: Exception | None = None
        self.has_closed = False
        self._stamps = stamps
        self._ids = stamps.task_id(), stamps.context_id()
        self._translator = Translator(*self._ids, stamps)
        self._framer = Framer(CODECS[version], request_id, *self._ids)
        self._variables = copy_context()
        self._variables.run(artifact_id_source.set, self._translator.new_artifact_id)

    def opening(self, text: str, message_id: str) -> list[Frame]:
        """What comes before the first yield, in answer to a client's message."""
        from agentctl.protocol.log import Received
        from agentctl.protocol.turns import opening_task

        received = Received(Message(message_id, "user", [Part("text", text)], *self._ids), self._stamps.now())
        task = opening_task(*self._ids, [received], None)
        return [self._framer.frame(task), *self._frames([self._translator.status("working")])]

    def frames(self, source: str) -> list[Frame]:
        """The frames of `yield SOURCE`. Raises AuthorError for a value that cannot be sent."""
        value = self._variables.run(evaluate, source)
        if not isinstance(value, Exception):
            return list(self._frames(self._translator.events(value)))
        from agentctl.faults import summary

        self.error = None if isinstance(value, TaskFailed) else value
        return list(self._frames([self._translator.status("failed", summary(value) if self.error else str(value))]))

    def closing(self) -> list[Frame]:
        return [] if self.has_closed else list(self._frames([self._translator.status("completed")]))

    def _frames(self, events: Iterable[Event]) -> Iterator[Frame]:
        for event in events:
            self.has_closed = closes_stream(event)
            yield self._framer.frame(event)
