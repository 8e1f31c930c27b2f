"""Where a card of either version says that its agent can be called."""

from typing import NamedTuple

from agentctl.protocol.model import JsonObject
from agentctl.protocol.shapes import camel_case


class Interface(NamedTuple):
    url: str
    binding: str
    version: str  # as the card writes it
    path: str  # of the URL in the card
    tenant: str = ""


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
