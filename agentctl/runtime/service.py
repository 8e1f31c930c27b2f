"""An agent at work in this process, from start to stop: its hooks, its tasks and the store's housekeeping."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from agentctl import faults
from agentctl.authoring.agent import Agent
from agentctl.errors import AuthorError, StoreError
from agentctl.event_loop import call_hook
from agentctl.protocol.stamps import Stamps
from agentctl.runtime.observer import Observer, logger
from agentctl.runtime.owner import Owner
from agentctl.settings import Settings
from agentctl.store import mailbox, queries
from agentctl.store.store import Store

_TIDY_SECONDS = 600


class Service:
    """The caller opens and closes the store."""

    def __init__(self, agent: Agent, store: Store, settings: Settings, stamps: Stamps, observer: Observer) -> None:
        self.owner = Owner(agent, store, settings, stamps, observer)
        self.chores: list[Callable[[], Awaitable[None]]] = [self.owner.sweep, self._tidy]
        self._housekeeper: asyncio.Task[None] | None = None
        self._next_tidy = 0.0

    async def start(self) -> None:
        for hook in self.owner.agent.on_startup:
            try:
                await _call_on_loop(hook)
            except (Exception, SystemExit) as error:
                failure = AuthorError(f"The startup hook {hook.__name__}() failed: {faults.summary(error)}")
                failure.trace = faults.author_traceback(error)
                raise failure from error
        self._housekeeper = asyncio.create_task(self._keep_house())

    async def stop(self, drain_seconds: float = 0, cause: str = "The server stopped") -> None:
        if self._housekeeper:
            self._housekeeper.cancel()
        await self.owner.stop(drain_seconds, cause)
        for hook in reversed(self.owner.agent.on_shutdown):
            try:
                await _call_on_loop(hook)
            except Exception as error:
                logger.error("The shutdown hook %s() failed:\n%s", hook.__name__, faults.author_traceback(error))

    async def _keep_house(self) -> None:
        while True:
            for chore in self.chores:
                with suppress(StoreError):  # clients meet and report it; the next round tries again
                    await chore()
            await asyncio.sleep(self.owner.settings.lease / 3)

    async def _tidy(self) -> None:
        if time.monotonic() < self._next_tidy:
            return
        store, days = self.owner.store, self.owner.settings.retention_days
        await store.write(mailbox.discard_unread)
        if days is not None:
            line = self.owner.stamps.now() - int(days * 86400e6)
            while await store.write(queries.delete_finished_before, store.database.row_lock, line):
                pass
        self._next_tidy = time.monotonic() + min(_TIDY_SECONDS, (days or 1) * 86400 / 2)


async def _call_on_loop(hook: Callable[[], object]) -> None:
    # Even a sync hook: the clients that it makes may bind to the running loop, and nothing is being served yet.
    await call_hook(hook, is_async=True)
