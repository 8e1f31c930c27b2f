"""A task's log, read as it grows: its turns, what they said, and what the checks found."""

import asyncio
from collections.abc import Sequence
from weakref import WeakValueDictionary

from agentctl.dev.playground.blocks import Blocks
from agentctl.dev.playground.passages import Gallery, Passage
from agentctl.protocol.checks import Checker, Finding
from agentctl.protocol.codec import Version
from agentctl.protocol.frames import Frame, Framer
from agentctl.protocol.lifecycle import CLOSING, WAITING, State
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import ArtifactUpdate, Event, JsonObject, Message, Status, StatusUpdate, Task, Token
from agentctl.protocol.turns import opening_task
from agentctl.protocol.versions import CODECS
from agentctl.store import queries
from agentctl.store.database import Session
from agentctl.store.records import TaskRow
from agentctl.store.store import Store


class Turn:
    """A client's message and the frames that answer it. Number 0 is the request, and frames count from 1."""

    def __init__(self, index: int, position: int, received: Received, gallery: Gallery) -> None:
        self.index = index
        self.position = position  # in the log
        self.received = received
        self.events: list[Event | Task | Message] = []
        self.sent: int | None = None  # how many frames the stream had, once it has closed
        self.state: State = "submitted"
        self.traceback: str | None = None
        self.findings: list[tuple[int, Finding]] = []
        self.passages = [Passage(index, gallery)]  # the reply, and then each question or reason for an end
        self.asked = [
            block | {"spans": [(index, 0, 0)]}
            for number, part in enumerate(received.message.parts)
            for block in gallery.blocks.part(f"{index}-0-{number}", part)
        ]


class Recording:
    def __init__(self, row: TaskRow) -> None:
        self.row = row
        self.entries: list[Entry] = []
        self.turns: list[Turn] = []
        self.views: list[JsonObject] = []  # of each turn, for the page
        self.blocks = Blocks(row.id)
        self._gallery = Gallery(self.blocks)
        self._checker = Checker()
        self._checked: list[tuple[Turn, int]] = []  # the checker numbers frames across all turns

    @property
    def is_working(self) -> bool:
        return bool(self.turns) and self.turns[-1].state not in CLOSING

    @property
    def is_waiting(self) -> bool:
        return bool(self.turns) and self.turns[-1].state in WAITING

    def frame(self, turn: Turn, number: int, version: Version | None = None) -> Frame:
        return self.frames(turn, number, number, version)[0]

    def frames(self, turn: Turn, first: int, last: int, version: Version | None = None) -> list[Frame]:
        """As the turn's client got them, unless `version` is another than it spoke."""
        ids, received = (self.row.id, self.row.context_id), turn.received
        framer = Framer(CODECS[version or received.version], received.request_id, *ids)
        events = turn.events[first - 1 : last]
        if events and isinstance(events[0], Task):
            events[0] = opening_task(*ids, self.entries[: turn.position + 1], received.history_length)
        return list(map(framer.frame, events))

    def extend(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.entries.append(entry)
            if isinstance(entry, Received):
                self._open_turn(entry)
            elif not isinstance(entry, Effect):
                self._add(self.turns[-1], entry)
        for turn in self.turns:
            for passage in turn.passages:
                passage.lay_out()
        self.views = list(map(self._view, self.turns))

    def _open_turn(self, received: Received) -> None:
        turn = Turn(len(self.turns), len(self.entries) - 1, received, self._gallery)
        self.turns.append(turn)
        self._checker.begin_stream(received.version)
        if self.row.state != "message":
            # A stand-in: the real one repeats the whole history, so it is made only when someone looks at it.
            task = Task(self.row.id, self.row.context_id, Status("submitted", received.timestamp))
            turn.events.append(task)
            self._check(turn, task)

    def _add(self, turn: Turn, event: Event) -> None:
        result = event.as_update(self.row.id, self.row.context_id) if isinstance(event, Token) else event
        number = len(turn.events) + 1
        if isinstance(result, ArtifactUpdate):
            turn.events.append(event)
            turn.passages[0].add_artifact(number, result)
            return self._check(turn, result)
        state, message = result.status.state, result.status.message
        bare = message if self.row.state == "message" else None
        turn.events.append(bare or event)
        turn.state, turn.traceback = state, result.traceback
        if message:
            if is_notice := state in CLOSING and state != "completed":
                turn.passages.append(Passage(turn.index, self._gallery))
            turn.passages[-1 if is_notice else 0].add_message(number, message)
        if turn.sent is None:  # else a waiting task was canceled or has expired, with no stream open
            self._check(turn, bare or result)
            if state in CLOSING:
                turn.sent = number
                self._file(turn, self._checker.end_stream())

    def _check(self, turn: Turn, result: Task | Message | StatusUpdate | ArtifactUpdate) -> None:
        self._checked.append((turn, len(turn.events)))
        if findings := self._checker.add_result(result, getattr(result, "origin", None)):
            self._file(turn, findings)

    def _file(self, turn: Turn, findings: list[Finding]) -> None:
        for finding in findings:
            home, number = self._checked[finding.frame - 1] if finding.frame else (turn, len(turn.events))
            home.findings.append((number, finding))

    def _view(self, turn: Turn) -> JsonObject:
        is_last = turn is self.turns[-1]
        severities = [finding.severity for _, finding in turn.findings]
        return {
            "task": self.row.id,
            "index": turn.index,
            "started": turn.received.timestamp,
            "version": turn.received.version,
            "state": "message" if self.row.state == "message" else turn.state,
            "isWorking": is_last and self.is_working,
            "isWaiting": is_last and self.is_waiting,
            "frames": len(turn.events),
            "findings": {severity: severities.count(severity) for severity in ("error", "warning")},
            "flagged": sorted({number for number, _ in turn.findings}),
            "asked": turn.asked,
            "blocks": turn.passages[0].blocks(),
            "notice": [block for passage in turn.passages[1:] for block in passage.blocks()],
            "traceback": turn.traceback,
        }


class Recordings:
    """Those that an open page holds. They are shared between pages, and go when the last one closes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: WeakValueDictionary[str, Recording] = WeakValueDictionary()
        self._reading = asyncio.Lock()

    async def get(self, task_id: str) -> Recording | None:
        if (held := self._held.get(task_id)) and held.views:
            return held
        row = await self._store.read(queries.row, task_id)
        return (await self.up_to([row]))[0] if row else None

    async def of_conversation(self, caller: str, context_id: str) -> list[Recording]:
        return await self.up_to(await self._store.read(queries.conversation, caller, context_id))

    async def up_to(self, rows: list[TaskRow]) -> list[Recording]:
        # Shielded, because a page that leaves must not free the lock while a thread still writes.
        return await asyncio.shield(self._catch_up(rows))

    async def _catch_up(self, rows: list[TaskRow]) -> list[Recording]:
        async with self._reading:
            recordings = [self._held.get(row.id) or self._held.setdefault(row.id, Recording(row)) for row in rows]
            behind = [(r, row.length) for r, row in zip(recordings, rows, strict=True) if len(r.entries) < row.length]
            if behind:
                news = await self._store.read(_read_news, behind)
                await asyncio.to_thread(_extend_all, news)
            return recordings


def _read_news(session: Session, behind: list[tuple[Recording, int]]) -> list[tuple[Recording, list[Entry]]]:
    news: list[tuple[Recording, list[Entry]]] = [(recording, []) for recording, _ in behind]
    for (recording, length), (_, entries) in zip(behind, news, strict=True):
        while (position := len(recording.entries) + len(entries)) < length:
            if not (stretch := queries.entries_from(session, recording.row.id, position)):
                break  # retention has removed the task
            entries += stretch
    return news


def _extend_all(news: list[tuple[Recording, list[Entry]]]) -> None:
    for recording, entries in news:
        recording.extend(entries)
