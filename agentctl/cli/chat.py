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
    from agentctl.protocol.model import JsonObject, Part


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    app.command()(chat)


@with_option_groups
def chat(
    context_id: options.ContextIdOption = None,
    task_id: options.TaskIdOption = None,
    message_metadata: options.MessageMetadataOption = None,
    save_files: options.SaveFilesOption = None,
    *,
    connection: options.ConnectionOptions,
) -> None:
    """Talk with your dev server, or with any A2A agent. Ctrl-C cancels the task."""
    from agentctl.cli.message_parts import read_object
    from agentctl.cli.terminal import note
    from agentctl.cli.views.tasks import command_for

    metadata = read_object(message_metadata, "--message-metadata")
    with connection.open() as session:
        remote, conversation = session.remote, _Chat(session, task_id, context_id, metadata, save_files)
        if sys.stdin.isatty():
            note(f"{str(remote.card.get('name'))[:80]} at {remote.address}, {remote.endpoint.codec.label}", "bold")
            note("/file PATH attaches a file, /new starts afresh, Ctrl-C cancels a task, Ctrl-D leaves.")
        try:
            conversation.run()
        finally:
            ids = {"--context-id": conversation.context_id, "--task-id": conversation.task_id}
            if words := [word for pair in ids.items() if pair[1] for word in pair if word]:
                note(f"Go on with: {command_for(connection.agent, 'chat', *words)}")


class _Chat:
    """Each message goes to the same context, and an answer goes to the task that asked."""

    def __init__(
        self,
        session: options.AgentSession,
        task_id: str | None,
        context_id: str | None,
        metadata: "JsonObject | None",
        folder: Path | None,
    ) -> None:
        self.task_id = task_id  # This task waits for an answer, or was interrupted.
        self.context_id = context_id
        self._session = session
        self._metadata = metadata
        self._folder = folder
        self._schema: JsonObject | None = None  # The question that waits has this form.
        self._filled_in: tuple[JsonObject, JsonObject] | None = None  # This is the last form, and what was entered.

    def run(self) -> None:
        from agentctl.cli.message_parts import as_utf8, read_parts
        from agentctl.cli.terminal import note, show_error
        from agentctl.protocol.model import Part

        files: list[str] = []
        for line in self._lines():
            try:
                match line.split(maxsplit=1):
                    case ["/quit" | "/exit"]:
                        return
                    case ["/new"]:
                        self.task_id = self.context_id = None
                        note("This is a new conversation.")
                    case ["/file", name]:
                        read_parts(None, [name := name.strip().strip("'\"")])
                        files.append(name)
                        note("It goes with your next message.")
                    case [_, *_]:
                        self._take_turn([Part("text", as_utf8(line, "The message")), *read_parts(None, files)])
                        files.clear()
                        while self.task_id and self._schema and sys.stdin.isatty():
                            self._answer_form(self._schema)
            except AgentctlError as error:
                if not sys.stdin.isatty():
                    raise
                show_error(error)

    def _answer_form(self, schema: "JsonObject") -> None:
        from getpass import getpass

        from agentctl.cli.form_prompts import fill_in
        from agentctl.cli.message_parts import as_utf8
        from agentctl.protocol.forms import form_of, value_of
        from agentctl.protocol.model import Part

        def read(prompt: str, is_secret: bool) -> str:
            return as_utf8((getpass if is_secret else input)(prompt), "That")

        form, earlier = form_of(schema), self._filled_in
        print()
        try:
            entered = fill_in(form, earlier[1] if earlier and earlier[0] == schema else None, read)
        except (EOFError, KeyboardInterrupt) as key:
            print()
            self._schema = None  # After Ctrl-D the question stands, and takes a line of JSON.
            return self._cancel() if isinstance(key, KeyboardInterrupt) else None
        self._take_turn([Part("data", data=value_of(form, entered))])
        self._filled_in = (schema, entered) if self._schema == schema else None

    def _take_turn(self, parts: "list[Part]") -> None:
        from agentctl.cli.views.live_reply import keep_files, show_turn
        from agentctl.client.peer import user_message
        from agentctl.protocol.calls import Send
        from agentctl.protocol.model import TERMINAL, WAITING
        from agentctl.transcript.reply import Reply

        remote, reply, asker = self._session.remote, Reply(), self.task_id
        self._schema = None
        message = user_message(parts, asker, self.context_id)
        message.metadata = self._metadata
        # An agent that cannot stream is polled, so that its task has an id to cancel.
        call = Send(message, stream=True, blocking=remote.streams or bool(asker))
        remote.transport.restart_clock()
        try:
            self._session.run(show_turn(reply, remote, call))
        except KeyboardInterrupt:
            self.task_id = None if reply.state in TERMINAL else reply.task_id or asker
            self._cancel()
        except AgentctlError as error:
            # An answer that never arrived can be given again.
            self.task_id = None if _says_task_is_gone(error) or reply.task_id else asker
            raise
        else:
            self.task_id = reply.task_id if reply.state in WAITING else None
            self._schema = reply.form
            keep_files(reply, self._folder)
        finally:
            self.context_id = reply.context_id or self.context_id

    def _cancel(self) -> None:
        from agentctl.cli.terminal import note, warn
        from agentctl.protocol.model import Task

        task_id, self.task_id = self.task_id, None
        self._session.remote.transport.restart_clock()
        try:
            task = self._session.run(self._session.remote.cancel(task_id)).result if task_id else None
        except AgentctlError as error:
            return warn(f"The task could not be canceled. {error.cause}")
        state = task.status.state if isinstance(task, Task) else None
        note(f"The task is {state}." if state else "Stopped waiting. The agent had not named a task to cancel.")

    def _lines(self) -> Iterator[str]:
        if not sys.stdin.isatty():
            yield from (line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n") for line in sys.stdin.buffer)
            return
        from agentctl.cli.terminal import data_stream

        with suppress(ImportError):
            import readline

            readline.parse_and_bind("set enable-bracketed-paste on")  # A paste of many lines is one message.
        data_stream()
        sys.stdout = sys.__stdout__  # By now it leads to stderr, and input() edits lines only on this object.
        while True:
            try:
                print()
                yield input("answer> " if self.task_id else "you> ")
            except (EOFError, KeyboardInterrupt) as key:
                print()
                if isinstance(key, EOFError) or not self.task_id:
                    return
                self._cancel()


def _says_task_is_gone(error: AgentctlError) -> bool:
    from agentctl.errors import RefusedError
    from agentctl.protocol.errors import Code

    codes = Code.TASK_NOT_FOUND, Code.UNSUPPORTED_OPERATION, Code.INVALID_PARAMS, Code.INVALID_REQUEST
    return isinstance(error, RefusedError) and error.code in codes
