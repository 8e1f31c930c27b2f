"""What the runtime tells the process around it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from agentctl import faults
from agentctl.errors import StoreError
from agentctl.protocol.errors import ProtocolError
from agentctl.protocol.log import Entry
from agentctl.protocol.model import Task
from agentctl.store.records import TaskRow

logger = logging.getLogger("agentctl")
_REPORTS = "entered resuming first_output closed left streams_changed workload_changed refused failed"


class Observer:
    """Logs failures. Subclasses add the dev log, access logs and spans. All calls come on the event loop."""

    traces = False
    """Whether to record the line behind each yield, each request's body and each traceback, and call the next two."""

    def entered(self, task_id: str, context_id: str, entries: Sequence[Entry]) -> None:
        """Called when entries have become visible to clients."""

    def resuming(self, task: Task, is_mid_turn: bool) -> None:
        """This task began in another process or call, and is about to carry on here."""

    def running(self, task_id: str, context_id: str) -> AbstractContextManager[object]:
        """Return a context that wraps all the time that an agent's function is alive."""
        return nullcontext()

    def delegating(self, agent: str) -> AbstractContextManager[dict[str, str]]:
        """Return a context that wraps one turn of a child. It gives the headers that carry the trace on."""
        return nullcontext({})

    def closed(self, row: TaskRow, seconds: float | None = None) -> None:
        """Called when a task has ended or paused. If it ran in this process, its turn took so many seconds."""

    def first_output(self, seconds: float) -> None:
        """Called when an agent first says something, so long after the message."""

    def streams_changed(self, change: int) -> None:
        """Called when a client's stream opens or closes."""

    def left(self, task_id: str) -> None:
        """Called when a task is no longer this process's, whether it ended or not."""

    def workload_changed(self, running: int, waiting: int) -> None:
        """This process now holds so many tasks."""

    def refused(self, error: ProtocolError) -> None:
        """Called when a request was answered with an error."""

    def failed(self, task_id: str | None, reference: str, error: BaseException) -> None:
        """Something went wrong, and a client was told only `reference`."""
        details = str(error) if isinstance(error, StoreError) else faults.author_traceback(error)
        subject = f"Task {task_id}" if task_id else "A request"
        facts = {"task_id": task_id, "reference": reference}
        logger.error("%s failed (reference %s):\n%s", subject, reference, details, extra=facts)


def never_failing(observer: Observer) -> Observer:
    """Wrap an observer so that its exceptions are logged. They would otherwise stop a task between two states."""

    def guarded(method: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object, **named: object) -> None:
            try:
                method(*arguments, **named)
            except Exception:
                logger.exception("Reporting on a task failed. The task goes on.")

        return call

    wrapper = Observer()
    vars(wrapper).update(traces=observer.traces, running=observer.running, delegating=observer.delegating)
    for name in _REPORTS.split():
        setattr(wrapper, name, guarded(getattr(observer, name)))
    return wrapper
