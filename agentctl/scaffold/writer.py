"""Putting files on disk: all of them or none, and never over another."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from agentctl.errors import AgentctlError
from agentctl.scaffold.templates import File


def write_all(folder: Path, files: Mapping[str, File]) -> None:
    with ExitStack() as undo:
        for name, file in files.items():
            path = folder / name
            if not path.parent.resolve().is_relative_to(folder.resolve()):
                raise AgentctlError(f"{path.parent} is a link that leads out of the project.", "Nothing was written.")
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(_remove_if_empty, parent)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
            with os.fdopen(os.open(path, flags, 0o777 if file.is_executable else 0o666), "wb") as output:
                undo.callback(path.unlink)
                output.write(file.content)
        undo.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
