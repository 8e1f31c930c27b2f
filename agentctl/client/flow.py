"""A turn's updates, put in an order in which they can be shown as they come and never taken back."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentctl.protocol.lifecycle import CLOSING
from agentctl.protocol.model import Artifact, ArtifactUpdate, Message, Part, Result, StatusUpdate
from agentctl.protocol.reply import Block, Reply, Unresolved
from agentctl.protocol.sensespace import PLACEHOLDER, Card, card_in

_OPENING = "<artifact>"
_UNFINISHED = re.compile(rf"{_OPENING}[^<>]{{0,512}}(<[^<>]{{0,9}})?\Z|<[^<>]{{0,8}}\Z")


class Heading(NamedTuple):
    """What follows belongs to the artifact of this name, or with None, to the reply again."""

    name: str | None


class Flow:
    """Text comes in fragments. A card comes once it and its placeholder have both arrived, and again if it changes."""

    def __init__(self) -> None:
        self._held = ""  # may be the start of a placeholder
        self._source: str | None = None  # the artifact that is being shown
        self._placed: dict[str, bool] = {}  # each placeholder, and whether its artifact has come
        self._unplaced: dict[str, Card] = {}
        self._shown: set[str] = set()
        self._replaced: set[str] = set()

    def add(self, update: Result) -> Iterator[Block | Heading]:
        if isinstance(update, ArtifactUpdate):
            yield from self._artifact(update)
        elif isinstance(update, Message):
            yield from self._say(update.parts)
        elif isinstance(update, StatusUpdate) and (message := update.status.message):
            is_notice = update.status.state in CLOSING and update.status.state != "completed"
            yield from () if is_notice else self._say(message.parts)

    def finish(self, reply: Reply) -> Iterator[Block | Heading]:
        if self._held or self._unplaced:
            yield from self._turn_to(None)
        if self._held:
            yield self._held
        yield from self._unplaced.values()
        for artifact in reply.artifacts if self._replaced else ():
            if artifact.artifact_id in self._replaced:
                yield from (Heading(f"{_name_of(artifact)} (replaced)"), *map(_as_block, artifact.parts))
        yield from (Unresolved(name) for name, has_come in self._placed.items() if not has_come)

    def _say(self, parts: list[Part]) -> Iterator[Block | Heading]:
        for part in parts:
            if part.kind != "text":
                yield from self._turn_to(None)
                yield part
            else:
                yield from self._text(part.text)

    def _text(self, text: str) -> Iterator[Block | Heading]:
        *pieces, rest = PLACEHOLDER.split(self._held + text)
        unfinished = _UNFINISHED.search(rest) if "<" in rest else None
        is_tag = unfinished and (unfinished[0].startswith(_OPENING) or _OPENING.startswith(unfinished[0]))
        self._held = unfinished[0] if unfinished and is_tag else ""
        for index, piece in enumerate([*pieces, rest.removesuffix(self._held)]):
            if index % 2:
                self._placed[piece] = piece in self._unplaced or piece in self._shown
                if card := self._unplaced.pop(piece, None):
                    self._shown.add(piece)
                    yield from self._turn_to(None)
                    yield card
            elif piece:
                yield from self._turn_to(None)
                yield piece

    def _artifact(self, update: ArtifactUpdate) -> Iterator[Block | Heading]:
        artifact, name = update.artifact, update.artifact.artifact_id
        if name in self._placed:
            self._placed[name] = True
        if card := card_in(artifact):
            if name in self._placed:
                self._shown.add(name)
                yield from self._turn_to(None)
                yield card
            else:
                self._unplaced[name] = card
        elif name in self._replaced or (name in self._shown and not update.append):
            self._replaced.add(name)  # some agents send the whole again with every token
        else:
            self._shown.add(name)
            yield from (*self._turn_to(artifact), *map(_as_block, artifact.parts))

    def _turn_to(self, artifact: Artifact | None) -> list[Heading]:
        before, self._source = self._source, artifact.artifact_id if artifact else None
        return [Heading(_name_of(artifact) if artifact else None)] if before != self._source else []


def _name_of(artifact: Artifact) -> str:
    return artifact.name or artifact.artifact_id


def _as_block(part: Part) -> Block:
    return part.text if part.kind == "text" else part
