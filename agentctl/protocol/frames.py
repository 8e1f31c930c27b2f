"""Events to the exact bytes of a server-sent event stream."""

import re
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from agentctl.protocol.codec import Codec
from agentctl.protocol.jsonrpc import RequestId, dump, dump_result
from agentctl.protocol.lifecycle import State
from agentctl.protocol.model import Event, Origin, Result, Status, StatusUpdate, Token

KEEP_ALIVE = b": keep-alive\n\n"
_HOLE = re.compile(rb'"<(\w+)>"')


class Frame(NamedTuple):
    """One frame, for tools that show it: its exact bytes, what they say, and the yield behind them if known."""

    data: bytes
    result: Result
    origin: Origin | None = None

    @property
    def json(self) -> bytes:
        return self.data[len(b"data: ") : -len(b"\n\n")]


def as_frame(document: bytes) -> bytes:
    return b"data: %b\n\n" % document


class Framer:
    """Writes the frames that answer one request."""

    def __init__(self, codec: Codec, request_id: RequestId, task_id: str, context_id: str) -> None:
        self._codec = codec
        self._request_id = request_id
        self._ids = task_id, context_id
        self._holes = {b"request": dump(request_id), b"task": dump(task_id), b"context": dump(context_id)}

    def encode(self, event: Event | Result) -> bytes:
        holes = self._holes
        if type(event) is Token:
            holes[b"message"], holes[b"text"] = dump(event.message_id), dump(event.text)
            state, timestamp = None, event.timestamp
        elif type(event) is StatusUpdate and self._says_only_its_state(event):
            state, timestamp = event.status.state, event.status.timestamp or 0
        else:
            return as_frame(dump_result(self._request_id, self._codec.result(event)))  # type: ignore[arg-type]
        holes[b"time"] = self._codec.time(timestamp).encode()
        template, fill = _template(self._codec, state)
        return template % fill(holes)

    def _says_only_its_state(self, update: StatusUpdate) -> bool:
        is_bare = update.status.message is None and update.metadata is None and update.status.timestamp is not None
        return is_bare and (update.task_id, update.context_id) == self._ids

    def frame(self, event: Event | Result) -> Frame:
        result = event.as_update(*self._ids) if isinstance(event, Token) else event
        return Frame(self.encode(event), result, getattr(event, "origin", None))


@cache
def _template(codec: Codec, state: State | None) -> tuple[bytes, Callable[[dict[bytes, bytes]], tuple[bytes, ...]]]:
    """The commonest frames, a token's (no `state`) and a bare state's, as the codec writes them but with holes."""
    ids = "<task>", "<context>"
    sample = StatusUpdate(*ids, Status(state, 0)) if state else Token("<text>", "<message>", 0).as_update(*ids)
    frame = as_frame(dump_result("<request>", codec.result(sample))).replace(codec.time(0).encode(), b'"<time>"')
    return _HOLE.sub(b"%b", frame), itemgetter(*_HOLE.findall(frame))
