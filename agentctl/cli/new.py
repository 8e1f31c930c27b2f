import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from rich.console import Console

    from agentctl.scaffold.create import Created
    from agentctl.scaffold.executors import Wrapped

T = TypeVar("T")

_DEFAULT_NAME = "my-agent"


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    app.command(epilog="With no NAME it asks on a terminal, and takes the defaults anywhere else.")(new)


def new(
    name: Annotated[
        str | None,
        Argument(
            metavar="NAME", help="The folder to create, or . to add an agent to this one.", show_default=_DEFAULT_NAME
        ),
    ] = None,
    template: Annotated[
        str | None,
        Option("--template", "-t", metavar="NAME|PATH", help="One of --list, or your folder.", show_default="basic"),
    ] = None,
    description: Annotated[str | None, Option(metavar="TEXT", help="What the agent does, for its card.")] = None,
    list_templates: Annotated[bool, Option("--list", help="List the templates and exit.")] = False,
) -> None:
    """Create an agent project."""
    from agentctl.cli.terminal import err, out

    if list_templates:
        return _show_templates(out())

    from agentctl.scaffold.create import create, folder_for
    from agentctl.scaffold.templates import DEFAULT, find_template

    if name is not None and template is None and folder_for(name) == Path():
        from agentctl.scaffold.executors import find_executor, wrap

        if executor := find_executor(Path()):
            return _show_wrapped(wrap(Path(), executor, description))

    chosen = None if template is None else find_template(template)
    if name is None and sys.stdin.isatty() and sys.stderr.isatty():
        folder = _ask("Name", _DEFAULT_NAME, folder_for)
        if not chosen:
            _show_templates(err(), indent=2)
            chosen = _ask("Template", DEFAULT, find_template)
        description = description or _ask("Description", chosen.manifest.description, str)
    else:
        folder = folder_for(_DEFAULT_NAME if name is None else name)
    _show_created(create(folder, chosen or find_template(DEFAULT), description))


def _ask(label: str, default: str, read: Callable[[str], T]) -> T:
    from agentctl.cli.terminal import show_error
    from agentctl.errors import AgentctlError

    while True:
        try:
            return read(typer.prompt(label, default, err=True).strip() or default)
        except AgentctlError as error:
            show_error(error)


def _show_templates(console: "Console", indent: int = 0) -> None:
    from agentctl.cli.terminal import safe
    from agentctl.scaffold.templates import built_in_templates

    for name, template in built_in_templates().items():
        console.print(safe(f"{' ' * indent}{name:<11}", "bold cyan"), safe(template.manifest.summary), soft_wrap=True)


def _show_wrapped(wrapped: "Wrapped") -> None:
    from agentctl.cli.terminal import note
    from agentctl.scaffold.commands import steps_to_run

    executor, file = wrapped
    note(f"Wrote {file}, which serves {executor.name} from {executor.file}.", "bold green")
    if executor.card:
        note("Its card has what your AgentCard says outright. Add what that computes, and its security.", "")
    else:
        note("Its card has little more than a name. Add a description, skills and any security.", "")
    if executor.parameters:
        note(f"Fill in what {executor.name} needs: {', '.join(executor.parameters)}.", "bold yellow")
    _show_steps(steps_to_run(file))


def _show_steps(steps: list[str]) -> None:
    from agentctl.cli.terminal import note, out, safe

    note("\nNext:", "bold")
    for step in steps:
        out().print(safe(f"  {step}", "cyan"), soft_wrap=True)


def _show_created(created: "Created") -> None:
    from agentctl.cli.terminal import note, warn
    from agentctl.scaffold.commands import next_steps

    place = f"Created {created.folder}" if created.folder.name else "Added an agent here"
    note(f"{place} from the {created.template.name} template.", "bold green")
    for path in created.written:
        note(f"  {path}")
    if created.kept:
        note(f"Left as they were: {', '.join(created.kept.values())}", "")
    if "pyproject.toml" in created.kept:
        note("\n  ".join(["Add these to the project's dependencies:", *created.requirements]), "")
        if agents := [f'{name} = "{place}"' for name, place in created.template.manifest.agents.items()]:
            note("\n  ".join(["Add this to pyproject.toml:", "[tool.agentctl.agents]", *agents]), "")
    if created.not_ignored:
        warn(f"Add {' and '.join(created.not_ignored)} to .gitignore, to keep keys and conversations out of Git.")
    _show_steps(next_steps(created))
