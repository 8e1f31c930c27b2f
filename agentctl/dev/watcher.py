"""When to look at the files: when the system says so, or on a timer where it cannot."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from watchfiles._rust_notify import RustNotify, WatchfilesRustInternalError

from agentctl.dev.files import Change, Files
from agentctl.event_loop import in_background

_POLL_SECONDS = 0.2
_STEP_MS = 50  # a request never waits for this: it has the files that the agent uses checked there and then


class Watcher:
    def __init__(self, files: Files, on_changes: Callable[[list[Change]], None], warn: Callable[[str], None]) -> None:
        self._files = files
        self._on_changes = on_changes
        self._warn = warn
        self._interrupt = threading.Event()

    def look_at(self, paths: Iterable[str]) -> None:
        folders = len(self._files.folders)
        if changes := self._files.look_at(paths):
            self._on_changes(changes)
        if len(self._files.folders) != folders:
            self._interrupt.set()

    def follow(self, path: str) -> None:
        if self._files.follow(path) and str(Path(path).parent) not in self._files.folders:
            self._interrupt.set()

    async def run(self, poll: bool) -> None:
        try:
            while not poll:
                await self._listen()
        except (OSError, WatchfilesRustInternalError) as error:
            self._warn(f"The system cannot report changes to files ({error}), so they are polled for.")
        while True:
            self.look_at(await in_background(self._files.suspects))
            await asyncio.sleep(_POLL_SECONDS)

    async def _listen(self) -> None:
        """Until the set of folders changes. Each is watched by itself, so that .venv and its like cost nothing."""
        interrupt = self._interrupt = threading.Event()
        folders = [folder for folder in self._files.parents() if Path(folder).is_dir()]
        try:
            # Not watchfiles.watch(), which does not say when it has begun to listen.
            notifier = RustNotify(
                folders,
                debug=False,
                force_polling=False,
                poll_delay_ms=0,
                recursive=False,
                ignore_permission_denied=True,
            )
        except FileNotFoundError:  # one went away just now
            await asyncio.sleep(_POLL_SECONDS)
            return
        try:
            self.look_at(await in_background(self._files.suspects))  # what happened while no one was listening
            while not interrupt.is_set():
                events = await in_background(lambda: notifier.watch(4 * _STEP_MS, _STEP_MS, 0, interrupt))
                if isinstance(events, set):
                    paths = {path for _, path in events}
                    if paths & self._files.folders:  # a folder that was replaced needs a new watch
                        interrupt.set()
                    self.look_at(paths)
        finally:
            interrupt.set()
