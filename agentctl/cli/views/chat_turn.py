"""Showing one turn, for `send`, `chat` and `task`: the reply on stdout, and what to do next on stderr."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentctl.cli.terminal import data_stream, note, warn
from agentctl.cli.views.chat_writer import open_writer
from agentctl.client.connection import Answer
from agentctl.client.discovery import as_url
from agentctl.client.failures import NoCardError, RefusedError
from agentctl.client.flow import Flow
from agentctl.client.saving import save_files
from agentctl.client.transport import shown
from agentctl.client.turn import Turn
from agentctl.errors import AgentctlError
from agentctl.printable import printable
from agentctl.protocol.jsonrpc import Code
from agentctl.protocol.lifecycle import CLOSING, WAITING
from agentctl.protocol.model import Result
from agentctl.protocol.reply import Reply

_CODES = {2: "USAGE", 3: "UNREACHABLE", 4: "AUTH_FAILED", 5: "TIMEOUT"}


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


def show_json(turn: Turn, answers: Iterable[Answer], is_stream: bool) -> None:
    """A line for each frame of a stream. Otherwise the last answer, as one document."""
    last = None
    for last in answers:
        turn.add(last.result)
        if is_stream:
            print_json(last.frame_json, indent=None)
    turn.finish()
    if last and not is_stream:
        print_json(last.frame_json)


def print_json(value: object, indent: int | None = 2) -> None:
    """In ASCII, which no terminal obeys and every encoding holds."""
    print(json.dumps(value, indent=indent, separators=None if indent else (",", ":")), file=data_stream(), flush=True)


@contextmanager
def errors_as_json(is_wanted: bool) -> Iterator[None]:
    """Scripts that read stdout get the official CLI specification's error object there."""
    try:
        yield
    except AgentctlError as error:
        if is_wanted:
            number = error.code if isinstance(error, RefusedError) else None
            code = "CARD_NOT_FOUND" if isinstance(error, NoCardError) else _CODES.get(error.exit_code, "INTERNAL")
            known = [name.title().replace("_", "") for name, value in Code.__members__.items() if value == number]
            code = f"{known[0].removesuffix('Error')}Error" if known else f"A2ACLI_ERR_{code}"
            fields = {"code": code, "message": error.cause, "hint": error.fix or None, "a2aCode": number}
            print_json({"error": fields}, indent=None)
        raise


def command(address: str | None, *words: str) -> str:
    """A command for the same agent, ready to paste. Credentials are left out."""
    if address and not os.path.isfile(address):  # noqa: PTH113  (Path.is_file raises for a long URL)
        address = shown(as_url(address))
    agent = ["-a", address] if address else []
    if words[0] == "task" and words[-1].startswith("-"):  # an id that looks like an option
        return shlex.join(["agentctl", *words[:-1], *agent, "--", words[-1]])
    return shlex.join(["agentctl", *words, *agent])


def ids_of(reply: Reply) -> list[str]:
    fields = ("state", reply.task_id and reply.state), ("task", reply.task_id), ("context", reply.context_id)
    return [f"{label:8}{value}" for label, value in fields if value]


def show_ids(result: Result) -> None:
    """On stdout, for commands whose result they are."""
    reply = Reply()
    reply.add(result)
    print(printable("\n".join(ids_of(reply))), file=data_stream(), flush=True)


def next_step(reply: Reply, address: str | None, streams: bool) -> str | None:
    if reply.task_id and reply.state in WAITING:
        return f'Answer with: {command(address, "send", "--task-id", reply.task_id)} "your answer"'
    if reply.task_id and reply.state not in CLOSING:
        words = ["subscribe"] if streams else ["get", "--wait"]
        return f"The task may still be running. Follow it with: {command(address, 'task', *words, reply.task_id)}"
    return None


@contextmanager
def footer(reply: Reply, address: str | None, streams: bool, with_ids: bool = True) -> Iterator[None]:
    """The ids and the next step, also after a failure or Ctrl-C, when they matter most."""
    try:
        yield
    finally:
        lines = [*(ids_of(reply) if with_ids else ()), *filter(None, [next_step(reply, address, streams)])]
        if lines:
            note("\n".join(lines))
        if reply.state in ("failed", "rejected"):
            warn("The task failed." if reply.state == "failed" else "The agent rejected the task.")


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
