"""Saving what an agent sent: its files and artifacts, or its exact responses as a capture."""

import mimetypes
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import BinaryIO, Self

from msgspec.structs import replace

from agentctl.errors import AgentctlError
from agentctl.protocol.model import Artifact, Part
from agentctl.protocol.wire.jsonrpc import dump
from agentctl.transcript.reply import Reply

_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 200


def save_files(reply: Reply, folder: Path) -> Iterator[Path]:
    """Save every inline file and every artifact with a name. Nothing is overwritten, and no link is followed."""
    for name, content in _files_in(reply):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            yield _create(folder / safe_name(name), content)
        except OSError as error:
            raise AgentctlError(f"Cannot save {safe_name(name)} in {folder}: {error.strerror}.") from None


def safe_name(given: str) -> str:
    """Return a file name that is plain and visible on any system."""
    name = "".join("_" if char in '<>:"|?*' or not char.isprintable() else char for char in given[-1000:])
    name = re.split(r"[/\\]", name)[-1].lstrip("-. ").rstrip(". ") or "file"
    stem, suffix = Path(name).stem, Path(name).suffix[:16]
    stem = stem.encode()[: _MAX_NAME_BYTES - len(suffix.encode())].decode(errors="ignore")
    return f"{'_' * bool(_DEVICES.match(name))}{stem}{suffix}"


def _create(wanted: Path, content: bytes) -> Path:
    for number in count(1):
        path = wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}")
        try:
            with path.open("xb") as file:  # This fails on a symbolic link too, even a dangling one.
                file.write(content)
            break
        except FileExistsError:
            continue
    return path


def _files_in(reply: Reply) -> Iterator[tuple[str, bytes]]:
    for part in [*reply.parts, *(reply.notice.parts if reply.notice else ())]:
        if part.raw is not None:
            yield _name_of(part, None), part.raw
    for artifact in reply.artifacts:
        yield from _files_of(artifact)


def _files_of(artifact: Artifact) -> Iterator[tuple[str, bytes]]:
    files = [(_name_of(part, None), part.raw) for part in with_whole_files(artifact) if part.raw is not None]
    yield from files
    if artifact.name and not files and len(others := other_content(artifact)) == 1:
        yield from others


def with_whole_files(artifact: Artifact, has_chunks: bool = True) -> list[Part]:
    """Return an artifact's parts, with each file under a name and, if it came in chunks, in one piece."""
    runs: list[list[Part]] = []
    for part in artifact.parts:
        first = runs[-1][0] if runs and runs[-1][0].raw is not None else None
        is_same_file = first and part.media_type in (None, first.media_type) and part.filename in (None, first.filename)
        if has_chunks and is_same_file and part.raw is not None:
            runs[-1].append(part)
        else:
            runs.append([part if part.raw is None else replace(part, filename=_name_of(part, artifact.name))])
    return [run[0] if len(run) == 1 else replace(run[0], raw=b"".join(part.raw or b"" for part in run)) for run in runs]


def other_content(artifact: Artifact) -> list[tuple[str, bytes]]:
    """Return an artifact's text and its data, each as one file."""
    name, files = artifact.name or "artifact", []
    if texts := [part for part in artifact.parts if part.kind == "text"]:
        suffix = mimetypes.guess_extension((texts[0].media_type or "").partition(";")[0]) or ".txt"
        files.append((texts[0].filename or _with_suffix(name, suffix), "".join(part.text for part in texts).encode()))
    if data := [part.data for part in artifact.parts if part.kind == "data"]:
        files.append((f"{name}.json" if texts else _with_suffix(name, ".json"), dump(data if data[1:] else data[0])))
    return files


def _name_of(part: Part, artifact_name: str | None) -> str:
    return part.filename or _with_suffix(
        artifact_name or "file", mimetypes.guess_extension(part.media_type or "") or ""
    )


def _with_suffix(name: str, suffix: str) -> str:
    return name if "." in name else name + suffix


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
