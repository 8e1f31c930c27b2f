"""Clients act at random while processes are killed, stopped and frozen. For a long run, set CHAOS_KILLS and use -s."""

import os
import random
import re
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import httpx
import pytest

from agentctl.client.peer import user_message
from agentctl.errors import AgentctlError
from agentctl.protocol import calls
from agentctl.protocol.model import Part
from agentctl.transcript.reply import Reply
from tests.support.client import connected
from tests.support.postgres import free_port
from tests.support.processes import eventually
from tests.support.wire import Client, RpcFailure

KILLS, SEED = int(os.environ.get("CHAOS_KILLS", 3)), int(os.environ.get("CHAOS_SEED", 1))
AGENT = """
    import asyncio, os, random
    from agentctl import InputRequired, RunContext, Server
    server = Server()

    def note(*words):
        os.write(NOTES, (" ".join(words) + "\\n").encode())
    NOTES = os.open("notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    async def work():
        await asyncio.sleep(random.random() / 10)
        return os.urandom(3).hex()

    async def model():
        attempt = os.urandom(3).hex()
        for number in range(12):
            await asyncio.sleep(0.015)
            yield f"{attempt}-{number} "

    @server.agent(resumable=True)
    async def agent(text: str, context: RunContext):
        async def step(name):
            result = await context.step(name, work)
            note("step", context.task_id, name, result)
            return result

        async def pay():
            note("effect", context.task_id, "pay", "done")
            await asyncio.sleep(0.005)

        for turn in range(2):
            yield " ".join(await asyncio.gather(step(f"a{turn}"), step(f"b{turn}"))) + " "
            async for token in context.stream("draft", model):
                yield token
            if turn == 0:
                yield InputRequired("Pay?")
                await context.once("pay", pay)
"""
WHOLE_ATTEMPT = re.compile(r"(\w+) (\w+) (\w+)-0 " + "".join(rf"\3-{number} " for number in range(1, 12)))


class Users:
    def __init__(self, urls):
        self.urls, self.tasks, self.enough = urls, [], threading.Event()
        self.followed = {}  # This has the text that a stream showed, however often it broke.

    def act(self, seed):
        chance = random.Random(seed)
        clients = [Client(url, chance.choice(["0.3", "1.0"])) for url in self.urls]
        while not self.enough.wait(0.03):
            client, action = chance.choice(clients), chance.random()
            task_id = chance.choice(self.tasks[-25:] or [None])
            with suppress(httpx.TransportError, RpcFailure, ValueError):  # An answer may be cut off anywhere.
                if action < 0.25 or not task_id:
                    self.tasks.append(client.start()["id"])
                elif action < 0.85:
                    client.start("yes", taskId=task_id)
                elif action < 0.88:
                    client.cancel(task_id)
                else:
                    with client.open("subscribe", {"id": task_id}, strict=False) as results:
                        if (first := next(results, None)) and first.state == "working":
                            list(islice(results, 5))

    def follow(self, seed):
        chance = random.Random(seed)
        while not self.enough.wait(0.03):
            reply = Reply()
            with suppress(AgentctlError), connected(chance.choice(self.urls)) as agent:
                for answer in agent.send(calls.Send(user_message([Part("text", "hi")]), stream=True)):
                    reply.add(answer.result)
                if reply.state == "input-required":
                    self.followed[reply.task_id] = reply.text


@pytest.mark.timeout(400 + 10 * KILLS)
def test_every_task_ends_well_and_nothing_happens_twice(serve, store_location):
    def start(port):
        settings = {"AGENTCTL_LEASE": "1", "AGENTCTL_DRAIN_TIMEOUT": "0.1", "AGENTCTL_LOG_LEVEL": "info"}
        return serve(AGENT, "--store", store_location, "--port", port, env=settings)

    ports, chance, faults = [free_port() for _ in range(3)], random.Random(SEED), Counter()
    servers = list(map(start, ports))
    users = Users([server.url for server in servers])
    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(users.act if n < 3 else users.follow, SEED + n) for n in range(5)]
        try:
            while faults["kill"] < KILLS or len(faults) < 3:
                time.sleep(0.2 + chance.random() / 2)
                index, fault = chance.randrange(3), chance.choice(["kill"] * 3 + ["terminate", "freeze"])
                faults[fault] += 1
                process = servers[index].process
                if fault == "freeze":
                    process.send_signal(signal.SIGSTOP)
                    time.sleep(1.5)
                    process.send_signal(signal.SIGCONT)
                else:
                    getattr(process, fault)()
                    process.wait()
                    servers[index] = start(ports[index])
                    servers[index].wait_for_log("Serving")
        finally:
            users.enough.set()
        for job in jobs:
            job.result()

    client = servers[0].client()

    def ended(task_id):
        if (task := client.get(task_id)).state == "input-required":
            with suppress(RpcFailure):
                client.start("yes", taskId=task_id)
        return task if task.state in ("completed", "canceled", "failed") else None

    task_ids = [*users.tasks, *users.followed]
    for task_id in task_ids:
        ended(task_id)
    tasks = {task_id: eventually(lambda: ended(task_id)) for task_id in task_ids}  # noqa: B023
    notes = defaultdict(list)
    for line in (servers[0].folder / "notes").read_text().splitlines():
        *key, result = line.split()
        notes[tuple(key)].append(result)
    assert [key for key, seen in notes.items() if len(seen if key[0] == "effect" else set(seen)) > 1] == []

    outcomes = Counter()
    for task_id, task in tasks.items():
        said = [text for role, text in task.history if role == "agent"]
        if task_id in users.followed:
            assert said[0] == users.followed[task_id]
        if task.state == "completed":
            assert (len(said), said[1], said[2]) == (3, "Pay?", task.text)
            assert ("effect", task_id, "pay") in notes
            for turn, text in enumerate(said[::2]):
                steps = tuple(notes["step", task_id, f"{name}{turn}"][0] for name in "ab")
                assert WHOLE_ATTEMPT.fullmatch(text).groups()[:2] == steps
        reason = re.search("started earlier and did not finish|each of 3 attempts", task.text)
        assert task.state != "failed" or reason, task.text
        outcomes[f"failed: {reason[0]}" if reason else task.state] += 1
    repeated = sum(len(seen) > 1 for key, seen in notes.items() if key[::2] == ("step", "a0"))
    print(dict(faults), dict(outcomes), f"{repeated} ran again, {len(users.followed)} followed")
    assert outcomes["completed"] and repeated
