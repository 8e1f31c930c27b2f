"""A list of tasks, and one task in full."""

from datetime import timedelta

from rich.console import Console, RenderableType
from rich.table import Table

from agentctl.cli.terminal import out, safe
from agentctl.cli.views.canvas import STATE_STYLES, Fitted
from agentctl.cli.views.footer import show_ids
from agentctl.cli.views.turn import show_reply
from agentctl.client.connection import Answer
from agentctl.client.turn import Turn
from agentctl.protocol.model import Message, Task, text_of
from agentctl.protocol.stamps import EPOCH


def show_tasks(console: Console, tasks: list[Task]) -> None:
    """One line each, in which the id is never cut."""
    widths = [max(len(text) for text in column) for column in zip(*(_row(task)[:3] for task in tasks), strict=True)]
    for row, task in [(("TASK", "STATE", "UPDATED", "MESSAGE"), None), *((_row(task), task) for task in tasks)]:
        styles = ("", STATE_STYLES.get(task.status.state, ""), "dim") if task else ("bold",) * 3
        line = safe("")
        for text, width, style, title in zip(row, widths, styles, (4, 5, 7), strict=False):
            line += safe(text.ljust(max(width, title) + 2), style)
        if not console.is_terminal or console.width - line.cell_len > 8:
            message = safe(row[3], "" if task else "bold")
            message.truncate(console.width - line.cell_len if console.is_terminal else 100, overflow="ellipsis")
            line += message
        line.rstrip()
        console.print(line, soft_wrap=True)


def _row(task: Task) -> tuple[str, str, str, str]:
    first = next((message for message in task.history or () if message.role == "user"), None)
    return task.id, task.status.state, _when(task.status.timestamp), " ".join(_gist(first)[:500].split())


def _when(timestamp: int | None) -> str:
    try:
        return f"{(EPOCH + timedelta(microseconds=timestamp)).astimezone():%Y-%m-%d %H:%M}" if timestamp else ""
    except (OverflowError, ValueError):
        return ""


def _gist(message: Message | None) -> str:
    parts = message.parts if message else []
    return " ".join([text_of(parts), *(f"({part.filename or part.kind})" for part in parts if part.kind != "text")])


def show_task(turn: Turn, answer: Answer, history_length: int | None) -> None:
    show_ids(answer.result)
    out().print()
    if history_length and isinstance(answer.result, Task) and answer.result.history:
        out().print(_draw_history(answer.result.history[-history_length:]))
        out().print()
    show_reply(turn, [answer])


def _draw_history(messages: list[Message]) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for message in messages:
        table.add_row(message.role, safe(_gist(message).strip()))
    return Fitted(table)
