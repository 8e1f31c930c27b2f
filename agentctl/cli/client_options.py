"""The options of the commands that call an agent, named as in the official A2A CLI specification."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from typer import Option

from agentctl.errors import UnreachableError, UsageError

if TYPE_CHECKING:
    from agentctl.client.remote import RemoteAgent

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_CONNECTION = "Connection"


def _connection(*names: str, help: str, **options: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=_CONNECTION, show_envvar=False, **options)


Agent = Annotated[
    str | None,
    _connection(
        "--agent-card",
        "--agent",
        "-a",
        metavar="URL",
        envvar="A2ACLI_AGENT_CARD",
        help="The agent's URL, or its card's URL or file. Default: this project's dev server.",
    ),
]
Header = Annotated[
    list[str] | None,
    _connection("--header", "--svc-param", "-H", metavar="NAME:VALUE", help="Send this header. Repeatable."),
]
Bearer = Annotated[
    str | None,
    _connection("--bearer", metavar="TOKEN", envvar="A2ACLI_BEARER", help="A bearer token. Or set A2ACLI_BEARER."),
]
ApiKey = Annotated[
    str | None,
    _connection("--api-key", metavar="KEY", envvar="A2ACLI_API_KEY", help="An API key. Or set A2ACLI_API_KEY."),
]
Timeout = Annotated[
    str | None,
    _connection(
        "--timeout", metavar="TIME", help="Give up after this long, such as 30s or 2m. Default: 5m of silence."
    ),
]
A2AVersion = Annotated[
    Literal["0.3", "1.0"] | None,
    _connection("--a2a-version", help="The version to speak. Default: the highest on the card."),
]
Output = Annotated[Literal["text", "json"], Option("--output", "-o", help="json prints the agent's own objects.")]
File = Annotated[list[str] | None, Option("--file", metavar="PATH|URL", help="Attach a file or a link. Repeatable.")]
Data = Annotated[
    list[str] | None, Option("--data", metavar="JSON|PATH|-", help="Attach JSON: inline, a file or stdin. Repeatable.")
]
ContextId = Annotated[str | None, Option(metavar="ID", help="Go on with this conversation.")]
TaskId = Annotated[str | None, Option(metavar="ID", help="Answer this task's question.")]
SaveFiles = Annotated[Path | None, Option("--save-files", metavar="FOLDER", help="Save the agent's files here.")]


class ConnectionOptions(NamedTuple):
    agent: Agent = None
    header: Header = None
    bearer: Bearer = None
    api_key: ApiKey = None
    timeout: Timeout = None
    a2a_version: A2AVersion = None

    def open(self) -> "RemoteAgent":
        """With no agent named, this project's dev server."""
        from agentctl.client.credentials import Credentials
        from agentctl.client.remote import RemoteAgent

        credentials = Credentials(self.header or (), self.bearer, self.api_key)
        options = credentials, read_timeout(self.timeout), self.a2a_version
        if self.agent is not None:
            return RemoteAgent(self.agent, *options)
        try:
            return RemoteAgent(_dev_server(), *options, stay=True)
        except UnreachableError as error:
            fix = "Start your agent with `agentctl dev`, or name another with -a URL."
            raise type(error)(error.cause, fix) from None


def _dev_server() -> str:
    from agentctl.project import Project, Target
    from agentctl.protocol.addresses import local_url
    from agentctl.settings import load_settings

    project = Project.around(Path.cwd())
    settings = load_settings(Target(project, "agent", None, None, project.root), {})
    if not settings.port:
        raise UsageError("The project's port is 0, so its server could be anywhere.", "Name the agent with -a URL.")
    return local_url(settings.host, settings.port).removesuffix("/")


def read_timeout(timeout: str | None) -> float | None:
    if timeout is None:
        return None
    term = r"(\d*\.?\d+)(ms|s|m|h|$)"
    seconds = sum(float(number) * _SECONDS[unit or "s"] for number, unit in re.findall(term, timeout))
    if re.sub(term, "", timeout) or not 0 < seconds <= 1e6:
        raise UsageError(f"--timeout {timeout!r} is not a length of time.", "Write it as 500ms, 30s or 2m.")
    return seconds
