"""What a template's pyproject.toml must be: valid, and never asking PyPI for agentctl."""

import re
import tomllib
from collections.abc import Iterator

from agentctl.errors import AgentctlError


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
    """The strings under any key that has to do with dependencies, whichever tool's it is."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _requirements(item, is_listed or key.startswith("requires") or "dependenc" in key)
    elif isinstance(value, list):
        for item in value:
            yield from _requirements(item, is_listed)
    elif is_listed and isinstance(value, str):
        yield value
