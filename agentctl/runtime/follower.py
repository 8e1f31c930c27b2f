"""Reading a task's log as it grows, whichever process writes it."""

from collections.abc import Sequence

from agentctl.protocol.jsonrpc import Code, RpcError
from agentctl.protocol.log import Entry
from agentctl.protocol.model import Event, Task, closes_stream
from agentctl.runtime.livelog import LiveLog, Sink
from agentctl.runtime.owner import Owner, stopping
from agentctl.store import queries

OWNER_CHECK_SECONDS = 0.5  # how soon a quiet task's owner is checked for signs of life


def not_found(task_id: str) -> RpcError:
    return RpcError(Code.TASK_NOT_FOUND, f"There is no task {task_id[:80]!r}.")


async def next_entries(owner: Owner, task_id: str, position: int) -> list[Entry]:
    """Committed entries from `position` on, as soon as there are any. None are left only of a task that has ended."""
    patience = OWNER_CHECK_SECONDS
    while not (entries := await owner.store.read(queries.entries_from, task_id, position)):
        row = await owner.current_row(task_id)
        if row is None:
            raise not_found(task_id)
        if row.length <= position:
            if row.owner is None:
                break
            if owner.has_stopped:
                raise stopping()
            await owner.store.watcher.growth(task_id, position, patience)
            patience = min(2 * patience, owner.settings.lease / 3)
    return entries


class Follower:
    """One stream: `task` as it stood at `position`, and then the log up to its next closing update."""

    def __init__(self, owner: Owner, task: Task, position: int, log: LiveLog | None) -> None:
        self.task = task
        self.position = position
        self.log = log
        self.is_done = False
        self._owner = owner

    @property
    def is_behind(self) -> bool:
        """Whether `next` is known to have something at once."""
        return self.log is not None and self.position < self.log.visible

    async def next(self, sink: Sink | None = None) -> list[Entry]:
        """More entries, or perhaps none. Those that `sink` takes in the meantime are not among them."""

        def take(events: Sequence[Event]) -> bool:
            assert sink
            self.position += len(events)
            return sink(events)

        if self.log:
            await self.log.wait(self.position, sink and take)
            entries = await self.log.available(self.position)
        else:
            entries = await next_entries(self._owner, self.task.id, self.position)
            self.is_done = not entries
        for index, entry in enumerate(entries):
            if closes_stream(entry):
                self.is_done = True
                del entries[index + 1 :]
                break
        self.position += len(entries)
        return entries
