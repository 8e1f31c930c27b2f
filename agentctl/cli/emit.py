import gc
import shlex
from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer
from typer import Argument, Option

from agentctl.cli.command import check_output, with_parameters
from agentctl.errors import AgentctlError, AuthorError, UsageError

if TYPE_CHECKING:
    from agentctl.emit.catalog import YieldType
    from agentctl.emit.preview import Preview
    from agentctl.protocol.wire.frames import Frame

_PINS = "Ids and times"


def register(app: typer.Typer, arguments: list[str] | None) -> None:
    group = typer.Typer(
        help="Print the frames that one yield sends. Each kind runs with no arguments, on a sample.",
        no_args_is_help=True,
        subcommand_metavar="KIND [VALUE]...",
    )
    app.add_typer(group, name="emit")
    if arguments is None:
        return
    from agentctl.emit.catalog import CATALOG, EXPRESSION

    kinds = {**CATALOG, EXPRESSION.kind: EXPRESSION}
    for kind in arguments[:1] if arguments and arguments[0] in kinds else kinds:
        group.command(kind, help=kinds[kind].summary, rich_help_panel="Kinds")(_command(kinds[kind]))


def _command(entry: "YieldType") -> Callable[..., None]:
    """Return a command with the parameters of the catalog's function, and then those of `emit`."""
    own = signature(entry.write).parameters
    shared = list(signature(emit).parameters.values())[1:]

    def command(**given: Any) -> None:
        sources = entry.write(**{name: given[name] for name in own if given[name] is not None and given[name] != []})
        emit(sources, **{parameter.name: given[parameter.name] for parameter in shared})

    # A parameter with no help of its own, such as message_id, is filled by the shared option of that name.
    described = [_for_typer(each) for each in own.values() if get_origin(each.annotation) is Annotated]
    return with_parameters(command, [*described, *shared])


def _for_typer(parameter: Parameter) -> Parameter:
    kind, help_text = get_args(parameter.annotation)
    default = parameter.default
    if get_origin(kind) is Sequence:
        kind = list[str]
        sample, default = ((), default) if default is parameter.empty else (default, None)
        info = Argument(help=help_text, show_default=shlex.join(sample) or False)
    else:
        info = (Option if parameter.kind is parameter.KEYWORD_ONLY else Argument)(help=help_text)
    return parameter.replace(annotation=Annotated[kind, info], default=default)


def _pin(what: str, metavar: str = "ID") -> Any:
    return Option(metavar=metavar, help=f"Pin {what}.", rich_help_panel=_PINS)


def emit(
    sources: list[str],
    *,
    pretty: Annotated[bool, Option("--pretty", help="Show the Python, then its frames, highlighted.")] = False,
    full: Annotated[bool, Option("--full", help="Print the request's whole stream.")] = False,
    answer: Annotated[Literal["both", "status", "artifact"], Option(help="The agent's `answer`, for --full.")] = "both",
    output: Annotated[Literal["sse", "json"], Option("--output", "-o", help="json is one frame a line.")] = "sse",
    a2a_version: Annotated[Literal["0.3", "1.0"], Option(help="The wire version.")] = "0.3",
    binding: Annotated[Literal["jsonrpc", "rest"], Option(help="JSON-RPC, or HTTP+JSON.")] = "jsonrpc",
    stable: Annotated[bool, Option("--stable", help="The same on every run.", rich_help_panel=_PINS)] = False,
    request_id: Annotated[str, _pin("the JSON-RPC id. Digits make a number")] = "1",
    context_id: Annotated[str | None, _pin("the context's id")] = None,
    task_id: Annotated[str | None, _pin("the task's id")] = None,
    message_id: Annotated[str | None, _pin("the message's id")] = None,
    artifact_id: Annotated[str | None, _pin("the artifact's id")] = None,
    timestamp: Annotated[str | None, _pin("the time, such as 2025-11-25T10:25:25Z", "TIME")] = None,
) -> None:
    from agentctl.cli.terminal import data_stream, note, warn, write_bytes
    from agentctl.emit.preview import PinnedStamps, Preview, read_request_id
    from agentctl.protocol.model import wire_of

    check_output(pretty, output)
    data_stream()  # An expression may print.
    stamps = PinnedStamps(stable, task_id, context_id, message_id, artifact_id, timestamp)
    preview = Preview(wire_of(a2a_version, binding), stamps, read_request_id(request_id))
    steps: list[tuple[str | None, list[Frame]]] = []
    if full:
        steps.append((None, preview.opening("Hello", stamps.client_message_id, answer)))
    for source in sources:
        if preview.has_closed:
            warn(f"The stream has ended, so this is not sent: {source}")
        else:
            steps.append((source, _frames(preview, source)))
    if full:
        steps.append((None, preview.closing()))

    if pretty:
        from agentctl.cli.views.yields import show_yields

        show_yields(steps)
    else:
        frames = [frame for _, made in steps for frame in made]
        write_bytes(b"".join(frame.json + b"\n" if output == "json" else frame.data for frame in frames))
        if not frames:
            note("That yield sends nothing.")
    gc.freeze()  # Otherwise Python collects all that the imports made as it exits.
    if preview.error:
        fix = "`serve` tells clients only that it failed. TaskFailed(text) tells them why."
        raise AuthorError("An exception fails the task. This is the frame that `dev` sends.", fix)


def _frames(preview: "Preview", source: str) -> list["Frame"]:
    try:
        return preview.frames(source)
    except AgentctlError:
        raise
    except SyntaxError as error:
        cause = f"{source!r} is not a Python expression: {error.msg}."
        raise UsageError(cause, """Put it in single quotes, such as 'Tool("search", result="3 hits")'.""") from None
    except (Exception, SystemExit) as error:
        from agentctl.faults import summary

        fix = "In scope are the names of agentctl and agentctl.types. Text needs quotes."
        raise AuthorError(f"The expression raised {summary(error)}", fix * isinstance(error, NameError)) from None
