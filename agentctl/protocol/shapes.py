"""Reading wire JSON into a declared shape, forgiving what the official SDKs forgive."""

import re
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from agentctl.protocol.stamps import parse_time

_USER_DATA = frozenset({"data", "metadata", "params"})


T = TypeVar("T")

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Name = Annotated[str, Meta(min_length=1)]


class ShapeError(ValueError):
    """JSON that does not have the shape that it should. `path` is like `message.parts[0].text`."""

    def __init__(self, problem: str, path: str) -> None:
        super().__init__(f"{path}: {problem}" if path else problem)
        self.problem = problem
        self.path = path


class Time:
    def __init__(self, text: str) -> None:
        try:
            self.value = parse_time(text)
        except ValueError:
            raise ValueError("Expected an ISO 8601 time") from None


class Base64:
    def __init__(self, text: str) -> None:
        # ProtoJSON allows the URL alphabet and no padding, and the base64 command wraps lines.
        text = text.replace("\n", "").replace("\r", "").replace("-", "+").replace("_", "/")
        try:
            self.value = msgspec.convert(text + "=" * (-len(text) % 4), bytes)
        except ValueError:
            raise ValueError("Expected base64") from None


def _read_string_type(kind: type[Any], value: object) -> object:
    if not isinstance(value, str):
        raise TypeError("Expected `str`")
    return kind(value)


@lru_cache(maxsize=256)
def camel_case(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)


def normalise(value: Any) -> Any:
    """Protocol fields with snake_case keys and explicit nulls put right. Users' data stays as it is."""
    if type(value) is dict:
        return {
            camel_case(key) if "_" in key else key: item if type(item) is str or key in _USER_DATA else normalise(item)
            for key, item in value.items()
            if item is not None or key == "data"
        }
    return list(map(normalise, value)) if type(value) is list else value


def read(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(normalise(value), shape, dec_hook=_read_string_type, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        path = place.rstrip("`")
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", problem):
            problem, path = "This field is required", f"{path}.{missing[1]}"
        raise ShapeError(problem[:200], path.lstrip(".")) from None


class Shape(Struct, rename="camel", gc=False):
    pass
