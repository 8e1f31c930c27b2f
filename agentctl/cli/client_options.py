"""The options of the commands that call an agent, named as in the official A2A CLI specification."""

import re
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypeVar

from typer import Option

from agentctl.errors import AgentctlError, InvalidAnswerError, RefusedError, TimedOutError, UnreachableError, UsageError

if TYPE_CHECKING:
    import asyncio

    from agentctl.client.remote import RemoteAgent

T = TypeVar("T")

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_CONNECTION = "Connection"


def _connection(*names: str, help: str, **options: Any) -> Any:
    return Option(*names, help=help, rich_help_panel=_CONNECTION, show_envvar=False, **options)


AgentOption = Annotated[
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
HeaderOption = Annotated[
    list[str] | None,
    _connection("--header", "--svc-param", "-H", metavar="NAME:VALUE", help="Send this header. Repeatable."),
]
BearerOption = Annotated[
    str | None,
    _connection("--bearer", metavar="TOKEN", envvar="A2ACLI_BEARER", help="A bearer token. Or set A2ACLI_BEARER."),
]
ApiKeyOption = Annotated[
    str | None,
    _connection("--api-key", metavar="KEY", envvar="A2ACLI_API_KEY", help="An API key. Or set A2ACLI_API_KEY."),
]
TimeoutOption = Annotated[
    str | None,
    _connection(
        "--timeout", metavar="TIME", help="Give up after this long, such as 30s or 2m. Default: 5m of silence."
    ),
]
A2AVersionOption = Annotated[
    Literal["0.3", "1.0"] | None,
    _connection("--a2a-version", help="The version to speak. Default: the card's first choice."),
]
BindingOption = Annotated[
    Literal["jsonrpc", "rest"] | None,
    _connection("--binding", help="Speak JSON-RPC or HTTP+JSON. Default: the card's first choice."),
]
CardKeyOption = Annotated[
    str | None,
    _connection("--card-key", metavar="FILE", help="Go on only if this public key has signed the agent's card."),
]
ExtensionOption = Annotated[
    list[str] | None, _connection("--extension", metavar="URI", help="Ask for this extension. Repeatable.")
]
MessageMetadataOption = Annotated[
    str | None, Option(metavar="JSON", help="An object to send as the message's metadata, which extensions read.")
]
OutputOption = Annotated[Literal["text", "json"], Option("--output", "-o", help="json prints the agent's own objects.")]
FileOption = Annotated[
    list[str] | None, Option("--file", metavar="PATH|URL", help="Attach a file or a link. Repeatable.")
]
DataOption = Annotated[
    list[str] | None, Option("--data", metavar="JSON|PATH|-", help="Attach JSON: inline, a file or stdin. Repeatable.")
]
ContextIdOption = Annotated[str | None, Option(metavar="ID", help="Go on with this conversation.")]
TaskIdOption = Annotated[str | None, Option(metavar="ID", help="Answer this task's question.")]
SaveFilesOption = Annotated[Path | None, Option("--save-files", metavar="FOLDER", help="Save the agent's files here.")]


class AgentSession(NamedTuple):
    """An open agent, and the event loop on which a command calls it."""

    remote: "RemoteAgent"
    runner: "asyncio.Runner"

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run async work to its end. An error's fix then names the flag or command that helps."""
        try:
            return self.runner.run(work)
        except AgentctlError as error:
            error.fix = self._fix_for(error) or error.fix
            raise

    def _fix_for(self, error: AgentctlError) -> str | None:
        from agentctl.client import failures
        from agentctl.protocol.errors import Code

        match error:
            case failures.NoCredentialsError():
                return "Give credentials with --bearer, --api-key or -H."
            case failures.UnreachableEndpointError():
                return "The agent's card names that URL. Correct it there; in agentctl, with --public-url."
            case InvalidAnswerError(fix=""):
                return f"`agentctl inspect {self.remote.address}` shows and checks what the agent sends."
            case TimedOutError(fix=""):
                return "Allow more with --timeout."
            case RefusedError(code=Code.VERSION_NOT_SUPPORTED):
                return "Try the other version with --a2a-version."
            # A 0.3 server has none of the methods of 1.0, and some of them call that an invalid request.
            case (
                RefusedError(code=Code.METHOD_NOT_FOUND)
                | RefusedError(code=Code.INVALID_REQUEST, http_status=200 | 400)
            ):
                is_new = self.remote.endpoint.version == "1.0"
                return "If this server speaks only A2A 0.3, whatever its card says, add --a2a-version 0.3." * is_new
        return None


class ConnectionOptions(NamedTuple):
    agent: AgentOption = None
    header: HeaderOption = None
    bearer: BearerOption = None
    api_key: ApiKeyOption = None
    timeout: TimeoutOption = None
    a2a_version: A2AVersionOption = None
    binding: BindingOption = None
    card_key: CardKeyOption = None
    extension: ExtensionOption = None

    @contextmanager
    def open(self) -> Iterator[AgentSession]:
        """Connect to the agent that is named, or else to this project's dev server."""
        import asyncio

        from agentctl.cli.terminal import note
        from agentctl.client.credentials import Credentials
        from agentctl.client.remote import RemoteAgent
        from agentctl.printable import redactor

        credentials = Credentials(self.header or (), self.bearer, self.api_key, redactor)
        if faulty := [uri for uri in self.extension or () if not re.fullmatch(r"[!-+\--~]+", uri)]:
            raise UsageError(f"--extension {faulty[0]!r} is not a URI.", "Give each extension a flag of its own.")
        address, is_own = _dev_server() if self.agent is None else self.agent, self.agent is None
        timeout = read_timeout(self.timeout)
        remote = RemoteAgent(
            address,
            credentials,
            timeout,
            self.a2a_version,
            is_own,
            self.extension or (),
            binding=self.binding,
            card_key=self.card_key,
        )
        remote.on_break = lambda: note("The stream broke off. Subscribing again...")
        with asyncio.Runner() as runner:
            session = AgentSession(remote, runner)
            try:
                session.run(remote.__aenter__())
            except UnreachableError as error:
                error.fix = "Start your agent with `agentctl dev`, or name another with -a URL." * is_own or error.fix
                raise
            try:
                yield session
            finally:
                runner.run(remote.__aexit__())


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


def run_within(work: Coroutine[Any, Any, T], seconds: float | None) -> T:
    """Run a local agent to its end, or until --timeout."""
    import asyncio

    try:
        return asyncio.run(asyncio.wait_for(work, seconds))
    except TimeoutError:
        raise TimedOutError(f"The agent did not finish within {seconds:g} s.", "Raise --timeout.") from None
