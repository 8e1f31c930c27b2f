"""Every failure that a person can act on: a cause, a fix, and the exit code that it earns."""


class AgentctlError(Exception):
    exit_code = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class UsageError(AgentctlError):
    exit_code = 2


class UnreachableError(AgentctlError):
    exit_code = 3


class AuthenticationError(AgentctlError):
    exit_code = 4


class TimedOutError(AgentctlError):
    exit_code = 5


class AuthorError(AgentctlError):
    """The agent's code used agentctl wrongly. `trace` holds the author's stack frames, where there are any."""

    trace = ""


class StoreError(AgentctlError):
    """The task store could not be read or written.

    `problem` says how, in words that any client may see. In an outage the whole database is out of reach.
    """

    def __init__(self, cause: str, fix: str = "", problem: str = "is unavailable", is_outage: bool = False) -> None:
        super().__init__(cause, fix)
        self.problem = problem
        self.is_outage = is_outage
