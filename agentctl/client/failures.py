"""An agent's refusals, as errors with a cause, a fix and the right exit code."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from agentctl.client.transport import Response, Transport, shown
from agentctl.errors import AgentctlError, AuthenticationError, TimedOutError, UnreachableError
from agentctl.protocol.checks.wire import error_in
from agentctl.protocol.jsonrpc import Code

_FIXES = {
    Code.METHOD_NOT_FOUND: "The agent does not have this operation in this A2A version.",
    Code.TASK_NOT_FOUND: "Check the id, and that you call with the credentials that started the task.",
    Code.VERSION_NOT_SUPPORTED: "Try the other with --a2a-version.",
}


class RefusedError(AgentctlError):
    """The agent answered with an error."""

    def __init__(self, document: Any) -> None:
        code = document["error"].get("code") if isinstance(document.get("error"), dict) else None
        self.code = code if type(code) is int else None
        fix = next((fix for known, fix in _FIXES.items() if known == code), "")
        super().__init__(f"The agent answered with an error: {error_in(document)}.", fix)


class NoCardError(UnreachableError):
    pass


def parse(body: bytes) -> Any:
    """None for anything but JSON."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))


def describe(body: bytes) -> str:
    if body.lstrip().startswith(b"<"):
        title = re.search(rb"<title>([^<]{1,100})", body, re.IGNORECASE)
        return "a web page" + (f" titled {title[1].decode(errors='replace').strip()!r}" if title else "")
    return error_in(parse(body)) or repr(body[:100].decode(errors="replace").strip()) if body.strip() else "nothing"


def is_out_of_reach(status: int) -> bool:
    """Whether a status says that the call never got to the agent."""
    return status in (401, 403, 408, 502, 503, 504)


def http_error(transport: Transport, response: Response, body: bytes) -> AgentctlError:
    status, url = response.head.status, shown(response.url)
    cause = f"{url} answered HTTP {status}" + (f": {describe(body)}." if body.strip() else ".")
    if status in (401, 403):
        if not transport.credentials.headers:
            return AuthenticationError(cause, "Give credentials with --bearer, --api-key or -H.")
        if transport.trusts(response.url):
            return AuthenticationError(cause, "It did not accept the credentials. Check them.")
        fix = "Your credentials were not sent, as this is not the origin that you named. If you trust it, name it."
        return AuthenticationError(cause, fix)
    if status in (502, 503):
        return UnreachableError(cause, "The agent is down or too busy. Try again.")
    if status in (408, 504):
        return TimedOutError(cause, "A gateway gave up waiting for the agent.")
    if isinstance(document := parse(body), dict) and "jsonrpc" in document and error_in(document):
        return RefusedError(document)
    return AgentctlError(cause, "Check that this is the agent's JSON-RPC URL." if status in (404, 405) else "")
