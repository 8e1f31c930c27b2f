"""The protobuf types of a2a-sdk 1.x, read into the model field by field. Going through JSON is ten times slower."""

from collections.abc import Callable
from typing import Any

from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part, Status, StatusUpdate, Task
from agentctl.protocol.values import NotJsonError, json_copy
from agentctl.protocol.wire.shapes import STATES_BY_NUMBER, ShapeError

_ROLE_USER = 1


def to_json(value: Any) -> Any:
    from google.protobuf.json_format import Error, MessageToDict

    try:
        return _restore_integers(MessageToDict(value))
    except (Error, ValueError) as error:
        raise NotJsonError(str(error).rstrip(".")) from None


def _restore_integers(value: Any) -> Any:
    # Protobuf keeps every number as a double, so the author's 50 comes back as 50.0.
    if isinstance(value, dict):
        return {key: _restore_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def _metadata(value: Any) -> Any:
    return json_copy(to_json(value.metadata), "metadata") if value.HasField("metadata") else None


def _part(value: Any) -> Part:
    part = Part("file", filename=value.filename or None, media_type=value.media_type or None, metadata=_metadata(value))
    match value.WhichOneof("content"):
        case "text":
            part.kind, part.text = "text", value.text
        case "data":
            part.kind, part.data = "data", json_copy(to_json(value.data), "data")
        case "raw":
            part.raw = value.raw
        case "url":
            part.url = value.url
        case _:
            raise ShapeError("A part needs exactly one of `text`, `data`, `raw` and `url`", "")
    return part


class ProtobufReader:
    """`missing_id` stands in for the id of a message or an artifact that has none."""

    def __init__(self, missing_id: str) -> None:
        self._missing_id = missing_id
        self.readers: dict[str, Callable[[Any], Any]] = {
            "part": _part,
            "message": self._message,
            "artifact": self._artifact,
            "status": self._status,
            "statusUpdate": self._status_update,
            "artifactUpdate": self._artifact_update,
            "task": self._task,
        }

    def _message(self, value: Any) -> Message:
        return Message(
            value.message_id or self._missing_id,
            "user" if value.role == _ROLE_USER else "agent",
            list(map(_part, value.parts)),
            value.task_id or None,
            value.context_id or None,
            _metadata(value),
            value.extensions[:] or None,
            value.reference_task_ids[:] or None,
        )

    def _artifact(self, value: Any) -> Artifact:
        about = value.name or None, value.description or None, _metadata(value), value.extensions[:] or None
        return Artifact(value.artifact_id or self._missing_id, list(map(_part, value.parts)), *about)

    def _status(self, value: Any) -> Status:
        moment = value.timestamp if value.HasField("timestamp") else None
        return Status(
            STATES_BY_NUMBER[value.state] if 0 <= value.state < len(STATES_BY_NUMBER) else "unknown",
            moment and moment.seconds * 10**6 + moment.nanos // 1000,
            self._message(value.message) if value.HasField("message") else None,
        )

    def _status_update(self, value: Any) -> StatusUpdate:
        return StatusUpdate(value.task_id, value.context_id, self._status(value.status), _metadata(value))

    def _artifact_update(self, value: Any) -> ArtifactUpdate:
        ids, artifact = (value.task_id, value.context_id), self._artifact(value.artifact)
        return ArtifactUpdate(*ids, artifact, value.append, value.last_chunk or None, _metadata(value))

    def _task(self, value: Any) -> Task:
        history, artifacts = list(map(self._message, value.history)), list(map(self._artifact, value.artifacts))
        status = self._status(value.status)
        return Task(value.id, value.context_id, status, history or None, artifacts or None, _metadata(value))
