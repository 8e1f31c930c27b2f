"""An A2A agent at the other end of HTTP, in either version."""

import time
from collections.abc import Iterator
from contextlib import suppress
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
from agentctl.protocol.capture import CaptureReader, Piece, Stray
from agentctl.protocol.checks import Asked
from agentctl.protocol.checks.plain import decode_plain
from agentctl.protocol.checks.wire import decode, error_in
from agentctl.protocol.codec import Version
from agentctl.protocol.interfaces import address_of
from agentctl.protocol.jsonrpc import Code, dump_request
from agentctl.protocol.lifecycle import CLOSING, TERMINAL
from agentctl.protocol.model import JsonObject, Message, Result, StatusUpdate, Task
from agentctl.protocol.shapes import ShapeError
from agentctl.protocol.sse import Document
from agentctl.protocol.versions import CODECS

MAX_ANSWER_BYTES = 512 * 2**20  # of one frame; room for the largest file that an agent of ours can yield
_ERROR_BYTES = 2**16
_LARGEST_PAGE = 100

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


class RemoteAgent:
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

    @property
    def example(self) -> str:
        skills = self.card.get("skills")
        for skill in skills if isinstance(skills, list) else ():
            match skill:
                case {"examples": [str(example), *_]}:
                    return example
        return "Hello"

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

    def send(self, call: calls.Send, wait: bool = True) -> Iterator[Answer]:
        """The frames of a streaming send. Of any other, one answer: with `wait`, once the task has come to rest."""
        call.stream, message = call.stream and self.streams, call.message
        if message.task_id and not message.context_id and self.endpoint.version == "0.3":
            with suppress(RefusedError):  # or a2a-sdk 0.3 would move the task to a new context
                message.context_id = self.get(message.task_id).result.context_id or None
        if call.stream:
            yield from self.follow(call)
            return
        *earlier, last = self._answers(call)
        yield from earlier
        yield from self.until_rest(last) if wait else [last]

    def get(self, task_id: str, history_length: int | None = None) -> Answer:
        return self._task(calls.Get(task_id, history_length))

    def cancel(self, task_id: str) -> Answer:
        return self._task(calls.Cancel(task_id))

    def tasks(self, call: calls.List, limit: int) -> tuple[calls.Page, JsonObject]:
        """Up to `limit` tasks as one page, and as the agent wrote them."""
        tasks: list[Task] = []
        written: list[JsonObject] = []
        while True:
            call.page_size = min(limit - len(tasks), _LARGEST_PAGE)
            page, document = self._page(call)
            tasks += page.tasks
            written += document.get("tasks") or ()
            if not (page.tasks and page.next_page_token and len(tasks) < limit):
                page.tasks = tasks[:limit]
                return page, document | {"tasks": written[:limit]}
            call.page_token = page.next_page_token

    def _page(self, call: calls.List) -> tuple[calls.Page, JsonObject]:
        data = next(self._documents(call)).data
        if error_in(document := parse(data)):
            refusal = RefusedError(document)
            if self.endpoint.version == "0.3" and refusal.code in (Code.METHOD_NOT_FOUND, Code.INVALID_REQUEST):
                refusal.fix = "A2A 0.3 defines no way to list tasks over JSON-RPC. `task get ID` works."
            raise refusal
        if not (isinstance(document, dict) and isinstance(document.get("result"), dict)):
            raise self._not_a2a(data)
        try:
            return CODECS[self.endpoint.version].read("page", document["result"]), document["result"]
        except ShapeError as error:
            raise AgentctlError(f"The agent's list of tasks is not valid: {error}.") from None

    def subscribe(self, task_id: str) -> Iterator[Answer]:
        """Agents refuse to stream a task that has ended, and some stream none. A get serves for both."""
        answer = self.get(task_id)
        if not self.streams or _ends_stream(answer.result, is_first=False):
            yield from self.until_rest(answer)
            return
        try:
            for number, frame in enumerate(self.follow(calls.Subscribe(task_id))):
                if not number and not isinstance(frame.result, Task):
                    yield answer  # a2a-sdk 0.3 sends no snapshot
                yield frame
        except AgentctlError as error:
            # The task may have ended between the two calls.
            if error.exit_code != 1 or not _ends_stream((answer := self.get(task_id)).result, is_first=False):
                raise
            yield answer

    def follow(self, call: calls.Send | calls.Subscribe) -> Iterator[Answer]:
        """A stream, up to the frame that ends it. Raises if it stops short of that."""
        state = "unknown"
        for number, answer in enumerate(self._answers(call, stops_at_end=True)):
            yield answer
            if _ends_stream(answer.result, is_first=not number):
                state = "completed"
            elif isinstance(answer.result, Task | StatusUpdate):
                state = answer.result.status.state
        if state not in CLOSING:
            raise AgentctlError(f"The stream stopped while the task was {state}.", self._how_to_look)

    def until_rest(self, answer: Answer, history_length: int | None = None) -> Iterator[Answer]:
        """`answer`, and if its task is under way, the task again once it has ended or waits."""
        yield answer
        pause, first = 0.1, answer
        while isinstance(task := answer.result, Task) and task.status.state not in CLOSING:
            time.sleep(min(pause, self.transport.patience(f"task {task.id}")))
            pause, answer = min(pause * 1.5, 2), self.get(task.id, history_length)
        if answer is not first:
            yield answer

    def _task(self, call: calls.Get | calls.Cancel) -> Answer:
        answer = list(self._answers(call))[-1]
        if not isinstance(answer.result, Task):
            raise AgentctlError("The agent answered with something other than a Task.")
        return answer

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
                if stops_at_end and _ends_stream(frame.result, is_first):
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


def _ends_stream(result: Result, is_first: bool) -> bool:
    if isinstance(result, Task):
        return result.status.state in (TERMINAL if is_first else CLOSING)
    if isinstance(result, StatusUpdate):
        return result.status.state in CLOSING
    return is_first and isinstance(result, Message)
