import asyncio
import textwrap
from contextlib import closing
from functools import partial

import pytest
from hypothesis import settings

from agentctl import Server
from agentctl.protocol.calls import Send
from agentctl.protocol.model import Part
from agentctl.protocol.stamps import StableStamps
from agentctl.runtime.local import LocalAgent
from tests.support.processes import AGENTCTL, LAB_AGENT, ServerProcess
from tests.support.wire import VERSIONS, WIRES, results_in

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# These drive a browser, install projects, or start and kill many processes.
SLOW = (
    "tests/playground/",
    "tests/scaffold/test_installed.py",
    "tests/scaffold/test_templates.py",
    "tests/cli/test_inspect_targets.py",
    "tests/dev/test_carrying_on.py",
    "tests/dev/test_nothing_dropped.py",
    "tests/dev/test_proxy.py",
    "tests/dev/test_reload.py",
    "tests/docs/test_tutorial.py",
    "tests/http/test_production.py",
    "tests/replay/test_command.py",
    "tests/runtime/test_executors.py",
    "tests/runtime/test_carrying_on.py",
    "tests/runtime/test_cancellation.py",
    "tests/runtime/test_chaos.py",
    "tests/runtime/test_delegation.py",
    "tests/runtime/test_faults.py",
    "tests/runtime/test_ownership.py",
    "tests/store/test_growth.py",
    "tests/store/test_postgres.py",
    "tests/store/test_sqlite.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Where default stores go, in place of the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(params=WIRES)
def wire(request):
    """Each version in each binding."""
    return request.param


def _launcher(tmp_path_factory):
    logs, started = tmp_path_factory.mktemp("logs"), []

    def launch(command, cwd, env=None, **popen):
        started.append(ServerProcess(command, cwd, logs, env, **popen))
        return started[-1]

    yield launch
    for server in started:
        server.close()


@pytest.fixture
def launch(tmp_path_factory):
    """Start any server process, to be killed when the test ends."""
    yield from _launcher(tmp_path_factory)


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory):
    yield from _launcher(tmp_path_factory)


@pytest.fixture
def serve(launch, tmp_path):
    """Start `agentctl serve` in the test's folder, after writing `source`, if given, to its agent.py."""

    def start(source=None, *flags, command="serve", env=None, **popen):
        file = tmp_path / "agent.py"
        # Not again if it is the same: an earlier server may be reading it.
        if source is not None and not (file.exists() and file.read_text("utf-8") == textwrap.dedent(source)):
            file.write_text(textwrap.dedent(source), "utf-8")
        return launch([*AGENTCTL, command, "--port", "0", *flags], tmp_path, env, **popen)

    return start


@pytest.fixture
def lab(serve):
    """Start a server of tests/support/lab_agent.py."""
    return partial(serve, LAB_AGENT)


@pytest.fixture(scope="module")
def shared_lab(launch_for_module, tmp_path_factory):
    """One such server for a whole module."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "agent.py").write_text(LAB_AGENT)
    return launch_for_module([*AGENTCTL, "serve", "--port", "0"], folder)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import PostgresServer

    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store_location(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def converse(version):
    """Run a function as an agent. Each message is a str or a list of parts, and each turn's results come back."""

    async def talk(function, messages):
        server, turns, task_id = Server(), [], None
        server.agent()(function)
        async with LocalAgent(server.definition, StableStamps()) as agent:
            for given in messages:
                message = agent.message([Part("text", given)] if isinstance(given, str) else given, task_id)
                frames = [frame.data async for frame in agent.exchange(Send(message, stream=True), version)]
                turns.append(results_in(b"".join(frames), version))
                task_id = turns[0][0]["id"]
        return turns

    return lambda function, *messages: asyncio.run(talk(function, messages or ["hi"]))
