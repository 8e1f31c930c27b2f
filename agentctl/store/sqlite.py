"""SQLite: one file for all the processes of one machine, or no file at all.

An owner is alive while it holds a lock on a file of its own. The system drops that lock the moment the process dies,
and never while it sits at a breakpoint or the laptop sleeps, so there is no lease to renew or to outwait.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from agentctl.errors import StoreError
from agentctl.project import STATE_FOLDER
from agentctl.store.database import Database, Session, create_schema

_BUSY_SECONDS = 5
_POLL_SECONDS = 0.02
_DAMAGED = "is damaged, or is not a task store", "Restore it from a backup, or move it away to start afresh."
_NOT_WRITABLE = "cannot be written", "Check its permissions, or name another with --store."
_EXPLANATIONS = {
    sqlite3.SQLITE_FULL: ("cannot grow: the disk is full", "Free some space."),
    sqlite3.SQLITE_IOERR: ("met a disk error", "Check that its disk has room and works."),
    sqlite3.SQLITE_BUSY: ("is locked by another program", "Close whatever holds it."),
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_READONLY: _NOT_WRITABLE,
    sqlite3.SQLITE_CANTOPEN: _NOT_WRITABLE,
}


def _connect(target: str | Path, timeout: float = _BUSY_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(
        target, timeout=timeout, isolation_level=None, check_same_thread=False, cached_statements=256
    )


class Sqlite(Database):
    def __init__(self, path: Path | None, may_create: bool) -> None:
        self.name = str(path or "memory")
        self._path = path
        self._writing = threading.Lock()
        self._syncs: bool | None = None
        self._readers: list[sqlite3.Connection] = []
        self._presence: tuple[sqlite3.Connection, Path] | None = None
        with self._explained():
            if path and path.is_dir():
                raise StoreError(f"The store {path} is a folder.", f"Name a file, such as {path / 'tasks.db'}.")
            if path and not (may_create or path.is_file()):
                raise self.nothing_stored()
            if path and may_create:
                _create_privately(path)
            self._writer = _connect(path or ":memory:")
            try:
                self._prepare(may_create)
            except BaseException:
                self._writer.close()
                raise

    def _prepare(self, may_create: bool) -> None:
        def has_schema() -> bool:
            return bool(self._writer.execute("SELECT 1 FROM sqlite_master WHERE name = 'agentctl_format'").fetchall())

        if not has_schema():
            if not may_create:
                raise self.nothing_stored()
            with self.session(write=True) as session:
                if not has_schema():  # another process may have got there first
                    create_schema(session, blob="BLOB", clustered=" WITHOUT ROWID")
        self.check_format(self._writer)
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:  # SQLite does not wait for a lock here, as it does elsewhere
            try:
                self._writer.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        self._writer.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            problem, fix = _EXPLANATIONS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, ("failed", f"{error}."))
            raise StoreError(f"The store {self.name} {problem}.", fix, problem) from error
        except OSError as error:
            raise StoreError(f"The store {self.name} cannot be used: {error.strerror}.", _NOT_WRITABLE[1]) from error

    @contextmanager
    def session(self, write: bool = False, sync: bool = True) -> Iterator[Session]:
        with self._explained(), self._writing if write or not self._path else nullcontext():
            if write:
                if sync != self._syncs:
                    self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                    self._syncs = sync
                self._writer.execute("BEGIN IMMEDIATE")
                with self._writer:
                    yield self._writer
            elif not self._path:
                yield self._writer
            else:
                try:
                    reader = self._readers.pop()
                except IndexError:
                    reader = _connect(self._path)
                try:
                    yield reader
                finally:
                    self._readers.append(reader)

    def _lock_file(self, owner: str) -> Path:
        return Path(f"{self._path}-owners", owner)

    def enlist(self, owner: str) -> None:
        if not self._path:
            return
        file = self._lock_file(owner)
        with self._explained():
            file.parent.mkdir(mode=0o700, exist_ok=True)
            for other in file.parent.iterdir():
                # A young file may belong to a process that is about to lock it.
                with suppress(FileNotFoundError):
                    if time.time() - other.stat().st_mtime > 60 and not self.is_alive(other.name):
                        other.unlink()
            # SQLite's own lock, because it works alike on every system.
            lock = _connect(file)
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        self._presence = lock, file

    def is_alive(self, owner: str) -> bool:
        file = self._lock_file(owner)
        if not (self._path and file.exists()):
            return False
        with self._explained(), closing(_connect(file, timeout=0)) as probe:
            try:
                probe.execute("PRAGMA schema_version")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return True
        return False

    def wait_for_change(self, stop: threading.Event) -> None:
        stop.wait(_POLL_SECONDS if self._path else None)

    def close(self) -> None:
        with self._writing:
            while self._readers:
                self._readers.pop().close()
            self._writer.close()
        if self._presence:
            lock, file = self._presence
            lock.close()
            with suppress(OSError):
                file.unlink()


def _create_privately(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = path.parent / ".gitignore"
    if path.parent.name == STATE_FOLDER and not ignore.exists():
        ignore.write_text("*\n")
    # Only ever a new file: closing one that SQLite has open would drop this process's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
