"""Asking the author's hook who is calling."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.requests import Request
from starlette.types import Scope

from agentctl.auth import REASON_KEY
from agentctl.authoring.context import Caller
from agentctl.errors import AuthorError
from agentctl.event_loop import call_hook
from agentctl.http.guards import Headers, HttpRefusal
from agentctl.protocol.model import JsonObject
from agentctl.protocol.wire.codec import MAX_ID_LENGTH

AuthHook = Callable[[Request], Awaitable[Caller | str | None] | Caller | str | None]

BEARER: JsonObject = {"type": "http", "scheme": "bearer"}
_REQUIRED_FIELDS = {
    "apiKey": ("in", "name"),
    "http": ("scheme",),
    "mutualTLS": (),
    "oauth2": ("flows",),
    "openIdConnect": ("openIdConnectUrl",),
}


class Authenticator:
    """Raises AuthorError for a scheme that no client could follow."""

    def __init__(self, hook: AuthHook, scheme: JsonObject | None = None) -> None:
        self.scheme: JsonObject = scheme or getattr(hook, "scheme", BEARER)
        _check_scheme(self.scheme)
        self._hook = hook
        self._is_async = any(map(inspect.iscoroutinefunction, (hook, type(hook).__call__)))

    async def identify(self, scope: Scope) -> Caller:
        found = await call_hook(partial(self._hook, Request(scope)), self._is_async)
        if not found:
            refusal = HttpRefusal(401, "This agent needs valid credentials. Its card says which kind.")
            refusal.headers = _challenge(self.scheme)
            refusal.reason = scope.get(REASON_KEY, "The auth hook found no caller.")
            raise refusal
        caller = Caller(found) if isinstance(found, str) else found
        # An empty id would be the anonymous caller's, and True would make everyone the same person.
        name = caller.id if isinstance(caller, Caller) else None
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_ID_LENGTH):
            raise AuthorError("The auth hook gave no usable caller.", "Return a Caller, its id as a str, or None.")
        return caller


def _check_scheme(scheme: object) -> None:
    kind = scheme.get("type") if isinstance(scheme, dict) else None
    if not (isinstance(scheme, dict) and isinstance(kind, str) and kind in _REQUIRED_FIELDS):
        fix = f'Give a dict whose "type" is one of {", ".join(_REQUIRED_FIELDS)}, as in OpenAPI.'
        raise AuthorError(f"auth_scheme has the unknown type {kind!r}.", fix)
    if missing := [name for name in _REQUIRED_FIELDS[kind] if not scheme.get(name)]:
        raise AuthorError(f"An auth_scheme of type {kind} needs {' and '.join(map(repr, missing))}.")
    if kind == "apiKey" and scheme["in"] not in ("header", "query", "cookie"):
        raise AuthorError(f"auth_scheme puts the key in {scheme['in']!r}.", "Use header, query or cookie.")


def _challenge(scheme: JsonObject) -> Headers:
    """Return the WWW-Authenticate header that tells a refused client what to send."""
    if scheme["type"] == "mutualTLS":  # A certificate is asked for in the handshake, and HTTP has no word for it.
        return {}
    if scheme["type"] == "apiKey":
        challenge = f'ApiKey in="{scheme["in"]}", name="{scheme["name"]}"'
    else:
        name = str(scheme.get("scheme", "bearer")).capitalize()
        challenge = name if name == "Bearer" else f'{name} realm="agent"'
    return {b"www-authenticate": challenge.encode("ascii", "replace")}
