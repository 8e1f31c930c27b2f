"""The headers that a user gave, and keeping the secret ones out of everything that is shown or saved."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, unquote, urlsplit

from agentctl.errors import UsageError
from agentctl.protocol.jsonrpc import dump
from agentctl.protocol.model import JsonObject

_REDACTED = b"[redacted]"
_SHORTEST_SECRET = 6  # anything shorter turns up in ordinary text
_SECRET_NAME = re.compile("auth|cookie|credential|jwt|key|pass|secret|session|sign|token", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Credentials:
    def __init__(self, headers: Sequence[str] = (), bearer: str | None = None, api_key: str | None = None) -> None:
        self.headers: dict[str, str] = {}
        self._secrets: set[bytes] = set()
        for number, header in enumerate(headers, 1):
            name, colon, value = header.partition(":")
            if not (colon and _HEADER_NAME.fullmatch(name.strip())):
                raise UsageError(f"Header number {number} is not valid.", 'Write it as "Name: value".')
            self.add(name.strip(), value, is_secret=bool(_SECRET_NAME.search(name)))
        if bearer:
            self.add("Authorization", f"Bearer {bearer.strip().removeprefix('Bearer ')}")
        self._api_key = api_key
        if api_key:
            self.add("X-API-Key", api_key)

    def follow(self, card: JsonObject) -> None:
        """Put the API key in the header that the card asks for."""
        schemes = card.get("securitySchemes")
        for scheme in schemes.values() if isinstance(schemes, dict) else ():
            match scheme.get("apiKeySecurityScheme", scheme) if isinstance(scheme, dict) else None:
                case {"in": "header", "name": str(name)} | {"location": "header", "name": str(name)} if self._api_key:
                    self.add(name, self._api_key)

    def add(self, name: str, value: str, is_secret: bool = True) -> None:
        value = value.strip()
        if not (value.isprintable() and _HEADER_NAME.fullmatch(name)):
            raise UsageError(f"The header {name} holds a line break or a control character.", "Remove it.")
        self.headers[name.lower()] = value
        if is_secret:
            # What follows a scheme such as Bearer, and each cookie's value.
            self.hide(value.rpartition(" ")[2], *(re.findall("=([^;]+)", value) if name.lower() == "cookie" else ()))

    def hide(self, *secrets: str) -> None:
        for secret in secrets:
            if len(secret) >= _SHORTEST_SECRET:
                in_json = dump(secret)[1:-1]
                self._secrets |= {secret.encode(), quote(secret, "").encode(), in_json, in_json.replace(b"/", b"\\/")}

    def take_from(self, url: str) -> str:
        """The URL without its user and password, which become a header. Keys in its query count as secrets."""
        parts = urlsplit(url)
        self.hide(*(value for name, value in re.findall("([^&=]+)=([^&]+)", parts.query) if _SECRET_NAME.search(name)))
        if parts.username is None:
            return url
        password = unquote(parts.password or "")
        self.hide(password)
        self.add(
            "Authorization", "Basic " + base64.b64encode(f"{unquote(parts.username)}:{password}".encode()).decode()
        )
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def redact(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Servers echo tokens in their errors. Bytes are held back only while they could be the start of a secret."""
        secrets = sorted(self._secrets, key=len, reverse=True)
        held = b""
        for chunk in chunks:
            data = held + chunk
            for secret in secrets:
                data = data.replace(secret, _REDACTED)
            cut = min((_start_of_prefix(data, secret) for secret in secrets), default=len(data))
            held = data[cut:]
            if cut:
                yield data[:cut]
        if held:
            yield held


def _start_of_prefix(data: bytes, secret: bytes) -> int:
    at = max(len(data) - len(secret), 0)
    while (at := data.find(secret[0], at)) >= 0:
        if secret.startswith(data[at:]):
            return at
        at += 1
    return len(data)
