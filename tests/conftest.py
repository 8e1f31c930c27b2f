import textwrap
from contextlib import closing
from functools import partial

import pytest
from hypothesis import settings

from tests.support.processes import AGENTCTL, LAB_AGENT, ServerProcess
from tests.support.wire import VERSIONS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(params=VERSIONS)
def version(request):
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
        if source is not None and not (file.exists() and file.read_text() == textwrap.dedent(source)):
            file.write_text(textwrap.dedent(source))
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
