"""Where a card of either version says that its agent can be called."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from agentctl.protocol.model import JsonObject
from agentctl.protocol.shapes import camel_case


class Interface(NamedTuple):
    url: str
    binding: str
    version: str  # as the card writes it
    path: str  # of the URL in the card
    tenant: str = ""


class Address(NamedTuple):
    """An origin."""

    scheme: str
    host: str
    port: int


def interfaces_in(card: JsonObject) -> list[Interface]:
    """In the card's order of preference. Entries with no URL are left out."""
    card = {camel_case(key): value for key, value in card.items()}
    version = card.get("protocolVersion") or "0.3"
    entries = [("url", {"url": card.get("url"), "transport": card.get("preferredTransport")})]
    for key in ("supportedInterfaces", "additionalInterfaces"):
        listed = enumerate(card[key] if isinstance(card.get(key), list) else ())
        more = [(f"{key}[{index}].url", entry) for index, entry in listed if isinstance(entry, dict)]
        entries = more + entries if key == "supportedInterfaces" else entries + more
    return [
        Interface(
            str(entry["url"]),
            str(entry.get("protocolBinding") or entry.get("transport") or "JSONRPC").upper(),
            str(entry.get("protocolVersion") or ("1.0" if path.startswith("supported") else version)),
            path,
            str(entry.get("tenant") or ""),
        )
        for path, entry in entries
        if isinstance(entry.get("url"), str)
    ]


def address_of(url: str) -> Address | None:
    """None for anything but an absolute http or https URL."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return Address(parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
    except ValueError:
        pass
    return None


def _ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_wildcard(host: str) -> bool:
    return bool((ip := _ip(host)) and ip.is_unspecified)


def is_loopback(host: str) -> bool:
    return ip.is_loopback if (ip := _ip(host)) else host.rpartition(".")[2] == "localhost"
