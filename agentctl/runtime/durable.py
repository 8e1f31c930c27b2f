"""Carrying on a task whose process is gone: its function runs again, on the recorded replies and effects."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from copy import deepcopy
from itertools import groupby
from typing import Any, NamedTuple, NoReturn

from agentctl.authoring.wrappers import TaskFailed
from agentctl.errors import AuthorError
from agentctl.event_loop import call_from_loop, call_from_thread
from agentctl.protocol.log import Effect, Entry, Received
from agentctl.protocol.model import WAITING, ArtifactUpdate, Event, Part, Status, StatusUpdate, Token, closes_stream
from agentctl.protocol.sensespace import PLACEHOLDER, placeholder
from agentctl.protocol.values import NotJsonError, checked_text, json_copy
from agentctl.transcript.reply import Reply
from agentctl.transcript.summary import summarize_parts

_TIMEOUT_MARGIN = 5  # A question that timed out may take this many seconds longer to do so in a replay.


def diverged(difference: str) -> TaskFailed:
    return TaskFailed(f"This task cannot carry on: run again, the agent {difference}. Please start a new task.")


class RecordedQuestion(NamedTuple):
    status: Status
    output: list[Event]  # The user saw this before the question.
    reply_at: int | None  # This is the reply's position in the log, or None if the agent stopped waiting.
    seconds: float  # The question stood for this long.


class Replay:
    """Compares what the function yields with what it yielded the first time. `entries` ends with the latest reply."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._questions: deque[RecordedQuestion] = deque()
        self._output: list[Event] = []
        output: list[Event] = []
        asked: Status | None = None
        for position, entry in enumerate(entries):
            if asked and isinstance(entry, Received | StatusUpdate):
                ended = entry.timestamp if isinstance(entry, Received) else entry.status.timestamp
                seconds = max(0, (ended or 0) - (asked.timestamp or 0)) / 1e6
                reply_at = position if isinstance(entry, Received) else None
                self._questions.append(RecordedQuestion(asked, output, reply_at, seconds))
                asked, output = None, []
            elif isinstance(entry, StatusUpdate) and entry.status.state in WAITING:
                asked = entry.status
            elif not isinstance(entry, Received | Effect):
                output.append(entry)

    @property
    def has_caught_up(self) -> bool:
        return not self._questions

    def take(self, events: Sequence[Event]) -> RecordedQuestion | None:
        """Take events that were sent the first time. Returns the record of the question that they end with, if any.

        The user may have approved what they read, so this raises unless all the output before it is the same.
        """
        if not (events and closes_stream(asked := events[-1])):
            self._output += events
            return None
        assert isinstance(asked, StatusUpdate)
        recorded, output, self._output = self._questions.popleft(), self._output, []
        now, then = _parts_of(asked.status), _parts_of(recorded.status)
        if (asked.status.state, _content(now)) != (recorded.status.state, _content(then)):
            said, had_asked = _quote(now) or asked.status.state, _quote(then) or recorded.status.state
            raise diverged(f"said {said} where it had asked {had_asked}")
        shown = _as_seen(recorded.output)
        # A log from 0.1.0 does not mark progress, so there it has to be the same as well.
        if _as_seen(output) != shown and _as_seen(output, marks_progress=False) != shown:
            raise diverged(_difference(_as_seen(output), shown))
        return recorded

    async def time_out(self, question: RecordedQuestion) -> NoReturn:
        """Wait for the timeout that ended this question the first time. That cancels the wait."""
        await asyncio.sleep(question.seconds + _TIMEOUT_MARGIN)
        raise diverged(f"kept waiting for a reply to {_quote(_parts_of(question.status))}, where it had gone on")


def _parts_of(status: Status) -> list[Part]:
    return status.message.parts if status.message else []


def _quote(parts: list[Part]) -> str:
    return repr(summarize_parts(parts)[:200]) if parts else ""


def _content(parts: Iterable[Part]) -> list[Part]:
    """Return what a user sees of some parts: no metadata, and no boundaries within text or within a file."""
    seen: list[Part] = []
    for (kind, name), group in groupby(parts, key=lambda part: (part.kind, part.filename)):
        run = list(group)
        if kind == "text":
            seen.append(Part(kind, "".join([part.text for part in run])))
        elif kind == "file" and all(part.raw is not None for part in run):
            seen.append(Part(kind, raw=b"".join([part.raw or b"" for part in run]), filename=name))
        else:
            seen += [Part(kind, data=part.data, raw=part.raw, url=part.url, filename=name) for part in run]
    return [part for part in seen if part != Part("text")]


def _as_seen(events: list[Event], marks_progress: bool = True) -> list[tuple[str, list[Part]]]:
    """Return the reply and each artifact, as a label and its content. Users see no ids, so they are numbered."""
    reply = Reply()
    for event in events:
        result = event.as_update("", "") if isinstance(event, Token) else event
        if isinstance(result, StatusUpdate) and not marks_progress:
            result = StatusUpdate("", "", result.status)
        reply.add(result)
    ids = dict.fromkeys(event.artifact.artifact_id for event in events if isinstance(event, ArtifactUpdate))
    numbers = {artifact_id: placeholder(str(number)) for number, artifact_id in enumerate(ids, 1)}
    said = _content(reply.parts)
    for part in said:
        part.text = PLACEHOLDER.sub(lambda tag: numbers.get(tag[1], tag[0]), part.text)
    return [("", said), *((f"{each.name or 'an artifact'} as ", _content(each.parts)) for each in reply.artifacts)]


def _difference(now: list[tuple[str, list[Part]]], then: list[tuple[str, list[Part]]]) -> str:
    nothing: tuple[str, list[Part]] = ("", [])
    padded = zip([*now, nothing], [*then, nothing], strict=False)
    gave, shown = (label + (_quote(parts) or "nothing") for label, parts in next(p for p in padded if p[0] != p[1]))
    return f"gave {gave} where the user had seen {shown}"


class Effects:
    """Implements `RunContext.once`: a side effect happens at most once in a task, however often its code runs."""

    def __init__(
        self, recorded: Iterable[Entry], commit: Callable[[Effect], Awaitable[None]], is_replaying: Callable[[], bool]
    ) -> None:
        self._latest = {entry.key: entry for entry in recorded if isinstance(entry, Effect)}
        self._commit = commit
        self._is_replaying = is_replaying
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()

    def once(self, key: str, function: Callable[[], Any]) -> Any:
        if not isinstance(key, str) or not callable(function):
            raise AuthorError("once() takes a str and a function.", 'Write once("charge", lambda: charge(card)).')
        checked_text(key, "key")
        if threading.get_ident() == self._loop_thread:
            return self._once_async(key, function)
        if known := self._on_loop(self._begin(key)):
            return deepcopy(known.value)
        try:
            result = call_from_thread(function, self._loop)
        except Exception as error:
            self._on_loop(self._record(Effect(key, "raised", type(error).__name__)))
            raise
        return self._on_loop(self._finish(key, result))

    def _on_loop(self, step: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(step, self._loop).result()

    async def _once_async(self, key: str, function: Callable[[], Any]) -> Any:
        if known := await self._begin(key):
            return deepcopy(known.value)
        try:
            result = await call_from_loop(function)
        except Exception as error:
            await self._record(Effect(key, "raised", type(error).__name__))
            raise
        return await self._finish(key, result)

    async def _begin(self, key: str) -> Effect | None:
        """Return the recorded result, or None once it is safe to make the call."""
        known = self._latest.get(key)
        if known is None:
            if self._is_replaying():
                raise diverged(f"reached a step, {key!r}, that it had not taken")
            await self._record(Effect(key, "started"))
        elif known.stage != "returned":
            outcome = f"raised {known.value}" if known.stage == "raised" else "did not finish"
            raise TaskFailed(f"The step {key!r} was started earlier and {outcome}, so it is not run again.")
        return known

    async def _finish(self, key: str, result: object) -> Any:
        try:
            value = json_copy(result, "result")
        except NotJsonError as error:
            raise AuthorError(f"once({key!r}) cannot store what it got: {error}.", "Return JSON data.") from None
        await self._record(Effect(key, "returned", value))
        return deepcopy(value)  # The first run sees just what a replay will.

    async def _record(self, effect: Effect) -> None:
        self._latest[effect.key] = effect
        await self._commit(effect)
