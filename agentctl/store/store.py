"""The store, as the event loop uses it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from agentctl.errors import StoreError
from agentctl.event_loop import settle
from agentctl.protocol.log import Entry
from agentctl.protocol.model import Task
from agentctl.protocol.stamps import random_id
from agentctl.protocol.transcript import fold
from agentctl.settings import Settings, is_file_store
from agentctl.store import mailbox, queries
from agentctl.store.database import Database, Session
from agentctl.store.journal import Done, Journal, LogWriter
from agentctl.store.records import Mail, TaskRow, decode, encode
from agentctl.store.watcher import Watcher

P = ParamSpec("P")
T = TypeVar("T")

_SNAPSHOT_FROM = 32  # entries; a shorter log folds as fast as its snapshot loads


def open_database(settings: Settings, may_create: bool = True) -> Database:
    location = settings.store
    if location == "memory" or is_file_store(location):
        from agentctl.store.sqlite import Sqlite

        return Sqlite(None if location == "memory" else Path(location), may_create)
    if not location.startswith(("postgresql://", "postgres://")):
        cause = f"There is no store of the kind {location.partition('://')[0]}://."
        raise StoreError(cause, "Give a file's path, memory, or a postgresql:// URL.")
    try:
        from agentctl.store.postgres import Postgres
    except ImportError:
        raise StoreError("PostgreSQL needs its driver.", 'Install it: pip install "psycopg[binary]"') from None
    return Postgres(location, settings.lease, may_create)


class Store:
    """Opening and closing block. `owner` is this process's name in the store."""

    def __init__(self, settings: Settings) -> None:
        self.database = open_database(settings)
        self.owner = random_id()
        self.database.enlist(self.owner)
        self.watcher = Watcher(self.database, self.owner)
        self._journal = Journal(self.database, self.owner)
        self._threads = ThreadPoolExecutor(4, "agentctl-store")

    def close(self) -> None:
        self._journal.close()
        self.watcher.close()
        self._threads.shutdown(cancel_futures=True)
        self.database.close()

    async def _off_loop(self, work: Callable[[], T]) -> T:
        try:
            result = self._threads.submit(work)
        except RuntimeError:
            raise StoreError("The store is closed, because the server is stopping.") from None
        return await asyncio.wrap_future(result)

    def _in_session(self, write: bool, query: Callable[[Session], T]) -> T:
        with self.database.session(write) as session:
            return query(session)

    async def read(self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run one of the functions of `queries`, `mailbox` or `webhooks`."""
        return await self._off_loop(lambda: self._in_session(False, lambda session: query(session, *args, **kwargs)))

    async def write(self, query: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._off_loop(lambda: self._in_session(True, lambda session: query(session, *args, **kwargs)))

    async def is_alive(self, owner: str) -> bool:
        return owner == self.owner or await self._off_loop(partial(self.database.is_alive, owner))

    def writer(self, row: TaskRow, on_failure: Done) -> LogWriter:
        return LogWriter(self._journal, row, self.owner, on_failure)

    async def append(self, row: TaskRow, entries: Sequence[Entry], owner: str | None = None) -> None:
        """Commit entries to a task that is still as `row` says, or raise TakenOverError."""
        committed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        LogWriter(self._journal, row, self.owner if owner is None else owner).add(entries, partial(settle, committed))
        await committed

    async def post(self, owner: str, mail: Mail) -> str:
        def post_and_announce(session: Session) -> str:
            self.database.announce(session)
            return mailbox.post(session, owner, mail)

        return await self.write(post_and_announce)

    async def entries(self, row: TaskRow) -> list[Entry]:
        return (await self.read(queries.logs, [row]))[row.id]

    async def tasks(self, rows: Sequence[TaskRow]) -> list[Task]:
        """Less any that retention has deleted since its row was read."""
        return await self._off_loop(partial(self._fold, rows)) if rows else []

    def _fold(self, rows: Sequence[TaskRow]) -> list[Task]:
        """A long log that has ended is folded once: every later get, list and turn reads its snapshot."""
        worth_keeping = [row.id for row in rows if row.owner is None and row.length >= _SNAPSHOT_FROM]
        with self.database.session() as session:
            kept = queries.snapshots(session, worth_keeping)
            logs = queries.logs(session, [row for row in rows if row.id not in kept])
        tasks: dict[str, Task] = {
            row.id: decode(row.id, kept[row.id], Task) if row.id in kept else fold(row.id, row.context_id, logs[row.id])
            for row in rows
            if row.id in kept or logs[row.id]
        }
        if fresh := [(task_id, encode(tasks[task_id])) for task_id in (tasks.keys() & worth_keeping) - kept.keys()]:
            with suppress(RuntimeError):  # only a cache, so no read waits for it or fails with it
                self._threads.submit(self._in_session, True, lambda session: queries.save_snapshots(session, fresh))
        return list(tasks.values())
