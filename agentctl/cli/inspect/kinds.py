"""Which kind of target the options name."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from agentctl.cli.inspect.options import Options
from agentctl.errors import UsageError
from agentctl.project import Project

_ADDRESS = re.compile(r"(?i)\w\w+://|(\[[\da-f:]+\]|[\w.-]+):\d+(/|$)")
_CAPTURE_NAME = re.compile(r"(?i)\.(sse|json|jsonl|ndjson|txt|log)$")
_SENDING = {"message", "reply", "file", "data", "timeout"}


class Kind(NamedTuple):
    name: str
    module: str | None  # that reads it. The catalog is only shown
    takes: set[str]  # of the options that are not for every kind

    def idle_flags(self, options: Options) -> list[str]:
        others = {name for kind in _KINDS for name in kind.takes} - self.takes
        return [f"--{name.replace('_', '-')}" for name in sorted(others) if getattr(options, name)]


_CATALOG = Kind("the catalog", None, {"a2a_version", "stable"})
_LOCAL = Kind("a local agent", "local", {"a2a_version", "stable", "save", *_SENDING})
_REMOTE = Kind("a running agent", "remote", {"a2a_version", "save", "header", "task_id", "context_id", *_SENDING})
_CAPTURE = Kind("a capture", "capture", {"partial", "save"})
_STORED = Kind("a stored task", "stored", {"a2a_version", "save", "task_id", "store"})
_KINDS = _CATALOG, _LOCAL, _REMOTE, _CAPTURE, _STORED


def kind_of(options: Options) -> Kind:
    target, kind = options.target or "", _LOCAL
    if _ADDRESS.match(target) and not Path(target[:200]).exists():
        kind = _REMOTE
    elif _is_capture(target):
        kind = _CAPTURE
    beside_catalog = options.catalog and (target or options.last or options.task_id)
    beside_last = options.last and (kind is not _LOCAL or options.task_id)
    if beside_catalog or beside_last:
        raise UsageError("That names two things to inspect.", "Give one of TARGET, --catalog, --last or --task-id.")
    if kind is _LOCAL and (options.last or options.task_id is not None):
        return _STORED
    is_for_an_agent = target or options.check or options.strict or any(getattr(options, name) for name in _SENDING)
    return _CATALOG if options.catalog or not (is_for_an_agent or _has_agent_here()) else kind


def _is_capture(target: str) -> bool:
    """Any file that is not Python. One that is missing goes by its name, so that the error speaks of a file."""
    if os.path.exists(target):  # noqa: PTH110  (Path.exists raises for a name that is too long)
        return not (Path(target).is_dir() or target.lower().endswith(".py"))
    return target == "-" or bool(_CAPTURE_NAME.search(target))


def _has_agent_here() -> bool:
    project = Project.around(Path.cwd())
    return "agent" in project.config or any((home / "agent.py").is_file() for home in (Path.cwd(), project.root))
