"""SenseSpace's cards: a placeholder in the text, and an artifact with that id that holds the card."""

import re
from typing import NamedTuple

from agentctl.protocol.model import Artifact, JsonObject, Part

PLACEHOLDER = re.compile(r"<artifact>([^<>]{1,512})</artifact>")
PAYLOAD_FIELDS = {"tool": ("tool", "result"), "miniapp": ("id", "url"), "payment": ("intent_id",)}
_OPENING = "<artifact>"
_UNFINISHED = re.compile(rf"{_OPENING}[^<>]{{0,512}}(<[^<>]{{0,9}})?\Z|<[^<>]{{0,8}}\Z")


class SenseSpaceCard(NamedTuple):
    artifact_id: str
    type: str
    payload: JsonObject

    def as_artifact(self) -> Artifact:
        return Artifact(self.artifact_id, [Part("data", data={"type": self.type, "payload": self.payload})])


def placeholder(artifact_id: str) -> str:
    return f"<artifact>{artifact_id}</artifact>"


def split_placeholders(text: str) -> tuple[list[str], str]:
    """Split text that is still growing. Returns text and artifact ids by turns, and an end that may begin a tag."""
    *pieces, rest = PLACEHOLDER.split(text)
    found = _UNFINISHED.search(rest) if "<" in rest else None
    held = found[0] if found and (found[0].startswith(_OPENING) or _OPENING.startswith(found[0])) else ""
    return [*pieces, rest.removesuffix(held)], held


def card_in(artifact: Artifact) -> SenseSpaceCard | None:
    """Return the card that an artifact holds, of a known type or not."""
    match artifact.parts:
        case [Part(kind="data", data={"type": str(kind), "payload": dict(payload)})]:
            return SenseSpaceCard(artifact.artifact_id, kind, payload)
    return None
