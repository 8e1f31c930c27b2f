"""The order in which a run's branches were heard and got their results, which a replay must keep.

A branch is the agent's function itself, or an asyncio task or a thread that it started. What a call emits belongs to
the branch that made the call. Each branch counts its events, and the log gets a `Switch` whenever another one speaks.
"""

import asyncio
import heapq
import re
import zlib
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from itertools import count, pairwise

from msgspec.structs import replace

from agentctl.event_loop import settle
from agentctl.protocol.log import Attempt, Entry, Switch, parts_in
from agentctl.protocol.model import Event, StatusUpdate, Token, closes_stream
from agentctl.protocol.stamps import UUID_PATTERN
from agentctl.store.records import encode

MAIN = ""
PATIENCE = 2.0  # Changed code may never send what a branch waits for. Each wait that is given up halves these seconds.
_ITERATIONS_PER_RESULT = 12  # This lets a branch that has got its result reach its next step before another gets one.


def settled_switches(entries: Iterable[Entry]) -> list[Switch]:
    """Return the switches of the turns that closed, each from the attempt that closed it."""
    settled, pending = list[Switch](), list[Switch]()
    for entry in entries:
        if type(entry) is Switch:
            pending.append(entry)
        elif type(entry) is Attempt:
            pending.clear()
        elif closes_stream(entry):
            settled += pending
            pending.clear()
    return settled


def digest_of(events: Sequence[Event]) -> str:
    """Return a digest of what events show the user, without any ids. It is empty if they show nothing."""
    if not _size(events):
        return ""
    said = [each.text if type(each) is Token else [(p.text, p.data) for p in parts_in(each)] for each in events]
    return f"{zlib.crc32(re.sub(UUID_PATTERN, '', encode(said).decode()).encode()):x}"


class Recorded(list[Event]):
    """Events of a call or of a child. A record may join their tokens, so their text is counted by characters."""


def _size(events: Sequence[Event]) -> int:
    """Progress and metadata count for nothing, because they may differ from run to run."""
    size = 0
    for event in events:
        if type(event) is Token:
            size += len(event.text) if type(events) is Recorded else 1
        elif type(event) is not StatusUpdate or closes_stream(event):
            size += 1
        elif (message := event.status.message) and not (event.is_progress or message.is_progress):
            size += bool(message.parts)
    return size


class OutputOrder:
    """Use it on the event loop. `floor` is held while a question stands.

    If the record `ends_with_question`, whatever it lacks must wait for that. A branch may be silent for `seconds` more
    than usual before the others stop waiting for it.
    """

    def __init__(
        self, floor: asyncio.Lock, recorded: Sequence[Switch] = (), ends_with_question: bool = False, seconds: float = 0
    ) -> None:
        self.progress = 0  # This grows whenever a branch sends something that another is known to come after.
        self._floor = floor
        self._sent: Counter[str] = Counter()
        self._speaker = MAIN
        self._asker = (recorded[-1].branch if recorded else MAIN) if ends_with_question else None
        self._latecomers = count(len(recorded))
        self._ahead = {(switch.branch, switch.sent): (index, switch) for index, switch in enumerate(recorded)}
        self._stops: dict[str, list[int]] = {}  # Another branch spoke when this one had sent so much.
        for switch in recorded:
            self._stops.setdefault(switch.after, []).append(switch.after_sent)
        self._waiting: defaultdict[str, list[tuple[float, int, asyncio.Future[None]]]] = defaultdict(list)
        self._watching: asyncio.Task[None] | None = None
        self._patience = PATIENCE + seconds

    def may_hold_back(self, branch: str) -> bool:
        return self.is_interleaved or self._asker not in (None, branch)

    @property
    def is_interleaved(self) -> bool:
        return bool(self._stops)

    def stop_following(self) -> None:
        self._ahead.clear()
        self._stops.clear()
        self._asker = None
        if self._watching:
            self._watching.cancel()
        while self._release_earliest():
            pass

    def count(self, branch: str, events: Sequence[Event]) -> Switch | None:
        """Count events as they go out. Returns the entry that belongs before them, if any."""
        if not (size := _size(events)):
            return None
        before, sent = self._speaker, self._sent[branch]
        self._sent[branch] = sent + size
        if self.is_interleaved or self._asker is not None:
            self.progress += self._is_recorded(branch, sent)
            waiting = self._waiting[branch]
            while waiting and waiting[0][0] <= self._sent[branch]:
                settle(heapq.heappop(waiting)[2])
        self._speaker = branch
        return None if before == branch else Switch(branch, sent, before, self._sent[before])

    def _is_recorded(self, branch: str, sent: int) -> bool:
        return branch == self._asker or sent < self._stops.get(branch, [0])[-1]

    def pieces(self, branch: str, events: Sequence[Event]) -> Iterator[Sequence[Event]]:
        """Split events wherever another branch may have come between. Send each piece before you take the next."""
        if not (stops := self._stops_within(branch, events)):
            yield events
        elif len(events) > 1:
            for event in events:
                yield from self.pieces(branch, Recorded([event]) if type(events) is Recorded else [event])
        elif type(token := events[0]) is Token:
            for start, end in pairwise([0, *stops, None]):
                yield Recorded([replace(token, text=token.text[start:end])])

    def _stops_within(self, branch: str, events: Sequence[Event]) -> list[int]:
        stops, sent = self._stops.get(branch, []), self._sent[branch]
        return [stop - sent for stop in stops[bisect_right(stops, sent) : bisect_left(stops, sent + _size(events))]]

    async def wait_for_turn(self, branch: str, events: Sequence[Event] | None = None) -> None:
        """Wait until what the record has before this piece, or else before the branch's next, has gone out."""
        if events is not None and not _size(events):
            return
        if found := self._ahead.pop((branch, self._sent[branch]), None):
            index, switch = found
            await self._wait(switch.after, switch.after_sent, index)
        elif self._asker is not None and not self._is_recorded(branch, self._sent[branch]):
            await self._wait(self._asker, float("inf"), next(self._latecomers))

    async def _wait(self, branch: str, sent: float, index: int) -> None:
        if self._sent[branch] < sent:
            turn = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting[branch], (sent, index, turn))
            if not self._watching or self._watching.done():
                self._watching = asyncio.create_task(self._watch())
            await turn

    async def _watch(self) -> None:
        while any(self._waiting.values()):
            progress = self.progress
            await asyncio.sleep(self._patience)
            async with self._floor:
                if progress == self.progress and self._release_earliest():
                    self._patience /= 2

    def _release_earliest(self) -> bool:
        waiting = min(filter(None, self._waiting.values()), key=lambda each: each[0][1], default=None)
        if waiting:
            settle(heapq.heappop(waiting)[2])
        return waiting is not None


class ResultOrder:
    """Lets branches go on from their calls one at a time, by where the log has each outcome."""

    def __init__(self, output: OutputOrder) -> None:
        self._output = output
        self._due: list[tuple[float, int, asyncio.Future[None]]] = []
        self._emitting: set[asyncio.Future[None]] = set()
        self._changed = asyncio.Event()
        self._releasing: asyncio.Task[None] | None = None
        self._tie_breakers = count()

    @property
    def is_busy(self) -> bool:
        return bool(self._due)

    async def wait(self, position: float, output: Awaitable[None] | None) -> None:
        """The call keeps its place while it sends its `output`."""
        due = asyncio.get_running_loop().create_future()
        heapq.heappush(self._due, (position, next(self._tie_breakers), due))
        if not self._releasing or self._releasing.done():
            self._releasing = asyncio.create_task(self._release())
        self._emitting.add(due)
        self._changed.set()
        try:
            if output:
                await output
        finally:
            self._emitting.remove(due)
            self._changed.set()
        await due

    async def _release(self) -> None:
        while self._due:
            progress = self._output.progress
            for _ in range(_ITERATIONS_PER_RESULT):
                await asyncio.sleep(0)
            if self._due[0][2] in self._emitting:
                self._changed.clear()
                await self._changed.wait()
            elif progress == self._output.progress:  # A branch that is still being heard may have an earlier call.
                settle(heapq.heappop(self._due)[2])
