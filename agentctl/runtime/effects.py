"""`RunContext.once`: a side effect that happens at most once in a task, however often its code runs."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from copy import deepcopy
from typing import Any

from agentctl.authoring.wrappers import TaskFailed
from agentctl.errors import AuthorError
from agentctl.event_loop import call_hook
from agentctl.protocol.log import Effect, Entry
from agentctl.protocol.values import NotJsonError, capture, capture_text
from agentctl.runtime.replay import diverged


class Effects:
    def __init__(
        self, recorded: Iterable[Entry], commit: Callable[[Effect], Awaitable[None]], is_replaying: Callable[[], bool]
    ) -> None:
        self._latest = {entry.key: entry for entry in recorded if isinstance(entry, Effect)}
        self._commit = commit
        self._is_replaying = is_replaying
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()

    def once(self, key: str, function: Callable[[], Any]) -> Any:
        if not isinstance(key, str) or not callable(function):
            raise AuthorError("once() takes a str and a function.", 'Write once("charge", lambda: charge(card)).')
        capture_text(key, "key")
        if threading.get_ident() == self._loop_thread:
            return self._once_async(key, function)
        if known := self._from_thread(self._begin(key)):
            return deepcopy(known.value)
        try:
            result = function()
        except Exception as error:
            self._from_thread(self._record(Effect(key, "raised", type(error).__name__)))
            raise
        return self._from_thread(self._finish(key, result))

    def _from_thread(self, step: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(step, self._loop).result()

    async def _once_async(self, key: str, function: Callable[[], Any]) -> Any:
        if known := await self._begin(key):
            return deepcopy(known.value)
        try:
            result = await call_hook(function)
        except Exception as error:
            await self._record(Effect(key, "raised", type(error).__name__))
            raise
        return await self._finish(key, result)

    async def _begin(self, key: str) -> Effect | None:
        """The recorded result, or None once it is safe to make the call."""
        known = self._latest.get(key)
        if known is None:
            if self._is_replaying():
                raise diverged(f"reached a step, {key!r}, that it had not taken")
            await self._record(Effect(key, "started"))
        elif known.stage != "returned":
            outcome = f"raised {known.value}" if known.stage == "raised" else "did not finish"
            raise TaskFailed(f"The step {key!r} was started earlier and {outcome}, so it is not run again.")
        return known

    async def _finish(self, key: str, result: object) -> Any:
        try:
            value = capture(result, "result")
        except NotJsonError as error:
            raise AuthorError(f"once({key!r}) cannot store what it got: {error}.", "Return JSON data.") from None
        await self._record(Effect(key, "returned", value))
        return deepcopy(value)  # the first run sees just what a replay will

    async def _record(self, effect: Effect) -> None:
        self._latest[effect.key] = effect
        await self._commit(effect)
