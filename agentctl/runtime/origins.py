"""The file, line and source of a yield."""

import inspect
import linecache
import os
from collections.abc import Callable
from types import CodeType, GeneratorType
from typing import Any

from agentctl.protocol.model import Origin

_MAX_SOURCE_LINES = 8
_MAX_KNOWN = 1024
# By the code's id, because hashing it reads all of it. Keeping the code keeps that id taken.
_known: dict[tuple[int, int, str], tuple[Origin, CodeType]] = {}


def origin_of(value: object, generator: Any, function: Callable[..., object]) -> Origin:
    """With no generator the value was returned, and the function's `def` stands for it."""
    kind = type(value).__name__
    while type(generator) is GeneratorType and type(generator.gi_yieldfrom) is GeneratorType:
        generator = generator.gi_yieldfrom
    if frame := getattr(generator, "gi_frame" if type(generator) is GeneratorType else "ag_frame", None):
        return _at_instruction(frame.f_code, frame.f_lasti, kind)
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return Origin("", 0, "", kind)
    lines = linecache.getlines(code.co_filename)
    starts = (n for n, text in enumerate(lines, 1) if n >= code.co_firstlineno and "def " in text)
    line = next(starts, code.co_firstlineno)
    return _origin(code, line, line, kind)


def _at_instruction(code: CodeType, offset: int, kind: str) -> Origin:
    key = id(code), offset, kind
    if not (known := _known.get(key)):
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        first, last, _, _ = list(code.co_positions())[offset // 2]
        start = first or code.co_firstlineno
        known = _known[key] = _origin(code, start, last or start, kind), code
    return known[0]


def _origin(code: CodeType, first: int, last: int, kind: str) -> Origin:
    from textwrap import dedent

    lines = linecache.getlines(code.co_filename)[first - 1 : last][:_MAX_SOURCE_LINES]
    file = code.co_filename.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109
    return Origin(file.encode(errors="replace").decode(), first, dedent("".join(lines)).rstrip(), kind)
