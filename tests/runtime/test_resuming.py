"""What a resumed task may say, and the calls that `once` takes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentctl import RunContext
from tests.support.processes import eventually
from tests.support.wire import text_in

AGENT = """
    import os, uuid
    from agentctl import AgentArtifact, AgentMessage, ArtifactChunk, InputRequired, Metadata, Server, Tool
    from agentctl.types import TaskState, TaskStatus
    server = Server()
    IS_FIRST = os.environ["RUN"] == "first"
    AMOUNT = 10 if IS_FIRST else 500
    OUTPUT = {
        "text": lambda: [f"Refund {AMOUNT} EUR. "],
        "data": lambda: [{"amount": AMOUNT}],
        "card": lambda: [Tool("refund", result=AMOUNT)],
        "file": lambda: [AgentArtifact([bytes(AMOUNT)], name="terms.pdf")],
        "more": lambda: ["Refund. ", *[AgentArtifact(["small print"])] * (not IS_FIRST)],
        "less": lambda: ["Refund. ", *[AgentArtifact(["small print"])] * IS_FIRST],
        "tokens": lambda: ["Re", "fund."] if IS_FIRST else ["Refund", "."],
        "chunks": lambda: [ArtifactChunk([p], artifact_id="a") for p in ([b"a", b"bc"] if IS_FIRST else [b"ab", b"c"])],
        "ids": lambda: [Tool("refund", artifact_id=str(uuid.uuid4())), Metadata({"took": AMOUNT})],
        "progress": lambda: [TaskStatus(state=TaskState.working, message=AgentMessage(f"{AMOUNT} ms")), "Refund."],
    }
    @server.agent(resumable=True)
    def agent(text: str):
        yield from OUTPUT[text]()
        yield InputRequired("Send it?")
        yield f"Sent {AMOUNT} EUR."
"""


def test_a_replay_goes_on_only_if_the_user_would_have_seen_the_same(serve):
    different, same = ["text", "data", "card", "file", "more", "less"], ["tokens", "chunks", "ids", "progress"]
    first = serve(AGENT, env={"RUN": "first"})
    tasks = {name: first.client().send(name)["id"] for name in different + same}
    first.kill()
    client = serve(AGENT, env={"RUN": "second"}).client()
    ended = {name: client.send("yes", taskId=task_id) for name, task_id in tasks.items()}
    states = {name: task.state for name, task in ended.items()}
    assert states == dict.fromkeys(different, "failed") | dict.fromkeys(same, "completed")
    assert "gave 'Refund 500 EUR. ' where the user had seen 'Refund 10 EUR. '" in ended["text"].text
    assert not any("Sent" in str(ended[name].history) for name in different)


async def where(value):
    return [value, threading.get_ident()]


def both():
    return asyncio.gather(where(1), where(2))


async def in_list():
    return [await where(1), await where(2)]


CALLS = {
    "gather": lambda: asyncio.gather(where(1), where(2)),
    "gather in a helper": lambda: both(),
    "create_task": lambda: asyncio.create_task(in_list()),
    "coroutine": lambda: in_list(),
    "async function": in_list,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_async_work_in_once_runs_on_the_agents_loop(converse, call):
    async def agent(context: RunContext):
        yield str(await context.once("both", call) == [[number, threading.get_ident()] for number in (1, 2)])

    assert text_in(converse(agent)[0]) == "True"


@pytest.mark.parametrize("name", ["gather", "coroutine", "async function"])
def test_a_sync_agent_can_give_once_async_work(converse, name):
    def agent(context: RunContext):
        yield str([value for value, _ in context.once("both", CALLS[name])])

    assert text_in(converse(agent)[0]) == "[1, 2]"


def test_a_blocking_function_in_once_stays_off_the_loop(converse):
    async def agent(context: RunContext):
        _, thread = await context.once("own loop", lambda: asyncio.run(where(1)))
        yield str(thread != threading.get_ident())

    assert text_in(converse(agent)[0]) == "True"


def test_slow_sync_calls_hold_up_no_other_callers_auth_hook(serve):
    server = serve("""
        import asyncio, time
        from pathlib import Path
        from agentctl import RunContext, Server
        server = Server(auth=lambda request: "ada")
        def block(name):
            Path(name).touch()
            while not Path("open").exists():
                time.sleep(0.01)
        @server.agent()
        async def agent(text: str, context: RunContext):
            if text.startswith("once"):
                await context.once("slow", lambda: block(text))
            elif text.startswith("thread"):
                await asyncio.to_thread(block, text)
            yield "done"
    """)
    with ThreadPoolExecutor(80) as pool:
        sends = [pool.submit(server.client().send, f"{kind}-{n}") for kind in ("once", "thread") for n in range(40)]
        try:
            eventually(lambda: len(list(server.folder.glob("once-*"))) == 40)
            assert server.client().send().text == "done"
        finally:
            server.touch("open")
        assert {send.result().text for send in sends} == {"done"}
