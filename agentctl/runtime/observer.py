"""What the runtime tells the process around it."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import MappingProxyType

from agentctl import faults
from agentctl.errors import StoreError
from agentctl.protocol.jsonrpc import RpcError
from agentctl.protocol.lifecycle import State
from agentctl.protocol.log import Entry
from agentctl.protocol.model import Task

logger = logging.getLogger("agentctl")

# Of the request that is being handled. A task inherits those of the request that started it.
request_headers: ContextVar[Mapping[bytes, bytes]] = ContextVar("request_headers", default=MappingProxyType({}))


class Observer:
    """Logs failures. Subclasses add the dev log, access logs and spans. All calls come on the event loop."""

    traces = False
    """Whether to record the line behind each yield, each request's body and each traceback, and call the next two."""

    def entered(self, task_id: str, context_id: str, entries: Sequence[Entry]) -> None:
        """These entries have become visible to clients."""

    def resuming(self, task: Task) -> None:
        """A task that began in another process, and stands so, is about to carry on in this one."""

    def running(self, task_id: str, context_id: str) -> AbstractContextManager[object]:
        """Wraps all the time that an agent's function is alive."""
        return nullcontext()

    def closed(self, task_id: str, context_id: str, state: State) -> None:
        """A task of this process has ended, or paused."""

    def left(self, task_id: str) -> None:
        """A task is no longer this process's, whether it ended or not."""

    def workload_changed(self, running: int, waiting: int) -> None:
        """How many tasks this process now holds."""

    def refused(self, error: RpcError) -> None:
        """A request was answered with this error."""

    def failed(self, task_id: str | None, reference: str, error: BaseException) -> None:
        """Something went wrong of which a client was told only `reference`."""
        details = str(error) if isinstance(error, StoreError) else faults.author_traceback(error)
        subject = f"Task {task_id}" if task_id else "A request"
        facts = {"task_id": task_id, "reference": reference}
        logger.error("%s failed (reference %s):\n%s", subject, reference, details, extra=facts)
