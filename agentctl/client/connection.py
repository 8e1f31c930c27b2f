"""The line to one agent: its card, and calls whose answers are read frame by frame, in either version."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

from agentctl.client.credentials import Credentials
from agentctl.client.discovery import Endpoint, as_url, choose_endpoint, fetch_card, read_card_file
from agentctl.client.failures import RefusedError, describe, http_error, parse
from agentctl.client.transport import CutOffError, Response, Transport, shown
from agentctl.errors import AgentctlError, UnreachableError
from agentctl.protocol import calls
from agentctl.protocol.addresses import address_of
from agentctl.protocol.capture import CaptureReader, Piece, Stray
from agentctl.protocol.checks import Asked
from agentctl.protocol.checks.plain import decode_plain
from agentctl.protocol.checks.wire import decode
from agentctl.protocol.codec import Version
from agentctl.protocol.jsonrpc import dump_request
from agentctl.protocol.lifecycle import CLOSING, TERMINAL
from agentctl.protocol.model import Message, Result, StatusUpdate, Task
from agentctl.protocol.sse import Document
from agentctl.protocol.versions import CODECS

MAX_ANSWER_BYTES = 512 * 2**20  # of one frame; room for the largest file that an agent of ours can yield
_ERROR_BYTES = 2**16

Call = calls.Send | calls.Get | calls.List | calls.Cancel | calls.Subscribe


class Answer(NamedTuple):
    result: Result
    data: bytes  # the JSON that it came in
    version: Version | None = None

    @property
    def json(self) -> Any:
        """The result as the agent wrote it."""
        document = parse(self.data)
        return document.get("result", document)

    @property
    def frame_json(self) -> Any:
        """The same, but as a send gives it: 1.0 wraps a Task there, and not in the answer to a get."""
        body = self.json
        return {"task": body} if self.version == "1.0" and "status" in body else body


class UnreachableEndpointError(UnreachableError):
    """The card could be read, but the URL in it cannot be reached."""


class Connection:
    """Making one reads the card. `address` is the agent's URL, its card's URL, or a card's file."""

    def __init__(
        self,
        address: str,
        credentials: Credentials | None = None,
        timeout: float | None = None,
        version: Version | None = None,
        stay: bool = False,
    ) -> None:
        credentials = credentials or Credentials()
        self.transport = Transport(credentials, timeout)
        self._choice = version, stay
        self._request_ids = count(1)
        self.card_url: str | None = None
        if "://" not in address and address.endswith(".json") and Path(address).exists():
            self.address, self.card = address, read_card_file(Path(address))
            self.transport.home = address_of(self.endpoint.url)
        else:
            url = credentials.take_from(as_url(address))
            self.address, self.transport.home = shown(url), address_of(url)
            self.card, self.card_url = fetch_card(self.transport, url)
        credentials.follow(self.card)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.transport.close()

    @cached_property
    def endpoint(self) -> Endpoint:
        return choose_endpoint(self.card, self.card_url, *self._choice)

    @property
    def streams(self) -> bool:
        match self.card:
            case {"capabilities": {"streaming": True}}:
                return True
        return False

    def open(self, call: Call) -> tuple[Asked, Response]:
        url, version, listed = self.endpoint
        is_stream = isinstance(call, calls.Subscribe) or (isinstance(call, calls.Send) and call.stream)
        is_new_task = isinstance(call, calls.Send) and not call.message.task_id
        asked = Asked(version, next(self._request_ids), is_new_task, is_stream)
        method, params = CODECS[version].call(call)
        if listed.tenant and isinstance(params, dict):
            params["tenant"] = listed.tenant
        accept = "text/event-stream" if is_stream else "application/json"
        headers = {"a2a-version": version, "accept": accept, "content-type": "application/json"}
        try:
            return asked, Response(self.transport, url, headers, dump_request(asked.request_id, method, params))
        except UnreachableError as error:
            if isinstance(error, CutOffError) or self.transport.trusts(url):
                raise
            fix = "The agent's card names that URL. Correct it there; in agentctl, with --public-url."
            raise UnreachableEndpointError(error.cause, fix) from None

    def _answers(self, call: Call, stops_at_end: bool = False) -> Iterator[Answer]:
        """What cannot be read does not hold up the rest, but it does fail the call in the end."""
        version, loss, is_first = self.endpoint.version, "", True
        for number, document in enumerate(self._documents(call), 1):
            frame = decode_plain(document.data, version) or decode(document.data, document.is_event, None)
            if frame.kind == "error":
                raise RefusedError(parse(document.data))
            if not loss and (frame.has_gaps or not frame.result):
                problem = frame.faults[-1][1] if frame.faults else None
                loss = f"Frame {number} of the answer is not valid A2A. {problem.cause if problem else ''}".strip()
            if frame.result:
                yield Answer(frame.result, document.data, frame.version)
                if stops_at_end and ends_stream(frame.result, is_first):
                    break
                is_first = False
        if loss:
            raise AgentctlError(loss, self._how_to_look)

    def _documents(self, call: Call) -> Iterator[Document]:
        """At least one, or it raises."""
        _, response = self.open(call)
        if response.head.status >= 300:
            raise http_error(self.transport, response, response.start(_ERROR_BYTES))
        stray, is_empty = b"", True
        for piece in _pieces(response):
            if isinstance(piece, Document):
                is_empty = False
                yield piece
            elif isinstance(piece, Stray):
                stray = stray or piece.line
        if is_empty:
            raise self._not_a2a(stray)

    def _not_a2a(self, body: bytes) -> AgentctlError:
        cause = f"{shown(self.endpoint.url)} answered with {describe(body)}, which is not A2A."
        return AgentctlError(cause, self._how_to_look)

    @property
    def _how_to_look(self) -> str:
        return f"`agentctl inspect {self.address}` shows and checks what the agent sends."


def _pieces(response: Response) -> Iterator[Piece]:
    reader = CaptureReader(MAX_ANSWER_BYTES)
    for chunk in response:
        yield from reader.feed(chunk.data)
    yield from reader.close()


def ends_stream(result: Result, is_first: bool) -> bool:
    if isinstance(result, Task):
        return result.status.state in (TERMINAL if is_first else CLOSING)
    if isinstance(result, StatusUpdate):
        return result.status.state in CLOSING
    return is_first and isinstance(result, Message)
