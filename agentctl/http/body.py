"""Reading a request's body, within the limits."""

from starlette.types import Receive

from agentctl.http.guards import Headers
from agentctl.http.responder import ClientLeft
from agentctl.protocol.jsonrpc import Code, RpcError


async def read_json_body(receive: Receive, headers: Headers, limit: int) -> bytes:
    # A page can post a form or plain text to any site without asking first. It cannot post JSON.
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if media_type not in (b"application/json", b"application/a2a+json"):
        message = "The request's Content-Type must be application/json."
        raise RpcError(Code.CONTENT_TYPE_NOT_SUPPORTED, message, http_status=415)
    declared = headers.get(b"content-length", b"")
    if declared.isdigit() and (len(declared) > 18 or int(declared) > limit):
        raise _too_large(limit)
    chunks, size = [], 0
    while True:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise ClientLeft
        chunks.append(event.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            raise _too_large(limit)
        if not event.get("more_body"):
            return b"".join(chunks)


def _too_large(limit: int) -> RpcError:
    size = f"{limit // 2**20} MiB" if limit % 2**20 == 0 else f"{limit} bytes"
    message = f"The request is larger than the limit of {size} (max-body). Send a large file as a link."
    return RpcError(Code.INVALID_REQUEST, message, http_status=413)
