"""What the page shows besides conversations: dev's status, the agent's card, and the catalog of yield types."""

import zlib

from agentctl.checks import check_card
from agentctl.playground.blocks import indented
from agentctl.playground.frames import finding_view
from agentctl.playground.requests import Credential
from agentctl.playground.status import DevStatus
from agentctl.protocol.card import BINDINGS, CARD_PATH, capabilities_in, interfaces_in, objects_in, schemes_in
from agentctl.protocol.model import JsonObject, Wire, wire_of

_ROOM_FOR_THE_REST = 2**16  # A message has its envelope and its text beside its files.


def credential_of(card: JsonObject | None) -> Credential | None:
    for scheme in schemes_in(card or {}).values():
        if scheme["type"] == "apiKey":
            return str(scheme.get("in")), str(scheme.get("name")), ""
        return "header", "Authorization", f"{str(scheme.get('scheme', 'bearer')).capitalize()} "
    return None


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _skills(card: JsonObject) -> list[JsonObject]:
    """Return what the page shows of each skill. Another server's card may have any shape."""
    return [
        {key: str(skill.get(key, "")) for key in ("name", "description")}
        | {key: _texts(skill.get(key)) for key in ("tags", "examples")}
        for skill in objects_in(card, "skills")
    ]


def status_view(status: DevStatus) -> JsonObject:
    card = status.card or {}
    spoken = [each for each in interfaces_in(card) if each.binding in BINDINGS]
    spoken = [each for each in spoken if each.binding == "JSONRPC"] or spoken
    speaks_old = not spoken or any(each.version.startswith("0") for each in spoken)
    room_for_files = status.max_body - min(_ROOM_FOR_THE_REST, status.max_body // 4)
    return {
        "target": status.target,
        "isProxy": status.is_proxy,
        "phase": status.phase,
        "loads": status.loads,
        "reloads": list(status.reloads),
        "cardDigest": zlib.crc32(indented(card).encode()),
        "refusals": status.refusals,
        "problem": status.problem,
        "name": str(card.get("name", status.target)) if card else None,
        "description": str(card.get("description", "")) if card else None,
        "examples": list(dict.fromkeys(text for skill in _skills(card) for text in skill["examples"])),
        "maxAttached": room_for_files * 3 // 4,  # Files travel in base64.
        "credential": credential_of(card),
        "version": wire_of("0.3" if speaks_old else "1.0", BINDINGS[spoken[0].binding] if spoken else None),
    }


def card_view(card: JsonObject) -> JsonObject:
    capabilities, interfaces = capabilities_in(card), interfaces_in(card)
    spoken = dict.fromkeys(
        each.version.removesuffix(".0") if each.version.count(".") > 1 else each.version for each in interfaces
    )
    facts = {
        "Version": _texts([card.get("version")]),
        "Address": [each.url for each in interfaces[:1]],
        "Speaks": [f"A2A {version}" for version in spoken],
        "Bindings": list(dict.fromkeys(each.binding for each in interfaces)),
        "Takes": _texts(card.get("defaultInputModes")),
        "Gives": _texts(card.get("defaultOutputModes")),
        "Capabilities": [name for name, value in capabilities.items() if value is True],
        "Extensions": _texts([extension.get("uri") for extension in objects_in(capabilities, "extensions")]),
        "Authentication": [str(each.get("scheme", each["type"])) for each in schemes_in(card).values()] or ["none"],
    }
    return {
        "name": str(card.get("name", "")),
        "description": str(card.get("description", "")),
        "facts": {name: values for name, values in facts.items() if values},
        "skills": _skills(card),
        "findings": list(map(finding_view, check_card(card))),
        "path": CARD_PATH,
        "json": indented(card),
    }


def catalog_view(version: Wire) -> list[JsonObject]:
    """Return the yield types for the page. The first call is slow, because some samples import a2a-sdk."""
    from agentctl.emit.catalog import CATALOG

    return [
        {
            "kind": entry.kind,
            "summary": entry.summary,
            "source": "\n".join([*entry.imports, "", entry.source]).strip(),
            "frames": [frame.data.decode().rstrip() for frame in entry.frames(version)],
        }
        for entry in CATALOG.values()
    ]
