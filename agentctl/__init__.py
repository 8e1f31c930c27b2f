"""Write an A2A agent as a Python generator."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentctl.authoring.context import Caller, File, RunContext, UserMessage
    from agentctl.authoring.wrappers import (
        AgentArtifact,
        AgentMessage,
        ArtifactChunk,
        AuthRequired,
        InputRequired,
        Metadata,
        MiniApp,
        Payment,
        Progress,
        TaskFailed,
        Tool,
    )
    from agentctl.server import Server

__version__ = "0.1.0"
__all__ = [
    "AgentArtifact",
    "AgentMessage",
    "ArtifactChunk",
    "AuthRequired",
    "Caller",
    "File",
    "InputRequired",
    "Metadata",
    "MiniApp",
    "Payment",
    "Progress",
    "RunContext",
    "Server",
    "TaskFailed",
    "Tool",
    "UserMessage",
]

if not TYPE_CHECKING:
    # Loaded on first use, because the CLI and the pytest plugin import this package on every run.
    def __getattr__(name):
        if name in __all__:
            for home in ("authoring.wrappers", "authoring.context", "server"):
                if found := getattr(import_module(f"agentctl.{home}"), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'agentctl' has no attribute {name!r}")

    def __dir__():
        return __all__
