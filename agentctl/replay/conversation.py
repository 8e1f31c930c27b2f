"""A conversation as it is saved for a test, and its file. It has no times, and tokens stand in for its ids."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from agentctl.errors import AgentctlError
from agentctl.project import read_text
from agentctl.protocol.log import EffectKind
from agentctl.protocol.model import WAITING, Artifact, JsonObject, Origin, Part, State
from agentctl.protocol.values import MAX_DEPTH, nests_past

FORMAT = 1
CONTEXT_ID = "{context-id}"
HIDDEN_FAILURE = "The agent failed."  # `serve` stores no more of an exception than this.

_WIDTH = 120
_MAX_INDENT = 24  # Whatever nests deeper stays on one line.


def task_token(turn_number: int) -> str:
    """Return what stands for the id of the task that this turn began."""
    return f"{{task-id-{turn_number}}}"


class _Saved(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Item(_Saved):
    """One thing that a person sent or saw: text, data, a file, a card or an artifact."""

    card: str | None = None
    artifact: str | None = None
    file: str | None = None
    description: str | None = None
    media_type: str | None = None
    text: str | list[str] | None = None  # The file has a list of lines. Everywhere else it is a str.
    data: Any = UNSET
    url: str | None = None
    base64: bytes | None = None
    sha256: str | None = None
    parts: list["Item"] = []
    metadata: JsonObject | None = None
    origin: Origin | None = None  # This is never saved.

    def __post_init__(self) -> None:
        if isinstance(self.text, list):
            self.text = "".join(self.text)

    @property
    def kind(self) -> str:
        named = (name for name in ("card", "artifact", "file") if getattr(self, name) is not None)
        return next(named, "text" if self.data is UNSET else "data")

    def as_part(self) -> Part:
        text, name = str(self.text or ""), self.file or None
        if self.kind == "file":
            raw = None if self.url else self.base64 or text.encode()
            return Part("file", "", None, raw, self.url, name, self.media_type, self.metadata)
        if self.kind == "data":
            return Part("data", data=self.data, media_type=self.media_type, metadata=self.metadata)
        return Part("text", text, media_type=self.media_type, metadata=self.metadata)


class Emitted(_Saved):
    """An event from inside a call, or from the child that it called: an artifact's, a run of `text`, or a status."""

    artifact: Artifact | None = None
    append: bool = False
    last_chunk: bool | None = None
    state: State = "working"
    parts: list[Item] | None = None
    message_metadata: JsonObject | None = None
    metadata: JsonObject | None = None
    is_progress: bool = False
    text: str = ""
    items_before: int = 0  # The call's stream had given so many.


class SavedCall(_Saved):
    """A call of `step`, `stream`, `once` or `delegate`, and what it gave. The fields are those of an `Effect`."""

    kind: EffectKind
    key: str
    scope: str = ""
    number: int = 0
    inputs: str | None = None
    stage: Literal["started", "paused", "returned", "raised"] = "returned"
    value: Any = None
    items: list[Any] = []
    emitted: list[Emitted] = []


class SavedSwitch(_Saved):
    """The fields are those of a `Switch`."""

    branch: str
    sent: int
    after: str
    after_sent: int


class Turn(_Saved, kw_only=True):
    """A message, the calls that it led to, and what came back."""

    reply_to: int | None = None  # The message answers the question of this turn, counted from 1.
    message: list[Item]
    metadata: JsonObject | None = None
    request_metadata: JsonObject | None = None
    extensions: list[str] | None = None
    reference_task_ids: list[str] | None = None
    claims: JsonObject | None = None
    artifact_seed: str | None = None  # The ids of artifacts that calls emitted derive from this.
    calls: list[SavedCall] = []
    switches: list[SavedSwitch] = []
    timeouts: list[int] = []  # Each is a question that the agent withdrew after at most so many seconds.
    output: list[Item] = []
    state: State
    question: list[Item] = []
    reason: str = ""
    # These are never saved.
    traceback: str | None = None
    stored_as: tuple[str, int] | None = None  # This is its task's id, and its index among that task's turns.


class Conversation(_Saved, kw_only=True):
    format: int
    agent: str = ""  # This names one of the project's other agents.
    caller: str = ""
    turns: list[Turn]


def joined(items: list[Item]) -> list[Item]:
    """Return items with no origins, and so with each run of plain text as one."""
    whole: list[Item] = []
    for is_text, run in groupby(items, key=lambda item: item == Item(text=item.text, origin=item.origin)):
        if is_text:
            whole.append(Item(text="".join(str(item.text or "") for item in run)))
        else:
            whole += [replace(item, origin=None, parts=joined(item.parts)) for item in run]
    return whole


def strings_in(document: Any) -> Iterator[tuple[Any, Any]]:
    """Give the container and the key of each string in JSON data."""
    pending = [document]
    while pending:
        container = pending.pop()
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(value, str):
                yield container, key
            elif isinstance(value, dict | list):
                pending.append(value)


def rewritten(turn: Turn, pattern: re.Pattern[str], substitute: Callable[[re.Match[str]], str]) -> Turn:
    """Return a copy of a turn with each match replaced, in all that people and programs wrote."""
    document = msgspec.to_builtins(turn, builtin_types=[bytes])
    for call in document.get("calls", ()):
        runs = groupby(call.get("items", ()), lambda item: isinstance(item, str))
        call["items"] = [item for is_text, run in runs for item in (_unsplit([*run], pattern) if is_text else run)]
    for container, key in strings_in(document):
        container[key] = pattern.sub(substitute, container[key])
    for kept, copy in zip([turn, *turn.calls], [document, *document.get("calls", ())], strict=True):
        copy |= {name: getattr(kept, name) for name in ("state", "kind", "stage", "artifact_seed") if name in copy}
    return msgspec.convert(document, Turn, builtin_types=[bytes])


def _unsplit(tokens: list[str], pattern: re.Pattern[str]) -> list[str]:
    """Move each match that spans tokens into the first. None is dropped, because a replay goes by their number."""
    text, ends = "".join(tokens), list(accumulate(map(len, tokens)))
    for match in pattern.finditer(text):
        first, last = bisect_right(ends, match.start()), bisect_left(ends, match.end())
        ends[first:last] = [match.end()] * (last - first)
    return [text[start:end] for start, end in pairwise([0, *ends])]


def read_conversation(file: Path) -> Conversation:
    content = read_text(file).encode()
    fix = "Restore it from version control, or record it again."
    try:
        if nests_past(content, MAX_DEPTH + 20):
            raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        document = json.loads(content)  # Its errors have the line.
        written = document.get("format") if isinstance(document, dict) else None
        if type(written) is not int:
            raise AgentctlError(f'{file} is not a saved conversation: it has no "format".', "Write one with --save.")
        if written > FORMAT:
            raise AgentctlError(f"{file} has format {written}, and this agentctl reads {FORMAT}.", "Upgrade agentctl.")
        conversation = msgspec.json.decode(content, type=Conversation)
        _check_turns(conversation.turns)
    except json.JSONDecodeError as error:
        has_conflict = b"\n<<<<<<< " in b"\n" + content
        cause = "has the markers of a merge conflict" if has_conflict else f"is not valid JSON: {error}"
        raise AgentctlError(f"{file} {cause}.", fix) from None
    except ValueError as error:
        raise AgentctlError(f"{file} is damaged: {error}.", fix) from None
    return conversation


def _check_turns(turns: list[Turn]) -> None:
    if not turns:
        raise ValueError("it has no turns")
    waiting: set[int] = set()
    for number, turn in enumerate(turns, 1):
        if turn.reply_to is not None:
            if turn.reply_to not in waiting:
                raise ValueError(f"turn {number} answers turn {turn.reply_to}, which has no open question")
            waiting.remove(turn.reply_to)
        if turn.state not in ("completed", "canceled", "failed", "rejected"):
            waiting.add(number)
        if turn.question and turn.state not in WAITING:
            raise ValueError(f"turn {number} has a question, and its state is {turn.state}")


def write_conversation(conversation: Conversation, file: Path) -> None:
    turns = [
        replace(turn, output=joined(turn.output), question=joined(turn.question), traceback=None, stored_as=None)
        for turn in conversation.turns
    ]
    document = msgspec.to_builtins(replace(conversation, turns=turns))
    for turn in document["turns"]:
        _split_lines([item for name in ("message", "output", "question") for item in turn.get(name, ())])
    unfinished = file.with_name(f".{file.name}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_bytes(f"{_laid_out(document)}\n".encode())
        unfinished.replace(file)
    except OSError as error:
        raise AgentctlError(f"Cannot write {file}: {error.strerror}.") from None


def _split_lines(items: list[JsonObject]) -> None:
    for item in items:
        if len(lines := item.get("text", "").splitlines(keepends=True)) > 1:
            item["text"] = lines
        _split_lines(item.get("parts", []))


def _laid_out(value: Any, indent: int = 0, taken: int = 0) -> str:
    """Return JSON in which whatever fits on a line takes one, so that a change shows as few lines."""
    line = json.dumps(value, ensure_ascii=False)
    is_short = indent + taken + len(line) < _WIDTH and indent + taken > 4  # Turns never share a line.
    if is_short or indent > _MAX_INDENT or not (value and isinstance(value, dict | list)):
        return line
    if isinstance(value, dict):
        names = [f"{json.dumps(key, ensure_ascii=False)}: " for key in value]
        lines = [
            name + _laid_out(each, indent + 2, len(name)) for name, each in zip(names, value.values(), strict=True)
        ]
    else:
        lines = _filled([_laid_out(each, indent + 2) for each in value], _WIDTH - indent - 3)
    margin = "\n" + " " * indent
    return f"{line[0]}{margin}  " + f",{margin}  ".join(lines) + f"{margin}{line[-1]}"


def _filled(members: list[str], width: int) -> list[str]:
    """Put as many of a list's numbers and tokens on a line as fit."""
    lines: list[str] = []
    for member in members:
        may_share = lines and member[0] not in "{[" and not lines[-1].endswith(("}", "]", '\\n"'))
        if may_share and len(lines[-1]) + len(member) + 2 <= width:
            lines[-1] += f", {member}"
        else:
            lines.append(member)
    return lines
