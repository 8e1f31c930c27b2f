"""Sending a child's output on as the parent's own."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy

from msgspec.structs import replace

from agentctl.authoring.wrappers import Progress
from agentctl.protocol.model import ArtifactUpdate, Event, Part, Retraction
from agentctl.protocol.sensespace import placeholder, split_placeholders
from agentctl.transcript.reply import News, Step


class SpeakingOrder:
    """The order in which children are heard. One that has its turn keeps it until it is done."""

    def __init__(self) -> None:
        self._last: asyncio.Future[None] | None = None

    def join(self) -> "Ticket":
        ticket = Ticket(self._last)
        self._last = ticket.passed
        return ticket


class Ticket:
    def __init__(self, ahead: asyncio.Future[None] | None) -> None:
        self.passed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._ahead = ahead

    @property
    def is_first(self) -> bool:
        return self._ahead is None or self._ahead.done()

    async def wait(self) -> None:
        if self._ahead and not self._ahead.done():
            await asyncio.wait([self._ahead])

    def leave(self) -> None:
        if self._ahead and not self._ahead.done():
            self._ahead.add_done_callback(lambda _: self.leave())
        else:
            self.passed.set_result(None)


class Forwarder:
    """Holds a child's news until its ticket is first. `new_id` gives the parent's id for an artifact of the child's."""

    def __init__(
        self,
        ticket: Ticket,
        translate: Callable[[object], Sequence[Event]],
        send: Callable[[Sequence[Event]], Awaitable[object]],
        retract: Callable[[int, int, list[str]], Awaitable[Event]],
        new_id: Callable[[str], str],
    ) -> None:
        self._ticket, self._new_id = ticket, new_id
        self._translate, self._send, self._retract = translate, send, retract
        self._waiting: deque[News] = deque()
        self._sending = asyncio.Lock()
        self._held = ""  # This may be the start of a placeholder.
        self._text: list[str] = []  # This has the child's text of this turn, as the child wrote it.
        self._other_parts = 0
        self._starter = None if ticket.is_first else asyncio.create_task(self.flush())

    async def add(self, news: list[News]) -> None:
        self._waiting += news
        if self._ticket.is_first:
            await self.flush()

    async def flush(self) -> None:
        await self._ticket.wait()
        async with self._sending:
            while self._waiting:
                news = self._waiting.popleft()
                retraction = news.retraction if type(news) is Step else None
                await self._send([await self._retraction(retraction)] if retraction else self._events(news))

    async def end_turn(self) -> None:
        await self.flush()
        held, self._held, self._text, self._other_parts = self._held, "", [], 0
        await self._send(self._translate(held))

    def close(self) -> None:
        if self._starter:
            self._starter.cancel()

    def _renamed(self, text: str) -> tuple[str, str]:
        """Return text with the parent's ids in its placeholders, and the end that may begin another."""
        if "<" not in text:
            return text, ""
        pieces, held = split_placeholders(text)
        pieces[1::2] = [placeholder(self._new_id(name)) for name in pieces[1::2]]
        return "".join(pieces), held

    def _events(self, news: News) -> Sequence[Event]:
        if type(news) is Part and news.kind == "text":
            self._text.append(news.text)
            text, self._held = self._renamed(self._held + news.text)
            return self._translate(text)
        if isinstance(news, Part):
            self._other_parts += 1
            return self._translate(news)
        if isinstance(news, ArtifactUpdate):
            artifact = replace(deepcopy(news.artifact), artifact_id=self._new_id(news.artifact.artifact_id))
            return self._translate(replace(news, artifact=artifact))
        return self._translate(Progress(news.text))

    def _retraction(self, retraction: Retraction) -> Awaitable[Event]:
        written = "".join(self._text)
        self._text = [written[: retraction.characters]]
        sent, (kept, self._held) = self._renamed(written)[0], self._renamed(self._text[0])
        parts = max(self._other_parts - retraction.parts, 0)
        self._other_parts -= parts
        return self._retract(len(sent) - len(kept), parts, list(map(self._new_id, retraction.artifacts)))
