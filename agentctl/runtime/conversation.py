"""Filling a RunContext from the store."""

from copy import deepcopy

from agentctl.authoring.context import RunContext
from agentctl.authoring.messages import ArtifactContent, UserMessage
from agentctl.protocol.log import Entry, Received
from agentctl.protocol.model import Task
from agentctl.protocol.transcript import fold
from agentctl.store import queries
from agentctl.store.records import TaskRow
from agentctl.store.store import Store


async def earlier_tasks(store: Store, row: TaskRow) -> list[Task]:
    rows = await store.read(queries.conversation, row.caller, row.context_id)
    return await store.tasks([other for other in rows if (other.created, other.id) < (row.created, row.id)])


def bring_up_to(context: RunContext, received: Received, earlier: list[Task], own: list[Entry]) -> None:
    """Make `context` as it should be for answering `received`. `own` is this task's log before that."""
    tasks = [*earlier, deepcopy(fold(context.task_id, context.context_id, own))] if own else earlier
    context.history = [UserMessage.of(message) for task in tasks for message in task.history or () if message.parts]
    context.artifacts = [ArtifactContent.of(artifact) for task in tasks for artifact in task.artifacts or ()]
    context.extensions = frozenset(received.extensions or ())
    context.metadata = deepcopy(received.metadata) if received.metadata else {}
