"""Which changes call for a reload. The hard part is telling the author's edits from the agent's own output."""

import time
from collections.abc import Iterable
from pathlib import Path

from agentctl.dev.files import Change, Patterns
from agentctl.dev.link import Used

CONFIGURATION = (".env", "pyproject.toml")
_AFTERMATH_SECONDS = 1.0  # a change is noticed a little after it is made


class Relevance:
    def __init__(self, root: Path, watch: Iterable[str]) -> None:
        self.read: dict[str, None] = {str(root / name): None for name in CONFIGURATION}  # in the order first read
        self._watched = Patterns(root, watch)
        self._written: dict[str, float] = {}
        self._is_busy = False
        self._busy_from = self._busy_until = 0.0

    def note(self, used: Used) -> None:
        if used.is_write:
            self._written[used.path] = time.monotonic()
        else:
            self.read[used.path] = None

    def set_busy(self, is_busy: bool) -> None:
        """Whether any of the agent's code is running, as an import or as a task."""
        now = time.monotonic()
        if is_busy and not self._is_busy:
            self._busy_from = now
        if self._is_busy:
            self._busy_until = now
        self._is_busy = is_busy

    def matters(self, change: Change) -> bool:
        now, path = time.monotonic(), Path(change.path)
        is_active = self._is_busy or now - self._busy_until < _AFTERMATH_SECONDS
        is_read = change.path in self.read or str(path.parent) in self.read
        if (written := self._written.get(change.path)) is not None:
            may_be_writing = now - written < _AFTERMATH_SECONDS or (is_active and written >= self._busy_from)
            return change.path in self.read and not may_be_writing
        if change.has_same_content and self._is_busy:  # such as code that an import generates each time
            return False
        if is_read or path.suffix == ".py" or change.path in self._watched:
            return True
        # Python saw no one read it. Changed while the agent ran, it is the output of a subprocess or a C library, or
        # this command's own, redirected. Changed at rest, it may be the input of one.
        if is_active:
            self._written[change.path] = now
        return not is_active
