"""The bookkeeping behind the SenseSpace checks: which placeholders and which cards a task has sent."""

import re
from typing import NamedTuple

from agentctl.checks.finding import Place
from agentctl.protocol.model import Artifact, Part, Task
from agentctl.protocol.sensespace import PAYLOAD_FIELDS, PLACEHOLDER, placeholder

_INLINE_XML = re.compile(rf"<({'|'.join(PAYLOAD_FIELDS)})[\s>]")
_LONGEST_TAG = len(placeholder("x" * 512))


class SeenCard(NamedTuple):
    """Data with a `type`. It is only surely meant as a card once a placeholder names it."""

    place: Place
    type: str
    has_payload: bool
    missing: list[str]


class CardLedger:
    def __init__(self) -> None:
        self.placed: set[str] = set()
        self.inherited: set[str] = set()  # from a Task, whose history may have been cut short of their placeholders
        # These three hold the current turn alone.
        self.placeholders: dict[str, Place] = {}
        self.cards: dict[str, SeenCard] = {}
        self.inline_xml: dict[str, Place] = {}
        self._tail = ""  # recent text, from a "<" that may open a tag which the next token finishes

    def next_turn(self) -> None:
        self.placeholders, self.cards, self.inline_xml, self._tail = {}, {}, {}, ""

    def read_text(self, parts: list[Part], place: Place, path: str) -> None:
        for index, part in enumerate(parts):
            if not (self._tail or "<" in part.text):
                continue
            text, done = self._tail + part.text, 0
            for tag in PLACEHOLDER.finditer(text):
                self.placed.add(tag[1])
                self.placeholders.setdefault(tag[1], place.at(f"{path}[{index}].text"))
                done = tag.end()
            for tag in _INLINE_XML.finditer(text):
                self.inline_xml.setdefault(tag[1], place.at(f"{path}[{index}].text"))
            start = text.find("<", max(done, len(text) - _LONGEST_TAG))
            self._tail = "" if start < 0 else text[start:]

    def read_artifact(self, artifact: Artifact, place: Place, path: str) -> None:
        for index, part in enumerate(artifact.parts):
            if isinstance(part.data, dict) and isinstance(kind := part.data.get("type"), str):
                payload = part.data.get("payload")
                given = payload if isinstance(payload, dict) else {}
                missing = [name for name in PAYLOAD_FIELDS.get(kind, ()) if name not in given]
                seen = SeenCard(place.at(f"{path}.parts[{index}].data"), kind[:80], given is payload, missing)
                self.cards[artifact.artifact_id] = seen

    def read_snapshot(self, task: Task, place: Place, is_outcome: bool) -> None:
        """A finished Task is checked like a stream. Any other only tells what came before."""
        for index, message in enumerate(task.history or ()):
            if message.role == "agent":
                self.read_text(message.parts, place, f"history[{index}].parts")
        if task.status.message and task.status.message not in (task.history or ())[-1:]:
            self.read_text(task.status.message.parts, place, "status.message.parts")
        for index, artifact in enumerate(task.artifacts or ()):
            if artifact.artifact_id not in self.cards:
                self.inherited.add(artifact.artifact_id)
            if is_outcome:
                self.read_artifact(artifact, place, f"artifacts[{index}]")
