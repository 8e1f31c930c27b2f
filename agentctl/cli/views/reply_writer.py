"""Writing a reply while it arrives: as Markdown on a terminal, and as the agent's own text into a pipe."""

import json
import re
import time
from typing import TYPE_CHECKING

from agentctl.cli.terminal import data_stream, out, safe
from agentctl.client.flow import Heading
from agentctl.printable import printable
from agentctl.protocol.model import Part
from agentctl.protocol.reply import Block

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
    from rich.segment import Segment

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_LONGEST_PREVIEW = 6_000  # characters of an unfinished block that are laid out afresh, many times a second


def open_writer() -> "PlainWriter":
    return MarkdownWriter() if data_stream().isatty() else PlainWriter()


class PlainWriter:
    def __init__(self) -> None:
        self._is_mid_line = self._has_written = False

    def write(self, block: Block | Heading) -> None:
        if isinstance(block, str):
            self._write_text(block)
        elif isinstance(block, Heading):
            self.end_text()
            if self._has_written:
                self._write_line("")
            if block.name is not None:
                self._write_line(f"artifact {block.name}", "blue")
        else:
            self._write_other(block)
        self._has_written = True

    def draw(self, drawing: "RenderableType", keeps_lines: bool = False) -> None:
        self.end_text()
        out().print(drawing, soft_wrap=keeps_lines)

    def end_text(self) -> None:
        if self._is_mid_line:
            self._write_text("\n")

    def close(self) -> None:
        self.end_text()

    def _write_other(self, block: Block) -> None:
        if isinstance(block, Part) and block.kind == "data":
            self.end_text()
            self._write_line(json.dumps(block.data, ensure_ascii=False, indent=2))
        else:
            self._draw_block(block)

    def _draw_block(self, block: Block) -> None:
        from agentctl.cli.views.reply import draw_block

        self.draw(draw_block(block), keeps_lines=isinstance(block, Part) and block.kind == "file")

    def _write_line(self, text: str, style: str = "") -> None:
        self._write_text(f"{text}\n")

    def _write_text(self, text: str) -> None:
        if text:
            data_stream().write(printable(text))
            data_stream().flush()
            self._is_mid_line = not text.endswith("\n")


class MarkdownWriter(PlainWriter):
    """Finished paragraphs are printed for good. Only the last, unfinished one is redrawn."""

    def __init__(self) -> None:
        from rich.live import Live

        super().__init__()
        self._lines: list[str] = []  # of the unfinished block
        self._line: list[str] = []
        self._fence = ""
        self._started = time.monotonic()
        self._live = Live(
            self, console=out(), refresh_per_second=15, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        from rich.segment import Segment, SegmentLines
        from rich.spinner import Spinner

        text = "\n".join([*self._lines, "".join(self._line)])
        if text.strip():
            lines = _lay_out(text[-_LONGEST_PREVIEW:], markdown=len(text) <= _LONGEST_PREVIEW)
            yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)
        frames = Spinner("line" if options.ascii_only else "dots").frames
        yield Segment(frames[int((time.monotonic() - self._started) * 10) % len(frames)], console.get_style("dim"))

    def end_text(self) -> None:
        self._lines.append("".join(self._line))
        self._line, self._fence = [], ""
        self._print_block()

    def close(self) -> None:
        try:
            self.end_text()
        finally:
            self._live.stop()

    def _write_other(self, block: Block) -> None:
        self._draw_block(block)

    def _write_line(self, text: str, style: str = "") -> None:
        out().print(safe(text, style))

    def _write_text(self, text: str) -> None:
        *ends, rest = text.split("\n")
        for end in ends:
            line, self._line = "".join([*self._line, end]), []
            self._add_line(line)
        if rest:
            self._line.append(rest)

    def _add_line(self, line: str) -> None:
        # An indented line may still belong to the list item above it.
        if not self._fence and line[:1].strip() and self._lines and not self._lines[-1].strip() and self._print_block():
            out().print()
        self._lines.append(line)
        if (fence := _FENCE.match(line)) and fence[1].startswith(self._fence):
            self._fence = "" if self._fence else fence[1]

    def _print_block(self) -> bool:
        from rich.segment import SegmentLines

        text, self._lines = "\n".join(self._lines), []
        if text.strip():
            out().print(SegmentLines(_lay_out(text), new_lines=True), end="")
        return bool(text.strip())


def _lay_out(text: str, markdown: bool = True) -> "list[list[Segment]]":
    """Without the blank lines that Rich puts around some blocks."""
    from agentctl.cli.views.reply import draw_block

    lines = out().render_lines(draw_block(text, markdown), pad=False)
    filled = [index for index, line in enumerate(lines) if any(segment.text for segment in line)]
    return lines[filled[0] : filled[-1] + 1] if filled else []
