"""The project's wheel, built once for all the processes of a test run."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from agentctl.scaffold.own_source import WHEEL_NAME
from agentctl.store.locks import FileLock

WHEEL = f"vendor/{WHEEL_NAME}"  # A new project has it here.
ROOT = Path(__file__).parents[2]


def once_per_run(tmp_path_factory, name, make):
    """A folder that `make(folder)` has filled, whichever xdist worker came first."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with closing(FileLock(folder.with_suffix(".lock"))) as lock:
        lock.acquire(timeout=400)
        if not folder.with_suffix(".made").exists():
            make(folder)
            folder.with_suffix(".made").touch()
    return folder


def uv(*arguments, cwd=None):
    done = subprocess.run([sys.executable, "-m", "uv", *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def built_wheel(tmp_path_factory):
    """Built by way of the sdist, so a file that either one loses is missed."""
    folder = once_per_run(
        tmp_path_factory, "dist", lambda folder: uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
    )
    return next(folder.glob("*.whl"))
