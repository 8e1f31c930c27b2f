"""The page that `dev` serves: the conversation beside its frames."""

from agentctl.dev.playground.app import Playground

__all__ = ["Playground"]
