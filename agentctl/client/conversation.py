"""Turn after turn with one agent: each message goes to the same context, and an answer to the task that asked."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentctl.client.connection import Answer
from agentctl.client.failures import RefusedError
from agentctl.client.remote import RemoteAgent
from agentctl.client.turn import Turn, user_message
from agentctl.errors import AgentctlError
from agentctl.protocol.calls import Send
from agentctl.protocol.jsonrpc import Code
from agentctl.protocol.lifecycle import TERMINAL, WAITING, State
from agentctl.protocol.model import Part, Task

_TASK_IS_GONE = (Code.TASK_NOT_FOUND, Code.UNSUPPORTED_OPERATION, Code.INVALID_PARAMS, Code.INVALID_REQUEST)


class Conversation:
    def __init__(self, agent: RemoteAgent, task_id: str | None = None, context_id: str | None = None) -> None:
        self._agent = agent
        self.task_id = task_id  # the task that waits for an answer, or that was interrupted
        self.context_id = context_id

    def forget(self) -> None:
        self.task_id = self.context_id = None

    @contextmanager
    def turn(self, parts: list[Part]) -> Iterator[tuple[Turn, Iterator[Answer]]]:
        """The caller adds the answers to the turn."""
        turn, asker = Turn(), self.task_id
        # An agent that cannot stream is polled, so that its task has an id to cancel.
        call = Send(
            user_message(parts, asker, self.context_id), stream=True, blocking=self._agent.streams or bool(asker)
        )
        self._agent.transport.restart_clock()
        reply = turn.reply
        try:
            yield turn, self._agent.send(call)
            self.task_id = reply.task_id if reply.state in WAITING else None
        except KeyboardInterrupt:
            self.task_id = None if reply.state in TERMINAL else reply.task_id or asker
            raise
        except AgentctlError as error:
            is_gone = isinstance(error, RefusedError) and error.code in _TASK_IS_GONE
            self.task_id = None if is_gone or reply.task_id else asker  # an answer that never arrived can be retried
            raise
        finally:
            self.context_id = reply.context_id or self.context_id

    def cancel(self) -> State | None:
        """The task's state afterwards, or None if there is no task."""
        task_id, self.task_id = self.task_id, None
        self._agent.transport.restart_clock()
        task = self._agent.cancel(task_id).result if task_id else None
        return task.status.state if isinstance(task, Task) else None
