"""Importing a project's libraries ahead of a save, and noticing when that would not give the same as a fresh start."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from agentctl.dev.link import Imports
from agentctl.faults import is_library_file


class Preloader:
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
            with suppress(Exception, SystemExit):  # the real import will report it
                import_module(name)
        _set_variables(before.items())
        self._preloaded = set(sys.modules) - self._own_modules
        self._loaded_project_code = any(file and not is_library_file(file) for file in map(_file_of, self._preloaded))

    def note_variable(self, name: str, value: str | None) -> None:
        """Called as a variable is set during the load."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if not is_library_file(frame.f_code.co_filename):
            self._set_by_project[name] = value

    def is_stale(self) -> bool:
        """After the load: whether a fresh process would have imported something differently."""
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
        """For the next spare."""
        for name in list(sys.modules):
            if name not in self._own_modules and name not in self._libraries:
                file = _file_of(name)
                self._libraries[name] = bool(file and is_library_file(file)) and not name.endswith("__main__")
        modules = tuple(name for name, is_library in self._libraries.items() if is_library)
        return Imports(modules, tuple(self._set_by_project.items()))


def _file_of(name: str) -> str | None:
    """None for agentctl's own modules, and for those that were not imported from a file under this name."""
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
