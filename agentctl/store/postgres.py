"""PostgreSQL: one store for many machines. An owner is alive while a thread of its own renews its lease."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agentctl.errors import StoreError
from agentctl.store.database import Cursor, Database, Session, create_schema

_CHANNEL = "agentctl"
_SCHEMA_LOCK = 0x6167656E7463746C  # "agentctl"
_RENEW = """INSERT INTO agentctl_owners VALUES (?, clock_timestamp(), make_interval(secs => ?))
ON CONFLICT (id) DO UPDATE SET renewed = excluded.renewed"""
# No one could renew while the database was down, so its start counts as a renewal.
_LEASE_END = "greatest(renewed, pg_postmaster_start_time()) + lease"


class _Session:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        # PostgreSQL's text cannot hold NUL. No stored key has one, so a look-up with one must simply miss.
        cleaned = [value.replace("\0", "\ufffd") if type(value) is str else value for value in parameters]
        return self._connection.execute(sql.replace("?", "%s").encode(), cleaned, binary=True)


class Postgres(Database):
    row_lock = " ORDER BY id FOR UPDATE"
    announces = True

    def __init__(self, url: str, lease: float, may_create: bool) -> None:
        try:
            details = conninfo_to_dict(url)
        except psycopg.Error:  # its message would repeat the password
            fix = "Write it as postgresql://user:password@host/database, with special characters percent-encoded."
            raise StoreError("The store's URL is not valid.", fix) from None
        if "@" in str(details.get("host", "")) + str(details.get("dbname", "")):
            raise StoreError("The store's URL is not valid.", "Percent-encode any @ or / in its password.")
        self.name = f"postgresql://{details.get('host', '')}:{details.get('port', 5432)}/{details.get('dbname', '')}"
        self._options: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5}
        self._options |= details
        self._lease = lease
        self._idle: list[psycopg.Connection[Any]] = []
        self._listener: psycopg.Connection[Any] | None = None
        self._owner: str | None = None
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._keep_lease, name="agentctl-lease", daemon=True)
        with self.session(write=True) as session:
            session.execute("SELECT pg_advisory_xact_lock(?)", [_SCHEMA_LOCK])
            listed = "SELECT 1 FROM pg_tables WHERE tablename = 'agentctl_format' AND schemaname = current_schema()"
            if not session.execute(listed).fetchall():
                if not may_create:
                    raise self.nothing_stored()
                create_schema(session, blob="BYTEA")
                columns = "id TEXT PRIMARY KEY, renewed TIMESTAMPTZ NOT NULL, lease INTERVAL NOT NULL"
                session.execute(f"CREATE TABLE agentctl_owners ({columns})")
            self.check_format(session)

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._options)
        # A process that freezes in mid-transaction must not hold its rows past its lease.
        connection.execute(f"SET idle_in_transaction_session_timeout = {int(self._lease * 1000)}".encode())
        return connection

    def _borrow(self) -> psycopg.Connection[Any]:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._connect()
            try:
                # Reads without waiting. A server that has gone left a farewell, and then the end of the stream.
                connection.pgconn.consume_input()
                connection.pgconn.consume_input()
                return connection
            except psycopg.Error:
                connection.close()

    @contextmanager
    def session(self, write: bool = False, sync: bool = True) -> Iterator[Session]:
        connection = None
        try:
            connection = self._borrow()
            if write:
                with connection.transaction():
                    yield _Session(connection)
            else:
                yield _Session(connection)
        except psycopg.Error as error:
            reason = re.sub(r"\s+", " ", str(error).partition("\n")[0]).rstrip(".")
            raise StoreError(f"The store {self.name} failed: {reason}.") from None
        finally:
            if connection and (connection.closed or self._closed.is_set()):
                connection.close()
            elif connection:
                self._idle.append(connection)

    def enlist(self, owner: str) -> None:
        self._owner = owner
        with self.session() as session:
            session.execute(f"DELETE FROM agentctl_owners WHERE {_LEASE_END} < now() - interval '1 hour'")
            session.execute(_RENEW, [owner, self._lease])
        self._renewer.start()

    def _keep_lease(self) -> None:
        while not self._closed.wait(self._lease / 5):
            with suppress(StoreError), self.session() as session:
                session.execute(_RENEW, [self._owner, self._lease])

    def is_alive(self, owner: str) -> bool:
        with self.session() as session:
            query = f"SELECT 1 FROM agentctl_owners WHERE id = ? AND {_LEASE_END} > clock_timestamp()"
            return bool(session.execute(query, [owner]).fetchall())

    def announce(self, session: Session) -> None:
        session.execute("SELECT pg_notify(?, ?)", [_CHANNEL, self._owner or ""])

    def wait_for_change(self, stop: threading.Event) -> None:
        try:
            if self._listener is None:
                self._listener = self._connect()
                self._listener.execute(f"LISTEN {_CHANNEL}")
                return  # anything may have happened while no one listened
            time.sleep(0.005)  # lets a burst of notices share one look
            deadline = time.monotonic() + 0.5
            while (left := deadline - time.monotonic()) > 0:
                if any(
                    note.payload != self._owner for note in list(self._listener.notifies(timeout=left, stop_after=1))
                ):
                    return
                time.sleep(0.005)
        except psycopg.Error:
            self._close_listener()
            stop.wait(0.2)

    def _close_listener(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener = None

    def close(self) -> None:
        self._closed.set()
        if self._owner:
            self._renewer.join()
            with suppress(StoreError), self.session() as session:
                session.execute("DELETE FROM agentctl_owners WHERE id = ?", [self._owner])
        self._close_listener()
        while self._idle:
            self._idle.pop().close()
