"""The headers, token and API key that a user gave, and which of them are secret."""

import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from agentctl.errors import UsageError
from agentctl.printable import Redactor
from agentctl.protocol.model import JsonObject, as_object

# A name is judged by its end, so X-Auth-Token is a credential, and X-Max-Tokens and X-Session-Id are not.
_SECRET_NAME = re.compile(r"(?i)(auth|authorization|cookie|credentials?|jwt|key|password|secret|sig(nature)?|token)$")
_PLAIN_KEY = re.compile(r"(?i)(cache|idempotency|partition|public|routing)[-_]?key$")
_SECRET_COOKIE = re.compile(r"(?i)auth|jwt|key|secret|sess|sid|token")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_USUAL_KEY_HEADER = "x-api-key"


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _PLAIN_KEY.search(name)


class Credentials:
    """`redactor` learns each secret, for the sake of whatever shows an agent's answers."""

    def __init__(
        self,
        headers: Sequence[str] = (),
        bearer: str | None = None,
        api_key: str | None = None,
        redactor: Redactor | None = None,
    ) -> None:
        self.headers: dict[str, str] = {}
        self.redactor = redactor or Redactor()
        self._query: dict[str, str] = {}
        for number, header in enumerate(headers, 1):
            name, colon, value = header.partition(":")
            if not (colon and _HEADER_NAME.fullmatch(name.strip())):
                raise UsageError(f"Header number {number} is not valid.", 'Write it as "Name: value".')
            self._add(name.strip(), value)
        if bearer:
            self._add("Authorization", f"Bearer {bearer.strip().removeprefix('Bearer ')}")
        self._api_key = api_key and api_key.strip()
        if self._api_key:
            self._add(_USUAL_KEY_HEADER, self._api_key)

    def __bool__(self) -> bool:
        return bool(self.headers or self._query)

    def follow(self, card: JsonObject) -> None:
        """Move the API key to where the card asks for it: a header, the query or a cookie."""
        places = _api_key_places(card)
        if not (self._api_key and places):
            return
        del self.headers[_USUAL_KEY_HEADER]
        for location, name in places:
            if location == "query":
                self._query[name] = self._api_key
            elif location == "cookie":
                self._add("Cookie", "; ".join(filter(None, [self.headers.get("cookie"), f"{name}={self._api_key}"])))
            else:
                self._add(name, self._api_key)

    def with_query(self, url: str) -> str:
        """Return a URL with the API key in its query, if that is where it goes."""
        parts = urlsplit(url)
        missing = {name: value for name, value in self._query.items() if name not in dict(parse_qsl(parts.query))}
        return parts._replace(query=f"{parts.query}&{urlencode(missing)}".strip("&")).geturl() if missing else url

    def take_from(self, url: str) -> str:
        """Return a URL without its user and password, which become a header. Keys in its query count as secrets."""
        parts = urlsplit(url)
        self.redactor.hide(*(value for name, value in parse_qsl(parts.query) if _is_secret(name)))
        if parts.username is None:
            return url
        password = unquote(parts.password or "")
        self.redactor.hide(password)
        login = base64.b64encode(f"{unquote(parts.username)}:{password}".encode()).decode()
        self._add("Authorization", f"Basic {login}")
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def _add(self, name: str, value: str) -> None:
        value = value.strip()
        if not (value.isprintable() and _HEADER_NAME.fullmatch(name)):
            raise UsageError(f"The header {name} holds a line break or a control character.", "Remove it.")
        self.headers[name.lower()] = value
        if name.lower() == "cookie":
            cookies = re.findall(r"([^;=]+)=([^;]+)", value)
            self.redactor.hide(*(content for cookie, content in cookies if _SECRET_COOKIE.search(cookie)))
        elif _is_secret(name):
            self.redactor.hide(value.rpartition(" ")[2])  # A scheme such as Bearer is no secret.


def secrets_in(headers: Mapping[bytes, bytes], query: str, card: JsonObject) -> Redactor:
    """Return what hides the credentials of someone else's request."""
    from starlette.requests import cookie_parser

    credentials = Credentials()
    given = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()}
    for name, value in given.items():
        with suppress(UsageError):
            credentials._add(name, value)
    credentials.take_from(f"/?{query}")
    places = {"header": given, "query": dict(parse_qsl(query)), "cookie": cookie_parser(given.get("cookie", ""))}
    for location, name in _api_key_places(card):
        credentials.redactor.hide(places.get(location, {}).get(name.lower() if location == "header" else name, ""))
    return credentials.redactor


def _api_key_places(card: JsonObject) -> list[tuple[str, str]]:
    """Return where a card says that keys go. A scheme with no `type` counts too, or its key would be stored."""
    places = []
    for scheme in map(as_object, as_object(card.get("securitySchemes")).values()):
        match scheme.get("apiKeySecurityScheme", scheme):
            case {"in": str(location), "name": str(name)} | {"location": str(location), "name": str(name)}:
                places.append((location.lower(), name))
    return list(dict.fromkeys(places))
