"""What all views share: a last pass that suits the terminal, and the words for counts."""

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment

from agentctl.printable import printable

_ASCII = str.maketrans("╭╰│┃▌┆⋮─━•·…–→▸●✓✗▲", ",`|||::-=*-~->>*+x!")  # noqa: RUF001


class Fitted:
    """Draws with no spaces at the ends of lines, and with ASCII for our symbols where the terminal lacks them."""

    def __init__(self, renderable: RenderableType) -> None:
        self._renderable = renderable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in Segment.split_lines(console.render(self._renderable, options)):
            while line and not line[-1].text.strip():
                line.pop()
            for position, (text, style, _) in enumerate(line, 1):
                # Markdown can spell a control character as an entity, so its output needs escaping too.
                text = printable(text.rstrip(" ") if position == len(line) else text)
                yield Segment(text.translate(_ASCII) if options.ascii_only else text, style)
            yield Segment.line()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
