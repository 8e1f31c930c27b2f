"""HTTP with exact bytes, true arrival times and a real deadline. Credentials go to one origin alone."""

import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Full, Queue
from threading import Event, Thread
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import httpx

from agentctl import __version__
from agentctl.client.credentials import Credentials
from agentctl.errors import AgentctlError, TimedOutError, UnreachableError
from agentctl.protocol.addresses import Address, address_of, is_loopback
from agentctl.protocol.capture import Head

CONNECT_SECONDS = 10
SILENCE_SECONDS = 300  # when no timeout is given
_MAX_REDIRECTS = 5


class Chunk(NamedTuple):
    data: bytes
    at: float  # seconds since the request


class Opened(NamedTuple):
    head: Head
    url: str  # after redirects


class CutOffError(UnreachableError):
    """The connection broke after the request was sent."""


def shown(url: str) -> str:
    """A URL without the parts that can hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Transport:
    def __init__(self, credentials: Credentials, timeout: float | None = None) -> None:
        self.credentials = credentials
        self.home: Address | None = None  # the origin that the user named
        self._timeout = timeout
        self._clients: dict[tuple[str, bool], httpx.Client] = {}
        self.restart_clock()

    def restart_clock(self) -> None:
        self._started = time.monotonic()

    def patience(self, waiting_for: str, silence: float = SILENCE_SECONDS) -> float:
        """How long the next wait may last. Raises TimedOutError if the time is up."""
        left = silence if self._timeout is None else self._started + self._timeout - time.monotonic()
        if left <= 0:
            raise self.timed_out(waiting_for, silence)
        return left

    def timed_out(self, waiting_for: str, silence: float) -> TimedOutError:
        cause = f"Timed out after {self._timeout or silence:g} s, waiting for {waiting_for}."
        return TimedOutError(cause, "Allow more with --timeout.")

    def trusts(self, url: str) -> bool:
        address, home = address_of(url), self.home
        is_upgrade = home and (home.scheme, home.port) == ("http", 80) and address == ("https", home.host, 443)
        return address == home or bool(is_upgrade)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def exchange(self, url: str, headers: dict[str, str], body: bytes | None = None) -> Iterator[Opened | Chunk]:
        """A GET, or with a body a POST. Yields the opening of the response, and then its chunks."""
        started = time.monotonic()
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._send(url, headers, body)
            try:
                if not response.has_redirect_location:
                    yield Opened(Head(response.status_code, response.headers.get("content-type", "")), url)
                    for data in self.credentials.redact(response.iter_bytes()):
                        yield Chunk(data, time.monotonic() - started)
                    return
                url = urljoin(url, response.headers["location"])
            except httpx.DecodingError:
                raise AgentctlError(f"The response of {shown(url)} does not match its Content-Encoding.") from None
            except httpx.HTTPError:
                raise CutOffError(f"The connection to {shown(url)} broke in mid-response.") from None
            except ValueError:
                raise AgentctlError(f"{shown(url)} redirects to something that is not a URL.") from None
            finally:
                response.close()
        raise AgentctlError(f"{shown(url)} redirects more than {_MAX_REDIRECTS} times.", "Check the server's routes.")

    def _send(self, url: str, headers: dict[str, str], body: bytes | None) -> httpx.Response:
        if not (address := address_of(url)):
            raise AgentctlError("The server redirects to something that is not an http or https URL.")
        headers = {"user-agent": f"agentctl/{__version__}", "accept-encoding": "identity"} | headers
        headers |= self.credentials.headers if self.trusts(url) else {}
        try:
            client = self._client(address)
            client.cookies.clear()  # they go by host, so another port would get them
            encoded = {name.encode(): value.encode() for name, value in headers.items()}
            request = client.build_request("POST" if body else "GET", url, content=body, headers=encoded)
            return client.send(request, stream=True)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            reason = str(error).rpartition("] ")[2] or f"no connection within {CONNECT_SECONDS} s"
            fix = "Check the address, and that the agent is running."
            if "WRONG_VERSION_NUMBER" in str(error):
                reason, fix = "it does not speak TLS", "Write http:// in place of https://."
            elif "CERTIFICATE" in str(error):
                fix = "To trust a private authority, name its certificate in SSL_CERT_FILE."
            raise UnreachableError(f"Cannot reach {shown(url)}: {reason.partition(' (_ssl')[0]}.", fix) from None
        except httpx.HTTPError:
            cause = f"{shown(url)} closed the connection, or did not answer in HTTP."
            raise CutOffError(cause, "Check the port, and whether it needs https.") from None
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:  # a bad host, proxy or certificate file
            raise AgentctlError(f"Cannot call {shown(url)}: {error}.") from None

    def _client(self, address: Address) -> httpx.Client:
        key = address.scheme, is_loopback(address.host)
        if key not in self._clients:
            # Loading certificates takes longer than a whole local call, so plain HTTP goes without.
            verify = httpx.create_ssl_context() if key[0] == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
            self._clients[key] = httpx.Client(verify=verify, timeout=timeout, trust_env=not key[1])
        return self._clients[key]


class Response:
    """A thread reads it, so that slow drawing does not bend the arrival times, and no wait outlasts the deadline."""

    def __init__(
        self,
        transport: Transport,
        url: str,
        headers: dict[str, str],
        body: bytes | None = None,
        silence: float = SILENCE_SECONDS,
    ) -> None:
        self._transport, self._silence = transport, silence
        self._waiting_for = f"an answer from {shown(url)}"
        self._queue: Queue[Opened | Chunk | Exception | None] = Queue(256)
        self._is_abandoned = Event()
        Thread(target=self._pump, args=[transport.exchange(url, headers, body)], daemon=True).start()
        opened = self._next()
        assert isinstance(opened, Opened)
        self.head, self.url = opened
        self._waiting_for = f"the rest of the answer from {shown(url)}"

    def __iter__(self) -> Iterator[Chunk]:
        try:
            while isinstance(chunk := self._next(), Chunk):
                yield chunk
        finally:
            self._is_abandoned.set()

    def start(self, size: int) -> bytes:
        """The body, or as much of it as passes `size`."""
        body = bytearray()
        for chunk in self:
            body += chunk.data
            if len(body) > size:
                break
        return bytes(body)

    def _next(self) -> Opened | Chunk | None:
        try:
            item = self._queue.get(timeout=self._transport.patience(self._waiting_for, self._silence))
        except BaseException as error:
            self._is_abandoned.set()
            if isinstance(error, Empty):
                raise self._transport.timed_out(self._waiting_for, self._silence) from None
            raise
        if isinstance(item, Exception):
            raise item
        return item

    def _pump(self, items: Iterator[Opened | Chunk]) -> None:
        try:
            if all(map(self._put, items)):
                self._put(None)
        except Exception as error:
            self._put(error)

    def _put(self, item: Opened | Chunk | Exception | None) -> bool:
        while not self._is_abandoned.is_set():
            with suppress(Full):
                self._queue.put(item, timeout=1)
                return True
        return False
