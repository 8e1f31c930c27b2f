"""Saving responses as a capture."""

from pathlib import Path
from typing import BinaryIO, Self

from agentctl.errors import AgentctlError


class CaptureFile:
    """Holds the exact bytes of each response. With no path, nothing is kept.

    An earlier file of that name stays until there is something to put in it.
    """

    def __init__(self, path: Path | None) -> None:
        if path and (path.is_dir() or not path.parent.is_dir()):
            problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise AgentctlError(f"Cannot write {path}: {problem}.")
        self._path = path
        self._file: BinaryIO | None = None
        self._ending = b"\n\n"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._file:
            self._file.close()

    def write(self, data: bytes) -> None:
        if not self._path:
            return
        try:
            self._file = self._file or self._path.open("wb", buffering=0)
            self._file.write(data)
        except OSError as error:
            raise AgentctlError(f"Cannot write {self._path}: {error.strerror}.") from None
        self._ending = (self._ending + data[-4:])[-4:]

    def next_response(self) -> None:
        if not self._ending.endswith((b"\n\n", b"\r\n\r\n")):
            self.write(b"\n\n")
