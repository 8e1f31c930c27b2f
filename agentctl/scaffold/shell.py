"""Commands written so that they work when pasted into the user's shell."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from agentctl.scaffold.own_source import WHEEL_NAME, pack_wheel, source_url


def command(*words: object) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(list(map(str, words)))


def install_command(python: Path) -> str:
    """The command that installs this copy into `python`'s virtual environment, which may have no pip."""
    if not (url := source_url()):
        wheel = python.absolute().parents[1] / WHEEL_NAME
        wheel.write_bytes(pack_wheel())
        url = wheel.as_uri()
    return pip_install(python, f"agentctl @ {url}")


def pip_install(python: Path, *arguments: str) -> str:
    install = command(python, "-m", "pip", "install", *arguments)
    if any(python.parent.glob("pip*")):
        return install
    if shutil.which("uv"):
        return command("uv", "pip", "install", "--python", python, *arguments)
    return f"{command(python, '-m', 'ensurepip')} && {install}"
