"""Output from several branches, or from inside a stream, comes in the same order after a restart and in a replay."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentctl import AgentArtifact, InputRequired, Progress, RunContext, Tool
from agentctl.replay.report import as_text
from agentctl.runtime import order


class Script:
    """Lets each numbered beat happen only after the one before. Only recorded code waits, so a replay gets no help."""

    def __init__(self, context):
        self.context, self.beats = context, [asyncio.Event() for _ in range(12)]
        self.beats[0].set()

    async def beat(self, number, value=None):
        await self.beats[number].wait()
        if value is not None:
            await self.context.emit(value)
        self.beats[number + 1].set()

    def step(self, *beats):
        """Return a step that has these beats. Each is a number, or a number and what to emit."""

        async def work():
            for beat in beats:
                await self.beat(*beat if isinstance(beat, tuple) else (beat,))
            return str(beats[-1])

        return self.context.step(f"from {beats[0]}"[:7], work)

    def stream(self, *numbers):
        async def tokens():
            for number in numbers:
                await self.beats[number].wait()
                yield f"{number} "
                self.beats[number + 1].set()

        return self.context.stream(f"from {numbers[0]}", tokens)


async def steps_take_turns(script):
    await asyncio.gather(script.step((1, "1 "), (3, "3 ")), script.step((0, "0 "), (2, "2 ")))
    yield "4"


async def cards_appear_in_one_order_and_finish_in_another(script):
    first, second = Tool("first", result="Running"), Tool("second", result="Running")
    await asyncio.gather(script.step((0, first), (3, "1")), script.step((1, second), (2, "0 ")))
    yield ""


async def a_step_runs_behind_the_function(script):
    behind = asyncio.create_task(script.step((0, "0 "), (3, "2 ")))
    await script.step(1)
    yield "1 "
    await script.step(2)
    await behind
    yield "3"


async def a_branch_speaks_after_its_step(script):
    async def branch():
        await script.step(0)
        await script.context.emit("0 ")
        script.beats[5].set()

    behind = asyncio.create_task(branch())
    await script.step(5)
    yield "1"
    await behind


async def branches_take_no_steps(script):
    async def branch(name):
        await script.context.emit(Tool(name, result="Done"))
        await script.context.emit(f"{name} ")

    await asyncio.gather(branch("0"), branch("1"))
    yield "2"


async def branches_read_streams(script):
    async def branch(*numbers):
        async for token in script.stream(*numbers):
            await script.context.emit(token)

    await asyncio.gather(branch(1, 2, 4), branch(0, 3))
    yield "5"


async def a_step_interrupts_a_stream(script):
    behind = asyncio.create_task(script.step((1, "1 "), (3, "3 ")))
    async for token in script.stream(0, 2, 4):
        yield token
    await behind


async def results_keep_their_order_too(script):
    ended = []

    async def branch(*beats):
        ended.append(await script.step(*beats))

    await asyncio.gather(branch((0, "0 "), 3), branch((1, Tool("slow", result="Done")), 2))
    yield " ".join(ended)


def talkative_stream(context):
    async def model():
        for number in (0, 2):
            await context.emit(Progress("Thinking"))
            await context.emit(f"{number} ")
            yield f"{number + 1} "
        await context.emit("4")

    return context.stream("model", model)


async def a_stream_emits_between_its_items(script):
    async for token in talkative_stream(script.context):
        yield token


async def its_reader_stops_early(script):
    yield await anext(tokens := talkative_stream(script.context))
    await tokens.aclose()


async def a_question_comes_in_mid_stream(script):
    async for token in talkative_stream(script.context):
        yield token
        yield InputRequired("Go on?")


async def a_stream_asks_twice(script):
    async def model():
        for number in (0, 2):
            await script.context.emit(f"{number} ")
            yield f"{number + 1} "
            await script.context.ask("May I?")

    async for token in script.context.stream("model", model):
        yield token


async def steps_ask_in_one_order_and_end_in_another(script):
    await asyncio.gather(
        script.step((0, InputRequired("First?")), (3, "1")), script.step((1, InputRequired("Second?")), (2, "0 "))
    )
    yield ""


async def a_step_asks_after_its_inner_step_has_emitted(script):
    async def outer():
        await script.step((0, "0 "))
        await script.context.ask("Go on?")

    await script.context.step("outer", outer)
    yield "1"


async def a_step_ends_only_after_the_question(script):
    async with asyncio.TaskGroup() as group:
        group.create_task(script.step((1, "1 ")))
        await script.context.ask("Go on?")
        await script.context.emit("0 ")
        await script.step(0)
    yield ""


async def a_slow_step_asks_while_output_waits(script):
    async def slow():
        for _ in range(100):
            await asyncio.sleep(0)
        asked = asyncio.create_task(script.context.ask("Go on?"))
        await script.beat(0)
        await asked

    async def branch():
        await script.step(1)
        await script.context.emit("0")

    await asyncio.gather(script.context.step("slow", slow), branch())
    yield ""


async def a_child_speaks_between_two_steps(script):
    async def branch():
        await script.step(1)
        await script.context.delegate("child", "go", forward=True)
        await script.step(2)

    await asyncio.gather(script.step((3, "4")), branch(), script.step((0, "0 ")))
    yield ""


def child():
    yield from ["1 ", "2 ", "3 "]


SEEN = {
    steps_take_turns: "0 1 2 3 4",
    cards_appear_in_one_order_and_finish_in_another: "[][]0 1",
    a_step_runs_behind_the_function: "0 1 2 3",
    a_branch_speaks_after_its_step: "0 1",
    branches_take_no_steps: "[][]0 1 2",
    branches_read_streams: "0 1 2 3 4 5",
    a_step_interrupts_a_stream: "0 1 2 3 4",
    results_keep_their_order_too: "0 []2 3",
    a_stream_emits_between_its_items: "0 1 2 3 4",
    its_reader_stops_early: "0 1",
    a_question_comes_in_mid_stream: "0 1 2 3 4",
    a_stream_asks_twice: "0 1 2 3",
    steps_ask_in_one_order_and_end_in_another: "0 1",
    a_step_asks_after_its_inner_step_has_emitted: "0 1",
    a_step_ends_only_after_the_question: "0 1",
    a_slow_step_asks_while_output_waits: "0",
    a_child_speaks_between_two_steps: "0 1 2 3 4",
}
QUESTIONS = {
    a_question_comes_in_mid_stream: 2,
    a_stream_asks_twice: 2,
    steps_ask_in_one_order_and_end_in_another: 2,
    a_step_asks_after_its_inner_step_has_emitted: 1,
    a_step_ends_only_after_the_question: 1,
    a_slow_step_asks_while_output_waits: 1,
}


def in_threads(context: RunContext):
    beats = [threading.Event() for _ in range(5)]

    def work(*numbers):
        for number in numbers:
            beats[number].wait()
            context.emit(f"{number} ")
            beats[number + 1].set()

    beats[0].set()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda first: context.step(str(first), lambda: work(first, first + 2)), (1, 0)))
    yield Tool("card", result="Done")
    yield "4 "
    context.step("last", lambda: context.emit("5"))
    yield InputRequired("Is that right?")


def agent_of(scene):
    async def agent(context: RunContext):
        async for value in scene(Script(context)):
            if isinstance(value, InputRequired):
                await context.emit(value)
            else:
                yield value
        yield InputRequired("Is that right?")

    return agent


CASES = [
    *(pytest.param(agent_of(each), seen, QUESTIONS.get(each, 0), id=each.__name__) for each, seen in SEEN.items()),
    pytest.param(in_threads, "0 1 2 3 []4 5", 0, id="in_threads"),
]


@pytest.mark.usefixtures("no_wait_is_given_up")
@pytest.mark.parametrize(("function", "seen", "questions"), CASES)
def test_a_task_carries_on_after_a_restart(with_restarts, function, seen, questions):
    status, text = with_restarts(function, {"child": child})
    assert (status.state, status.message, text) == ("completed", None, seen)


@pytest.mark.usefixtures("no_wait_is_given_up")
@pytest.mark.parametrize(("function", "seen", "questions"), CASES)
def test_a_saved_conversation_plays_the_same(record, replay, function, seen, questions):
    for messages in [questions + 2] if questions else [1, 2]:
        record(function, *["yes"] * messages, team={"child": child})
        assert as_text(replay(function, team={"child": child})).endswith(" the same.")


def version(intro, word="Got"):
    async def agent(context: RunContext):
        async def branch(name, first, last):
            await script.step(first)
            await context.emit(f"{word} {name}. ")
            script.beats[last].set()

        script = Script(context)
        for token in intro():
            yield token
        await asyncio.gather(branch("b", 3, 5), branch("a", 0, 3))
        yield InputRequired("Is that right?")

    return agent


@pytest.mark.usefixtures("no_wait_is_given_up")
def test_a_changed_word_is_the_only_difference(record, replay):
    record(version(lambda: ["Hello. "]), "go")
    [result] = replay(version(lambda: ["Hello. "], word="Fetched")).results
    changed = [(kind, word.strip()) for change in result.changes for kind, word in change.words if kind != "same"]
    assert changed == [("removed", "Got"), ("added", "Fetched")] * 2


@pytest.mark.parametrize("tokens", [["Hello. "], ["H", "ell", "o. "]])
def test_a_branch_stops_waiting_for_tokens_that_changed_code_does_not_send(with_restarts, monkeypatch, tokens):
    monkeypatch.setattr(order, "PATIENCE", 0.2)
    runs = iter([["Hel", "lo. "], tokens])
    status, text = with_restarts(version(lambda: next(runs)))
    assert (status.state, text) == ("completed", "Hello. Got a. Got b.")


@pytest.mark.usefixtures("no_wait_is_given_up")
def test_cards_keep_their_ids_whichever_branch_is_quicker(with_restarts):
    runs = []

    async def agent(context: RunContext):
        async def branch(name, pause):
            await context.emit(first := Tool(name, result="Running"))
            for _ in range(pause):
                await asyncio.sleep(0)
            await context.emit(second := Tool(f"{name} again", result="Running"))
            return first.artifact_id, second.artifact_id

        runs.append(await asyncio.gather(branch("a", 50 * len(runs)), branch("b", 50 * (1 - len(runs)))))
        yield InputRequired("Is that right?")

    assert with_restarts(agent)[0].state == "completed"
    assert runs[0] == runs[1]


@pytest.mark.usefixtures("no_wait_is_given_up")
def test_a_branch_is_known_again_whatever_its_progress_metadata_and_ids(with_restarts, record, replay):
    async def agent(context: RunContext):
        async def branch(name):
            await context.emit(Progress(f"Started at {time.time_ns()}"))
            await context.emit(AgentArtifact([f"{name} of {context.task_id}"], metadata={"at": str(time.time_ns())}))
            await context.emit(f"{name} ")

        await asyncio.gather(branch("a"), branch("b"))
        yield InputRequired("Is that right?")

    assert with_restarts(agent)[0].state == "completed"
    record(agent, "go", "yes")
    assert as_text(replay(agent)) == "Both turns are the same."


def test_an_agent_with_one_branch_records_no_switch(record):
    async def agent(context: RunContext):
        yield await context.step("one", lambda: context.emit("Hello. "))
        async for token in talkative_stream(context):
            yield token
        await context.delegate("child", "go", forward=True)

    assert "switches" not in record(agent, "go", team={"child": child})
    assert "switches" in record(agent_of(steps_take_turns), "go")


async def a_stream_emits_around_a_secret(context, secret):
    async def model():
        for token in ["a ", secret[:4], secret[4:6], f"{secret[6:]} "]:
            yield token
        await context.emit("b ")
        yield "c "
        await context.emit("d ")
        yield "e"

    async for token in context.stream("model", model):
        await context.emit(token)


async def a_step_follows_each_item(context, secret):
    async for token in context.stream("model", lambda: ["a ", secret[:4], secret[4:], " b"]):
        await context.emit(token)
        await context.step("log", lambda: None)


async def streams_take_turns_around_a_secret(context, secret):
    async def branch(name, tokens):
        async def model():
            for number, token in tokens.items():
                await script.beats[number].wait()
                yield token
                script.beats[number + 1].set()

        async for token in context.stream(name, model):
            await context.emit(token)

    script = Script(context)
    await asyncio.gather(branch("one", {0: "a ", 2: secret, 3: " c ", 5: "e"}), branch("two", {1: "b ", 4: "d "}))


@pytest.mark.usefixtures("no_wait_is_given_up")
@pytest.mark.parametrize(
    "scene", [a_stream_emits_around_a_secret, a_step_follows_each_item, streams_take_turns_around_a_secret]
)
@pytest.mark.parametrize("secret", ["hunter22", None])
def test_a_stream_with_a_secret_or_an_id_plays_the_same(record, replay, scene, secret):
    async def agent(context: RunContext):
        await scene(context, secret or context.task_id)

    saved = record(agent, "go", variables={"API_KEY": "hunter22"})
    assert ("[redacted]" if secret else "{task-id-1}") in saved
    assert "hunt" not in saved
    assert as_text(replay(agent)).endswith(" the same.")
