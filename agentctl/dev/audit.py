"""Telling the supervisor which of the project's files the agent reads, and which it writes, through an audit hook."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentctl.dev.link import Used
from agentctl.faults import is_library_file

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_REPEAT_SECONDS = 0.25
_WRITTEN_ARGUMENTS = {"os.rename": 2, "os.remove": 1, "os.truncate": 1, "os.utime": 1, "sqlite3.connect": 1}


class Auditor:
    def __init__(self, root: Path, report: Callable[[Used], None]) -> None:
        self.on_variable: Callable[[str, str | None], None] | None = None
        self._root = os.path.join(root, "")  # noqa: PTH118  (the hook runs inside every open(), so it avoids pathlib)
        self._report = report
        self._reported: dict[Used, float] = {}
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._note(arguments[0], is_write=bool(arguments[2] & _WRITES))
        elif event in _WRITTEN_ARGUMENTS:
            for path in arguments[: _WRITTEN_ARGUMENTS[event]]:
                self._note(path, is_write=True)
        elif event in ("os.listdir", "os.scandir"):
            if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
                self._note(arguments[0] or ".", is_write=False)
        elif event in ("os.putenv", "os.unsetenv") and self.on_variable:
            self.on_variable(os.fsdecode(arguments[0]), os.fsdecode(arguments[1]) if arguments[1:] else None)

    def _note(self, given: object, is_write: bool) -> None:
        if not isinstance(given, str | bytes | os.PathLike):
            return
        try:
            path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100
        except OSError:  # the working folder is gone, and the agent's own call will say so
            return
        is_ours = f"{path}{os.sep}".startswith(self._root) or path.endswith(".py")
        if not is_ours or "__pycache__" in path:
            return
        used, now = Used(path, is_write), time.monotonic()
        last = self._reported.get(used)
        if last is None or (is_write and now - last > _REPEAT_SECONDS):
            self._reported[used] = now
            if not is_library_file(path):
                self._report(used)
