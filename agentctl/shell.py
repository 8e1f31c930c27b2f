"""Commands for a person to paste into a shell."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def command(*words: object) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(list(map(str, words)))


def pip_install(python: Path, *arguments: str) -> str:
    install = command(python, "-m", "pip", "install", *arguments)
    if any(python.parent.glob("pip*")):
        return install
    if shutil.which("uv"):
        return command("uv", "pip", "install", "--python", python, *arguments)
    return f"{command(python, '-m', 'ensurepip')} && {install}"


def how_to_install(*packages: str) -> str:
    # A bare `pip` may well belong to another environment.
    return f"Run: {pip_install(Path(sys.executable), *packages)}"
