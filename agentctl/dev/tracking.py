"""What a worker learns of the agent's code: the files that it uses, and the libraries to import ahead."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from agentctl.dev.link import FileUsed, Imports
from agentctl.faults import is_library_file

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_SYSTEM_FOLDERS = "/dev/", "/proc/", "/sys/"
_REPEAT_SECONDS = 0.25
_WRITTEN_ARGUMENTS = {"os.rename": 2, "os.remove": 1, "os.truncate": 1, "os.utime": 1, "sqlite3.connect": 1}


class FileAuditor:
    """Tells the supervisor which files the agent reads and writes, through an audit hook."""

    def __init__(self, report: Callable[[FileUsed], None]) -> None:
        self.on_variable: Callable[[str, str | None], None] | None = None
        self._report = report
        self._reported: dict[FileUsed, float] = {}
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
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
        except OSError:  # The working folder is gone, and the agent's own call will say so.
            return
        if "__pycache__" in path or path.startswith(_SYSTEM_FOLDERS):
            return
        used, now = FileUsed(path, is_write), time.monotonic()
        last = self._reported.get(used)
        if last is None or (is_write and now - last > _REPEAT_SECONDS):
            self._reported[used] = now
            if not is_library_file(f"{path}{os.sep}"):
                self._report(used)


class Preloader:
    """Imports a project's libraries ahead of a save, and notices when a fresh start would give something else."""

    def __init__(self) -> None:
        self._own_modules = set(sys.modules)
        self._own_path = set(sys.path)
        self._preloaded: set[str] = set()
        self._assumed: dict[str, str | None] = {}
        self._set_by_project: dict[str, str | None] = {}
        self._libraries: dict[str, bool] = {}
        self._loaded_project_code = False

    def preload(self, imports: Imports) -> None:
        # Libraries read variables as they are imported, so they get those that the project set the last time.
        self._assumed = dict(imports.variables)
        before = {name: os.environ.get(name) for name in self._assumed}
        _set_variables(imports.variables)
        for name in imports.modules:
            with suppress(Exception, SystemExit):  # The real import will report it.
                import_module(name)
        _set_variables(before.items())
        self._preloaded = set(sys.modules) - self._own_modules
        self._loaded_project_code = any(file and not is_library_file(file) for file in map(_file_of, self._preloaded))

    def note_variable(self, name: str, value: str | None) -> None:
        """Record a variable that is set during the load."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if not is_library_file(frame.f_code.co_filename):
            self._set_by_project[name] = value

    def is_stale(self) -> bool:
        """Return whether a fresh process would have imported something differently. Call it after the load."""
        if not self._preloaded:
            return False
        if self._loaded_project_code or self._set_by_project != self._assumed:
            return True
        for folder in map(Path, set(sys.path) - self._own_path):
            with suppress(OSError):
                for entry in folder.iterdir():
                    shadows = entry.name.removesuffix(".py") in self._preloaded
                    if shadows and (entry.suffix == ".py" or (entry / "__init__.py").is_file()):
                        return True
        return False

    def imports(self) -> Imports:
        """Return what the next spare worker should import in advance."""
        for name in list(sys.modules):
            if name not in self._own_modules and name not in self._libraries:
                file = _file_of(name)
                self._libraries[name] = bool(file and is_library_file(file)) and not name.endswith("__main__")
        modules = tuple(name for name, is_library in self._libraries.items() if is_library)
        return Imports(modules, tuple(self._set_by_project.items()))


def _file_of(name: str) -> str | None:
    """Return a module's file, or None for agentctl's own and for those that came from no file under this name."""
    try:
        # Not getattr: a lazy module would load itself.
        spec = object.__getattribute__(sys.modules[name], "__spec__")
    except (AttributeError, KeyError):
        return None
    is_plain = spec and spec.name == name and spec.has_location and name.partition(".")[0] != "agentctl"
    return str(spec.origin) if is_plain else None


def _set_variables(variables: Iterable[tuple[str, str | None]]) -> None:
    for name, value in variables:
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
