"""What a task's log has of its calls, and which of those a call in this run stands for."""

import re
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from agentctl.protocol.log import Effect, EffectKind, Entry
from agentctl.protocol.model import Event
from agentctl.runtime.order import MAIN
from agentctl.runtime.replay import diverged
from agentctl.store.records import encode

_PLAIN_TYPES = frozenset({str, bytes, int, float, bool})
_ITEMS_DIGEST = re.compile(r"(?<![^/])(after \d+)_[0-9a-f]+/")


class Call:
    """One call, with what the log has of it. `effect` is its latest entry, or else the pattern for its first."""

    def __init__(self, effect: Effect, position: int | None = None) -> None:
        self.effect = effect
        self.position = position  # This is where the log has its outcome, or None if it has none.
        self.items: list[Any] = []
        self.stored_items = self.read = 0
        self.is_used = False  # This run has had the result of this `once`.
        self.emitted = effect.emitted
        self.unsent = deque(self.emitted)  # The record has these, and this run has yet to send them.
        self.is_catching_up = False
        self.parent: Call | None = None
        self.branch = MAIN
        self._digested = self._digest = 0

    @property
    def name(self) -> str:
        effect = self.effect
        return f"{effect.scope}{effect.kind} {effect.key!r} {effect.number}/"

    def progress(self) -> str:
        """Return how many of a stream's items have been read, with their digest, as a piece of a scope."""
        self._digest = zlib.crc32(b"".join(map(encode, self.items[self._digested : self.read])), self._digest)
        self._digested = self.read
        return f"after {self.read}_{self._digest:x}/"

    def entry(self, stage: Any, value: Any = None) -> Effect:
        effect, items, self.stored_items = self.effect, self.items[self.stored_items :], len(self.items)
        emitted = self.settled_events() if stage == "paused" else self.emitted
        known = effect.kind, effect.scope, effect.number, effect.inputs
        self.effect = Effect(effect.key, stage, value, *known, items or None).with_emitted(emitted)
        return self.effect

    def settled_events(self) -> list[tuple[int, Event]]:
        """Return what a stream emitted before its latest item."""
        return [each for each in self.emitted if each[0] < len(self.items)]


class StepRecord:
    """A saved conversation `is_rewritten`: its streams have other ids and no secrets, so their digests cannot count."""

    def __init__(self, entries: Iterable[Entry], is_rewritten: bool) -> None:
        self.onces: dict[str, Call] = {}
        self._is_rewritten = is_rewritten
        self._series: defaultdict[tuple[str, str, str], _Series] = defaultdict(_Series)
        for position, entry in enumerate(entries):
            if type(entry) is Effect:
                self._recall(entry, position)

    def _series_of(self, kind: EffectKind, scope: str, key: str) -> "_Series":
        return self._series[kind, _ITEMS_DIGEST.sub(r"\1/", scope) if self._is_rewritten else scope, key]

    def _recall(self, effect: Effect, position: int) -> None:
        call = Call(effect, None if effect.stage == "started" else position)
        if effect.kind == "once":
            self.onces[effect.key] = call
            return
        series = self._series_of(effect.kind, effect.scope, effect.key)
        if (earlier := series.recorded.get(effect.number)) and earlier.effect.scope == effect.scope:
            call.items = earlier.items
        else:
            series.by_inputs[effect.inputs].append(effect.number)
        call.items += effect.items or ()
        call.stored_items = len(call.items)
        series.recorded[effect.number] = call

    def next_call(self, kind: EffectKind, scope: str, key: str, inputs: str | None) -> tuple[Call, bool]:
        """Return the next call with this key, and whether it is new."""
        series = self._series_of(kind, scope, key)
        number = series.next_number(key, inputs)
        if call := series.recorded.pop(number, None):
            return call, False
        return Call(Effect(key, "started", None, kind, scope, number, inputs)), True


class _Series:
    """The calls that share a key. They are told apart by their order, and in child tasks first by their inputs."""

    def __init__(self) -> None:
        self.recorded: dict[int, Call] = {}
        self.by_inputs: defaultdict[str | None, deque[int]] = defaultdict(deque)
        self._taken: set[int] = set()
        self._given_away: set[str] = set()  # Calls with these inputs have gone to calls with others.
        self._lowest = self._next_new = 0
        self._inputs_repeat = False

    def next_number(self, key: str, inputs: str | None) -> int:
        same = self.by_inputs.get(inputs) if inputs else None
        while same and same[0] in self._taken:
            same.popleft()
        if same:
            self._inputs_repeat, number = True, same.popleft()
        elif inputs in self._given_away:
            raise diverged(f"reached its concurrent steps {key!r} in another order")
        elif inputs and self._inputs_repeat:  # What is recorded belongs to other branches.
            while self._next_new in self._taken or self._next_new in self.recorded:
                self._next_new += 1
            number = self._next_new
        else:  # The inputs may hold what is new in each run, such as the time.
            while self._lowest in self._taken:
                self._lowest += 1
            number = self._lowest
            if (call := self.recorded.get(number)) and call.effect.inputs and call.position is not None:
                self._given_away.add(call.effect.inputs)
        self._taken.add(number)
        return number


def inputs_of(function: Any) -> str | None:
    """Return a digest of the strings and numbers that a function carries with it."""
    values = [*function.args, *function.keywords.values()] if isinstance(function, partial) else []
    values += getattr(function, "__defaults__", None) or ()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    plain = [value for value in values if type(value) in _PLAIN_TYPES]
    return f"{zlib.crc32(ascii(plain).encode()):x}" if plain else None
