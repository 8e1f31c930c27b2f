"""Asking the author's hook who is calling."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from starlette.types import Scope

from agentctl.authoring.context import Caller
from agentctl.errors import AuthorError
from agentctl.event_loop import call_hook
from agentctl.protocol.codec import MAX_ID_LENGTH
from agentctl.protocol.jsonrpc import Code, RpcError
from agentctl.protocol.model import JsonObject

if TYPE_CHECKING:
    from starlette.requests import Request

AuthHook = Callable[["Request"], Awaitable[Caller | str | None] | Caller | str | None]

BEARER: JsonObject = {"type": "http", "scheme": "bearer"}


class Authenticator:
    def __init__(self, hook: AuthHook, scheme: JsonObject | None = None) -> None:
        self.scheme: JsonObject = scheme or getattr(hook, "scheme", BEARER)
        self._hook = hook
        self._is_async = any(map(inspect.iscoroutinefunction, (hook, type(hook).__call__)))

    async def identify(self, scope: Scope) -> Caller:
        from starlette.requests import Request  # an agent with no auth starts sooner without it

        found = await call_hook(partial(self._hook, Request(scope)), self._is_async)
        if not found:
            message = "This agent needs valid credentials. Its card says which kind."
            raise RpcError(Code.INVALID_REQUEST, message, http_status=401)
        caller = Caller(found) if isinstance(found, str) else found
        # An empty id would be the anonymous caller's, and True would make everyone the same person.
        name = getattr(caller, "id", None)
        if not (
            isinstance(caller, Caller)
            and isinstance(name, str)
            and name.isprintable()
            and 0 < len(name) <= MAX_ID_LENGTH
        ):
            raise AuthorError("The auth hook gave no usable caller.", "Return a Caller, its id as a str, or None.")
        return caller
