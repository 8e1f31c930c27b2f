"""Every failure that a person can act on: a cause, a fix, and the exit code that it earns."""


class AgentctlError(Exception):
    exit_code = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class UsageError(AgentctlError):
    exit_code = 2


class CallError(AgentctlError):
    """A call to another agent failed."""

    def name_agent(self, name: str) -> None:
        self.cause = f"The call to {name} failed. {self.cause}"
        self.args = (f"{self.cause} {self.fix}".strip(),)


class UnreachableError(CallError):
    """There is no agent at the address, it is down, or the connection broke for good."""

    exit_code = 3


class AuthenticationError(CallError):
    """The agent wants credentials, or did not accept those that it got."""

    exit_code = 4


class TimedOutError(CallError):
    exit_code = 5


class RefusedError(CallError):
    """The agent answered with an error. `code` is its JSON-RPC code, if it has one."""

    def __init__(self, cause: str, fix: str = "", code: int | None = None, http_status: int = 200) -> None:
        super().__init__(cause, fix)
        self.code = code
        self.http_status = http_status


class InvalidAnswerError(CallError):
    """What the agent sent is not A2A, stops short, or is past a limit."""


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
