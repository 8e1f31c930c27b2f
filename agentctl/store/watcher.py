"""Noticing what other processes do: mail for this one, and growth of the logs that it follows."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from agentctl.errors import StoreError
from agentctl.event_loop import settle
from agentctl.store import mailbox, queries
from agentctl.store.database import Database
from agentctl.store.records import Mail

_REST_PER_FOLLOWER = 20e-6  # seconds; keeps looking to a fraction of the time, however many there are


class Watcher:
    """One thread looks for everyone, and sleeps while there is nothing to look for."""

    def __init__(self, database: Database, owner: str) -> None:
        self.expects_mail: Callable[[], bool] = lambda: False
        self.on_mail: Callable[[Mail], object] = lambda mail: None  # called on the watcher's thread
        self._database = database
        self._owner = owner
        self._followed: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._wanted = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="agentctl-watcher", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()

    async def growth(self, task_id: str, length: int, timeout: float) -> None:
        """Wait until the task's log is longer than `length`, or the time is up."""
        loop = asyncio.get_running_loop()
        grown: asyncio.Future[None] = loop.create_future()
        timer = loop.call_later(timeout, settle, grown)
        self._followed[grown] = task_id, length
        self.wake()
        try:
            # The log may have grown, and been announced, just before this wait began.
            if self._database.announces:
                await loop.run_in_executor(None, self._look_at_logs, {grown: (task_id, length)})
            await grown
        finally:
            timer.cancel()
            del self._followed[grown]

    def end_waits(self) -> None:
        for grown in self._followed:
            settle(grown)

    def close(self) -> None:
        self._closing.set()
        self._wanted.set()
        self._thread.join()

    def _work(self) -> None:
        while not self._closing.is_set():
            self._wanted.clear()
            if not (self._followed or self.expects_mail() or self._closing.is_set()):
                self._wanted.wait()
                continue
            self._database.wait_for_change(self._closing)
            # Those who wait meet a store's failure themselves, and a closed loop has no one waiting.
            with suppress(StoreError, RuntimeError):
                self._look_at_mail()
                self._look_at_logs(self._followed.copy())
            self._closing.wait(len(self._followed) * _REST_PER_FOLLOWER)

    def _look_at_logs(self, followed: dict[asyncio.Future[None], tuple[str, int]]) -> None:
        if followed:
            with self._database.session() as session:
                lengths = queries.lengths(session, list({task_id for task_id, _ in followed.values()}))
            for grown, (task_id, length) in followed.items():
                if lengths.get(task_id) != length:
                    grown.get_loop().call_soon_threadsafe(settle, grown)

    def _look_at_mail(self) -> None:
        with self._database.session() as session:
            if not mailbox.has_any(session, self._owner):
                return
        with self._database.session(write=True) as session:
            letters = mailbox.take(session, self._owner)
        for mail in letters:
            self.on_mail(mail)
