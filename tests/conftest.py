import textwrap

import pytest
from hypothesis import settings

from tests.support.processes import AGENTCTL, ServerProcess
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
        if source is not None:
            (tmp_path / "agent.py").write_text(textwrap.dedent(source))
        return launch([*AGENTCTL, command, "--port", "0", *flags], tmp_path, env, **popen)

    return start
