"""Writing the lines of dev's log, in order with whatever the agent prints."""

import sys
import time
from collections.abc import Callable
from typing import Any, TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import COLOR_SYSTEMS
from rich.style import Style

from agentctl.cli.terminal import data_stream, err
from agentctl.printable import printable

PREVIEW = 400  # characters; no terminal shows more on a line


class Lines:
    """They are plain strings, because laying each out with Rich would slow agents."""

    def __init__(self, before_other_output: Callable[[], None]) -> None:
        data_stream()
        self._stream, self._console = sys.stderr, err()
        self._colors = None if self._console.no_color else COLOR_SYSTEMS.get(self._console.color_system or "")
        self.arrow, self.times = ("->", "x") if self._console.options.ascii_only else ("\u2192", "\u00d7")
        sys.stdout = sys.stderr = _Announced(self._stream, before_other_output)

    def write(self, text: str) -> None:
        self._stream.write(printable(text) + "\n")

    def print(self, task_id: str, *columns: tuple[str, str]) -> None:
        """Each column is a text and its style. The line is cut to the terminal's width."""
        room = self._console.width - 14 if self._console.is_terminal else 160
        line = Style.parse("dim").render(f"{time.strftime('%H:%M:%S')} {task_id[-4:]:>4}", color_system=self._colors)
        for text, style in columns:
            text = printable(text[:PREVIEW]).replace("\n", "\\n").replace("\t", " ")
            if text and room > 4:
                text = text if cell_len(text) < room else set_cell_size(text, room - 4) + "..."
                line += " " + Style.parse(style or "none").render(text, color_system=self._colors)
                room -= cell_len(text) + 1
        self._stream.write(line + "\n")


class _Announced:
    """A stream that lets the log catch up before anything else is written to it."""

    def __init__(self, stream: TextIO, announce: Callable[[], None]) -> None:
        self._stream = stream
        self._announce = announce

    def write(self, text: str) -> int:
        self._announce()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
