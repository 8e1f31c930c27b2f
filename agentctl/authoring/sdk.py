"""a2a-sdk's types, to and from the model.

0.3 has pydantic types. 1.x has protobuf types, and keeps the pydantic ones in a compatibility package. Nothing here
imports the SDK until the author's code has, because that takes longer than starting the rest of the server.
"""

import importlib
import importlib.util
import re
from collections.abc import Callable
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import msgspec

from agentctl.authoring import protobuf
from agentctl.protocol import calls
from agentctl.protocol.model import Message, Part, Task
from agentctl.protocol.stamps import UNNAMED
from agentctl.protocol.values import is_pydantic_class, json_copy
from agentctl.protocol.wire.jsonrpc import dump
from agentctl.protocol.wire.shapes import camel_case
from agentctl.protocol.wire.versions import CODECS

_PROTOBUF_METHODS = "HasField", "WhichOneof"
_SHAPES = {
    "Part": "part",
    "TextPart": "part",
    "DataPart": "part",
    "FilePart": "part",
    "FileWithUri": "file",
    "FileWithBytes": "file",
    "Message": "message",
    "Artifact": "artifact",
    "TaskStatus": "status",
    "TaskStatusUpdateEvent": "statusUpdate",
    "TaskArtifactUpdateEvent": "artifactUpdate",
}


@cache
def pydantic_types() -> ModuleType:
    return importlib.import_module("a2a.compat.v0_3.types" if importlib.util.find_spec("a2a.compat") else "a2a.types")


def _is_protobuf(kind: type) -> bool:
    return hasattr(getattr(kind, "DESCRIPTOR", None), "full_name")


@lru_cache(maxsize=256)
def sdk_name(kind: type) -> str | None:
    """Return the name of the SDK class that `kind` is or extends."""
    if _is_protobuf(kind):
        return kind.__name__ if "a2a." in kind.DESCRIPTOR.full_name else None  # type: ignore[attr-defined]
    return next((base.__name__ for base in kind.__mro__ if base.__module__.startswith("a2a.")), None)


def name_of(value: object) -> str | None:
    kind: type = type(value)
    return sdk_name(kind)


def to_json(value: Any) -> Any:
    """Return the wire JSON of an SDK object. Any other value is returned as it is."""
    if name_of(value) is None:
        return value
    return protobuf.to_json(value) if _is_protobuf(type(value)) else _fields_of(value)


def _fields_of(value: Any) -> Any:
    """Return an SDK object's fields. `model_dump` would also rewrite the author's data, and hide faults in it."""
    if type(value) is list:
        return list(map(_fields_of, value))
    if not (name_of(value) and is_pydantic_class(type(value))):
        return value
    fields = vars(value)
    if "root" in fields:
        return _fields_of(fields["root"])
    return {camel_case(name): _fields_of(field) for name, field in fields.items() if field is not None}


def to_model(value: object, is_enqueued: bool = False) -> Any:
    """Return the model of an SDK object, or None for a class that cannot be yielded.

    What an executor has enqueued may be a Task too, and gets no id that it lacks.
    """
    kind: type = type(value)
    return _reader_of(kind, is_enqueued)(value)


@lru_cache(maxsize=256)
def _reader_of(kind: type, is_enqueued: bool) -> Callable[[Any], Any]:
    name = sdk_name(kind) or ""
    if not (shape := "task" if is_enqueued and name == "Task" else _SHAPES.get(name)):
        return lambda _: None
    if _is_protobuf(kind):
        return protobuf.ProtobufReader("" if is_enqueued else UNNAMED).readers[shape]
    return lambda value: CODECS["0.3"].read(shape, json_copy(_fields_of(value), name))


def message_class(source: str) -> Any:
    """Return the class that a module means by `Message`, when it imports that name only for the type checker."""
    is_direct = re.search(r"from a2a\.types import (\([^)]*|.*)\bMessage\b", source)
    return (importlib.import_module("a2a.types") if is_direct else pydantic_types()).Message


def part_json(part: Part) -> object:
    """Return what the SDK's pydantic Part is built from."""
    return msgspec.to_builtins(CODECS["0.3"].part(part))


@cache
def _helper_part_class() -> Any:
    class HelperPart(pydantic_types().Part):  # type: ignore[misc]
        """A pydantic Part, as in Agent Stack. It also answers as a protobuf one, for the helpers of a2a-sdk 1.x."""

        def __getattr__(self, name: str) -> Any:
            kind = importlib.import_module("a2a.types").Part
            if not (_is_protobuf(kind) and (name in kind.DESCRIPTOR.fields_by_name or name in _PROTOBUF_METHODS)):
                return super().__getattr__(name)
            message = from_model(Message("", "agent", [to_model(self)]), importlib.import_module("a2a.types").Message)
            return getattr(message.parts[0], name)

    return HelperPart


def part_for_helpers(part: Part) -> object:
    """Return a part that the helpers of either SDK line can read, such as `get_message_text`."""
    return _helper_part_class().model_validate(part_json(part))


def is_part_for_helpers(value: object) -> bool:
    return isinstance(value, _helper_part_class())


def from_model(value: Message | Task | calls.Send | calls.Cancel, kind: Any) -> Any:
    """Return `value` as an instance of `kind`, the class that one of the SDK's lines has for it."""
    if _is_protobuf(kind):
        return protobuf.write(kind(), value)
    codec = CODECS["0.3"]
    document = codec.result(value) if isinstance(value, Message | Task) else codec.call(value)[1]
    return kind.model_validate(msgspec.json.decode(dump(document)))


def import_fix(error: ImportError) -> str | None:
    """Return the one-line fix when one of the SDK's pydantic types is imported from where it is not."""
    name = str(error).partition("cannot import name '")[2].partition("'")[0]
    if error.name not in ("a2a.types", "agentctl") or not hasattr(pydantic_types(), name):
        return None
    if error.name == "agentctl":
        return f"It is one of a2a-sdk's types. Write `from agentctl.types import {name}`."
    return "a2a-sdk 1.x moved these types. Change `from a2a.types import` to `from agentctl.types import`."
