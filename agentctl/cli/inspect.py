import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer
from typer import Argument, Option

from agentctl.cli.client_options import ApiKey, Bearer, Data, File, Header, Timeout
from agentctl.errors import AgentctlError, UsageError

if TYPE_CHECKING:
    from agentctl.cli.inspect_script import Script
    from agentctl.cli.views.report import Report
    from agentctl.project import Target

Kind = Literal["the catalog", "a local agent", "a running agent", "a capture", "a stored task"]

_SENDING = {"message", "reply", "file", "data", "timeout"}
_OPTIONS_OF: dict[Kind, set[str]] = {
    "the catalog": {"a2a_version", "stable"},
    "a local agent": {"a2a_version", "stable", "save", *_SENDING},
    "a running agent": {"a2a_version", "save", "header", "task_id", "context_id", *_SENDING},
    "a capture": {"partial", "save"},
    "a stored task": {"a2a_version", "save", "task_id", "store"},
}
_ADDRESS = re.compile(r"(?i)\w\w+://|(\[[\da-f:]+\]|[\w.-]+):\d+(/|$)")
_CAPTURE_NAME = re.compile(r"(?i)\.(sse|json|jsonl|ndjson|txt|log)$")


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    epilog = "Exits with 1 if a check finds an error, or if a local agent raises an exception."
    app.command(epilog=epilog)(inspect)


def _option(panel: str, help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


def inspect(
    target: Annotated[
        str | None,
        Argument(
            metavar="TARGET",
            help="A local agent, a URL, a capture, or - for stdin. Default: the project's agent, or the catalog.",
        ),
    ] = None,
    message: Annotated[
        str | None, Option("--message", "-m", metavar="TEXT", help="What to send. Default: the card's first example.")
    ] = None,
    reply: Annotated[list[str] | None, Option(metavar="TEXT", help="Answer a question. Repeatable.")] = None,
    file: File = None,
    data: Data = None,
    catalog: Annotated[bool, _option("Other targets", "Every yield type and its frames.", "--catalog")] = False,
    last: Annotated[bool, _option("Other targets", "The newest task that `dev` has stored.", "--last")] = False,
    task_id: Annotated[
        str | None, _option("Other targets", "A stored task. With a URL, the task to answer.", metavar="ID")
    ] = None,
    store: Annotated[str | None, _option("Other targets", "Where tasks are stored.", metavar="PLACE")] = None,
    pretty: Annotated[bool, _option("Output", "Each yield above its frames, then the reply.", "--pretty")] = False,
    output: Annotated[
        Literal["sse", "json"], _option("Output", "json is one object: frames and findings.", "--output", "-o")
    ] = "sse",
    a2a_version: Annotated[
        Literal["0.3", "1.0"] | None, _option("Output", "Default: 0.3, or the highest on a running agent's card.")
    ] = None,
    stable: Annotated[bool, _option("Output", "The same ids and times on every local run.", "--stable")] = False,
    save: Annotated[Path | None, _option("Output", "Also write the exact bytes here.", metavar="FILE")] = None,
    check: Annotated[bool, _option("Checks", "Print only the findings.", "--check")] = False,
    strict: Annotated[bool, _option("Checks", "Fail on warnings too.", "--strict")] = False,
    partial: Annotated[bool, _option("Checks", "The capture is a fragment, as from `emit`.", "--partial")] = False,
    header: Header = None,
    bearer: Bearer = None,
    api_key: ApiKey = None,
    timeout: Timeout = None,
    context_id: Annotated[str | None, _option("Connection", "Go on with this conversation.", metavar="ID")] = None,
) -> None:
    """Show and check frames: of a local agent, a running agent, a capture, or every yield type."""
    _Inspection(**locals()).run()


class _Inspection(SimpleNamespace):
    """Its attributes are the command's parameters."""

    def run(self) -> None:
        from agentctl.cli.terminal import data_stream, warn

        kind = self._kind()
        if self.pretty and self.output == "json":
            raise UsageError("--pretty is for people and -o json is for programs.", "Choose one.")
        if self.save and self.save.suffix == ".py":
            raise UsageError(f"--save would write frames over {self.save}.", "Name a file such as capture.sse.")
        if kind == "a local agent":
            from agentctl.cli.environment import enter_project_environment

            enter_project_environment(self._local().project)
        data_stream()  # from here on, what an agent prints goes to stderr
        for name in sorted(set().union(*_OPTIONS_OF.values()) - _OPTIONS_OF[kind]):
            if getattr(self, name):
                warn(f"--{name.replace('_', '-')} does nothing for {kind}.")
        if kind == "the catalog":
            from agentctl.cli.views.catalog import show_catalog

            show_catalog(self.a2a_version or "0.3", "pretty" if self.pretty else self.output)
            return
        report = self._report()
        try:
            with ExitStack() as resources:
                self._read(kind, report, resources)
        except AgentctlError as error:
            report.finish(error.cause)
            raise
        except KeyboardInterrupt:
            report.finish("Interrupted.")
            raise
        report.finish()
        raise typer.Exit(0 if report.has_passed else 1)

    def _kind(self) -> Kind:
        target = self.target or ""
        kind: Kind = "a local agent"
        if _ADDRESS.match(target) and not Path(target[:200]).exists():
            kind = "a running agent"
        elif _is_capture(target):
            kind = "a capture"
        if (self.catalog and (target or self.last or self.task_id)) or (
            self.last and (kind != "a local agent" or self.task_id)
        ):
            raise UsageError("That names two things to inspect.", "Give one of TARGET, --catalog, --last or --task-id.")
        if kind == "a local agent" and (self.last or self.task_id is not None):
            return "a stored task"
        is_for_an_agent = target or self.check or self.strict or any(getattr(self, name) for name in _SENDING)
        return "the catalog" if self.catalog or not (is_for_an_agent or _has_agent_here()) else kind

    def _local(self) -> "Target":
        from agentctl.project import find_target

        return find_target(self.target)

    def _report(self) -> "Report":
        from agentctl.cli.views.report import JsonReport, Report, WireReport

        if self.output == "json":
            return JsonReport(self.strict, has_frames=not self.check)
        if self.check or not self.pretty:
            return (Report if self.check else WireReport)(self.strict)
        from agentctl.cli.views.reading import ReadingReport

        return ReadingReport(self.strict)

    def _script(self) -> "Script":
        from agentctl.cli.client_options import read_parts
        from agentctl.cli.inspect_script import Script

        return Script(read_parts(self.message, self.file, self.data), [read_parts(text) for text in self.reply or ()])

    def _saver(self, resources: ExitStack) -> Callable[[bytes], object]:
        if not self.save:
            return lambda data: None
        from agentctl.client.capture_file import CaptureFile

        return resources.enter_context(CaptureFile(self.save)).write

    def _read(self, kind: Kind, report: "Report", resources: ExitStack) -> None:
        if kind == "a capture":
            from agentctl.cli.inspect_foreign import read_capture

            file = resources.enter_context(_open_capture(self.target or "-", self.save))
            name = "Standard input" if self.target == "-" else str(self.target)
            read_capture(file, name, self.partial, report, self._saver(resources))
        elif kind == "a running agent":
            from agentctl.cli.client_options import connect
            from agentctl.cli.inspect_foreign import read_remote
            from agentctl.cli.inspect_script import Outcome
            from agentctl.client.probe import Probe

            script = self._script()
            agent = connect(self.target, self.header, self.bearer, self.api_key, self.timeout, self.a2a_version)
            probe = resources.enter_context(Probe(resources.enter_context(agent), self.save))
            read_remote(probe, script, Outcome(self.task_id, self.context_id), report)
        elif kind == "a stored task":
            from agentctl.cli.inspect_own import read_stored
            from agentctl.project import target_of_file
            from agentctl.settings import load_settings

            owner = target_of_file(Path.cwd() / "agent.py") if self.store and not self.target else self._local()
            settings = load_settings(owner, {"store": self.store})
            read_stored(settings, self.task_id, self.a2a_version, report, self._saver(resources))
        else:
            from agentctl.cli.client_options import read_timeout
            from agentctl.cli.inspect_own import read_agent

            script, timeout, save = self._script(), read_timeout(self.timeout), self._saver(resources)
            read_agent(self._local(), script, self.a2a_version or "0.3", self.stable, timeout, report, save)


def _is_capture(target: str) -> bool:
    """Any file that is not Python. One that is missing goes by its name, so that the error speaks of a file."""
    if os.path.exists(target):  # noqa: PTH110  (Path.exists raises for a name that is too long)
        return not (Path(target).is_dir() or target.endswith(".py"))
    return target == "-" or bool(_CAPTURE_NAME.search(target))


def _has_agent_here() -> bool:
    from agentctl.project import Project

    project = Project.around(Path.cwd())
    return "agent" in project.config or any((home / "agent.py").is_file() for home in (Path.cwd(), project.root))


def _open_capture(name: str, save: Path | None) -> BufferedReader:
    try:
        file = cast(BufferedReader, sys.stdin.buffer) if name == "-" else Path(name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise AgentctlError(f"Cannot read {name}: {error.strerror}.") from None
    if save and save.exists() and os.path.samestat(save.stat(), os.fstat(file.fileno())):
        raise UsageError(f"--save would write over {save} while it is being read.", "Name another file.")
    return file
