"""The object that an author's file is built around."""

import inspect
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from agentctl.authoring.agent import Agent, CardOptions, RemoteChild, Team, describe, describe_card
from agentctl.authoring.agent_stack import check_run_arguments, missing_member
from agentctl.authoring.executor import Executor
from agentctl.authoring.function import AgentFunction
from agentctl.errors import AuthorError
from agentctl.faults import is_library_file
from agentctl.project import Project, Target, target_of_file
from agentctl.protocol.model import AnswerMode
from agentctl.settings import Settings, load_settings

if TYPE_CHECKING:
    from agentctl.http.app import AgentApp
    from agentctl.http.authenticator import Authenticator, AuthHook
    from agentctl.http.production import WorkerSlot

F = TypeVar("F", bound=Callable[..., Any])
Lifespan = AbstractAsyncContextManager[Any] | Callable[..., AbstractAsyncContextManager[Any]]

being_loaded = ContextVar("being_loaded", default=False)  # A command is importing the file, and will do the serving.
_store_users: weakref.WeakValueDictionary[str, "Server"] = weakref.WeakValueDictionary()


class Server:
    """Serves one agent.

    `auth` takes each request and returns its caller, or None to refuse it. `auth_scheme` is the OpenAPI security
    scheme to put on the card, if that is not a bearer token. For several schemes, both are dicts by name. Every caller
    needs `scopes`, and what every skill's `security` asks for, unless the agent `checks_skills` itself. `lifespan` is
    an async context manager, or a function that returns one, which is open in each process for as long as it serves.
    """

    def __init__(
        self,
        *,
        auth: "AuthHook | Mapping[str, AuthHook] | None" = None,
        auth_scheme: dict[str, Any] | None = None,
        scopes: Sequence[str] = (),
        checks_skills: bool = False,
        lifespan: Lifespan | None = None,
    ) -> None:
        self._authenticator: Authenticator | None = None
        if auth:
            from agentctl.http import authenticator

            self._authenticator = authenticator.Authenticator(auth, auth_scheme, scopes)
        elif scopes:
            raise AuthorError("Server(scopes=...) needs an auth hook that gives callers their scopes.", "Add auth=.")
        self._checks_skills = checks_skills
        self._extended_card: Callable[..., Any] | None = None
        self._ready_checks: list[Callable[[], Any]] = []
        self._lifespan = None if lifespan is None else _as_factory(lifespan, self)
        self._agent: Agent | None = None
        self._quick_reply: AgentFunction | None = None
        self._on_startup: list[Callable[[], Any]] = []
        self._on_shutdown: list[Callable[[], Any]] = []
        self._file = ""  # The agent is defined here.

    if not TYPE_CHECKING:  # A type checker must go on reporting names that do not exist.

        def __getattr__(self, name: str) -> object:
            raise missing_member("Server", name)

    @classmethod
    def from_executor(
        cls,
        executor: object,
        card: object,
        *,
        auth: "AuthHook | Mapping[str, AuthHook] | None" = None,
        auth_scheme: dict[str, Any] | None = None,
        scopes: Sequence[str] = (),
        checks_skills: bool = False,
        lifespan: Lifespan | None = None,
    ) -> "Server":
        """Serve an a2a-sdk AgentExecutor as it is. `card` is its AgentCard, or that card's JSON as a dict."""
        called = Executor(executor)
        profile = describe_card(called, card)
        schemes = profile.schemes or {}
        if isinstance(auth, Mapping):
            scheme: Any = auth_scheme or {name: schemes.get(name) for name in auth}
        else:
            scheme = auth_scheme or getattr(auth, "scheme", None) or next(iter(schemes.values()), None)
        server = cls(auth=auth, auth_scheme=scheme, scopes=scopes, checks_skills=checks_skills, lifespan=lifespan)
        server._agent = Agent(called, profile, answer="status")
        server._file = sys._getframe(1).f_code.co_filename
        return server

    @overload
    def agent(self, name: F, /) -> F: ...

    @overload
    def agent(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        resumable: bool = False,
        per_turn: bool = False,
        answer: AnswerMode = "both",
        **card: Unpack[CardOptions],
    ) -> Callable[[F], F]: ...

    def agent(
        self,
        name: Any = None,
        description: str | None = None,
        *,
        resumable: bool = False,
        per_turn: bool = False,
        answer: AnswerMode = "both",
        **card: Unpack[CardOptions],
    ) -> Any:
        """Make a function the agent. With `resumable`, a task outlives its process by being replayed.

        With `per_turn`, the function is called afresh for each message, and a question ends the call.
        `answer` says how text goes out: as tokens ("status"), as one artifact at the end ("artifact"), or "both".
        """
        if callable(name):
            return self.agent()(name)

        def register(function: F) -> F:
            called = AgentFunction(function)
            if self._agent:
                cause = f"One Server has two agents: {self._agent.function.name}() and {called.name}()."
                raise AuthorError(cause, "Give each a Server of its own, or remove one @server.agent().")
            profile = describe(called, name, description, card)
            self._agent = Agent(called, profile, resumable, answer, per_turn)
            code = getattr(inspect.unwrap(function), "__code__", None)
            self._file = code.co_filename if code else ""
            return function

        return register

    def quick_reply(self, function: F) -> F:
        """Let a function see each new message first. What it returns is sent as a bare Message, with no task.

        If it returns None, the agent starts a task as usual.
        """
        self._quick_reply = AgentFunction(function)
        return function

    def extended_card(self, function: F) -> F:
        """Let a function say what a known caller's card has beyond the public one. It takes the `Caller`.

        It returns a dict of the card's options, whose skills and extensions are added, or a whole AgentCard.
        """
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise AuthorError("An extended_card function must take the caller.", "Give it one parameter.") from None
        self._extended_card = function
        return function

    def ready_check(self, function: F) -> F:
        """Make /readyz fail while a function, sync or async, raises or returns False."""
        self._ready_checks.append(function)
        return function

    def on_startup(self, function: F) -> F:
        """Run a function, sync or async, in each serving process before its first task."""
        self._on_startup.append(function)
        return function

    def on_shutdown(self, function: F) -> F:
        """Run a function, sync or async, in each serving process after its last task."""
        self._on_shutdown.append(function)
        return function

    @property
    def definition(self) -> Agent:
        if self._agent is None:
            raise AuthorError("No agent found: the Server has none.", "Put `@server.agent()` above your function.")
        agent = self._agent  # Hooks may be declared before the agent or after it.
        agent.quick_reply, agent.extended_card = self._quick_reply, self._extended_card
        agent.lifespan, agent.on_startup, agent.on_shutdown = self._lifespan, self._on_startup, self._on_shutdown
        agent.ready_checks, agent.checks_skills = self._ready_checks, self._checks_skills
        return agent

    def authenticator(self, settings: Settings) -> "Authenticator | None":
        if self._authenticator or not settings.tokens:
            return self._authenticator
        from agentctl.auth import BearerTokens
        from agentctl.http.authenticator import Authenticator

        return Authenticator(BearerTokens(settings.tokens))

    def _target(self) -> Target:
        file = Path(self._file).resolve()
        if not file.is_file() or is_library_file(str(file)):
            file = Path.cwd() / "agent.py"
        return target_of_file(file)

    @cached_property
    def app(self) -> "AgentApp":
        """An ASGI app, to serve by itself or to mount in Starlette or FastAPI."""
        return self.create_app()

    def create_app(self, **overrides: object) -> "AgentApp":
        """Like `app`, with settings such as `store` or `public_url` that beat the project's."""
        settings = load_settings(self._target(), overrides, for_server=True)
        if settings.store != "memory" and _store_users.setdefault(settings.store, self) is not self:
            fix = 'Give each its own, such as server.create_app(store="/var/lib/agents/second.db").'
            raise AuthorError("Two Servers would share one store, and so mix their conversations.", fix)
        return self.make_app(self._target().project, settings)

    def make_app(self, project: Project, settings: Settings, **options: Any) -> "AgentApp":
        """Make the app from settings that are already loaded. This imports the project's other agents."""
        from agentctl.http.app import AgentApp, Exposed
        from agentctl.loader import load_team

        auth, members = self.authenticator(settings), load_team(project, settings)
        local = {name: member for name, member in members.items() if isinstance(member, Server)}
        # An agent with no auth of its own is behind the main one's.
        names = local if options.get("mode") == "dev" else settings.expose
        exposed = [Exposed(name, local[name].definition, local[name]._authenticator or auth) for name in names]
        exposed.insert(0, Exposed("", self.definition, auth))
        for each in () if options.get("mode") == "dev" or settings.no_auth else exposed:
            profile = each.agent.profile
            if any(secured and secured.security for secured in (profile.secured, *profile.skills)) and not each.auth:
                # On the SDK's server a middleware checked them, and it did not come along with the executor.
                fix = "Give the Server an auth= hook. If the agent or a proxy checks them, set no-auth."
                raise AuthorError(
                    f"The card of {each.agent.profile.name} asks for credentials that nothing checks.", fix
                )
        return AgentApp(exposed, team_of(members), settings, **options)

    def run(self, host: str | None = None, port: int | None = None, **settings: object) -> None:
        """Serve in this process until it is told to stop. Keywords are settings, as flags are for `agentctl serve`."""
        check_run_arguments(settings)
        if being_loaded.get():
            return
        target = self._target()
        target.project.export_dotenv()
        self.serve_with(
            target.project, load_settings(target, {"host": host, "port": port, **settings}, for_server=True)
        )

    def serve_with(self, project: Project, settings: Settings, slot: "WorkerSlot | None" = None) -> None:
        """Serve with settings that are already loaded, as `run` and `agentctl serve` do."""
        from agentctl.http.production import serve

        serve(self.make_app(project, settings, mode="serve"), slot)


def team_of(members: Mapping[str, Server | RemoteChild]) -> Team:
    return {name: member.definition if isinstance(member, Server) else member for name, member in members.items()}


def _as_factory(lifespan: Any, server: Server) -> Callable[[], AbstractAsyncContextManager[Any]]:
    if hasattr(lifespan, "__aenter__") and not isinstance(lifespan, type):
        return lambda: lifespan
    if not callable(lifespan) or inspect.isasyncgenfunction(lifespan) or inspect.iscoroutinefunction(lifespan):
        fix = "Put @contextlib.asynccontextmanager above a function that yields once."
        raise AuthorError("Server(lifespan=...) is not an async context manager.", fix)
    # As in FastAPI, the function may take the server.
    takes_server = any(each.default is each.empty for each in inspect.signature(lifespan).parameters.values())
    return lambda: lifespan(server) if takes_server else lifespan()
