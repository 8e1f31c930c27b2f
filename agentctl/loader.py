"""Importing an author's code and finding the Server in it."""

import importlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from agentctl import faults
from agentctl.authoring import sdk
from agentctl.authoring.agent import Agent, RemoteChild, Team
from agentctl.errors import AgentctlError, AuthorError, UsageError
from agentctl.project import NoAgentError, Project, Target, target_in
from agentctl.server import Server, being_loaded, team_of
from agentctl.settings import Settings, read_agents
from agentctl.shell import pip_install


class _ContentCheckedLoader(importlib.machinery.SourceFileLoader):
    """Trusts cached bytecode by the source's content. Python goes by size and whole seconds, and misses quick edits."""

    @cached_property
    def _source(self) -> bytes:
        source = super().get_data(self.path)
        # Tracebacks and yields must show the code that runs, even once the file has been saved again.
        with suppress(SyntaxError, UnicodeDecodeError):  # the compiler is about to say so
            lines = [f"{line}\n" for line in importlib.util.decode_source(source).split("\n")]
            linecache.cache[self.path] = len(source), None, lines, self.path
        return source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> Mapping[str, Any]:
        return {"mtime": zlib.crc32(self._source), "size": len(self._source)}


class _ProjectFinder(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        is_source = spec and type(spec.loader) is importlib.machinery.SourceFileLoader
        if spec and spec.origin and is_source and not faults.is_library_file(spec.origin):
            spec.loader = _ContentCheckedLoader(fullname, spec.origin)
        return spec


def load_server(target: Target) -> Server:
    """Import the target, with the project's .env in the environment. Raises AuthorError if its code is at fault."""
    target.project.export_dotenv()
    for folder in (target.project.root / "src", target.project.root, target.import_root):
        if folder.is_dir() and sys.path[:1] != [str(folder)]:
            sys.path.insert(0, str(folder))
    if _ProjectFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), _ProjectFinder)
    importlib.invalidate_caches()
    mark = being_loaded.set(True)
    try:
        module = _import(target)
    except (Exception, SystemExit) as error:
        raise _explain(error, target) from error
    finally:
        being_loaded.reset(mark)
    return _pick_server(module, target)


def load_team(project: Project, settings: Settings) -> dict[str, Server | RemoteChild]:
    """Import each of the project's other agents that is not at a URL."""
    team: dict[str, Server | RemoteChild] = {}
    for name, place in settings.agents.items():
        try:
            is_remote = "://" in place
            team[name] = (
                RemoteChild(place, settings.agent_tokens.get(name))
                if is_remote
                else load_server(target_in(project, place))
            )
        except NoAgentError as error:
            raise AuthorError(f"{name} in [tool.agentctl.agents]: {error.cause}", error.fix) from None
    if unknown := [name for name in settings.expose if not isinstance(team.get(name), Server)]:
        raise UsageError(f"There is no local agent {unknown[0]!r} to expose.", "Name one from [tool.agentctl.agents].")
    return team


def load_agents(target: Target) -> tuple[Agent, Team]:
    """Import an agent and the project's other agents, to run them in this process with no server."""
    agent = load_server(target).definition
    return agent, team_of(load_team(target.project, Settings(**read_agents(target.project, os.environ))))


def _import(target: Target) -> ModuleType:
    if target.file and (target.file.parent == target.import_root):
        taken = target.module in sys.modules and getattr(sys.modules[target.module], "__file__", "") != str(target.file)
        if taken or not target.module.isidentifier() or target.file.suffix != ".py":
            return _import_by_path(target.file)
    return importlib.import_module(target.module)


def _import_by_path(file: Path) -> ModuleType:
    """Import a file that `import` cannot name, such as my-agent.py or json.py."""
    name = f"_agent_{zlib.crc32(os.fsencode(file)):x}"
    if name in sys.modules:
        return sys.modules[name]
    loader = _ContentCheckedLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _explain(error: BaseException, target: Target) -> AuthorError:
    cause, fix = f"{target} failed to load: {faults.summary(error)}", ""
    if isinstance(error, AgentctlError):
        cause, fix = error.cause, error.fix
    elif isinstance(error, ModuleNotFoundError) and error.name:
        if f"{target.module}.".startswith(f"{error.name}."):
            fix = "Name a Python file, a folder or package.module:server."
            return AuthorError(f"No agent found: there is no module {target.module}.", fix)
        fix = f"Check the name, or install the package that provides it: {pip_install(Path(sys.executable), 'PACKAGE')}"
    elif isinstance(error, ImportError):
        fix = sdk.import_fix(error) or ""
    explained = AuthorError(cause, fix)
    explained.trace = faults.author_traceback(error, with_message=not isinstance(error, AgentctlError))
    return explained


def _lines_for_executor(module: ModuleType) -> str | None:
    """Return the code that would serve an executor which a module has, or has the class of."""
    names = vars(module).items()
    found = [name for name, value in names if _is_executor_class(type(value))]
    for name, value in names:
        if isinstance(value, type) and _is_executor_class(value):
            found.append(
                f"{name}(...)" if any("__init__" in vars(base) for base in value.__mro__[:-1]) else f"{name}()"
            )
    card = next((name for name, value in names if sdk.name_of(value) == "AgentCard"), '{"name": "My agent"}')
    return f"    from agentctl import Server\n    server = Server.from_executor({found[0]}, {card})" if found else None


def _is_executor_class(kind: type) -> bool:
    return any(base.__name__ == "AgentExecutor" and base.__module__.startswith("a2a.") for base in kind.__mro__[1:])


def _pick_server(module: ModuleType, target: Target) -> Server:
    servers = {name: value for name, value in vars(module).items() if isinstance(value, Server)}
    place = str(target).removesuffix(f":{target.attribute}")
    if target.attribute:
        if target.attribute not in servers:
            fix = f"It has {', '.join(servers)}." if servers else ""
            raise AuthorError(f"No agent found: {place} has no Server named {target.attribute}.", fix)
        servers = {target.attribute: servers[target.attribute]}
    if not servers and (lines := _lines_for_executor(module)):
        fix = f"Add these lines, or run `agentctl new .` to get them in a file of their own:\n\n{lines}"
        raise AuthorError(f"No agent found: {place} has an executor, and no agentctl Server.", fix)
    if not servers:
        fix = "Add `server = Server()` and put `@server.agent()` above your function."
        raise AuthorError(f"No agent found: {place} has no agentctl Server.", fix)
    if len(set(servers.values())) > 1:
        fix = f"Name the one to use, such as {place}:{next(iter(servers))}."
        raise AuthorError(f"{place} has {len(servers)} servers: {', '.join(servers)}.", fix)
    server = next(iter(servers.values()))
    server.definition  # noqa: B018  (raises if no function was decorated)
    return server
