"""What `inspect` takes."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from typer import Argument, Option

from agentctl.cli.client_options import ApiKey, Bearer, Data, File, Header, Timeout


def _option(panel: str, help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


class Options(NamedTuple):
    target: Annotated[
        str | None,
        Argument(
            metavar="TARGET",
            help="A local agent, a URL, a capture, or - for stdin. Default: the project's agent, or the catalog.",
        ),
    ] = None
    message: Annotated[
        str | None, Option("--message", "-m", metavar="TEXT", help="What to send. Default: the card's first example.")
    ] = None
    reply: Annotated[list[str] | None, Option(metavar="TEXT", help="Answer a question. Repeatable.")] = None
    file: File = None
    data: Data = None
    catalog: Annotated[bool, _option("Other targets", "Every yield type and its frames.", "--catalog")] = False
    last: Annotated[bool, _option("Other targets", "The newest task that `dev` has stored.", "--last")] = False
    task_id: Annotated[
        str | None, _option("Other targets", "A stored task. With a URL, the task to answer.", metavar="ID")
    ] = None
    store: Annotated[str | None, _option("Other targets", "Where tasks are stored.", metavar="PLACE")] = None
    pretty: Annotated[bool, _option("Output", "Each yield above its frames, then the reply.", "--pretty")] = False
    output: Annotated[
        Literal["sse", "json"], _option("Output", "json is one object: frames and findings.", "--output", "-o")
    ] = "sse"
    a2a_version: Annotated[
        Literal["0.3", "1.0"] | None, _option("Output", "The wire. Default: 0.3, or a running agent's highest.")
    ] = None
    stable: Annotated[bool, _option("Output", "The same ids and times on every local run.", "--stable")] = False
    save: Annotated[Path | None, _option("Output", "Also write the exact bytes here.", metavar="FILE")] = None
    check: Annotated[bool, _option("Checks", "Print only the findings.", "--check")] = False
    strict: Annotated[bool, _option("Checks", "Fail on warnings too.", "--strict")] = False
    partial: Annotated[bool, _option("Checks", "The capture is a fragment, as from `emit`.", "--partial")] = False
    header: Header = None
    bearer: Bearer = None
    api_key: ApiKey = None
    timeout: Timeout = None
    context_id: Annotated[str | None, _option("Connection", "Go on with this conversation.", metavar="ID")] = None
