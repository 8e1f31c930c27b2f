"""The short way for the commonest frames: a flawless update that holds only text and data.

These shapes are strict and allow no other field, so whatever fits one has nothing for `wire.decode` to find.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from agentctl.protocol.checks.wire import Decoded
from agentctl.protocol.codec import Version
from agentctl.protocol.model import Artifact, ArtifactUpdate, JsonObject, Message, Part, Status, StatusUpdate
from agentctl.protocol.shapes import Name
from agentctl.protocol.stamps import EPOCH
from agentctl.protocol.v03 import WRAPPED

T = TypeVar("T")
_MICROSECOND = timedelta(microseconds=1)


class _Exact(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class _Part(_Exact):
    text: str | None = None
    data: JsonObject | None = None
    metadata: JsonObject | None = None

    def model(self) -> Part:
        if (self.text is None) == (self.data is None):
            raise ValueError
        return Part("data" if self.text is None else "text", self.text or "", self.data, metadata=self.metadata)


class _Part03(_Part, kw_only=True):
    kind: Literal["text", "data"]

    def __post_init__(self) -> None:
        if (self.text is None) == (self.kind == "text") or (self.metadata and WRAPPED in self.metadata):
            raise ValueError


class _Message(_Exact):
    message_id: Name
    role: Literal["ROLE_AGENT"]
    parts: Sequence[_Part]
    task_id: Name | None = None
    context_id: Name | None = None
    metadata: JsonObject | None = None
    extensions: None = None  # some servers write every field
    reference_task_ids: None = None


class _Message03(_Message, kw_only=True):
    kind: Literal["message"]
    role: Literal["agent"]  # type: ignore[assignment]
    parts: Sequence[_Part03]


class _Status(_Exact):
    state: Literal["TASK_STATE_WORKING"]
    message: _Message
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None


class _Status03(_Status):
    state: Literal["working"]  # type: ignore[assignment]
    message: _Message03


class _Token(_Exact):
    task_id: Name
    context_id: Name
    status: _Status
    metadata: JsonObject | None = None

    def model(self) -> StatusUpdate:
        time, sent = self.status.timestamp, self.status.message
        parts = list(map(_Part.model, sent.parts))
        message = Message(sent.message_id, "agent", parts, sent.task_id, sent.context_id, sent.metadata)
        status = Status("working", (time - EPOCH) // _MICROSECOND if time else None, message)
        return StatusUpdate(self.task_id, self.context_id, status, self.metadata)


class _Token03(_Token, tag_field="kind", tag="status-update", kw_only=True):
    status: _Status03
    final: bool


class _Artifact(_Exact):
    artifact_id: Name
    parts: Sequence[_Part]
    name: str | None = None
    description: str | None = None
    metadata: JsonObject | None = None
    extensions: None = None


class _Artifact03(_Artifact):
    parts: Sequence[_Part03]


class _Chunk(_Exact):
    task_id: Name
    context_id: Name
    artifact: _Artifact
    append: bool = False
    last_chunk: bool | None = None
    metadata: JsonObject | None = None

    def model(self) -> ArtifactUpdate:
        sent = self.artifact
        parts = list(map(_Part.model, sent.parts))
        artifact = Artifact(sent.artifact_id, parts, sent.name, sent.description, sent.metadata)
        return ArtifactUpdate(self.task_id, self.context_id, artifact, self.append, self.last_chunk, self.metadata)


class _Chunk03(_Chunk, tag_field="kind", tag="artifact-update"):
    artifact: _Artifact03


class _Wrapper(_Exact):
    status_update: _Token | None = None
    artifact_update: _Chunk | None = None


class _Envelope(_Exact, Generic[T]):
    jsonrpc: Literal["2.0"]
    id: str | int
    result: T


_decode_03 = msgspec.json.Decoder(_Envelope[_Token03 | _Chunk03]).decode
_decode_10 = msgspec.json.Decoder(_Envelope[_Wrapper]).decode


def decode_plain(data: bytes, version: Version | None) -> Decoded | None:
    try:
        if version == "0.3":
            old = _decode_03(data)
            return Decoded("result", old.result.model(), version, old.id, "result", getattr(old.result, "final", None))
        if version == "1.0":
            new = _decode_10(data)
            if update := new.result.status_update or new.result.artifact_update:
                path = "result.statusUpdate" if new.result.status_update else "result.artifactUpdate"
                return Decoded("result", update.model(), version, new.id, path)
    except (ValueError, RecursionError):
        pass
    return None
