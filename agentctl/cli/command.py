"""Two things that Typer lacks: a command that starts quickly, and options that several commands share."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

from typer.core import TyperCommand

from agentctl.errors import UsageError

_PLAIN = (bool, bool | None, str, str | None, list[str], list[str] | None)


class Command(TyperCommand):
    """Skips Typer's conversion of values when there is nothing to convert: it imports pydantic, which takes 100 ms."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        assert self.callback
        parsed, extra, _ = self.make_parser(ctx).parse_args(list(args))
        given: dict[str, object] = {name: value for name, value in parsed.items() if isinstance(value, str | bool)}
        given |= {name: list(value) for name, value in parsed.items() if isinstance(value, list | tuple) and value}
        declared = inspect.signature(self.callback).parameters
        is_plain = all(name in declared and _is_plain(declared[name].annotation, given[name]) for name in given)
        is_complete = all(param.name in given for param in self.params if param.required)
        has_other_sources = any(param.callback or param.resolve_envvar_value(ctx) for param in self.params)
        if extra or ctx.resilient_parsing or has_other_sources or not (is_plain and is_complete):
            return super().parse_args(ctx, args)
        ctx.params = {name: given.get(name, parameter.default) for name, parameter in declared.items()}
        return []


def _is_plain(annotation: Any, value: object) -> bool:
    kind = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    choices = [choice for part in (kind, *get_args(kind)) if get_origin(part) is Literal for choice in get_args(part)]
    return kind in _PLAIN or value in choices


def check_output(pretty: bool, output: str) -> None:
    if pretty and output == "json":
        raise UsageError("--pretty is for people and -o json is for programs.", "Choose one.")


def with_option_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Let a parameter be a NamedTuple of options. Typer sees its fields, and the function gets the tuple."""
    declared = inspect.signature(function).parameters
    groups = {name: each.annotation for name, each in declared.items() if hasattr(each.annotation, "_fields")}
    flat: list[inspect.Parameter] = []
    for name, parameter in declared.items():
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    @wraps(function)
    def command(**given: Any) -> None:
        gathered = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        function(**given, **gathered)

    return with_parameters(command, flat)


def with_parameters(function: Callable[..., None], parameters: Sequence[inspect.Parameter]) -> Callable[..., None]:
    """Tell Typer the parameters of a function that takes `**given`."""
    by_name = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    function.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function
