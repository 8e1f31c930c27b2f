"""What the store needs from a database, and the tables that it keeps there. `queries` has the rest of the SQL."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from threading import Event
from typing import Any, Protocol

from agentctl.errors import StoreError

FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE agentctl_format (version INTEGER NOT NULL);
INSERT INTO agentctl_format VALUES ({version});
CREATE TABLE agentctl_tasks (
    id TEXT PRIMARY KEY, context_id TEXT NOT NULL, caller TEXT NOT NULL, created BIGINT NOT NULL,
    resumable INTEGER NOT NULL, text_only INTEGER NOT NULL,
    state TEXT NOT NULL, updated BIGINT NOT NULL, owner TEXT, length BIGINT NOT NULL
){options};
CREATE INDEX agentctl_tasks_by_state ON agentctl_tasks (caller, state, updated, id);
CREATE INDEX agentctl_tasks_by_owner ON agentctl_tasks (owner) WHERE owner IS NOT NULL;
CREATE TABLE agentctl_log (
    task_id TEXT NOT NULL, until BIGINT NOT NULL, entries {blob} NOT NULL, PRIMARY KEY (task_id, until)
);
CREATE TABLE agentctl_snapshots (task_id TEXT PRIMARY KEY, task {blob} NOT NULL);
CREATE TABLE agentctl_counts (
    caller TEXT NOT NULL, state TEXT NOT NULL, shard INTEGER NOT NULL, tasks BIGINT NOT NULL,
    PRIMARY KEY (caller, state, shard)
){options};
CREATE TABLE agentctl_mail (id TEXT PRIMARY KEY, owner TEXT NOT NULL, sent BIGINT NOT NULL, body {blob} NOT NULL);
CREATE INDEX agentctl_mail_by_owner ON agentctl_mail (owner);
CREATE TABLE agentctl_webhooks (
    task_id TEXT NOT NULL, id TEXT NOT NULL, owner TEXT, delivered BIGINT NOT NULL, body {blob} NOT NULL,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX agentctl_webhooks_by_owner ON agentctl_webhooks (owner) WHERE owner IS NOT NULL
"""

# A store that 0.1.0 made lacks these. It can still use a store that has them, so the format is the same.
_ADDITIONS = """
CREATE INDEX agentctl_tasks_by_conversation ON agentctl_tasks (caller, context_id, created);
DROP INDEX IF EXISTS agentctl_tasks_by_context;
CREATE TABLE agentctl_first_messages (digest TEXT PRIMARY KEY, task_id TEXT NOT NULL, created BIGINT NOT NULL){options}
"""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Session(Protocol):
    row_lock: str  # This ending makes a SELECT hold its rows until the transaction ends.
    join_function: str  # This aggregate joins text with a separator.

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...


class Database(ABC):
    """Every method blocks, may be called from any thread, and raises StoreError if it fails."""

    name: str  # It holds no password, so it is safe to show.
    blob_type: str
    table_options = ""
    notifies = False  # Whether `wait_for_change` waits for a `notify`, and not just for a moment.
    outage_seconds: float = 0  # How long a running task's output waits for a database that cannot be reached.

    @abstractmethod
    def session(self, write: bool = False, sync: bool = True) -> AbstractContextManager[Session]:
        """Open a session. A writing one is a transaction, which outlives this process once the block ends.

        With `sync`, it and all transactions before it outlive a power cut too.
        """

    @abstractmethod
    def has_table(self, session: Session, name: str) -> bool: ...

    @abstractmethod
    def register_process(self, process_id: str) -> None:
        """Count this process as alive until `close`, or until it dies."""

    @abstractmethod
    def is_alive(self, process_id: str) -> bool:
        """Return False only if the process is known to be gone."""

    @abstractmethod
    def wait_for_change(self, stop: Event) -> None:
        """Return when another process may have changed something, or soon after `stop`. Early returns are harmless."""

    def notify(self, session: Session) -> None:  # noqa: B027  (a database that is polled needs none)
        """End other processes' `wait_for_change` when this session commits."""

    @abstractmethod
    def close(self) -> None: ...

    def nothing_stored(self) -> StoreError:
        return StoreError(f"No task has been stored yet in {self.name}.", "Run `agentctl dev`, and send it a message.")

    def check_schema(self, session: Session, may_create: bool) -> bool:
        """Return whether the database has every table. Raise if it is too new, or is empty and must stay so."""
        if not self.has_table(session, "agentctl_format"):
            if not may_create:
                raise self.nothing_stored()
            return False
        rows = session.execute("SELECT version FROM agentctl_format").fetchall()
        if rows and rows[0][0] > FORMAT_VERSION:
            cause = f"The store {self.name} has format {rows[0][0]}, and this agentctl reads up to {FORMAT_VERSION}."
            raise StoreError(cause, "Upgrade agentctl, or name another store with --store.")
        return self.has_table(session, "agentctl_first_messages")

    def complete_schema(self, session: Session) -> None:
        """Create the tables that are missing. The caller keeps other processes from doing so at the same time."""
        for table, script in (("agentctl_format", _SCHEMA), ("agentctl_first_messages", _ADDITIONS)):
            if not self.has_table(session, table):
                filled = script.format(version=FORMAT_VERSION, blob=self.blob_type, options=self.table_options)
                for statement in filled.split(";"):
                    session.execute(statement)
