"""Users' data on its way into JSON: copied at once, kept exact, or refused with the path to the fault."""

import dataclasses
import math
import sys
from collections import UserList
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from itertools import accumulate
from typing import Any

import msgspec

MAX_DEPTH = 450  # This is well inside Python's recursion limit, which the JSON codec shares.

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class NotJsonError(ValueError):
    """The message starts with the path to the value."""


def nests_past(document: bytes, limit: int) -> bool:
    """Return whether JSON text nests deeper than `limit`, without parsing it."""
    if len(document) <= limit or _count_up_to(limit, document, b"[") + _count_up_to(limit, document, b"{") < limit:
        return False
    structure = document.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    steps = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    return any(map(limit.__lt__, accumulate(memoryview(steps).cast("b"))))


def _count_up_to(most: int, document: bytes, byte: bytes) -> int:
    """Count a byte that is rare. In a large file, finding each is twenty times as fast as `count`."""
    found, at = 0, -1
    while found < most and (at := document.find(byte, at + 1)) >= 0:
        found += 1
    return found


def is_pydantic_class(kind: type) -> bool:
    return hasattr(kind, "__pydantic_serializer__") and hasattr(kind, "model_dump")


def _simplify(value: Any) -> Any:
    if is_pydantic_class(type(value)):
        return value.model_dump(mode="json")
    if isinstance(value, str):
        return str.__str__(value)
    for plain in (int, float):
        if isinstance(value, plain):
            return plain(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, UserList):
        return list(value)
    raise TypeError(f"is of type {type(value).__qualname__}")


_encode = msgspec.json.Encoder(enc_hook=_simplify).encode
_FAILURES = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


def json_copy(value: object, path: str = "value") -> Any:
    """Return a deep copy of `value` that is made of JSON's own types."""
    try:
        document = _encode(value)
        copy = msgspec.json.decode(document)
    except _FAILURES as error:
        _find_fault(value, path, [])
        raise NotJsonError(f"{path} cannot be written as JSON ({error})") from None
    if nests_past(document, MAX_DEPTH):
        raise NotJsonError(f"{path} is nested more than {MAX_DEPTH} deep")
    # The encoder writes NaN and infinity as null. So the slow walk is needed only for a null, in a copy that differs.
    if b"null" in document and not (type(value) in (dict, list) and copy == value):
        _find_fault(value, path, [])
    return copy


def checked_text(text: str, path: str = "text") -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise NotJsonError(f"{path} holds a lone surrogate, {text[error.start]!a}, at {error.start}") from None
    return text


def _members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if is_pydantic_class(type(value)):
        try:
            return _members(value.model_dump())
        except _FAILURES:
            return list(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | UserList | tuple | set | frozenset):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value).items()
    return None


def _find_fault(value: object, path: str, ancestors: list[int], pydantic_writes_it: bool = False) -> None:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, float) and not math.isfinite(value):
        raise NotJsonError(f"{path} is {value}, which JSON cannot hold")
    if isinstance(value, str):
        checked_text(value, path)
    elif (members := _members(value)) is not None:
        if id(value) in ancestors:
            raise NotJsonError(f"{path} contains itself")
        if len(ancestors) >= MAX_DEPTH:
            raise NotJsonError(f"{path[:60]}... is nested more than {MAX_DEPTH} deep")
        ancestors.append(id(value))
        pydantic_writes_it = pydantic_writes_it or is_pydantic_class(type(value))
        for key, member in members:
            if not (pydantic_writes_it or type(key) is int or (type(key) is str and key.isascii())):
                _try_encoding(_encode, {key: 0}, f"{path} has the key {key!a}, which JSON cannot hold")
            if member is not None:
                _find_fault(member, f"{path}[{key!a}]", ancestors, pydantic_writes_it)
        ancestors.pop()
    elif not isinstance(value, float):
        encode = sys.modules["pydantic_core"].to_json if pydantic_writes_it else _encode
        _try_encoding(encode, value, f"{path} is of type {type(value).__qualname__}, which JSON cannot hold")


def _try_encoding(encode: Callable[[Any], bytes], value: object, complaint: str) -> None:
    try:
        encode(value)
    except _FAILURES:
        raise NotJsonError(complaint) from None
