"""agentctl by itself, on other inputs and through its other interfaces."""

import base64
import os
import re
import shutil
import subprocess
import time
import uuid
from contextlib import closing
from statistics import median

import load
from servers import AGENTCTL, VARIABLES, postgres_server, running, scratch_folder

_VARIED = "agentctl serve varied.py"
_KINDS = ("str", "str, not ASCII", "dict", "pydantic model", "Metadata", "AgentMessage", "SDK Message")
_KINDS += ("SDK protobuf Part", "ArtifactChunk", "AgentArtifact", "Tool")
_ONE_OPTION = 'import typer\napp = typer.Typer()\n@app.command()\ndef main(name: str = "x"):\n    print(name)\napp()\n'


def _milliseconds(server, operation, params, expected, runs=21, token=""):
    times = []
    for _ in range(runs):
        if "message" in params:  # The same id again would be a retry.
            params["message"]["messageId"] = str(uuid.uuid4())
        response, seconds = load.exchange(server, load.request(server, operation, params, token=token))
        if expected not in response:
            raise RuntimeError(f"Expected {expected} in: {response[-400:]}")
        times.append(seconds)
    return median(times) * 1000


def yields():
    """Frames a second by yield type, 3,000 yields a stream"""
    yield ["Yield", "Async generator", "Sync generator"]
    with running(AGENTCTL, _VARIED) as on_loop:
        (on_loop.folder / ".env").write_text("SYNC=1")
        with running(AGENTCTL, _VARIED, on_loop.folder) as on_thread:
            for kind in _KINDS:
                rates = [
                    median(load.frames_per_second(server, 3000, text=f"{kind} 3000") for _ in range(3))
                    for server in (on_loop, on_thread)
                ]
                yield [kind, *(f"{rate:,.0f}" for rate in rates)]


def modes():
    """Other ways to serve"""
    yield ["Server", "Frames/s, 3,000 tokens", "Streamed tasks/s", "Blocking sends/s", "Start, ms"]
    with closing(postgres_server()) as postgres, scratch_folder() as team:
        others = "".join(f'agent{number} = "agent{number}.py"\n' for number in range(9))
        (team / "pyproject.toml").write_text(f"[tool.agentctl.agents]\n{others}")
        for number in range(9):
            shutil.copy(team / "on_agentctl.py", team / f"agent{number}.py")
        for label, (command, folder, version) in {
            "serve": (AGENTCTL.command, None, "1.0"),
            "serve, over HTTP+JSON": (AGENTCTL.command, None, load.REST),
            "serve, a project of ten agents": (AGENTCTL.command, team, "1.0"),
            "serve --workers 2": (f"{AGENTCTL.command} --workers 2", None, "1.0"),
            "serve --store memory": (f"{AGENTCTL.command} --store memory", None, "1.0"),
            "serve --store postgresql://...": (f"{AGENTCTL.command} --store {postgres.new_database()}", None, "1.0"),
            "dev, with its log on": (AGENTCTL.reload_command, None, "1.0"),
            "dev, a project of ten agents": (AGENTCTL.reload_command, team, "1.0"),
        }.items():
            with running(AGENTCTL, command, folder) as server:
                time.sleep(1)  # Every worker has started by then.
                rates = [median(load.frames_per_second(server, 3000, version) for _ in range(5))]
                rates += [load.run_tasks(server, 3, version, operation)[1] for operation in ("stream", "send")]
            yield [label, *(f"{rate:,.0f}" for rate in (*rates, server.start_seconds * 1000))]


def large():
    """Large inputs"""
    yield ["Request", "ms"]
    with running(AGENTCTL, _VARIED) as server:
        times = []
        for _ in range(5):  # The store keeps a file once, so each is new.
            encoded = base64.b64encode(os.urandom(20_000_000)).decode()
            params = load.message("str 0", parts=[{"kind": "file", "file": {"bytes": encoded}}])
            params["configuration"] = {"historyLength": 0}
            times.append(_milliseconds(server, "stream", params, encoded.encode(), runs=1))
        yield ["A 20 MB file, in and out again", f"{median(times):,.0f}"]
        params = load.message("history 200", contextId="long")
        for turn in range(1, 1001):
            took = _milliseconds(server, "send", params, b"%d messages" % (2 * turn - 2), runs=1)
            if turn in (10, 100, 1000):
                yield [f"Turn {turn:,} of a conversation that reads its history, 200 tokens a turn", f"{took:.1f}"]


def scale():
    """As the store fills"""
    yield ["Stored tasks", "Memory, MiB", "Get, ms", "List of 50, ms", "New turn, ms"]
    with scratch_folder() as folder:
        (folder / ".env").write_text("AGENTCTL_TOKENS=bench:token")
        with running(AGENTCTL, folder=folder) as server:
            params = load.message("5", contextId="kept")
            first, _ = load.exchange(server, load.request(server, "send", params, token="token"))
            task = {"id": re.search(rb'"taskId":"(.*?)"', first)[1].decode()}
            _milliseconds(server, "send", load.message("5"), b"completed", runs=99, token="token")
            stored = 100
            for goal in (100, 10_000, 100_000):
                while stored < goal:
                    stored += load.run_tasks(server, 2, token="token")[0]
                calls = ("get", task), ("list", {}), ("send", params)
                times = [_milliseconds(server, *call, b"completed", token="token") for call in calls]
                yield [f"{stored:,}", f"{server.memory / 2**20:.0f}", *(f"{took:.1f}" for took in times)]


def commands():
    """Commands, from start to exit"""
    with scratch_folder() as folder:

        def run(command, cwd=folder):
            program, *arguments = command.split()
            started = time.perf_counter()
            with (folder / "output").open("wb") as output:
                options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                subprocess.run([AGENTCTL.programs / program, *arguments], cwd=cwd, env=VARIABLES, check=True, **options)
            return time.perf_counter() - started

        def row(command, runs=11, label="", cwd=folder):
            seconds = median(run(command.format(number), cwd) for number in range(runs))
            return [label or f"`{command}`", f"{seconds * 1000:,.0f}"]

        (folder / "one_option.py").write_text(_ONE_OPTION)
        yield ["Command", "ms"]
        yield row("python one_option.py", label="A one-option Typer app")
        yield row("agentctl emit tool calculator")
        yield row("python one_option.py --help", label="Its `--help`")
        yield row("agentctl --help")
        yield row("agentctl new project{}", label="`agentctl new`")
        project = folder / "project0"
        yield row("agentctl inspect --pretty", label="`agentctl inspect --pretty` in that project", cwd=project)
        with running(AGENTCTL) as server:
            yield row(f"agentctl send 5 -a localhost:{server.port}", label="`agentctl send` to a local server")
        for label, text in (
            ("5 tokens", "tokens 5"),
            ("100,000 tokens", "tokens 100000"),
            ("10,000 steps", "step 10000"),
        ):
            with running(AGENTCTL, "agentctl dev durable.py", folder) as server:
                load.exchange(server, load.request(server, "send", load.message(text)))
            yield row("agentctl replay --agent durable.py", 3, f"`agentctl replay` of {label}")
        tests = "import pytest\n@pytest.mark.parametrize('n', range(500))\ndef test_it({}n):\n    {}\n"
        (project / "empty.py").write_text(tests.format("", "assert n >= 0"))
        (project / "sends.py").write_text(tests.format("agent, ", "assert agent.send(f'{n} + 0').cards"))
        yield row("pytest -q empty.py", 3, "500 empty tests", project)
        yield row("pytest -q sends.py", 3, "500 tests that each send through the `agent` fixture", project)
        run("agentctl inspect on_agentctl.py --message 230000")
        (folder / "output").rename(folder / "capture.sse")
        size = f"a {(folder / 'capture.sse').stat().st_size / 1e6:.0f} MB capture"
        yield row("agentctl inspect capture.sse", 1, f"`agentctl inspect` on {size}")
        yield row("agentctl inspect capture.sse --pretty", 1, "The same with `--pretty`")
