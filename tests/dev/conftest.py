import textwrap

import pytest

from tests.support.processes import AGENTCTL

AGENT = """
import asyncio, os, pathlib
from agentctl import InputRequired, RunContext, Server
{top}
server = Server()
@server.agent({options})
async def agent(text: str, context: RunContext):
    if text == "ask":
        yield InputRequired("well?")
    if text == "gate":
        yield "before "
        while not pathlib.Path("../open").exists():
            await asyncio.sleep(0.005)
    if text == "crash":
        os._exit(9)
    yield str({answer})
"""


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def save(self, answer, top="", options=""):
        """Make the agent answer with the value of the expression `answer`."""
        self.write("agent.py", AGENT.format(answer=answer, top=top, options=options))

    def open_gate(self):
        (self.folder.parent / "open").touch()


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / "my agént")
    made.save(1)
    return made


@pytest.fixture
def dev(launch, project):
    def start(*flags, env=None, **popen):
        # Python's default, under which cached bytecode can hide an edit.
        env = {"PYTHONDONTWRITEBYTECODE": ""} | (env or {})
        return launch([*AGENTCTL, "dev", "--port", "0", *flags], project.folder, env, **popen)

    return start
