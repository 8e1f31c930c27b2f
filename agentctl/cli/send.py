from typing import Annotated

import typer
from typer import Argument, Option

from agentctl.cli import client_options as options
from agentctl.cli.command import with_option_groups
from agentctl.errors import UsageError


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    app.command()(send)


@with_option_groups
def send(
    words: Annotated[list[str] | None, Argument(metavar="TEXT", help="What to say, or - to read stdin.")] = None,
    text: Annotated[list[str] | None, Option("--text", metavar="TEXT", help="A further text part. Repeatable.")] = None,
    file: options.FileOption = None,
    data: options.DataOption = None,
    task_id: options.TaskIdOption = None,
    context_id: options.ContextIdOption = None,
    metadata: Annotated[str | None, Option(metavar="JSON", help="An object to send as the request's metadata.")] = None,
    message_metadata: options.MessageMetadataOption = None,
    stream: Annotated[bool, Option("--stream", help="Show the reply as it comes.")] = False,
    no_wait: Annotated[bool, Option("--async", "--no-wait", help="Print the ids and do not wait.")] = False,
    save_files: options.SaveFilesOption = None,
    output: options.OutputOption = "text",
    *,
    connection: options.ConnectionOptions,
) -> None:
    """Send a message to your dev server, or to any A2A agent, and show the reply."""
    from agentctl.cli.message_parts import as_utf8, read_object, read_parts
    from agentctl.cli.views.json_output import errors_as_json, show_json
    from agentctl.cli.views.live_reply import keep_files, show_turn
    from agentctl.cli.views.tasks import footer, show_task
    from agentctl.client.peer import last_answer, user_message
    from agentctl.protocol.calls import Send
    from agentctl.protocol.model import Part
    from agentctl.transcript.reply import Reply

    with errors_as_json(output == "json"):
        parts = read_parts(" ".join(words) if words else None, file, data)
        parts[bool(words) : bool(words)] = [Part("text", as_utf8(more, "--text")) for more in text or ()]
        if not parts:
            raise UsageError(
                "There is nothing to send.", 'Give a text, as in `agentctl send "Hello"`, or --file or --data.'
            )
        if stream and no_wait:
            raise UsageError("--stream follows the task, and --async does not.", "Use one of them.")
        message = user_message(parts, task_id, context_id)
        message.metadata = read_object(message_metadata, "--message-metadata")
        call, reply = Send(message, stream, not no_wait, metadata=read_object(metadata, "--metadata")), Reply()

        with (
            connection.open() as session,
            footer(reply, connection.agent, session.remote.streams, with_ids=not no_wait),
        ):
            if output == "json":
                session.run(show_json(reply, session.remote.send(call, wait=not no_wait), stream))
            elif no_wait:
                show_task(reply, session.run(last_answer(session.remote.send(call, wait=False))).result)
            else:
                session.run(show_turn(reply, session.remote, call))
            keep_files(reply, save_files)
