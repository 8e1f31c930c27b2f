"""The JSON-RPC envelope."""

from typing import Any, NamedTuple

import msgspec

from agentctl.protocol.errors import Code, ProtocolError
from agentctl.protocol.model import RequestId
from agentctl.protocol.values import nests_past


class Request(NamedTuple):
    id: RequestId
    method: str
    params: object


def parse_document(body: bytes, max_depth: int) -> Any:
    if nests_past(body, max_depth):
        raise ProtocolError(
            Code.INVALID_REQUEST, f"The request nests deeper than the limit of {max_depth} (max-depth)."
        )
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ProtocolError(Code.PARSE_ERROR, f"The request is not valid JSON: {error}") from None


def id_of(document: object) -> RequestId:
    """Return the id to answer with, even when the rest of the request is wrong."""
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
    raise ProtocolError(Code.INVALID_REQUEST, f"Invalid JSON-RPC request: {problem}.")


def dump(value: object) -> bytes:
    """Return compact JSON in raw UTF-8."""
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
