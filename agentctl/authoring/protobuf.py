"""The protobuf types of a2a-sdk 1.x, to and from the model, field by field. Going through JSON is ten times slower."""

from collections.abc import Callable
from typing import Any

from agentctl.protocol import calls
from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part, Status, StatusUpdate, Task
from agentctl.protocol.values import MAX_DEPTH, NotJsonError, json_copy
from agentctl.protocol.wire.shapes import STATES_BY_NUMBER, ShapeError

_ROLE_USER, _ROLE_AGENT = 1, 2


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
    content, about = value.WhichOneof("content"), (value.filename or None, value.media_type or None, _metadata(value))
    if content == "text":
        return Part("text", value.text, None, None, None, *about)
    if content == "data":
        return Part("data", "", json_copy(to_json(value.data), "data"), None, None, *about)
    if content is None:
        raise ShapeError("A part needs exactly one of `text`, `data`, `raw` and `url`", "")
    raw, url = (value.raw, None) if content == "raw" else (None, value.url)
    return Part("file", "", None, raw, url, *about)


class ProtobufReader:
    """`missing_id` stands in for the id of a message or an artifact that has none.

    Each list is sliced before it is read, because that takes a third of the time of looping over it.
    """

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
            list(map(_part, value.parts[:])),
            value.task_id or None,
            value.context_id or None,
            _metadata(value),
            value.extensions[:] or None,
            value.reference_task_ids[:] or None,
        )

    def _artifact(self, value: Any) -> Artifact:
        about = value.name or None, value.description or None, _metadata(value), value.extensions[:] or None
        return Artifact(value.artifact_id or self._missing_id, list(map(_part, value.parts[:])), *about)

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
        history, artifacts = list(map(self._message, value.history[:])), list(map(self._artifact, value.artifacts[:]))
        status = self._status(value.status)
        return Task(value.id, value.context_id, status, history or None, artifacts or None, _metadata(value))


def write(target: Any, value: Message | Task | calls.Send | calls.Cancel) -> Any:
    """Fill an empty protobuf object of the class that stands for `value`, and return it."""
    match value:
        case Message():
            _write_message(target, value)
        case Task():
            _write_task(target, value)
        case calls.Cancel():
            target.id = value.task_id
            _write_json(target.metadata, value.metadata)
        case calls.Send():
            _write_message(target.message, value.message)
            _write_json(target.metadata, value.metadata)
            if value.output_modes is not None:
                target.configuration.accepted_output_modes.extend(value.output_modes)
            if value.history_length is not None:
                target.configuration.history_length = value.history_length
            if not value.blocking:
                target.configuration.return_immediately = True
    return target


def _write_json(target: Any, value: object, may_be_null: bool = False) -> None:
    if value is not None or may_be_null:
        from google.protobuf.json_format import ParseDict

        target.SetInParent()
        ParseDict(value, target, max_recursion_depth=3 * MAX_DEPTH)


def _write_content(target: Any, content: Message | Artifact) -> None:
    for part in content.parts:
        written = target.parts.add(filename=part.filename, media_type=part.media_type, raw=part.raw, url=part.url)
        if part.kind == "text":
            written.text = part.text
        elif part.kind == "data":
            _write_json(written.data, part.data, may_be_null=True)
        _write_json(written.metadata, part.metadata)
    _write_json(target.metadata, content.metadata)
    if content.extensions:
        target.extensions.extend(content.extensions)


def _write_message(target: Any, message: Message) -> None:
    target.message_id, target.role = message.message_id, _ROLE_USER if message.role == "user" else _ROLE_AGENT
    target.task_id, target.context_id = message.task_id or "", message.context_id or ""
    if message.reference_task_ids:
        target.reference_task_ids.extend(message.reference_task_ids)
    _write_content(target, message)


def _write_task(target: Any, task: Task) -> None:
    target.id, target.context_id = task.id, task.context_id
    target.status.state = STATES_BY_NUMBER.index(task.status.state)
    if task.status.timestamp is not None:
        target.status.timestamp.FromMicroseconds(task.status.timestamp)
    if task.status.message:
        _write_message(target.status.message, task.status.message)
    for message in task.history or ():
        _write_message(target.history.add(), message)
    for each in task.artifacts or ():
        artifact = target.artifacts.add(artifact_id=each.artifact_id, name=each.name, description=each.description)
        _write_content(artifact, each)
    _write_json(target.metadata, task.metadata)
