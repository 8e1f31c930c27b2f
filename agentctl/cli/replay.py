"""`agentctl replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer
from typer import Argument, Option

from agentctl.cli.command import check_output, with_option_groups
from agentctl.errors import UsageError

if TYPE_CHECKING:
    from agentctl.project import Target
    from agentctl.replay.conversation import Conversation
    from agentctl.replay.player import Replayed


class ReplayOptions(NamedTuple):
    file: Annotated[str | None, Argument(metavar="FILE", help="A saved conversation. Default: --last.")] = None
    last: Annotated[bool, Option("--last", help="The newest conversation in the store.")] = False
    task_id: Annotated[str | None, Option(metavar="ID", help="The stored conversation that has this task.")] = None
    live: Annotated[bool, Option("--live", help="Call each step, stream and delegate anew. Never a once.")] = False
    save: Annotated[
        str | None, Option(metavar="FILE", help="Write the conversation, as tests/NAME.conversation.json for pytest.")
    ] = None
    pretty: Annotated[bool, Option("--pretty", help="Every turn, in colour, with the source of each line.")] = False
    output: Annotated[Literal["text", "json"], Option("--output", "-o", help="json is one object.")] = "text"
    agent: Annotated[str | None, Option(metavar="TARGET", help="The agent's file. Default: the project's.")] = None
    store: Annotated[str | None, Option(metavar="PLACE", help="Where tasks are stored.")] = None
    timeout: Annotated[str | None, Option(metavar="TIME", help="Give up after this long, such as 30s or 2m.")] = None


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    app.command(epilog="Exits with 1 if anything differs.")(replay)


@with_option_groups
def replay(options: ReplayOptions) -> None:
    """Play a recorded conversation to today's code, and show what differs."""
    from agentctl.cli.environment import enter_project_environment
    from agentctl.cli.terminal import data_stream
    from agentctl.cli.views.json_output import errors_as_json
    from agentctl.cli.views.replay import show_replay
    from agentctl.project import Project, find_target

    with errors_as_json(options.output == "json"):
        _check(options)
        project = Project.around(Path(options.file).resolve().parent) if options.file and not options.agent else None
        target = find_target(options.agent, project.root if project and project.config else None)
        enter_project_environment(target.project)
        data_stream()  # From here on, what an agent prints goes to stderr.
        conversation = _read(options, target)
        if not options.live:  # The record is worth keeping even if today's code does not load.
            _save(conversation, options.save, target)
        replayed = _play(conversation, options, target)
        if options.live and replayed.is_whole:
            _save(replayed.conversation, options.save, target)
    show_replay(replayed, "pretty" if options.pretty else options.output)
    if options.live and options.save and not replayed.is_whole:
        from agentctl.cli.terminal import warn

        warn(f"{options.save} was not written, because not every turn ran to its end.")
    raise typer.Exit(int(replayed.differs))


def _check(options: ReplayOptions) -> None:
    from agentctl.replay.conversation import read_conversation

    if (options.file is not None) + options.last + (options.task_id is not None) > 1:
        raise UsageError("That names two conversations.", "Give one of FILE, --last or --task-id.")
    check_output(options.pretty, options.output)
    if options.file and options.file.lower().endswith(".py"):
        raise UsageError(f"{options.file} is no saved conversation.", f"To name the agent, use --agent {options.file}.")
    if options.file is not None:
        read_conversation(Path(options.file))
    if options.save is not None and not options.save.endswith(".conversation.json"):
        raise UsageError(f"pytest would not collect {options.save!r}.", "Name it tests/NAME.conversation.json.")


def _read(options: ReplayOptions, target: "Target") -> "Conversation":
    import asyncio

    from agentctl.cli.stored_tasks import find_task, open_store
    from agentctl.cli.terminal import note
    from agentctl.replay.conversation import read_conversation
    from agentctl.replay.recorded import stored_conversation

    if options.file:
        return read_conversation(Path(options.file))
    with open_store(target, options.store) as store:
        row = asyncio.run(find_task(store, options.task_id))
        conversation, unfinished = asyncio.run(stored_conversation(store, row))
    if unfinished:
        note(f"Left out: {unfinished} of its turns, which did not run to their end.")
    return conversation


def _save(conversation: "Conversation", file: str | None, target: "Target") -> None:
    import os

    from agentctl.cli.terminal import note
    from agentctl.replay.conversation import write_conversation
    from agentctl.replay.credentials import CredentialFilter

    if file:
        credentials = CredentialFilter({**os.environ, **target.project.dotenv()}, conversation)
        write_conversation(credentials.left_out_of(conversation), Path(file))
        note(f"Saved {file}.")


def _play(conversation: "Conversation", options: ReplayOptions, target: "Target") -> "Replayed":
    import os

    from agentctl.authoring.agent import local_agents
    from agentctl.cli.client_options import read_timeout, run_within
    from agentctl.loader import load_agents
    from agentctl.replay.player import Player
    from agentctl.runtime.hooks import Hooks

    timeout = read_timeout(options.timeout)
    agent, team = load_agents(target)

    async def play() -> "Replayed":
        async with Hooks(*local_agents(agent, team).values()):
            return await Player(conversation, options.live).play(agent, team, os.environ)

    return run_within(play(), timeout)
