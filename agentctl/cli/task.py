from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from agentctl.cli import client_options as options
from agentctl.cli.command import with_option_groups
from agentctl.protocol.model import STATES

Id = Annotated[str, Argument(metavar="ID", help="The task's id.")]
_StateChoice = StrEnum("_StateChoice", {state: state for state in STATES if state != "unknown"})  # type: ignore[misc]


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    group = typer.Typer(no_args_is_help=True, help="List, get, cancel and follow an agent's tasks.")
    group.command("list")(list_tasks)
    group.command()(get)
    group.command()(cancel)
    group.command()(subscribe)
    app.add_typer(group, name="task")


@with_option_groups
def list_tasks(
    context_id: Annotated[str | None, Option(metavar="ID", help="Only this conversation's tasks.")] = None,
    state: Annotated[
        _StateChoice | None,
        Option("--state", "--status", metavar="STATE", help="Only tasks in this state, such as failed."),
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="NUMBER", help="How many, newest first.")] = 20,
    output: options.OutputOption = "text",
    *,
    connection: options.ConnectionOptions,
) -> None:
    """List tasks."""
    from agentctl.cli.terminal import note, out
    from agentctl.cli.views.json_output import errors_as_json, print_json
    from agentctl.cli.views.tasks import show_tasks
    from agentctl.protocol.calls import List
    from agentctl.protocol.wire.shapes import state_of

    with errors_as_json(output == "json"), connection.open() as session:
        page, document = session.run(session.remote.tasks(List(context_id, state_of(state) if state else None), limit))
    if output == "json":
        print_json(document)
    elif page.tasks:
        show_tasks(out(), page.tasks)
    if not page.tasks and (context_id or session.remote.transport.credentials):
        note("No tasks match.")
    elif not page.tasks:
        note("No tasks. Some servers, `agentctl serve` among them, list a stranger's tasks only with --context-id.")
    elif page.next_page_token:
        note(f"There are more than these {len(page.tasks)}. Raise --limit to see them.")


@with_option_groups
def get(
    task_id: Id,
    history: Annotated[int | None, Option(min=0, metavar="NUMBER", help="Also show this many messages.")] = None,
    wait: Annotated[bool, Option("--wait", help="Wait until the task ends or asks a question.")] = False,
    save_files: options.SaveFilesOption = None,
    output: options.OutputOption = "text",
    *,
    connection: options.ConnectionOptions,
) -> None:
    """Show a task: its state, its reply and its artifacts."""
    from agentctl.cli.views.json_output import errors_as_json, print_json
    from agentctl.cli.views.live_reply import keep_files
    from agentctl.cli.views.tasks import footer, show_task
    from agentctl.transcript.reply import Reply

    reply = Reply(catches_up=True)
    length = history if output == "json" else None  # The text view reads the reply from the history.
    with errors_as_json(output == "json"), connection.open() as session:
        answer = session.run(session.remote.get(task_id, length))
        answer = session.run(session.remote.wait_for_close(answer, length)) if wait else answer
        with footer(reply, connection.agent, session.remote.streams, with_ids=False):
            if output == "json":
                print_json(answer.json)
                reply.add(answer.result)
            else:
                show_task(reply, answer.result, history)
            keep_files(reply, save_files)


@with_option_groups
def cancel(
    task_id: Id,
    output: options.OutputOption = "text",
    *,
    connection: options.ConnectionOptions,
) -> None:
    """Cancel a task, and show the state that it is then in."""
    from agentctl.cli.views.json_output import errors_as_json, print_json
    from agentctl.cli.views.tasks import show_ids

    with errors_as_json(output == "json"), connection.open() as session:
        answer = session.run(session.remote.cancel(task_id))
    if output == "json":
        print_json(answer.json)
    else:
        show_ids(answer.result)


@with_option_groups
def subscribe(
    task_id: Id,
    save_files: options.SaveFilesOption = None,
    output: options.OutputOption = "text",
    # The official CLI needs this flag, so we accept it.
    stream: Annotated[bool, Option("--stream", hidden=True)] = True,
    *,
    connection: options.ConnectionOptions,
) -> None:
    """Show what a task has said so far, and follow it until it ends or asks a question."""
    from agentctl.cli.views.json_output import errors_as_json, show_json
    from agentctl.cli.views.live_reply import keep_files, show_reply
    from agentctl.cli.views.tasks import footer
    from agentctl.transcript.reply import Reply

    reply = Reply(catches_up=True)
    with (
        errors_as_json(output == "json"),
        connection.open() as session,
        footer(reply, connection.agent, session.remote.streams),
    ):
        if output == "json":
            session.run(show_json(reply, session.remote.subscribe(task_id), is_stream=True))
        else:
            session.run(show_reply(reply, session.remote.subscribe(task_id)))
        keep_files(reply, save_files)
