"""What the two wire versions have in common. Protocol keys are written in alphabetical order."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec

from agentctl.protocol import calls
from agentctl.protocol.errors import Code, ProtocolError, invalid_param
from agentctl.protocol.model import (
    Artifact,
    ArtifactUpdate,
    Binding,
    JsonObject,
    Message,
    Part,
    RequestId,
    Result,
    Role,
    State,
    Status,
    StatusUpdate,
    Task,
    Version,
    Wire,
    wire_of,
)
from agentctl.protocol.wire.jsonrpc import Request, dump_error, dump_request, dump_result
from agentctl.protocol.wire.shapes import ShapeError, is_normal, read

MAX_ID_LENGTH = 512
# Each kind of result has its name in 1.0, and its `kind` in 0.3.
KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}


def present(**fields: object) -> JsonObject:
    return {key: value for key, value in fields.items() if value is not None}


class HttpRequest(NamedTuple):
    method: str
    path: str  # This comes after the interface's URL, with its query. JSON-RPC has none.
    body: bytes | None

    def url_under(self, base: str) -> str:
        if not self.path:
            return base
        (place, _, own), (path, _, query) = base.partition("?"), self.path.partition("?")
        return f"{place.rstrip('/')}{path}?{'&'.join(filter(None, [own, query]))}".removesuffix("?")


class Codec(ABC):
    version: ClassVar[Version]
    binding: ClassVar[Binding] = "jsonrpc"
    media_type: ClassVar[bytes] = b"application/json"
    extensions_header: ClassVar[str]
    shapes: ClassVar[dict[str, Any]]  # Each key names what its shape reads, such as "message".
    methods: ClassVar[dict[str, tuple[str, Any]]]  # Each wire name maps to its operation and the shape of its params.

    @cached_property
    def wire(self) -> Wire:
        return wire_of(self.version, self.binding)

    @property
    def label(self) -> str:
        return f"A2A {self.version}{' over HTTP+JSON' * (self.binding == 'rest')}"

    # The binding's envelope

    def dump_result(self, request_id: RequestId, result: object) -> bytes:
        return dump_result(request_id, result)

    def dump_error(self, request_id: RequestId, error: ProtocolError) -> bytes:
        return dump_error(request_id, self.error(error))

    def result_in(self, document: Any) -> Any:
        """Return what an answer holds. Raises LookupError or TypeError if it has no result."""
        return document["result"]

    def request(self, call: calls.Call, request_id: RequestId, tenant: str = "") -> HttpRequest:
        method, params = self.call(call)
        return HttpRequest("POST", "", dump_request(request_id, method, params | present(tenant=tenant or None)))

    # Writing

    @abstractmethod
    def time(self, timestamp: int) -> str: ...

    @abstractmethod
    def state(self, state: State) -> str: ...

    @abstractmethod
    def role(self, role: Role) -> str: ...

    @abstractmethod
    def kind(self, kind: str) -> str | None: ...

    @abstractmethod
    def part(self, part: Part) -> JsonObject: ...

    @abstractmethod
    def status_update(self, update: StatusUpdate) -> JsonObject: ...

    @abstractmethod
    def wrap(self, name: str, body: JsonObject) -> JsonObject:
        """Return `body` as the result of a send, or of one frame of a stream."""

    @abstractmethod
    def error(self, error: ProtocolError) -> JsonObject: ...

    @abstractmethod
    def send_configuration(self, call: calls.Send) -> JsonObject: ...

    @abstractmethod
    def webhook(self, task_id: str, webhook: calls.Webhook) -> JsonObject: ...

    @abstractmethod
    def webhooks(self, task_id: str, webhooks: list[calls.Webhook]) -> object: ...

    @abstractmethod
    def webhook_address(self, task_id: str, webhook_id: str | None) -> JsonObject: ...

    @abstractmethod
    def unwrap(self, result: JsonObject) -> tuple[str, object]:
        """Return the name of a result's shape, and its body. Raises LookupError or ValueError if it has none."""

    def can_carry(self, message: Message) -> bool:
        return True

    def message(self, message: Message) -> JsonObject:
        return present(
            contextId=message.context_id,
            extensions=message.extensions,
            kind=self.kind("message"),
            messageId=message.message_id,
            metadata=message.metadata,
            parts=list(map(self.part, message.parts)),
            referenceTaskIds=message.reference_task_ids,
            role=self.role(message.role),
            taskId=message.task_id,
        )

    def artifact(self, artifact: Artifact) -> JsonObject:
        return present(
            artifactId=artifact.artifact_id,
            description=artifact.description,
            extensions=artifact.extensions,
            metadata=artifact.metadata,
            name=artifact.name,
            parts=list(map(self.part, artifact.parts)),
        )

    def status(self, status: Status) -> JsonObject:
        return present(
            message=self.message(status.message) if status.message and self.can_carry(status.message) else None,
            state=self.state(status.state),
            timestamp=None if status.timestamp is None else self.time(status.timestamp),
        )

    def task(self, task: Task) -> JsonObject:
        return present(
            artifacts=None if task.artifacts is None else list(map(self.artifact, task.artifacts)),
            contextId=task.context_id,
            history=[self.message(message) for message in task.history or () if self.can_carry(message)] or None,
            id=task.id,
            kind=self.kind("task"),
            metadata=task.metadata,
            status=self.status(task.status),
        )

    def artifact_update(self, update: ArtifactUpdate) -> JsonObject:
        return present(
            append=update.append,
            artifact=self.artifact(update.artifact),
            contextId=update.context_id,
            kind=self.kind("artifact-update"),
            lastChunk=update.last_chunk,
            metadata=update.metadata,
            taskId=update.task_id,
        )

    def result(self, result: Result) -> JsonObject:
        if isinstance(result, StatusUpdate):
            return self.wrap("statusUpdate", self.status_update(result))
        if isinstance(result, ArtifactUpdate):
            return self.wrap("artifactUpdate", self.artifact_update(result))
        if isinstance(result, Task):
            return self.wrap("task", self.task(result))
        return self.wrap("message", self.message(result))

    def page(self, page: calls.Page) -> JsonObject:
        return present(
            nextPageToken=page.next_page_token,
            pageSize=page.page_size,
            tasks=list(map(self.task, page.tasks)),
            totalSize=page.total_size,
        )

    def call(self, call: calls.Call) -> tuple[str, JsonObject]:
        """Return the method and params that a client sends."""
        if isinstance(call, calls.WebhookCall):
            name = f"{type(call).__name__}Params"
            method = next(method for method, (_, shape) in self.methods.items() if shape.__name__ == name)
            if isinstance(call, calls.SetWebhook):
                return method, self.webhook(call.task_id, call.webhook)
            return method, self.webhook_address(call.task_id, getattr(call, "webhook_id", None))
        operation = type(call).__name__.lower()
        if isinstance(call, calls.GetExtendedCard):
            operation, params = "card", {}
        elif isinstance(call, calls.Send):
            operation = "stream" if call.stream else "send"
            configuration = self.send_configuration(call) or None
            params = present(configuration=configuration, message=self.message(call.message), metadata=call.metadata)
        elif isinstance(call, calls.List):
            params = present(
                contextId=call.context_id,
                historyLength=call.history_length,
                includeArtifacts=call.include_artifacts or None,
                pageSize=call.page_size,
                pageToken=call.page_token,
                status=call.state and self.state(call.state),
                statusTimestampAfter=None if call.updated_after is None else self.time(call.updated_after),
            )
        else:
            history_length, metadata = getattr(call, "history_length", None), getattr(call, "metadata", None)
            params = present(historyLength=history_length, id=call.task_id, metadata=metadata)
        return next(method for method, (known, _) in self.methods.items() if known == operation), params

    # Reading

    def read(self, name: str, value: object) -> Any:
        """Return the model of JSON that holds a `name`. Raises ShapeError."""
        return read(value, self.shapes[name]).model()

    def read_frame(self, data: bytes) -> Result | None:
        """Return the result in a frame's JSON, or None unless that is just as it should be in this version."""
        try:
            name, body = self.unwrap(self.result_in(msgspec.json.decode(data)))
            result: Result = read(body, self.shapes[name], is_normal(data)).model()
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            return None
        return result

    def read_webhooks(self, call: calls.WebhookCall, result: Any) -> list[calls.Webhook]:
        """Return the configs in the answer to a call. Each has the shape of the params that set it."""
        if isinstance(call, calls.ListWebhooks):
            listed = result.get("configs", []) if isinstance(result, dict) else result or []
        else:
            listed = [] if isinstance(call, calls.DeleteWebhook) else [result]
        shape = next(shape for _, shape in self.methods.values() if shape.__name__ == "SetWebhookParams")
        return [read(config, shape).model().webhook for config in read(listed, list[Any])]

    def read_call(self, request: Request) -> calls.Call:
        operation, shape = self.methods[request.method]
        try:
            call: calls.Call = read({} if request.params is None else request.params, shape).model()
        except ShapeError as error:
            if not error.path:
                raise ProtocolError(Code.INVALID_PARAMS, f"Invalid params: {error.problem}.") from None
            raise invalid_param(error.path, f"{error.problem}.") from None
        if isinstance(call, calls.Send):
            call.stream = operation == "stream"
            _check_message(call.message)
        return call


def _check_message(message: Message) -> None:
    if not message.parts:
        raise invalid_param("message.parts", "A message needs at least one part.")
    context_id = message.context_id
    if context_id and not (len(context_id) <= MAX_ID_LENGTH and context_id.isprintable()):
        raise invalid_param("message.contextId", f"Use at most {MAX_ID_LENGTH} printable characters.")
