"""One turn's reply as it arrives, and its files, for `send`, `chat` and `task`."""

from collections.abc import Iterable
from pathlib import Path

from agentctl.cli.terminal import note
from agentctl.cli.views.reply_writer import open_writer
from agentctl.client.connection import Answer
from agentctl.client.flow import Flow
from agentctl.client.saving import save_files
from agentctl.client.turn import Turn
from agentctl.protocol.lifecycle import WAITING
from agentctl.protocol.model import Result
from agentctl.protocol.reply import Reply


def show_reply(turn: Turn, answers: Iterable[Answer]) -> None:
    """If the answers break off, what had come stays shown."""
    flow, writer = Flow(), open_writer()

    def write(news: list[Result]) -> None:
        for update in news:
            for block in flow.add(update):
                writer.write(block)

    try:
        for answer in answers:
            write(turn.add(answer.result))
        write(turn.finish())
    finally:
        try:
            for block in flow.finish(turn.reply):
                writer.write(block)
            if turn.reply.notice or turn.reply.state in WAITING:
                from agentctl.cli.views.reply import draw_notice

                writer.draw(draw_notice(turn.reply), keeps_lines=True)  # it may hold a link to sign in
        finally:
            writer.close()


def keep_files(reply: Reply, folder: Path | None) -> None:
    if folder:
        saved = 0
        for path in save_files(reply, folder):
            note(f"Saved {path}")
            saved += 1
        if not saved:
            note("There was nothing to save. Links are shown, and never fetched.")
    elif any(part.raw for part in [*reply.parts, *(part for artifact in reply.artifacts for part in artifact.parts)]):
        note("Files are saved only with --save-files FOLDER.")
