"""What an agent said in one turn. Servers, clients, tests and views all read a turn's frames through `Reply`."""

from collections.abc import Iterable
from io import StringIO
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec.structs import replace

from agentctl.protocol.forms import schema_in
from agentctl.protocol.model import (
    CLOSING,
    TERMINAL,
    WAITING,
    Artifact,
    ArtifactUpdate,
    Event,
    JsonObject,
    Message,
    Part,
    Record,
    Result,
    Retraction,
    State,
    Status,
    Task,
    Token,
    answer_id,
    latest_turn,
    text_of,
)
from agentctl.protocol.sensespace import PLACEHOLDER, SenseSpaceCard, card_in

_THOUGHT_KEYS = ("adk_thought", "thought")  # Frameworks mark a model's reasoning with these, in a part's metadata.


class Said(Record):
    """One part of a message, with the number of the frame that brought it.

    A `step` tells of progress or reasoning. A `status` is a step too, unless the turn has no other text.
    """

    part: Part
    frame: int
    kind: Literal["answer", "status", "step"] = "answer"


class Step(NamedTuple):
    """Text about the agent's progress, which is no part of its answer."""

    text: str
    retraction: Retraction | None = None


class Unresolved(NamedTuple):
    """A placeholder whose artifact has not come."""

    artifact_id: str


Block = str | Part | SenseSpaceCard | Artifact | Unresolved
News = Part | Step | ArtifactUpdate


def join_text(parts: Iterable[Part]) -> list[Part]:
    """Join each run of plain text parts into one part."""
    joined: list[Part] = []
    for is_text, group in groupby(parts, key=lambda part: part.is_plain_text):
        run = list(group)
        joined += [Part("text", "".join([part.text for part in run]))] if is_text else run
    return joined


class ArtifactSet:
    """A task's artifacts, as its updates replace and extend them."""

    def __init__(self) -> None:
        self._chunks: dict[str, list[Artifact]] = {}

    def add(self, artifact: Artifact, append: bool = False) -> None:
        if append:
            self._chunks.setdefault(artifact.artifact_id, []).append(artifact)
        else:
            self._chunks[artifact.artifact_id] = [artifact]

    def remove(self, artifact_id: str) -> None:
        self._chunks.pop(artifact_id, None)

    def __contains__(self, artifact_id: str) -> bool:
        return artifact_id in self._chunks

    def get(self, artifact_id: str) -> Artifact | None:
        chunks = self._chunks.get(artifact_id)
        return _merge(chunks) if chunks else None

    def whole(self) -> list[Artifact]:
        return list(map(_merge, self._chunks.values()))


def _merge(chunks: list[Artifact]) -> Artifact:
    if len(chunks) == 1:
        return chunks[0]
    whole = Artifact(chunks[0].artifact_id, join_text(part for chunk in chunks for part in chunk.parts))
    for chunk in chunks:
        whole.name = chunk.name or whole.name
        whole.description = chunk.description or whole.description
        whole.extensions = chunk.extensions or whole.extensions
    whole.metadata = {key: value for chunk in chunks for key, value in (chunk.metadata or {}).items()} or None
    return whole


class Reply:
    """Takes a turn's frames one by one, from any agent. Text that a later frame repeats counts once.

    A stream's opening Task tells of earlier turns, so its content counts only with `catches_up`, as in a subscription.
    """

    def __init__(self, catches_up: bool = False) -> None:
        self.task_id: str | None = None
        self.context_id: str | None = None
        self.state: State = "unknown"
        self.notice: Message | None = None  # This is the question of a waiting task, or why a task did not complete.
        self.metadata: JsonObject = {}
        self.has_words = False  # The answer has text other than placeholders, so a status is only a step.
        self._catches_up = catches_up
        self._frames = 0
        self._opening: Task | None = None
        self._said: list[Said] = []
        self._text = StringIO(newline="")  # This is the answer's text so far, kept to compare repeats with.
        self._has_shown_status = False
        self._artifacts = ArtifactSet()
        self._matched: dict[str, int] = {}  # For an artifact that repeats the text so far, this is where it has got to.
        self._repeats: set[str] = set()
        self._answer: Said | None = None  # This is an `answer` artifact's text, until the turn closes.

    def add(self, result: Result, frame: int = 0) -> list[News]:
        """Take in one frame. Returns what is new in it, for a view that shows the reply as it comes."""
        is_first, self._opening = not self._frames, None
        self._frames += 1
        self.task_id = (result.id if isinstance(result, Task) else result.task_id) or self.task_id
        self.context_id = result.context_id or self.context_id
        if isinstance(result, ArtifactUpdate):
            return self._add_artifact(result, frame)
        if isinstance(result, Task):
            self.state = result.status.state
            if self.state in (TERMINAL if is_first else CLOSING) or (is_first and self._catches_up):
                return self._add_task(result, frame)
            self._opening = result
            return []
        if isinstance(result, Message):
            self.state = "completed" if self.state == "unknown" else self.state
            return self._add_message(result, frame)
        self.metadata |= result.metadata or {}
        news = self._add_status(result.status, frame, result.is_progress)
        return news + self._settle_answer() if self._answer else news

    def finish(self, is_cut_short: bool = False) -> list[News]:
        """End the turn. Returns what was held back in case a later frame made it a repeat, or part of the past."""
        opening, self._opening = self._opening, None
        news = self._add_task(opening, 0) if opening and not is_cut_short else []
        news += self._settle_answer()
        for artifact_id in [name for name in self._matched if name not in self._repeats]:
            news += self._release(artifact_id)
        if self._has_shown_status and not self.has_words:
            self._has_shown_status = False
            news += [said.part for said in self._said if said.kind == "status"]
        return news

    def _add_status(self, status: Status, frame: int, is_progress: bool = False) -> list[News]:
        self.state, self.notice, message = status.state, None, status.message
        if message is None:
            return []
        if status.state in CLOSING and status.state != "completed":
            self.notice = message
            self.metadata |= message.metadata or {}
            return []
        if status.state != "completed" or not (closing := text_of(message.parts).strip()):
            return self._add_message(message, frame, is_progress)
        # Many agents stream their text, or send it as an artifact, and then say it again as they complete.
        if closing in (self.text.strip(), self.plain_text.strip()):
            return self._add_message(replace(message, parts=_without_text(message.parts)), frame)
        repeated = {each.artifact_id for each in self.artifacts if (_only_text(each) or "").strip() == closing}
        was_shown = bool(repeated - self._matched.keys())
        self._repeats |= repeated
        news = self._add_message(message, frame)
        return [item for item in news if not (was_shown and isinstance(item, Part) and item.kind == "text")]

    def _add_message(self, message: Message, frame: int, is_status: bool = False) -> list[News]:
        if message.role == "user":  # Some servers echo the request.
            return []
        is_step = message.is_progress
        if retraction := message.retraction if is_step else None:
            self._retract(retraction)
        if message.metadata and not is_step:
            self.metadata |= message.metadata
        news: list[News] = []
        for part in message.parts:
            if part.kind == "text" and (is_step or is_status or _is_thought(part)):
                kind: Literal["status", "step"] = "step" if is_step or _is_thought(part) else "status"
                self._said.append(Said(part, frame, kind))
                self._has_shown_status |= kind == "status"
                news.append(Step(part.text, retraction))
            else:
                self._said.append(Said(part, frame))
                self._text.write(part.text)
                self.has_words = self.has_words or bool(PLACEHOLDER.sub("", part.text).strip())
                news.append(part)
        return news

    def _retract(self, retraction: Retraction) -> None:
        characters, parts, kept = retraction.characters, retraction.parts, []
        for said in self._said:
            if said.kind != "answer":
                kept.append(replace(said, kind="step"))
            elif said.part.kind != "text":
                kept += [said] if (parts := parts - 1) >= 0 else []
            elif text := said.part.text[:characters]:
                characters -= len(text)
                kept.append(replace(said, part=replace(said.part, text=text)))
        self._said, self._has_shown_status = kept, False
        self._text = StringIO(newline="")
        self._text.write(self.text)
        self.has_words = bool(self.plain_text.strip())
        for artifact_id in retraction.artifacts:
            self._artifacts.remove(artifact_id)

    def _add_task(self, task: Task, frame: int) -> list[News]:
        """Take in a whole Task, as a get or a blocking send gives it. It may repeat what was streamed."""
        status, whole = task.status, Reply()
        for message in [] if status.state == "completed" and status.message else latest_turn(task.history):
            if message != status.message:
                whole._add_message(message, frame)
        whole._add_status(status, frame)
        self.state, self.notice = whole.state, whole.notice
        self.metadata |= (task.metadata or {}) | whole.metadata

        parts, known = whole.parts, self.parts
        if known:
            rest = "" if whole.text in self.text else whole.text.removeprefix(self.text)
            parts = [Part("text", rest), *(part for part in _without_text(parts) if part not in known)]
        updates = [ArtifactUpdate(task.id, task.context_id, artifact) for artifact in task.artifacts or ()]
        # Cards come first, so that they are ready for their placeholders.
        news = [item for update in updates if card_in(update.artifact) for item in self._add_artifact(update, frame)]
        news += self._add_message(Message("", "agent", parts), frame)
        return news + [item for u in updates if not card_in(u.artifact) for item in self._add_artifact(u, frame)]

    def _add_artifact(self, update: ArtifactUpdate, frame: int) -> list[News]:
        name = update.artifact.artifact_id
        if name == answer_id(update.task_id):
            self._answer = Said(Part("text", text_of(update.artifact.parts)), frame)
            return self._settle_answer() if self.state in CLOSING else []
        thoughts = [part for part in update.artifact.parts if part.kind == "text" and _is_thought(part)]
        if thoughts:
            others = replace(update.artifact, parts=[part for part in update.artifact.parts if part not in thoughts])
            steps = self._add_message(Message("", "agent", thoughts), frame)
            return steps + (self._add_artifact(replace(update, artifact=others), frame) if others.parts else [])

        before = None if update.append else self._artifacts.get(name)
        is_unshown = name in self._matched or name not in self._artifacts
        self._artifacts.add(update.artifact, update.append)
        text = _only_text(update.artifact)
        if is_unshown and text is not None and self._goes_on_repeating(name, text, update.append):
            return []
        if name in self._matched:
            return self._release(name)
        if before is None:
            return [update]
        if join_text(before.parts) == join_text(update.artifact.parts):
            return []
        if text and (shown := _only_text(before)) and text.startswith(shown):  # Some resend the whole with each token.
            rest = replace(update.artifact, parts=[Part("text", text[len(shown) :])])
            return [replace(update, artifact=rest, append=True)]
        return [update]

    def _goes_on_repeating(self, artifact_id: str, chunk: str, append: bool) -> bool:
        """Return whether an artifact still says just what the messages have said, or the last of them."""
        end = self._text.tell()
        last = next((said.part.text for said in reversed(self._said[-8:]) if said.part.text), "")
        starts = [self._matched[artifact_id]] if append and artifact_id in self._matched else [0, end - len(last)]
        try:
            for start in starts if end else ():
                self._text.seek(max(start, 0))
                # Strands ends its copy with a line feed that the tokens did not have.
                said = self._text.read(len(chunk))
                if chunk.startswith(said) and not chunk[len(said) :].strip() and (said or append):
                    self._matched[artifact_id] = self._text.tell()
                    has_more = bool(self._text.read(64).strip())
                    (self._repeats.discard if has_more else self._repeats.add)(artifact_id)
                    return True
        finally:
            self._text.seek(end)
        return False

    def _release(self, artifact_id: str) -> list[News]:
        del self._matched[artifact_id]
        self._repeats.discard(artifact_id)
        artifact = self._artifacts.get(artifact_id)
        return [ArtifactUpdate(self.task_id or "", self.context_id or "", artifact)] if artifact else []

    def _settle_answer(self) -> list[News]:
        """Make the text agree with the artifact in which an agentctl server gives all of it. The rest was progress."""
        answer, self._answer = self._answer, None
        if answer is None or answer.part.text == self.plain_text:
            return []
        texts = [said for said in self.said if PLACEHOLDER.sub("", said.part.text)]
        steps = _left_out([PLACEHOLDER.sub("", said.part.text) for said in texts], answer.part.text)
        for index in steps or range(len(texts)):
            texts[index].kind = "step"
        return [] if steps else self._add_message(Message("", "agent", [answer.part]), answer.frame)

    @property
    def said(self) -> list[Said]:
        """The parts of the answer as they came, without its artifacts."""
        kinds = ("answer",) if self.has_words else ("answer", "status")
        return [said for said in self._said if said.kind in kinds]

    @property
    def steps(self) -> list[Said]:
        kinds = ("step", "status") if self.has_words else ("step",)
        return [said for said in self._said if said.kind in kinds]

    @property
    def parts(self) -> list[Part]:
        return join_text([said.part for said in self.said])

    @property
    def text(self) -> str:
        """The answer's text, with the placeholders of cards in it."""
        return "".join([said.part.text for said in self.said])

    @property
    def plain_text(self) -> str:
        """The answer's text, without the placeholders of cards."""
        return PLACEHOLDER.sub("", self.text)

    @property
    def question(self) -> str | None:
        return text_of(self.notice.parts if self.notice else []) if self.state in WAITING else None

    @property
    def form(self) -> JsonObject | None:
        return schema_in(self.notice.parts) if self.notice and self.state in WAITING else None

    @property
    def artifacts(self) -> list[Artifact]:
        """Every artifact that the agent made, cards included."""
        return self._artifacts.whole()

    def blocks(self) -> list[Block]:
        """Return the answer in reading order. Artifacts that no placeholder names come last, unless they repeat it."""
        attached = {artifact.artifact_id: card_in(artifact) or artifact for artifact in self.artifacts}
        unplaced = {name: block for name, block in attached.items() if name not in self._repeats}
        blocks: list[Block] = []
        for part in self.parts:
            if part.kind != "text":
                blocks.append(part)
                continue
            for index, piece in enumerate(PLACEHOLDER.split(part.text)):
                if index % 2:
                    blocks.append(attached.get(piece) or Unresolved(piece))
                    unplaced.pop(piece, None)
                elif piece:
                    blocks.append(piece)
        return [*blocks, *unplaced.values()]


def reply_of(events: Iterable[Event]) -> Reply:
    reply = Reply()
    for event in events:
        reply.add(event.as_update("", "") if isinstance(event, Token) else event)
    return reply


def _is_thought(part: Part) -> bool:
    return bool(part.metadata) and any((part.metadata or {}).get(key) is True for key in _THOUGHT_KEYS)


def _without_text(parts: list[Part]) -> list[Part]:
    return [part for part in parts if part.kind != "text"]


def _only_text(artifact: Artifact) -> str | None:
    """Return the text of an artifact that holds nothing else."""
    return None if _without_text(artifact.parts) else "".join([part.text for part in artifact.parts])


def _left_out(pieces: list[str], whole: str) -> list[int]:
    """Return the indexes of the pieces to leave out so that the rest join into `whole`, or [] if there are none."""
    # Each path is how many pieces and characters it has used, and a linked list of what it has left out.
    paths: list[tuple[int, int, tuple[int, object] | None]] = [(0, 0, None)]
    seen: set[tuple[int, int]] = set()
    while paths and len(seen) < 10 * len(pieces) + 1000:
        index, offset, skipped = paths.pop()
        if index == len(pieces) and offset == len(whole):
            indexes = []
            while skipped:
                indexes.append(skipped[0])
                skipped = skipped[1]  # type: ignore[assignment]
            return indexes
        if index < len(pieces) and (index, offset) not in seen:
            seen.add((index, offset))
            paths.append((index + 1, offset, (index, skipped)))
            if whole.startswith(pieces[index], offset):
                paths.append((index + 1, offset + len(pieces[index]), skipped))
    return []
