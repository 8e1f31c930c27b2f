"""The latest requests at dev's port, and what each client really got. They are kept only in memory."""

import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

import msgspec
from starlette.types import Message, Receive, Scope, Send

from agentctl.playground.status import DevStatus
from agentctl.printable import REDACTED
from agentctl.protocol.model import JsonObject

MAX_EXCHANGES = 200
MAX_BODY = 100_000

_METHOD = re.compile(r'"method"\s*:\s*"([^"\\]{1,80})"')
_WEBHOOK_SECRET = re.compile(r'("(?:token|credentials)"\s*:\s*")(?:[^"\\]|\\.)*')
_ERROR = re.compile(rb'event: error|(?:data: ?|\s)*\{(?:"code":-|[^{]{0,300}"error"\s*:\s*\{)')


class _Body:
    """The start of a request's or a response's body, and its whole size."""

    def __init__(self) -> None:
        self.start, self.size = b"", 0

    def add(self, piece: bytes) -> None:
        if self.size < MAX_BODY:
            self.start += piece[: MAX_BODY - self.size]
        self.size += len(piece)


class Exchange:
    def __init__(self, number: int, scope: Scope, receive: Receive, send: Send) -> None:
        self.number = number
        self.is_open = True
        self._scope = scope
        self._ends: tuple[Receive, Send] | None = receive, send
        self._time = time.time()
        self._request, self._response = _Body(), _Body()
        self._status = 0
        self._length: bytes | None = None  # A client that has this many bytes may hang up before the response ends.
        self._error = b""  # This is the piece of the response that holds an error.
        self._is_whole = False

    @property
    def is_refused(self) -> bool:
        return bool(self._error) or (self._status >= 400 and self._scope["path"] != "/favicon.ico")

    async def receive(self) -> Message:
        assert self._ends
        message = await self._ends[0]()
        self._request.add(message.get("body", b""))
        return message

    async def send(self, message: Message) -> None:
        assert self._ends
        await self._ends[1](message)
        if message["type"] == "http.response.start":
            self._status, self._length = message["status"], dict(message.get("headers", ())).get(b"content-length")
            return
        piece = message.get("body", b"")
        self._response.add(piece)
        self._is_whole = not message.get("more_body") or self._length == b"%d" % self._response.size
        self._error = piece[:MAX_BODY] if _ERROR.match(piece[:400]) else self._error

    def close(self) -> None:
        self.is_open, self._ends = False, None

    def _shown(self, body: bytes, card: JsonObject | None) -> str:
        from agentctl.client.credentials import secrets_in

        secrets = secrets_in(dict(self._scope["headers"]), self._scope["query_string"].decode("latin-1"), card or {})
        return _WEBHOOK_SECRET.sub(rf"\1{REDACTED}", secrets.data(body).decode(errors="replace"))

    def summary(self, card: JsonObject | None) -> JsonObject:
        method = _METHOD.search(self._request.start.decode(errors="replace"))
        outcome = "" if self._is_whole else "still open" if self.is_open else "closed before its end"
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            error = msgspec.json.decode("{" + self._shown(self._error, card).partition("{")[2])
            error = error.get("error", error)
            outcome = f"{error['code']} {error['message']}"[:300]
        return {
            "number": self.number,
            "time": self._time * 1000,
            "what": method[1] if method else f"{self._scope['method']} {self._scope['path'][:200]}",
            "client": dict(self._scope["headers"]).get(b"user-agent", b"").decode("latin-1")[:200],
            "status": self._status,
            "isRefused": self.is_refused,
            "outcome": outcome,
            "size": self._response.size,
        }

    def detail(self, card: JsonObject | None) -> JsonObject:
        bodies = {"request": self._request, "response": self._response}
        return {
            name: {"text": self._shown(body.start, card), "isCut": body.size > MAX_BODY}
            for name, body in bodies.items()
        }


class Traffic:
    def __init__(self, status: DevStatus) -> None:
        self.exchanges: deque[Exchange] = deque(maxlen=MAX_EXCHANGES)
        self._status = status
        self._numbers = count(1)

    @contextmanager
    def recording(self, scope: Scope, receive: Receive, send: Send) -> Iterator[Exchange]:
        """Give an exchange whose `receive` and `send` stand in for the request's own."""
        self.exchanges.append(exchange := Exchange(next(self._numbers), scope, receive, send))
        try:
            yield exchange
        finally:
            exchange.close()
            if exchange.is_refused:
                self._status.refusals += 1
                self._status.announce()
