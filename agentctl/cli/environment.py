"""Running a project's agent with the project's packages, when agentctl itself is installed elsewhere."""

import os
import sys
from pathlib import Path

from agentctl.project import Project

_ENTERED = "AGENTCTL_ENTERED_ENVIRONMENT"


def enter_project_environment(project: Project) -> None:
    """Start this command again in the project's .venv, if that has agentctl. If not, say how to put it there."""
    environment = project.root / ".venv"
    python = environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if os.environ.pop(_ENTERED, None) or not python.exists() or Path(sys.prefix).resolve() == environment.resolve():
        return
    import subprocess

    # By a module of ours, because another project on PyPI has the same name.
    probe = [str(python), "-P", "-c", "import agentctl.printable"]
    if subprocess.run(probe, capture_output=True, check=False).returncode == 0:
        command = [str(python), "-P", "-m", "agentctl", *sys.argv[1:]]
        os.environ[_ENTERED] = "1"
        if sys.platform != "win32":
            os.execv(python, command)
        sys.exit(subprocess.call(command))

    from agentctl.cli.terminal import note, warn
    from agentctl.scaffold.commands import install_command

    warn(f"The project's .venv has no agentctl, so the agent runs without the packages in {environment}.")
    note(f"To use them: {install_command(python)}", style="")
