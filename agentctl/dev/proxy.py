"""`agentctl dev URL`: standing in front of an agent that runs by itself, and passing its bytes on as they come."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from urllib.parse import quote, urlsplit

import httpx
from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentctl.checks.stream import Asked
from agentctl.checks.wire import looks_like_card
from agentctl.client.credentials import Credentials, secrets_in
from agentctl.client.discovery import MAX_CARD_BYTES, as_url, choose_endpoint, fetch_card
from agentctl.client.failures import parse
from agentctl.client.transport import CONNECT_SECONDS, ReadAhead, Transport
from agentctl.dev.gateway import Gateway
from agentctl.dev.recorder import RecordedCall, Recorder
from agentctl.dev.supervisor import Reporter
from agentctl.dev.worker import WorkerObserver
from agentctl.errors import CallError, UsageError
from agentctl.event_loop import on_stop_signal, run_loop
from agentctl.http.guards import Guard, Headers, HttpRefusal, client_address, headers_of, is_loopback, prefix_of
from agentctl.http.incoming import Incoming
from agentctl.http.listener import listen, serve_until
from agentctl.http.responder import read_body
from agentctl.playground.app import Playground
from agentctl.playground.status import DevStatus, LoadProblem
from agentctl.project import store_target
from agentctl.protocol import calls
from agentctl.protocol.addresses import address_of, is_wildcard, local_url
from agentctl.protocol.card import CARD_PATH, OLD_CARD_PATH, SERVER_HEADER, leading_to
from agentctl.protocol.errors import Code, ProtocolError
from agentctl.protocol.log import Received
from agentctl.protocol.model import JsonObject
from agentctl.protocol.stamps import Stamps
from agentctl.protocol.wire import jsonrpc, versions
from agentctl.protocol.wire.capture import Head
from agentctl.protocol.wire.codec import Codec, HttpRequest
from agentctl.protocol.wire.rest import route_of
from agentctl.settings import Settings, load_settings
from agentctl.store.store import Store

_RETRY_SECONDS = 0.5
_CLIENT_LEFT = "The client left before the stream ended."
_HOP_BY_HOP = frozenset(b"connection keep-alive proxy-authorization te trailer transfer-encoding upgrade".split())
_NOT_FORWARDED = _HOP_BY_HOP | frozenset(b"accept-encoding content-length expect host origin referer".split())
# A browser gives the agent's answers this origin, which is the playground's.
_NEVER_A_PAGE = [(b"content-security-policy", b"sandbox"), (b"x-content-type-options", b"nosniff")]


class Upstream:
    """Where the agent is, and whether it answers. No request goes to another origin, whatever its card says."""

    def __init__(self, settings: Settings, status: DevStatus, reporter: Reporter) -> None:
        self.card: JsonObject = {}
        self.card_url = status.target.rstrip("/") + CARD_PATH
        self._settings, self._status, self._reporter = settings, status, reporter
        self._looking: asyncio.Task[None] | None = None

    def endpoint(self, codec: Codec) -> str:
        with suppress(CallError):
            if self.card:
                listed = urlsplit(choose_endpoint(self.card, self.card_url, codec.version, binding=codec.binding).url)
                return urlsplit(self.card_url)._replace(path=listed.path or "/", query=listed.query).geturl()
        return self._status.target

    def look(self) -> None:
        """Read the card again, until that works."""
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look())

    async def _look(self) -> None:
        while not await self._read_card():
            await asyncio.sleep(_RETRY_SECONDS)

    async def _read_card(self) -> bool:
        status, transport, since = self._status, Transport(Credentials()), time.monotonic()
        transport.home, transport.stays_home = address_of(status.target), True
        try:
            self.card, response = await fetch_card(transport, status.target)
        except CallError as error:
            problem = LoadProblem(error.cause, f"{error.fix} agentctl keeps trying.".strip())
            if problem != status.problem:
                status.phase, status.problem = "broken", problem
                self._announce()
            return False
        finally:
            await transport.close()
        self.card_url, settings = response.url, self._settings
        card = leading_to(self.card, settings.public_url or local_url(settings.host, settings.port))
        if (status.phase, status.card) != ("ready", card):
            status.seconds = time.monotonic() - since
            status.loaded(card)
            self._announce()
        return True

    def _announce(self) -> None:
        self._status.announce()
        self._reporter.settled(self._status)


class Proxy:
    def __init__(self, settings: Settings, upstream: Upstream, recorder: Recorder, client: httpx.AsyncClient) -> None:
        self._settings, self._upstream, self._recorder, self._client = settings, upstream, recorder, client
        self._prefix = prefix_of(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = headers_of(scope), scope["path"].removeprefix(self._prefix) or "/"
        if scope["method"] == "GET" and path.rstrip("/") in (CARD_PATH, OLD_CARD_PATH):
            return await (await self._card(scope, headers))(scope, receive, send)
        incoming = Incoming(scope, route := route_of(scope["method"], path))
        # A path such as /../tasks would lead elsewhere on the agent's host.
        is_rest_call = route and route.method and not {".", ".."} & set(path.split("/"))
        if not is_rest_call and (scope["method"], path) != ("POST", "/"):
            raise HttpRefusal(404, f"Only the card and A2A's calls are passed on. POST to /, or read {CARD_PATH}.")
        body = await read_body(receive, headers, self._settings.max_body, may_be_empty=route is not None)
        recording = await self._record(scope, incoming, body)
        request = HttpRequest(scope["method"], quote(path, "/:") if route else "", body)
        url = request.url_under(self._upstream.endpoint(incoming.codec))
        relaying = asyncio.create_task(self._relay(self._request(scope, headers, url, body), send, recording))
        leaving = asyncio.ensure_future(receive())  # With the body read, only a disconnect or the answer's end comes.
        why_cut: str | None = _CLIENT_LEFT
        try:
            await asyncio.wait([relaying, leaving], return_when=asyncio.FIRST_COMPLETED)
            if relaying.done():
                why_cut = "The agent did not answer."
                why_cut = relaying.result()
        finally:
            relaying.cancel()
            leaving.cancel()
            if recording:
                # Many clients hang up as soon as they have the whole answer.
                is_done = why_cut == _CLIENT_LEFT and recording.has_whole_answer
                await asyncio.shield(recording.end(None if is_done else why_cut))

    def _request(self, scope: Scope, headers: Headers, url: str, body: bytes | None = None) -> httpx.Request:
        # A browser sends the cookies of every other server on this host.
        dropped = _NOT_FORWARDED | ({b"cookie"} if b"sec-fetch-site" in headers else set())
        dropped |= set() if body is not None else {b"if-none-match", b"if-modified-since"}
        passed = [(name, value) for name, value in scope["headers"] if name not in dropped]
        if address := client_address(scope, headers):  # The agent must not take a stranger for a local caller.
            passed.append((b"x-forwarded-for", address.encode()))
        query = b"&".join(filter(None, [urlsplit(url).query.encode(), scope["query_string"]]))
        place = httpx.URL(url).copy_with(query=query or None)
        return httpx.Request(scope["method"], place, headers=[*passed, (b"accept-encoding", b"identity")], content=body)

    async def _send(self, request: httpx.Request) -> httpx.Response:
        request.extensions["timeout"] = {"connect": CONNECT_SECONDS}
        try:
            return await self._client.send(request, stream=True)
        except httpx.HTTPError:
            self._upstream.look()
            raise HttpRefusal(502, "The agent does not answer. Try again in a moment.", Code.INTERNAL_ERROR) from None

    async def _relay(self, request: httpx.Request, send: Send, recording: RecordedCall | None) -> str | None:
        """Pass the answer on, each piece before it is checked. Returns why it was cut short, if it was."""
        response = await self._send(request)
        try:
            await send({"type": "http.response.start", "status": response.status_code, "headers": _headers(response)})
            if recording:
                recording.answered(Head(response.status_code, response.headers.get("content-type", "")))
            async with ReadAhead(response.aiter_raw()) as chunks:
                async for chunk in chunks:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    if recording:
                        await recording.feed(chunk)
            if recording:  # A client that has the whole answer must find it in the store.
                await asyncio.shield(recording.end())
            await send({"type": "http.response.body", "body": b""})
        except httpx.HTTPError:  # The response is left unfinished, so the client's connection breaks too.
            self._upstream.look()
            return "The agent's connection broke in mid-stream."
        except OSError:
            return _CLIENT_LEFT
        finally:
            await response.aclose()
        return None

    async def _card(self, scope: Scope, headers: Headers) -> Response:
        response, body = await self._send(self._request(scope, headers, self._upstream.card_url)), b""
        try:
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > MAX_CARD_BYTES:
                    raise HttpRefusal(502, f"The agent's card is larger than {MAX_CARD_BYTES >> 20} MiB.")
        except httpx.HTTPError:
            raise HttpRefusal(502, "The agent's card broke off.", Code.INTERNAL_ERROR) from None
        finally:
            await response.aclose()
        if response.status_code == 200 and looks_like_card(card := parse(body)):
            if card != self._upstream.card:
                self._upstream.look()
            body = jsonrpc.dump(leading_to(card, Guard(self._settings).url(scope, headers)))
        kept = {
            name: response.headers[name] for name in ("www-authenticate", SERVER_HEADER) if name in response.headers
        }
        return Response(body, response.status_code, kept | {"cache-control": "no-store"}, "application/json")

    async def _record(self, scope: Scope, incoming: Incoming, body: bytes) -> RecordedCall | None:
        """Start to record a call about a task. Any other request is the agent's alone to answer."""
        secrets = secrets_in(incoming.headers, scope["query_string"].decode("latin-1"), self._upstream.card)
        body, route = secrets.data(body), incoming.route
        try:
            document = jsonrpc.parse_document(body or b"{}", self._settings.max_depth)
            request = jsonrpc.read_request(document := route.document(b"", document) if route else document)
            codecs = [route.codec] if route else versions.CODECS.values()
            codec = next((each for each in codecs if request.method in each.methods), None)
            call = codec.read_call(request) if codec else None
        except ProtocolError as error:
            self._recorder.passed_on(f"A request that is not valid A2A. {error}")
            return None
        if not isinstance(call, calls.Send):
            self._recorder.passed_on(request.method)
        if not (codec and isinstance(call, calls.Send | calls.Get | calls.Cancel | calls.Subscribe)):
            return None
        received = None
        if isinstance(call, calls.Send):
            if call.webhook:  # It has credentials of its own.
                body = codec.request(call, request.id).body or b""
            about = codec.wire, request.id
            received = Received(call.message, Stamps().now(), *about, request=body.decode(), metadata=call.metadata)
            received.is_verbatim = received.is_captured = True
            received.is_streamed = call.stream
        is_new_task = received is not None and not received.message.task_id
        asked = Asked(codec.wire, request.id, is_new_task, versions.is_streaming(document))
        return await self._recorder.begin(call, asked, received, secrets)


def _headers(response: httpx.Response) -> list[tuple[bytes, bytes]]:
    """Return a response's headers, less those about its connection. Which pages may call is up to --cors here."""
    given = [(name.lower(), value) for name, value in response.headers.raw]
    own = _HOP_BY_HOP | {b"date"}
    return [each for each in given if each[0] not in own and not each[0].startswith(b"access-control-")] + _NEVER_A_PAGE


def run_proxy(
    url: str, flags: Mapping[str, object], observer: WorkerObserver, make_reporter: Callable[[str, Settings], Reporter]
) -> None:
    parts = urlsplit(url := as_url(url))
    if parts.username is not None or parts.query:
        raise UsageError("The URL has credentials or a query.", "Leave them out. Each client sends its own.")
    settings = load_settings(store_target(), flags, for_server=True)
    if not settings.no_auth and (settings.public_url or not is_loopback(settings.host)):
        fix = "Pass --no-auth if the agent checks its callers itself, or if anyone may call it."
        raise UsageError("That opens the agent to other machines, and `dev URL` adds no authentication.", fix)
    address = address_of(url)
    if address and address.port == settings.port and (is_loopback(address.host) or is_wildcard(address.host)):
        raise UsageError(f"The agent has port {settings.port}, which is dev's too.", "Give dev another with --port.")
    listener = listen(settings.host, settings.port)
    settings = replace(settings, port=listener.getsockname()[1])
    target = parts._replace(path=parts.path or "/", fragment="").geturl()
    # uvicorn calls a response that is left unfinished an error, and here it is meant.
    logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing" not in record.getMessage())
    with closing(Store(settings)) as store:
        run_loop(_run(target, settings, store, listener, observer, make_reporter(target, settings)))


async def _run(
    url: str, settings: Settings, store: Store, listener: socket.socket, observer: WorkerObserver, reporter: Reporter
) -> None:
    status, stopping = DevStatus(url, settings.max_body, is_proxy=True), asyncio.Event()
    upstream, recorder = Upstream(settings, status, reporter), Recorder(store, status, observer)
    # Each request has a new connection, so none can meet one that a restart has closed.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    is_local = is_loopback(urlsplit(url).hostname or "")
    async with httpx.AsyncClient(limits=limits, trust_env=not is_local) as client:
        with on_stop_signal(stopping.set):
            await recorder.open()
            upstream.look()
            proxy = Proxy(settings, upstream, recorder, client)
            gateway = Gateway(lambda: settings, proxy, Playground(store, status), reporter)
            await serve_until(gateway, listener, stopping.wait(), settings.request_timeout, grace_seconds=0.2)
