"""Filling in a template's files, and checking its pyproject.toml. Nothing here touches the disk."""

import json
import re
import tomllib
import traceback
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath, PureWindowsPath

from jinja2 import FunctionLoader, StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agentctl.errors import AgentctlError
from agentctl.printable import printable
from agentctl.scaffold.templates import TemplateFile

_SUFFIX = ".jinja"


def render(sources: Mapping[str, TemplateFile], variables: Mapping[str, object]) -> dict[str, TemplateFile]:
    """Render a template's files. Every path is a Jinja template, and so is the content of each *.jinja file."""

    def load(name: str) -> tuple[str, str, None] | None:
        return (sources[name].content.decode("utf-8-sig"), name, None) if name in sources else None

    jinja = ImmutableSandboxedEnvironment(
        loader=FunctionLoader(load),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals.update(variables)
    jinja.filters.update(markdown=_markdown_text, python=_python_string, toml=_toml_string)
    files: dict[str, TemplateFile] = {}
    for name, file in sources.items():
        try:
            path = jinja.from_string(name).render() if "{" in name else name
            if name.endswith(_SUFFIX):
                file = file._replace(content=jinja.get_template(name).render().encode())
        except Exception as error:  # A template is a program, and can fail as any other does.
            places = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in sources]
            place = f"{places[-1].filename}, line {places[-1].lineno}" if places else name
            cause = f"The template failed at {place}: {type(error).__name__}: {str(error).rstrip('.')}."
            raise AgentctlError(cause, f"A template is UTF-8 Jinja that can use {', '.join(variables)}.") from None
        path = _confined(path.removesuffix(_SUFFIX), name)
        if path in files:
            raise AgentctlError(f"Two files of the template would both become {path}.", "Remove or rename one.")
        files[path] = file
    return files


def _confined(path: str, source: str) -> str:
    widest = PureWindowsPath(path)  # It splits at both kinds of slash, and knows drives.
    if (
        widest.anchor
        or not widest.parts
        or {"..", ".git"} & set(map(str.lower, widest.parts))
        or printable(path) != path
    ):
        raise AgentctlError(f"The template's {source} would become {path!r}.", "Keep it among the project's files.")
    return str(PurePosixPath(path))


def _markdown_text(text: object) -> str:
    return re.sub(r"[\\`*_\[\]<>&~#]|^[-+]", r"\\\g<0>", str(text))


def _toml_string(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def _python_string(text: object) -> str:
    """Return a Python string literal, quoted as Ruff would."""
    return repr(str(text)) if str(text).count('"') > str(text).count("'") else _toml_string(text)


def check_pyproject(content: bytes) -> None:
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        fix = "Write text into it with the toml filter: {{ description | toml }}"
        raise AgentctlError(f"The template's pyproject.toml is not valid: {error}.", fix) from None
    for requirement in _requirements(document):
        if re.match(r"\s*agentctl\s*(\[[^]]*]\s*)?($|[<>=!~;(])", requirement, re.IGNORECASE):
            cause = f"The template's pyproject.toml asks for {requirement!r}, which on PyPI is another project."
            raise AgentctlError(cause, "Name it pyproject.toml.jinja, and write {{ requirement | toml }} there.")


def _requirements(value: object, is_listed: bool = False) -> Iterator[str]:
    """Give the strings under any key that has to do with dependencies, whichever tool's it is."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _requirements(item, is_listed or key.startswith("requires") or "dependenc" in key)
    elif isinstance(value, list):
        for item in value:
            yield from _requirements(item, is_listed)
    elif is_listed and isinstance(value, str):
        yield value
