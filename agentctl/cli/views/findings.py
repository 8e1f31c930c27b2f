"""What the checks found."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.text import Text

from agentctl.cli.terminal import safe
from agentctl.cli.views.canvas import Fitted, count

if TYPE_CHECKING:
    from agentctl.checks import Finding

_MARKS = {"error": ("✗", "red"), "warning": ("▲", "yellow"), "note": ("•", "blue")}


def draw_finding(finding: "Finding") -> RenderableType:
    """Draw a finding's severity, name and place on one line, then the cause, then the fix."""
    mark, style = _MARKS[finding.severity]
    origin = f"{finding.origin.file}:{finding.origin.line}" if finding.origin else ""
    place = " · ".join(filter(None, [f"frame {finding.frame}" if finding.frame else "", finding.path, origin]))
    label = Text(f"{mark} {finding.severity} ", f"bold {style}")
    headline = Text.assemble(label, (finding.name, "bold"), safe(f"  {place}", "dim"))
    fix = [Text.assemble(("Fix: ", "bold"), safe(finding.fix))] if finding.fix else []
    return Fitted(_Paragraph(headline, [safe(finding.cause), *fix]))


def show_findings(console: Console, findings: Iterable["Finding"]) -> None:
    """Print findings. In a pipe or a log file, lines are left whole so that they can be searched."""
    for finding in findings:
        console.print(draw_finding(finding), soft_wrap=not console.is_terminal)


def draw_tally(errors: int, warnings: int, subject: str) -> RenderableType:
    """Draw a count such as "1 error and 2 warnings in 40 frames"."""
    numbers = [count(number, noun) for number, noun in ((errors, "error"), (warnings, "warning")) if number]
    mark, style = _MARKS["error"] if errors else _MARKS["warning"] if warnings else ("✓", "green")
    return Fitted(
        Text.assemble((f"{mark} {' and '.join(numbers) or 'No problems'}", f"bold {style}"), f" in {subject}")
    )


class _Paragraph:
    def __init__(self, headline: Text, body: list[Text]) -> None:
        self._headline, self._body = headline, body

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self._headline
        if options.no_wrap:
            yield from (Text("  ") + line for text in self._body for line in text.split())
        else:
            yield Padding(Group(*self._body), (0, 0, 0, 2))
