"""What a turn said, as blocks that each know the frames behind them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from agentctl.dev.playground.blocks import MAX_MARKDOWN, Blocks
from agentctl.dev.playground.prose import Prose
from agentctl.protocol.model import ArtifactUpdate, JsonObject, Message, Part
from agentctl.protocol.reply import Reply
from agentctl.protocol.sensespace import placeholder
from agentctl.protocol.transcript import Artifacts

Span = tuple[int, int, int]  # a turn of the task, and the first and last of a run of its frames


class Slot(NamedTuple):
    """Where an artifact goes. Without a placeholder it has no frames of its own."""

    artifact_id: str
    spans: list[Span]


class Edition:
    """An artifact as one turn left it."""

    def __init__(self, turn: int, earlier: "Edition | None") -> None:
        self._turn = turn
        self._artifacts = Artifacts()
        self._spans: list[Span] = []
        self._proses: defaultdict[int, Prose] = defaultdict(Prose)
        self._block: JsonObject | None = None
        self._key = ""
        self._is_growing = False
        if earlier:
            self._artifacts.add(earlier._artifacts.whole()[0])
            self._spans += earlier._spans

    def add(self, number: int, update: ArtifactUpdate) -> None:
        self._artifacts.add(update.artifact, update.append)
        is_next = bool(self._spans) and self._spans[-1][::2] == (self._turn, number - 1)
        self._spans.append((self._turn, self._spans.pop()[1] if is_next else number, number))
        if not (update.append and self._key):
            self._key = f"{self._turn}-{number}"  # a new address, so that a replaced image is fetched again
        self._is_growing = update.last_chunk is False
        self._block = None

    def block(self, blocks: Blocks) -> JsonObject:
        if self._block is None:
            self._block = blocks.artifact(self._key, self._artifacts.whole()[0], self._proses, self._is_growing)
            self._block["spans"] = self._spans.copy()
        return self._block


class Gallery:
    """A task's artifacts. A placeholder shows the latest edition, whichever turn that came in."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.placed: set[str] = set()
        self._editions: dict[tuple[str, int], Edition] = {}
        self._latest: dict[str, Edition] = {}

    def add(self, turn: int, number: int, update: ArtifactUpdate) -> bool:
        """Says whether the artifact is new to this turn."""
        name = update.artifact.artifact_id
        if is_new := (name, turn) not in self._editions:
            self._editions[name, turn] = self._latest[name] = Edition(turn, self._latest.get(name))
        self._latest[name].add(number, update)
        return is_new

    def fill(self, slot: Slot, turn: int) -> JsonObject | None:
        name = slot.artifact_id
        if not slot.spans:
            return None if name in self.placed else self._editions[name, turn].block(self.blocks)
        if name not in self._latest:
            return {"type": "unresolved", "name": name, "spans": slot.spans}
        block = self._latest[name].block(self.blocks)
        return block | {"spans": block["spans"] + slot.spans}


class Passage:
    """Messages that are read as one: a turn's reply, or its question."""

    def __init__(self, turn: int, gallery: Gallery) -> None:
        self._turn = turn
        self._gallery = gallery
        self._reply = Reply()
        self._ends = [0]  # of each piece of text, within all of it
        self._numbers = [0]  # of the frame that brought each piece
        self._other_parts: dict[int, list[JsonObject]] = {}
        self._proses: defaultdict[int, Prose] = defaultdict(Prose)
        self._layout: list[JsonObject | Slot] = []
        self._sections: list[tuple[int, int]] = []
        self._is_stale = False

    def add_message(self, number: int, message: Message) -> None:
        self._is_stale = True
        self._reply.add(message)
        for index, part in enumerate(message.parts):
            if part.kind != "text":
                blocks = self._gallery.blocks.part(f"{self._turn}-{number}-{index}", part)
                self._other_parts[id(part)] = [block | {"spans": [(self._turn, number, number)]} for block in blocks]
            elif part.text:
                self._ends.append(self._ends[-1] + len(part.text))
                self._numbers.append(number)

    def add_artifact(self, number: int, update: ArtifactUpdate) -> None:
        if self._gallery.add(self._turn, number, update):
            self._is_stale = True
            self._reply.add(update)

    def lay_out(self) -> None:
        """Every passage of a task does this before any gives its `blocks`, so that all placeholders are known."""
        if not self._is_stale:
            return
        self._is_stale, self._layout, self._sections = False, [], []
        text, offset = self._reply.text, 0
        for block in self._reply.blocks():
            if isinstance(block, str):
                self._lay_out_text(block, offset)
                offset += len(block)
            elif isinstance(block, Part):
                self._layout += self._other_parts[id(block)]
            elif text.startswith(tag := placeholder(block.artifact_id), offset):
                self._layout.append(Slot(block.artifact_id, self._spans(offset, offset + len(tag))))
                self._gallery.placed.add(block.artifact_id)
                offset += len(tag)
            else:
                self._layout.append(Slot(block.artifact_id, []))

    def _lay_out_text(self, text: str, offset: int) -> None:
        for section in self._proses[offset].sections(text[:MAX_MARKDOWN]):
            self._sections.append((offset + section.start, offset + section.end))
            self._layout.append({"type": "markdown", "html": section.html, "spans": self._spans(*self._sections[-1])})
        key = f"{self._turn}-{self._spans(offset, offset + 1)[0][1]}-text{offset}"
        for block in self._gallery.blocks.overflow(key, text, MAX_MARKDOWN):
            self._layout.append(block | {"spans": self._spans(offset + MAX_MARKDOWN, offset + len(text))})

    def _spans(self, start: int, end: int) -> list[Span]:
        first, last = bisect_right(self._ends, start), bisect_left(self._ends, end)
        return [(self._turn, self._numbers[first], self._numbers[last])]

    def blocks(self) -> list[JsonObject]:
        filled = (self._gallery.fill(item, self._turn) if isinstance(item, Slot) else item for item in self._layout)
        return list(filter(None, filled))

    def words_of(self, number: int) -> JsonObject | None:
        """A frame's text, and which of its repeats in its section it is, so that the page can mark it."""
        piece = bisect_left(self._numbers, number)
        if self._numbers[piece : piece + 1] != [number]:
            return None
        text, start = self._reply.text, self._ends[piece - 1]
        words = text[start : self._ends[piece]].strip(" \t\r\n*_`#>~")
        start = text.find(words, start)
        for begin, end in self._sections if words else ():
            if begin <= start < end:
                return {"text": words, "index": text.count(words, begin, start), "of": text.count(words, begin, end)}
        return None
