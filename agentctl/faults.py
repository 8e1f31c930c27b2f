"""An exception in an agent, told with the author's own stack frames only."""

import importlib
import os
import sysconfig
import traceback
from pathlib import Path

from agentctl.errors import AgentctlError

_OURS = Path(__file__).parent
# Not on first use: that may be inside an import hook, and sysconfig imports modules of its own.
_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def package_folders() -> set[Path]:
    return {Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")}


def is_library_file(filename: str) -> bool:
    return filename.startswith(_LIBRARIES) or f"{os.sep}site-packages{os.sep}" in filename


def summary(error: BaseException) -> str:
    """One line that says what went wrong."""
    if isinstance(error, AgentctlError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def author_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        link = pending.pop()
        link.stack = author_frames(link.stack)
        pending += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])
    return "".join(report.format()).rstrip()


def _is_import_machinery(filename: str) -> bool:
    return filename.startswith("<frozen") or filename == importlib.__file__


def author_frames(stack: traceback.StackSummary) -> traceback.StackSummary:
    foreign = [f for f in stack if not _is_import_machinery(f.filename) and not Path(f.filename).is_relative_to(_OURS)]
    # An agent that is itself an installed package has only library frames.
    return traceback.StackSummary.from_list([f for f in foreign if not is_library_file(f.filename)] or foreign)
