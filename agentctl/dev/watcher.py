"""When to look at the files, and which changes call for a reload."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import watchfiles

from agentctl.dev.files import FileChange, FileIndex, Patterns
from agentctl.dev.link import FileUsed
from agentctl.event_loop import in_background

CONFIGURATION = (".env", "pyproject.toml")
_AFTERMATH_SECONDS = 1.0  # A change is noticed a little after it is made.


class ReloadRule:
    """The hard part is telling the author's edits from the agent's own output."""

    def __init__(self, root: Path, watch: Iterable[str]) -> None:
        # The files are in the order of their first read.
        self.read: dict[str, None] = {str(root / name): None for name in CONFIGURATION}
        self._root = root
        self._watched = Patterns(root, watch)
        self._written: dict[str, float] = {}
        self._is_busy = False
        self._busy_from = self._busy_until = 0.0

    def note(self, used: FileUsed) -> None:
        if used.is_write:
            self._written[used.path] = time.monotonic()
        else:
            self.read[used.path] = None

    def set_busy(self, is_busy: bool) -> None:
        """Record whether any of the agent's code is running, as an import or as a task."""
        now = time.monotonic()
        if is_busy and not self._is_busy:
            self._busy_from = now
        if self._is_busy:
            self._busy_until = now
        self._is_busy = is_busy

    def matters(self, change: FileChange) -> bool:
        now, path = time.monotonic(), Path(change.path)
        is_active = self._is_busy or now - self._busy_until < _AFTERMATH_SECONDS
        is_read = change.path in self.read or str(path.parent) in self.read
        if (written := self._written.get(change.path)) is not None:
            may_be_writing = now - written < _AFTERMATH_SECONDS or (is_active and written >= self._busy_from)
            return change.path in self.read and not may_be_writing
        if not (path.is_relative_to(self._root) or path.suffix == ".py" or change.path in self._watched):
            # Outside the project, a file that goes away was a temporary one. One that is being saved comes back.
            return is_read and path.exists()
        if change.has_same_content and self._is_busy:  # An import may write the same generated code each time.
            return False
        if is_read or path.suffix == ".py" or change.path in self._watched:
            return True
        # Python saw no one read it. Changed while the agent ran, it is the output of a subprocess or a C library, or
        # this command's own, redirected. Changed at rest, it may be the input of one.
        if is_active:
            self._written[change.path] = now
        return not is_active


_POLL_SECONDS = 0.2
_STEP_MS = 50  # No request waits for this, because each one has the agent's files checked first.


class FileWatcher:
    def __init__(
        self, files: FileIndex, on_changes: Callable[[list[FileChange]], None], warn: Callable[[str], None]
    ) -> None:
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

    def follow(self, path: str, is_at_import: bool = False) -> None:
        """Watch a path that the agent has read. A folder's listing counts only if it was read by the import."""
        is_new_folder = is_at_import and Path(path).is_dir() and self._files.follow_folder(path)
        if is_new_folder or (self._files.follow(path) and str(Path(path).parent) not in self._files.folders):
            self._interrupt.set()

    async def run(self, poll: bool) -> None:
        try:
            while not poll:
                await self._listen()
        except Exception as error:
            self._warn(f"The system cannot report changes to files ({error}), so they are polled for.")
        while True:
            try:
                self.look_at(await in_background(self._files.suspects))
            except Exception as error:  # Whatever went wrong, the next save must still be seen.
                self._warn(f"Looking for changed files failed: {error!r}.")
                await asyncio.sleep(25 * _POLL_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)

    async def _listen(self) -> None:
        """Listen until the set of folders changes. Each is watched by itself, so .venv and its like cost nothing."""
        interrupt = self._interrupt = threading.Event()
        batches = watchfiles.watch(
            *(folder for folder in self._files.parents() if Path(folder).is_dir()),
            watch_filter=None,
            debounce=4 * _STEP_MS,
            step=_STEP_MS,
            stop_event=interrupt,
            rust_timeout=_STEP_MS,
            yield_on_timeout=True,  # The first batch, even an empty one, tells that the system is listening.
            force_polling=False,
            recursive=False,
            ignore_permission_denied=True,
        )
        try:
            changes = await in_background(lambda: next(batches, None))
            self.look_at(await in_background(self._files.suspects))  # This finds what changed before that.
            while changes is not None:
                paths = {path for _, path in changes}
                if paths & self._files.folders:  # A folder that was replaced needs a new watch.
                    interrupt.set()
                self.look_at(paths)
                changes = await in_background(lambda: next(filter(None, batches), None))
        except FileNotFoundError:  # A folder went away just now.
            await asyncio.sleep(_POLL_SECONDS)
        finally:
            interrupt.set()
