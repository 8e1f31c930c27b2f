"""The HTTP+JSON binding, in both versions.

A request is read as the call that JSON-RPC would make in 1.0. Its 0.3 form is the JSON of that version's protobuf
schema, which is nearer to 1.0 than to 0.3's own JSON-RPC. So that is read by rewriting it as 1.0.
"""

import re
from functools import cache
from typing import Any, ClassVar, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from agentctl.protocol import calls
from agentctl.protocol.errors import Code, ProtocolError
from agentctl.protocol.model import (
    CLOSING,
    Binding,
    JsonObject,
    Message,
    Part,
    RequestId,
    State,
    StatusUpdate,
    Version,
    as_object,
)
from agentctl.protocol.wire.codec import KINDS, HttpRequest, present
from agentctl.protocol.wire.jsonrpc import Request, dump
from agentctl.protocol.wire.shapes import normalise
from agentctl.protocol.wire.v03 import Codec03, unwrapped
from agentctl.protocol.wire.v10 import Codec10

_WEBHOOKS = "/tasks/{taskId}/pushNotificationConfigs"
# Each method of 1.0's JSON-RPC has its HTTP methods and its path. A client uses the first of the methods.
_PATHS = {
    "SendMessage": ("POST", "/message:send"),
    "SendStreamingMessage": ("POST", "/message:stream"),
    "CancelTask": ("POST", "/tasks/{id}:cancel"),
    "SubscribeToTask": ("POST GET", "/tasks/{id}:subscribe"),
    "CreateTaskPushNotificationConfig": ("POST", _WEBHOOKS),
    "ListTaskPushNotificationConfigs": ("GET", _WEBHOOKS),
    "GetTaskPushNotificationConfig": ("GET", _WEBHOOKS + "/{id}"),
    "DeleteTaskPushNotificationConfig": ("DELETE", _WEBHOOKS + "/{id}"),
    "GetTask": ("GET", "/tasks/{id}"),
    "ListTasks": ("GET", "/tasks"),
    "GetExtendedAgentCard": ("GET", "/extendedAgentCard"),
}
_STATUSES = {
    Code.TASK_NOT_FOUND: (404, "NOT_FOUND"),
    Code.METHOD_NOT_FOUND: (404, "NOT_FOUND"),
    Code.INTERNAL_ERROR: (500, "INTERNAL"),
    Code.INVALID_AGENT_RESPONSE: (500, "INTERNAL"),
    **dict.fromkeys(
        [Code.PARSE_ERROR, Code.INVALID_REQUEST, Code.INVALID_PARAMS, Code.CONTENT_TYPE_NOT_SUPPORTED],
        (400, "INVALID_ARGUMENT"),
    ),
}
_STATUS_NAMES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
_MAX_QUERY_FIELDS = 100


def status_of(error: ProtocolError) -> tuple[int, str]:
    """Return an error's HTTP status, and the name that gRPC has for it."""
    status, name = _STATUSES.get(error.code, (400, "FAILED_PRECONDITION"))
    return error.status or status, _STATUS_NAMES.get(error.status, name)


class Rest10(Codec10):
    binding: ClassVar[Binding] = "rest"
    media_type = b"application/a2a+json"

    def dump_result(self, request_id: RequestId, result: object) -> bytes:
        return dump(result)

    def dump_error(self, request_id: RequestId, error: ProtocolError) -> bytes:
        status, name = status_of(error)
        details = self.error(error)["data"]
        return dump({"error": {"code": status, "details": details, "message": str(error), "status": name}})

    def result_in(self, document: Any) -> Any:
        return document

    def unwrap(self, result: JsonObject) -> tuple[str, object]:
        if is_0_3(result):
            raise LookupError("This is 0.3.")
        return ("task", result) if "status" in result else super().unwrap(result)

    def path_of(self, method: str) -> str:
        return _PATHS[method][1]

    def request(self, call: calls.Call, request_id: RequestId, tenant: str = "") -> HttpRequest:
        method, params = self.call(call)
        verb, pattern = _PATHS[method][0].split()[0], self.path_of(method)
        ids = {"taskId": getattr(call, "task_id", ""), "id": params.get("id", "")}
        path = pattern.format_map({name: quote(value, safe="") for name, value in ids.items()})
        path = f"/{quote(tenant, safe='')}{path}" if tenant and self.version == "1.0" else path
        rest = {name: value for name, value in params.items() if f"{{{name}}}" not in pattern}
        if verb == "POST":
            return HttpRequest(verb, path, dump(rest))
        query = urlencode({name: "true" if value is True else value for name, value in rest.items()})
        return HttpRequest(verb, f"{path}?{query}".removesuffix("?"), None)


class Rest03(Rest10):
    version: ClassVar[Version] = "0.3"
    media_type = Codec03.media_type
    extensions_header = Codec03.extensions_header

    def dump_error(self, request_id: RequestId, error: ProtocolError) -> bytes:
        # The official clients read `code` or `type`, and the specification names neither.
        return dump({"code": error.code, "message": str(error), "type": error.code.class_name})

    def path_of(self, method: str) -> str:
        return "/v1/card" if method == "GetExtendedAgentCard" else f"/v1{super().path_of(method)}"

    def request(self, call: calls.Call, request_id: RequestId, tenant: str = "") -> HttpRequest:
        request = super().request(call, request_id)
        if isinstance(call, calls.SetWebhook):
            config, parent = self.webhook(call.task_id, call.webhook), f"tasks/{call.task_id}"
            return request._replace(body=dump(present(config=config, configId=call.webhook.id, parent=parent)))
        if isinstance(call, calls.Subscribe):
            return request._replace(method="GET", body=None)
        if isinstance(call, calls.Cancel):
            return request._replace(body=dump({"name": f"tasks/{call.task_id}"} | present(metadata=call.metadata)))
        return request

    # Writing

    def state(self, state: State) -> str:
        return "TASK_STATE_CANCELLED" if state == "canceled" else super().state(state)

    def can_carry(self, message: Message) -> bool:
        return True

    def part(self, part: Part) -> JsonObject:
        if part.kind == "file":
            file = present(fileWithBytes=part.raw, fileWithUri=part.url, mimeType=part.media_type, name=part.filename)
            return present(file=file, metadata=part.metadata)
        fields = _JSON_RPC.part(part)
        data = {"data": fields["data"]} if part.kind == "data" else None
        return present(data=data, metadata=fields.get("metadata"), text=fields.get("text"))

    def message(self, message: Message) -> JsonObject:
        body = super().message(message)
        body.pop("referenceTaskIds", None)  # This version's schema has no such field.
        return {"content": body.pop("parts"), **body}

    def status_update(self, update: StatusUpdate) -> JsonObject:
        is_final = update.status.state in CLOSING if update.final is None else update.final
        return dict(sorted((super().status_update(update) | {"final": is_final}).items()))

    def send_configuration(self, call: calls.Send) -> JsonObject:
        return present(acceptedOutputModes=call.output_modes, blocking=call.blocking, historyLength=call.history_length)

    def webhook(self, task_id: str, webhook: calls.Webhook) -> JsonObject:
        config = _JSON_RPC.webhook(task_id, webhook)["pushNotificationConfig"]
        return {"name": f"tasks/{task_id}/pushNotificationConfigs/{webhook.id or ''}", "pushNotificationConfig": config}

    # Reading

    def unwrap(self, result: JsonObject) -> tuple[str, object]:
        return super().unwrap(as_1_0(result))

    def read(self, name: str, value: object) -> Any:
        return super().read(name, as_1_0(normalise(value)))

    def read_webhooks(self, call: calls.WebhookCall, result: Any) -> list[calls.Webhook]:
        if isinstance(call, calls.ListWebhooks):
            listed = as_object(result).get("configs") or ()
            result = {"configs": [_webhook_as_1_0(each) | {"taskId": call.task_id} for each in listed]}
        else:
            result = _webhook_as_1_0(result) | {"taskId": call.task_id}
        return super().read_webhooks(call, result)

    def read_call(self, request: Request) -> calls.Call:
        params = normalise(request.params)
        if request.method == "CreateTaskPushNotificationConfig":
            params = present(id=params.get("configId")) | _webhook_as_1_0(params) | {"taskId": params["taskId"]}
        elif "Message" in request.method:
            params = {"message": params.get("request")} | params
            params["message"] = as_1_0(params["message"])
            if isinstance(options := params.get("configuration"), dict):
                # Here a field that is left out is false or 0, and a history of 0 has no limit.
                options["returnImmediately"] = not options.get("blocking")
                options["historyLength"] = options.get("historyLength") or None
                if webhook := options.get("pushNotification"):
                    options["taskPushNotificationConfig"] = _webhook_as_1_0(webhook)
        return super().read_call(request._replace(params=params))


_JSON_RPC = Codec03()
_NESTED = frozenset({*KINDS, "status", "history", "artifacts", "artifact", "tasks"})


def is_0_3(result: JsonObject) -> bool:
    """Return whether an answer with no envelope shows that it is 0.3. Some are the same in both versions."""
    inner = result if "status" in result else as_object(next(iter(result.values()), None))
    status, history = as_object(inner.get("status")), inner.get("history")
    messages = (
        inner,
        as_object(status.get("message")),
        as_object(history[0] if isinstance(history, list) and history else None),
    )
    if "kind" in inner or not str(status.get("state", "T")).isupper():
        return False
    parts = as_object(inner.get("artifact")).get("parts")
    has_old_part = isinstance(parts, list) and any("file" in as_object(part) for part in parts)
    is_old_status = "final" in inner or status.get("state") == "TASK_STATE_CANCELLED"
    return has_old_part or is_old_status or any("content" in each and "parts" not in each for each in messages)


def as_1_0(value: Any) -> Any:
    """Rewrite 0.3's objects as 1.0 has them. Whatever is amiss in them stays, to be reported when they are read."""
    if not isinstance(value, dict):
        return list(map(as_1_0, value)) if isinstance(value, list) else value
    new = {}
    for key, item in value.items():
        if key in ("content", "parts"):
            new["parts"] = list(map(_part_as_1_0, item)) if isinstance(item, list) else item
        elif key != "final":
            new[key] = as_1_0(item) if key in _NESTED else item
    return new | {"state": "TASK_STATE_CANCELED"} if new.get("state") == "TASK_STATE_CANCELLED" else new


def _part_as_1_0(part: Any) -> Any:
    match part:
        case {"file": dict(file), **rest}:
            names = {"raw": "fileWithBytes", "url": "fileWithUri", "filename": "name", "mediaType": "mimeType"}
            return rest | {new: file[old] for new, old in names.items() if old in file}
        case {"data": dict(holder), **rest} if holder.keys() <= {"data"}:
            data, metadata = unwrapped(holder.get("data", {}), rest.pop("metadata", None))
            return rest | {"data": data} | present(metadata=metadata)
    return part


def _webhook_as_1_0(given: object) -> JsonObject:
    config = as_object(as_object(given).get("config", given))
    config = as_object(config.get("pushNotificationConfig", config))
    config = {name: value for name, value in config.items() if value not in ("", {})}  # Protobuf takes these as unset.
    if isinstance(schemes := (login := as_object(config.get("authentication"))).get("schemes"), list):
        return config | {"authentication": login | {"scheme": schemes[0]} if schemes else None}
    return config


REST_CODECS: dict[Version, Rest10] = {"0.3": Rest03(), "1.0": Rest10()}


class Route(NamedTuple):
    """What a request's method and path ask for. `method` is empty if the path has no such HTTP method."""

    codec: Rest10
    method: str
    fields: dict[str, str]

    def document(self, query: bytes, body: object) -> JsonObject:
        """Return the request as JSON-RPC would carry it."""
        if not isinstance(body, dict):
            raise ProtocolError(Code.INVALID_REQUEST, "The request's body must be a JSON object.")
        asked = parse_qsl(query.decode(errors="replace"))[:_MAX_QUERY_FIELDS]
        return {"jsonrpc": "2.0", "method": self.method, "params": dict(asked) | body | self.fields}


def _pattern(path: str, prefix: str) -> re.Pattern[str]:
    path = re.sub(r"(?<=Configs/)\{id\}", "(?P<id>.+)", path)  # A client chooses this id, and it may have a slash.
    return re.compile(prefix + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+?)(?<!:cancel)(?<!:subscribe)", path), re.DOTALL)


@cache
def _routes() -> list[tuple[re.Pattern[str], list[str], str, Rest10]]:
    old, new = REST_CODECS.values()
    return [
        (_pattern(codec.path_of(method), prefix), verbs.split(), method, codec)
        for codec, prefix in ((old, ""), (new, ""), (new, "/(?P<tenant>[^/]{1,512})"))
        for method, (verbs, _) in _PATHS.items()
    ]


def route_of(verb: str, path: str) -> Route | None:
    """Return what a request asks for, or None if its path is not one of this binding's."""
    found, path = None, path.removeprefix("/") if path.startswith("//") else path  # Clients append to the card's URL.
    for pattern, verbs, method, codec in _routes():
        if match := pattern.fullmatch(path):
            if verb in verbs:
                return Route(codec, method, match.groupdict())
            found = found or Route(codec, "", {})
    return found
