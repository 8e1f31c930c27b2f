"""Frames, and the Python that yielded them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

from agentctl.cli.terminal import STATE_STYLES, safe
from agentctl.cli.views.json_view import JsonView
from agentctl.printable import printable
from agentctl.protocol.model import ArtifactUpdate, Message, Result
from agentctl.protocol.sensespace import PLACEHOLDER
from agentctl.transcript.summary import summarize

_RAIL = "cyan"
_SIDE_BY_SIDE = 150  # From this many columns on, a frame's JSON goes beside its headline.
_HEADLINE_WIDTH = 50
END_OF_YIELD = Text("╰─", _RAIL)


@lru_cache(maxsize=256)
def python(source: str) -> Text:
    code = Syntax("", "python", theme="ansi_dark", background_color="default").highlight(printable(source))
    code.rstrip()
    return Text(code.plain, spans=code.spans, tab_size=4)


@dataclass
class Source:
    """A yield, with its file and line if it has them. It opens a rail that runs down beside its frames."""

    code: str
    place: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = python(self.code)
        corner = Text.assemble(("╭─ ", _RAIL), safe(self.place and f"{self.place}  ", f"bold {_RAIL}"))
        lines = list(code.wrap(console, max(options.max_width - 3, 4), overflow="fold"))
        is_beside = not self.place or (len(lines) == 1 and corner.cell_len + code.cell_len <= options.max_width)
        yield corner + lines.pop(0) if is_beside else corner
        yield from (Text.assemble(("│  ", _RAIL), line) for line in lines)
        yield Text("│", _RAIL)


@dataclass
class Indented:
    """Indents what it holds, with `label` in the margin, and with the rail if `is_yielded`."""

    renderable: RenderableType
    is_yielded: bool = False
    label: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        label = f"{self.label:>3} "
        inner = options.update_width(max(options.max_width - 1 - len(label), 8))
        for line in console.render_lines(self.renderable, inner, pad=False):
            yield Segment("│" if self.is_yielded else " ", console.get_style(_RAIL))
            yield Segment(label, console.get_style("dim"))
            yield from line
            yield Segment.line()
            label = " " * len(label)


@dataclass
class FrameView:
    """A headline, and the JSON if there is a `body`. With no `number` it stands for several frames, or none."""

    number: int | None
    headline: Text
    body: JsonView | Text | None = None
    is_yielded: bool = False
    timing: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        label = str(self.number or "⋮")
        lines = self._lines(console, max(options.max_width - 2 - max(len(label), 3), 8))
        yield Indented(Group(*lines), self.is_yielded, label)

    def _lines(self, console: Console, width: int) -> Iterator[RenderableType]:
        title, timing = self.headline.copy(), Text(self.timing, "dim")
        if width < _SIDE_BY_SIDE or not isinstance(self.body, JsonView):
            room = width - len(timing) - 2 if timing else width
            title.truncate(max(room, 1), overflow="ellipsis")
            yield Text("  ").join([title, timing]) if timing and room > 0 else title
            yield from [self.body] if self.body else ()
            return
        right = self.body.lines(width - _HEADLINE_WIDTH - 3, console)
        kind, _, summary = title.plain.partition("  ")
        first = Text("  ").join([title[: len(kind)], timing])
        rest = title[len(kind) + 2 :].wrap(console, _HEADLINE_WIDTH, overflow="fold") if summary else ()
        left = [first, *rest]
        for position, line in enumerate(right):
            cell = left[position] if position < len(left) else Text()
            if position == len(right) - 1 and len(left) > len(right):
                cell += "…"
            cell.truncate(_HEADLINE_WIDTH, overflow="ellipsis", pad=True)
            yield Text.assemble(cell, "   ", line)


def headline(result: Result) -> Text:
    """Return what kind of frame it is, then two spaces, then a summary of what it says."""
    kind, text, card_type = summarize(result, quoted=True)
    text = f"{card_type} card" if card_type else text  # A card's payload is in the JSON below.
    summary = one_line(text, "magenta" if kind == "card" else "green" if text.startswith('"') else "cyan")
    summary.highlight_regex(PLACEHOLDER, "magenta")
    if isinstance(result, Message):
        title = Text("message", "bold")
    elif isinstance(result, ArtifactUpdate):
        flags = " append" * result.append + " last" * bool(result.last_chunk)
        title = Text.assemble(("artifact-update", "bold"), (flags, "yellow"))
    else:
        name, state = "task" if kind == "task" else "status-update", result.status.state
        title = Text.assemble((name, "bold"), " ", (state, STATE_STYLES.get(state, "blue")))
    return Text.assemble(title, "  " * bool(summary), summary)


def one_line(text: str, style: str = "") -> Text:
    return safe(text[:400].replace("\n", "\\n").replace("\t", "\\t") + "…" * (len(text) > 400), style)
