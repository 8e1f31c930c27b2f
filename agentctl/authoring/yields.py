"""What an agent yields, turned into events. Every command and server goes through here."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from agentctl.authoring import sdk
from agentctl.authoring.forms import FormQuestion, form_for
from agentctl.authoring.parts import file_part, read_part
from agentctl.authoring.wrappers import (
    AgentArtifact,
    AgentMessage,
    ArtifactChunk,
    CardWrapper,
    InputRequired,
    Metadata,
    Progress,
)
from agentctl.errors import AuthorError
from agentctl.protocol import sensespace
from agentctl.protocol.model import (
    PROGRESS_KEY,
    TERMINAL,
    TRANSITIONS,
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    Part,
    State,
    Status,
    StatusUpdate,
    Token,
)
from agentctl.protocol.stamps import UNNAMED, Stamps
from agentctl.protocol.values import NotJsonError, checked_text, json_copy
from agentctl.protocol.wire.shapes import ShapeError

_INSTEAD = "Yield a str, dict, list, Path, AgentMessage, AgentArtifact, InputRequired or card instead."
_INSTEAD_OF = {
    "bytes": "Yield AgentArtifact(parts=[the_bytes]) for a file, or decode them to a str.",
    "int": "Yield str(value) for text, or {'value': value} for data.",
    "float": "Yield str(value) for text, or {'value': value} for data.",
    "bool": "Yield str(value) for text, or {'value': value} for data.",
    "tuple": "Yield each item by itself, or list(value) for data.",
    "coroutine": "Await it first.",
    "generator": "Yield each of its items: `for item in value: yield item`.",
    "async_generator": "Yield each of its items: `async for item in value: yield item`.",
    "Task": "The server makes the Task. Yield its messages, its artifacts or a TaskStatus.",
    "TaskState": "Yield TaskStatus(state=...).",
    "UserMessage": "Yield its .text, or AgentMessage(parts=message.parts).",
}


def _is_metadata(value: object) -> bool:
    """Return True for our Metadata, and for Agent Stack's own under either of that package's names."""
    return type(value) not in (dict, list) and any(
        base is Metadata or (base.__name__ == "Metadata" and base.__module__.startswith(("agentstack", "kagenti")))
        for base in type(value).__mro__
    )


class Translator:
    """Translates the yields of one task. Values are copied as they pass, so later changes to them change nothing."""

    def __init__(self, task_id: str, context_id: str, stamps: Stamps) -> None:
        self.passes_on_an_end = False  # The agent has yielded the update that ended another task.
        self._ids = task_id, context_id
        self._stamps = stamps
        self.message_id = stamps.message_ids()
        self._turn = self._artifacts_named = 0
        self._takes_chunks: dict[str, bool] = {}  # This has every artifact so far, and whether it is still open.
        self._card_texts: dict[str, str] = {}

    def next_turn(self, step: int = 1) -> None:
        self._turn += step
        self._artifacts_named = 0

    def new_artifact_id(self) -> str:
        self._artifacts_named += 1
        return self._stamps.artifact_id(self._ids[0], self._turn, self._artifacts_named)

    def artifact_ids(self, scope: str, call_start: int) -> Callable[[], str]:
        """Return a source of ids that stands apart from the turn's own, and does not depend on which turn it is."""
        return map(partial(self._stamps.artifact_id, f"{self._ids[0]} {scope}", call_start), count()).__next__

    def recall(self, entries: Iterable[object]) -> None:
        """Learn of artifacts that were sent without this translator, so that they can be extended or replaced."""
        for update in entries:
            if type(update) is ArtifactUpdate:
                self._takes_chunks[update.artifact.artifact_id] = not update.last_chunk
                if sensespace.card_in(update.artifact):
                    self._card_texts.setdefault(update.artifact.artifact_id, "")

    def status(self, state: State, text: str = "") -> StatusUpdate:
        """Return an update that comes from the runtime, and from no yield."""
        parts = [Part("text", text.encode(errors="replace").decode())]
        message = Message(self.message_id(), "agent", parts, *self._ids) if text else None
        return StatusUpdate(*self._ids, Status(state, self._stamps.now(), message))

    def events(self, value: object) -> Sequence[Event]:
        """Return the events of one yield.

        Raises AuthorError if it cannot be sent, and a yielded exception as itself.
        """
        if type(value) is str and value.isascii():
            return (Token(value, self.message_id(), self._stamps.now()),) if value else ()
        try:
            return self._events(value)
        except (NotJsonError, ShapeError, msgspec.ValidationError) as error:
            raise AuthorError(f"Cannot send this {type(value).__name__}: {error}.") from None

    def message(self, value: object) -> Message:
        """Return `value` as one message that belongs to no task."""
        match self.events(value):
            case [Token() as token]:
                message = token.as_update(*self._ids).status.message
            case [StatusUpdate(status=Status(state="working") as status)]:
                message = status.message
            case _:
                message = None
        if not (message and message.parts):
            raise AuthorError(f"A {type(value).__name__} is not one message.", "Return a str, dict or AgentMessage.")
        return msgspec.structs.replace(message, task_id=None)

    def _events(self, value: object) -> Sequence[Event]:
        match value:
            case None:
                return ()
            case str() if not sdk.name_of(value):
                text = checked_text(str.__str__(value))
                return (Token(text, self.message_id(), self._stamps.now()),) if text else ()
            case dict() | list() if not _is_metadata(value):
                return self._working(Message(UNNAMED, "agent", [Part("data", data=json_copy(value))]))
            case BaseException():
                raise value
            case dict():
                return self._working(Message(UNNAMED, "agent", [], metadata=json_copy(dict(value), "metadata")))
            case AgentMessage():
                has_extras = value.message_id or value.metadata or value.extensions or value.reference_task_ids
                if type(value.text) is str and not (has_extras or value._given_parts):
                    return self.events(value.text)
                return self._working(value._model(), joins=not has_extras)
            case Progress():
                if not isinstance(value.text, str):
                    raise AuthorError(f"Progress has text of type {type(value.text).__name__}.", "Give it a str.")
                step = Message(
                    UNNAMED, "agent", [Part("text", checked_text(value.text))], metadata={PROGRESS_KEY: True}
                )
                return self._working(step) if value.text else ()
            case InputRequired(form=form) if form:
                question = FormQuestion([self._update(value._model())])
                question.form = form_for(form)
                return question
            case InputRequired():
                return (self._update(value._model()),)
            case ArtifactChunk():
                return self._artifact(value._model(), True, bool(value.last_chunk))
            case AgentArtifact():
                return self._artifact(value._model())
            case ArtifactUpdate():
                return self._model_events(value)
            case CardWrapper():
                return self._card(value)
            case type():
                raise AuthorError(f"Cannot send the class {value.__name__}.", f"Call it: {value.__name__}(...).")
            case Path():
                part = file_part(value)
                return self._artifact(Artifact(UNNAMED, [part], part.filename))
        model = sdk.to_model(value)
        if isinstance(model, Artifact) and hasattr(value, "last_chunk"):  # This is Agent Stack's own ArtifactChunk.
            return self._artifact(model, True, bool(value.last_chunk))
        if model is None and not isinstance(value, bytes | bytearray):
            model = read_part(value)
        if model is None:
            name = type(value).__name__
            raise AuthorError(f"Cannot send a value of type {name}.", _INSTEAD_OF.get(name, _INSTEAD))
        return self._model_events(model)

    def _model_events(
        self, model: Part | Message | Artifact | Status | StatusUpdate | ArtifactUpdate
    ) -> Sequence[Event]:
        match model:
            case Part():
                return self._working(Message(UNNAMED, "agent", [model]), joins=True)
            case Message():
                return self._working(model)
            case Artifact():
                return self._artifact(model)
            case Status():
                return (self._update(model, is_progress=True),)
            case StatusUpdate():
                self.passes_on_an_end = model.status.state in TERMINAL and model.task_id not in ("", self._ids[0])
                return (self._update(model.status, model.metadata, is_progress=True),)
            case ArtifactUpdate():
                return self._artifact(model.artifact, model.append, model.last_chunk, model.metadata)

    def _working(self, message: Message, joins: bool = False) -> Sequence[Event]:
        if joins and len(message.parts) == 1 and message.parts[0].is_plain_text:
            return self.events(message.parts[0].text)
        return (self._update(Status("working", message=message)),)

    def _update(
        self, status: Status, metadata: dict[str, Any] | None = None, is_progress: bool = False
    ) -> StatusUpdate:
        if status.state not in TRANSITIONS["working"]:
            allowed = ", ".join(sorted(TRANSITIONS["working"]))
            raise AuthorError(f"A running task cannot become {status.state}.", f"Use one of {allowed}.")
        if status.timestamp is None:
            status.timestamp = self._stamps.now()
        if message := status.message:
            message.task_id, message.context_id = self._ids
            if message.message_id == UNNAMED:
                message.message_id = self.message_id()
        return StatusUpdate(*self._ids, status, metadata, is_progress=is_progress and status.state == "working")

    def _artifact(
        self,
        artifact: Artifact,
        append: bool = False,
        last_chunk: bool | None = True,
        metadata: dict[str, Any] | None = None,
    ) -> Sequence[Event]:
        if not (artifact.parts or append):
            raise AuthorError("An artifact needs at least one part.")
        if artifact.artifact_id in (UNNAMED, ""):
            artifact.artifact_id = self.new_artifact_id()
        is_open = self._takes_chunks.get(artifact.artifact_id)
        if append and is_open is False:
            cause = f"The artifact {artifact.artifact_id!r} already had its last chunk."
            raise AuthorError(cause, "Give a new artifact a new artifact_id.")
        self._takes_chunks[artifact.artifact_id] = not last_chunk
        return (ArtifactUpdate(*self._ids, artifact, append and bool(is_open), last_chunk, metadata),)

    def _card(self, wrapper: CardWrapper) -> Sequence[Event]:
        artifact_id = checked_text(str(wrapper.artifact_id), "artifact_id")
        tag = sensespace.placeholder(artifact_id)
        if not sensespace.PLACEHOLDER.fullmatch(tag):
            raise AuthorError(f"{artifact_id!r} cannot be a card's id.", "Use 1 to 512 characters, without < or >.")
        card = sensespace.SenseSpaceCard(artifact_id, wrapper.type, json_copy(wrapper.payload(), "payload"))
        for name in wrapper.needs:
            if not card.payload[name]:
                raise AuthorError(f"This {type(wrapper).__name__} has no {name}, so no client could use it.")
        lead = checked_text(str(wrapper.text or ""))
        if artifact_id in self._card_texts:
            text = "" if lead == self._card_texts[artifact_id] else lead
        else:
            text = f"{lead} {tag}" if lead[-1:].strip() else lead + tag
        self._card_texts[artifact_id] = lead
        return (*self.events(text), *self._artifact(card.as_artifact(), last_chunk=None))
