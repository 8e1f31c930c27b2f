"""`step`, `stream` and `once`: calls whose outcomes go into the task's log, and come from there in a replay."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from typing import Any, NoReturn, Protocol
from weakref import WeakKeyDictionary

from agentctl.authoring.wrappers import TaskFailed
from agentctl.errors import AuthorError
from agentctl.event_loop import settle
from agentctl.protocol.log import Effect, EffectKind, Entry, Switch
from agentctl.protocol.model import Event
from agentctl.protocol.stamps import artifact_id_source
from agentctl.protocol.values import checked_text
from agentctl.runtime.calling import END, Calling, calling_from
from agentctl.runtime.driver import asks
from agentctl.runtime.order import MAIN, OutputOrder, ResultOrder, digest_of
from agentctl.runtime.outcomes import ResultCodec, dump_error, load_error
from agentctl.runtime.replay import diverged
from agentctl.runtime.step_record import Call, StepRecord, inputs_of

_FIRST_RETRY_PAUSE, _LONGEST_RETRY_PAUSE = 0.1, 10


class StepHost(Protocol):
    """What steps need from the task's runner. The async methods run on its loop."""

    order: OutputOrder

    @property
    def is_replaying(self) -> bool:
        """Whether the function has yet to reach a question that was answered."""

    def is_main(self) -> bool:
        """Return whether this is the function's own asyncio task or thread, and no child of it."""

    def artifact_ids(self, scope: str) -> Callable[[], str]: ...

    def note_effect(self, effect: Effect) -> None:
        """Add an entry that no one waits for."""

    async def commit_effect(self, effect: Effect) -> None: ...

    async def earlier_once(self, key: str) -> Effect | None:
        """Return what `once` did under this key in the turns that are not replayed."""

    async def emit_again(self, calling: Calling, events: Sequence[Event], branch: str) -> None:
        """This one runs where the agent called from."""

    async def halt(self, reason: str) -> NoReturn:
        """Fail the task in a way that the agent's own code cannot catch."""


class Playback(Protocol):
    """Answers the calls of a conversation that `agentctl replay` plays again."""

    def recorded(self, task_id: str, is_per_turn: bool) -> list[Effect]:
        """Return what a task's calls gave the first time."""

    def switches(self, task_id: str, is_per_turn: bool) -> tuple[list[Switch], bool]:
        """Return the order that its branches were heard in, and whether it ends with a question."""

    def note_call(self, effect: Effect) -> None:
        """Called on the author's own stack, as a call begins."""

    def forbids(self, effect: Effect) -> bool:
        """Return whether a call that the record lacks must not be made."""

    @property
    def is_live(self) -> bool: ...


_enclosing: ContextVar[Call | None] = ContextVar("enclosing", default=None)


def leave_step() -> None:
    _enclosing.set(None)


def note_emitted(events: Sequence[Event]) -> None:
    """Keep what a step's own code emits, because a replay does not run that code."""
    call = _enclosing.get()
    while call:
        call.emitted += [(len(call.items), event) for event in events]
        call = call.parent


def is_in_call() -> bool:
    return _enclosing.get() is not None


def is_catching_up() -> bool:
    """Return whether this code is in a stream that has started again, and repeats what the record has given."""
    call = _enclosing.get()
    while call and not call.is_catching_up:
        call = call.parent
    return call is not None


class Steps:
    """The calls of one run. The public methods give an awaitable on the event loop, and elsewhere the result."""

    def __init__(self, run: StepHost, recorded: Iterable[Entry], playback: Playback | None = None) -> None:
        self._playback = playback
        self._onces_in_flight: dict[str, asyncio.Future[None]] = {}
        self._takes_onces = True
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._record = StepRecord(recorded, is_rewritten=playback is not None)
        self._onces = self._record.onces
        self._open_streams: dict[Call, object] = {}  # This has the asyncio task or the thread that reads each.
        self._results = ResultOrder(run.order)
        self._branches: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._namesakes: defaultdict[str, Iterator[int]] = defaultdict(count)

    def begin(self, kind: EffectKind, key: str, function: object, within: Call | None = None) -> Call:
        """Return the next call with this key. It is numbered now, because an await may come in any order."""
        parent, calling = within or _enclosing.get(), calling_from(self._loop)
        reader = calling.identity
        with self._lock:
            # A stream that starts again may give other items, and the steps that it led to are then others too.
            reading = [call for call, other in self._open_streams.items() if other is reader and call.parent is parent]
            streams = [call for call in reading if call is not parent]
            scope = (parent.name if parent else "") + "".join(map(Call.progress, streams))
            inputs = None if self._run.is_main() else inputs_of(function)
            call, is_new = self._record.next_call(kind, scope, key, inputs)
            if is_new and inputs:  # If it never ends, a replay must still know which number was its own.
                calling.soon(self._run.note_effect, call.effect)
        call.parent = parent
        if self._playback:
            self._playback.note_call(call.effect)
        return call

    def branch_of(self, calling: Calling, act: Call | Sequence[Event]) -> str:
        """Return who is making this call, or sending these events.

        A child task or a thread has no name that lasts. So it goes by its latest call, or else by its first words.
        """
        if parent := _enclosing.get():
            return parent.branch
        if self._run.is_main():
            return MAIN
        with self._lock:
            if isinstance(act, Call):
                name = act.name
            elif calling.identity in self._branches:
                return self._branches[calling.identity]
            elif words := digest_of(act):
                name = f"{words} {next(self._namesakes[words])}"
            else:
                return MAIN  # What shows nothing has no place in the order, so any name will do.
            self._branches[calling.identity] = name
        # Its artifacts must get the same ids whichever branch is quicker.
        artifact_id_source.set(self._run.artifact_ids(f"after {name}"))
        return name

    async def check_allowed(self, calling: Calling, effect: Effect) -> None:
        """Stop a conversation that is being played again before it makes a call that it may not."""
        if self._playback and self._playback.forbids(effect):
            await calling.on_loop(self._run.halt(f"The record has no {effect.kind} {effect.key!r}."))

    @contextmanager
    def inside(self, call: Call, ids: Callable[[], str] | None = None) -> Iterator[None]:
        """Set a call's own steps and artifacts apart, because a replay that skips the call does not count them."""
        marks = _enclosing.set(call), artifact_id_source.set(ids or self._run.artifact_ids(call.name))
        try:
            yield
        finally:
            _enclosing.reset(marks[0])
            artifact_id_source.reset(marks[1])

    async def record(self, calling: Calling, call: Call, stage: str, value: object = None) -> None:
        await calling.on_loop(self._run.commit_effect(call.entry(stage, value)))
        if self._results.is_busy and stage != "started":
            await self.in_recorded_order(calling, float("inf"))

    async def outcome_of(self, calling: Calling, call: Call) -> Any:
        """Give what the log has for a call that ended, as the call itself did."""
        await self.in_recorded_order(calling, call.position or 0, self._emit_again(calling, call))
        if call.effect.stage == "raised":
            raise load_error(call.effect.value)
        return call.effect.value

    async def _emit_again(self, calling: Calling, call: Call) -> None:
        """Send what a call had emitted before the item that is to be read next."""
        events = []
        while call.unsent and call.unsent[0][0] <= call.read:
            events.append(call.unsent.popleft()[1])
        if events:
            await self._run.emit_again(calling, events, call.branch)

    async def in_recorded_order(self, calling: Calling, position: float, output: Awaitable[None] | None = None) -> None:
        """Send a call's `output`, and then let its branch go on in the order that concurrent branches did."""
        if calling.is_async and not self._run.is_main():
            await self._results.wait(position, output)
        elif output:
            await output

    # step

    def step(self, key: str, function: Callable[[], Any], retries: int) -> Any:
        _check("step", key, function)
        if type(retries) is not int or retries < 0:
            raise AuthorError(f"step({key!r}, retries={retries!r}) is not valid.", "Give a whole number from 0 up.")
        calling = calling_from(self._loop)
        return calling.result(self._step(calling, self.begin("step", key, function), function, retries))

    async def _step(self, calling: Calling, call: Call, function: Callable[[], Any], retries: int) -> Any:
        codec, call.branch = ResultCodec(f"step({call.effect.key!r})", function), self.branch_of(calling, call)
        if call.position is not None:
            return codec.load(await self.outcome_of(calling, call))
        await self.check_allowed(calling, call.effect)
        for attempt in count():
            try:
                with self.inside(call):
                    result = await calling.call(function)
                break
            except Exception as error:
                if attempt >= retries or isinstance(error, TaskFailed | AuthorError):
                    await self.record(calling, call, "raised", dump_error(error))
                    raise
            await calling.on_loop(asyncio.sleep(min(_FIRST_RETRY_PAUSE * 2 ** min(attempt, 9), _LONGEST_RETRY_PAUSE)))
        await self.record(calling, call, "returned", value := codec.dump(result))
        return codec.load(value)

    # stream

    def stream(self, key: str, function: Callable[[], Any]) -> Any:
        _check("stream", key, function)
        calling = calling_from(self._loop)
        return calling.iterator(self._stream(calling, self.begin("stream", key, function), function))

    async def _stream(self, calling: Calling, call: Call, function: Callable[[], Any]) -> AsyncGenerator[Any, None]:
        codec = ResultCodec(f"stream({call.effect.key!r})", function, is_iterator=True)
        call.branch = self.branch_of(calling, call)
        if call.position is not None and not self._run.order.is_interleaved:  # Or else others may wait for its items.
            await self.in_recorded_order(calling, call.position)
        with self._lock:
            self._open_streams[call] = calling_from(self._loop).identity
        items, ids = None, self._run.artifact_ids(call.name)
        try:
            while call.read < call.stored_items:
                if call.unsent:
                    await self._emit_again(calling, call)
                call.read += 1
                yield codec.load(call.items[call.read - 1])
            if call.effect.stage in ("returned", "raised"):
                await self.outcome_of(calling, call)
                return
            await self.check_allowed(calling, call.effect)
            items = calling.items(function, f"stream({call.effect.key!r})")
            for number in count():
                call.is_catching_up = number < call.read
                try:
                    with self.inside(call, ids):
                        item = await items.next()
                except Exception as error:
                    await self.record(calling, call, "raised", dump_error(error))
                    raise
                if number < call.read and (item is END or codec.dump(item) != call.items[number]):
                    raise diverged(f"got other items from its stream {call.effect.key!r}, which it had read in part")
                if item is END:
                    break
                if number >= call.read:
                    call.items.append(codec.dump(item))
                    call.read += 1
                    yield codec.load(call.items[-1])
            await self.record(calling, call, "returned")
        except GeneratorExit:
            if call.stored_items < len(call.items):
                with suppress(asyncio.CancelledError):  # The task is over.
                    await self.record(calling, call, "paused")
            raise
        finally:
            with self._lock:
                del self._open_streams[call]
            if items:
                await items.close()

    def paused_streams(self) -> list[Effect]:
        """Return entries for what the open streams have given. A question makes those items final.

        What follows a stream's own question is left out, because the stream must ask again to get its reply.
        """
        with self._lock:
            return [
                call.entry("paused")
                for call in self._open_streams
                if call.stored_items < len(call.items) and not any(asks([each]) for _, each in call.settled_events())
            ]

    # once

    def once(self, key: str, function: Callable[[], Any]) -> Any:
        _check("once", key, function)
        calling = calling_from(self._loop)
        if self._playback:
            self._playback.note_call(Effect(key, "started"))
        return calling.result(self._once(calling, key, function))

    async def _once(self, calling: Calling, key: str, function: Callable[[], Any]) -> Any:
        codec = ResultCodec(f"once({key!r})", function)
        call = await calling.on_loop(self._claim(key))
        if not call.is_used:
            call.branch = self.branch_of(calling, call)
        if call.effect.stage == "returned":
            is_first_use, call.is_used = not call.is_used, True
            return codec.load(await self.outcome_of(calling, call) if is_first_use else call.effect.value)
        call.parent, call.is_used = _enclosing.get(), True
        try:
            await self.record(calling, call, "started")
            try:
                with self.inside(call):
                    result = await calling.call(function)
            except Exception as error:
                await self.record(calling, call, "raised", type(error).__name__)
                raise
            await self.record(calling, call, "returned", value := codec.dump(result))
        finally:
            calling.soon(self._end_flight, key)
        return codec.load(value)

    async def _claim(self, key: str) -> Call:
        """Return the call that has this key's result, or a new one once it is safe to make it."""
        if key not in self._onces and (earlier := await self._run.earlier_once(key)):
            self._onces.setdefault(key, Call(earlier, 0)).is_used = True
        if flight := self._onces_in_flight.get(key):
            await asyncio.wait([flight])
        if not (self._takes_onces or key in self._onces):
            await self._loop.create_future()  # The process that takes the task over will make this call.
        if (call := self._onces.get(key)) is None:
            if self._run.is_replaying:
                raise diverged(f"reached a step, {key!r}, that it had not taken")
            await self.check_allowed(Calling(self._loop), Effect(key, "started"))
            call = self._onces[key] = Call(Effect(key, "started"))
            self._onces_in_flight[key] = self._loop.create_future()
        elif call.effect.stage != "returned":
            outcome = f"raised {call.effect.value}" if call.effect.stage == "raised" else "did not finish"
            raise TaskFailed(f"The step {key!r} was started earlier and {outcome}, so it is not run again.")
        return call

    async def finish_onces(self, timeout: float) -> None:
        self._takes_onces = False
        if self._onces_in_flight:
            await asyncio.wait(self._onces_in_flight.values(), timeout=timeout)

    def _end_flight(self, key: str) -> None:
        settle(self._onces_in_flight.pop(key))


def _check(method: str, key: str, function: object) -> None:
    if not isinstance(key, str) or not callable(function):
        if asyncio.iscoroutine(function):  # Python would also warn that it was never awaited.
            function.close()
        raise AuthorError(f"{method}() takes a str and a function.", f'Write {method}("name", lambda: work(item)).')
    checked_text(key, "key")
