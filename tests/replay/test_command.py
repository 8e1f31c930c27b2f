"""`agentctl replay` on a real server's store, and the saved file under pytest."""

import json
import subprocess
import sys

import pytest

from tests.support.processes import agentctl, environment

AGENT = """
from pathlib import Path
from agentctl import InputRequired, RunContext, Server

server = Server()

@server.agent(resumable=True)
async def shop(text: str, context: RunContext):
    price = await context.step("price", lambda: int(Path("price.txt").read_text()))
    yield f"{context.caller.id}: {text} costs {price}."
    yield f"You said {(yield InputRequired('Buy?'))}."
"""
SAVED = "tests/buy.conversation.json"


@pytest.fixture
def project(serve, tmp_path):
    (tmp_path / "price.txt").write_text("4")
    server = serve(AGENT, env={"AGENTCTL_TOKENS": "ada:a-long-secret-token"})
    client = server.client(Authorization="Bearer a-long-secret-token")
    client.send("yes", taskId=client.send("Tea\x1b[2J")["id"])
    (tmp_path / "price.txt").write_text("5")
    return tmp_path


def edit(project, old, new):
    (project / "agent.py").write_text(AGENT.replace(old, new))


def run_pytest(project, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "agentctl.testing.plugin", *arguments]
    variables = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    return subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True).stdout


def test_a_stored_conversation_is_compared_and_left_as_it_is(project):
    stored = agentctl("inspect", "--last", cwd=project).stdout
    same = agentctl("replay", cwd=project)
    assert (same.returncode, same.stdout) == (0, "Both turns are the same.\n")

    live = agentctl("replay", "--last", "--live", "--pretty", cwd=project)
    assert live.returncode == 1
    for words in ("✗ Turn 1  Tea\\x1b[2J", "agent.py:10", '│ yield f"{context', "costs [-4-]{+5+}.", "✓ Turn 2  yes"):
        assert words in live.stdout

    edit(project, "You said", "I heard")
    report = json.loads(agentctl("replay", "-o", "json", cwd=project).stdout)
    [change] = report["turns"][1]["changes"]
    assert (report["differs"], change["origin"]["line"]) == (True, 11)
    assert change["words"] == [["removed", "You said"], ["added", "I heard"], ["same", " yes."]]
    assert agentctl("inspect", "--last", cwd=project).stdout == stored


def test_a_saved_conversation_is_a_test_whose_new_output_can_be_accepted(project):
    assert agentctl("replay", "--save", SAVED, cwd=project).returncode == 0
    (project / "other.conversation.json").write_text("This is outside tests/, and so no test.")
    assert "1 passed" in run_pytest(project)

    edit(project, "costs", "is")
    assert "[-costs-]{+is+} 4." in run_pytest(project)
    assert "1 passed" in run_pytest(project, "--conversation-update")
    assert agentctl("replay", SAVED, cwd=project).returncode == 0

    accepted = (project / SAVED).read_text()
    for old, new, advice in [('"price", ', '"cost", ', "--live --save"), ("{price}", "{1 / 0}", "cannot be accepted")]:
        edit(project, old, new)
        assert advice in run_pytest(project, "--conversation-update")
        assert (project / SAVED).read_text() == accepted

    edit(project, "Buy?", "Sell?")
    assert "Check that each later message still fits" in run_pytest(project, "--conversation-update")
    assert "You said yes." in (project / SAVED).read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--last", "a.json"], "two conversations"),
        (["agent.py"], "--agent agent.py"),
        (["--save", "agent.py"], "NAME.conversation.json"),
        (["missing.json"], "Cannot read missing.json"),
        ([], "No task has been stored"),
    ],
)
def test_a_wrong_call_names_its_cause(tmp_path, arguments, cause):
    (tmp_path / "agent.py").write_text(AGENT)
    done = agentctl("replay", *arguments, cwd=tmp_path)
    assert done.returncode and cause in done.stderr
