"""Agents that are put together at random, with branches that race, give the same output whenever they run again."""

import asyncio
import os
import random
import re
from functools import partial

import pytest

from agentctl import InputRequired, Progress, RunContext, Tool
from agentctl.replay.report import as_text

pytestmark = pytest.mark.usefixtures("no_wait_is_given_up")

SEEDS = range(int(os.environ.get("BRANCH_SEEDS", 8)))
PLAIN = ["text", "text", "card", "progress", "pause"]
IN_STEPS = [*PLAIN, "step", "step", "stream", "child", "ask"]


def plan(choose, name, kinds, kinds_in_calls):
    """Return a list of actions. Each is a kind, a name, and the lists that it holds."""
    actions = []
    for number in range(choose.randint(1, 4)):
        kind, own = choose.choice(kinds if len(name) < 7 else PLAIN), f"{name}{number}"
        letters = {"gather": "abc", "stream": "ab", "step": "a", "once": "a"}.get(kind, "")
        inner = kinds if kind == "gather" else kinds_in_calls
        actions.append((kind, own, [plan(choose, own + letter, inner, kinds_in_calls) for letter in letters]))
    return actions


class RandomAgents:
    """A parent and its children. Their pauses are new in each run."""

    def __init__(self, seed, kinds, kinds_in_calls):
        self._choose = random.Random(seed)
        self._plan = [("gather", "", [plan(self._choose, name, kinds, kinds_in_calls) for name in "xyz"])]
        self.messages = 2 + str(self._plan).count("ask")
        self.team = dict.fromkeys(re.findall(r"'child', '(\w+)'", str(self._plan)), self.child)

    async def parent(self, context: RunContext):
        await self._perform(context, self._plan)
        yield InputRequired("Is that right?")

    async def child(self, text: str):
        for value in [f"{text} ", "and ", {"part": text}, "more. "]:
            await self._pause()
            yield value

    async def _pause(self):
        for _ in range(self._choose.choice([0, 3, 50, 200])):
            await asyncio.sleep(0)

    async def _items(self, context, name, lists):
        for actions in lists:
            await self._perform(context, actions)
            yield f"{name}+ "

    async def _perform(self, context, actions):
        for kind, name, lists in actions:
            if kind == "text":
                await context.emit(f"{name} ")
            elif kind == "card":
                await context.emit(Tool(name, result="Done"))
            elif kind == "progress":
                await context.emit(Progress(str(self._choose.random())))
            elif kind == "pause":
                await self._pause()
            elif kind == "ask":
                await context.ask(f"{name}?")
            elif kind == "child":
                await context.delegate(name, name, forward=True)
            elif kind == "gather":
                await asyncio.gather(*(self._perform(context, each) for each in lists))
            elif kind == "stream":
                async for item in context.stream(name, partial(self._items, context, name, lists)):
                    await context.emit(item)
            else:
                await getattr(context, kind)(name, partial(self._perform, context, *lists))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_task_carries_on_after_a_restart_at_each_question(with_restarts, seed):
    # A call that is under way at a restart runs again. A `once` cannot, and a race inside a step may end otherwise.
    agents = RandomAgents(seed, [*IN_STEPS, "gather"], IN_STEPS)
    status, _ = with_restarts(agents.parent, agents.team)
    assert status.state == "completed", status.message.parts[0].text


@pytest.mark.parametrize("seed", SEEDS)
def test_a_saved_conversation_plays_the_same(record, replay, seed):
    kinds = [*IN_STEPS, "gather", "once"]
    agents = RandomAgents(seed, kinds, kinds)
    record(agents.parent, *["yes"] * agents.messages, team=agents.team)
    replayed = replay(agents.parent, team=agents.team)
    assert not replayed.differs, as_text(replayed)
