import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from agentctl.cli import client_options as options
from agentctl.cli.command import with_option_groups
from agentctl.errors import AgentctlError

if TYPE_CHECKING:
    from agentctl.client.conversation import Conversation


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    app.command()(chat)


@with_option_groups
def chat(
    context_id: options.ContextId = None,
    task_id: options.TaskId = None,
    save_files: options.SaveFiles = None,
    *,
    connection: options.ConnectionOptions,
) -> None:
    """Talk with your dev server, or with any A2A agent. Ctrl-C cancels the task."""
    from agentctl.cli.terminal import note
    from agentctl.cli.views.footer import command_for
    from agentctl.client.conversation import Conversation

    with connection.open() as remote:
        conversation = Conversation(remote, task_id, context_id)
        if sys.stdin.isatty():
            note(f"{str(remote.card.get('name'))[:80]} at {remote.address}, A2A {remote.endpoint.version}", "bold")
            note("/file PATH attaches a file, /new starts afresh, Ctrl-C cancels a task, Ctrl-D leaves.")
        try:
            _converse(conversation, save_files)
        finally:
            ids = {"--context-id": conversation.context_id, "--task-id": conversation.task_id}
            if words := [word for pair in ids.items() if pair[1] for word in pair if word]:
                note(f"Go on with: {command_for(connection.agent, 'chat', *words)}")


def _converse(conversation: "Conversation", folder: Path | None) -> None:
    from agentctl.cli.message_parts import read_parts
    from agentctl.cli.terminal import note, show_error

    files: list[str] = []
    for line in _lines(conversation):
        try:
            match line.split(maxsplit=1):
                case ["/quit" | "/exit"]:
                    return
                case ["/new"]:
                    conversation.forget()
                    note("This is a new conversation.")
                case ["/file", name]:
                    read_parts(None, [name := name.strip().strip("'\"")])
                    files.append(name)
                    note("It goes with your next message.")
                case [_, *_]:
                    _take_turn(conversation, line, files, folder)
                    files.clear()
        except AgentctlError as error:
            if not sys.stdin.isatty():
                raise
            show_error(error)


def _take_turn(conversation: "Conversation", text: str, files: list[str], folder: Path | None) -> None:
    from agentctl.cli.message_parts import as_utf8, read_parts
    from agentctl.cli.views.turn import keep_files, show_reply
    from agentctl.protocol.model import Part

    parts = [Part("text", as_utf8(text, "The message")), *read_parts(None, files)]
    try:
        with conversation.turn(parts) as (turn, answers):
            show_reply(turn, answers)
    except KeyboardInterrupt:
        _cancel(conversation)
    else:
        keep_files(turn.reply, folder)


def _cancel(conversation: "Conversation") -> None:
    from agentctl.cli.terminal import note, warn

    try:
        state = conversation.cancel()
    except AgentctlError as error:
        warn(f"The task could not be canceled. {error.cause}")
    else:
        note(f"The task is {state}." if state else "Stopped waiting. The agent had not named a task to cancel.")


def _lines(conversation: "Conversation") -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n") for line in sys.stdin.buffer)
        return
    from agentctl.cli.terminal import data_stream

    with suppress(ImportError):
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")  # a paste of many lines is one message
    data_stream()
    sys.stdout = sys.__stdout__  # by now it leads to stderr, and input() edits lines only on this object
    while True:
        try:
            print()
            yield input("answer> " if conversation.task_id else "you> ")
        except (EOFError, KeyboardInterrupt) as key:
            print()
            if isinstance(key, EOFError) or not conversation.task_id:
                return
            _cancel(conversation)
