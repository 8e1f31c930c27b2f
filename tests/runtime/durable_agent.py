"""A resumable agent for the tests that stop its process. Each scenario goes on once the file `open` exists."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pydantic

from agentctl import AgentArtifact, ArtifactChunk, InputRequired, Progress, RunContext, Server, Tool

server = Server()
RUN = os.environ.get("RUN", "first")
IS_FIRST = RUN == "first"


def did(name, result=None):
    with Path("calls").open("a") as file:
        file.write(f"{name}\n")
    return f"{name}@{RUN}" if result is None else result


async def gate():
    while not Path("open").exists():
        await asyncio.sleep(0.005)


class Refused(Exception):
    def __init__(self, status, body):
        super().__init__(f"HTTP {status}")
        self.status, self.body = status, body


class Page(pydantic.BaseModel):
    url: str = pydantic.Field(alias="URL")


@dataclass
class Hit:
    page: Page
    scores: tuple[int, int]


async def plain(context):
    yield Progress("Searching")
    for number in range(3):
        yield await context.step("search", partial(did, f"plain {number}")) + " "
    yield Tool("search", result="3 results")
    yield ArtifactChunk(["a"], artifact_id="notes")
    yield Progress("Writing")
    await gate()
    yield ArtifactChunk(["b"], artifact_id="notes", last_chunk=True)
    yield f"done for {context.caller.id}"


async def differs(context):
    async def model():
        did("differs")
        for word in ("The sky ", "is ", "blue" if IS_FIRST else "black"):
            yield word
        await gate()

    yield await context.step("intro", lambda: did("differs intro", "Well: "))
    async for token in context.stream("draft", model):
        yield token
        if token == "blue":
            yield AgentArtifact(["about blue"], name="stale")
    yield "."


async def finished_stream(context):
    async def pages() -> AsyncIterator[Page]:
        yield Page(URL=did("finished_stream"))

    async for page in context.stream("pages", pages):
        yield page.url
    for_break = context.stream("endless", lambda: (did(f"broken {n}") for n in range(99)))
    async for item in for_break:
        yield f" {item}"
        break
    await for_break.aclose()
    await gate()


async def outcomes(context):
    def refuse():
        raise Refused(429, did("outcomes refuse"))

    def find() -> list[Hit]:
        return [Hit(Page(URL=did("outcomes find")), (1, 2))]

    try:
        await context.step("refuse", refuse)
    except Refused as error:
        yield f"{error} {error.status} {error.body}; "
    try:
        await context.step("read", lambda: did("outcomes read") and Path("missing").read_text())
    except FileNotFoundError as error:
        yield f"{error} {error.errno}; "
    yield repr(await context.step("find", find))
    await gate()


async def branches(context):
    """Two keys for every branch, and the branches finish in an order that a replay would not give by itself."""

    has_spoken = [asyncio.Event() for _ in range(3)]

    async def fetch(number):
        for later in has_spoken[number + 1 :]:
            await later.wait()
        return {"of": did(f"fetch {number}")}

    async def branch(number):
        page = await context.step("fetch", partial(fetch, number))
        parsed = await context.step("parse", lambda: did(f"parse {page['of']}"))
        await context.emit(f"{number} ")
        has_spoken[number].set()
        return parsed

    async def late(number):
        await asyncio.sleep(0.02 * (number if IS_FIRST else 2 - number))
        return await context.step("late", lambda: did(f"late {number}"))

    yield str(await asyncio.gather(*map(branch, range(3))))
    yield str(await asyncio.gather(*map(late, range(3))))
    await gate()


async def nested(context):
    async def outer(name):
        await context.emit(Tool(name, result=await context.step("inner", partial(did, f"inner {name}"))))
        if name == "b":
            await gate()
        return name

    for name in "ab":
        yield await context.step("outer", partial(outer, name))


async def in_stream(context):
    async def model():
        yield "x" if IS_FIRST else "y"
        await gate()

    async for call in context.stream("model", model):
        yield await context.step("tool", partial(did, f"in_stream {call}"))


async def inside_once(context):
    async def pay():
        did("inside_once")
        await gate()

    yield "Paying."
    await context.once("pay", pay)


async def asked(context):
    async for item in context.stream("read in part", lambda: iter([did("asked"), "never"])):
        yield item
        name = await context.ask("Name?")
        break
    yield f"Hello {name}, {context.is_reply}. "
    await gate()
    yield "Bye."


def sync(context):
    with ThreadPoolExecutor(3) as pool:
        yield str(list(pool.map(lambda n: context.step("work", partial(did, f"sync {n}")), range(3))))
    yield from context.stream("words", lambda: [did("sync stream")])
    context.emit(" then")
    yield context.once("pay", partial(did, "sync pay", " paid"))
    while not Path("open").exists():
        time.sleep(0.005)


async def poison(context):
    did("poison")
    os._exit(1)
    yield


async def waits(context):
    yield f"Hello {(yield InputRequired('Name?'))} from {RUN}."


@server.agent(resumable=True)
def agent(text: str, context: RunContext):
    return globals()[text](context)
