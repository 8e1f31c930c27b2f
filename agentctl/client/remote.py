"""An agent at the other end of HTTP, in either version: its card, and send, get, list, cancel and subscribe."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from agentctl.checks import Asked
from agentctl.checks.wire import decode, error_in, looks_like_card
from agentctl.client.credentials import Credentials
from agentctl.client.discovery import (
    ChosenInterface,
    as_url,
    choose_endpoint,
    fetch_card,
    read_card_file,
    verified_card,
)
from agentctl.client.failures import ERROR_BYTES, UnreachableEndpointError, describe, http_error, parse, refusal
from agentctl.client.peer import Answer, Answers, ListingPeer, TaskCall, closes_turn, last_answer
from agentctl.client.transport import CutOffError, Response, Transport
from agentctl.errors import CallError, InvalidAnswerError, RefusedError, UnreachableError
from agentctl.protocol import calls
from agentctl.protocol.addresses import address_of, without_secrets
from agentctl.protocol.card import capabilities_in
from agentctl.protocol.errors import Code
from agentctl.protocol.model import Binding, JsonObject, Message, Result, StatusUpdate, Task, Version
from agentctl.protocol.wire.capture import CaptureReader, Document, Stray
from agentctl.protocol.wire.shapes import ShapeError

MAX_FRAME_BYTES = 512 * 2**20  # This has room for the largest file that an agent of ours can yield.
MAX_EXTRA_BYTES = 16 * 2**20  # A call that is no stream should get one frame. It takes this much after the first.
_END_SECONDS = 0.1  # After its last frame, a stream gets this long to end, so that its connection can be reused.
_LARGEST_PAGE = 100
_NEXT_MESSAGE_SECONDS = 10  # A bare Message should end its stream, but some agents send one for each token.


class RemoteAgent(ListingPeer):
    """Use it with `async with`, which reads the card. `address` is the agent's URL, its card's URL, or a card's file.

    With `stay`, calls go to the origin that served the card, whatever the card says. With `card_key`, the card must be
    signed by that key, and only the fields that the signature covers are kept.
    """

    card: JsonObject

    def __init__(
        self,
        address: str,
        credentials: Credentials | None = None,
        timeout: float | None = None,
        version: Version | None = None,
        stay: bool = False,
        extensions: Sequence[str] = (),
        max_frame_bytes: int = MAX_FRAME_BYTES,
        binding: Binding | None = None,
        card_key: str | None = None,
    ) -> None:
        self.address = address
        self.transport = Transport(Credentials() if credentials is None else credentials, timeout)
        self.card_url: str | None = None
        self.is_agentctl = False
        self._max_frame_bytes = max_frame_bytes
        self._choice = version, stay, binding
        self.card_key = card_key
        self._extensions = list(extensions)
        self._request_ids = count(1)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as on_failure:
            on_failure.push_async_callback(self.transport.close)
            await self.read_card()
            on_failure.pop_all()
        return self

    async def read_card(self) -> None:
        transport, address = self.transport, self.address
        if "://" not in address and address.endswith(".json") and Path(address).exists():
            self.card = self._trusted(read_card_file(Path(address)))
            transport.home = address_of(self.endpoint.url)
        else:
            url = transport.credentials.take_from(as_url(address))
            transport.home = address_of(url)
            card, response = await fetch_card(transport, url)
            self.card = self._trusted(card)
            self.address, self.card_url, self.is_agentctl = without_secrets(url), response.url, response.is_agentctl
        transport.credentials.follow(self.card)

    def _trusted(self, card: JsonObject) -> JsonObject:
        return card if self.card_key is None else verified_card(card, self.card_key)

    def for_call(self, timeout: float | None, headers: dict[str, str] | None = None) -> Self:
        """Return this agent with a clock of its own, so that calls can overlap."""
        self.endpoint  # noqa: B018  (It is chosen once, and not by each copy.)
        other = copy.copy(self)
        other.transport = self.transport.for_call(timeout, headers or {})
        return other

    async def __aexit__(self, *error: object) -> None:
        await self.transport.close()

    @cached_property
    def endpoint(self) -> ChosenInterface:
        return choose_endpoint(self.card, self.card_url, *self._choice)

    @property
    def streams(self) -> bool:  # type: ignore[override]
        return capabilities_in(self.card).get("streaming") is True

    # Operations

    async def pause(self, seconds: float, task_id: str) -> None:
        await self.transport.in_time(asyncio.sleep(seconds), f"task {task_id}")

    def send(self, call: calls.Send, wait: bool = True) -> Answers:
        # Agent Stack never answers a blocking send once its agent asks a question.
        if not call.stream and call.blocking and self.streams and "agentstack" in str(self.card["capabilities"]):
            return self._send_by_streaming(call)
        return super().send(call, wait)

    async def _send_by_streaming(self, call: calls.Send) -> Answers:
        last = await last_answer(self.send(replace(call, stream=True)))
        yield await self.get(last.result.task_id) if isinstance(last.result, StatusUpdate) else last

    async def page(self, call: calls.List) -> calls.Page:
        return (await self._page(call))[0]

    async def tasks(self, call: calls.List, limit: int) -> tuple[calls.Page, JsonObject]:
        """Return up to `limit` tasks as one page, and also as the agent wrote them."""
        tasks: list[Task] = []
        written: list[JsonObject] = []
        while True:
            call.page_size = min(limit - len(tasks), _LARGEST_PAGE)
            page, document = await self._page(call)
            tasks += page.tasks
            written += document.get("tasks") or ()
            if not (page.tasks and page.next_page_token and len(tasks) < limit):
                page.tasks = tasks[:limit]
                return page, document | {"tasks": written[:limit]}
            call.page_token = page.next_page_token

    async def _page(self, call: calls.List) -> tuple[calls.Page, JsonObject]:
        try:
            result = await self._result(call)
            return self.endpoint.codec.read("page", result), result
        except RefusedError as error:
            # Over HTTP+JSON, a server that lacks the path answers with no code at all.
            signs = Code.METHOD_NOT_FOUND, Code.INVALID_REQUEST, *[None] * (self.endpoint.codec.binding == "rest")
            if self.endpoint.version == "0.3" and error.code in signs:
                error.fix = "A2A 0.3 defines no way to list tasks that all servers have. Getting one by its id works."
            raise
        except ShapeError as error:
            raise InvalidAnswerError(f"The agent's list of tasks is not valid: {error}.") from None

    async def webhooks(self, call: calls.WebhookCall) -> list[calls.Webhook]:
        """Make a call about push notifications, and return the configs in its answer."""
        result = await self._result(call)
        try:
            return self.endpoint.codec.read_webhooks(call, result)
        except ShapeError as error:
            raise InvalidAnswerError(f"The agent's push notification config is not valid: {error}.") from None

    async def extended_card(self) -> JsonObject:
        if not looks_like_card(card := await self._result(calls.GetExtendedCard())):
            raise InvalidAnswerError("The agent answered with something other than a card.")
        return self._trusted(card)

    async def _result(self, call: calls.List | calls.WebhookCall | calls.GetExtendedCard) -> Any:
        async with aclosing(self._documents(call)) as documents:
            data, *_ = [document.data async for document in documents]
        if error_in(document := parse(data)):
            raise refusal(document, self.transport.credentials.redactor)
        if self.endpoint.codec.binding == "rest" and isinstance(document, dict):
            return document
        if not (isinstance(document, dict) and ("result" in document or "jsonrpc" in document)):
            raise self._not_a2a(data)
        return document.get("result")

    # One request

    @asynccontextmanager
    async def request(self, call: calls.Call) -> AsyncIterator[tuple[Asked, Response]]:
        """Send one call, and give what was asked with the response as it is."""
        (url, version, listed), codec = self.endpoint, self.endpoint.codec
        is_new_task = isinstance(call, calls.Send) and not call.message.task_id
        asked = Asked(codec.wire, next(self._request_ids), is_new_task, _is_stream(call))
        accept = "text/event-stream" if asked.is_stream else "application/json"
        headers = {"a2a-version": version, "accept": accept, "content-type": "application/json"}
        if self._extensions:
            headers[codec.extensions_header.lower()] = ", ".join(self._extensions)
            if isinstance(call, calls.Send):
                call.message.extensions = self._extensions
        request = codec.request(call, asked.request_id, listed.tenant)
        async with AsyncExitStack() as stack:
            try:
                sending = self.transport.request(request.url_under(url), headers, request.body, method=request.method)
                response = await stack.enter_async_context(sending)
            except UnreachableError as error:
                if isinstance(error, CutOffError) or self.transport.trusts(url):
                    raise
                fix = "The agent's card names that URL. Correct it there."
                raise UnreachableEndpointError(error.cause, fix) from None
            yield asked, response

    async def answers(self, call: TaskCall) -> Answers:
        """Give each frame that can be read. One that cannot does not hold up the rest, but it fails the call."""
        message = call.message if isinstance(call, calls.Send) else None
        if message and message.task_id and not message.context_id and self.endpoint.version == "0.3":
            with suppress(RefusedError):  # Without it, a2a-sdk 0.3 would move the task to a new context.
                message.context_id = (await self.get(message.task_id, history_length=0)).result.context_id or None
        loss, number, is_bare, is_stream = "", 0, True, _is_stream(call)
        codec, redactor = self.endpoint.codec, self.transport.credentials.redactor
        async with aclosing(self._documents(call)) as documents:
            while document := await (
                _next(documents, _NEXT_MESSAGE_SECONDS) if number and is_bare else anext(documents, None)
            ):
                number += 1
                result, version = codec.read_frame(document.data), codec.wire
                if result is None:  # The checks read what they can of it, and say what is wrong.
                    frame = decode(document.data, document.is_event, None, wire=codec.wire)
                    if frame.kind == "error":
                        raise refusal(parse(document.data), redactor)
                    if not loss and (frame.has_gaps or not frame.result):
                        problem = frame.faults[-1][1].cause if frame.faults else ""
                        loss = f"Frame {number} of the answer is not valid A2A. {problem}".strip()
                    result, version = frame.result, version if codec.binding == "rest" else frame.version or version
                is_bare = is_bare and isinstance(result, Message)
                if result:
                    yield Answer(result, document.data, version)
                    if is_stream and closes_turn(result, number == 1) and not _may_go_on(result):
                        with suppress(CallError):
                            await _next(documents, _END_SECONDS)
                        break
        if loss:
            raise InvalidAnswerError(redactor.text(loss))

    async def _documents(self, call: calls.Call) -> AsyncGenerator[Document, None]:
        """Give the JSON of each frame. Raises if there is none."""
        async with self.request(call) as (asked, response):
            if response.head.status >= 300:
                raise http_error(self.transport, response, await response.read(ERROR_BYTES))
            reader, stray, extra_bytes, is_open = CaptureReader(self._max_frame_bytes), b"", None, True
            while is_open:
                is_open = (chunk := await anext(response, None)) is not None
                for piece in reader.feed(chunk.data) if chunk else reader.close():
                    if isinstance(piece, Stray):
                        stray = stray or piece.line
                    elif isinstance(piece, Document):
                        extra_bytes = 0 if extra_bytes is None else extra_bytes + len(piece.data)
                        if extra_bytes > MAX_EXTRA_BYTES and not asked.is_stream:
                            cause = f"The agent answered a plain call with over {MAX_EXTRA_BYTES >> 20} MiB of frames."
                            raise InvalidAnswerError(cause, "Ask for a stream instead.")
                        yield piece
        if extra_bytes is None and isinstance(call, calls.DeleteWebhook) and not stray:
            yield Document(b"{}")  # HTTP+JSON may answer that with no body.
        elif extra_bytes is None:
            raise self._not_a2a(stray)

    def _not_a2a(self, body: bytes) -> CallError:
        what = describe(self.transport.credentials.redactor.data(body))
        return InvalidAnswerError(f"{without_secrets(self.endpoint.url)} answered with {what}, which is not A2A.")


async def _next(documents: AsyncGenerator[Document, None], seconds: float) -> Document | None:
    """Return the next frame's JSON, or None if there is no more within `seconds`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await anext(documents, None)
    return None


def _is_stream(call: calls.Call) -> bool:
    return isinstance(call, calls.Subscribe) or (isinstance(call, calls.Send) and call.stream)


def _may_go_on(result: Result) -> bool:
    """Return whether a stream may stay open after this frame, for credentials that come another way."""
    return isinstance(result, Task | StatusUpdate) and result.status.state == "auth-required"
