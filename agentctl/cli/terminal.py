"""The terminal. Data goes to stdout, and everything else to stderr."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

from agentctl.errors import AgentctlError
from agentctl.printable import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

STATE_STYLES = {
    "completed": "green",
    "input-required": "yellow",
    "auth-required": "yellow",
    "failed": "red",
    "rejected": "red",
    "canceled": "red",
}


@cache
def data_stream() -> TextIO:
    """Return the real stdout. From then on, all else that is printed there, even by a subprocess, goes to stderr."""
    sys.stdout.flush()
    real = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return real


def write_bytes(data: bytes) -> None:
    """Write exact bytes to stdout and flush them, whatever its encoding."""
    stream = data_stream()
    stream.flush()
    stream.buffer.write(data)
    stream.buffer.flush()


class _UnfailingStream:
    """A stream that drops what it cannot write."""

    def __init__(self, stream: TextIO, before_write: Callable[[], None]) -> None:
        self._stream = stream
        self._before_write = before_write

    def write(self, text: str) -> int:
        self._before_write()
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def survive_closed_stderr(before_write: Callable[[], None] = lambda: None) -> None:
    """Keep a server going when no one reads its log any more. `before_write` lets that log catch up with prints."""
    sys.stderr = _UnfailingStream(sys.stderr, before_write)


def _console(file: TextIO) -> "Console":
    from rich.console import Console

    # No markup, highlighting or emoji codes, so that text from an agent stays text.
    return Console(file=file, markup=False, highlight=False, emoji=False)


@cache
def out() -> "Console":
    return _console(data_stream())


@cache
def err() -> "Console":
    return _console(sys.stderr)


def safe(text: str, style: str = "") -> "Text":
    """Return text from an agent, a client or a file with its control characters made harmless."""
    from rich.text import Text

    return Text(printable(text), style)


def note(text: str, style: str = "dim") -> None:
    err().print(safe(text, style), soft_wrap=True)


def warn(text: str) -> None:
    err().print(safe("warning:", "bold yellow"), safe(text), soft_wrap=True)


def show_error(error: AgentctlError) -> None:
    if trace := getattr(error, "trace", ""):
        note(trace, style="")
    err().print(safe("error:", "bold red"), safe(error.cause), soft_wrap=True)
    if error.fix:
        note(error.fix, style="")


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"
