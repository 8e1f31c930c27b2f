"""The parts of a message, from arguments, files and stdin."""

import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from agentctl.authoring.parts import file_part
from agentctl.errors import AgentctlError, AuthorError, UsageError
from agentctl.project import read_text
from agentctl.protocol.model import JsonObject, Part


def read_parts(text: str | None, files: list[str] | None = None, data: list[str] | None = None) -> list[Part]:
    """Return the parts that the arguments name. A `-` for the text or for data reads stdin."""
    if [text, *(data or ())].count("-") > 1:
        raise UsageError("Only one part of a message can come from stdin.")
    parts = [] if text is None else [Part("text", _stdin() if text == "-" else as_utf8(text, "The text"))]
    for name in files or ():
        if re.match(r"\w\w+://", name):
            parts.append(Part("file", url=name, filename=name.partition("?")[0].rpartition("/")[2] or None))
            continue
        try:
            parts.append(file_part(Path(name).expanduser()))
        except (AuthorError, ValueError) as error:
            raise UsageError(f"--file: {getattr(error, 'cause', error)}") from None
    return parts + [Part("data", data=read_json(given)) for given in data or ()]


def read_json(given: str, flag: str = "--data") -> Any:
    is_inline = given.lstrip().startswith(("{", "[", '"'))
    text = _stdin() if given == "-" else as_utf8(given, flag) if is_inline else _file_text(given, flag)
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        problem = str(error).removeprefix("JSON is malformed: ")
        cause = f"{flag if is_inline or given == '-' else given} is not valid JSON: {problem}."
        raise UsageError(cause, """Write it as '{"key": "value"}', with the quotes.""" if is_inline else "") from None


def read_object(given: str | None, flag: str) -> JsonObject | None:
    value = read_json(given, flag) if given else None
    if not isinstance(value, dict | None):
        raise UsageError(f"{flag} is not a JSON object.")
    return value


def _file_text(name: str, flag: str) -> str:
    try:
        return read_text(Path(name))
    except AgentctlError as error:
        raise UsageError(f"{flag}: {error.cause}", error.fix or "Give JSON, a file of JSON, or - for stdin.") from None


def _stdin() -> str:
    return as_utf8(sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape"), "Standard input")


def as_utf8(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{what} is not UTF-8 text.", "Attach other content with --file.") from None
    return text
