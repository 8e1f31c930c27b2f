"""From tasks' logs to a `Conversation`, and from its calls back to entries of a log."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import groupby, pairwise

from msgspec.structs import astuple, replace

from agentctl.errors import AgentctlError
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import (
    CLOSING,
    TERMINAL,
    WAITING,
    Artifact,
    ArtifactUpdate,
    Event,
    Message,
    Origin,
    Part,
    Status,
    StatusUpdate,
    Streamed,
    Token,
    text_of,
)
from agentctl.protocol.sensespace import PLACEHOLDER, SenseSpaceCard
from agentctl.protocol.stamps import UUID_PATTERN, random_id
from agentctl.replay.conversation import (
    CONTEXT_ID,
    FORMAT,
    HIDDEN_FAILURE,
    Conversation,
    Emitted,
    Item,
    SavedCall,
    SavedSwitch,
    Turn,
    rewritten,
    task_token,
)
from agentctl.runtime.order import settled_switches
from agentctl.store.records import TaskRow
from agentctl.store.store import Store
from agentctl.transcript.overlap import as_seen
from agentctl.transcript.reply import Reply, Unresolved
from agentctl.transcript.stream import RecordedTask

_SHORTEST_ID = 8  # A context id that is shorter turns up in ordinary text.
_INSIDE_A_CALL = re.compile(r"(after \w+/)*(step|stream|once) ")
_REFERENCE = re.compile(r"The agent failed \(reference \w+\)\.")


async def stored_conversation(store: Store, task: TaskRow) -> tuple[Conversation, int]:
    """Return the conversation that a task belongs to, and how many turns were left out because they did not finish."""
    logs = []
    for row in await store.conversation(task.caller, task.context_id):
        entries = await store.entries(row)
        starts = [index for index, entry in enumerate(entries) if type(entry) is Received]
        logs += [(row, entries[start:end], n) for n, (start, end) in enumerate(pairwise([*starts, len(entries)]))]
    logs.sort(key=lambda log: _received(log[1]).timestamp)
    reader, turns, latest = LogReader(task.context_id), list[Turn](), dict[str, int]()
    for row, entries, index in logs:
        turn = reader.read(row, entries, len(turns) + 1)
        # What a client canceled, or what still runs, says nothing about how the code ends.
        if turn.state != "canceled" and (turn.state in CLOSING or row.is_verbatim):
            turns.append(replace(turn, reply_to=latest.get(row.id), stored_as=(row.id, index)))
            latest[row.id] = len(turns)
    if not turns:
        raise AgentctlError("That conversation has no turn that has finished.", "Wait for it, or name another.")
    caller = "" if _received(logs[0][1]).is_captured else task.caller_id
    return Conversation(format=FORMAT, agent=task.agent, caller=caller, turns=turns), len(logs) - len(turns)


def _received(entries: Sequence[Entry]) -> Received:
    assert isinstance(entries[0], Received)
    return entries[0]


class LogReader:
    """Reads the turns of one conversation in order, and puts a token in the place of each id that it has met."""

    def __init__(self, context_id: str) -> None:
        self._tokens = {context_id: CONTEXT_ID}
        own = f"|{re.escape(context_id)}" if len(context_id) >= _SHORTEST_ID else ""
        self._ids = re.compile(rf"{UUID_PATTERN}{own}|\{{artifact-id-\d+\}}")
        self._artifact_ids: set[str] = set()
        self._children: dict[str, str] = {}  # This has a token for each artifact of a child.

    def read(self, row: TaskRow, entries: Sequence[Entry], number: int) -> Turn:
        """Return the turn whose entries these are. The first is its message."""
        received, effects = _received(entries), [entry for entry in entries if type(entry) is Effect]
        log = RecordedTask(row.id, row.context_id, row.is_quick_reply)
        log.extend([replace(received, answer="status"), *entries[1:]])
        events, timeouts = _up_to_its_close(log.turns[0].events)
        reply, origins = Reply(), _Origins()
        for index, event in enumerate(events):
            reply.add(event.as_update("", "") if isinstance(event, Token) else event, index)
            origins.add(event)
        reply.finish()

        message, notice = received.message, reply.notice.parts if reply.notice else []
        reason = "" if reply.state in WAITING else text_of(notice)
        emits_artifacts = any(
            type(event) is ArtifactUpdate for each in effects if each.kind != "delegate" for event in each.events or ()
        )
        self._learn_ids(row.id, number, message, effects, origins)
        asked = Turn(
            message=[_item(part, is_whole=True) for part in message.parts],
            metadata=message.metadata,
            request_metadata=received.metadata,
            extensions=received.extensions,
            reference_task_ids=message.reference_task_ids,
            claims=received.claims or None,
            artifact_seed=row.id if emits_artifacts else None,
            calls=list(_calls(effects)),
            switches=[SavedSwitch(*astuple(switch)) for switch in settled_switches(entries)],
            timeouts=timeouts,
            state=reply.state,
            reason=HIDDEN_FAILURE if _REFERENCE.fullmatch(reason) else reason,
            traceback=getattr(events[-1], "traceback", None) if events else None,
        )
        seen = Turn(message=[], output=list(_output(reply, origins)), state=reply.state)
        if reply.state in WAITING:
            seen.question = [replace(_item(part), origin=origins.frames[-1]) for part in as_seen(notice)]
        seen = rewritten(seen, self._ids, self._in_output)
        asked = rewritten(asked, self._ids, self._in_call)
        return replace(asked, output=seen.output, question=seen.question)

    def _learn_ids(self, task_id: str, number: int, sent: Message, effects: list[Effect], origins: "_Origins") -> None:
        self._tokens.setdefault(task_id, task_token(number))
        self._tokens.setdefault(sent.message_id, "{message-id}")
        self._artifact_ids |= origins.artifacts.keys()
        for effect in (effect for effect in effects if effect.kind == "delegate"):
            for name in ("task", "context", "question"):
                if child_id := (effect.value or {}).get(f"{name}_id"):
                    self._tokens[child_id] = f"{{child-{name}-id}}"
            for update in (event for event in effect.events or () if type(event) is ArtifactUpdate):
                self._children.setdefault(update.artifact.artifact_id, f"{{artifact-id-{len(self._children) + 1}}}")

    def _in_call(self, found: re.Match[str]) -> str:
        return self._tokens.get(found[0]) or self._children.get(found[0], found[0])

    def _in_output(self, found: re.Match[str]) -> str:
        is_artifact = found[0] in self._artifact_ids or found[0] in self._children or found[0].startswith("{artifact")
        return "{artifact-id}" if is_artifact else self._tokens.get(found[0], found[0])


def _up_to_its_close(events: list[Streamed]) -> tuple[list[Streamed], list[int]]:
    """Leave out the cancel or the expiry of a question. Also returns how long each withdrawn one stood."""
    timeouts: list[int] = []
    for index, (asked, after) in enumerate(pairwise(events), 1):
        if isinstance(asked, StatusUpdate) and isinstance(after, StatusUpdate) and asked.status.state in WAITING:
            if after.status.state in TERMINAL:
                return events[:index], timeouts
            timeouts.append(((after.status.timestamp or 0) - (asked.status.timestamp or 0)) // 10**6 + 1)
    return events, timeouts


class _Origins:
    """The line behind each of a turn's frames, and behind each artifact's latest version."""

    def __init__(self) -> None:
        self.frames: list[Origin | None] = []
        self.artifacts: dict[str, Origin | None] = {}

    def add(self, event: Streamed) -> None:
        self.frames.append(event.origin)
        if isinstance(event, ArtifactUpdate) and not (event.append and event.artifact.artifact_id in self.artifacts):
            self.artifacts[event.artifact.artifact_id] = event.origin


def _output(reply: Reply, origins: _Origins) -> Iterator[Item]:
    """Give what the user saw, in reading order. Text is in runs that each came from one line."""
    pieces = iter([(said.part.text, origins.frames[said.frame]) for said in reply.said if said.part.text])
    of_parts = {id(said.part): origins.frames[said.frame] for said in reply.said}
    rest, origin = "", None

    def take(length: int) -> Iterator[tuple[str, Origin | None]]:
        nonlocal rest, origin
        while length > 0:
            rest, origin = (rest, origin) if rest else next(pieces)
            text, rest, length = rest[:length], rest[length:], length - len(rest)
            yield text, origin

    tags = iter(PLACEHOLDER.finditer(reply.text))
    for block in reply.blocks():
        if isinstance(block, str):
            for line, run in groupby(take(len(block)), key=lambda piece: piece[1]):
                yield Item(text="".join([text for text, _ in run]), origin=line)
        elif isinstance(block, Part):
            yield replace(_item(block), origin=of_parts.get(id(block)))
        else:
            tag = next(tags, None)
            placed = list(take(len(tag[0]) if tag else 0))
            yield replace(
                _attached(block), origin=origins.artifacts.get(block.artifact_id, placed and placed[0][1]) or None
            )


def _attached(block: SenseSpaceCard | Artifact | Unresolved) -> Item:
    if isinstance(block, SenseSpaceCard):
        return Item(card=block.type, data=block.payload)
    if isinstance(block, Unresolved):
        return Item(card="placeholder")
    types = {part.filename: part.media_type for part in block.parts if part.kind == "file"}
    parts = [replace(p, media_type=types[p.filename]) if p.kind == "file" else p for p in as_seen(block.parts)]
    return Item(artifact=block.name or "", description=block.description, parts=list(map(_item, parts)))


def _item(part: Part, is_whole: bool = False) -> Item:
    """Return a part as an item. Unless it `is_whole`, it has no metadata, and only a digest of a binary file."""
    item = Item(metadata=part.metadata, media_type=part.media_type) if is_whole else Item()
    if part.kind != "file":
        return replace(item, text=part.text) if part.kind == "text" else replace(item, data=part.data)
    item = replace(item, file=part.filename or "", media_type=part.media_type, url=part.url)
    if part.raw is None:
        return item
    with suppress(UnicodeDecodeError):
        if b"\0" not in part.raw:
            return replace(item, text=part.raw.decode())
    return replace(item, base64=part.raw) if is_whole else replace(item, sha256=sha256(part.raw).hexdigest())


def _calls(effects: list[Effect]) -> Iterator[SavedCall]:
    """Give each call once, in the order that they ended. A call inside another is not needed, unless it is a `once`."""
    calls: dict[tuple[str, str, str, int], SavedCall] = {}
    for effect in effects:
        name = effect.kind, effect.scope, effect.key, effect.number
        if not _INSIDE_A_CALL.match(effect.scope):
            items = earlier.items if (earlier := calls.pop(name, None)) else []
            items += effect.items or ()
            known = effect.kind, effect.key, effect.scope, effect.number, effect.inputs, effect.stage, effect.value
            calls[name] = SavedCall(*known, items, list(_emitted(effect)))
    yield from calls.values()


def _emitted(effect: Effect) -> Iterator[Emitted]:
    for (before, is_text), run in groupby(effect.emitted, key=lambda each: (each[0], type(each[1]) is Token)):
        events = [event for _, event in run]
        if is_text:
            yield Emitted(text="".join([event.text for event in events if type(event) is Token]), items_before=before)
        for event in events:
            if isinstance(event, ArtifactUpdate):
                known = event.artifact, event.append, event.last_chunk
                yield Emitted(*known, metadata=event.metadata, items_before=before)
            elif isinstance(event, StatusUpdate):
                message = event.status.message
                yield Emitted(
                    state=event.status.state,
                    parts=[_item(part, is_whole=True) for part in message.parts] if message else None,
                    message_metadata=message.metadata if message else None,
                    metadata=event.metadata,
                    is_progress=event.is_progress,
                    items_before=before,
                )


def as_effect(call: SavedCall, task_id: str, context_id: str, now: int) -> Effect:
    """Return a saved call as an entry of this task's log."""
    emitted = [(each.items_before, _event(each, task_id, context_id, now)) for each in call.emitted]
    known = call.key, call.stage, call.value, call.kind, call.scope, call.number, call.inputs
    return Effect(*known, call.items or None).with_emitted(emitted)


def _event(saved: Emitted, task_id: str, context_id: str, now: int) -> Event:
    ids, parts = (task_id, context_id), [item.as_part() for item in saved.parts or ()]
    if saved.artifact:
        return ArtifactUpdate(*ids, saved.artifact, saved.append, saved.last_chunk, saved.metadata)
    if saved.text:
        return Token(saved.text, random_id(), now)
    message = None if saved.parts is None else Message(random_id(), "agent", parts, *ids, saved.message_metadata)
    return StatusUpdate(*ids, Status(saved.state, now, message), saved.metadata, is_progress=saved.is_progress)
