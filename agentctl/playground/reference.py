"""What the page shows besides conversations: dev's status, the agent's card, and the catalog of yield types."""

from agentctl.checks import check_card
from agentctl.playground.blocks import indented
from agentctl.playground.frames import finding_view
from agentctl.playground.status import DevStatus
from agentctl.protocol.card import CARD_PATH
from agentctl.protocol.model import JsonObject, Version


def credential_header(card: JsonObject | None) -> tuple[str, str] | None:
    """Return the header that carries a token, and what goes before it, if the agent wants one."""
    for scheme in (card or {}).get("securitySchemes", {}).values():
        if scheme["type"] == "apiKey" and scheme.get("in") == "header":
            return scheme["name"], ""
        return "Authorization", f"{scheme.get('scheme', 'bearer').capitalize()} "
    return None


def status_view(status: DevStatus) -> JsonObject:
    card = status.card or {}
    return {
        "target": status.target,
        "phase": status.phase,
        "loads": status.loads,
        "changedFiles": status.changed_files,
        "milliseconds": round(status.seconds * 1000),
        "problem": status.problem,
        "name": card.get("name"),
        "description": card.get("description"),
        "examples": list(dict.fromkeys(text for skill in card.get("skills", ()) for text in skill.get("examples", ()))),
        "maxAttached": status.max_body * 3 // 4,  # Files travel in base64.
        "credential": credential_header(card),
    }


def card_view(card: JsonObject) -> JsonObject:
    capabilities = card["capabilities"]
    facts = {
        "Version": [card["version"]],
        "Address": [card["url"]],
        "Speaks": [f"A2A {interface['protocolVersion']}" for interface in card["supportedInterfaces"]],
        "Takes": card["defaultInputModes"],
        "Gives": card["defaultOutputModes"],
        "Capabilities": [name for name, value in capabilities.items() if value is True],
        "Extensions": [extension["uri"] for extension in capabilities.get("extensions", ())],
        "Authentication": [s.get("scheme", s["type"]) for s in card.get("securitySchemes", {}).values()] or ["none"],
    }
    return {
        "name": card["name"],
        "description": card["description"],
        "facts": {name: values for name, values in facts.items() if values},
        "skills": card["skills"],
        "findings": list(map(finding_view, check_card(card))),
        "path": CARD_PATH,
        "json": indented(card),
    }


def catalog_view(version: Version) -> list[JsonObject]:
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
