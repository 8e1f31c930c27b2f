"""What follows a reply: the task's state and ids, and the command to go on with."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from agentctl.cli.terminal import data_stream, note, warn
from agentctl.client.discovery import as_url
from agentctl.client.transport import shown
from agentctl.printable import printable
from agentctl.protocol.lifecycle import CLOSING, WAITING
from agentctl.protocol.model import Result
from agentctl.protocol.reply import Reply


def command_for(address: str | None, *words: str) -> str:
    """A command for the same agent, ready to paste. Credentials are left out."""
    if address and not os.path.isfile(address):  # noqa: PTH113  (Path.is_file raises for a long URL)
        address = shown(as_url(address))
    agent = ["-a", address] if address else []
    if words[0] == "task" and words[-1].startswith("-"):  # an id that looks like an option
        return shlex.join(["agentctl", *words[:-1], *agent, "--", words[-1]])
    return shlex.join(["agentctl", *words, *agent])


def ids_of(reply: Reply) -> list[str]:
    fields = ("state", reply.task_id and reply.state), ("task", reply.task_id), ("context", reply.context_id)
    return [f"{label:8}{value}" for label, value in fields if value]


def show_ids(result: Result) -> None:
    """On stdout, for commands whose result they are."""
    reply = Reply()
    reply.add(result)
    print(printable("\n".join(ids_of(reply))), file=data_stream(), flush=True)


def next_step(reply: Reply, address: str | None, streams: bool) -> str | None:
    if reply.task_id and reply.state in WAITING:
        return f'Answer with: {command_for(address, "send", "--task-id", reply.task_id)} "your answer"'
    if reply.task_id and reply.state not in CLOSING:
        words = ["subscribe"] if streams else ["get", "--wait"]
        return f"The task may still be running. Follow it with: {command_for(address, 'task', *words, reply.task_id)}"
    return None


@contextmanager
def footer(reply: Reply, address: str | None, streams: bool, with_ids: bool = True) -> Iterator[None]:
    """The ids and the next step, also after a failure or Ctrl-C, when they matter most."""
    try:
        yield
    finally:
        lines = [*(ids_of(reply) if with_ids else ()), *filter(None, [next_step(reply, address, streams)])]
        if lines:
            note("\n".join(lines))
        if reply.state in ("failed", "rejected"):
            warn("The task failed." if reply.state == "failed" else "The agent rejected the task.")
