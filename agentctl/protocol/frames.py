"""Events to the exact bytes of a server-sent event stream."""

from typing import NamedTuple

from agentctl.protocol.codec import Codec
from agentctl.protocol.jsonrpc import RequestId, RpcError, dump, dump_error, dump_result
from agentctl.protocol.model import Event, Origin, Result, Token
from agentctl.protocol.stamps import random_id

KEEP_ALIVE = b": keep-alive\n\n"
_HOLE = random_id()  # unguessable, so no client's id can pose as it


class Frame(NamedTuple):
    """One frame, for tools that show it: its exact bytes, what they say, and the yield behind them if known."""

    data: bytes
    result: Result
    origin: Origin | None = None


def as_frame(document: bytes) -> bytes:
    return b"data: %b\n\n" % document


def error_frame(codec: Codec, request_id: RequestId, error: RpcError) -> bytes:
    return as_frame(dump_error(request_id, codec.error(error)))


class Framer:
    """Writes the frames that answer one request."""

    def __init__(self, codec: Codec, request_id: RequestId, task_id: str, context_id: str) -> None:
        self._codec = codec
        self._request_id = request_id
        self._ids = task_id, context_id
        self._token_template = b""

    def encode(self, event: Event | Result) -> bytes:
        if not isinstance(event, Token):
            return as_frame(dump_result(self._request_id, self._codec.result(event)))
        time = self._codec.time(event.timestamp).encode()
        return (self._token_template or self._cut_template()) % (dump(event.message_id), dump(event.text), time)

    def frame(self, event: Event | Result) -> Frame:
        result = event.as_update(*self._ids) if isinstance(event, Token) else event
        return Frame(self.encode(event), result, getattr(event, "origin", None))

    def _cut_template(self) -> bytes:
        # Tokens differ in three fields, so the general encoder writes one and the rest fill its holes.
        sample = self.encode(Token(_HOLE, _HOLE, 0).as_update(*self._ids)).replace(b"%", b"%%")
        start, middle, end = sample.split(dump(_HOLE))
        end = end.replace(self._codec.time(0).encode(), b"%b", 1)
        self._token_template = b"%b".join((start, middle, end))
        return self._token_template
