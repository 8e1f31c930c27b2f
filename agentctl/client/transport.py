"""HTTP with exact bytes, arrival times and a real deadline. Credentials go to one origin alone."""

import asyncio
import copy
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import NamedTuple, Self, TypeVar
from urllib.parse import urljoin

import httpx

from agentctl import __version__
from agentctl.client.credentials import Credentials
from agentctl.errors import CallError, InvalidAnswerError, TimedOutError, UnreachableError
from agentctl.protocol.addresses import Address, address_of, is_loopback, without_secrets
from agentctl.protocol.card import SERVER_HEADER
from agentctl.protocol.wire.capture import Head

T = TypeVar("T")

CONNECT_SECONDS = 10
SILENCE_SECONDS = 300  # With no timeout, a call fails after this much silence.
_MAX_REDIRECTS = 5
_BYTES_AHEAD = 2**18
# Each stream holds a connection, so a limit would leave calls waiting for others to end.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4)


Connections = dict[tuple[str, bool], httpx.AsyncClient]


class Chunk(NamedTuple):
    data: bytes
    at: float  # This is in seconds since the request.


class CutOffError(UnreachableError):
    """The connection broke after the request was sent."""


class Transport:
    """`timeout` limits everything from its making, or from `restart_clock`."""

    def __init__(self, credentials: Credentials, timeout: float | None = None) -> None:
        self.credentials = credentials
        self.home: Address | None = None  # This is the origin that the user named.
        self._timeout = timeout
        self.stays_home = False  # A redirect to another origin is an error.
        self.clients: Connections = {}
        self.headers: dict[str, str] = {}  # These go with each request, and are no secret.
        self.restart_clock()

    def restart_clock(self) -> None:
        self._started = time.monotonic()

    @property
    def has_deadline(self) -> bool:
        return self._timeout is not None

    def for_call(self, timeout: float | None, headers: dict[str, str]) -> "Transport":
        """Return a transport with a clock of its own, that shares these connections."""
        other = copy.copy(self)
        other._timeout, other.headers = timeout, headers
        other.restart_clock()
        return other

    async def in_time(self, wait: Awaitable[T], waiting_for: str, silence: float = SILENCE_SECONDS) -> T:
        """Await something until the deadline, or for `silence` if there is none. Raises TimedOutError."""
        time_left = silence if self._timeout is None else self._started + self._timeout - time.monotonic()
        try:
            async with asyncio.timeout(time_left):
                return await wait
        except TimeoutError:
            raise _timed_out(self._timeout or silence, waiting_for) from None

    def trusts(self, url: str) -> bool:
        address, home = address_of(url), self.home
        is_upgrade = home and (home.scheme, home.port) == ("http", 80) and address == ("https", home.host, 443)
        return address == home or bool(is_upgrade)

    async def close(self) -> None:
        while self.clients:
            await self.clients.popitem()[1].aclose()

    @asynccontextmanager
    async def request(
        self,
        url: str,
        headers: dict[str, str],
        body: bytes | None = None,
        silence: float = SILENCE_SECONDS,
        method: str = "GET",
    ) -> AsyncIterator["Response"]:
        """Send a request, and follow its redirects."""
        started = time.monotonic()
        for _ in range(_MAX_REDIRECTS + 1):
            waiting_for = f"an answer from {without_secrets(url)}"
            response = await self.in_time(self._send(method, url, headers, body, silence), waiting_for, silence)
            try:
                if not response.has_redirect_location:
                    async with ReadAhead(response.aiter_bytes()) as chunks:
                        yield Response(self, url, response, chunks, started, silence)
                    return
            finally:
                await response.aclose()
            try:
                url = urljoin(url, response.headers["location"])
            except ValueError:
                raise InvalidAnswerError(f"{without_secrets(url)} redirects to something that is not a URL.") from None
        cause = f"{without_secrets(url)} redirects more than {_MAX_REDIRECTS} times."
        raise InvalidAnswerError(cause, "Check the server's routes.")

    async def _send(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None, silence: float
    ) -> httpx.Response:
        if not (address := address_of(url)):
            raise InvalidAnswerError("The server redirects to something that is not an http or https URL.")
        if self.stays_home and not self.trusts(url):
            raise InvalidAnswerError(f"The agent redirects to {without_secrets(url)}.", "Name that address instead.")
        headers = {"user-agent": f"agentctl/{__version__}", "accept-encoding": "identity"} | self.headers | headers
        if self.trusts(url):
            headers, url = headers | self.credentials.headers, self.credentials.with_query(url)
        try:
            client = self._client(address)
            client.cookies.clear()  # Cookies go by host, so another port would get them.
            timeout = httpx.Timeout(None, connect=CONNECT_SECONDS, read=None if self.has_deadline else silence)
            encoded = {name.encode(): value.encode() for name, value in headers.items()}
            request = client.build_request(method, url, content=body, headers=encoded, timeout=timeout)
            return await client.send(request, stream=True)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, ssl.SSLError) as error:
            raise _unreachable(url, error) from None
        except httpx.ReadTimeout:
            raise _timed_out(silence, f"an answer from {without_secrets(url)}") from None
        except httpx.HTTPError:
            cause = f"{without_secrets(url)} closed the connection, or did not answer in HTTP."
            raise CutOffError(cause, "Check the port, and whether it needs https.") from None
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:  # A host, proxy or certificate is bad.
            raise CallError(f"Cannot call {without_secrets(url)}: {error}.") from None

    def _client(self, address: Address) -> httpx.AsyncClient:
        key = address.scheme, is_loopback(address.host)
        if key not in self.clients:
            # Loading certificates takes longer than a whole local call, so plain HTTP goes without.
            verify = httpx.create_ssl_context() if key[0] == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self.clients[key] = httpx.AsyncClient(verify=verify, limits=_LIMITS, trust_env=not key[1])
        return self.clients[key]


def _timed_out(seconds: float, waiting_for: str) -> TimedOutError:
    return TimedOutError(f"Timed out after {seconds:g} s, waiting for {waiting_for}.")


def _unreachable(url: str, error: BaseException) -> UnreachableError:
    text = str(error)
    while cause := error.__cause__ or error.__context__ or next(iter(getattr(error, "exceptions", ())), None):
        error = cause  # The system's own words are at the end of the chain.
    number = getattr(error, "errno", None) if isinstance(error, ConnectionError) else None
    reason = os.strerror(number) if number else text.rpartition("] ")[2] or f"no connection within {CONNECT_SECONDS} s"
    fix = "Check the address, and that the agent is running."
    if isinstance(error, ConnectionRefusedError):  # Windows has no words for that number.
        reason = "Connection refused"
    elif "WRONG_VERSION_NUMBER" in text:
        reason, fix = "it does not speak TLS", "Write http:// in place of https://."
    elif "CERTIFICATE" in text:
        fix = "To trust a private authority, name its certificate in SSL_CERT_FILE."
    return UnreachableError(f"Cannot reach {without_secrets(url)}: {reason.partition(' (_ssl')[0]}.", fix)


class ReadAhead:
    """Gives all the chunks that have arrived as one. Use it with `async with`.

    httpx gives each HTTP chunk by itself, and a stream has one for each frame. Handling many at once is far quicker.
    """

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._arrived = bytearray()
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()
        self._end: Exception | None = None  # This is raised once all that came before it has been given.

    async def __aenter__(self) -> Self:
        self._reading = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._reading.cancel():
            await asyncio.wait([self._reading])

    async def _read(self) -> None:
        try:
            async for chunk in self._chunks:
                self._arrived += chunk
                self._has_news.set()
                if len(self._arrived) >= _BYTES_AHEAD:
                    self._has_room.clear()
                    await self._has_room.wait()
            self._end = StopAsyncIteration()
        except Exception as error:
            self._end = error
        self._has_news.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._arrived:
            if self._end:
                raise self._end
            self._has_news.clear()
            await self._has_news.wait()
        data = bytes(self._arrived)
        self._arrived.clear()
        self._has_room.set()
        return data


class Response:
    """Iterate over it for the body. `url` is the one that answered, after redirects."""

    def __init__(
        self, transport: Transport, url: str, response: httpx.Response, body: ReadAhead, started: float, silence: float
    ) -> None:
        self.url = url
        self.head = Head(response.status_code, response.headers.get("content-type", ""))
        self.is_agentctl = response.headers.get(SERVER_HEADER) == "agentctl"
        self._transport, self._started, self._silence = transport, started, silence
        self._body = body
        self._waiting_for = f"the rest of the answer from {without_secrets(url)}"

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        transport, reading = self._transport, anext(self._body)
        try:  # With no deadline, httpx times each silence itself.
            data = await (transport.in_time(reading, self._waiting_for) if transport.has_deadline else reading)
        except httpx.ReadTimeout:
            raise _timed_out(self._silence, self._waiting_for) from None
        except httpx.DecodingError:
            cause = f"The response of {without_secrets(self.url)} does not match its Content-Encoding."
            raise InvalidAnswerError(cause) from None
        except httpx.HTTPError:
            raise CutOffError(f"The connection to {without_secrets(self.url)} broke in mid-response.") from None
        return Chunk(data, time.monotonic() - self._started)

    async def read(self, size: int) -> bytes:
        """Return the body, or as much of it as passes `size`."""
        body = bytearray()
        async for chunk in self:
            body += chunk.data
            if len(body) > size:
                break
        return bytes(body)
