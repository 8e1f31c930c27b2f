"""The commands that take a project from here to running, written so that they work when pasted into a shell."""

import os
import re
import shutil
import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement

from agentctl.scaffold.create import Created
from agentctl.scaffold.own_source import WHEEL_NAME, pack_wheel, source_url
from agentctl.shell import command, pip_install


def install_command(python: Path) -> str:
    """Return the command that installs this copy into `python`'s virtual environment, which may have no pip."""
    if not (url := source_url()):
        wheel = python.absolute().parents[1] / WHEEL_NAME
        wheel.write_bytes(pack_wheel())
        url = wheel.as_uri()
    return pip_install(python, f"agentctl @ {url}")


_VENV = Path(".venv")
_VENV_PYTHON = _VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def steps_to_run(file: str) -> list[str]:
    target = "" if file == "agent.py" else f" {command(file)}"
    return [f"{_program('agentctl')} inspect{target} --pretty", f"{_program('agentctl')} dev{target}"]


def next_steps(created: Created) -> list[str]:
    folder = created.folder
    steps = [] if folder == Path() else [command("cd", f"./{folder}" if str(folder)[0] in "-+" else folder)]
    has_venv = (folder / _VENV_PYTHON).exists()
    is_in_venv = Path(sys.prefix).resolve() == (folder / _VENV).resolve()
    has_all = all(map(_is_installed, created.template.manifest.dependencies))
    if has_all and (is_in_venv or not has_venv):
        agentctl, pytest = _program("agentctl"), _program("pytest")
    else:
        steps += _installation(created, has_venv)
        agentctl, pytest = (command(_VENV_PYTHON.with_name(name)) for name in ("agentctl", "pytest"))
    tests = [path for path in created.written if re.search(r"(^|/)test_[^/]*\.py$", path)]
    if tests:  # A project that was here before has tests of its own, with needs of their own.
        steps.append(f"{pytest} {command(*tests)}" if folder == Path() else pytest)
    return [*steps, f"{agentctl} inspect --pretty", f"{agentctl} dev"]


def _installation(created: Created, has_venv: bool) -> list[str]:
    wanted = created.requirements if "pyproject.toml" in created.kept else ["-e", "."]
    if has_venv:  # Only `new .` meets one, so the relative path is right.
        return [pip_install(_VENV_PYTHON, *wanted)]
    if shutil.which("uv"):
        make = command("uv", "venv", "--python", sys.executable, _VENV)
        return [make, command("uv", "pip", "install", "--python", _VENV_PYTHON, *wanted)]
    return [command(sys.executable, "-m", "venv", _VENV), command(_VENV_PYTHON, "-m", "pip", "install", *wanted)]


def _is_installed(requirement: str) -> bool:
    wanted = Requirement(requirement)
    for found in distributions(name=wanted.name):
        needs = [Requirement(text) for text in found.requires or ()] if wanted.extras else []
        extras = [n for n in needs if n.marker and any(n.marker.evaluate({"extra": e}) for e in wanted.extras)]
        return wanted.specifier.contains(found.version, True) and all(_is_installed(n.name) for n in extras)
    return False


def _program(name: str) -> str:
    """Return how to run one of this environment's programs: by its bare name if PATH finds it, or else by its path."""
    scripts, found = Path(sysconfig.get_path("scripts")), Path(shutil.which(name) or "")
    # `uv run` and `uvx` set UV, and put an environment on PATH for one command only.
    if found.is_absolute() and found.resolve().parent == scripts.resolve() and "UV" not in os.environ:
        return name
    return command(scripts / name) if (scripts / name).is_file() else command(sys.executable, "-m", name)
