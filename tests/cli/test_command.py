"""A command that skips Typer's conversion gets just the values, and the errors, that Typer would give it."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import pytest
import typer
from typer.core import TyperCommand
from typer.testing import CliRunner

from agentctl.cli.command import Command, with_option_groups


class Shared(NamedTuple):
    token: Annotated[str | None, typer.Option(envvar="TEST_TOKEN")] = None
    wire: Annotated[Literal["0.3", "1.0"] | None, typer.Option()] = None


def outcome(kind, arguments, env):
    app, calls = typer.Typer(), []

    @app.command(cls=kind)
    @with_option_groups
    def command(
        name: Annotated[str, typer.Argument()],
        tags: Annotated[list[str] | None, typer.Option("--tag")] = None,
        loud: Annotated[bool, typer.Option("--loud")] = False,
        form: Annotated[Literal["sse", "json"], typer.Option()] = "sse",
        limit: Annotated[int, typer.Option(min=1)] = 20,
        folder: Annotated[Path | None, typer.Option()] = None,
        *,
        shared: Shared,
    ):
        calls.append((name, tags, loud, form, limit, folder, shared))

    result = CliRunner().invoke(app, arguments.split(), env=env)
    return result.exit_code, result.output, calls


@pytest.mark.parametrize("env", [{}, {"TEST_TOKEN": "secret"}])
@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        ("x", 0),
        ("x --tag a --tag b --loud", 0),
        ("x --form json --wire 1.0 --token t", 0),
        ("x --limit 5 --folder out", 0),
        ("x --help", 0),
        ("", 2),
        ("x y", 2),
        ("x --form xml", 2),
        ("x --wire 2.0", 2),
        ("x --limit 0", 2),
        ("x --unknown", 2),
    ],
)
def test_values_and_errors_are_typers(arguments, exit_code, env):
    ours = outcome(Command, arguments, env)
    assert ours[0] == exit_code
    assert ours == outcome(TyperCommand, arguments, env)


def test_a_group_of_options_arrives_as_its_tuple():
    _, _, [call] = outcome(Command, "x --wire 1.0 --token t", {})
    assert call[-1] == Shared("t", "1.0")
