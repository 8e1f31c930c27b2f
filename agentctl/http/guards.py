"""What keeps a web page, or a stranger, from driving an agent that was not opened to them."""

import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from starlette.types import ASGIApp, Scope

from agentctl.errors import UsageError
from agentctl.protocol import addresses
from agentctl.protocol.addresses import authority, browser_origin
from agentctl.protocol.errors import Code, ProtocolError
from agentctl.settings import Settings

Headers = dict[bytes, bytes]

_HOST = re.compile(rb"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::(\d{1,5}))?")
_PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-real-ip cf-connecting-ip".split()
)


class HttpRefusal(ProtocolError):
    """A request is refused with an HTTP status, before its operation is known. Only the log gets `reason`."""

    def __init__(self, status: int, message: str, code: Code = Code.INVALID_REQUEST) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers: Headers = {}
        self.reason = message


def headers_of(scope: Scope) -> Headers:
    headers = dict(scope["headers"])
    if len(headers) < len(scope["headers"]):
        headers = {}
        for name, value in scope["headers"]:
            headers[name] = b"%b,%b" % (headers[name], value) if name in headers else value
    return headers


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    """Return whether a host is this machine, also as a header or a dual-stack socket writes it."""
    return addresses.is_loopback(host.strip("[]").removeprefix("::ffff:"))


@lru_cache(maxsize=256)
def _host_name(header: bytes) -> str:
    """Return the name in a Host header, or "" if it has none."""
    match = _HOST.fullmatch(header.lower())
    return match[1].decode() if match else ""


def _on_loopback(end: tuple[str, int] | None) -> bool:
    return end is not None and is_loopback(end[0])


def is_direct_local(scope: Scope, headers: Headers) -> bool:
    """Return whether the caller is on this machine, with no tunnel or proxy between."""
    addressed_locally = is_loopback(_host_name(headers.get(b"host", b"")))
    # An nginx that is left to its defaults adds no header, but speaks HTTP/1.0.
    is_proxied = not _PROXY_HEADERS.isdisjoint(headers) or scope.get("http_version") == "1.0"
    return _on_loopback(scope.get("client")) and addressed_locally and not is_proxied


def client_address(scope: Scope, headers: Headers) -> str | None:
    """Return where a request came from, or None if it is direct and local."""
    return None if is_direct_local(scope, headers) else (scope.get("client") or ("unknown",))[0]


def require_auth_if_exposed(settings: Settings, has_auth: bool) -> None:
    if has_auth or settings.no_auth or (is_loopback(settings.host) and not settings.public_url):
        return
    flag = "--public-url" if settings.public_url else f"--host {settings.host}"
    fix = "Set AGENTCTL_TOKENS or Server(auth=...), or pass --no-auth if anyone may call it."
    raise UsageError(f"{flag} opens the agent to other machines, and it has no authentication.", fix)


def with_cors(app: ASGIApp, settings: Settings) -> ASGIApp:
    if not settings.cors:
        return app
    from starlette.middleware.cors import CORSMiddleware

    exposed = ["A2A-Extensions", "X-A2A-Extensions", "Retry-After"]
    return CORSMiddleware(app, settings.cors, ["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=exposed)


def prefix_of(settings: Settings) -> str:
    """Return the public URL's path, which a proxy may keep in the paths of requests."""
    return unquote(urlsplit(settings.public_url or "").path).rstrip("/")


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._public_url = settings.public_url
        self.prefix = prefix_of(settings)
        self._public_host = urlsplit(settings.public_url or "").hostname
        self._origins = {*settings.cors, *([browser_origin(settings.public_url)] if settings.public_url else [])}

    def check(self, scope: Scope, headers: Headers) -> None:
        host = headers.get(b"host", b"")
        name = _host_name(host)
        # A page can point a name of its own at 127.0.0.1, and then counts as the same origin.
        is_ours = is_loopback(name) or name.strip("[]") == self._public_host
        if _on_loopback(scope.get("server")) and not is_ours and name not in ("0.0.0.0", "[::]"):
            fix = "To serve it through a tunnel or proxy, set --public-url."
            raise HttpRefusal(403, f"This agent does not answer to the host {name[:80]!r}. {fix}")
        if (origin := headers.get(b"origin")) is not None:
            page = origin.decode("latin-1").lower()
            is_same = page.partition("://")[2] == host.decode("latin-1").lower() and (is_ours or _is_address(name))
            if not (is_same or page in self._origins or "*" in self._origins):
                raise HttpRefusal(403, f"Pages from {page[:80]!r} may not call this agent. To allow them, set --cors.")

    def url(self, scope: Scope, headers: Headers) -> str:
        """Return the agent's address for its card: the public one, or else the one that this client used."""
        if self._public_url:
            return self._public_url
        host = headers.get(b"host", b"")
        if _host_name(host) in ("", "0.0.0.0", "[::]"):
            address, port = scope.get("server") or ("127.0.0.1", 80)
            host = authority(address, port).encode()
        return f"{scope['scheme']}://{host.decode()}{scope.get('root_path', '').rstrip('/')}/"


def _is_address(name: str) -> bool:
    """Return whether a host is an IP address, which DNS cannot point somewhere else."""
    return bool(re.fullmatch(r"\d+\.\d+\.\d+\.\d+|\[.+\]", name))
