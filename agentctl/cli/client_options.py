"""The options of the commands that call an agent, named as in the official A2A CLI specification."""

import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from agentctl.errors import UnreachableError, UsageError

if TYPE_CHECKING:
    from agentctl.client.remote import RemoteAgent
    from agentctl.protocol.model import Part

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_CONNECTION = "Connection"


class WireVersion(StrEnum):
    OLD = "0.3"
    NEW = "1.0"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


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
    WireVersion | None, _connection("--a2a-version", help="The version to speak. Default: the highest on the card.")
]
Output = Annotated[Format, Option("--output", "-o", help="json prints the agent's own objects.")]
File = Annotated[list[str] | None, Option("--file", metavar="PATH|URL", help="Attach a file or a link. Repeatable.")]
Data = Annotated[
    list[str] | None, Option("--data", metavar="JSON|PATH|-", help="Attach JSON: inline, a file or stdin. Repeatable.")
]
ContextId = Annotated[str | None, Option(metavar="ID", help="Go on with this conversation.")]
TaskId = Annotated[str | None, Option(metavar="ID", help="Answer this task's question.")]
SaveFiles = Annotated[Path | None, Option("--save-files", metavar="FOLDER", help="Save the agent's files here.")]


def connect(
    address: str | None,
    header: list[str] | None = None,
    bearer: str | None = None,
    api_key: str | None = None,
    timeout: str | None = None,
    version: str | None = None,
) -> "RemoteAgent":
    """With no address, this project's dev server."""
    from agentctl.client.credentials import Credentials
    from agentctl.client.remote import RemoteAgent

    wanted: Any = version and str(version)
    options = Credentials(header or (), bearer, api_key), read_timeout(timeout), wanted
    if address is not None:
        return RemoteAgent(address, *options)
    try:
        return RemoteAgent(_dev_server(), *options, stay=True)
    except UnreachableError as error:
        raise type(error)(error.cause, "Start your agent with `agentctl dev`, or name another with -a URL.") from None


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


def read_parts(text: str | None, files: list[str] | None = None, data: list[str] | None = None) -> "list[Part]":
    """A `-` for the text or for data reads stdin."""
    from agentctl.authoring.parts import file_part
    from agentctl.errors import AuthorError
    from agentctl.protocol.model import Part

    if [text, *(data or ())].count("-") > 1:
        raise UsageError("Only one part of a message can come from stdin.")
    parts = [] if text is None else [Part("text", _stdin() if text == "-" else as_utf8(text, "The text"))]
    for name in files or ():
        if re.match(r"\w\w+://", name):
            parts.append(Part("file", url=name, filename=name.partition("?")[0].rpartition("/")[2] or None))
            continue
        try:
            parts.append(file_part(Path(name).expanduser()))
        except (AuthorError, ValueError) as error:
            raise UsageError(f"--file: {getattr(error, 'cause', error)}") from None
    return parts + [Part("data", data=read_json(given)) for given in data or ()]


def read_json(given: str, flag: str = "--data") -> Any:
    import msgspec

    from agentctl.project import read_text

    is_inline = given.lstrip().startswith(("{", "[", '"'))
    text = _stdin() if given == "-" else as_utf8(given, flag) if is_inline else read_text(Path(given))
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        problem = str(error).removeprefix("JSON is malformed: ")
        cause = f"{flag if is_inline or given == '-' else given} is not valid JSON: {problem}."
        raise UsageError(cause, """Write it as '{"key": "value"}', with the quotes.""" if is_inline else "") from None


def _stdin() -> str:
    return as_utf8(sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape"), "Standard input")


def as_utf8(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{what} is not UTF-8 text.", "Attach other content with --file.") from None
    return text
