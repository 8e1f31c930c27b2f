"""SQLite: one file for all the processes of one machine, or no file at all.

A process is alive while it holds a lock on a file of its own. The system drops that lock the moment the process dies,
and never while it sits at a breakpoint or the laptop sleeps, so there is no lease to renew or to wait out.

The agent's code can make this process lose SQLite's own locks (see `locks`), so each one that matters is held twice.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agentctl.errors import StoreError
from agentctl.state_folder import STATE_FOLDER, make_state_folder
from agentctl.store import schema
from agentctl.store.database import Database, Session
from agentctl.store.locks import FileLock

_BUSY_SECONDS = 5
_POLL_SECONDS = 0.02
_PAGES_PER_RELEASE = 2048  # Writers wait while these are moved.

# The bytes that SQLite's file format sets aside for locks, as a start and a length.
_DATABASE_IN_USE = 2**30 + 2, 510  # While this is shared, a connection that closes leaves the write-ahead log alone.
_DATABASE_EXCLUSIVE = 2**30, 512
_INDEX_IN_USE = 128, 1  # While this is shared, a connection that opens leaves the log's index alone.
_INDEX_NO_CHECKPOINT = 123, 1  # While this is shared, no checkpoint changes the pages under a reader.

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


class _SqliteSession(sqlite3.Connection):
    row_lock = ""  # A write transaction has the whole database to itself.
    join_function = "group_concat"


def _connect(target: str | Path, timeout: float = _BUSY_SECONDS) -> _SqliteSession:
    return _SqliteSession(target, timeout=timeout, isolation_level=None, check_same_thread=False, cached_statements=256)


class Sqlite(Database):
    blob_type = "BLOB"
    table_options = " WITHOUT ROWID"

    def __init__(self, path: Path | None, may_create: bool) -> None:
        self.name = str(path or "memory")
        self._path = path and path.resolve()  # SQLite puts its other files beside the target of a link.
        self._writer_in_use = threading.Lock()
        self._write_lock: FileLock | None = None
        self._syncs: bool | None = None
        self._idle_readers: list[tuple[_SqliteSession, FileLock]] = []
        self._held = ExitStack()  # These are released before the writer closes, so that it can remove the log.
        with self._explained(), ExitStack() as on_failure:
            if path and path.is_dir():
                raise StoreError(f"The store {path} is a folder.", f"Name a file, such as {path / 'tasks.db'}.")
            if path and not (may_create or path.is_file()):
                raise self.nothing_stored()
            if path and may_create:
                _create_privately(path)
            self._writer = _connect(path or ":memory:")
            on_failure.callback(self.close)
            self._open(may_create)
            on_failure.pop_all()

    def has_table(self, session: Session, name: str) -> bool:
        return bool(session.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())

    def _open(self, may_create: bool) -> None:
        self.format = schema.format_of(self, self._writer)
        if not (self.format or may_create):
            raise self.nothing_stored()
        if self._path:
            self._write_lock = FileLock(f"{self._path}-lock")
        # On macOS a plain fsync leaves data in the drive's cache. Other systems ignore these two.
        self._writer.execute("PRAGMA fullfsync = ON")
        self._writer.execute("PRAGMA checkpoint_fullfsync = ON")
        was_older = False
        if may_create and self.format < schema.FORMAT_VERSION:
            # This lets retention shrink the file. It takes effect as the first table is made, or else with VACUUM.
            with self._writing():
                self._writer.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with self.session(write=True) as session:
                was_older = schema.upgrade(self, session)
            self.format = schema.FORMAT_VERSION
        if self._path:
            with self._writing():
                self._use_write_ahead_log()
            self._hold(FileLock(self._path, *_DATABASE_IN_USE, shared=True))
            self._hold(FileLock(f"{self._path}-shm", *_INDEX_IN_USE, shared=True))
        if was_older:
            schema.move_files_out(self)
            # This needs room for a copy, and can be done without.
            with self._writing(), suppress(sqlite3.OperationalError):
                self._writer.execute("VACUUM")
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _use_write_ahead_log(self) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:  # SQLite does not wait for a lock here, as it does elsewhere.
            try:
                self._writer.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
        self._writer.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
        self.has_table(self._writer, "")  # The first read sets up the log's index.

    def _hold(self, lock: FileLock) -> None:
        self._held.callback(lock.close)
        lock.acquire(_BUSY_SECONDS)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, TimeoutError) as error:
            is_locked = isinstance(error, TimeoutError)
            code = sqlite3.SQLITE_BUSY if is_locked else getattr(error, "sqlite_errorcode", 0) & 0xFF
            problem, fix = _EXPLANATIONS.get(code, ("failed", f"{error}."))
            is_outage = code == sqlite3.SQLITE_BUSY
            raise StoreError(f"The store {self.name} {problem}.", fix, problem, is_outage) from error
        except OSError as error:
            raise StoreError(f"The store {self.name} cannot be used: {error.strerror}.", _NOT_WRITABLE[1]) from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Keep every other writer out, in this process and in others.

        SQLite runs a checkpoint inside a commit, so this also keeps writes apart from checkpoints. Up to version
        3.51.2, a write that meets the start of one can damage the file: that is the WAL-reset bug.
        """
        with self._writer_in_use:
            if self._write_lock:
                self._write_lock.acquire(_BUSY_SECONDS)
            try:
                yield
            finally:
                if self._write_lock:
                    self._write_lock.release()

    @contextmanager
    def session(self, write: bool = False, sync: bool = True) -> Iterator[Session]:
        with self._explained():
            if write or not self._path:
                with self._writing():
                    if sync != self._syncs:
                        self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                        self._syncs = sync
                    self._writer.execute("BEGIN IMMEDIATE")
                    with self._writer:
                        yield self._writer
                return
            reader, lock = self._take_reader(self._path)
            try:
                lock.acquire(_BUSY_SECONDS)
                yield reader
            finally:
                lock.release()
                self._idle_readers.append((reader, lock))

    def _take_reader(self, path: Path) -> tuple[_SqliteSession, FileLock]:
        try:
            return self._idle_readers.pop()
        except IndexError:
            return _connect(path), FileLock(f"{path}-shm", *_INDEX_NO_CHECKPOINT, shared=True)

    def _process_file(self, process_id: str) -> Path:
        return Path(f"{self._path}-owners", process_id)

    def register_process(self, process_id: str) -> None:
        if not self._path:
            return
        file = self._process_file(process_id)
        with self._explained():
            file.parent.mkdir(mode=0o700, exist_ok=True)
            for other in file.parent.iterdir():
                # A young file may belong to a process that is about to lock it.
                with suppress(FileNotFoundError):
                    if time.time() - other.stat().st_mtime > 60 and not self._is_alive(other.name):
                        other.unlink()
            self._held.callback(_remove, file)
            self._hold(FileLock(file, *_DATABASE_EXCLUSIVE))

    def living(self, process_ids: Sequence[str]) -> set[str]:
        return set(filter(self._is_alive, process_ids))

    def _is_alive(self, process_id: str) -> bool:
        file = self._process_file(process_id)
        if not (self._path and file.exists()):
            return False
        # The file reads as an empty database, which SQLite finds locked in the same way on every system.
        with self._explained(), closing(_connect(file, timeout=0)) as probe:
            try:
                probe.execute("PRAGMA schema_version")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return True
        return False

    def release_space(self) -> bool:
        with self._explained(), self._writing():
            [(before,)] = self._writer.execute("PRAGMA freelist_count").fetchall()
            self._writer.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_RELEASE})")
            [(after,)] = self._writer.execute("PRAGMA freelist_count").fetchall()
            if 0 < after < before:
                return True
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return False

    def wait_for_change(self, stop: threading.Event) -> None:
        stop.wait(_POLL_SECONDS if self._path else None)

    def close(self) -> None:
        with self._writer_in_use:
            while self._idle_readers:
                for resource in self._idle_readers.pop():
                    resource.close()
            self._held.close()
            self._writer.close()
            if self._write_lock:
                self._write_lock.close()


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def _create_privately(path: Path) -> None:
    if path.parent.name == STATE_FOLDER:
        make_state_folder(path.parent)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
