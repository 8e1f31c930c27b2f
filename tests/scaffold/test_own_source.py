import shlex
from pathlib import Path
from zipfile import ZipFile

import pytest

from agentctl.scaffold.commands import install_command
from agentctl.scaffold.own_source import WHEEL_NAME, url_in
from agentctl.shell import how_to_install
from tests.support.requirements import unix_only

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}


@pytest.mark.parametrize(
    ("record", "url"),
    [
        ({"url": "https://example.com/a.git", **GIT}, "git+https://example.com/a.git@abc123"),
        ({"url": "https://me:s3cret@example.com:8443/a.git", **GIT}, "git+https://example.com:8443/a.git@abc123"),
        ({"url": "https://s3cret@example.com/a.git", **GIT}, "git+https://example.com/a.git@abc123"),
        ({"url": "https://me:s3@cret@example.com/a.git", **GIT}, "git+https://example.com/a.git@abc123"),
        ({"url": "ssh://git:s3cret@example.com/a.git", **GIT}, "git+ssh://git@example.com/a.git@abc123"),
        (
            {"url": "https://example.com/a.git", "subdirectory": "tools/cli", **GIT},
            "git+https://example.com/a.git@abc123#subdirectory=tools/cli",
        ),
        ({"url": "https://example.com/a.whl?token=s3cret", "archive_info": {}}, "https://example.com/a.whl"),
    ],
)
def test_a_source_is_named_exactly_and_without_credentials(record, url):
    assert url_in(record) == url


@pytest.mark.parametrize("about", [{"dir_info": {}}, {"archive_info": {}}, GIT])
def test_a_local_source_is_no_address(tmp_path, about):
    assert url_in({"url": tmp_path.as_uri(), **about}) is None


@pytest.mark.parametrize(
    ("programs", "start"),
    [
        (["env/pip", "uv"], "{python} -m pip install"),
        (["uv"], "uv pip install --python {python}"),
        ([], "{python} -m ensurepip && {python} -m pip install"),
    ],
)
@unix_only
def test_the_install_command_uses_an_installer_that_is_there(tmp_path, monkeypatch, programs, start):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    Path("env").mkdir()
    for program in programs:
        Path(program).touch(0o755)
    words = shlex.split(install_command(Path("env/python")))
    assert words == [*start.format(python="env/python").split(), f"agentctl @ {(tmp_path / WHEEL_NAME).as_uri()}"]
    assert "agentctl/templates/basic/agent.py.jinja" in ZipFile(WHEEL_NAME).namelist()
    monkeypatch.setattr("sys.executable", "env/python")
    assert how_to_install("pyjwt[crypto]") == f"Run: {start.format(python='env/python')} 'pyjwt[crypto]'"
