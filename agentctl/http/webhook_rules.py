"""Which webhooks may be called. Clients name them, so they must not become a way into the server's own network."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable

import httpx

from agentctl.protocol.calls import Webhook
from agentctl.protocol.wire.codec import MAX_ID_LENGTH

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class RefusedWebhookError(ValueError):
    pass


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        # These forms carry an IPv4 address inside, and reach it.
        inner = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if inner := inner or address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def check_addresses(host: str, addresses: Iterable[str]) -> None:
    if not all(map(is_public, addresses)):
        raise RefusedWebhookError(f"{host} is a private, loopback or link-local address (allow-private-webhooks)")


def parse_webhook(webhook: Webhook) -> httpx.URL:
    for value in (webhook.token, webhook.scheme, webhook.credentials):
        if value and not re.fullmatch(r"[!-~]([ -~]{0,8190}[!-~])?", value):
            raise RefusedWebhookError("its token and authentication must be printable ASCII, to fit in a header")
    if webhook.id and not (webhook.id.isprintable() and len(webhook.id) <= MAX_ID_LENGTH):
        raise RefusedWebhookError(f"its id must be at most {MAX_ID_LENGTH} printable characters")
    try:
        url = httpx.URL(webhook.url)
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.raw_host or not 0 < (url.port or 1) < 2**16:
        raise RefusedWebhookError("its url must be an http or https address")
    return url


async def resolve(url: httpx.URL, allows_private: bool) -> list[str]:
    """The addresses to connect to. Using these, and not the name again, leaves DNS no second answer to give."""
    host = url.raw_host.decode()
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(address[0]) for *_, address in found))
    if not allows_private:
        check_addresses(host, addresses)
    return addresses
