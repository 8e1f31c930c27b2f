"""Finding an agent's card, and choosing from it where and in which version to call."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from agentctl.checks.wire import looks_like_card
from agentctl.client.failures import NoCardError, describe, http_error, is_out_of_reach, parse
from agentctl.client.transport import Response, Transport
from agentctl.errors import CallError, InvalidAnswerError, UsageError
from agentctl.project import read_text
from agentctl.protocol.addresses import address_of, is_loopback, is_wildcard, without_secrets
from agentctl.protocol.card import BINDINGS, CARD_PATH, OLD_CARD_PATH, Interface, interfaces_in
from agentctl.protocol.model import Binding, JsonObject, Version, wire_of
from agentctl.protocol.wire.codec import Codec
from agentctl.protocol.wire.versions import WIRES, codec_for

MAX_CARD_BYTES = 4 * 2**20
CARD_SECONDS = 30


class ChosenInterface(NamedTuple):
    url: str
    version: Version
    listed: Interface

    @property
    def codec(self) -> Codec:
        return WIRES[wire_of(self.version, BINDINGS[self.listed.binding])]


def as_url(given: str) -> str:
    """Return a full URL. A bare host gets https, or http if it is this machine."""
    if "://" not in given:
        address = address_of(f"http://{given}")
        is_local = address and (is_loopback(address.host) or is_wildcard(address.host))
        given = f"http://{given}" if is_local else f"https://{given}"
    if not address_of(given) or " " in urlsplit(given).netloc:
        raise UsageError("The agent's address is not an http or https URL.", "Write it as http://127.0.0.1:8000.")
    return given


def read_card_file(file: Path) -> JsonObject:
    if not looks_like_card(card := parse(read_text(file).encode())):
        raise InvalidAnswerError(f"{file} is not an agent card.", "Name a card's JSON file, or the agent's URL.")
    return dict(card)


async def fetch_card(transport: Transport, url: str) -> tuple[JsonObject, Response]:
    """Return the card, and the response that served it. `url` is an agent's, or its card's."""
    parts = urlsplit(url)
    base = parts.path.rstrip("/")
    own = [parts.path] if base.endswith(".json") else [base + CARD_PATH, base + OLD_CARD_PATH, *[base] * bool(base)]
    errors: list[CallError] = []
    for path in own if base.endswith(".json") or not base else [*own, CARD_PATH]:
        place = parts._replace(path=path, fragment="").geturl()
        headers = {"accept": "application/json", "a2a-version": "1.0"}
        async with transport.request(place, headers, silence=CARD_SECONDS) as response:
            body, status, name = await response.read(MAX_CARD_BYTES), response.head.status, without_secrets(place)
        if len(body) > MAX_CARD_BYTES:
            raise InvalidAnswerError(f"{name} is larger than the limit of {MAX_CARD_BYTES >> 20} MiB for a card.")
        if status == 200 and looks_like_card(card := parse(body)):
            # The card at the host's root may be another agent's.
            if path in own or any(found.url.rstrip("/").endswith(base) for found in interfaces_in(card)):
                return card, response
        elif status in (401, 403):  # Gateways and file stores answer so for any path that they do not know.
            errors.append(http_error(transport, response, body))
        elif not errors and (is_out_of_reach(status) or status >= 500):
            raise http_error(transport, response, body)
        elif status == 200:
            cause = f"This is not an A2A agent: {name} holds {describe(body)}, not an agent card."
            errors.append(InvalidAnswerError(cause, "Check the address."))
        else:
            cause = f"There is no agent card at {name} (HTTP {status})."
            errors.append(NoCardError(cause, "Check that this is an A2A agent, or name its card's URL."))
    raise errors[0]


def verified_card(card: JsonObject, key: str) -> JsonObject:
    """Return the fields of a card that a key has signed. That is a PEM, a JWK or a JWKS, or the path of one."""
    from agentctl import signing

    try:
        keys = signing.read_keys(key if "-----BEGIN" in key or key.lstrip().startswith("{") else read_text(Path(key)))
    except ValueError:
        keys = []
    if not keys:
        raise UsageError("The card's key cannot be read.", "Give a public key as PEM, a JWK or a JWKS.")
    return signing.verified(card, keys)


def choose_endpoint(
    card: JsonObject, card_url: str | None, wanted: Version | None, stay: bool = False, binding: Binding | None = None
) -> ChosenInterface:
    """Return the card's first interface that agentctl speaks. With `stay`, it is on the origin that served the card."""
    interfaces = interfaces_in(card)
    if not interfaces and card_url:
        claimed = "1.0" if "supportedInterfaces" in card else "0.3"
        interfaces = [Interface(card_url.partition("/.well-known/")[0] + "/", "JSONRPC", claimed, "url")]
    spoken = [name for name, each in BINDINGS.items() if binding in (None, each)]
    offers = [(version, found) for found in interfaces if found.binding in spoken and (version := _nearest(found))]
    if not offers:
        listed = ", ".join(sorted({f"{found.binding[:20]} {found.version[:20]}" for found in interfaces})) or "no URL"
        fix = "Leave the binding out." if binding else "agentctl speaks JSONRPC and HTTP+JSON, in A2A 0.3 and 1.0."
        raise InvalidAnswerError(f"The card offers {listed}.", fix)
    # An interface of a version that is only near to one of ours is the last resort.
    version, interface = max(offers, key=lambda offer: (offer[0] == wanted, codec_for(offer[1].version) is not None))
    url = _usable(interface.url, card_url, stay) if card_url else interface.url
    if not address_of(url):
        raise InvalidAnswerError(f"The card's URL {interface.url[:200]!r} is not an http or https URL.")
    return ChosenInterface(url, wanted or version, interface)


def _nearest(interface: Interface) -> Version | None:
    """Return the version to speak to an interface. The JSON-RPC of 0.2 is that of 0.3."""
    major = interface.version.strip().partition(".")[0]
    return "0.3" if major in ("", "0") else "1.0" if major == "1" else None


def _usable(url: str, card_url: str, stay: bool) -> str:
    """Return a URL that can be called. If a card names the address its server listens on, use the card's origin."""
    address, source = address_of(url), address_of(card_url)
    if not (address and source):
        return urljoin(card_url, url) if url.startswith("/") else url
    if stay:
        return urljoin(card_url, "/")
    is_same_socket = is_loopback(source.host) and (source.scheme, source.port) == (address.scheme, address.port)
    if is_wildcard(address.host) or (is_loopback(address.host) and (is_same_socket or not is_loopback(source.host))):
        origin = urlsplit(card_url)
        return urlsplit(url)._replace(scheme=origin.scheme, netloc=origin.netloc).geturl()
    return url
