"""The project's files as they were last seen. Whatever says to look, this decides what has changed."""

import fnmatch
import glob
import os
import re
import stat
import time
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from agentctl.project import relative_path

MAX_FILES = 50_000
MAX_FOLDERS = 4_000

_NOISE = re.compile(
    r"\.(?!env).*|__pycache__|node_modules|site-packages|.*(\.egg-info|\.pyc|\.log|-wal|-shm|-journal)"
    r"|.*~|#.*#|4913|.*\.tmp|.*___jb_.*"  # Editors leave such files while they save.
)
_RECENT_NS = 3 * 10**9  # Some file systems tell times only to the nearest two seconds.
_MAX_HASHED = 2**20


class Signature(NamedTuple):
    facts: tuple[int, int, int, int]
    content: int | None  # This is a checksum, for a file whose times were too recent to prove that it is unchanged.
    is_final: bool = False  # The times are old enough by now that any change would show in them.


class FileChange(NamedTuple):
    path: str
    is_blank: bool  # The file is missing or empty, as it is for a moment while an editor saves it.
    has_same_content: bool


class Patterns:
    """Holds each path that a pattern names, and all below it. A pattern is a name, or a path from `root`."""

    def __init__(self, root: Path, patterns: Iterable[str]) -> None:
        base, given = Path(glob.escape(str(root))), list(map(Path, patterns))
        anywhere = [base / "*" / pattern for pattern in given if str(pattern) == pattern.name != ".."]
        places = [os.path.normpath(place) for place in (*(base / pattern for pattern in given), *anywhere)]
        forms = [*places, *(f"{place}{os.sep}*" for place in places)]
        self._expression = re.compile("|".join(map(fnmatch.translate, forms)) or "(?!)")

    def __contains__(self, path: str) -> bool:
        return self._expression.match(path) is not None


class FileIndex:
    def __init__(
        self, root: Path, watch: Iterable[str], ignore: Iterable[str], package_folders: Iterable[Path]
    ) -> None:
        self.root = root
        self.folders: set[str] = set()  # All the files in these folders are followed.
        self.package_folders = {str(folder) for folder in package_folders if folder.is_dir()}
        self.is_truncated = False
        self._ignored = Patterns(root, ignore)
        self._seen: dict[str, Signature | None] = {}
        for folder in self.package_folders:
            self.follow(folder)
        for start in (root, *(_fixed_part(root, pattern) for pattern in watch)):
            for path in self.discover(str(start)) if start.is_dir() else [str(start)]:
                self.follow(path)

    def parents(self) -> set[str]:
        """Return the folders in which a change may matter."""
        others = {os.path.dirname(path) for path in self._seen if path not in self.package_folders}  # noqa: PTH120
        return self.folders | self.package_folders | others

    def _is_noise(self, path: str) -> bool:
        return _NOISE.fullmatch(path.rpartition(os.sep)[2]) is not None or path in self._ignored

    def follow(self, path: str) -> bool:
        """Follow a file from its present state. Returns False if it is followed already, or ignored."""
        if path in self._seen or path in self._ignored:
            return False
        self._seen[path] = self._signature(path)
        return True

    def follow_folder(self, folder: str) -> bool:
        """Follow the files right in a folder outside the project. Returns False if there is nothing new to follow."""
        if folder in self.folders or folder in self._ignored or len(self.folders) >= MAX_FOLDERS:
            return False
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                self.follow(entry.path)
            self.folders.add(folder)
        return folder in self.folders

    def among(self, paths: Iterable[str]) -> Iterator[str]:
        """Give what may have changed of some files and folders: each file, and each new entry of a folder."""
        for path in paths:
            if path not in self.folders:
                yield path
                continue
            try:
                yield from [e.path for e in os.scandir(path) if e.path not in self._seen and e.path not in self.folders]
            except OSError:
                yield path

    def discover(self, start: str) -> Iterator[str]:
        """Return the files in and below a folder that is new, nearest first."""
        queue = deque([start])
        while queue:
            folder = queue.popleft()
            if len(self.folders) >= MAX_FOLDERS or len(self._seen) >= MAX_FILES:
                self.is_truncated = True
                return
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(listing)
                if folder == str(self.root) or not any(e.name in ("pyvenv.cfg", "conda-meta") for e in entries):
                    self.folders.add(folder)
                    for entry in entries:
                        if entry.is_dir(follow_symlinks=False):
                            if entry.path not in self.folders and not self._is_noise(entry.path):
                                queue.append(entry.path)
                        elif entry.path in self._seen or not self._is_noise(entry.path):
                            yield entry.path

    def suspects(self) -> list[str]:
        """Scan for everything that may have changed. This alters nothing, so it can run on a thread."""
        found = [path for path, seen in self._seen.copy().items() if _differ(seen, self._signature(path, seen))]
        return [*found, *self.among(self.folders.copy())]

    def look_at(self, paths: Iterable[str]) -> list[FileChange]:
        """Bring these paths up to date, and say which files had changed."""
        changes = []
        for path in {file for given in paths for file in self._files_behind(given)}:
            seen = self._seen.get(path)
            now = self._signature(path, seen)
            if now or path in self._seen:
                self._seen[path] = now
            if _differ(seen, now):
                is_same = bool(seen and now and seen.content is not None and seen.content == now.content)
                changes.append(FileChange(path, not now or not now.facts[0], is_same))
        return changes

    def _files_behind(self, path: str) -> Iterable[str]:
        parent = os.path.dirname(path)  # noqa: PTH120
        if parent in self.package_folders:
            return [parent]
        if path in self.folders:  # The folder has gone, or been replaced.
            inside = path + os.sep
            self.folders -= {folder for folder in self.folders if f"{folder}{os.sep}".startswith(inside)}
            return [*(file for file in self._seen if file.startswith(inside)), *self.discover(path)]
        if path in self._seen:
            return [path]
        if parent not in self.folders or self._is_noise(path):
            return []
        return list(self.discover(path)) if Path(path).is_dir() else [path]

    def _signature(self, path: str, seen: Signature | None = None) -> Signature | None:
        try:
            info = os.stat(path)  # noqa: PTH116
            facts = info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino
            if path in self.package_folders:
                return Signature((1, 0, 0, 0), _listing(path, info.st_mtime_ns))
            if not stat.S_ISREG(info.st_mode):
                return None
            if seen and seen.is_final and seen.facts == facts:
                return seen
            is_final = time.time_ns() - info.st_mtime_ns >= _RECENT_NS
            needs_checksum = (not is_final or (seen and seen.content is not None)) and facts[0] <= _MAX_HASHED
            return Signature(facts, zlib.crc32(Path(path).read_bytes()) if needs_checksum else None, is_final)
        except OSError:
            return None


@lru_cache(maxsize=8)
def _listing(folder: str, modified: int) -> int:
    """Return a checksum that changes when a package is installed, upgraded or removed. `modified` keys the cache."""
    return hash(frozenset((entry.name, entry.inode()) for entry in os.scandir(folder) if entry.name != "__pycache__"))


def _differ(seen: Signature | None, now: Signature | None) -> bool:
    if not (seen and now):
        return seen != now
    if seen.content is not None and now.content is not None and seen.content != now.content:
        return True
    return seen.facts != now.facts


def _fixed_part(root: Path, pattern: str) -> Path:
    """Return the longest start of a pattern that has no wildcard."""
    path = Path(os.path.normpath(root / pattern))
    return next(place for place in (path, *path.parents) if not set("*?[") & set(relative_path(place, root)))
