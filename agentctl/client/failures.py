"""An agent's refusals and bad answers, as errors that name the cause."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from agentctl.checks.wire import error_in
from agentctl.client.transport import Response, Transport
from agentctl.errors import AuthenticationError, CallError, RefusedError, TimedOutError, UnreachableError
from agentctl.printable import Redactor
from agentctl.protocol.addresses import without_secrets
from agentctl.protocol.errors import Code

ERROR_BYTES = 2**16  # No more of an error's body is read.

_FIXES = {
    Code.METHOD_NOT_FOUND: "The agent does not have this operation in this A2A version.",
    Code.TASK_NOT_FOUND: "Check the id, and that you call with the credentials that started the task.",
}


def refusal(document: Any, redactor: Redactor, http_status: int = 200) -> RefusedError:
    code = _code_in(document)
    fix = next((fix for known, fix in _FIXES.items() if known == code), "")
    cause = redactor.text(f"The agent answered with an error: {error_in(document)}.")
    return RefusedError(cause, fix, code if type(code) is int else None, http_status)


def _code_in(document: Any) -> object:
    """Return the JSON-RPC code of an error in either binding."""
    match document:
        case {"error": {"details": list(details)}}:
            reasons = [detail.get("reason") for detail in details if isinstance(detail, dict)]
            return next((int(code) for code in Code if code.name in reasons), None)
        case {"error": {"code": code}} | {"code": code}:
            return code if type(code) is int and code < 0 else None
        case {"type": name}:
            return next((int(code) for code in Code if code.class_name == name), None)
    return None


class NoCardError(UnreachableError):
    """There is no agent card at the address."""


class UnreachableEndpointError(UnreachableError):
    """The card could be read, but the URL in it cannot be reached."""


class NoCredentialsError(AuthenticationError):
    """The agent wants credentials, and none were given."""


def parse(body: bytes) -> Any:
    """Return None for anything but JSON."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"))


def describe(body: bytes) -> str:
    """Say in a few words what a body holds."""
    if body.lstrip().startswith(b"<"):
        title = re.search(rb"<title>([^<]{1,100})", body, re.IGNORECASE)
        return "a web page" + (f" titled {title[1].decode(errors='replace').strip()!r}" if title else "")
    return error_in(parse(body)) or repr(body[:100].decode(errors="replace").strip()) if body.strip() else "nothing"


def is_out_of_reach(status: int) -> bool:
    """Return whether a status says that the call never got to the agent."""
    return status in (401, 403, 408, 502, 503, 504)


def http_error(transport: Transport, response: Response, body: bytes) -> CallError:
    status, url, redactor = response.head.status, without_secrets(response.url), transport.credentials.redactor
    cause = f"{url} answered HTTP {status}" + (f": {describe(redactor.data(body))}." if body.strip() else ".")
    if status in (401, 403):
        if not transport.credentials:
            return NoCredentialsError(cause, "It needs credentials.")
        if transport.trusts(response.url):
            return AuthenticationError(cause, "It did not accept the credentials. Check them.")
        fix = "Your credentials were not sent, as this is not the origin that you named. If you trust it, name it."
        return AuthenticationError(cause, fix)
    if status in (502, 503):
        return UnreachableError(cause, "The agent is down or too busy. Try again.")
    if status in (408, 504):
        return TimedOutError(cause, "A gateway gave up waiting for the agent.")
    if (
        isinstance(document := parse(body), dict)
        and ("jsonrpc" in document or _code_in(document))
        and error_in(document)
    ):
        return refusal(document, redactor, status)
    return RefusedError(cause, "Check that this is the agent's A2A URL." if status in (404, 405) else "", None, status)
