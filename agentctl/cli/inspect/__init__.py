"""`agentctl inspect`. Each kind of target has a module here, whose `read` tells a report what it finds."""

from contextlib import ExitStack
from importlib import import_module
from typing import TYPE_CHECKING

import typer

from agentctl.cli.command import check_output, with_option_groups
from agentctl.cli.inspect.options import InspectOptions
from agentctl.errors import AgentctlError, UsageError

if TYPE_CHECKING:
    from agentctl.cli.views.report import Report


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    app.command(epilog="Exits with 1 if a check finds an error, or if a local agent raises an exception.")(inspect)


@with_option_groups
def inspect(options: InspectOptions) -> None:
    """Show and check frames: of a local agent, a running agent, a capture, or every yield type."""
    from agentctl.cli.environment import enter_project_environment
    from agentctl.cli.inspect.options import kind_of
    from agentctl.cli.terminal import data_stream, warn
    from agentctl.project import find_target

    kind = kind_of(options)
    check_output(options.pretty, options.output)
    if options.save and options.save.suffix.lower() == ".py":
        raise UsageError(f"--save would write frames over {options.save}.", "Name a file such as capture.sse.")
    if kind.module == "local":
        enter_project_environment(find_target(options.target).project)
    data_stream()  # From here on, what an agent prints goes to stderr.
    for flag in kind.idle_flags(options):
        warn(f"{flag} does nothing for {kind.name}.")
    if kind.module:
        _check(kind.module, options)
    else:
        from agentctl.cli.views.yields import show_catalog

        show_catalog(options.wire(), "pretty" if options.pretty else options.output)


def _check(module: str, options: InspectOptions) -> None:
    report = _report(options)
    try:
        with ExitStack() as resources:
            import_module(f"{__name__}.{module}").read(options, report, resources)
    except AgentctlError as error:
        report.finish(error.cause)
        raise
    except KeyboardInterrupt:
        report.finish("Interrupted.")
        raise
    report.finish()
    raise typer.Exit(0 if report.has_passed else 1)


def _report(options: InspectOptions) -> "Report":
    from agentctl.cli.views.report import JsonReport, Report, WireReport

    if options.output == "json":
        return JsonReport(options.strict, has_frames=not options.check)
    if options.check or not options.pretty:
        return (Report if options.check else WireReport)(options.strict)
    from agentctl.cli.views.reading import ReadingReport

    return ReadingReport(options.strict)
