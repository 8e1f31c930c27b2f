"""`agentctl new .` in a project that has an executor."""

import runpy
import shutil

import pytest

from tests.support.peers import HERE
from tests.support.processes import agentctl

MAIN = """
def main(host, port):
    skill = AgentSkill(id="a", name="A \\"quoted\\" skill", description=describe(), examples=["message"])
    card = AgentCard(name="Café", url=f"http://{host}", capabilities=AgentCapabilities(streaming=True), skills=[skill])
"""


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "my café").mkdir()
    shutil.copy(HERE / "executors.py", folder)
    (folder / "__main__.py").write_bytes(b"\xef\xbb\xbf" + MAIN.replace("\n", "\r\n").encode())
    (folder / "broken.py").write_text("class Agent(")
    return folder


@pytest.mark.parametrize("file", ["agent.py", "agentctl_server.py"])
def test_it_writes_one_file_that_serves_the_executor_with_its_card(project, file, monkeypatch):
    if file != "agent.py":
        (project / "agent.py").write_text("# Theirs.")
    before = {path: path.read_bytes() for path in project.iterdir()}
    done = agentctl("new", ".", cwd=project)
    assert set(project.iterdir()) - set(before) == {project / file}, done.stderr
    assert before == {path: path.read_bytes() for path in before}
    assert done.stdout.splitlines()[-1].endswith("dev" if file == "agent.py" else f"dev {file}")
    assert "Just a message." in agentctl("inspect", file, cwd=project).stdout
    monkeypatch.syspath_prepend(project)
    card = runpy.run_path(project / file)["card"]
    assert (card["name"], card["skills"][0]["name"]) == ("Café", 'A "quoted" skill')
    assert "serves this project's executor already" in agentctl("new", ".", cwd=project).stderr


def test_it_names_what_the_constructor_needs(tmp_path):
    (tmp_path / "src/app").mkdir(parents=True)
    source = "class Mine(a2a.AgentExecutor):\n    def __init__(self, runner, n=1, *, card): ..."
    (tmp_path / "src/app/run.py").write_text(source)
    said = agentctl("new", ".", cwd=tmp_path).stderr
    assert "Fill in what Mine needs: runner, card." in said
    assert "Add a description, skills" in said
    assert "your AgentCard" not in said
    written = (tmp_path / "agent.py").read_text()
    assert "from app.run import Mine" in written
    assert "Mine(runner=..., card=...)" in written


def test_it_does_not_choose_among_several(project):
    (project / "more.py").write_text("class Other(AgentExecutor): ...")
    done = agentctl("new", ".", cwd=project)
    assert "2 executors: Scripted in executors.py, Other in more.py" in done.stderr
    assert not (project / "agent.py").exists()
