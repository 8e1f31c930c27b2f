"""Default ids. An artifact has its id from the moment it is made, so the running task lends its source."""

from collections.abc import Callable
from contextvars import ContextVar

from agentctl.protocol.stamps import random_id

UNNAMED = "agentctl:unnamed"  # stands in for an id that was left out, until the task gives one

artifact_id_source: ContextVar[Callable[[], str]] = ContextVar("artifact_id_source", default=random_id)


def new_artifact_id() -> str:
    return artifact_id_source.get()()
