"""What the store needs from a database. The SQL itself is shared, in `queries`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from threading import Event
from typing import Any, Protocol

from agentctl.errors import StoreError

FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE agentctl_format (version INTEGER NOT NULL);
CREATE TABLE agentctl_tasks (
    id TEXT PRIMARY KEY, context_id TEXT NOT NULL, caller TEXT NOT NULL, created BIGINT NOT NULL,
    resumable INTEGER NOT NULL, text_only INTEGER NOT NULL,
    state TEXT NOT NULL, updated BIGINT NOT NULL, owner TEXT, length BIGINT NOT NULL
){clustered};
CREATE INDEX agentctl_tasks_by_context ON agentctl_tasks (caller, context_id);
CREATE INDEX agentctl_tasks_by_state ON agentctl_tasks (caller, state, updated, id);
CREATE INDEX agentctl_tasks_by_owner ON agentctl_tasks (owner) WHERE owner IS NOT NULL;
CREATE TABLE agentctl_log (
    task_id TEXT NOT NULL, until BIGINT NOT NULL, entries {blob} NOT NULL, PRIMARY KEY (task_id, until)
);
CREATE TABLE agentctl_snapshots (task_id TEXT PRIMARY KEY, task {blob} NOT NULL);
CREATE TABLE agentctl_counts (
    caller TEXT NOT NULL, state TEXT NOT NULL, shard INTEGER NOT NULL, tasks BIGINT NOT NULL,
    PRIMARY KEY (caller, state, shard)
){clustered};
CREATE TABLE agentctl_mail (id TEXT PRIMARY KEY, owner TEXT NOT NULL, sent BIGINT NOT NULL, body {blob} NOT NULL);
CREATE INDEX agentctl_mail_by_owner ON agentctl_mail (owner);
CREATE TABLE agentctl_webhooks (
    task_id TEXT NOT NULL, id TEXT NOT NULL, owner TEXT, delivered BIGINT NOT NULL, body {blob} NOT NULL,
    PRIMARY KEY (task_id, id)
);
CREATE INDEX agentctl_webhooks_by_owner ON agentctl_webhooks (owner) WHERE owner IS NOT NULL
"""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Session(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...


class Database(ABC):
    """Every method blocks, and may be called from any thread. Failures are StoreErrors."""

    name: str  # safe to show: no password
    row_lock = ""  # what makes a SELECT hold its rows until the transaction ends
    announces = False  # whether `wait_for_change` waits for an `announce`, or just for a moment

    @abstractmethod
    def session(self, write: bool = False, sync: bool = True) -> AbstractContextManager[Session]:
        """A writing session is one transaction, and outlives this process once the block ends.

        With `sync`, it and all before it outlive a power cut too.
        """

    @abstractmethod
    def enlist(self, owner: str) -> None:
        """Count `owner` as alive from now until `close`, or until this process dies."""

    @abstractmethod
    def is_alive(self, owner: str) -> bool: ...

    @abstractmethod
    def wait_for_change(self, stop: Event) -> None:
        """Return when another process may have changed something, or soon after `stop`. Early returns are harmless."""

    def announce(self, session: Session) -> None:  # noqa: B027  (a database that is polled needs none)
        """End other processes' `wait_for_change` when this session commits."""

    @abstractmethod
    def close(self) -> None: ...

    def nothing_stored(self) -> StoreError:
        return StoreError(f"No task has been stored yet in {self.name}.", "Run `agentctl dev`, and send it a message.")

    def check_format(self, session: Session) -> None:
        rows = session.execute("SELECT version FROM agentctl_format").fetchall()
        if rows and rows[0][0] > FORMAT_VERSION:
            cause = f"The store {self.name} has format {rows[0][0]}, and this agentctl reads up to {FORMAT_VERSION}."
            raise StoreError(cause, "Upgrade agentctl, or name another store with --store.")


def create_schema(session: Session, blob: str, clustered: str = "") -> None:
    for statement in _SCHEMA.format(blob=blob, clustered=clustered).split(";"):
        session.execute(statement)
    session.execute("INSERT INTO agentctl_format VALUES (?)", [FORMAT_VERSION])
