"""Which agent a test is about."""

from functools import cache
from pathlib import Path

import pytest

from agentctl.errors import AgentctlError
from agentctl.loader import load_server
from agentctl.project import NoAgentError, Project, Target, find_target
from agentctl.server import Server


class _ProjectUnderTest(Project):
    def dotenv(self) -> dict[str, str]:
        """A developer's real keys must not make tests call real services, or pass only on that machine."""
        return {}


@cache
def server_for(given: str | Server | None, test_folder: Path, pytest_root: Path) -> Server:
    if isinstance(given, Server):
        return given
    try:
        target = _nearest_target(given, test_folder, pytest_root)
        return load_server(target._replace(project=_ProjectUnderTest(*target.project)))
    except AgentctlError as error:
        report = f"{getattr(error, 'trace', '')}\n{error}".strip()
    pytest.fail(report, pytrace=False)


def _nearest_target(given: str | None, test_folder: Path, pytest_root: Path) -> Target:
    """Look from the test's folder upward. With no configuration file, pytest's root can be the tests folder itself."""
    for folder in (test_folder, *test_folder.parents):
        if (folder / "pyproject.toml").is_file() or folder == pytest_root.parent:
            break
        try:
            if (target := find_target(given, folder)).file:
                return target
        except NoAgentError:
            continue
    return find_target(given, folder)
