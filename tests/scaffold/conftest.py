from pathlib import Path

import pytest

from agentctl.scaffold.create import create, folder_for
from agentctl.scaffold.templates import find_template


@pytest.fixture
def new(tmp_path, monkeypatch):
    """`agentctl new`, in this process, in an empty working folder."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def run(name, template="basic", description=None):
        return create(folder_for(name), find_template(str(template)), description)

    return run


@pytest.fixture
def on_disk(tmp_path):
    """Everything in the test's folder, with the content of each file."""
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}


@pytest.fixture
def write():
    def write_files(folder, files):
        for name, content in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Path(folder)

    return write_files
