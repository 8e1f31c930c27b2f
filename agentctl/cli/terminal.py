"""The terminal. Data goes to stdout, and everything else to stderr."""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING, TextIO

from agentctl.errors import AgentctlError
from agentctl.printable import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


@cache
def data_stream() -> TextIO:
    """The real stdout. From the first call on, whatever else is printed there, even by a subprocess, goes to stderr."""
    sys.stdout.flush()
    real = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return real


def write_bytes(data: bytes) -> None:
    """Exact bytes to stdout, at once, whatever its encoding."""
    stream = data_stream()
    stream.flush()
    stream.buffer.write(data)
    stream.buffer.flush()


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
    """For any text that an agent, a client or a file supplied."""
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
