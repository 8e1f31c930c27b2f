"""What `inspect` says to an agent, local or running: one message, then a reply to each question."""

from collections.abc import Iterator
from dataclasses import dataclass

from agentctl.cli.inspect.options import Options
from agentctl.cli.message_parts import read_parts
from agentctl.cli.views.report import Report
from agentctl.protocol.lifecycle import TERMINAL, WAITING, State
from agentctl.protocol.model import Message, Part, Result, StatusUpdate, Task, text_of


@dataclass
class Outcome:
    """Where a task stands. Unlike a Reply, it keeps nothing of what was said on the way."""

    task_id: str | None = None
    context_id: str | None = None
    state: State = "unknown"
    message: Message | None = None

    def add(self, result: Result) -> None:
        if isinstance(result, Task | StatusUpdate):
            self.task_id = result.id if isinstance(result, Task) else result.task_id
            self.context_id, self.state, self.message = result.context_id, result.status.state, result.status.message

    def warn_if_failed(self, report: Report) -> None:
        if self.state in TERMINAL and self.state != "completed":
            reason = text_of(self.message.parts)[:500] if self.message else ""
            report.remark(f"The task ended as {self.state}{f': {reason}' if reason else '.'}", is_warning=True)


class Script:
    def __init__(self, options: Options) -> None:
        self.parts = read_parts(options.message, options.file, options.data)
        self.replies = [read_parts(text) for text in options.reply or ()]

    def messages(self, example: str, outcome: Outcome) -> Iterator[list[Part]]:
        """The caller keeps `outcome` up to date between one message and the next."""
        yield self.parts or [Part("text", example)]
        while self.replies and outcome.state in WAITING:
            outcome.state = "unknown"
            yield self.replies.pop(0)

    def conclude(self, outcome: Outcome, report: Report) -> None:
        outcome.warn_if_failed(report)
        if outcome.state in WAITING:
            report.remark("The agent waits for a reply. Add --reply TEXT to give one.")
        if self.replies:
            report.remark(
                f"No question came for --reply {text_of(self.replies[0])!r}, so it was not sent.", is_warning=True
            )
