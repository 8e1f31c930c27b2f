"""What the supervisor and a worker say to each other, over a loopback socket that opens with a secret."""

import asyncio
import os
import pickle
import socket
import threading
from typing import Any, Literal, NamedTuple

from agentctl.playground.status import LoadProblem
from agentctl.project import Target
from agentctl.protocol.model import JsonObject
from agentctl.settings import Settings

VARIABLE = "AGENTCTL_DEV_LINK"  # This tells a new worker the port and the secret.
SECRET_LENGTH = 32


class Imports(NamedTuple):
    """What a spare can do ahead of a save: these libraries, under the variables that the project's code sets."""

    modules: tuple[str, ...] = ()
    variables: tuple[tuple[str, str | None], ...] = ()


# From the supervisor, which also sends Imports.


class Plan(NamedTuple):
    target: Target
    settings: Settings


class Stop(NamedTuple):
    cause: str


Order = Plan | Imports | Stop | Literal["load", "where", "retire"]


# From a worker, which also sends Imports.


class Ready(NamedTuple):
    port: int
    card: JsonObject


class LoadFailed(NamedTuple):
    problem: LoadProblem
    is_usage: bool = False


class Workload(NamedTuple):
    """Whether a worker has any task of each kind."""

    is_running: bool
    is_waiting: bool


class FileUsed(NamedTuple):
    path: str
    is_write: bool


class StackTrace(NamedTuple):
    text: str


LoadOutcome = Ready | LoadFailed | Literal["stale"]
WorkerReport = LoadOutcome | Imports | Workload | FileUsed | StackTrace | Literal["warm", "active"]


def pack(message: Order | WorkerReport) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(4) + body


async def read_report(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


class SupervisorLink:
    """A worker's end. It blocks, because a worker must report from inside imports and on any thread."""

    def __init__(self) -> None:
        port, self.secret = os.environ.pop(VARIABLE).split(":")
        self._socket = socket.create_connection(("127.0.0.1", int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(self.secret.encode())
        self._sending = threading.RLock()
        self._pid = os.getpid()

    def send(self, report: WorkerReport) -> None:
        if os.getpid() != self._pid:  # This is a child that the agent forked.
            return
        with self._sending:
            try:
                self._socket.sendall(pack(report))
            except OSError:  # The supervisor has gone, and the reaper is on its way.
                return

    def receive(self) -> Any:
        """Return the supervisor's next message, or None once it has gone."""
        try:
            return pickle.loads(self._read(int.from_bytes(self._read(4))))
        except (OSError, EOFError):
            return None

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := self._socket.recv(size - len(data))):
                raise EOFError
            data += piece
        return data

    def say_goodbye(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)
