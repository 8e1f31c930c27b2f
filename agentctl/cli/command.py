"""A Typer command that starts quickly."""

import inspect
from typing import Annotated, Any, get_args, get_origin

from typer.core import TyperCommand

_PLAIN = (bool, bool | None, str, str | None, list[str], list[str] | None)


class Command(TyperCommand):
    """Skips Typer's conversion of values when there is nothing to convert: it imports pydantic, which takes 100 ms."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        assert self.callback
        parsed, extra, _ = self.make_parser(ctx).parse_args(list(args))
        given: dict[str, object] = {name: value for name, value in parsed.items() if isinstance(value, str | bool)}
        given |= {name: list(value) for name, value in parsed.items() if isinstance(value, list | tuple) and value}
        declared = inspect.signature(self.callback).parameters
        is_plain = all(name in declared and _bare(declared[name].annotation) in _PLAIN for name in given)
        is_complete = all(param.name in given for param in self.params if param.required)
        has_other_sources = any(param.callback or param.resolve_envvar_value(ctx) for param in self.params)
        if extra or ctx.resilient_parsing or has_other_sources or not (is_plain and is_complete):
            return super().parse_args(ctx, args)
        ctx.params = {name: given.get(name, parameter.default) for name, parameter in declared.items()}
        return []


def _bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
