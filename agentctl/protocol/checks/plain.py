"""The short way for the commonest frames: a flawless update that holds text alone.

These shapes are strict and allow no other field, so whatever fits one has nothing for `wire.decode` to find.
"""

from datetime import datetime, timedelta
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from agentctl.protocol.checks.wire import Decoded
from agentctl.protocol.codec import Version
from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part, Status, StatusUpdate
from agentctl.protocol.shapes import EPOCH, Name

T = TypeVar("T")
_MICROSECOND = timedelta(microseconds=1)


class _Exact(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class _Text(_Exact):
    text: str


class _Text03(_Text):
    kind: Literal["text"]


class _Message(_Exact):
    message_id: Name
    role: Literal["ROLE_AGENT"]
    parts: tuple[_Text]
    task_id: Name | None = None
    context_id: Name | None = None


class _Message03(_Message, kw_only=True):
    kind: Literal["message"]
    role: Literal["agent"]  # type: ignore[assignment]
    parts: tuple[_Text03]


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

    def model(self) -> StatusUpdate:
        time, sent = self.status.timestamp, self.status.message
        message = Message(sent.message_id, "agent", [Part("text", sent.parts[0].text)], sent.task_id, sent.context_id)
        status = Status("working", (time - EPOCH) // _MICROSECOND if time else None, message)
        return StatusUpdate(self.task_id, self.context_id, status)


class _Token03(_Token, tag_field="kind", tag="status-update"):
    status: _Status03
    final: bool


class _Artifact(_Exact):
    artifact_id: Name
    parts: tuple[_Text]
    name: str | None = None
    description: str | None = None


class _Artifact03(_Artifact):
    parts: tuple[_Text03]


class _Chunk(_Exact):
    task_id: Name
    context_id: Name
    artifact: _Artifact
    append: bool = False
    last_chunk: bool | None = None

    def model(self) -> ArtifactUpdate:
        sent = self.artifact
        artifact = Artifact(sent.artifact_id, [Part("text", sent.parts[0].text)], sent.name, sent.description)
        return ArtifactUpdate(self.task_id, self.context_id, artifact, self.append, self.last_chunk)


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
