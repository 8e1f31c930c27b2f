"""The store, as the event loop uses it."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from agentctl.errors import StoreError
from agentctl.event_loop import settle
from agentctl.protocol.log import Entry, Excerpt
from agentctl.protocol.model import Part, Task
from agentctl.protocol.stamps import random_id
from agentctl.settings import Settings, is_file_store
from agentctl.shell import how_to_install
from agentctl.store import deliveries, logs, queries
from agentctl.store.database import Database, Session
from agentctl.store.journal import Journal, LogWriter
from agentctl.store.queries import Opening
from agentctl.store.records import Mail, TaskRow, encode
from agentctl.store.rows import decode_packed, pack
from agentctl.store.schema import Format1Session
from agentctl.store.watcher import StoreWatcher
from agentctl.transcript.task import task_of

P = ParamSpec("P")
T = TypeVar("T")

_LONG_LOG = 32  # A log with fewer entries gives its Task as fast as a snapshot would.


def _open_database(settings: Settings, may_create: bool) -> Database:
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
        raise StoreError("PostgreSQL needs its driver.", how_to_install("psycopg[binary,pool]")) from None
    return Postgres(location, settings.lease, may_create)


def _method(
    query: Callable[Concatenate[Session, P], T], write: bool = False
) -> Callable[Concatenate["Store", P], Coroutine[Any, Any, T]]:
    """Make an async method of a query, which then gets a session of its own on one of the store's threads."""

    async def method(store: "Store", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await store._off_loop(store.run, lambda session: query(session, *args, **kwargs), write)

    return method


class Store:
    """Opening and closing it block. A `read_only` store is never created or changed, and owns no task."""

    row = _method(queries.row)
    row_of_first_message = _method(queries.row_of_first_message)
    conversation = _method(queries.conversation)
    latest_in_conversation = _method(queries.latest_in_conversation)
    newest_tasks = _method(queries.newest_tasks)
    newest_conversations = _method(queries.newest_conversations)
    page = _method(queries.page)
    task_owners = _method(queries.task_owners)
    tasks_owned_by = _method(queries.tasks_owned_by)
    tasks_parked_before = _method(queries.tasks_parked_before)
    delete_finished_before = _method(queries.delete_finished_before, write=True)
    forget_first_messages = _method(queries.forget_first_messages, write=True)
    free_digest = _method(queries.free_digest, write=True)

    entries = _method(logs.whole_log)
    entries_from = _method(logs.entries_from)
    excerpt = _method(logs.excerpt)
    marked = _method(logs.marked)
    position_of = _method(logs.position_of)

    withdraw_mail = _method(deliveries.withdraw_mail, write=True)
    discard_old_mail = _method(deliveries.discard_old_mail, write=True)
    write_probe = _method(deliveries.write_probe, write=True)

    webhooks = _method(deliveries.webhooks)
    webhook_owners = _method(deliveries.webhook_owners)
    webhooks_owned_by = _method(deliveries.webhooks_owned_by)
    save_webhook = _method(deliveries.save_webhook, write=True)
    advance_webhook = _method(deliveries.advance_webhook, write=True)
    delete_webhook = _method(deliveries.delete_webhook, write=True)

    def __init__(self, settings: Settings, read_only: bool = False) -> None:
        self.database = _open_database(settings, may_create=not read_only)
        self.process_id = random_id()  # The tasks that this process runs name it as their owner.
        if not read_only:
            self.database.register_process(self.process_id)
        self._secret = ""
        self._threads = ThreadPoolExecutor(4, "agentctl-store")
        self.watcher = StoreWatcher(self.database, self.process_id, self._threads)
        self.journal = Journal(self.database, self.process_id)

    def close(self) -> None:
        self.journal.close()
        self.watcher.close()
        self._threads.shutdown(cancel_futures=True)
        self.database.close()

    async def _off_loop(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            result = self._threads.submit(work, *arguments)
        except RuntimeError:
            raise StoreError("The store is closed, because the server is stopping.") from None
        return await asyncio.wrap_future(result)

    def run(self, query: Callable[[Session], T], write: bool = False) -> T:
        """Run a query on this thread, and so block it."""
        with self.database.session(write) as session:
            return query(Format1Session(session) if self.database.format == 1 else session)

    async def secret(self) -> str:
        """Return random text that every process of this store knows, and no client does."""
        self._secret = self._secret or await self._off_loop(self.run, queries.secret)
        return self._secret

    async def dead_among(self, process_ids: Iterable[str]) -> set[str]:
        others = set(process_ids) - {self.process_id}
        return others - await self._off_loop(self.database.living, list(others)) if others else others

    async def release_space(self) -> None:
        while await self._off_loop(self.database.release_space):
            await asyncio.sleep(0.01)  # This lets writers in.

    def writer(self, row: TaskRow, opening: Opening | None = None, owner: str | None = None) -> LogWriter:
        """Return a writer for a task that is still as `row` says. The task becomes this process's, or `owner`'s."""
        return LogWriter(self.journal, row, self.process_id if owner is None else owner, opening)

    async def append(
        self, row: TaskRow, entries: Sequence[Entry], opening: Opening | None = None, owner: str | None = None
    ) -> TaskRow:
        """Commit entries as a `writer` would, and return the new row. Raises TakenOverError if `row` is out of date."""
        committed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        writer = self.writer(row, opening, owner)
        writer.add(entries, partial(settle, committed))
        await committed
        return writer.row

    async def post_mail(self, owner: str, mail: Mail) -> str:
        """Leave mail for the process `owner`, and wake it. Returns the mail's id."""

        def post(session: Session) -> str:
            self.database.notify(session, processes=[owner])
            return deliveries.post_mail(session, owner, mail)

        return await self._off_loop(self.run, post, True)

    async def load_files(self, parts: Iterable[Part]) -> None:
        """Put the content back into each part whose file was left out."""
        if missing := [part for part in parts if part.stored]:
            await self._off_loop(self.run, partial(logs.load_files, parts=missing))

    async def tasks(self, rows: Sequence[TaskRow], turns: int | None = None) -> list[Task]:
        return await self._off_loop(self.read_tasks, rows, turns) if rows else []

    def read_tasks(self, rows: Sequence[TaskRow], turns: int | None = None) -> list[Task]:
        """Load the Task for each row without its large files, skipping deleted ones. This blocks.

        Its history has at least so many of the last turns, or with None, all of them.
        """
        tasks, fresh = self.run(partial(_read_tasks, rows=rows, turns=turns))
        if documents := [(task.id, pack(encode(task))) for task in fresh]:
            with suppress(RuntimeError):  # Snapshots are only a cache, so no read waits for them or fails with them.
                self._threads.submit(self.run, partial(logs.save_snapshots, documents=documents), True)
        return tasks


def _read_tasks(session: Session, rows: Sequence[TaskRow], turns: int | None) -> tuple[list[Task], list[Task]]:
    """Return the Tasks, and those among them that are worth a snapshot."""
    # A long log that has ended is read once. Every later get, list and turn reads its snapshot.
    saved = logs.snapshots(session, [row.id for row in rows if row.owner is None and row.length >= _LONG_LOG])
    short = logs.short_logs(session, [row for row in rows if row.length < _LONG_LOG])
    tasks, fresh = [], []
    for row in rows:
        if row.id in saved:
            tasks.append(decode_packed(row.id, saved[row.id], Task))
            continue
        is_long = row.length >= _LONG_LOG
        log = logs.excerpt(session, row, turns) if is_long else Excerpt(short[row.id])
        if log.entries:
            tasks.append(task_of(row.id, row.context_id, log))
            if is_long and row.owner is None and not log.start:
                fresh.append(tasks[-1])
    return tasks, fresh
