"""The one module that knows a2a-sdk. SDK objects cross into the model as wire JSON, so the codecs do the reading.

0.3 has pydantic types. 1.x has protobuf types, and keeps the pydantic ones in a compatibility package. Nothing here
imports the SDK until the author's code has, because that takes longer than starting the rest of the server.
"""

import importlib
import importlib.util
from functools import cache
from types import ModuleType
from typing import Any

import msgspec

from agentctl.protocol.jsonrpc import dump
from agentctl.protocol.model import Message
from agentctl.protocol.values import capture
from agentctl.protocol.versions import CODECS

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
UNNAMED = "unnamed"  # stands in for an id that a protobuf object left empty


@cache
def pydantic_types() -> ModuleType:
    return importlib.import_module("a2a.compat.v0_3.types" if importlib.util.find_spec("a2a.compat") else "a2a.types")


def _is_protobuf(kind: type) -> bool:
    return hasattr(kind, "DESCRIPTOR")


def sdk_name(kind: type) -> str | None:
    """The name of the SDK class that `kind` is or extends."""
    if _is_protobuf(kind):
        return kind.__name__ if "a2a." in kind.DESCRIPTOR.full_name else None  # type: ignore[attr-defined]
    return next((base.__name__ for base in kind.__mro__ if base.__module__.startswith("a2a.")), None)


def to_json(value: Any) -> Any:
    """The wire JSON of an SDK object. Any other value is returned as it is."""
    if sdk_name(type(value)) is None:
        return value
    if _is_protobuf(type(value)):
        from google.protobuf.json_format import MessageToDict

        return _restore_integers(MessageToDict(value))
    return value.model_dump(by_alias=True, exclude_none=True, warnings=False)


def _restore_integers(value: Any) -> Any:
    # Protobuf keeps every number as a double, so the author's 50 comes back as 50.0.
    if isinstance(value, dict):
        return {key: _restore_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def to_model(value: object) -> Any:
    """The model of an SDK object, or None for a class that cannot be yielded."""
    name = sdk_name(type(value)) or ""
    if name not in _SHAPES:
        return None
    document = capture(to_json(value), name)
    if not _is_protobuf(type(value)):
        return CODECS["0.3"].read(_SHAPES[name], document)
    message = document if name == "Message" else document.get("status", document).get("message")
    if message is not None:
        message.setdefault("messageId", UNNAMED)
        message.setdefault("role", "ROLE_AGENT")
    if name == "Artifact" or "artifact" in document:
        document.get("artifact", document).setdefault("artifactId", UNNAMED)
    return CODECS["1.0"].read(_SHAPES[name], document)


def from_model(message: Message, kind: Any) -> object:
    """`message` as the SDK's Message class `kind`."""
    if not _is_protobuf(kind):
        return kind.model_validate(msgspec.json.decode(dump(CODECS["0.3"].message(message))))
    from google.protobuf.json_format import ParseDict

    return ParseDict(msgspec.json.decode(dump(CODECS["1.0"].message(message))), kind())


def import_fix(error: ImportError) -> str | None:
    """The one-line fix when code written for a2a-sdk 0.3 meets 1.x."""
    name = str(error).partition("cannot import name '")[2].partition("'")[0]
    if error.name == "a2a.types" and name and hasattr(pydantic_types(), name):
        return "a2a-sdk 1.x moved these types. Change `from a2a.types import` to `from agentctl.types import`."
    return None
