"""The JSON-RPC envelope and A2A's error codes."""

from enum import IntEnum
from typing import Any, NamedTuple

import msgspec

from agentctl.errors import AgentctlError
from agentctl.protocol.values import nests_past

RequestId = str | int | float | None


class Code(IntEnum):
    """Named as the `reason` that A2A 1.0 gives for each."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    TASK_NOT_FOUND = -32001
    TASK_NOT_CANCELABLE = -32002
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003
    UNSUPPORTED_OPERATION = -32004
    CONTENT_TYPE_NOT_SUPPORTED = -32005
    INVALID_AGENT_RESPONSE = -32006
    EXTENDED_AGENT_CARD_NOT_CONFIGURED = -32007
    EXTENSION_SUPPORT_REQUIRED = -32008
    VERSION_NOT_SUPPORTED = -32009


class RpcError(AgentctlError):
    """An error to send to the client. `field` is the path of the faulty parameter."""

    def __init__(self, code: Code, message: str, *, field: str = "", http_status: int = 200) -> None:
        super().__init__(message)
        self.code = code
        self.field = field
        self.http_status = http_status


def invalid_param(field: str, problem: str) -> RpcError:
    return RpcError(Code.INVALID_PARAMS, f"Invalid params.{field}: {problem}", field=field)


class Request(NamedTuple):
    id: RequestId
    method: str
    params: object


def parse_document(body: bytes, max_depth: int) -> Any:
    if nests_past(body, max_depth):
        raise RpcError(Code.INVALID_REQUEST, f"The request nests deeper than the limit of {max_depth} (max-depth).")
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RpcError(Code.PARSE_ERROR, f"The request is not valid JSON: {error}") from None


def id_of(document: object) -> RequestId:
    """The id to answer with, even when the rest of the request is wrong."""
    found = document.get("id") if isinstance(document, dict) else None
    return found if type(found) in (str, int, float) else None


def read_request(document: object) -> Request:
    if not isinstance(document, dict):
        problem = "send one JSON object; A2A has no batches"
    elif document.get("jsonrpc") != "2.0":
        problem = 'jsonrpc must be "2.0"'
    elif not isinstance(document.get("method"), str):
        problem = "method must be a string"
    elif document.get("id") != id_of(document):
        problem = "id must be a string or a number"
    else:
        return Request(document.get("id"), document["method"], document.get("params"))
    raise RpcError(Code.INVALID_REQUEST, f"Invalid JSON-RPC request: {problem}.")


def dump(value: object) -> bytes:
    """Compact JSON in raw UTF-8."""
    document = msgspec.json.encode(value)
    if document.isascii():
        return document
    # Common clients split lines on these three.
    return (
        document.replace(b"\xc2\x85", b"\\u0085")
        .replace(b"\xe2\x80\xa8", b"\\u2028")
        .replace(b"\xe2\x80\xa9", b"\\u2029")
    )


def dump_request(request_id: RequestId, method: str, params: object) -> bytes:
    return dump({"id": request_id, "jsonrpc": "2.0", "method": method, "params": params})


def dump_result(request_id: RequestId, result: object) -> bytes:
    return dump({"id": request_id, "jsonrpc": "2.0", "result": result})


def dump_error(request_id: RequestId, error: object) -> bytes:
    return dump({"error": error, "id": request_id, "jsonrpc": "2.0"})
