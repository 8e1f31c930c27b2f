"""Parts, cards and artifacts as the blocks that the page draws."""

import mimetypes
from collections.abc import Mapping
from typing import Any

import msgspec

from agentctl.playground.prose import Prose, is_web_link
from agentctl.protocol.model import Artifact, JsonObject, Part
from agentctl.protocol.sensespace import PAYLOAD_FIELDS, SenseSpaceCard, card_in

MAX_MARKDOWN = 500_000  # This many characters are drawn, and the whole is a download.
MAX_VERBATIM = 100_000
IMAGE_TYPES = frozenset(f"image/{name}" for name in ("avif", "bmp", "gif", "jpeg", "png", "svg+xml", "webp"))


def indented(value: object) -> str:
    """Return indented JSON. The browser cannot do this, because it would round large integers."""
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def media_type_of(part: Part) -> str:
    declared = (part.media_type or "").partition(";")[0].strip().lower()
    return declared or mimetypes.guess_type(part.filename or part.url or "")[0] or ""


def is_markdown(part: Part) -> bool:
    return part.kind == "text" and media_type_of(part) in ("", "text/markdown")


class Blocks:
    """Draws one task's content, and keeps `files` for the page to fetch. A `key` names a place in the task."""

    def __init__(self, task_id: str) -> None:
        self.files: dict[str, Part] = {}
        self._task_id = task_id

    def _offer(self, key: str, part: Part) -> str:
        self.files[key] = part
        return f"/_agentctl/tasks/{self._task_id}/files/{key}"

    def overflow(self, key: str, text: str, limit: int, filename: str = "text.txt") -> list[JsonObject]:
        if len(text) <= limit:
            return []
        href = self._offer(key, Part("text", text, filename=filename))
        return [{"type": "overflow", "characters": len(text) - limit, "href": href}]

    def verbatim(self, key: str, value: Any, kind: str) -> list[JsonObject]:
        text, filename = (indented(value), "data.json") if kind == "json" else (value, "text.txt")
        return [{"type": kind, "text": text[:MAX_VERBATIM]}, *self.overflow(key, text, MAX_VERBATIM, filename)]

    def part(self, key: str, part: Part, prose: Prose | None = None) -> list[JsonObject]:
        """Return the blocks of a part. Text is Markdown if there is `prose` to render it."""
        if part.kind == "file":
            return [self._file(key, part)]
        if part.kind == "data":
            return self.verbatim(key, part.data, "json")
        if not (prose and is_markdown(part)):
            return self.verbatim(key, part.text, "text")
        sections = [{"type": "markdown", "html": section.html} for section in prose.sections(part.text[:MAX_MARKDOWN])]
        return sections + self.overflow(key, part.text, MAX_MARKDOWN)

    def _file(self, key: str, part: Part) -> JsonObject:
        media_type = media_type_of(part)
        block = {"type": "file", "name": part.filename, "mediaType": media_type, "isImage": media_type in IMAGE_TYPES}
        if part.raw is None:
            return block | _address(part.url)
        return block | {"size": len(part.raw), "href": self._offer(key, part)}

    def artifact(self, key: str, artifact: Artifact, proses: Mapping[int, Prose], is_growing: bool) -> JsonObject:
        card = card_in(artifact)
        if card and set(PAYLOAD_FIELDS.get(card.type, [None])) <= card.payload.keys():
            return self._card(key, card)
        parts = [
            block
            for index, part in enumerate(artifact.parts)
            for block in self.part(f"{key}-{index}", part, proses[index])
        ]
        if [block["type"] for block in parts] == ["file"] and not (artifact.description or is_growing):
            return parts[0] | {"name": parts[0]["name"] or artifact.name}
        about = {"name": artifact.name, "description": artifact.description, "isGrowing": is_growing}
        return {"type": "artifact", "blocks": parts} | about

    def _card(self, key: str, card: SenseSpaceCard) -> JsonObject:
        payload = card.payload
        block: JsonObject = {"type": card.type, "name": _label(payload[PAYLOAD_FIELDS[card.type][0]])}
        if card.type == "miniapp":
            return block | _address(payload["url"])
        inside: list[JsonObject] = []
        for name in ("args", "result") if card.type == "tool" else ():
            if (value := payload.get(name)) not in ("", None):
                inside += self.verbatim(f"{key}-{name}", value, "text" if isinstance(value, str) else "json")
        return block | {"blocks": inside} if inside else block


def _label(value: object) -> str:
    return (value if isinstance(value, str) else indented(value))[:500]


def _address(url: object) -> JsonObject:
    """Return the fields that show an address. Only one on the web becomes a link."""
    return {"address": _label(url), "remote": url if is_web_link(url) else None}
